"""The rows of a table that can be read, with their times and places. Every shape's reader starts from these."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from hpcperf.model.shapes import MISSING, Array, Location
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Coded, is_placeholder
from hpcperf.readers.tables.dates import Readings
from hpcperf.readers.tables.faults import TableFaults
from hpcperf.readers.tables.groups import Groups
from hpcperf.readers.tables.numbers import POINT, Numbers
from hpcperf.readers.tables.roles import Roles
from hpcperf.readers.tables.stamps import Stamps
from hpcperf.readers.tables.table import Batch, Request, Table

SKIPPED_BY_CLOCKS = "the clocks skip its time in spring (is --tz right?)"
_RANK = re.compile(r"(?:rank|r|p)?[ _]?(\d{1,9})(?:[.,]0+)?", re.IGNORECASE)


class Rows:
    """A batch, from which bad rows are dropped as they are found."""

    def __init__(self, batch: Batch, faults: TableFaults) -> None:
        self.batch, self._faults = batch, faults

    def __len__(self) -> int:
        return len(self.batch.lines)

    def keep(self, kept: Array) -> None:
        self.batch = Batch([cells.filter(kept) for cells in self.batch.columns], self.batch.lines[kept], [])

    def drop(self, bad: Array, cause: str, column: int) -> Array | slice:
        """Drop rows for what they hold in `column`, and give the selection that does the same to an array."""
        if not bad.any():
            return slice(None)
        self._faults.drop(self.batch, np.flatnonzero(bad), cause, column)
        self.keep(~bad)
        return ~bad

    def coded(self, column: int | None) -> Coded:
        """A text column. One that the table lacks is empty."""
        return Coded([""], np.zeros(len(self), np.int32)) if column is None else Coded.of(self.batch.columns[column])


class RowReader:
    def __init__(self, part: Part, table: Table, roles: Roles, time_roles: Iterable[str]) -> None:
        self._part, self._table, self._roles = part, table, roles
        self._times = [roles.time_column(role) for role in time_roles]
        timing = [
            roles.columns[role] for role in ("time", "start", "end", "duration", "value") if role in roles.columns
        ]
        self.numbers = Numbers(table, part.options, [*roles.numbers, *timing])
        self.stamps = Stamps(part, table, self.numbers, self._times)
        self.faults = TableFaults(part, table)
        self._places = Groups()
        self._place_locations: list[int] = []
        self._locations: dict[tuple[str, str], int] = {}

    def batches(
        self, texts: Iterable[int], needs_rank: bool, floats: Iterable[int] = ()
    ) -> Iterator[tuple[Rows, Readings]]:
        """Rows that have a time and a rank. Those still there when the next batch is asked for count as good.

        `texts` will be read as labels, and `floats` as numbers that need not be exact integers.
        """
        time, rank = self._times[0], self._roles.columns.get("rank")
        repetitive = {
            *texts,
            *self._roles.units.values(),
            *(column for role, column in self._roles.columns.items() if role != "value"),
        }
        plain = [column for column in floats if self.numbers.presumed_mark(column) == POINT]
        for batch in self._table.read(Request(repetitive=repetitive, floats=plain)):
            self.faults.count_misfits(batch)
            rows, readings = Rows(batch, self.faults), self.stamps.read(batch, time)
            if (untimed := readings.times == MISSING).any():
                self.faults.drop_untimed(batch, np.flatnonzero(untimed), time.column)
                rows.keep(~untimed)
                readings = readings.take(~untimed)
            if rank is not None:
                ranks = rows.coded(rank)
                bad = [not _RANK.fullmatch(text) and (needs_rank or not is_placeholder(text)) for text in ranks.texts]
                readings = readings.take(rows.drop(np.array(bad, bool)[ranks.codes], "its rank is not a number", rank))
            if len(rows):
                yield rows, readings
                self.faults.count_good(rows.batch.lines)
        self.faults.report(0 if "value" in self._roles.columns else len(self._roles.numbers))
        self.stamps.finish()

    def iterations(self, rows: Rows, column: int) -> Array:
        coded = rows.coded(column)
        whole = [re.fullmatch(r"(-?\d{1,18})([.,]0+)?", text) for text in coded.texts]
        bad = np.array([not (match or is_placeholder(text)) for match, text in zip(whole, coded.texts, strict=True)])
        self.faults.blank(rows.batch, np.flatnonzero(bad[coded.codes]), self._table.names[column], column)
        return np.asarray(np.array([int(match[1]) if match else MISSING for match in whole], np.int64)[coded.codes])

    def locations(self, rows: Rows) -> Array:
        columns = [rows.coded(self._roles.columns.get(role)) for role in ("rank", "thread", "node", "process")]
        places = self._places.identify(columns, len(rows))
        self._place_locations += [self.location(*key) for key in self._places.keys[len(self._place_locations) :]]
        return np.asarray(np.array(self._place_locations, np.int32)[places])

    def location(self, rank: str, thread: str, node: str, process: str = "") -> int:
        """The location for the texts of a row. Without ranks, each process counts as one, or else each node."""
        number = rank_in(rank)
        process = (":".join(filter(None, (node, process))) or "0") if number is None else ""
        key = f"{number}:{process}", thread
        if key not in self._locations:
            self._locations[key] = self._part.add_location(Location(number, thread, node=node, process=process))
        location = self._part.locations[self._locations[key]]
        if node and location.node and node != location.node:
            cause = f"rank {number} is on both {location.node!r} and {node!r}. Ranks are numbered across the whole run"
            raise self._table.error(f"{cause}: import each run on its own, or leave the nodes out with --column.")
        location.node = location.node or node
        return self._locations[key]


def rank_in(text: str) -> int | None:
    return int(match[1]) if (match := _RANK.fullmatch(text)) else None
