import shutil

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    Payload,
    random_images,
    refusal,
    result,
    tiny_distiller,
    tiny_model,
    train,
    weights,
)

from mmhyperface.errors import InputError
from mmhyperface.models import FaceRecognizer, PlainNet
from mmhyperface.models.storage import load_recognizer, save_recognizer


def test_a_student_embeds_with_its_teachers_deleted(trained, data, tmp_path):
    members = [shutil.copy(path, tmp_path / f"{n}.pth") for n, path in enumerate(trained.members)]
    student = train(tmp_path / "c.py", data, tiny_distiller(members))
    for member in members:
        member.unlink()
    assert {key.split(".")[0] for key in weights(student)} == {"backbone", "neck", "kappa_head"}
    assert result("embed", student, data / "test", "--out", tmp_path / "e.npz")["images"] == 25
    assert np.load(tmp_path / "e.npz")["kappa"].shape == (25,)
    assert "mls/eer" in result("test", tmp_path / "c.py", student)


@pytest.mark.parametrize(
    "backbone",
    [
        dict(type=PlainNet, channels=[4], strides=[4]),
        dict(type="ResNet12", stem_channels=4, base_channels=4, norm_cfg=dict(type="BN")),
        dict(type="mmpretrain.MobileNetV2", widen_factor=0.25, init_cfg=dict(type="Pretrained")),
        dict(_scope_="mmpretrain", type="ConvNeXt", arch="atto", norm_cfg=dict(type="LN2d")),
    ],
)
def test_a_record_rebuilds_its_model(backbone, tmp_path):
    model = FaceRecognizer(backbone, preprocess=dict(size=32, channel_order="bgr")).eval()
    save_recognizer(tmp_path / "m.pth", model)
    copy = load_recognizer(tmp_path / "m.pth")
    assert torch.equal(copy(random_images(2)).mu, model(random_images(2)).mu)
    assert copy.space_id == model.space_id


def test_a_checkpoint_runs_no_code(trained, data, tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "bad.pth"

    def saved(change):
        checkpoint = torch.load(trained.first, weights_only=True)
        change(checkpoint)
        torch.save(checkpoint, path)
        return path

    with pytest.raises(InputError, match="was not opened"):
        load_recognizer(saved(lambda c: c.update(extra=Payload(marker))))
    for backbone in (
        dict(type="os.mkdir", path=str(marker)),
        dict(type="mmpretrain.HuggingFaceClassifier"),
        dict(type="ResNet12", norm_cfg=dict(type="os.mkdir")),
        dict(tiny_model()["backbone"], init_cfg=dict(checkpoint="other.pth")),
        dict(tiny_model()["backbone"], _scope_="os"),
    ):
        with pytest.raises(InputError, match=r"not a registered model part|was not opened"):
            load_recognizer(
                saved(lambda c, b=backbone: c["mmhyperface"]["model"].update(backbone=b))
            )
    saved(lambda c: c["meta"].update(config=f"x = __import__('os').mkdir({str(marker)!r})"))
    train(tmp_path / "c.py", data, None, "--resume", path, **{"train_cfg.max_epochs": 11})
    assert not marker.exists()


@pytest.mark.parametrize("key", ["names", "mu", "flip", "format_version", "gallery", "people"])
def test_an_npz_runs_no_code(tmp_path, key):
    marker, path = tmp_path / "ran", tmp_path / "bad.npz"
    gallery = key in ("gallery", "people")
    arrays = dict(
        np.load(ROOT / "tests/released/stored/1" / ("people.gallery" if gallery else "faces.npz"))
    )
    np.savez(path, **{**arrays, key: np.full(arrays[key].shape, Payload(marker))})
    if gallery:
        assert "bad.npz" in refusal("gallery", "list", path)
    else:
        first, *rest = arrays["names"]
        lines = (f"{first} {rest[n % len(rest)]} {n % 2}\n" for n in range(20))
        (tmp_path / "pairs.txt").write_text("".join(lines))
        assert "bad.npz" in refusal("score", path, "--pairs", tmp_path / "pairs.txt")
    assert not marker.exists()
    assert np.load(path, allow_pickle=True)[key] is not None and marker.exists()


def test_unreadable_checkpoints_are_named(trained, data, tmp_path):
    def message():
        return refusal("embed", tmp_path / "m.pth", data / "test", "--out", tmp_path / "e.npz")

    (tmp_path / "m.pth").write_bytes(trained.first.read_bytes()[:9000])
    assert "m.pth is cut short" in message()
    torch.save(weights(trained.first), tmp_path / "m.pth")
    assert "m.pth was not written by mmhyperface" in message()
    checkpoint = torch.load(trained.first, weights_only=True)
    del checkpoint["state_dict"]["neck.fc.bias"]
    torch.save(checkpoint, tmp_path / "m.pth")
    assert "neck.fc.bias is missing" in message()
    checkpoint["mmhyperface"]["format_version"] += 1
    torch.save(checkpoint, tmp_path / "m.pth")
    assert "Upgrade mmhyperface" in message()
    assert not (tmp_path / "e.npz").exists()
