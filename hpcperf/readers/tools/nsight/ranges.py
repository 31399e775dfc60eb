"""The CSV of `nsys stats --report nvtx_pushpop_trace`: a table of intervals, with columns that follow from them."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow.compute as pc

from hpcperf.readers.part import Part
from hpcperf.readers.tables import intervals, open_table
from hpcperf.readers.tables.cells import as_text, extract
from hpcperf.readers.tables.names import key_of
from hpcperf.readers.tables.table import Batch, Request, Table
from hpcperf.readers.tools.nsight import STEP

_DERIVED = {"duration", "durchild", "durnonchild", "lvl", "numchild", "rangeid", "parentid", "rangestack", "nametree"}
#: Later versions put the domain before the name.
_STEP_IN_DOMAIN = rf"(?i)^(?:[^:]*:)?{STEP}$"


def read(part: Part) -> None:
    table = open_table(part)
    part.presume(*(f"{name}=skip" for name in table.names if key_of(name) in _DERIVED))
    for column, name in enumerate(table.names):
        if name.lower() in ("start", "end"):  # early versions name no unit
            table.units[column] = table.units[column] or "ns"
    intervals.read(part, _with_iterations(table))


def _with_iterations(table: Table) -> Table:
    keys = [key_of(name) for name in table.names]
    if "name" not in keys or "iteration" in keys:
        return table

    def batches(request: Request) -> Iterator[Batch]:
        for batch in table.read(request):
            steps = extract(as_text(batch.columns[keys.index("name")]), _STEP_IN_DOMAIN)[1]["step"]
            yield batch._replace(columns=[*batch.columns, steps])

    if not any(pc.any(pc.not_equal(batch.columns[-1], "")).as_py() for batch in batches(Request(survey=True))):
        return table
    return replace(table, names=[*table.names, "iteration"], units=[*table.units, ""], read=batches)
