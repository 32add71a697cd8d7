"""One training or testing run, from a config."""

import copy
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_distributed
from mmengine.runner import Runner

from mmhyperface import compat
from mmhyperface.engine.caching import fill_cache
from mmhyperface.engine.hooks.ensemble import EnsembleHook
from mmhyperface.engine.preparation import unwrap
from mmhyperface.errors import InputError
from mmhyperface.models.base import FaceModel
from mmhyperface.registry import RUNNERS

_TESTING_SETTINGS = (
    "custom_hooks",
    "default_hooks",
    "default_scope",
    "env_cfg",
    "experiment_name",
    "launcher",
    "log_level",
    "log_processor",
    "randomness",
    "visualizer",
)


def _require(cfg: Config, *keys: str) -> None:
    for key in keys:
        if cfg.get(key) is None:
            raise InputError(
                f"{cfg.filename} has no {key}. Add it, or, if this config lists stages, run it "
                "with 'mmhyperface pipeline'."
            )


def _complete(cfg: Config) -> Config:
    cfg = copy.deepcopy(cfg)
    stem = Path(cfg.filename or "run").stem
    cfg.work_dir = str(cfg.get("work_dir") or Path("work_dirs") / stem)
    cfg.setdefault("default_scope", "mmhyperface")
    # MMEngine shares loggers and message hubs between runs of one name in the same second.
    cfg.setdefault("experiment_name", f"{stem}_{uuid.uuid4().hex[:6]}")
    return cfg


@contextmanager
def process_group(launcher: str = "none") -> Iterator[None]:
    """Join the other processes, or let a runner do so; on success, wait for them and leave."""
    opened_before = is_distributed()
    if launcher != "none" and not opened_before:
        compat.start_group(launcher, {})
    yield
    if is_distributed() and not opened_before:
        compat.leave_group()


def latest_checkpoint(work_dir: str | Path) -> str | None:
    """Find a run's newest whole checkpoint, also after its folder has been moved."""
    pointer = Path(work_dir) / "last_checkpoint"
    saved = pointer.read_text().strip() if pointer.is_file() else ""
    if (moved := Path(work_dir) / Path(saved).name).is_file():
        return str(moved)
    if "://" in saved or Path(saved).is_file():
        return saved
    # MMEngine writes its pointer in place, so a kill or a full disk can leave it empty or cut.
    found = [path for kind in ("epoch", "iter") for path in Path(work_dir).glob(f"{kind}_*.pth")]
    return str(max(found, key=lambda path: path.stat().st_mtime_ns)) if found else saved or None


def apply_training_flags(
    cfg: Config, resume: str | None, amp: bool, validate: bool, auto_scale_lr: bool
) -> None:
    """Turn the flags of OpenMMLab's ``train.py`` into settings."""
    _require(cfg, "optim_wrapper")
    if resume == "auto":
        # With nothing to resume from, the run starts as usual, from its own load_from.
        resume = latest_checkpoint(_complete(cfg).work_dir)
    if resume:
        cfg.load_from, cfg.resume = resume, True
    if amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if not validate:
        cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = None
    if auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True


def build_trainer(cfg: Config) -> Runner:
    """Build the runner of a training config."""
    _require(cfg, "model", "train_dataloader", "train_cfg", "optim_wrapper")
    cfg = _complete(cfg)
    return RUNNERS.get(cfg.get("runner_type", "FaceRunner")).from_cfg(cfg)


def cache_teachers(cfg: Config) -> dict[str, Any]:
    """Fill a distillation config's teacher cache, without training."""
    _require(cfg, "model")
    if not cfg.model.get("cache"):
        raise InputError(f"{cfg.filename} has no model.cache. Set it, or pass --out FOLDER.")
    runner = build_trainer(cfg)
    model, loader = unwrap(runner.model), runner.train_dataloader
    for hook in runner.hooks:
        if isinstance(hook, EnsembleHook):
            hook.before_train(runner)
    written = fill_cache(model, loader)
    cache, images = model.cache, len(loader.dataset)
    size = cache.dtype.itemsize * images * cache.views
    return dict(
        path=str(cache.path), images=images, views=cache.views, bytes=size, new_shards=written
    )


def evaluate(cfg: Config, model: FaceModel) -> dict[str, Any]:
    """Score a model on a config's test set. Of its own model, only ``flip_test`` counts."""
    _require(cfg, "test_dataloader", "test_evaluator")
    cfg = _complete(cfg)
    own = cfg.get("model") or {}
    model.flip_test = own.get("student", own).get("flip_test", True)
    runner = RUNNERS.get(cfg.get("runner_type", "FaceRunner"))(
        model=model,
        work_dir=cfg.work_dir,
        test_dataloader=cfg.test_dataloader,
        test_evaluator=cfg.test_evaluator,
        test_cfg=cfg.get("test_cfg") or {},
        cfg=cfg,
        **{key: cfg[key] for key in _TESTING_SETTINGS if key in cfg},
    )
    return runner.test()
