"""Every kind of table that users bring, saved in every usual way, against its clean form."""

import csv
import io
import os
import unicodedata
from itertools import permutations

import numpy as np
import pytest

from mmhyperface.datasets.sources.landmarks import read_landmarks
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError
from mmhyperface.evaluation.benchmarks.ijb import lists as ijb
from mmhyperface.evaluation.benchmarks.megaface.files import read_noise
from mmhyperface.evaluation.benchmarks.pairs.lists import read_pairs
from mmhyperface.fusion.pooling import Templates
from mmhyperface.io import columns
from mmhyperface.io.names import Finder

PEOPLE = ["José", "Zoë B", "ann", "o'neil"]
NAMES = [f"{person}/{person}_{n:04}.jpg" for person in PEOPLE for n in (1, 2)]
PAIRS = [(0, 1, 1), (2, 5, 0), (6, 7, 1), (3, 0, 0)]
POINTS = np.arange(80).reshape(8, 10) + 0.25
TEMPLATES = Templates(np.arange(100, 104), np.arange(8), np.arange(8) // 2, np.arange(8))
GROUPS = ["día", "night", "día", "dusk"]


def columns_of(pairs):
    return np.c_[pairs.first, pairs.second, pairs.same]


def listed(path):
    faces = open_faces(path)
    return [(faces.name(n), faces.label(n), faces.encoded(n).decode()) for n in range(len(faces))]


# By kind: the header, the rows, the reader, and what it must give.
KINDS = {
    "list": (
        ["path", "label"],
        [(name, n // 2) for n, name in enumerate(NAMES)],
        listed,
        [(name, n // 2, name) for n, name in enumerate(NAMES)],
    ),
    "pairs": (
        ["first", "second", "same"],
        [(NAMES[a], NAMES[b], same) for a, b, same in PAIRS],
        lambda path: columns_of(read_pairs(path, NAMES)),
        PAIRS,
    ),
    "calfw": (
        ["image", "label"],
        [(NAMES[n], same) for a, b, same in PAIRS for n in (a, b)],
        lambda path: columns_of(read_pairs(path, NAMES)),
        PAIRS,
    ),
    "lfw": (
        ["name", "imagenum1", "imagenum2"],
        [("José", 1, 2), ("ann", 2, "o'neil", 1)],
        lambda path: columns_of(read_pairs(path, NAMES)),
        [(0, 1, 1), (5, 6, 0)],
    ),
    "landmarks": (
        ["image", *(f"{axis}{n}" for n in range(1, 6) for axis in "xy"), "score"],
        [(name, *points, 0.9) for name, points in zip(NAMES, POINTS.tolist(), strict=True)],
        lambda path: read_landmarks(path, NAMES),
        POINTS,
    ),
    "scores": (
        ["image", "score"],
        [(name, n - 2.5) for n, name in enumerate(NAMES)],
        lambda path: columns.read_scores(path, NAMES, np.arange(8)),
        np.arange(8) - 2.5,
    ),
    "groups": (
        ["image", "group"],
        [(name, GROUPS[n // 2]) for n, name in enumerate(NAMES)],
        lambda path: columns.read_groups(path, NAMES),
        np.repeat(GROUPS, 2),
    ),
    "people's groups": (
        ["person", "group"],
        list(zip(PEOPLE, GROUPS, strict=True)),
        lambda path: columns.read_groups(path, NAMES),
        np.repeat(GROUPS, 2),
    ),
    "templates": (
        ["image", "template", "medium"],
        [(name, 100 + n // 2, n) for n, name in enumerate(NAMES)],
        lambda path: np.concatenate(ijb.read_templates(path, NAMES)),
        np.concatenate(TEMPLATES),
    ),
    "template pairs": (
        ["template1", "template2", "label"],
        [(100, 101, 1), (103, 102, 0)],
        lambda path: columns_of(ijb.read_template_pairs(path, TEMPLATES)),
        [(0, 1, 1), (3, 2, 0)],
    ),
    "comparisons": (
        ["t1", "t2"],
        [(100, 101), (103, 101)],
        lambda path: columns_of(
            ijb.read_comparisons(path, ijb.Subjects(TEMPLATES, slice(None), np.arange(4) // 2))
        ),
        [(0, 1, 1), (3, 1, 0)],
    ),
    "subjects": (
        ["TEMPLATE_ID", "SUBJECT_ID", "FILENAME"],
        [(100 + n // 2, 7 + n // 4, name) for n, name in enumerate(NAMES)],
        lambda path: ijb.read_subjects(path, TEMPLATES)[1:],
        [(0, 1, 2, 3), (7, 7, 8, 8)],
    ),
    "metadata": (
        ["TEMPLATE_ID", "SUBJECT_ID", "FILE", "MEDIA_ID"],
        [(100 + n // 2, 7 + n // 4, name, n) for n, name in enumerate(NAMES)],
        lambda path: np.concatenate(ijb.read_metadata(path, Finder(NAMES))[0]),
        np.concatenate(TEMPLATES),
    ),
    "noise": (
        ["image", "remark"],
        [(name, "noisy") for name in NAMES[::2]],
        lambda path: read_noise(path, NAMES, 1),
        np.arange(8) % 2 == 0,
    ),
}


def saved(header, rows, rng):
    """Save a table with a random choice of everything that people and programs vary."""
    mark, end = rng.choice(list(" \t,;")), rng.choice(["\n", "\r\n", "\r"])
    text = io.StringIO()
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC][rng.integers(3)]
    writer = csv.writer(text, delimiter=mark, lineterminator=end, quoting=quoting)
    text.write(rng.choice(["", f"Split 1{end}{end}", f"My faces, spring{end}", f"# a.jpg 1{end}"]))
    for row in [header] * rng.integers(2) + rows:
        writer.writerow(row)
        text.write(end * (rng.random() < 0.2))
    content = text.getvalue().replace("/", rng.choice(["/", "\\"]))
    content = unicodedata.normalize(rng.choice(["NFC", "NFD"]), content)
    if rng.integers(2):
        content = content.rstrip()
    return content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]))


@pytest.fixture
def path(tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name.encode())
    return tmp_path / "table.txt"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_a_table_reads_the_same_however_it_was_saved(path, kind):
    (header, rows, read, wanted), rng = KINDS[kind], np.random.default_rng(0)
    for _ in range(50):
        path.write_bytes(content := saved(header, rows, rng))
        assert np.array_equal(read(path), wanted), content


@pytest.mark.parametrize("kind", ["template pairs", "comparisons", "subjects", "metadata"])
@pytest.mark.parametrize("cell", ["NaN", "n/a", "#DIV/0!", "１００", "about 100"])
@pytest.mark.parametrize("line", [2, 3])
def test_a_bad_first_cell_is_taken_for_no_heading_and_no_comment(path, kind, cell, line):
    header, rows, read, _ = KINDS[kind]
    table = [list(row) for row in (header, *rows)]
    table[line - 1][0] = cell
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in table), "utf-8")
    with pytest.raises(InputError, match=f"line {line}: cannot read"):
        read(path)


@pytest.mark.parametrize("line", [1, 5])
def test_an_empty_cell_does_not_make_the_score_a_landmark(path, line):
    def read(column):
        table = [list(row) for row in KINDS["landmarks"][1]]
        table[line - 1][column] = ""
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in table), "utf-8")
        return read_landmarks(path, NAMES)

    assert np.array_equal(read(-1), POINTS)
    with pytest.raises(InputError, match=f"line {line}: a cell is empty"):
        read(3)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "people's groups"])
@pytest.mark.parametrize(("usual", "other"), [*permutations(" \t,;", 2)])
def test_a_line_with_another_delimiter_is_read_or_refused_never_dropped(path, kind, usual, other):
    _, rows, read, wanted = KINDS[kind]
    for odd in (0, len(rows) - 1):
        lines = [(other if n == odd else usual).join(map(str, row)) for n, row in enumerate(rows)]
        path.write_text("\n".join(lines), "utf-8")
        try:
            assert np.array_equal(read(path), wanted), lines
        except InputError as error:
            assert "table.txt, line" in str(error), lines


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Lee, Al/1.jpg\nbo/1.jpg", ["Lee, Al/1.jpg", "bo/1.jpg"]),
        ('"Lee, Al/1.jpg"\n"Wu; Bo/1.jpg"', ["Lee, Al/1.jpg", "Wu; Bo/1.jpg"]),
        ("Lee, Al/1.jpg 0\nWu, Bo/1.jpg 1", ["Lee, Al/1.jpg", "Wu, Bo/1.jpg"]),
        ("Lee, Al;a/1.jpg\nWu, Bo;b/1.jpg", ["a/1.jpg", "b/1.jpg"]),
        ("Al,a/1.jpg\nBo,b/1.jpg", ["a/1.jpg", "b/1.jpg"]),
    ],
)
def test_the_text_alone_tells_a_delimiter_from_a_comma_in_a_name(path, text, names):
    path.write_text(text)
    assert open_faces(path, check=False).names == names


def test_unquoted_paths_that_all_hold_a_comma_get_a_remedy(path):
    path.write_text("Lee, Al/1.jpg\nWu, Bo/1.jpg")
    with pytest.raises(InputError, match=r"line 1: there is no image .* Quote a path"):
        open_faces(path)


def test_a_tab_sets_a_name_apart_from_the_image_after_it(path):
    path.write_text("".join(f"{name.split('/')[0]}\t{name}\n" for name in NAMES), "utf-8")
    assert listed(path) == KINDS["list"][-1]


def test_labels_do_not_depend_on_the_order_of_a_listing(path, monkeypatch):
    folder, scandir = path.parent, os.scandir
    (twin := folder / unicodedata.normalize("NFD", NAMES[0])).parent.mkdir(exist_ok=True)
    twin.write_text("the same name, as a Mac spells it")
    (folder / "ann/photo.JPG").write_text("capitals")
    (folder / "ann/photo.HEIC").write_text("from a phone")

    class Reversed(list):
        def __enter__(self):
            return reversed(self)

        def __exit__(self, *_):
            pass

    usual = listed(folder)
    monkeypatch.setattr(os, "scandir", lambda path: Reversed(scandir(path)))
    assert listed(folder) == usual
    assert [label for _, label, _ in usual] == [0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3]


def test_a_list_starts_after_titles_of_any_length_and_ends_with_no_footer(path, monkeypatch):
    monkeypatch.setattr("mmhyperface.io.text._BLOCK_SIZE", 30)
    lines = [f"{n},{name},{n // 2}\n" for n, name in enumerate(NAMES)]
    path.write_text(text := "".join(["notes,,\n"] * 9 + ["row,path,label\n", *lines]), "utf-8")
    assert listed(path) == KINDS["list"][-1]
    path.write_text(f"{text}total,8\n", "utf-8")
    with pytest.raises(InputError, match="line 19: cannot read"):
        open_faces(path, check=False)
