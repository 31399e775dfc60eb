"""What is wrong with a run: a card for each finding, which leads to its place in the timeline."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import panel as pn
import param

import hpcperf
from hpcperf.api.arguments import FilePath
from hpcperf.api.handle import StorePath
from hpcperf.api.outline import outline_of
from hpcperf.model.result import Result
from hpcperf.views.chosen import Chosen
from hpcperf.views.finding_cards import MOST_CARDS, cards_html
from hpcperf.views.results import Answer, ResultView, pictured
from hpcperf.views.selection import quoted_text, rank_condition
from hpcperf.views.text import text_pane

#: The timeline shows all ranks of a run up to this size, and else this many culprits and as many who wait.
_FEW_RANKS, _RANKS_SHOWN = 32, 8
#: A finding that is of no single wait opens one of this many parts of the run.
_PARTS = 10
_THRESHOLDS = {"1 %": 0.01, "2 %": 0.02, "5 %": 0.05, "10 %": 0.1}


class Findings(ResultView):
    """The diagnosis of the chosen run, as a card for each finding. It is always of the whole run.

    Its event `place_opened` fires when a finding's place has become the selection.

    Parameters
    ----------
    threshold
        The severity from which a property is reported, from 0 to 1.
    properties
        Files of a site's own properties, as for `hpcperf.diagnose`.
    """

    threshold = param.Number(0.05, bounds=(0, 1))
    place_opened = param.Event()
    _settings = ("threshold",)

    def __init__(self, store: StorePath, *, properties: FilePath | Iterable[FilePath] = (), **options: Any) -> None:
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
                index < min(len(answer.result), MOST_CARDS)
                and outline_of(self.store).run(self.selection.run).has_timeline
            ):
                button = pn.widgets.Button(label="Show in the timeline", height=28, align="center")
                button.on_click(lambda _, index=index: self.open_place(index))
                rows[-1].append(button)
        self._cards[:] = rows

    def open_place(self, index: int) -> None:
        """Choose the ranks of the finding in that row, and the time of its longest wait or else of its region."""
        assert self.result is not None
        row = self.result.rows()[index]
        is_small = len(outline_of(self.store).run(row["run"]).ranks) <= _FEW_RANKS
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
