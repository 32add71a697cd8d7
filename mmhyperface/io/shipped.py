"""The configs that are installed with the package."""

from fnmatch import fnmatch
from pathlib import Path

PACKAGE_DIR = Path(__file__).parents[1]
FOLDER = PACKAGE_DIR / ".mim" / "configs"
MODEL_INDEX = FOLDER.with_name("model-index.yml")
SHIPPED = "mmhyperface::"


def list_configs(word: str = "") -> list[str]:
    """Name the shipped configs that hold ``word``, as a command or a ``_base_`` takes them."""
    names = (SHIPPED + path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.py"))
    return sorted(name for name in names if word in name)


def model_configs() -> dict[str, Path]:
    """The configs that train one model each, by that model's name."""
    paths = FOLDER.glob("[!_]*/*.py")
    return {path.stem: path for path in paths if not path.name.startswith("pipeline")}


def list_models(pattern: str = "") -> list[str]:
    """Name the models that ``get_model`` builds. ``pattern`` is a start, and may hold ``*``."""
    return sorted(name for name in model_configs() if fnmatch(name, f"{pattern}*"))
