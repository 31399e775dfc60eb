"""What every view has: a selection, a row of controls, a loading indicator, errors on the page, and its own code."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from html import escape
from typing import Any, ClassVar, NamedTuple, TypeVar

import pandas as pd
import panel as pn
import param
from bokeh.layouts import column
from bokeh.models import Div, InspectTool, Plot

import hpcperf
from hpcperf.api.outline import MetricOutline, RunOutline
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.moments import Moment
from hpcperf.views.charts.parts import FONT, MUTED, without_hints
from hpcperf.views.charts.time_axis import TimeAxis
from hpcperf.views.loading import Loader, Status
from hpcperf.views.selection import Selection
from hpcperf.views.text import text_pane

T = TypeVar("T")
Source = hpcperf.Store | str | os.PathLike[str]
SELECTED = ("run", "time", "ranks", "nodes")
CONTROL: dict[str, Any] = {
    "margin": (4, 6),
    "align": "center",
    "stylesheets": [".bk-input { font-size: 12px; min-height: 26px; height: 26px }"],
}
_EMPTY = f"padding:48px 24px;text-align:center;color:{MUTED};font:14px/22px {FONT}"
_CODE = "margin:0;padding:10px 14px;background:#f6f8fa;border-radius:4px;font-size:12px;white-space:pre-wrap"


class NothingToShow(HpcperfError):
    """The store lacks what a view draws. `command` is an example of importing it."""

    def __init__(self, reason: str, command: str) -> None:
        super().__init__(reason)
        self.command = command


class _Lack(NamedTuple):
    reason: str
    command: str


def labelled(label: str, widget: Any) -> Any:
    text = text_pane(escape(label), align="center", margin=(0, 0, 0, 10), styles={"color": MUTED, "font-size": "12px"})
    return pn.Row(text, widget, align="center")


def notes_html(notes: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f'<ul style="margin:2px 0;padding-left:18px;color:{MUTED};font-size:12px">{items}</ul>' if items else ""


def load_extension() -> None:
    """In a notebook, put the scripts in the page itself: a cluster's browser often reaches no CDN."""
    if pn.state._is_pyodide or pn.extension._loaded or (pn.state.curdoc and pn.state.curdoc.session_context):
        return
    pn.extension(inline=True, browser_info=False)  # that invisible component would link its styles


class View(pn.viewable.Viewer):  # type: ignore[misc]
    selection = param.ClassSelector(class_=Selection, doc="Shared with the views that this one is linked to.")
    shown = param.Boolean(True, doc="A view that is hidden loads nothing until it is shown.")
    #: The parameters that say what the view shows, and the parts of the selection that it follows.
    settings: ClassVar[tuple[str, ...]] = ()
    follows: ClassVar[tuple[str, ...]] = SELECTED

    def __init__(self, store: Source, *, selection: Selection | None = None, **options: Any) -> None:
        load_extension()
        chosen = {name: options.pop(name) for name in SELECTED if name in options}
        super().__init__(selection=selection or Selection(), **options)
        self.selection.param.update(**chosen)
        self.store = store if isinstance(store, hpcperf.Store) else hpcperf.open(store)
        if self.selection.run is None:
            self.selection.run = default_run(self.store)
        self._status, self._is_stale, self._lack = Status(), True, ""
        self._menus: dict[str, Any] = {}
        self._is_offering = False
        self._charts = column(sizing_mode="stretch_width")
        self._pane = pn.pane.Bokeh(self._charts, sizing_mode="stretch_width", margin=0)
        self._empty = text_pane(visible=False, sizing_mode="stretch_width")
        self._code = text_pane(visible=False, sizing_mode="stretch_width")
        self._reload = self._loader(self._load_or_lack, self._draw_or_lack)
        self._shows_code = pn.widgets.Toggle(label="Python", color="light", height=28, **CONTROL)
        self._shows_code.param.watch(lambda _: self._show_code(), "value")
        self._body = self._build()
        controls = self._controls()
        fills = any(control.sizing_mode == "stretch_width" for control in controls)
        tools = pn.Row(
            *controls,
            *([] if fills else [pn.HSpacer()]),
            self._status.spinner,
            self._shows_code,
            sizing_mode="stretch_width",
        )
        self._layout = pn.Column(
            tools, self._code, self._status.alert, self._empty, self._body, sizing_mode="stretch_width"
        )
        self.param.watch(self._changed, list(self.settings))
        self.selection.param.watch(self._changed, list(self.follows))
        self.param.watch(lambda _: self._changed() if self._is_stale else None, "shown")
        self._changed()

    def _build(self) -> Any:
        return self._pane

    def _controls(self) -> list[Any]:
        return []

    def _load(self) -> Any:
        """Runs on a thread, and must not touch the page."""
        raise NotImplementedError

    def _draw(self, loaded: Any) -> None:
        raise NotImplementedError

    @property
    def problem(self) -> str:
        """The error that the view shows, or why it is empty."""
        return self._status.problem or self._lack

    def code(self) -> str:
        """Python that shows the view as it is now."""
        chosen = {name: value for name, value in self.selection.arguments().items() if name in self.follows}
        arguments = "".join(f", {name}={value!r}" for name, value in (chosen | self.state()).items())
        name = type(self).__name__
        return (
            f"import hpcperf\nfrom hpcperf.views import {name}\n\n"
            f"store = hpcperf.open({str(self.store.path)!r})\n{name}(store{arguments})"
        )

    def state(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        values = {name: getattr(self, name) for name in self.settings}
        return {name: value for name, value in values.items() if value != type(self).param[name].default}

    def still(self) -> Any:
        """The charts as they are now, as a Bokeh layout for a page with no server. The view is of no use after."""
        for plot in self._charts.select({"type": Plot}):
            plot._event_callbacks.clear()
            plot.toolbar.update(active_drag=None, active_scroll=None)
            plot.tools = [tool for tool in plot.tools if isinstance(tool, InspectTool)]
            plot.toolbar_location = None
        for text in self._charts.select({"type": Div}):
            text.text = without_hints(text.text)
        return self._charts

    def __panel__(self) -> Any:
        return self._layout

    def _loader(self, load: Callable[[], T], draw: Callable[[T], None]) -> Loader[T]:
        return Loader(load, draw, self._status, self._push)

    def _push(self) -> None:
        """A notebook sends changes to Bokeh's own models only when told to."""
        pn.io.push_notebook(self._layout)

    def _changed(self, *_: Any) -> None:
        self._is_stale = not self.shown
        if self.shown:
            self._show_code()
            self._reload()

    def _show_code(self) -> None:
        text = f'<pre style="{_CODE}">{escape(self.code())}</pre>' if self._shows_code.value else ""
        self._code.param.update(object=text, visible=bool(text))

    def _load_or_lack(self) -> Any:
        try:
            return self._load()
        except NothingToShow as lack:
            return _Lack(str(lack), lack.command)

    def _draw_or_lack(self, loaded: Any) -> None:
        is_empty = isinstance(loaded, _Lack)
        self._lack, self._body.visible, self._empty.visible = loaded.reason if is_empty else "", not is_empty, is_empty
        if is_empty:
            self._empty.object = (
                f'<div style="{_EMPTY}">{escape(loaded.reason)}<br><code>{escape(loaded.command)}</code></div>'
            )
        else:
            self._draw(loaded)

    def _menu(self, label: str, setting: str, width: int = 150) -> Any:
        """A menu for a setting, which `offer` fills."""
        menu = pn.widgets.Select(width=width, css_classes=[f"menu-{setting}"], **CONTROL)
        menu.param.watch(lambda event: None if self._is_offering else self._chose(setting, event.new), "value")
        self._menus[setting] = menu
        return labelled(label, menu)

    def _chose(self, setting: str, value: Any) -> None:
        setattr(self, setting, value)

    def _offer(self, setting: str, options: list[str] | dict[str, str], value: Any) -> None:
        """Show a menu's options and the one in force, without that counting as the user's choice."""
        self._is_offering = True
        try:
            self._menus[setting].param.update(options=options, value=value)
        finally:
            self._is_offering = False

    def _run(self) -> RunOutline:
        if not self.store.runs:
            raise NothingToShow(
                "This store holds no run yet. Import a trace or a profile: OTF2, Caliper or trace-event JSON.",
                "hpcperf ingest STORE traces.otf2 --run NAME",
            )
        return self.store.outline().run(self.selection.run or self.store.runs[0])

    def _ranks_in(self, run: RunOutline) -> list[int]:
        """The run's ranks that are chosen, as such or by their nodes; none if that is all of them."""
        ranks, nodes = set(self.selection.ranks), set(self.selection.nodes)
        if not (ranks or nodes) or not run.ranks:
            return []
        chosen = [r for r, node in run.ranks.items() if (not ranks or r in ranks) and (not nodes or node in nodes)]
        if not chosen:
            where = f", on {listing(sorted(set(run.ranks.values())), 4)}" if any(run.ranks.values()) else ""
            raise NothingToShow(
                f"None of the chosen ranks or nodes is in run {run.name}, which has {len(run.ranks):,} ranks{where}.",
                "Clear the selection, or choose another run.",
            )
        return sorted(chosen) if len(chosen) < len(run.ranks) else []

    def _time_in(self, run: RunOutline) -> tuple[Moment, Moment] | None:
        """The chosen time on the run's clock. Stamps mean nothing to a run that has no wall clock."""
        time, on_wall_clock = self.selection.time, isinstance(run.start, pd.Timestamp)
        if time is None or isinstance(time[0], pd.Timestamp):
            return time if on_wall_clock else None
        start, end = (run.start + pd.Timedelta(round(t * 1e9)) if on_wall_clock else t for t in time)
        return start, end

    def _time_on(self, axis: TimeAxis) -> tuple[Moment, Moment] | None:
        """The chosen time, if it can be placed on an axis that need not be the run's."""
        time = self.selection.time
        if time and axis.on_wall_clock and not isinstance(time[0], pd.Timestamp) and self.store.runs:
            time = self._time_in(self._run())
        return time if time and isinstance(time[0], pd.Timestamp) == axis.on_wall_clock else None

    def _chosen_nodes(self) -> list[str]:
        """As such, or as those of the chosen ranks."""
        if self.selection.nodes or not (self.selection.ranks and self.store.runs):
            return list(self.selection.nodes)
        nodes = self._run().ranks
        return [node for node in dict.fromkeys(nodes.get(rank, "") for rank in self.selection.ranks) if node]


def has_meter(metrics: dict[str, MetricOutline]) -> bool:
    """Whether `power` is the IT load in watts, and not only the name of some readings."""
    return "power" in metrics and metrics["power"].role == "it"


def metric_order(metrics: dict[str, MetricOutline], groups: bool = True, first: str = "power") -> list[str]:
    """For a menu: what nodes have comes first, and of that one quantity, and then a metric of each other."""
    ranks = {
        quantity: rank for rank, quantity in enumerate(dict.fromkeys([first, "power", "temperature", "frequency"]))
    }
    seen: Counter[str] = Counter()
    places = {}
    for metric in sorted(metrics.values(), key=lambda metric: metric.name != metric.quantity):
        if groups or not metric.is_group:
            is_repeat = bool(metric.quantity and seen[metric.quantity])
            places[metric.name] = not metric.on_nodes, is_repeat, ranks.get(metric.quantity, len(ranks))
            seen[metric.quantity] += metric.on_nodes
    return sorted(places, key=lambda name: places[name])


def default_run(store: hpcperf.Store) -> str | None:
    """The one with most to show: a timeline, and series beside it."""
    runs = [store.outline().run(name) for name in store.runs[:20]]
    return max(runs, key=lambda run: (run.has_timeline, bool(run.metrics))).name if runs else None
