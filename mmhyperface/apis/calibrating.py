"""Fitting a model's decisions to faces like those that it will meet."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device

from mmhyperface.datasets.sources.face_set import UNLABELLED
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError, located
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.inference.views import embed_shown
from mmhyperface.io.calibration import FORMAT_VERSION, VIEWS
from mmhyperface.io.checkpoints import RECORD, find_record, write_checkpoint
from mmhyperface.io.files import check_target, write_json
from mmhyperface.models.families import Weights
from mmhyperface.models.storage import as_checkpoint, load_recognizer
from mmhyperface.models.teacher import Models, load_model, model_paths
from mmhyperface.people.grouping import find_people
from mmhyperface.people.pairs import MAX_IMAGES_FOR_ALL_PAIRS, has_mate
from mmhyperface.people.splitting import People, hold_out, sample_people, sample_runs
from mmhyperface.scoring.decisions import fit_decision
from mmhyperface.scoring.evidence import evidence_of
from mmhyperface.scoring.fitting import adapted, fit_scoring
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import Choice
from mmhyperface.structures.embedding import FaceEmbedding

_FEWEST_PEOPLE = 6


def _people(scorer: Scorer, faces: FaceEmbedding, labels: np.ndarray) -> np.ndarray:
    """Check the labels or, if there are none, find the people. A copy of a face gets -1."""
    if (labels == UNLABELLED).all():
        mu = torch.from_numpy(faces.mu)
        kappa = torch.from_numpy(faces.kappa) if np.ndim(faces.kappa) == 1 else None
        people = find_people(mu, _FEWEST_PEOPLE, kappa, evidence=evidence_of(scorer, faces))
        if people is None:
            raise InputError(
                "No image has a label, and too few people clearly occur twice to find them by "
                "their embeddings. Give more photos of each, or give each person a folder."
            )
        return people
    if (several := len(np.unique(labels[has_mate(labels)]))) < _FEWEST_PEOPLE:
        raise InputError(
            f"{several} people have two images or more, and calibrating needs {_FEWEST_PEOPLE}; "
            "hundreds are better. Give each person a folder, or a label."
        )
    return labels


def calibrate(
    model: Models,
    data: Data,
    out: str | Path,
    far: float = 1e-3,
    reject: float = 0.05,
    max_images: int = 5000,
    skip_damaged: bool = False,
    similarity: Choice | None = None,
) -> dict[str, Any]:
    """Adapt the scorer to some faces, and set a κ floor, a threshold and a probability.

    Each half of the people is scored and checked by what the other half gave, with and without
    the mirror. The faces should be like those to come, and of people the model never trained on.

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
        similarity: The scorer that the result decides by; by default, the model's.

    Returns:
        The calibration. Under ``with_mirror`` and ``without_mirror``, ``held_out`` has the FAR
        and the TAR that were reached, also for ``good``, ``mixed`` and ``poor`` pairs.
    """
    paths = model_paths(model)
    faces = open_faces(data, skip_damaged=skip_damaged)
    alone = Path(out).suffix.lower() == ".json"
    check_target(out, "JSON" if alone else "a checkpoint", *paths, *faces.files)
    if not (0 < far < 1 and 0 <= reject < 1 and 0 < max_images <= MAX_IMAGES_FOR_ALL_PAIRS):
        raise InputError(
            f"far and reject must lie between 0 and 1, and max_images be at most "
            f"{MAX_IMAGES_FOR_ALL_PAIRS}, not {far}, {reject} and {max_images}."
        )
    if not alone and len(paths) > 1:
        raise InputError(f"Only one checkpoint can hold a calibration. End {out} in .json.")
    asked: Any = sample_runs(len(faces), max_images)
    if labelled := bool(len(faces.labelled())):
        faces.require_labels()
    if labelled and len(faces) > max_images:
        asked = np.sort(np.concatenate(sample_people(faces, max_images) or [asked]))
    network = load_model(paths).to(get_device())
    network.set_scorer(similarity)
    if unadapted := (network.calibration or {}).get("unadapted"):
        network.take_fit(dict(network.scorer.fitted, ratio=unadapted))
    arrays = join(embed_faces(network, faces, asked, keep_raw=True), faces)
    rows, spread = arrays["index"], arrays.get("kappa_raw", arrays.get("precision"))
    views = {
        True: FaceEmbedding(arrays["mu"], spread),
        False: FaceEmbedding(arrays["raw_image"], spread),
    }
    if network.has_kappa:
        raw = network.scorer.tempering.raw(arrays["kappa_image"])
        views[False] = views[False]._replace(kappa=raw)
        if network.scorer.ratio is None:  # Checkpoints from before the LLR have none.
            unknown = People("views", rows, np.arange(len(rows)))
            network.take_fit(
                fit_scoring(embed_shown(network, faces, unknown, "Fitting"), unknown.labels)
            )
    with located(faces.source):
        labels = _people(network.scorer, views[True], faces.labels[rows])
        views = {flip: own.select(labels >= 0) for flip, own in views.items()}
        labels = labels[labels >= 0]
        half = hold_out(labels, 0.5)
        halves = [
            (own, adapted(network.scorer, views[True].select(~own), labels[~own]))
            for own in (half, ~half)
        ]
        rules = {
            VIEWS[k]: fit_decision(halves, own, labels, far, reject) for k, own in views.items()
        }
    scorer = adapted(network.scorer, views[True], labels)
    calibration = dict(
        format_version=FORMAT_VERSION,
        **network.identity(),
        **scorer.stored(),
        unadapted=network.scorer.ratio,
        similarity=scorer.name,
        far=far,
        reject=reject,
        fitted_on=dict(people=len(np.unique(labels)), images=len(labels)),
        skipped=len(asked) - len(rows),
        clustered=not labelled,
        **rules,
    )
    if alone:
        write_json(out, calibration)
    else:
        if not find_record(checkpoint := Weights(paths[0]).content, paths[0]):
            checkpoint = as_checkpoint(load_recognizer(paths[0], classifier=True))
        record = checkpoint[RECORD]
        record.update(space_id=network.space_id, calibration=calibration)
        record.update(scorer.fitted)
        record["model"].update(dict(scorer=scorer.config) if similarity else {})
        write_checkpoint(out, checkpoint)
    return calibration
