"""From an unaligned photo to every face in it."""

import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import onnx.parser
import pytest
from helpers import draw_face, refusal, result
from layouts import write_scrfd
from references import POINTS, save

from mmhyperface.apis import FaceInferencer, Gallery
from mmhyperface.datasets.sources.detection import FILE, Detector
from mmhyperface.datasets.sources.landmarks import align_face, read_landmarks
from mmhyperface.datasets.sources.scrfd import Scrfd
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.io.images import decode_image


class Squares:
    """Stands in for YuNet, with its faults. A face is a bright square, whose top is white.

    It sees only some sizes and nothing sideways, and takes a face that is upside down for upright.
    """

    def setInputSize(self, size):
        assert max(size) <= 1280

    def detect(self, image):
        rows, bright = [], (image[..., 0] > 30).view(np.uint8)
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(bright)[2][1:]:
            ends = image[[y + height // 16, y + height - 1 - height // 16], x + width // 2]
            top, bottom = ends.min(axis=1) > 220
            if 15 <= width <= 250 and 0.7 < width / height < 1.4 and (top or bottom):
                points = (POINTS + 0.5) * [width, height] / 112 + [x, y] - 0.5
                rows.append([x - 0.5, y - 0.5, width, height, *points.ravel(), 0.85 + top / 10])
        return 1, np.array(rows) if rows else None


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "FaceDetectorYN", SimpleNamespace(create=lambda *_: Squares()))
    (tmp_path / FILE).touch()
    return tmp_path / FILE


def square(person):
    face = draw_face(person, 0).clip(60, 200)
    face[:16] = 255
    return face


def scene(height, width, *faces):
    """A black photo with person ``n`` at the ``n``-th ``(x, y, size)``."""
    photo = np.zeros((height, width, 3), np.uint8)
    for person, (x, y, size) in enumerate(faces):
        photo[y : y + size, x : x + size] = cv2.resize(square(person), (size, size))
    return photo


ALONE, PARTY = scene(300, 400, (150, 40, 224)), scene(300, 400, (150, 40, 224), (10, 100, 112))


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(
    ("shape", "faces"),
    [
        ((1200, 1200), [(150, 20, 1000), (10, 1100, 60)]),
        ((200, 6500), [(2130, 20, 150), (4300, 9, 90), (6440, 130, 50)]),
    ],
    ids=["a close-up and its bystander", "faces where tiles meet"],
)
def test_every_face_is_found_once_and_upright(squares, shape, faces, turns):
    photo = np.ascontiguousarray(np.rot90(scene(*shape, *faces), turns))
    found = Detector(squares).find(photo)
    assert np.allclose(found.boxes[:, 2] - found.boxes[:, 0], np.array(faces)[:, 2], rtol=0.05)
    for person, points in enumerate(found.points):
        difference = cv2.absdiff(align_face(photo, points), square(person))
        assert np.median(difference) < 4  # Another person's is about 40.


def test_small_faces_and_someone_lying_down_are_not_hidden_by_an_easier_face(squares):
    assert len(Detector(squares).find(scene(200, 1600, (9, 9, 60), (900, 9, 24))).boxes) == 2
    photo = scene(500, 700, (20, 20, 400), (500, 20, 100))
    photo[20:420, 20:420] = np.rot90(photo[20:420, 20:420]).copy()
    assert len(Detector(squares).find(photo).boxes) == 2


@pytest.mark.parametrize(("levels", "order"), [(3, 1), (3, -1), (5, -1)])
def test_scrfd_is_read_whatever_the_order_of_its_outputs(tmp_path, levels, order):
    network = Scrfd(write_scrfd(tmp_path / "d.onnx", [(350, 150, 112)], levels, order))
    points = (POINTS + np.array([350, 150])).ravel()
    wanted = [[350, 150, 462, 262, *points, score] for score in (0.9, 0.7)]
    assert network.side == 640 and np.allclose(network(ALONE), wanted, atol=1e-3)


def test_no_face_is_an_empty_answer_and_another_model_is_no_detector(trained, tmp_path):
    save(photo := tmp_path / "a.png", ALONE)
    command = "detect", trained.student, photo, "--detector"
    assert result(*command, write_scrfd(tmp_path / "d.onnx", [])) == dict(faces=[])
    graph = "g (float[n, 3, 112, 112] x) => (float[n, 37632] y) { y = Flatten(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, other := tmp_path / "other.onnx")
    assert "no detector that is known" in refusal(*command, other)


def test_found_faces_are_input_and_a_broken_file_loses_none(calibrated, squares, tmp_path):
    save(tmp_path / "photos/Ada/party.png", PARTY)
    (broken := tmp_path / "photos/Ada/broken.jpg").write_text("junk")
    model = FaceInferencer(calibrated.model, detector=squares, channel_order="bgr")
    with pytest.warns(InputWarning, match="broken.jpg is damaged"):
        unread, large, small = model.detect(tmp_path / "photos")
    assert unread["box"] is None and "damaged" in unread["error"]
    assert np.allclose(small["landmarks"], POINTS + np.array([10, 100]), atol=2)
    assert large["faces"] == 2 and large["person"] is None  # Either could be Ada.
    for face, again in zip((large, small), model([large, small]), strict=True):
        assert np.allclose(face["mu"], again["mu"], atol=1e-5) and again["name"] == "Ada/party.png"
    assert model.verify(large, square(0)[..., ::-1])["cosine"] > 0.99
    gallery = Gallery(tmp_path / "g", model)
    with pytest.raises(InputError, match="are not one person"):
        gallery.enrol([large, small], "Ada")
    gallery.enrol_embeddings(["Ada"], [large["mu"]], [large["kappa_raw"]])
    cosines = [own["matches"][0]["cosine"] for own in gallery.search([large, small])]
    assert cosines[0] > 0.999 > cosines[1]
    answers = gallery.search(tmp_path / "photos/Ada/party.png")
    assert np.allclose([own["box"] for own in answers], [large["box"], small["box"]])
    assert [own["matches"][0]["cosine"] for own in answers] == pytest.approx(cosines, abs=1e-4)
    with pytest.raises(InputError, match="is damaged"):
        model.detect(broken)
    listed = result("detect", calibrated.model, tmp_path / "photos", "--detector", squares)["faces"]
    assert listed[1]["mu"] == large["mu"].tolist() and len(listed) == 3


def test_a_photo_of_no_face_or_several_stands_for_nobody(calibrated, squares, tmp_path):
    photos, flags, model = tmp_path / "photos", ("--detector", squares), calibrated.model
    for name, photo in dict(none=0 * ALONE, one=ALONE, two=PARTY).items():
        save(photos / f"Ada/{name}.png", photo)
    done = result("crop", photos, *flags, "--out", tmp_path / "crops")
    assert (list(done["failed"]), done["several_faces"]) == (["Ada/none.png"], {"Ada/two.png": 2})
    assert [path.name for path in (tmp_path / "crops/Ada").iterdir()] == ["one.png"]
    assert [own["faces"] for own in result("quality", model, photos, *flags)["photos"]] == [0, 1, 2]
    for name, reason in dict(none="No face was found", two="shows 2 faces").items():
        found = result("verify", model, photos / "Ada/one.png", photos / f"Ada/{name}.png", *flags)
        assert found["decision"] == "unsure" and reason in found["reason"]
    assert result("embed", model, photos, *flags, "--out", tmp_path / "e.npz")["skipped"] == 2
    assert result("pack", photos, *flags, "--out", tmp_path / "pack")["skipped"] == 2
    (photos / "Ada/one.png").unlink()
    assert "shows 2 faces" in refusal("gallery", "enrol", model, tmp_path / "g", photos, *flags)


def test_the_crops_are_private_and_follow_their_photos(squares, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "crops"
    for name in ("Ada/1", "Ada/2", "Bob/1"):
        save(photos / f"{name}.png", ALONE)
    command = "crop", photos, "--detector", squares, "--out", out

    def modes():
        result(*command)
        return {str(own.relative_to(out)): own.stat().st_mode & 0o777 for own in out.rglob("*")}

    assert set(modes().values()) == {0o600, 0o700} and out.stat().st_mode & 0o777 == 0o700
    (out / "Ada/1.png").chmod(0o640)
    save(photos / "Ada/1.png", scene(300, 400, (9, 9, 150)))
    save(photos / "Ada/2.png", PARTY)
    (photos / "Bob").rename(photos / "Eve")
    assert modes() == {"Ada": 0o700, "Ada/1.png": 0o640, "Eve": 0o700, "Eve/1.png": 0o600}
    shutil.copy(photos / "Ada/1.png", out / "Ada/mine.png")
    assert "mine.png is no crop of these photos" in refusal(*command)
    over = "crop", photos / "Ada/2.png", "--detector", squares, "--out", photos / "Ada"
    assert "would replace the photo" in refusal(*over)


def test_the_sheet_shows_the_crops_and_stays_out_of_the_data(squares, tmp_path):
    save(tmp_path / "photos/a.png", ALONE)
    command = "crop", tmp_path / "photos", "--detector", squares, "--out", tmp_path / "crops"
    assert "would count as a face" in refusal(*command, "--sheet", tmp_path / "crops/sheet.png")
    sheet = cv2.imread(result(*command, "--sheet", tmp_path / "sheet.png")["sheet"])
    assert np.array_equal(sheet[10:122, 10:122], cv2.imread(str(tmp_path / "crops/a.png")))


@pytest.mark.parametrize("name", ["scrfd_500m_kps.onnx", FILE])
def test_real_detectors_find_a_close_up_and_its_bystander_any_way_up(face_data, name):
    paths = sorted((face_data / "raw/photos").glob("*.jpg"))[:2]
    near, far = (decode_image(path.read_bytes()) for path in paths)
    wanted = read_landmarks(face_data / "raw/landmarks.txt", [path.name for path in paths])
    wanted = wanted.reshape(2, 5, 2)
    photo = cv2.resize(near[70:190, 65:185], (960, 960))
    photo[-170:, :130] = far[40:210, 60:190]
    wanted = np.stack([(wanted[0] - [65, 70]) * 8, wanted[1] + [-60, 750]])
    detector = Detector(face_data / "weights" / name)
    for _ in range(3):
        errors = np.linalg.norm(detector.find(photo).points - wanted, axis=2).mean(axis=1)
        assert (errors / [8, 1] < 9).all()  # Of eyes 40 apart.
        photo, wanted = np.rot90(photo).copy(), np.dstack([wanted[..., 1], 959 - wanted[..., 0]])
