"""What a gauge's readings are of: a moment, or the step around, before or after it. Phases are seen in the same way.

A gauge seldom says which, and the wrong guess would bias the effects of phases that are shorter than its step.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hpcperf.analysis.drivers import Input
from hpcperf.analysis.drivers_fit import fit_drivers, read_pilot, spread_out
from hpcperf.analysis.drivers_frames import Stretch, batches_of
from hpcperf.analysis.drivers_program import MOST_CELLS, PHASE, ProgramVariable, main_threads
from hpcperf.analysis.drivers_study import Study
from hpcperf.kernels.intervals import merged_edges
from hpcperf.kernels.occupancy import add_occupancy
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import NONE, Array
from hpcperf.parallel import run_all
from hpcperf.query.readings import split_window
from hpcperf.query.scope import Scope
from hpcperf.query.signals import Curve
from hpcperf.query.states import state_ends
from hpcperf.store.runs import Run
from hpcperf.store.tables import ChunkReader

#: In steps from a stamp.
_MEANS = ((-0.5, 0.5), (-1.0, 0.0), (0.0, 1.0))
_MOMENT = (-1e-3, 1e-3)
#: Readings are taken for moments if that leaves less than this share of the noise that any mean does.
_CLEARLY_BETTER = 0.9
_TRIED_ROWS, _TRIED_STRETCHES = 1 << 14, 16
#: A stretch, with the runs and nodes whose phases count there.
_Traced = tuple[Stretch, list[tuple[Run, str]]]


def _shares_at(reader: ChunkReader, run: Run, node: str, phases: list[str], stamps: Array) -> Array:
    """By stamp and phase, the share of a node's ranks that are in it."""
    numbers = {phase: number for number, phase in enumerate(phases)}
    of_context = np.array([numbers.get(phase, len(phases)) for phase in run.context_values(PHASE)], np.int32)
    between = np.zeros((len(stamps) - 1, len(phases) + 1), np.int64)
    ranks = np.zeros((len(stamps), len(phases) + 1), np.int32)
    locations = [at for at in main_threads(run) if (run.locations[at].node or NONE) == node]
    for location in locations:
        for entry, block in run.blocks_between(location, int(stamps[0]), int(stamps[-1]) + 1):
            time, contexts = (reader.blocks(entry.table, column, block) for column in ("time", "context"))
            ends = state_ends(entry.table, block, block, time)
            add_occupancy(time, ends, of_context[entry.contexts][contexts], stamps, between, ranks)
    return np.asarray(ranks[:, :-1] / max(len(locations), 1))


def _sample_phases(phases: list[str], wanted: list[_Traced]) -> list[list[Input]]:
    """Each phase's share at the target's stamps, joined by lines and put on the grid just as the target is."""
    reader, found = ChunkReader(), []
    for stretch, traced in wanted:
        signal = stretch.place.target.signals[0]
        windows = split_window([signal], stretch.start, stretch.end)
        stamps = merged_edges(*(signal.curve(reader, start, end).edges for start, end, _ in windows))
        if not traced or len(stamps) < 2:
            found.append([Input()] * len(phases))
            continue
        shares = np.sum([_shares_at(reader, run, node, phases, stamps) for run, node in traced], axis=0)
        shares = np.ascontiguousarray(shares.T) / len({node for _, node in traced})
        window = _MOMENT if np.median(np.diff(stamps)) > 0.75 * stretch.step else _MEANS[0]
        found.append([Input(curves=(Curve(stamps, row[:-1], row[1:]),), window=window) for row in shares])
    return found


def _at_moments(stretches: list[Stretch], phases: list[ProgramVariable]) -> list[list[Input]]:
    def traced(stretch: Stretch) -> _Traced:
        traces = (trace for phase in phases for trace in phase.traces_at(stretch.place))
        return stretch, list(dict.fromkeys((trace.run, trace.node) for trace in traces))

    names = [phase.phase for phase in phases]
    tasks = [partial(_sample_phases, names, list(map(traced, batch))) for batch in batches_of(stretches)]
    return [inputs for found in run_all("phases", tasks) for inputs in found]


def _misfit(stretches: list[Stretch], inputs: list[list[Input]]) -> float:
    tried = [
        one._replace(place=replace(one.place, drivers=tuple(own))) for one, own in zip(stretches, inputs, strict=True)
    ]
    fit = fit_drivers(read_pilot(tried), list(range(len(inputs[0]))), lagged=False)
    return fit.effects.variance if fit else np.inf


def match_readings(scope: Scope, study: Study, may_shift: bool) -> Study:
    """Without `may_shift`, a mean stays that around its stamp, and the response's delay takes up the rest."""
    phases = {at: one for at, one in enumerate(study.drivers) if isinstance(one, ProgramVariable) and one.phase}
    traced = [one for one in study.stretches if any(one.place.drivers[at] for at in phases)]
    if not traced or any(series.metric.kind != Kind.INSTANT for series in study.target.series):
        return study

    def as_means(stretches: list[Stretch], window: tuple[float, float]) -> list[list[Input]]:
        return [[replace(one.place.drivers[at], window=window) for at in phases] for one in stretches]

    some = [traced[at] for at in spread_out([one.length for one in traced], _TRIED_ROWS, _TRIED_STRETCHES)]
    misfit, window = min((_misfit(some, as_means(some, window)), window) for window in _MEANS)
    readings = sum((one.end - one.start) / max(one.place.target.signals[0].series.step, 1) for one in study.stretches)
    # Past the limit each cell averages many readings, and so is close to a mean.
    can_sample = readings * len(phases) <= MOST_CELLS
    if can_sample and _misfit(some, _at_moments(some, list(phases.values()))) < _CLEARLY_BETTER * misfit:
        scope.note(f"{study.target.name} fits best as readings of a moment, so the phases were taken at its stamps.")
        inputs = _at_moments(study.stretches, list(phases.values()))
    elif may_shift:
        inputs = as_means(study.stretches, window)
    else:
        return study
    stretches = []
    for stretch, own in zip(study.stretches, inputs, strict=True):
        drivers = dict(enumerate(stretch.place.drivers)) | dict(zip(phases, own, strict=True))
        stretches.append(stretch._replace(place=replace(stretch.place, drivers=tuple(drivers.values()))))
    return replace(study, stretches=stretches)
