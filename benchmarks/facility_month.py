"""A month of 1,000 nodes at one minute, and 100,000 jobs on them.

The import, all the way to a committed store with its cube, runs beside `pyarrow.csv` reading the same file. Energy by
job runs beside a DuckDB range join over the same data in DuckDB's own tables.
"""

import argparse
import shutil
import tempfile
import threading
from functools import partial
from pathlib import Path

import harness

START, MINUTES = 1_772_323_200, 30 * 24 * 60
#: Each reading is the mean of the minute that it ends, which both sides can divide among jobs exactly.
MEANING = "power=power[W]:mean"
#: Seconds after which a DuckDB join is stopped.
PATIENCE = 60


def prepare(folder, nodes, jobs):
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    names = pa.array([f"cn{node:04d}" for node in range(nodes)])
    with (folder / "power.csv").open("wb") as file:
        file.write(b"time,node,power (W)\n")
        for minutes in np.array_split(np.arange(1, MINUTES + 1), 30):
            stamps = np.datetime_as_string((START + 60 * minutes).astype("datetime64[s]"), timezone="UTC")
            columns = {
                "time": pa.array(stamps).take(np.repeat(np.arange(len(minutes)), nodes)),
                "node": names.take(np.tile(np.arange(nodes), len(minutes))),
                "power": np.round(random.uniform(120, 520, len(minutes) * nodes), 1),
            }
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)
    # Jobs follow each other, with pauses, on groups of 1 to 8 nodes.
    widths = np.resize([1, 1, 2, 4, 8, 4], nodes)
    firsts = np.cumsum(widths) - widths
    groups = [
        (first, min(first + width, nodes) - 1) for first, width in zip(firsts, widths, strict=True) if first < nodes
    ]
    frames = []
    for (first, last), ids in zip(groups, np.array_split(np.arange(jobs), len(groups)), strict=True):
        edges = START + np.sort(random.choice(MINUTES * 60, len(ids) + 1, replace=False))
        ends = edges[1:] - (np.diff(edges) * random.uniform(0, 0.1, len(ids))).astype(int)
        frames.append(pd.DataFrame({"job": ids + 1, "first": first, "last": last, "start": edges[:-1], "end": ends}))
    held = pd.concat(frames, ignore_index=True)
    held.to_parquet(folder / "jobs.parquet")
    log = {
        "JobID": held["job"],
        "User": "user" + (held["job"] % 200).astype(str),
        "State": "COMPLETED",
        "Start": pd.to_datetime(held["start"], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S"),
        "End": pd.to_datetime(held["end"], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S"),
        "NCPUS": 64 * (held["last"] - held["first"] + 1),
        "NodeList": [f"cn[{a:04d}-{b:04d}]" for a, b in zip(held["first"], held["last"], strict=True)],
    }
    pd.DataFrame(log).to_csv(folder / "sacct.txt", sep="|", index=False)


def import_with_hpcperf(folder):
    import hpcperf

    def work():
        shutil.rmtree(folder / "store", ignore_errors=True)
        imported = hpcperf.ingest(folder / "store", folder / "power.csv", column=MEANING).imported
        return {"rows": imported.rows()[0]["series"]}

    return work


def read_with_pyarrow(folder):
    import pyarrow.csv

    return lambda: {"rows": pyarrow.csv.read_csv(folder / "power.csv").num_rows}


def join_with_hpcperf(folder):
    import hpcperf

    hpcperf.ingest(folder / "store", folder / "sacct.txt")

    def work():
        frame = hpcperf.open(folder / "store").ask("SELECT sum(energy) AS joules GROUP BY job").to_pandas()
        frame = frame[frame["job"] != "(idle)"]
        return dict(zip(frame["job"], frame["joules"], strict=True))

    return work


def join_with_duckdb(folder, by_day=False):
    import duckdb

    database = duckdb.connect().execute("SET enable_progress_bar = false")
    database.execute(
        """CREATE TABLE readings AS SELECT epoch(time)::BIGINT AS until, node[3:]::INTEGER AS node, "power (W)" AS watts
           FROM read_csv(?)""",
        [str(folder / "power.csv")],
    )
    database.execute(
        """CREATE TABLE held AS SELECT job, unnest(range(first, last + 1))::INTEGER AS node, start, "end"
           FROM read_parquet(?)""",
        [str(folder / "jobs.parquet")],
    )
    # Without the day as a second equality, DuckDB tries each reading against every job of its node.
    query = f"""WITH daily AS (SELECT *, unnest(range(start // 86400, ("end" + 60) // 86400 + 1)) AS day FROM held)
                SELECT job::VARCHAR, sum(watts * (least(until, "end") - greatest(until - 60, start)))
                FROM readings JOIN {"daily" if by_day else "held"} AS jobs
                  ON readings.node = jobs.node AND until > start AND until < "end" + 60
                     {"AND until // 86400 = day" * by_day}
                GROUP BY job"""

    def work():
        timer = threading.Timer(PATIENCE, database.interrupt)
        timer.start()
        try:
            return dict(database.execute(query).fetchall())
        except duckdb.InterruptException:
            return None
        finally:
            timer.cancel()

    return work


STAGES = {
    "Import": {"hpcperf ingest": import_with_hpcperf, "pyarrow.csv.read_csv": read_with_pyarrow},
    "Energy by job": {
        "hpcperf ask": join_with_hpcperf,
        "DuckDB range join": join_with_duckdb,
        "DuckDB range join, also on the day": partial(join_with_duckdb, by_day=True),
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        stage, name, folder = options.child
        harness.report(STAGES[stage][name](Path(folder)), options.repeats)
        return
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.nodes, options.jobs)
        for stage, contenders in STAGES.items():
            results = {
                name: harness.run_child(__file__, "--child", stage, name, folder, "--repeats", options.repeats)
                for name in contenders
            }
            harness.require_agreement(results)
            harness.print_table(f"{stage}: {options.nodes * MINUTES:,} readings, {options.jobs:,} jobs", results)


if __name__ == "__main__":
    main()
