"""`--attribution fit` and `auto`: how near the truth they come, and what they say when the data does not serve."""

import dask
import numpy as np
import pandas as pd
import pytest
from fit_worlds import PHASES, SECOND, START, World, load, make_world
from oracles import expected_in

import hpcperf
from hpcperf.model.errors import HpcperfError

BY_PHASE = "SELECT sum(energy) AS joules GROUP BY phase"


def figures(answer, key="phase"):
    return {row[key]: row["joules"] for row in answer.rows() if row[key] != "(idle)"}


def covers(answer, truth, key="phase"):
    return [row["joules_low"] <= truth[row[key]] <= row["joules_high"] for row in answer.rows() if row[key] in truth]


def said(answer):
    return " ".join(answer.notes)


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.mark.parametrize("case", ["fast-phases-counter", "fast-phases-skewed-gauge"])
def test_planted_joules(shared_data, ingest, case):
    folder = shared_data / "planted" / case
    expected, store = expected_in(folder), ingest(*folder.glob("rank*"), folder / "meter.csv", run="planted")
    if expected["meter_clock_ahead_s"]:
        hpcperf.align(store, apply=True)
        store.refresh()
    answer = store.ask(BY_PHASE)
    assert figures(answer) == pytest.approx(expected["joules_by_phase"], rel=0.03)
    assert "by a fit" in said(answer) and "by shares" not in said(answer)
    assert list(answer.to_pandas()) == ["phase", "joules", "joules_low", "joules_high"]
    assert answer.units["joules_low"] == "J"
    shared = store.ask(BY_PHASE, attribution="share")
    assert figures(shared)["write"] > 1.5 * expected["joules_by_phase"]["write"]
    assert list(shared.to_pandas()) == ["phase", "joules"]


def test_auto_shares_a_meter_whose_clock_is_off(shared_data, ingest):
    folder = shared_data / "planted" / "fast-phases-skewed-gauge"
    store = ingest(*folder.glob("rank*"), folder / "meter.csv", run="planted")
    answer = store.ask(BY_PHASE)
    assert answer.rows() == store.ask(BY_PHASE, attribution="share").rows()
    assert "Shares were used" in said(answer) and "`hpcperf align` may help" in said(answer)
    forced = store.ask(BY_PHASE, attribution="fit")
    assert "next to nothing" in said(forced) and forced.rows()[0]["joules_low"] is None


@pytest.mark.parametrize(
    ("kind", "finding"),
    [("instant", "instant readings"), ("mean", "each stamp ends"), ("mean_next", "each stamp starts")],
)
def test_the_fit_decides_a_kind_that_is_not_stated(tmp_path, random, kind, finding):
    world = make_world(random, in_step=True)
    meter = world.meter(random, kind, noise=0.3, lag=0.4)
    store = load(tmp_path / "unstated", world, meter)
    answer = store.ask(BY_PHASE)
    assert figures(answer) == pytest.approx(world.truth("region"), rel=0.03)
    assert f"{finding}, and divides them so. --column 'power=power[W]:{kind}'" in said(answer)
    total = store.ask("SELECT sum(energy)").rows()[0]["sum(energy)"]
    assert answer.to_pandas().joules.sum() == pytest.approx(total, rel=1e-9)

    stated = load(tmp_path / "stated", world, meter, column=f"power=power[W]:{kind}").ask(BY_PHASE)
    assert figures(stated) == pytest.approx(world.truth("region"), rel=0.03)
    assert "kind" not in said(stated) and "The fit finds" not in said(stated)


def test_an_integral_names_the_kind_that_was_assumed(ingest, write):
    hourly = write("hourly.csv", "time,node,power (kW)\n2026-03-01 10:00,a,1\n2026-03-01 11:00,a,3\n")
    store, remedy = ingest(hourly), "--column 'power=power[kW]:mean'"
    for question in ("SELECT sum(energy)", "SELECT integral(power)", "SELECT mean(power)"):
        assert "integrated as instant readings" in said(store.ask(question)) and remedy in said(store.ask(question))
    assert "instant" not in said(store.ask("SELECT max(power)"))
    answer = ingest(hourly, column="power=power[kW]:mean").ask("SELECT sum(energy) AS joules")
    assert answer.rows() == [{"joules": 4 * 3.6e6}] and "instant" not in said(answer)
    site = write("site.toml", '[[sensors]]\nname = "power"\nmeasures = "power:instant"\n')
    assert "instant" not in said(ingest(hourly, site=site).ask("SELECT sum(energy)"))


def test_draws_are_those_of_least_squares(tmp_path, random):
    """One node and a counter: a phase's joules are, but for the residuals' part, its coefficient times its seconds."""
    world = make_world(random, nodes=1)
    meter, spans = world.meter(random), world.spans
    stamps = START + np.arange(301) * SECOND
    seconds = np.column_stack(
        [
            np.diff(np.clip(stamps[:, None] - own.start.to_numpy(), 0, (own.end - own.start).to_numpy()).sum(axis=1))
            for own in (spans[spans.region == phase] for phase in PHASES)
        ]
    )
    gains = np.diff(meter.set_index("time")["energy (J)"][stamps])
    watts, misfit = np.linalg.lstsq(seconds / SECOND, gains)[:2]
    errors = np.sqrt(np.diag(np.linalg.inv(seconds.T / SECOND @ (seconds / SECOND))) * misfit / 296)
    answer = load(tmp_path / "store", world, meter).ask(BY_PHASE).to_pandas().set_index("phase").loc[list(PHASES)]
    assert answer.joules.to_numpy() == pytest.approx(watts * seconds.sum(axis=0) / SECOND, rel=2e-3)
    margins = (answer.joules_high - answer.joules).to_numpy() / (1.968 * errors * seconds.sum(axis=0) / SECOND)
    assert np.all((margins > 0.95) & (margins < 1.35))


def test_intervals_cover_the_truth(tmp_path):
    """A small version of benchmarks/fit_accuracy.py."""
    hits = []
    for seed in range(30):
        random = np.random.default_rng(seed)
        world = make_world(random, seconds=120, nodes=1)
        meter = world.meter(random, ("counter", "instant")[seed % 2], lag=random.random())
        hits += covers(load(tmp_path / str(seed), world, meter).ask(BY_PHASE), world.truth("region"))
    assert len(hits) == 120 and 0.88 <= np.mean(hits) < 1


def test_nodes_that_differ_are_fitted_apart(tmp_path, random):
    world = make_world(random)
    world.spans.loc[(world.spans.node == "cn1") & (world.spans.region == "write"), "watts"] = 70.0
    store = load(tmp_path / "store", world, world.meter(random, noise=0.3))
    rows = store.ask("SELECT sum(energy) AS joules WHERE phase IS NOT NULL GROUP BY node, phase").rows()
    found = {(row["node"], row["phase"]): row["joules"] for row in rows}
    assert found == pytest.approx(world.truth("node", "region"), rel=0.03)


def test_time_outside_every_region_may_draw_the_most(tmp_path, random):
    """As in a trace of MPI calls alone."""
    world = make_world(random)
    meter, truth = world.meter(random, noise=0.3), world.truth("region")
    spans = world.spans
    is_traced = (spans.region != "solve") | (spans.start == START) | (spans.end == spans.end.max())
    found = figures(load(tmp_path / "store", World(spans[is_traced], world.idle), meter).ask(BY_PHASE))
    found["solve"] += found.pop("(none)")
    assert found == pytest.approx(truth, rel=0.02)


def test_contexts_in_fixed_proportions_are_named(tmp_path, random):
    world = make_world(random)
    halo = world.spans[world.spans.region == "halo"]
    middle = (halo.start + halo.end) // 2
    halves = [halo.assign(end=middle, region="pack", watts=45.0), halo.assign(start=middle, region="send", watts=21.0)]
    world.spans = pd.concat([world.spans.drop(halo.index), *halves]).sort_values(["rank", "start"])
    # A stamp inside one of the two would tell them apart.
    meter = world.meter(random, noise=0.3)
    busy = halo.start.to_numpy()[:, None], halo.end.to_numpy()[:, None]
    for node, on_node in meter.groupby("node"):
        own = (halo.node == node).to_numpy()
        times = on_node.time.to_numpy()
        meter = meter.drop(on_node.index[((busy[0][own] < times) & (times < busy[1][own])).any(axis=0)])
    store = load(tmp_path / "store", world, meter)
    answer = store.ask("SELECT sum(energy) AS joules GROUP BY region")
    assert "cannot be told apart: pack and send." in said(answer)
    found, truth = figures(answer, "region"), world.truth("region")
    assert found["pack"] == pytest.approx(found["send"], rel=0.01)
    assert all(covers(answer, {name: truth[name] for name in ("pack", "send")}, "region"))
    (both,) = store.ask("SELECT sum(energy) AS joules WHERE region IN ('pack', 'send')").rows()
    assert both["joules"] == pytest.approx(truth["pack"] + truth["send"], rel=0.02)
    assert both["joules_high"] - both["joules_low"] < 0.05 * both["joules"]


def test_thousands_of_regions_are_pooled_by_phase(tmp_path, random):
    world = make_world(random)
    meter, truth = world.meter(random, noise=0.3), world.truth("region")
    regions = world.spans.region + random.integers(0, 800, len(world.spans)).astype(str)
    world.spans = world.spans.assign(phase=world.spans.region, region=regions)
    hpcperf.ingest(tmp_path / "store", world.trace(), format="intervals", run="run")
    store = hpcperf.ingest(tmp_path / "store", meter)
    answer = store.ask(BY_PHASE)
    assert figures(answer) == pytest.approx(truth, rel=0.02)
    assert "too many contexts" in said(answer) and "pooled by phase" in said(answer)
    by_region = store.ask("SELECT sum(energy) AS joules GROUP BY region").to_pandas()
    assert len(by_region) > 2000 and by_region.joules.sum() == pytest.approx(answer.to_pandas().joules.sum())


@pytest.mark.parametrize(
    ("seconds", "change", "message"),
    [
        (4, lambda meter: meter, "too little data: 4 readings"),
        (60, lambda meter: meter.assign(**{"power (W)": 200.0}), "constant at 200 W"),
        (60, lambda meter: meter.assign(time=meter.time + 3600 * SECOND), "no reading overlaps the run in time"),
    ],
)
def test_what_cannot_be_fitted_says_why(tmp_path, random, seconds, change, message):
    world = make_world(random, seconds, nodes=1)
    store = load(tmp_path / "store", world, change(world.meter(random, "mean")), column="power=power:mean")
    with pytest.raises(HpcperfError, match=message):
        store.ask(BY_PHASE, attribution="fit")
    answer = store.ask(BY_PHASE)
    assert message in said(answer) and answer.rows() == store.ask(BY_PHASE, attribution="share").rows()


def test_auto_shares_long_phases_without_reading_them_twice(tmp_path, random):
    world = make_world(random, nodes=1, phases={"solve": (20, 60.0), "halo": (8, 20.0)})
    store = load(tmp_path / "store", world, world.meter(random))
    answer = store.ask(BY_PHASE)
    assert "which readings every 1s resolve" in said(answer) and "joules_low" not in answer.units
    assert figures(store.ask(BY_PHASE, attribution="fit")) == pytest.approx(world.truth("region"), rel=0.01)


def test_auto_shares_what_draws_the_same_or_is_past_the_limit(tmp_path, random):
    world = make_world(random, phases={"solve": (0.2, 40.0), "halo": (0.1, 40.0)})
    store = load(tmp_path / "store", world, world.meter(random))
    assert "contexts explain only 0 %" in said(store.ask(BY_PHASE))
    with dask.config.set({"hpcperf.fit-readings": 100}), pytest.raises(HpcperfError, match="limit of 100"):
        store.ask(BY_PHASE, attribution="fit")
    assert "uses no fit" in said(store.ask("SELECT sum(energy) GROUP BY node", attribution="fit"))
    with pytest.raises(HpcperfError, match="auto, share, fit"):
        store.ask(BY_PHASE, attribution="guess")


def test_kernels_under_a_real_counter_thinned_to_a_reading_a_second(shared_data, ingest):
    case = shared_data / "otf2" / "mi300-power"
    full = ingest(case, column="*energy_count*=energy[uJ]:counter")
    readings = full.ask("SELECT max(energy) AS energy GROUP BY device, time").to_pandas()
    is_last = ~readings.device.duplicated(keep="last")
    kept = readings[(np.floor(readings.time).groupby(readings.device).diff() != 0) | is_last]
    store = ingest(case, column="A2*=skip", start="2026-01-01T00:00:00Z")
    start = store.ask("SELECT min(time) AS start").to_pandas().start[0]
    meter = kept.assign(time=start + pd.to_timedelta(kept.time, "s"))
    store = hpcperf.ingest(store, meter, column="energy=energy[J]:counter")
    kernels = expected_in(case)["energy_per_gpu_kernel"].items()
    truth = {name: kernel["counter_J"][f"device={device}"] for device, (name, kernel) in enumerate(kernels)}
    question = "SELECT sum(energy) AS joules WHERE region LIKE '%_kernel(%' GROUP BY region"
    fitted, shared = (store.ask(question, attribution=rule) for rule in ("fit", "auto"))
    assert figures(fitted, "region") == pytest.approx(truth, rel=0.02) and all(covers(fitted, truth, "region"))
    assert figures(shared, "region") != pytest.approx(truth, rel=0.05) and "too little data" in said(shared)
