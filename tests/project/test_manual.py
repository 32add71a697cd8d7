"""The manual's commands and snippets, run in order on small files with the names that they use."""

import argparse
import glob
import json
import pickle
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import (
    BLOCK,
    KAPPA,
    PAGES,
    ROOT,
    result,
    run,
    tiny_model,
    train,
    weights,
    write_config,
    write_people,
)
from layouts import (
    AUTHORS,
    bin_content,
    drawn_weights,
    lay_out_ijb,
    save_as_arcface_torch,
    write,
    write_scrfd,
)
from processes import forked_script, on_ranks
from references import POINTS, some_faces
from stock import BASES, EXAMPLES, lay_out, tool

from mmhyperface.apis import load_model
from mmhyperface.cli.main import build_parser
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sources.detection import Detector, Found
from mmhyperface.engine.configs import datasets_in, load_config
from mmhyperface.engine.pipeline import Pipeline
from mmhyperface.visualization import drawing

# Lines that take too long here, and what stands in for each.
ELSEWHERE = {
    r"bash tools/|source |.*pip install": "tools/check.sh itself, and test_wheel",
    r"python tools/build_docs": "test_docs",
    r".*quickstart": "test_quickstart",
    r"mmhyperface train configs/finetune": "test_tuning",
    r"tools/slurm_": "test_distributed, under a mock of Slurm",
    r"(mmhyperface (compare|pipeline)|tools/dist_train.sh) configs/": "rehearse",
    r"python benchmarks/": "test_benchmarks, and the test of their arguments below",
}
SHORT = "train_cfg.max_epochs=1", "train_dataloader.batch_size=12", "train_dataloader.num_workers=0"
PLACEHOLDERS = {"CONFIG": "recognizer.py", "CHECKPOINT": "model.pth", "8": "1"}


def bin_file(path):
    images, same = bin_content()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(pickle.dumps(([image.tobytes() for image in images], same)))


def trains(code, *options):
    """Train a snippet of a config on top of a whole one."""
    Path("snippet.py").write_text(f"_base_ = 'recognizer.py'\n{code}")
    flags = ["--cfg-options", *options] if options else []
    return result("train", "snippet.py", *flags)["checkpoint"]


def runs(command, code):
    Path("plan.py").write_text(code)
    return result(command, "plan.py")


def type_in(line):
    words = [PLACEHOLDERS.get(word, word) for word in shlex.split(line, comments=True)]
    words = [found for word in words for found in sorted(glob.glob(word)) or [word]]
    with pytest.MonkeyPatch.context() as patch:
        if words[0] == "PYTHONPATH=.":
            patch.syspath_prepend(Path.cwd())
            words = [*words[1:], *SHORT, "model.head.num_classes=None"]
        if words[0] == "mmhyperface":
            status, out, log = run(*words[1:])
            assert status == 0 and out, f"{line}\n{log[-2000:]}"
        elif words[0] == "cp":
            shutil.copy(*words[1:])
        elif words[:3] == ["mim", "train", "mmpretrain"]:
            tool(Path.cwd(), "train.py", words[3:])
        else:
            forked_script(words[0].removeprefix("tools/"), *words[1:])


# Each prepares its page's files. It is then sent each Python snippet, and checks what it does.


def readme(data, trained):
    save_as_arcface_torch("model.pt", size=32)
    assert (yield) == f"# kappa.py\n{(EXAMPLES / 'kappa.py').read_text()}"  # test_examples runs it.
    write_scrfd("det_10g.onnx", [])
    shutil.copy("my_faces/p00/0.png", "party.jpg")
    whole = Found(np.array([[0, 0, 112, 112]]), POINTS[None], np.ones(1))
    with pytest.MonkeyPatch.context() as patch:  # test_detect has the search itself.
        patch.setattr(Detector, "find", lambda self, photo: whole)
        exec((yield), found := {})
    assert found["face"]["mu"].shape == (load_model("model.pth").dim,)
    yield
    assert load_model("model_kappa.pth").has_kappa


def mmpretrain(data, trained):
    lay_out(Path(), "resnet", write_people(Path("few").absolute(), range(4), 6))
    longer = "train_cfg.update(max_epochs=10)\ndefault_hooks['checkpoint'].update(interval=10)"
    Path("base.py").write_text(f"{BASES['resnet']}{longer}\ntrain_dataloader['batch_size'] = 24")
    exec((yield), found := {})
    assert (found["model"].dim, found["other"].dim) == (64, 128)
    yield
    assert all("kappa" in np.load(f"{name}.npz") for name in ("with_kappa", "student"))
    assert load_model("model.pth").space_id == np.load("student.npz")["space_id"]


def published(data, trained):
    state = drawn_weights(AUTHORS["adaface"]["shapes"])
    torch.save(dict(state_dict=state), "adaface.ckpt")
    Path("output").mkdir()
    save_as_arcface_torch("output/model.pt", size=32)
    result("pairs", shutil.copytree(data / "test", "lfw/images"), "--out", "lfw/pairs.txt")
    result("pack", "my_faces", "--out", "faces_emore")
    yield
    assert load_model("r50_kappa.pth").space_id == load_model("r50.pth").space_id
    assert load_model("adaface.pth").preprocess.channel_order == "bgr"


def kappa(data, trained):
    result("export", trained.first, "--out", "model.onnx")
    shutil.copytree(data / "test/p20", "photos")
    for path in (data / "train").glob("*/[01].png"):
        shutil.copy(path, f"photos/{path.parent.name}_{path.name}")
    yield
    assert len(Path("quality.csv").read_text().splitlines()) == 30
    assert Path("with_kappa.onnx").is_file()


def data_page(data, trained):
    shutil.copytree("my_faces", "data/my_faces")
    settings = runpy.run_path(write(Path("snippet.py"), [[(yield)]]))["dataset"]
    assert settings.pop("type") == "FaceDataset"
    assert FaceDataset(**settings)[0]["inputs"].shape == (3, 112, 112)
    yield
    assert result("inspect", "my_pack")["images"] == 96
    assert len(Path("audit/audit.csv").read_text().splitlines()) == 97


def training(data, trained):
    write_config(Path("kappa.py"), data, tiny_model(kappa_head=KAPPA))
    assert len(weights(trains(f"{(yield)}model = dict(head=head)"))["head.weight"]) == 617_970
    assert "mls/eer" in runs("pipeline", (yield))["models"]["With κ"]["figures"]["test"]
    shutil.copy("recognizer.py", "mine.py")
    result("pairs", shutil.copytree(data / "test", "faces"), "--out", "pairs.txt")
    assert len(runs("compare", (yield))["tests"]["office"]["Mine"]["cosine/eer"]["seeds"]) == 3
    yield
    assert Path("work_dirs/recognizer/epoch_1.pth").is_file()


def gpus(data, trained):
    yield
    assert Path("work_dirs/recognizer/epoch_1.pth").is_file()


def ensembles(data, trained):
    write_people(Path("many/train"), range(30), 4)
    model = tiny_model(head=dict(tiny_model()["head"], num_classes=30), kappa_head=KAPPA)
    for name, epochs in dict(a=2, b=3).items():
        settings = {"model.joint": True, "train_cfg.max_epochs": epochs}
        shutil.copy(train(Path(f"{name}.py"), Path("many"), model, **settings), f"{name}.pth")
    Path("work_dirs/first").mkdir(parents=True)
    shutil.copy(trained.first, "work_dirs/first/epoch_20.pth")
    assert load_model(trains((yield))).space_id == load_model(trained.first).space_id
    small = "model.student.preprocess.size=32", "model.student.neck.type=FCNeck"
    small += ("model.student.neck.out_channels=16",)
    student = trains(f"{(yield)}model['_delete_'] = True", *small)
    assert load_model(student).space_id == load_model("a.pth").space_id
    Path("snippet.py").rename("distil.py")
    Path("cached.py").write_text(f"_base_ = 'distil.py'\n{(yield)}")
    result("train", "cached.py", "--cfg-options", *small)
    yield
    assert len(list(Path("work_dirs/teacher_cache").glob("view3_*.npy"))) == 3
    assert load_model("small.pth").space_id != load_model("both.pth").space_id


def evaluating(data, trained):
    for name in ("lfw.bin", "data/lfw.bin", "data/cfp_fp.bin"):
        bin_file(name)
    for folder in (Path(), Path("data/IJBC")):
        lay_out_ijb(folder, some_faces(None, 10, 5))
    result("embed", "model.pth", "my_faces", "--out", "ijba.npz")
    rows = [(2 * p + n % 2, p, f"p{p:02}/{n}.png", n) for p in range(12) for n in range(4)]
    write(Path("IJB-A/split1/verify_metadata_1.csv"), rows, ",")
    pairs = [(2 * a, 2 * b + 1) for a in range(12) for b in range(12)]
    write(Path("IJB-A/split1/verify_comparisons_1.csv"), pairs, ",")
    for name, folder, listing in (
        ("facescrub", data / "test", "facescrub_features_list.json"),
        ("megaface", data / "train", "megaface_features_list.json_1000000_1"),
    ):
        result("embed", "model.pth", folder, "--out", f"{name}.npz")
        paths = [path.relative_to(folder).as_posix() for path in sorted(folder.glob("*/*"))]
        Path(listing).write_text(json.dumps(dict(path=paths)))
        Path(f"{name}_noises.txt").write_text(paths[0])
    shutil.copytree(trained.student.parent, "work_dirs/run")
    result("pairs", shutil.copytree("my_faces", "data/my_faces"), "--out", "pairs.txt")
    folder = Path(trains((yield))).parent
    assert "own/cosine" in next(folder.glob("*/val_*.json")).read_text()
    assert list(folder.glob("*/vis_data/events.out.tfevents.*"))
    yield
    assert Path("report/figures/losses.png").is_file() and list(Path("features").rglob("*.bin"))


def confidence(data, trained):
    shutil.rmtree("my_faces")  # Sampling each face's uncertainty takes a while.
    shutil.copytree(data / "test", "my_faces")
    shutil.copytree(data / "test/p20", "things")
    write(Path("groups.csv"), [(f"p{n}", "ab"[n % 2]) for n in range(20, 25)], ",")
    yield
    assert len(Path("uncertainty.csv").read_text().splitlines()) > 25
    assert len(list(Path("curves").glob("*.png"))) == 4


def exporting(data, trained):
    yield
    spaces = {load_model(name).space_id for name in ("student.onnx", "small.onnx", "published.pth")}
    assert spaces == {load_model("student.pth").space_id}


def galleries(data, trained):
    result("embed", "a.pth", data / "test", "--out", "stored.npz")
    result("gallery", "enrol", "a.pth", "staff.gallery", data / "test")
    write_people(Path("new_photos"), range(20, 25), 6)
    write_people(Path("new_photos"), range(30, 130), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmhyperface.cli.gallery._TOLERANCE", 1)  # These tiny models differ much.
        yield
    people = [result("gallery", "list", f"{n}.gallery")["people"] for n in ("imported", "moved")]
    assert people[0] == people[1] and len(people[0]) == 5


def libraries(data, trained):
    write_scrfd("det_10g.onnx", [(0, 0, 600)])
    shutil.copytree(data / "test", "photos")
    yield
    assert len(Path("people.csv").read_text().splitlines()) == 26 and Path("people.html").is_file()
    assert result("gallery", "list", "family.gallery")["people"]


def extending(data, trained):
    for _ in range(2):
        code = yield
        Path(code.split()[1]).write_text(code)  # Its first line names it.
    yield
    last = "work_dirs/my_config/epoch_1.pth"
    assert type(load_model(last).backbone).__name__ == "MyBackbone"
    assert "StricterWhenLong" in str(torch.load(last)["mmhyperface"]["model"]["head"])


SCRIPTS = {
    "README.md": readme,
    "docs/data.md": data_page,
    "docs/mmpretrain.md": mmpretrain,
    **{
        f"docs/{page.__name__}.md": page
        for page in (
            gpus,
            published,
            kappa,
            training,
            ensembles,
            evaluating,
            confidence,
            galleries,
            libraries,
            exporting,
        )
    },
    "docs/extending.md": extending,
}


def commands(code):
    return code.replace("\\\n", "").splitlines()


def rehearse(line):
    """Take a command that runs for hours up to its first step, which test_configs takes."""
    program, *words = shlex.split(line, comments=True)
    if program == "tools/dist_train.sh":
        assert f"_{words.pop(1)}xb" in words[0], "the recipe is for another number of processes"
        words.insert(0, "train")
    args = build_parser().parse_args(words)
    if words[0] == "train":
        configs = [load_config(ROOT / args.config, args.cfg_options)]
    else:
        configs = Pipeline(ROOT / args.config, "out", args.cfg_options).read()[0].values()
    roots = {next(datasets_in(cfg))["data_root"] for cfg in configs}
    assert roots == {args.cfg_options["data_root"]}


CODE = {page.relative_to(ROOT).as_posix(): BLOCK.findall(page.read_text("utf-8")) for page in PAGES}
LINES = {
    line
    for blocks in CODE.values()
    for kind, code in blocks
    for line in (commands(code) if kind == "bash" else ())
}
LONG_COMMANDS = {
    line
    for line in LINES
    if next((by for start, by in ELSEWHERE.items() if re.match(start, line)), "") == "rehearse"
}


@pytest.mark.slow
@pytest.mark.parametrize("line", sorted(LONG_COMMANDS))
def test_a_command_that_takes_hours_starts_as_written(line):
    rehearse(line)


class Parsed(Exception):
    """Stops a script once it has accepted its arguments."""


def parse_only(lines):
    def parse(parser, *_):
        unknown = parser.parse_known_args()[1]
        assert not unknown, sys.argv
        raise Parsed

    sys.path.insert(0, str(ROOT / "benchmarks"))
    for line in lines:
        sys.argv = shlex.split(line, comments=True)[1:]
        with mock.patch.object(argparse.ArgumentParser, "parse_args", parse), pytest.raises(Parsed):
            runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")


@pytest.mark.slow
def test_the_benchmarks_take_the_arguments_that_the_manual_gives_them():
    lines = sorted(line for line in LINES if line.startswith("python benchmarks/"))
    assert lines
    on_ranks(1, parse_only, lines)


def test_no_page_has_code_that_no_test_reaches():
    for name in CODE.keys() - SCRIPTS.keys() - {"docs/deploying.md"}:  # test_tutorial runs that.
        lines = {line for kind, code in CODE[name] if kind for line in commands(code)}
        left = [line for line in lines if not any(re.match(start, line) for start in ELSEWHERE)]
        assert not left, f"give {name} a script"


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_page_runs_as_written(name, data, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = (data / "test/p20/0.png").read_bytes()
    monkeypatch.setattr(drawing, "render", lambda figure: image)  # test_report renders them.
    Path("configs").symlink_to(ROOT / "configs")
    shutil.copytree(data / "train", "my_faces")
    write_config(Path("recognizer.py"), data, work_dir="work_dirs/recognizer")
    models = dict(zip("abc", [*trained.members, trained.student], strict=True))
    for stem, path in dict(models, model=trained.student, student=trained.student).items():
        shutil.copy(path, f"{stem}.pth")
    next(page := SCRIPTS[name](data, trained))
    ran = []
    for kind, code in CODE[name]:
        if kind == "python":
            page.send(code)
            ran.append(code)
        for line in commands(code) if kind == "bash" else ():
            if not any(re.match(pattern, line) for pattern in ELSEWHERE):
                type_in(line)
                ran.append(line)
    assert ran and next(page, "done") == "done"
