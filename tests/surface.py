"""The public surface as plain data, in the form of ``released/surface.json``."""

import argparse
import inspect


def arguments(function):
    """Each argument's name, kind and default, in order."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def subcommands(parser):
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    children = [child for group in groups for child in group.choices.values()]
    return [leaf for child in children for leaf in subcommands(child)] or [parser]


def flags(parser):
    """By each flag, or by a positional argument's place: what it takes."""
    found, place = {}, 0
    for action in parser._actions:
        place += not action.option_strings
        for name in action.option_strings or [f"argument {place}"]:
            found[name] = dict(
                nargs=action.nargs,
                required=action.required,
                default=repr(action.default),
                choices=action.choices and sorted(action.choices),
            )
    return found
