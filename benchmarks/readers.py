"""Importing `perf script` against a plain Python loop, and CUBE and Darshan against their libraries alone.

python benchmarks/readers.py [WORK_DIRECTORY] [--megabytes 1000] [--only perf cube darshan]
"""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from harness import print_table, report, require_agreement, run_child

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from tool_writers import write_cube, write_darshan


def make_perf(path, megabytes):
    """16 threads sample 50,000 stacks of 2,000 functions, 4 to 24 deep. Some are far more frequent than others, and
    the innermost frame is at any of 256 addresses.
    """
    rng = random.Random(0)
    functions = [(f"solver::Block{n}::update_{n % 37}", f"/opt/app/lib/libsolver{n % 7}.so") for n in range(2000)]

    def frame(function, offset):
        name, module = functions[function]
        return f"\t{0x7F3A00000000 + 4096 * function + offset:16x} {name}+{offset:#x} ({module})\n"

    stacks = [(0, 1, 2)]
    while len(stacks) < 50_000:
        outer = rng.choice(stacks)[: rng.randint(3, 22)]
        stacks.append(
            (*outer, *(rng.randrange(2000) for _ in range(rng.choice([1, 2]))))
            if len(stacks) > 20
            else (*stacks[-1], len(stacks))
        )
    callers = ["".join(frame(f, 8 * (callee % 4)) for f, callee in reversed(list(pairwise(stack)))) for stack in stacks]
    weights, time = list(accumulate(1 / rank for rank in range(1, len(stacks) + 1))), 1_000_000_000
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            for stack in rng.choices(range(len(stacks)), cum_weights=weights, k=1000):
                time, thread = time + rng.randint(1, 120), rng.randrange(16)
                file.write(
                    f"solver  4100/{4100 + thread} [{thread:03d}] {time / 1e6:12.6f}: "
                    f"{rng.randint(2_000_000, 3_000_000):10d} cycles: \n"
                    f"{frame(stacks[stack][-1], 4 * rng.randrange(256))}{callers[stack]}\n"
                )


def make_cube(path, megabytes):
    rng = np.random.default_rng(0)
    parents = [-1] + [
        0 if node % 50 == 1 else node - 1 if node % 5 else node - (node - 1) % 50 for node in range(1, 2000)
    ]
    shape = len(parents), max(int(megabytes * 2), 4)
    write_cube(
        path, [f"f{node}" for node in range(len(parents))], parents, rng.random(shape), rng.integers(1, 99, shape)
    )


def make_darshan(path, megabytes):
    rng, count = np.random.default_rng(0), int(megabytes * 50)
    files = [(f"/scratch/out/part-{n}.h5", n % 4, int(rng.integers(1 << 30)), rng.random()) for n in range(count)]
    write_darshan(path, files)


def fold_in_python(path, work):
    folded, stack = Counter(), []
    with path.open() as file:
        for line in file:
            if line[0] == "\t":
                stack.append(line.split(None, 1)[1].rpartition(" (")[0].rpartition("+")[0])
            elif line == "\n":
                folded[";".join(reversed(stack))] += 1
                stack = []
    return {"samples": folded.total(), "paths": len(folded)}


def read_with_pycubexr(path, work):
    from pycubexr import CubexParser

    with CubexParser(path) as profile:
        found = {metric.name: profile.get_metric_values(metric) for metric in profile.all_metrics()}
        nodes = profile.all_cnodes()
        return {
            name: float(sum(values.cnode_values(node, True).sum() for node in nodes)) for name, values in found.items()
        }


def read_with_pydarshan(path, work):
    import darshan

    with darshan.DarshanReport(str(path), read_all=True) as log:
        return {"bytes": int(log.records["POSIX"].to_df()["counters"]["POSIX_BYTES_WRITTEN"].sum())}


def import_with_hpcperf(path, work):
    import hpcperf

    shutil.rmtree(work / "store", ignore_errors=True)
    hpcperf.ingest(work / "store", path)
    return {"imported": 1}


def read_with_hpcperf(path, work):
    """The reader without the rest of an import, which hashes the file and writes the store."""
    import dask

    from hpcperf.readers.formats import recognise
    from hpcperf.readers.options import Options
    from hpcperf.readers.part import Part
    from hpcperf.readers.source import Source

    source = Source(path.name, path)
    with dask.config.set({"hpcperf.batch-rows": 1 << 30}):  # all in memory, as the library has it
        for read in recognise(source).plan(source, Options()):
            read(Part(source, Options(), work / "scratch"))
    return {"read": 1}


def ask_hpcperf(case, work):
    import hpcperf

    return hpcperf.open(work / "store").ask(CASES[case][3]).rows()[0]


CASES = {
    "perf": (
        make_perf,
        "A plain Python loop",
        fold_in_python,
        "SELECT count(*) AS samples, count(DISTINCT path) AS paths FROM samples",
    ),
    "cube": (make_cube, "pycubexr", read_with_pycubexr, "SELECT sum(visits) AS visits, sum(duration) AS time"),
    "darshan": (make_darshan, "PyDarshan", read_with_pydarshan, "SELECT sum(bytes) AS bytes"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, nargs="?", help="keeps the inputs; by default a temporary directory")
    parser.add_argument("--megabytes", type=float, default=1000, help="of perf's text; the other inputs grow with it")
    parser.add_argument("--only", nargs="*", default=list(CASES), choices=list(CASES))
    parser.add_argument("--child", choices=["hpcperf", "reader", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        options.work = options.work or Path(temporary)
        options.work.mkdir(parents=True, exist_ok=True)
        compare(options)


def compare(options):
    for case in options.only:
        make, peer, read, _ = CASES[case]
        path = options.work / f"{case}-{options.megabytes:g}"
        if options.child:
            work = {"hpcperf": import_with_hpcperf, "reader": read_with_hpcperf, "peer": read}[options.child]
            return report(partial(work, path, options.work), 2 if case == "perf" else 3)
        if not path.exists():
            make(path, options.megabytes)
        arguments = options.work, "--megabytes", options.megabytes, "--only", case, "--child"
        results = {"hpcperf": run_child(__file__, *arguments, "hpcperf"), peer: run_child(__file__, *arguments, "peer")}
        results["hpcperf"]["answer"] = ask_hpcperf(case, options.work)
        require_agreement(results)
        if case != "perf":
            results["hpcperf's reader alone"] = run_child(__file__, *arguments, "reader")
        print_table(f"Importing {case}, {path.stat().st_size / 1e6:,.0f} MB", results)


if __name__ == "__main__":
    main()
