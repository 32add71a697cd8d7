"""The rows of ``scale.py`` that score and search, from files to figures."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import sized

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


def drawn_scoring() -> dict[str, Any]:
    """A likelihood ratio like those fitted to real models, with as many directions as any has."""
    import torch

    from mmhyperface.scoring.ratio import Ratio

    knots, grid = (
        torch.linspace(5, 6.6, 6),
        torch.linspace(0.6, 1, 6).outer(torch.linspace(0.6, 1, 6)),
    )
    axes = torch.linalg.qr(torch.from_numpy(draw_centers(65, 9).T))[0].T
    means = torch.linspace(0.3, 0.05, 6).outer(axes[0])
    return dict(ratio=Ratio(knots, means, axes[1:] / 2, 46 * grid, 3 - 11 * grid).stored())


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
    rng, people, probes = np.random.default_rng(0), sized(3531, 10), sized(19_593, 20)
    templates, images = people + probes, sized(469_375, 40)
    person = np.r_[np.arange(people), rng.integers(people, size=templates - people)]
    shares = rng.lognormal(0, 1.5, templates)
    extra = rng.choice(templates, images - templates, p=shares / shares.sum())
    second = np.r_[people:templates, rng.integers(people, templates, sized(15_658_489) - probes)]
    first = np.r_[person[people:], rng.integers(people, size=len(second) - probes)]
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
        g1=range(people // 2), g2=range(people // 2, people), probes=range(people, templates)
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
    person = np.arange(sized(3530, 160)) % 80
    probes = [f"{p}/{p}_{n}.png" for n, p in enumerate(person)]
    _write_faces(folder / "probes.npz", probes, lambda part: 2 * draw_centers(80)[person[part]])
    names = [f"{n % 999:03}/{n // 3:08}@N00/{n:010}_0.jpg" for n in range(sized(1_000_000))]
    _write_faces(
        folder / "others.npz", names, lambda p: draw_centers(p.stop - p.start, 1 + p.start)
    )
    return 0


def megaface(folder: Path) -> Iterator[Row]:
    yield "write a MegaFace-sized set", _write_megaface, (folder,)
    files = "score", folder / "probes.npz", "--megaface", folder / "others.npz"
    for name in ("cosine", "mls"):
        yield f"MegaFace, {name}", command, (*files, "--similarity", name)
