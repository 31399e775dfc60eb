"""What every view has: a selection, a row of controls, a loading indicator, errors on the page, and its own code."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from html import escape
from typing import Any, ClassVar, NamedTuple, TypeVar

import panel as pn
import param
from bokeh.layouts import column
from bokeh.models import Div, InspectTool, Plot

from hpcperf.api.handle import Store, StorePath, handle_of
from hpcperf.api.outline import outline_of
from hpcperf.views.charts.parts import FONT, MUTED, without_hints
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.loading import Loader, Status
from hpcperf.views.menus import default_run
from hpcperf.views.selection import Selection
from hpcperf.views.text import text_pane

T = TypeVar("T")
SELECTED = ("run", "time", "ranks", "nodes")
CONTROL: dict[str, Any] = {
    "margin": (4, 6),
    "align": "center",
    "stylesheets": [".bk-input { font-size: 12px; min-height: 26px; height: 26px }"],
}
_EMPTY = f"padding:48px 24px;text-align:center;color:{MUTED};font:14px/22px {FONT}"
_CODE = "margin:0;padding:10px 14px;background:#f6f8fa;border-radius:4px;font-size:12px;white-space:pre-wrap"


class _Outcome(NamedTuple):
    loaded: Any
    notes: list[str]
    problem: Exception | None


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
    selection = param.ClassSelector(class_=Selection)
    shown = param.Boolean(True)
    store: Store
    #: What qualifies the picture.
    notes: list[str]
    #: The parameters that say what the view shows.
    _settings: ClassVar[tuple[str, ...]] = ()
    #: The settings that name something of a run, and so go back to their defaults when another is chosen.
    _of_run: ClassVar[tuple[str, ...]] = ()

    def __init__(self, store: StorePath, *, selection: Selection | None = None, **options: Any) -> None:
        load_extension()
        chosen = {name: options.pop(name) for name in SELECTED if name in options}
        super().__init__(selection=selection or Selection(), **options)
        self.selection.param.update(**chosen)
        self.store = handle_of(store)
        if self.selection.run is None:
            self.selection.run = default_run(self.store)
        self._status, self._is_stale, self._lack = Status(), True, ""
        self._menus: dict[str, Any] = {}
        self._is_offering = False
        self._charts = column(sizing_mode="stretch_width")
        self._pane = pn.pane.Bokeh(self._charts, sizing_mode="stretch_width", margin=0)
        self._empty = text_pane(visible=False, sizing_mode="stretch_width")
        self._code = text_pane(visible=False, sizing_mode="stretch_width")
        self._reload = self._loader(self._attempt, self._show_outcome)
        self._shows_code = pn.widgets.Toggle(label="Python", color="light", height=28, **CONTROL)
        self._shows_code.param.watch(lambda _: self._show_code(), "value")
        self.notes = []
        self._notes, self._outline = (
            text_pane(sizing_mode="stretch_width", css_classes=["notes"]),
            outline_of(self.store),
        )
        self._way_out = pn.widgets.Button(label="Go back to the defaults", visible=False, height=28, margin=(4, 10))
        self._way_out.on_click(lambda _: self.param.update(self._defaults(self._settings)))
        # In a column, since a Bokeh pane that was hidden does not show again.
        self._body = pn.Column(self._build(), sizing_mode="stretch_width")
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
            tools,
            self._code,
            self._status.alert,
            self._way_out,
            self._empty,
            self._body,
            self._notes,
            sizing_mode="stretch_width",
        )
        self.param.watch(self._changed, list(self._settings))
        self.selection.param.watch(self._selected, list(SELECTED))
        self.param.watch(lambda _: self._changed() if self._is_stale else None, "shown")
        self._changed()

    def _build(self) -> Any:
        return self._pane

    def _controls(self) -> list[Any]:
        return []

    @abstractmethod
    def _load(self, chosen: Chosen) -> Any:
        """Runs on a thread, and must not touch the page."""

    def _forget(self) -> None:
        """Drop what is kept of the store, whose handle was refreshed."""

    @abstractmethod
    def _draw(self, loaded: Any) -> None:
        """Gives the charts what `_load` returned."""

    @property
    def problem(self) -> str:
        """The error that the view shows, or why it is empty."""
        return self._status.problem or self._lack

    def code(self) -> str:
        """Python that shows the view as it is now."""
        chosen = self.selection._arguments()
        arguments = "".join(f", {name}={value!r}" for name, value in (chosen | self._changed_settings()).items())
        name = type(self).__name__
        return (
            f"import hpcperf\nfrom hpcperf.views import {name}\n\n"
            f"store = hpcperf.open({str(self.store.path)!r})\n{name}(store{arguments})"
        )

    def _changed_settings(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        values = {name: getattr(self, name) for name in self._settings}
        return {name: value for name, value in values.items() if value != type(self).param[name].default}

    def _still(self) -> Any:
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

    def _defaults(self, settings: tuple[str, ...]) -> dict[str, Any]:
        return {name: type(self).param[name].default for name in settings}

    def _selected(self, *events: Any) -> None:
        if any(event.name == "run" and event.old for event in events):
            with param.discard_events(self):
                self.param.update(self._defaults(self._of_run))
        self._changed()

    def _attempt(self) -> _Outcome:
        if self._outline is not outline_of(self.store):
            self._outline = outline_of(self.store)
            self._forget()
        chosen = Chosen(self.store, self.selection)
        try:
            return _Outcome(self._load(chosen), chosen.notes, None)
        except Exception as problem:
            return _Outcome(None, [], problem)

    def _show_outcome(self, outcome: _Outcome) -> None:
        """An old picture must not stay on the page beside settings that it is not of."""
        problem, lack = outcome.problem, outcome.problem if isinstance(outcome.problem, NothingToShow) else None
        self._lack, self._body.visible, self._empty.visible = str(lack or ""), not problem, bool(lack)
        self._way_out.visible = bool(problem and not lack and self._changed_settings())
        self._show_notes(outcome.notes)
        if lack:
            self._empty.object = (
                f'<div style="{_EMPTY}">{escape(str(lack))}<br><code>{escape(lack.command)}</code></div>'
            )
        elif problem:
            raise problem
        else:
            self._draw(outcome.loaded)

    def _show_notes(self, notes: list[str]) -> None:
        self.notes, self._notes.object = notes, notes_html(notes)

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
