"""Programs whose phases are shorter than their meter's step, with each span's true joules known by construction.

A span's joules are its own draw plus its rank's equal share of the node's idle draw.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import hpcperf

SECOND = 10**9
START = 1_772_000_000 * SECOND
#: Each phase's mean seconds and watts. `write` comes in every 25th iteration.
PHASES = {"solve": (0.18, 62.0), "halo": (0.053, 33.0), "reduce": (0.032, 21.0), "write": (0.62, 9.0)}
MARGIN = 30


@dataclass
class World:
    #: start, end, rank, node, thread, region and iteration; `watts` is the own draw.
    spans: pd.DataFrame
    idle: dict[str, float]

    def trace(self):
        return self.spans.drop(columns="watts").astype({"start": "datetime64[ns]", "end": "datetime64[ns]"})

    def truth(self, *keys):
        """For ranks of one thread that is always in a region."""
        spans = self.spans
        ranks = spans.groupby("node")["rank"].transform("nunique")
        joules = (spans.watts + spans.node.map(self.idle) / ranks) * (spans.end - spans.start) / SECOND
        return joules.groupby([spans[key] for key in keys]).sum().to_dict()

    def energy_until(self, node, times):
        total = self.idle[node] * (times - times[0]) / SECOND
        for _, spans in self.spans[self.spans.node == node].groupby(["rank", "thread"]):
            joules = np.cumsum(spans.watts * (spans.end - spans.start) / SECOND).to_numpy()
            edges = np.column_stack([spans.start, spans.end]).ravel() - START
            total = total + np.interp(
                times - START, edges, np.column_stack([np.append(0, joules[:-1]), joules]).ravel()
            )
        return total

    def power_at(self, node, times):
        total = np.full(len(times), self.idle[node])
        for _, spans in self.spans[self.spans.node == node].groupby(["rank", "thread"]):
            row = np.searchsorted(spans.start, times, "right") - 1
            total += np.where((row >= 0) & (times < spans.end.to_numpy()[row]), spans.watts.to_numpy()[row], 0)
        return total

    def meter(self, random, kind="counter", noise=1.5, memory=0.0, ahead=0.0, lag=0.0):
        """Readings each second, `lag` seconds after whole ones. `memory` is the noise's autocorrelation."""
        seconds = np.arange(-MARGIN, (self.spans.end.max() - START) // SECOND + MARGIN + 1)
        times = START + seconds * SECOND + round(lag * SECOND)
        frames = []
        for node in self.idle:
            errors = random.normal(0, noise, len(times))
            for at in range(1, len(errors)) if memory else ():
                errors[at] = memory * errors[at - 1] + np.sqrt(1 - memory**2) * errors[at]
            means = np.diff(self.energy_until(node, np.concatenate([times[:1] - SECOND, times, times[-1:] + SECOND])))
            watts = {"instant": self.power_at(node, times), "mean_next": means[1:]}.get(kind, means[:-1]) + errors
            values = 5e5 + np.cumsum(watts) if kind == "counter" else watts
            name = "energy (J)" if kind == "counter" else "power (W)"
            frames.append(pd.DataFrame({"time": times + round(ahead * SECOND), "node": node, name: values}))
        return pd.concat(frames, ignore_index=True)


def timeline(random, seconds, phases=PHASES, jitter=0.35):
    """One location's spans, which fill the time. The first phase's length also drifts, as a solver's does."""
    names = list(phases)
    lengths, watts = (np.array(column) for column in zip(*phases.values(), strict=True))
    iterations = int(4 * seconds / lengths[[name != "write" for name in names]].sum()) + 2
    iteration, phase = np.divmod(np.arange(iterations * len(names)), len(names))
    kept = (np.array(names)[phase] != "write") | (iteration % 25 == 24)
    iteration, phase = iteration[kept], phase[kept]
    drift = np.where(phase == 0, 1 + 1.4 * jitter * np.sin(iteration / 40), 1)
    ends = np.cumsum(np.rint(lengths[phase] * drift * random.lognormal(0, jitter, len(phase)) * 1e6).astype(int) * 1000)
    starts = np.append(0, ends[:-1])
    last = round(seconds * SECOND)
    columns = {"start": START + starts, "end": START + np.minimum(ends, last), "region": np.array(names)[phase]}
    return pd.DataFrame(columns | {"iteration": iteration, "watts": watts[phase]})[starts < last]


def make_world(random, seconds=300, nodes=2, ranks=2, in_step=False, **options):
    """`ranks` to a node. With `in_step`, they all follow one timeline, as ranks that wait for each other do."""
    first = timeline(random, seconds, **options)
    lines = [
        (first if in_step or not rank else timeline(random, seconds, **options)).assign(
            rank=rank, node=f"cn{rank // ranks}", thread=0
        )
        for rank in range(nodes * ranks)
    ]
    return World(pd.concat(lines, ignore_index=True), {f"cn{node}": random.uniform(70, 90) for node in range(nodes)})


def load(path, world, meter, run="run", **options):
    hpcperf.ingest(path, world.trace(), format="intervals", run=run, phase="|".join(PHASES))
    return hpcperf.ingest(path, meter.astype({"time": "datetime64[ns]"}), **options)
