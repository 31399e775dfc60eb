"""The files that a page of the manual takes its reader to have, written into the working directory."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from mined_worlds import WORKFLOW, syslog, workflow
from samples import T0, series, trace
from tool_writers import perf_sample

import hpcperf


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def metrics():
    write("pdu.csv", series("P", (0, 0.4), (60, 0.5)))
    write("rapl.csv", series("pkg0,pkg1", (0, 5e6, 7e6), (1, 9e7, 8e7)))


def tables():
    write("gpu.csv", "".join(f"2026/03/01 10:00:0{second}.000, 0, 45, 70.5 W\n" for second in range(3)))
    write("cdu.csv", "time,power_a,power_b\n0,900,800\n15,950,810\n")


def schedulers():
    shutil.copy("machine/sacct.txt", "march.txt")


def telemetry():
    job = {"jobId": 7, "startTime": T0, "duration": 120, "resources": [{"hostname": "cn02"}]}
    power = {"unit": {"base": "W"}, "timestep": 60, "series": [{"hostname": "cn02", "data": [300, 310, 305]}]}
    write("job-archive/7/meta.json", json.dumps(job))
    write("job-archive/7/data.json", json.dumps({"power": {"node": power}}))
    write("ipmi.log", "".join(f"{T0 + time}.0\nSys Power | 250 Watts | ok\n" for time in (0, 60)))
    write("turbostat.txt", "".join(f"Time_Of_Day_Seconds\tCPU\tPkgWatt\n{T0 + time}.5\t-\t95.5\n" for time in (0, 5)))


def profilers():
    write("trace.json", trace(0, ("solve", 0, 2, {"cat": "phase"}), ("halo", 2, 1, {"cat": "phase"})))
    stamps = [T0 * 10**6 + microseconds for microseconds in (500_000, 2_500_000)]
    write("perf.txt", "".join(perf_sample(time, ["main"], pid=100, tid=1, event="cache-misses") for time in stamps))
    header = "variable,source,line,time,iter,latency,dataSource,node\n"
    write("samples.out", header + "x,a.cc,7,cd9de,3,9,20,0\ny,a.cc,8,cd9df,3,5,64,1\n")


def logs():
    shutil.copytree("demo.zarr", "site.zarr")
    write("log/messages", "".join(syslog(0, lines=300)["text"]).replace(" cn", " cn0"))
    write("slurmctld.log", "[2026-03-02T11:00:00.000] _job_complete: JobId=1007 done\n")
    write("pipeline.log", "2026-03-02 10:00:30 cn01 ERROR corrected ECC fault in bank 3\n")


def mining():
    hpcperf.ingest("site.zarr", write("workflow.log", workflow(0, tasks=20).text), pattern=WORKFLOW)


def comparing():
    for seed, run in enumerate(["gcc-1", "gcc-2", "clang-1", "clang-2"]):
        files = hpcperf.simulate_frequencies(run, seed=seed, iterations=2).run()
        hpcperf.ingest("site.zarr", files.trace, run=run, set={"compiler": run[:-2]})


def plans():
    nodes = hpcperf.simulate_frequencies("nodes", iterations=2)
    shutil.copy(nodes.profile, "node.json")
    for number, frequency in enumerate([3.0e9, 2.4e9, 1.8e9], 1):
        files = nodes.run(frequency)
        hpcperf.ingest("site.zarr", files.trace, files.power, run=f"lulesh-{number}", set={"frequency": frequency})


def tuning():
    jobs = [f"{job}|solver|COMPLETED|{500 - 100 * job}|{job}G|{1000 * job + 5000}\n" for job in (1, 2, 3)]
    header = "JobID|JobName|State|ElapsedRaw|ReqCPUFreq|ConsumedEnergyRaw\n"
    hpcperf.ingest("site.zarr", write("sacct.txt", header + "".join(jobs)))


def estimates():
    times = np.tile(pd.date_range("2026-03-02", periods=100, freq="min"), 3)
    rows = pd.DataFrame({"time": times, "node": np.repeat(["cn01", "cn02", "cn03"], 100)})
    rows["mem_bw"] = np.random.default_rng(0).random(len(rows))
    rows["rapl_power (W)"] = (100 + 50 * rows["mem_bw"]).where(rows["node"] != "cn03")
    hpcperf.ingest("site.zarr", rows)


def power():
    write(
        "switches.csv", series("node,sensor,setting", (0, "cn01", "cpu:policy0", 2e9), (1, "cn01", "cpu:policy0", 3e9))
    )


#: By the name of the page.
WRITERS = {
    writer.__name__: writer
    for writer in (
        *(metrics, tables, schedulers, telemetry, profilers, logs),
        *(mining, comparing, plans, tuning, estimates, power),
    )
}
