"""A store's runs, jobs and steps as tables of a row for each, with its settings, its time and its energy."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hpcperf.analysis.compare_sides import rank_count
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.query.answer import answer
from hpcperf.query.meters import is_meter
from hpcperf.query.syntax import Call, Name, Output, Query
from hpcperf.store.catalog import Catalog
from hpcperf.store.records import Records

SHAPES = ("runs", "jobs", "steps")
#: Slurm's own steps, which last as long as the job whatever it runs.
_WRAPPERS = ("batch", "extern", "interactive")
_LEAST_COVERAGE = 0.9


def holds(catalog: Catalog, shape: str) -> bool:
    return bool(catalog.runs if shape == "runs" else _records(catalog, shape).parts)


def column_names(catalog: Catalog, shape: str) -> set[str]:
    if shape == "runs":
        return {"run", "ranks", "nodes", *(key for run in catalog.runs.values() for key in run.metadata)}
    return {"file", "folder", *_records(catalog, shape).names, *catalog.jobs.names}


def table_of(catalog: Catalog, shape: str, meter: str | None, notes: list[str]) -> pd.DataFrame:
    if shape == "runs":
        return _runs(catalog, meter, notes)
    frame = _listed(catalog, shape, meter, notes)
    if shape == "steps":
        frame = frame[~frame["step"].isin(_WRAPPERS)]
        frame = _with_columns_of_jobs(frame, _listed(catalog, "jobs", meter, [])) if catalog.jobs.parts else frame
    elif any(map(is_meter, catalog.series)):
        frame = _made_whole(frame, _by_key(catalog, "job", "coverage", "energy", meter, []), "job", notes)
    is_unfinished = frame["state"].notna() & (frame["state"] != "COMPLETED")
    if is_unfinished.any():
        notes.append(f"Left out: {shape} that did not complete ({is_unfinished.sum():,}).")
    return frame[~is_unfinished].reset_index(drop=True)


def _records(catalog: Catalog, shape: str) -> Records:
    return catalog.jobs if shape == "jobs" else catalog.steps


def _titled(result: Result) -> pd.DataFrame:
    units = {name: unit for name, unit in result.units.items() if unit not in ("", "count")}
    return result.to_pandas().rename(columns={name: f"{name}[{unit}]" for name, unit in units.items()})


def _listed(catalog: Catalog, shape: str, meter: str | None, notes: list[str]) -> pd.DataFrame:
    result = answer(catalog, Query((Output(Name("*")),), shape), meter)
    notes += [note for note in result.notes if re.search("energy|meter|estimated", note.split(" (")[0], re.IGNORECASE)]
    frame, records = _titled(result), _records(catalog, shape)
    paths = [Path(name) for name in records.sources()]
    keys = ["job", "step"] if shape == "steps" else ["job"]
    origins = pd.DataFrame({key: records.labels(key)[records.values(key)] for key in keys})
    origins = origins.assign(file=[path.name for path in paths], folder=[path.parent.name for path in paths])
    frame = frame.astype(dict.fromkeys(keys, str))
    return frame.merge(origins.astype(str).drop_duplicates(keys), how="left", on=keys, suffixes=("", ".origin"))


def _with_columns_of_jobs(steps: pd.DataFrame, jobs: pd.DataFrame) -> pd.DataFrame:
    """A step has no user or partition of its own. Its job's amounts are not its own, so only text is taken."""
    jobs = jobs.drop_duplicates("job", keep="last").set_index("job")
    lacking = [
        name
        for name in jobs.select_dtypes(exclude=["number", "datetime", "datetimetz"])
        if name != "state" and (name not in steps or steps[name].isna().all())
    ]
    return steps.assign(**{name: steps["job"].map(jobs[name]) for name in lacking})


def _by_key(catalog: Catalog, key: str, function: str, measure: str, meter: str | None, notes: list[str]) -> pd.Series:
    result = answer(catalog, Query((Output(Call(function, (Name(measure),)), "value"),), group_by=(Name(key),)), meter)
    notes += result.notes
    return result.to_pandas().astype({key: str}).groupby(key)["value"].min().astype(float)


def _runs(catalog: Catalog, meter: str | None, notes: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(
        {"ranks": rank_count(run), "nodes": len(run.nodes) or None} | run.metadata | {"run": name}
        for name, run in catalog.runs.items()
    )
    if any(run.clock for run in catalog.runs.values()):
        frame["elapsed[s]"] = frame["run"].map(_by_key(catalog, "run", "sum", "elapsed", None, notes))
    if any(map(is_meter, catalog.series)):
        frame["energy[J]"] = frame["run"].map(_by_key(catalog, "run", "sum", "energy", meter, notes))
        frame = _made_whole(frame, _by_key(catalog, "run", "coverage", "energy", meter, []), "run", notes)
    elif meter:
        raise HpcperfError(f"--meter: {catalog.root} has no meter.")
    return frame


def _made_whole(frame: pd.DataFrame, coverage: pd.Series, key: str, notes: list[str]) -> pd.DataFrame:
    """A run that its meter missed in part would seem to have saved that part."""
    covered = frame[key].map(coverage).astype(float).where(lambda share: share > 0, 1.0)
    is_partial, is_poor = covered < 1 - 1e-9, covered < _LEAST_COVERAGE
    if (count := int((is_partial & ~is_poor).sum())) > 0:
        notes.append(
            f"Time that no meter covers was counted at the mean power of the rest, in {count:,} of the {key}s."
        )
    if is_poor.any():
        notes.append(
            f"The meters cover under {_LEAST_COVERAGE:.0%} of {is_poor.sum():,} of the {key}s, which have no energy."
        )
    energy = frame["energy[J]"].astype(float)
    return frame.assign(**{"energy[J]": np.where(is_poor, np.nan, energy / covered.where(is_partial, 1.0))})
