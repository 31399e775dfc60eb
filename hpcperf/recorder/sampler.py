"""Reading sensors into a spool file at a steady pace."""

import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hpcperf.model.recording import Recording
from hpcperf.recorder.sensors import node_sensors
from hpcperf.recorder.sensors.base import Sensor
from hpcperf.runtime import power, spool
from hpcperf.runtime.identity import node_name
from hpcperf.runtime.spool import Channel, SpoolWriter

#: A sensor that takes longer to read, as a thousand idle states do, is read only so often that it costs less a tick.
_QUICK_SECONDS, _SECONDS_A_TICK, _MOST_TICKS = 120e-6, 50e-6, 100
_FIRST_SWITCH_GROUP = 1000


class _Schedule:
    def __init__(self, writer: SpoolWriter, group: int, sensor: Sensor) -> None:
        self.sensor, self.group = sensor, group
        self.row = writer.describe_series(group, sensor.channels)
        self.rows = bytearray()
        self.stride = 1
        if not sensor.is_meter and (cost := min(_cost(sensor) for _ in range(5))) > _QUICK_SECONDS:
            self.stride = min(math.ceil(cost / _SECONDS_A_TICK), _MOST_TICKS)


def _cost(sensor: Sensor) -> float:
    start = time.perf_counter()
    sensor.read()
    return time.perf_counter() - start


class Sampler:
    """Of one spool file."""

    def __init__(self, writer: SpoolWriter, sensors: Sequence[Sensor], interval: float) -> None:
        self.writer = writer
        self.switches: SwitchWatcher | None = None
        self._schedules = [_Schedule(writer, group, one) for group, one in enumerate(sensors) if one.channels]
        for sensor in sensors:
            if sensor.lacking:
                writer.note(
                    "skipped", f"{'Partly' if sensor.channels else 'Not'} recorded: {sensor.title}, {sensor.lacking}"
                )
        for slow in self._schedules:
            if slow.stride > 1:
                text = f"Slow to read, and so read less often: {slow.sensor.title}"
                writer.note("skipped", text, f"every {slow.stride * interval:.3g} s")

    def read(self, now: int, tick: int = 0) -> None:
        for one in self._schedules:
            if tick % one.stride == 0:
                one.rows += one.row.pack(now, *one.sensor.read())

    def flush(self, now: int, ended: bool = False) -> None:
        for one in self._schedules:
            if one.rows:
                self.writer.add(spool.READINGS, one.group, bytes(one.rows))
                one.rows.clear()
        if self.switches:
            self.switches.take(now, ended)
        self.writer.flush(now, ended)


class SwitchWatcher:
    """Records the power daemon's switches, with the daemon's own stamps."""

    def __init__(self, writer: SpoolWriter, path: str) -> None:
        self._writer = writer
        self._series: dict[Channel, tuple[int, float]] = {}
        self._connection = power.connect(path)
        self._connection.send(power.WATCH)
        self._is_lost, self._latest = False, 0

    def take(self, now: int, ended: bool) -> None:
        try:
            while not self._is_lost and (message := self._connection.recv(1 << 20)):
                for stamp, name, unit, labels, value in json.loads(message):
                    self._add(Channel(name, unit, "held", tuple(map(tuple, labels))), stamp, value)
            self._lose()
        except BlockingIOError:
            pass
        except (OSError, ValueError):
            self._lose()
        # A held value speaks only up to the last reading.
        if ended:
            for channel, (_, value) in self._series.items():
                self._add(channel, max(now, self._latest), value)
            self._connection.close()

    def _lose(self) -> None:
        if not self._is_lost:
            self._writer.note("dropped", "The power daemon ended or refused this user, so later switches are not known")
        self._is_lost = True
        self._series.clear()

    def _add(self, channel: Channel, stamp: int, value: float) -> None:
        group = self._series[channel][0] if channel in self._series else _FIRST_SWITCH_GROUP + len(self._series)
        if channel not in self._series:
            self._row = self._writer.describe_series(group, [channel], periodic=False)
        self._series[channel], self._latest = (group, value), max(stamp, self._latest)
        self._writer.add(spool.READINGS, group, self._row.pack(stamp, value))


def node_sampler(folder: Path, recording: Recording) -> Sampler | None:
    """None if this node has a sampler already."""
    node = node_name()
    try:
        if not (path := spool.node_file(folder, node)):
            return None
        writer = SpoolWriter(path, node)
    except FileExistsError:
        return None
    sampler = Sampler(writer, node_sensors(Path(recording.sysfs)), recording.interval)
    if recording.power_socket:
        try:
            sampler.switches = SwitchWatcher(writer, recording.power_socket)
        except OSError as problem:
            writer.note("skipped", f"Not recorded: power switches, no daemon answers ({problem.strerror or problem})")
    return sampler


def begin(samplers: Sequence[Sampler]) -> None:
    """The readings of a tick share a stamp, so that every series covers the whole run."""
    now = time.time_ns()
    for sampler in samplers:
        sampler.writer.header = sampler.writer.header._replace(start=now)
        sampler.read(now)


def sample_until(
    stop: threading.Event, samplers: Sequence[Sampler], interval: float, is_over: Callable[[], bool] = lambda: False
) -> None:
    """`is_over` is asked after each write. A failure ends the sampling, and nothing else."""
    start = time.monotonic()
    next_write, tick = start, 1
    try:
        while not stop.wait(max(min(start + tick * interval, next_write + 0.1) - time.monotonic(), 0)):
            now, stamp = time.monotonic(), time.time_ns()
            if now >= start + tick * interval:
                for sampler in samplers:
                    sampler.read(stamp, tick)
                tick += 1
                start = max(start, now - (tick - 0.5) * interval)  # missed ticks are not made up for
            if now >= next_write:
                next_write = now + spool.WRITE_SECONDS - 0.05
                for sampler in samplers:
                    sampler.flush(stamp)
                if is_over():
                    break
        stamp = time.time_ns()
        for sampler in samplers:
            sampler.read(stamp)
    except Exception as problem:
        stamp = time.time_ns()
        spool.warn(f"sampling failed ({problem!r}). The program goes on.")
    for sampler in samplers:
        with suppress(Exception):
            sampler.flush(stamp, ended=True)
