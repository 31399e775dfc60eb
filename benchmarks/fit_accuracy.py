"""How near `--attribution fit` comes to known joules, and how often its 95 % intervals hold them.

With --mi300 FOLDER, it also thins that real trace's energy counters to 1 Hz, and sets both rules against the answer at
the full rate.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import hpcperf
from hpcperf.query.answer import answer
from hpcperf.query.parser import parse
from hpcperf.store.catalog import Catalog

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from fit_worlds import load, make_world

#: The column that each meter is stored as, and its options. All four measure the same run.
METERS = {
    "Counter": ("energy (J)", {}),
    "Counter, noise autocorrelated at 0.8": ("node_energy (J)", {"memory": 0.8}),
    "Means, kind not stated": ("power (W)", {"kind": "mean"}),
    "Instants, kind not stated": ("node_power (W)", {"kind": "instant"}),
}
QUESTION = "SELECT sum(energy) AS joules WHERE {key} IS NOT NULL GROUP BY {key}"


def simulate(seed, program):
    random = np.random.default_rng(seed)
    world, lag = make_world(random, **program), random.random()
    truth, readings = pd.Series(world.truth("region")), {}
    for column, options in METERS.values():
        readings[column] = world.meter(random, lag=lag, **options).set_index(["time", "node"]).iloc[:, 0]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        store = load(Path(folder) / "store", world, pd.DataFrame(readings).reset_index())
        catalog, query = Catalog.open(store.path), parse(QUESTION.format(key="phase"))
        for name, (column, _) in METERS.items():
            share, fit = (
                answer(catalog, query, column.split()[0], rule).to_pandas().set_index("phase")
                for rule in ("share", "fit")
            )
            errors = {"share": share.joules / truth - 1, "fit": fit.joules / truth - 1}
            found[name] = pd.DataFrame(errors | {"covered": (fit.joules_low <= truth) & (truth <= fit.joules_high)})
    return pd.concat(found)


def simulations(seeds, program):
    every = pd.concat({seed: simulate(seed, program) for seed in range(seeds)}, names=["seed", "meter", "phase"])
    print(f"\n{seeds} simulations of {program['seconds']} s\n")
    print("| Meter | Worst phase by share | By fit | Fits within 3 % | Intervals that hold the truth | By phase |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, found in every.groupby("meter", sort=False):
        worst = 100 * found[["share", "fit"]].abs().groupby("seed").max()
        coverage = 100 * found.covered.groupby("phase").mean()
        print(
            f"| {name} | {worst.share.median():.0f} % | {worst.fit.median():.1f} % | {(worst.fit < 3).sum()} "
            f"| {coverage.mean():.1f} % | {coverage.min():.1f} to {coverage.max():.1f} % |"
        )


def kernels(store, rule):
    rows = store.ask(QUESTION.format(key="region"), attribution=rule).to_pandas().set_index("region")
    return rows[rows.index.str.contains("_kernel")]


def thinned(trace, offsets):
    """The run spans 7 s, so the result depends on which readings are kept: `offsets` are tried in turn.

    The first and the last are always kept, so that every answer is about the same time.
    """
    with tempfile.TemporaryDirectory() as folder:
        full = hpcperf.ingest(Path(folder) / "full", trace, run="run", column="*energy_count*=energy[uJ]:counter")
        truth = kernels(full, "share").joules
        readings = full.ask("SELECT max(energy) AS energy GROUP BY device, time").to_pandas()
        found = []
        for offset in range(offsets):
            second = np.floor(readings.time - offset / offsets)
            is_last = ~readings.device.duplicated(keep="last")
            kept = readings[(second.groupby(readings.device).diff() != 0) | is_last]
            path, options = Path(folder) / str(offset), {"run": "run", "start": "2026-01-01T00:00:00Z"}
            start = hpcperf.ingest(path, trace, column="A2*=skip", **options).ask("SELECT min(time) AS t").to_pandas()
            meter = kept.assign(time=start.t[0] + pd.to_timedelta(kept.time, "s"))
            store = hpcperf.ingest(path, meter, column="energy=energy[J]:counter")
            share, fit = kernels(store, "share"), kernels(store, "fit")
            covered = (fit.joules_low <= truth) & (truth <= fit.joules_high)
            found.append(pd.DataFrame({"share": share.joules, "fit": fit.joules, "covered": covered}))
    print(f"\n{trace.name}, thinned to 1 Hz in {offsets} ways\n")
    print("| Kernel | Full rate (J) | Error by share | Error by fit | Intervals that hold it |\n|---|--:|--:|--:|--:|")
    for kernel, rows in pd.concat(found).groupby(level=0):
        errors = (100 * (rows[rule] / truth[kernel] - 1) for rule in ("share", "fit"))
        ranges = " | ".join(f"{error.median():+.1f} % ({error.min():+.1f} to {error.max():+.1f})" for error in errors)
        print(f"| `{kernel.split('(')[0]}` | {truth[kernel]:,.0f} | {ranges} | {rows.covered.sum()} of {offsets} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=600, help="the length of a simulated run")
    parser.add_argument("--in-step", action="store_true", help="all ranks change phase at the same moments")
    parser.add_argument("--mi300", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.seeds:
        simulations(options.seeds, {"seconds": options.seconds, "in_step": options.in_step})
    if options.mi300:
        thinned(options.mi300, 10)


if __name__ == "__main__":
    main()
