"""What recording costs a program: a region beside a bare context manager, the sampler, memory, and the import."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from time import time_ns

from harness import peak_megabytes, run_child

import hpcperf

BATCH = 500_000


class Bare:
    __slots__ = ("end", "start")

    def __enter__(self):
        self.start = time_ns()

    def __exit__(self, kind, error, traceback):
        self.end = time_ns()


def bare_reused(count):
    timer = Bare()
    for _ in range(count):
        with timer:
            pass


def bare_made(count):
    for _ in range(count):
        with Bare():
            pass


def regions(count):
    for _ in range(count):
        with hpcperf.region("step"):
            pass


def phases(count):
    for _ in range(count):
        with hpcperf.phase("solve"):
            pass


def nanoseconds(loop, count):
    """Processor time of the whole process, so that a region's includes writing it."""
    from hpcperf.runtime.state import process

    start = time.process_time_ns()
    loop(count)
    if session := process.session():
        session.flush()
    return (time.process_time_ns() - start) / count


def measure_regions(total, output):
    """In the recorded program. The contenders take turns, so that they meet the same machine."""
    costs, peaks = {loop.__name__: [] for loop in (regions, bare_reused, bare_made)}, []
    for _ in range(max(total // BATCH, 1)):
        for loop in (regions, bare_reused, bare_made):
            costs[loop.__name__].append(nanoseconds(loop, BATCH))
        peaks.append(peak_megabytes())
    medians = {name: statistics.median(found) for name, found in costs.items()}
    Path(output).write_text(json.dumps(medians | {"phases": nanoseconds(phases, 20_000), "peaks": peaks}))


def node_tree(root, cpus):
    """Two sockets with RAPL and hwmon, and a cpufreq policy and three idle states for each CPU."""
    files = {}
    for socket in range(2):
        for zone, name in ((f"{socket}", f"package-{socket}"), (f"{socket}:0", "dram")):
            files |= {
                f"class/powercap/intel-rapl:{zone}/{file}": text for file, text in (("name", name), ("energy_uj", 1))
            }
        files[f"class/hwmon/hwmon{socket}/name"] = "coretemp"
        files |= {f"class/hwmon/hwmon{socket}/temp{core}_input": 50_000 for core in range(cpus // 4 + 1)}
    for cpu in range(cpus):
        files[f"devices/system/cpu/cpufreq/policy{cpu}/scaling_cur_freq"] = 2_000_000
        files |= {f"devices/system/cpu/cpu{cpu}/cpuidle/state{state}/time": 1 for state in range(3)}
    files |= {"block/sda/stat": "1 " * 17} | {f"class/net/eth0/statistics/{way}_bytes": 1 for way in ("rx", "tx")}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def measure_sampler(store, sysfs, seconds):
    """The processor time of all of `record` while its command sleeps."""
    from hpcperf.recorder.command import Recorder, describe

    recorder = Recorder(Path(store), ["sleep"], describe(["sleep"], None, 0.1, Path(sysfs), ""), regions=True)
    start = time.process_time()
    subprocess.run(["sleep", seconds], check=True)
    print(json.dumps(100 * (time.process_time() - start) / float(seconds)))
    recorder.finish()
    recorder.discard()


def measure_idle_program(seconds, output):
    with hpcperf.phase("sleep"):
        start = time.process_time()
        threading.Event().wait(seconds)
        Path(output).write_text(json.dumps(100 * (time.process_time() - start) / seconds))


def import_milliseconds(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(1000 * (time.perf_counter() - start))"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))


def recorded(store, *arguments):
    output = store.parent / "output.json"
    result = hpcperf.record(store, [sys.executable, __file__, *map(str, arguments), output], run=arguments[0])
    return json.loads(output.read_text()), result.rows()[0]["elapsed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=20, help="how long each sampler is watched")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store, start = Path(scratch, "s.zarr"), time.perf_counter()
        costs, elapsed = recorded(store, "regions", options.regions)
        importing, megabytes = (
            time.perf_counter() - start - elapsed,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )
        total = BATCH * len(costs["peaks"])
        (row,) = hpcperf.open(store).ask("SELECT sum(calls) AS calls WHERE region = 'step'").rows()
        if row["calls"] != total:
            sys.exit(f"{row['calls']} regions were stored, of {total}")
        print(
            f"\nEntering and leaving, {total:,} times\n\n| | Processor time (ns) | Over the first | Over the second |"
        )
        print("|---|--:|--:|--:|")
        titles = {
            "bare_made": "`with Bare():`, which stores two clock readings",
            "bare_reused": "`with bare:`, one such object used again",
            "regions": "`hpcperf.region`, with writing it to the spool file",
            "phases": "`hpcperf.phase`, which also reads the counters",
        }
        for name, title in titles.items():
            ratios = " | ".join(f"{costs[name] / costs[bare]:.2f}" for bare in ("bare_made", "bare_reused"))
            print(f"| {title} | {costs[name]:,.0f} | {ratios} |")
        peaks = costs["peaks"]
        early = len(peaks) // 10
        figures = {
            f"The program's peak memory after {BATCH * (early + 1):,} regions": f"{peaks[early]:.0f} MB",
            f"After {total:,}": f"{peaks[-1]:.0f} MB",
            "Importing them when it has ended": f"{importing:.1f} s, {megabytes:.0f} MB",
        }
        trees = {
            f"this machine's {os.cpu_count()} CPUs": "/sys",
            "a built sysfs of 128 CPUs": node_tree(Path(scratch, "sys"), 128),
        }
        for title, sysfs in trees.items():
            share = run_child(__file__, "sampler", store, sysfs, options.seconds)
            figures[f"Sampling at 10 Hz, {title}"] = f"{share:.2f} % of a core"
        figures["The thread in an annotated process"] = f"{recorded(store, 'idle', options.seconds)[0]:.2f} % of a core"
    for statement in ("import hpcperf", "from hpcperf import phase"):
        figures[f"`{statement}`"] = f"{import_milliseconds(statement):.0f} ms"
    print("\nOther costs of recording\n\n| | |\n|---|--:|")
    for title, figure in figures.items():
        print(f"| {title} | {figure} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["regions", total, output]:
            measure_regions(int(total), output)
        case ["sampler", store, sysfs, seconds]:
            measure_sampler(store, sysfs, seconds)
        case ["idle", seconds, output]:
            measure_idle_program(float(seconds), output)
        case _:
            main()
