"""Chooses the plan of least energy within a slowdown limit, and sets it beside the simpler ways to save."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.activity import IO
from hpcperf.model.extras import require
from hpcperf.model.power import Plan
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE, Array
from hpcperf.tuning.planning.forecast import Conditions, Forecast
from hpcperf.tuning.planning.program import KINDS, Program
from hpcperf.tuning.planning.response import Response
from hpcperf.tuning.search.variables import Steps

_MOST_ENUMERATED, _EVALUATIONS = 300_000, 20_000
_ENDS = (0.05, 0.95)
#: The rest of the limit is held back, since no two runs take the same time even under one plan.
_USABLE = 0.9
#: Linux's schedutil asks for this multiple of the utilisation, as a share of the highest frequency.
_HEADROOM = 1.25
_UNITS = {
    "frequency": "Hz", "time": "s", "energy": "J", "predicted_time": "s", "predicted_energy": "J", "wait": "%",
    "memory_bound": "%", "switches": "count", "start": "s", "end": "s", "visit": "s",
} | {f"predicted_{name}{end}": "%" for name in ("saving", "slowdown") for end in ("", "_low", "_high")}  # fmt: skip


class Planned(NamedTuple):
    result: Result
    plan: Plan


class Planner:
    def __init__(self, program: Program, response: Response, switch_time: float) -> None:
        self._program, self._response, self._switch_time = program, response, switch_time
        self._forecast, self._phases = Forecast(program, switch_time), np.arange(len(program.phases))
        self._as_traced = np.full(len(program.phases), response.traced)
        self._tables = Conditions(response.stretch, response.busy_watts, response.wait_watts)
        self._before = self._in_every_draw(self._as_traced)
        # The limit has to hold with every phase at the slow end of its interval.
        self._slow = np.maximum(np.quantile(response.stretch[1:], _ENDS[1], axis=0), response.stretch[0])

    def _in_every_draw(self, plan: Array) -> tuple[Array, Array]:
        given = Conditions(*(table[:, self._phases, plan] for table in self._tables))
        return self._forecast.totals(given, self._forecast.switches(plan[None]))

    def _scores(self, plans: Array, limit: float) -> Array:
        """Each plan's seconds and joules, and by how much it might pass the limit."""
        given = Conditions(*(table[0][self._phases, plans] for table in self._tables))
        switches = self._forecast.switches(plans)
        slow = self._forecast.totals(given._replace(stretch=self._slow[self._phases, plans]), switches)[0]
        excess = np.maximum(slow / self._before[0][0] - 1 - _USABLE * limit - 1e-12, 0)
        return np.column_stack([*self._forecast.totals(given, switches), excess])

    def _best(self, plans: Array, limit: float) -> Array:
        scores = self._scores(plans, limit)
        return np.asarray(plans[np.lexsort(scores.T)[0]])

    def _candidates(self, singles: Array, limit: float) -> Array:
        free, count = np.flatnonzero(~self._forecast.follows), len(self._response.frequencies)

        def whole(choices: Array) -> Array:
            plans = np.zeros((len(choices), len(self._phases)), np.int64)
            plans[:, free] = choices
            return self._forecast.settled(plans)

        if not len(free):
            return singles
        if count ** len(free) <= _MOST_ENUMERATED:
            return whole(np.indices([count] * len(free)).reshape(len(free), -1).T)
        require("pymoo", "search")
        from hpcperf.tuning.search.memetic import search

        starts = np.vstack([self._greedy(whole, len(free), limit), singles[-30:, free]]).astype(float)
        variables = [Steps(count)] * len(free)
        return whole(search(lambda rows: self._scores(whole(rows), limit), variables, _EVALUATIONS, 0, starts).rows)

    def _greedy(self, whole: Callable[[Array], Array], size: int, limit: float) -> Array:
        """Lowers, again and again, the one phase that saves the most energy for the time that it costs."""
        current, count = np.full(size, self._response.traced), len(self._response.frequencies)
        for _ in range(4 * size):
            moves = np.repeat(current[None], size * count, axis=0)
            moves[np.arange(len(moves)), np.repeat(np.arange(size), count)] = np.tile(np.arange(count), size)
            (seconds, joules, _), scores = (
                self._scores(whole(current[None]), limit)[0],
                self._scores(whole(moves), limit),
            )
            worth = (joules - scores[:, 1]) / np.maximum(scores[:, 0] - seconds, 1e-6 * seconds) * (scores[:, 2] == 0)
            if worth.max() <= 0:
                break
            current = moves[worth.argmax()]
        return current

    def _governed(self) -> Array:
        """MPI polls as it waits, so only I/O lowers the utilisation."""
        program, frequencies = self._program, self._response.frequencies
        asleep = program.work[:, KINDS.index(IO)] * program.busy.mean(axis=0) / np.maximum(program.seconds, 1e-300)
        wanted = np.searchsorted(frequencies, _HEADROOM * (1 - asleep) * frequencies[-1])
        return np.asarray(self._forecast.settled(np.minimum(wanted, len(frequencies) - 1)[None])[0])

    def _strategy(self, name: str, plan: Array) -> dict[str, object]:
        seconds, joules = np.array(self._in_every_draw(plan)) * self._response.chance
        row: dict[str, object] = {"strategy": name}
        changes = {"saving": 100 * (1 - joules / self._before[1]), "slowdown": 100 * (seconds / self._before[0] - 1)}
        for what, draws in changes.items():
            low, high = np.quantile(draws[1:], _ENDS)
            ends = {"": draws[0], "_low": min(low, draws[0]), "_high": max(high, draws[0])}
            row |= {f"predicted_{what}{end}": float(value) for end, value in ends.items()}
        return row | {
            "predicted_time": seconds[0],
            "predicted_energy": joules[0],
            "frequency": self._response.frequencies[plan[0]] if np.all(plan == plan[0]) else np.nan,
            "switches": round(self._forecast.switches(plan[None])[0]),
        }

    def plan(self, limit: float) -> Planned:
        frequencies, program = self._response.frequencies, self._program
        singles = np.repeat(np.arange(len(frequencies))[:, None], len(self._phases), axis=1)
        single = self._best(singles, limit)
        best = self._best(np.vstack([single, self._candidates(singles, limit)]), limit)
        options = {"plan": best, "best single frequency": single, "utilisation governor": self._governed()}
        strategies = pd.DataFrame(self._strategy(name, plan) for name, plan in options.items())
        notes = [*self._summary(strategies, limit), *self._response.notes, *program.notes]
        planned = dict(zip(program.phases, frequencies[best].tolist(), strict=True))
        visits = program.order.first_visits
        details = {
            "phases": _result(self._by_phase(best), ["phase"]),
            "strategies": _result(strategies, ["strategy"]),
            "timeline": _result(visits.assign(frequency=visits["phase"].map(planned)), []),
        }
        result = replace(details["phases"], notes=list(dict.fromkeys(notes)), analysis="plan", details=details)
        plan = Plan(
            phases={phase: frequency for phase, frequency in planned.items() if phase != NONE},
            default=float(frequencies[self._default(best)]),
            durations=dict(zip(program.phases, program.order.visit.tolist(), strict=True)),
            run=program.run,
            max_slowdown=limit,
            predicted_slowdown=float(strategies["predicted_slowdown"][0]) / 100,
            predicted_saving=float(strategies["predicted_saving"][0]) / 100,
            notes=result.notes,
        )
        return Planned(result, plan)

    def _default(self, plan: Array) -> int:
        """For time in no listed phase. If the trace has next to none, nothing is known of it, so it stays as it was."""
        phases = self._program.phases
        if np.all(plan == plan[0]):
            return int(plan[0])
        is_planned = NONE in phases and not self._forecast.follows[phases.index(NONE)]
        return int(plan[phases.index(NONE)]) if is_planned else self._response.traced

    def _by_phase(self, plan: Array) -> pd.DataFrame:
        program, plans = self._program, np.array([self._as_traced, plan])
        seconds, joules = self._forecast.by_phase(
            Conditions(*(table[0][self._phases, plans] for table in self._tables))
        )
        return pd.DataFrame(
            {
                "phase": program.phases,
                "frequency": self._response.frequencies[plan],
                "time": program.seconds,
                "predicted_time": seconds[1],
                "energy": np.nan if program.energy is None else program.energy,
                "predicted_energy": joules[1],
                "wait": 100 * program.wait.mean(axis=0) / np.maximum(program.seconds, 1e-300),
                "memory_bound": 100 * self._response.memory_share * program.work[:, 0],
                "visit": program.order.visit,
            }
        )

    def _summary(self, strategies: pd.DataFrame, limit: float) -> list[str]:
        def told(row: pd.Series) -> str:
            saving, slowdown = (
                f"{row[name]:z.1f} % ({row[f'{name}_low']:z.1f} to {row[f'{name}_high']:z.1f})"
                for name in ("predicted_saving", "predicted_slowdown")
            )
            return f"saves {saving} of the energy and takes {slowdown} longer"

        plan, single, governor = (row for _, row in strategies.iterrows())
        traced = self._response.frequencies[self._response.traced] / 1e9
        notes = [
            f"Predicted, not measured: against run {self._program.run} at {traced:g} GHz, the plan {told(plan)}, "
            f"within a limit of {100 * limit:g} %. The intervals are of 90 %, for one run.",
            f"Predicted: the best single frequency, {single['frequency'] / 1e9:g} GHz, {told(single)}.",
            f"To allow for errors, both keep within {100 * _USABLE * limit:g} % with every phase at the slow end of "
            "its interval. `tune suggest` judges whole runs, and may find a lower single frequency.",
            f"Predicted: a governor that follows utilisation {told(governor)}. It takes MPI's polling for work.",
            f"Each rank switches {plan['switches']:,} times, at {1e6 * self._switch_time:g} µs a switch.",
        ]
        if plan["predicted_saving"] < 0.05:
            notes.append("No other frequency saves energy within the limit, so the run is best left as it is.")
        if np.any(self._forecast.is_short & ~self._forecast.follows):
            notes.append("Phases too short to switch down for keep at least the frequency of those before them.")
        return notes


def _result(frame: pd.DataFrame, keys: list[str]) -> Result:
    return Result(frame, {name: _UNITS[name] for name in frame if name in _UNITS}, keys=keys)
