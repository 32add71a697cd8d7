"""The registries of the ``mmhyperface`` scope: a child of each of MMEngine's."""

from mmengine import registry as root
from mmengine.registry import Registry

from mmhyperface import compat
from mmhyperface.modules import module_names

compat.fix_upstream()


def _child(parent: Registry, *modules: str) -> Registry:
    """Make a registry that, on first use, imports some modules and all that lie in them."""
    locations = [name for own in modules or ["registry"] for name in module_names(own)]
    return Registry(parent.name, parent=parent, scope="mmhyperface", locations=locations)


MODELS = _child(
    root.MODELS, "models", "distillation.distiller", "distillation.finished", "baselines"
)
DATASETS = _child(root.DATASETS, "datasets.dataset", "engine.tuning")
DATA_SAMPLERS = _child(root.DATA_SAMPLERS, "datasets.sampler")
TRANSFORMS = _child(root.TRANSFORMS, "datasets.transforms", "datasets.degradations")
METRICS = _child(root.METRICS, "evaluation.metrics")
INFERENCERS = _child(root.INFERENCERS, "inference.inferencer")
RUNNERS = _child(root.RUNNERS, "engine")
HOOKS = _child(root.HOOKS, "engine", "visualization.hook")
LOOPS = _child(root.LOOPS, "engine")
OPTIM_WRAPPERS = _child(root.OPTIM_WRAPPERS, "engine")
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS, "engine.schedules")

# Empty, for users' parts. MMEngine warns about every registry that a scope lacks.
EVALUATOR = _child(root.EVALUATOR)
FUNCTIONS = _child(root.FUNCTIONS)
LOG_PROCESSORS = _child(root.LOG_PROCESSORS)
MODEL_WRAPPERS = _child(root.MODEL_WRAPPERS)
OPTIMIZERS = _child(root.OPTIMIZERS)
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS)
RUNNER_CONSTRUCTORS = _child(root.RUNNER_CONSTRUCTORS)
STRATEGIES = _child(root.STRATEGIES)
TASK_UTILS = _child(root.TASK_UTILS)
VISBACKENDS = _child(root.VISBACKENDS)
VISUALIZERS = _child(root.VISUALIZERS)
WEIGHT_INITIALIZERS = _child(root.WEIGHT_INITIALIZERS)
