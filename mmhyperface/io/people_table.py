"""The table that ``group`` writes, a user corrects, and the next run reads."""

import csv
import io
import re
from collections import UserString, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

from mmhyperface.errors import InputError, located
from mmhyperface.io.columns import GUARD, write_csv
from mmhyperface.io.names import Finder
from mmhyperface.io.tables import NO_NAME, as_typed_label, clean_name, real_number, whole_number
from mmhyperface.io.text import read_blocks

NOBODY = "none"
"""In ``suggested``: the face was left alone, and the user has since decided about it."""
_SIDES = "left", "top", "right", "bottom"
_COLUMNS = "name", "person", *_SIDES, "kappa", "suggested", "photo", "last_number"
_PHOTO = re.compile(r"(p[0-9a-f]{16})?")
# Excel saves what was typed in Windows-1252, and leaves the UTF-8 around it as it was.
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_REMEDY = "Correct the table, or name another --out."


@dataclass(slots=True)
class Row:
    """One face.

    Attributes:
        photo: A digest of its file, by which it is found after a move. Embeddings have none.
        person: A number, a name, or "" for a face that is left alone.
        suggested: What ``group`` last gave it.
        notes: The cells of the user's own columns.
    """

    name: str
    box: Sequence[float] = ()
    photo: str = ""
    kappa: float | None = None
    person: str = ""
    suggested: str = ""
    notes: Sequence[str] = ()

    @property
    def corrected(self) -> bool:
        return self.person != self.suggested


def is_number(person: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,8}", person))


def shown(person: str) -> str:
    """Spell a number so that it is not taken for the row of a classifier."""
    return f"person {person}" if is_number(person) else person


def _person(cell: str) -> str:
    person = as_typed_label(" ".join(cell.split()))
    if NO_NAME.fullmatch(person):
        raise InputError(f"{person!r} names nobody. Write a name or a number, or empty the cell.")
    return number if is_number(number := person.removeprefix("person ")) else person


def _row(cells: dict[str, str], notes: list[str]) -> Row:
    box: Any = [real_number(cells[side]) for side in _SIDES if cells.get(side)]
    photo, kappa = cells.get("photo", "").lower(), real_number(cells.get("kappa", ""))
    if not cells["name"] or len(box) not in (0, 4) or None in box or not _PHOTO.fullmatch(photo):
        raise InputError(f"cannot read {cells}. {_REMEDY}")
    # In a table without suggestions, every row is the user's own.
    people = _person(cells["person"]), _person(cells.get("suggested", NOBODY))
    return Row(clean_name(cells["name"]), box, photo, kappa, *people, notes)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the heading and the lines below it. Unlike a list's, a cell may hold line breaks."""
    data = b"".join(block.data for block in read_blocks(path))
    text = data.decode(errors="surrogateescape").translate(_WINDOWS)
    if "\0" in text:
        raise InputError(f"{path} is damaged, or is no text. Save it as CSV, or restore it.")
    for skipped, line in enumerate(text.split("\n", 100)[:100]):
        for mark in ",;\t|":
            if {"name", "person"} <= {own.strip(' "').casefold() for own in line.split(mark)}:
                rest = io.StringIO(text.split("\n", skipped)[-1])
                reader = csv.reader(rest, delimiter=mark, skipinitialspace=True, strict=True)
                try:
                    yield from ((skipped + reader.line_num, cells) for cells in reader)
                except csv.Error as error:
                    place = f"{path}, line {skipped + reader.line_num}"
                    raise InputError(f"{place}: {error}. {_REMEDY}") from None
                return
    raise InputError(f"{path} has no columns 'name' and 'person'. {_REMEDY}")


def _version(path: Path) -> tuple[int, int] | None:
    status = path.stat() if path.is_file() else None
    return (status.st_size, status.st_mtime_ns) if status and status.st_size else None


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    """The share of two boxes that both cover. A row without one is of the whole image."""
    if not (a and b):
        return 1
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / max(sum((own[2] - own[0]) * (own[3] - own[1]) for own in (a, b)) - shared, 1)


@dataclass
class PeopleTable:
    """Its rows, the ``headings`` of the user's columns, and the highest number ever given."""

    path: Path
    rows: list[Row] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    last_number: int = 0
    _read_at: tuple[int, int] | None = None

    @classmethod
    def read(cls, path: Path) -> "PeopleTable":
        if (version := _version(path)) is None:
            return cls(path)
        heading = next(lines := _lines(path))[1]
        keys = [own.strip().casefold() for own in heading]
        if twice := [key for key in _COLUMNS if keys.count(key) > 1]:
            raise InputError(f"{path} has two columns {twice[0]!r}. {_REMEDY}")
        theirs = [n for n, key in enumerate(keys) if key not in _COLUMNS]
        rows, spellings, numbers = dict[Any, Row](), dict[str, str](), [0]
        for line, cells in lines:
            if cells == heading or not "".join(cells).strip():
                continue
            with located(f"{path}, line {line}"):
                if any(cells[len(keys) :]) or len(cells) <= max(map(keys.index, _COLUMNS[:2])):
                    raise InputError(
                        f"it has {len(cells)} cells, and the heading {len(keys)}. {_REMEDY}"
                    )
                cells += [""] * (len(keys) - len(cells))
                ours = {
                    key: GUARD.sub("", cells[keys.index(key)].strip())
                    for key in _COLUMNS
                    if key in keys
                }
                row = _row(ours, [cells[n] for n in theirs])
                if rows.setdefault((row.name, row.photo, *row.box), row) != row:
                    raise InputError(f"an earlier line has this face of {row.name} too. Keep one.")
                if (other := spellings.setdefault(row.person.casefold(), row.person)) != row.person:
                    raise InputError(
                        f"{row.person!r} is {other!r} on an earlier line. Spell it one way."
                    )
            numbers += (int(own) for own in (row.person, row.suggested) if is_number(own))
            numbers.append(whole_number(ours.get("last_number", "")) or 0)
        return cls(path, [*rows.values()], [heading[n] for n in theirs], max(numbers), version)

    def _pairs(self, faces: Sequence[Row]) -> Iterator[tuple[Row, list[int]]]:
        """Yield each row with the faces that it may mean, by the surest signs first."""
        for fields in (("name", "photo"), ("photo",), ("name",)):
            key, table = attrgetter(*fields), defaultdict(list)
            for index, face in enumerate(faces):
                table[key(face)].append(index)
            yield from ((row, table[key(row)]) for row in self.rows if key(row))
        # Without digests, a name may have gained or lost its leading folders.
        find = Finder([face.name for face in faces])
        for row in self.rows:
            if (
                not (row.photo and faces[0].photo)
                and (found := find.get(row.name, str(self.path))) is not None
            ):
                yield row, find.repeats.get(found, [found])

    def take_over(self, faces: Sequence[Row]) -> list[Row]:
        """Give each face what its row says. Return the rows of absent faces that the user wrote."""
        earlier, found = dict[int, Row](), set[int]()
        for row, indices in self._pairs(faces) if self.rows else ():
            free = [
                n for n in indices if n not in earlier and _overlap(row.box, faces[n].box) > 0.5
            ]
            if id(row) in found or not free:
                continue
            if not row.box and sum(faces[n].name == faces[free[0]].name for n in indices) > 1:
                raise InputError(
                    f"{self.path}: {row.name} shows several faces, and its row has no box. Remove "
                    "that row."
                )
            earlier[max(free, key=lambda n: _overlap(row.box, faces[n].box))] = row
            found.add(id(row))
        same = (
            row.photo == faces[n].photo or not (row.photo and faces[n].photo)
            for n, row in earlier.items()
        )
        if self.rows and not any(same):
            raise InputError(
                f"{self.path} is of other photos, such as {self.rows[0].name}. Give those too, or "
                "name another --out. If they were only edited, delete its column 'photo'."
            )
        for index, row in earlier.items():
            face = faces[index]
            face.person, face.suggested, face.notes = row.person, row.suggested, row.notes
        return [
            row for row in self.rows if id(row) not in found and (row.corrected or any(row.notes))
        ]

    def write(self, rows: Sequence[Row]) -> None:
        if _version(self.path) != self._read_at:
            raise InputError(f"{self.path} was saved meanwhile, and is left as it is. Run again.")
        sides = _SIDES * any(row.box for row in rows)

        def cells(row: Row) -> list[Any]:
            suggested = row.suggested or NOBODY * row.corrected
            last = self.last_number if row is rows[0] else None
            # The user's own cells go back as they came, formulas included.
            notes = map(UserString, row.notes or [""] * len(self.headings))
            box: Any = row.box or [None] * len(sides)
            return [row.name, row.person, *box, row.kappa, suggested, row.photo, last, *notes]

        heading = [key for key in _COLUMNS if sides or key not in _SIDES]
        write_csv(self.path, heading + self.headings, map(cells, rows), private=True)
