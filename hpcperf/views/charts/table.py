"""A table that sorts by any column. It is Bokeh's own, which needs no further script."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, DataTable, HTMLTemplateFormatter, StringFormatter, TableColumn

from hpcperf.model.times import format_stamp
from hpcperf.views.charts.parts import FONT, RULE
from hpcperf.views.style import titled

MOST_ROWS = 10_000
_ROW_HEIGHT = 24
_NUMBER = """<div style="text-align:right;font-variant-numeric:tabular-nums"><%-
  value === null || !isFinite(value) ? "–"
  : value && Math.abs(value) < 1e-4 ? value.toExponential(2)
  : value.toLocaleString("en-US", Math.abs(value) >= 1e4 ? {maximumFractionDigits: 0} : {maximumSignificantDigits: 4})
%></div>"""
_STYLE = f"""
.slick-header-columns {{ background: #f6f8fa }}
.slick-header-column.ui-state-default {{ font: 600 12px/16px {FONT}; border-right-color: {RULE} }}
.slick-cell {{ font: 12px/20px {FONT} }}
.slick-row.odd {{ background: #fafbfc }}
"""


def new_table(**options: Any) -> Any:
    return DataTable(
        source=ColumnDataSource(), index_position=None, row_height=_ROW_HEIGHT, sizing_mode="stretch_width",
        stylesheets=[_STYLE], height=2 * _ROW_HEIGHT, reorderable=False, **options,
    )  # fmt: skip


def show_rows(table: Any, frame: pd.DataFrame, units: Mapping[str, str], most_height: int) -> None:
    """Columns are numbered, since their names are the user's text."""
    data, columns = {}, []
    for index, (name, values) in enumerate(frame.head(MOST_ROWS).items()):
        field, title = f"column{index}", titled(str(name), units.get(str(name), ""))
        is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        if is_number:
            data[field] = values.to_numpy(float, na_value=np.nan)
            longest = 7
        else:
            data[field] = np.array([_text(value) for value in values], object)
            longest = max(map(len, data[field]), default=0)
        columns.append(
            TableColumn(
                field=field, title=escape(title), width=min(max(longest, len(title)), 70) * 7 + 24,
                formatter=HTMLTemplateFormatter(template=_NUMBER) if is_number else StringFormatter(),
                default_sort="descending" if is_number else "ascending",
            )
        )  # fmt: skip
    if [(old.field, old.title) for old in table.columns] != [(new.field, new.title) for new in columns]:
        table.columns = []
        table.source.data = data
        table.columns = columns
    else:
        table.source.data = data
    table.height = min((len(frame) + 1) * _ROW_HEIGHT + 8, most_height)


def _text(value: Any) -> str:
    if value is None or value is pd.NaT or value is pd.NA or value != value:
        return "–"
    return format_stamp(value.value) if isinstance(value, pd.Timestamp) else str(value)
