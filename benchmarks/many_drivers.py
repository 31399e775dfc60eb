"""`correlate` with 20 drivers on up to 1,000 nodes, for a day at 10 s: is its time linear in the nodes?

One store is made, and ever more of its nodes are analysed, each time in a process of its own.
"""

import argparse
import tempfile
from pathlib import Path

import harness

ROWS, DRIVERS, NODES_PER_FILE = 8640, 20, 25
EFFECTS = {"d00": 2.0, "d01": -1.0}


def prepare(folder, nodes):
    import numpy as np
    import pandas as pd
    from scipy.signal import lfilter

    import hpcperf

    random, times = np.random.default_rng(0), pd.date_range("2026-03-01", periods=ROWS, freq="10s", tz="UTC")
    for first in range(0, nodes, NODES_PER_FILE):
        names = [f"cn{node:04d}" for node in range(first, min(first + NODES_PER_FILE, nodes))]
        drivers = lfilter([0.2], [1, -0.98], random.normal(size=(DRIVERS, len(names), ROWS)))
        columns = {f"d{number:02d}": values for number, values in enumerate(drivers)}
        load = sum(effect * columns[name] for name, effect in EFFECTS.items())
        columns["cpu_temp (degC)"] = 60 + lfilter([0, 0, 0.15], [1, -0.85], load) + random.normal(0, 0.3, load.shape)
        table = {"time": np.tile(times.values, len(names)), "node": np.repeat(names, ROWS)}
        table |= {name: values.ravel().astype(np.float32) for name, values in columns.items()}
        pd.DataFrame(table).to_parquet(folder / f"nodes-{first}.parquet")
    hpcperf.ingest(folder / "store.zarr", *sorted(folder.glob("*.parquet")))


def correlate(folder, nodes):
    import hpcperf

    find = hpcperf.correlate

    def work():
        rows = find(folder / "store.zarr", "cpu_temp", node=f"cn[0000-{nodes - 1:04d}]").rows()
        return {row["driver"]: row["effect"] for row in rows if row["significant"]}

    return work


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the store for the next time")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(correlate(Path(options.child), options.nodes), options.repeats)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "store.zarr").exists():
            folder.mkdir(exist_ok=True)
            prepare(folder, options.nodes)
        print("| Nodes | Readings | Time (s) | For each node (ms) | Peak memory (MB) |\n|--:|--:|--:|--:|--:|")
        for nodes in sorted({max(options.nodes // part, 1) for part in (8, 4, 2, 1)}):
            result = harness.run_child(__file__, "--child", folder, "--nodes", nodes, "--repeats", options.repeats)
            harness.require_agreement({"the truth": {"answer": EFFECTS}, "hpcperf": result}, tolerance=0.02)
            readings, seconds, memory = nodes * ROWS * (DRIVERS + 1), result["best"], result["megabytes"]
            each = 1000 * seconds / nodes
            print(f"| {nodes:,} | {readings:,} | {seconds:.1f} | {each:.0f} | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
