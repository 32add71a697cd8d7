"""The scripts that our figures come from, on drawn faces that are laid out as the real ones are."""

import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from itertools import combinations, product
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import KAPPA, ROOT, draw_face, result, tiny_distiller, write_config
from layouts import write
from sklearn.metrics import roc_curve

from mmhyperface.apis import calibrate, embed, load_model
from mmhyperface.evaluation import paired
from mmhyperface.evaluation.stats.summary import verify_pairs

pytestmark = pytest.mark.slow

CFP = dict(fit=range(1, 5), val=range(5, 11), test=range(11, 21))
FAR = 0.01


def save(folder, name, person, number):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    face = draw_face(person, number)
    if folder.name == "fiw":  # Less noise, so that a tiny model finds these people without labels.
        face = np.mean([face, *[draw_face(person, 99)] * 2], axis=0).astype(np.uint8)
    cv2.imwrite(str(folder / name), face[..., ::-1])
    return name


def write_people(folder, people, images):
    return [
        (save(folder, f"images/P{p}/P{p}_{n + 1:04}.jpg", p, n), label)
        for label, p in enumerate(people)
        for n in range(images)
    ]


def write_cfp(folder):
    for person, n in product(range(1, 21), range(14)):
        view = "frontal" if n < 10 else "profile"
        save(folder, f"Data/Images/{person:03}/{view}/{n:02}.jpg", 500 + person, n)
    for view, n in dict(frontal=0, profile=10).items():
        rows = [(p, f"../Data/Images/{p:03}/{view}/{n:02}.jpg") for p in range(1, 21)]
        write(folder / f"Protocol/Pair_list_{view[0].upper()}.txt", rows)
    for fold in range(1, 11):
        for kind, step in dict(same=0, diff=1).items():
            rows = [(p, (p + step - 1) % 20 + 1) for p in (fold, fold + 10)]
            write(folder / f"Protocol/Split/FP/{fold:02}/{kind}.txt", rows, ",")


@pytest.fixture(scope="module")
def sets(once):
    def build(folder):
        write_cfp(folder / "cfp")
        for name, people, images in [
            ("lfw/train", range(100, 124), 4),
            ("lfw/test", range(130, 160), 4),
            ("fiw/own", range(200, 240), 4),
            ("fiw/test", range(240, 255), 4),
        ]:
            rows = write_people((folder / name).parent, people, images)
            write(folder / f"{name}.txt", rows)
        lines = (folder / "lfw/train.txt").read_text().splitlines()
        (folder / "lfw/train_no_cfp.txt").write_text("\n".join(lines[:32]))
        return folder

    return once("benchmark_sets", build)


@pytest.fixture(scope="module")
def script():
    """Run a script in this process with some of its constants shrunk; return what it prints."""

    def run(name, *args, **constants):
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out := io.StringIO()):
            patch.setattr("cfp_split.PEOPLE", CFP)
            for key, value in constants.items():
                patch.setattr(import_module(name), key, value)
            patch.setattr(sys, "argv", [name, *map(str, args)])
            import_module(name).main()
        print(out.getvalue())  # For the report of a failure.
        return out.getvalue()

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        yield run


def row(text, title):
    """The numbers after a title, in the first line that starts with it."""
    line = re.search(rf"^\|? *{re.escape(title)}(?:  |:| *\|)(.*)", text, re.M)[1]
    return [float(number) for number in re.findall(r"[0-9]+\.?[0-9]*", line)]


def eer_and_tar(model, faces):
    """By scikit-learn, of all pairs' cosines without the mirror."""
    found = embed(load_model(model), faces, flip=False)
    first, second = np.triu_indices(len(found["mu"]), 1)
    same = found["people"][first] == found["people"][second]
    cosines = (found["mu"] @ found["mu"].T)[first, second]
    far, tar, _ = roc_curve(same, cosines, drop_intermediate=False)
    return [100 * np.interp(1, far + tar, far), 100 * tar[far <= FAR].max()]


def test_every_script_has_a_test():
    """A test here starts with the script's name; a file of other benchmarks' tests names it."""
    others = [*ROOT.glob("tests/**/test_*_benchmark*.py")]
    named = set(re.findall(r"\w+", "".join(path.read_text("utf-8") for path in others)))
    for path in ROOT.glob("benchmarks/*.py"):
        if '__name__ == "__main__"' in path.read_text("utf-8"):
            here = any(name.startswith(f"test_{path.stem}_") for name in globals())
            assert here or path.stem in named, f"{path.name} has no test"


@pytest.fixture(scope="module")
def scored(script, sets, trained, once):
    def with_labels(model, faces, *rest):
        """The script must hide the labels, but this model is too weak to calibrate without them."""
        assert (faces.labels < 0).all() and len(faces) == 160
        return calibrate(model, sets / "fiw/own.txt", *rest)

    def build(out):
        att = [(f"s{p}/{n}", draw_face(p, n)) for p in range(6) for n in range(4)]
        small = dict(CFP_IMAGES=70, FAR=FAR, EPOCHS=1, CHANNELS=4, read_att_faces=lambda: att)
        text = script("scores", trained.first, sets, "--out", out, calibrate=with_labels, **small)
        return SimpleNamespace(out=out, text=text)

    return once("benchmark_scores", build)


def test_scores_gives_scikit_learns_figures_for_the_cosine(scored, sets, trained):
    for title, listed in {"LFW": "lfw/test.txt", "family photos": "fiw/test.txt"}.items():
        found = row(scored.text, title)
        assert found[:2] == pytest.approx(eer_and_tar(trained.first, sets / listed), abs=0.06)
        assert len(found) == 10 and max(found[::2]) < 40  # Every score is far better than chance.
    assert row(scored.text, "CFP, night")[0] > row(scored.text, "CFP")[0]
    assert row(scored.text, "Family photos, after calibrate")[0] < 40


def test_picture_draws_every_set_of_that_table(script, scored, tmp_path):
    drawn, draw = [], import_module("picture").draw
    flags = "--run", "tiny", scored.out, "--out", tmp_path / "errors.png"
    script("picture", *flags, FAR=FAR, draw=lambda runs: drawn.append(draw(runs)) or drawn[0])
    panel = drawn[0].axes[0]
    assert (tmp_path / "errors.png").is_file() and len(panel.get_yticklabels()) == 9
    place = [label.get_text() for label in panel.get_yticklabels()].index("LFW")
    missed = [bars[place].get_width() for bars in panel.containers]
    assert missed == pytest.approx([100 - row(scored.text, "LFW")[n] for n in (1, 9)], abs=0.06)


def test_confidences_leave_the_cosines_eer_as_it_is(script, sets, trained, monkeypatch):
    monkeypatch.setattr(paired, "RESAMPLES", 3)
    monkeypatch.setattr(
        paired, "verify_pairs", lambda own, how: verify_pairs(own, how._replace(resamples=3))
    )
    text = script("confidences", trained.first, sets, SEEDS=1, EPOCHS=1, CHANNELS=4)
    wanted = eer_and_tar(trained.first, sets / "lfw/test.txt")[0]
    for method in ("κ", "κ, conv head", "PFE-v", "PFE-G", "norm"):
        assert row(text, method)[:2] == pytest.approx([1, wanted], abs=0.06)
        assert text.count(f"| {method} |") == 4


def test_quality_starts_at_the_error_of_frontal_against_profile(script, sets, trained):
    small = dict(SEEDS=1, FMR=FAR, FROQ_IMAGES=6, FROQ_DRAWN=5)
    text = script("quality", trained.first, sets, "--people", "val", **small)
    found = embed(load_model(trained.first), sets / "cfp/Data/Images", flip=False)
    mu = found["mu"].reshape(20, 14, -1)[4:10]
    table = np.einsum("pid,qjd->pqij", mu[:, :10], mu[:, 10:])
    mates, strangers = table[np.eye(6, dtype=bool)], np.sort(table[~np.eye(6, dtype=bool)], None)
    missed = 100 * (mates <= strangers[::-1][int(FAR * len(strangers))]).mean()
    assert row(text, "starting error")[0] == pytest.approx(missed, abs=0.5)
    for title in ("κ, no labels", "κ, labels", "CR-FIQA's target, labels", "FROQ", "norm"):
        assert len(areas := row(text, title)) == 2 and all(0.5 < area < 1.5 for area in areas)


def test_pooling_rules_agree_on_one_image_and_gain_from_more(script, sets, trained):
    one, more = (script("pooling", trained.student, sets, DRAWS=2, LARGEST=n) for n in (1, 7))
    rules = "MLS, raw κ summed and then tempered", "MLS, tempered κ summed"
    assert row(one, rules[0]) == row(one, rules[1]) and row(more, rules[0]) != row(more, rules[1])
    assert row(more, "cosine, mean")[0] < row(one, "cosine, mean")[0] / 2


def test_sets_hold_single_frames_to_the_far_and_find_more_with_more(script, sets, trained):
    text = script("sets", trained.student, sets, PEOPLE=5, FAR=FAR)
    assert row(text, "1")[0] == pytest.approx(100 * FAR, abs=0.1)
    assert row(text, "10")[2] > row(text, "1")[2] and text.count("Three frames") == 2


def test_grouping_counts_pairs_and_faces_as_a_loop_does(script):
    truth, found = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([5, 5, 6, 6, 6, -1, -1])
    groups = [5, 5, 6, 6, 6, 7, 8]
    pairs = [(truth[a] == truth[b], groups[a] == groups[b]) for a, b in combinations(range(7), 2)]
    pairwise = 2 * sum(map(all, pairs)) / np.sum(pairs)
    same, together = truth[:, None] == truth, np.equal.outer(groups, groups)
    shares = [((same & together).sum(1) / own.sum(1)).mean() for own in (same, together)]
    wanted = 100 * pairwise, 200 * np.prod(shares) / sum(shares)
    assert import_module("grouping").f_scores(truth, found) == pytest.approx(wanted)


def test_grouping_sorts_drawn_and_generated_faces(script, sets, trained):
    text = script("grouping", trained.student, "--data", sets)
    assert min(*row(text, "group"), *row(text, "HDBSCAN")) > 70 and len(row(text, "DBSCAN")) == 2

    def start(command, cwd):
        """Run the command here, and give the script a process that has nothing left to do."""
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(cwd)
            result(*command[3:])
        return subprocess.Popen(["true"])

    here = dict(subprocess=SimpleNamespace(Popen=start))
    here["ProcessPoolExecutor"] = lambda *_: ThreadPoolExecutor()
    text = script("grouping", trained.student, "--faces", 200, **here)
    assert min(row(text, "pairwise / BCubed F")) > 10


def test_cleaning_finds_the_copies_that_it_plants(script, sets, trained):
    text = script("cleaning", trained.student, sets, _PEOPLE_A_KIND=2, _WRONG_LABELS=4, _COPIES=8)
    planted, _, _, recall = row(text, "copy")
    assert planted == 8 and recall >= 75
    for reason, count in dict(wrong_label=4, two_people=2, two_labels=2, in_test_set=2).items():
        assert row(text, reason)[0] == count and len(row(text, reason)) == 4


def test_real_faces_finds_the_enrolled_and_the_swapped_labels(script, sets, trained, tmp_path):
    write_people(tmp_path / "lfw", range(3), 25)
    write_people(tmp_path / "lfw", range(1000, 1240), 1)
    text = script("real_faces", trained.student, tmp_path, "gallery")
    fpir, strangers, found, mates = row(text, "3 templates of 20")
    assert (strangers, mates) == (120, 15) and fpir < 6 and found > 50
    assert row(script("real_faces", trained.student, sets, "audit"), "by disagreement")[0] > 0.8


def test_distillation_lays_out_and_compares_methods(script, sets, trained, tmp_path):
    script("distillation", "lay-out", sets, "--out", tmp_path)
    assert [len([*(tmp_path / name).iterdir()]) for name in ("flat", "both")] == [88, 248]
    student = dict(type="FinishedRecognizer", model_path=str(trained.student), kappa_head=KAPPA)
    model = dict(
        tiny_distiller(trained.members[:1]), student=student, loss=dict(type="DirectionLoss")
    )
    settings = {
        "model.cache": dict(path=str(tmp_path / "cache"), clean=True),
        "train_dataloader.dataset": dict(data_root=str(tmp_path / "flat")),
        "train_dataloader.sampler.type": "UnsureSampler",
        "train_cfg.max_epochs": 1,
    }
    config = write_config(tmp_path / "c.py", sets, model, **settings)
    flags = "--out", tmp_path, "--config", config, "--methods", "mse", "--seeds", 1
    text = script("distillation", "compare", sets, trained.student, *flags)
    first, second = (float(own) for own in re.findall(r"CFP mixed cosine ([0-9.]+)", text))
    family = float(re.search(r"family cosine ([0-9.]+)", text)[1])
    assert family == pytest.approx(eer_and_tar(trained.student, sets / "fiw/test.txt")[0], abs=0.3)
    assert second != first and text.splitlines()[-1].count(" to ") == 6


def test_before_training_stops_at_the_first_step(script, sets, trained):
    flags = "--data", sets / "lfw/train.txt", "--student", trained.student
    assert row(script("before_training", trained.members[0], *flags), ROOT.name)[0] > 0
