"""Tells a column that says which thing was measured from one that describes a moment, such as a status.

As a label, a status would cut one series into several that overlap, and their energy would be counted twice. Left
out, an outlet's name would blend several meters into one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.tables import names
from hpcperf.readers.tables.cells import Coded
from hpcperf.readers.tables.roles import Roles
from hpcperf.readers.tables.rows import RowReader
from hpcperf.readers.tables.table import SURVEY_ROWS, Batch, Table

#: Changes of a column that are enough to judge it by.
_ENOUGH = 1000
_MOST_PAIRS = 100_000


@dataclass
class _Changes:
    """How a column's value changes from one row of a series to the next."""

    steps: int = 0
    changes: int = 0
    overlaps: int = 0  # changes at which time stood still or turned back
    returns: int = 0  # those at which it turned back
    pairs: set[tuple[int, int]] = field(default_factory=set)

    @property
    def values(self) -> int:
        return len({value for pair in self.pairs for value in pair})

    @property
    def tells_apart(self) -> bool:
        # A row that was written twice, with another status, proves nothing.
        return 3 * self.overlaps > self.changes and (self.returns > 0 or 20 * self.changes >= self.steps)

    @property
    def takes_turns(self) -> bool:
        """Whether the values come round in a fixed order, as when a logger polls its meters one by one."""
        return self.changes >= max(0.9 * self.steps, 1.5 * self.values) and len(self.pairs) <= 1.25 * self.values


def _hashes(batch: Batch, column: int) -> Array:
    coded = Coded.of(batch.columns[column])
    return np.asarray(pd.util.hash_array(np.array(coded.texts, object))[coded.codes])


def _frames(table: Table, roles: Roles, reader: RowReader, keys: list[int], open_: list[int]) -> Iterator[pd.DataFrame]:
    """Each row's series, time and values, with hashes for the texts."""
    held: list[pd.DataFrame] = []
    for batch in table.survey():
        series = np.zeros(len(batch.lines), np.uint64)
        for column in keys:
            series = series * np.uint64(1_000_003) + _hashes(batch, column)
        times = reader.stamps.read(batch, roles.time_column("time")).times
        frame = pd.DataFrame({"series": series, "time": times} | {str(c): _hashes(batch, c) for c in open_})
        held.append(frame[times != MISSING])
        if sum(map(len, held)) >= SURVEY_ROWS:
            yield pd.concat(held)
            held = []
    if held:
        yield pd.concat(held)


def _survey(frames: Iterator[pd.DataFrame], columns: list[int]) -> dict[int, _Changes]:
    found = {column: _Changes() for column in columns}
    last, balance, moves = None, 0, 0
    for frame in frames:
        frame = pd.concat([last, frame]).sort_values("series", kind="stable")
        last = frame.drop_duplicates("series", keep="last")
        follows = np.flatnonzero(np.diff(frame["series"].to_numpy()) == 0)
        steps = np.sign(np.diff(frame["time"].to_numpy())[follows])
        balance, moves = balance + int(steps.sum()), moves + int(np.count_nonzero(steps))
        if 2 * abs(balance) < moves:  # the rows are in no order
            frame = frame.sort_values(["series", "time", *map(str, columns)])
            steps = np.sign(np.diff(frame["time"].to_numpy())[follows])
        elif balance < 0:
            steps = -steps
        for column, changes in found.items():
            values = frame[str(column)].to_numpy()
            before, after = values[follows], values[follows + 1]
            changed = before != after
            changes.steps += len(follows)
            changes.changes += int(changed.sum())
            changes.overlaps += int(np.sum(changed & (steps <= 0)))
            changes.returns += int(np.sum(changed & (steps < 0)))
            if len(changes.pairs) < _MOST_PAIRS:
                changes.pairs.update(zip(before[changed].tolist(), after[changed].tolist(), strict=True))
        if any(c.changes > _ENOUGH and c.tells_apart for c in found.values()):
            break
        if all(changes.changes > _ENOUGH for changes in found.values()):
            break
    return found


def identifying(table: Table, roles: Roles, reader: RowReader, keys: list[int], candidates: list[int]) -> list[int]:
    """Those of the candidates that are labels, given the columns `keys` that are known to name the series."""
    labels: list[int] = []
    while open_ := [column for column in candidates if column not in labels]:
        found = _survey(_frames(table, roles, reader, keys + labels, open_), open_)
        is_status = {column: bool(names.STATUS.search(table.names[column].lower())) for column in open_}
        telling = [c for c in open_ if found[c].tells_apart or (found[c].takes_turns and not is_status[c])]
        if not telling:
            for column, changes in found.items():
                busy = changes.changes >= max(20, changes.steps / 3, 4 * changes.values)
                if busy and column in roles.texts and not is_status[column]:
                    name = table.names[column]
                    cause = f"the file does not show whether {name!r} names what was measured or describes its state."
                    raise table.error(f"{cause} Add --column '{name}=label' or --column '{name}=skip'.")
            return sorted(labels + [column for column in open_ if not found[column].changes])
        labels.append(max(telling, key=lambda c: (not is_status[c], found[c].overlaps, -found[c].values)))
    return sorted(labels)
