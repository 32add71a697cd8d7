"""The largest inputs that are read."""

MOST_PIXELS = 150_000_000
MOST_BYTES = 500_000_000
"""Of an image's file, or of a record in a pack."""
LONGEST_LINE = 1 << 14
MOST_UNUSED_LABELS = 1_000_000
"""By how much the highest label may exceed the number of images."""
MOST_UNPACKED, MOST_COMPRESSION = 50_000_000, 20
"""An ``.npz`` may unpack to this many bytes, or to this many times its size."""
