"""The analyses, on what is chosen: drivers, heat, cooling, clocks, detected phases, and the difference of two runs."""

from typing import Any

import param

import hpcperf
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.moments import spelled
from hpcperf.model.result import Result
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.menus import metric_order
from hpcperf.views.results import Answer, ResultView, rendered

_ANALYSES = {
    "drivers": "What drives a metric",
    "heat": "What heats the nodes",
    "cooling": "What cooling costs",
    "clocks": "Whether the clocks agree",
    "phases": "Phases in the signals",
    "comparison": "How two runs differ",
}


class Analyses(ResultView):
    """Runs an analysis on the selection. It never changes the store.

    Parameters
    ----------
    analysis
        `drivers`, `heat`, `cooling`, `clocks`, `phases` or `comparison`.
    target
        The metric whose drivers are sought.
    over
        Whether drivers and heat are of the `run`, or of all the `machine`'s data.
    baseline
        The run that the chosen one is compared with.
    """

    analysis = param.Selector(default="drivers", objects=list(_ANALYSES))
    target = param.String(None, allow_None=True)
    over = param.Selector(default="run", objects=["run", "machine"])
    baseline = param.String(None, allow_None=True)
    _settings = ("analysis", "target", "over", "baseline")
    _of_run = ("target", "over", "baseline")

    def _controls(self) -> list[Any]:
        self._choices = {
            "target": self._menu("Metric", "target", 220),
            "over": self._menu("Over the", "over", 110),
            "baseline": self._menu("Against", "baseline", 180),
        }
        return [self._menu("Analysis", "analysis", 220), *self._choices.values()]

    def _options(self) -> dict[str, list[str]]:
        """The choices for each setting that the analysis has, the default first."""
        outline, runs = outline_of(self.store), self.store.runs
        in_run = outline.run(self.selection.run).metrics if self.selection.run in runs else {}
        options = {}
        if self.analysis in ("drivers", "heat"):
            options["over"] = [*(["run"] if in_run else []), *(["machine"] if outline.metrics else [])]
        if self.analysis == "drivers":
            metrics = in_run if self._value("over", options) == "run" else outline.metrics
            options["target"] = metric_order(metrics, groups=False, first="temperature")
        if self.analysis == "comparison":
            options["baseline"] = [run for run in runs if run != self.selection.run]
        return options

    def _value(self, setting: str, options: dict[str, list[str]]) -> Any:
        value = getattr(self, setting)
        return value if value in options[setting] else next(iter(options[setting]), None)

    def _chose(self, setting: str, value: Any) -> None:
        self.param.update({setting: value} | ({"target": None} if setting == "over" else {}))

    def _changed(self, *_: Any) -> None:
        """The menus are filled first, so that they are there even if the analysis is refused."""
        options = self._options()
        self._offer("analysis", {title: name for name, title in _ANALYSES.items()}, self.analysis)
        for setting, menu in self._choices.items():
            menu.visible = bool(options.get(setting))
            if menu.visible:
                self._offer(setting, options[setting], self._value(setting, options))
        super()._changed()

    def _within(self, chosen: Chosen) -> dict[str, Any]:
        time = chosen.time(on_wall_clock=True)
        return {"node": chosen.nodes()} | ({"since": spelled(time[0]), "until": spelled(time[1])} if time else {})

    def _analyse(self, chosen: Chosen) -> Result:
        store, options = self.store, self._options()
        for setting in set(options) - {"over"}:
            if (name := getattr(self, setting)) is not None and name not in options[setting]:
                raise HpcperfError(f"There is no {setting} {name!r} here. {nearest(name, options[setting])}")
        if self.analysis == "clocks":
            return hpcperf.align(store, run=chosen.run().name)
        if self.analysis == "comparison":
            if not options["baseline"]:
                raise NothingToShow("A comparison needs two runs.", "hpcperf ingest STORE traces.otf2 --run NAME")
            return hpcperf.compare(store, self._value("baseline", options), chosen.run().name)
        if self.analysis == "phases":
            return (
                hpcperf.phases(store, run=chosen.run().name)
                if store.runs
                else hpcperf.phases(store, node=chosen.nodes())
            )
        if self.analysis == "cooling":
            return hpcperf.heat(store, cooling=True, **self._within(chosen))
        if not options["over"]:
            raise NothingToShow(
                "This store holds no sensor data yet.", "hpcperf ingest STORE power.csv temperatures.csv"
            )
        run = chosen.run().name if self._value("over", options) == "run" else None
        if self.analysis == "heat":
            return hpcperf.heat(store, run=run, **self._within(chosen))
        return hpcperf.correlate(store, self._value("target", options), run=run, **self._within(chosen))

    def _load(self, chosen: Chosen) -> Answer:
        result = self._analyse(chosen)
        if self.analysis in ("clocks", "comparison", "phases") and set(self.selection._arguments()) - {"run"}:
            chosen.note("This analysis is of whole runs, whatever else is chosen.")
        return rendered(result)

    def _draw(self, answer: Answer) -> None:
        self._show(answer)
