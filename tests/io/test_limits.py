"""Files past the limits, and files damaged at random."""

import contextlib
import os
import pickle
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from helpers import draw_face, python, refusal, result

from mmhyperface.apis import FaceInferencer
from mmhyperface.datasets.sources.bins import read_bin
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.datasets.sources.packs import write_pack
from mmhyperface.datasets.sources.recordio import MAGIC
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.evaluation.benchmarks.pairs.lists import read_pairs
from mmhyperface.io.limits import MOST_BYTES
from mmhyperface.io.tables import read_numbers, read_rows

MUTATIONS = int(os.getenv("FUZZ_MUTATIONS", "80"))


@contextlib.contextmanager
def memory_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def claiming(suffix, side):
    """A small file whose header declares a huge image."""
    data = bytearray(cv2.imencode(suffix, draw_face(0, 0))[1])
    if suffix == ".jpg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif suffix == ".png":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into("<ii", data, 18, side, side)
    return bytes(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 30_000])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
def test_an_image_of_too_many_pixels_is_refused_by_its_header(suffix, side, trained, tmp_path):
    (tmp_path / f"huge{suffix}").write_bytes(claiming(suffix, side))
    inferencer = FaceInferencer(trained.first)
    with (
        memory_under(20),
        pytest.raises(InputError, match=f"huge{suffix}: it has over 150,000,000"),
    ):
        open_faces(tmp_path).read(0)
    with pytest.warns(InputWarning, match="huge"):
        assert "pixels, the limit" in inferencer(tmp_path / f"huge{suffix}")[0]["error"]


@pytest.mark.slow
def test_the_command_holds_a_packs_records_to_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENCV_IO_MAX_IMAGE_PIXELS", raising=False)
    sound = b"P4 12800 12000 " + bytes(12_800 * 12_000 // 8)  # One bit a pixel.
    write_pack(tmp_path / "a.rec", [(0, sound)])
    code = "from mmhyperface.cli import main; main(['inspect', 'a.rec'])"
    assert "1 images are missing or damaged" in python(code, tmp_path)


def sparse(path, start=b"", size=MOST_BYTES + 100):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def test_a_huge_file_record_or_line_is_refused_unread(tmp_path):
    (tmp_path / "faces").mkdir()
    sparse(tmp_path / "faces/a.jpg")
    sparse(tmp_path / "a.rec", struct.pack("<II", MAGIC, MOST_BYTES + 4))
    (tmp_path / "a.idx").write_text("0\t0\n")
    text = sparse(tmp_path / "a.txt", b"1 2 1\n3 4 0\n")
    with memory_under(20):
        assert result("inspect", tmp_path / "faces")["problems"][0]["kind"] == "damaged"
        with pytest.raises(InputError, match=r"a\.jpg has 500,000,100 bytes"):
            open_faces(tmp_path / "faces").read(0)
        assert "key 0 at offset 0: the record is longer" in refusal("inspect", tmp_path / "a.rec")
        for read in (open_faces, read_rows, lambda path: read_numbers(path, "a b c")):
            with pytest.raises(InputError, match="line 3: it is longer than 16,384 bytes"):
                read(text)


@pytest.mark.parametrize("opcode", [pickle.BYTEARRAY8, pickle.BINBYTES8, pickle.FRAME])
def test_a_bin_cannot_claim_more_bytes_than_it_has(opcode, tmp_path):
    (path := tmp_path / "a.bin").write_bytes(b"\x80\x05" + opcode + struct.pack("<Q", 1 << 30))
    with memory_under(1), pytest.raises(InputError, match="cut short"):
        read_bin(path)


def test_a_bin_that_repeats_one_image_holds_it_once(tmp_path):
    image = np.zeros(100_000, np.uint8)
    (path := tmp_path / "a.bin").write_bytes(pickle.dumps(([image] * 2000, [True] * 1000)))
    with memory_under(5):
        assert len(read_bin(path)[0]) == 2000


def test_a_zero_byte_in_a_listed_name_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"first.jpg 0\nsec\0ond.jpg 1\n")
    with pytest.raises(InputError, match="line 2: it holds a zero byte"):
        open_faces(tmp_path / "a.txt", check=False).encoded(1)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at, kind = rng.integers(len(data) + 1), int(rng.integers(5))
        odd = [b"\xff" * 4, b"\0" * 4, b"\n", b'"', b"-", b"9" * 20, b"\r", b",", b"\xef\xbb\xbf"]
        piece = rng.bytes(rng.integers(1, 5)) if kind % 2 else odd[rng.integers(len(odd))]
        data[at : at + (0, 0, len(piece), len(piece), rng.integers(60))[kind]] = piece * (kind < 4)
    return bytes(data)


def read_everything(path):
    faces = open_faces(path, check=False)
    for index in range(len(faces)):
        faces.label(index), faces.name(index), faces.place(index), faces.encoded(index)
    return faces.num_classes


@pytest.mark.filterwarnings("ignore::mmhyperface.errors.InputWarning")
@pytest.mark.parametrize("name", ["a.rec", "a.idx", "a.bin", "list.txt", "pairs.txt", "ijb.txt"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(name, tmp_path):
    names = [f"{n}.jpg" for n in range(6)]
    for image in names:
        (tmp_path / image).write_bytes(b"face")
    write_pack(tmp_path / "a.rec", [(n // 2, b"face" + struct.pack("<I", MAGIC)) for n in range(6)])
    images = [b"face", np.arange(4, dtype=np.uint8), bytearray(b"face"), b"x"]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((images, np.array([True, False])), 5))
    (tmp_path / "list.txt").write_text("".join(f"{n} {i // 2}\n" for i, n in enumerate(names)))
    (tmp_path / "pairs.txt").write_text("".join(f"0.jpg {n} {n < '2':d}\n" for n in names[1:]))
    (tmp_path / "ijb.txt").write_text("1 2 1\n3 4 0\n5 6 0\n")
    read = {
        "a.idx": lambda path: read_everything(path.with_suffix(".rec")),
        "pairs.txt": lambda path: read_pairs(path, names),
        "ijb.txt": lambda path: read_numbers(path, "first second same"),
    }.get(name, read_everything)
    path, refused = tmp_path / name, 0
    sound = path.read_bytes()
    read(path)
    with memory_under(20):
        for seed in range(MUTATIONS):
            path.unlink()  # An earlier version may still be mapped.
            path.write_bytes(mutated(sound, np.random.default_rng(seed)))
            try:
                read(path)
            except InputError as error:
                refused += 1
                assert str(tmp_path) in str(error)
    assert 0 < refused < MUTATIONS
