"""MegaFace as an MMEngine metric."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from mmengine.dist import all_gather_object, get_rank

from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.megaface.protocol import MegaFace
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric, select
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.registry import METRICS

_ROWS_AT_ONCE = 1 << 13


@METRICS.register_module()
class MegaFaceMetric(FaceMetric):
    """Rank 1 and TAR among distractors: ``cosine/rank1``, ``mls/tar@far=1e-06`` and so on.

    The dataset is a ``FaceSets``. Each process keeps the distractors that it embedded in a
    temporary file, and scores only those.

    Args:
        probes: The name of the set of probes, each in its person's folder.
        distractors: The name of the set of distractors.
        probe_list: The devkit's JSON list of the probes to use; by default, all.
        distractor_list: The same for the distractors.
        probe_noise: insightface's ``facescrub_noises.txt``.
        distractor_noise: Its ``megaface_noises.txt``.
        mirror: As for ``MLSMetric``.
        fars: Where to read the TAR; by default 1e-6, and the higher powers of ten that are cheap.
        far_rule: As for ``MLSMetric``.
        resamples: As for ``MLSMetric``.
        prefix: Put before every key.
        similarity: As for ``MLSMetric``.
    """

    def __init__(
        self,
        probes: str = "facescrub",
        distractors: str = "megaface",
        probe_list: str | None = None,
        distractor_list: str | None = None,
        probe_noise: str | None = None,
        distractor_noise: str | None = None,
        mirror: str = "fused",
        fars: Sequence[float] | None = None,
        far_rule: str = "below",
        resamples: int = RESAMPLES,
        prefix: str | None = None,
        similarity: Any = None,
    ) -> None:
        settings = Settings(mirror=mirror, fars=fars, far_rule=far_rule, resamples=resamples)
        super().__init__(settings, prefix, similarity)
        if probes == distractors:
            raise InputError(f"probes and distractors must be two sets, not both {probes!r}.")
        self._sets = probes, distractors
        self._lists = probe_list, distractor_list, probe_noise, distractor_noise
        self._protocol: MegaFace | None = None
        self._file: IO[bytes] | None = None
        self._indices: list[np.ndarray] = []

    def bind(self, faces: FaceSet) -> None:
        self._probes, self._distractors = self.choose(faces, self._sets).values()
        self._protocol = MegaFace(
            self._probes.faces.names, self._distractors.faces.names, *self._lists
        )

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self._protocol is None:
            raise self.unbound()
        columns = self.stack(data_samples)
        self.results.append(select(columns, self._probes.holds(columns["index"])))
        own = select(columns, self._distractors.holds(columns["index"]))
        self._record = np.dtype([(key, array.dtype, array.shape[1:]) for key, array in own.items()])
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(np.rec.fromarrays(list(own.values()), self._record).tobytes())
        self._indices.append(own["index"] - self._distractors.start)

    def _own_rows(self) -> np.ndarray:
        """Mark the rows that this process scores. Samplers give some images to two processes."""
        assert self._protocol is not None
        everyone = all_gather_object(np.concatenate(self._indices))
        indices, first = np.unique(np.concatenate(everyone), return_index=True)
        if len(indices) < len(self._distractors.faces):
            raise self.incomplete(len(indices), self._distractors)
        counted = np.zeros(sum(map(len, everyone)), dtype=bool)
        counted[first] = self._protocol.counted
        return np.split(counted, np.cumsum([len(own) for own in everyone]))[get_rank()]

    def _stored(self, rows: np.ndarray) -> Iterator[Embeddings]:
        assert self._file is not None
        self._file.seek(0)
        faces, offset = self._distractors.faces, self._distractors.start
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            data = self._file.read(_ROWS_AT_ONCE * self._record.itemsize)
            if len(block := np.frombuffer(data, self._record)[rows[start : start + _ROWS_AT_ONCE]]):
                arrays = {key: block[key] for key in self._record.names or ()}
                names = np.array([faces.names[index - offset] for index in arrays["index"]])
                yield self.as_embeddings(faces.source, arrays, names)

    def _score(self, probes: Embeddings, rows: np.ndarray, settings: Settings) -> dict[str, Any]:
        assert self._protocol is not None
        scan = self._protocol.start(probes, settings)
        for block in self._stored(rows):
            scan.add(Features(block, settings).vectors())
        meet()
        for rank, other in enumerate(all_gather_object(scan)):
            if rank != get_rank():
                scan.merge(other)
        return self._protocol.finish(scan, probes, settings)

    def measure(self, columns: Columns) -> dict[str, dict[str, Any]]:
        if self._file is None:
            raise self.unbound()
        with self._file:
            probes, rows = self.embeddings(columns, self._probes), self._own_rows()
            results = self.by_each_score("", probes, partial(self._score, probes, rows))
        self._file, self._indices = None, []
        return results
