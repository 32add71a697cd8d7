"""What the metrics share: collecting embeddings, and reporting by each scorer."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sources.face_set import UNLABELLED, FaceSet
from mmhyperface.datasets.sources.joined import JoinedFaces, Part
from mmhyperface.errors import InputError
from mmhyperface.evaluation.features import Features, Settings, similarities_of
from mmhyperface.io.embeddings import ARRAYS, Embeddings
from mmhyperface.io.images import read_image_file
from mmhyperface.parts.stored import storable
from mmhyperface.scoring.scorers import build_scorer, chosen

Columns = dict[str, np.ndarray]
Results = Iterator[tuple[str, dict[str, Any]]]


def _stack(samples: Sequence[Mapping[str, Any]]) -> Columns:
    """Turn one record an image into columns, be they ours or mmpretrain's ``DataSample``s."""
    if "index" in (first := samples[0]):
        return {key: np.stack([own[key] for own in samples]) for key in first if key != "scorer"}
    keys = {key: key for key in ARRAYS if key in first}
    if "mu" not in keys:
        if "pred_score" not in first:
            raise InputError("The predictions hold no embedding. Use a StockRecognizer as model.")
        note = "The model gives no embedding, so its scores stand in. A StockRecognizer gives one."
        print_log(note, "current", logging.WARNING)
        keys["mu"] = "pred_score"
    columns = {}
    for key, field in keys.items():
        rows = [torch.as_tensor(sample[field]) for sample in samples]
        columns[key] = torch.stack(rows).float().cpu().numpy()
    # A retriever's label lists the matching gallery images; the first stands for the person.
    labels = ([*sample.get("gt_label", ()), UNLABELLED][0] for sample in samples)
    columns["label"] = np.array([int(label) for label in labels])
    if "img_path" in first:
        columns["names"] = np.array([str(sample["img_path"]) for sample in samples])
    return columns


class _Predicted(FaceSet):
    """The names and labels of another project's dataset, taken from its predictions."""

    def __init__(self, columns: Columns) -> None:
        self.source, self.labels = Path("the test set"), columns["label"]
        self._names = columns["names"]

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        return str(self._names[index])

    place = name

    def encoded(self, index: int) -> bytes:
        return read_image_file(Path(self.name(index)))


def select(columns: Columns, which: Any) -> Columns:
    return {key: column[which] for key, column in columns.items()}


def _headline(result: Mapping[str, Any]) -> Iterator[tuple[str, float | None]]:
    yield from ((key, result[key]) for key in ("accuracy", "eer") if key in result)
    yield from ((f"tar@far={far}", tar) for far, tar in result.get("tar_at_far", {}).items())
    search = result.get("identification", result)
    yield from ((f"rank{rank}", rate) for rank, rate in search.get("rank", {}).items())
    yield from ((f"tpir@fpir={at}", rate) for at, rate in search.get("tpir_at_fpir", {}).items())
    yield from ((f"eer@reject={at}", eer) for at, eer in result.get("eer_at_reject", {}).items())
    for name, curve in result.get("rejection", {}).get("ranked_by", {}).items():
        yield f"rejection_area@by={name}", curve["area"]
    yield from ((f"pauc@by={k}", area) for k, area in result.get("edc", {}).get("pauc", {}).items())


class FaceMetric(BaseMetric):
    """A benchmark as a metric. Every process computes the figures, so an error stops them all.

    Attributes:
        details: The last evaluation's whole results, as ``mmhyperface score --json`` gives them,
            under the keys that its figures start with.
        parts: The chosen sets of a ``FaceSets``, by name. A plain dataset has one, unnamed.
    """

    default_prefix = ""
    pools = needs_names = True

    def __init__(self, settings: Settings, prefix: str | None, similarity: Any, sets: Any) -> None:
        super().__init__(prefix=prefix)
        asked = similarity if isinstance(similarity, list | tuple) else [similarity]
        self._asked = [chosen(build_scorer("cosine"), storable(own)).config for own in asked if own]
        self._scorer: str | None = None
        self.sets, self.parts = [sets] if isinstance(sets, str) else sets, dict[str, Part]()
        self.settings, self.details = settings, dict[str, dict[str, Any]]()

    @property
    def needs_raw(self) -> bool:
        """Whether the model must give the embeddings of image and mirror apart."""
        return self.settings.mirror != "fused"

    def bind(self, faces: FaceSet) -> None:
        """Check the images against the protocol. ``RecognizerHook`` does so before any step."""
        parts = faces.parts if isinstance(faces, JoinedFaces) else {"": Part(0, faces)}
        if unknown := [name for name in self.sets or () if name not in parts]:
            raise InputError(
                f"{type(self).__name__} reads the set {unknown[0]!r}, and the dataset has "
                f"{[name for name in parts if name]}. Use a FaceSets dataset with that name."
            )
        self.parts = {name: parts[name] for name in self.sets or parts}

    def measure(self, columns: Columns) -> Results:
        """Yield results by key, from one row an image in the order of ``columns["index"]``."""
        raise NotImplementedError

    def check_bound(self) -> None:
        if self.needs_names and not self.parts:
            name = type(self).__name__
            raise InputError(f"{name} needs the images' names. Add RecognizerHook to the run.")

    @staticmethod
    def check_complete(count: int, part: Part) -> None:
        if count != len(part.faces):
            raise InputError(
                f"Only {count} of the {len(part.faces)} images of {part.faces.source} were "
                "embedded. Remove drop_last from the dataloader, and use DefaultSampler."
            )

    def embeddings(self, columns: Columns, part: Part) -> Embeddings:
        """Take one set's rows."""
        first, last = np.searchsorted(columns["index"], [part.start, part.stop])
        self.check_complete(last - first, part)
        arrays = select(columns, slice(first, last))
        return self.as_embeddings(part.faces.source, arrays, np.array(part.faces.names))

    def as_embeddings(self, source: str | Path, arrays: Columns, names: np.ndarray) -> Embeddings:
        scorer = dict(scorer=np.array(self._scorer)) if self._scorer else {}
        return Embeddings(source, dict(arrays, names=names, **scorer))

    def stack(self, samples: Sequence[Mapping[str, Any]]) -> Columns:
        """Turn predictions into columns, and note their model's scorer."""
        self._scorer = samples[0].get("scorer")
        return _stack(samples)

    def each_score(self, name: str, embeddings: Embeddings) -> Iterator[tuple[str, Features]]:
        """Yield a set's features for each scorer, under the key that its figures start with."""
        for title, similarity in similarities_of(embeddings, *self._asked).items():
            if not (self.pools and title == "pfe"):
                key = "/".join(filter(None, (self.prefix, name, title)))
                yield key, Features(embeddings, replace(self.settings, similarity=similarity))

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results.append(self.stack(data_samples))

    def evaluate(self, size: int) -> dict[str, float]:
        meet()
        everyone, batches, limit = all_gather_object(self.results), [], np.inf
        for rank, own in enumerate(everyone):
            start = 0
            for batch in own:
                if "index" not in batch:  # MMEngine's samplers deal the images out in turn.
                    batch["index"] = rank + len(everyone) * (start + np.arange(len(batch["mu"])))
                    limit = size
                start += len(batch["mu"])
                batches.append(batch)
        self.results.clear()
        columns = {key: np.concatenate([b.pop(key) for b in batches]) for key in [*batches[0]]}
        return self._report(columns, limit)

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        """Return the figures of one record an image, without the prefix."""
        figures = self._report({"index": np.arange(len(results)), **self.stack(results)})
        return {key.removeprefix(f"{self.prefix}/"): value for key, value in figures.items()}

    def _report(self, columns: Columns, size: float = np.inf) -> dict[str, float]:
        # Samplers repeat a few images to give each process as many; keep one of each.
        indices, rows = np.unique(columns["index"], return_index=True)
        rows = rows[indices < size]
        for key in columns:
            columns[key] = columns[key][rows]
        if "names" in columns:
            self.bind(_Predicted(columns))
        self.check_bound()
        self.details = dict(self.measure(columns))
        figures = {f"{k}/{name}": v for k, r in self.details.items() for name, v in _headline(r)}
        if unmeasured := [key for key, value in figures.items() if value is None]:
            print_log(f"Too few pairs to measure {', '.join(unmeasured)}.", "current", logging.INFO)
        return {key: value for key, value in figures.items() if value is not None}
