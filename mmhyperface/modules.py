"""How packages find their modules, and offer their names without loading them all."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any


def module_names(package: str) -> list[str]:
    """List a package's modules without importing them."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in found if not module.name.startswith("_"))


def import_modules(package: str) -> dict[str, ModuleType]:
    """Import every module of a package, so that a new one needs no line anywhere else."""
    return {name: importlib.import_module(f"{package}.{name}") for name in module_names(package)}


def lazy_names(
    package: str, homes: Mapping[str, Sequence[str]]
) -> tuple[list[str], Callable[[str], Any]]:
    """Return a package's ``__all__`` and ``__getattr__``, given each module's names.

    Work on arrays and files can then import the package without loading OpenMMLab.
    """
    home_of = {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(home_of[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return sorted(home_of), find
