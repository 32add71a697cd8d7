"""The largest inputs that are read."""

MOST_PIXELS = 150_000_000
MOST_BYTES = 500_000_000
"""Of an image's file, or of a record in a pack."""
LONGEST_LINE = 1 << 14
