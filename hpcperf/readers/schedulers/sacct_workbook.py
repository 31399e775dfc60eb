"""A dump of sacct's that was saved as an xlsx workbook, with its cells spelled as sacct spells them."""

from collections.abc import Iterator

import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.sacct_fields import field_named
from hpcperf.readers.schedulers.sacct_header import are_sacct_names
from hpcperf.readers.tables.cells import Cells, matches
from hpcperf.readers.tables.table import Batch, Request, Table
from hpcperf.readers.tables.workbook import open_workbook

#: How the workbook reader writes a fraction, a midnight and a length of time, and how each is written here.
_RESPELLINGS = {r"^(\d+\.\d+)e0$": r"\1", r"^(\d{4}-\d\d-\d\d)$": r"\1T00:00:00", r"^(\d+)(\d{6}) us$": r"\1.\2 s"}
_RESPELLINGS |= {r"^(\d{1,6}) us$": r"\1e-6 s"}


def holds_sacct(part: Part) -> bool:
    try:
        # On a part of its own, so that the notes are not made twice.
        return are_sacct_names(open_workbook(Part(part.source, part.options, part.scratch)).names)
    except HpcperfError:
        return False


def open_sheets(part: Part) -> Table:
    table = open_workbook(part)

    def read(request: Request) -> Iterator[Batch]:
        for batch in table.read(request):
            filled = matches(pc.binary_join_element_wise(*batch.columns, ""), r"\S")
            yield Batch([_respelled(cells.filter(filled)) for cells in batch.columns], batch.lines[filled], [])

    names = [field_named(name, abbreviated=bool(part.options.header)) or name for name in table.names]
    return Table(part.source, names, read, table.place, header_place=table.header_place, separator="\t")


def _respelled(cells: Cells) -> Cells:
    for pattern, replacement in _RESPELLINGS.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return pc.utf8_trim_whitespace(cells)
