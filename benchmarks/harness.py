"""Runs each contender in a process of its own, so that its peak memory is its own, and checks that they agree."""

import json
import math
import subprocess
import sys
import time
from pathlib import Path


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
