"""MLS against the cosine where every face is of a new kind, and κ under damage that it never saw.

    python benchmarks/new_domains.py MODEL DATA

MODEL comes from ``fit-kappa``. Each set is every image of 50 of the CFP split's test people, all
changed alike. ``calibrate`` gets the validation people, changed alike and without labels. AT&T's
40 people are halved in the same way. The figures are the EER and the TAR at a FAR of 1e-2, over all
pairs and without the mirror.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cfp_split
import cv2
import numpy as np
import torch

from mmhyperface.apis.calibrating import calibrate
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.degradations import KINDS, RandomDegrade
from mmhyperface.datasets.sources.att import read_att_faces
from mmhyperface.datasets.transforms import RandomWarp
from mmhyperface.errors import InputError
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.inference.deciding import decision_of
from mmhyperface.kappa.tempering import temper
from mmhyperface.models.storage import load_recognizer
from mmhyperface.people.pairs import all_pairs
from mmhyperface.scoring.cosines import pair_cosines
from mmhyperface.scoring.scorers import MLS, stored_scorer
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.tables import Table

IMAGES, SEVERITY, FAR = 700, 0.7, 1e-3


def harsh_light(image: np.ndarray) -> np.ndarray:
    """A lamp above: the brow burns out, and the chin is lost."""
    return (image * np.interp(range(112), [35, 85], [2.5, 0.15])[:, None, None]).clip(0, 255)


def night_camera(image: np.ndarray) -> np.ndarray:
    grey = cv2.GaussianBlur(image[..., 0], (0, 0), 1.2)[..., None]
    return (40 + 0.5 * grey + np.random.normal(0, 8, grey.shape)).clip(0, 255).repeat(3, axis=2)


CHANGES: dict[str, Any] = {
    "clean": lambda image: image,
    "mixed": lambda image: RandomDegrade()(dict(img=image))["img"],
    "harsh light": harsh_light,
    "night camera": night_camera,
    "misaligned": RandomWarp(20, 0.2, 10).apply,
    **{
        k: lambda image, damage=f: damage(image, SEVERITY)
        for k, f in KINDS.items()
        if k not in RandomDegrade().kinds
    },
}


def domains(data: Path) -> Iterator[tuple[str, Any, Any, np.ndarray]]:
    """Yield each one's name, its images to calibrate on, those to score, and their people."""
    with tempfile.TemporaryDirectory() as folder:
        parts = [cfp_split.open_part(data, part, Path(folder)) for part in ("val", "test")]
        for name, change in CHANGES.items():
            own, new = ([cfp_split.changed(p, n, change) for n in range(IMAGES)] for p in parts)
            yield name, own, new, parts[1].labels[:IMAGES]
    names, images = map(np.array, zip(*read_att_faces(), strict=True))
    people = np.array([int(name[1:].partition("/")[0]) for name in names])
    yield "AT&T", images[people <= 20], images[people > 20], people[people > 20]


def embedded(model: Any, images: Any) -> tuple[np.ndarray, np.ndarray]:
    batches = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).split(8)
    mu, kappa, _ = map(torch.cat, zip(*map(model, batches), strict=True))
    return mu.numpy(), kappa.numpy()


def figures(scores: np.ndarray, pairs: Any) -> str:
    roc: Any = Roc(scores, pairs.same)
    return f"{100 * roc.eer():.1f} / {100 * roc.at_far(1e-2).tar:.1f}"


def adapted(path: str, images: Any, mu: np.ndarray, kappa: np.ndarray, pairs: Any) -> list[str]:
    """Calibrate on a flat folder; give its figures and the FAR that its threshold really has."""
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(images):
            cv2.imwrite(f"{folder}/{number}.png", image.astype(np.uint8)[..., ::-1])
        try:
            found = calibrate(path, folder, f"{folder}/calibration.json", FAR, reject=0)
        except InputError:
            return ["refused", ""]
    scores = stored_scorer(found).pairs(pairs, FaceEmbedding(mu, kappa))
    far = (scores[~pairs.same] > decision_of(found, flip=False).threshold).mean()
    return [figures(scores, pairs), f"{far:.1e}"]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    args, rows, clean = parser.parse_args(), [], None
    (model := load_recognizer(args.model)).flip_test = False
    if not model.has_kappa:
        parser.error(f"{args.model} has no κ. Run 'mmhyperface fit-kappa' on it.")
    bold = temper(model, FaceDataset(str(args.data / "lfw"), "val.txt"), cautious=False)
    for name, own, new, people in domains(args.data):
        (mu, kappa), pairs = embedded(model, new), all_pairs(people)
        clean = kappa if clean is None else clean
        falls = "" if name in ("clean", "mixed", "AT&T") else f"{(kappa < clean).mean():.0%}"
        cosine = pair_cosines(pairs, mu)
        scores = [
            cosine,
            *(
                own.pairs(pairs, FaceEmbedding(mu, kappa))
                for own in (MLS(tempering=bold), model.scorer)
            ),
        ]
        row = [name, falls, f"{cosine[~pairs.same].mean():.2f}"]
        row += [figures(score, pairs) for score in scores]
        rows.append(row + adapted(args.model, own, mu, kappa, pairs))
    columns = "κ falls", "strangers", "cosine", "MLS, bold", "MLS", "calibrated", "its FAR"
    print(Table(["faces", *columns], rows))


if __name__ == "__main__":
    main()
