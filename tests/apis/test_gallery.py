import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch
from helpers import draw_face, refusal, result, run, write_people
from references import similarity, unit

from mmhyperface.apis import FaceInferencer, Gallery, build_index
from mmhyperface.errors import InputError
from mmhyperface.inference import gallery_file as stored, indexing, spool
from mmhyperface.io.npz import MappedRows, write_npz
from mmhyperface.scoring.scorers import build_scorer
from mmhyperface.structures.embedding import FaceEmbedding


@pytest.fixture(scope="module")
def inferencer(trained):
    inferencer = FaceInferencer(trained.student, "cpu")
    inferencer.scorer = inferencer.model.scorer = build_scorer(
        "mls", dict(tempering=dict(scale=4.0, power=0.7))
    )
    return inferencer


def random_entries(count, seed=0):
    rng = np.random.default_rng(seed)
    mu = rng.normal(size=(count, 16)).astype(np.float32)
    return mu / np.linalg.norm(mu, axis=1, keepdims=True), 30 * rng.lognormal(0, 0.5, count)


@pytest.mark.slow
def test_any_run_of_changes_equals_fusing_what_is_left(inferencer, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_ROWS_A_BLOCK", 4)
    monkeypatch.setattr(spool, "_MOST_BYTES_IN_MEMORY", 100)
    (mu, kappa), (probes, sure) = random_entries(40), random_entries(2, 1)
    rng, gallery, owners = np.random.default_rng(0), Gallery(tmp_path / "g", inferencer), {}
    for _ in range(60):
        person, image, action = f"Zoë {rng.integers(12)}", rng.integers(40), rng.random()
        if action < 0.7:
            assert gallery.enrol_embeddings([person], mu[[image]], kappa[[image]]) == (
                image not in owners
            )
            owners.setdefault(image, person)
        elif action < 0.85 and person in owners.values():
            gallery.remove(person)
            owners = {key: owner for key, owner in owners.items() if owner != person}
        else:
            gallery.save()
            gallery = Gallery(tmp_path / "g", inferencer)
        own = {person: [n for n in owners if owners[n] == person] for person in owners.values()}
        assert gallery.people() == {person: len(images) for person, images in own.items()}
        for probe, weight, found in zip(probes, sure, gallery.match(probes, sure, 3), strict=True):
            scores = {}
            for person, images in own.items():
                length = np.linalg.norm(total := kappa[images] @ mu[images])
                template = total / length * 4 * length**0.7
                scores[person] = similarity(weight * probe.astype(float), template, mls=True)
            best = sorted(scores, key=scores.get, reverse=True)[:3]
            assert [match["person"] for match in found] == best
            assert [match["score"] for match in found] == pytest.approx(
                [scores[p] for p in best], abs=1e-3
            )


@pytest.mark.parametrize("images", [1, 12])
def test_the_rate_for_strangers_holds_as_templates_and_the_gallery_grow(
    inferencer, tmp_path, images
):
    gallery = Gallery(tmp_path / "g", inferencer)
    gallery.enrol(draw_face(0, 0), "first")
    strangers = [draw_face(1000 + person, 0) for person in range(900)]
    first = gallery.calibrate(strangers[:400], fpir=0.1)["threshold"]
    for person in range(1, 25):
        gallery.enrol([draw_face(person, number) for number in range(images)], str(person))
    gallery.save()
    gallery = Gallery(tmp_path / "g", inferencer)
    decisions = [answer["decision"] for answer in gallery.search(strangers[400:])]
    rate = decisions.count("known") / (len(decisions) - decisions.count("unsure"))
    assert gallery.threshold > first and rate == pytest.approx(
        0.1, abs=0.05
    )  # 2.4 standard errors.
    if images > 1:
        answers = gallery.search([draw_face(person, 99) for person in range(1, 25)])
        assert sum(answer["person"] == str(n) for n, answer in enumerate(answers, 1)) > 8


def test_enrolling_twice_changes_nothing_and_removing_leaves_nothing(
    calibrated, inferencer, data, tmp_path
):
    path = tmp_path / "staff.gallery"
    enrol = "gallery", "enrol", calibrated.model, path
    assert 0 < (refused := result(*enrol, data / "test")["refused"]) < 10  # The floor is high.
    assert result(*enrol, data / "test", "--force")["enrolled"] == refused
    before, photo = path.read_bytes(), data / "test/p20/0.png"
    assert (
        result(*enrol, photo, "--person", "p20")["unchanged"] == 1 and path.read_bytes() == before
    )
    assert "enrolled already, as p20" in refusal(*enrol, photo, "--person", "p21")
    assert "Name the person" in refusal(*enrol, photo)
    search = "gallery", "search", calibrated.model, path, data / "test/p22"
    assert {photo["decision"] for photo in result(*search)["photos"]} == {"unsure"}
    command = "gallery", "calibrate", calibrated.model, path, calibrated.faces, data / "test"
    assert "needs 999" in refusal(*command, "--fpir", 0.001)
    assert result(*command, "--fpir", 0.1)["strangers"] <= 120
    assert {photo["matches"][0]["person"] for photo in result(*search)["photos"]} == {"p22"}

    with np.load(path) as file:
        stranger = file["stranger_people"][0].decode()
        traces = [
            b"p20",
            stranger.encode(),
            file["mu"][0].tobytes(),
            file["stranger_mu"][0].tobytes(),
        ]
    traces.append(inferencer(photo)[0]["digest"].encode())
    path.chmod(0o600)
    assert all(trace in path.read_bytes() for trace in traces)
    assert "nobody called 'p99'" in refusal("gallery", "remove", path, "p20", "p99")
    result("gallery", "remove", path, "p20", stranger)
    assert not any(trace in path.read_bytes() for trace in traces)
    assert result("gallery", "list", path)["people"] == {f"p{n}": 5 for n in range(21, 25)}
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_stranger_who_is_enrolled_stops_setting_the_threshold(inferencer, tmp_path):
    gallery, folder = (
        Gallery(tmp_path / "g", inferencer),
        write_people(tmp_path / "p", range(40), 1),
    )
    gallery.enrol(draw_face(50, 0), "first")
    count = gallery.calibrate(folder, fpir=0.2)["strangers"]
    usable = [face["person"] for face in inferencer(folder) if not inferencer.doubt(face)]
    gallery.enrol(draw_face(51, 0), usable[0])
    gallery.enrol(folder / usable[1], "renamed")
    gallery.save()
    assert len(np.load(tmp_path / "g")["stranger_mu"]) == count - 2


def test_only_the_gallerys_own_model_may_use_it(calibrated, trained, data, tmp_path):
    path, photo = tmp_path / "g", data / "test/p20/0.png"
    result("gallery", "enrol", trained.student, path, data / "test")
    before = result("gallery", "calibrate", trained.student, path, calibrated.faces, "--fpir", 0.1)
    assert (
        result("gallery", "search", calibrated.model, path, photo)["threshold"]
        != before["threshold"]
    )
    checkpoint = torch.load(trained.student)
    checkpoint["mmhyperface"]["space_id"] = "elsewhere"
    torch.save(checkpoint, tmp_path / "other.pth")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:2000])
    np.savez(tmp_path / "e.npz", mu=np.ones(3))
    for model, file, flags, fault in [
        (tmp_path / "other.pth", path, [], "the model to space elsewhere"),
        (trained.members[0], path, [], "other weights"),
        (trained.student, path, ["--no-flip"], "with the mirror"),
        (trained.first, path, [], "fit-kappa"),
        (trained.student, tmp_path / "cut", [], "cut short"),
        (trained.student, tmp_path / "e.npz", [], "is not a gallery"),
    ]:
        assert fault in refusal("gallery", "enrol", model, file, photo, "--person", "x", *flags)


def in_processes(*jobs):
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


def test_a_killed_save_leaves_the_gallery_whole(inferencer, tmp_path):
    gallery, (mu, kappa) = Gallery(tmp_path / "g", inferencer), random_entries(900)
    gallery.enrol_embeddings(["a", "b"], mu[:2], kappa[:2])
    gallery.save()
    before = gallery.path.read_bytes()

    def killed():
        def blocks(self):
            yield FaceEmbedding(mu, kappa)
            os.kill(os.getpid(), signal.SIGKILL)

        stored.GalleryFile.blocks = blocks
        gallery.enrol_embeddings(list(map(str, range(900))), mu, kappa)
        gallery.save()

    assert in_processes(killed) == [-signal.SIGKILL] and gallery.path.read_bytes() == before
    assert (tmp_path / ".g.partial").stat().st_size > 10_000
    (tmp_path / ".g.123.partial").write_text("from a writer that got no lock")
    gallery.remove("a")
    gallery.save()
    assert Gallery(gallery.path).people() == {"b": 1} and not list(tmp_path.glob("*.partial"))


def test_two_writers_lose_nothing(inferencer, tmp_path):
    mu, kappa = random_entries(80)
    galleries = [Gallery(tmp_path / "g", inferencer) for _ in range(2)]

    def write(writer):
        for row in range(40 * writer, 40 * writer + 40, 2):
            galleries[writer].enrol_embeddings(
                [f"own {row}", "shared"], mu[row : row + 2], kappa[row : row + 2]
            )
            galleries[writer].save()

    assert in_processes(lambda: write(0), lambda: write(1)) == [0, 0]
    gallery = Gallery(tmp_path / "g", inferencer)
    assert gallery.people() == {"shared": 40, **{f"own {row}": 1 for row in range(0, 80, 2)}}
    fused = unit(kappa[1::2] @ mu[1::2])
    best = gallery.match(fused[None], [500], 1)[0][0]
    assert (best["person"], best["cosine"]) == ("shared", pytest.approx(1, abs=1e-5))


def test_faiss_candidates_are_ranked_by_mls_and_their_recall_is_measured(
    calibrated, inferencer, data, tmp_path
):
    gallery, probes = Gallery(tmp_path / "g", inferencer), random_entries(50, 1)
    gallery.enrol_embeddings(list(map(str, range(700))), *random_entries(700))
    with pytest.raises(InputError, match="unsaved"):
        build_index(gallery)
    gallery.save()
    gallery = Gallery(gallery.path, FaceInferencer(calibrated.model))
    exact, rough = gallery.match(*probes, 3), build_index(gallery, "IVF16,Flat", nprobe=1)
    assert gallery.match(*probes, 3, build_index(gallery), 700) == exact
    found = [a[0] == b[0] for a, b in zip(exact, gallery.match(*probes, 3, rough), strict=True)]
    assert (
        0 < indexing.measure_recall(gallery, rough, *probes, 3, 100)["best"] == np.mean(found) < 1
    )
    arguments = calibrated.model, gallery.path, data / "test", "--candidates", 700
    assert result("gallery", "index", *arguments, "--out", tmp_path / "i")["recall"]["top_k"] == 1
    search = "gallery", "search", *arguments
    assert result(*search, "--index", tmp_path / "i") == result(*search)
    with np.load(tmp_path / "i") as file:
        older = dict(index=file["index"], revision=file["revision"])
    write_npz(tmp_path / "other.index", dict(older, revision="0", source="another"))
    result("gallery", "rename", gallery.path, "7", "Ada")
    assert "as it is now" in refusal(*search, "--index", tmp_path / "i")
    write_npz(tmp_path / "older.index", dict(older, revision=Gallery(gallery.path).revision))
    assert run("gallery", "remove", gallery.path, "Ada")[2].count("was deleted") == 2
    assert {own.name for own in tmp_path.glob("[!.]*")} == {"g", "other.index"}


def test_the_default_index_finds_matches_that_owe_more_to_kappa_than_to_the_cosine(
    inferencer, tmp_path, monkeypatch
):
    monkeypatch.setattr(indexing, "_EXACT_UP_TO", 0)
    gallery, (mu, kappa), (probes, sure) = (
        Gallery(tmp_path / "g", inferencer),
        random_entries(8000),
        random_entries(50, 1),
    )
    gallery.enrol_embeddings([*map(str, range(8000))], mu, kappa**3 / 30)
    gallery.save()
    banded, plain = (
        indexing.measure_recall(gallery, build_index(gallery, factory), probes, 30 * sure, 3, 1)[
            "top_k"
        ]
        for factory in (None, "Flat")
    )
    assert banded > 0.9 > 0.8 > plain


def test_the_copy_in_memory_changes_no_answer_even_among_ties(calibrated, tmp_path):
    model, (mu, kappa) = FaceInferencer(calibrated.model), random_entries(400)
    assert model.scorer.name == "llr"
    mu[:100], kappa[:100] = [*map(unit, mu[0] + 0.003 * mu[100:200])], kappa[0]
    gallery, probes = (
        Gallery(tmp_path / "g", model),
        (mu[[0, 200, 399]], model.scorer.tempering(kappa[[0, 200, 399]])),
    )
    gallery.enrol_embeddings([*map(str, range(400))], mu, kappa)
    for step in (gallery.save, lambda: gallery.remove("200"), gallery.save):
        step()
        left = [*map(int, gallery.people())]
        wanted = model.scorer.matrix(probes[0], kappa[[0, 200, 399]], mu[left], kappa[left])
        for found, scores in zip(gallery.match(*probes, 3), wanted, strict=True):
            assert [own["score"] for own in found] == pytest.approx(
                np.sort(scores)[:-4:-1], abs=1e-5
            )
    with pytest.raises(InputError, match="Face 1 has"):
        gallery.match(mu[:2], [1, np.nan])


def test_a_change_reads_the_templates_once_and_never_copies_damaged_ones(
    inferencer, tmp_path, monkeypatch
):
    gallery, (mu, kappa) = Gallery(path := tmp_path / "g", inferencer), random_entries(900)
    gallery.enrol_embeddings([*map(str, range(900))], mu, kappa)
    gallery.calibrate([draw_face(person, 0) for person in range(12)], fpir=0.5)
    gallery.save()
    sizes, read = [], MappedRows._read
    monkeypatch.setattr(
        MappedRows, "_read", lambda *given: sizes.append(len(rows := read(*given))) or rows
    )
    (gallery := Gallery(path, inferencer)).merge("1", "2")
    gallery.save()
    assert 900 <= sum(sizes) <= 902 and (threshold := gallery.threshold) is not None
    assert (
        threshold
        == Gallery(path, inferencer).calibrate(
            [draw_face(person, 0) for person in range(12)], fpir=0.5
        )["threshold"]
    )
    start = (data := path.read_bytes()).index(np.load(path)["mu"][0].tobytes())
    assert start % 64 == 0
    for damage in (bytes(4), np.float32("nan").tobytes()):
        path.write_bytes(damaged := data[:start] + damage + data[start + 4 :])
        (gallery := Gallery(path, inferencer)).remove("5")
        for work in (gallery.save, lambda: gallery.match(mu[:1], kappa[:1])):
            with pytest.raises(InputError, match="npy is damaged"):
                work()
        assert path.read_bytes() == damaged


def test_one_long_name_does_not_widen_the_others_and_leaves_with_its_person(trained, tmp_path):
    gallery, long = Gallery(path := tmp_path / "g", FaceInferencer(trained.student)), "Adé " * 50
    mu, long = np.random.default_rng(0).normal(size=(501, 16)), long.strip()
    gallery.enrol_embeddings([*map(str, range(500))], mu[:500], [50.0] * 500)
    gallery.save()
    before = path.stat().st_size
    gallery.enrol_embeddings([long], mu[500:], [50.0])
    gallery.save()
    again = Gallery(path)
    assert path.stat().st_size < 1.4 * before and again.people()[long] == 1
    assert gallery.match(mu[500:], [50.0], 1)[0][0]["person"] == long
    again.remove(long)
    again.save()
    assert len(Gallery(path)) == 500 and "Ad" not in np.load(path)["gallery"].item()
