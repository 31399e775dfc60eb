"""The machine: a metric by node and time, its racks, its jobs, and the power of the facility."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import panel as pn
import param
from bokeh.events import Tap
from bokeh.layouts import column, row

from hpcperf.api.outline import MetricOutline, outline_of
from hpcperf.model.moments import spelled
from hpcperf.views.charts.floor import WIDTH, FloorChart
from hpcperf.views.charts.heat_map import Heat, HeatMapChart, heat_of
from hpcperf.views.charts.jobs import Bars, JobsChart, Schedule
from hpcperf.views.charts.lane import LaneChart, Lines, lines_of
from hpcperf.views.charts.parts import likely_width, pixel_width
from hpcperf.views.charts.time_axis import TimeAxis, TimeRange, label_last
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.facility import plant_lanes, pue_lines, total_power
from hpcperf.views.job_card import card_html, job_numbers
from hpcperf.views.menus import has_meter, metric_order
from hpcperf.views.text import text_pane
from hpcperf.views.timeline import Timeline
from hpcperf.views.zooming import ZoomingView

_SLIDER_STEPS = 1000


class _Clock(NamedTuple):
    """The metrics and jobs that share a time axis: those on the wall clock, or else those of one run."""

    run: str | None
    axis: TimeAxis
    metrics: dict[str, MetricOutline]
    schedule: Schedule | None
    whole: TimeRange


class _Loaded(NamedTuple):
    clock: _Clock
    chosen: TimeRange | None
    time: TimeRange
    metric: str | None
    heat: Heat | None
    bars: Bars | None
    lanes: dict[str, Lines]


class Machine(ZoomingView):
    """Nodes by time. The box tool chooses a time range and nodes; a click on a job shows its numbers and its run.

    Its event `run_opened` fires when the user asks for a job's run, which is then the selection's.

    Parameters
    ----------
    metric
        What the heat map and the floor plan show. By default, power.
    statistic
        Of the readings in a cell, the `max`, `mean` or `min`.
    job
        The job whose numbers are shown.
    shows_runs
        Whether that job's run appears below, as a timeline.
    """

    metric = param.String(None, allow_None=True)
    statistic = param.Selector(default="max", objects=["max", "mean", "min"])
    job = param.String(None, allow_None=True)
    run_opened = param.Event()
    shows_runs = param.Boolean(True)
    _settings = ("metric", "statistic", "job")

    def _build(self) -> Any:
        self._clocks: dict[str | None, _Clock] = {}
        self._shown: _Loaded | None = None
        self._slider = pn.widgets.IntSlider(
            end=_SLIDER_STEPS, value=_SLIDER_STEPS // 2, show_value=False, width=WIDTH - 24
        )
        self._slider.param.watch(self._slid, "value")
        self._floor_pane, self._card = (
            pn.pane.Bokeh(margin=0),
            text_pane(width=WIDTH - 12, css_classes=["job"], margin=6),
        )
        self._open_run = pn.widgets.Button(visible=False, color="primary", height=30, margin=6)
        self._open_run.on_click(lambda _: self.param.trigger("run_opened"))
        self._below = pn.Column(sizing_mode="stretch_width")
        self._load_card = self._loader(self._job_card, self._draw_card)
        self._load_pue = self._loader(self._pue, self._draw_pue)
        self._stack: list[Any] = []
        self._card_of: str | None = None
        side = pn.Column(self._floor_pane, self._slider, self._card, self._open_run, width=WIDTH)
        return pn.Column(
            pn.Row(self._pane, side, sizing_mode="stretch_width"), self._below, sizing_mode="stretch_width"
        )

    def _controls(self) -> list[Any]:
        return [self._menu("Metric", "metric", 260), self._menu("Show the", "statistic", 80)]

    def _forget(self) -> None:
        self._clocks = {}

    def _clock(self, chosen: Chosen) -> _Clock:
        outline, (name, metrics) = outline_of(self.store), chosen.metrics()
        if name not in self._clocks:
            spans = [(chosen.run().start, chosen.run().end)] if name else [(m.start, m.end) for m in metrics.values()]
            on_wall_clock = isinstance(spans[0][0], pd.Timestamp) if spans else outline.has_jobs
            axis, schedule = TimeAxis(pd.Timestamp(0, tz="UTC") if on_wall_clock else 0.0, as_calendar=True), None
            if outline.has_jobs and on_wall_clock:
                traced = {outline.run(other).job or "" for other in self.store.runs}
                schedule = Schedule(axis, self.store.events("jobs", limit=1 << 62), traced)
                spans += [tuple(t.tz_localize("UTC") for t in schedule.span)] if schedule.span else []
            if not spans and outline.has_jobs:
                raise NothingToShow(
                    "These jobs name no nodes or have no dates, so they have no place here. Ask and Samples show them.",
                    "hpcperf ingest STORE sacct.txt power.csv",
                )
            if not spans:
                raise NothingToShow(
                    "This store holds no sensor data and no jobs yet. Import a power or temperature log, and a job "
                    "log.",
                    "hpcperf ingest STORE power.csv sacct.txt --site site.toml",
                )
            whole = min(start for start, _ in spans), max(end for _, end in spans)
            self._clocks[name] = _Clock(name, axis, metrics, schedule, whole)
        return self._clocks[name]

    def _load(self, chosen: Chosen) -> _Loaded:
        clock, asked, nodes = self._clock(chosen), self.selection.time, chosen.nodes()
        time, width = (
            chosen.time(clock.axis.on_wall_clock) or clock.whole,
            pixel_width(self._stack[0].plot) if self._stack else likely_width(900),
        )
        window: dict[str, Any] = {"run": clock.run, "time": time, "width": width}
        metric, heat, bars, lanes = self.metric or next(iter(metric_order(clock.metrics)), None), None, None, {}
        envelope = self.store.envelope(metric, nodes=nodes, **window) if metric else None
        if envelope is not None and (is_on_node := envelope["node"].values != "(none)").any():
            heat = heat_of(
                clock.axis, envelope if is_on_node.all() else envelope.isel(series=is_on_node), self.statistic
            )
        elif envelope is not None and metric and not (metric == "power" and has_meter(clock.metrics)):
            lanes[metric] = lines_of(envelope)
        if clock.schedule:
            wanted = set(nodes or clock.schedule.nodes)
            rows = [node for node in clock.schedule.nodes if node in wanted]
            bars = clock.schedule.between(rows, clock.axis.position(time[0]), clock.axis.position(time[1]), width)
        if has_meter(clock.metrics):
            if envelope is None or metric != "power":
                envelope = self.store.envelope("power", nodes=nodes, **window)
            lanes["IT"] = total_power(envelope)
        lanes |= plant_lanes(self.store, list(clock.metrics.values()), window)
        return _Loaded(clock, asked, time, metric, heat, bars, lanes)

    def _start(self, clock: _Clock) -> None:
        self._heat, self._jobs, self._lanes = HeatMapChart(clock.axis), JobsChart(clock.axis), dict[str, LaneChart]()
        self._floor, self._pue_lane = FloorChart(self._heat.scale), list[LaneChart]()
        self._floor_pane.object = self._floor.layout
        self._floor.plot.on_event(Tap, self._node_tapped)
        for chart in (self._heat, self._jobs):
            self._follow(chart.plot, clock.axis)
            chart.plot.on_event(Tap, lambda event, chart=chart: self._job_tapped(chart, event))
        clock.axis.limit(clock.whole, 0.05)

    def _draw(self, loaded: _Loaded) -> None:
        before, clock, self._shown = self._shown, loaded.clock, loaded
        is_new = not before or before.clock is not clock
        if is_new:
            self._start(clock)
        self._show_time(clock.axis, loaded.chosen, loaded.time)
        self._floor.layout.visible = self._slider.visible = loaded.heat is not None
        if loaded.heat:
            is_other = not (before and before.heat) or before.heat[:3] != loaded.heat[:3]
            self._heat.draw(loaded.heat, rescale=is_other or loaded.chosen is None)
            self._floor.place(loaded.heat.nodes, outline_of(self.store).racks)
            if is_new:  # start where there is most to see
                busiest = int(np.argmax(np.nansum(loaded.heat.values, axis=0)))
                self._slider.value = round((busiest + 0.5) / len(loaded.heat.starts) * _SLIDER_STEPS)
            self._draw_floor()
        if loaded.bars and clock.schedule:
            self._jobs.draw(loaded.bars, clock.schedule.legend)
        self._lanes = {name: self._lanes.get(name) or self._new_lane(clock.axis, 42) for name in loaded.lanes}
        for name, lines in loaded.lanes.items():
            self._lanes[name].draw(lines)
        self._arrange()
        self._offer(
            "metric", [*dict.fromkeys([*metric_order(clock.metrics), *filter(None, [loaded.metric])])], loaded.metric
        )
        self._offer("statistic", list(self.param.statistic.objects), self.statistic)
        if is_new:
            self._load_pue()
        if self.job != self._card_of:
            self._card_of, self._card.object, self._open_run.visible = self.job, "", False
            self._load_card()

    def _arrange(self) -> None:
        assert self._shown
        charts = [self._heat] if self._shown.heat else []
        self._stack = [*charts, *([self._jobs] if self._shown.bars else []), *self._lanes.values(), *self._pue_lane]
        label_last([chart.plot for chart in self._stack])
        self._charts.children = [chart.layout for chart in self._stack]

    def _still(self) -> Any:
        floor = [self._floor.layout] if self._shown and self._shown.heat else []
        self._charts.children = [
            row(column(self._charts.children, sizing_mode="stretch_width"), *floor, sizing_mode="stretch_width")
        ]
        return super()._still()

    def _pue(self) -> Lines | None:
        return pue_lines(self.store, list(self._shown.clock.metrics.values())) if self._shown else None

    def _draw_pue(self, lines: Lines | None) -> None:
        if lines and self._shown:
            self._pue_lane = [self._new_lane(self._shown.clock.axis, 42)]
            self._pue_lane[0].draw(lines)
            self._arrange()

    def _slid(self, _: Any) -> None:
        self._draw_floor()
        self._push()

    def _draw_floor(self) -> None:
        if self._shown and (heat := self._shown.heat):
            axis = self._shown.clock.axis
            start, end = map(axis.position, self._shown.time)
            self._heat.marker.location = x = start + (end - start) * self._slider.value / _SLIDER_STEPS
            at = int((x - heat.starts[0]) // heat.step)
            values = heat.values[:, at] if 0 <= at < len(heat.starts) else np.full(len(heat.nodes), np.nan)
            when = axis.moment(x)
            text = f"{when:%Y-%m-%d %H:%M:%S} UTC" if isinstance(when, pd.Timestamp) else f"{spelled(when):.6g} s"
            self._floor.draw(values, heat.title, f"at {text}")

    def _job_card(self) -> tuple[str, str | None]:
        if not (job := self.job):
            return "", None
        runs = [name for name in self.store.runs if outline_of(self.store).run(name).job == job]
        return card_html(job, *job_numbers(self.store, job)), runs[0] if runs else None

    def _draw_card(self, card: tuple[str, str | None]) -> None:
        self._card.object, run = card
        self._open_run.param.update(label=f"Open run {run}", visible=bool(run) and not self.shows_runs)
        self._below.objects = [Timeline(self.store, run=run)] if run and self.shows_runs else []
        if run:
            self.selection.run = run

    def _job_tapped(self, chart: Any, event: Any) -> None:
        if not (self._shown and (schedule := self._shown.clock.schedule)):
            return
        row_nodes = self._shown.heat.row_nodes if chart is self._heat and self._shown.heat else chart.rows.labels
        axis, nodes = self._shown.clock.axis, row_nodes[chart.rows.between(event.y, event.y)]
        slack = 2 * (axis.range.end - axis.range.start) / pixel_width(chart.plot)
        exact = self._jobs.job_at(event.x, event.y) if chart is self._jobs else None
        self.job = exact or (schedule.job_at(nodes[0], event.x, slack) if nodes else None)

    def _node_tapped(self, event: Any) -> None:
        if node := self._floor.node_at(event.x, event.y):
            self.selection.nodes = [] if self.selection.nodes == [node] else [node]

    def _chosen_rows(self, rows: tuple[float, float]) -> dict[str, Any]:
        heat = self._shown and self._shown.heat
        nodes = set(heat.row_nodes[self._heat.rows.between(*rows)]) if heat else set()
        return (
            {"nodes": [node for node in heat.nodes if node in nodes]} if heat and len(nodes) < len(heat.nodes) else {}
        )
