"""Whom a path shows. Folders, embeddings files and benchmarks all go by this rule."""

import re
from collections.abc import Iterable, Sequence

from mmhyperface.errors import InputError

Level = int | str | None
"""Which folder on the way to an image names its person: 1, 2, "1-2" for both, or 0 for none."""

# Folders that sort photos by something other than their person, as CFP's two views do.
_NO_PERSON = re.compile(
    r"front(al)?|profile|side|left|right|rgb|n?ir|depth|train|val|test|gallery|probe|aligned|data"
    r"|(image|img|photo|picture|face|crop)s?|(clip|video|session|cam|camera|day)[ _-]?\d*"
    r"|\d{4}-\d\d-\d\d|\.\.",
    re.IGNORECASE,
)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class TwoReadingsError(InputError):
    """Several levels of folders could be the people."""


def _only_level(paths: list[list[str]], absolute: bool) -> int:
    """Find the one level that can be the people, or 0 if none can."""
    level = 1
    # Folders that only lead to the set are passed over.
    while min(map(len, paths)) > level and len({path[level - 1] for path in paths}) == 1:
        if not (absolute or _NO_PERSON.fullmatch(paths[0][level - 1])):
            break
        level += 1
    for path in paths:
        for lower, name in enumerate(path[level:], level + 1):
            if not _NO_PERSON.fullmatch(name):
                both = "/".join(path[level - 1 : lower])
                count = len({own[lower - 1] for own in paths if len(own) >= lower})
                raise TwoReadingsError(
                    f"Which folder of {both} is the person? There may be {count:,} people further "
                    f"down. Give --person-level {level} for {path[level - 1]!r}, {lower} for "
                    f"{name!r}, {level}-{lower} for {both!r}, or 0 for nobody (in a config or in "
                    "Python, person_level)."
                )
    return level if any(path and not _NO_PERSON.fullmatch(path[level - 1]) for path in paths) else 0


def people_by_folder(names: Sequence[str], level: Level = None) -> list[str]:
    """Return the person of each ``clean_name``, or "" for nobody."""
    folders = [name.rpartition("/")[0] for name in names]
    paths = {folder: [*filter(None, folder.split("/"))] for folder in dict.fromkeys(folders)}
    if level is None:
        level = _only_level([*paths.values()], all(map(_ABSOLUTE.match, names)))
    found = re.fullmatch(r"0|([1-9]\d*)(?:-(\d+))?", str(level))
    if not found or (first := int(found[1] or 0)) > (last := int(found[2] or first)):
        raise InputError(f"The person's level is a number, such as 2, or 1-2; not {level!r}.")
    people = {
        folder: "/".join(path[first - 1 : last]) if len(path) >= last else ""
        for folder, path in paths.items()
    }
    return [people[folder] for folder in folders]


def check_apart(sources: Iterable[tuple[object, Iterable[str | None]]]) -> None:
    """Stop if two sources share a numbered person, as each may have counted its own from 0."""
    seen: dict[str, object] = {}
    for source, people in sources:
        for person in filter(None, people):
            if seen.setdefault(person, source) != source and re.search(r"\d", person):
                raise InputError(
                    f"{seen[person]} and {source} each have a person {person!r}. If they are two "
                    "people, give them names of their own, by their folders or in a list. If they "
                    "are one, give the sets one at a time."
                )
