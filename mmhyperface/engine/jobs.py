"""One training or testing run, from a config."""

import copy
import gc
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import is_distributed
from mmengine.runner import BaseLoop, Runner

from mmhyperface.compat import mend_retrieval_metrics
from mmhyperface.compat.configs import formatted_once
from mmhyperface.compat.devices import cuda_fault, on_cpu
from mmhyperface.compat.distributed import leave_group, meet, start_group
from mmhyperface.engine.configs import recognizer_in
from mmhyperface.engine.hooks.progress import ProgressHook
from mmhyperface.engine.overrides import naming_keys
from mmhyperface.errors import InputError
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.stock_recognizer import StockRecognizer
from mmhyperface.models.teacher import asked_rule
from mmhyperface.registry import RUNNERS

# Of a Runner's arguments, those that a test takes from its config. Its model is loaded already.
_TESTING_SETTINGS = (
    *("test_dataloader", "test_evaluator", "work_dir", "experiment_name", "default_scope"),
    *("launcher", "env_cfg", "randomness"),
    *("default_hooks", "custom_hooks", "log_level", "log_processor", "visualizer"),
)


def require(cfg: Config, *keys: str) -> None:
    for key in keys:
        if cfg.get(key) is None:
            raise InputError(
                f"{cfg.filename} has no {key}. Add it, or, if this config lists stages, run it "
                "with 'mmhyperface pipeline'."
            )


def complete(cfg: Config) -> Config:
    cfg = formatted_once(copy.deepcopy(cfg))
    stem = Path(cfg.filename or "run").stem
    cfg.work_dir = str(cfg.get("work_dir") or Path("work_dirs") / stem)
    cfg.setdefault("default_scope", "mmhyperface")
    # MMEngine shares loggers and message hubs between runs of one name in the same second.
    cfg.setdefault("experiment_name", f"{stem}_{uuid.uuid4().hex[:6]}")
    return cfg


@contextmanager
def process_group(launcher: str = "none", cfg: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Check the GPU and join any other processes; on success, wait for them and leave.

    The group follows the ``env_cfg.dist_cfg`` of ``cfg``.
    """
    opened_before = is_distributed()
    if launcher != "none" and not opened_before:
        start_group(launcher, **(cfg or {}).get("env_cfg", {}).get("dist_cfg", {}))
    elif not on_cpu() and (fault := cuda_fault()):
        raise InputError(fault)
    yield
    if is_distributed() and not opened_before:
        leave_group()
    else:
        meet()  # What the first process was writing is whole before anyone goes on.


def checkpoints_in(folder: str | Path, *kinds: str) -> list[Path]:
    return [path for kind in kinds for path in Path(folder).glob(f"{kind}_*.pth")]


def latest_checkpoint(work_dir: str | Path) -> str | None:
    """Find a run's newest whole checkpoint, also after its folder has been moved."""
    pointer = Path(work_dir) / "last_checkpoint"
    saved = pointer.read_text().strip() if pointer.is_file() else ""
    if (moved := Path(work_dir) / Path(saved).name).is_file():
        return str(moved)
    if "://" in saved or Path(saved).is_file():
        return saved
    # MMEngine writes its pointer in place, so a kill or a full disk can leave it empty or cut.
    found = checkpoints_in(work_dir, "epoch", "iter")
    return str(max(found, key=lambda path: path.stat().st_mtime_ns)) if found else saved or None


def build_trainer(cfg: Config) -> Runner:
    """Build the runner of a training config."""
    require(cfg, "model", "train_dataloader", "train_cfg", "optim_wrapper")
    cfg = complete(cfg)
    return RUNNERS.get(cfg.get("runner_type", "FaceRunner")).from_cfg(cfg)


@contextmanager
def released(runner: Runner) -> Iterator[Runner]:
    """Afterwards, end a runner's workers and free its memory. Its parts all refer to each other."""
    try:
        yield runner
    finally:
        for loop in (runner._train_loop, runner._val_loop, runner._test_loop):
            loader = loop.dataloader if isinstance(loop, BaseLoop) else None
            if hasattr(batches := getattr(loader, "_iterator", None), "_shutdown_workers"):
                batches._shutdown_workers()  # type: ignore[union-attr]
        trained = runner._train_loop is not None  # A tested model is its caller's.
        runner.visualizer.close()
        runner.message_hub.log_scalars.clear()
        vars(runner).clear()
        if trained:
            gc.collect()
            torch.cuda.empty_cache()


@contextmanager
def continued(cfg: Config, title: str) -> Iterator[Runner]:
    """Build a runner that goes on from its work folder's latest checkpoint, with a progress bar."""
    if latest := latest_checkpoint(cfg.work_dir):
        cfg.load_from, cfg.resume = latest, True
    with naming_keys(cfg), released(build_trainer(cfg)) as runner:
        runner.register_hook(ProgressHook(title))
        yield runner


def fusion_of(cfg: Config) -> dict[str, Any] | None:
    """Return the rule by which a config's teacher fuses its members, if it names one."""
    model = cfg.get("model") or {}
    teacher = model.get("teacher", model)
    return asked_rule(teacher.get("fusion"), teacher.get("reduce", "mean"))


def run_test(cfg: Config, model: Recognizer) -> dict[str, Any]:
    """Score a model on a config's test set. Of its own model, only how it is tested counts."""
    require(cfg, "test_dataloader", "test_evaluator")
    cfg = complete(cfg)
    own = recognizer_in(cfg)
    model.flip_test = own.get("flip_test", model.flip_test)
    model.set_scorer(own.get("scorer"))
    gallery = own.get("base", dict(model=own))["model"].get("prototype")
    if isinstance(model, StockRecognizer) and gallery is not None:
        model.stock.prototype = gallery
        mend_retrieval_metrics()
    settings = {key: cfg[key] for key in _TESTING_SETTINGS if key in cfg}
    kind = RUNNERS.get(cfg.get("runner_type", "FaceRunner"))
    settings.update(test_cfg=cfg.get("test_cfg") or {}, cfg=cfg)
    with naming_keys(cfg), released(kind(model, **settings)) as runner:
        return runner.test()
