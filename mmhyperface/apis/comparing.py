"""A pipeline whose models are compared with each other, with paired intervals."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from mmengine.device import get_device
from mmengine.dist import get_dist_info, is_distributed, is_main_process

from mmhyperface.compat.distributed import meet
from mmhyperface.engine.configs import with_amp
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.paired import compare_runs, resampled_figures
from mmhyperface.inference.embedding import as_embeddings, join
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.io.files import write_bytes, write_json
from mmhyperface.models.base import evaluating
from mmhyperface.models.teacher import load_model
from mmhyperface.parts import build_part
from mmhyperface.progress import say
from mmhyperface.registry import DATASETS
from mmhyperface.visualization.tables import comparison_markdown

FORMAT_VERSION = 1
_MOST_HELD_IMAGES = 20_000


class _Job(NamedTuple):
    name: str
    needs: set[str]
    run: Callable[[], Any]


def _stages_in(value: Any) -> set[str]:
    return set(re.findall(r"""['"]@([\w-]+)['"]""", repr(value)))


class _TestSet:
    """A test's images and pairs. A small one is decoded once for all the models."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.dataset = build_part(dict(settings["dataset"], view=0), DATASETS)
        self.pairs = pairs_of_set(self.dataset.faces, settings.get("pairs"))
        self._held: list[Any] = []

    def embed(self, model: Any) -> Embeddings:
        faces, batches = self.dataset.faces, self.dataset.batches(range(len(self.dataset)))
        if len(faces) <= _MOST_HELD_IMAGES:
            batches = self._held = self._held or list(batches)
        with evaluating(model):
            parts = [model.embed_arrays(own["inputs"].to(model.device), True) for own in batches]
        return as_embeddings(model, faces, dict(join(parts, faces), names=np.array(faces.names)))


class Comparison(Pipeline):
    """Run a pipeline config that has ``rows``, ``tests`` and ``reference``, and perhaps no stages.

    ``rows`` gives each method one model a seed, a model being a stage, a file or a list of
    members. ``tests`` gives each test a ``dataset`` and perhaps ``pairs``. ``reference`` is the row
    that the others are compared with. Several commands may run at once, and share the work.
    """

    def _tests(self) -> dict[str, Any]:
        tests, rows = self.plan.get("tests"), self.plan.get("rows") or {}
        if not tests or self.plan.get("reference") not in rows or not all(rows.values()):
            raise InputError(
                f"{self.path} needs tests, rows with a list of models each, and one of those rows "
                "as its reference. See configs/baselines/pipeline_comparison.py."
            )
        return tests

    def _result_path(self, members: list[str], test: Mapping[str, Any]) -> Path:
        settings = dict(test_dataloader=test, model=members, fars=self.plan.get("fars"))
        stamp = self._stamp(dict(settings, **self._tempering))
        return self.work_dir / "evaluation" / f"paired-{stamp}.json"

    def _score(
        self, members: list[str], tests: Mapping[str, Any], sets: dict[str, _TestSet]
    ) -> None:
        model = None
        for name, test in tests.items():
            if (path := self._result_path(members, test)).is_file():
                continue
            say(f"Scoring: {' + '.join(Path(member).stem for member in members)}, {name}")
            model = model or self._ready_to_score(load_model(members)).to(get_device())
            own, fars = sets[name], self.plan.get("fars", [1e-2])
            with located(name):
                run = resampled_figures(own.embed(model), own.pairs, own.dataset.faces.labels, fars)
            write_json(path, run)

    def _share(self, jobs: list[_Job]) -> None:
        """Do each job once its stages are done, passing over those that another command holds."""
        (folder := self.work_dir / "locks").mkdir(parents=True, exist_ok=True)
        done: set[str] = set()
        while ready := [job for job in jobs if job.name not in done and job.needs <= done]:
            for job, patience in [*((job, 0) for job in ready), (ready[0], 10)]:
                try:
                    with FileLock(folder / f"{job.name}.lock", patience):
                        job.run()
                except Timeout:
                    continue
                done.add(job.name)
                break

    def run(self) -> dict[str, Any]:
        """Train and score what is not finished; write and return the comparison."""
        configs, tests, stages = self.read()[0], self._tests(), list(self.stages)
        sets = {name: _TestSet(test) for name, test in tests.items()}
        rows = {
            label: [[model] if isinstance(model, str) else list(model) for model in models]
            for label, models in self.plan["rows"].items()
        }
        training, scoring = [], []
        for number, (name, cfg) in enumerate(configs.items(), 1):
            train = partial(self._train, name, cfg, f"[{number}/{len(configs)}] {name}")
            needs = _stages_in([self.stages[name], self.options]) & {*stages[: number - 1]}
            training.append(_Job(name, needs, train))
        for number, model in enumerate(model for models in rows.values() for model in models):
            score = partial(self._score, self._resolve(model, stages), tests, sets)
            scoring.append(_Job(f"score.{number}", _stages_in(model), score))
        if is_distributed():  # The processes train together, and share out the scoring.
            rank, world_size = get_dist_info()
            for job in training + scoring[rank::world_size]:
                job.run()
            meet()
        else:
            self._share(training + scoring)

        def read(model: list[str], test: Mapping[str, Any]) -> Any:
            return json.loads(self._result_path(self._resolve(model, stages), test).read_text())

        compared, reference = {}, self.plan["reference"]
        for name, test in tests.items():
            runs = {label: [read(model, test) for model in row] for label, row in rows.items()}
            compared[name] = {k: compare_runs(own, runs[reference]) for k, own in runs.items()}
        results = dict(format_version=FORMAT_VERSION, reference=reference, tests=compared)
        if is_main_process():
            write_json(self.work_dir / "comparison.json", results)
            write_bytes(self.work_dir / "comparison.md", comparison_markdown(results).encode())
        return results


def compare(
    config: str | Path,
    work_dir: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    amp: bool = False,
) -> dict[str, Any]:
    """As ``run_pipeline``, for a config that compares methods; return its ``comparison.json``."""
    with (comparison := Comparison(config, work_dir, with_amp(options, amp))).joined():
        return comparison.run()
