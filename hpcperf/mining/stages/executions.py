"""From checkpoints to executions: one row for each time that a task ran a stage, with its features and its load."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.mining.stages.checkpoints import ENDS, FEATURE, STARTS, Checkpoints
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.scope import Scope

LOADS = ("load", "node_load")
#: A number under such a name identifies something, or states the duration itself.
_NO_FEATURE = re.compile(
    r"(.*_)?(id|pid|uid|gid|job|jobid|node|rank|seed|line|port|rc|exit|status|code|"
    r"time|timestamp|start|end|elapsed|duration|took|runtime|walltime|hours|minutes|mins|seconds|secs|milliseconds|s|ms)"
)
#: A checkpoint opens tasks if more than this share of its lines are the first of theirs.
_OPENING = 0.6
#: The share of the stages' lines that must come in twos for that to be the log's way of marking them.
_PAIRED = 0.8
_MOST_STAGES = 1000


@dataclass
class Executions:
    """`frame` has `task`, `attempt`, `stage`, `node`, `start`, `end`, `duration`, and FEATURE before each feature."""

    frame: pd.DataFrame
    #: By feature.
    units: dict[str, str]
    #: In the order in which tasks run them.
    stages: list[str]
    #: The seconds between neighbouring stamps that the log can write.
    resolution: float


def _attempts(lines: pd.DataFrame) -> Array:
    """A number for each run of a task. One that is at its opening checkpoint again has been started anew."""
    is_first = lines["task"] != lines["task"].shift(fill_value="")
    opens = is_first.groupby([lines["stage"], lines["event"]]).transform("mean") > _OPENING
    return np.asarray(np.cumsum((is_first | opens).to_numpy(bool)) - 1)


def _paired(lines: pd.DataFrame) -> pd.DataFrame:
    """If tasks name each stage twice in a row, in words that are not known, those lines are its start and its end."""
    named = lines[lines["stage"] != ""]
    kinds = named.groupby(["task", "stage"]).ngroup()
    runs = named.groupby((kinds.diff() != 0).cumsum())
    is_pair = (runs["event"].transform("size") == 2) & ~runs["event"].transform("any")
    if is_pair.mean() <= _PAIRED:
        return lines
    events = lines["event"].copy()
    events[named.index[is_pair]] = np.where(runs.cumcount()[is_pair] == 0, STARTS, ENDS).astype(np.int8)
    return lines.assign(event=events)


def _marks_of(lines: pd.DataFrame) -> str:
    events = lines[lines["stage"] != ""].groupby("stage")["event"].agg(["min", "max"])
    if 2 * ((events["min"] == ENDS) & (events["max"] == STARTS)).sum() > len(events):
        return "both"
    return "start" if 2 * ((events["min"] != ENDS) & (events["max"] == STARTS)).sum() > len(events) else "end"


def _bounds(scope: Scope, lines: pd.DataFrame, marks: str) -> tuple[Array, Array]:
    """The lines at which executions start, and those at which they end."""
    attempt, is_named = lines["attempt"].to_numpy(), (lines["stage"] != "").to_numpy(bool)
    if marks == "both":
        scope.note("A stage lasts from the line that starts it to the line that ends it.")
        marked = lines[is_named & (lines["event"] != 0)].sort_values(["attempt", "stage"], kind="stable")
        after = marked.groupby(["attempt", "stage"])["event"].shift(-1)
        pairs = np.flatnonzero((marked["event"] == STARTS) & (after == ENDS))
        if unpaired := len(marked) - 2 * len(pairs):
            scope.note(f"{unpaired:,} lines start a stage that does not end, or the reverse, and were left out.")
        return marked.index.to_numpy()[pairs], marked.index.to_numpy()[pairs + 1]
    # Beside lines that say that a stage starts or ends, its others only report progress.
    is_marked = lines["event"] != 0
    has_marks = is_marked.groupby([lines["attempt"], lines["stage"]]).transform("any")
    is_named = is_named & (is_marked | ~has_marks).to_numpy()
    # A task's first or last line bounds a stage even if it names none.
    edges = np.diff(attempt, prepend=-1) if marks == "end" else np.diff(attempt, append=-1)
    rows = np.flatnonzero(is_named | (edges != 0))
    within = attempt[rows[1:]] == attempt[rows[:-1]]
    other = "start" if marks == "end" else "end"
    scope.note(
        f"Each checkpoint was taken for the {marks} of its stage, and the task's "
        f"{'previous' if marks == 'end' else 'next'} one for its {other}; --marks {other} says otherwise."
    )
    return rows[:-1][within], rows[1:][within]


def _mean_load(tasks: pd.DataFrame, own: Array, starts: Array, lengths: Array) -> Array:
    """The mean number of other tasks that run in each window. All times are in seconds."""
    first, last = tasks["first"].to_numpy(), tasks["last"].to_numpy()
    times = np.concatenate([first, last])
    order = np.argsort(times, kind="stable")
    running = np.cumsum(np.repeat([1, -1], len(tasks))[order])
    totals = np.append(0, np.cumsum(running[:-1] * np.diff(times[order])))
    before, after = (np.interp(at, times[order], totals) for at in (starts, starts + lengths))
    itself = np.clip(last[own] - starts, 0, lengths)
    return np.asarray(np.round((after - before - itself) / lengths, 4))


def _loads(lines: pd.DataFrame, frame: pd.DataFrame, resolution: float) -> dict[str, Array]:
    """Over the stage's usual length from its start. Its own length would make the load depend on what it explains."""
    origin, own = lines["time"].min(), frame["attempt"].to_numpy()
    tasks = ((lines["time"] - origin) / SECOND).groupby(lines["attempt"]).agg(first="min", last="max")
    starts = ((frame["start"] - origin) / SECOND).to_numpy()
    lengths = np.maximum(frame.groupby("stage")["duration"].transform("median").to_numpy(), max(resolution, 1e-3))
    loads = {"load": _mean_load(tasks, own, starts, lengths)}
    nodes = pd.factorize(lines.groupby("attempt")["node"].first(), sort=True)[0]
    if nodes.max() > 0:
        # Each node gets a stretch of time of its own, so that one pass serves them all.
        shifts = nodes * (tasks["last"].max() + lengths.max() + 1)
        loads["node_load"] = _mean_load(tasks.add(shifts, axis=0), own, starts + shifts[own], lengths)
    return loads


def _features(scope: Scope, checkpoints: Checkpoints, chosen: Sequence[str]) -> list[str]:
    logged = [name[1:] for name in checkpoints.frame if name.startswith(FEATURE) and checkpoints.frame[name].count()]
    if chosen:
        for name in (name for name in chosen if name not in (*logged, *LOADS)):
            raise HpcperfError(f"No task logs a number {name!r}. {nearest(name, [*logged, *LOADS])}")
        return list(dict.fromkeys(chosen))
    refused = sorted(name for name in logged if _NO_FEATURE.fullmatch(name) or checkpoints.units.get(name) == "s")
    if refused:
        scope.note(f"Not used as features, since they look like ids or times: {listing(refused)}. --feature names any.")
    return list(dict.fromkeys([*sorted(set(logged) - set(refused)), *LOADS]))


def executions_of(scope: Scope, checkpoints: Checkpoints, marks: str | None, features: Sequence[str]) -> Executions:
    lines = _paired(checkpoints.frame) if marks in (None, "both") else checkpoints.frame
    lines = lines.assign(attempt=_attempts(lines))
    marks = marks or _marks_of(lines)
    starts, ends = _bounds(scope, lines, marks)
    if not len(starts):
        raise HpcperfError("No task has two checkpoints that bound a stage. Check --task, --stage and --marks.")
    naming, time = starts if marks == "start" else ends, lines["time"].to_numpy()
    frame = lines.loc[naming, ["task", "attempt", "stage", "node"]].reset_index(drop=True)
    frame = frame.assign(start=time[starts], end=time[ends], duration=(time[ends] - time[starts]) / SECOND)
    offsets = frame["start"] - frame.groupby("attempt")["start"].transform("min")
    stages = offsets.groupby(frame["stage"]).median().sort_values(kind="stable").index.tolist()
    if len(stages) > _MOST_STAGES:
        raise HpcperfError(
            f"The tasks have {len(stages):,} different stages ({listing(stages, 3)}); the limit is {_MOST_STAGES:,}. "
            "Say where a stage's name is with --stage or --checkpoint."
        )
    resolution = min(int(np.gcd.reduce(time - time.min())), SECOND) / SECOND
    loads, units = _loads(lines, frame, resolution), {}
    for name in _features(scope, checkpoints, features):
        if FEATURE + name in lines:
            # What a stage's own lines say goes before what the task last said, and that before what it says later.
            logged = lines[FEATURE + name]
            known = logged.groupby(lines["attempt"]).ffill().groupby(lines["attempt"]).bfill().to_numpy()
            frame[FEATURE + name], units[name] = known[naming], checkpoints.units.get(name, "")
        elif name in loads:
            frame[FEATURE + name], units[name] = loads[name], "task"
    if again := lines["attempt"].nunique() - lines["task"].nunique():
        scope.note(f"Tasks began again {again:,} times, and each run counts by itself.")
    return Executions(
        frame.sort_values(["attempt", "start"], kind="stable", ignore_index=True), units, stages, resolution
    )
