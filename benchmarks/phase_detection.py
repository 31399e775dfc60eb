"""Phase detection: its time on one node as the readings grow; and, with --rates, its false alarms and its misses."""

import argparse
import sys
import tempfile
from pathlib import Path

import harness

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

START = 1_772_323_200
SIGNALS = ("phases", "white noise", "AR(1), 0.99")
SIZES = (100, 1000, 10_000)


def prepare(store, signal, readings):
    import numpy as np
    import pandas as pd
    from planted_phases import WITHOUT_PHASES, steps

    import hpcperf

    random, changes = np.random.default_rng(0), 0
    if signal == "phases":
        edges, _, watts = steps(random, readings // 100, 50, 150, [150, 220, 300])
        watts, changes = watts + 5 * random.normal(size=len(watts)), len(edges) - 2
    else:
        watts = WITHOUT_PHASES[signal](random, readings)
    hpcperf.ingest(store, pd.DataFrame({"time": START + np.arange(len(watts)), "node": "cn01", "power (W)": watts}))
    return changes


def detect(store):
    import hpcperf

    harness.report(lambda: {"changes": max(len(hpcperf.phases(store, show="segments")) - 1, 0)}, repeats=3)


def print_times(readings):
    print("| Signal | Readings | Changes planted | Found | Best (s) | Peak memory (MB) |\n|---|--:|--:|--:|--:|--:|")
    for signal in SIGNALS:
        for size in (readings // 10, readings):
            with tempfile.TemporaryDirectory() as folder:
                planted = prepare(Path(folder) / "store", signal, size)
                result = harness.run_child(__file__, "--child", Path(folder) / "store")
            found, best, megabytes = result["answer"]["changes"], result["best"], result["megabytes"]
            print(f"| {signal} | {size:,} | {planted:,} | {found:,} | {best:.2f} | {megabytes:,.0f} |")


def print_rates(seeds):
    import numpy as np
    from planted_phases import WITHOUT_PHASES, steps

    from hpcperf.analysis.phase_changes import find_changes

    def cuts_of(watts):
        return find_changes(watts, np.arange(len(watts)), 0.02 * np.abs(watts).mean(), 10).cuts

    # Other seeds than the tests'.
    generators = [np.random.default_rng([1, seed]) for seed in range(seeds)]
    print(
        f"Percent of {seeds} signals with any change\n\n| Signal | 100 readings | 1,000 | 10,000 |\n|---|--:|--:|--:|"
    )
    for name, signal in WITHOUT_PHASES.items():
        rates = [np.mean([len(cuts_of(signal(random, size))) > 0 for random in generators]) for size in SIZES]
        print(f"| {name} | {' | '.join(f'{100 * rate:g}' for rate in rates)} |")
    print("\nPercent of changes found within two steps, by their size in standard deviations of the noise\n")
    print("| Readings a phase | 2 | 3 | 4 | 6 | 10 |\n|---|--:|--:|--:|--:|--:|")
    for shortest, longest in (3, 6), (5, 15), (15, 30), (50, 200):
        rates = []
        for size in 2, 3, 4, 6, 10:
            found = []
            for random in generators[: seeds // 4]:
                edges, _, watts = steps(random, 30, shortest, longest, [200, 200 + 5 * size])
                cuts = cuts_of(watts + 5 * random.normal(size=len(watts)))
                found += [np.any(np.abs(cuts - edge) <= 2) for edge in edges[1:-1]]
            rates.append(np.mean(found))
        print(f"| {shortest} to {longest} | {' | '.join(f'{100 * rate:.0f}' for rate in rates)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=1_000_000)
    parser.add_argument("--rates", type=int, nargs="?", const=200, metavar="SEEDS")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        detect(options.child)
    elif options.rates:
        print_rates(options.rates)
    else:
        print_times(options.readings)


if __name__ == "__main__":
    main()
