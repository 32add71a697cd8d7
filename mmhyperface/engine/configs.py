"""Reading configs, ours and users'."""

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

import mmhyperface.registry  # noqa: F401
from mmhyperface.engine.overrides import check_options, unread
from mmhyperface.errors import InputError
from mmhyperface.io.shipped import FOLDER, SHIPPED

ROOTS = "data_root", "test_root"
_NAMES = "type", "prefix", "sets"  # Settings under these keys are never moved with a data root.
_TWO_STYLES = (
    "A base that imports its classes is inherited by 'with read_base(): from .base import *', and "
    "any other by '_base_'. examples/mmpretrain has κ and distillation in both styles."
)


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


def _texts(holder: Any, key: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the holder and the key of each string in a setting."""
    if isinstance(holder[key], tuple):
        holder[key] = list(holder[key])
    if isinstance(value := holder[key], str):
        yield holder, key
    elif isinstance(value, Mapping | list):
        for inner in value if isinstance(value, Mapping) else range(len(value)):
            yield from () if inner in _NAMES else _texts(value, inner)


def _data_paths(cfg: Any) -> Iterator[tuple[Any, Any, Sequence[str]]]:
    """Yield where a run or a pipeline names its data, with the roots for that. The last wins."""
    for split, roots, plans in (
        ("train", ROOTS[:1], ()),
        ("val", ROOTS[::-1], ("tempering",)),
        ("test", ROOTS, ("tests",)),
    ):
        dataset = (cfg.get(f"{split}_dataloader") or {}).get("dataset") or {}
        files = "data_root" if dataset.get("data_root") else "ann_file", "landmarks"
        for holder, keys in ((dataset, files), (cfg, (f"{split}_evaluator", *plans))):
            for key in (key for key in keys if key in holder):
                yield from ((*place, roots) for place in _texts(holder, key))


def _lies_in(path: str, root: object) -> bool:
    return bool(root) and f"{path}/".startswith(str(root).rstrip("/") + "/")


def uses_root(cfg: Any, root: str) -> bool:
    """Whether any of a config's data lies in its ``data_root``, or in its ``test_root``."""
    return any(_lies_in(holder[key], cfg.get(root)) for holder, key, _ in _data_paths(cfg))


def _move_data(cfg: Config, earlier: Sequence[Any]) -> None:
    """Move what lies in the roots of some earlier settings to the config's own."""
    for holder, key, roots, path in [(h, k, roots, h[k]) for h, k, roots in _data_paths(cfg)]:
        moves = {
            str(own[root]): str(cfg[root])
            for root in roots
            for own in earlier
            if cfg.get(root) and _lies_in(path, own.get(root))
        }
        if moves and moves[old := max(moves, key=len)] != old:
            rest = path[len(old) :].lstrip("/")
            holder[key] = f"{moves[old].rstrip('/')}/{rest}" if rest else moves[old]


def _bases_with_roots(path: str) -> Iterator[Config]:
    for name in Config._get_base_files(path):
        base = Config._get_cfg_path(name, path)[0]
        yield from _bases_with_roots(base)
        if any(root in Path(base).read_text("utf-8") for root in ROOTS):
            yield Config.fromfile(base, import_custom_modules=False)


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


def override(cfg: Config, options: Mapping[str, Any], spare: Container[str] = ()) -> Config:
    """Apply ``--cfg-options`` to a config, and refuse any that nothing would read.

    A new ``data_root`` or ``test_root`` moves the data that lies in the config's own. Only a
    ``spare`` one may find nothing to move.
    """
    options = dict(options)
    imports = options.pop("custom_imports.imports", None)
    if imports := (options.pop("custom_imports", None) or {}).get("imports", imports):
        add_imports(cfg, imports)
    check_options(cfg, options)
    before = {root: cfg.get(root) for root in ROOTS}
    if roots := {root: str(options.pop(root)) for root in ROOTS if root in options}:
        cfg.merge_from_dict(roots)
        _move_data(cfg, [before])
    for key in sorted(options, key=lambda key: not key.endswith("._delete_")):
        try:
            cfg.merge_from_dict({key: options[key]})
        except (TypeError, KeyError) as error:
            raise unread(key, cfg, f" ({error})") from None
    for root in roots:
        if root not in spare and not uses_root(cfg, root):
            raise unread(root, cfg, f": none of its datasets lies in a top-level {root}")
    for split in ("train", "val", "test"):
        # torch refuses to keep workers alive when there are none.
        if (loader := cfg.get(f"{split}_dataloader")) and not loader.get("num_workers"):
            loader.pop("persistent_workers", None)
    return cfg


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config and apply ``--cfg-options``. One that nothing would read is an error.

    A ``data_root`` or a ``test_root``, given here or in the file, moves the data that it inherits.
    """
    path = find_config(name)
    try:
        cfg = Config.fromfile(str(path))
        if any(root in cfg for root in ROOTS):
            _move_data(cfg, [*_bases_with_roots(str(path)), cfg])
    except (SyntaxError, NameError, OSError, ImportError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the config {path}: {error}") from error
    except RuntimeError as error:
        raise InputError(f"Cannot read the config {path}: {error}. {_TWO_STYLES}") from error
    return override(cfg, options or {})
