"""How often the intervals of `correlate` and `heat` hold the truth, and how often unrelated series seem related.

Every simulation goes through an import and the public functions. The worlds are those of tests/thermal_worlds.py.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import hpcperf

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import thermal_worlds as worlds

PLANTED = {
    "1,440 rows, time constant 9 steps, delay 2": {},
    "400 rows, time constant 4, no delay": {"rows": 400, "time_constant": 4, "delay": 0},
    "time constant 40, delay 25": {"time_constant": 40, "delay": 25},
    "no lag at all": {"time_constant": 0, "delay": 0},
    "slow noise of 1 K": {"noise": 1.0, "kept": 0.98},
    "slow noise of 5 K": {"noise": 5.0, "kept": 0.98, "others": 2},
}


def row(*cells):
    print("| " + " | ".join(f"{100 * cell:.1f} %" if isinstance(cell, float) else cell for cell in cells) + " |")


def heading(*titles):
    print()
    row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def unrelated_pairs(ingest, count, seed):
    heading("Unrelated pairs", "Plain Pearson", "`p_r` < 0.05", "`p` < 0.05", "`significant`")
    for kind, rows in [*((kind, 600) for kind in worlds.SLOW), ("random walk", 100), ("AR(1), 0.98", 100)]:
        data = worlds.many(worlds.unrelated, count, seed, kind=kind, rows=rows)
        plain = np.mean([stats.pearsonr(node["x"], node["y"]).pvalue < 0.05 for _, node in data.groupby("node")])
        found = hpcperf.correlate(ingest(data), "y", by="node").to_pandas()
        row(
            f"{kind}, {rows} rows",
            plain,
            *((found[p] < 0.05).mean() for p in ("p_r", "p")),
            found["significant"].mean(),
        )


def judge(title, found, key):
    truth = found["driver"].map(worlds.EFFECTS).fillna(0)
    covered, is_true = worlds.covers(found, "effect", truth), truth > 0
    is_right = (found["significant"] == is_true) & (~is_true | ((found["effect"] - truth).abs() <= 0.1 * truth))
    false = found["significant"][~is_true].mean()
    row(title, covered[is_true].mean(), covered[~is_true].mean(), false, is_right.groupby(found[key]).all().mean())


def planted_drivers(ingest, count, seed):
    heading("Planted drivers", "True effects covered", "Zero effects covered", "False `significant`", "All right")
    for title, options in PLANTED.items():
        store = ingest(worlds.many(worlds.planted, count, seed, **options))
        judge(title, hpcperf.correlate(store, "cpu_temp", by="node").to_pandas(), "node")
    # Copies of one load and one noise are no new evidence, however many nodes carry them.
    nodes = []
    for number, copy in itertools.product(range(count), range(4)):
        own = 0.1 * np.random.default_rng([seed, number, copy]).normal(size=500)
        options = {"rows": 500, "noise": 0.4, "kept": 0.9, "others": 2, "shared": own}
        nodes.append(worlds.planted(np.random.default_rng([seed, number]), f"g{number}-{copy}", **options))
    store = ingest(pd.concat(nodes))
    found = [hpcperf.correlate(store, "cpu_temp", node=f"g{n}-*").to_pandas().assign(group=n) for n in range(count)]
    judge("4 nodes with one load and one noise", pd.concat(found, ignore_index=True), "group")


def heat(ingest, count, seed, folder):
    heading("Heat", "Covered")
    offsets = np.where(np.arange(count) % 20 == 0, 5.0, 0.0)
    nodes = [worlds.busy_node(np.random.default_rng([seed, n]), f"n{n}", n, offset=offsets[n]) for n in range(count)]
    readings, jobs = map(pd.concat, zip(*nodes, strict=True))
    store = hpcperf.ingest(ingest(readings, column=worlds.POWER_COLUMN), worlds.write_jobs(folder / "sacct.txt", jobs))
    found = hpcperf.heat(store).to_pandas()
    truth = offsets[found["node"].str[1:].astype(int)]
    row("A node's gain", worlds.covers(found, "gain", worlds.GAIN).mean())
    row("A node's excess", worlds.covers(found, "excess", truth).mean())
    row("`hot` is right", (found["hot"] == (truth > 0)).mean())
    found = hpcperf.heat(store, by="job").to_pandas()
    truth = found["job"].astype(int).map(jobs.set_index("JobID")["degrees"])
    row("A job's degrees", worlds.covers(found, "degrees", truth).mean())
    for title, longest, has_meter in (
        ("up to 12 s", 12.0, True),
        ("under 1 s", 0.9, True),
        ("with no meter", 30.0, False),
    ):
        covered = []
        for number in range(count):
            readings, intervals = worlds.phased_node(np.random.default_rng([seed, number]), "n", longest=longest)
            store = ingest(readings, column=worlds.POWER_COLUMN if has_meter else "power=skip")
            hpcperf.ingest(store, intervals, format="intervals", run="app", phase="*")
            found = hpcperf.heat(store, by="phase").to_pandas()
            watts = found["phase"].map(worlds.PHASE_WATTS)
            floor = worlds.IDLE_WATTS if has_meter else watts[found["degrees"] == 0].iloc[0]
            covered += worlds.covers(found, "degrees", worlds.GAIN * (watts - floor))[watts != floor].tolist()
        row(f"A phase's degrees; phases {title}", np.mean(covered))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=["unrelated", "planted", "heat"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, numbers = Path(name), itertools.count()

        def ingest(data, **given):
            return hpcperf.ingest(folder / f"{next(numbers)}.zarr", data, **given)

        if options.only in (None, "unrelated"):
            unrelated_pairs(ingest, options.simulations, options.seed)
        if options.only in (None, "planted"):
            planted_drivers(ingest, options.simulations, options.seed)
        if options.only in (None, "heat"):
            heat(ingest, options.simulations, options.seed, folder)


if __name__ == "__main__":
    main()
