"""Counts the lines and cells that cannot be read, and refuses a table that is mostly such."""

import numpy as np
import pyarrow.compute as pc

from hpcperf.model.shapes import Array
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import are_placeholders, as_text, looks_like_value, matches, tidy, to_numpy
from hpcperf.readers.tables.names import plain_header
from hpcperf.readers.tables.table import Batch, Table

#: This many lines below the last good row are a footer, and do not make a short table mostly bad.
_FOOTER_LINES = 2


class TableFaults:
    def __init__(self, part: Part, table: Table) -> None:
        self._part, self._table = part, table
        self._good = self._last_good = 0
        self._last_bad: list[int] = []
        #: By cause: how many, the first one's line, and what it held.
        self._lines: dict[str, tuple[int, int, str]] = {}
        self._cells: dict[str, tuple[int, int, str]] = {}

    def count_misfits(self, batch: Batch) -> None:
        for cause in {misfit.cause for misfit in batch.misfits}:
            self._count_lines(cause, np.array([misfit.line for misfit in batch.misfits if misfit.cause == cause]), "")

    def count_good(self, lines: Array) -> None:
        if len(lines):
            self._good, self._last_good = self._good + len(lines), int(lines[-1])

    def drop(self, batch: Batch, rows: Array, cause: str, column: int) -> None:
        """Count the rows, given by index, as bad for what they hold in `column`."""
        if len(rows):
            self._count_lines(cause, batch.lines[rows], _shown(batch, rows[0], column))

    def drop_untimed(self, batch: Batch, rows: Array, column: int) -> None:
        """Count the rows that have no time, other than empty ones, ruled lines and repeats of the header."""
        table = self._table
        texts = [pc.utf8_trim(as_text(cells.take(rows)), " \t\xa0\ufeff") for cells in batch.columns]
        empty = np.all([matches(cells, r"^[-=+_:]*$") | are_placeholders(cells) for cells in texts], axis=0)
        name = table.names[column].lower()
        names_time = np.any([to_numpy(pc.equal(pc.utf8_lower(cells), name)) for cells in texts], axis=0) & bool(name)
        headers = zip(*(cells.filter(names_time).to_pylist() for cells in texts), strict=True)
        for header, line in dict(zip(headers, batch.lines[rows[names_time]].tolist(), strict=True)).items():
            self._check_header(header, line)
        units = [to_numpy(pc.equal(pc.utf8_trim(t, "[]() "), unit)) for t, unit in zip(texts, table.units, strict=True)]
        bad = ~(empty | names_time | np.all(units, axis=0))
        self.drop(batch, rows[bad], f"its {table.names[column] or 'time'!r} is not a time", column)

    def _check_header(self, header: tuple[str, ...], line: int) -> None:
        table = self._table
        cells = [plain_header(tidy(cell)).lstrip("#% ").lower() for cell in header]
        # A column's name may have gained its group's in front, and a workbook's sheet is no cell of the file.
        same = all(
            name.lower().endswith(cell) or name == "sheet" for name, cell in zip(table.names, cells, strict=True)
        )
        if not same and not self._part.options.header and not any(map(looks_like_value, cells)):
            cause = "the header changes here, so the rows below mean something else. Split the file at this line."
            raise table.error(cause, line)

    def blank(self, batch: Batch, rows: Array, name: str, column: int) -> None:
        """Count cells of the metric `name` that were read as missing."""
        if len(rows):
            _add(self._cells, name, len(rows), int(batch.lines[rows[0]]), _shown(batch, rows[0], column))

    def _count_lines(self, cause: str, lines: Array, shown: str) -> None:
        _add(self._lines, cause, len(lines), int(lines[0]), shown)
        self._last_bad = sorted(self._last_bad + lines[-_FOOTER_LINES:].tolist())[-_FOOTER_LINES:]

    def report(self, metrics: int) -> None:
        """Refuse the table or note its faults. `metrics` is the number of cells in a row that should be numbers."""
        table = self._table
        bad = sum(count for count, _, _ in self._lines.values())
        if not self._good and not bad:
            raise table.error("the table has a header but no rows.")
        if not self._good or bad - sum(line > self._last_good for line in self._last_bad) > self._good:
            cause, (_, line, shown) = max(self._lines.items(), key=lambda item: (item[1][0], -item[1][1]))
            remedy = "Check that this is a table, and see --header, --column and --format."
            counts = f"{bad:,} of {bad + self._good:,} rows cannot be read, this one because {cause}"
            raise table.error(f"{counts}{f' ({shown})' if shown else ''}. {remedy}", line)
        if metrics and 2 * sum(count for count, _, _ in self._cells.values()) > metrics * self._good:
            name, (count, line, shown) = max(sorted(self._cells.items()), key=lambda item: item[1][0])
            cause = f"{count:,} of {self._good:,} cells of {name!r} are not numbers in its unit, such as {shown}."
            raise table.error(f"{cause} Leave a cell empty where there is no reading.", line)
        for cause, (count, line, shown) in sorted(self._lines.items()):
            self._part.note("dropped", f"A line was left out because {cause}", count, self._example(line, shown))
        for name, (count, line, shown) in sorted(self._cells.items()):
            text = f"A cell of {name!r} is not a number in its unit, and was read as missing"
            self._part.note("dropped", text, count, self._example(line, shown))

    def _example(self, line: int, shown: str) -> str:
        return f"first at {self._table.place(line)}{': ' if shown else ''}{shown}"


def _add(counts: dict[str, tuple[int, int, str]], cause: str, count: int, line: int, shown: str) -> None:
    before, first, first_shown = counts.get(cause, (0, line, shown))
    counts[cause] = (before + count, *min((first, first_shown), (line, shown)))


def _shown(batch: Batch, row: int, column: int) -> str:
    return repr(as_text(batch.columns[column].slice(row, 1))[0].as_py().strip(" \t\ufeff")[:40])
