"""A result as people read it, on a terminal or in a notebook: its main columns, rounded, and a diagnosis in words."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcperf.model.ranks import rank_ranges

if TYPE_CHECKING:
    from hpcperf.model.result import Result

Row = dict[str, Any]
_LONGEST_REGION = 48
#: By analysis, the columns that a screen does without.
_FINER_POINTS = {
    "correlate": ("r_within", "p_r", "delay", "time_constant", "n"),
    "heat": ("gain_low", "gain_high", "delay", "error_of_mean"),
    "templates": ("example", "first", "last"),
    "stages": ("std", "intercept", "feature"),
    "anomalies": ("features", "end"),
    "tune": ("power_low", "power_high"),
}
#: By analysis, the details that belong to the answer.
_BELOW = {"jobs": ("scores", "failures"), "plan": ("strategies",), "estimate": ("models",)}
#: What follows a measure's name in the columns of a comparison, and the heading of each.
_COMPARED = {
    "_change": "change", "_change_low": "low", "_change_high": "high", "_percent": "%", "_percent_low": "% low",
    "_percent_high": "% high", "_std": "std", "_rank_min": "rank min", "_rank_max": "rank max",
}  # fmt: skip
#: These say nothing where every configuration has them.
_USUAL = {"repeats": 1, "extrapolated": False}


class Table(NamedTuple):
    rows: list[Row]
    units: dict[str, str]

    def heading(self, name: str) -> str:
        return name if self.units.get(name, "") in ("", "count") else f"{name} [{self.units[name]}]"

    def holds_numbers(self, name: str) -> bool:
        return all(isinstance(row[name], int | float | None) for row in self.rows)

    def texts(self, name: str, missing: str = "-") -> list[str]:
        """A whole number with no unit is a name, such as a rank's, and has no commas."""
        values = (row[name] for row in self.rows)
        return [str(v) if type(v) is int and name not in self.units else _text(v) or missing for v in values]


class Brief(NamedTuple):
    tables: list[Table]
    #: For each finding, its sentences with the word that leads each.
    findings: list[list[tuple[str, str]]]
    notes: list[str]


def in_brief(result: "Result", most_rows: int, whole: str) -> Brief:
    """`whole` names what has every row and column, for the notes."""
    shown, below = replace(result, _frame=result._frame[:most_rows]), _BELOW.get(result.analysis, ())
    details = [result.details[name] for name in below if name in result.details]
    details = [detail for detail in details if detail._frame is not result._frame]
    form = _FORMS.get(result.analysis, _as_it_is)
    tables = [table for one in (shown, *details) for table in form(one) if table.rows]
    left_out = [f"{len(result) - most_rows:,} more rows"] * (len(result) > most_rows) + _omitted(result)
    notes = [f"Not shown, but in {whole}: {', '.join(left_out)}."] if left_out and tables else []
    findings = [_sentences(row) for row in shown.rows()] if result.analysis == "diagnose" else []
    return Brief(tables, findings, result.notes + notes)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e7 <= abs(value) < 1e15 else f"{value:,.7g}"
    if isinstance(value, list | tuple):
        texts = list(map(str, value))
        return (" | " if any(" " in text or "," in text for text in texts) else ", ").join(texts)
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _rounded(value: Any, digits: int = 4) -> Any:
    if not isinstance(value, float):
        return value
    return round(value, 0) if abs(value) >= 10**digits else float(f"{value:.{digits}g}")


def _as_it_is(result: "Result") -> list[Table]:
    return [Table(result.rows(), result.units)]


def _omitted(result: "Result") -> list[str]:
    frame = result._frame
    if result.analysis == "jobs":
        return list(result.units)[2:]
    if result.analysis == "heat" and "excess" in frame and frame["excess"].isna().all():
        return ["excess", "excess_low", "excess_high", "hot"]  # with too few peers, the gain is all there is to show
    return [name for name in _FINER_POINTS.get(result.analysis, ()) if name in frame]


def _main_columns(result: "Result") -> list[Table]:
    omitted = _omitted(result) + [name for name in ("unit",) if name in result._frame and not result._frame[name].any()]
    rows = [
        {
            name: value if name in result.keys else _rounded(value, 2 if name in ("p", "q") else 4)
            for name, value in row.items()
            if name not in omitted
        }
        for row in result.rows()
    ]
    return [Table(rows, result.units)]


def _by_measure(result: "Result") -> list[Table]:
    """A table for each measure of a comparison, without its empty columns."""
    rows, tables = result.rows(), []
    for measure in result.details["measures"]._frame["measure"]:
        filled = [end for end in _COMPARED if any(row[measure + end] is not None for row in rows)]
        shown = [
            {name: row[name] for name in (*result.keys, measure)}
            | {_COMPARED[end]: _rounded(row[measure + end]) for end in filled}
            for row in rows
        ]
        tables.append(Table(shown, {measure: result.units[measure]}))
    return tables


def _configurations(result: "Result") -> list[Table]:
    """An interval is one cell, frequencies are in gigahertz, and empty columns are left out."""
    rows = result.rows()
    kept = [name for name in result._frame if any(row[name] not in (None, _USUAL.get(name)) for row in rows)]
    kept = [name for name in kept if name not in _omitted(result)]
    in_gigahertz = [name for name in kept if result.units.get(name) == "Hz" and name not in result.keys]
    rows = [row | {name: row[name] / 1e9 for name in in_gigahertz if row[name]} for row in rows]
    return [Table([_cells(row, kept, result.keys) for row in rows], result.units | dict.fromkeys(in_gigahertz, "GHz"))]


def _cells(row: Row, names: list[str], keys: list[str]) -> Row:
    def figure(name: str) -> Any:
        return _rounded(round(row[name], 12), 4) if isinstance(row[name], float) else row[name]

    cells = {}
    for name in names:
        if name in keys:
            cells[name] = row[name]
        elif (stem := name.removesuffix("_low")) != name:
            ends = figure(name), figure(f"{stem}_high")
            cells[f"{stem} range"] = None if ends[0] is None else " to ".join(map(_text, ends))
        elif not name.endswith("_high"):
            cells[name] = figure(name)
    return cells


def _findings(result: "Result") -> list[Table]:
    """The sentences have no room here, and go below by their numbers."""
    has_runs = len(result.details.get("efficiencies", ())) > 1
    rows = [
        {"": number}
        | {name: row[name] for name in ("time", "event", *(["run"] if has_runs else []), "property") if name in row}
        | {"region": row["region"] and row["region"][:_LONGEST_REGION]}
        | {name: rank_ranges(row[name], 3) for name in ("ranks", "culprits")}
        | {name: _rounded(row[name]) for name in ("seconds", "joules")}
        | {name: row[name] and round(row[name], 3) for name in ("severity", "confidence")}
        | {name: row[name] for name in ("part_of", "fails") if name in row}
        for number, row in enumerate(result.rows(), 1)
    ]
    return [Table(rows, result.units)]


def _sentences(row: Row) -> list[tuple[str, str]]:
    further = {"Advice": row["advice"], "Accounts for": ", ".join(row["also"]), "Evidence": row["evidence"]}
    return [("", row["finding"]), *((f"{lead}: ", text) for lead, text in further.items() if text)]


_FORMS: dict[str, Callable[["Result"], list[Table]]] = {
    **dict.fromkeys((*_FINER_POINTS, "jobs"), _main_columns),
    **dict.fromkeys(("tune", "place", "plan", "estimate"), _configurations),
    "compare": _by_measure,
    "diagnose": _findings,
}
