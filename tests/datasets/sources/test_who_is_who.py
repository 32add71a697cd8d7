"""People are read as they were typed, or the reader asks."""

import csv
import shutil

import numpy as np
import pytest
from helpers import draw_face, refusal, result, write_people
from PIL import Image

from mmhyperface.apis import FaceInferencer, Gallery, embed_to_file, inspect_faces, pack
from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.errors import InputError
from mmhyperface.io.columns import read_groups
from mmhyperface.io.embeddings import read_embeddings


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def people_of(faces):
    faces.require_labels()
    people = [faces.person(n) for n in range(len(faces))]
    assert len(set(people)) == len(set(faces.labels))
    return people


def stored(names, **more):
    return read_embeddings(dict(names=names, mu=np.ones((len(names), 2)), **more))


def table(folder, text, **options):
    (folder / "list.csv").write_text(text.replace("|", "\n"), "utf-8")
    return open_faces(folder / "list.csv", check=False, **options)


@pytest.mark.parametrize(
    ("folders", "level", "wanted"),
    [
        ("00123 0123", None, "00123 0123"),
        ("001/frontal 001/profile 002/frontal", None, "001 001 002"),
        ("Ada Ada/2024-05-01 Bo/clip_2", None, "Ada Ada Bo"),
        ("images/Ada images/Bo", None, "Ada Bo"),
        ("IT/Ada IT/Bo Sales/Cy", 2, "Ada Bo Cy"),
        ("IT/Ada Sales/Cy", 2, "Ada Cy"),
        ("Ada Interns/Bo Interns/Cy", 1, "Ada Interns Interns"),
        ("Ada/x1 Ada/x2", "1", "Ada Ada"),
        ("mon/Ada mon/Bo tue/Ada tue/Bo", 2, "Ada Bo Ada Bo"),
        ("F1/MID1 F1/MID2 F2/MID1", "1-2", "F1/MID1 F1/MID2 F2/MID1"),
        ("frontal profile", 1, "frontal profile"),
    ],
)
def test_folders_and_stored_names_go_by_one_rule(tmp_path, folders, level, wanted):
    names = [f"{folder}/1.png" for folder in folders.split()]
    touch(tmp_path, names)
    for read in (
        lambda level: people_of(open_faces(tmp_path, person_level=level)),
        stored(names).people,
    ):
        assert read(level) == wanted.split()
        if level is not None:
            with pytest.raises(InputError, match="--person"):
                read(None)


def test_only_work_on_people_asks_about_nested_folders(tmp_path):
    touch(tmp_path, ["IT/Ada/1.png", "IT/Bo/1.png", "Sales/Cy/1.png"])
    faces = open_faces(tmp_path)
    assert len(faces) == 3 and faces.person(0) is None
    with pytest.raises(InputError, match="1 for 'IT', 2 for 'Ada', 1-2 for 'IT/Ada'"):
        faces.people()
    assert open_faces(tmp_path, person_level=0).people() == []
    assert FaceDataset(str(tmp_path), person_level=2).faces.labels.tolist() == [0, 1, 2]
    assert "not 'two'" in refusal("inspect", tmp_path, "--person-level", "two")


def test_thumbnails_and_deleted_files_are_no_photos(tmp_path):
    names = ["@ada/1.jpg", "Bo/1.jpg"]
    clutter = [
        "Bo/@eaDir/1.jpg/M.jpg",
        "#recycle/Cy/1.jpg",
        "Bo/Thumbs/1.jpg",
        "$RECYCLE.BIN/2.jpg",
    ]
    assert open_faces(touch(tmp_path, names + clutter)).names == names


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("photo,employee,department|a.jpg,Ada,IT|b.jpg,Bo,IT", "Ada Bo"),
        ("Notes;Photo;Name|;a.jpg;Ada|new;b.jpg;Bo", "Ada Bo"),
        (",path,label|4,a.jpg,7|9,b.jpg,3", "7 3"),
        ("photo,person,room|a.jpg,Ada,1|b.jpg,Bo,1", "Ada Bo"),
        ("Foto,Schüler|a.jpg,Ada,|b.jpg,Bo,", "Ada Bo"),
        ("0\t4.000000\ta.jpg|1\t2.000000\tb.jpg", "4 2"),
        ("1\ta.jpg\t4|1\tb.jpg\t2", "4 2"),
        ("a.jpg 0 4 0|b.jpg 0 2 0", "4 2"),
        ("a.jpg 00123|b.jpg 0123|c.jpg 123|d.jpg 123.0", "00123 0123 123 123"),
        ('"a.jpg","00123"|"b.jpg","0123"', "00123 0123"),
        ("a.jpg 2024000001|b.jpg 7|c.jpg " + "9" * 20, "2024000001 7 " + "9" * 20),
    ],
)
def test_a_table_gives_its_people_as_typed(tmp_path, text, wanted):
    assert people_of(table(tmp_path, text)) == wanted.split()


def test_padded_numbers_still_name_the_classifiers_rows(tmp_path):
    faces = table(tmp_path, "a.jpg 010|b.jpg 002|c.jpg 100")
    assert (people_of(faces), faces.labels.tolist()) == (["010", "002", "100"], [10, 2, 100])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("photo,name,class|a.jpg,Ada,7|b.jpg,Bo,7", ["photo", "name"]),
        ("photo,pupil,class|a.jpg,Ada,7|b.jpg,Bo,7", [1, 2]),
        ("photo,Staff_No,name|a.jpg,Ada,Li|b.jpg,Bo,Li", ["photo", "Staff_No"]),
        ("photo,person|a.jpg,Ada,7|b.jpg,Bo,7", [1, 2]),
        ("photo,team|a.jpg,Ada|b.jpg,Bo", [1, 2]),
        ("a.jpg,Ada,IT|b.jpg,Bo,IT", [1, 2]),
    ],
)
def test_a_table_with_two_readings_asks(tmp_path, text, columns):
    with pytest.raises(InputError, match=r"which of .* is the person.*--columns 1 2"):
        table(tmp_path, text)
    assert people_of(table(tmp_path, text, columns=columns)) == ["Ada", "Bo"]


@pytest.mark.parametrize("cell", ["", "#N/A", "NaN", "?", "2.02400E+11", "1042"])
def test_a_spoilt_cell_is_no_person(tmp_path, cell):
    with pytest.raises(InputError, match=r"list\.csv, line [23]"):
        table(tmp_path, f"photo,name,age|a.jpg,E17,30|b.jpg,{cell},40")


def test_badges_may_mix_numbers_and_names_once_their_column_is_named(tmp_path):
    assert people_of(table(tmp_path, "a.jpg,E17|b.jpg,042", columns=[1, 2])) == ["E17", "042"]


@pytest.mark.parametrize(
    "names",
    [
        ["Ada", "Bo"],
        ["Ada/1.jpg", "Bo/side/1.jpg"],
        ["/x/Ada/1.jpg", "/x/Bo/1.jpg"],
        [r"C:\x\Ada\1", r"C:\x\Bo\1"],
    ],
)
def test_a_name_from_another_tool_tells_its_person(names):
    assert stored(names).people() == ["Ada", "Bo"]


def test_a_file_name_or_a_key_is_no_person():
    for embeddings in (stored(["1.jpg", "2.jpg"]), stored(["1", "2"], format_version=1)):
        with pytest.raises(InputError, match="does not say whom 1"):
            embeddings.people()
        assert embeddings.people(person="Ada") == ["Ada", "Ada"]
    with pytest.raises(InputError, match="several people"):
        stored(["Ada", "Bo"]).people(person="Ada")


def test_groups_go_by_the_stored_people(tmp_path):
    (path := tmp_path / "groups.csv").write_text("1,old\n2,young")
    assert read_groups(path, ["x/a.jpg", "x/b.jpg"], ["2", "1"]).tolist() == ["young", "old"]
    with pytest.raises(InputError, match="1 is a person, and another's folder"):
        read_groups(path, ["1/a.jpg", "2/b.jpg"], ["2", "1"])


def test_a_lists_people_reach_the_gallery_through_its_embeddings(trained, data, tmp_path):
    (path := tmp_path / "l.txt").write_text("p20/0.png 00123\np20/1.png 00123\np21/0.png 0123")
    embed_to_file(trained.student, open_faces(path, data / "test"), tmp_path / "e.npz")
    gallery = Gallery(tmp_path / "g", FaceInferencer(trained.student))
    gallery.enrol_file(tmp_path / "e.npz")
    assert gallery.people() == {"00123": 2, "0123": 1}


def test_two_packs_people_are_never_merged(trained, tmp_path):
    packs, files = [tmp_path / "a", tmp_path / "b"], [tmp_path / "a.npz", tmp_path / "b.npz"]
    for number, (folder, file) in enumerate(zip(packs, files, strict=True)):
        pack(write_people(tmp_path / f"faces{number}", [20 + number], 2), folder)
        embed_to_file(trained.student, folder, file)
    inferencer = FaceInferencer(trained.student)
    for method, sources in ((Gallery.enrol, packs), (Gallery.enrol_file, files)):
        gallery = Gallery(tmp_path / "g", inferencer)
        with pytest.raises(InputError, match="each have a person '0'"):
            method(gallery, sources)
        method(gallery, sources[0]), method(gallery, sources[0])
        with pytest.raises(InputError, match="numbers its people from 0"):
            method(gallery, sources[1])
        assert gallery.people() == {"0": 2}


def test_inspect_names_every_copy_with_its_original(tmp_path):
    for person in range(5):
        (tmp_path / f"p{person}").mkdir()
        for name in ("a.png", "b.bmp"):
            Image.fromarray(draw_face(person, 0)).save(tmp_path / f"p{person}" / name)
    (problem,) = inspect_faces(tmp_path)["problems"]
    wanted = [f"{tmp_path}/p{n}/b.bmp repeats {tmp_path}/p{n}/a.png" for n in range(5)]
    assert (problem["kind"], problem["examples"]) == ("duplicate", wanted)


def test_a_pack_is_cleaned_by_its_edited_audit(trained, data, tmp_path):
    faces = shutil.copytree(data / "test", tmp_path / "faces")
    write_people(faces, [30], 1)  # Someone's only image has empty cells.
    pack(faces, old := tmp_path / "old")
    with open(result("audit", trained.student, old, "--out", tmp_path / "audit")["table"]) as file:
        heading, _, *rows = csv.reader(file)
    rows[0][1] = "6"
    with (kept := tmp_path / "kept.csv").open("w") as file:
        csv.writer(file).writerows([heading, *rows])
    assert "--data-root" in refusal("pack", kept, "--out", tmp_path / "new")
    result("pack", kept, "--data-root", old, "--out", tmp_path / "new")
    before, after = open_faces(old), open_faces(tmp_path / "new")
    assert {(after.encoded(n), after.label(n)) for n in range(len(after))} == {
        (before.encoded(before.names.index(row[0])), int(row[1])) for row in rows
    }
    assert people_of(table(tmp_path, "26|1", root=old)) == ["5", "0"]
    with pytest.raises(InputError, match=r"no .*27 .*line 2"):
        table(tmp_path, "26|27", root=old)
