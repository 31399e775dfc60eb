"""The recording of one process: its threads' buffers, and the thread that moves them to the spool file."""

import atexit
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcperf.runtime import spool
from hpcperf.runtime.addresses import Variables
from hpcperf.runtime.counters import SCALED_NOTE, ProcessCounters
from hpcperf.runtime.identity import launcher_rank, node_name
from hpcperf.runtime.spool import MOST_NAMES, OTHER, SpoolWriter

_TICK_SECONDS = 0.1
_LARGE_BATCH = 1 << 16
#: Unsigned long is the quickest to convert.
_WORD = "L" if array("L").itemsize == 8 else "Q"


class Session:
    def __init__(self, folder: Path, on_switch: Callable[[bool, frozenset[str]], None]) -> None:
        """`on_switch` is told whether regions are wanted everywhere, and else in which phases."""
        self._folder, self._on_switch = folder, on_switch
        node = node_name()
        self.writer = SpoolWriter(
            folder / f"process-{node}-{os.getpid()}-{time.time_ns()}.spool", node, launcher_rank()
        )
        self.variables = Variables(self.writer)
        self._lock, self._counting = threading.RLock(), threading.RLock()
        self._buffers: dict[int, tuple[threading.Thread, array[int]]] = {}
        self._numbers: dict[str, dict[Hashable, int]] = {"frame": {}, "attributes": {}, "value": {}}
        self._sequences = {what: itertools.count(1) for what in self._numbers}
        self._noted: set[str] = set()
        self._counters = ProcessCounters()
        self._row = self.writer.describe_series(0, self._counters.channels, periodic=False)
        if self._counters.lacking:
            self.writer.note("skipped", self._counters.lacking)
        self._readings: deque[bytes] = deque()
        self._moved_at = self.writer.header.start
        self._switches, self._has_ended = b"", False
        self.count(self.writer.header.start)
        self._follow_switches()
        self._start_thread()
        self._flush_at_exit()
        self._start_sampler(node)

    def _start_thread(self) -> None:
        """It blocks every signal, or it would be handed those that the program blocks in order to wait for them."""
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            threading.Thread(target=self._run, name="hpcperf-spool", daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)

    def _flush_at_exit(self) -> None:
        atexit.register(self.close)
        if "multiprocessing.util" not in sys.modules:
            return
        from multiprocessing import connection, current_process, util

        util.Finalize(None, self.close, exitpriority=0)  # its children skip atexit
        if "PoolWorker" in current_process().name:  # which `with Pool()` kills once it has all results
            send = connection.Connection.send_bytes

            def flush_and_send(*args: Any, **kwargs: Any) -> None:
                if self._is_own():
                    self.flush()
                send(*args, **kwargs)

            connection.Connection.send_bytes = flush_and_send  # type: ignore[method-assign]

    def _is_own(self) -> bool:
        """A fork inherits its parent's handlers."""
        return os.getpid() == self.writer.header.pid

    def new_thread(self) -> "array[int]":
        """A buffer for the calling thread. The main thread is 0, and the numbers of ended threads are used again.

        An event must be added in one call, which is atomic, so that a signal handler's events cannot come between.
        """
        thread = threading.current_thread()
        with self._lock:
            numbers = itertools.count(0 if thread is threading.main_thread() else 1)
            number = next(number for number in numbers if number not in self._buffers)
            # It must not inherit the attributes of an earlier thread of its number.
            self._buffers[number] = thread, array(_WORD, [spool.signature(spool.ATTRIBUTES) + time.time_ns(), 0])
            return self._buffers[number][1]

    def number(self, what: str, key: Hashable, overflow: Hashable) -> int:
        """The number of a frame, a set of attributes or a value's name."""
        known = self._numbers[what]
        if key not in known:
            if len(known) >= MOST_NAMES and key != overflow:
                self.note_once("dropped", f"Past {MOST_NAMES:,} names in a process, further ones became {OTHER}", key)
                return self.number(what, overflow, overflow)
            number = next(self._sequences[what])
            self.writer.describe(what, number=number, key=key)
            known[key] = number
        return known[key]

    def note_once(self, level: str, text: str, example: Any = "", metric: str = "") -> None:
        if text + metric not in self._noted:
            self._noted.add(text + metric)
            self.writer.note(level, text, example and f"such as {example!r}", metric)

    def set_rank(self, rank: int) -> None:
        self.writer.header = self.writer.header._replace(rank=rank)

    def count(self, now: int = 0) -> int:
        """Read the counters, and give the time of the reading."""
        with self._counting:
            values = self._counters.read()
            now = now or time.time_ns()
            self._readings.append(self._row.pack(now, *values))
        return now

    def _run(self) -> None:
        due = 0.0
        while not self._has_ended:
            time.sleep(_TICK_SECONDS)
            is_due = time.monotonic() >= due
            self.flush(only_if_large=not is_due)
            if is_due:
                due = time.monotonic() + spool.WRITE_SECONDS - _TICK_SECONDS / 2
                self._follow_switches()

    def flush(self, only_if_large: bool = False, ended: bool = False) -> None:
        with self._lock:
            now = self.count()
            if only_if_large and sum(len(words) for _, words in self._buffers.values()) < _LARGE_BATCH:
                return
            for number, (thread, words) in list(self._buffers.items()):
                if number and not thread.is_alive():
                    del self._buffers[number]
                self._move(number, words, now)
            self._moved_at = now
            rows = [self._readings.popleft() for _ in range(len(self._readings))]
            self.writer.add(spool.READINGS, 0, b"".join(rows))
            for name in self._counters.hardware.scaled():
                self.note_once("assumed", SCALED_NOTE, metric=name)
            if not self._has_ended:
                self.writer.flush(now, ended)
            self._has_ended |= ended

    def _move(self, number: int, words: "array[int]", now: int) -> None:
        data = words.tobytes()
        del words[: len(data) // words.itemsize]
        if now - self._moved_at >= (1 << spool.CODE_SHIFT) - 2 * spool.EARLY:
            self.note_once(
                "dropped", "A process was suspended for over three days, and its events around then are lost"
            )
        elif data:
            self.writer.add(spool.EVENTS, number, self._moved_at.to_bytes(8, "little"), data)

    def close(self) -> None:
        if self._is_own():
            self.flush(ended=True)

    def _follow_switches(self) -> None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            text = (self._folder / spool.REGIONS_FILE).read_bytes()
            if text != self._switches:
                switches, self._switches = json.loads(text), text
                self._on_switch(bool(switches["everywhere"]), frozenset(switches["phases"]))

    def _start_sampler(self, node: str) -> None:
        """On a node that `record` did not reach, the first process to come starts one."""
        with suppress(OSError):
            if path := spool.node_file(self._folder, node):
                path.with_name(f".{path.stem}").touch(exist_ok=False)
                self._sampler = subprocess.Popen(
                    sampler_command(self._folder),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )


def sampler_command(folder: Path) -> list[str]:
    return [sys.executable, "-P", "-m", "hpcperf.recorder.node", str(folder)]
