"""Which job and step each of sacct's rows is, even where a narrow column or a spreadsheet has damaged its id."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers.lines import first_at
from hpcperf.readers.schedulers.sacct_fields import ROW_ID
from hpcperf.readers.schedulers.sacct_fixed import CUT
from hpcperf.readers.schedulers.values import is_one_of
from hpcperf.readers.tables.cells import Cells, extract, matches, to_numpy

#: States after which the same job has another row.
_RUNS_AGAIN = ["REQUEUED", "RESIZING", "PREEMPTED", "NODE_FAIL"]
_NAMED_STEPS = ["batch", "extern", "interactive"]
_OF_JOBS_ONLY = ("User", "UID", "Group", "Partition", "Timelimit", "QOS")
_OF_STEPS_ONLY = ("NTasks", "MaxRSS")


class Ids(NamedTuple):
    job: Cells  # empty where the row has no id
    step: Cells
    are_steps: Array
    #: For a step, the row of its job; else, or if the dump lacks that row, -1.
    parents: Array


def id_column(cells: dict[str, Cells]) -> Cells:
    return cells["JobID"] if "JobID" in cells else cells["JobIDRaw"]


def _filled(cells: dict[str, Cells], names: tuple[str, ...]) -> Array | None:
    present = [to_numpy(pc.not_equal(cells[name], "")) for name in names if name in cells]
    return np.any(present, axis=0) if present else None


def _look_like_steps(cells: dict[str, Cells], otherwise: Array) -> Array:
    """By the fields that only jobs or only steps have, if the dump has any."""
    of_jobs, of_steps = _filled(cells, _OF_JOBS_ONLY), _filled(cells, _OF_STEPS_ONLY)
    return ~of_jobs if of_jobs is not None else otherwise if of_steps is None else of_steps


def _latest(rows: Array) -> Array:
    """For each row, the last of `rows` that is not below it, or -1."""
    return np.maximum.accumulate(np.where(rows, np.arange(len(rows)), -1))


def read_ids(part: Part, cells: dict[str, Cells], lines: Array, from_spreadsheet: bool) -> Ids:
    written = id_column(cells)
    cut = to_numpy(pc.ends_with(written, CUT))
    if cut.any():
        job, step = _mend_cut(part, cells, lines, cut)
    else:
        job, step = extract(written, f"^{ROW_ID}$")[1].values()
    if from_spreadsheet:
        step = _restore_zeros(part, cells, lines, job, step)
    are_steps = to_numpy(pc.not_equal(step, ""))
    parents = _latest(~are_steps & to_numpy(pc.not_equal(job, "")))
    is_child = are_steps & (parents >= 0) & to_numpy(pc.equal(job, job.take(np.maximum(parents, 0))))
    return Ids(job, step, are_steps, np.where(is_child, parents, -1))


def number_earlier_runs(ids: Ids, states: Cells) -> Array | None:
    """For a dump with no stamp to tell them apart: 1, 2, ... for the runs of a job before its last, and their steps."""
    earlier = is_one_of(states, _RUNS_AGAIN) & ~ids.are_steps
    if not earlier.any():
        return None
    runs: Counter[str] = Counter()
    numbers = np.full(len(earlier), MISSING)
    for row, job in zip(np.flatnonzero(earlier), ids.job.filter(earlier).to_pylist(), strict=True):
        runs[job] += 1
        numbers[row] = runs[job]
    return np.where(ids.parents >= 0, numbers[ids.parents], numbers)


def _mend_cut(part: Part, cells: dict[str, Cells], lines: Array, cut: Array) -> tuple[Cells, Cells]:
    """An id that cannot be completed gains its line's number, since two rows with one id would count as one."""
    written = id_column(cells)
    jobs, steps = (column.to_pylist() for column in extract(written, f"^{ROW_ID}$")[1].values())
    names: Cells = cells.get("JobName", written)
    is_step = _look_like_steps(cells, otherwise=is_one_of(names, _NAMED_STEPS))
    unmended = []
    for row in np.flatnonzero(cut).tolist():
        job, dot, step = written[row].as_py().removesuffix(CUT).partition(".")
        if not job[:1].isdigit():
            continue
        name = names[row].as_py().removesuffix(CUT)
        named = [full for full in _NAMED_STEPS if (step or name) and full.startswith(step or name)]
        follows_job = row > 0 and jobs[row - 1].startswith(job)
        if dot or (follows_job and (is_step[row])):
            jobs[row] = job if dot else jobs[row - 1]
            is_named = bool(named) and bool(step or len(name) > 4)
            steps[row] = named[0] if is_named else f"{step}+#{lines[row]}"
            unmended += [lines[row]] * (not is_named)
        else:
            jobs[row] = f"{job}+#{lines[row]}"
            unmended.append(lines[row])
    text = "An id is cut off, so its row counts again if another dump holds it too; widen the column, as in JobID%30"
    part.note("assumed", text, len(unmended), first_at(part, unmended))
    return pa.array(jobs, pa.string()), pa.array(steps, pa.string())


def _restore_zeros(part: Part, cells: dict[str, Cells], lines: Array, job: Cells, step: Cells) -> Cells:
    """A spreadsheet takes ids for numbers, and so writes the steps 12.0 and 12.10 as 12 and 12.1."""
    follows = np.r_[False, to_numpy(pc.equal(job[1:], job[:-1]))] & to_numpy(pc.not_equal(job, ""))
    may_run_again = matches(cells.get("State", job), f"^({'|'.join(_RUNS_AGAIN)})")
    like_steps = _look_like_steps(cells, otherwise=~may_run_again[_latest(~follows)])
    zeros = follows & like_steps & to_numpy(pc.equal(step, ""))
    steps = pc.if_else(zeros, "0", step).to_pylist()
    mended = zeros.copy()
    for row in np.flatnonzero(follows & matches(step, r"^\d{1,9}$")).tolist():
        expected = str(int(steps[row - 1]) + 1) if steps[row - 1].isdigit() else ""
        if steps[row] != expected and steps[row] == expected.rstrip("0"):
            steps[row], mended[row] = expected, True
    text = "A step's id had lost its last zeros, as in a spreadsheet, and was restored from its place under its job"
    part.note("repaired", text, int(mended.sum()), first_at(part, lines[mended]))
    return pa.array(steps, pa.string())
