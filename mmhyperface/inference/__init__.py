"""Putting a finished model to work: embedding faces, verifying them, and galleries."""
