"""The bytes that a scheduler sends its workers for one question, beside what tasks pickled one by one would take.

These are counts, so they do not depend on how busy the machine is.
"""

import argparse
import pickle
import tempfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd

import hpcperf

QUESTION = "SELECT sum(duration) GROUP BY rank"


def prepare(folder, contexts, ranks):
    start = 1_772_000_000 * 10**9 + np.tile(np.arange(contexts), ranks) * 10**6
    regions = np.tile([f"region {n}" for n in range(contexts)], ranks)
    frame = pd.DataFrame({"start": start, "end": start + 10**6, "rank": np.repeat(range(ranks), contexts)})
    with dask.config.set({"hpcperf.chunk-rows": contexts // 4}):
        return hpcperf.ingest(folder / "store", frame.assign(region=regions), format="intervals", run="run")


def measure(store):
    graphs = []

    def recording(graph, keys):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=recording):
        store.ask(QUESTION)
    nodes = list(max(graphs, key=len).values())
    bundle = next(node for node in nodes if not isinstance(node, tuple))
    tasks = [len(pickle.dumps(node)) for node in nodes if isinstance(node, tuple)]
    alone = len(pickle.dumps(bundle._functions[0]))
    print(
        f"{len(bundle._functions):,} scans of {max(tasks):,} bytes at most, and {len(pickle.dumps(bundle)):,} a worker"
    )
    print(f"Pickled one by one: {alone:,} bytes a scan, {alone * len(bundle._functions):,} in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contexts", type=int, default=20_000)
    parser.add_argument("--ranks", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = prepare(Path(scratch), options.contexts, options.ranks)
        with dask.config.set({"hpcperf.chunk-rows": options.contexts // 4}):
            measure(store)
