"""Searching a gallery's file by MLS. Queries come with tempered κ; templates are tempered here."""

from typing import Any

import numpy as np
import torch

from mmhyperface import vmf
from mmhyperface.io.gallery import GalleryFile
from mmhyperface.scoring.decisions import stranger_threshold
from mmhyperface.structures.results import Match
from mmhyperface.structures.tempering import tempered
from mmhyperface.vmf._search import TopK

_QUERIES_AT_ONCE = 256


def _temper(file: GalleryFile, kappa: np.ndarray) -> np.ndarray:
    return tempered(kappa.astype(float), file.header["tempering"])


def search_exactly(file: GalleryFile, mu: Any, kappa: Any, k: int, device: Any) -> tuple[Any, Any]:
    """Return each query's best scores and their positions, ``(q, k)``."""
    best = TopK(torch.tensor(mu).to(device), torch.tensor(kappa).to(device), min(k, len(file)))
    for block, raw in file.blocks():
        best.add(block, _temper(file, raw))
    return best.scores.cpu().numpy(), best.indices.cpu().numpy()


def rank(
    file: GalleryFile, mu: Any, kappa: Any, positions: np.ndarray, k: int
) -> list[list[Match]]:
    """Score each query's candidates, of which -1 is none, and return the ``k`` best."""
    ranked = []
    for start in range(0, len(mu), _QUERIES_AT_ONCE):
        own = positions[start : start + _QUERIES_AT_ONCE]
        query = start + np.nonzero(own >= 0)[0]
        people, entries, raw = file.at(own[own >= 0])
        a, b, c, d = map(torch.from_numpy, (mu[query], kappa[query], entries, _temper(file, raw)))
        scores, cosines = vmf.mutual_likelihood(a, b, c, d).numpy(), (a * c).sum(dim=-1).tolist()
        for rows in np.split(np.arange(len(query)), (own >= 0).sum(axis=1).cumsum()[:-1]):
            best = rows[np.argsort(-scores[rows], kind="stable")[:k]]
            ranked.append(
                [Match(person=people[n], score=scores[n].item(), cosine=cosines[n]) for n in best]
            )
    return ranked


def unknown_threshold(file: GalleryFile, device: Any) -> float | None:
    """Return the file's threshold. If a change has outdated it, search for its strangers again."""
    if "threshold" not in file.header:
        file.keep_strangers(~file.enrolled_strangers())
        kappa, threshold = _temper(file, file.strangers["kappa"]), None
        if len(file) and (kept := kappa >= (file.header["kappa_floor"] or 0)).any():
            scores = search_exactly(file, file.strangers["mu"][kept], kappa[kept], 1, device)[0]
            threshold = stranger_threshold(scores[:, 0], file.header["fpir"])
        file.header["threshold"] = threshold
    return file.header["threshold"]
