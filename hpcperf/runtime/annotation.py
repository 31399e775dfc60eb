"""What a program calls to say what it is doing. Outside `hpcperf record`, and with no power daemon, it does nothing."""

import struct
from collections.abc import Callable, Iterable, Iterator
from time import time_ns
from typing import Any, Self, TypeVar, overload

from hpcperf.runtime import spool
from hpcperf.runtime.decorating import Function, decorated
from hpcperf.runtime.regions import Region, edges, frame_number, regions
from hpcperf.runtime.spool import OTHER, signature, storable
from hpcperf.runtime.state import FOLDER, IS_ACTIVE, local, process

Item = TypeVar("Item")

_FLOAT, _HALVES = struct.Struct("<d"), struct.Struct("<II")
_ATTRIBUTES, _ITERATION, _VALUE = map(signature, (spool.ATTRIBUTES, spool.ITERATION, spool.VALUE))


@overload
def region(name: str, /) -> Region: ...
@overload
def region(name: Function, /) -> Function: ...
def region(name: Any, /) -> Any:
    """A part of the program, as a context manager or a decorator. Regions nest, and suit inner loops."""
    return regions[name]


if FOLDER:
    globals()["region"] = regions.__getitem__  # the same, less the cost of a call in Python


class Phase:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        if IS_ACTIVE:
            thread = process.thread()
            thread.enter_phase(self.name)
            process.regions.count(self.name, 1)
            thread.words.append(edges(frame_number(self.name, True))[spool.ENTER] + thread.stamp())

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if IS_ACTIVE and (thread := getattr(local, "thread", None)) and thread.is_in(self.name):
            thread.words.append(edges(frame_number(self.name, True))[spool.LEAVE] + thread.stamp())
            process.regions.count(self.name, -1)
            thread.leave_phase(self.name)

    def __call__(self, function: Function) -> Function:
        return decorated(function, lambda: self)


@overload
def phase(name: str) -> Phase: ...
@overload
def phase(name: Function) -> Function: ...
def phase(name: Any) -> Any:
    """A stage of the program, as a context manager or a decorator. The counters are read at its edges."""
    if callable(name):
        return Phase(getattr(name, "__qualname__", repr(name)))(name)
    return Phase(storable(name))


def iterations(iterable: Iterable[Item], start: int = 0) -> Iterator[Item]:
    """The items of a main loop, whose passes are numbered from `start`. Of nested loops, the outermost counts."""
    if not isinstance(start, int) or not 0 <= start < 2**59:
        raise ValueError(f"iterations(start={start!r}): iterations are numbered from a whole number, 0 or more.")
    return _numbered(iter(iterable), start) if FOLDER else iter(iterable)


def _numbered(items: Iterator[Item], start: int) -> Iterator[Item]:
    thread = process.thread()
    if thread.is_iterating:
        yield from items
        return
    thread.is_iterating = True
    try:
        for number, item in enumerate(items, start + 1):  # 0 stands for none
            thread.words.extend((_ITERATION + time_ns(), number))
            yield item
    finally:
        thread.is_iterating = False
        thread.words.extend((_ITERATION + time_ns(), 0))


class Setting:
    """Takes effect as it is made. As a context manager or a decorator, it is undone at the end."""

    def __init__(self, apply: Callable[[], Callable[[], None]]) -> None:
        self._apply = apply
        self._undo = [apply()] if IS_ACTIVE else []
        self._is_fresh = True

    def __enter__(self) -> Self:
        if IS_ACTIVE and not self._is_fresh:
            self._undo.append(self._apply())
        self._is_fresh = False
        return self

    def __exit__(self, *exception: object) -> None:
        if self._undo:
            self._undo.pop()()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return decorated(function, lambda: Setting(self._apply))


def _set_attributes(changes: dict[str, str | None]) -> Callable[[], None]:
    thread = process.thread()
    before = {key: thread.attributes.get(key) for key in changes}

    def change(values: dict[str, str | None]) -> None:
        merged = thread.attributes | values
        thread.attributes = {key: text for key, text in merged.items() if text is not None}
        if thread.session:
            pairs = tuple(sorted(thread.attributes.items()))
            number = thread.session.number("attributes", pairs, tuple((key, OTHER) for key, _ in pairs))
            thread.words.extend((_ATTRIBUTES + time_ns(), number))

    change(changes)
    return lambda: change(before)


def context(**attributes: object) -> Setting:
    """Give this thread attributes, which questions can group by, until they are set again. None removes one."""
    return Setting(
        lambda: _set_attributes({key: None if given is None else storable(given) for key, given in attributes.items()})
    )


def variable(name: str, array: Any = None) -> Setting:
    """Make a variable the active one, and record where it lies, so that sampled addresses resolve to it."""
    session = process.session() if FOLDER and array is not None else None
    if session and (problem := session.variables.add(storable(name), array)):
        session.note_once("dropped", problem, name)
    return context(variable=name)


def value(name: str | None = None, number: Any = None, /, **numbers: Any) -> None:
    """Record a scientific value, with this thread's context: `value("residual", r)` or `value(residual=r, dt=dt)`."""
    if not FOLDER:
        return
    thread = process.thread()
    if session := thread.session:
        for key, given in (numbers if name is None else {name: number, **numbers}).items():
            try:
                halves = _HALVES.unpack(_FLOAT.pack(float(given)))
            except (OverflowError, TypeError, ValueError):
                session.note_once("dropped", "Values that are no real number were left out", key)
                continue
            thread.words.extend((_VALUE + time_ns(), session.number("value", storable(key), OTHER), *halves))


def needs(
    *, cpu: str | None = None, memory: str | None = None, network: str | None = None, disk: str | None = None,
    gpu: str | None = None,
) -> Setting:  # fmt: skip
    """Tell the power daemon what this thread needs until its phase ends: of each, "full", "low" or "unused"."""
    from hpcperf.runtime.power import UNDECLARED, declared

    levels = {"cpu": cpu, "memory": memory, "network": network, "disk": disk, "gpu": gpu}
    declared(UNDECLARED, levels)  # a misspelt level is an error with or without a daemon

    def apply() -> Callable[[], None]:
        thread = process.thread()
        before = thread.needs

        def change(letters: str) -> None:
            thread.needs = letters
            thread.tell_needs()

        change(declared(before, levels))
        return lambda: change(before)

    return Setting(apply)
