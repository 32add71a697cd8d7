"""The lists of IJB-B and IJB-C, in insightface's layout, and those of IJB-A."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.fusion.pooling import Templates
from mmhyperface.io.images import is_image_name
from mmhyperface.io.names import Finder
from mmhyperface.io.tables import (
    image_rows,
    iter_rows,
    line_of_numbers,
    read_numbers,
    unreadable,
    whole_number,
)
from mmhyperface.people.pairs import Pairs


class Subjects(NamedTuple):
    """Some of the ``templates``, by their ``places`` in its ``ids``, and the subject of each."""

    templates: Templates
    places: np.ndarray | slice
    subjects: np.ndarray


def _templates(rows: Sequence[tuple[int, int, Any]]) -> Templates:
    images, listed, media = zip(*rows, strict=True)
    ids, template = np.unique(listed, return_inverse=True)
    return Templates(ids, np.array(images), template, np.unique(media, return_inverse=True)[1])


def read_templates(path: Path, names: Sequence[str]) -> Templates:
    """Read ``face_tid_mid.txt``."""
    find, form, rows = Finder(names), "image template medium", []
    for row in image_rows(path, form, find):
        if len(row.fields) != 3 or (template := whole_number(row.fields[1])) is None:
            raise unreadable(path, row, form)
        rows.append((find(row.fields[0], f"{path}, line {row.line}"), template, row.fields[2]))
    return _templates(rows)


def _places(templates: Templates, listed: np.ndarray, path: Path) -> np.ndarray:
    """Turn templates' numbers into their indices in ``templates.ids``."""
    ids = templates.ids
    if ids[0] >= 0 and ids[-1] < 1 << 24:  # Looking up is ten times faster than searching.
        table = np.zeros(ids[-1] + 1, dtype=np.int32)
        table[ids] = np.arange(len(ids))
        places = table.take(listed, mode="clip")
    else:
        places = np.searchsorted(ids, listed).clip(max=len(ids) - 1)
    for column in range(listed.shape[1]):
        if (unknown := ids[places[:, column]] != listed[:, column]).any():
            row = int(unknown.argmax())
            raise InputError(
                f"{path}, line {line_of_numbers(path, row)}: template {listed[row, column]} has "
                "no images. Give the template list of the same benchmark."
            )
    return places


def read_template_pairs(path: Path, templates: Templates) -> Pairs:
    """Read ``template_pair_label.txt``."""
    table = read_numbers(path, "template template label")
    if (bad := (table[:, 2] != 0) & (table[:, 2] != 1)).any():
        raise InputError(
            f"{path}, line {line_of_numbers(path, int(bad.argmax()))}: the label is "
            f"{table[bad.argmax(), 2]}. Write 1 for the same person and 0 for different people."
        )
    first, second = _places(templates, table[:, :2], path).T
    return Pairs(first.copy(), second.copy(), table[:, 2] == 1)


def _subject_rows(path: Path, form: str) -> Iterator[tuple[str, int, int, list[str]]]:
    """Yield the location, the template, its subject and the other fields of each line."""
    subjects: dict[int, int] = {}
    for row in iter_rows(path):
        # In a line split by spaces, the numbers read as the start of the image's path.
        if spaced := re.fullmatch(r"([0-9]+) +([0-9]+) +(.+)", row.fields[0]):
            row.fields[:1] = spaced.groups()
        template, subject = (whole_number(field) for field in [*row.fields, ""][:2])
        if not subjects and row.is_heading(2) and not is_image_name(row.fields[-1]):
            heading = [field.upper() for field in row.fields]
            if "SUBJECT_ID" in heading and heading.index("SUBJECT_ID") != 1:
                raise unreadable(path, row, form)
            continue
        if template is None or subject is None or len(row.fields) < form.count(",") + 1:
            raise unreadable(path, row, form)
        if subjects.setdefault(template, subject) != subject:
            raise InputError(
                f"{path}, line {row.line}: template {template} had subject {subjects[template]} "
                "on an earlier line. Copy the list again."
            )
        yield f"{path}, line {row.line}", template, subject, row.fields[2:]
    if not subjects:
        raise InputError(f"{path} lists no templates. Write '{form}' on each line.")


def read_subjects(path: Path, templates: Templates) -> Subjects:
    """Read a 1:N gallery or probe list, in which a template may have many lines."""
    place_of, found = {number: n for n, number in enumerate(templates.ids.tolist())}, {}
    for place, template, subject, _ in _subject_rows(path, "template,subject"):
        if template not in place_of:
            raise InputError(
                f"{place}: template {template} has no images. Give the template list of the "
                "same benchmark."
            )
        found[place_of[template]] = subject
    return Subjects(templates, np.array(list(found)), np.array(list(found.values())))


def read_metadata(path: Path, find: Finder) -> Subjects:
    """Read one of IJB-A's lists of images.

    A photo may show several subjects, so its crop is first looked for as ``subject/file``.
    """
    rows, subjects, shown = [], {}, dict[int, int]()
    for place, template, subject, rest in _subject_rows(path, "template,subject,file,medium"):
        image = find(own if (own := f"{subject}/{rest[0]}") in find else rest[0], place)
        if shown.setdefault(image, subject) != subject:
            raise InputError(
                f"{place}: {rest[0]} shows subjects {shown[image]} and {subject}, and has one "
                f"crop. Save each subject's as SUBJECT/FILE, as in {subject}/{rest[0]}."
            )
        rows.append((image, template, rest[1]))
        subjects[template] = subject
    templates = _templates(rows)
    return Subjects(templates, slice(None), np.array([subjects[n] for n in templates.ids.tolist()]))


def read_comparisons(path: Path, listed: Subjects) -> Pairs:
    """Read IJB-A's ``verify_comparisons_K.csv``."""
    first, second = _places(listed.templates, read_numbers(path, "template template"), path).T
    return Pairs(first, second, listed.subjects[first] == listed.subjects[second])


def find_splits(folder: Path, first: str, second: str) -> list[tuple[Path, Path]]:
    """Find IJB-A's ``splitK/<first>_K.csv`` and ``<second>_K.csv``, in or just below a folder."""
    found = [*folder.glob(f"split*/{first}_*.csv"), *folder.glob(f"*/split*/{first}_*.csv")]
    numbered = [(int(m[1]), p) for p in found if (m := re.fullmatch(r".*_([0-9]+)", p.stem))]
    return [(path, path.with_name(f"{second}_{k}.csv")) for k, path in sorted(numbered)]
