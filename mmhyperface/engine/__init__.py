"""The runner, its hooks and the multi-stage pipeline."""

from mmhyperface.modules import offer_registered

__getattr__ = offer_registered(
    __name__, "RUNNERS", "HOOKS", "LOOPS", "MODEL_WRAPPERS", "OPTIM_WRAPPERS"
)
