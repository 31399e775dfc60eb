"""A simulated OTF2 trace of 64 ranks at three sizes, each ten times the last: the import, a profile and a scan."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import harness
import traces

RANKS = 64
PROFILES = [f"SELECT sum(duration) GROUP BY {key}" for key in ("region", "rank", "phase")]
#: A filter on time reads every state.
SCAN = "SELECT sum(duration) WHERE time >= 0s GROUP BY phase"


def profile(store):
    import hpcperf

    def work():
        answers = [hpcperf.open(store).ask(question).rows() for question in PROFILES]
        return {row["phase"]: row["sum(duration)"] for row in answers[-1]}

    return work


def measure(folder, events):
    iterations, store = round(events / RANKS / len(traces.ITERATION)), folder / "store"
    anchor = traces.write_otf2(folder / "trace", RANKS, iterations)
    seconds, megabytes = harness.time_ingest(store, anchor)
    shutil.rmtree(anchor.parent)
    profiled = harness.run_child(__file__, "--child", store)
    command = min(harness.ask(store, PROFILES[-1])[0] for _ in range(3))
    scan_seconds, scan_megabytes, scanned = harness.ask(store, SCAN)
    truth = traces.seconds_by_phase(RANKS, iterations)
    harness.require_agreement({"the simulation": {"answer": truth}, "totals": profiled, "a scan": {"answer": scanned}})
    return (
        f"{events / 1e6:,.0f} M",
        f"{seconds:.1f}",
        f"{megabytes:,.0f}",
        f"{harness.disk_megabytes(store):,.0f}",
        f"{sum(1 for _ in store.rglob('*')):,}",
        f"{profiled['best'] / len(PROFILES) * 1000:.1f}",
        f"{command:.2f}",
        f"{scan_seconds:.1f}",
        f"{scan_megabytes:,.0f}",
    )


def start_up(folder):
    """A question in English, on the LAMMPS trace that the demo has."""
    import hpcperf

    harness.time_ingest(folder / "small", Path(hpcperf.__file__).parent / "simulate" / "lammps")
    commands = {
        "hpcperf ask": [*harness.HPCPERF, "ask", folder / "small", "which phase took the most time"],
        "import xarray, zarr, dask.array": [sys.executable, "-c", "import xarray, zarr, dask.array"],
    }
    rounds = [[harness.time_process(*command)[0] for command in commands.values()] for _ in range(5)]
    best = [min(seconds) for seconds in zip(*rounds, strict=True)]
    return [(name, f"{seconds:.2f}", f"{seconds / best[-1]:.2f}") for name, seconds in zip(commands, best, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--events", type=float, default=1e9, help="of the largest trace; it needs 17 bytes of disk for each"
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(profile(options.child), repeats=20)
        return
    header = "Events", "Import (s)", "Its peak (MB)", "Store (MB)", "Files and folders", "Open and profile (ms)"
    header += "The same as a command (s)", "Scan as a command (s)", "Its peak (MB)"
    with tempfile.TemporaryDirectory() as name:
        harness.print_rows("Start-up", ("Whole process", "Time (s)", "Over the import's"), start_up(Path(name)))
        harness.print_rows("Scale", header, (measure(Path(name), options.events / part) for part in (100, 10, 1)))


if __name__ == "__main__":
    main()
