"""Shards and packs keep a store's files few, and change no answer."""

import random

import dask.config
import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr
from oracles import SECOND, Event, table, totals
from trace_writers import WRITERS

import hpcperf
from hpcperf import HpcperfError

RANKS = 40


@pytest.mark.parametrize("rows", [5, 6, 320, 321, 700])
def test_a_sharded_column_opens_in_xarray(ingest, rows):
    values = np.random.default_rng(rows).normal(300, 20, rows)
    frame = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=rows, freq="s"), "power [W]": values})
    with dask.config.set({"hpcperf.chunk-rows": 5}):
        store = ingest(frame)
    (group,) = store.path.glob("segments/*/part-0/series")
    assert len(list(group.glob("value/c.*"))) == -(-rows // (5 * 64))
    np.testing.assert_array_equal(xr.open_zarr(group, consolidated=False, chunks=None)["value"], values)
    assert oracles.value(store, "SELECT max(power)") == values.max()


@pytest.mark.parametrize("at", [0, 300, -1030, -500, -1])
def test_damage_anywhere_in_a_shard_is_found(ingest, at):
    frame = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=50, freq="s"), "power [W]": np.arange(50.0)})
    with dask.config.set({"hpcperf.chunk-rows": 5}):
        store = ingest(frame)
    (shard,) = store.path.glob("segments/*/part-0/series/value/c.*")
    content = bytearray(shard.read_bytes())
    content[at] ^= 0x40
    shard.write_bytes(content)
    assert [str(shard) in row["problem"] for row in hpcperf.check(store).rows()] == [True]
    with pytest.raises(HpcperfError, match="damaged"):
        store.ask("SELECT max(power)")


def short_rank(rank):
    rng, line = random.Random(rank), []
    for second, name in enumerate(rng.choices(["f", "g", f"only{rank}"], k=2) if rank % 3 else "fg"):
        end = (10 * second + rng.randint(1, 9)) * SECOND
        line += [
            Event(True, name, 10 * second * SECOND, 0 if rank % 2 else None),
            Event(False, name, end, 0 if rank % 2 else None),
        ]
    return line


@pytest.mark.parametrize("form", ["json", "caliper"])
@pytest.mark.parametrize("chunk_rows", [1 << 19, 16 * 20])
def test_the_files_of_many_small_ranks_share_arrays(tmp_path, form, chunk_rows):
    trace = {(rank, 0): short_rank(rank) for rank in range(RANKS)}
    files = WRITERS[form](tmp_path, trace)
    with dask.config.set({"hpcperf.chunk-rows": chunk_rows}):
        store = hpcperf.ingest(tmp_path / "store", files)
    groups = list(store.path.glob("segments/*/*/states"))
    assert len(groups) <= (2 if chunk_rows > 1000 else RANKS / 3)
    assert (
        sum(xr.open_zarr(group, consolidated=False).sizes["row"] for group in groups)
        == store.dataset("states").sizes["row"]
    )
    expected, question = totals(oracles.calls(trace), "rank", "region"), "SELECT sum(duration) GROUP BY rank, region"
    assert table(store, question, 2) == expected
    assert not hpcperf.check(store).rows()
    hpcperf.remove(store, source=files[7])
    assert table(store, question, 2) == {key: seconds for key, seconds in expected.items() if key[0] != 7}


def test_packed_samples_keep_their_own_labels(ingest, write):
    rows = {rank: [(f"a{rank % 5}", rank), (f"b{rank % 3}", 2 * rank), ("", 1)] for rank in range(20)}
    files = [
        write(f"{rank}.csv", "time [s],rank,variable,latency\n" + "".join(f"1,{rank},{v},{n}\n" for v, n in own))
        for rank, own in rows.items()
    ]
    store = ingest(files, format="samples")
    assert len(list(store.path.glob("segments/*/*/"))) == 1
    expected = {(rank, name or "(none)"): amount for rank, own in rows.items() for name, amount in own}
    assert table(store, "SELECT sum(latency) GROUP BY rank, variable", 2) == expected


def test_a_bad_file_among_many_is_named_and_nothing_lands(tmp_path):
    files = WRITERS["json"](tmp_path, {(rank, 0): short_rank(rank) for rank in range(RANKS)})
    files[23].write_text(files[23].read_text()[:100])
    with pytest.raises(HpcperfError, match=r"23\.json.*cut off"):
        hpcperf.ingest(tmp_path / "store", files)
    assert not (tmp_path / "store").exists()


def test_a_removed_job_log_leaves_no_nodes_behind_in_its_pack(ingest, write):
    header, hosts = "JobID|Start|End|NodeList\n", ["cn1"] * 15 + ["other[1-3]"]
    logs = [
        write(f"{job}.txt", f"{header}{job}|2026-03-01T{job:02}:00:00|2026-03-01T{job:02}:50:00|{nodes}\n")
        for job, nodes in enumerate(hosts)
    ]
    store = ingest(logs)
    assert len(list(store.path.glob("segments/*/*/"))) == 1
    assert table(store, "SELECT count(*) FROM jobs GROUP BY node") == {"cn1": 15, "other1": 1, "other2": 1, "other3": 1}
    hpcperf.remove(store, source=logs[-1])
    meter = pd.DataFrame({"time": pd.date_range("2026-03-01", periods=144, freq="10min"), "power [W]": 1000})
    hpcperf.ingest(store, meter, site=write("site.toml", '[[sensors]]\nname = "power"\ncovers = "site"'))
    assert oracles.value(store, "SELECT sum(energy) WHERE job = 1") == pytest.approx(1000 * 3000)
