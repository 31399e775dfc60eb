"""A run's ranks against time, with its meters, counters and log lines in lanes on the same axis."""

from typing import Any, NamedTuple

import pandas as pd
import param

from hpcperf.api.log_marks import LogMarks, log_marks
from hpcperf.api.outline import RunOutline, outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.views import plan_lane
from hpcperf.views.charts.lane import LaneChart, Lines, lines_of
from hpcperf.views.charts.log_lane import LogLane
from hpcperf.views.charts.parts import pixel_width
from hpcperf.views.charts.states import States, StatesChart, arrows_of, chart_height, prepare
from hpcperf.views.charts.time_axis import TimeAxis, TimeRange, label_last
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.style import GREY, PALETTE, phase_color
from hpcperf.views.zooming import ZoomingView

_MOST_CALLS, _MOST_MESSAGES, _MESSAGES_PER_ROW, _MOST_LANES = 2500, 600, 30, 5
#: The charts' part of a laptop's screen, and what a lane's caption takes of it.
_HEIGHT, _CAPTION_HEIGHT = 540, 22
_LOGS, _PIXELS_PER_MARK = "logs", 4


class _Loaded(NamedTuple):
    run: RunOutline
    axis: TimeAxis
    chosen: TimeRange | None
    time: TimeRange
    ranks: list[int]
    states: States
    #: Each lane's lines, or why it has none.
    lanes: dict[str, Lines | LogMarks | str]


def default_lanes(run: RunOutline) -> list[str]:
    """From the program outwards: a counter, the nodes' power, temperature and clock, and the cooling plant."""
    metrics = run.metrics.values()
    lanes = [name for name, quantity in run.counters.items() if quantity == "cache_misses"][:1] or [*run.counters][:1]
    for quantity in ("power", "energy", "temperature", "frequency"):
        if quantity in run.metrics:
            lanes.append(quantity)
        elif quantity != "energy" or "power" not in lanes:
            lanes += [metric.name for metric in metrics if metric.quantity == quantity and metric.on_nodes][:1]
    lanes += [metric.name for metric in metrics if metric.role == "cooling"][:1]
    lanes = [
        name for name in run.metrics if name.endswith("cpu_frequency_limit")
    ] + lanes  # the power daemon's switches
    return (lanes or [*run.metrics][:2])[:_MOST_LANES]


class Timeline(ZoomingView):
    """Ranks by time. Scroll to zoom, drag to pan, double-click to see it all; the box tool chooses ranks too.

    Parameters
    ----------
    color
        The key to colour by: `phase`, `region`, `activity` or any attribute of the run.
    lanes
        The metrics and counters to draw below, and `logs`. By default, the usual ones.
    plan
        A result of `hpcperf.tune.plan`, or its file, to draw as a lane.
    """

    color = param.String("phase")
    lanes = param.List(None, item_type=str, allow_None=True)
    plan = param.Parameter(None, constant=True)
    _settings = _of_run = ("color", "lanes")

    def _build(self) -> Any:
        self._axes: dict[str, TimeAxis] = {}
        self._shown: _Loaded | None = None
        self._lanes: dict[str, Any] = {}
        # The first messages of a large run take a while to match, and the picture does not wait for them.
        self._load_messages = self._loader(self._messages, lambda found: self._states.draw_messages(found))
        return self._pane

    def _controls(self) -> list[Any]:
        # Not a MultiChoice, which renders its options as HTML.
        return [self._menu("Colour by", "color", 130), self._menu("Lanes", "lanes", 260)]

    def _chose(self, setting: str, value: Any) -> None:
        if setting == "lanes" and self._shown:
            shown = [name for name in self._shown.lanes if name != plan_lane.TITLE]
            value = [name for name in shown if name != value] if value in shown else [*shown, value]
        super()._chose(setting, value)

    def _window(self, chosen: Chosen) -> TimeRange:
        """A time that was chosen elsewhere is clipped to the run; a gesture here may leave it."""
        run, time = chosen.run(), chosen.time_in_run()
        if time and self.selection.time == self._gesture:
            return time
        if time and time[0] < run.end and time[1] > run.start:
            return max(time[0], run.start), min(time[1], run.end)
        if time:
            chosen.note("The chosen time is outside this run, so the whole run is shown.")
        return run.start, run.end

    def _forget(self) -> None:
        self._axes = {}

    def _load(self, chosen: Chosen) -> _Loaded:
        run, asked = chosen.run(), self.selection.time
        if not run.has_timeline:
            raise NothingToShow(
                f"Run {run.name} has no timeline; its context tree shows its totals. A trace with time stamps gives "
                "one.",
                "hpcperf ingest STORE traces.otf2 --run NAME",
            )
        axis = self._axes.get(run.name) or self._axes.setdefault(run.name, TimeAxis(run.start))
        time, width = self._window(chosen), pixel_width(self._states.plot if self._shown else self._charts)
        window: dict[str, Any] = {"run": run.name, "time": time, "ranks": chosen.ranks()}
        shares = self.store.timeline(self.color, width=width, **window)
        calls = self.store.events("states", limit=_MOST_CALLS, **window)
        span = axis.position(time[0]), axis.position(time[1])
        states = prepare(
            axis, shares, self._colors(shares["value"].values.tolist()), calls, span, width, chart_height(run.locations)
        )
        lanes: dict[str, Lines | LogMarks | str] = {}
        if self.plan is not None:
            lanes[plan_lane.TITLE] = plan_lane.planned_lines(self.plan, self.store.timeline(width=width, **window))
        for name in [*default_lanes(run), *self._log_lanes(run)] if self.lanes is None else self.lanes:
            try:
                if name in self._log_lanes(run):
                    nodes = {run.ranks[rank] for rank in window["ranks"] or run.ranks} - {""}
                    lanes[name] = log_marks(self.store, time, sorted(nodes), width // _PIXELS_PER_MARK)
                else:
                    lanes[name] = lines_of(self.store.envelope(name, width=width, **window))
            except HpcperfError as problem:
                lanes[name] = str(problem)
        return _Loaded(run, axis, asked, time, shares["rank"].values.tolist(), states, lanes)

    def _log_lanes(self, run: RunOutline) -> list[str]:
        return [_LOGS] if outline_of(self.store).has_logs and isinstance(run.start, pd.Timestamp) else []

    def _lane_for(self, name: str, loaded: _Loaded) -> LaneChart | LogLane:
        if name in self._lanes:
            kept: LaneChart | LogLane = self._lanes[name]
            return kept
        if name not in self._log_lanes(loaded.run):
            return self._new_lane(loaded.axis, 58)
        lane = LogLane(loaded.axis, 58)
        self._follow(lane.plot, loaded.axis)
        return lane

    def _colors(self, values: list[str]) -> list[str]:
        if self.color in ("phase", "activity"):
            return [phase_color(value, outline_of(self.store).phase_colors) for value in values]
        return [GREY if value in ("(none)", "(other)") else PALETTE[index] for index, value in enumerate(values)]

    def _draw(self, loaded: _Loaded) -> None:
        if not self._shown or self._shown.axis is not loaded.axis:
            self._states, self._lanes = StatesChart(loaded.axis, chart_height(loaded.run.locations)), {}
            self._follow(self._states.plot, loaded.axis)
            loaded.axis.limit((loaded.run.start, loaded.run.end), 1000 if loaded.run.metrics else 0.02)
        self._shown = loaded
        self._show_time(loaded.axis, loaded.chosen, loaded.time)
        self._states.draw(loaded.states)
        self._lanes = {name: self._lane_for(name, loaded) for name in loaded.lanes}
        room = (_HEIGHT - self._states.plot.frame_height) // max(len(loaded.lanes), 1) - _CAPTION_HEIGHT
        for name, lines in loaded.lanes.items():
            self._lanes[name].plot.frame_height = min(max(room, 50), 130)
            if isinstance(lines, str):
                self._lanes[name].refuse(name, lines)
            else:
                self._lanes[name].draw(lines)
        charts: list[Any] = [self._states, *self._lanes.values()]
        label_last([chart.plot for chart in charts])
        self._charts.children = [chart.layout for chart in charts]
        self._offer("color", loaded.run.keys, loaded.states.key)
        chosen = [name for name in loaded.lanes if name != plan_lane.TITLE]
        names = dict.fromkeys([*chosen, *loaded.run.counters, *loaded.run.metrics, *self._log_lanes(loaded.run)])
        lanes = {f"{'Remove' if name in loaded.lanes else 'Add'} {name}": name for name in names}
        self._offer("lanes", {"Add or remove a lane…": ""} | lanes, "")
        if loaded.states.calls and "messages" in loaded.run.shapes:
            self._load_messages()
        else:
            self._states.draw_messages({})

    def _messages(self) -> dict[str, Any]:
        shown = self._shown
        assert shown
        limit = min(_MESSAGES_PER_ROW * len(shown.ranks), _MOST_MESSAGES)
        found = self.store.events("messages", run=shown.run.name, time=shown.time, ranks=shown.ranks, limit=limit)
        return arrows_of(shown.axis, found, shown.ranks) if found is not None and shown.states.calls else {}

    def _chosen_rows(self, rows: tuple[float, float]) -> dict[str, Any]:
        assert self._shown
        ranks = set(self._shown.ranks[self._states.rows.between(*rows)]) - {-1}
        return {"ranks": [] if ranks == set(self._shown.run.ranks) else ranks}
