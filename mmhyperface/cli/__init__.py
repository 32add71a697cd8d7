"""The ``mmhyperface`` command."""

from mmhyperface.cli.main import main

__all__ = ["main"]
