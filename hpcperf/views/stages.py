"""A workflow's stages: where the time goes, and one stage's durations against a feature."""

from dataclasses import replace
from typing import Any, NamedTuple

import holoviews as hv
import param
from bokeh.layouts import column, row

import hpcperf
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.result import Result
from hpcperf.views.charts.parts import caption, caption_text, restyle
from hpcperf.views.charts.table import new_table, show_rows
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.plots.stages import breakdown, fit_panel
from hpcperf.views.results import Answer, ResultView
from hpcperf.views.style import load_backend


class _Loaded(NamedTuple):
    answer: Answer
    stage: str
    features: list[str]
    feature: str | None


def _table(title: str, result: Result) -> list[Any]:
    table, frame = new_table(margin=(4, 16, 8, 6)), result.to_pandas()
    if "depends_on" in frame:
        frame["depends_on"] = frame["depends_on"].map(", ".join)
    show_rows(table, frame, result.units, 210)
    return [caption(text=caption_text(title), margin=(8, 6, 0, 6)), table]


class Stages(ResultView):
    """The breakdown of a workflow's log by stage, a stage's fit, and its slow executions.

    Parameters
    ----------
    stage
        The stage whose fit is drawn. By default, the one that causes the most spread.
    feature
        What its duration is drawn against. By default, its strongest feature.
    options
        Keywords of `hpcperf.mine.stages`, such as `task` and `checkpoint`.
    """

    stage = param.String(None, allow_None=True)
    feature = param.String(None, allow_None=True)
    options = param.Dict({})
    _settings = ("stage", "feature", "options")

    def _controls(self) -> list[Any]:
        self._forget()
        return [self._menu("Stage", "stage", 220), self._menu("Against", "feature", 160)]

    def _chose(self, setting: str, value: Any) -> None:
        self.param.update({"feature": None} | {setting: value})

    def _forget(self) -> None:
        self._mined: tuple[dict[str, Any], Result] | None = None

    def _result(self) -> Result:
        if not self._mined or self._mined[0] != self.options:
            try:
                self._mined = dict(self.options), hpcperf.mine.stages(self.store, **self.options)
            except HpcperfError as problem:
                if self.options:
                    raise
                raise NothingToShow(str(problem), "hpcperf ingest STORE workflow.log --pattern REGEX") from None
        return self._mined[1]

    def _load(self, chosen: Chosen) -> _Loaded:
        result = self._result()
        stages, terms = result.to_pandas(), result.details["coefficients"].to_pandas()
        stage = self.stage or stages.sort_values(["spread_share", "seconds"], ascending=False)["stage"].iloc[0]
        features = terms.loc[terms["stage"] == stage, "feature"].tolist()
        for noun, name, known in (("stage", stage, stages["stage"].tolist()), ("feature", self.feature, features)):
            if name is not None and name not in known:
                raise HpcperfError(f"There is no {noun} {name!r} here. {nearest(name, known)}")
        feature = self.feature or next(iter(features), None)
        load_backend()
        panels = [breakdown(result), *([fit_panel(result, stage, feature)] if feature else [])]
        figures = [restyle(hv.render(panel, backend="bokeh")) for panel in panels]
        for figure in figures:
            figure.update(frame_width=None, sizing_mode="stretch_width")
            figure.toolbar.autohide = True
        slow = result.details["slow"]
        own = replace(slow, _frame=(rows := slow.to_pandas())[rows["stage"] == stage])
        tables = _table("Stages", result) + (_table(f"Slow for their size in {stage}", own) if len(own) else [])
        layout = column(row(figures, sizing_mode="stretch_width"), *tables, sizing_mode="stretch_width")
        return _Loaded(Answer(result, layout), stage, features, feature)

    def _draw(self, loaded: _Loaded) -> None:
        self._offer("stage", loaded.answer.result.to_pandas()["stage"].tolist(), loaded.stage)
        self._offer("feature", loaded.features, loaded.feature)
        self._show(loaded.answer)
