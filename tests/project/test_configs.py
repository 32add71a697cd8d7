import re
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ROOT, result

from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.models import FaceRecognizer
from mmhyperface.models.base import recognizer_of
from mmhyperface.models.storage import save_recognizer

CONFIGS = sorted(ROOT.glob("configs/[!_]*/*.py"))
PIPELINES = [path for path in CONFIGS if path.name.startswith("pipeline")]
COMPARISON = ROOT / "configs/baselines/pipeline_comparison.py"
NARROW = {
    "IResNet": dict(width=4),
    "MobileFaceNet": dict(width=8, hidden_width=8),
    "mmpretrain.ResNet": dict(stem_channels=4, base_channels=4),
    "ResNet12": dict(stem_channels=4, base_channels=4),
}
# Fine-tuning needs more people than the pack has, so test_tuning runs it.
RUNS = [path for path in CONFIGS if path not in PIPELINES and path.parent.name != "finetune"]


@pytest.fixture(scope="module")
def pack(data, tmp_path_factory):
    return result("pack", data / "test", "--out", tmp_path_factory.mktemp("pack"))["out"]


def stand_in(path, parts):
    """An untrained checkpoint in place of an earlier stage's."""
    model = FaceRecognizer(**{key: parts.get(key) for key in ("backbone", "neck", "preprocess")})
    model.set_classifier({"head.weight": torch.randn(5, model.dim)})
    save_recognizer(path, model)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.stem)
def test_every_config_takes_a_real_step_on_a_pack(pack, tmp_path, path):
    options = {
        "work_dir": str(tmp_path),
        "quiet": True,
        "train_dataloader": dict(batch_size=4, num_workers=0, pin_memory=False),
        "train_dataloader.sampler.epoch_size": 4,
        "train_cfg.max_epochs": 8,
        "default_hooks.checkpoint": None,
        # The stand-ins are untrained, so their centres mean nothing.
        "default_hooks.recognizer.min_center_rank": 0,
        **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
    }
    cfg = load_config(path, options)
    # Few images: the checks before the first step run the network on all of them.
    keys = Path(pack).with_suffix(".idx").read_text().splitlines(keepends=True)
    (tmp_path / "few.idx").write_text("".join([*keys[:25:6], keys[1]]))
    (tmp_path / "few.rec").symlink_to(pack)
    cfg.train_dataloader.dataset.update(data_root=str(tmp_path), ann_file="few.rec")
    parts = cfg.model.get("student", cfg.model)
    if "model_path" in parts:
        parts = load_config(path.with_name("bea-kd_new-student.py")).model.student
        cfg.model.student.model_path = stand_in(tmp_path / "finished.pth", parts)
    # One runs at its full width, as does the finished student: a narrow stand-in collapses.
    if path.stem not in ("arcface_r24_8xb128-20e_ms1mv2", "bea-kd_finished-student"):
        parts.backbone.update(NARROW.get(parts.backbone.type, {}))
    if "teacher" in cfg.model:
        # The baselines' settings depend on how many teachers there are.
        count = len(cfg.model.teacher.members) if "method" in cfg.model else 1
        cfg.model.teacher.members = [stand_in(tmp_path / "start.pth", parts)] * count
        if cfg.model.get("cache"):
            cfg.model.cache.path = str(tmp_path / "cache")
    else:
        parts.head.num_classes = 5
        if cfg.load_from:
            cfg.load_from = stand_in(tmp_path / "start.pth", parts)
        if parts.head.get("centers_from"):
            parts.head.centers_from = stand_in(tmp_path / "start.pth", parts)
    if parts.get("kappa_head", {}).get("type") == "RvMFHead":
        parts.kappa_head.channels = 16  # In full it has up to 393 M weights.

    runner = build_trainer(cfg)
    model, before = recognizer_of(runner.model), []
    trained = [p for p in model.parameters() if p.requires_grad][-1]
    run_iter = runner.train_loop.run_iter

    def one_step(*args):
        before.append(trained.detach().clone())
        run_iter(*args)
        runner.train_loop.stop_training = True

    runner.train_loop.run_iter = one_step
    runner.train()
    assert runner.iter == 1 and trained.isfinite().all() and not torch.equal(trained, before[0])
    (tmp_path / "start.pth").unlink(missing_ok=True)


def test_the_comparison_gives_every_student_the_same_network_data_and_steps():
    comparison = Pipeline(COMPARISON, "out")
    stages, settings = comparison.read()[0], set()
    students = [name for name in stages if re.search(r"_\d$", name)]
    for cfg in map(stages.get, students):
        backbone = cfg.model.get("student", cfg.model).backbone
        settings.add(repr([backbone, cfg.train_dataloader, cfg.train_cfg, cfg.optim_wrapper]))
        assert cfg.model.get("cache", dict(views=30))["views"] == cfg.train_cfg.max_epochs
    assert len(students) == 21 and len(settings) == 1
    methods = {cfg.model.method.type for cfg in stages.values() if "method" in cfg.model}
    assert len(methods) == 8 and len(comparison.plan["rows"]["BEA-KD"]) == 3


@pytest.mark.parametrize(
    "path", [path for path in PIPELINES if path != COMPARISON], ids=lambda path: path.stem
)
def test_every_pipeline_names_real_configs_and_earlier_stages(path):
    stages, rows = Pipeline(path, "out").read()
    teachers = [cfg.model.teacher.members for cfg in stages.values() if "teacher" in cfg.model]
    assert teachers and all(
        len(members) >= 3 and members[0] == "out/member1.pth" for members in teachers
    )
    assert teachers[0] in [members for _, members, _ in rows]


@pytest.mark.parametrize("folder", sorted({path.parent for path in CONFIGS}), ids=lambda p: p.name)
def test_readme_and_metafile_list_the_folders_configs_alike(folder):
    models = yaml.safe_load((folder / "metafile.yml").read_text())["Models"]
    listed = {ROOT / model["Config"]: model["Metadata"]["Trained"] for model in models}
    assert set(listed) == set(folder.glob("*.py")) - set(PIPELINES)
    rows = re.findall(r"^\| \[\S+\]\((\S+\.py)\) (.*)$", (folder / "README.md").read_text(), re.M)
    trained = {folder / name: "not trained" not in rest for name, rest in rows}
    assert set(trained) == set(folder.glob("*.py")) and listed.items() <= trained.items()
    index = yaml.safe_load((ROOT / "mmhyperface/.mim/model-index.yml").read_text())
    assert f"configs/{folder.name}/metafile.yml" in index["Import"]


def test_the_data_folders_move_by_one_option_each():
    name = "mmhyperface::arcface/arcface_r24_8xb128-20e_ms1mv2.py"
    cfg = load_config(name, dict(data_root="pack", test_root="lfw"))
    roots = [cfg[f"{split}_dataloader"].dataset.data_root for split in ("train", "test")]
    assert (*roots, cfg.test_evaluator.pairs) == ("pack", "lfw", "lfw/pairs.txt")
