import io
import pickle
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result
from PIL import Image
from references import POINTS, save

from mmhyperface.apis import FaceInferencer, embed, load_model
from mmhyperface.datasets.sources import detection
from mmhyperface.datasets.sources.photos import Photos
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.registry import INFERENCERS

FACE = draw_face(1, 0) // 2 + np.arange(112, dtype=np.uint8)[:, None]  # No longer symmetric.
GREY = FACE[..., 0]


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def saved_forms():
    """Files, each with the pixels that it should give and how near."""
    rgb, grey = Image.fromarray(FACE), Image.fromarray(GREY)
    exif, clear, palette = Image.Exif(), rgb.convert("RGBA"), rgb.quantize()
    exif[274] = 6
    clear.putalpha(100)
    as_grey, turned = GREY[..., None], rgb.rotate(90)
    exact = dict(quality=100, subsampling=0, lossless=True)
    for kind in ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF"):
        options, near = exact if kind in ("JPEG", "WEBP") else {}, 4 * (kind == "JPEG")
        yield encoded(rgb, kind, **options), FACE, near
        yield encoded(grey, kind, **options), as_grey, near
        if kind not in ("BMP", "PPM"):
            yield encoded(turned, kind, exif=exif, **options), FACE, near
        if kind in ("PNG", "WEBP", "TIFF"):
            yield encoded(clear, kind, **options), FACE, 0
        if kind in ("PNG", "BMP", "TIFF"):
            yield encoded(palette, kind), np.asarray(palette.convert("RGB")), 0
        if kind in ("JPEG", "TIFF"):
            yield encoded(rgb.convert("CMYK"), kind, **options), FACE, near
        if kind in ("PNG", "PPM", "TIFF"):
            wide = GREY.astype(np.int32 if kind == "PPM" else np.uint16) * 257
            yield encoded(Image.fromarray(wide), kind), as_grey, 0
            yield (
                cv2.imencode(f".{kind}", FACE[..., ::-1].astype(np.uint16) * 257)[1].tobytes(),
                FACE,
                0,
            )
    yield encoded(grey.convert("LA"), "PNG"), as_grey, 0
    yield encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"), as_grey, 0
    yield b"P5 112 112 1023\n" + (GREY / 255 * 1023).round().astype(">u2").tobytes(), as_grey, 0


def test_every_kind_of_image_comes_out_right():
    forms = list(saved_forms())
    forms += [(Image.open(io.BytesIO(data)), *rest) for data, *rest in forms]
    forms += [
        (FACE / 255, FACE, 0),
        (FACE.astype(np.float32), FACE, 0),
        (FACE.astype(np.uint16) * 257, FACE, 0),
        (np.dstack([FACE, GREY]), FACE, 0),
        (GREY.astype(int), GREY[..., None], 0),
    ]
    photos = Photos([image for image, *_ in forms])
    for index, (_, wanted, near) in enumerate(forms):
        assert photos.read(index).shape == FACE.shape, photos.name(index)
        assert np.abs(photos.read(index).astype(int) - wanted).max() <= near, photos.name(index)


def test_a_face_is_the_same_by_every_route(trained, tmp_path):
    path = tmp_path / "faces/Ada/0.jpg"
    save(path, FACE)
    (tmp_path / "upload").write_bytes(data := path.read_bytes())
    (tmp_path / "x.bin").write_bytes(pickle.dumps(([data, data], [True])))
    (tmp_path / "list.txt").write_text("faces/Ada/0.jpg Ada\n")
    result("pack", tmp_path / "faces", "--out", tmp_path / "pack")
    pixels, sets = (
        cv2.imread(str(path)),
        [tmp_path / n for n in ("faces", "list.txt", "pack", "x.bin")],
    )
    inferencer = INFERENCERS.build(dict(type="FaceInferencer", model=trained.members))
    others = [str(path), tmp_path / "upload", data, Image.open(path), pixels[None, ..., ::-1]]
    faces = inferencer([*sets, *others], batch_size=3)
    faces += FaceInferencer(trained.members, "cpu", channel_order="bgr")(pixels)
    assert len(faces) == 11 and len({face["digest"] for face in faces}) == 1
    assert [face["person"] for face in faces[:4]] == ["Ada", "Ada", "0", None]
    wanted = embed(load_model(trained.members), tmp_path / "faces")
    for face in faces:
        assert np.allclose(face["mu"], wanted["mu"][0], atol=1e-5)
        assert face["kappa"] == pytest.approx(wanted["kappa"][0], rel=1e-5)


def test_bad_images_are_named_and_the_rest_are_kept(trained, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encoded(Image.fromarray(FACE), "JPEG")[:900])
    inputs = [
        FACE,
        tmp_path / "cut.jpg",
        tmp_path / "gone.png",
        FACE / 127.5 - 1,
        FACE[:, :56],
        FACE,
    ]
    inferencer = FaceInferencer(trained.student)
    with pytest.warns(InputWarning) as caught:
        faces = inferencer(inputs, batch_size=2)
    assert [face["mu"] is None for face in faces] == [False, True, True, True, True, False]
    for warning, words in zip(
        caught,
        ["cut.jpg is damaged", "gone.png", "input 3: its pixels", "input 4 is 56×112"],
        strict=True,
    ):
        assert words in str(warning.message)
    assert "cut.jpg" in faces[1]["error"] and np.allclose(faces[0]["mu"], faces[5]["mu"], atol=1e-6)
    assert inferencer([]) == []
    (tmp_path / "x.heic").write_bytes(b"\0\0\0 ftypheic\xff")
    with pytest.warns(InputWarning):
        video, cut, heic = inferencer([tmp_path / "clip.MP4", tmp_path])
    assert "x.heic: HEIC" in heic["error"] and cut["name"] == str(tmp_path / "cut.jpg")
    assert "clip.MP4 is a video" in video["error"]
    with pytest.raises(InputError, match="A Tensor is no image"):
        inferencer(torch.zeros(3, 112, 112))


def test_alignment_matches_insightfaces_crops(face_data, trained, tmp_path):
    raw = face_data / "raw"
    assert (
        result("crop", raw / "photos", "--landmarks", raw / "landmarks.txt", "--out", tmp_path)[
            "crops"
        ]
        == 10
    )
    for path in (raw / "crops").iterdir():
        difference = cv2.absdiff(cv2.imread(str(path)), cv2.imread(str(tmp_path / path.name)))
        assert difference.mean() < 0.2 and difference.max() <= 6  # OpenCV's versions round apart.
    inferencer = FaceInferencer(trained.student)
    aligned = inferencer(sorted((raw / "photos").iterdir()), landmarks=raw / "landmarks.txt")
    assert [face["digest"] for face in aligned] == [face["digest"] for face in inferencer(tmp_path)]


def test_faults_of_landmarks_are_named(trained, tmp_path):
    for name in "ab":
        save(tmp_path / f"photos/{name}.png", np.pad(FACE, [(30, 30), (30, 30), (0, 0)]))
    path, line = tmp_path / "points.csv", ",".join(map(str, (POINTS + 30).ravel()))
    crossed = ",".join(map(str, (POINTS[[0, 1, 2, 4, 3]] + 30).ravel()))
    command = (
        "embed",
        trained.student,
        tmp_path / "photos",
        "--landmarks",
        path,
        "--out",
        tmp_path / "e.npz",
    )
    for text, fault in [
        (f"a.jpg,{line}\n", "b.png has no landmarks"),
        (f"Ada/a.png,{line}\nb.png,{line}\n", "a.png has no landmarks"),
        (f"a.png,{line}\nb.png,{crossed}\n", "for b.png: the landmarks"),
        (f"name,x1\na.png,{line}\nb.png,1,2\n", "line 3: cannot read"),
        (f"a.png,{line}\nb.png{',0.5' * 10}\n", "for b.png: the landmarks"),
        (f"a.png,{line}\na.png{',5' * 10}\n", "line 2: a.png had other numbers"),
    ]:
        path.write_text(text)
        assert fault in refusal(*command)
    path.write_text(f"photos/a.png,{line},0.9\nother/b.png,{line}\n")
    assert result(*command, "--skip-damaged")["skipped"] == 1


def test_a_photo_is_never_padded_unless_it_is_said_to_be_aligned(calibrated, tmp_path):
    for number in range(2):
        save(tmp_path / f"photos/Ada/{number}.png", draw_face(1, number)[:, 8:104])
    model, photos, gallery = calibrated.model, tmp_path / "photos", tmp_path / "g"
    assert "is 96×112" in refusal("calibrate", model, photos, "--out", tmp_path / "c.pth")
    for command in [
        ("verify", model, photos / "Ada/0.png", photos / "Ada/1.png"),
        ("embed", model, photos, "--out", tmp_path / "e.npz"),
        ("pack", photos, "--out", tmp_path / "pack"),
    ]:
        assert "0.png is 96×112, and no 112×112 crop" in refusal(*command)
        result(*command, "--aligned")
    assert "is 96×112" in refusal("gallery", "enrol", model, gallery, photos)
    result("gallery", "enrol", model, gallery, tmp_path / "pack")
    search = "gallery", "search", model, gallery, photos
    assert [bool(own["matches"]) for own in result(*search)["photos"]] == [False, False]
    assert all(own["matches"] for own in result(*search, "--aligned")["photos"])


def test_a_detector_that_cannot_be_had_is_explained(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    (tmp_path / "junk.onnx").write_text("junk")
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=offline))
    for source, fault in [
        ("yunet", "Cannot fetch"),
        (tmp_path, "There is no"),
        (tmp_path / "junk.onnx", "cannot load"),
    ]:
        with pytest.raises(InputError, match=fault):
            detection.Detector(source)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_is_chosen_and_agrees_with_the_cpu(trained):
    (fast,), (slow,) = (FaceInferencer(trained.student, device)(FACE) for device in (None, "cpu"))
    assert FaceInferencer(trained.student).model.device.type == "cuda"
    assert np.allclose(fast["mu"], slow["mu"], atol=5e-3)
