"""Reading configs, ours and users'."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

import mmhyperface.registry  # noqa: F401
from mmhyperface.errors import InputError
from mmhyperface.io.shipped import FOLDER, SHIPPED

_NAMES = "type", "prefix", "sets"  # Never paths from a root, whatever they are called.


def find_config(name: str | Path, folder: Path = Path()) -> Path:
    """Find a config from ``folder``, or a shipped one such as ``mmhyperface::bea_kd/….py``."""
    name = str(name)
    path = FOLDER / name[len(SHIPPED) :] if name.startswith(SHIPPED) else folder / name
    if not path.is_file():
        raise InputError(
            f"There is no config {name}. Correct the path, or name one that 'mmhyperface configs' "
            "lists."
        )
    return path


def datasets_in(cfg: Any) -> Iterator[dict[str, Any]]:
    """Yield the config of each dataloader's dataset."""
    for split in ("train", "val", "test"):
        if loader := cfg.get(f"{split}_dataloader"):
            yield loader["dataset"]


def recognizer_in(cfg: Config) -> dict[str, Any]:
    """Return the config of the model, or of its student; an empty one if there is no model."""
    model = cfg.get("model") or {}
    return model.get("student", model)


def _move_root(cfg: Config, old: str | None, new: str) -> None:
    for dataset in datasets_in(cfg):
        if dataset.get("data_root") == old:
            dataset["data_root"] = new
        if dataset.get("landmarks"):
            dataset["landmarks"] = moved(dataset["landmarks"], old, new)
    for key in ("val_evaluator", "test_evaluator"):
        if cfg.get(key):
            cfg[key] = moved(cfg[key], old, new)


def moved(value: Any, old: str | None, new: str) -> Any:
    """Move every path below ``old`` in nested settings."""
    if isinstance(value, Mapping):
        return {k: item if k in _NAMES else moved(item, old, new) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(moved(item, old, new) for item in value)
    below = isinstance(value, str) and f"{value}/".startswith(f"{old}/")
    return new + value.removeprefix(old) if below else value


def with_amp(options: Mapping[str, Any] | None, amp: bool) -> dict[str, Any]:
    """Add to some options what ``--amp`` stands for."""
    return {**(options or {}), **({"optim_wrapper.type": "AmpOptimWrapper"} if amp else {})}


def add_imports(cfg: Config, modules: Sequence[str] | str) -> None:
    """Import some modules, and add them to those that a config imports when it is read."""
    own = cfg.get("custom_imports") or {}
    lists = own.get("imports", []), modules
    names = [name for each in lists for name in ([each] if isinstance(each, str) else each)]
    cfg.custom_imports = dict(own, imports=[*dict.fromkeys(names)])
    try:
        import_modules_from_strings(**cfg.custom_imports)
    except ImportError as error:
        raise InputError(f"custom_imports: {error}. Put it on PYTHONPATH.") from None


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config and apply ``--cfg-options``.

    A new ``data_root`` or ``test_root`` also reaches what used the config's own.
    """
    path = find_config(name)
    try:
        cfg = Config.fromfile(str(path))
    except (SyntaxError, NameError, OSError, ImportError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the config {path}: {error}") from error
    options = dict(options or {})
    for key in ("data_root", "test_root"):
        if key in options:
            options[key] = str(options[key])
            _move_root(cfg, cfg.get(key), options[key])
    if imports := options.pop("custom_imports", {}).get("imports"):
        add_imports(cfg, imports)
    cfg.merge_from_dict(options)
    for split in ("train", "val", "test"):
        # torch refuses to keep workers alive when there are none.
        if (loader := cfg.get(f"{split}_dataloader")) and not loader.get("num_workers"):
            loader.pop("persistent_workers", None)
    return cfg
