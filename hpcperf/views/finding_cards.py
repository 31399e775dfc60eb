"""A diagnosis in HTML: a card for each finding."""

from html import escape
from typing import Any

from hpcperf.model.result import Result
from hpcperf.views.charts.parts import FONT, MUTED, RULE
from hpcperf.views.style import GREY, RED

MOST_CARDS = 30


def _card(row: dict[str, Any]) -> str:
    severity, figures = row["severity"] or 0, []
    for name, form in (("seconds", "{:,.4g} s"), ("joules", "{:,.4g} J"), ("confidence", "confidence {:.2f}")):
        if row[name] is not None:
            figures.append(f"{row[name]:,.0f} {form[-1]}" if row[name] >= 1e4 else form.format(row[name]))
    place = f" in {escape(row['region'])}" if row["region"] else ""
    also = f"<br>Accounts for {escape(', '.join(row['also']))}." if row["also"] else ""
    colour = GREY if row["property"].startswith("startup_") else RED
    return (
        f'<div style="font:13px/1.5 {FONT};border-left:4px solid {colour};border-bottom:1px solid {RULE};'
        f'padding:6px 12px;margin:4px 0;overflow-wrap:anywhere"><b style="font-size:14px">{100 * severity:.1f} % · '
        f'{escape(row["property"])}{place}</b> <span style="color:{MUTED};margin-left:10px">{" · ".join(figures)}'
        f"</span><br>{escape(row['finding'])}<br><i>{escape(row['advice'])}</i><br>"
        f'<span style="color:{MUTED};font-size:11px"><code>{escape(row["evidence"] or "")}</code>{also}</span></div>'
    )


def cards_html(result: Result) -> list[str]:
    """Markup for each finding, and last for whatever is to be said in place of more."""
    cards = [_card(row) for row in result.rows()[:MOST_CARDS]]
    if len(result) > MOST_CARDS:
        cards.append(f"<p>There are {len(result) - MOST_CARDS:,} more findings, all less severe.</p>")
    return cards or ["<p>No findings. The notes say what could not be checked.</p>"]
