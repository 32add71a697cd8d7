"""κ, PFE-v, PFE-G and the embedding's norm, as confidences of one finished recogniser.

    python benchmarks/confidences.py MODEL DATA

MODEL was trained on other people than LFW's and CFP's. DATA holds ``lfw`` with the split's lists,
and ``cfp``, both aligned. Each head is fitted as ``fit-kappa`` fits its own, on the same stored
feature maps and with three seeds. Nothing is mirrored.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.degradations import KINDS, RandomDegrade
from mmhyperface.datasets.sources.face_set import sample_people
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.paired import resampled_figures
from mmhyperface.evaluation.stats.centers import leave_one_out_centers
from mmhyperface.evaluation.stats.comparison import compare_runs
from mmhyperface.evaluation.stats.tempering import fit_tempering
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.models import RvMFHead, load_recognizer
from mmhyperface.models.baselines import PFEGHead
from mmhyperface.structures.tempering import tempered
from mmhyperface.visualization.tables import comparison_markdown
from mmhyperface.workflows import kappa_fitting as fitting

SEEDS, EPOCHS, CHANNELS = 3, 3, 48
OTHER_KINDS = [kind for kind in KINDS if kind not in RandomDegrade().kinds]


class ByPerson(torch.utils.data.Dataset):
    """Stored views with their labels, as ``PersonSampler`` deals them."""

    metainfo = None

    def __init__(self, views: fitting.Views, labels: Tensor) -> None:
        rows = labels.repeat_interleave(fitting.VIEWS)
        self.columns = [*(column.flatten(0, 1) for column in views), rows]
        people = [np.flatnonzero(rows == label) for label in labels.unique()]
        self.faces = SimpleNamespace(people=lambda: people)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, key: tuple[int, int]) -> list[Tensor]:
        return [column[key[0]] for column in self.columns]


def fit_head(method: str, views: fitting.Views, labels: Tensor, seed: int) -> RvMFHead:
    torch.manual_seed(seed)
    shape, dim = views.features.shape[2:], views.mu.shape[-1]
    if method == "κ":
        head = RvMFHead(shape, channels=CHANNELS, use_norm=True)
        centers = leave_one_out_centers(views.mu[:, 0], labels)
        fitting.fit_to_centers(head, views, centers, EPOCHS, seed)
        return head
    if method == "PFE-G":
        head = PFEGHead(shape, dim, channels=CHANNELS)
    else:
        head = RvMFHead(shape, channels=CHANNELS, use_norm=True, loss=dict(type="PairwiseMLSLoss"))
    head.start_at(2 * dim)
    fitting.train_head(head, ByPerson(views, labels), dict(type="PersonSampler"), EPOCHS, seed)
    return head


def fit_heads(model: Any, data: Path) -> dict[str, list[tuple[RvMFHead, Any]]]:
    """Return each method's heads, each with its tempering."""
    faces = open_faces(data / "lfw/train_no_cfp.txt")
    asked = np.concatenate(sample_people(faces, len(faces)))
    indices, views = fitting.run_network(model, faces, asked, skip_damaged=False)
    labels = torch.from_numpy(faces.labels[indices]).long()
    held, fitted = fitting.split_people(labels, faces)
    features, _, norm = (column[held].flatten(0, 1) for column in views)
    mu, people = views.mu[held].numpy(), labels[held].numpy()
    views, heads = fitting.Views(*(column[fitted] for column in views)), dict[str, Any]()
    for method in ("κ", "PFE-v", "PFE-G"):
        for seed in range(SEEDS):
            head = fit_head(method, views, labels[fitted], seed)
            kappa = fitting.predict(head, features, norm).reshape(len(mu), -1)
            tempering = fit_tempering(mu, kappa, people) if head.gives_kappa else None
            heads.setdefault(method, []).append((head, tempering))
    return heads


@torch.no_grad()
def score(model: Any, heads: dict[str, Any], dataset: FaceDataset, pair_list: Any) -> Any:
    faces, parts = dataset.faces, []
    for batch in dataset.probe(len(faces), 12):
        features = model.extract_features(batch["inputs"])
        parts.append((features.bfloat16(), *model.embed_features(features)[::2]))
    features, mu, norm = (torch.cat(column) for column in zip(*parts, strict=True))
    plain = dict(names=np.array(faces.names), mu=mu.numpy(), norm=norm.numpy())
    pairs = pairs_of_set(faces, pair_list)

    def figures(head: RvMFHead | None = None, tempering: Any = None) -> Any:
        arrays = dict(plain)
        if head is not None and tempering is None:
            arrays["precision"] = fitting.predict(head, features, norm)
        elif head is not None:
            arrays["kappa_raw"] = raw = fitting.predict(head, features, norm)
            arrays["kappa"] = tempered(raw, tempering)
        return resampled_figures(Embeddings(faces.source, arrays), pairs, faces.labels, [1e-2])

    runs = {method: [figures(*head) for head in own] for method, own in heads.items()}
    runs["norm"] = [figures()]
    return {method: compare_runs(own, runs["κ"]) for method, own in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    model, cfp = load_recognizer(args.model), args.data / "cfp"
    heads = fit_heads(model, args.data)

    def lfw(*pipeline: RandomDegrade) -> tuple[FaceDataset, None]:
        return FaceDataset(str(args.data / "lfw"), "test.txt", pipeline, view=0), None

    tests = {
        "LFW, clean": lfw(),
        "LFW, mixed": lfw(RandomDegrade()),
        "LFW, other damage": lfw(RandomDegrade(kinds=OTHER_KINDS)),
        "CFP-FP": (FaceDataset(str(cfp / "Data/Images")), cfp / "Protocol/Split/FP"),
    }
    results = {name: score(model, heads, *test) for name, test in tests.items()}  # type: ignore[misc]
    print(comparison_markdown(dict(reference="κ", tests=results)))


if __name__ == "__main__":
    main()
