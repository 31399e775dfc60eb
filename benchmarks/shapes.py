"""The other shapes of large: many ranks, files, contexts, iterations and imports. Each is imported and asked twice."""

import argparse
import re
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import traces

BY_PHASE = "SELECT sum(duration) GROUP BY phase"
NODES = 100


def many_ranks(folder, count):
    anchor = traces.write_otf2(folder / "trace", count, 10)
    return harness.time_ingest(folder / "store", anchor)[0], traces.seconds_by_phase(count, 10)


def many_files(folder, count):
    (folder / "trace").mkdir()
    for rank in range(count):
        traces.write_trace_events(folder / "trace" / f"{rank}.json", [rank], 10)
    return harness.time_ingest(folder / "store", folder / "trace")[0], traces.seconds_by_phase(count, 10)


def many_contexts(folder, count):
    anchor = traces.write_otf2(folder / "trace", 4, 2 * count, functions=count)
    return harness.time_ingest(folder / "store", anchor)[0], traces.seconds_by_phase(4, 2 * count)


def many_iterations(folder, count):
    anchor = traces.write_otf2(folder / "trace", 4, count, numbered=True)
    return harness.time_ingest(folder / "store", anchor)[0], traces.seconds_by_phase(4, count)


def many_imports(folder, count):
    """Each is a day of power on 100 nodes, every ten minutes. The time is that of the last ten, on average."""
    import hpcperf

    random, seconds, totals = np.random.default_rng(0), [], np.zeros(NODES)
    nodes = [f"cn{node:03d}" for node in range(NODES)]
    for day in pd.date_range("2024-01-01", periods=count):
        times, watts = pd.date_range(day, periods=144, freq="10min"), random.integers(150, 450, (144, NODES))
        frame = pd.DataFrame({"time": times.repeat(NODES), "node": nodes * 144, "power [W]": watts.ravel()})
        frame.to_parquet(path := folder / f"{day:%F}.parquet")
        start = time.perf_counter()
        hpcperf.ingest(folder / "store", path, column="power=power[W]:mean_next")
        seconds.append(time.perf_counter() - start)
        totals += 600 * watts.sum(axis=0)
    return np.mean(seconds[-10:]), dict(zip(nodes, totals, strict=True))


#: What is many, how many, a question about all of it, and one about a small part.
SHAPES = {
    "ranks": (many_ranks, 10_000, BY_PHASE, "SELECT sum(duration) WHERE rank = 7 GROUP BY path"),
    "ranks, a file each": (
        many_files,
        10_000,
        BY_PHASE,
        "SELECT sum(duration) WHERE rank = 7 AND time < 1s GROUP BY path",
    ),
    "contexts": (many_contexts, 100_000, BY_PHASE, "SELECT inclusive(duration) WHERE rank = 1 GROUP BY phase"),
    "iterations": (
        many_iterations,
        10**6,
        BY_PHASE,
        "SELECT sum(duration) WHERE iteration = 7 AND rank = 1 GROUP BY path",
    ),
    "daily imports": (
        many_imports,
        1000,
        "SELECT sum(energy) GROUP BY node",
        "SELECT sum(energy) WHERE time >= '2024-01-05' AND time < '2024-01-06' GROUP BY node",
    ),
}


def questioning(store, shape):
    import hpcperf

    def timed(work):
        start = time.perf_counter()
        return work(), time.perf_counter() - start

    hpcperf.open(store).ask(SHAPES[shape][3])  # which loads the libraries
    figures = {}
    for name, question in zip(("whole", "part"), SHAPES[shape][2:], strict=True):
        handle, figures["open"] = timed(lambda: hpcperf.open(store))
        result, figures[name] = timed(lambda: handle.ask(question))  # noqa: B023
        figures.setdefault("answer", {next(iter(row.values())): list(row.values())[-1] for row in result.rows()})
    return figures | {"plan": re.search(r"\d+ tasks? read .*", result.plan)[0]}


def measure(shape, scale):
    make, count = SHAPES[shape][0], round(SHAPES[shape][1] * scale)
    with tempfile.TemporaryDirectory() as name:
        seconds, truth = make(Path(name), count)
        figures = harness.run_child(__file__, "--child", f"{name}/store", shape)["answer"]
        files = sum(1 for _ in Path(name, "store").rglob("*"))
    harness.require_agreement({"the simulation": {"answer": truth}, "hpcperf": figures})
    times = (f"{figures[name]:.2f}" for name in ("open", "whole", "part"))
    return f"{count:,} {shape}", f"{seconds:.1f}", f"{files:,}", *times, figures["plan"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1, help="of how many")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(lambda: questioning(*options.child), repeats=1)
        return
    header = "", "Import (s)", "Files and folders", "Open (s)", "Ask of all (s)", "Ask of a part (s)", "Its plan"
    harness.print_rows("Shapes", header, (measure(shape, options.scale) for shape in options.shapes))


if __name__ == "__main__":
    main()
