"""Writing aligned crops of photos, and a sheet to check them by eye."""

from pathlib import Path
from typing import Any

from mmhyperface.datasets.sources.face_set import spread
from mmhyperface.datasets.sources.opening import Data, open_faces
from mmhyperface.datasets.sources.photos import Photos, is_set
from mmhyperface.errors import InputError
from mmhyperface.inference.embedding import read_batches, warn_of_doubts
from mmhyperface.io.files import check_folder, write_bytes
from mmhyperface.io.images import encode_image
from mmhyperface.io.names import stem
from mmhyperface.progress import PATIENCE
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
    source: Data,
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
    photos, targets = Photos(source), dict[Path, str]()
    check_folder(Path(out), photos.source)
    if sheet:
        _check_sheet(Path(sheet), photos.source, Path(out))
    for name in photos.names:
        # A list may lead outside its folder; the crops never do.
        parts = Path(name).parts[0 if is_set(photos.source) else -1 :]
        inside = "/".join(part for part in parts if part not in ("..", Path(name).anchor))
        if (target := Path(out, f"{stem(inside)}.png")) in targets:
            raise InputError(f"{targets[target]} and {name} would share {target}. Rename one.")
        targets[target] = name
    faces, paths = open_faces(photos, None, False, landmarks, detector=detector), [*targets]
    failed, several, tiles = {}, {}, list[Tile]()
    shown = set(spread(len(photos), _ROWS * _CROPS_A_ROW))
    for images, counts, errors in read_batches(faces, range(len(faces)), "Cropping", 1, PATIENCE):
        warn_of_doubts(faces, counts, errors)
        failed.update({faces.name(index): str(error) for index, error in errors.items()})
        for index, count in counts.items():
            image = images[0].permute(1, 2, 0).numpy()
            write_bytes(paths[index], encode_image(image, ".png"))
            if index in shown or not tiles:
                tiles.append(Tile([image], [faces.name(index)]))
            if (count or 0) > 1:
                several[faces.name(index)] = count
    if len(failed) == len(photos):
        raise InputError(f"No photo of {photos.source} gave a crop. {next(iter(failed.values()))}")
    found = dict(
        out=str(out), crops=len(photos) - len(failed), failed=failed, several_faces=several
    )
    if not sheet:
        return found
    rows = [("", tiles[n : n + _CROPS_A_ROW]) for n in range(0, len(tiles), _CROPS_A_ROW)]
    write_bytes(sheet, render(contact_sheet(rows)))
    return dict(found, sheet=str(sheet))
