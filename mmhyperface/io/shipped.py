"""The configs that are installed with the package."""

from pathlib import Path

PACKAGE_DIR = Path(__file__).parents[1]
FOLDER = PACKAGE_DIR / ".mim" / "configs"
SHIPPED = "mmhyperface::"


def list_configs(word: str = "") -> list[str]:
    """Name the shipped configs that hold ``word``, as a command or a ``_base_`` takes them."""
    names = (SHIPPED + path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.py"))
    return sorted(name for name in names if word in name)
