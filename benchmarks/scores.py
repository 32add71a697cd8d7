"""The default score beside the cosine, MLS, PFE-G and QMagFace's rule, on good and poor faces.

    python benchmarks/scores.py MODEL DATA --out DIR

MODEL was trained elsewhere, and has no κ. DATA holds ``lfw``, ``cfp`` and ``fiw``, all aligned.
One pass over the CFP split's fitting faces serves every method. κ and its scorer are fitted as
``fit-kappa`` fits them, without the labels; PFE-G and QMagFace's rule get the labels. The model is
saved in DIR. A cell is the EER and the TAR at a FAR of 1e-3, over all pairs and without the mirror.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import cfp_split
import cv2
import numpy as np
import torch
from confidences import CHANNELS, EPOCHS, ByPerson

from mmhyperface.apis import calibrate, load_scorer, open_faces
from mmhyperface.baselines.pfe import PFEGHead
from mmhyperface.datasets.degradations import TESTED_KINDS, RandomDegrade
from mmhyperface.datasets.sources.att import read_att_faces
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.inference.views import shown
from mmhyperface.kappa import heads
from mmhyperface.kappa.fitting import add_head, fit_head
from mmhyperface.kappa.targets import find_targets
from mmhyperface.kappa.views import Views, stored_views
from mmhyperface.models.families.onnx import tapped
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.people.pairs import Pairs, all_pairs, mixed_pairs
from mmhyperface.scoring.scorers import Cosine, chosen
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization.tables import Table

CFP_IMAGES, FAR = 1400, 1e-3


def harsh_light(image: np.ndarray) -> np.ndarray:
    """A lamp above: the brow burns out, and the chin is lost."""
    return (image * np.interp(range(112), [35, 85], [2.5, 0.15])[:, None, None]).clip(0, 255)


def night_camera(image: np.ndarray) -> np.ndarray:
    grey = cv2.GaussianBlur(image[..., 0], (0, 0), 1.2)[..., None]
    return (40 + 0.5 * grey + np.random.normal(0, 8, grey.shape)).clip(0, 255).repeat(3, axis=2)


def half(**kinds: Any) -> cfp_split.Change:
    return lambda image: RandomDegrade(**kinds)(dict(img=image))["img"]


def test_sets(data: Path, scratch: Path) -> Iterator[tuple[str, list[np.ndarray], np.ndarray]]:
    """Yield each one's name, its images and their people."""
    cfp = cfp_split.open_part(data, "test", scratch)
    lfw, fiw = (open_faces(data / name / "test.txt") for name in ("lfw", "fiw"))
    for name, faces, change in (
        ("CFP", cfp, np.copy),
        ("CFP, mixed", cfp, half()),
        ("CFP, other damage", cfp, half(kinds=TESTED_KINDS)),
        ("CFP, harsh light", cfp, harsh_light),
        ("CFP, night", cfp, night_camera),
        ("LFW", lfw, np.copy),
        ("LFW, mixed", lfw, half()),
        ("family photos", fiw, np.copy),
    ):
        rows = range(CFP_IMAGES if faces is cfp else len(faces))
        yield name, [cfp_split.changed(faces, n, change) for n in rows], faces.labels[rows]
    names, images = zip(*read_att_faces(), strict=True)
    yield "AT&T", list(images), np.array([name.partition("/")[0] for name in names])


def qmagface(pairs: Pairs, faces: FaceEmbedding) -> Callable[..., np.ndarray]:
    """Terhörst and others' rule (2023) for some pairs, as a function of its α and β."""
    cosine = Cosine().pairs(pairs, faces)
    quality = np.minimum(faces.kappa[pairs.first], faces.kappa[pairs.second])
    return lambda alpha, beta: cosine + np.minimum(0, beta * cosine - alpha) * quality


def fit_qmagface(model: Any, views: Views, targets: Any) -> tuple[float, float]:
    """Search for the α and β with the highest TARs at FARs of 1e-2 and 1e-3, on mixed pairs."""
    used = shown(views.count)
    mu = views.gather(lambda block: block.mu[:, used], targets.rows)
    kappa = model.scorer.tempering(heads.predict(model.kappa_head, views, targets.rows)[:, used])
    pairs = mixed_pairs(targets.labels, len(used), 200_000)["mixed"]
    rule = qmagface(pairs, FaceEmbedding(mu.flatten(0, 1).numpy(), kappa.flatten().numpy()))

    def accepted(settings: tuple[float, float]) -> float:
        roc: Any = Roc(rule(*settings), pairs.same)
        return sum(roc.at_far(far).tar for far in (1e-2, FAR))

    betas = np.geomspace(0.03, 100, 12) / float(kappa.median())
    return max(((b * s, b) for b, s in product(betas, np.linspace(0.1, 0.7, 13))), key=accepted)


def fit_all(model: Any, data: Path, out: Path) -> tuple[Any, tuple[float, float]]:
    """Give the model its κ and its scorer. Return a PFE-G head, and QMagFace's α and β."""
    faces = cfp_split.open_part(data, "fit", out)
    add_head(model, dict(type="PooledRvMFHead", dim=model.dim))
    every = np.arange(len(faces))
    with stored_views(model, faces, every, out / "views", lambda features, _: features) as maps:

        def statistics() -> Iterator[Any]:
            for rows, features, mu, norm in maps.blocks():
                own = model.kappa_head.statistics(features.flatten(0, 1), norm.flatten())
                yield rows.tolist(), (own, mu, norm)

        (folder := out / "views/pooled").mkdir()
        views = Views(folder, maps.count, (model.kappa_head.linear.in_features,), model.dim)
        views.write(0, statistics())
        views.open(1)
        fit_head(model, views, find_targets("clusters", views, model, faces))
        labelled = find_targets("estimated", views, model, faces)
        pfe = PFEGHead(model.feature_shape, model.dim, channels=CHANNELS)
        pfe.start_at(2 * model.dim)
        heads.train_head(pfe, ByPerson(maps, labelled), dict(type="PersonSampler"), EPOCHS)
        return pfe.eval(), fit_qmagface(model, views, labelled)


@torch.no_grad()
def embedded(model: Any, pfe: Any, images: list[np.ndarray]) -> tuple[FaceEmbedding, np.ndarray]:
    """Return μ and raw κ, and PFE-G's precisions."""
    parts, precisions = [], []
    for batch in torch.from_numpy(np.stack(images).astype(np.uint8)).permute(0, 3, 1, 2).split(8):
        features, _, own = model.run(batch)
        parts.append(own)
        precisions.append(pfe(features, own.norm))
    return FaceEmbedding.join(parts).map(np.asarray), torch.cat(precisions).numpy()


def cell(scores: np.ndarray, same: np.ndarray) -> str:
    roc: Any = Roc(scores, same)
    return f"{100 * roc.eer():.2f} / {100 * roc.at_far(FAR).tar:.1f}"


def calibrated(model: Path, data: Path, faces: FaceEmbedding, pairs: Pairs) -> str:
    """Calibrate on other families' photos, without their labels."""
    own, listed = open_faces(data / "fiw/own.txt"), model.with_name("own.txt")
    listed.write_text("\n".join(own.names))
    calibrate(
        model, open_faces(listed, data / "fiw"), out := model.with_name("calibrated.pth"), FAR
    )
    scorer: Any = load_scorer(out)
    scores, sure = (
        scorer.pairs(pairs, faces),
        scorer.decision.accepts(scorer.tempering(faces.kappa)),
    )
    strangers = scores[~pairs.same & sure[pairs.first] & sure[pairs.second]]
    far = (strangers > scorer.threshold).mean()
    return f"Family photos, after calibrate: {cell(scores, pairs.same)}, at a real FAR of {far:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args, rows, thresholds = parser.parse_args(), [], dict[tuple[str, str], float]()
    args.out.mkdir(parents=True, exist_ok=True)
    model = tapped(load_recognizer(args.model))
    pfe, settings = fit_all(model, args.data, args.out)
    save_recognizer(args.out / "model.pth", model)
    for name, images, people in test_sets(args.data, args.out):
        (faces, precision), pairs = embedded(model, pfe, images), all_pairs(people)
        np.savez(args.out / f"{name}.npz", mu=faces.mu, kappa_raw=faces.kappa, label=people)
        tempered = faces._replace(kappa=model.scorer.tempering(faces.kappa))
        scores = {
            "cosine": Cosine().pairs(pairs, faces),
            "MLS": chosen(model.scorer, "mls").pairs(pairs, faces),
            "PFE-G": chosen(model.scorer, "pfe").pairs(pairs, faces._replace(kappa=precision)),
            "QMagFace": qmagface(pairs, tempered)(*settings),
            "LLR": model.scorer.pairs(pairs, faces),
        }
        rows.append([name])
        for title, own in scores.items():
            strangers, source = own[~pairs.same], name.partition(",")[0]
            clean = thresholds.setdefault((source, title), np.quantile(strangers, 1 - FAR))
            times = f" ({(strangers > clean).mean() / FAR:.1f})" * (source != name)
            rows[-1].append(cell(own, pairs.same) + times)
        if name == "family photos":
            adapted = calibrated(args.out / "model.pth", args.data, faces, pairs)
    print(Table(["faces", *scores], rows), adapted, sep="\n")
    print("In brackets is the FAR at the clean faces' threshold, as a multiple of 1e-3.")


if __name__ == "__main__":
    main()
