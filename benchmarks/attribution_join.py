"""Give each of 30 M samples the phase in force at its time, and sum by phase: hpcperf beside Polars, DuckDB and pandas.

Every contender starts from its own files on disk (a store, or Parquet sorted by rank and time) and does the join anew
each time. The samples are stored with no context, and nothing is kept between calls.
"""

import argparse
import tempfile
from pathlib import Path

import harness

RANKS, PHASES = 16, [f"phase{n}" for n in range(12)]
NEEDED = {"states": ("time", "context"), "samples": ("time", "latency")}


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


def only_reading(folder):
    """The four columns that the join needs, decoded by the same code and tasks, and then dropped."""
    from functools import partial

    from hpcperf.parallel import run_all
    from hpcperf.store.catalog import Catalog

    def read(table, chunk):
        return sum(len(table.read(column, chunk)) for column in NEEDED[table.shape])

    def work():
        parts = Catalog.open(folder / "store").parts
        tables = [table for part in parts for table in part.tables.values() if table.shape in NEEDED]
        run_all("read", [partial(read, table, chunk) for table in tables for chunk in range(table.chunk_count)])
        return {}

    return work


def reading_with_zarr(folder):
    from functools import partial

    import zarr

    from hpcperf.parallel import run_all

    def read(array, start):
        return len(array[start : start + array.chunks[0]])

    def work():
        paths = (
            path for shape, names in NEEDED.items() for n in names for path in folder.glob(f"store/*/*/*/{shape}/{n}")
        )
        arrays = [zarr.open_array(path, mode="r") for path in paths]
        run_all("read", [partial(read, a, start) for a in arrays for start in range(0, a.shape[0], a.chunks[0])])
        return {}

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


CONTENDERS = {
    "hpcperf": with_hpcperf,
    "Reading its chunks": only_reading,
    "Reading them with zarr": reading_with_zarr,
    "Polars": with_polars,
    "DuckDB": with_duckdb,
    "pandas": with_pandas,
}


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
