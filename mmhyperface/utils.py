"""What OpenMMLab's tools look for in a package."""

from mmengine.registry import Registry, init_default_scope as switch_scope
from mmpretrain.apis import ModelHub

from mmhyperface import registry
from mmhyperface.io.shipped import MODEL_INDEX, model_configs


def register_all_modules(init_default_scope: bool = True) -> None:
    """Register every part, and show our models to mmpretrain's ``list_models`` and ``get_model``.

    Args:
        init_default_scope: Also make ``mmhyperface`` the scope in which bare names are found.
    """
    for own in vars(registry).values():
        if isinstance(own, Registry):
            own.import_from_location()
    if not any(map(ModelHub.has, model_configs())):
        ModelHub.register_model_index(MODEL_INDEX, config_prefix=MODEL_INDEX.parent)
    if init_default_scope:
        switch_scope("mmhyperface")
