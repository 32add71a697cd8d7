"""Which probes and distractors count, and their scoring."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.megaface import files
from mmhyperface.evaluation.benchmarks.megaface.scan import DistractorScan
from mmhyperface.evaluation.features import Features, scorer_of
from mmhyperface.evaluation.stats.summary import FARS
from mmhyperface.io.embeddings import read_embeddings
from mmhyperface.io.people import people_by_folder
from mmhyperface.io.tables import clean_name
from mmhyperface.structures.embedding import FaceEmbedding

_USUAL_FALSE_ACCEPTS = 100_000
_MOST_FALSE_ACCEPTS = 4_000_000
# The devkit measures distances, so this coordinate puts a noisy distractor out of reach.
_NOISE_MARK = 100.0
_LISTS = "probe_list", "distractor_list", "probe_noise", "distractor_noise"


class MegaFace:
    """The protocol's ``lists``, which ``MegaFaceMetric`` explains, checked against the names.

    Attributes:
        counted: Whether each embedded distractor is listed and not noisy.
    """

    def __init__(
        self, probes: Sequence[str], labels: Sequence[str], distractors: Sequence[str], **lists: Any
    ) -> None:
        self._files = {key: lists.get(key) for key in _LISTS}
        probe_list, distractor_list, probe_noise, distractor_noise = self._files.values()
        self._probes, self._probe_paths, people = files.read_devkit_list(probe_list, probes)
        people = people or [labels[index] for index in self._probes]
        if not any(people):
            people = people_by_folder([*map(clean_name, self._probe_paths)])
        if "" in people:
            raise InputError(
                f"The probe {self._probe_paths[people.index('')]} belongs to nobody. Give each "
                "person a folder, or give the devkit's list of probes, with its ids."
            )
        self._people = np.unique(people, return_inverse=True)[1]
        self._noisy_probes = files.read_noise(probe_noise, self._probe_paths, 1)
        if len(lost := np.flatnonzero(~np.isin(self._people, self._people[~self._noisy_probes]))):
            raise InputError(
                f"{probe_noise} names every probe of {people[lost[0]]}, so none is left to stand "
                "in for them. Add a clean probe, or leave that person out."
            )
        listed, paths, _ = files.read_devkit_list(distractor_list, distractors)
        self._paths = np.full(len(distractors), "", dtype=object)
        self._paths[listed] = paths
        self._noisy = np.zeros(len(distractors), dtype=bool)
        self._noisy[listed] = files.read_noise(distractor_noise, paths, 3)
        self.counted = (self._paths != "") & ~self._noisy

    def _clean(self, probes: Features) -> FaceEmbedding:
        """Give each noisy probe the mean of its person's clean ones, as insightface does."""
        (mu, kappa, _), noisy = probes.vectors().select(self._probes), self._noisy_probes
        for person in np.unique(self._people[noisy]):
            own = self._people == person
            total = mu[own & ~noisy].sum(axis=0)
            mu[own & noisy] = total / np.linalg.norm(total)
            if kappa is not None:
                kappa[own & noisy] = kappa[own & ~noisy].mean()
        return FaceEmbedding(mu, kappa)

    def scan(self, probes: Features, others: Features | None, rows: np.ndarray) -> DistractorScan:
        """Stream the marked ``rows`` of some distractors, or of none, past the probes."""
        distractors = int(self.counted.sum())
        pairs = distractors * len(self._probes)
        usual = [far for far in FARS if far * pairs <= _USUAL_FALSE_ACCEPTS] or FARS[-1:]
        fars = probes.settings.fars or usual
        if max(fars) * pairs > _MOST_FALSE_ACCEPTS:
            raise InputError(
                f"A FAR of {max(fars):g} among {pairs:,} pairs needs too many scores in memory. "
                f"Ask for {_MOST_FALSE_ACCEPTS / pairs:.1e} or less."
            )
        reading = probes.reading._replace(fars=fars)
        scan = DistractorScan(probes.scorer, self._clean(probes), reading, distractors)
        for own, block in others.blocks() if others else ():
            scan.add(block.select(rows[own]))
        return scan

    def result(self, probes: Features, scan: DistractorScan, **more: Any) -> dict[str, Any]:
        figures = dict(
            scan.measure(self._people).result(),
            people=int(self._people.max()) + 1,
            noisy_probes=int(self._noisy_probes.sum()),
            noisy_distractors=int(self._noisy.sum()),
        )
        return probes.result(figures, **self._files, **more)

    def write_features(self, probes: Features, others: Features, out: Path, name: str) -> None:
        """Write the devkit's files: cleaned as insightface's, if there is a noise list."""
        cleaning = self._files["probe_noise"] or self._files["distractor_noise"]

        def write(folder: str, paths: Any, mu: np.ndarray, noisy: np.ndarray) -> None:
            marked = np.c_[mu, _NOISE_MARK * noisy] if cleaning else mu
            files.write_features(out / folder, paths, marked, name)

        write("facescrub", self._probe_paths, self._clean(probes).mu, np.zeros(len(self._probes)))
        for rows, block in others.blocks():
            listed = self._paths[rows] != ""
            write(
                "megaface", self._paths[rows][listed], block.mu[listed], self._noisy[rows][listed]
            )


def score_files(
    probes: Features,
    megaface: Any,
    write_features: str | None = None,
    algorithm: str = "mmhyperface",
    **lists: str,
) -> dict[str, Any]:
    """Score the probes among the distractors that ``megaface`` stores."""
    own, distractors = probes.embeddings, read_embeddings(megaface)
    protocol = MegaFace(own.names, own.labels, distractors.names, **lists)
    shared = [key for key in ("space_id", "flip") if key in own and key in distractors]
    if own.dim != distractors.dim or any(own.get(key) != distractors.get(key) for key in shared):
        raise InputError(
            f"{own.source} and {distractors.source} differ in their size, space or mirror "
            "setting. Embed both with one model and the same flags."
        )
    others, tempering = Features(distractors, probes.settings), scorer_of(own).tempering
    # MLS must read each file's stored ``kappa``, so both undo and redo the same tempering.
    if probes.scorer.name == "mls":
        others.scorer = replace(others.scorer, tempering=tempering)
    scan = protocol.scan(probes, others, protocol.counted)
    result = protocol.result(probes, scan, distractors=str(distractors.source))
    if write_features:
        protocol.write_features(probes, others, Path(write_features), algorithm)
    return result
