"""From an unaligned photo to every face in it."""

import cv2
import numpy as np
import onnx.parser
import pytest
from helpers import draw_face, refusal, result
from layouts import write_scrfd
from references import POINTS, save

from mmhyperface.apis import FaceInferencer
from mmhyperface.datasets.sources.landmarks import read_landmarks
from mmhyperface.io.images import decode_image


@pytest.fixture
def party(tmp_path):
    """A photo of twice the detector's size, with a small face and a large one."""
    photo = np.zeros((900, 1280, 3), np.uint8)
    photo[100:212, 60:172] = draw_face(1, 0)
    photo[300:524, 700:924] = draw_face(2, 0).repeat(2, 0).repeat(2, 1)
    save(tmp_path / "photos/party.png", photo)
    return tmp_path / "photos/party.png"


@pytest.mark.parametrize("levels", [3, 5])
def test_every_face_comes_with_its_place_and_its_embedding(trained, party, tmp_path, levels):
    write_scrfd(tmp_path / "det_10g.onnx", [(30, 50, 56), (350, 150, 112), (600, 600, 30)], levels)
    large, small, outside = (model := FaceInferencer(trained.student, detector=tmp_path)).detect(
        party
    )
    assert np.allclose([large["box"], small["box"]], [[700, 300, 924, 524], [60, 100, 172, 212]])
    assert np.allclose(small["landmarks"], POINTS + np.array([60, 100]), atol=1e-3)
    for face, crop in zip((small, large), model([draw_face(1, 0), draw_face(2, 0)]), strict=True):
        assert face["mu"] @ crop["mu"] > 0.999 and face["score"] == pytest.approx(0.9)
        assert face["kappa"] == pytest.approx(crop["kappa"], rel=0.01)
    assert outside["mu"] is None and "mark no face" in outside["error"]
    listed = result("detect", trained.student, party, "--detector", tmp_path)["faces"]
    assert listed[0]["mu"] == large["mu"].tolist() and len(listed) == 3


def test_no_face_is_an_empty_answer_and_another_model_is_no_detector(trained, party):
    command = "detect", trained.student, party, "--detector"
    assert result(*command, write_scrfd(party.with_name("d.onnx"), [])) == dict(faces=[])
    graph = "g (float[n, 3, 112, 112] x) => (float[n, 37632] y) { y = Flatten(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, other := party.with_name("other.onnx"))
    assert "no detector that is known" in refusal(*command, other)


def test_the_sheet_shows_the_crops_and_stays_out_of_the_data(party, tmp_path):
    detector = write_scrfd(tmp_path / "d.onnx", [(30, 50, 56)])
    command = "crop", party.parent, "--detector", detector, "--out", tmp_path / "crops", "--sheet"
    assert "would count as a face" in refusal(*command, tmp_path / "crops/sheet.png")
    sheet = cv2.imread(result(*command, tmp_path / "sheet.png")["sheet"])
    assert np.array_equal(sheet[10:122, 10:122], cv2.imread(str(tmp_path / "crops/party.png")))


@pytest.mark.parametrize("name", ["scrfd_500m_kps.onnx", "face_detection_yunet_2023mar.onnx"])
def test_real_detectors_find_the_published_landmarks_of_two_people(trained, face_data, name):
    paths = sorted((face_data / "raw/photos").rglob("*.jpg"))[:2]
    names = [path.relative_to(face_data / "raw/photos").as_posix() for path in paths]
    wanted = read_landmarks(face_data / "raw/landmarks.txt", names).reshape(2, 5, 2)
    wanted[1, :, 0] += 250
    both = np.hstack([decode_image(path.read_bytes()) for path in paths])
    faces = FaceInferencer(trained.student, detector=face_data / "weights" / name).detect(both)
    for points in wanted:
        face = min(faces, key=lambda face: np.abs(face["landmarks"] - points).mean())
        assert np.linalg.norm(face["landmarks"] - points, axis=1).mean() < 9  # Of eyes 40 apart.
        assert (face["box"][:2] < points).all() and (points < face["box"][2:]).all()
