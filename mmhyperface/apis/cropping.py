"""Writing aligned crops of photos, and a sheet to check them by eye."""

from pathlib import Path
from typing import Any

from mmhyperface.datasets.sources.detection import Detector
from mmhyperface.datasets.sources.face_set import spread
from mmhyperface.datasets.sources.photos import Photo, crop_photos, is_set, list_photos
from mmhyperface.errors import InputError
from mmhyperface.io.files import check_folder, write_bytes
from mmhyperface.io.images import encode_image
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


def crop(
    source: str | Path,
    out: str | Path,
    landmarks: Any = None,
    detector: str | Path | None = None,
    sheet: str | Path | None = None,
) -> dict[str, Any]:
    """Write aligned crops of photos as PNG files in the folder ``out``.

    ``landmarks`` and ``detector`` are as for ``FaceInferencer``. The result counts the ``crops``,
    and names the photos that ``failed`` or that showed ``several_faces``. ``sheet`` is a ``.png``
    to write, with up to 96 evenly spread crops: landmarks of the wrong photos show only to the eye.
    """
    if landmarks is None and not detector:
        raise InputError("To align photos, give their --landmarks or a --detector.")
    check_folder(Path(out), Path(source))
    if sheet:
        _check_sheet(Path(sheet), Path(source), Path(out))
    photos, targets = list_photos(source), dict[Path, Photo]()
    for photo in photos:
        # A list may lead outside its folder; the crops never do.
        parts = Path(photo.name).parts[0 if is_set(Path(source).expanduser()) else -1 :]
        name = "/".join(part for part in parts if part not in ("..", Path(photo.name).anchor))
        if (target := Path(out, f"{stem(name)}.png")) in targets:
            raise InputError(
                f"{targets[target].name} and {photo.name} would share {target}. Rename one."
            )
        targets[target] = photo
    crops = crop_photos(photos, landmarks, Detector(detector) if detector else None)
    failed, several, tiles = {}, {}, list[Tile]()
    shown = set(spread(len(photos), _ROWS * _CROPS_A_ROW))
    for number, (target, done) in enumerate(zip(tracked(targets, "Cropping"), crops, strict=True)):
        if done.image is None:
            failed[done.photo.name] = done.error
            continue
        write_bytes(target, encode_image(done.image, ".png"))
        if number in shown or not tiles:
            tiles.append(Tile([done.image], [done.photo.name]))
        if (done.faces or 0) > 1:
            several[done.photo.name] = done.faces
    if len(failed) == len(photos):
        raise InputError(f"No photo of {source} gave a crop. {next(iter(failed.values()))}")
    found = dict(
        out=str(out), crops=len(photos) - len(failed), failed=failed, several_faces=several
    )
    if not sheet:
        return found
    rows = [("", tiles[n : n + _CROPS_A_ROW]) for n in range(0, len(tiles), _CROPS_A_ROW)]
    write_bytes(sheet, render(contact_sheet(rows)))
    return dict(found, sheet=str(sheet))
