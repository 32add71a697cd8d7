"""Running one config.

Each function takes the ``config``'s file or shipped name, a ``work_dir`` that replaces its own,
and ``options`` such as ``{"train_cfg.max_epochs": 2}`` or ``{"launcher": "pytorch"}``.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process

from mmhyperface.distillation.caching import fill_cache
from mmhyperface.distillation.teaching import join_teachers
from mmhyperface.engine import jobs
from mmhyperface.engine.configs import load_config, override, with_amp
from mmhyperface.engine.hooks.ensemble import EnsembleHook
from mmhyperface.engine.overrides import naming_keys
from mmhyperface.errors import InputError
from mmhyperface.io.files import check_target, write_json
from mmhyperface.models.base import unwrap
from mmhyperface.models.storage import load_recognizer
from mmhyperface.models.teacher import Models, load_model, model_paths
from mmhyperface.scoring.scorers import Choice

Options = Mapping[str, Any] | None


def _config(config: str | Path, work_dir: str | Path | None, options: Options) -> Config:
    folder = {"work_dir": str(work_dir)} if work_dir else {}
    return load_config(config, {**(options or {}), **folder})


@contextmanager
def _running(cfg: Config) -> Iterator[None]:
    with jobs.process_group(cfg.get("launcher", "none"), cfg), naming_keys(cfg):
        yield


def train(
    config: str | Path,
    work_dir: str | Path | None = None,
    options: Options = None,
    resume: bool | str | Path = False,
    amp: bool = False,
    validate: bool = True,
    auto_scale_lr: bool = False,
) -> str | None:
    """Train the model of a config, and return its last checkpoint, or the fine-tuned model.

    ``resume`` is a checkpoint, or ``True`` for the work folder's latest, if there is one.
    """
    cfg = _config(config, work_dir, options)
    jobs.require(cfg, "optim_wrapper")
    if start := jobs.latest_checkpoint(jobs.complete(cfg).work_dir) if resume is True else resume:
        cfg.load_from, cfg.resume = str(start), True
    cfg.merge_from_dict(with_amp(None, amp))
    if not validate:
        cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = None
    if auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        override(cfg, {"auto_scale_lr.enable": True})
    with _running(cfg):
        runner = jobs.build_trainer(cfg)
        runner.train()
    return getattr(runner, "tuned_model", None) or jobs.latest_checkpoint(runner.work_dir)


def evaluate(
    config: str | Path,
    model: Models,
    work_dir: str | Path | None = None,
    options: Options = None,
    out: str | Path | None = None,
    fusion: Choice | None = None,
) -> dict[str, Any]:
    """Score a checkpoint, or several as an ensemble, on a config's test set.

    They are fused by ``fusion``, or else by the rule of the config's teacher, or else by BEA.
    The figures are returned and, given ``out``, written there as JSON.
    """
    if out:
        check_target(out, "JSON")
    cfg, paths = _config(config, work_dir, options), model_paths(model)
    with _running(cfg):
        # mmpretrain's metrics read the classifier's predictions.
        alone = len(paths) == 1 and not fusion and cfg.get("default_scope") == "mmpretrain"
        fusion = fusion or (jobs.fusion_of(cfg) if len(paths) > 1 else None)
        network = load_recognizer(paths[0], True) if alone else load_model(paths, fusion)
        figures = jobs.run_test(cfg, network)
        if out and is_main_process():
            write_json(out, figures)
    return figures


def cache_teachers(
    config: str | Path,
    work_dir: str | Path | None = None,
    options: Options = None,
    out: str | Path | None = None,
    views: int | None = None,
) -> dict[str, Any]:
    """Fill a distillation's teacher cache. ``out`` and ``views`` replace its ``model.cache``'s."""
    cfg = _config(config, work_dir, options)
    flags = {"model.cache.path": out and str(out), "model.cache.views": views, "quiet": True}
    cfg.merge_from_dict({key: value for key, value in flags.items() if value})
    jobs.require(cfg, "model")
    if not cfg.model.get("cache"):
        raise InputError(f"{cfg.filename} has no model.cache. Set it, or pass --out FOLDER.")
    with _running(cfg):
        runner = jobs.build_trainer(cfg)
        model, loader = unwrap(runner.model), runner.train_dataloader
        join_teachers(runner, model)
        for hook in runner.hooks:
            if isinstance(hook, EnsembleHook):
                hook.before_train(runner)
        written = fill_cache(model, loader)
    cache, images = model.cache, len(loader.dataset)
    size = cache.dtype.itemsize * images * cache.views
    return dict(
        path=str(cache.path), images=images, views=cache.views, bytes=size, new_shards=written
    )
