"""Regions, which are entered millions of times. Their shape is set by what a `with` statement costs."""

from collections.abc import Callable
from time import time_ns
from typing import Any

from hpcperf.runtime import spool
from hpcperf.runtime.decorating import Function, decorated
from hpcperf.runtime.spool import MOST_NAMES, OTHER, signature, storable
from hpcperf.runtime.state import FOLDER, local, process


def frame_number(name: str, is_phase: bool = False) -> int:
    session = process.session()
    return session.number("frame", (name, is_phase), (OTHER, is_phase)) if session else 0


def edges(frame: int) -> tuple[int, int]:
    """The signatures of entering and of leaving a frame."""
    code = spool.FIRST_FRAME + 2 * frame
    return signature(code + spool.ENTER), signature(code + spool.LEAVE)


class _Switched:
    """While regions are on, these methods give way to the slots, whose closures `with` need not bind.

    It fetches both at once, so a switch never splits a pair.
    """

    __slots__ = ("enter", "leave")

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


_METHODS = {
    False: (vars(_Switched)["__enter__"], vars(_Switched)["__exit__"]),
    True: (vars(_Switched)["enter"], vars(_Switched)["leave"]),
}


def _switch(is_on: bool) -> None:
    _Switched.__enter__, _Switched.__exit__ = _METHODS[is_on]  # type: ignore[method-assign]


def _unbound(name: str) -> Callable[..., Any]:
    method = vars(_Switched)[name]
    return lambda region, *exception: method.__get__(region)(*exception)


class _WithUnboundMethods(type):
    """ExitStack calls `type(region).__enter__(region)`, and a slot cannot be called."""

    __enter__ = property(lambda cls: _unbound("__enter__"))
    __exit__ = property(lambda cls: _unbound("__exit__"))


class Region(_Switched, metaclass=_WithUnboundMethods):
    __slots__ = ("forget_number",)

    def __init__(self, name: str) -> None:
        entering: Any = None
        leaving: Any = None

        def enter() -> None:
            try:
                local.add(entering + time_ns())
            except (AttributeError, TypeError):  # the first use by the thread, or of the region
                enter_first()

        def enter_first() -> None:
            nonlocal entering, leaving
            process.thread()
            entering, leaving = edges(frame_number(name))
            local.add(entering + time_ns())

        def leave(kind: object, error: object, traceback: object) -> None:
            try:
                local.add(leaving + time_ns())
            except (AttributeError, TypeError):  # a fork leaves what its parent entered
                return

        def forget_number() -> None:
            nonlocal entering, leaving
            entering = leaving = None

        self.enter, self.leave, self.forget_number = enter, leave, forget_number

    def __call__(self, function: Function) -> Function:
        return decorated(function, lambda: self)


class _Regions(dict[Any, Any]):
    def __missing__(self, name: Any) -> Any:
        if callable(name):  # as a decorator with no name
            return self[getattr(name, "__qualname__", repr(name))](name)
        if type(name) is not str:
            return self[storable(name)]
        if len(self) < MOST_NAMES or name == OTHER:
            return self.setdefault(name, Region(storable(name)))
        if session := process.session():
            session.note_once("dropped", f"Past {MOST_NAMES:,} regions in a process, further ones became {OTHER}", name)
        return self[OTHER]

    def forget_numbers(self) -> None:
        for known in self.values():
            known.forget_number()


regions = _Regions()
if FOLDER:
    process.regions.apply = _switch
    process.on_fork.append(regions.forget_numbers)
    _switch(True)
