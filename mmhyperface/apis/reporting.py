"""A model's report: one page, each of its figures as a file, and its results as JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.visualization import Visualizer

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.joined import Subset, readable_part
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.errors import InputError, located, optional
from mmhyperface.evaluation.analysis import Analysis
from mmhyperface.evaluation.benchmarks.pairs.lists import pairs_of_set
from mmhyperface.evaluation.benchmarks.pairs.protocol import score_pair_list
from mmhyperface.evaluation.features import Features, Settings, similarities_of
from mmhyperface.evaluation.stats.verification import Roc
from mmhyperface.fusion.pooling import averaged
from mmhyperface.inference.embedding import as_embeddings, embed_faces, image_batches, join
from mmhyperface.io.files import check_folder, write_bytes, write_json
from mmhyperface.io.logs import Losses, read_losses
from mmhyperface.models.complexity import complexity
from mmhyperface.models.ensemble import FaceEnsemble
from mmhyperface.models.teacher import BEATeacher, Models, load_model, model_paths
from mmhyperface.people.pairs import Pairs, all_pairs, paired_images
from mmhyperface.people.splitting import sample_people
from mmhyperface.scoring.cosines import pair_cosines
from mmhyperface.structures.embedding import FaceEmbedding
from mmhyperface.visualization import report_figures
from mmhyperface.visualization.curves import loss_figure, score_figures
from mmhyperface.visualization.drawing import save_figures, show_figures
from mmhyperface.visualization.report import render_page, report_findings
from mmhyperface.visualization.score_tables import score_tables
from mmhyperface.visualization.tables import Table, sizes_table

FORMAT_VERSION = 1


def _paired(faces: FaceSet, pair_list: str | None, max_images: int) -> tuple[FaceSet, Pairs]:
    """Return the images to embed, and their pairs."""
    if (pairs := pairs_of_set(faces, pair_list)) is not None:
        kept = np.isin([pairs.first, pairs.second], faces.readable(paired_images(pairs)))
        used = paired_images(pairs := pairs.select(kept[0] & kept[1]))
        first, second = np.searchsorted(used, [pairs.first, pairs.second])
        return Subset(faces, used), Pairs(first, second, pairs.same)
    if len(faces) > max_images and (people := sample_people(faces, max_images)):
        faces = Subset(faces, faces.readable(np.sort(np.concatenate(people))))
    else:
        faces = readable_part(faces)
    with located(faces.source):
        return faces, all_pairs(faces.labels)


def _embed_ensemble(teacher: BEATeacher, faces: FaceSet) -> list[FaceEmbedding]:
    """Return the ensemble's embeddings and then each member's, all averaged with the mirror."""
    parts = []
    for _, images in image_batches(faces, range(len(faces)), "Members", None, teacher):
        with torch.no_grad():
            sides = [teacher.embed_members(x.to(teacher.device)) for x in (images, images.flip(-1))]
            rows = ([teacher.fuse(members), *members] for members in sides)
            parts.append([averaged(both) for both in zip(*rows, strict=True)])
    return [FaceEmbedding.join(own) for own in zip(*parts, strict=True)]


class Report:
    """Score a model on some faces, and draw all that its parts allow.

    The arguments are those of ``report``. Several ``checkpoints`` are an ensemble, whose members
    are shown as teachers. ``rivals`` are more checkpoints for the ROC and the DET, by their titles.
    """

    def __init__(
        self,
        checkpoints: Sequence[str],
        faces: FaceSet,
        teachers: Sequence[str] = (),
        pair_list: str | None = None,
        max_images: int = 3000,
        training: FaceSet | None = None,
        analysis: Analysis = Analysis(rejection=True),  # noqa: B008
        rivals: Mapping[str, str] | None = None,
    ) -> None:
        model = load_model(checkpoints).to(get_device())
        members = teachers or (checkpoints if isinstance(model, FaceEnsemble) or training else ())
        teacher = model if isinstance(model, BEATeacher) and not teachers else None
        if members and teacher is None:
            teacher = BEATeacher(members).to(get_device())
        faces, pairs = _paired(faces, pair_list, max_images)
        self.faces, source = faces, pair_list or faces.source
        embedded = [] if teacher is None else _embed_ensemble(teacher, faces)
        if embedded and not teachers:
            people = np.array([faces.person(index) or "" for index in range(len(faces))])
            arrays = dict(model.as_arrays(embedded[0]), names=np.array(faces.names), people=people)
        else:
            arrays = join(embed_faces(model, faces), faces)
        embeddings = as_embeddings(model, faces, arrays)
        labels = faces.labels if pairs.exhaustive else None
        self.results, scored = {}, {}
        for name, similarity in similarities_of(embeddings).items():
            features = Features(embeddings, Settings(similarity))
            self.results[name], scored[name] = score_pair_list(
                features, analysis, pairs, source, labels
            )
        self.kappa = dict(enumerate(arrays.get("kappa_raw", ())))
        others = {
            name: join(embed_faces(load_model(path).to(get_device()), faces), faces)["mu"]
            for name, path in (rivals or {}).items()
        }
        if teachers:
            others["the ensemble" if len(embedded) > 2 else "the teacher"] = embedded[0].mu.numpy()
        if len(embedded) > 2:
            others.update({f"member {n}": own.mu.numpy() for n, own in enumerate(embedded) if n})
        rocs = ((name, Roc(pair_cosines(pairs, mu), pairs.same)) for name, mu in others.items())
        self.others: dict[str, Any] = {
            name: dict(eer=roc.eer(), roc=roc.outline()) for name, roc in rocs
        }
        self.figures, people = score_figures(self.results, self.others), scored["cosine"].people
        if (kappa := arrays.get("kappa_raw")) is not None:
            self.figures.update(
                people=report_figures.people_by_kappa(faces, kappa, people),
                kappa_cosine=report_figures.kappa_against_cosine(arrays["mu"], kappa, people),
                disagreements=report_figures.disagreements(faces, kappa, scored),
            )
        self.sizes: dict[str, dict[str, Any]] = {}
        if teacher is not None:
            self.figures |= report_figures.ensemble_figures(teacher, embedded, people, training)
            for number, member in enumerate(teacher.members, 1):
                self.sizes[f"{number}: {Path(teacher.names[number - 1]).name}"] = complexity(member)
            self.sizes["ensemble"] = complexity(teacher)
        if teachers or teacher is None:
            self.sizes[" + ".join(Path(path).name for path in checkpoints)] = complexity(model)
        self.figures["sizes"] = report_figures.sizes(self.sizes)

    def write(
        self,
        folder: Path,
        title: str,
        introduction: str,
        tables: Mapping[str, Table],
        losses: Mapping[str, Losses],
        findings: Sequence[str] = (),
    ) -> dict[str, bytes]:
        """Write ``report.html``, ``report.json`` and ``figures/``; return the figures' files."""
        figures = dict(self.figures, **(dict(losses=loss_figure(losses)) if losses else {}))
        images, tables = save_figures(folder / "figures", figures), dict(tables)
        for result in self.results.values():
            tables.update(score_tables(result))
        tables["Size and work"] = sizes_table(self.sizes)
        stored = dict(format_version=FORMAT_VERSION, results=self.results, sizes=self.sizes)
        others = {name: result["eer"] for name, result in self.others.items()}
        write_json(folder / "report.json", dict(stored, eer_of_others=others))
        said = [own for own in (findings, report_findings(self.results, others)) if own]
        text = dict(title=title, introduction=introduction, findings=said)
        page = render_page(self.faces, self.kappa, **text, tables=tables, figures=images)
        write_bytes(folder / "report.html", page, private=True)
        return images


def report(
    model: Models,
    data: Data,
    out: str | Path,
    pairs: str | None = None,
    teachers: Sequence[str | Path] = (),
    logs: Sequence[str | Path] = (),
    train_data: Data | None = None,
    max_images: int = 3000,
    analysis: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
) -> dict[str, Any]:
    """Write ``report.html``, ``report.json`` and ``figures/`` into the folder ``out``.

    Args:
        model: A checkpoint, or several to fuse by BEA.
        data: Faces; labelled, unless there are ``pairs``.
        out: The folder.
        pairs: A pair list; by default a ``.bin``'s own, or all pairs.
        teachers: The ensemble that the model was distilled from.
        logs: Work folders, for the loss curves.
        train_data: The teachers' training set, to show the softmax of their own classifier.
        max_images: For all pairs, sample this many by person.
        analysis: As for ``MLSMetric``.
        tensorboard: Also send the figures to ``out/tensorboard``.
    """
    checkpoints, faces = model_paths(model), open_faces(data)
    check_folder(out := Path(out), faces.source)
    training = None if train_data is None else open_faces(train_data)
    if tensorboard:
        optional("tensorboard", "--tensorboard", "tensorboard")
    losses: dict[str, Losses] = {}
    for folder in logs:
        if not (runs := read_losses(Path(folder))):
            raise InputError(f"{folder} holds no logged losses. Give a training's work folder.")
        losses.update({f"{folder}: " * (run in losses) + run: each for run, each in runs.items()})
    asked = Analysis(**{"rejection": True, **(analysis or {})})
    made = Report(checkpoints, faces, model_paths(teachers), pairs, max_images, training, asked)
    title = " + ".join(Path(path).name for path in checkpoints)
    introduction = (
        f"Scored on {len(made.faces):,} of the {len(faces):,} images of "
        f"{faces.source.resolve().name}, each averaged with its mirror image."
    )
    images = made.write(out, title, introduction, {}, losses)
    if tensorboard:
        backend = dict(type="TensorboardVisBackend", save_dir=str(out / "tensorboard"))
        visualizer = Visualizer(vis_backends=[backend])
        show_figures(visualizer, images)
        visualizer.close()
    page, files = out / "report.html", [str(out / "figures" / f"{name}.png") for name in images]
    return dict(page=str(page), figures=files, results=made.results, sizes=made.sizes)
