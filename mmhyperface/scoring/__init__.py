"""From two faces to a number, and from that to a decision."""
