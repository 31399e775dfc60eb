"""A processor whose frequency can be set: what work takes and draws at each, and ranks that follow a plan."""

from collections.abc import Callable
from typing import NamedTuple

from hpcperf.model.times import SECOND
from hpcperf.simulate.stencil import PHASES, Load, Rank

FREQUENCIES = tuple(megahertz * 1e6 for megahertz in range(1200, 3001, 200))
TOP = FREQUENCIES[-1]
IDLE_WATTS, SWITCH_SECONDS = 70.0, 2e-4
#: Computing and waiting for memory overlap in part: their times add as this power of each.
_OVERLAP = 1.25
#: Below this frequency the voltage falls no further.
_KNEE = 1.6e9
_CORE_WATTS, _LEAKING_WATTS, _MEMORY_WATTS, _MISSES, _INSTRUCTIONS = 105.0, 18.0, 38.0, 9e7, 6e9


class Task(NamedTuple):
    """A kind of work, by the shares of its time at the top frequency."""

    memory: float = 0.0
    #: Waiting for the network or a disk, which no clock hurries.
    outside: float = 0.0
    #: How hard it drives the core when that is not stalled, and while it waits for the outside.
    intensity: float = 1.0
    polling: float = 0.0
    #: Its cache misses for each second of waiting for memory, over the usual number.
    misses: float = 1.0

    def stretch(self, frequency: float) -> float:
        """Its time over that at the top frequency."""

        def inside(clock: float) -> float:
            return float(((computing * TOP / clock) ** _OVERLAP + self.memory**_OVERLAP) ** (1 / _OVERLAP))

        computing = 1 - self.memory - self.outside
        return self.outside + (1 - self.outside) * inside(frequency) / inside(TOP) if self.outside < 1 else 1.0

    def load(self, frequency: float) -> Load:
        stretch, computing = self.stretch(frequency), 1 - self.memory - self.outside
        voltage = 0.68 + 0.32 * max(frequency - _KNEE, 0) / (TOP - _KNEE)
        running, outside = min(computing * TOP / frequency / stretch, 1), self.outside / stretch
        activity = running * self.intensity + outside * self.polling + 0.55 * max(1 - running - outside, 0)
        watts = _CORE_WATTS * activity * voltage**2 * frequency / TOP + _LEAKING_WATTS * voltage
        traffic = self.memory / stretch
        return Load(
            watts + _MEMORY_WATTS * traffic,
            _MISSES * (self.misses * traffic + 1e-3),
            _INSTRUCTIONS * (computing + 0.1 * self.memory) / stretch,
        )


WAITING = Task(outside=1, polling=0.6)
SENDING = Task(outside=0.8, intensity=0.7, polling=0.6)
WRITING = Task(outside=0.9, intensity=0.7, polling=0.05)


class ClockedRank(Rank):
    """A rank with a core of its own, which goes to each phase's frequency as it enters."""

    def __init__(
        self, tasks: dict[str, Task], lengths: dict[str, list[float]], frequency_of: Callable[[str], float],
        number: int, start: int,
    ) -> None:  # fmt: skip
        super().__init__(number, start)
        self._tasks, self._lengths, self._frequency_of = tasks, lengths, frequency_of
        self._frequency = frequency_of(PHASES[0])

    def enter(self, region: str) -> None:
        super().enter(region)
        if region in PHASES and self._frequency_of(region) != self._frequency:
            self.work_until(self.now + round(SWITCH_SECONDS * SECOND))
            self._frequency = self._frequency_of(region)

    def work_until(self, end: int) -> None:
        self._work(end, WAITING.load(self._frequency))

    def work_for(self, seconds: float) -> None:
        region = self._open[-1]
        task = self._tasks.get(region, SENDING)
        seconds *= self._lengths[region][self.number] if region in self._lengths else 1
        self._work(self.now + round(seconds * task.stretch(self._frequency) * SECOND), task.load(self._frequency))
