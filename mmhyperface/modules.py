"""How packages find their modules."""

import importlib
import pkgutil
from types import ModuleType


def module_names(package: str) -> list[str]:
    """List a package's modules without importing them."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in found if not module.name.startswith("_"))


def import_modules(package: str) -> dict[str, ModuleType]:
    """Import every module of a package, so that a new one needs no line anywhere else."""
    return {name: importlib.import_module(f"{package}.{name}") for name in module_names(package)}
