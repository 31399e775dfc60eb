"""Plans for the simulator's nodes, which are then run there: predicted against true saving and slowdown.

python benchmarks/plan_accuracy.py [--seeds 20]

The planner gets the files only. Each seed is another program, with other shares of memory, lengths and imbalance.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import hpcperf

LIMITS = (2, 5, 10)
GIGAHERTZ = (3.0, 2.6, 2.2, 1.8, 1.2)


def trials(folder, seed):
    nodes, store = hpcperf.simulate_frequencies(folder, seed=seed), folder / "store.zarr"
    runs = {}
    for gigahertz in GIGAHERTZ:
        run = runs[gigahertz] = nodes.run(gigahertz * 1e9)
        hpcperf.ingest(store, run.trace, run.power, run=f"at-{gigahertz}", set=f"frequency={gigahertz}GHz")
    sources = {"a profile": {"run": "at-3.0", "profile": nodes.profile}, "five runs": {}}
    for source, options in sources.items():
        for limit in LIMITS:
            result = hpcperf.tune.plan(store, max_slowdown=f"{limit}%", output=folder / "plan.json", **options)
            plan, single, governor = result.details["strategies"].rows()
            after = nodes.run(plan=folder / "plan.json")
            saving, slowdown = (
                100 * (1 - after.joules / runs[3.0].joules),
                100 * (after.seconds / runs[3.0].seconds - 1),
            )
            yield {
                "source": source, "limit": limit, "saving": saving, "error": abs(saving - plan["predicted_saving"]),
                "covered": plan["predicted_saving_low"] <= saving <= plan["predicted_saving_high"],
                "slowdown": slowdown, "single": single["predicted_saving"], "governor": governor["predicted_saving"],
            }  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    rows = []
    for seed in range(parser.parse_args().seeds):
        with tempfile.TemporaryDirectory() as folder:
            rows += trials(Path(folder), seed)
    print(
        "| From | Limit (%) | True saving (%) | Worst error (points) | In its interval | Worst slowdown (%) "
        "| Best single frequency (%) | Governor (%) |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for (source, limit), own in pd.DataFrame(rows).groupby(["source", "limit"]):
        print(
            f"| {source} | {limit} | {own.saving.mean():.1f} | {own.error.max():.1f} "
            f"| {own.covered.sum()} of {len(own)} | {own.slowdown.max():.1f} "
            f"| {own.single.mean():.1f} | {own.governor.mean():.1f} |"
        )


if __name__ == "__main__":
    main()
