"""Loading a view's data away from the page, and showing that it is under way or has failed."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html import escape
from typing import Any, Generic, TypeVar

import panel as pn
from panel.io.state import set_curdoc

from hpcperf.model.errors import HpcperfError
from hpcperf.views.text import text_pane

T = TypeVar("T")
_workers = ThreadPoolExecutor(8, "hpcperf-view")
_PROBLEM = "padding:10px 14px;border-left:3px solid #d55e00;background:#fdf3ec;white-space:pre-wrap;font-size:13px"
_SPINNER = """
@keyframes turn { to { transform: rotate(1turn) } }
@keyframes appear { to { opacity: 1 } }
.loading { width: 14px; height: 14px; border: 2px solid #c9d6e2; border-top-color: #0072b2; border-radius: 50%;
           opacity: 0; animation: turn .7s linear infinite, appear .1s .15s forwards }
"""


class Status:
    """A view's spinner and its error."""

    def __init__(self) -> None:
        self.spinner = text_pane(width=20, height=20, align="center", margin=(0, 6), stylesheets=[_SPINNER])
        self.alert = text_pane(visible=False, sizing_mode="stretch_width", css_classes=["problem"])
        self._problems: dict[object, str] = {}
        self._busy = 0

    @property
    def problem(self) -> str:
        return "\n".join(filter(None, self._problems.values()))

    def count(self, change: int) -> None:
        self._busy += change
        self.spinner.object = '<div class="loading" role="status" aria-label="Loading"></div>' if self._busy else ""

    def report(self, problem: Exception | None, source: object = None) -> None:
        """Replaces what the same source reported before."""
        if problem and not isinstance(problem, HpcperfError):
            logging.getLogger("hpcperf").error("A view failed", exc_info=problem)
            problem = HpcperfError(f"hpcperf failed here with {type(problem).__name__}: {problem}")
        self._problems[source] = str(problem or "")
        text = f'<div role="alert" style="{_PROBLEM}">{escape(self.problem)}</div>'
        self.alert.param.update(object=text if self.problem else "", visible=bool(self.problem))


class Loader(Generic[T]):
    """On a server, loads on a thread, so that other pages stay live; wishes that come meanwhile become one.

    In a notebook or a script it loads at once.
    """

    def __init__(
        self, load: Callable[[], T], draw: Callable[[T], None], status: Status, after: Callable[[], None]
    ) -> None:
        self._load, self._draw, self._status, self._after = load, draw, status, after
        document = pn.state.curdoc
        self._document: Any = document if document and document.session_context else None
        self._is_running = self._is_wanted = False

    def __call__(self) -> None:
        self._is_wanted = True
        if self._is_running:
            return
        self._is_running = True
        self._status.count(1)
        self._start()

    def _start(self) -> None:
        self._is_wanted = False
        if self._document:
            _workers.submit(lambda: self._document.add_next_tick_callback(partial(self._on_page, self._attempt())))
        else:
            self._finish(self._attempt())

    def _attempt(self) -> T | Exception:
        try:
            return self._load()
        except Exception as problem:
            return problem

    def _on_page(self, outcome: T | Exception) -> None:
        with set_curdoc(self._document), pn.io.hold(self._document):
            self._finish(outcome)

    def _finish(self, outcome: T | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            self._draw(outcome)
        except Exception as problem:
            self._status.report(None if self._is_wanted else problem, self)
        else:
            self._status.report(None, self)
        self._after()
        if self._is_wanted:
            self._start()
        else:
            self._is_running = False
            self._status.count(-1)
