"""The faces on which κ is fitted and judged for recognisers that were trained elsewhere.

DATA holds ``lfw`` with the split's lists, and ``cfp``, both aligned. κ is fitted on LFW's people
who are not in CFP and on CFP's first 200. Settings are chosen on the next 50, and the other 250
are reported.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmhyperface.datasets.sources.face_set import FaceSet
from mmhyperface.datasets.sources.opening import open_faces
from mmhyperface.people.pairs import Pairs

PEOPLE = dict(fit=range(1, 201), val=range(201, 251), test=range(251, 501))
Change = Callable[[np.ndarray], np.ndarray]


def open_part(data: Path, part: str, scratch: Path) -> FaceSet:
    lines = [
        f"{path.relative_to(data)} {person}"
        for person in PEOPLE[part]
        for path in sorted(data.glob(f"cfp/Data/Images/{person:03d}/*/*.jpg"))
    ]
    if part == "fit":
        lfw = open_faces(data / "lfw/train_no_cfp.txt")
        lines += [f"lfw/{lfw.name(n)} {1000 + lfw.label(n)}" for n in range(len(lfw))]
    (path := scratch / f"{part}.txt").write_text("\n".join(lines))
    return open_faces(path, data)


def frontal_with_profile(faces: FaceSet) -> Pairs:
    frontal = np.array(["frontal" in name for name in faces.names])
    first, second = (
        side.ravel() for side in np.meshgrid(*map(np.flatnonzero, (frontal, ~frontal)))
    )
    return Pairs(first, second, faces.labels[first] == faces.labels[second])


def changed(faces: FaceSet, index: int, change: Change) -> np.ndarray:
    """One image, changed in the same way whenever it is asked for."""
    np.random.seed(index)
    return change(faces.read(index))


def batches(faces: FaceSet, change: Change, size: int = 8) -> Iterator[Tensor]:
    for start in range(0, len(faces), size):
        images = [changed(faces, n, change) for n in range(start, min(start + size, len(faces)))]
        yield torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
