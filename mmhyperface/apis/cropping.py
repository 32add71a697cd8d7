"""Writing aligned crops of photos, and a sheet to check them by eye."""

import hashlib
import io
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from PIL import Image, PngImagePlugin

from mmhyperface.datasets.sources.every_face import EveryFace
from mmhyperface.datasets.sources.face_set import FaceSet, spread
from mmhyperface.datasets.sources.folders import FaceFolder
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.sources.photos import Photos, is_set
from mmhyperface.errors import InputError, warn
from mmhyperface.io.files import check_folder, write_bytes
from mmhyperface.io.names import stem
from mmhyperface.progress import tracked
from mmhyperface.visualization.drawing import render
from mmhyperface.visualization.sheets import Tile, contact_sheet

_ROWS, _CROPS_A_ROW = 12, 8


def _check_sheet(sheet: Path, source: Path, out: Path) -> None:
    inside = any(sheet.resolve().is_relative_to(own.resolve()) for own in (source, out))
    if inside or sheet.suffix.lower() != ".png":
        raise InputError(
            f"The sheet {sheet} must be a .png outside {source} and {out}, where it would count "
            "as a face."
        )


def _targets(faces: FaceSet, out: Path) -> list[Path]:
    """Name each crop. A group photo's faces go into no folder, which would label them."""
    targets, own = dict[Path, str](), {path.resolve() for path in faces.stored_in()}
    for index, name in enumerate(faces.names):
        # A list may lead outside its folder; the crops never do.
        parts = Path(name).parts[0 if is_set(faces.source) else -1 :]
        inside = stem("/".join(part for part in parts if part not in ("..", Path(name).anchor)))
        if isinstance(faces, EveryFace) and faces.counts[index] > 1:
            inside = f"{inside.replace('/', '~')}.face{faces.places[index] + 1}"
        if (target := out / f"{inside}.png") in targets:
            raise InputError(f"{targets[target]} and {name} would share {target}. Rename one.")
        if target.resolve() in own:
            raise InputError(f"A crop would replace the photo {target}. Name another --out.")
        targets[target] = name
    return [*targets]


def _outdated(out: Path, targets: Collection[Path], mark: str) -> list[Path]:
    """Find the crops of photos that are gone. Any other image is not ours to remove."""
    try:
        found = [path for path in FaceFolder(out).stored_in() if path not in targets]
    except InputError:  # There is nothing yet.
        return []
    for path in found:
        if mark.encode() not in path.read_bytes():
            raise InputError(
                f"{path} is no crop of these photos, and would be mixed with them. Remove it, or "
                "name another --out."
            )
    return found


def _write(path: Path, image: Any, mark: str) -> None:
    for folder in reversed(path.parents):
        folder.mkdir(0o700, exist_ok=True)
    (text := PngImagePlugin.PngInfo()).add_text("Source", mark)
    Image.fromarray(image).save(data := io.BytesIO(), "PNG", pnginfo=text, compress_level=1)
    write_bytes(path, data.getvalue(), private=True)


def _remove(path: Path, out: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # A person's folder goes with their last crop.
        for folder in path.relative_to(out).parents[:-1]:
            (out / folder).rmdir()


def crop(
    source: Data,
    out: str | Path,
    landmarks: Any = None,
    detector: str | Path | None = None,
    sheet: str | Path | None = None,
    all_faces: bool = False,
) -> dict[str, Any]:
    """Write aligned crops of photos as PNG files in the folder ``out``.

    ``landmarks`` and ``detector`` are as for ``FaceInferencer``. The result counts the ``crops``,
    and names the photos that gave none: they ``failed``, or showed ``several_faces``. Earlier crops
    of those, and of photos that are gone, are removed. ``sheet`` is a ``.png`` to write, with up to
    96 evenly spread crops: landmarks of the wrong photos show only to the eye.

    With ``all_faces``, the faces of ``Ada/party.jpg`` become ``Ada~party.face1.png`` and so on.
    """
    if landmarks is None and not detector:
        raise InputError("To align photos, give their --landmarks or a --detector.")
    photos, out = Photos(source), Path(out)
    check_folder(out, photos.source)
    if sheet:
        _check_sheet(Path(sheet), photos.source, out)
    faces = open_faces(photos, None, False, landmarks, detector=detector, all_faces=all_faces)
    paths = _targets(faces, out)
    # Each crop carries this, by which a later run knows what it may remove.
    mark = hashlib.sha256(os.fsencode(photos.source.resolve())).hexdigest()[:32]
    crops, failed, several, tiles = 0, dict[str, Any](), dict[str, Any](), list[Tile]()
    shown = set(spread(len(faces), _ROWS * _CROPS_A_ROW))
    out.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(lock := out / ".cropping", mode=0o600):  # Two runs take turns.
        for path in _outdated(out, set(paths), mark) if is_set(photos.source) else ():
            _remove(path, out)
        for index in tracked(range(len(faces)), "Cropping"):
            try:
                image = faces.read(index)
            except InputError as error:
                warn(reason := str(error))
                count = getattr(error, "faces", 0)
                (several if count else failed)[faces.name(index)] = count or reason
                _remove(paths[index], out)
                continue
            _write(paths[index], image, mark)
            crops += 1
            if index in shown or not tiles:
                tiles.append(Tile([image], [faces.name(index)]))
        lock.unlink(missing_ok=True)
    if not tiles:
        raise InputError(f"No photo of {photos.source} gave a crop. {reason}")
    found = dict(out=str(out), crops=crops, failed=failed, several_faces=several)
    if not sheet:
        return found
    rows = [("", tiles[n : n + _CROPS_A_ROW]) for n in range(0, len(tiles), _CROPS_A_ROW)]
    write_bytes(sheet, render(contact_sheet(rows)), private=True)
    return dict(found, sheet=str(sheet))
