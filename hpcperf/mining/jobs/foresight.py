"""What was known of a job when it was submitted. Its run time, usage and exit code would give away the outcome."""

import re

import numpy as np
import pandas as pd

from hpcperf.kernels.groups import group_rows
from hpcperf.mining.jobs.features import Jobs
from hpcperf.model.shapes import Array
from hpcperf.model.times import DAY, SECOND

#: A history's failure rate starts as that of this many jobs with an even chance.
_PRIOR_JOBS = 2
_RECENT = 10
_MOST_CATEGORIES = 12
#: The text columns that may state the memory that a job asked for.
_MEMORY_REQUESTS = {"ReqMem": r"^([\d.]+)([KMGT]?)", "category": r"(?:mem_free|h_vmem|h_rss|mem)=([\d.]+)([KMGT]?)"}


def _history(groups: Array, ends: Array, failed: Array, asked: Array, moments: Array) -> dict[str, Array]:
    """Of the jobs of the same group that had ended before a moment. Times are in seconds from 0."""
    span = int(max(ends.max(), moments.max())) + 2
    # The outcome is the last bit, so that the order of jobs that end together does not depend on that of the files.
    ordered = np.sort((groups.astype(np.int64) * span + ends) * 2 + failed)
    failures = np.append(0, np.cumsum(ordered & 1, dtype=np.int32))
    first, stop = (np.searchsorted(ordered, (asked.astype(np.int64) * span + at) * 2) for at in (0, moments))
    recent = np.maximum(stop - _RECENT, first)
    return {
        "earlier jobs": np.log1p(stop - first),
        "failure rate": (failures[stop] - failures[first] + _PRIOR_JOBS / 2) / (stop - first + _PRIOR_JOBS),
        "recent failure rate": (failures[stop] - failures[recent] + _PRIOR_JOBS / 2) / (stop - recent + _PRIOR_JOBS),
    }


def _requested_memory(jobs: Jobs, rows: Array) -> Array:
    for name in (name for name in _MEMORY_REQUESTS if name in jobs.records.texts):
        codes, labels = jobs.texts(name)
        codes, used = pd.factorize(codes[rows])
        found = [re.search(_MEMORY_REQUESTS[name], text, re.IGNORECASE) for text in labels.take(used).to_pylist()]
        sizes = [
            pd.to_numeric(match[1], "coerce") * 1024 ** "_KMGT".index(match[2].upper() or "_") if match else np.nan
            for match in found
        ]
        return np.asarray(np.array(sizes, float)[codes])
    return jobs.numbers("Resource_List.mem")[rows]


def _requested(jobs: Jobs, rows: Array, *names: str) -> Array:
    """The first of some columns that the log has."""
    return jobs.numbers(next((name for name in names if name in jobs.records.names), names[0]))[rows]


def known_at_submission(
    jobs: Jobs, rows: Array, trained: int, submits: Array, ends: Array, judged: Array, failed: Array
) -> pd.DataFrame:
    """A row for each of `rows`, whose first `trained` alone choose the categories. The history is of `judged` jobs."""
    requests = {
        "cpus": _requested(jobs, rows, "ReqCPUS", "cpus"),
        "nodes": _requested(jobs, rows, "ReqNodes", "nodes"),
        "gpus": _requested(jobs, rows, "gpus"),
        "time limit": _requested(jobs, rows, "timelimit"),
        "memory requested": _requested_memory(jobs, rows),
    }
    columns = {name: np.log1p(np.maximum(values, 0)) for name, values in requests.items()}
    days = submits[rows] / DAY
    columns |= {"time of day (sine)": np.sin(2 * np.pi * days), "time of day (cosine)": np.cos(2 * np.pi * days)}
    columns["weekend"] = ((days + 3) % 7 >= 5).astype(float)  # 1970 began on a Thursday
    origin = min(submits[judged].min(), ends[judged].min())
    ended, moments = (ends[judged] - origin) // SECOND, (submits[rows] - origin) // SECOND
    users = jobs.texts("user")[0]
    owners = {"user's": users}
    if "name" in jobs.records.texts:
        owners["job name's"] = group_rows([users, jobs.names_without_numbers()], len(jobs))[0]
    for owner, groups in owners.items():
        history = _history(groups[judged], ended, failed[judged], groups[rows], moments)
        columns |= {f"{owner} {name}": values for name, values in history.items()}
    for name in (name for name in ("user", "account", "partition") if name in jobs.records.texts):
        codes, labels = jobs.texts(name)
        texts = labels.take(codes[rows]).to_pandas()
        common = texts[:trained].value_counts().sort_index().nlargest(_MOST_CATEGORIES).index
        columns |= {f"{name} {text}": (texts == text).to_numpy(float) for text in common}
    return pd.DataFrame(columns)
