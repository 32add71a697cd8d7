"""The files that users bring and keep. Nothing here imports MMEngine."""
