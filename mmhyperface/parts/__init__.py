"""Building one part from its config, whether it is ours, mmpretrain's or a user's."""

import inspect
from typing import Any

from mmengine.model import Sequential
from mmengine.registry import Registry
from torch import nn

from mmhyperface.errors import optional
from mmhyperface.registry import MODELS


def is_stock(kind: Any) -> bool:
    """Whether a class is registered with mmpretrain, and so follows its conventions."""
    theirs = MODELS.root.children.get("mmpretrain")
    return theirs is not None and kind in theirs.module_dict.values()


def takes(function: Any, name: str) -> bool:
    """Whether a function, or a class, names this argument."""
    return name in inspect.signature(function).parameters


def require_mmpretrain(part: str) -> None:
    """mmpretrain imports mmcv, which neither it nor this package installs."""
    optional("mmcv", f"Looking for {part} in mmpretrain", "mmcv-lite")


def _find(cfg: dict[str, Any], registry: Registry) -> tuple[Any, str | None]:
    """Look in the current scope, then in ours, then in mmpretrain's."""
    if isinstance(name := cfg.get("type"), str):
        for scope in (cfg.get("_scope_"), "mmhyperface", "mmpretrain"):
            if "mmpretrain" in (scope, name.partition(".")[0]):
                require_mmpretrain(name)
            with registry.switch_scope_and_registry(scope) as scoped:
                if (kind := scoped.get(name)) is not None:
                    return kind, scope
    return name, cfg.get("_scope_")


def _accepts(kind: Any, name: str) -> bool:
    """Whether a part takes an argument, by name or through ``**options`` passed to its parents."""
    classes = [own for own in getattr(kind, "__mro__", ()) if own not in (nn.Module, object)]
    makers = [own.__init__ for own in classes if "__init__" in vars(own)] if classes else [kind]
    for maker in makers:
        if takes(maker, name) or not inspect.getfullargspec(maker).varkw:
            return takes(maker, name)
    return bool(makers) and not is_stock(kind)


def build_part(cfg: Any, registry: Registry = MODELS, **offered: Any) -> Any:
    """Build a part, or a list of parts in a row, handing each what it takes of ``offered``."""
    if isinstance(cfg, list):
        return Sequential(*(build_part(item, registry, **offered) for item in cfg))
    kind, scope = _find(cfg := dict(cfg), registry)
    if is_stock(kind) and ".backbones." not in kind.__module__:
        scope = "mmpretrain"  # It builds its own loss and layers by their bare names.
    if callable(kind):
        offered = {name: value for name, value in offered.items() if _accepts(kind, name)}
    return registry.build(dict(cfg, _scope_=scope), default_args=offered)
