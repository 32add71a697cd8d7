import os
import threading

import pytest

from mmhyperface.io.files import atomic_path


@pytest.mark.parametrize("bulk", [True, False])
def test_a_write_waits_for_the_disk_unless_in_bulk(tmp_path, monkeypatch, bulk):
    monkeypatch.setattr(os, "fsync", (synced := []).append)
    with atomic_path(tmp_path / "file", bulk) as partial:
        partial.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"] and bool(synced) != bulk


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_writers_of_one_file_take_turns(tmp_path):
    path, inside, crowds = tmp_path / "file", [], []

    def write(letter):
        for _ in range(30):
            with atomic_path(path) as partial:
                inside.append(letter)
                partial.write_text(letter * 100_000)
                crowds.append(len(inside))
                inside.pop()

    writers = [threading.Thread(target=write, args=letter) for letter in "abc"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert crowds == [1] * 90 and len(set(path.read_text())) == 1
    assert list(tmp_path.iterdir()) == [path]
