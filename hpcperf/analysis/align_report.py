"""The table of clocks, and the small tables that its pictures are drawn from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.analysis.align import RunClocks, part_like
from hpcperf.analysis.align_sensors import SensorClock
from hpcperf.analysis.clock_match import Match, fitted
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.times import SECOND
from hpcperf.model.units import rate_unit
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import StoredPart
from hpcperf.store.warps import NO_WARP

_COLUMNS = ["run", "clock", "offset", "drift", "error", "accepted", "stored"]
_UNITS = {"offset": "s", "drift": "s/s", "error": "s", "stored": "s"}
_PICTURED_POINTS, _PICTURED_READINGS, _PICTURED_SENSORS, _NAMED_CLOCKS = 4000, 60, 4, 3


def report(found: list[RunClocks], before: Catalog, after: Catalog) -> Result:
    """Offsets are those that remain in `before`; `stored` is what `after` corrects."""
    rows: list[dict[str, Any]] = []
    notes: list[str] = []
    for clocks in found:
        rows += _rank_rows(clocks, before, after)
        rows += [_sensor_row(clocks, clock, before, after) for clock in clocks.sensors]
        notes += clocks.notes + _sensor_notes(clocks) + clocks.lacks
    if not any(clocks.ranks or any(clock.was_tried for clock in clocks.sensors) for clocks in found):
        raise HpcperfError(" ".join(["No clock can be aligned.", *notes[:6]]))
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_UNITS, float))
    return Result(frame, dict(_UNITS), notes, ["run", "clock"], analysis="align", details=_details(found))


def _rank_rows(clocks: RunClocks, before: Catalog, after: Catalog) -> Iterator[dict[str, Any]]:
    if (ranks := clocks.ranks) is None:
        return
    run = clocks.alignment.run
    was, now = (dict(view.alignments[run].ranks) if run in view.alignments else {} for view in (before, after))
    for index, rank in enumerate(ranks.extents.ranks.tolist()):
        row = {"run": run, "clock": f"rank {rank}", "accepted": bool(ranks.is_accepted[index])}
        row["stored"] = now.get(rank, NO_WARP).ahead[0] / SECOND
        if row["accepted"]:
            known = was.get(rank, NO_WARP).ahead
            row["offset"] = (ranks.lines.start[index] - known[0]) / SECOND
            row["drift"] = (ranks.lines.change[index] - (known[-1] - known[0])) / ranks.extents.span[index]
            row["error"] = ranks.error[index] / SECOND if np.isfinite(ranks.error[index]) else np.nan
        yield row


def _sensor_row(clocks: RunClocks, clock: SensorClock, before: Catalog, after: Catalog) -> dict[str, Any]:
    run = clocks.run
    row = {"run": run.name, "clock": clock.sensor.name, "accepted": not clock.problem}
    row["stored"] = (clock.ahead - _still_ahead(clocks, clock, after)[0]) / SECOND
    if not clock.problem:
        start, end = _still_ahead(clocks, clock, before)
        row |= {"offset": start / SECOND, "drift": (end - start) / (run.end - run.start), "error": clock.error / SECOND}
    return row


def _still_ahead(clocks: RunClocks, clock: SensorClock, view: Catalog) -> tuple[int, int]:
    """How far the sensor reads ahead of the run's reference clock in a view, at the run's start and at its end."""
    run, track = clocks.run, clock.sensor.series[0].tracks[0]
    sensor = part_like(view, track.part)
    warp = sensor.series_warps.get(int(track.table.track[track.blocks[0]]), NO_WARP)
    read = run.start + clock.ahead, run.end + clock.ahead + clock.change
    start, end = (warp.at(time - track.part.info.shift) + sensor.info.shift for time in read)
    moved = _moved(next(part for part in run.parts if "states" in part.info.tables), view) if run.has("states") else 0
    return start - run.start - moved, end - run.end - moved


def _moved(trace: StoredPart, view: Catalog) -> int:
    """What a view adds to the run's reference clock."""
    alignment = view.alignments.get(trace.run or "")
    return part_like(view, trace).info.shift - trace.info.shift + ((alignment and alignment.anchor) or 0)


def _sensor_notes(clocks: RunClocks) -> list[str]:
    by_problem: dict[str, list[str]] = {}
    for clock in (clock for clock in clocks.sensors if clock.problem):
        by_problem.setdefault(clock.problem, []).append(clock.sensor.name)
    accepted = [clock for clock in clocks.sensors if not clock.problem]
    return [note for clock in accepted[:_NAMED_CLOCKS] for note in clock.notes] + [
        f"{listing(names, _NAMED_CLOCKS)} cannot be aligned with run {clocks.run.name}: {problem}."
        for problem, names in by_problem.items()
    ]


def _details(found: list[RunClocks]) -> dict[str, Result]:
    matched = [(clocks, clock, clock.match) for clocks in found for clock in clocks.sensors if clock.match]
    matched = matched[:_PICTURED_SENSORS]
    tables = {
        "ranks": (
            [_rank_points(clocks) for clocks in found if clocks.ranks],
            {"time": "s", "before": "s", "after": "s"},
        ),
        "match": ([_scores(*entry) for entry in matched], {"offset": "s"}),
        "signal": ([_signal(*entry) for entry in matched if not entry[1].problem], {"before": "s", "after": "s"}),
    }
    return {
        name: Result(pd.concat(frames, ignore_index=True), units) for name, (frames, units) in tables.items() if frames
    }


def _rank_points(clocks: RunClocks) -> pd.DataFrame:
    """Exits from collectives against those of the lowest rank; or with none, the quickest messages' times in flight."""
    assert clocks.ranks is not None
    points, extents = clocks.ranks.points, clocks.ranks.extents
    points = points.sample(min(len(points), _PICTURED_POINTS), random_state=0).sort_values(["late", "late_at"])
    late = points["late"].to_numpy(int)
    columns = {"run": clocks.run.name, "kind": points["kind"], "rank": extents.ranks[late]}
    columns |= {"time": points["late_at"] * extents.span[late] / SECOND}
    return pd.DataFrame(columns | {"before": points["gap"] / SECOND, "after": points["rest"] / SECOND})


def _zero(clocks: RunClocks, clock: SensorClock) -> float:
    """The match's offset at which the stamps agree; with no common zero, at which the run begins with the readings."""
    if [clock.sensor.timebase] == clocks.run.timebases:
        return (clock.start - clock.base) / SECOND
    return (min(one.first for one in clock.sensor.series) + clock.start - clocks.run.start - clock.base) / SECOND


def _scores(clocks: RunClocks, clock: SensorClock, match: Match) -> pd.DataFrame:
    assert match.scores is not None
    first, spacing, values = match.scores
    size = -(-len(values) // _PICTURED_POINTS)
    blocks = np.pad(values, (0, -len(values) % size)).reshape(-1, size)
    highest = np.arange(len(blocks)) * size + blocks.argmax(axis=1)
    offsets = first + highest * spacing - _zero(clocks, clock)
    columns = {"offset": offsets, "score": blocks.max(axis=1).astype(float)}
    return pd.DataFrame({"run": clocks.run.name, "clock": clock.sensor.name} | columns)


def _signal(clocks: RunClocks, clock: SensorClock, match: Match) -> pd.DataFrame:
    """Some readings of one series, at their stamps and at their corrected times, with what the phases predict."""
    length = match.channels[0].pattern.length
    inside = (channel.within(match.placing.offset, match.placing.offset + length) for channel in match.channels)
    channel = max(inside, key=lambda one: len(one.value))
    shown = int(np.clip(12 * match.memory / channel.step, _PICTURED_READINGS, 10 * _PICTURED_READINGS))
    time, since = (channel.start + channel.end) / 2, (clock.start - clocks.run.start) / SECOND
    series = channel.series
    unit = rate_unit(series.unit) if series.metric.kind.is_amount else series.unit
    columns = {
        "run": clocks.run.name, "clock": clock.sensor.name, "series": str(series), "unit": unit,
        "before": time - _zero(clocks, clock) + since, "after": match.placing.run_time(time, length) + since,
        "value": channel.value, "fit": fitted(channel, match.placing)[1] + channel.value.mean(),
    }  # fmt: skip
    return pd.DataFrame(columns).head(shown)
