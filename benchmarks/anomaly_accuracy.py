"""How often `mine anomalies` finds a node that draws 30 % less power than its peers, and how often it blames another.

python benchmarks/anomaly_accuracy.py [--trials 100]

A trial is a store of one job, whose nodes' levels are normally distributed, with the odd node and then without.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import hpcperf

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from mined_worlds import START, machine

#: The nodes of the job, and the standard deviation of their levels.
CASES = [(4, 0.02), (8, 0.02), (8, 0.05), (32, 0.05)]
ODD_LEVEL = 0.7


def odd_nodes(levels):
    nodes = len(levels)
    minutes = pd.DataFrame({"time": START + pd.to_timedelta(np.arange(60), "min")})
    power = minutes.merge(pd.DataFrame({"node": [f"cn{n}" for n in range(nodes)], "power [W]": 500 * levels}), "cross")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sacct.txt").write_text(machine(0, count=1, nodes=nodes)[0])
        store = hpcperf.ingest(Path(folder, "store.zarr"), Path(folder, "sacct.txt"), power)
        return {row["node"] for row in hpcperf.mine.anomalies(store).rows()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    print("| Nodes | They vary by (%) | Jobs | Odd node found | Another blamed beside it | Alarms without it |")
    print("|--:|--:|--:|--:|--:|--:|")
    for case, (nodes, spread) in enumerate(CASES):
        found = blamed = alarms = 0
        for trial in range(trials):
            levels = np.random.default_rng([case, trial]).normal(1, spread, nodes)
            alarms += bool(odd_nodes(levels))
            levels[0] *= ODD_LEVEL
            odd = odd_nodes(levels)
            found, blamed = found + ("cn0" in odd), blamed + bool(odd - {"cn0"})
        print(f"| {nodes} | {100 * spread:g} | {trials} | {found} | {blamed} | {alarms} |", flush=True)


if __name__ == "__main__":
    main()
