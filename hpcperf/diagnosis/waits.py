"""How long each rank waits in each phase, for those who plan around that slack."""

import numpy as np
import pandas as pd

from hpcperf.diagnosis.language.vocabulary import STARTUP_WAIT
from hpcperf.diagnosis.subject import Options, examine
from hpcperf.model.activity import COMMUNICATION, SYNCHRONIZATION
from hpcperf.query.values import decode
from hpcperf.store.catalog import Catalog


def waits_by_phase(catalog: Catalog, run: str) -> tuple[pd.DataFrame, list[str]]:
    """The main threads' `duration`, `wait`, `waits` and `in_mpi` by `rank` and `phase`, and notes on the waits.

    `wait` holds all wait states and the wait at start-up, and is NaN where the run has no message records.
    """
    with examine(catalog, run, Options(with_energy=False)) as subject:
        sums = subject.sums
    rows = pd.DataFrame({name: decode(column) for name, column in sums.columns.items()})
    rows = rows[(rows["span"] > 0) & (rows["duration"] > 0)]
    rows = rows.assign(in_mpi=rows["duration"].where(rows["activity"].isin([COMMUNICATION, SYNCHRONIZATION]), 0.0))
    is_known = "wait" not in sums.lacks
    rows = rows.assign(wait=rows["wait"] + rows[STARTUP_WAIT], waits=rows["waits"] if is_known else 0)
    frame = rows.groupby(["rank", "phase"], as_index=False)[["duration", "wait", "waits", "in_mpi"]].sum()
    frame["wait"] = np.minimum(frame["wait"], frame["duration"]) if is_known else np.nan
    unknown = [] if is_known else [f"Waits were not checked, since {sums.lacks['wait']}."]
    return frame, [*unknown, *subject.notes]
