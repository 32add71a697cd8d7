"""Whole tasks as functions and classes. Every subcommand is a call of one of these."""

# The names are listed in mmhyperface/__init__.pyi: lazy_loader reaches only into subpackages.
from mmhyperface import __all__, __dir__, __getattr__  # noqa: F401
