"""The causes of a run's waits, under the names that properties and findings use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcperf.diagnosis.language.tables import Sums
from hpcperf.diagnosis.language.vocabulary import CAUSE, STARTUP_WAIT, WAIT_STATES
from hpcperf.diagnosis.replay.causes import Suspect, trace_causes
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.diagnosis.roles import path_roles
from hpcperf.diagnosis.summary import coded, keys_of, master_of, wait_measures
from hpcperf.kernels.waits import EARLY_REDUCE
from hpcperf.model.messages import SEND
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND
from hpcperf.query.values import decode, select

#: A rank is a culprit if it causes at least this share of what the worst does.
_OF_WORST = 0.1
#: A rank is as late as a culprit if its extra time in the region is at least this share of the culprit's.
_AS_LATE = 0.8


@dataclass
class Cause:
    culprits: list[int]
    region: str
    phase: str
    first_wait: str
    #: Seconds by which the culprits are late, as the ranks that wait longest for them see it.
    delay: float
    #: Seconds into the run, on the clocks as stored, around its longest wait.
    window: tuple[float, float]


def _suspect(replay: Replay, summary: Sums) -> Suspect | None:
    is_hidden = decode(summary.columns["unchecked"]) > 0
    if replay.waiting.matched < replay.channels.total(SEND) / 2:
        is_hidden |= decode(summary.columns["transfer"]) > 0
    if not is_hidden.any():
        return None
    rows = pd.DataFrame({name: decode(summary.columns[name]) for name in ("rank", "region", "phase", "path", "useful")})
    work = rows.groupby(["region", "rank"])["useful"].sum().unstack(fill_value=0)
    excess = work.sub(work.quantile(0.5, axis=1, interpolation="lower"), axis=0).stack()
    region, rank = excess.idxmax()
    largest = rows.loc[rows.loc[(rows["region"] == region) & (rows["rank"] == rank), "useful"].nlargest(1).index]
    if largest.empty:
        return None
    values = replay.run.context_values
    is_there = (values("path") == largest["path"].item()) & (values("phase") == largest["phase"].item())
    return Suspect(
        int(np.searchsorted(replay.layout.ranks, rank)), int(np.argmax(is_there)), excess.max() * SECOND,
        np.isin(values("region"), rows["region"][is_hidden].unique()),
    )  # fmt: skip


class Blame:
    def __init__(self, replay: Replay, summary: Sums) -> None:
        self._replay, self._summary = replay, summary
        found = trace_causes(replay, _suspect(replay, summary))
        is_culprit = found.delays["cost"] >= _OF_WORST * found.delays.groupby("cause")["cost"].transform("max")
        self._delays, self._symptoms = found.delays[is_culprit], found.symptoms
        cells, master = found.symptoms, master_of(replay)
        worst = found.delays.sort_values("cost", kind="stable").groupby("cause").last()
        self._worst = worst = worst.assign(rank=replay.layout.ranks[worst["rank"].to_numpy()])
        first_wait = np.array([*WAIT_STATES, STARTUP_WAIT], object)[worst["kind"].to_numpy()]
        roles = np.where(worst["rank"] == master, "master", "worker" if master is not None else "peer")
        columns = keys_of(replay.run, cells["location"], cells["context"], master) | wait_measures(replay, cells)
        columns |= {CAUSE: cells["cause"], "first_wait": select(coded(first_wait), cells["cause"])}
        columns["culprit_role"] = select(coded(roles), cells["cause"])
        is_in_mpi = path_roles(replay.run.context_values("path")[worst["context"].to_numpy()])["mpi"]
        columns["delay_in"] = select(coded(np.where(is_in_mpi, "mpi", "work")), cells["cause"])
        culprits = self._delays.groupby("cause").size().to_numpy()
        columns["culprit_share"] = (culprits / len(replay.layout.ranks))[cells["cause"]]
        #: The waits, by cause and by where they are.
        self.sums = Sums(len(cells["cause"]), columns, dict(summary.lacks))

    def cause(self, number: int) -> Cause:
        replay, worst = self._replay, self._worst.loc[number]
        delays = self._delays[self._delays["cause"] == number]
        region, phase = (str(replay.run.context_values(key)[int(worst["context"])]) for key in ("region", "phase"))
        culprits, delay = replay.layout.ranks[delays["rank"].to_numpy()].tolist(), delays["delay"].sum() / SECOND
        if worst["kind"] >= EARLY_REDUCE:
            culprits = sorted({*culprits, *self._as_late(number, int(worst["rank"]), region, delay)})
        window = self._window(number, delays["rank"].to_numpy())
        return Cause(culprits, region, phase, (*WAIT_STATES, STARTUP_WAIT)[int(worst["kind"])], delay, window)

    def _as_late(self, number: int, culprit: int, region: str, delay: float) -> list[int]:
        """A collective waits for the last rank alone, but would wait nearly as long for others that are as slow.

        Time by which a rank is late for something else does not count.
        """
        columns, ranks = self._summary.columns, self._replay.layout.ranks
        spent = np.where(decode(columns["region"]) == region, decode(columns["useful"]), 0)
        by_rank = pd.Series(spent).groupby(decode(columns["rank"])).sum().reindex(ranks, fill_value=0)
        regions = self._replay.run.context_values("region")[self._delays["context"].to_numpy()]
        elsewhere = self._delays[(regions == region) & (self._delays["cause"] != number)]
        by_rank -= np.bincount(elsewhere["rank"], elsewhere["delay"], len(ranks)) / SECOND
        extra = by_rank - by_rank.min()
        is_late = (extra >= _AS_LATE * extra[culprit]) & (extra[culprit] >= delay / 2)
        return [int(rank) for rank in extra.index[is_late]]

    def _window(self, number: int, culprits: Array) -> tuple[float, float]:
        cells, replay = self._symptoms, self._replay
        rows = np.flatnonzero(cells["cause"] == number)
        row = rows[np.argmax(cells["end"][rows] - cells["start"][rows])]
        waiter = np.searchsorted(replay.layout.ranks, replay.run.location_values["rank"][cells["location"][row]])
        ranks, start, end = np.append(culprits, waiter), cells["start"][row], cells["end"][row]
        first = replay.clocks.as_stored(ranks, np.full(len(ranks), start - (end - start))).min()
        last = replay.clocks.as_stored(ranks, np.full(len(ranks), end + (end - start) // 2)).max()
        return max(int(first) - replay.run.start, 0) / SECOND, (
            min(int(last), replay.run.end) - replay.run.start
        ) / SECOND
