"""Photos in; embeddings and decisions out."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device

from mmhyperface.compat.devices import usual_batch_size
from mmhyperface.compat.memory import keep_freed_memory
from mmhyperface.datasets.sources.aligned import every_face
from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.every_face import EveryFace
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.datasets.sources.photos import Photos
from mmhyperface.errors import InputError, warn
from mmhyperface.inference.deciding import calibration_of, deciding_scorer
from mmhyperface.inference.embedding import read_batches
from mmhyperface.inference.sets import Gathered, gather
from mmhyperface.io.columns import write_csv
from mmhyperface.io.files import check_target
from mmhyperface.models.base import evaluating
from mmhyperface.models.teacher import Models, load_model
from mmhyperface.progress import tracked
from mmhyperface.registry import INFERENCERS
from mmhyperface.scoring.scorers import Choice, Cosine, chosen
from mmhyperface.structures.identity import Identity
from mmhyperface.structures.results import Face, FoundFace

_UNCALIBRATED = "The model is not calibrated; run 'mmhyperface calibrate'."
_NO_FLOOR = "There is no κ floor; run 'mmhyperface calibrate'."
_NO_KAPPA = "The model has no κ; run 'mmhyperface fit-kappa'."


@INFERENCERS.register_module()
class FaceInferencer:
    """A model, ready for photos.

    Args:
        model: A checkpoint or an insightface ``.onnx``, or several to fuse by BEA.
        device: By default, the best that there is.
        flip: Fuse each face with its mirror, which takes twice as long.
        detector: Find the face in photos that are not 112×112 crops: ``"yunet"``, which is
            fetched once from Hugging Face, or the file or folder of YuNet or of an SCRFD.
        calibration: A file from ``calibrate``; by default, the one in the checkpoint.
        channel_order: Of arrays: ``"rgb"``, or ``"bgr"`` for those from OpenCV or MMCV.
        similarity: Another scorer than the model's. Its calibration then does not apply.
        aligned: Take images that are not 112×112 for aligned crops. Without this, landmarks or a
            detector, they are refused.

    Attributes:
        scorer: What it decides by.

    Example:
        >>> inferencer = FaceInferencer("student.pth", detector="yunet")
        >>> kappas = [face["kappa"] for face in inferencer("photos")]
        >>> inferencer.verify("a.jpg", "b.jpg")["decision"]
        'same'
    """

    def __init__(
        self,
        model: Models,
        device: str | torch.device | None = None,
        flip: bool = True,
        detector: str | Path | None = None,
        calibration: str | Path | None = None,
        channel_order: str = "rgb",
        similarity: Choice | None = None,
        aligned: bool = False,
    ) -> None:
        if channel_order not in ("rgb", "bgr"):
            raise InputError(f"channel_order must be 'rgb' or 'bgr', not {channel_order!r}.")
        self.model, self.flip, self.channel_order = load_model(model), flip, channel_order
        try:
            self.model.to(torch.device(device or get_device()))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot use the device {device}: {error}") from None
        keep_freed_memory(self.model.device.type)
        self._detector, self._aligned = Detector(detector) if detector else None, aligned
        self.calibration = calibration_of(self.model, calibration)
        self.scorer = chosen(deciding_scorer(self.model, self.calibration, flip), similarity)
        self.model.scorer, self._rule = self.scorer, self.scorer.decision

    @cached_property
    def identity(self) -> Identity:
        """The ``space_id``, the ``weights`` and the ``dim`` that stored vectors must share."""
        return self.model.identity()

    @property
    def kappa_floor(self) -> float | None:
        return self._rule.kappa_floor if self._rule else None

    def _embed(self, images: Any) -> list[dict[str, Any]]:
        """Return the fields that each crop, ``(b, 3, 112, 112)``, gives its face."""
        self.model.notice_collapse(images)
        with evaluating(self.model):
            arrays = self.model.embed_arrays(images.to(self.model.device), self.flip)
        return [
            {key: own[row] if own.ndim > 1 else float(own[row]) for key, own in arrays.items()}
            | dict(digest=hashlib.sha256(image.tobytes()).hexdigest()[:32])
            for row, image in enumerate(images.permute(0, 2, 3, 1).numpy())
        ]

    @staticmethod
    def _face(photos: FaceSet, index: int, **fields: Any) -> Any:
        known = dict(name=photos.name(index), person=photos.person(index))
        if isinstance(photos, EveryFace) and not np.isnan(photos.boxes[index, 0]):
            fields["box"] = photos.boxes[index]
        return dict.fromkeys(Face.__annotations__) | known | fields

    def __call__(
        self,
        inputs: Any,
        batch_size: int | None = None,
        landmarks: Any = None,
        progress: bool = True,
    ) -> list[Face]:
        """Embed images. One that fails is warned of, and keeps its place with an ``error``.

        Args:
            inputs: Paths, folders, list files, packs, encoded bytes, PIL images or arrays of
                ``(height, width[, channels])``: one, or any number. Or what ``open_faces`` or
                ``detect`` gives.
            batch_size: By default, what suits the device.
            landmarks: A file of ``image x1 y1 … x5 y5`` lines, or ``(images, 5, 2)`` points.
            progress: Show a bar if the work takes over a second.

        Returns:
            For each image: ``name``; ``person``, its folder or label; unit ``mu``; ``kappa``,
            ready for MLS; ``kappa_raw``; ``norm``; ``digest``, of the crop's pixels; ``faces``,
            as many as the detector found; and ``error``. What does not apply is ``None``.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be 1 or more, not {batch_size}.")
        given = open_faces(Photos(inputs, self.channel_order), aligned=self._aligned)
        photos = open_faces(given, check=False, landmarks=landmarks, detector=self._detector)
        return self._each(photos, batch_size, progress)

    def _each(
        self, photos: FaceSet, batch_size: int | None = None, progress: bool = True
    ) -> list[Face]:
        every, delay, faces = range(len(photos)), 1 if progress else np.inf, {}
        for images, found, errors in read_batches(photos, every, "Embedding", batch_size, delay):
            for index, fields in zip(found, self._embed(images) if found else (), strict=True):
                faces[index] = self._face(photos, index, **fields, faces=found[index])
            for index, error in errors.items():
                warn(str(error))
                if not photos.skip_damaged:
                    count = getattr(error, "faces", None)
                    faces[index] = self._face(photos, index, faces=count, error=str(error))
        return [faces[index] for index in sorted(faces)]

    @cached_property
    def _finder(self) -> Detector:
        return self._detector or Detector("yunet")

    def detect(self, inputs: Any) -> list[FoundFace]:
        """Find and embed every face in one photo or several.

        It uses the inferencer's ``detector``, or else fetches YuNet.

        Returns:
            For each face, the largest of a photo first, what calling the inferencer gives; and its
            ``box`` as left, top, right and bottom, its ``(5, 2)`` ``landmarks``, and the detector's
            ``score``; and its ``crop``, by which the inferencer and a gallery take it as input. A
            face that cannot be aligned has an ``error``, and no ``mu``. So has a file that cannot
            be read, which has no ``box`` either; if none can be, that is raised.

        Example:
            >>> for face in FaceInferencer("model.pth").detect("party.jpg"):
            ...     print(face["box"], face["kappa"])
        """
        photos, finder = Photos(inputs, self.channel_order), self._finder
        found, errors = list[tuple[int, dict[str, Any]]](), []
        for index in tracked(range(len(photos)), "Detecting", "photo"):
            try:
                found += ((index, fields) for fields in every_face(photos, index, finder))
            except InputError as error:
                errors.append(str(error))
                found += [] if photos.skip_damaged else [(index, dict(error=str(error)))]
        if errors and len(errors) == len(photos):
            raise InputError(errors[0])
        for message in errors:
            warn(message)
        cut = [fields for _, fields in found if "crop" in fields]
        for start in range(0, len(cut), size := usual_batch_size()):
            batch = cut[start : start + size]
            images = torch.from_numpy(np.stack([own["crop"] for own in batch])).permute(0, 3, 1, 2)
            for fields, embedded in zip(batch, self._embed(images), strict=True):
                fields.update(embedded)
        empty = dict.fromkeys(("box", "landmarks", "score", "crop"))
        return [self._face(photos, index, **empty | fields) for index, fields in found]

    def each_face(self, inputs: Any, landmarks: Any = None) -> list[Face]:
        """As calling it, but with a detector a photo gives each of its faces, with its ``box``."""
        photos = Photos(inputs, self.channel_order)
        if self._detector is None or landmarks is not None:
            return self(photos, landmarks=landmarks)
        return self._each(EveryFace(photos, self._detector, check=False))

    def doubt(self, face: Face) -> str | None:
        """Say why no decision should rest on an embedded face, if there is a reason."""
        if face["error"]:
            return face["error"]
        if (face["faces"] or 0) > 1:
            return f"{face['name']} shows {face['faces']} faces."
        return self._too_poor(face["name"], face["kappa"])

    def _too_poor(self, name: str, kappa: Any) -> str | None:
        if self._rule is None or self._rule.accepts(kappa):
            return None
        floor = self.kappa_floor
        return f"{name} is too poor: its κ of {kappa:.4g} is under the floor of {floor:.4g}."

    def quality(
        self, inputs: Any, landmarks: Any = None, out: str | Path | None = None
    ) -> list[dict[str, Any]]:
        """Say whether each photo is good enough to decide on.

        ``out`` is a ``.csv`` file to write, with the columns ``name`` and ``kappa``.

        Returns:
            Its ``name``, ``kappa`` and ``faces``; whether it is ``usable``, which is ``None`` if
            only a κ floor could tell and there is none; and the ``reason``.
        """
        if out is not None:
            inputs = Photos(inputs, self.channel_order)
            paths = [*inputs.files, landmarks]
            if Path(out).suffix.lower() != ".csv":
                raise InputError(f"The qualities are written as CSV. End {out} in .csv.")
            check_target(out, "a table", *(path for path in paths if isinstance(path, str | Path)))
            if not self.model.has_kappa:
                raise InputError("The model has no κ to write. Run 'mmhyperface fit-kappa' on it.")
        answers: list[dict[str, Any]] = []
        for face in self(inputs, landmarks=landmarks):
            usable: bool | None = False
            reason = self.doubt(face)
            if reason is None and self.kappa_floor is None:
                usable, reason = None, _NO_FLOOR if self.model.has_kappa else _NO_KAPPA
            elif reason is None:
                usable, reason = True, f"Its κ reaches the floor of {self.kappa_floor:.4g}."
            shown = dict(name=face["name"], kappa=face["kappa"], faces=face["faces"])
            answers.append(dict(shown, usable=usable, reason=reason))
        if out is not None:
            write_csv(out, ["name", "kappa"], ([own["name"], own["kappa"]] for own in answers))
        return answers

    def gather(self, faces: Sequence[Face]) -> Gathered:
        """Take embedded images as one person's. Those of anyone else are left out."""
        frames, left_out = gather(faces, self.scorer)
        if frames is None:
            return Gathered(None, None, " ".join(own["reason"] for own in left_out[:3]), left_out)
        kappa = self.scorer.tempering(frames.total_kappa) if self.model.has_kappa else None
        name = faces[0]["name"] + f", with {len(faces) - 1} more," * (len(faces) > 1)
        kappa = faces[0]["kappa"] if len(faces) == 1 else kappa
        return Gathered(frames, kappa, self._too_poor(name, kappa), left_out)

    def _decide(self, sides: Sequence[Gathered], score: float) -> tuple[str, str]:
        if doubts := [side.doubt for side in sides if side.doubt]:
            return "unsure", " ".join(doubts)
        if self._rule is None or self.calibration is None:
            return "unsure", _UNCALIBRATED
        limit = (
            f"{self._rule.threshold:.4g}, the threshold for a FAR of {self.calibration['far']:g}"
        )
        if score > self._rule.threshold:
            return "same", f"The score is above {limit}."
        if self._rule.probability(score) >= 0.5:
            return "unsure", f"One person is likelier than two, but the score is not above {limit}."
        return "different", f"Two people are likelier than one, and the score is not above {limit}."

    def verify(self, first: Any, second: Any, landmarks: Any = None) -> dict[str, Any]:
        """Say whether two photos show one person. A photo that cannot be read is an error.

        Each side may also be a set of one person's images: a folder, or a list of frames.

        Returns:
            ``decision``, which is ``"same"``, ``"different"`` or ``"unsure"``, and its ``reason``;
            ``score``, by the ``scorer``; ``cosine``; both ``kappa``; the images that were
            ``left_out`` of a set, each with its ``name`` and ``reason``;
            and, once calibrated, the ``threshold`` and the ``probability`` of one person.
        """
        sides = [Photos(side, self.channel_order) for side in (first, second)]
        if not all(map(len, sides)):
            raise InputError("verify needs an image or more on each side.")
        faces = self(Photos([first, second], self.channel_order), landmarks=landmarks)
        if len(faces) != sum(map(len, sides)):
            raise InputError("verify names the images that it leaves out. Drop skip_damaged.")
        parts = faces[: len(sides[0])], faces[len(sides[0]) :]
        for own in parts:
            if all(face["error"] and face["faces"] is None for face in own):
                raise InputError(own[0]["error"])
        a, b = map(self.gather, parts)
        score, cosine, rule = np.nan, None, self._rule
        if a.frames and b.frames:
            cosine, score = (
                a.frames.scores(own, [b.frames]).item() for own in (Cosine(), self.scorer)
            )
        decision, reason = self._decide([a, b], score)
        return dict(
            decision=decision,
            reason=reason,
            score=None if cosine is None else score,
            cosine=cosine,
            kappa=[a.kappa, b.kappa],
            probability=float(rule.probability(score)) if rule and cosine is not None else None,
            threshold=rule.threshold if rule else None,
            left_out=a.left_out + b.left_out,
        )
