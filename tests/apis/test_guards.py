"""A gallery and a set never put a wrong face under a name. The faces are planted embeddings."""

import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result, write_people
from references import unit

from mmhyperface.apis import FaceInferencer, Gallery
from mmhyperface.errors import InputError
from mmhyperface.io.files import claimed
from mmhyperface.scoring.decisions import stranger_threshold
from mmhyperface.scoring.fitting import fit_scoring
from mmhyperface.scoring.scorer import Decision
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding

DIM, GOOD, POOR = 256, 0.85, 0.3


def photo(person, number, cosine=GOOD, copy=0):
    """An image whose first pixels say what the model is to make of it."""
    image = np.zeros((112, 112, 3), np.uint8)
    image[0, :5, 0] = *divmod(person, 256), number, round(100 * cosine), copy
    return image


def embedded(image):
    high, low, number, percent, copy = map(int, image[0, :5, 0])
    seeds = [high, low, 999], [high, low, number, percent], [high, low, number, 999, copy]
    center, noise, grain = (unit(np.random.default_rng(s).normal(size=DIM)) for s in seeds)
    cosine = percent / 100
    mu = unit(cosine * center + (1 - cosine**2) ** 0.5 * noise + 0.1 * grain)
    return mu.astype(np.float32), DIM * cosine / (1 - cosine**2)


@pytest.fixture(scope="module")
def inferencer(trained):
    rng, own = np.random.default_rng(0), FaceInferencer(trained.student, "cpu", flip=False)
    rows = [
        embedded(photo(9000 + n // 3, n % 3, cosine))
        for n in range(600)
        for cosine in rng.uniform([0.6, 0.1], [0.9, 0.6])
    ]
    views = FaceEmbedding(*(torch.tensor(np.array(c)).unflatten(0, (-1, 2)) for c in zip(*rows)))  # noqa: B905
    scorer = build_scorer("llr", fit_scoring(views, np.arange(600) // 3))
    floor = scorer.tempering(embedded(photo(0, 0, 0.45))[1])
    own.scorer, own._rule, own.calibration = scorer, Decision(3.0, 1.0, 0.0, floor), dict(far=1e-3)
    own.identity = dict(own.identity, dim=DIM)

    def embed_arrays(images, flip):
        mu, kappa = map(np.array, zip(*map(embedded, images.permute(0, 2, 3, 1)), strict=True))
        return dict(mu=mu, kappa_raw=kappa, kappa=scorer.tempering(kappa), norm=kappa)

    own.model.embed_arrays, own.model.source = embed_arrays, None
    return own


@pytest.fixture
def gallery(inferencer, tmp_path):
    gallery = Gallery(tmp_path / "g", inferencer)
    for person in range(10):
        gallery.enrol([photo(person, number) for number in range(2)], f"p{person}")
    return gallery


def statuses(answers):
    return "".join(answer["status"][0] for answer in answers)


def test_poor_photos_visitors_and_second_names_are_refused_unless_forced(gallery):
    photos = [
        photo(20, 0),
        photo(21, 0),
        photo(20, 1),
        photo(20, 2, POOR),
        photo(21, 1),
        photo(20, 3),
    ]
    answers = gallery.enrol(photos, "Ada")
    assert statuses(answers) == "ererre" and gallery.people()["Ada"] == 3
    assert "input 1 does not show the person" in answers[1]["reason"]
    assert "input 3 is too poor" in answers[3]["reason"]
    assert statuses(gallery.enrol([photo(22, 0), photo(23, 0)], "Two")) == "rr"
    assert statuses(gallery.enrol([photo(21, 2), photo(21, 3), photo(3, 5)], "p3")) == "rre"
    assert "shows p4" in gallery.enrol(photo(4, 7), "Twin")[0]["reason"]
    assert statuses(gallery.enrol([photo(4, 7), photo(4, 8, POOR)], "Twin", force=True)) == "ee"


def test_one_face_under_two_names_of_one_file_is_enrolled_once(gallery, inferencer, tmp_path):
    mu, kappa = zip(*(embedded(photo(p, n)) for n, p in enumerate((30, 31, 30, 2))), strict=True)
    arrays = dict(mu=mu, kappa_raw=kappa, space_id=inferencer.identity["space_id"])
    np.savez(tmp_path / "e.npz", names=["Ada", "Bo", "Addy", "Cy"], **arrays)
    with pytest.warns(match="Addy shows Ada"), pytest.warns(match="Cy shows p2"):
        assert gallery.enrol_file(tmp_path / "e.npz") == 2
    assert gallery.enrol_file(tmp_path / "e.npz", force=True) == 2


def test_the_threshold_counts_people_and_not_frames(gallery):
    frames = [photo(100 + n % 3, n // 3) for n in range(120)]
    with pytest.raises(InputError, match="120 photos show 3 people"):
        gallery.calibrate(frames, fpir=0.01)
    best, people = np.r_[np.full(500, 9.0), np.arange(19.0) - 19], np.r_[np.zeros(500), 1:20]
    assert stranger_threshold(best, people, 0.1) == -1  # Of 21 places, 2 may pass.
    assert stranger_threshold(best, people, 0.04) is None


def test_a_former_stranger_neither_locks_others_out_nor_stays_in_the_file(gallery):
    others, visitor = [photo(100 + n, 0) for n in range(60)], [photo(50, n) for n in range(5)]
    before = gallery.calibrate([*others, *visitor, photo(50, 9, 0.5)], fpir=0.02)
    assert (before["people"], before["strangers"]) == (61, 66)
    gallery.enrol(photo(50, 20), "Visitor")
    assert gallery.threshold < before["threshold"] + 5
    assert [own["person"] for own in gallery.search([photo(1, 9), photo(50, 30)])] == [
        "p1",
        "Visitor",
    ]
    gallery.calibrate([*others, *visitor], fpir=0.02)
    gallery.save()
    (alone := Gallery(gallery.path)).remove("Visitor")
    alone.save()
    with np.load(gallery.path) as file:
        left = np.concatenate([file["mu"], file["stranger_mu"]])
    assert len(left) >= 68 and (left @ embedded(photo(50, 40))[0]).max() < 0.3
    assert gallery.path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("saved", [False, True])
def test_renaming_and_merging_keep_every_image(gallery, saved):
    gallery.enrol(photo(1, 5), "Addy", force=True)
    if saved:
        gallery.save()
    with pytest.raises(InputError, match="merge them"):
        gallery.rename("Addy", "p1")
    gallery.rename("p1", "Ada")
    gallery.merge("Addy", "Ada")
    gallery.save()
    assert (people := gallery.people())["Ada"] == 3 and not {"p1", "Addy"} & people.keys()
    total = unit(sum(kappa * mu for mu, kappa in (embedded(photo(1, n)) for n in (0, 1, 5))))
    assert gallery.match([total], [500], 1)[0][0]["cosine"] == pytest.approx(1, abs=1e-5)
    assert statuses(gallery.enrol(photo(1, 5), "Ada")) == "u"


def test_a_set_gets_one_answer_without_its_intruder(gallery, inferencer):
    gallery.calibrate([photo(100 + n, 0) for n in range(200)], fpir=0.01)
    burst = [*(photo(3, n, POOR) for n in range(10, 18)), photo(3, 30, 0.6), photo(3, 31, 0.6)]
    assert gallery.search(burst[0])[0]["decision"] == "unsure"
    assert gallery.search_set(burst[:8])["person"] == "p3"
    frames = [*(photo(3, n) for n in range(5, 8)), photo(4, 9)]
    for answer in (gallery.search_set(frames), inferencer.verify(frames, photo(3, 0))):
        assert answer["decision"] in ("known", "same")
        assert [own["name"] for own in answer["left_out"]] == ["input 3"]
    assert inferencer.verify(frames, photo(4, 0))["decision"] == "different"
    assert inferencer.verify(frames[2:], photo(3, 0))["decision"] == "unsure"


def test_a_hundred_near_copies_count_as_about_one(inferencer):
    one, copies = [photo(1, 0), photo(1, 1)], [photo(1, 0, copy=n) for n in range(100)]
    few, many = (inferencer.verify(own, photo(1, 9)) for own in (one, [*copies, one[1]]))
    assert many["score"] == pytest.approx(few["score"], rel=0.03)
    assert many["kappa"] == pytest.approx(few["kappa"], rel=0.03)
    outnumbered = inferencer.verify([*copies, photo(2, 0), photo(2, 1)], photo(1, 9))
    assert outnumbered["decision"] == "different"


def test_the_commands_take_folders_as_sets_and_rename(calibrated, tmp_path):
    folder, path = write_people(tmp_path / "p", [7], 1) / "p07", tmp_path / "g"
    result("gallery", "enrol", calibrated.model, path, folder.parent, "--force")
    assert result("gallery", "rename", path, "p07", "Ada")["person"] == "Ada"
    assert "nobody called 'Bo'" in refusal("gallery", "merge", path, "Bo", "Ada")
    (answer,) = result("gallery", "search", calibrated.model, path, folder, "--sets")["photos"]
    found = result("verify", calibrated.model, folder, folder)
    assert answer["matches"][0]["score"] == pytest.approx(found["score"], 1e-4)
    single = FaceInferencer(calibrated.model).verify(draw_face(7, 0), draw_face(7, 0))
    assert single["score"] == pytest.approx(found["score"], 1e-4)


def test_two_runs_cannot_share_an_output(trained, data, tmp_path):
    command = "fit-kappa", trained.first, data / "train", "--out", tmp_path / "k.pth"
    with claimed(tmp_path / "k.pth"):
        assert "Another run is writing" in refusal(*command)
    result("embed", trained.first, data / "test", "--out", out := tmp_path / "e.npz")
    assert [*tmp_path.iterdir()] == [out] and out.stat().st_mode & 0o777 == 0o600
    out.chmod(0o644)
    result("embed", trained.first, data / "test", "--out", out)
    assert out.stat().st_mode & 0o777 == 0o644
