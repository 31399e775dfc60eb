"""Runs, meters and MPI traces whose clocks are wrong by known amounts."""

from dataclasses import dataclass

import numpy as np
import otf2
import pandas as pd
from trace_writers import otf2_archive

T0, SECOND = 1_772_000_000 * 10**9, 10**9
IDLE, WATTS = 80.0, np.array([120.0, 70.0, 40.0, 15.0])
NAMES = np.array(["solve", "halo", "reduce", "write"])


@dataclass
class Program:
    """One rank's phases: `edges` in seconds from its start, and an index into NAMES between each two."""

    edges: np.ndarray
    phases: np.ndarray

    @classmethod
    def random(cls, seed, seconds, typical):
        random = np.random.default_rng(seed)
        count = int(2 * seconds / typical) + 8
        phases = np.cumsum(random.integers(1, 4, count)) % 4
        return cls._cut(typical * random.uniform(0.2, 1.8, count), phases, seconds)

    @classmethod
    def periodic(cls, seconds, lengths):
        count = int(seconds / sum(lengths)) + 1
        return cls._cut(np.tile(lengths, count), np.tile(np.arange(len(lengths)), count), seconds)

    @classmethod
    def _cut(cls, lengths, phases, seconds):
        edges = np.round(np.append(0, np.cumsum(lengths)), 6)
        edges = np.append(edges[edges < seconds], seconds)
        return cls(edges, phases[: len(edges) - 1])

    def power(self, time):
        inside = (time >= 0) & (time < self.edges[-1])
        return (
            IDLE
            + inside
            * WATTS[self.phases[np.clip(np.searchsorted(self.edges, time, "right") - 1, 0, len(self.phases) - 1)]]
        )

    def energy(self, time):
        return IDLE * time + np.interp(
            time, self.edges, np.append(0, np.cumsum(np.diff(self.edges) * WATTS[self.phases]))
        )

    def joules(self):
        drawn = np.bincount(self.phases, np.diff(self.edges) * (IDLE + WATTS[self.phases]), 4)
        return dict(zip(NAMES.tolist(), drawn.tolist(), strict=True))

    def table(self, start=0.0, node="n1"):
        """For `--format intervals`; with no `start`, on a clock of its own."""
        if start is None:
            times = {"start [s]": self.edges[:-1], "end [s]": self.edges[1:]}
        else:
            times = {"start": stamps(start + self.edges[:-1]), "end": stamps(start + self.edges[1:])}
        return pd.DataFrame(times | {"rank": 0, "node": node, "region": NAMES[self.phases]})

    def readings(self, kind, seed, step=1.0, noise=3.0, margin=30.0):
        """The true times and values of a meter that also covers a margin on each side."""
        random = np.random.default_rng([seed, 1])
        time = np.arange(-margin, self.edges[-1] + margin, step) + random.uniform(0, step)
        errors = random.normal(0, noise, len(time))
        if kind == "instant":
            return time, self.power(time) + errors
        means = (self.energy(time) - self.energy(time - step)) / step + errors
        return time, means if kind == "mean" else 1e6 + np.cumsum(means * step)


def stamps(seconds):
    return pd.to_datetime(T0 + np.round(np.asarray(seconds) * 1e6).astype(np.int64) * 1000, utc=True)


def meter_table(time, values, kind, node="n1"):
    return pd.DataFrame(
        {"time": stamps(time), "node": node, "energy [J]" if kind == "counter" else "power [W]": values}
    )


def write_mpi_trace(folder, seed, ahead, rounds=30, drift=None, patterns=("ring", "allreduce"), bent=0.0):
    """Each round, ranks compute for about 10 ms and then communicate. Gives the path and the messages' true times.

    Rank r's clock is `ahead[r]` seconds ahead and gains `drift[r]` each second; rank 1's also has a bend of `bent`.
    """
    random, ranks = np.random.default_rng(seed), len(ahead)
    drift = np.zeros(ranks) if drift is None else drift
    now, messages = np.full(ranks, 1000.0), []
    with otf2_archive(folder, ranks) as archive:
        group = archive.defined.group("world", otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI, members=range(ranks))
        world = archive.defined.comm("world", group=group)

        def read(rank, time):
            bend = bent * np.sin((time - 1000) / (rounds * 0.012) * 2 * np.pi) * (rank == 1)
            return round((time + ahead[rank] + drift[rank] * (time - 1000) + bend) * SECOND)

        def call(rank, name, end, record=None, at=None):
            out, region = archive.on(archive.mains[rank]), archive.region(name)
            out.enter(read(rank, now[rank]), region)
            if record:
                getattr(out, record[0])(read(rank, at), *record[1:])
            out.leave(read(rank, end), region)
            now[rank] = end

        for number in range(rounds):
            for rank in range(ranks):
                call(rank, "work", now[rank] + random.uniform(0.008, 0.012))
            for step in [1] * ("ring" in patterns) + [-1] * ("back" in patterns):
                sent = now + 1e-7
                for rank in range(ranks):
                    record = "mpi_send", (rank + step) % ranks, world, number % 3, 8
                    call(rank, "MPI_Send", now[rank] + 2e-6, record, sent[rank])
                for rank in range(ranks):
                    sender = (rank - step) % ranks
                    arrived = max(now[rank], sent[sender] + 5e-6) + random.exponential(3e-6)
                    call(rank, "MPI_Recv", arrived + 1e-7, ("mpi_recv", sender, world, number % 3, 8), arrived)
                    messages.append((sender, rank, sent[sender], arrived))
            if "allreduce" in patterns:
                done = now.max() + 1e-5 + random.exponential(5e-6, ranks)
                for rank in range(ranks):
                    record = "mpi_collective_end", otf2.CollectiveOp.ALLREDUCE, world, 2**32 - 1, 8, 8
                    call(rank, "MPI_Allreduce", done[rank] + 1e-7, record, done[rank])
    return folder / "traces.otf2", messages
