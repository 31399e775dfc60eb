"""Bursts of templates that are otherwise rare."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from hpcperf.mining.anomalies.finding import MOST_FINDINGS, Finding
from hpcperf.mining.reporting import FALSE_ALARMS, figure
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.times import DAY, SECOND, Clock, format_duration
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.scope import Scope

_USUAL_STEP, _FEWEST_STEPS, _MOST_STEPS = 60 * SECOND, 60, 1 << 31
_FEWEST_LINES = 10
#: Outside its burst, a rare template has at most this share of the log's lines, or is in at most that of its steps.
_RARE_LINES, _RARE_STEPS = 0.01, 0.1
#: A template that has come in a bunch of at least a quarter the size on this many other occasions has a habit.
_HABIT = 4
#: The lines of a burst come this many times as fast as the template's others.
_LEAST_FACTOR = 10


def _counts(start: int, step: int, lines: ChunkLines) -> "pd.Series[int]":
    times = lines.values("time")
    cells = lines.coded("template").codes.astype(np.int64) * _MOST_STEPS + (times - start) // step
    return pd.Series(cells[times != MISSING]).value_counts()


def _episodes(cells: "pd.Series[int]", steps: int) -> pd.DataFrame:
    """Stretches in which a template is far above its mean rate, or which are all there is of it."""
    template, step = np.divmod(cells.index.to_numpy(), _MOST_STEPS)
    rows = pd.DataFrame({"template": template, "step": step, "lines": cells.to_numpy()})
    whole = rows.groupby("template")["lines"].agg(total="sum", active="size", typical="median")
    background = (whole["typical"] * whole["active"] / steps).reindex(template).to_numpy()
    raised = rows[rows["lines"] > background + 3 * np.sqrt(background)]
    begins = (raised["template"].diff() != 0) | (raised["step"].diff() > 2)
    episodes = raised.groupby(begins.cumsum()).agg(
        template=("template", "first"), first=("step", "min"), last=("step", "max"), lines=("lines", "sum"),
        busy=("step", "size"),
    )  # fmt: skip
    return episodes.join(whole, on="template")


def _scored(episodes: pd.DataFrame, steps: int, lines: int, tests: int) -> pd.DataFrame:
    ranked = episodes.sort_values("lines", ascending=False, kind="stable")
    habitual = ranked.groupby("template").nth(_HABIT).set_index("template")["lines"]
    found = ranked[
        (ranked["lines"] >= _FEWEST_LINES) & (ranked["lines"] > 4 * ranked["template"].map(habitual).fillna(0))
    ]
    length = found["last"] - found["first"] + 1
    others = found["total"] - found.groupby("template")["lines"].transform("sum")
    is_rare = (others <= _RARE_LINES * lines) | (found["active"] - found["busy"] <= _RARE_STEPS * steps)
    expected = (others + 1) * length / np.maximum(steps - length, 1)
    # Were the lines spread evenly over time, each would fall into the stretch with this chance.
    chance = special.bdtrc(found["lines"] - 1, found["lines"] + others, length / steps)
    score = np.log(np.maximum(chance, 1e-300)) / np.log(FALSE_ALARMS / tests)
    is_burst = is_rare & (score > 1) & (found["lines"] >= _LEAST_FACTOR * expected) & (length <= _RARE_STEPS * steps)
    return found.assign(score=score, others=others)[is_burst].sort_values("score", ascending=False, kind="stable")


def _unscheduled(found: pd.DataFrame, step: int, steps: int) -> pd.DataFrame:
    """Without what comes at the same time on every day. A short log has too few days for that to be a habit."""
    days = max(steps * step // DAY, 2)
    if days > _HABIT or 10 * step > DAY:
        return found
    episodes = found[["template", "first", "lines"]].reset_index(names="episode")
    pairs = episodes.merge(episodes, on="template", suffixes=("", "_other"))
    apart = ((pairs["first"] - pairs["first_other"]) * step + step) % DAY
    is_alike = (apart <= 2 * step) & (4 * pairs["lines_other"] >= pairs["lines"])
    return found[is_alike.groupby(pairs["episode"]).sum().reindex(found.index) < days]


def _extents(windows: Array, lines: ChunkLines) -> pd.DataFrame:
    """For each burst, given as its template, start and end: the count and times of its lines on each node."""
    templates, times, nodes = lines.coded("template").codes, lines.values("time"), lines.coded("node")
    pieces = []
    for burst, (template, start, end) in enumerate(windows):
        first, stop = np.searchsorted(times, [start, end])
        rows = first + np.flatnonzero(templates[first:stop] == template)
        pieces.append(pd.DataFrame({"burst": burst, "node": nodes.values[nodes.codes[rows]], "time": times[rows]}))
    return pd.concat(pieces).groupby(["burst", "node"])["time"].agg(lines="size", first="min", last="max")


def bursts(scope: Scope, step: int | None) -> tuple[list[Finding], str]:
    """The findings, and what was examined."""
    logs = scope.catalog.logs
    if not logs.extent:
        return [], ""
    table, (first, last) = LogTable(scope), logs.extent
    step = step or int(np.clip((last - first) // _FEWEST_STEPS // SECOND * SECOND, SECOND, _USUAL_STEP))
    start = first // step * step
    steps = (last - start) // step + 1
    if steps >= _MOST_STEPS:
        raise HpcperfError(f"--step {format_duration(step)} cuts the logs into too many steps. Give a longer one.")
    cells = pd.concat(table.map({"template"}, partial(_counts, start, step))).groupby(level=0).sum()
    texts, total = logs.templates.texts, int(cells.sum())
    found = _scored(_episodes(cells, steps), steps, total, len(texts) * steps)
    found = _unscheduled(found, step, steps).head(MOST_FINDINGS + 1)
    examined = f"{total:,} log lines of {len(texts):,} templates, in steps of {format_duration(step)}"
    if found.empty:
        return [], examined
    windows = np.column_stack([found["template"], start + found["first"] * step, start + (found["last"] + 1) * step])
    extents = pd.concat(table.map({"template"}, partial(_extents, windows)))
    extents = extents.groupby(level=[0, 1]).agg({"lines": "sum", "first": "min", "last": "max"})
    findings = []
    for burst, row in enumerate(found.itertuples()):
        own = extents.loc[burst].sort_values("lines", ascending=False, kind="stable")
        began, ended, text = int(own["first"].min()), int(own["last"].max()), texts[row.template]
        description = (
            f"{row.lines:,} lines {text!r} within {figure(max(ended - began, SECOND) / SECOND, 's')}, against "
            f"{row.others:,} outside its bursts in {figure((last - first) / SECOND, 's')}"
        )
        nodes = [node for node in own.index if node != NONE]
        times = (began, ended + 1) if logs.clock == Clock.UTC else (MISSING, MISSING)
        findings.append(Finding("burst", row.score, [text], description, nodes, *times, template=text))
    return findings, examined
