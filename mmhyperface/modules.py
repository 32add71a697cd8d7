"""How packages find their modules, and offer their names without loading them all."""

import ast
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any


def module_names(package: str) -> list[str]:
    """List a package's modules without importing them."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in found if not module.name.startswith("_"))


def import_modules(package: str) -> dict[str, ModuleType]:
    """Import every module of a package, so that a new one needs no line anywhere else."""
    return {name: importlib.import_module(f"{package}.{name}") for name in module_names(package)}


def lazy_names(package: str, file: str) -> tuple[list[str], Callable[[str], Any], Any]:
    """Return ``__all__``, ``__getattr__`` and ``__dir__`` for the imports in a package's stub.

    Work on arrays and files can then import the package without loading OpenMMLab.
    """
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return sorted(homes), find, lambda: sorted(homes)
