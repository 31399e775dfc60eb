"""Leaves inner settings out of real sweeps, and sets what `tune predict` says of them against what was measured.

python benchmarks/sweep_accuracy.py [--data ../shared/data/sweeps] [--most 12]

Settings go by whole values of a knob: one at a time, at most `--most` of them, or every other inner value at once.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hpcperf

SWEEPS = {
    "NAS benchmarks by cores": ("npb-cores/*.csv", ["Cores"], ["file"]),
    "A100 by clock": ("gpu-clock-kernel-tuner/*cache*.json", ["nvml_gr_clock"], []),
    "V100 by batch size and power cap": (
        "gpu-power-cap-zeus/*.csv", ["batch_size", "power_limit"], ["dataset", "network", "optimizer"],
    ),
}  # fmt: skip


def trials(measured, knobs, most, random):
    for knob in knobs:
        inner = np.unique(measured[knob])[1:-1]
        singly = [("one value", [value]) for value in random.permutation(inner)[: most // len(knobs) ** 2]]
        for scheme, values in [*singly, ("every other", inner[::2]), ("every other", inner[1::2])]:
            is_out = measured[knob].isin(values)
            predicted = hpcperf.tune.predict(measured[~is_out], over=knobs, at={knob: list(values)}).to_pandas()
            both = predicted.merge(measured[is_out], on=knobs, suffixes=("", "_true"))
            columns = {}
            for name in ("time", "energy"):
                true = both[f"{name}_true"]
                columns[f"{name}_error"] = 100 * abs(both[name] / true - 1)
                columns[f"{name}_covered"] = 100.0 * true.between(both[f"{name}_low"], both[f"{name}_high"])
            yield pd.DataFrame(columns).assign(scheme=scheme)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data" / "sweeps")
    parser.add_argument("--most", type=int, default=12)
    given, random, tables = parser.parse_args(), np.random.default_rng(0), []
    for name, (pattern, knobs, per) in SWEEPS.items():
        rows = hpcperf.tune.front(*sorted(given.data.glob(pattern)), over=knobs, per=per, all=True).to_pandas()
        for _, workload in rows.groupby(per) if per else [((), rows)]:
            found = trials(workload[[*knobs, "time", "energy"]], knobs, given.most, random)
            tables += [table.assign(sweep=name) for table in found]
    rows = pd.concat(tables)
    print("| Sweep | Left out | Predictions | Median error in time, energy (%) | In the 90 % interval (%) |")
    print("|---|---|--:|--:|--:|")
    for (sweep, scheme), own in [*rows.groupby(["sweep", "scheme"], sort=False), (("All", ""), rows)]:
        errors = f"{own.time_error.median():.1f}, {own.energy_error.median():.1f}"
        covered = f"{own.time_covered.mean():.0f}, {own.energy_covered.mean():.0f}"
        print(f"| {sweep} | {scheme} | {len(own)} | {errors} | {covered} |")


if __name__ == "__main__":
    main()
