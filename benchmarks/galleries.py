"""A gallery of a million people: enrolling, changing and searching it, beside FAISS's flat index.

    python benchmarks/galleries.py [change] [exact] [index] [--like MODEL FACES.npz] [--share S]

Enrolling always runs, from an .npz as `embed` writes it. The faces are drawn evenly on the sphere,
which is the hardest case for an index. With --like they have the κ, the mean and the covariance of
some real faces, and are searched by their model. It needs 6 GB of scratch disk, and as much memory.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scale_scoring import command, draw_centers, draw_faces, drawn_scoring
from timing import apart, parse_with_share, peak_gigabytes, sized

PEOPLE, PROBES, TOP, _BANDS = 1_000_000, 1000, 10, 8
Like = Sequence[Path] | None


def write_model(folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer
    from mmhyperface.scoring.scorers import build_scorer

    backbone = dict(type="PlainNet", channels=[8], strides=[2])
    head = dict(type="RvMFHead", channels=8)
    model = FaceRecognizer(backbone, kappa_head=head, preprocess=dict(size=16))
    model.scorer = build_scorer("llr", drawn_scoring())
    save_recognizer(folder / "model.pth", model)


def open_gallery(folder: Path, similarity: str | None = None, in_memory: bool = True) -> Any:
    from mmhyperface.apis import FaceInferencer, Gallery

    model = FaceInferencer(folder / "model.pth", "cpu", similarity=similarity)
    return Gallery(folder / "gallery", model, in_memory)


@cache
def _bands(path: Path) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sort real faces by κ. Return each band's κ, its mean, and a root of its covariance."""
    with np.load(path) as file:
        mu, kappa = file["mu"], file["kappa_raw"]
    return [
        (
            kappa[own],
            mean := mu[own].mean(axis=0),
            np.linalg.qr(mu[own] - mean, "r") / len(own) ** 0.5,
        )
        for own in np.array_split(kappa.argsort(), _BANDS)
    ]


def _draw(count: int, seed: int, like: Like) -> tuple[np.ndarray, np.ndarray]:
    """Return μ and raw κ of people who are all strangers to each other."""
    rng, parts = np.random.default_rng([seed, 1]), []
    if not like:
        return (faces := draw_faces(draw_centers(count, seed), rng))["mu"], faces["kappa"]
    for size, (kappa, mean, root) in zip(
        rng.multinomial(count, [1 / _BANDS] * _BANDS), _bands(like[1]), strict=True
    ):
        mu = mean + rng.standard_normal((size, len(root)), np.float32) @ root
        parts.append((mu / np.linalg.norm(mu, axis=1, keepdims=True), rng.choice(kappa, size)))
    order = rng.permutation(count)
    mu, kappa = (np.concatenate(column)[order] for column in zip(*parts, strict=True))
    return mu, kappa


def _write_inputs(folder: Path, like: Like) -> None:
    from mmhyperface.io.npz import add_arrays, new_column, new_npz

    (folder / "model.pth").symlink_to(like[0].resolve()) if like else write_model(folder)
    identity, size, kappa = open_gallery(folder)._model.identity, sized(PEOPLE, 2 * TOP), []
    with new_npz(folder / "faces.npz") as archive:
        with new_column(archive, "mu", "f4", (size, identity["dim"])) as write:
            for start in range(0, size, 1 << 14):
                mu, own = _draw(min(1 << 14, size - start), 1 + start, like)
                write(mu)
                kappa.append(own)
        people = [f"person{n:07}" for n in range(size)]
        rest = dict(people=people, names=[f"{own}/front.jpg" for own in people])
        add_arrays(
            archive, dict(rest, kappa_raw=np.concatenate(kappa), space_id=identity["space_id"])
        )


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def enrol(folder: Path, like: Like) -> Iterator[str]:
    files = (folder / own for own in ("model.pth", "gallery", "faces.npz"))
    # Some real faces are under their model's κ floor.
    seconds = command("gallery", "enrol", *files, *["--force"] * bool(like))
    (folder / "faces.npz").unlink()
    yield f"enrol and save: {seconds:.3g} s, {peak_gigabytes():.2f} GB"


def change(folder: Path, _: Like) -> Iterator[str]:
    """Its peer is a plain copy that reaches the disk, which reads the file once too."""

    def copy() -> None:
        shutil.copy(folder / "gallery", folder / "copy")
        with (folder / "copy").open("rb") as file:
            os.fsync(file.fileno())
        (folder / "copy").unlink()

    def remove() -> None:
        gallery.remove("person0000007")
        gallery.save()

    gallery = open_gallery(folder)
    ours, peer = _seconds(remove), _seconds(copy)
    yield f"remove one and save: {ours:.3g} s, {peak_gigabytes():.2f} GB; a copy: {peer:.3g} s"


def _probes(gallery: Any, count: int, like: Like) -> tuple[np.ndarray, np.ndarray]:
    mu, kappa = _draw(count, 0, like)
    return mu, gallery._scorer.tempering(kappa)


def exact(folder: Path, like: Like) -> Iterator[str]:
    import faiss

    gallery, streaming = open_gallery(folder), open_gallery(folder, in_memory=False)
    mu, kappa = _probes(gallery, sized(PROBES, 2), like)
    for title, own in (("without a copy in memory", streaming), ("the first", gallery)):
        seconds = _seconds(partial(own.match, mu[:1], kappa[:1], TOP))
        yield f"one face, {title}: {seconds:.3g} s, {peak_gigabytes():.2f} GB"
    flat = faiss.IndexFlatIP(mu.shape[1])
    for block in gallery._file.blocks():
        flat.add(block.mu)
    for count, rounds in ((1, 15), (len(mu), 3)):
        sides = partial(gallery.match, mu[:count], kappa[:count]), partial(flat.search, mu[:count])
        times = np.array([[_seconds(partial(own, TOP)) for own in sides] for _ in range(rounds)])
        (ours, peer), ratios = np.median(times, axis=0), times[:, 1] / times[:, 0]
        yield (
            f"{count:,} at once: {ours:.3g} s; FAISS's flat index: {peer:.3g} s; speed against it: "
            f"{np.median(ratios):.3g}× ({ratios.min():.3g} to {ratios.max():.3g})"
        )


def index(folder: Path, like: Like) -> Iterator[str]:
    """The probes are strangers, so all of their best matches are narrow winners."""
    from mmhyperface.inference.indexing import build_index, measure_recall

    for similarity in ("llr", "mls"):
        gallery, start = open_gallery(folder, similarity), time.perf_counter()
        built, building = build_index(gallery), time.perf_counter() - start
        mu, kappa = _probes(gallery, sized(PROBES // 5, 20), like)
        recall = measure_recall(gallery, built, mu, kappa, TOP, 100)["top_k"]
        one, every = (
            _seconds(partial(gallery.match, mu[:n], kappa[:n], TOP, built)) for n in (1, len(mu))
        )
        yield (
            f"the index, by {similarity}: {recall:.1%} of the exact top {TOP}; one face: {one:.3g} "
            f"s; {len(mu)} at once: {every:.3g} s; building it: {building:.3g} s"
        )


def _show(work: Callable[[Path, Like], Iterator[str]], folder: Path, like: Like) -> None:
    for line in work(folder, like):
        print(line, flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    rows = {row.__name__: row for row in (change, exact, index)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(rows)} (default: all)")
    parser.add_argument("--like", nargs=2, type=Path, help="a model, and faces that it embedded")
    args = parse_with_share(parser, argv)
    if not set(args.rows) <= set(rows):
        parser.error(f"choose from {', '.join(rows)}")
    with tempfile.TemporaryDirectory() as folder:
        apart(_write_inputs, Path(folder), args.like)
        for work in (enrol, *map(rows.__getitem__, args.rows or rows)):
            apart(_show, work, Path(folder), args.like)


if __name__ == "__main__":
    main()
