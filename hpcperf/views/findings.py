"""What is wrong with a run: a card for each finding, which leads to its place in the timeline."""

from html import escape
from typing import Any

import pandas as pd
import panel as pn
import param

import hpcperf
from hpcperf.model.result import Result
from hpcperf.views.charts.parts import FONT, MUTED, RULE
from hpcperf.views.chosen import Chosen
from hpcperf.views.results import Answer, ResultView, pictured
from hpcperf.views.selection import quoted_text, rank_condition
from hpcperf.views.style import GREY, RED
from hpcperf.views.text import text_pane

_MOST_CARDS = 30
#: The timeline shows all ranks of a run up to this size, and else this many culprits and as many who wait.
_FEW_RANKS, _RANKS_SHOWN = 32, 8
#: A finding that is of no single wait opens one of this many parts of the run.
_PARTS = 10
_THRESHOLDS = {"1 %": 0.01, "2 %": 0.02, "5 %": 0.05, "10 %": 0.1}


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
    cards = [_card(row) for row in result.rows()[:_MOST_CARDS]]
    if len(result) > _MOST_CARDS:
        cards.append(f"<p>There are {len(result) - _MOST_CARDS:,} more findings, all less severe.</p>")
    return cards or ["<p>No findings. The notes say what could not be checked.</p>"]


class Findings(ResultView):
    """The diagnosis of the chosen run. It is always of the whole run."""

    threshold = param.Number(0.05, bounds=(0, 1), doc="The severity from which a property is reported.")
    place_opened = param.Event(doc="The user asked to see a finding, whose place is now the selection.")
    settings = ("threshold",)

    def __init__(self, store: Any, *, properties: Any = None, **options: Any) -> None:
        """`properties` are files of a site's own, as for `hpcperf.diagnose`."""
        self._properties = properties
        self._kept: dict[tuple[str, float], Result] = {}
        super().__init__(store, **options)

    def _build(self) -> Any:
        self._cards = pn.Column(sizing_mode="stretch_width")
        return pn.Column(self._cards, super()._build(), sizing_mode="stretch_width")

    def _controls(self) -> list[Any]:
        return [self._menu("Report what costs over", "threshold", 90)]

    def _forget(self) -> None:
        self._kept.clear()

    def _changed(self, *_: Any) -> None:
        options: dict[str, Any] = _THRESHOLDS | {f"{100 * self.threshold:g} %": self.threshold}
        self._offer("threshold", options, self.threshold)
        self._cards.clear()
        super()._changed()

    def _load(self, chosen: Chosen) -> Answer:
        run, threshold = key = chosen.run().name, self.threshold
        if key not in self._kept:
            self._kept[key] = hpcperf.diagnose(self.store, run=run, threshold=threshold, properties=self._properties)
        return pictured(self._kept[key])

    def _draw(self, answer: Answer) -> None:
        self._show(answer)
        rows = []
        for index, card in enumerate(cards_html(answer.result)):
            rows.append(
                pn.Row(text_pane(card, sizing_mode="stretch_width", margin=(0, 6)), sizing_mode="stretch_width")
            )
            if (
                index < min(len(answer.result), _MOST_CARDS)
                and self.store.outline().run(self.selection.run).has_timeline
            ):
                button = pn.widgets.Button(label="Show in the timeline", height=28, align="center")
                button.on_click(lambda _, index=index: self.open_place(index))
                rows[-1].append(button)
        self._cards[:] = rows

    def open_place(self, index: int) -> None:
        """Choose the ranks of the finding in that row, and the time of its longest wait or else of its region."""
        assert self.result is not None
        row = self.result.rows()[index]
        is_small = len(self.store.outline().run(row["run"]).ranks) <= _FEW_RANKS
        ranks = [] if is_small else row["culprits"][:_RANKS_SHOWN] + row["ranks"][:_RANKS_SHOWN]
        time = self._busiest_time(row) if row["start"] is None else (row["start"], row["end"])
        self.selection.param.update(run=row["run"], time=time, ranks=ranks, nodes=[])
        self.param.trigger("place_opened")

    def _busiest_time(self, row: dict[str, Any]) -> tuple[Any, Any] | None:
        """The part of the run in which the finding's ranks spend the most time in its region."""
        if not row["region"] or self.result is None:
            return None
        step = max(round(self.result.details["efficiencies"].rows()[0]["run_time"] / _PARTS * 1e9), 1)
        where = (
            f"run = {quoted_text(row['run'])} AND {rank_condition((row['culprits'] or row['ranks'])[:_RANKS_SHOWN])}"
        )
        where += f" AND {'phase' if row['region'] == row['phase'] else 'region'} = {quoted_text(row['region'])}"
        bins = self.store.ask(f"SELECT sum(duration) AS x WHERE {where} GROUP BY time({step}ns)").to_pandas().dropna()
        if bins.empty:
            return None
        start = bins.loc[bins["x"].idxmax()].iloc[0]
        return start, start + (pd.Timedelta(step) if isinstance(start, pd.Timestamp) else step / 1e9)
