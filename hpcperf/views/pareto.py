"""The trade of time against energy, with a slider for the slowdown that is allowed."""

from html import escape
from typing import Any

import panel as pn
import param

import hpcperf
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.fractions import fraction
from hpcperf.model.result import Result
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.plots.tune import Tradeoffs, front_panel, validation_panel
from hpcperf.views.style import load_backend
from hpcperf.views.text import text_pane
from hpcperf.views.view import CONTROL, View, labelled, load_extension


class _Fraction(float):
    """One that was read already: param sets a value twice, and 150% has become a bare 1.5 by then."""


class _Share(param.Parameter):  # type: ignore[misc]
    def __set__(self, owner: Any, value: Any) -> None:
        super().__set__(owner, value if isinstance(value, _Fraction) else _Fraction(fraction(value, "max_slowdown")))


class Pareto(pn.viewable.Viewer):  # type: ignore[misc]
    """Energy against time with the Pareto front, and a slider for the slowdown that is allowed.

    It has its `result`, and the names of that result's `workloads`.

    Parameters
    ----------
    *sources
        A result of `hpcperf.tune.front`, `predict` or `suggest`; or the sources of `suggest`.
    max_slowdown
        The limit, against the fastest measured time: `"5%"` or `0.05`. The attribute holds the fraction.
    workload
        Which of `workloads` is shown. By default, the first.
    **options
        Further keywords of `hpcperf.tune.suggest`, such as `over`.
    """

    max_slowdown = _Share(0.05)
    workload = param.String("")
    result: Result
    workloads: list[str]

    def __init__(
        self, *sources: Any, max_slowdown: str | float = "5%", workload: str | None = None, **options: Any
    ) -> None:
        load_extension()
        load_backend()
        is_result = len(sources) == 1 and isinstance(sources[0], Result)
        self.result = sources[0] if is_result else hpcperf.tune.suggest(*sources, **options)
        if self.result.analysis != "tune":
            raise HpcperfError("Pareto shows a result of tune.front, tune.predict or tune.suggest.")
        self._tradeoffs = Tradeoffs(self.result)
        self.workloads = self._tradeoffs.workloads
        super().__init__(max_slowdown=max_slowdown, workload=workload or self.workloads[0])
        self._slider = pn.widgets.FloatSlider(
            label="Slowdown allowed [%]", start=0, end=100, step=0.5, width=360, margin=(4, 10)
        )
        self._menu = pn.widgets.Select(
            options=self.workloads, value=self.workload, visible=len(self.workloads) > 1, width=420, **CONTROL
        )
        self._slider.param.watch(lambda event: self._slid(event.new), "value")
        self._menu.link(self, value="workload", bidirectional=True)
        self._front, self._validation = (pn.pane.HoloViews(linked_axes=False) for _ in range(2))
        self._verdict = text_pane(sizing_mode="stretch_width", css_classes=["choice"])
        self._layout = pn.Column(
            pn.Row(self._slider, self._menu), self._verdict, pn.Row(self._front, self._validation),
            sizing_mode="stretch_width",
        )  # fmt: skip
        self.param.watch(lambda _: self._show_choice(), "max_slowdown")
        self.param.watch(lambda _: self._show_workload(), "workload")
        self._show_workload()

    def __panel__(self) -> Any:
        return self._layout

    @property
    def choice(self) -> dict[str, Any]:
        """The configuration of least energy within the limit, with its `slowdown` and `saving` in per cent."""
        row, baseline = (
            self._tradeoffs.choice(self.workload, self._percent),
            self._tradeoffs.baseline(self.workload),
        )
        return {
            "configuration": row["configuration"],
            "time": float(row["time"]),
            "energy": float(row["energy"]),
            "measured": bool(row["measured"]),
            "slowdown": float(100 * (row["time"] / baseline["time"] - 1)),
            "saving": float(100 * (1 - row["energy"] / baseline["energy"])),
        }

    @property
    def _percent(self) -> float:
        return float(round(100 * self.max_slowdown, 9))

    def _slid(self, percent: float) -> None:
        if percent != self._percent:
            self.max_slowdown = f"{percent}%"

    def _show_workload(self) -> None:
        if self.workload not in self.workloads:
            raise HpcperfError(f"There is no workload {self.workload!r}. {nearest(self.workload, self.workloads)}")
        slowest = self._tradeoffs.measured(self.workload).query("pareto")["slowdown"].max()
        self._slider.end = max(10, round(1.2 * slowest), self._percent)
        rows = self._tradeoffs.table("validation", self.workload)
        self._validation.object = validation_panel(rows) if rows is not None and len(rows) else None
        self._show_choice()

    def _show_choice(self) -> None:
        choice, self._slider.value = self.choice, self._percent
        self._front.object = front_panel(self._tradeoffs, self.workload, self._percent)
        self._verdict.object = (
            f"<b>{escape(choice['configuration'])}</b> ({'measured' if choice['measured'] else 'predicted'}): "
            f"{choice['saving']:.1f} % less energy, for {choice['slowdown']:.1f} % more time."
        )


class Tuning(View):
    """The Pareto view of a store's runs or jobs.

    Parameters
    ----------
    over
        The knobs, with commas: runs' metadata, or columns of jobs and steps.
    per
        What tells workloads apart.
    """

    over = param.String("")
    per = param.String("")
    _settings = ("over", "per")
    #: What is shown, with its slider.
    pareto: Pareto | None = None

    def _build(self) -> Any:
        self._holder = pn.Column(sizing_mode="stretch_width")
        return self._holder

    def _controls(self) -> list[Any]:
        controls = []
        for label, name, example in (("Knobs", "over", "frequency, nodes"), ("For each", "per", "name")):
            box = pn.widgets.TextInput(value=getattr(self, name), placeholder=example, width=220, **CONTROL)
            box.link(self, value=name, bidirectional=True)
            controls.append(labelled(label, box))
        return controls

    def _load(self, chosen: Chosen) -> Result:
        if not self.over.strip():
            raise NothingToShow(
                "Type the settings that vary between runs or jobs, such as frequency, ReqCPUFreq or nodes.",
                "hpcperf ingest STORE traces.otf2 power.csv --run NAME --set frequency=2.0GHz",
            )
        result = hpcperf.tune.suggest(self.store, over=self.over, per=self.per)
        chosen.note(*result.notes)
        return result

    def _draw(self, result: Result) -> None:
        self.pareto = Pareto(result)
        self._holder.objects = [self.pareto]
