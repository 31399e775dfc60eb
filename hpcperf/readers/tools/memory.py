"""Sampled loads, as MemAxes reads them and Mitos writes them: a table, with columns that need some translation."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.times import Clock
from hpcperf.model.units import split_unit
from hpcperf.readers.part import Part
from hpcperf.readers.tables import open_table, samples
from hpcperf.readers.tables.cells import Cells, as_text
from hpcperf.readers.tables.names import key_of
from hpcperf.readers.tables.table import Batch, Request, Table

#: MemAxes' `node` is a NUMA node, and not a host.
_RENAMED = {"node": "numa", "addr": "address", "datasource": "data_source", "datasrc": "data_source"}
#: Numbers that say where a sample was, and measure nothing.
_INTEGER_KEYS = {"line", "cpu", "numa", "address", "ip", "offset", "index", "map3d", "dims", "xidx", "yidx", "zidx"}
_INTEGER_KEYS |= {"buffersize"}


def read(part: Part) -> None:
    table = open_table(part)
    stated = {column for column, name in enumerate(table.names) if part.rule_for(name)}
    names = [name if column in stated else _RENAMED.get(key_of(name), name) for column, name in enumerate(table.names)]
    keys = [key_of(name) for name in names]
    time = keys.index("time") if "time" in keys else None
    is_hexadecimal = time is not None and _is_hexadecimal(table.sample(time))
    units = list(table.units)
    has_unit = time is not None and bool(units[time] or split_unit(names[time])[1] or time in stated)
    if time is not None and not has_unit and ("tid" in keys or is_hexadecimal):
        units[time] = "ns"  # Mitos writes the stamps of the kernel's perf events

    def batches(request: Request) -> Iterator[Batch]:
        for batch in table.read(request):
            columns = [_without_unknowns(cells) for cells in batch.columns]
            if time is not None and is_hexadecimal:
                columns[time] = _in_decimal(columns[time])
            yield batch._replace(columns=columns)

    if "datasource" in keys:
        part.presume("data_source=label")
    integers = {c: names[c].lower() for c, key in enumerate(keys) if key in _INTEGER_KEYS and c not in stated}
    translated: Table = replace(table, names=names, units=units, read=batches)
    samples.read(part, translated, integers)
    if is_hexadecimal and not has_unit and part.clock == Clock.RELATIVE:
        part.clock = Clock.ORDER
        part.note("assumed", "The stamps state no unit, so they give order only; --column 'time=time[ns]' names one")


def _is_hexadecimal(stamps: list[str]) -> bool:
    """MemAxes' stamps have no prefix, so only their letters tell."""
    with_letters = [text for text in stamps if re.fullmatch(r"(0x)?\d*[a-f][0-9a-f]*|0x\d+", text, re.IGNORECASE)]
    return 2 * len(with_letters) > len(stamps)


def _without_unknowns(cells: Cells) -> Cells:
    texts = as_text(cells)
    return pc.if_else(pc.equal(texts, "??"), "", texts)


def _in_decimal(cells: Cells) -> Cells:
    pattern = re.compile(r"\s*(0x)?[0-9a-f]{1,16}\s*", re.IGNORECASE)
    return pa.array(
        [str(int(text, 16)) if pattern.fullmatch(text) else text for text in cells.to_pylist()], pa.string()
    )
