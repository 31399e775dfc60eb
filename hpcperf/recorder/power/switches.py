"""Carrying out the arbiter's decisions, and telling of each switch."""

import csv
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

from hpcperf.model.times import format_stamp
from hpcperf.recorder.power.devices import FULL, Device, Setting
from hpcperf.recorder.power.journal import Journal
from hpcperf.runtime import spool
from hpcperf.runtime.identity import node_name

#: A device that has been at full for this long is read anew before it is next lowered, since its owner may have set it.
#: Not sooner: the kernel shows a new limit only after a moment.
_SETTLED_SECONDS = 1.0
_MOST_UNLOGGED = 100_000


class Switch(NamedTuple):
    time: int
    device: Device
    value: float  # in the unit of the device's channel


@contextmanager
def logging_to(log: TextIO | None) -> Iterator[Callable[[Switch], None]]:
    """Writes switches as CSV in a thread, since a log that fails or is not read must not hold devices down."""
    if log is None:
        yield lambda switch: None
        return
    node, waiting, lost = node_name(), queue.Queue[Switch | None](_MOST_UNLOGGED), 0

    def write(*row: object) -> None:
        with suppress(OSError, ValueError):
            csv.writer(log, lineterminator="\n").writerow(row)
            log.flush()

    def drain() -> None:
        write("time", "node", "sensor", "setting")
        while switch := waiting.get():
            write(format_stamp(switch.time), node, switch.device.name, f"{switch.value:.15g}")

    def add(switch: Switch) -> None:
        nonlocal lost
        try:
            waiting.put_nowait(switch)
        except queue.Full:
            lost += 1

    writer = threading.Thread(target=drain, daemon=True)
    writer.start()
    try:
        yield add
    finally:
        if lost:
            spool.warn(f"the log was not read in time, so it lacks {lost:,} switches.")
        waiting.put(None)
        writer.join()


class Switchboard:
    def __init__(
        self, devices: Sequence[Device], journal: Journal, announce: Callable[[list[Switch]], None],
        say: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._devices, self._journal, self._announce, self._say = devices, journal, announce, say
        self._lowered: dict[Device, int] = {}
        self._raised_at: dict[Device, float] = {}
        self._failed: set[Device] = set()
        self.counts = Counter[Device]()

    def present(self) -> list[Switch]:
        found = []
        for device in self._devices:
            with suppress(OSError):
                level = self._lowered[device] if device in self._lowered else self._own_setting(device).level
                found.append(Switch(time.time_ns(), device, level * device.scale))
        return found

    def _own_setting(self, device: Device) -> Setting:
        return self._journal.originals.get(device.name) or device.read()

    def apply(self, levels: dict[Device, int], now: float) -> None:
        levels = {device: level for device, level in levels.items() if device not in self._failed}
        fresh = [
            device for device, level in levels.items() if level != FULL and device.name not in self._journal.originals
        ]
        with suppress(OSError):  # one write for them all; a device that fails is named below
            if fresh:
                self._journal.keep(fresh)
        switches = []
        for device, level in levels.items():
            try:
                if (level != FULL or device in self._lowered) and (switch := self._switch(device, level, now)):
                    switches.append(switch)
            except OSError as problem:
                self._give_up(device, problem)
        if switches:
            self._announce(switches)

    def _switch(self, device: Device, level: int, now: float) -> Switch | None:
        """Never above the node's own setting."""
        original = self._journal.original(device)
        level = min(level, original.level)
        switch = None
        if level != self._lowered.get(device, original.level):
            self._journal.write(device, Setting(level, min(level, original.floor)))
            self.counts[device] += 1
            switch = Switch(time.time_ns(), device, level * device.scale)
        if level < original.level:
            self._lowered[device] = level
            self._raised_at.pop(device, None)
        else:
            self._lowered.pop(device, None)
            self._raised_at[device] = now
        return switch

    def _give_up(self, device: Device, problem: OSError) -> None:
        self._failed.add(device)
        self._say(f"{device.name} cannot be set ({problem}), and is left alone from now on.")
        if original := self._journal.originals.get(device.name):
            with suppress(OSError):
                self._journal.write(device, original)
                if self._lowered.pop(device, None) is not None:
                    self._announce([Switch(time.time_ns(), device, original.level * device.scale)])

    def settle(self, now: float) -> None:
        if settled := [device for device, raised in self._raised_at.items() if now - raised >= _SETTLED_SECONDS]:
            for device in settled:
                del self._raised_at[device]
            with suppress(OSError):
                self._journal.forget([device.name for device in settled])
