"""`cube`, `series` and `dataset`: lazy, and equal to a plain loop whether or not a stored level serves them."""

import shutil

import dask
import numpy as np
import pandas as pd
import pytest
from samples import T0, series, trace

import hpcperf


def refuse_to_compute(graph, keys, **options):
    raise AssertionError("computed too early")


@pytest.fixture
def spans():
    """By rank: (phase, start, length) in milliseconds, back to back."""
    random = np.random.default_rng(1)
    lengths = random.integers(1, 900, (2, 60))
    return [
        list(zip(random.choice(["a", "b"], 60).tolist(), (np.cumsum(own) - own).tolist(), own.tolist(), strict=True))
        for own in lengths
    ]


@pytest.fixture
def store(ingest, write, spans):
    files = [
        write(
            f"{rank}.json",
            trace(rank, *[(name, at / 1e3, ms / 1e3, {"cat": "phase"}) for name, at, ms in own], host=f"n{rank}"),
        )
        for rank, own in enumerate(spans)
    ]
    return ingest(*files, run="r")


@pytest.mark.parametrize("milliseconds", [7, 1000, 3000])
@pytest.mark.parametrize("stored", [True, False])
def test_the_cube_equals_a_loop(store, spans, milliseconds, stored):
    if not stored:
        shutil.rmtree(store.path / "derived")
    with dask.config.set(scheduler=refuse_to_compute):
        cube = store.cube("duration", step=f"{milliseconds}ms", run="r")
    assert (cube.dims, cube["node"].values.tolist(), cube.attrs["units"]) == (
        ("rank", "phase", "time"),
        ["n0", "n1"],
        "s",
    )
    expected = np.zeros(cube.shape)
    for rank, own in enumerate(spans):
        for name, start, length in own:
            bins = (T0 * 1000 + np.arange(start, start + length)) // milliseconds - T0 * 1000 // milliseconds
            np.add.at(expected[rank, "ab".index(name)], bins, 1e-3)
    np.testing.assert_allclose(cube, expected, atol=1e-12)


def test_an_overview_reads_no_raw_chunk(store, spans):
    for chunk in store.path.glob("segments/*/*/states/*/c.*"):
        chunk.unlink()
    assert store.cube(step="10s").sum() == pytest.approx(sum(length for own in spans for _, _, length in own) / 1e3)


def test_a_stale_cube_is_bypassed_and_rebuilt(store, write):
    before = float(store.cube(step="1s").sum())
    late = write("late.json", trace(0, ("a", 2000, 5, {"cat": "phase"})))
    assert hpcperf.ingest(store, late, run="r").cube(step="1min").sum() == pytest.approx(before + 5)
    assert len(list(store.path.glob("derived/*/"))) == 1
    hpcperf.remove(store, source=late)
    assert store.cube(step="1min").sum() == pytest.approx(before)


@pytest.mark.parametrize("chunk_rows", [64, 1 << 19], ids=["stored", "raw"])
def test_a_series_keeps_its_spike_and_its_gap(ingest, write, chunk_rows):
    seconds = [*range(40, 161), *range(280, 341)]  # from a whole minute
    rows = [(t, node, 900 if (t, node) == (70, "n2") else 100) for t in seconds for node in ("n2", "n10")]
    with dask.config.set({"hpcperf.chunk-rows": chunk_rows}):
        store = ingest(write("m.csv", series("node,power (W)", *rows)))
    assert (store.path / "derived").exists() == (chunk_rows == 64)
    with dask.config.set(scheduler=refuse_to_compute):
        mean, peak, joules = (
            store.series(m, step="1min", aggregate=a) for m, a in [("power", None), ("power", "max"), ("energy", None)]
        )
    assert (mean.dims, mean["node"].values.tolist(), mean.attrs["units"]) == (("node", "time"), ["n2", "n10"], "W")
    np.testing.assert_allclose(mean[0], [100 + 800 / 60, 100, 100, np.nan, 100, 100])
    np.testing.assert_allclose(peak[0], [900, 100, 100, np.nan, 100, 100])
    np.testing.assert_allclose(joules[0], [6800, 6000, np.nan, np.nan, 6000])


def test_a_dataset_gives_samples_their_state(store, spans):
    times = pd.to_datetime([T0 * 1000 + start for _, start, _ in spans[1]], unit="ms")
    hpcperf.ingest(store, pd.DataFrame({"time": times, "rank": 1, "latency": range(60)}), format="samples", run="r")
    with dask.config.set(scheduler=refuse_to_compute):
        samples = store.dataset("samples", run="r")
    assert samples["phase"].values.tolist() == [name for name, _, _ in spans[1]]
    assert samples["latency"].sum() == 1770
    assert (samples["time"].values == times).all()
    assert store.dataset("contexts")["path"].values[store.dataset("states")["context"]].tolist().count("(none)") >= 2
