"""Work that is cut off, and disks that fill up."""

import contextlib
import resource
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    KAPPA,
    draw_face,
    refusal,
    result,
    run,
    tiny_distiller,
    tiny_model,
    train,
    weights,
    write_config,
)
from PIL import Image

from mmhyperface.apis import embedding, load_model
from mmhyperface.datasets.sources import face_set
from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.opening import open_faces


@contextlib.contextmanager
def files_no_larger_than(size):
    """Writes then fail part-way, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def decoded(monkeypatch):
    """The images that are read. Once there are ``decoded.most``, the work is interrupted."""
    log, read = type("Log", (list,), dict(most=np.inf))(), FaceSet.crop

    def logged(self, index):
        if len(log) >= log.most:
            raise KeyboardInterrupt
        log.append(index)
        return read(self, index)

    monkeypatch.setattr(FaceSet, "crop", logged)
    monkeypatch.setattr(embedding, "_ROWS_A_PART", 20)
    return log


@pytest.mark.parametrize("changed", [None, "image", "model"])
def test_embedding_goes_on_from_its_finished_parts_unless_they_are_outdated(
    changed, trained, data, tmp_path, decoded
):
    faces = shutil.copytree(data / "train", tmp_path / "faces")
    model = shutil.copy(trained.student, tmp_path / "model.pth")
    command = "embed", model, faces, "--batch-size", 5, "--out"
    decoded.most = 70
    assert run(*command, tmp_path / "out/e.npz")[0] == 130
    assert not (tmp_path / "out/e.npz").exists()
    if changed == "image":
        Image.fromarray(draw_face(0, 99)).save(faces / "p00/0.png")
    elif changed:
        shutil.copy(trained.members[0], model)
    decoded.clear()
    decoded.most = np.inf
    result(*command, tmp_path / "out/e.npz")
    assert decoded == list(range(0 if changed else 60, 96))
    result(*command, tmp_path / "whole.npz")
    np.testing.assert_equal(*(dict(np.load(tmp_path / n)) for n in ("out/e.npz", "whole.npz")))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["e.npz"]


def test_a_full_disk_loses_no_embeddings(trained, data, tmp_path, decoded):
    command = "embed", trained.student, data / "train", "--out", tmp_path / "e.npz"
    (tmp_path / "e.npz").write_bytes(b"earlier")
    with files_no_larger_than(6000):
        assert f"Cannot write {tmp_path / 'e.npz'}" in refusal(*command)
    assert (tmp_path / "e.npz").read_bytes() == b"earlier" and len(decoded) == 96
    assert result(*command)["images"] == 96 == len(decoded)


def test_a_full_disk_keeps_the_last_checkpoint_and_a_cut_pointer_still_finds_it(data, tmp_path):
    settings = {"model.neck.out_channels": 256}
    whole = train(tmp_path / "whole.py", data, **settings, **{"train_cfg.max_epochs": 2})
    first = train(tmp_path / "c.py", data, **settings)
    command = "train", tmp_path / "c.py", "--resume", "--cfg-options", "train_cfg.max_epochs=2"
    with files_no_larger_than(first.stat().st_size // 2):
        status, _, log = run(*command)
    assert status == 1 and "epoch_2.pth: File too large. Finished" in log and "Traceback" not in log
    assert [path.name for path in first.parent.glob("*epoch*")] == ["epoch_1.pth"]
    (first.parent / "last_checkpoint").write_text("")
    _, _, log = run(*command)
    assert f"Load checkpoint from {first}" in log
    torch.testing.assert_close(
        weights(first.parent / "epoch_2.pth"), weights(whole), rtol=0, atol=0
    )


@pytest.fixture
def large(data, tmp_path, monkeypatch):
    """A folder and a list of which only the first and the last image are compared in full."""
    monkeypatch.setattr(face_set, "CHECKED_ON_OPENING", 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    faces = shutil.copytree(data / "train", tmp_path / "large/train")
    lines = (f"train/p{p:02}/{n}.png {p}\n" for p in range(12) for n in range(8))
    (faces.parent / "list.txt").write_text("".join(lines))
    return faces.parent


def test_a_label_beyond_the_sample_is_noticed_and_another_spelling_is_no_change(large):
    before, first = (listed := large / "list.txt").read_text(), open_faces(listed).digest
    listed.write_bytes(before.replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig"))
    assert open_faces(listed).digest == first
    listed.write_text(before.replace("p05/3.png 5", "p05/3.png 6"))
    assert open_faces(listed).digest != first


@pytest.mark.slow
def test_a_pipeline_fills_a_new_cache_for_another_image_or_teacher(large, trained, tmp_path):
    teacher = shutil.copy(trained.members[0], tmp_path / "teacher.pth")
    write_config(tmp_path / "c.py", large, tiny_distiller([teacher]))
    options = {"model.cache": dict(path="@/cache", views=1)}
    (tmp_path / "plan.py").write_text(f"stages = dict(s=dict(config='c.py', options={options}))")
    command = "pipeline", tmp_path / "plan.py", "--work-dir"
    result(*command, tmp_path / "a")
    assert "finished earlier" in run(*command, tmp_path / "a")[2]
    for source, target in [
        (large / "train/p00/0.png", large / "train/p05/4.png"),
        (trained.members[1], teacher),
    ]:
        shutil.copy(source, target)
        status, _, log = run(*command, tmp_path / "a")
        assert status == 0 and "its teacher cache is outdated" in log
    result(*command, tmp_path / "b")
    torch.testing.assert_close(*(weights(tmp_path / f"{n}/s.pth") for n in "ab"), rtol=0, atol=0)


def test_a_pipeline_that_tempers_on_a_large_set(large, data, tmp_path):
    write_config(tmp_path / "c.py", data, tiny_model(kappa_head=KAPPA, joint=True))
    people = dict(type="FaceDataset", data_root=str(large / "train"))
    (tmp_path / "plan.py").write_text(f"stages = dict(s=dict(config='c.py'))\ntempering = {people}")
    command = "pipeline", tmp_path / "plan.py", "--work-dir", tmp_path / "out"
    result(*command)
    assert "finished earlier" in run(*command)[2]
    before = load_model(tmp_path / "out/s.pth").scorer.tempering
    Image.fromarray(draw_face(0, 99) // 9).save(large / "train/p05/4.png")
    result(*command)
    assert load_model(tmp_path / "out/s.pth").scorer.tempering != before
