"""`mine templates`: the kinds of line in the logs, and the values that fill their wildcards."""

import re
import string
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hpcperf.kernels.groups import extreme_rows, group_counts, group_rows, refine
from hpcperf.kernels.log_lines import first_of_groups
from hpcperf.kernels.masking import LONGEST_MASKED
from hpcperf.mining.reporting import stamps
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.logs import WILDCARD
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.query.answer import answer
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.points import ROW
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Name, Output, Query, Test, conjunction
from hpcperf.readers.tables.cells import extract
from hpcperf.store.log_counts import find_template

#: Parameters are described for this many templates, each from its first lines.
_DESCRIBED, _FIRST_LINES = 1000, 100
_ESCAPES = str.maketrans({sign: f"\\{sign}" for sign in string.punctuation if sign != "_"})
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")
_BLANKS = r"[\x00-\x09\x0b-\x20\x7f]"


def parameters_of(template: str, messages: Any) -> dict[str, Any]:
    """The text under each wildcard, as Arrow arrays named p1, p2 and so on."""
    words = [[w.translate(_ESCAPES) for w in piece.split(" ")] for piece in template.split(WILDCARD)]
    first, *others = (f"{_BLANKS}+".join(piece) for piece in words)
    if not others:
        return {}
    pattern = f"^{_BLANKS}*{first}" + "".join(f" *(?P<p{n}>.*?){piece}" for n, piece in enumerate(others, 1))
    # The template of a very long message is that of its beginning.
    is_cut = len(messages) and len(messages[0].as_py().partition("\n")[0].encode()) > LONGEST_MASKED
    return extract(messages, pattern + (rf"(?:{_BLANKS}|\n|$)" if is_cut else rf"{_BLANKS}*(?:\n|$)"))[1]


def _described(values: list[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, values)))
    if len(distinct) > 3 and all(map(_PLAIN_NUMBER.fullmatch, distinct)):
        return f"{min(distinct, key=float)} to {max(distinct, key=float)}"
    return ", ".join(value[:40] for value in distinct[:3]) + (", ..." if len(distinct) > 3 else "")


def _summarise(all_nodes: pd.Index, lines: ChunkLines) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """By template: the counts and times, the nodes, and the first lines. All three merge across chunks."""
    templates, nodes, times, places = (
        lines.coded("template").codes,
        lines.coded("node"),
        lines.values("time"),
        lines.values(ROW),
    )
    groups, first = group_rows([templates], len(lines))
    ends = {name: times[extreme_rows(groups, times, len(first), name == "last")] for name in ("first", "last")}
    totals = pd.DataFrame({"count": group_counts(groups, len(first)), **ends}, templates[first])
    pairs = refine(groups, np.ascontiguousarray(nodes.codes, np.int32))[1]
    seen = pd.DataFrame({"template": templates[pairs], "node": all_nodes.get_indexer(nodes.values)[nodes.codes[pairs]]})
    order = np.argsort(places, kind="stable")
    early = order[first_of_groups(groups[order], len(first), _FIRST_LINES)]
    return totals, seen[seen["node"] >= 0], pd.DataFrame({"template": templates[early], "place": places[early]})


def _messages_at(places: Array, lines: ChunkLines) -> pd.DataFrame:
    lines.keep(np.flatnonzero(pd.Index(lines.values(ROW)).isin(places)))
    return pd.DataFrame({"place": lines.values(ROW), "message": pd.array(lines.messages(), "string[pyarrow]")})


def mine_templates(scope: Scope) -> Result:
    logs, table = scope.catalog.logs, LogTable(scope)
    summaries = table.map({"template"}, partial(_summarise, pd.Index(logs.nodes, object)))
    if not sum(len(totals) for totals, _, _ in summaries):
        raise HpcperfError("No log line meets the condition of --where.")
    totals, places, firsts = (pd.concat(pieces) for pieces in zip(*summaries, strict=True))
    totals = totals.groupby(level=0).agg({"count": "sum", "first": "min", "last": "max"})
    totals = totals.sort_values("count", ascending=False, kind="stable")
    firsts = firsts.sort_values("place").groupby("template").head(_FIRST_LINES)
    firsts = firsts[firsts["template"].isin(totals.index[:_DESCRIBED]) | ~firsts["template"].duplicated()]
    firsts = firsts.merge(pd.concat(table.map(set(), partial(_messages_at, firsts["place"].to_numpy()))), on="place")
    examples = firsts.drop_duplicates("template").set_index("template")["message"]
    texts, parameters = logs.templates.texts, {}
    for template, own in firsts[firsts["template"].isin(totals.index[:_DESCRIBED])].groupby("template")["message"]:
        found = parameters_of(texts[template], pa.array(own.tolist(), pa.large_string()))
        parameters[template] = [_described(values.to_pylist()) for values in found.values()]
    ids: Array = totals.index.to_numpy()
    frame = pd.DataFrame(
        {
            "template": texts[ids],
            "count": totals["count"].to_numpy(),
            "nodes": places.drop_duplicates()["template"].value_counts().reindex(ids, fill_value=0).to_numpy(),
            "first": stamps(totals["first"], logs.clock),
            "last": stamps(totals["last"], logs.clock),
            "series": list(map(logs.templates.series_name, ids)),
            "parameters": [parameters.get(template) for template in ids],
            "example": examples.reindex(ids).to_numpy(object),
        }
    )
    scope.note(
        f"{frame['count'].sum():,} lines have {len(frame):,} templates. `parameters` are the values in a template's "
        f"first {_FIRST_LINES} lines; --template SERIES lists them for all its lines."
    )
    scope.note("`series` names a template's counts, which `ask` and `correlate` take like any metric.")
    units = {"count": "count", "nodes": "count"}
    return Result(frame, units, scope.final_notes(), ["template"], analysis="templates")


def list_parameters(scope: Scope, name: str) -> Result:
    """Every line of one template, with a column for each wildcard."""
    table, logs = LogTable(scope), scope.catalog.logs
    if (template := find_template(logs, name)) is None:
        hint = nearest(name, logs.templates.texts[:5000]) if " " in name else "`mine templates` lists them."
        raise HpcperfError(f"There is no template {name!r}. {hint}")
    text = logs.templates.texts[template]
    where = conjunction([*filter(None, [scope.where]), Test("=", Name("template"), (Literal(text),))])
    outputs = tuple(Output(Name(column)) for column in ("source", "line", "time", "node", "message"))
    lines = answer(scope.catalog, Query(outputs, table.shape, where))
    frame = lines.to_pandas()
    found = parameters_of(text, pa.array(frame.pop("message").tolist(), pa.large_string()))
    for column, values in found.items():
        frame[column] = _typed(values.to_pandas())
    notes = [f"The lines of {text!r}, with its wildcards as {listing(found, 3) or 'no columns'}.", *lines.notes]
    return Result(frame, notes=notes)


def _typed(values: "pd.Series[str]") -> Any:
    is_number = values.str.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?")
    return pd.to_numeric(values) if is_number.all() else values
