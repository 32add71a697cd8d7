"""How well ``group`` sorts family photos, beside scikit-learn's DBSCAN and HDBSCAN; and its cost.

DATA is as for ``cfp_split``, and also holds ``fiw``. The rivals' settings are the best on the
labels of ``own.txt``. With --faces, it times the command on that many planted embeddings instead.
"""

import argparse
import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.metrics.cluster import contingency_matrix

from mmhyperface.apis import embed, group, load_model
from mmhyperface.visualization.tables import Table

RIVALS: dict[Any, dict[str, list[Any]]] = {
    DBSCAN: dict(eps=[n / 40 for n in range(10, 27)], min_samples=[2, 3, 5]),
    HDBSCAN: dict(
        min_cluster_size=[2, 3],
        min_samples=[1, 2],
        cluster_selection_method=["eom", "leaf"],
        copy=[True],
    ),
}


def f_scores(truth: np.ndarray, found: np.ndarray) -> tuple[float, float]:
    """Pairwise and BCubed F, in percent. A face that is numbered -1 is alone."""
    found = np.where(found < 0, -1 - np.arange(len(found)), found)
    table = contingency_matrix(truth, found, sparse=True).tocoo()
    people, groups = (np.asarray(table.sum(axis)).ravel() for axis in (1, 0))
    both, wanted, given = ((own * (own - 1.0)).sum() for own in (table.data, people, groups))
    precision, recall = (
        (table.data**2 / sizes).sum() / len(truth)
        for sizes in (groups[table.col], people[table.row])
    )
    return 200 * both / (wanted + given), 200 * precision * recall / (precision + recall)


def people_in(table: Path) -> np.ndarray:
    with table.open(encoding="utf-8") as file:
        return np.array([int(row["person"] or -1) for row in csv.DictReader(file)])


def accuracy(path: str, data: Path, folder: Path) -> dict[str, str]:
    model = load_model(path)
    own, test = (embed(model, data / f"fiw/{name}.txt") for name in ("own", "test"))
    hidden = {key: test[key] for key in ("mu", "kappa_raw")}
    names = np.arange(len(test["mu"])).astype(str)
    np.savez(folder / "faces.npz", names=names, space_id=model.space_id, **hidden)  # type: ignore[arg-type]
    group(path, folder / "faces.npz", folder / "people.csv")
    found = dict(group=people_in(folder / "people.csv"))
    apart = [(1 - faces["mu"] @ faces["mu"].T).clip(0).astype(float) for faces in (own, test)]
    for kind, grid in RIVALS.items():
        settings = (dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values()))
        rivals = [kind(metric="precomputed", **each) for each in settings]
        best = max(rivals, key=lambda one: sum(f_scores(own["people"], one.fit_predict(apart[0]))))
        found[kind.__name__] = best.fit_predict(apart[1])
    return {k: "{:.1f} / {:.1f}".format(*f_scores(test["people"], v)) for k, v in found.items()}


def plant(path: str, count: int, out: Path) -> np.ndarray:
    """Write faces at cosines of 0.5 to 0.85 to their centres; most people have only a few."""
    model, rng = load_model(path), np.random.default_rng(0)
    sizes = np.ceil(rng.lognormal(1.5, 1.2, count)).astype(int)
    people = rng.permutation(np.arange(count).repeat(sizes)[:count])
    centers = rng.standard_normal((people.max() + 1, model.dim), np.float32)
    mu = rng.standard_normal((count, model.dim), np.float32)
    cosine = rng.uniform(0.5, 0.85, count)
    for rows in np.array_split(np.arange(count), 100):
        mu[rows] += centers[people[rows]] * np.tan(np.arcsin(cosine[rows, None]))
    kappa, names = model.dim * cosine / (1 - cosine**2), np.arange(count).astype(str)
    np.savez(out, names=names, mu=mu, kappa_raw=kappa, space_id=model.space_id)
    return people


def cost(path: str, count: int, folder: Path) -> dict[str, str]:
    # A child's peak starts at its parent's, so the arrays are made by another process.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        people = pool.submit(plant, path, count, folder / "faces.npz").result()
    command = sys.executable, "-m", "mmhyperface", "group", path, "faces.npz", "--out", "p.csv"
    start, process = time.perf_counter(), subprocess.Popen(command, cwd=folder)
    used = os.wait4(process.pid, 0)[2]
    return {
        "clock seconds": f"{time.perf_counter() - start:.0f}",
        "CPU seconds": f"{used.ru_utime + used.ru_stime:.0f}",
        "peak GB": f"{used.ru_maxrss * 1024 / 1e9:.1f}",
        "pairwise / BCubed F": "{:.1f} / {:.1f}".format(
            *f_scores(people, people_in(folder / "p.csv"))
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=os.path.abspath, help="a checkpoint with a κ")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--data", type=Path, metavar="DATA")
    task.add_argument("--faces", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cells = (accuracy if args.data else cost)(args.model, args.data or args.faces, Path(folder))
    print(
        Table(
            ["", "pairwise / BCubed F" if args.data else "group"], [[*row] for row in cells.items()]
        )
    )


if __name__ == "__main__":
    main()
