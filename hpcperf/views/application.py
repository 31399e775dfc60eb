"""The views on one page, with one selection, and their state in the address."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pandas as pd
import panel as pn

from hpcperf.api.handle import Store, StorePath, handle_of
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.moments import GivenMoment
from hpcperf.model.times import SECOND
from hpcperf.views.analyses import Analyses
from hpcperf.views.charts.parts import FONT, MUTED, RULE
from hpcperf.views.contexts import ContextTree
from hpcperf.views.findings import Findings
from hpcperf.views.job_map import JobMap
from hpcperf.views.loading import Status
from hpcperf.views.machine import Machine
from hpcperf.views.menus import default_run
from hpcperf.views.pareto import Tuning
from hpcperf.views.questions import QuestionBox
from hpcperf.views.samples import Samples
from hpcperf.views.selection import Selection, write_nodes, write_ranks
from hpcperf.views.stages import Stages
from hpcperf.views.text import text_pane
from hpcperf.views.timeline import Timeline
from hpcperf.views.view import CONTROL, SELECTED, View, labelled, load_extension

VIEWS: dict[str, type[View]] = {
    "Timeline": Timeline,
    "Findings": Findings,
    "Contexts": ContextTree,
    "Machine": Machine,
    "Samples": Samples,
    "Analyses": Analyses,
    "Tuning": Tuning,
    "Jobs": JobMap,
    "Stages": Stages,
    "Ask": QuestionBox,
}
_TABS = f"""
.bk-btn {{ background: none !important; box-shadow: none !important; color: #c5d3e0 !important; border: 0 !important;
          border-radius: 0 !important; border-bottom: 3px solid transparent !important; font: 14px {FONT} !important;
          padding: 12px 14px 9px !important }}
.bk-btn:hover, .bk-btn.bk-active {{ color: white !important }}
.bk-btn.bk-active {{ border-bottom-color: #e69f00 !important }}
"""


class App(pn.viewable.Viewer):  # type: ignore[misc]
    store: Store
    selection: Selection

    def __init__(self, store: StorePath, selection: Selection) -> None:
        load_extension()
        super().__init__()
        self.store = handle_of(store)
        self.selection = selection
        #: Those that have been opened, by name.
        self._views: dict[str, View] = {}
        document = pn.state.curdoc
        self._location = pn.state.location if document and document.session_context else None
        self._status, self._body = Status(), pn.Column(sizing_mode="stretch_width", margin=(2, 10, 0, 6))
        self._asked = dict(parse_qsl(self._location.search.lstrip("?"))) if self._location else {}
        self._attempt(self._read_selection)
        self.selection.run = self.selection.run or default_run(self.store)
        first = self._asked.get("view") if self._asked.get("view") in VIEWS else self._first_view()
        self._tabs = pn.widgets.RadioButtonGroup(options=list(VIEWS), value=first, margin=0, stylesheets=[_TABS])
        self._tabs.param.watch(lambda event: self._open(event.new), "value")
        self._layout = pn.Column(
            self._header(), self._selection_bar(), self._status.alert, self._body,
            sizing_mode="stretch_width", styles={"font-family": FONT},
        )  # fmt: skip
        self.selection.param.watch(lambda *_: self._show_selection(), list(SELECTED))
        self._open(self._tabs.value)
        self._show_selection()
        if self._location:  # the browser reports its own address as it connects, and that may hold the token
            self._location.param.watch(lambda _: self._write_address(), "search")

    def __panel__(self) -> Any:
        return self._layout

    def _first_view(self) -> str:
        if self.selection.run in self.store.runs:
            run = outline_of(self.store).run(self.selection.run)
            if run.has_timeline or run.shapes != ["series"]:
                return "Timeline" if run.has_timeline else "Samples" if run.shapes == ["samples"] else "Contexts"
        outline = outline_of(self.store)
        return "Ask" if outline.has_jobs and not (outline.metrics or outline.racks) else "Machine"

    def _header(self) -> Any:
        name = text_pane('<b style="font-size:18px;color:white">hpcperf</b>', align="center", margin=(0, 24, 0, 16))
        store = text_pane(escape(self.store.path.name), align="center", margin=(0, 16), styles={"color": "#c5d3e0"})
        return pn.Row(
            name, self._tabs, pn.HSpacer(), store, sizing_mode="stretch_width", styles={"background": "#14304a"}
        )

    def _selection_bar(self) -> Any:
        self._run = pn.widgets.Select(options=self.store.runs, width=180, css_classes=["choose-run"], **CONTROL)
        self._run.param.watch(self._run_chosen, "value")
        self._inputs = {
            name: pn.widgets.TextInput(
                placeholder=f"all, or {example}", width=150, css_classes=[f"choose-{name}"], **CONTROL
            )
            for name, example in (("ranks", "0-3,8"), ("nodes", "cn[01-04]"))
        }
        for name, box in self._inputs.items():
            box.param.watch(lambda event, name=name: self._typed(name, event.new), "value")
        self._time = text_pane(align="center", styles={"font-size": "12px"}, css_classes=["chosen-time"], margin=(0, 6))
        self._clear = pn.widgets.Button(label="Clear", color="light", height=28, **CONTROL)
        self._clear.on_click(lambda _: self.selection.param.update(time=None, ranks=[], nodes=[]))
        choices = [labelled("Run", self._run), labelled("Ranks", self._inputs["ranks"])] if self.store.runs else []
        return pn.Row(
            *choices, labelled("Nodes", self._inputs["nodes"]), labelled("Time", self._time), self._clear,
            sizing_mode="stretch_width",
            styles={"background": "#f6f8fa", "border-bottom": f"1px solid {RULE}", "padding-left": "6px"},
        )  # fmt: skip

    def _attempt(self, change: Any) -> None:
        try:
            change()
        except HpcperfError as problem:
            self._status.report(problem)
        except (TypeError, ValueError) as problem:
            self._status.report(HpcperfError(f"The address holds a setting that is not valid: {problem}"))

    def _typed(self, name: str, text: str) -> None:
        self._status.report(None)
        self._attempt(lambda: setattr(self.selection, name, "" if text.strip().lower() == "all" else text))

    def _run_chosen(self, event: Any) -> None:
        if event.new != self.selection.run:
            self.selection.param.update(run=event.new, time=None, ranks=[], nodes=[])

    def _open(self, name: str) -> None:
        for other, view in self._views.items():
            view.shown = view.__panel__().visible = other == name
        if name not in self._views:
            options = {"shows_runs": False} if name == "Machine" else {}
            self._views[name] = view = VIEWS[name](self.store, selection=self.selection, shown=False, **options)
            self._attempt(lambda: view.param.update(self._settings_asked(name)))
            view.param.watch(lambda *_: self._write_address(), list(view._settings))
            if isinstance(view, Machine):
                view.param.watch(self._open_run, "run_opened")
            if isinstance(view, Findings):
                view.param.watch(self._open_place, "place_opened")
            view.shown = True
            self._body.append(view)
        self._write_address()

    def _open_run(self, _: Any) -> None:
        self.selection.param.update(time=None, ranks=[], nodes=[])
        self._tabs.value = "Timeline"

    def _open_place(self, _: Any) -> None:
        """Findings name regions, so those get the colours."""
        self._tabs.value = "Timeline"
        self._views["Timeline"].color = "region"

    def _show_selection(self) -> None:
        chosen = self.selection
        if chosen.run in self.store.runs:
            self._run.value = chosen.run
        self._inputs["ranks"].value, self._inputs["nodes"].value = write_ranks(chosen.ranks), write_nodes(chosen.nodes)
        self._time.object = _time_text(*chosen.time) if chosen.time else f'<span style="color:{MUTED}">all</span>'
        self._clear.visible = bool(chosen.time or chosen.ranks or chosen.nodes)
        self._write_address()

    def _read_selection(self) -> None:
        asked = self._asked
        chosen: dict[str, Any] = {name: asked[name] for name in ("run", "ranks", "nodes") if name in asked}
        self.selection.param.update(
            chosen | ({"time": (asked["from"], asked.get("to", ""))} if "from" in asked else {})
        )

    def _settings_asked(self, name: str) -> dict[str, Any]:
        """Text is written as it is, and anything else as JSON."""
        view, prefix = VIEWS[name], f"{name.lower()}."
        given = {
            setting: self._asked[prefix + setting] for setting in view._settings if prefix + setting in self._asked
        }
        return {key: text if _is_text(view, key) else json.loads(text) for key, text in given.items()}

    def _write_address(self) -> None:
        if not self._location:
            return
        chosen = self.selection._arguments()
        state = {"view": self._tabs.value} | dict(zip(("from", "to"), chosen.pop("time", ()), strict=False)) | chosen
        opened = tuple(f"{name.lower()}." for name in self._views)
        state |= {key: text for key, text in self._asked.items() if "." in key and not key.startswith(opened)}
        for name, view in self._views.items():
            for setting, value in view._changed_settings().items():
                state[f"{name.lower()}.{setting}"] = value if isinstance(value, str) else json.dumps(value)
        self._location.search = f"?{urlencode(state, safe=':,')}"


def _is_text(view: type[View], setting: str) -> bool:
    parameter = view.param[setting]
    return isinstance(parameter.default, str) or type(parameter).__name__ == "String"


def _time_text(start: Any, end: Any) -> str:
    seconds = (end - start).value / SECOND if isinstance(start, pd.Timestamp) else end - start
    units = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), units[-1])
    when = f"{start:%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC" if isinstance(start, pd.Timestamp) else f"{start:.9g} s"
    return f"<b>{seconds / size:.3g} {unit}</b> from {when}"


def app(
    store: StorePath, *, run: str | None = None, time: Sequence[GivenMoment] | None = None,
    ranks: str | Iterable[int] = (), nodes: str | Iterable[str] = (),
) -> App:  # fmt: skip
    """All the views as one Panel component, linked by its `selection`. Its `servable()` is for `panel serve`.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run, time, ranks, nodes
        What is chosen at first, as for `Selection`.
    """
    return App(store, Selection(run=run, time=time, ranks=ranks, nodes=nodes))
