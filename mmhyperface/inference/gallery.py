"""Who is this? A gallery of people, searched by its model's scorer."""

import glob
import math
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from mmhyperface.datasets.sources.photos import Photos, person_name
from mmhyperface.errors import InputError, warn
from mmhyperface.inference.embedding import stored_faces
from mmhyperface.inference.enrolling import check_numbering, objections, row_digest, valid_name
from mmhyperface.inference.gallery_file import GalleryFile
from mmhyperface.inference.index import delete_indexes, propose
from mmhyperface.inference.inferencer import FaceInferencer
from mmhyperface.inference.sameness import LIKE, judge_of, name_strangers, same_among
from mmhyperface.inference.search import drop_strangers, once_a_photo, rank, unknown_threshold
from mmhyperface.inference.sets import Frames, embedding_of
from mmhyperface.io.calibration import check_model, check_space
from mmhyperface.io.embeddings import read_embeddings
from mmhyperface.io.people import Level, check_apart
from mmhyperface.scoring.scorer import Scorer
from mmhyperface.scoring.scorers import LikelihoodRatio, stored_scorer
from mmhyperface.scoring.sketch import Sketch
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.structures.results import Match

_OTHER_MODEL = "Use its model, or enrol into a new gallery."


class Gallery:
    """People's templates in one file. Changes count at once, and reach the file on ``save``.

    Args:
        path: The file. If there is none yet, the gallery starts empty.
        inferencer: The model that the gallery was made with. Listing and removing need none.
        in_memory: For searches by the likelihood ratio, keep a copy of the templates on the
            model's device, at two bytes a number. The first search makes it, and the next ones are
            ten times as fast. The results are the same.

    Example:
        >>> gallery = Gallery("staff.gallery", FaceInferencer("calibrated.pth"))
        >>> gallery.enrol("staff_photos")  # One folder a person.
        >>> gallery.calibrate("other_people", fpir=0.01)
        >>> gallery.save()
        >>> gallery.search("door.jpg")[0]["person"]
        'Ada'
    """

    def __init__(
        self, path: str | Path, inferencer: FaceInferencer | None = None, in_memory: bool = True
    ) -> None:
        self.path, self._inferencer = Path(path).expanduser().resolve(), inferencer
        self._changes: list[Callable[[GalleryFile], Any]] = []
        self._file, self._in_memory, self._has_removed = self._open(), in_memory, False
        self._sketch: Sketch | None = None

    def _open(self) -> GalleryFile:
        if (inferencer := self._inferencer) is None:
            return GalleryFile.read(self.path)
        if not inferencer.model.has_kappa:
            raise InputError("A gallery needs a model with a κ. Run 'mmhyperface fit-kappa'.")
        scoring = dict(inferencer.scorer.stored(), kappa_floor=inferencer.kappa_floor)
        if not self.path.exists():
            return GalleryFile(
                self.path, dict(inferencer.identity, **scoring, flip=inferencer.flip, revision="")
            )
        file, remedy = GalleryFile.read(self.path), _OTHER_MODEL
        if file.header["space_id"] == inferencer.identity["space_id"]:
            remedy = "Use its model, or 'mmhyperface gallery move'."
        check_model(file.header, inferencer.identity, self.path, remedy)
        if file.header["flip"] != inferencer.flip:
            raise InputError(
                f"{self.path} was made {'with' if file.header['flip'] else 'without'} the mirror. "
                "Use the same setting (flip, or --no-flip)."
            )
        # Templates hold raw κ, so another scorer or calibration outdates only the threshold.
        if any(file.header.get(key) != value for key, value in scoring.items()):
            file.header.update(scoring)
            file.header.pop("threshold", None)
        return file

    @property
    def _model(self) -> FaceInferencer:
        if self._inferencer is None:
            raise InputError(
                "This needs the gallery's model. Open it as Gallery(path, inferencer)."
            )
        return self._inferencer

    def __len__(self) -> int:
        return len(self._file)

    def people(self) -> dict[str, int]:
        """Return each person's number of images."""
        return self._file.counts()

    def _change(self, change: Callable[[GalleryFile], Any]) -> Any:
        """Make a change, and keep it to be made again if someone else saves first."""
        self._changes.append(change)
        self._sketch = None
        self._file.header.pop("threshold", None)
        return change(self._file)

    def _add(
        self,
        people: Sequence[str],
        images: Sequence[str],
        spooled: range,
        refused: Container[int] = (),
    ) -> list[str | None]:
        """Enrol the images that have no owner yet. Return each one's earlier owner, or ``None``."""
        owners = [
            "" if n in refused else self._file.add(people[n], images[n], row)
            for n, row in enumerate(spooled)
        ]

        def again(file: GalleryFile) -> None:
            for n in (n for n, owner in enumerate(owners) if owner is None):
                if owner := file.add(people[n], images[n], spooled[n]):
                    warn(f"Someone else has just enrolled one of these images, as {owner}.")

        if added := [people[n] for n, owner in enumerate(owners) if owner is None]:
            self._changes.append(again)
            bar = same_among(len(self))
            self._change(partial(drop_strangers, judge=self._judge, people=added, bar=bar))
        return owners

    def enrol(
        self, inputs: Any, person: str | None = None, landmarks: Any = None, force: bool = False
    ) -> list[dict[str, Any]]:
        """Fuse photos into people's templates.

        Args:
            inputs: As for ``FaceInferencer``.
            person: Whom they show; by default, each one's folder or label.
            landmarks: As for ``FaceInferencer``.
            force: Also take a photo that is under the κ floor or unlike its person's others, and
                a new name for a face that is enrolled, as twins need.

        Returns:
            Each photo's ``name``, ``person``, ``reason`` and ``status``: ``"enrolled"``;
            ``"unchanged"``, if it was before; or ``"refused"``, if it is unreadable, does not
            show one face, or is one that needs ``force``.
        """
        photos = Photos(inputs, self._model.channel_order)
        if person is None:
            photos.require_labels()
        photos.require_one_person()
        faces = self._model(photos, landmarks=landmarks)
        people: list[Any] = [face["person"] if person is None else person for face in faces]
        if person is None:
            check_numbering(self._file, photos.source, people, (face["digest"] for face in faces))
        done = [
            dict(name=face["name"], person=valid_name(own), status="refused", reason=face["error"])
            for face, own in zip(faces, people, strict=True)
        ]
        if not (read := [n for n, face in enumerate(faces) if not face["error"]]):
            return done
        spooled, answers = (
            self._file.spool.append(embedding_of([faces[n] for n in read])),
            [done[n] for n in read],
        )
        people, images = [own["person"] for own in answers], [faces[n]["digest"] for n in read]
        faults = {} if force else objections(self._file, self._model, people, images, spooled)
        owners = self._add(people, images, spooled, faults)
        for row, (answer, owner) in enumerate(zip(answers, owners, strict=True)):
            known = {None: "enrolled", answer["person"]: "unchanged"}
            fault = faults.get(row) or (owner and f"is enrolled already, as {owner}.")
            answer["status"] = known.get(owner, "refused")
            answer["reason"] = fault and f"{answer['name']} {fault}"
        return done

    def enrol_embeddings(self, people: Sequence[str], mu: Any, kappa_raw: Any) -> int:
        """Enrol this model's embeddings, ``(n, d)`` and ``(n,)``, unjudged; count the new ones."""
        shape, kappa = (len(people), self._file.header["dim"]), np.asarray(kappa_raw)
        if np.shape(mu) != shape or kappa.shape != shape[:1] or not (kappa >= 0).all():
            raise InputError(
                f"{len(people)} people need mu {shape} and a κ of 0 or more each, not "
                f"{np.shape(mu)} and {kappa.shape}."
            )
        if not (sound := np.isfinite(np.sum(mu, axis=1) + kappa)).all():
            raise InputError(f"Row {sound.argmin()} is not finite. Embed that image again.")
        faces, names = FaceEmbedding(np.asarray(mu), kappa), [*map(valid_name, people)]
        return self._add(names, [*map(row_digest, faces.mu)], self._file.spool.append(faces)).count(
            None
        )

    def enrol_file(
        self,
        embeddings: str | Path | Sequence[str | Path],
        person: str | None = None,
        person_level: Level = None,
        force: bool = False,
    ) -> int:
        """Enrol one ``.npz`` or several, from any model of this space; return the new rows' count.

        Each has ``names``, and ``mu`` of any length. Without ``kappa_raw`` or tempered ``kappa``,
        a row counts as a good face. Its person is in the file's ``people``, or else is its name's
        folder, as ``open_faces`` reads that. ``person`` names the one whom a whole file shows.
        The rows of a file that ``embed`` wrote are judged as ``enrol`` judges photos, and any that
        is refused is warned of.
        """
        paths = [embeddings] if isinstance(embeddings, str | Path) else embeddings
        files = [read_embeddings(path) for path in paths]
        people, added = [stored.people(person_level, person) for stored in files], 0
        if person is None:
            check_apart(zip(paths, people, strict=True))
        for stored, own in zip(files, people, strict=True):
            images, first = list[str](), len(self._file.spool)
            for block in stored_faces(stored, self._file.header, self._scorer):
                images += map(row_digest, block.mu)
                self._file.spool.append(block)
            if person is None:
                check_numbering(self._file, stored.source, own, images)
            rows = [*map(valid_name, own)], images, range(first, len(self._file.spool))
            judged = "space_id" in stored and not force
            faults = objections(self._file, self._model, *rows) if judged else {}
            for row, fault in faults.items():
                warn(message := f"{stored.source}: {stored.names[row]} {fault}")
            if len(faults) == len(stored):
                raise InputError(f"Nothing was enrolled. {message}")
            added += self._add(*rows, faults).count(None)
        return added

    def moved(self, path: str | Path, inferencer: FaceInferencer) -> "Gallery":
        """Copy the saved templates for another model of their space. It has no threshold yet."""
        if Path(path).expanduser().exists():
            raise InputError(f"{path} exists already. Name a new file.")
        other, file = Gallery(path, inferencer), GalleryFile.read(self.path)
        check_space(file.header["space_id"], inferencer.identity, self.path, _OTHER_MODEL)
        file.header = other._file.header
        file.keep_strangers(np.zeros(len(file.strangers["mu"]), dtype=bool))
        other._file = file
        return other

    def errors(self, photos: Any, landmarks: Any = None) -> dict[str, Any]:
        """Search for enrolled people by photos in their folders, which are not enrolled ones.

        Returns:
            How many ``probes`` there were; the share whose best match is someone else, as
            ``rank1_error``; and the share who are not ``"known"`` as themselves, as ``fnir``.
        """
        probes = [
            face
            for face in self._model(photos, landmarks=landmarks)
            if person_name(face["person"] or "") in self._file
            and not (face["error"] or self._file.owner(face["digest"]))
        ]
        if not probes:
            return dict(probes=0, rank1_error=None, fnir=None)
        found = self.match([face["mu"] for face in probes], [face["kappa"] for face in probes], 1)
        pairs = list(zip(probes, found, strict=True))
        right = np.array([best[0]["person"] == person_name(face["person"]) for face, best in pairs])
        known = np.array(
            [self._decide(self._model.doubt(face), best)[0] == "known" for face, best in pairs]
        )
        rank1_error, fnir = (1 - float(share.mean()) for share in (right, right & known))
        return dict(probes=len(probes), rank1_error=rank1_error, fnir=fnir)

    def remove(self, person: str) -> None:
        """Forget a person. Saving rewrites the file without them, and deletes its indexes."""
        name, judge = person_name(person), self._judge

        def forget(file: GalleryFile) -> bool:
            drop_strangers(file, judge, [name], LIKE)
            return file.remove(name)

        if not self._change(forget):
            self._changes.pop()
            raise self._nobody(person)
        self._has_removed = True

    def _nobody(self, person: str) -> InputError:
        return InputError(f"{self.path} has nobody called {person!r}. List its people.")

    def rename(self, person: str, name: str) -> None:
        """Give a person a name that nobody has."""
        if valid_name(name) in self._file:
            raise InputError(f"{self.path} has {name} already. If they are one person, merge them.")
        if person_name(person) not in self._file:
            raise self._nobody(person)
        self._change(methodcaller("rename", person_name(person), valid_name(name)))

    def merge(self, person: str, into: str) -> None:
        """Make two people one, under the second's name."""
        for own in (person, into):
            if person_name(own) not in self._file:
                raise self._nobody(own)
        self._change(methodcaller("rename", person_name(person), person_name(into)))

    def calibrate(
        self, strangers: Any, fpir: float = 0.01, landmarks: Any = None
    ) -> dict[str, Any]:
        """Set the threshold for "unknown" by searching for people who are not enrolled.

        Their vectors are stored, and the threshold is set anew whenever the gallery changes. So
        it follows the gallery's size and its templates' sizes.

        Args:
            strangers: Photos like those to be searched for: of at least ``1 / fpir`` people, and
                ten times that for a steady threshold. An enrolled person's folder is left out.
            fpir: The share of strangers that may be taken for someone enrolled.
            landmarks: As for ``FaceInferencer``.
        """
        if not 0 < fpir < 1:
            raise InputError(f"fpir must lie between 0 and 1, not {fpir}.")
        faces = self._model(strangers, landmarks=landmarks)
        usable = {
            face["digest"]: face
            for face in faces
            if not self._model.doubt(face)
            and person_name(face["person"] or "") not in self._file
            and not self._file.owner(face["digest"])
        }
        embedded = embedding_of([*usable.values()])
        people = name_strangers(self._judge, embedded, [face["person"] for face in usable.values()])
        if (count := len(set(people))) < (needed := math.ceil(1 / fpir) - 1):
            raise InputError(
                f"The {len(faces)} photos show {count} people who are not enrolled, alone and over "
                f"the κ floor, and an FPIR of {fpir:g} needs {needed}. Give more people, or a "
                "higher FPIR."
            )
        names = [*map(person_name, people)]
        self._change(methodcaller("set_strangers", fpir, names, [*usable], *embedded[:2]))
        left_out = len(faces) - len(usable)
        counts = dict(strangers=len(usable), people=count, left_out=left_out)
        return dict(threshold=self.threshold, fpir=fpir, **counts)

    @property
    def fpir(self) -> float | None:
        """The one that it was calibrated for."""
        return self._file.header.get("fpir")

    @property
    def _device(self) -> Any:
        return self._inferencer.model.device if self._inferencer else "cpu"

    @property
    def _scorer(self) -> Scorer:
        return self._inferencer.scorer if self._inferencer else stored_scorer(self._file.header)

    @property
    def _judge(self) -> Scorer:
        return judge_of(self._scorer)

    @property
    def threshold(self) -> float | None:
        """The score above which a face is known; ``None`` until there are enough strangers."""
        return unknown_threshold(self._file, self._scorer, self._device, self._file.blocks())

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the templates' vectors in runs, in the order that an index must number them."""
        return map(self._scorer.vectors, self._file.blocks())

    @property
    def revision(self) -> str | None:
        """Changes with every save; ``None`` while there are changes to save."""
        return None if self._changes else self._file.header["revision"]

    def match(
        self, mu: Any, kappa: Any, k: int = 5, index: Any = None, candidates: int = 100
    ) -> list[list[Match]]:
        """Return the best ``person``, ``score`` and ``cosine`` for embeddings with tempered κ."""
        mu, kappa = np.asarray(mu, dtype=np.float32), np.asarray(kappa, dtype=float)
        if k < 1 or (len(mu) and mu.shape != (*kappa.shape, self._file.header["dim"])):
            raise InputError(
                f"Searching needs k of 1 or more, mu (n, {self._file.header['dim']}) and kappa "
                f"(n,), not {k}, {mu.shape} and {kappa.shape}."
            )
        if not len(self) or not len(mu):
            return [[] for _ in mu]
        if not (sound := np.isfinite(mu.sum(axis=1) + kappa) & (kappa >= 0)).all():
            raise InputError(
                f"Face {sound.argmin()} has a negative κ or is not finite. Embed it again."
            )
        scorer, k = self._scorer, min(k, len(self))
        queries = FaceEmbedding(mu, scorer.tempering.raw(kappa))
        if index is None:
            positions = self._shortlist(scorer, queries, k)
        elif self._changes or index.ntotal != len(self):
            raise InputError(f"The index is not of {self.path} as it is now. Save, and rebuild it.")
        else:
            positions = propose(index, scorer, queries, k, candidates)
        return rank(self._file, scorer, queries, positions, k)

    def _shortlist(self, scorer: Scorer, queries: FaceEmbedding, k: int) -> np.ndarray:
        """Return positions among which each query's ``k`` best are, padded with -1."""
        if not (self._in_memory and isinstance(scorer, LikelihoodRatio)):
            return scorer.best(queries, self._file.blocks(), k, self._device)[1]
        if (sketch := self._sketch) is None or sketch.scorer.ratio is not scorer.ratio:
            sketch = self._sketch = Sketch(scorer, self._file.blocks(), self._device)
        positions, tied = sketch.shortlist(queries, k)
        if tied.any():
            exact = scorer.best(queries.select(tied), self._file.blocks(), k, self._device)[1]
            positions[tied, :k], positions[tied, k:] = exact, -1
        return positions

    def _decide(self, doubt: str | None, matches: list[Match]) -> tuple[str, str]:
        if doubt:
            return "unsure", doubt
        if not matches:
            return "unknown", "Nobody was found to compare with."
        if self.threshold is None:
            return "unsure", "The gallery has no threshold; calibrate it with enough strangers."
        limit = f"{self.threshold:.4g}, the threshold for an FPIR of {self._file.header['fpir']:g}"
        if matches[0]["score"] > self.threshold:
            return "known", f"The best score is above {limit}."
        return "unknown", f"No score is above {limit}."

    def search(
        self,
        inputs: Any,
        k: int = 5,
        landmarks: Any = None,
        index: Any = None,
        candidates: int = 100,
    ) -> list[dict[str, Any]]:
        """Say whom each photo shows or, given a detector, each face of each photo.

        Args:
            inputs: As for ``FaceInferencer``.
            k: How many matches to return.
            landmarks: As for ``FaceInferencer``.
            index: A FAISS index, as from ``build_index``. Without one, the search is exact.
            candidates: How many of the index's best to rank by the scorer; at least ``30 k`` are.

        Returns:
            The ``name`` and ``kappa``; a ``decision``, which is ``"known"``, ``"unknown"`` or
            ``"unsure"``, and its ``reason``; the ``person``, if known; and the best ``matches``.
            A face that the detector found has its ``box``.
        """
        faces: list[Any] = self._model.each_face(inputs, landmarks)
        read = [face for face in faces if not face["error"]]
        vectors = [face["mu"] for face in read], [face["kappa"] for face in read]
        found = iter(self.match(*vectors, k, index, candidates))
        answers = []
        for face in faces:
            box = None if face.get("box") is None else face["box"].tolist()
            doubt = self._model.doubt(face | dict(faces=1))
            answer = self._answer(doubt, [] if face["error"] else next(found))
            answers.append(dict(name=face["name"], box=box, kappa=face["kappa"], **answer))
        once_a_photo(answers)
        return answers

    def _answer(self, doubt: str | None, matches: list[Match]) -> dict[str, Any]:
        decision, reason = self._decide(doubt, matches)
        person = matches[0]["person"] if decision == "known" else None
        return dict(decision=decision, person=person, reason=reason, matches=matches)

    def search_set(
        self,
        inputs: Any,
        k: int = 5,
        landmarks: Any = None,
        index: Any = None,
        candidates: int = 100,
    ) -> dict[str, Any]:
        """Say whom a folder, or a list of frames, shows. It gets one answer, as a photo does.

        Frames of anyone else than most of them show are named under ``left_out``.
        """
        photos = Photos(inputs, self._model.channel_order)
        if not len(photos):
            raise InputError("A set needs an image or more.")
        frames, kappa, doubt, left_out = self._model.gather(
            self._model(photos, landmarks=landmarks)
        )
        matches = []
        if frames and len(self):
            mu, raw, _ = frames.pooled
            matches = self.match(mu, self._scorer.tempering(raw), k + 10, index, candidates)[0]
            entries = self._file.templates([own["person"] for own in matches])
            others = [Frames.of(entries.select([n])) for n in range(len(matches))]
            for match, score in zip(matches, frames.scores(self._scorer, others), strict=True):
                match["score"] = float(score)
        answer = self._answer(doubt, sorted(matches, key=lambda own: -own["score"])[:k])
        return dict(name=str(photos.source), kappa=kappa, **answer, left_out=left_out)

    def save(self) -> None:
        """Replace the file, whole or not at all. What others saved meanwhile is kept."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            # The first release's killed save may have left a copy, with people since removed.
            for stale in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.partial"):
                if stale.name[len(self.path.name) + 2 :].partition(".")[0].isdigit():
                    stale.unlink()
            newest = self._open() if self.path.exists() else None
            if newest is not None and newest.header["revision"] != self._file.header["revision"]:
                self._replay(newest)
            if self._changes or newest is None or "threshold" not in newest.header:
                if self._has_removed:  # First, so that a kill cannot leave them behind unnoticed.
                    for path in delete_indexes(self.path, self._file.header["revision"]):
                        warn(f"{path} held the vectors of someone removed, and was deleted.")
                search = partial(unknown_threshold, self._file, self._scorer, self._device)
                self._file.write(self.path, search)
            self._file, self._changes = self._open(), []
            self._sketch, self._has_removed = None, False

    def _replay(self, newest: GalleryFile) -> None:
        newest.spool = self._file.spool
        for change in self._changes:
            newest.header.pop("threshold", None)
            change(newest)
        self._file, self._sketch = newest, None
