"""Which probes and distractors count, and their scoring."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.megaface.files import (
    read_devkit_list,
    read_noise,
    write_features,
)
from mmhyperface.evaluation.benchmarks.megaface.scan import DistractorScan, replace_noisy
from mmhyperface.evaluation.features import Features, Settings, scorer_of
from mmhyperface.evaluation.stats.summary import FARS
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.structures.embedding import FaceEmbedding

_USUAL_FALSE_ACCEPTS = 100_000
_MOST_FALSE_ACCEPTS = 4_000_000
# The devkit measures distances, so this coordinate puts a noisy distractor out of reach.
_NOISE_MARK = 100.0


def _listed(path: str | None, names: Sequence[str]) -> tuple[np.ndarray, list[str], list[str]]:
    if path is None:
        return np.arange(len(names)), list(names), []
    return read_devkit_list(Path(path).expanduser(), names)


def _noisy(path: str | None, names: Sequence[str], components: int) -> np.ndarray:
    if path is None:
        return np.zeros(len(names), dtype=bool)
    return read_noise(Path(path).expanduser(), names, components)


class MegaFace:
    """The protocol's lists, read and checked.

    Args:
        probes: The names of the embedded probes, each in its person's folder.
        distractors: The names of the embedded distractors.
        probe_list: The devkit's JSON list of the probes to use; by default, all.
        distractor_list: The same for the distractors.
        probe_noise: insightface's ``facescrub_noises.txt``.
        distractor_noise: Its ``megaface_noises.txt``.

    Attributes:
        counted: Whether each embedded distractor is listed and not noisy.
    """

    def __init__(
        self,
        probes: Sequence[str],
        distractors: Sequence[str],
        probe_list: str | None = None,
        distractor_list: str | None = None,
        probe_noise: str | None = None,
        distractor_noise: str | None = None,
    ) -> None:
        self._files = dict(
            probe_list=probe_list,
            distractor_list=distractor_list,
            probe_noise=probe_noise,
            distractor_noise=distractor_noise,
        )
        self._probes, self._probe_paths, people = _listed(probe_list, probes)
        people = people or [posixpath.dirname(path) for path in self._probe_paths]
        if "" in people:
            raise InputError(
                f"The probe {self._probe_paths[people.index('')]} belongs to nobody. Give each "
                "person a folder, or give the devkit's list of probes, with its ids."
            )
        self._people = np.unique(people, return_inverse=True)[1]
        self._noisy_probes = _noisy(probe_noise, self._probe_paths, 1)
        if len(lost := np.flatnonzero(~np.isin(self._people, self._people[~self._noisy_probes]))):
            raise InputError(
                f"{probe_noise} names every probe of {people[lost[0]]}, so none is left to stand "
                "in for them. Add a clean probe, or leave that person out."
            )
        listed, paths, _ = _listed(distractor_list, distractors)
        self._paths = np.full(len(distractors), "", dtype=object)
        self._paths[listed] = paths
        self._noisy = np.zeros(len(distractors), dtype=bool)
        self._noisy[listed] = _noisy(distractor_noise, paths, 3)
        self.counted = (self._paths != "") & ~self._noisy

    def _clean_probes(self, probes: Embeddings, settings: Settings) -> FaceEmbedding:
        listed = Features(probes, settings).vectors().select(self._probes)
        return replace_noisy(listed, self._people, self._noisy_probes)

    def start(self, probes: Embeddings, settings: Settings) -> DistractorScan:
        """Begin a scan, to which the ``counted`` distractors are then added."""
        distractors = int(self.counted.sum())
        pairs = distractors * len(self._probes)
        fars = settings.fars or [f for f in FARS if f * pairs <= _USUAL_FALSE_ACCEPTS] or FARS[-1:]
        if max(fars) * pairs > _MOST_FALSE_ACCEPTS:
            raise InputError(
                f"A FAR of {max(fars):g} among {pairs:,} pairs needs too many scores in memory. "
                f"Ask for {_MOST_FALSE_ACCEPTS / pairs:.1e} or less."
            )
        reading, scorer = (
            settings.reading._replace(fars=fars),
            scorer_of(probes, settings.similarity),
        )
        return DistractorScan(scorer, self._clean_probes(probes, settings), reading, distractors)

    def finish(
        self, scan: DistractorScan, probes: Embeddings, settings: Settings
    ) -> dict[str, Any]:
        figures = dict(
            scan.measure(self._people).result(),
            people=int(self._people.max()) + 1,
            noisy_probes=int(self._noisy_probes.sum()),
            noisy_distractors=int(self._noisy.sum()),
        )
        return settings.result(probes, figures, **self._files)

    def score(
        self, probes: Embeddings, distractors: Embeddings, settings: Settings
    ) -> dict[str, Any]:
        """Stream the distractors past the probes."""
        settings = _settled(probes, distractors, settings)
        scan, start = self.start(probes, settings), 0
        others, tempering = Features(distractors, settings), scorer_of(probes).tempering
        if settings.name == "mls":  # Both files' kappa must end up as it is, under one tempering.
            others.scorer = replace(others.scorer, tempering=tempering)
        for block in others.blocks():
            own, start = self.counted[start : start + len(block.mu)], start + len(block.mu)
            scan.add(block.select(own))
        result = self.finish(scan, probes, settings)
        result["settings"]["distractors"] = str(distractors.source)
        return result

    def write_features(
        self, probes: Embeddings, distractors: Embeddings, settings: Settings, out: Path, name: str
    ) -> None:
        """Write the devkit's files: cleaned as insightface's, if there is a noise list."""
        settings = _settled(probes, distractors, settings)
        cleaning = self._files["probe_noise"] or self._files["distractor_noise"]

        def marked(mu: np.ndarray, noisy: Any) -> np.ndarray:
            return np.c_[mu, _NOISE_MARK * noisy] if cleaning else mu

        mu, start = self._clean_probes(probes, settings).mu, 0
        write_features(out / "facescrub", self._probe_paths, marked(mu, np.zeros(len(mu))), name)
        for mu, *_ in Features(distractors, settings).blocks():
            own, start = slice(start, start + len(mu)), start + len(mu)
            listed = self._paths[own] != ""
            features = marked(mu, self._noisy[own])[listed]
            write_features(out / "megaface", self._paths[own][listed].tolist(), features, name)


def _settled(probes: Embeddings, distractors: Embeddings, settings: Settings) -> Settings:
    for key in ("space_id", "flip"):
        values = [side.get(key) for side in (probes, distractors) if key in side]
        if probes.dim != distractors.dim or (len(values) == 2 and values[0] != values[1]):
            raise InputError(
                f"{probes.source} and {distractors.source} differ in their size, space or mirror "
                "setting. Embed both with one model and the same flags."
            )
    return settings.settled(probes).settled(distractors)
