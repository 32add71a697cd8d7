"""The few types that everything passes."""
