"""The configs that are installed with the package."""

from pathlib import Path

PACKAGE_DIR = Path(__file__).parents[1]
FOLDER = PACKAGE_DIR / ".mim" / "configs"
SHIPPED = "mmhyperface::"


def shipped_configs() -> list[str]:
    """Name each as a command or a ``_base_`` takes it."""
    return sorted(SHIPPED + path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.py"))
