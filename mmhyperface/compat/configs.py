"""MMEngine's configs: finding ours, and formatting one only once."""

from typing import Any

import mmengine.config.config
import mmengine.hub.hub
from mmengine.config import Config
from mmengine.config.utils import MODULE2PACKAGE

from mmhyperface.io.shipped import PACKAGE_DIR


def allow_config_inheritance() -> None:
    """Make ``mmhyperface::…`` work as a ``_base_`` and in ``mmengine.hub``, from any checkout.

    MMEngine keeps an allow-list of packages, and looks for them only in site-packages.
    """
    if "mmhyperface" in MODULE2PACKAGE:
        return
    MODULE2PACKAGE["mmhyperface"] = "mmhyperface"
    reader: Any = mmengine.config.config
    is_installed, installed_path = reader.is_installed, reader.get_installed_path
    reader.is_installed = lambda name: name == "mmhyperface" or is_installed(name)
    reader.get_installed_path = mmengine.hub.hub.get_installed_path = lambda name: (
        str(PACKAGE_DIR) if name == "mmhyperface" else installed_path(name)
    )


class _FormattedOnce(Config):
    @property
    def pretty_text(self) -> str:
        # Kept in ``__dict__``, because a Config stores an assigned attribute as a setting.
        kept, settings = self.__dict__, repr(self.to_dict())
        if kept.get("_formatted_from") != settings:
            kept.update(_formatted=super().pretty_text, _formatted_from=settings)
        return kept["_formatted"]


def formatted_once(cfg: Config) -> Config:
    """Return a config that keeps its text until its settings change.

    A Runner asks for the text four times at its start and again for each checkpoint, and yapf
    takes up to a second each time.
    """
    if type(cfg) is not Config:
        return cfg
    (kept := _FormattedOnce()).__setstate__(cfg.__getstate__())
    return kept
