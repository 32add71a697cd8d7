"""Fine-tuning a finished model on one's own people, and judging it on some who were held out."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce, get_dist_info, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.functional import normalize

from mmhyperface.compat.distributed import agreed, meet
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Subset, readable_part
from mmhyperface.errors import InputError
from mmhyperface.evaluation.paired import Run, compare_runs, resampled_figures
from mmhyperface.inference.embedding import embed_faces, join
from mmhyperface.io.embeddings import Embeddings
from mmhyperface.io.files import write_json
from mmhyperface.models.base import recognizer_of
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.people.splitting import FEWEST_PEOPLE, MOST_JUDGED, hold_out, labelled_people
from mmhyperface.registry import DATASETS, HOOKS

_IMAGES_FOR_A_CENTER = 20
_EER, _TAR = "cosine/eer", "cosine/tar@far=1e-03"


@DATASETS.register_module()
class SplitFaceDataset(FaceDataset):
    """A ``FaceDataset`` without a share of its people, who are the same in every run.

    Args:
        held_out_share: Of the people. They get at most about 1,500 images.
        **options: ``FaceDataset``'s.

    Attributes:
        held_out: The faces to judge by.
    """

    def __init__(self, held_out_share: float = 0.2, **options: Any) -> None:
        super().__init__(**options)
        if not 0 < held_out_share <= 0.5:
            raise InputError(f"held_out_share must be above 0, up to 0.5, not {held_out_share}.")
        self.faces.require_labels()
        faces = readable_part(self.faces)
        labelled_people(faces, "fine-tuning", 2 * FEWEST_PEOPLE)
        held = hold_out(faces.labels, held_out_share, MOST_JUDGED, FEWEST_PEOPLE)
        others = Subset(faces, np.flatnonzero(held))
        self.held_out = Subset(others, labelled_people(others, "fine-tuning").rows)
        self.faces = Subset(faces, np.flatnonzero(~held))
        self.faces.labels = np.unique(self.faces.labels, return_inverse=True)[1]


def _own_centers(model: Recognizer, faces: FaceSet) -> torch.Tensor:
    """Return the direction of each person's images. The processes share the work."""
    rank, world_size = get_dist_info()
    chosen = [own[:: -(-len(own) // _IMAGES_FOR_A_CENTER)] for own in faces.people()]
    sums = torch.zeros(faces.num_classes, model.dim)
    for batch in embed_faces(model, faces, np.concatenate(chosen)[rank::world_size], flip=False):
        labels = torch.from_numpy(faces.labels[batch["index"]])
        sums.index_add_(0, labels, torch.from_numpy(batch["mu"]))
    meet()
    all_reduce(sums := sums.to(model.device))
    return normalize(sums)


def _measured(model: Recognizer, faces: FaceSet) -> Run:
    """Score all pairs by the cosine, in the first process, and give all the others its figures."""
    if not is_main_process():
        return agreed({})
    arrays = join(embed_faces(model, faces), faces)
    embeddings = Embeddings(faces.source, {key: arrays[key] for key in ("names", "mu", "norm")})
    return agreed(resampled_figures(embeddings, None, faces.labels, [1e-3]))


@HOOKS.register_module()
class TuningHook(Hook):
    """Start a new classifier at the people's own centres, and judge the result on other people.

    It needs a ``TunedRecognizer`` and a ``SplitFaceDataset``. The model is written as
    ``best_tuned.pth``, without its classifier. If its EER has risen, or its TAR has fallen beyond
    chance, it is not written, and the run ends in an error.
    """

    def before_train(self, runner: Runner) -> None:
        model, dataset = recognizer_of(runner.model), runner.train_dataloader.dataset
        ready = getattr(model, "source", None) and isinstance(model.head, MarginHead)
        if not (ready and isinstance(dataset, SplitFaceDataset)):
            raise InputError("TuningHook needs a TunedRecognizer and a SplitFaceDataset.")
        self._faces = dataset.held_out
        self._before = _measured(load_recognizer(model.source).to(model.device), self._faces)
        self._people = f"{len(self._faces.people())} held-out people"
        error = self._before[_EER]["value"]
        runner.logger.info(f"On {self._people}, the EER starts at {error:.2%}.")
        if not runner.iter:
            model.head.load_centers(_own_centers(model, dataset.faces))

    def after_train(self, runner: Runner) -> None:
        model, target = recognizer_of(runner.model), Path(runner.work_dir, "best_tuned.pth")
        after = _measured(model, self._faces)
        figures = {
            key: dict(own, before=self._before[key]["value"])
            for key, own in compare_runs([after], [self._before]).items()
            if key in (_EER, _TAR) and "difference" in own
        }
        names = {_EER: "the EER", _TAR: "the TAR at a FAR of 0.1%"}
        changes = [
            f"{names[k]} went from {f['before']:.2%} to {f['mean']:.2%}" for k, f in figures.items()
        ]
        report = f"on {self._people}, {', and '.join(changes)}"
        verdicts = [own["difference"]["verdict"] for own in figures.values()]
        harmed = "worse" in verdicts or figures[_EER]["difference"]["mean"] > 0
        if is_main_process():
            write_json(Path(runner.log_dir, "tuning.json"), dict(figures, harmed=harmed))
        if harmed:
            doubt = "" if "worse" in verdicts else " That may be chance, but it shows no gain."
            raise InputError(
                f"Fine-tuning did harm: {report}.{doubt} So {target} was not written; keep using "
                f"{model.source}. Try more people, or a lower optim_wrapper.optimizer.lr."
            )
        model.set_classifier({})
        model.join_space("")
        if is_main_process():
            save_recognizer(target, model)
        runner.tuned_model = str(target)
        verdict = "helped" if "better" in verdicts else "made no difference beyond chance"
        runner.logger.info(f"Fine-tuning {verdict}: {report}.")
