"""The terms of a fit: which contexts have a draw of their own. No question changes them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.groups import group_sums
from hpcperf.model.shapes import NONE, Array
from hpcperf.query.fit.pools import Pool
from hpcperf.query.states import state_ends
from hpcperf.query.work import Piece, gather
from hpcperf.store.runs import RunTable
from hpcperf.store.tables import ChunkReader

#: A phase and a region. None stands for all the others.
Label = tuple[str | None, str | None]
_VACANT: Label = (NONE, NONE)


class Terms(NamedTuple):
    """Term 0 is a rank or a device with nothing in a region."""

    of_context: Array
    labels: list[Label]
    #: The number of regions that have no term of their own, and their fraction of the busy time.
    pooled: int = 0
    pooled_time: float = 0.0

    @property
    def phases(self) -> Array:
        """A number for each term's phase."""
        numbers = {phase: number for number, (phase, _) in enumerate(self.labels)}
        return np.array([numbers[phase] for phase, _ in self.labels])

    def name(self, term: int) -> str:
        phase, region = self.labels[term]
        if phase is None:
            return "the other phases"
        if region is None:
            return f"the other regions of {phase}"
        is_unique = sum(region == other for _, other in self.labels) == 1
        return region if is_unique or region == phase else f"{region} in {phase}"


def terms_of(pool: Pool, most: int) -> Terms:
    """A term for each region of each phase. Past `most`, those with the least time share one for their phase."""
    run = pool.run
    pairs: list[Label] = list(zip(run.context_values("phase"), run.context_values("region"), strict=True))
    busy = np.flatnonzero(run.is_busy).tolist()
    labels = {pairs[context]: pairs[context] for context in busy}
    times: dict[Label, int] = {}
    if len(labels) > most:
        lengths = _time_by_context(pool)
        for context in (context for context in busy if lengths[context]):
            times[pairs[context]] = times.get(pairs[context], 0) + int(lengths[context])
        labels = _longest(times, most)
    ordered = [_VACANT, *sorted(set(labels.values()), key=str)]
    numbers = {label: number for number, label in enumerate(ordered)}
    of_context = np.zeros(len(pairs), np.int32)
    of_context[busy] = [numbers[labels.get(pairs[context], _VACANT)] for context in busy]
    pooled = [time for pair, time in times.items() if labels[pair] != pair]
    return Terms(of_context, ordered, len(pooled), sum(pooled) / max(sum(times.values()), 1))


def _longest(times: dict[Label, int], most: int) -> dict[Label, Label]:
    """The term of each pair. Phases get theirs first, and the longest regions take what is left."""
    if len(times) <= most:
        return {pair: pair for pair in times}
    phases: dict[str | None, int] = {}
    for (phase, _), time in times.items():
        phases[phase] = phases.get(phase, 0) + time
    kept = sorted(phases, key=lambda phase: (-phases[phase], phase))[: most if len(phases) <= most else most - 1]
    labels: dict[Label, Label] = {pair: (pair[0] if pair[0] in kept else None, None) for pair in times}
    longest = sorted(times, key=lambda pair: (-times[pair], pair))
    labels |= {pair: pair for pair in longest[: max(most - len(phases), 0)]}
    members: dict[Label, list[Label]] = {}
    for pair, label in labels.items():
        members.setdefault(label, []).append(pair)
    return {pair: pair if len(members[label]) == 1 else label for pair, label in labels.items()}


def _time_by_context(pool: Pool) -> Array:
    run = pool.run
    locations = sorted({location for stretch in pool.stretches for location in stretch.locations})
    pieces = [
        Piece(int(entry.table.stop[block] - entry.table.start[block]), partial(_block_times, entry, block))
        for location in locations
        for entry, block in run.state_blocks.get(location, [])
    ]
    total = np.zeros(len(run.parents), np.int64)
    for contexts, lengths in gather("fit-contexts", pieces):
        np.add.at(total, contexts, lengths)
    return total


def _block_times(entry: RunTable, block: int, reader: ChunkReader) -> tuple[Array, Array]:
    time, contexts = (reader.blocks(entry.table, column, block) for column in ("time", "context"))
    lengths = group_sums(contexts, state_ends(entry.table, block, block, time) - time, len(entry.contexts))
    return entry.contexts[lengths > 0], lengths[lengths > 0]
