"""κ, PFE-v, PFE-G and the embedding's norm, as confidences of one finished recogniser.

    python benchmarks/confidences.py MODEL DATA

MODEL was trained on other people than LFW's and CFP's. DATA holds ``lfw`` with the split's lists,
and ``cfp``, both aligned. Each head is fitted as ``fit-kappa`` fits its own, on the same
views and with three seeds. Nothing is mirrored.
"""

import argparse
import tempfile
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface.baselines.pfe import PFEGHead
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.degradations import KINDS, RandomDegrade
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.paired import compare_runs, resampled_figures
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.kappa import heads
from mmhyperface.kappa.fitting import fit_head, temper_and_measure
from mmhyperface.kappa.targets import Targets, find_targets
from mmhyperface.kappa.tempering import temper
from mmhyperface.kappa.views import Views, stored_views
from mmhyperface.models.heads.pooled import PooledRvMFHead
from mmhyperface.models.heads.rvmf import RvMFHead
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people.splitting import hold_out
from mmhyperface.scoring.scorer import Tempering
from mmhyperface.visualization.tables import comparison_markdown

SEEDS, EPOCHS, CHANNELS = 3, 3, 48
OTHER_KINDS = [kind for kind in KINDS if kind not in RandomDegrade().kinds]


class ByPerson(torch.utils.data.Dataset):
    """Stored views with their labels, as ``PersonSampler`` deals them."""

    metainfo = None

    def __init__(self, views: Views, targets: Targets) -> None:
        labels = targets.labels.repeat(views.count)
        self.columns: list[Any] = [*(c.flatten(0, 1) for c in views.read(targets.rows)[1:]), labels]
        people = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self.faces = SimpleNamespace(people=lambda: people)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, key: tuple[int, int]) -> list[Tensor]:
        return [column[key[0]] for column in self.columns]


def trained(method: str, model: Any, views: Views, targets: Targets, seed: int) -> tuple[Any, Any]:
    """Return a head of three convolutions, and its tempering."""
    torch.manual_seed(seed)
    out = hold_out(targets.labels, 0.2, 3000, seed=seed)
    fitted, held, shape = targets.select(~out), targets.select(out), model.feature_shape
    if method == "PFE-G":
        head: Any = PFEGHead(shape, model.dim, channels=CHANNELS)
    else:
        loss = dict(type="PairwiseMLSLoss") if method == "PFE-v" else None
        head = RvMFHead(shape, channels=CHANNELS, use_norm=True, loss=loss)
    if method.startswith("PFE"):
        head.start_at(2 * model.dim)
        heads.train_head(head, ByPerson(views, fitted), dict(type="PersonSampler"), EPOCHS, seed)
    else:
        heads.fit_by_gradient(head, views, fitted, EPOCHS, seed)
    if method == "PFE-G":
        return head, None
    model.kappa_head = head
    return head, Tempering(**temper_and_measure(model, views, held)["tempering"])


def fit_heads(model: Any, data: Path, scratch: Path) -> dict[str, list[tuple[Any, Any]]]:
    """Return each method's heads, each with its tempering."""
    faces, found = open_faces(data / "lfw/train_no_cfp.txt"), defaultdict(list)
    every, pooled = np.arange(len(faces)), partial(PooledRvMFHead, model.feature_shape, model.dim)
    with stored_views(model, faces, every, scratch, pooled().statistics) as views:
        targets = find_targets("estimated", views, model, faces)
        for seed in range(SEEDS):
            model.kappa_head = pooled()
            tempering = Tempering(**fit_head(model, views, targets, seed=seed)["tempering"])
            found["κ"].append((model.kappa_head, tempering))
            bold = temper(model, FaceDataset(str(data / "lfw"), "val.txt"), cautious=False)
            found["κ, bold"].append((model.kappa_head, bold))
    with stored_views(model, faces, every, scratch, lambda features, _: features) as views:
        for method, seed in product(("κ, conv head", "PFE-v", "PFE-G"), range(SEEDS)):
            found[method].append(trained(method, model, views, targets, seed))
    model.kappa_head = None
    return found


@torch.no_grad()
def score(model: Any, fitted: dict[str, Any], dataset: FaceDataset, pair_list: Any) -> Any:
    faces, parts = dataset.faces, []
    for batch in dataset.probe(len(faces), 12):
        features, _, (mu, _, norm) = model.run(batch["inputs"])
        parts.append((features, mu, norm))
    mu, norm = (torch.cat([part[n] for part in parts]) for n in (1, 2))
    plain = dict(names=np.array(faces.names), mu=mu.numpy(), norm=norm.numpy())
    pairs = pairs_of_set(faces, pair_list)

    def predict(head: Any) -> np.ndarray:
        return torch.cat([head.eval()(own, length) for own, _, length in parts]).numpy()

    def figures(head: Any = None, tempering: Any = None) -> Any:
        arrays = dict(plain)
        if head is not None and tempering is None:
            arrays["precision"] = predict(head)
        elif head is not None:
            arrays["kappa_raw"] = raw = predict(head)
            arrays["kappa"] = tempering(raw)
        return resampled_figures(Embeddings(faces.source, arrays), pairs, faces.labels, [1e-2])

    runs = {method: [figures(*head) for head in own] for method, own in fitted.items()}
    runs["norm"] = [figures()]
    return {method: compare_runs(own, runs["κ"]) for method, own in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    model, cfp = load_recognizer(args.model), args.data / "cfp"
    model.flip_test = False
    with tempfile.TemporaryDirectory() as folder:
        fitted = fit_heads(model, args.data, Path(folder, "views"))

    def lfw(*pipeline: RandomDegrade) -> tuple[FaceDataset, None]:
        return FaceDataset(str(args.data / "lfw"), "test.txt", pipeline, view=0), None

    tests = {
        "LFW, clean": lfw(),
        "LFW, mixed": lfw(RandomDegrade()),
        "LFW, other damage": lfw(RandomDegrade(kinds=OTHER_KINDS)),
        "CFP-FP": (FaceDataset(str(cfp / "Data/Images")), cfp / "Protocol/Split/FP"),
    }
    results = {name: score(model, fitted, *test) for name, test in tests.items()}  # type: ignore[misc]
    print(comparison_markdown(dict(reference="κ", tests=results)))


if __name__ == "__main__":
    main()
