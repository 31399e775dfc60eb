"""An answer: its rows, their units, and the notes that qualify them."""

import csv
import html
import io
import json
import math
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hpcperf.model.brief import Table, in_brief
from hpcperf.model.times import format_stamp

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

#: How text starts that a spreadsheet would run.
FORMULA = r"\s*[=+\-@]|[\t\r]"
_SHOWN_ROWS = 60


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What a question or an analysis gives: rows, their units, and the notes that qualify them.

    Printed or in a notebook, it shows what its command prints. The methods give every row, column and digit, and `len`
    the number of rows. Results come from hpcperf's functions; the constructor is not public.
    """

    _frame: "pd.DataFrame"
    #: By column. Seconds, joules, watts, bytes and degrees Celsius; other metrics keep their source's unit.
    units: dict[str, str] = field(default_factory=dict)
    #: Which meter and rule were used, and whatever was dropped, repaired or assumed.
    notes: list[str] = field(default_factory=list)
    #: The columns that identify a row.
    keys: list[str] = field(default_factory=list)
    #: The query that was run; for an English question, the one that it compiled to.
    query: str = ""
    #: The tasks that answered it, and the chunks that they read.
    plan: str = ""
    #: The analysis that gave it, such as `correlate`; empty for the answer to a query.
    analysis: str = ""
    #: An analysis's supporting tables, by name: what its pictures are drawn from.
    details: dict[str, "Result"] = field(default_factory=dict)
    #: Each phase's place in the palette, so that it has the same colour in every picture of its store.
    _colors: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._frame)

    def to_pandas(self) -> "pd.DataFrame":
        """The rows, with the keys as ordinary columns and the units in `attrs`."""
        frame = self._frame.copy()
        frame.attrs["units"] = dict(self.units)
        return frame

    def to_xarray(self) -> "xr.Dataset":
        """The rows as a Dataset with one dimension for each key. Times are in UTC."""
        import pandas as pd
        import xarray as xr

        frame = self._frame.copy()
        for name, column in frame.items():
            if isinstance(column.dtype, pd.DatetimeTZDtype):
                frame[name] = column.dt.tz_localize(None)
            elif isinstance(column.dtype, pd.Int64Dtype):
                frame[name] = column.astype(float)
        dataset = xr.Dataset.from_dataframe(frame.set_index(self.keys) if self.keys else frame.rename_axis("row"))
        dataset = dataset.squeeze("row", drop=True) if not self.keys and len(frame) == 1 else dataset
        for name, unit in self.units.items():
            dataset[name].attrs["units"] = unit
        return dataset.assign_attrs(notes=list(self.notes), query=self.query)

    def rows(self) -> list[dict[str, Any]]:
        """The rows as plain values: times in ISO 8601, and None for what is missing."""
        columns = {name: [_plain(value) for value in column.tolist()] for name, column in self._frame.items()}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def to_json(self) -> str:
        """What `--json` prints: an object with the `rows`, `units` and `notes`."""
        return json.dumps({"rows": self.rows(), "units": self.units, "notes": self.notes}, allow_nan=False)

    def to_csv(self) -> str:
        """What `--csv` prints. Text that a spreadsheet would run as a formula starts with an apostrophe."""
        text = io.StringIO()
        rows = [list(self._frame.columns), *(row.values() for row in self.rows())]
        csv.writer(text, lineterminator="\n").writerows([_inert(value) for value in row] for row in rows)
        return text.getvalue()

    def plot(self) -> Any:
        """A HoloViews plot: an analysis's own pictures, or one that fits the keys of a query."""
        from hpcperf.views.plots import plot_result

        return plot_result(self)

    def __repr__(self) -> str:
        tables, findings, notes = in_brief(self, _SHOWN_ROWS, "to_pandas()")
        lines = [_as_texts(table).to_string(index=False) for table in tables] or ["No rows."]
        for number, sentences in enumerate(findings, 1):
            lines.append(f"{number}. " + "\n   ".join(lead + text for lead, text in sentences))
        return "\n".join([*lines, *(f"Note: {note}" for note in notes)])

    def _repr_html_(self) -> str:
        tables, findings, notes = in_brief(self, _SHOWN_ROWS, "to_pandas()")
        shown = "".join(_as_texts(table).to_html(index=False) for table in tables) or "<p>No rows.</p>"
        told = ["<br>".join(html.escape(lead + text) for lead, text in one) for one in findings]
        return shown + _html_list("ol", told) + _html_list("ul", list(map(html.escape, notes)))


def _as_texts(table: Table) -> "pd.DataFrame":
    import pandas as pd

    names = list(table.rows[0])
    return pd.DataFrame({name: table.texts(name) for name in names}).set_axis(list(map(table.heading, names)), axis=1)


def _html_list(tag: str, items: list[str]) -> str:
    return f"<{tag}>{''.join(f'<li>{item}</li>' for item in items)}</{tag}>" if items else ""


def _plain(value: Any) -> Any:
    import pandas as pd

    if value is pd.NaT or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return format_stamp(value.value) if isinstance(value, pd.Timestamp) else value


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value
