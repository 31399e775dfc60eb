"""sacct's default layout: columns of fixed width, in which long cells are cut off."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.readers.schedulers.lines import Lines
from hpcperf.readers.tables.cells import Cells, to_numpy
from hpcperf.readers.tables.table import Batch, Misfit

#: Ends a cell that sacct cut to its column's width, in place of the plus sign, which a whole name may end in too.
CUT = "\x1f"
#: Default widths other than 10.
_WIDTHS = {"JobID": 12, "JobIDRaw": 12, "NodeList": 15, "ConsumedEnergy": 14, "ConsumedEnergyRaw": 17}
_WIDTHS |= dict.fromkeys(["Submit", "Eligible", "Start", "End"], 19) | {"User": 9, "Group": 9, "UID": 6, "GID": 6}
_WIDTHS |= dict.fromkeys(["ExitCode", "NNodes", "NTasks", "ReqCPUS", "ReqNodes"], 8)
_WIDTHS |= {"Comment": 14, "Reason": 22, "Reservation": 20, "WorkDir": 20, "DerivedExitCode": 15, "Constraints": 19}
_WIDTHS |= dict.fromkeys(["MaxDiskRead", "MaxDiskWrite"], 12) | dict.fromkeys(["AveDiskRead", "AveDiskWrite"], 14)


class Fixed(NamedTuple):
    spans: list[tuple[int, int]]

    @classmethod
    def by_default(cls, given: Sequence[str], names: list[str], lines: list[str]) -> "Fixed | None":
        """The layout that a --format list gives, if most lines have it."""
        stated = [re.search(r"%-?(\d+)", name) for name in given]
        widths = [int(width[1]) if width else _WIDTHS.get(name, 10) for name, width in zip(names, stated, strict=True)]
        spans = [
            (stop - width - 1, stop - 1) for stop, width in zip(accumulate(w + 1 for w in widths), widths, strict=True)
        ]
        end = spans[-1][1]
        fitting = sum(len(line) in (end, end + 1) and _fits(spans, line) for line in lines)
        return cls(spans) if 2 * fitting > len(lines) else None

    def rows(self, batches: Iterator[Lines]) -> Iterator[Batch]:
        return (_split(self.spans, lines) for lines in batches)


def _fits(spans: list[tuple[int, int]], line: str) -> bool:
    return not "".join(line[stop : stop + 1] for _, stop in spans).strip()


def _split(spans: list[tuple[int, int]], lines: Lines) -> Batch:
    texts, end = lines.texts, spans[-1][1]
    foreign = ~to_numpy(pc.string_is_ascii(texts))
    if foreign.any():
        texts = pc.replace_with_mask(texts, foreign, [_evened(spans, t) for t in texts.filter(foreign).to_pylist()])
    # Each cell is followed by a space. An editor may have trimmed those of empty cells at the line's end.
    fits = to_numpy(pc.less_equal(pc.utf8_length(pc.utf8_rtrim_whitespace(texts)), end))
    texts = pc.utf8_rpad(texts, end + 1)
    is_ascii = not foreign.any()

    def piece(start: int, stop: int) -> Cells:
        if is_ascii:  # by far the quicker
            return pc.binary_slice(texts.view(pa.binary()), start, stop).view(pa.string())
        return pc.utf8_slice_codeunits(texts, start, stop)

    columns = []
    for start, stop in spans:
        fits = fits & to_numpy(pc.equal(piece(stop, stop + 1), " "))
        cells = piece(start, stop)
        cut = pc.and_(pc.ends_with(cells, "+"), pc.invert(pc.starts_with(cells, " ")))
        if pc.any(cut).as_py():
            cells = pc.if_else(cut, pc.replace_substring_regex(cells, r"\+$", CUT), cells)
        columns.append(pc.utf8_trim(cells, " "))
    misfits = [Misfit(line, "its cells are not under the header's columns") for line in lines.numbers[~fits].tolist()]
    return Batch([cells.filter(fits) for cells in columns], lines.numbers[fits], misfits)


def _evened(spans: list[tuple[int, int]], line: str) -> str:
    """sacct pads cells to a number of bytes. This pads them to that number of characters."""
    data = line.encode()
    if not _fits(spans, data.decode("latin-1")) or len(data.rstrip()) > spans[-1][1]:
        return line
    evened = ""
    for start, stop in spans:
        cell = data[start:stop].decode(errors="replace")
        evened = evened.ljust(start) + cell.rjust(stop - start)
    return evened
