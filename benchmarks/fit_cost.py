"""Energy by phase on 100 M states under 1 Hz meters: `--attribution fit` beside `share`.

Every call opens the store anew, so no fit is kept from one to the next. The phases' true joules are known.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import harness

NODES, RANKS_PER_NODE, PHASES = 4, 4, 12
SECOND, START, IDLE_WATTS, NOISE_WATTS = 10**9, 1_772_000_000 * 10**9, 80.0, 1.5


def prepare(folder, states, regions):
    """Gives the true joules of each phase. A state lasts 1 to 20 ms."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    import hpcperf

    random, each = np.random.default_rng(0), states // (NODES * RANKS_PER_NODE)
    watts, truth = np.linspace(5, 60, PHASES), np.zeros(PHASES)
    phases, names = (pa.array([f"{word}{n}" for n in range(size)]) for word, size in (("p", PHASES), ("f", regions)))
    stamps = np.arange(each * 10_500_000 // SECOND + 1) * SECOND
    (folder / "trace").mkdir()
    meters = []
    for node in range(NODES):
        joules = np.cumsum(IDLE_WATTS + random.normal(0, NOISE_WATTS, len(stamps)))
        for rank in range(node * RANKS_PER_NODE, (node + 1) * RANKS_PER_NODE):
            edges = np.append(0, np.cumsum(random.uniform(1, 20, each)))
            edges = np.rint(edges * (stamps[-1] / edges[-1])).astype(np.int64)
            region = random.integers(0, regions, each).astype(np.int32)
            phase, seconds = region % PHASES, np.diff(edges) / SECOND
            joules += np.interp(stamps, edges, np.append(0, np.cumsum(watts[phase] * seconds)))
            truth += np.bincount(phase, (watts[phase] + IDLE_WATTS / RANKS_PER_NODE) * seconds, PHASES)
            columns = {"rank": np.full(each, rank, np.int32), "start": START + edges[:-1], "end": START + edges[1:]}
            columns["region"] = pa.DictionaryArray.from_arrays(region, names)
            columns["node"] = pa.DictionaryArray.from_arrays(np.zeros(each, np.int32), [f"cn{node}"])
            if regions > PHASES:
                columns["phase"] = pa.DictionaryArray.from_arrays(phase, phases)
            else:
                columns["region"] = pa.DictionaryArray.from_arrays(phase, phases)
            pq.write_table(pa.table(columns), folder / "trace" / f"{rank}.parquet")
        meters.append(pd.DataFrame({"time": START + stamps, "node": f"cn{node}", "energy (J)": joules}))
    marked = {} if regions > PHASES else {"phase": "p*"}
    hpcperf.ingest(folder / "store", folder / "trace", format="intervals", run="run", **marked)
    hpcperf.ingest(folder / "store", pd.concat(meters, ignore_index=True))
    return dict(zip(phases.to_pylist(), truth.tolist(), strict=True))


def contender(folder, rule):
    import hpcperf
    import hpcperf.query.answer

    def work():
        answer = hpcperf.open(folder / "store").ask("SELECT sum(energy) AS joules GROUP BY phase", attribution=rule)
        return {row["phase"]: row["joules"] for row in answer.rows()}

    return work


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=100_000_000)
    parser.add_argument("--regions", type=int, default=PHASES, help=f"more than {PHASES} are spread over the phases")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the store for the next time")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(contender(Path(options.child[1]), options.child[0]), options.repeats)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "truth.json").exists():
            folder.mkdir(exist_ok=True)
            (folder / "truth.json").write_text(json.dumps(prepare(folder, options.states, options.regions)))
        truth = json.loads((folder / "truth.json").read_text())
        results = {
            rule: harness.run_child(__file__, "--child", rule, folder, "--repeats", options.repeats)
            for rule in ("share", "fit")
        }
    print(f"\nEnergy by phase on {options.states:,} states\n")
    print("| Rule | Best (s) | Over share's | First call (s) | Peak memory (MB) | Worst error |")
    print("|---|--:|--:|--:|--:|--:|")
    for rule, result in results.items():
        error = max(abs(result["answer"][phase] / joules - 1) for phase, joules in truth.items())
        ratio = result["best"] / results["share"]["best"]
        print(
            f"| {rule} | {result['best']:.2f} | {ratio:.2f} | {result['first']:.2f} | {result['megabytes']:,.0f} "
            f"| {100 * error:.2f} % |"
        )
    totals = [sum(result["answer"].values()) for result in results.values()]
    if abs(totals[1] / totals[0] - 1) > 1e-9:
        sys.exit("the two rules do not add up to the same energy")


if __name__ == "__main__":
    main()
