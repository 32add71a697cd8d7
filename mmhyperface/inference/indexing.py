"""An approximate FAISS index of a gallery, whose candidates are then ranked by its scorer."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from mmhyperface.errors import InputError, optional
from mmhyperface.inference.gallery import Gallery
from mmhyperface.inference.index import FORMAT_VERSION, BandedIndex, source_name
from mmhyperface.io.checkpoints import digest_weights
from mmhyperface.io.files import check_target
from mmhyperface.io.npz import open_npz, write_npz
from mmhyperface.structures.embedding import FaceEmbedding

_EXACT_UP_TO = 10_000
_TRAINING_ROWS = 50_000
_BAND_WIDTH = 0.2
"""In log κ."""


def _faiss() -> Any:
    return optional("faiss", "An index", "faiss-cpu")


def _correction(gallery: Gallery) -> str:
    """Name what the gallery's scorer does to μ before it is indexed."""
    scorer = gallery._scorer
    return digest_weights({}, scorer.ratio) if scorer.name == "llr" else ""


def _banded(gallery: Gallery, empty: Any) -> BandedIndex:
    parts: dict[int, Any] = defaultdict(lambda: _faiss().clone_index(empty))
    levels, kappa = [], []
    for block in gallery._file.blocks():
        vectors = gallery._scorer.vectors(block)
        kappa.append(block.kappa)
        levels.append(np.log1p(block.kappa) // _BAND_WIDTH)
        for level in np.unique(levels[-1]):
            parts[level].add(vectors[levels[-1] == level])
    used, band = np.unique(np.concatenate(levels), return_inverse=True)
    return BandedIndex([parts[n] for n in used], band.astype(np.uint16), np.concatenate(kappa))


def build_index(gallery: Gallery, factory: str | None = None, nprobe: int = 32) -> Any:
    """Index a saved gallery's vectors by inner product, for ``Gallery.search(index=...)``.

    Args:
        gallery: Any change to it outdates the index.
        factory: A FAISS factory string, for one plain FAISS index, which knows no κ. By default
            there is one for each band of κ: a fast scan of two bits a dimension, or ``"Flat"`` for
            a small gallery. Inverted lists are faster still, and miss more, since different
            people's faces hardly cluster.
        nprobe: How many inverted lists a search visits.
    """
    if not gallery.revision or not (size := len(gallery)):
        raise InputError(f"{gallery.path} is empty or has unsaved changes. Enrol, and save it.")
    faiss, rng = _faiss(), np.random.default_rng(0)
    blocks = gallery._file.blocks()
    drawn = [own.select(rng.random(len(own.mu)) * size < _TRAINING_ROWS) for own in blocks]
    sample = gallery._scorer.vectors(FaceEmbedding.join(drawn))
    dim = sample.shape[1]
    kind = factory or ("Flat" if size <= _EXACT_UP_TO or dim % 2 else f"PQ{dim // 2}x4fs")
    try:
        index = faiss.index_factory(dim, kind, faiss.METRIC_INNER_PRODUCT)
        index.train(sample)
        if not factory:
            return _banded(gallery, index)
        for mu in gallery.blocks():
            index.add(mu)
    except RuntimeError as error:
        raise InputError(f"FAISS cannot build {kind!r} for {size:,} people: {error}") from None
    if (lists := faiss.try_extract_index_ivf(index)) is not None:
        lists.nprobe = nprobe
    return index


def _arrays(index: Any) -> dict[str, Any]:
    if not isinstance(index, BandedIndex):
        return dict(index=_faiss().serialize_index(index))
    parts = [*map(_faiss().serialize_index, index.parts)]
    starts = np.cumsum([len(own) for own in parts])[:-1]
    return dict(index=np.concatenate(parts), starts=starts, band=index.band, kappa=index.kappa)


def measure_recall(
    gallery: Gallery, index: Any, mu: Any, kappa: Any, k: int, candidates: int
) -> dict[str, float | None]:
    """Measure how much of the exact search the index finds: its best, its ``k`` best, its known."""
    exact, rough = (gallery.match(mu, kappa, k, each, candidates) for each in (None, index))
    people = [[[match["person"] for match in row] for row in side] for side in (exact, rough)]
    first = np.array([a[:1] == b[:1] for a, b in zip(*people, strict=True)])
    shares = [len({*a} & {*b}) / len(a) for a, b in zip(*people, strict=True)]
    threshold = gallery.threshold
    known = [threshold is not None and row[0]["score"] > threshold for row in exact]
    return dict(
        best=float(first.mean()),
        top_k=float(np.mean(shares)),
        known=float(first[known].mean()) if any(known) else None,
    )


def write_index(
    gallery: Gallery,
    probes: Any,
    out: str | Path,
    factory: str | None = None,
    nprobe: int = 32,
    k: int = 5,
    candidates: int = 100,
    landmarks: Any = None,
) -> dict[str, Any]:
    """Save ``build_index``'s index, and measure its ``recall`` by searching for some photos."""
    check_target(out, "a gallery index", gallery.path)
    if not (faces := [f for f in gallery._model(probes, landmarks=landmarks) if not f["error"]]):
        raise InputError("None of the probes could be read. Give photos to measure the recall on.")
    index = build_index(gallery, factory, nprobe)
    vectors = [face["mu"] for face in faces], [face["kappa"] for face in faces]
    recall = measure_recall(gallery, index, *vectors, k, candidates)
    arrays = dict(_arrays(index), revision=gallery.revision, source=source_name(gallery.path, out))
    arrays["ratio"] = _correction(gallery)
    write_npz(out, dict(arrays, format_version=FORMAT_VERSION))
    return dict(out=str(out), probes=len(faces), recall=recall)


def read_index(path: str | Path, gallery: Gallery) -> Any:
    """Open an index for ``Gallery.search``, unless the gallery has changed since it was written."""
    remedy = "Run 'mmhyperface gallery index'."
    arrays = open_npz(path, remedy, FORMAT_VERSION)
    if not {"index", "revision"} <= arrays.keys() or arrays["revision"].load() != gallery.revision:
        raise InputError(f"{path} is no index of {gallery.path} as it is now. {remedy}")
    if (arrays["ratio"].load() if "ratio" in arrays else "") != _correction(gallery):
        raise InputError(f"{path} was built for another scorer than this model's. {remedy}")
    data, restore = arrays["index"].load(), _faiss().deserialize_index
    if not (bands := [arrays[key] for key in ("starts", "band", "kappa") if key in arrays]):
        return restore(data)
    if len(bands) < 3:
        raise InputError(f"{path} is damaged. {remedy}")
    starts, band, kappa = (own.load() for own in bands)
    return BandedIndex([*map(restore, np.split(data, starts))], band, kappa)
