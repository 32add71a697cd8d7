"""Whole tasks as functions and classes. Every subcommand is a call of one of these."""

from mmhyperface.modules import lazy_names

__all__, __getattr__, __dir__ = lazy_names(__name__, __file__)
