"""MegaFace as an MMEngine metric."""

import tempfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from mmengine.dist import all_gather_object, get_rank

from mmhyperface.compat.distributed import meet
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.megaface.protocol import MegaFace
from mmhyperface.evaluation.features import Features, Settings
from mmhyperface.evaluation.metrics.base import Columns, FaceMetric, Results, select
from mmhyperface.evaluation.stats.bootstrap import RESAMPLES
from mmhyperface.registry import METRICS


@METRICS.register_module()
class MegaFaceMetric(FaceMetric):
    """Rank 1 and TAR among distractors: ``cosine/rank1``, ``mls/tar@far=1e-06`` and so on.

    The dataset is a ``FaceSets``. Each process keeps the distractors that it embedded in a
    temporary file, and scores only those. The arguments that are not listed here are as for
    ``MLSMetric``.

    Args:
        probes: The name of the set of probes, each in its person's folder.
        distractors: The name of the set of distractors.
        probe_list: The devkit's JSON list of the probes to use; by default, all.
        distractor_list: The same for the distractors.
        probe_noise: insightface's ``facescrub_noises.txt``.
        distractor_noise: Its ``megaface_noises.txt``.
        fars: Where to read the TAR; by default 1e-6, and the higher powers of ten that are cheap.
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
        super().__init__(settings, prefix, similarity, [probes, distractors])
        if probes == distractors:
            raise InputError(f"probes and distractors must be two sets, not both {probes!r}.")
        self._lists = dict(probe_list=probe_list, distractor_list=distractor_list)
        self._lists.update(probe_noise=probe_noise, distractor_noise=distractor_noise)
        self._file: IO[bytes] | None = None

    def bind(self, faces: FaceSet) -> None:
        super().bind(faces)
        self._probes, self._distractors = self.parts.values()
        probes, distractors = (part.faces.names for part in self.parts.values())
        labels = [self._probes.faces.person(index) or "" for index in range(len(probes))]
        self._protocol = MegaFace(probes, labels, distractors, **self._lists)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.check_bound()
        columns = self.stack(data_samples)
        self.results.append(select(columns, self._probes.holds(columns["index"])))
        own = select(columns, self._distractors.holds(columns["index"]))
        self._record = np.dtype([(key, array.dtype, array.shape[1:]) for key, array in own.items()])
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(np.rec.fromarrays(list(own.values()), self._record).tobytes())

    def _stored(self) -> Columns:
        """Map this process's distractors from the file, which lasts as long as they do."""
        assert self._file is not None
        with self._file as file:
            self._file = None
            file.flush()
            rows = np.memmap(file, self._record, "r") if file.tell() else np.empty(0, self._record)
        return {key: np.asarray(rows[key]) for key in self._record.names or ()}

    def _own_rows(self, indices: np.ndarray) -> np.ndarray:
        """Mark the rows that this process scores. Samplers give some images to two processes."""
        everyone = all_gather_object(indices)
        first = np.unique(np.concatenate(everyone), return_index=True)[1]
        self.check_complete(len(first), self._distractors)
        counted = np.zeros(sum(map(len, everyone)), dtype=bool)
        counted[first] = self._protocol.counted
        return np.split(counted, np.cumsum([len(own) for own in everyone]))[get_rank()]

    def measure(self, columns: Columns) -> Results:
        stored, faces = self._stored(), self._distractors.faces
        indices = stored["index"] - self._distractors.start
        rows, names = self._own_rows(indices), np.array(faces.names, dtype=object)[indices]
        others = self.as_embeddings(faces.source, stored, names) if len(names) else None
        for key, probes in self.each_score("", self.embeddings(columns, self._probes)):
            distractors = Features(others, probes.settings) if others else None
            scan = self._protocol.scan(probes, distractors, rows)
            meet()
            for rank, other in enumerate(all_gather_object(scan)):
                if rank != get_rank():
                    scan.merge(other)
            yield key, self._protocol.result(probes, scan)
