"""A list of a pack's records, such as the table that ``audit`` writes."""

from pathlib import Path

import numpy as np

from mmhyperface.datasets.sources.face_set import UNLABELLED
from mmhyperface.datasets.sources.joined import Subset
from mmhyperface.datasets.sources.lists import FaceList
from mmhyperface.datasets.sources.packs import FacePack
from mmhyperface.errors import InputError
from mmhyperface.io.list_columns import Columns


class RecordList(Subset):
    """Each line starts with a record's key. Any labels replace the pack's own."""

    def __init__(self, source: Path, pack: FacePack, columns: Columns) -> None:
        self._list = listed = FaceList(source, pack.source, False, columns, known=pack)
        indices = [pack.find(listed.name(n)) for n in range(len(listed))]
        if None in indices:
            raise InputError(f"There is no {listed.place(indices.index(None))}. Correct the line.")
        super().__init__(pack, np.array(indices))
        self.source = source
        if listed.label(0) != UNLABELLED:
            self.labels = listed.labels

    @property
    def files(self) -> list[Path]:
        return [self.source, *super().files]

    def person(self, index: int) -> str | None:
        return self._list.person(index) or super().person(index)
