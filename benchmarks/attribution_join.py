"""Give each of 30 M samples the phase in force at its time, and sum by phase: hpcperf beside Polars, DuckDB and pandas.

Every contender starts from its own files on disk (a store, or Parquet sorted by rank and time) and does the join anew
each time. The samples are stored with no context, and nothing is kept between calls.
"""

import argparse
import tempfile
from pathlib import Path

import harness

RANKS, PHASES = 16, [f"phase{n}" for n in range(12)]


def prepare(folder, rows):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    import hpcperf

    random, each = np.random.default_rng(0), rows // RANKS
    names = pa.array(PHASES)
    writers = {}
    for rank in range(RANKS):
        edges = 1_772_000_000 * 10**9 + np.cumsum(random.integers(1_000, 200_000, each + 1))
        ranks = np.full(each, rank, np.int32)
        phase = pa.DictionaryArray.from_arrays(random.integers(0, len(PHASES), each).astype(np.int32), names)
        times = np.sort(random.integers(edges[0], edges[-1], each))
        tables = {
            "states": {"rank": ranks, "start": edges[:-1], "end": edges[1:], "region": phase},
            "samples": {"rank": ranks, "time": times, "latency": random.integers(4, 2000, each)},
        }
        for name, columns in tables.items():
            table = pa.table(columns)
            if name not in writers:
                writers[name] = pq.ParquetWriter(folder / f"{name}.parquet", table.schema)
            writers[name].write_table(table)
    for writer in writers.values():
        writer.close()
    hpcperf.ingest(folder / "store", folder / "states.parquet", format="intervals", run="run", phase="phase*")
    hpcperf.ingest(folder / "store", folder / "samples.parquet", format="samples", run="run")


def with_hpcperf(folder):
    import hpcperf
    import hpcperf.query.answer

    def work():
        rows = hpcperf.open(folder / "store").ask("SELECT sum(latency) AS latency GROUP BY phase").rows()
        return {row["phase"]: row["latency"] for row in rows}

    return work


def with_polars(folder):
    import polars as pl

    def work():
        states = pl.scan_parquet(folder / "states.parquet").select("rank", "start", "region")
        joined = pl.scan_parquet(folder / "samples.parquet").join_asof(
            states, left_on="time", right_on="start", by="rank", check_sortedness=False
        )
        return dict(joined.group_by("region").agg(pl.col("latency").sum()).collect().iter_rows())

    return work


def with_duckdb(folder):
    import duckdb

    query = """SELECT region, sum(latency) FROM read_parquet(?) a
               ASOF JOIN read_parquet(?) s ON a.rank = s.rank AND a.time >= s.start GROUP BY region"""
    files = [str(folder / name) for name in ("samples.parquet", "states.parquet")]
    return lambda: dict(duckdb.connect().execute("SET enable_progress_bar = false").execute(query, files).fetchall())


def with_pandas(folder):
    import pandas as pd

    def work():
        states = pd.read_parquet(folder / "states.parquet", columns=["rank", "start", "region"])
        samples = pd.read_parquet(folder / "samples.parquet")
        joined = pd.merge_asof(
            samples.sort_values("time"), states.sort_values("start"), left_on="time", right_on="start", by="rank"
        )
        return joined.groupby("region", observed=True)["latency"].sum().to_dict()

    return work


CONTENDERS = {"hpcperf": with_hpcperf, "Polars": with_polars, "DuckDB": with_duckdb, "pandas": with_pandas}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000, help="of samples, and of states")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        harness.report(CONTENDERS[options.child[0]](Path(options.child[1])), options.repeats)
        return
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.rows)
        results = {
            name: harness.run_child(__file__, "--child", name, folder, "--repeats", options.repeats)
            for name in CONTENDERS
        }
    harness.require_agreement(results, tolerance=0)
    harness.print_table(f"{options.rows:,} samples attributed to {options.rows:,} states", results)


if __name__ == "__main__":
    main()
