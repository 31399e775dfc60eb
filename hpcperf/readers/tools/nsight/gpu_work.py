"""The CSV of `nsys stats --report cuda_gpu_trace`: a table of intervals, each on a stream of a device."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow.compute as pc

from hpcperf.readers.part import Part
from hpcperf.readers.tables import intervals, open_table
from hpcperf.readers.tables.cells import as_text
from hpcperf.readers.tables.names import key_of
from hpcperf.readers.tables.table import Batch, Request

_KEPT = ("start", "duration", "name", "device", "strm")


def read(part: Part) -> None:
    table = open_table(part)
    keys = [key_of(name) for name in table.names]
    if lacking := [key for key in _KEPT if key not in keys]:
        raise table.error(f"the column {lacking[0].title()} is missing. Write the report again with nsys stats.")
    *spans, device, stream = map(keys.index, _KEPT)

    def batches(request: Request) -> Iterator[Batch]:
        for batch in table.read(Request(request.survey)):
            place = pc.binary_join_element_wise(as_text(batch.columns[device]), as_text(batch.columns[stream]), "|")
            yield batch._replace(columns=[*(batch.columns[column] for column in spans), place])

    names, units = ([cells[column] for column in spans] for cells in (table.names, table.units))
    intervals.read(part, replace(table, names=[*names, "thread"], units=[*units, ""], read=batches))
    for place in part.locations:
        name, _, place.thread = (text.strip() for text in place.thread.rpartition("|"))
        place.kind, place.device = "stream", number[1] if (number := re.search(r"\((\d+)\)$", name)) else name
    part.note("skipped", "Only the times and names of the GPUs' work were read; the SQLite export also gives its bytes")
