"""Runs each contender in a process of its own, so that its peak memory is its own, and checks that they agree."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

HPCPERF = [sys.executable, "-m", "hpcperf"]
#: A process inherits its parent's peak memory, so a small one stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
# Compiling hpcperf's source at every start would be timed too, and pip's installs have their bytecode.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def peak_megabytes():
    """VmHWM starts afresh at exec, which the peak that getrusage gives does not."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def report(work, repeats):
    """In the child: time `work`, and print the times, the peak memory and the last answer."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - start)
        if answer is None:  # it was stopped
            break
    print(json.dumps({"first": seconds[0], "best": min(seconds), "megabytes": peak_megabytes(), "answer": answer}))


def run_child(script, *arguments):
    done = subprocess.run([sys.executable, script, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def time_process(*command):
    """A whole process: its seconds, its peak memory and what it printed."""
    launcher = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    printed, _, measured = (
        subprocess.run(launcher, check=True, stdout=subprocess.PIPE, text=True).stdout[:-1].rpartition("\n")
    )
    return *map(float, measured.split()), printed


def time_ingest(store, *arguments):
    """The command, into a new store: its seconds and its peak memory."""
    shutil.rmtree(store, ignore_errors=True)
    os.sync()  # or its own fsync would wait for the inputs to reach the disk
    return time_process(*HPCPERF, "ingest", store, *arguments)[:2]


def ask(store, question):
    """The command: its seconds, its peak memory, and the answer's last column by its first."""
    seconds, megabytes, printed = time_process(*HPCPERF, "ask", store, question, "--json")
    rows = [list(row.values()) for row in json.loads(printed)["rows"]]
    return seconds, megabytes, {row[0]: row[-1] for row in rows}


def disk_megabytes(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def print_rows(title, header, rows):
    """A Markdown table whose first column is text."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def require_agreement(results, tolerance=1e-9):
    (first, expected), *others = ((name, result["answer"]) for name, result in results.items() if result["answer"])
    for name, answer in others:
        agrees = answer.keys() == expected.keys() and all(
            math.isclose(answer[key], expected[key], rel_tol=tolerance) for key in expected
        )
        if not agrees:
            sys.exit(f"{name} and {first} give different answers")


def print_table(title, results):
    """The first contender is hpcperf."""
    ours = next(iter(results.values()))["best"]
    print(f"\n{title}\n\n| | Best (s) | Over hpcperf's | First call (s) | Peak memory (MB) |\n|---|--:|--:|--:|--:|")
    for name, result in results.items():
        best, first, over = result["best"], result["first"], "over " if result["answer"] is None else ""
        print(
            f"| {name} | {over}{best:.2f} | {over}{best / ours:.2f} | {over}{first:.2f} | {result['megabytes']:,.0f} |"
        )
