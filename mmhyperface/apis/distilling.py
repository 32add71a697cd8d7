"""From teachers and a folder of faces to a student, with no config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size, is_main_process

from mmhyperface.compat.devices import on_cpu
from mmhyperface.compat.distributed import agreed, claims_out, meet
from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.distillation.caching import Known, fill_cache
from mmhyperface.distillation.comparison import judge_student
from mmhyperface.distillation.distiller import BEADistiller
from mmhyperface.distillation.ensembling import Seen, check_members, saved_ensemble, work_name
from mmhyperface.distillation.finished import finished_recognizer
from mmhyperface.distillation.teaching import find_centers
from mmhyperface.engine import jobs
from mmhyperface.engine.configs import add_imports, load_config, override, with_amp
from mmhyperface.engine.stamps import Stamper
from mmhyperface.errors import InputError, warn
from mmhyperface.fusion.pooling import averaged
from mmhyperface.fusion.rotation import check_points
from mmhyperface.fusion.rules import fusion_config
from mmhyperface.inference.views import CLEAN
from mmhyperface.io.files import check_folder, check_target, write_bytes
from mmhyperface.io.hub import on_hub
from mmhyperface.io.list_columns import Columns
from mmhyperface.io.teacher_cache import TeacherCache
from mmhyperface.models.base import unwrap
from mmhyperface.models.face_recognizer import FaceRecognizer
from mmhyperface.models.recognizer import Recognizer
from mmhyperface.models.storage import load_recognizer, save_recognizer
from mmhyperface.models.teacher import BEATeacher, Models, model_paths
from mmhyperface.parts import build_part
from mmhyperface.people.splitting import MOST_JUDGED, People, hold_out, labelled_people
from mmhyperface.progress import say
from mmhyperface.scoring.scorers import Choice
from mmhyperface.structures.embedding import FaceEmbedding

_POOLED, _FC = dict(type="PooledNeck", batch_norm=True), dict(type="FCNeck")
ARCHITECTURES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = dict(
    mobilefacenet=(dict(type="MobileFaceNet"), dict(type="GDCNeck")),
    edgeface_xxs=(dict(type="FaceEdgeNeXt", size="xx_small"), _POOLED),
    edgeface_xs=(dict(type="FaceEdgeNeXt", size="x_small"), _POOLED),
    edgeface_s=(dict(type="FaceEdgeNeXt", size="small"), _POOLED),
    resnet12=(dict(type="ResNet12"), _FC),
    **{f"iresnet{depth}": (dict(type="IResNet", depth=depth), _FC) for depth in (18, 34, 50)},
)
_FEWEST_IMAGES, _ENOUGH_FROM_NOTHING = 64, 100_000
_HELD_OUT_SHARE, _FEWEST_HELD_OUT = 0.1, 4
_RELATIVE_RATE = 2e-3
"""Adam's steps are as long as the learning rate, so that must follow the size of the weights."""
_SET_BY_FLAGS = dict(
    work_dir="Give --work-dir.",
    data_root="Give --data.",
    load_from="Give that model as --student.",
    resume="The same command goes on where it stopped.",
)


def _anywhere(model: str) -> str:
    """Name a model so that a config finds it from any folder."""
    return model if on_hub(model) else str(Path(model).expanduser().absolute())


def _finished(student: str) -> Recognizer | None:
    if student in ARCHITECTURES:
        return None
    if not (on_hub(student) or Path(student).expanduser().is_file()):
        raise InputError(
            f"There is no student {student}. Give a model's file, or one of "
            f"{', '.join(ARCHITECTURES)}."
        )
    return finished_recognizer(student)


def _recipe(student: str, start: Recognizer | None, dim: int, images: int) -> tuple[str, Any]:
    """Name the shipped config for a student, and what to change in it."""
    if start is not None:
        size = np.median([float(w.detach().std()) for w in start.parameters() if w.ndim > 1])
        settings = {
            "model.student.model_path": _anywhere(student),
            "optim_wrapper.optimizer.lr": float(f"{_RELATIVE_RATE * size:.2g}"),
        }
        return "mmhyperface::bea_kd/bea-kd_finished-student.py", settings
    if images < _ENOUGH_FROM_NOTHING:
        warn(
            f"{images:,} faces are too few to train {student} from nothing: on 7,340, a new "
            "student erred over five times as often as a published one. Give a finished model as "
            f"--student, or {_ENOUGH_FROM_NOTHING:,} faces or more."
        )
    backbone, neck = ARCHITECTURES[student]
    parts = dict(backbone=backbone, neck=dict(neck, out_channels=dim))
    return "mmhyperface::bea_kd/bea-kd_new-student.py", {"model.student": parts}


def _hold_out(people: np.ndarray) -> People:
    """Choose whole people, as far as the teachers can tell them; or else single images."""
    rows = np.arange(len(people))
    enough = people.max() + 1 >= 3 * _FEWEST_HELD_OUT
    found = People("clusters", rows, people).with_mates() if enough else People("views", rows, rows)
    most = min(_HELD_OUT_SHARE * len(people), MOST_JUDGED)
    return found.select(hold_out(found.labels, 1, most, _FEWEST_HELD_OUT))


def _known(model: BEADistiller, seen: Seen | None) -> Known:
    """Give the clean cache its targets for the faces that the teachers were joined on."""
    usual = type(model) is BEADistiller and type(model.teacher) is BEATeacher
    if seen is None or not (usual and model.cache and model.cache.clean):
        return {}
    teacher: Any = model.teacher
    mu, kappa, _ = seen.faces.map(lambda own: own[:, :CLEAN])
    fused = FaceEmbedding(*teacher.apply_rule(mu, kappa * teacher.weights.cpu()))
    mu, kappa, _ = averaged([fused.select(np.s_[:, side]) for side in range(CLEAN)]).map(np.asarray)
    return {index: (mu[row], kappa[row]) for row, index in enumerate(seen.indices.tolist())}


def _train(cfg: Config, seen: Seen | None, held_out: Path | None) -> tuple[str, Any]:
    """Run a config to its end, from wherever it has got to."""
    if latest := jobs.latest_checkpoint(cfg.work_dir):
        say(f"Going on from {latest}.")
    run = Config({**cfg, "quiet": True, "load_from": None, "resume": False})
    with jobs.continued(run, "Distilling") as runner:
        model, loader = unwrap(runner.model), runner.train_dataloader
        fill_cache(model, loader, agreed(_known(model, seen)))
        model.centers = find_centers(model, loader.dataset)
        if people := _hold_out(model.centers.row.cpu().numpy()) if held_out else None:
            write_bytes(held_out, "".join(f"{row}\n" for row in people.rows).encode())  # type: ignore[arg-type]
        runner.train()
    meet()
    return str(jobs.latest_checkpoint(cfg.work_dir)), people


@claims_out
def distil(
    models: Models,
    data: str | Path,
    student: str | Path,
    out: str | Path,
    val: Data | None = None,
    space: str | Path | None = None,
    epochs: int | None = None,
    work_dir: str | Path | None = None,
    amp: bool = False,
    options: Mapping[str, Any] | None = None,
    data_root: str | Path | None = None,
    landmarks: str | Path | None = None,
    skip_damaged: bool = False,
    columns: Columns = None,
    detector: str | Path | None = None,
    fusion: Choice | None = None,
    aligned: bool = False,
) -> dict[str, Any]:
    """Distil models into a student with a κ. Called again, it goes on where it stopped.

    Args:
        models: The teachers, which are joined as by ``ensemble``; or one model, or saved ensemble.
        data: Faces: a folder, a list file or a pack. Labels are not needed.
        student: A finished model to start from, or an architecture's name.
        out: The checkpoint to write.
        val: Labelled faces of other people, to fit the weights on and to judge by.
            Without them, a tenth of ``data`` is held out.
        space: The teacher whose space the student takes. By default a finished student keeps a
            space of its own, and a new one takes that of ``ensemble``.
        epochs: By default, the recipe's: few for a finished student, which would forget.
        work_dir: For the config, the cache and the checkpoints; by default, beside ``out``.
        amp: Train in mixed precision.
        options: Changes to the config, such as ``{"optim_wrapper.optimizer.lr": 1e-4}``. Under
            ``custom_imports``, name the modules of your own parts.
        data_root: Where a list's paths start.
        landmarks: As for ``open_faces``.
        skip_damaged: Leave out unreadable images of ``data``.
        columns: As for ``open_faces``.
        detector: As for ``open_faces``.
        fusion: As for ``ensemble``.
        aligned: As for ``open_faces``.

    Returns:
        The ``config`` that was run; under ``models``, the size, speed and ``eer`` by cosine of the
        teachers, the start and the student, and their ``eer_by_score``. A student that is worse
        than its start, or useless, is an error, and is left in the work folder.
    """
    paths, student = model_paths(models), str(student)
    faces = open_faces(
        data, data_root, True, landmarks, columns, detector, skip_damaged, aligned=aligned
    )
    start = _finished(student)
    check_target(out, "a checkpoint", *paths, student, *faces.files)
    folder = Path(work_dir or Path(out).with_suffix(".work")).expanduser().absolute()
    check_folder(folder, faces.source)
    if len(faces) < _FEWEST_IMAGES:
        raise InputError(
            f"{faces.source} has {len(faces)} images, and distilling needs {_FEWEST_IMAGES}; "
            "thousands are better."
        )
    options = dict(options or {})
    (asked := Config()).merge_from_dict(options)
    if taken := [key for key in _SET_BY_FLAGS if key in asked]:
        raise InputError(f"distil sets {taken[0]} itself. {_SET_BY_FLAGS[taken[0]]}")
    add_imports(asked, [])
    fusion = fusion or jobs.fusion_of(asked)
    teacher = BEATeacher(paths, weights="auto", val=val, space=space, fusion=fusion)
    teacher.to(get_device())
    if start is not None and space is not None and start.space_id != teacher.space_id:
        check_points(len(faces), "faces", start.dim)
    recipe, settings = _recipe(student, start, teacher.dim, len(faces))
    ready = len(paths) == 1 and teacher.has_kappa
    origin = teacher.origin()["members"] if ready and not fusion else teacher.origin()
    cache = folder / f"cache_{work_name(origin, faces)}"
    if not cache.exists():
        TeacherCache(cache).check_room(teacher.dim, len(faces))
    check_members(teacher, faces, len(faces))

    source, is_list = faces.source.absolute(), faces.source.is_file()
    root = Path(data_root or source.parent).expanduser().absolute() if is_list else source
    batch = load_config(recipe).train_dataloader.batch_size
    settings |= {
        "model.teacher": dict(_delete_=True, type="BEATeacher", members=[_anywhere(paths[0])]),
        "model.cache.path": str(cache),
        "data_root": root,
        "train_dataloader.dataset": dict(
            ann_file=str(source) if is_list else None,
            landmarks=landmarks and str(Path(landmarks).absolute()),
            skip_damaged=skip_damaged,
            **({"columns": list(columns)} if columns else {}),
            **({"detector": str(Detector(detector).path.absolute())} if detector else {}),
        ),
        "train_dataloader.batch_size": max(2, min(batch, len(faces) // (4 * get_world_size()))),
        **({"train_dataloader.num_workers": 0} if on_cpu() else {}),
        **({"train_cfg.max_epochs": epochs} if epochs else {}),
    }
    if start is not None and space is not None:
        settings["model.own_space"] = False
    cfg = load_config(recipe, with_amp(settings, amp))
    override(cfg, options)
    if fusion:
        cfg.model.teacher.fusion = fusion_config(fusion)
    seen = None
    if not ready:
        joined, seen = saved_ensemble(teacher, faces, folder)
        cfg.model.teacher.members = [str(joined)]
    stamp = Stamper()(dict(cfg, held_out=not val))
    cfg.work_dir = str(folder / f"run_{stamp}")
    held_out = None if val else cache / "held_out.txt"
    cfg.train_dataloader.sampler.leave_out = held_out and str(held_out)
    if is_main_process():
        text = Config({key: value for key, value in cfg.items() if key != "launcher"}).pretty_text
        write_bytes(folder / "config.py", text.encode())

    checkpoint, people = _train(cfg, seen, held_out)
    if not is_main_process():
        return {}
    teachers = build_part(cfg.model.teacher).to(get_device())
    faces = faces if teacher.val is None else teacher.val
    people = people.among(faces) if teacher.val is None else labelled_people(faces)
    trained, before = load_recognizer(checkpoint), start and load_recognizer(student)
    if isinstance(trained, FaceRecognizer):
        trained.absorb_rotation()
    found, fault = judge_student(trained, before, teachers, faces, people, None if val else seen)
    if fault:
        save_recognizer(kept := folder / "rejected.pth", trained)
        raise InputError(
            f"The student {fault}. So {out} was not written; the student is in {kept}. Give more "
            "faces, or better teachers; start from a finished --student, for few --epochs."
        )
    save_recognizer(out, trained)
    return dict(found, out=str(out), config=str(folder / "config.py"), space_id=trained.space_id)
