"""The time and energy of a run under plans. A plan is the place of a frequency for each phase."""

from typing import NamedTuple

import numpy as np

from hpcperf.model.shapes import Array
from hpcperf.tuning.planning.program import Program

#: The daemon does not lower the clock for a phase that is shorter than either of these.
_SHORT_SECONDS, _SHORT_SWITCHES = 0.01, 20
#: Short phases that make up less of the run than this follow the phase before them.
_NEGLIGIBLE = 0.002
_CELLS = 1 << 21


class Conditions(NamedTuple):
    """For each of some cases and each phase, at its planned frequency."""

    stretch: Array
    busy_watts: Array
    wait_watts: Array


class Forecast:
    """A stage lasts as long as its slowest rank's work. The others wait for the rest, which is their slack."""

    def __init__(self, program: Program, switch_time: float) -> None:
        self._program, self._switch_time = program, switch_time
        stages, seconds = program.stages(), program.seconds
        self._stages = [np.flatnonzero(stages == stage) for stage in range(stages.max() + 1)]
        self._mean_busy, self._mean_wait = program.busy.mean(axis=0), program.wait.mean(axis=0)
        self._untraced = max(program.elapsed - seconds.sum(), 0)
        self.is_short = program.order.visit < max(_SHORT_SECONDS, _SHORT_SWITCHES * switch_time)
        #: Phases that are planned at the lowest frequency in use, for which the daemon then never switches.
        self.follows = self.is_short & (seconds < _NEGLIGIBLE * program.elapsed / max(self.is_short.sum(), 1))
        self._changes = _bypassing(program.order.changes, self.follows)

    def settled(self, plans: Array) -> Array:
        """The plans as the daemon would run them, which keeps the clock up through a short phase."""
        plans = plans.copy()
        before, after = np.nonzero(self._changes * self.is_short)
        for _ in range(int(self.is_short.sum())):
            earlier = plans.copy()
            for source, target in zip(before, after, strict=True):
                plans[:, target] = np.maximum(plans[:, target], plans[:, source])
            if np.array_equal(plans, earlier):
                break
        plans[:, self.follows] = plans[:, ~self.follows].min(axis=1, initial=plans.max())[:, None]
        return plans

    def switches(self, plans: Array) -> Array:
        before, after = np.nonzero(self._changes)
        return np.asarray((plans[:, before] != plans[:, after]) @ self._changes[before, after])

    def _stage_seconds(self, phases: Array, stretch: Array) -> Array:
        busy, traced = self._program.busy[:, phases], self._program.seconds[phases].sum()
        batches = np.array_split(stretch, len(stretch) * len(busy) // _CELLS + 1)
        slowest = np.concatenate([(batch @ busy.T).max(axis=1) for batch in batches])
        # Even the slowest rank waits, for ranks that are slower now and then. That time grows as the work does.
        longest = busy.sum(axis=1).max()
        return np.asarray(slowest * traced / longest if longest > 0 else np.full(len(stretch), traced))

    def by_phase(self, given: Conditions) -> tuple[Array, Array]:
        """Each phase's seconds and joules, without switching."""
        busy, wait = given.stretch * self._mean_busy, np.zeros(given.stretch.shape)
        for phases in self._stages:
            waited = self._mean_wait[phases]
            shares = waited / waited.sum() if waited.any() else np.full(len(phases), 1 / len(phases))
            slack = self._stage_seconds(phases, given.stretch[:, phases]) - busy[:, phases].sum(axis=1)
            wait[:, phases] = np.maximum(slack, 0)[:, None] * shares
        return busy + wait, self._program.nodes * (busy * given.busy_watts + wait * given.wait_watts)

    def totals(self, given: Conditions, switches: Array) -> tuple[Array, Array]:
        """The run's seconds and joules. Switching, and time outside the phases, draw the run's mean power."""
        seconds, joules = (values.sum(axis=1) for values in self.by_phase(given))
        whole = seconds + self._untraced + switches * self._switch_time
        return whole, joules * whole / seconds


def _bypassing(changes: Array, skipped: Array) -> Array:
    """The changes between the other phases, if the skipped ones are passed through."""
    changes = changes.copy()
    for phase in np.flatnonzero(skipped):
        changes[phase, phase] = 0
        onward = changes[phase] / max(changes[phase].sum(), 1e-300)
        changes += np.outer(changes[:, phase], onward)
        changes[phase], changes[:, phase] = 0, 0
    np.fill_diagonal(changes, 0)
    return changes
