"""Numbers the combinations of texts in some columns, in the order in which the file first shows them."""

import numpy as np

from hpcperf.kernels.groups import group_rows
from hpcperf.model.shapes import Array
from hpcperf.readers.tables.cells import Coded

Key = tuple[str, ...]


class Groups:
    def __init__(self) -> None:
        self.keys: list[Key] = []
        self._ids: dict[Key, int] = {}

    def identify(self, columns: list[Coded], rows: int) -> Array:
        """Each row's group. New groups are added at the end of `keys`."""
        if not rows:
            return np.empty(0, np.int32)
        combined, first_rows = group_rows([column.codes for column in columns], rows)
        texts = [np.array(column.texts, object)[column.codes[first_rows]].tolist() for column in columns]
        ids = np.array([self._id(key) for key in (zip(*texts, strict=True) if texts else [()])], np.int32)
        return np.asarray(ids[combined])

    def _id(self, key: Key) -> int:
        group = self._ids.setdefault(key, len(self.keys))
        if group == len(self.keys):
            self.keys.append(key)
        return group
