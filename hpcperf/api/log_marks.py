"""The log lines of a window, counted in bins of time, for pictures."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from hpcperf.api.handle import Store
from hpcperf.model.times import SECOND
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Logic, Name, Node, Stamp, Test, conjunction

OTHER = "(other)"
_MOST_TEMPLATES = 5


class LogMarks(NamedTuple):
    #: The commonest first; the last is (other) if there are more.
    templates: list[str]
    #: A row for each bin of a template that has lines: `row` in `templates`, `start`, `count`, and the first line's
    #: `time`, `node` and `message`.
    marks: pd.DataFrame
    seconds: float


def _binned(start: int, step: int, lines: ChunkLines) -> pd.DataFrame:
    rows = pd.DataFrame({"template": lines.coded("template").codes, "time": lines.values("time")})
    rows["start"] = start + (rows["time"] - start) // step * step
    rows["count"] = rows.groupby(["template", "start"])["time"].transform("size")
    rows = rows.drop_duplicates(["template", "start"])
    lines.keep(rows.index.to_numpy())
    return rows.assign(node=lines.values("node"), message=lines.values("message"))


def log_marks(store: Store, time: tuple[Any, Any], nodes: Sequence[str], bins: int) -> LogMarks:
    """Of some nodes and of no node; with none given, of all."""
    logs, (start, end) = store._catalog.logs, (moment.value for moment in time)
    terms: list[Node] = [Test(">=", Name("time"), (Stamp(start),)), Test("<", Name("time"), (Stamp(end),))]
    if nodes:
        named = Test("IN", Name("node"), tuple(Literal(logs.spelling.canonical(node)) for node in nodes))
        terms.append(Logic("OR", (named, Test("IS NULL", Name("node")))))
    table, step = LogTable(Scope(store._catalog, conjunction(terms), "logs")), max((end - start) // bins, 1)
    pieces = table.map({"template"}, partial(_binned, start, step))
    if not sum(map(len, pieces)):
        return LogMarks([], pd.DataFrame(), step / SECOND)
    rows = pd.concat(pieces).sort_values("time", kind="stable")
    ranked = rows.groupby("template")["count"].sum().sort_values(ascending=False, kind="stable").index
    rows["row"] = ranked.get_indexer(rows["template"]).clip(max=_MOST_TEMPLATES)
    firsts = dict.fromkeys(("time", "node", "message"), "first")
    marks = rows.groupby(["row", "start"]).agg({"count": "sum"} | firsts).reset_index()
    names = [*logs.templates.texts[ranked[:_MOST_TEMPLATES]], OTHER][: len(ranked)]
    return LogMarks(names, marks.astype(dict.fromkeys(("start", "time"), "M8[ns]")), step / SECOND)
