"""Folders, lists, packs and ``.bin`` files of faces. Nothing here imports MMEngine."""
