"""The CSV of `nsys stats --report nvtx_pushpop_trace`: a table of intervals, with columns that follow from them."""

from hpcperf.readers.part import Part
from hpcperf.readers.tables import intervals, open_table
from hpcperf.readers.tables.names import key_of

_DERIVED = {"duration", "durchild", "durnonchild", "lvl", "numchild", "rangeid", "parentid", "rangestack", "nametree"}


def read(part: Part) -> None:
    table = open_table(part)
    part.presume(*(f"{name}=skip" for name in table.names if key_of(name) in _DERIVED))
    for column, name in enumerate(table.names):
        if name.lower() in ("start", "end"):  # early versions name no unit
            table.units[column] = table.units[column] or "ns"
    intervals.read(part, table)
