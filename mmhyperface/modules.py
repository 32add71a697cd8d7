"""How packages find their modules, and offer what those register."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any


def module_names(name: str) -> list[str]:
    """List a module of ours, such as ``"models.heads"``, and all below it, importing none."""
    found = pkgutil.iter_modules([str(Path(__file__).parent.joinpath(*name.split(".")))])
    below = (inner for module in found for inner in module_names(f"{name}.{module.name}"))
    return [f"mmhyperface.{name}", *below]


def import_modules(package: str) -> dict[str, ModuleType]:
    """Import every module of a package, so that a new one needs no line anywhere else."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    names = sorted(module.name for module in found if not module.name.startswith("_"))
    return {name: importlib.import_module(f"{package}.{name}") for name in names}


def offer_registered(package: str, *registries: str) -> Callable[[str], Any]:
    """Make a package's ``__getattr__``, by which all that some registries hold can be imported.

    It is for users. Our own code imports a class from its module, where the checks can see it.
    """

    def registered() -> dict[str, Any]:
        found = {}
        for name in registries:
            registry = getattr(importlib.import_module("mmhyperface.registry"), name)
            registry.import_from_location()
            found.update(registry.module_dict)
        return found

    def attribute(name: str) -> Any:
        if name == "__all__":
            return sorted(registered())
        # Python asks for a submodule before it imports it, and that must not load OpenMMLab.
        skip = name.startswith("_") or importlib.util.find_spec(f"{package}.{name}")
        if skip or name not in registered():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return registered()[name]

    return attribute
