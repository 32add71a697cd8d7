"""Fitting a model's decisions to labelled faces."""

from collections.abc import Sequence
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device

from mmhyperface.datasets.sources.face_set import sample_people
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.engine.inference import embed_batches, image_batches, join
from mmhyperface.errors import InputError, located
from mmhyperface.evaluation.stats.calibration import check_rule, fit_rule
from mmhyperface.evaluation.stats.pairs import MAX_IMAGES_FOR_ALL_PAIRS
from mmhyperface.evaluation.stats.similarity import Vectors
from mmhyperface.evaluation.stats.tempering import fit_tempering
from mmhyperface.io.calibration import FORMAT_VERSION, VIEWS
from mmhyperface.io.checkpoints import RECORD, read_checkpoint, write_checkpoint
from mmhyperface.io.files import check_target, write_json
from mmhyperface.models.teacher import load_model, model_paths
from mmhyperface.structures.tempering import untempered

_HELD_OUT_SHARE = 1 / 3
_FEWEST_PEOPLE = 6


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
        data: Labelled crops: a folder of people, a list file or a pack.
        out: A copy of the checkpoint with its calibration; or a ``.json`` with that alone, as an
            ensemble needs.
        far: The share of different-person pairs that may be called the same.
        reject: The share of faces that should fall under the κ floor.
        max_images: Of a larger set, this many are sampled by person.
        skip_damaged: Leave out unreadable images.

    Returns:
        The calibration. Under ``with_mirror`` and ``without_mirror``, ``held_out`` has the FAR
        that was reached and the calibration error.
    """
    paths = model_paths(model)
    faces = open_faces(data, check=not skip_damaged)
    check_target(out, *paths, faces.source)
    if not (0 < far < 1 and 0 <= reject < 1 and 0 < max_images <= MAX_IMAGES_FOR_ALL_PAIRS):
        raise InputError(
            f"far and reject must lie between 0 and 1, and max_images be at most "
            f"{MAX_IMAGES_FOR_ALL_PAIRS}, not {far}, {reject} and {max_images}."
        )
    alone = Path(out).suffix.lower() == ".json"
    if not alone and (len(paths) > 1 or Path(paths[0]).suffix.lower() == ".onnx"):
        raise InputError(f"Only one checkpoint can hold a calibration. End {out} in .json.")
    faces.require_labels()
    chosen: Any = range(len(faces))
    if len(faces) > max_images:
        chosen = np.sort(np.concatenate(sample_people(faces, max_images) or [chosen[:max_images]]))
    network = load_model(paths).to(get_device())
    network.tempering = untempered()
    batches, again = tee(image_batches(faces, chosen, "Embedding", None, skip_damaged))
    embedded = zip(embed_batches(network, faces, batches, True, keep_raw=True), again, strict=True)
    arrays = join((dict(batch, index=np.array(read)) for batch, (read, _) in embedded), faces)
    labels, raw = faces.labels[arrays["index"]], arrays.get("kappa_raw")
    with located(faces.source):
        held = _hold_out(labels)
        if raw is not None:
            network.tempering = fit_tempering(
                arrays["mu"][~held, None], raw[~held, None], labels[~held]
            )
        calibration = dict(
            format_version=FORMAT_VERSION,
            **network.identity(),
            similarity="cosine" if raw is None else "mls",
            tempering=network.tempering,
            far=far,
            reject=reject,
            fitted_on=dict(people=len(np.unique(labels[~held])), images=int((~held).sum())),
            skipped=len(chosen) - len(labels),
        )
        for flip, mu, kappa in ((True, "mu", "kappa_raw"), (False, "raw_image", "kappa_image")):
            vectors = Vectors(arrays[mu], None if raw is None else network.temper(arrays[kappa]))
            rule = fit_rule(vectors.select(~held), labels[~held], far, reject)
            checked = check_rule(rule, vectors.select(held), labels[held])
            calibration[VIEWS[flip]] = dict(rule._asdict(), held_out=checked)
    if alone:
        write_json(out, calibration)
    else:
        checkpoint = read_checkpoint(paths[0])
        checkpoint[RECORD].update(
            space_id=network.space_id, tempering=network.tempering, calibration=calibration
        )
        write_checkpoint(out, checkpoint)
    return calibration
