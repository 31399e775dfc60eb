"""Compares runs by context: each side against the first, with the spread over ranks and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.analysis import compare_notes
from hpcperf.analysis.compare_intervals import Sample, differences, summarise
from hpcperf.analysis.compare_measures import PLACES, Compared, Context, Reader, SideValues, measure_named
from hpcperf.analysis.compare_sides import Side, choose_sides, rank_count
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.settings import setting
from hpcperf.model.shapes import UNATTRIBUTED, Array, natural_order
from hpcperf.query.binding import Binder
from hpcperf.query.fit.rule import RULES
from hpcperf.query.syntax import Name
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

BASES = ("auto", "total", "rank")


@dataclass
class _Read:
    """A measure with the values of each side."""

    measure: Compared
    sides: list[SideValues]
    per_rank: bool

    @property
    def unit(self) -> str:
        return next(side.unit for side in self.sides if side.runs)

    def divisor(self, run: Run) -> int:
        return (rank_count(run) or 1) if self.per_rank else 1


def compare(
    catalog: Catalog, runs: Sequence[str], *, by: Sequence[str] = (), measures: Sequence[str] = (),
    basis: str = "auto", inclusive: bool = False, attribution: str = "auto", meter: str | None = None,
) -> Result:  # fmt: skip
    """One row for each context and side, the largest change first. See docs/comparing.md."""
    if basis not in BASES:
        raise HpcperfError(f"--basis {basis}: use {listing(BASES)}.")
    if attribution not in RULES:
        raise HpcperfError(f"--attribution {attribution}: use {listing(RULES)}.")
    sides = choose_sides(catalog, runs)
    every = [run for side in sides for run in side.runs]
    keys = _keys(catalog, by, every)
    reader, notes = Reader(catalog, keys, meter, attribution), compare_notes.of_sides(sides, keys)
    reads: dict[str, _Read] = {}
    refusals: list[str] = []
    for name in measures or ("duration", "energy"):
        try:
            measure = measure_named(catalog, every, name, inclusive)
            reads[measure.title] = _read(reader, measure, sides, basis)
        except HpcperfError as refusal:
            if measures or (meter and name == "energy"):
                raise
            refusals.append(f"{name} is not compared. {refusal}")
    if not reads:
        raise HpcperfError(f"{refusals[0]} --measure names another.")
    contexts = _contexts(list(reads.values()), len(sides))
    table, order = _table(list(reads.values()), sides, keys, contexts)
    totals = _totals(list(reads.values()), sides)
    notes += compare_notes.of_totals(totals, [title for title in reads if title in totals.units])
    for title, read in reads.items():
        notes += compare_notes.of_basis(read.measure, read.per_rank, sides)
        notes += compare_notes.of_values(title, sides, read.sides)
    if energy := reads.get("energy"):
        notes += compare_notes.of_meters(reader.meter_levels([run for side in energy.sides for run in side.runs]))
    notes += compare_notes.of_presence(sides, next(iter(reads.values())).sides, keys)
    notes += refusals
    notes += compare_notes.of_answers(sides, [read.sides for read in reads.values()])
    rows = (order[:, None] * len(sides) + np.arange(len(sides))).ravel()
    return Result(
        table.iloc[rows].reset_index(drop=True),
        {name: unit for read in reads.values() for name, unit in _units(read).items()},
        list(dict.fromkeys(reader.clock_warnings + notes)),
        [*keys, "run"],
        analysis="compare",
        details={"totals": totals, "measures": _described(list(reads.values()))},
    )


def _keys(catalog: Catalog, by: Sequence[str], runs: list[Run]) -> tuple[str, ...]:
    if not by:
        return ("phase",) if all(run.marks_phases for run in runs) else ("region",)
    binder = Binder(catalog, [])
    keys = tuple(dict.fromkeys(map(binder.key, by)))
    if {"run", "time"} & set(keys):
        raise HpcperfError("--by takes keys inside a run, such as phase, region, path or rank; not run or time.")
    return keys


def _read(reader: Reader, measure: Compared, sides: list[Side], basis: str) -> _Read:
    counts = {run: rank_count(run) for side in sides for run in side.runs}
    unknown = [run.name for run, count in counts.items() if count is None]
    if basis == "rank" and unknown:
        raise HpcperfError(f"--basis rank: run {listing(unknown)} does not say how many ranks it had.")
    # More ranks are there to take less time each, while the energy that they cost together is what is paid for.
    is_time = Name("duration") in measure.expression.children()
    differ = len(set(counts.values())) > 1 and not unknown
    per_rank = basis == "rank" or (basis == "auto" and is_time and differ)
    values = [reader.read(measure, side) for side in sides]
    if not values[0].runs or not any(side.runs for side in values[1:]):
        raise HpcperfError(next(side for side in values if not side.runs).refusals[0])
    if len(units := {side.unit for side in values if side.runs}) > 1:
        raise HpcperfError(f"{measure.title} has different units in these runs ({listing(sorted(map(repr, units)))}).")
    is_of_all_ranks = {"rank", *PLACES}.isdisjoint(reader.by)
    return _Read(measure, values, per_rank and measure.adds_up and is_of_all_ranks)


def _contexts(reads: list[_Read], sides: int) -> list[Context]:
    found = {key for read in reads for side in read.sides for own in side.runs.values() for key in own.values}
    if len(found) * sides > (limit := setting("result-rows")):
        raise HpcperfError(f"The comparison has more than {limit:,} rows, the limit. Name fewer runs or keys.")
    return sorted(found, key=lambda context: [natural_order(value) for value in context])


def _matrix(repeats: list[dict[Context, float]], contexts: list[Context], adds_up: bool) -> Array:
    """Contexts by repeats. Where a side has a context, a repeat that never entered it spent nothing there."""
    columns = np.full((len(contexts), len(repeats)), np.nan)
    absent = np.zeros(columns.shape, bool)
    for index, values in enumerate(repeats):
        columns[:, index] = [values.get(context, np.nan) for context in contexts]
        absent[:, index] = [context not in values for context in contexts]
    if adds_up:
        columns[absent & ~np.isnan(columns).all(axis=1, keepdims=True)] = 0
    return columns


def _columns(title: str, samples: list[Sample], ranks: dict[str, list[Array]]) -> dict[str, Array]:
    """A measure's columns, with the sides of a context on consecutive rows."""
    changes = [differences(samples[0], sample) for sample in samples[1:]]
    nothing = np.full(len(samples[0].mean), np.nan)
    by_side = {
        title: [sample.mean for sample in samples],
        **{f"{title}_{name}": [nothing, *(change[name] for change in changes)] for name in changes[0]},
        f"{title}_std": [np.sqrt(sample.variance) for sample in samples],
        **{f"{title}_{name}": values for name, values in ranks.items()},
    }
    return {name: np.column_stack(values).ravel() for name, values in by_side.items()}


def _table(
    reads: list[_Read], sides: list[Side], keys: tuple[str, ...], contexts: list[Context]
) -> tuple[pd.DataFrame, Array]:
    """The rows, and the order of their contexts."""
    columns: dict[str, Array] = {
        key: np.repeat(np.array([context[index] for context in contexts], object), len(sides))
        for index, key in enumerate(keys)
    }
    columns["run"] = np.tile(np.array([side.label for side in sides], object), len(contexts))
    sizes = []
    for read in reads:
        samples: list[Sample] = []
        ranks: dict[str, list[Array]] = {"rank_min": [], "rank_max": []}
        for side in read.sides:
            repeats, adds_up = list(side.runs.values()), read.measure.adds_up
            values = _matrix([own.values for own in repeats], contexts, adds_up)
            samples.append(summarise(values / [read.divisor(run) for run in side.runs]))
            for name, extremes in ("rank_min", [r.lowest for r in repeats]), ("rank_max", [r.highest for r in repeats]):
                ranks[name].append(summarise(_matrix([own for own in extremes if own], contexts, adds_up)).mean)
        columns |= _columns(read.measure.title, samples, ranks)
        sizes.append(_largest_change(read, samples))
    is_rest = np.array([all(value in UNATTRIBUTED for value in context) for context in contexts])
    return pd.DataFrame(columns), np.lexsort([*(-size for size in reversed(sizes)), is_rest])


def _largest_change(read: _Read, samples: list[Sample]) -> Array:
    """By context. An amount that only one side has ranks by its whole size."""
    means = np.array([sample.mean for sample, side in zip(samples, read.sides, strict=True) if side.runs])
    means = np.nan_to_num(means) if read.measure.adds_up else means
    # The last bits of a sum depend on how the data was chunked, and must not break ties.
    return np.asarray(np.nan_to_num(np.abs(means[1:] - means[0])).max(axis=0).astype(np.float32))


def _totals(reads: list[_Read], sides: list[Side]) -> Result:
    """Each side as a whole, in those measures whose contexts add up."""
    columns: dict[str, Array] = {
        "run": np.array([side.label for side in sides], object),
        "repeats": np.array([len(side.runs) for side in sides]),
    }
    units: dict[str, str] = {}
    for read in (read for read in reads if read.measure.is_exclusive):
        samples = []
        for side in read.sides:
            totals = [np.nansum(list(own.values.values())) / read.divisor(run) for run, own in side.runs.items()]
            samples.append(summarise(np.array([totals], float)))
        columns |= _columns(read.measure.title, samples, {})
        units |= {name: unit for name, unit in _units(read).items() if name in columns}
    return Result(pd.DataFrame(columns), units, keys=["run"])


def _units(read: _Read) -> dict[str, str]:
    title = read.measure.title
    amounts = ("", "_change", "_change_low", "_change_high", "_std", "_rank_min", "_rank_max")
    percentages = ("_percent", "_percent_low", "_percent_high")
    return {title + suffix: read.unit for suffix in amounts} | {title + suffix: "%" for suffix in percentages}


def _described(reads: list[_Read]) -> Result:
    rows = [
        {"measure": read.measure.title, "aggregate": str(read.measure.expression), "per_rank": read.per_rank}
        for read in reads
    ]
    return Result(pd.DataFrame(rows), keys=["measure"])
