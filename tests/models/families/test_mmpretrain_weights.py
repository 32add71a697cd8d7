"""mmpretrain's checkpoints, wherever a model is taken."""

import numpy as np
import pytest
import torch
from helpers import (
    Payload,
    random_images,
    refusal,
    result,
    tiny_distiller,
    train,
    write_config,
    write_people,
)
from stock import stock_features, tool
from torch.nn.functional import cosine_similarity

from mmhyperface.apis import embed, load_model
from mmhyperface.io.checkpoints import read_tensors


@pytest.fixture
def folder(stock_runs):
    return stock_runs("resnet")


def resaved(folder, path, **meta):
    state = read_tensors(folder / "base.pth")["state_dict"]
    torch.save(dict(state_dict=state, meta=meta) if meta else state, path)
    return path


def test_a_converted_checkpoint_embeds_as_mmpretrain_does(folder, data, tmp_path):
    done = result("convert", folder / "base.pth", "--out", tmp_path / "m.pth")
    assert (done["dim"], done["classes"]) == (32, 12)
    found = embed(model := load_model(done["out"]), data / "test", flip=False)
    files = [data / "test" / name for name in found["names"]]
    wanted = stock_features(folder / "base.py", folder / "base.pth", files)
    assert cosine_similarity(torch.from_numpy(found["mu"]), wanted).min() > 0.999
    assert model.identity() == load_model(folder / "base.pth").identity()


def test_published_weights_without_a_config_take_one(folder, tmp_path):
    bare, out = resaved(folder, tmp_path / "bare.pth"), tmp_path / "m.pth"
    assert "--config" in refusal("convert", bare, "--out", out)
    result("convert", bare, "--config", folder / "base.py", "--out", out)
    assert load_model(out).identity() == load_model(folder / "base.pth").identity()


def test_nothing_in_a_checkpoint_is_run(folder, tmp_path):
    mark, out = tmp_path / "ran", tmp_path / "m.pth"
    text, call = (
        read_tensors(folder / "base.pth")["meta"]["cfg"],
        f"__import__('os').mkdir('{mark}')",
    )
    result("convert", resaved(folder, tmp_path / "a.pth", cfg=f"{call}\n{text}"), "--out", out)
    for meta, message in (
        (dict(cfg=f"model = dict(type={call})"), "never run"),
        (dict(cfg=text.replace("type='ResNet'", f"type='os.mkdir', path='{mark}'")), "os.mkdir"),
        (dict(cfg=text, extra=Payload(mark)), "b.pth"),
    ):
        assert message in refusal(
            "convert", resaved(folder, tmp_path / "b.pth", **meta), "--out", out
        )
    assert not mark.exists()


@pytest.mark.slow
def test_it_teaches_one_of_our_students_beside_a_member_of_another_space(folder, data, tmp_path):
    members, neck = [folder / "a.pth", folder / "b.pth"], dict(type="FCNeck", out_channels=32)
    model = tiny_distiller(members, neck=neck)
    assert "mmhyperface align" in refusal("train", write_config(tmp_path / "s.py", data, model))
    model["teacher"]["align"] = True
    student = train(tmp_path / "s.py", data, model, **{"train_cfg.max_epochs": 12})
    own, first = (embed(load_model(path), data / "train")["mu"] for path in (student, members[0]))
    assert (own * first).sum(axis=1).mean() > 0.65


@pytest.mark.slow
def test_a_stock_student_takes_the_size_of_our_teachers(folder, trained, data, tmp_path):
    members = f"model.teacher.members=[{','.join(map(str, trained.members))}]"
    tool(folder, "train.py", ["distil.py", "--work-dir", tmp_path, "--cfg-options", members])
    student = load_model(tmp_path / "epoch_4.pth")
    assert (student.dim, student.space_id) == (16, load_model(trained.first).space_id)


@pytest.mark.slow
def test_it_is_tested_given_a_kappa_aligned_and_exported(folder, data, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.chdir(folder)
    assert result("test", "base.py", "base.pth", "--work-dir", tmp_path)["accuracy/top1"] > 30
    faces = write_people(tmp_path / "faces", range(30), 4)
    fitted, aligned, graph = (tmp_path / name for name in ("k.pth", "aligned.pth", "m.onnx"))
    result("fit-kappa", "b.pth", faces, "--out", fitted, "--estimate-centers")
    result("align", fitted, "--to", "a.pth", "--data", faces, "--out", aligned)
    result("export", aligned, "--out", graph)
    model, images = load_model(aligned), random_images(3)
    assert model.has_kappa and model.space_id == load_model("a.pth").space_id
    session = onnxruntime.InferenceSession(graph)
    mu = session.run(None, {session.get_inputs()[0].name: (images / 127.5 - 1).numpy()})[0]
    np.testing.assert_allclose(mu, model(images).mu.detach(), atol=1e-4)
