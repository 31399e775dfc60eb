"""Imports, questions and analyses whose answers must not depend on where they run.

As a script, it does them on Slurm: cluster_work.py MACHINE STORE ANSWERS.json
"""

import json
import sys
from pathlib import Path

import dask
import psutil

import hpcperf

#: Small chunks make many tasks. The workers are not configured with these, so they have to be told.
SETTINGS = {"hpcperf.chunk-rows": 8192, "hpcperf.gap-steps": 4}
LAMMPS = Path(hpcperf.__file__).parent / "simulate" / "lammps" / "eztrace_log.otf2"
QUESTIONS = [
    "SELECT sum(duration), inclusive(duration), sum(calls), percentile(duration, 95) GROUP BY run, region",
    "SELECT sum(messages), sum(bytes) WHERE run = 'lammps' GROUP BY rank",
    "SELECT sum(energy), sum(cache_misses) WHERE run = 'stencil' GROUP BY phase",
    "SELECT mean(cpu_temp), std(cpu_temp) GROUP BY node, time(6h)",
    "how much energy did each user use",
    "what was the PUE",
]


def simulate(folder):
    hpcperf.simulate_machine(folder, days=1, iterations=12)
    return folder


def all_answers(machine, path):
    """Everything as it would be printed, notes included."""
    with dask.config.set(SETTINGS):
        store = hpcperf.ingest(path, machine / "stencil", run="stencil")
        hpcperf.ingest(store, machine / "*.csv", machine / "sacct.txt", site=machine / "site.toml")
        hpcperf.ingest(store, LAMMPS, run="lammps")
        results = {question: store.ask(question) for question in QUESTIONS}
        results |= {
            "check": hpcperf.check(store),
            "fit": store.ask("SELECT sum(energy) WHERE run = 'stencil' GROUP BY phase", attribution="fit"),
            "align": hpcperf.align(store),
            "correlate": hpcperf.correlate(store, "cpu_temp", "power"),
            "heat": hpcperf.heat(store),
            "compare": hpcperf.compare(store, "stencil", "lammps", by="activity"),
            "phases": hpcperf.phases(store, run="stencil"),
        }
    arrays = {
        "cube": store.cube(step="1s", run="stencil"),
        "raw cube": store.cube(step="10ms", run="lammps", aggregate="max"),
        "series": store.series("power", step="10min"),
        "states": store.dataset("states", run="lammps")["context"].sum(),
    }
    answers = {name: json.loads(result.to_json()) for name, result in results.items()}
    assert all(answer["rows"] for name, answer in answers.items() if name != "check")
    return answers | {name: array.fillna(-1).values.tolist() for name, array in arrays.items()}


def listening_hosts():
    return sorted({one.laddr.ip for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN})


def exposure(client):
    """The protocols of a cluster, and the addresses that its processes listen on, dashboards included."""
    workers = client.run(listening_hosts)
    hosts = {host for found in (client.run_on_scheduler(listening_hosts), *workers.values()) for host in found}
    protocols = {address.partition(":")[0] for address in (client.scheduler.address, *workers)}
    return {"protocols": sorted(protocols), "hosts": sorted(hosts)}


if __name__ == "__main__":
    machine, store, output = map(Path, sys.argv[1:])
    with hpcperf.cluster(slurm=True) as client, output.open("x") as file:
        answers = all_answers(machine, store)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        json.dump({"answers": answers, "exposure": exposure(client), "executed": sum(executed.values())}, file)
