"""What annotations act on: the process's session, each thread's context, and whether regions are on."""

import os
import threading
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from time import time_ns
from typing import TYPE_CHECKING

from hpcperf.runtime import spool

if TYPE_CHECKING:
    from hpcperf.runtime.power import PowerClient
    from hpcperf.runtime.session import Session

FOLDER = spool.from_environment(spool.SPOOL_VARIABLES)
POWER_SOCKET = spool.from_environment(spool.POWER_VARIABLES)
IS_ACTIVE = bool(FOLDER or POWER_SOCKET)

#: Holds `thread`, and for speed `add`, which appends to that thread's words.
local = threading.local()


class Thread:
    def __init__(self, session: "Session | None") -> None:
        self.session = session
        #: Its events, which with no session go nowhere.
        self.words = session.new_thread() if session else deque[int](maxlen=0)
        self.attributes: dict[str, str] = {}
        self.is_iterating = False
        #: The open phases, each with the needs from before it.
        self.phases: list[tuple[str, str]] = []
        self.needs = "-----"
        self.power = _connect()

    def stamp(self) -> int:
        """The time of an event at which the counters are read."""
        return self.session.count() if self.session else time_ns()

    def is_in(self, phase: str) -> bool:
        return any(name == phase for name, _ in self.phases)

    def enter_phase(self, phase: str) -> None:
        self.phases.append((phase, self.needs))
        self.tell_needs()

    def leave_phase(self, phase: str) -> None:
        """A generator's or a task's phase may end inside a later one, which then no longer inherits its needs."""
        place = max(index for index, (name, _) in enumerate(self.phases) if name == phase)
        _, before = self.phases.pop(place)
        if place == len(self.phases):
            self.needs = before
        else:
            inherited = self.phases[place][1]
            self.phases[place:] = [(name, _undone(needs, inherited, before)) for name, needs in self.phases[place:]]
            self.needs = _undone(self.needs, inherited, before)
        self.tell_needs()

    def tell_needs(self) -> None:
        if self.power:
            self.power.tell(self.needs, self.phases[-1][0] if self.phases else "")


def _undone(needs: str, inherited: str, before: str) -> str:
    return "".join(old if now == given else now for now, given, old in zip(needs, inherited, before, strict=True))


def _connect() -> "PowerClient | None":
    if not POWER_SOCKET:
        return None
    from hpcperf.runtime.power import PowerClient

    return PowerClient(POWER_SOCKET)


class RegionSwitch:
    """Regions are on everywhere, or while some thread is in one of the wanted phases."""

    def __init__(self) -> None:
        self.apply: Callable[[bool], None] = lambda is_on: None
        self._everywhere, self._wanted, self._is_on = True, frozenset[str](), True
        self._open = Counter[str]()
        self._lock = threading.RLock()

    def want(self, everywhere: bool, phases: frozenset[str]) -> None:
        with self._lock:
            self._everywhere, self._wanted = everywhere, phases
            self._update()

    def count(self, phase: str, change: int) -> None:
        with self._lock:
            self._open[phase] += change
            if self._open[phase] <= 0:
                del self._open[phase]
            self._update()

    def _update(self) -> None:
        is_on = self._everywhere or not self._wanted.isdisjoint(self._open)
        if is_on != self._is_on:
            self._is_on = is_on
            self.apply(is_on)

    def after_fork(self) -> None:
        self._lock = threading.RLock()


class Process:
    """Started by the first annotation, so that a program that has none leaves no file."""

    def __init__(self) -> None:
        self.regions = RegionSwitch()
        #: Called in a fork, whose session numbers its names anew.
        self.on_fork: list[Callable[[], None]] = []
        self._session: Session | None = None
        self._is_started = False
        self._lock = threading.RLock()
        self._main_power: PowerClient | None = None

    def session(self) -> "Session | None":
        with self._lock:
            if not self._is_started:
                self._is_started = True
                self._start()
        return self._session

    def _start(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            self._main_power = _connect()  # the main thread has declared nothing, so it needs everything
        if FOLDER:
            try:
                from hpcperf.runtime.session import Session

                self._session = Session(Path(FOLDER), self.regions.want)
            except Exception as problem:
                spool.warn(f"recording could not start ({problem}). The program goes on unrecorded.")

    def thread(self) -> Thread:
        try:
            found: Thread = local.thread
        except AttributeError:
            found = local.thread = Thread(self.session())
            local.add = found.words.append
            if threading.current_thread() is threading.main_thread():
                self._main_power = None
        return found

    def after_fork(self) -> None:
        if (inherited := getattr(local, "thread", None)) and inherited.power:
            inherited.power.close()
        local.__dict__.clear()
        self._session, self._is_started, self._lock, self._main_power = None, False, threading.RLock(), None
        self.regions.after_fork()
        for forget in self.on_fork:
            forget()


process = Process()
if IS_ACTIVE:
    os.register_at_fork(after_in_child=process.after_fork)
