"""Fitting a model's decisions to faces like those that it will meet."""

from collections.abc import Sequence
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device

from mmhyperface.datasets.sources.face_set import UNLABELLED, sample_people, sample_runs
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError, located
from mmhyperface.inference.embedding import embed_batches, image_batches, join
from mmhyperface.io.calibration import FORMAT_VERSION, VIEWS
from mmhyperface.io.checkpoints import RECORD, find_record, write_checkpoint
from mmhyperface.io.files import check_target, write_json
from mmhyperface.models.families import Weights
from mmhyperface.models.loading import load_recognizer
from mmhyperface.models.storage import as_checkpoint
from mmhyperface.models.teacher import load_model, model_paths
from mmhyperface.people.grouping import find_people, part_lookalikes
from mmhyperface.people.pairs import MAX_IMAGES_FOR_ALL_PAIRS
from mmhyperface.scoring.cosines import Vectors
from mmhyperface.scoring.decisions import check_rule, fit_rule
from mmhyperface.scoring.tempering import fit_tempering
from mmhyperface.structures.tempering import untempered

_HELD_OUT_SHARE = 1 / 3
_FEWEST_PEOPLE = 6


def _clustered(arrays: dict[str, np.ndarray]) -> np.ndarray:
    people = find_people(mu := torch.from_numpy(arrays["mu"]), _FEWEST_PEOPLE)
    if people is not None and "kappa_raw" in arrays:
        # Taken for one person, these strangers would be missing from the FAR.
        people = part_lookalikes(people, mu, torch.from_numpy(arrays["kappa_raw"]))
    if people is None or (np.bincount(people[people >= 0]) > 1).sum() < _FEWEST_PEOPLE:
        raise InputError(
            "No image has a label, and too few people clearly occur twice to find them by their "
            "embeddings. Give more photos of each, or give each person a folder, or a label."
        )
    return people


def _hold_out(labels: np.ndarray) -> np.ndarray:
    """Mark a third of the people who have several images, and a third of the others."""
    people, counts = np.unique(labels, return_counts=True)
    if (several := int((counts > 1).sum())) < _FEWEST_PEOPLE:
        raise InputError(
            f"{several} people have two images or more, and calibrating needs {_FEWEST_PEOPLE}; "
            "hundreds are better. Give each person a folder, or a label."
        )
    rng = np.random.default_rng(0)
    kinds = (rng.permutation(people[kind]) for kind in (counts > 1, counts == 1))
    return np.isin(labels, np.concatenate([k[: round(_HELD_OUT_SHARE * len(k))] for k in kinds]))


def calibrate(
    model: str | Path | Sequence[str | Path],
    data: Data,
    out: str | Path,
    far: float = 1e-3,
    reject: float = 0.05,
    max_images: int = 5000,
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Fit κ's tempering, a κ floor, a threshold and the probability of a match.

    They are fitted on two thirds of the people and checked on the rest, with and without the
    mirror. The faces should be like those to come, and of people the model never trained on.

    Args:
        model: A checkpoint, or several to fuse by BEA.
        data: Crops: a folder, a list file or a pack. If none has a label, the people are found
            by clustering the embeddings, so many must occur more than once.
        out: A copy of the checkpoint with its calibration; or a ``.json`` with that alone, as an
            ensemble needs.
        far: The share of different-person pairs that may be called the same.
        reject: The share of faces that should fall under the κ floor.
        max_images: Of a larger set, this many are sampled.
        skip_damaged: Leave out unreadable images.

    Returns:
        The calibration. Under ``with_mirror`` and ``without_mirror``, ``held_out`` has the FAR
        that was reached and the calibration error.
    """
    paths = model_paths(model)
    faces = open_faces(data, check=not skip_damaged)
    alone = Path(out).suffix.lower() == ".json"
    check_target(out, "JSON" if alone else "a checkpoint", *paths, *faces.files)
    if not (0 < far < 1 and 0 <= reject < 1 and 0 < max_images <= MAX_IMAGES_FOR_ALL_PAIRS):
        raise InputError(
            f"far and reject must lie between 0 and 1, and max_images be at most "
            f"{MAX_IMAGES_FOR_ALL_PAIRS}, not {far}, {reject} and {max_images}."
        )
    if not alone and len(paths) > 1:
        raise InputError(f"Only one checkpoint can hold a calibration. End {out} in .json.")
    chosen: Any = sample_runs(len(faces), max_images)
    if labelled := (faces.labels != UNLABELLED).any():
        faces.require_labels()
    if labelled and len(faces) > max_images:
        chosen = np.sort(np.concatenate(sample_people(faces, max_images) or [chosen]))
    network = load_model(paths).to(get_device())
    network.tempering = untempered()
    batches, again = tee(image_batches(faces, chosen, "Embedding", None, skip_damaged, network))
    embedded = zip(embed_batches(network, faces, batches, True, keep_raw=True), again, strict=True)
    arrays = join((dict(batch, index=np.array(read)) for batch, (read, _) in embedded), faces)
    skipped = len(chosen) - len(arrays["index"])
    with located(faces.source):
        labels = faces.labels[arrays["index"]] if labelled else _clustered(arrays)
        arrays = {key: column[labels >= 0] for key, column in arrays.items()}
        labels, raw = labels[labels >= 0], arrays.get("kappa_raw")
        held = _hold_out(labels)
        if raw is not None:
            network.tempering = fit_tempering(
                arrays["mu"][~held, None], raw[~held, None], labels[~held], cautious=not labelled
            )
        calibration = dict(
            format_version=FORMAT_VERSION,
            **network.identity(),
            similarity="cosine" if raw is None else "mls",
            tempering=network.tempering,
            far=far,
            reject=reject,
            fitted_on=dict(people=len(np.unique(labels[~held])), images=int((~held).sum())),
            skipped=skipped,
            clustered=not labelled,
        )
        for flip, mu, kappa in ((True, "mu", "kappa_raw"), (False, "raw_image", "kappa_image")):
            vectors = Vectors(arrays[mu], None if raw is None else network.temper(arrays[kappa]))
            rule = fit_rule(vectors.select(~held), labels[~held], far, reject)
            checked = check_rule(rule, vectors.select(held), labels[held])
            calibration[VIEWS[flip]] = dict(rule._asdict(), held_out=checked)
    if alone:
        write_json(out, calibration)
    else:
        if not find_record(checkpoint := Weights(paths[0]).content, paths[0]):
            checkpoint = as_checkpoint(load_recognizer(paths[0], classifier=True))
        checkpoint[RECORD].update(
            space_id=network.space_id, tempering=network.tempering, calibration=calibration
        )
        write_checkpoint(out, checkpoint)
    return calibration
