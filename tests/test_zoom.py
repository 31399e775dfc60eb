"""Screen-sized summaries, from the raw shapes and from stored levels, against slow and obvious sums."""

import shutil

import dask
import numpy as np
import pandas as pd
import pytest
import skewed
import zarr
from oracles import COUNTER, SECOND, START, Event
from trace_writers import write_otf2

import hpcperf
from hpcperf.zoom import kept, levels, series, states

MINUTE = 60 * SECOND


def stamp(time):
    return pd.Timestamp(START + int(time), tz="UTC")


def edges_of(summary):
    starts = summary["time"].values.astype("M8[ns]").view(np.int64) - START
    return np.append(starts, starts[-1] + round(summary["time"].attrs["step"] * SECOND))


@pytest.fixture(params=["raw", "stored"])
def route(request, monkeypatch):
    """Small data takes the route of large data too."""
    monkeypatch.setattr(kept, "_PIECE_ROWS", 16)
    if request.param == "stored":
        monkeypatch.setattr(states, "_QUICK_STATES", 0)
        monkeypatch.setattr(states, "_STATES_PER_BIN", 1)
        monkeypatch.setattr(series, "_QUICK_READINGS", 0)
        monkeypatch.setattr(levels, "_CHUNK_BYTES", 1000)
    with dask.config.set({"hpcperf.chunk-rows": 257}):
        yield request.param


def random_spans(seed, names, ranks=5, each=900):
    random, frames = np.random.default_rng(seed), []
    for rank in range(ranks):
        edges = np.cumsum(random.choice([1_000, 70_000, 2_000_000], each + 1) + random.integers(0, 999, each + 1))
        spans = {"rank": rank, "node": f"n{rank // 2}", "start": edges[:-1], "end": edges[1:]}
        frames.append(pd.DataFrame(spans | {"region": random.choice(names, each)})[random.random(each) > 0.1])
    return pd.concat(frames, ignore_index=True)


def stored(ingest, spans):
    dated = spans.assign(**{edge: pd.to_datetime(START + spans[edge], utc=True) for edge in ("start", "end")})
    return ingest(dated, format="intervals", run="run")


def overlap_shares(spans, edges):
    inside = np.minimum(spans["end"].values[:, None], edges[1:]) - np.maximum(
        spans["start"].values[:, None], edges[:-1]
    )
    return np.maximum(inside, 0).sum(axis=0) / np.diff(edges)


@pytest.mark.parametrize("seed", range(2))
def test_shares_of_any_window(ingest, route, seed):
    spans, random = random_spans(seed, ["a", "b", "c"]), np.random.default_rng(seed)
    store = stored(ingest, spans)
    for length in (600e6, 90e6, 4e6, 30e3, 40):
        start = random.integers(3e6, 400e6)
        shares = store.timeline("region", time=(stamp(start), stamp(start + length)), ranks=[1, 4], width=120)
        edges = edges_of(shares)
        assert shares["rank"].values.tolist() == [1, 4]
        assert edges[0] <= start and edges[-1] >= min(start + length, spans["end"].max())
        assert 25 <= shares.sizes["time"] <= 175
        for (rank, region), own in spans[spans["rank"].isin([1, 4])].groupby(["rank", "region"]):
            found = shares.isel(location=int(rank == 4)).sel(value=region)
            np.testing.assert_allclose(found, overlap_shares(own, edges), atol=0.002)
    assert any((store.path / "derived").glob("*/step-*/c.0.0.0")) == (route == "stored")


def test_the_smallest_values_are_pooled_and_none_is_lost(ingest, route):
    spans = random_spans(3, [f"region {number}" for number in range(30)])
    shares = stored(ingest, spans).timeline("region", width=50)
    largest = (spans["end"] - spans["start"]).groupby(spans["region"]).sum().nlargest(11).index.tolist()
    assert shares["value"].values.tolist() == [*largest, "(other)"]
    rest = spans[(spans["rank"] == 0) & ~spans["region"].isin(largest)]
    np.testing.assert_allclose(
        shares.sel(location=0, value="(other)"), overlap_shares(rest, edges_of(shares)), atol=0.002
    )


def test_single_states_come_whole_or_not_at_all(ingest, route):
    spans = random_spans(4, ["a", "b"])
    store, window = stored(ingest, spans), (stamp(100e6), stamp(130e6))
    expected = spans[(spans["end"] > 100e6) & (spans["start"] < 130e6) & (spans["node"] == "n1")]
    found = store.events("states", time=window, nodes=["n1"], limit=len(expected))
    assert found["region"].tolist() == expected["region"].tolist()
    assert (found["start"].values.view(np.int64) - START).tolist() == expected["start"].tolist()
    np.testing.assert_array_equal(found["duration"], (expected["end"] - expected["start"]) / SECOND)
    assert store.events("states", time=window, nodes=["n1"], limit=len(expected) - 1) is None


def machine_log(nodes=12, minutes=3000):
    watts = np.random.default_rng(0).uniform(200, 220, (nodes, minutes))
    watts[7, 1234], watts[2, 2001] = 900, 3
    times = pd.to_datetime(START + np.arange(minutes) * MINUTE, utc=True)
    frames = (pd.DataFrame({"time": times, "node": f"n{node}", "power [W]": watts[node]}) for node in range(nodes))
    return pd.concat(frames), watts


@pytest.mark.parametrize("minutes", [3000, 1100, 200, 9])
@pytest.mark.parametrize("width", [7, 300])
def test_one_reading_shows_at_every_zoom(ingest, route, minutes, width):
    store = ingest(machine_log()[0])
    for node, minute, statistic, watts in ((7, 1234, "max", 900), (2, 2001, "min", 3)):
        window = stamp((minute - minutes / 3) * MINUTE), stamp((minute + minutes / 2) * MINUTE)
        envelope = store.envelope("power", time=window, width=width)
        at = np.searchsorted(edges_of(envelope), minute * MINUTE, "right") - 1
        assert envelope[statistic].values[node, at] == watts
        assert envelope["node"].values[node] == f"n{node}"
        assert envelope.sizes["time"] <= max(1.5 * width + 2, 260)


def test_means_are_those_of_the_line_through_the_readings(ingest, route):
    log, watts = machine_log()
    envelope = ingest(log).envelope("power", time=(stamp(100 * MINUTE), stamp(2900 * MINUTE)), nodes=["n7"], width=150)
    minutes = np.arange(0, 60 * 2999 + 1) / 60
    line = np.interp(minutes, np.arange(3000), watts[7])
    area = np.append(0, np.cumsum((line[1:] + line[:-1]) / 120))
    edges = edges_of(envelope) / MINUTE
    np.testing.assert_allclose(
        envelope["mean"][0], np.diff(np.interp(edges, minutes, area)) / np.diff(edges), rtol=1e-4
    )
    assert envelope.attrs["units"] == "W"


def test_the_cube_answers_an_overview_before_there_are_levels(ingest, monkeypatch):
    monkeypatch.setattr(series, "_QUICK_READINGS", 0)
    with dask.config.set({"hpcperf.chunk-rows": 4096}):
        store = ingest(machine_log()[0])
    envelope = store.envelope("power", width=300)
    assert len(list((store.path / "derived").glob("*-*"))) == 1
    assert (envelope["max"].max(), envelope["min"].min(), envelope["time"].attrs["step"]) == (900, 3, 600)


def test_a_gap_stays_a_gap_and_a_counter_is_its_rate(ingest, route):
    seconds = np.r_[0:300, 700:1000]
    log = pd.DataFrame(
        {"time": pd.to_datetime(START + seconds * SECOND, utc=True), "node": "n0", "energy [kJ]": seconds / 4}
    )
    envelope = ingest(log).envelope("energy", width=200)
    edges, mean = edges_of(envelope) / SECOND, envelope["mean"].values[0]
    is_in_gap = (edges[:-1] >= 299) & (edges[1:] <= 700)
    assert is_in_gap.sum() > 20 and np.isnan(envelope["max"].values[0, is_in_gap]).all()
    np.testing.assert_allclose(mean[~is_in_gap & (edges[:-1] < 999)], 250, rtol=1e-4)
    assert (envelope.attrs["units"], envelope.attrs["is_rate"]) == ("W", True)


def test_a_counter_of_a_trace_keeps_its_total_and_its_burst(tmp_path, ingest, route):
    gains = np.random.default_rng(0).integers(90, 110, 1200)
    gains[700] = 50_000
    totals = np.append(0, np.cumsum(gains))
    line = [Event(at % 2 == 0, "f", at * 10**6, int(totals[at])) for at in range(1200)]
    store = ingest(*write_otf2(tmp_path / "trace", {(0, 0): line}), run="run")
    for width in (5, 100):
        envelope = store.envelope(COUNTER, run="run", width=width)
        covered = np.diff(np.clip(edges_of(envelope), 0, 1199 * 10**6)) / SECOND
        assert np.nansum(envelope["mean"].values[0] * covered) == pytest.approx(totals[1199], rel=1e-4)
        assert envelope["max"].max() == pytest.approx(50_000 / 1e-3, rel=1e-4)
    assert envelope.attrs["units"] == "1/s"


@pytest.mark.parametrize("route", ["stored"], indirect=True)
def test_levels_are_zarr_and_are_neither_needed_nor_stale(ingest, route):
    log, _ = machine_log()
    store = ingest(log)
    shutil.rmtree(store.path / "derived")
    first = store.envelope("power", width=3000)
    (folder,) = (store.path / "derived").glob("*-*")
    np.testing.assert_array_equal(zarr.open_group(folder, mode="r")[f"step-{MINUTE}"][:, 2], first["max"])
    next(folder.glob(f"step-{MINUTE}/c.0.0.1")).write_bytes(b"damaged")
    kept.forget()
    assert hpcperf.open(store.path).envelope("power", width=3000)["max"].max() == 900
    hpcperf.ingest(store, log.head(2).assign(**{"power [W]": 5000.0}))
    assert store.envelope("power", width=3000)["max"].max() == 5000


@pytest.mark.parametrize("route", ["stored"], indirect=True)
def test_a_store_that_cannot_be_written_still_zooms(ingest, route, monkeypatch):
    def refuse(*_):
        raise PermissionError("read-only")

    store = ingest(machine_log()[0])
    monkeypatch.setattr(levels, "deriving", refuse)
    assert store.envelope("power", width=3000)["max"].max() == 900
    assert len(list((store.path / "derived").glob("*-*"))) == 1


def test_messages_of_a_window_are_those_of_the_trace(demo_store):
    store = demo_store
    rows = store.dataset("messages", run="stencil").to_dataframe()
    sends, receives = rows[rows["kind"] == "send"], rows[rows["kind"] == "receive"]
    expected = pd.merge(
        sends.assign(order=sends.groupby(["rank", "peer", "tag"]).cumcount()),
        receives.assign(order=receives.groupby(["rank", "peer", "tag"]).cumcount()),
        left_on=["rank", "peer", "tag", "order"],
        right_on=["peer", "rank", "tag", "order"],
    )
    start, end = expected["time_y"].quantile(0.3), expected["time_x"].quantile(0.5)
    expected = expected[
        (expected["time_y"] >= start) & (expected["time_x"] < end) & (expected["rank_x"] < 3) & (expected["rank_y"] < 3)
    ]
    found = store.events("messages", run="stencil", time=(start, end), ranks=[0, 1, 2])
    columns = found[["start", "end", "sender", "receiver"]], expected[["time_x", "time_y", "rank_x", "rank_y"]]
    assert len(found) > 10
    assert sorted(columns[0].itertuples(False, None)) == sorted(columns[1].itertuples(False, None))


def test_a_run_with_no_wall_clock_counts_seconds(ingest):
    store = ingest(skewed.Program.periodic(10, [1, 3]).table(start=None), format="intervals", run="run")
    shares = store.timeline("region", time=(4.1, "4.9s"), width=10)
    assert shares["time"][0] <= 4.1 and (shares.sel(value="solve", time=slice(4.1, 4.8)) == 1).all()
    with pytest.raises(hpcperf.HpcperfError, match="no wall clock"):
        store.timeline(time=("2026-03-01 10:00", "2026-03-01 11:00"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "regoin"}, "region"),
        ({"time": (3, 1)}, "not after its start"),
        ({"time": "2s"}, "a start and an end"),
        ({"time": ("soon", 4)}, "not a duration"),
        ({"time": (0, float("inf"))}, "not a time"),
        ({"width": 10**9}, "20,000"),
    ],
)
def test_a_bad_window_is_refused(ingest, options, cause):
    with pytest.raises(hpcperf.HpcperfError, match=cause):
        stored(ingest, random_spans(0, ["a"], each=5)).timeline(**options)
