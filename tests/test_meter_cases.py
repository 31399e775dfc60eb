"""Meters as they really behave: wrapping, nested, slow, and with holes."""

import pytest
from samples import T0, answers, notes, series, trace

import hpcperf
from hpcperf import HpcperfError

WRAPS = "energy=energy[J]:counter(1000)"


def test_counter_wraps(ingest, write):
    store = ingest(write("m.csv", series("energy (J)", (0, 900), (1, 980), (2, 60), (3, 140), (4, 140))), column=WRAPS)
    assert answers(store, "SELECT sum(energy), mean(power), max(power)") == [(240, 60, 80)]


def test_a_fall_with_no_range_is_not_covered(ingest, write):
    store = ingest(write("m.csv", series("energy (J)", (0, 900), (1, 980), (2, 60), (3, 140))))
    assert answers(store, "SELECT sum(energy), coverage(energy)") == [(160, pytest.approx(2 / 3))]
    assert "range" in notes(store, "SELECT sum(energy)")


def test_a_wrap_could_hide_in_a_step_that_is_no_gap(ingest, write):
    rows = [(0, 300), (5, 700), (10, 100), (40, 500), (45, 900)]
    store = ingest(write("m.csv", series("energy (J)", *rows)), column=WRAPS)
    assert answers(store, "SELECT sum(energy), coverage(energy)") == [(1200, pytest.approx(15 / 45))]
    assert "33.33 %" in notes(store, "SELECT sum(energy)")


def test_a_long_gap_is_not_bridged(ingest, write):
    store = ingest(write("m.csv", series("power (W)", *[(t, 100) for t in (0, 1, 2, 12, 13, 24, 25)])))
    assert answers(store, "SELECT sum(energy), coverage(power)") == [(1400, pytest.approx(14 / 25))]
    assert answers(store, "SELECT sum(energy) WHERE time BETWEEN 14s AND 20s") == [(None,)]


DOMAINS = {"psys": 150, "package-0": 100, "core": 70, "dram": 20, "package-0-mmio": 100}


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize(("without", "watts"), [("", 150), ("psys", 120)])
def test_nested_domains_are_never_added(ingest, write, layout, without, watts):
    domains = {name: value for name, value in DOMAINS.items() if name != without}
    if layout == "wide":
        text = series(",".join(f"{name} (W)" for name in domains), *[(t, *domains.values()) for t in range(3)])
    else:
        text = series("domain,power (W)", *[(t, *entry) for t in range(3) for entry in domains.items()])
    store = ingest(write("m.csv", text), node="n1")
    assert answers(store, "SELECT mean(power), max(power), sum(energy)") == [(watts, watts, 2 * watts)]
    assert answers(store, "SELECT sum(energy)", meter="core") == [(140,)]


def test_placeholders_are_missing_and_the_total_is_partial(ingest, write):
    cells = ["90.00 W", "[N/A]", "[Not Supported]"]
    store = ingest(
        write("m.csv", series("index,power.draw [W]", *[(t, *e) for t in (0, 1) for e in enumerate(cells)])), node="n1"
    )
    assert answers(store, 'SELECT mean("power.draw") GROUP BY device') == [(0, 90), (1, None), (2, None)]
    assert answers(store, "SELECT sum(energy) GROUP BY node") == [("n1", 90)]
    assert "partial" in notes(store, "SELECT sum(energy) GROUP BY node")


def test_a_lone_reading_is_its_own_mean(ingest, write):
    store = ingest(write("m.csv", series("power (W)", (0, 90))))
    assert answers(store, "SELECT mean(power), sum(energy)") == [(90, None)]


def test_region_shorter_than_the_meters_step(ingest, write):
    store = ingest(
        write("t.json", trace(0, ("k", 0.02, 0.01))),
        write("m.csv", series("node,energy (J)", (0, "n1", 0), (0.1, "n1", 30))),
    )
    assert answers(store, "SELECT sum(energy) GROUP BY region") == [("k", 3), ("(idle)", 27)]
    hpcperf.ingest(store, write("other.csv", series("node,energy (J)", (0, "n2", 0), (60, "n2", 30))))
    assert "step of energy (100ms), and so below the meter's resolution" in notes(store, "energy by region")


@pytest.fixture
def two_ranks(write):
    return [
        write("r0.json", trace(0, ("solve", 0, 10))),
        write("r1.json", trace(1, ("solve", 0, 6), ("wait", 6, 4))),
        write("m.csv", series("node,power (W)", *[(t, "n1", 200) for t in range(11)])),
    ]


def test_ranks_in_different_regions(ingest, two_ranks):
    store = ingest(*two_ranks)
    assert answers(store, "SELECT sum(energy) GROUP BY region") == [("solve", 1600), ("wait", 400)]
    assert answers(store, "SELECT sum(energy) WHERE rank = 1 AND time >= 5s GROUP BY region") == [
        ("solve", 100),
        ("wait", 400),
    ]


def test_a_devices_energy_comes_out_of_its_nodes(ingest, write):
    kernel = ("k", 2, 4, {"cat": "kernel", "pid": 0, "tid": 7})
    meter = series("node,node_power (W),gpu0_power (W)", *[(t, "n1", 500, 300) for t in range(11)])
    store = ingest(write("t.json", trace(0, ("main", 0, 10), kernel)), write("m.csv", meter))
    assert answers(store, "SELECT sum(energy) GROUP BY region") == [("k", 1200), ("main", 2000), ("(idle)", 1800)]
    assert answers(store, "SELECT sum(energy) GROUP BY device") == [(0, 3000), ("(none)", 2000)]
    assert answers(store, "SELECT sum(energy), mean(power)") == [(5000, 500)]


def test_two_runs_on_one_node_share_it_by_ranks(ingest, write, two_ranks):
    store = ingest(*two_ranks, run="a")
    hpcperf.ingest(store, write("other.json", trace(0, ("mesh", 4, 3))), run="b")
    assert answers(store, "SELECT sum(energy) GROUP BY run") == [("a", 1800), ("b", 200)]
    assert answers(store, "SELECT sum(energy) WHERE region = 'mesh'") == [(200,)]


def test_a_metric_absent_on_one_node(ingest, write):
    store = ingest(
        write(
            "m.csv",
            series("node,power (W),temp (C)", *[r for t in (0, 1) for r in ((t, "n1", 100, 50), (t, "n2", 200, ""))]),
        )
    )
    assert answers(store, "SELECT mean(power), mean(temp) GROUP BY node") == [("n1", 100, 50), ("n2", 200, None)]
    assert [row["details"].split(",")[0] for row in store.info().rows() if row["item"] == "metric"] == [
        "2 series",
        "1 series",
    ]


@pytest.mark.parametrize(
    ("meaning", "joules"),
    [
        ("power[W]:instant", 45),
        ("power[W]:mean", 70),
        ("power[W]:mean_next", 70),
        ("power[W]:held", 30),
        ("energy[J]:delta", 70),
        ("energy[J]:counter", 30),
        ("power[kW]", 45_000),
    ],
)
def test_the_kind_decides_the_integral(ingest, write, meaning, joules):
    store = ingest(write("m.csv", series("x", (0, 10), (1, 20), (2, 40))), column=f"x={meaning}")
    assert answers(store, "SELECT sum(energy)") == [(joules,)]


def test_a_gauge_is_averaged_by_time_and_never_summed(ingest, write):
    store = ingest(write("m.csv", series("temp (°F)", (0, 32), (1, 32), (4, 212))))
    assert answers(store, "SELECT mean(temp), increase(temperature), max(temp)") == [pytest.approx((37.5, 100, 100))]
    with pytest.raises(HpcperfError, match="sum of readings"):
        store.ask("SELECT sum(temp)")


def test_a_join_across_clocks_asks_for_an_anchor(ingest, write, two_ranks):
    relative = write("rel.json", '[{"ph":"X","name":"k","ts":0,"dur":2000000,"pid":0,"tid":0}]')
    with pytest.raises(HpcperfError, match="--start"):
        ingest(relative, two_ranks[2]).ask("SELECT sum(energy) GROUP BY region")
    anchored = ingest(relative, two_ranks[2], start=str(T0 + 1))
    assert answers(anchored, "SELECT sum(energy) GROUP BY region") == [("k", 400), ("(idle)", 1600)]


def test_energy_needs_units(ingest, write):
    with pytest.raises(HpcperfError, match="--column"):
        ingest(write("m.csv", series("power", (0, 1), (1, 1)))).ask("SELECT sum(energy)")
    with pytest.raises(HpcperfError, match=r"time\[s\]"):
        ingest(write("o.csv", "time,power (W)\n0,1\n1,1\n")).ask("SELECT sum(energy)")
