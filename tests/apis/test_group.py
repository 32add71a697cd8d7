"""Sorting a library, and sorting it again after its owner has edited the table."""

import csv
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import refusal, result
from sklearn.metrics import adjusted_rand_score
from test_detect import ALONE, PARTY, save, scene, squares  # noqa: F401

from mmhyperface.apis import group, grouping, open_faces
from mmhyperface.errors import InputError
from mmhyperface.io.files import claimed
from mmhyperface.scoring.ratio import Ratio
from mmhyperface.scoring.scorer import Decision, Tempering
from mmhyperface.scoring.scorers import LikelihoodRatio


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return [*csv.DictReader(file)]


def write(path, rows, encoding="utf-8", **options):
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, max(rows, key=len), **options)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Planted faces, named by person and number, for a model whose κ floor is 50."""
    line = torch.full((6, 6), 30.0)
    ratio = Ratio(torch.arange(6.0), torch.zeros(6, 128), torch.zeros(0, 128), line, -0.3 * line)
    scorer = LikelihoodRatio(dict(type="llr"), Tempering(), ratio.stored(), Decision(0, 1, 0, 50))
    model = SimpleNamespace(
        identity=lambda: dict(dim=128, space_id="s"), calibration=None, scorer=scorer
    )
    monkeypatch.setattr(grouping, "load_model", lambda _: model)
    out, file = tmp_path / "people.csv", tmp_path / "faces.npz"

    def sort(sizes, poor=(), folder=""):
        keys = [(person, n) for person, size in sizes.items() for n in range(size)]
        draw = lambda *seed: np.random.default_rng(seed).normal(size=128)  # noqa: E731
        mu = [draw(person) + 0.7 * draw(person, n + 1) for person, n in keys]
        kappa = [10.0 if key in poor else 100.0 for key in keys]
        names = [f"{folder}-é{person}_{n}.jpg" for person, n in keys]
        np.savez(file, names=names, mu=mu, kappa_raw=kappa, space_id="s")
        group("model.pth", file, out)
        return {row["name"].partition("é")[2][:-4]: row["person"] for row in read(out)}

    def edit(changes, **options):
        rows = read(out)
        for row in rows:
            row["person"] = changes.get(row["name"].partition("é")[2][:-4], row["person"])
        write(out, rows[::-1], **options)

    return SimpleNamespace(sort=sort, edit=edit, out=out, model=model)


@pytest.mark.parametrize(
    "sizes", [{0: 1}, {0: 2}, {0: 1, 1: 1}, {0: 150}, {0: 200, 1: 90, 2: 9, 3: 1}]
)
def test_a_library_of_very_few_people_is_not_adapted_away(library, sizes):
    found = library.sort(sizes)
    wanted = [str(person + 1) * (size > 1) for person, size in sizes.items() for _ in range(size)]
    assert [*found.values()] == wanted


def test_a_face_under_the_floor_joins_a_group_and_founds_none(library):
    found = library.sort({0: 3, 1: 2}, poor=[(0, 2), (1, 0), (1, 1)])
    assert [*found.values()] == ["1", "1", "1", "", ""]


@pytest.mark.parametrize(
    "saved",
    [
        {},
        dict(encoding="utf-8-sig"),
        dict(encoding="cp1252", delimiter=";"),
        dict(encoding="utf-16", delimiter="\t"),
    ],
)
def test_numbers_names_and_corrections_last(library, saved):
    library.sort({0: 6, 1: 5, 2: 4, 3: 3, 4: 2})
    typed = {"0_0": "", "0_1": "3", "1_0": "=Zoë <b>", "1_1": "=Zoë <b>"}
    typed |= dict.fromkeys(["3_0", "3_1", "3_2"], "Šárka")
    library.edit(typed, **saved)
    for folder in ("", "2024/", "2024/"):
        found = library.sort({0: 7, 1: 5, 2: 5, 3: 4, 4: 3, 5: 20}, folder=folder)
        wanted = typed | {
            "0_6": "1",
            "1_2": "2",
            "2_4": "3",
            "3_3": "Šárka",
            "4_2": "5",
            "5_0": "6",
        }
        assert {key: found[key].lstrip("'") for key in wanted} == wanted
    page = library.out.with_suffix(".html")
    assert "=Zoë &lt;b&gt;" in page.read_text("utf-8")
    assert page.stat().st_mode & 0o777 == library.out.stat().st_mode & 0o777 == 0o600


def test_absent_corrections_and_notes_are_kept_and_no_number_returns(library):
    library.sort({0: 4, 1: 3, 2: 2})
    library.edit({"1_0": "Ada"})
    write(
        library.out,
        [dict(row, note="=1+1,\nx" * ("1_1" in row["name"])) for row in read(library.out)],
    )
    assert {*library.sort({0: 4})} == {"0_0", "0_1", "0_2", "0_3", "1_0", "1_1"}
    found = library.sort({0: 4, 1: 2, 7: 2})
    assert [found[key] for key in ("1_0", "1_1", "7_0")] == ["Ada", "2", "4"]
    assert [row["note"] for row in read(library.out) if row["note"]] == ["=1+1,\nx"]


def test_untouched_groups_merge_into_the_larger_and_a_lone_face_can_be_corrected_twice(library):
    library.sort({0: 5, 1: 1, 2: 2})
    rows = read(library.out)
    for row in rows[:2]:
        row.update(person="9", suggested="9")
    write(library.out, rows)
    library.edit({"1_0": "Ada"})
    assert [*library.sort({0: 5, 1: 3, 2: 2}).values()][:8] == ["1"] * 5 + ["Ada"] * 3
    library.edit({"1_0": ""})
    assert library.sort({0: 5, 1: 3})["1_0"] == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,kappa\na.jpg,3", "no columns"),
        ("name,person\nother.jpg,3", "other photos"),
        ("name,person\n-é0_0.jpg,Lovelace, Ada", "line 2: it has 3 cells"),
        ('name,person\n-é0_0.jpg,"Ada\n-é0_1.jpg,1', "end of data"),
        ("name,person\n-é0_0.jpg,?", "names nobody"),
        ("name,person\n-é0_0.jpg,Ada\n-é0_1.jpg,ada", "line 3: 'ada' is 'Ada'"),
        ("name,person\n-é0_0.jpg,Ada\n-é0_0.jpg,Bob", "Keep one"),
    ],
)
def test_a_table_that_is_not_understood_is_left_as_it_is(library, text, message):
    library.out.write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        library.sort({0: 2})
    assert library.out.read_text("utf-8") == text


def test_another_run_and_another_page_are_respected(library):
    with claimed(library.out), pytest.raises(InputError, match="Another run"):
        library.sort({0: 2})
    library.out.with_suffix(".html").write_text("mine")
    with pytest.raises(InputError, match="would replace"):
        library.sort({0: 2})


def test_without_a_ratio_it_takes_enough_people(library):
    library.model.scorer = LikelihoodRatio(dict(type="cosine"))
    with pytest.raises(InputError, match="fit-kappa"):
        library.sort({0: 30})
    found = library.sort(dict.fromkeys(range(10), 4))
    assert adjusted_rand_score(np.arange(40) // 4, [*found.values()]) == 1


def test_whole_photos_keep_their_rows_and_give_a_list(trained, squares, tmp_path):  # noqa: F811
    twins = np.hstack([ALONE, scene(300, 400, (9, 9, 150))])
    for name, photo in {"a/1": PARTY, "a/none": 0 * ALONE, "b/1": twins}.items():
        save(tmp_path / f"{name}.png", photo)
    out, listed = tmp_path / "out/people.csv", tmp_path / "out/list.csv"
    command, flags = ("group", trained.student), ("--detector", squares, "--out", out)
    assert result(*command, tmp_path / "a", *flags)["skipped"] == 1
    assert [(row["name"], row["left"]) for row in read(out)] == [("1.png", "150"), ("1.png", "10")]
    write(
        out,
        [dict(row, person=name) for row, name in zip(read(out), ["Ada", "7"], strict=True)][::-1],
    )
    assert "other photos" in refusal(*command, tmp_path / "b", *flags)
    (tmp_path / "a/1.png").rename(tmp_path / "a/moved.png")
    result(*command, tmp_path / "a", tmp_path / "b", *flags, "--list", listed)
    people = [row["person"] for row in read(out)]
    assert people[:2] == ["Ada", "7"] and people[2:].count("Ada") < 2
    faces = open_faces(listed)
    assert [faces.person(0), faces.person(1)] == ["Ada", "person 7"] and faces.read(0).any()


def test_embed_and_crop_keep_every_face_as_nobodys(trained, squares, tmp_path):  # noqa: F811
    photos, crops, file = (tmp_path / name for name in ("photos", "crops", "e.npz"))
    save(photos / "Ada/one.png", ALONE)
    save(photos / "Ada/twins.png", np.hstack([ALONE, ALONE]))
    flags, model = ("--detector", squares, "--all-faces", "--out"), trained.student
    assert result("crop", photos, *flags, crops)["crops"] == 3
    cut = open_faces(crops)
    assert {cut.name(n): cut.person(n) for n in range(3)} == {
        "Ada/one.png": "Ada",
        "Ada~twins.face1.png": None,
        "Ada~twins.face2.png": None,
    }
    shutil.copy(crops / "Ada/one.png", photos / "Ada/with_no_box.png")
    result("embed", model, photos, *flags, file)
    assert np.load(file)["people"].tolist() == ["Ada", "", "", "Ada"]
    assert np.allclose(np.sort(np.load(file)["box"][:, 0]), [150, 150, 550, np.nan], 0, 3, True)
    for source in (crops, file):
        result("group", model, source, "--out", out := source.with_suffix(".csv"))
        first, second = (row["person"] for row in read(out)[1:3])
        assert first != second or not first
    enrol = "gallery", "enrol", model, tmp_path / "g", file, "--person", "Ada"
    assert "2 faces of Ada/twins.png" in refusal(*enrol)
    assert "give a --detector" in refusal("embed", model, photos, "--all-faces", "--out", file)
