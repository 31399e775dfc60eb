"""Numbers the combinations of texts in some columns, in the order in which the file first shows them."""

import numpy as np
import pandas as pd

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
        combined = np.zeros(rows, np.int32) if not columns else columns[0].codes
        for column in columns[1:]:
            combined = pd.factorize(combined.astype(np.int64) * len(column.texts) + column.codes)[0]
        first_rows = np.full(int(combined.max()) + 1, rows)
        first_rows[combined[::-1]] = np.arange(rows - 1, -1, -1)
        first_rows = np.sort(first_rows[first_rows < rows])
        texts = [np.array(column.texts, object)[column.codes[first_rows]].tolist() for column in columns]
        ids = np.zeros(int(combined.max()) + 1, np.int32)
        ids[combined[first_rows]] = [self._id(key) for key in (zip(*texts, strict=True) if texts else [()])]
        return np.asarray(ids[combined])

    def _id(self, key: Key) -> int:
        group = self._ids.setdefault(key, len(self.keys))
        if group == len(self.keys):
            self.keys.append(key)
        return group
