import shutil
from unittest.mock import Mock

import pytest
import torch
from helpers import (
    KAPPA,
    refusal,
    result,
    run,
    tiny_distiller,
    tiny_model,
    train,
    weights,
    write_config,
)
from mmengine.config import Config, config as config_module
from yapf.yapflib.yapf_api import FormatCode

from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.models.storage import load_recognizer

HOOKED = dict(custom_hooks=[dict(type="EnsembleHook")])


def space(path):
    return load_recognizer(path).space_id


def test_every_stage_learns_to_tell_unseen_people_apart(trained, data, tmp_path):
    config = write_config(tmp_path / "c.py", data)
    assert "mls/eer" not in result("test", config, trained.first)
    for models in ([trained.members[0]], trained.members, [trained.student]):
        figures = result("test", config, *models)
        assert max(figures["cosine/eer"], figures["mls/eer"]) < 0.25


def test_the_space_is_passed_on_only_where_it_is_kept(trained, data, tmp_path):
    assert (
        len({space(p) for p in (trained.first, trained.second, *trained.members, trained.student)})
        == 1
    )
    assert torch.equal(
        weights(trained.first)["head.weight"], weights(trained.second)["head.weight"]
    )
    start = dict(load_from=str(trained.first))
    assert space(train(tmp_path / "tuned.py", data, **start)) != space(trained.first)
    joint = tiny_model(kappa_head=KAPPA, joint=True, head=dict(tiny_model()["head"], frozen=True))
    assert space(train(tmp_path / "joint.py", data, joint, **start)) == space(trained.first)


def test_fitting_kappa_leaves_the_recogniser_exactly_as_it_was(trained):
    before, after = weights(trained.first), weights(trained.members[0])
    assert all(torch.equal(before[key], after[key]) for key in before)


def test_distilling_leaves_the_teachers_as_they_were(trained, data, tmp_path):
    model = tiny_distiller(trained.members, head=dict(type="MarginHead", num_classes=None))
    runner = build_trainer(load_config(write_config(tmp_path / "c.py", data, model, **HOOKED)))
    runner.train()
    for member, path in zip(runner.model.teacher.members, trained.members, strict=True):
        stored = weights(path)
        assert any("running_mean" in key for key in member.state_dict())
        assert all(torch.equal(v.cpu(), stored[k]) for k, v in member.state_dict().items())
    assert torch.equal(runner.model.student.head.weight.cpu(), stored["head.weight"])
    assert runner.message_hub.get_scalar("train/loss_margin").current() > 0
    report = runner.message_hub.get_info("ensemble")
    assert 1 < report["degrees"][0][1] < 75 and sum(report["kappa_shares"]) == pytest.approx(1)


@pytest.mark.slow
def test_a_changed_teacher_stops_a_resume(trained, data, tmp_path):
    members = [shutil.copy(path, tmp_path / f"{n}.pth") for n, path in enumerate(trained.members)]
    train(tmp_path / "c.py", data, tiny_distiller(members), **HOOKED)
    shutil.copy(trained.student, members[1])
    message = refusal("train", tmp_path / "c.py", "--resume")
    assert "teachers have changed" in message and "1.pth)" in message


def test_identical_members_get_a_warning(trained, data, tmp_path):
    config = write_config(tmp_path / "c.py", data, tiny_distiller([trained.student] * 2), **HOOKED)
    status, _, log = run("train", config)
    assert status == 0 and "identical members" in log


@pytest.mark.slow
def test_bad_teachers_stop_the_run_before_its_first_step(trained, data, tmp_path):
    def message(*members, **student):
        config = write_config(tmp_path / "c.py", data, tiny_distiller(members, **student), **HOOKED)
        return refusal("train", config)

    good = trained.members[0]
    stranger = train(tmp_path / "s.py", data, tiny_model(kappa_head=KAPPA, joint=True))
    assert "lives in space" in (text := message(good, stranger)) and "centers_from" in text
    assert "no checkpoint gone.pth" in (text := message(good, "gone.pth")) and "first run" in text
    assert "out_channels to 16" in message(good, neck=dict(type="FCNeck", out_channels=8))
    # The same space by name, but turned.
    turned = torch.load(good, weights_only=True)
    turned["state_dict"]["neck.features.weight"] *= -1
    torch.save(turned, tmp_path / "turned.pth")
    assert "not aligned" in message(good, tmp_path / "turned.pth")
    assert not list((tmp_path / "c").glob("*.pth"))


@pytest.mark.slow
def test_bad_setups_stop_the_run_before_its_first_step(trained, data, tmp_path):
    def message(model=None, **settings):
        return refusal("train", write_config(tmp_path / "c.py", data, model, **settings))

    start, frozen = dict(load_from=str(trained.first)), tiny_model(kappa_head=KAPPA)
    text = message(**{"model.head.num_classes": 11})
    assert "p11/0.png: label 11 is out of range" in text and "num_classes to 12" in text
    assert "Set load_from" in message(frozen)
    assert "no checkpoint gone.pth" in message(load_from="gone.pth")
    assert "does not fit" in message(frozen, **start, **{"model.backbone.channels": [8, 8]})
    assert "preprocess=" in message(frozen, **start, **{"model.preprocess.std": 128})
    shared = {"model.head.centers_from": str(trained.first), "model.head.num_classes": 14}
    assert "centres for 12 people" in message(**shared)
    assert "PlanNet is not in the" in message(**{"model.backbone.type": "PlanNet"})
    assert "keyword argument 'm4'" in message(**{"model.head.m4": 0.5})
    assert "For ArcFace's number set m2" in message(**{"model.head.margin": 0.5})
    assert "batch_size" in message(**{"train_dataloader.batch_size": 97})
    assert "data_root=DIR" in message(**{"train_dataloader.dataset.data_root": "nowhere"})


def test_a_damaged_image_in_a_worker_gives_one_message(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "data/train/p03/2.png").write_text("not an image")
    config = write_config(
        tmp_path / "c.py", tmp_path / "data", **{"train_dataloader.num_workers": 1}
    )
    message = refusal("train", config)
    assert "p03/2.png is damaged" in message and message.count("\n") == 1
    status, _, log = run(
        "train", config, "--cfg-options", "train_dataloader.dataset.skip_damaged=True"
    )
    assert status == 0 and "Skipped 1 damaged images" in log


def test_a_pair_list_is_scored_and_checked_before_training(trained, data, tmp_path):
    pairs = [f"p2{p}/0.png p2{q}/1.png {int(p == q)}\n" for p in range(5) for q in range(5)]
    (tmp_path / "pairs.txt").write_text("".join(pairs))
    config = write_config(
        tmp_path / "c.py", data, **{"test_evaluator.pairs": str(tmp_path / "pairs.txt")}
    )
    figures = result("test", config, trained.student)
    assert figures["mls/accuracy"] > 0.7 and "mls/tar@far=1e-02" not in figures
    (tmp_path / "pairs.txt").write_text("p20/0.png p99/0.png 0")
    cfg = load_config(config)
    cfg.update(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator, val_cfg={})
    cfg.dump(str(config))
    assert "line 1: p99/0.png is not among" in refusal("train", config)
    assert result("train", config, "--no-validate")


def test_a_run_formats_its_config_once_and_again_if_it_changes(data, tmp_path, monkeypatch):
    cfg = load_config(write_config(tmp_path / "c.py", data, **{"train_cfg.max_epochs": 2}))
    monkeypatch.setattr(config_module, "FormatCode", yapf := Mock(wraps=FormatCode))
    (runner := build_trainer(cfg)).train()
    assert yapf.call_count == 1
    assert (tmp_path / "c/c.py").read_text() == Config(runner.cfg.to_dict()).pretty_text
    runner.cfg.train_cfg.max_epochs = 77
    assert "max_epochs=77" in runner.cfg.pretty_text
