"""Several training runs in order, then their evaluation, skipping what is finished.

A stage is finished when ``<work_dir>/<name>.pth`` carries the stamp of its config, its data
and the checkpoints that it starts from. It trains in a folder named after that stamp, so an
interrupted stage resumes, and a changed one never resumes from the old one's state.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process

from mmhyperface.compat.distributed import meet, sole_run
from mmhyperface.distillation.caching import OutdatedCacheError
from mmhyperface.engine import jobs
from mmhyperface.engine.configs import (
    ROOTS,
    find_config,
    load_config,
    override,
    recognizer_in,
    uses_root,
    with_amp,
)
from mmhyperface.engine.overrides import TOP_KEYS, did_you_mean
from mmhyperface.engine.stamps import Stamper
from mmhyperface.errors import InputError, located, warn
from mmhyperface.io.checkpoints import RECORD, read_checkpoint, write_checkpoint
from mmhyperface.io.files import write_json
from mmhyperface.kappa.scoring import fit_on, scoring_people
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.teacher import BEATeacher, load_model, model_paths
from mmhyperface.parts import build_part
from mmhyperface.progress import say
from mmhyperface.registry import DATASETS
from mmhyperface.scoring.scorer import Scorer

RESULTS_VERSION = 1


def _run_stage(cfg: Config, title: str) -> None:
    with jobs.continued(cfg, title) as runner:
        runner.train()


def _without(cfg: Config, *prefixes: str) -> dict[str, Any]:
    return {key: value for key, value in cfg.to_dict().items() if not key.startswith(prefixes)}


class Pipeline:
    """Run a pipeline config.

    Args:
        config: A config with ``stages``, and optionally ``work_dir``, ``options``,
            ``data_root``, ``test_root``, ``evaluation`` and ``tempering``, a dataset on which
            every scorer is fitted.
        work_dir: Replaces the config's.
        options: Applied to every stage and to the evaluation, like ``--cfg-options``. A key
            that starts with a stage's name and a dot applies to that stage alone.
    """

    def __init__(
        self,
        config: str | Path,
        work_dir: str | Path | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = find_config(config)
        self.options = dict(options or {})
        self._raw = not self.options.get("tempering", True)
        roots = {root: self.options[root] for root in ROOTS if root in self.options}
        plan = override(load_config(self.path), roots, ROOTS)
        own = [key for key in self.options if key.partition(".")[0] in ("tempering", "work_dir")]
        if "tempering" in own:
            plan.pop("tempering", None)
        plan.merge_from_dict({key: self.options.pop(key) for key in own})
        self.plan = plan.to_dict()
        default = Path("work_dirs") / self.path.stem
        self.work_dir = Path(work_dir or self.plan.get("work_dir") or default)
        self.stages: dict[str, dict[str, Any]] = self.plan.get("stages") or {}
        if not isinstance(self.stages, dict) or not {"stages", "rows", "evaluation"} & {*self.plan}:
            raise InputError(
                f"{self.path} has no stages. Give it stages = dict(NAME=dict(config=...)), or, "
                "if it is one run's config, use 'mmhyperface train'."
            )
        for first, _, rest in (key.partition(".") for key in self.options):
            if first not in {*self.stages, *TOP_KEYS} and rest.partition(".")[0] in TOP_KEYS:
                advice = did_you_mean(first, self.stages) or f" It has {[*self.stages]}."
                raise InputError(f"{self.path} has no stage {first}.{advice}")
        self._stamp, self._explained = Stamper(), False

    @cached_property
    def _tempering(self) -> dict[str, Any]:
        """What joins the stamp of a tempered model; nothing if the plan tempers none."""
        if not self.plan.get("tempering"):
            return {}
        dataset = dict(self.plan["tempering"])
        optional = dataset.pop("optional", False)
        try:
            with located(f"{self.path}, tempering"):
                scoring_people(build_part(dataset, DATASETS))
        except InputError as error:
            if not optional:
                raise
            message = f"{error} Until then, each scorer is fitted on its training faces."
            warn(message)
            return {}
        return dict(val_dataloader=dict(dataset=dataset))

    def _fitted(self, model: Recognizer) -> dict[str, Any]:
        """Return the ``tempering`` and the ``ratio`` that the plan gives a model."""
        if self._tempering and model.has_kappa:
            dataset = build_part(self._tempering["val_dataloader"]["dataset"], DATASETS)
            return fit_on(model.to(get_device()), dataset)
        return (Scorer() if self._raw else model.scorer).fitted

    def _ready_to_score(self, model: Recognizer) -> Recognizer:
        """Fit an ensemble's scorer, as it has no file to keep one in."""
        if isinstance(model, BEATeacher):
            model.take_fit(self._fitted(model))
        return model

    def checkpoint(self, stage: str) -> Path:
        return self.work_dir / f"{stage}.pth"

    def stage_folder(self, stage: str, stamp: str | None = None) -> Path:
        """Where a stage trains; without a stamp, where its finished checkpoint did."""
        stamp = stamp or read_checkpoint(self.checkpoint(stage))["meta"]["stamp"]
        return self.work_dir / "stages" / f"{stage}-{stamp}"

    def read(self) -> tuple[dict[str, Config], list[tuple[str, list[str], dict[str, Config]]]]:
        """Return each stage's config, and each evaluated model's checkpoints and test sets."""
        names = list(self.stages)
        configs = {n: self._config(self.stages[n], names[:i], n) for i, n in enumerate(names)}
        rows = list(self._rows())
        readers = [self.plan, *configs.values(), *(rows[0][2].values() if rows else ())]
        for root in (root for root in ROOTS if self.plan.get(root)):
            if not any(uses_root(cfg, root) for cfg in readers):
                message = (
                    f"{root} moves no data of {self.path}. Give a stage's config a top-level "
                    f"{root} that its datasets lie in, or set train_dataloader.dataset.data_root."
                )
                if root in self.options:
                    raise InputError(message)
                warn(message)
        return configs, rows

    def joined(self) -> AbstractContextManager[None]:
        """Be one of the launcher's processes, by the first stage's ``env_cfg`` and the plan's."""
        name = next(iter(self.stages), None)
        cfg = self._config(self.stages[name], [], name) if name else Config()
        own = {key: value for key, value in self.options.items() if key.startswith("env_cfg")}
        cfg.merge_from_dict({"env_cfg": self.plan.get("env_cfg", {})})
        cfg.merge_from_dict(own)
        return jobs.process_group(self.options.get("launcher", "none"), cfg)

    def run(self) -> dict[str, Any]:
        """Train and evaluate what is not finished; write and return the results."""
        # Read everything first, so that a slip in the last stage does not cost the others' time.
        configs, rows = self.read()
        for cfg in rows[0][2].values() if rows else ():
            self._stamp.digest_data(cfg.test_dataloader.dataset)
        with sole_run(self.work_dir / "results.json"):
            for number, (name, cfg) in enumerate(configs.items(), 1):
                self._train(name, cfg, f"[{number}/{len(configs)}] {name}")
            models = {label: self._evaluate(label, paths, sets) for label, paths, sets in rows}
        results = dict(format_version=RESULTS_VERSION, models=models)
        if is_main_process():
            write_json(self.work_dir / "results.json", results)
        return results

    def _resolve(self, value: Any, known: list[str]) -> Any:
        """Replace each ``"@stage"`` by that stage's checkpoint, and ``"@/"`` by the work folder."""
        if isinstance(value, Mapping):
            return {key: self._resolve(item, known) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._resolve(item, known) for item in value)
        if isinstance(value, str) and value.startswith("@/"):
            return str(self.work_dir / value[2:])
        if not isinstance(value, str) or not re.fullmatch(r"@[\w-]+", value):
            return value
        if value[1:] not in known:
            raise InputError(f"{self.path}: {value} is not an earlier stage. Use one of {known}.")
        return str(self.checkpoint(value[1:]))

    def _config(self, step: Mapping[str, Any], known: list[str], name: str = "") -> Config:
        if "config" not in step:
            raise InputError(f"{self.path}: {name or 'evaluation'} has no config. Name one.")
        roots = {root: self.plan[root] for root in ROOTS if self.plan.get(root)}
        options = {**roots, **self.plan.get("options", {}), **step.get("options", {})}
        for key, value in self.options.items():
            stage, dot, rest = key.partition(".")
            if not dot or stage not in self.stages:
                options[key] = value
            elif stage == name:
                options[rest] = value
        cfg = load_config(find_config(step["config"], self.path.parent))
        shared = [root for root in ROOTS if f"{name}.{root}" not in self.options]
        return override(cfg, {"quiet": True, **self._resolve(options, known)}, shared)

    def _rows(self) -> Iterator[tuple[str, list[str], dict[str, Config]]]:
        if not (evaluation := self.plan.get("evaluation")):
            return
        names = list(self.stages)
        sets = {
            name: self._config(dict(evaluation, options=options), names)
            for name, options in evaluation.get("conditions", dict(test={})).items()
        }
        for label, members in evaluation.get("models", {n: f"@{n}" for n in names}).items():
            yield label, self._resolve(model_paths(members), names), sets

    def _train(self, name: str, cfg: Config, title: str) -> None:
        target = self.checkpoint(name)
        finished = read_checkpoint(target).get("meta", {}) if target.is_file() else {}
        meta = dict(stamp=self._stamp(_without(cfg, "test_")))
        if (self._tempering or self._raw) and recognizer_in(cfg).get("kappa_head"):
            meta["tempered_on"] = self._stamp(self._tempering)
        if finished == meta:
            say(f"{title}: finished earlier, skipped")
            return
        if cfg.model.get("kappa_head") and not self._explained:
            self._explained = True
            say("κ's loss is minus the log of a density, so it is normal for it to be far below 0.")
        cfg.work_dir = str(self.stage_folder(name, meta["stamp"]))
        try:
            _run_stage(cfg, title)
        except OutdatedCacheError as error:
            # Other stages may still read that cache, so this one's goes beside it.
            cfg.model.cache.path = f"{Path(cfg.model.cache.path)}-{error.origin}"
            say(f"{title}: its teacher cache is outdated, so it uses {cfg.model.cache.path}")
            _run_stage(cfg, title)
        if is_main_process():
            if (latest := jobs.latest_checkpoint(cfg.work_dir)) is None:
                raise InputError(f"Stage {name} saved nothing. Give it a CheckpointHook.")
            last = read_checkpoint(latest)
            if "tempered_on" in meta:
                last[RECORD].update(self._fitted(load_model(latest)))
            kept = {key: last[key] for key in ("state_dict", RECORD)}
            write_checkpoint(target, dict(kept, meta=meta))
        meet()

    def _evaluate(self, label: str, paths: list[str], sets: dict[str, Config]) -> dict[str, Any]:
        fusion = jobs.fusion_of(next(iter(sets.values()))) if len(paths) > 1 else None
        model, figures, ready = load_model(paths, fusion), {}, cache(self._ready_to_score)
        for name, cfg in sets.items():
            settings = _without(cfg, "train_", "val_")
            cfg.work_dir = str(self.work_dir / "evaluation")
            scorer = recognizer_in(cfg).get("scorer")
            stamp = self._stamp(dict(settings, model=[paths, fusion, scorer], **self._tempering))
            stored = Path(cfg.work_dir) / f"{stamp}.json"
            if stored.is_file():
                figures[name] = json.loads(stored.read_text())
                continue
            say(f"Scoring: {label}, {name}")
            figures[name] = jobs.run_test(cfg, ready(model))
            if is_main_process():
                write_json(stored, figures[name])
            meet()
        weights = sum(parameter.numel() for parameter in model.parameters())
        return dict(checkpoints=[Path(p).name for p in paths], weights=weights, figures=figures)


def run_pipeline(
    config: str | Path,
    work_dir: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    amp: bool = False,
) -> dict[str, Any]:
    """Train and score what is not finished of a pipeline config; return its ``results.json``.

    ``options`` reach every stage, or only the one whose name and a dot they start with.
    ``amp`` trains every stage in mixed precision.
    """
    with (pipeline := Pipeline(config, work_dir, with_amp(options, amp))).joined():
        return pipeline.run()
