"""The hours and the energy that went to failed jobs, by user and cause."""

import numpy as np
import pandas as pd

from hpcperf.mining.jobs.features import FAILURES, Jobs
from hpcperf.model.result import Result

_UNITS = {"jobs": "count", "node_hours": "node*h", "cpu_hours": "cpu*h", "energy": "J"}
_AMOUNTS = ["node_hours", "cpu_hours", "energy"]
#: A shell reports a signal as 128 plus its number.
_EXITS = {126: "not executable", 127: "command not found", 134: "aborted", 137: "killed", 139: "segmentation fault"}


def _cause(state: str, code: float) -> str:
    if state != "FAILED" or not code > 0:
        return state
    return f"FAILED: exit {code:.0f}" + (f" ({_EXITS[int(code)]})" if code in _EXITS else "")


def failure_costs(jobs: Jobs) -> Result:
    failed, hours = jobs.has_state(FAILURES), jobs.numbers("elapsed") / 3600
    columns = {name: jobs.categories(name)[failed] for name in ("user", "state")}
    columns["code"], totals = jobs.numbers("exit_code")[failed], {}
    for name, count in (("node_hours", "nodes"), ("cpu_hours", "cpus"), ("energy", None)):
        amounts = jobs.numbers(count) * hours if count else jobs.energy()
        columns[name], totals[name] = amounts[failed], np.nansum(amounts)
    rows = pd.DataFrame(columns).assign(jobs=1)
    table = rows.groupby(["user", "state", "code"], observed=True, dropna=False).sum(min_count=1).reset_index()
    table["cause"] = [_cause(state, code) for state, code in zip(table["state"], table["code"], strict=True)]
    table = table.astype({"user": object}).groupby(["user", "cause"])[["jobs", *_AMOUNTS]].sum(min_count=1)
    table = table.sort_values(_AMOUNTS[:2], ascending=False, kind="stable").reset_index()
    nouns = {"node_hours": "node-hours", "cpu_hours": "CPU-hours", "energy": "J"}
    costs = [
        f"{table[name].sum():,.{0 if table[name].sum() >= 100 else 2}f} {nouns[name]} ({table[name].sum() / total:.1%})"
        for name, total in totals.items()
        if total and table[name].notna().any()
    ]
    notes = [f"{len(rows):,} of {len(jobs):,} jobs failed" + (f", and took {', '.join(costs)}." if costs else ".")]
    for name in (name for name in _AMOUNTS if 0 < rows[name].count() < len(rows)):
        notes.append(f"{rows[name].isna().sum():,} failed jobs have no {name}, and are left out of its sums.")
    return Result(table, _UNITS, notes, ["user", "cause"])
