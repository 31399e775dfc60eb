"""Detected phases as tables: their kinds, their segments, each node's loop, and the signals for the picture."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.analysis.phases import Detection, phase_name
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND

TABLES = ("kinds", "segments", "loops", "cycles")
_OWN_COLUMNS = (
    *("phase", "node", "nodes", "start", "end", "duration", "share", "occurrences", "length", "period"),
    *("iteration", "iterations"),
)


def check_table(show: str) -> None:
    if show not in TABLES:
        raise HpcperfError(f"--show {show}: use {listing(TABLES)}.")


def present(detection: Detection, show: str, notes: list[str]) -> Result:
    """One of the tables, with all of them in its details."""
    segments, loops = _segments(detection), _loops(detection)
    details = {"kinds": _kinds(detection, segments), "segments": segments, "loops": loops}
    details |= {"cycles": _cycles(detection), "signals": _signals(detection)}
    headline, *others = detection.notes
    notes = [headline, *notes, *_repeat_notes(detection, loops.to_pandas(), details["cycles"].to_pandas()), *others]
    return replace(details[show], notes=notes, analysis="phases", details=details)


def _level_units(detection: Detection) -> dict[str, str]:
    return {f"{c.name}_level" if c.name in _OWN_COLUMNS else c.name: c.unit for c in detection.channels}


def _times(detection: Detection, times: Array) -> Any:
    if detection.subject.timebase == "UTC":
        return pd.DatetimeIndex(times.astype(np.int64).view("datetime64[ns]"), tz="UTC")
    return (times - detection.subject.origin) / SECOND


def _time_units(detection: Detection, *names: str) -> dict[str, str]:
    return {} if detection.subject.timebase == "UTC" else dict.fromkeys(names, "s")


def _segments(detection: Detection) -> Result:
    def joined(pieces: list[Array]) -> Array:
        return np.concatenate([np.empty(0, np.int64), *pieces])

    nodes, units = detection.nodes, _level_units(detection)
    starts, ends = joined([n.segments.starts for n in nodes]), joined([n.segments.ends for n in nodes])
    kinds, iterations = joined([node.kinds for node in nodes]), joined([node.iterations for node in nodes])
    names = np.array([phase_name(kind) for kind in range(kinds.max(initial=0) + 1)], object)
    columns = {
        "node": np.repeat(np.array([n.segments.node for n in nodes], object), [len(n.kinds) for n in nodes]),
        "start": _times(detection, starts),
        "end": _times(detection, ends),
        "phase": names[kinds],
        "iteration": pd.arrays.IntegerArray(iterations, iterations == MISSING),
        "duration": (ends - starts) / SECOND,
        **{name: joined([node.segments.means[:, index] for node in nodes]) for index, name in enumerate(units)},
    }
    units |= {"duration": "s", **_time_units(detection, "start", "end")}
    return Result(pd.DataFrame(columns), units, keys=["node", "start"])


def _kinds(detection: Detection, segments: Result) -> Result:
    frame, units = segments.to_pandas(), _level_units(detection)
    rows = []
    for kind in range(frame["phase"].nunique()):
        own = frame[frame["phase"] == phase_name(kind)]
        seconds = own["duration"]
        loops = [node.loop for node in detection.nodes if node.loop and kind in node.loop.pattern]
        row = {
            "phase": phase_name(kind),
            "duration": seconds.sum(),
            "share": seconds.sum() / frame["duration"].sum(),
            "nodes": own["node"].nunique(),
            "occurrences": len(own),
            "length": seconds.median(),
            "period": np.median([loop.period for loop in loops]) if loops else np.nan,
            "iterations": Counter(loop.iterations for loop in loops).most_common(1)[0][0] if loops else None,
        }
        for name in units:
            weight = seconds[own[name].notna()].sum()
            row[name] = (own[name] * seconds).sum() / weight if weight else np.nan
        rows.append(row)
    names = ["phase", "duration", "share", "nodes", "occurrences", "length", "period", "iterations", *units]
    units |= {"duration": "s", "length": "s", "period": "s"}
    units |= dict.fromkeys(("nodes", "occurrences", "iterations"), "count")
    return Result(pd.DataFrame(rows, columns=names).astype({"iterations": "Int64"}), units, keys=["phase"])


def _loops(detection: Detection) -> Result:
    found = [(node.segments, node.loop) for node in detection.nodes if node.loop]
    columns = {
        "node": [segments.node for segments, _ in found],
        "pattern": [", ".join(map(phase_name, loop.pattern)) for _, loop in found],
        "period": [loop.period for _, loop in found],
        "period_std": [loop.lengths.std(ddof=1) / SECOND for _, loop in found],
        "iterations": [loop.iterations for _, loop in found],
        "regular": [len(loop.lengths) for _, loop in found],
        "start": _times(detection, np.array([segments.starts[loop.edges[0]] for segments, loop in found])),
        "end": _times(detection, np.array([segments.ends[loop.edges[-1] - 1] for segments, loop in found])),
    }
    units = {"period": "s", "period_std": "s", "iterations": "count", "regular": "count"}
    return Result(pd.DataFrame(columns), units | _time_units(detection, "start", "end"), keys=["node"])


def _cycles(detection: Detection) -> Result:
    rows = [
        (
            node.node,
            detection.channels[index].name,
            period,
            (node.ends[-1] - node.starts[0]) / SECOND / period,
            strength,
        )
        for node in detection.searched
        for index, (period, strength) in node.cycles.items()
    ]
    frame = pd.DataFrame(rows, columns=["node", "metric", "period", "cycles", "autocorrelation"])
    return Result(frame, {"period": "s", "cycles": "count", "autocorrelation": ""}, keys=["node", "metric"])


def _repeat_notes(detection: Detection, loops: pd.DataFrame, cycles: pd.DataFrame) -> list[str]:
    def where(rows: pd.DataFrame) -> str:
        return f" on {len(rows)} of {len(detection.searched)} nodes" if len(detection.searched) > 1 else ""

    notes = []
    if len(loops):
        fewest, most = loops["iterations"].min(), loops["iterations"].max()
        counts = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        usual = "most often " if loops["pattern"].nunique() > 1 else ""
        notes.append(
            f"A pattern repeats{where(loops)}, {usual}{loops['pattern'].mode()[0]}: {counts} iterations, with a period "
            f"of {loops['period'].median():.4g} s."
        )
    elif len(cycles):
        rows = cycles[cycles["metric"] == cycles.groupby("metric")["autocorrelation"].sum().idxmax()]
        notes.append(
            f"{rows['metric'].iloc[0]} repeats{where(rows)} with a period of {rows['period'].median():.4g} s, about "
            f"{rows['cycles'].median():,.0f} times, but not as a sequence of steady phases (--show cycles)."
        )
    elif detection.nodes:
        notes.append("No pattern repeats regularly.")
    if len(detection.nodes) > 1:
        notes.append("duration and occurrences are summed over nodes. Each node is divided by its own readings.")
    return notes


def _signals(detection: Detection) -> Result:
    """The first few nodes' signals, thinned to the extremes and mean of each stretch. `unit` goes by row."""
    frames = []
    for node in (node for node in detection.searched if node.picture):
        assert node.picture
        times, (low, mean, high) = node.picture
        for index, channel in enumerate(detection.channels):
            keys = {"node": node.node, "metric": channel.name, "unit": channel.unit, "time": _times(detection, times)}
            frames.append(pd.DataFrame(keys | {"min": low[:, index], "mean": mean[:, index], "max": high[:, index]}))
    return Result(pd.concat(frames, ignore_index=True), _time_units(detection, "time"), keys=["node", "metric", "time"])
