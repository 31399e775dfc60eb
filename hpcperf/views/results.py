"""Views that show a result: its table, its plot, its notes, and a download."""

import io
from contextlib import suppress
from typing import Any, NamedTuple

import holoviews as hv
import panel as pn
from bokeh.layouts import column, row
from bokeh.models import GridPlot, Plot

from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.views.charts.parts import caption, restyle
from hpcperf.views.charts.table import MOST_ROWS, new_table, show_rows
from hpcperf.views.finding_cards import cards_html
from hpcperf.views.view import View

#: A table with more columns goes above its plot, and not beside it.
_NARROW = 4


class Answer(NamedTuple):
    result: Result
    #: Its table and plot, as Bokeh models.
    layout: Any


def _figures(result: Result) -> list[Any]:
    figures = []
    with suppress(HpcperfError):  # it holds nothing to plot
        picture = result.plot()
        panels = picture if isinstance(picture, hv.Layout) else [picture]
        figures = [hv.render(panel, backend="bokeh") for panel in panels]
    for figure in figures:
        for plot in figure.select({"type": Plot}):
            restyle(plot)
        if isinstance(figure, Plot | GridPlot):
            figure.toolbar.autohide = True
    return figures


def _in_pairs(figures: list[Any]) -> list[Any]:
    for figure in figures:
        figure.update(frame_width=None, sizing_mode="stretch_width")
    return [row(figures[at : at + 2], sizing_mode="stretch_width") for at in range(0, len(figures), 2)]


def pictured(result: Result) -> Answer:
    """Without its table."""
    return Answer(result, column(_in_pairs(_figures(result)), sizing_mode="stretch_width"))


def rendered(result: Result) -> Answer:
    if result.analysis == "diagnose":
        cards = caption(text="".join(cards_html(result)), margin=6)
        return Answer(result, column(cards, pictured(result).layout, sizing_mode="stretch_width"))
    frame = result.to_pandas()
    figures = _figures(result) if result.analysis or result.keys or len(frame) > 1 else []
    is_narrow = len(frame.columns) <= _NARROW and not result.analysis
    table = new_table(name="answer", margin=(12, 16, 8, 6), max_width=None if figures else 200 * len(frame.columns))
    show_rows(table, frame, result.units, 420 if is_narrow or not figures else 210)
    if is_narrow:
        return Answer(result, row(table, column(figures), sizing_mode="stretch_width"))
    return Answer(result, column(table, *_in_pairs(figures), sizing_mode="stretch_width"))


class ResultView(View):
    #: The result that is shown.
    result: Result | None = None

    def _build(self) -> Any:
        self._download = pn.widgets.FileDownload(
            callback=self._csv, filename="answer.csv", label="Download CSV", visible=False, height=30, margin=6
        )
        return pn.Column(self._pane, self._download, sizing_mode="stretch_width")

    def _changed(self, *_: Any) -> None:
        """A result must not stay on the page beside settings that it is not of."""
        self.result, self._charts.children, self._download.visible = None, [], False
        self._show_notes([])
        super()._changed()

    def _show(self, answer: Answer | None) -> None:
        if answer is None:
            return
        self.result, self._charts.children = answer.result, [answer.layout]
        rows = len(answer.result)
        cut = [f"The table shows {MOST_ROWS:,} of {rows:,} rows. The CSV has them all."] if rows > MOST_ROWS else []
        self._download.visible = True
        self._show_notes(self.notes + cut + answer.result.notes)

    def _csv(self) -> io.BytesIO:
        return io.BytesIO(self.result.to_csv().encode() if self.result else b"")
