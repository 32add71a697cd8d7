"""An ensemble's stored (μ, κ) for K views of each image.

The folder holds ``cache.json``, which says what the cache was made from, and one ``.npy`` a
view and run of images. A row is μ in float16 and κ in float32, as κ can pass float16's range.
From version 2 on, it ends in a checksum.
"""

import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from mmhyperface.errors import InputError
from mmhyperface.io.files import OpenFile, write_bytes, write_json

FORMAT_VERSION = 3
_MANIFEST = "cache.json"
_ROUNDING = 0.005


def _checksums(rows: np.ndarray) -> np.ndarray:
    """Add up each row's 16-bit words. The sum cannot wrap, and is never 0."""
    return rows.view("<u2").reshape(len(rows), -1)[:, :-2].sum(axis=1, dtype="<u4") + 1


def _upgrade(manifest: dict[str, Any]) -> None:
    """Before version 3, the data's digest was kept in parts, and every teacher fused by BEA."""
    if manifest["format_version"] < 3:
        manifest["data"] += manifest.pop("index", "") + manifest.pop("content", "")
        summed = dict(reduce="sum") if manifest["teacher"]["reduce"] == "sum" else {}
        manifest["teacher"]["rule"] = dict(
            type="BEATeacher", fusion=dict(type="BEAFusion", **summed)
        )


class TeacherCache:
    """A cache folder, whole or not.

    Attributes:
        clean: Its one view is the image as it is, which stands for every other.
        manifest: What the cache was made from, or ``None`` before it is started.
    """

    def __init__(self, path: str | Path, views: int = 4, clean: bool = False) -> None:
        if not isinstance(views, int) or views < 1:
            raise InputError(f"A teacher cache needs 1 view or more, not {views!r}.")
        self.path, self.views, self.clean = Path(path).expanduser(), 1 if clean else views, clean
        self._files = dict[Path, OpenFile]()
        self.manifest: Any = None
        if (self.path / _MANIFEST).is_file():
            try:
                self.manifest = json.loads((self.path / _MANIFEST).read_bytes())
                newer = self.manifest["format_version"] > FORMAT_VERSION
                _upgrade(self.manifest)
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{self.path / _MANIFEST} is damaged. Use a new folder.") from None
            if newer:
                raise InputError(f"{self.path} has a newer format. Upgrade mmhyperface.")
        elif next(self.path.glob("view*.npy"), None):
            raise InputError(
                f"{self.path} has lost its {_MANIFEST}, so nothing says what its targets are of. "
                "Delete the folder, or use a new one."
            )

    def start(self, images: int, write: bool, **origin: Any) -> None:
        """Begin a cache. Of several processes, one should ``write``."""
        # A shard is quick to redo after a kill, and 13 M images still make only 50 files a view.
        shard_size = min(1 << 18, max(32, -(-images // 16)))
        self.manifest = dict(
            format_version=FORMAT_VERSION, images=images, shard_size=shard_size, **origin
        )
        if write:
            self.check_space()
            write_json(self.path / _MANIFEST, self.manifest)

    @property
    def dtype(self) -> np.dtype:
        fields = [("mu", "<f2", (self.manifest["dim"],)), ("kappa", "<f4")]
        return np.dtype(fields + [("checksum", "<u4")] * self._checked)

    @property
    def _checked(self) -> bool:
        return self.manifest["format_version"] > 1

    def _shard(self, view: int, index: int) -> tuple[Path, range]:
        size = self.manifest["shard_size"]
        start = index - index % size
        images = range(start, min(start + size, self.manifest["images"]))
        return self.path / f"view{view}_{index // size:05}.npy", images

    def missing(self) -> Iterator[tuple[int, range]]:
        """Yield the view and the images of each shard that is absent or cut short."""
        for view in range(self.views):
            for start in range(0, self.manifest["images"], self.manifest["shard_size"]):
                path, images = self._shard(view, start)
                try:
                    rows = np.load(path, mmap_mode="r")
                    whole = (rows.shape, rows.dtype) == ((len(images),), self.dtype)
                except (OSError, ValueError, EOFError, SyntaxError, TokenError):
                    whole = False
                if not whole:
                    yield view, images

    def check_space(self) -> None:
        self.check_room(self.manifest["dim"], sum(len(images) for _, images in self.missing()))

    def check_room(self, dim: int, rows: int) -> None:
        needed = (2 * dim + 8) * rows
        existing = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
        if needed > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"{self.path} needs {needed / 1e9:.2f} GB more, and its disk has {free / 1e9:.2f} "
                "GB free. Make room, use another disk, or cache fewer views."
            )

    def write(self, view: int, start: int, mu: np.ndarray, kappa: np.ndarray) -> None:
        rows = np.empty(len(mu), dtype=self.dtype)
        rows["mu"], rows["kappa"] = mu, kappa
        if self._checked:
            rows["checksum"] = _checksums(rows)
        np.save(buffer := io.BytesIO(), rows)  # To a file, NumPy would not say why a write failed.
        write_bytes(self._shard(view, start)[0], buffer.getvalue(), private=True)

    def rows(self, indices: np.ndarray, field: str) -> np.ndarray:
        """Return the first view's ``"mu"`` or ``"kappa"`` of some images, whose indices rise."""
        size = self.manifest["shard_size"]
        runs = np.split(indices, np.flatnonzero(np.diff(indices // size)) + 1)
        shards = ((self._shard(0, int(run[0]))[0], run % size) for run in runs)
        parts = (self._sound(np.load(path, mmap_mode="r")[own], path) for path, own in shards)
        return np.concatenate([part[field].astype("f4") for part in parts])

    def _sound(self, rows: np.ndarray, path: Path) -> np.ndarray:
        if self._checked:
            whole = _checksums(rows) == rows["checksum"]
        else:  # A sound row holds only unit vectors, so another length means damage.
            squares = np.square(rows["mu"], dtype="f4").sum(axis=1)
            whole = np.abs(squares - squares.round().clip(min=1)) < _ROUNDING
        if not (whole & (rows["kappa"] >= 0)).all():
            raise InputError(f"{path} is damaged. Delete it, and the next run will write it again.")
        return rows

    def read(self, view: int, index: int) -> tuple[np.ndarray, float]:
        """Read one row."""
        (path, images), dtype = self._shard(view, index), self.dtype
        if path not in self._files:
            if len(self._files) >= os.sysconf("SC_OPEN_MAX") // 2:
                self._files.popitem()
            self._files[path] = OpenFile(path)
        file, size = self._files[path], dtype.itemsize
        data = os.pread(file.descriptor, size, file.size - (images.stop - index) * size)
        row = self._sound(np.frombuffer(data.ljust(size, b"\0"), dtype), path)[0]
        return row["mu"].copy(), float(row["kappa"])
