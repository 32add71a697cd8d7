"""The rows of ``scale.py`` that score and search, from files to figures."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Row = tuple[str, Callable[..., float], tuple[Any, ...]]
DIM = 512


def draw_faces(centers: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw one face around each centre, further off where its κ is lower."""
    kappa = (600 * rng.lognormal(0, 0.35, len(centers))).astype(np.float32)
    noise = rng.standard_normal(centers.shape, dtype=np.float32)
    mu = centers + noise * np.sqrt(2500 / kappa)[:, None]
    return dict(mu=mu / np.linalg.norm(mu, axis=1, keepdims=True), kappa=kappa)


def draw_centers(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, DIM), dtype=np.float32)


def _write_faces(path: Path, names: list[str], centers: Callable[[slice], np.ndarray]) -> None:
    arrays = dict(
        mu=np.empty((len(names), DIM), np.float32), kappa=np.empty(len(names), np.float32)
    )
    for start in range(0, len(names), 1 << 15):
        part = slice(start, min(len(names), start + (1 << 15)))
        for key, values in draw_faces(centers(part), np.random.default_rng([start, 1])).items():
            arrays[key][part] = values
    np.savez(path, names=names, **arrays)  # type: ignore[arg-type]


def ijb_layout() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each template's person, each image's template, and the pairs' two sides, at IJB-C's counts.

    It has 3,531 gallery and 19,593 probe templates, and 15,658,489 of their pairs.
    """
    rng, people, templates, images = np.random.default_rng(0), 3531, 23_124, 469_375
    person = np.r_[np.arange(people), rng.integers(people, size=templates - people)]
    shares = rng.lognormal(0, 1.5, templates)
    extra = rng.choice(templates, images - templates, p=shares / shares.sum())
    second = np.r_[people:templates, rng.integers(people, templates, 15_658_489 - 19_593)]
    first = np.r_[person[people:], rng.integers(people, size=len(second) - 19_593)]
    return person, np.sort(np.r_[np.arange(templates), extra]), first, second


def _write_ijb(folder: Path) -> float:
    person, template, first, second = ijb_layout()
    people, templates, images = person.max() + 1, len(person), len(template)
    centers = draw_centers(people)
    names = [f"{n + 1}.jpg" for n in range(images)]
    _write_faces(folder / "ijb.npz", names, lambda part: centers[person[template[part]]])
    lines = (
        f"{name} {t} {n // 4}\n" for n, (name, t) in enumerate(zip(names, template, strict=True))
    )
    (folder / "templates.txt").write_text("".join(lines))
    with (folder / "pairs.txt").open("w") as file:
        for part in np.array_split(np.c_[first, second, first == person[second]], 100):
            file.write("".join([f"{a} {b} {same}\n" for a, b, same in part.tolist()]))
    for name, own in dict(
        g1=range(1772), g2=range(1772, people), probes=range(people, templates)
    ).items():
        (folder / f"{name}.csv").write_text("".join(f"{t},{person[t]}\n" for t in own))
    return 0


def command(*arguments: Any) -> float:
    from mmhyperface.cli import main

    start = time.perf_counter()
    if main([*map(str, arguments)]):
        raise RuntimeError(f"{arguments[0]} failed")
    return time.perf_counter() - start


def ijb(folder: Path) -> Iterator[Row]:
    yield "write an IJB-C-sized set", _write_ijb, (folder,)
    files = "score", folder / "ijb.npz", "--ijb-templates", folder / "templates.txt"
    search = (
        "--ijb-galleries",
        folder / "g1.csv",
        folder / "g2.csv",
        "--ijb-probes",
        folder / "probes.csv",
    )
    pairs = "--ijb-pairs", folder / "pairs.txt"
    for name in ("cosine", "mls"):
        yield f"IJB-C 1:1, {name}", command, (*files, *pairs, "--similarity", name)
        yield f"IJB-C 1:N, {name}", command, (*files, *search, "--similarity", name)
    yield "IJB-C 1:1 and rejection on single images, mls", command, (*files, *pairs, "--rejection")


def _write_megaface(folder: Path) -> float:
    person = np.arange(3530) % 80
    probes = [f"{p}/{p}_{n}.png" for n, p in enumerate(person)]
    _write_faces(folder / "probes.npz", probes, lambda part: 2 * draw_centers(80)[person[part]])
    names = [f"{n % 999:03}/{n // 3:08}@N00/{n:010}_0.jpg" for n in range(1_000_000)]
    _write_faces(
        folder / "others.npz", names, lambda p: draw_centers(p.stop - p.start, 1 + p.start)
    )
    return 0


def megaface(folder: Path) -> Iterator[Row]:
    yield "write a MegaFace-sized set", _write_megaface, (folder,)
    files = "score", folder / "probes.npz", "--megaface", folder / "others.npz"
    for name in ("cosine", "mls"):
        yield f"MegaFace, {name}", command, (*files, "--similarity", name)


def open_gallery(folder: Path) -> Any:
    from mmhyperface.apis import FaceInferencer, Gallery

    return Gallery(folder / "gallery", FaceInferencer(folder / "model.pth", "cpu"))


def write_model(folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    parts = dict(
        backbone=dict(type="PlainNet", channels=[8], strides=[2]),
        kappa_head=dict(type="RvMFHead", channels=8),
    )
    save_recognizer(folder / "model.pth", FaceRecognizer(**parts, preprocess=dict(size=16)))  # type: ignore[arg-type]


def _write_gallery(folder: Path) -> float:
    write_model(folder)
    gallery, rng, start = open_gallery(folder), np.random.default_rng(1), time.perf_counter()
    for part in range(100):
        faces = draw_faces(4 * draw_centers(10_000, 2 + part), rng)
        gallery.enrol_embeddings([f"{part}-{n}" for n in range(10_000)], *faces.values())
    gallery.save()
    return time.perf_counter() - start


def _probes(count: int) -> Any:
    """Other faces of the gallery's first people."""
    return draw_faces(2 * draw_centers(10_000, 2)[:count], np.random.default_rng(0)).values()


def search_gallery(folder: Path, count: int) -> float:
    gallery, probes, start = open_gallery(folder), _probes(count), time.perf_counter()
    gallery.match(*probes, k=10)
    return time.perf_counter() - start


def change_gallery(folder: Path) -> float:
    gallery, start = open_gallery(folder), time.perf_counter()
    gallery.remove("99-0")
    gallery.save()
    return time.perf_counter() - start


def search_index(folder: Path) -> float:
    from mmhyperface.inference import indexing

    gallery, (mu, kappa) = open_gallery(folder), _probes(1000)
    index = indexing.build_index(gallery)
    print("recall:", indexing.measure_recall(gallery, index, mu, kappa, 10, 100))
    start = time.perf_counter()
    gallery.match(mu, kappa, 10, index)
    return time.perf_counter() - start


def gallery(folder: Path) -> Iterator[Row]:
    yield "enrol and save a million embeddings", _write_gallery, (folder,)
    for count in (1, 1000):
        yield f"exact top 10 of a million, {count} at once", search_gallery, (folder, count)
    yield "remove one person and save", change_gallery, (folder,)
    yield "FAISS top 10 of a million, 1000 at once", search_index, (folder,)
