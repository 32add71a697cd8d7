"""Our stored files, atomic writes, tables and images. Nothing here imports MMEngine."""
