"""From a job to its joules and degrees: the joins, and the site file."""

import dask
import numpy as np
import pandas as pd
import pytest
from samples import T0, answers, notes, series, trace

import hpcperf
from hpcperf import HpcperfError


def sacct(*jobs, more=""):
    """Jobs are (id, user, start, end, node list, cores), then any further fields."""

    def stamp(seconds):
        return pd.Timestamp(T0 + seconds, unit="s").isoformat()

    lines = [
        "|".join(map(str, (job, user, "COMPLETED", stamp(start), stamp(end), *rest)))
        for job, user, start, end, *rest in jobs
    ]
    return "\n".join([f"JobID|User|State|Start|End|NodeList|NCPUS{more}", *lines, ""])


SITE = """
[energy]
price = 0.36
currency = "EUR"
carbon = 360
[[nodes]]
hosts = "n[1-2]"
rack = "r1"
room = "hall"
[[nodes]]
hosts = "n3*"
rack = "r2"
room = "hall"
[[sensors]]
name = "plant"
measures = "power[kW]:held"
role = "cooling"
covers = "room:hall"
[[sensors]]
name = "inlet"
covers = "rack:r1"
"""


@pytest.fixture
def jobs(write):
    """Job 1 has n1 and n2 from 100 s to 300 s, with 30 cores on each. Job 2 joins it on n2 at 200 s, with 10."""
    return write("sacct.txt", sacct((1, "user1", 100, 300, "n[1-2]", 60), (2, "user2", 200, 400, "n2", 10)))


@pytest.fixture
def store(ingest, write, jobs):
    times = range(0, 501, 10)
    nodes = write("nodes.csv", series("node,power (W)", *[(t, f"n{n}", 100 * n) for t in times for n in (1, 2, 3)]))
    plant = write("plant.csv", series("plant,inlet (C)", *[(t, 0.3 if t < 200 else 0.6, 20 + t / 100) for t in times]))
    return ingest(nodes, plant, jobs, site=write("site.toml", SITE))


QUERIES = {
    "SELECT sum(energy)": [(300_000,)],
    "SELECT sum(energy) GROUP BY job": [("1", 55_000), ("2", 25_000), ("(idle)", 220_000)],
    "SELECT sum(energy) WHERE user = 'user2' GROUP BY time(100s) LIMIT 1": [("2026-02-25T06:16:40Z", 5000)],
    "SELECT sum(energy) WHERE job = 1 GROUP BY node": [("n1", 20_000), ("n2", 35_000)],
    "SELECT sum(energy) GROUP BY rack": [("r1", 150_000), ("r2", 150_000)],
    "SELECT sum(cost), sum(co2) WHERE job = 2": [pytest.approx((0.0025, 0.0025))],
    "SELECT sum(cooling_energy)": [(240_000,)],
    "SELECT sum(cooling_energy) GROUP BY job": [("1", 40_000), ("2", 25_000), ("(idle)", 175_000)],
    "SELECT mean(pue), sum(facility_energy)": [(1.8, 540_000)],
    "SELECT mean(pue) WHERE job = 2": [(2,)],
    "SELECT mean(inlet), baseline(inlet), rise(inlet), increase(inlet) GROUP BY job LIMIT 2": [
        ("1", 22, 20.5, 1.5, 2),
        ("2", 23, 21, 2, 2),
    ],
    "SELECT job, nodes, elapsed, energy FROM jobs ORDER BY energy": [("2", 1, 200, 25_000), ("1", 2, 200, 55_000)],
    "SELECT count(*), sum(nodes * elapsed), min(start) FROM jobs WHERE end > '2026-02-25 06:19'": [
        (1, 200, "2026-02-25T06:16:40Z")
    ],
    "SELECT sum(energy) FROM jobs WHERE energy > 30000 GROUP BY user": [("user1", 55_000)],
    "which user used the most energy": [("user1", 55_000)],
    "how much did the temperature of the system increase for job 2": [(2,)],
    "how long did job 1 take": [(200,)],
    "SELECT sum(energy) WHERE job = 2 AND time < 10s": [(500,)],
    "SELECT sum(energy) / sum(elapsed), sum(node_hours) * 3600 GROUP BY job LIMIT 1": [("1", 275, pytest.approx(400))],
    "SELECT count(*) FROM jobs GROUP BY node": [("n1", 1), ("n2", 2)],
    "SELECT count(*), count(DISTINCT user) FROM jobs WHERE rack = 'r1'": [(2, 2)],
    "SELECT count(DISTINCT node)": [(3,)],
    "SELECT end - start FROM jobs WHERE node = 'n1'": [(200,)],
    "SELECT rise(power) GROUP BY job": [("1", 0), ("2", 0)],
    "how much power did job 1 use": [(275,)],
    "how much power did the system use": [(600,)],
    "how many jobs failed": [(0,)],
    "how many jobs ran between 06:17 and 06:18": [(2,)],
    "how many jobs were running at 06:19": [(1,)],
    "how many nodes did job 1 use": [(2,)],
    "how many kWh did job 2 use in February 2026": [(pytest.approx(25_000 / 3.6e6),)],
    "how much energy did completed jobs use between 6am and 7am": [(80_000,)],
    "how much energy was idle": [(220_000,)],
    "daily energy": [("2026-02-25T00:00:00Z", 300_000)],
    "who ran the most jobs": [("user1", 1)],
    "average job duration": [(200,)],
    "what is job 1's share of cooling": [(40_000,)],
    "average power per rack": [("r1", 300), ("r2", 300)],
}


@pytest.mark.parametrize(("question", "expected"), QUERIES.items(), ids=list(QUERIES))
def test_answers(store, question, expected):
    assert answers(store, question) == expected


def test_a_run_is_linked_to_its_job(store, write):
    hpcperf.ingest(store, write("t.json", trace(0, ("solve", 120, 30), host="n2")), run="r")
    assert answers(store, "SELECT sum(energy) WHERE job = 1 GROUP BY region") == [
        ("solve", 6000),
        ("(untraced)", 49_000),
    ]
    assert answers(store, "SELECT sum(energy) GROUP BY run") == [
        ("r", 6000),
        ("(idle)", 220_000),
        ("(untraced)", 74_000),
    ]
    assert answers(store, "SELECT sum(duration) GROUP BY user, rack") == [("user1", "r1", 30)]


def test_a_run_on_a_shared_node_must_name_its_job(store, write):
    shared = write("t.json", trace(0, ("solve", 220, 40), host="n2"))
    with pytest.raises(HpcperfError, match="--set job=ID"):
        hpcperf.ingest(store, shared).ask("SELECT sum(energy) GROUP BY region")
    hpcperf.ingest(store, shared, set={"job": 2}, replace=True)
    assert answers(store, "SELECT sum(energy) WHERE region = 'solve'") == [(2000,)]


def test_a_job_anchors_a_run_and_names_its_node(store, write):
    hpcperf.ingest(store, write("t.json", '[{"ph":"X","name":"k","ts":5,"dur":150000000}]'), set={"job": "2"})
    assert answers(store, "SELECT sum(energy), min(time) WHERE region = 'k' GROUP BY node") == [
        ("n2", 15_000, "2026-02-25T06:16:40Z")
    ]
    assert "begin with its job" in notes(store, "SELECT sum(duration)")


def test_a_rack_meter_reaches_jobs_and_is_not_added_to_its_nodes(ingest, write, jobs):
    site = write("site.toml", SITE)
    store = ingest(
        write("pdu.csv", series("node,power (W)", *[(t, "r1", 400) for t in range(0, 501, 10)])), jobs, site=site
    )
    assert answers(store, "SELECT sum(energy) GROUP BY job") == [("1", 75_000), ("2", 25_000), ("(idle)", 100_000)]
    hpcperf.ingest(
        store, write("n.csv", series("node,power (W)", *[(t, n, 150) for t in (0, 250, 500) for n in ("n1", "n2")]))
    )
    assert answers(store, "SELECT sum(energy) GROUP BY rack") == [("r1", 150_000)]


def test_the_scheduler_stands_in_where_there_is_no_meter(ingest, write):
    log = sacct(
        (1, "user1", 0, 100, "n1", 1, 900),
        (2, "user1", 0, 100, "n9", 1, 500),
        (3, "user2", 0, 9, "n8", 1, ""),
        more="|ConsumedEnergyRaw",
    )
    store = ingest(write("sacct.txt", log))
    assert answers(store, "SELECT sum(energy) GROUP BY user") == [("user1", 1400), ("user2", None)]
    assert "ConsumedEnergy" in notes(store, "SELECT sum(energy) GROUP BY user")
    hpcperf.ingest(store, write("m.csv", series("node,power (W)", (0, "n1", 10), (100, "n1", 10))))
    assert answers(store, "SELECT job, energy FROM jobs") == [("1", 1000), ("2", 500), ("3", None)]
    assert answers(store, "SELECT sum(energy)") == [(1000,)]


def test_a_suspended_job_is_noted(store, write):
    hpcperf.ingest(store, write("more.txt", sacct((7, "user3", 0, 400, "n3", 1, "00:01:40"), more="|Elapsed")))
    assert answers(store, "SELECT sum(nodes * elapsed) FROM jobs WHERE job = 7") == [(100,)]
    assert "uncertain" in notes(store, "SELECT sum(energy) WHERE job = 7")


def test_the_site_file_changes_without_importing_again(store, write):
    hpcperf.ingest(store, site=write("site.toml", SITE.replace("0.36", '"tariff"').replace("n[1-2]", "n1")))
    tariff = write("tariff.csv", series("tariff", (0, 0.36), (250, 0.72), (500, 0)))
    hpcperf.ingest(store, tariff, column="tariff=tariff:held")
    assert answers(store, "SELECT sum(cost) GROUP BY rack") == [
        ("r1", pytest.approx(0.0075)),
        ("r2", pytest.approx(0.0225)),
        ("(none)", pytest.approx(0.015)),
    ]
    assert "Nothing changed." in hpcperf.ingest(store, site=tariff.with_name("site.toml")).imported.notes


def test_the_sites_zone_reads_stamps_and_questions(ingest, write):
    log = write("m.csv", "time,power (W)\n2026-07-01 10:00,100\n2026-07-01 12:00,100\n")
    store = ingest(log, site=write("site.toml", 'timezone = "Europe/Berlin"'))
    assert answers(store, "SELECT sum(energy) WHERE time < '11:00' GROUP BY time(1h)") == [
        ("2026-07-01T08:00:00Z", 360_000)
    ]


@pytest.mark.parametrize("chunk_rows", [7, 1 << 19])
def test_sentinels_and_stuck_sensors_are_flagged_and_can_be_masked(ingest, write, chunk_rows):
    values = [50 + t % 2 for t in range(40)] + [70] * 60 + [-999, 52, 400, 52]
    with dask.config.set({"hpcperf.chunk-rows": chunk_rows}):
        store = ingest(write("m.csv", series("temp (C)", *enumerate(values))))
        assert "60 equal readings" in notes(store, "SELECT max(temp)")
        assert "-999" in notes(store, "SELECT max(temp)")
        site = '[[sensors]]\nname = "TEMP"\nmask = [-999]\nvalid = [-1000, 150]\nstuck = "30s"'
        hpcperf.ingest(store, site=write("site.toml", site))
        assert answers(store, "SELECT min(temp), max(temp), count(temp)") == [(50, 52, 42)]


def test_a_counters_range_can_be_given_later(ingest, write):
    store = ingest(write("m.csv", series("energy (J)", (0, 900), (1, 980), (2, 60), (3, 140))))
    hpcperf.ingest(store, site=write("site.toml", '[[sensors]]\nname = "energy"\nrange = 1000'))
    assert answers(store, "SELECT sum(energy)") == [(240,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timezone = ", "not TOML"),
        ('time_zone = "UTC"', "Did you mean 'timezone'"),
        ('[[nodes]]\nhosts = "n[1-"', "host list"),
        ('[[sensors]]\nname = "x"\ncovers = "rack:r9"', "no .*rack 'r9'"),
        ('[[sensors]]\nname = "x"\nmeasures = "power[kWh]"', "not a unit of power"),
        ('[[sensors]]\nname = "x"\nrole = "heating"', "role"),
    ],
)
def test_a_bad_site_file_is_refused(ingest, write, text, message):
    with pytest.raises(HpcperfError, match=rf"site\.toml.*{message}"):
        ingest(site=write("site.toml", text))


@pytest.mark.parametrize("seed", range(8))
def test_jobs_and_idle_add_up_to_the_meters(ingest, write, seed):
    """Against a loop over seconds, with shared nodes, jobs beyond the readings, and gaps."""
    random = np.random.default_rng(seed)
    watts = random.integers(50, 400, (3, 200)).astype(float)  # each the mean of the second that it starts
    for node in range(3):
        watts[node, (gap := random.integers(5, 160)) : gap + random.integers(1, 30)] = np.nan
    held = []
    for job in range(1, 16):
        start, nodes = int(random.integers(-20, 200)), sorted(random.choice(3, random.integers(1, 4), replace=False))
        held.append((job, start, start + int(random.integers(1, 80)), nodes, int(random.integers(1, 9))))
    expected = {}
    for (node, second), joules in np.ndenumerate(watts):
        cores = {str(job): each for job, start, end, nodes, each in held if node in nodes and start <= second < end}
        for job, each in (cores or {"(idle)": 1}).items() if not np.isnan(joules) else ():
            expected[job] = expected.get(job, 0) + joules * each / (sum(cores.values()) or 1)
    rows = [(second, f"n{node}", value) for (node, second), value in np.ndenumerate(watts) if not np.isnan(value)]
    log = sacct(
        *[
            (job, "user1", start, end, ",".join(f"n{n}" for n in nodes), each * len(nodes))
            for job, start, end, nodes, each in held
        ]
    )
    with dask.config.set({"hpcperf.chunk-rows": int(random.choice([16, 100, 10_000])), "num_workers": seed % 3 + 1}):
        store = ingest(write("m.csv", series("node,p", *rows)), write("sacct.txt", log), column="p=power[W]:mean_next")
        by_job = {
            job: joules for job, joules in answers(store, "SELECT sum(energy) GROUP BY job") if joules is not None
        }
        assert by_job == pytest.approx(expected, rel=1e-9)
        assert answers(store, "SELECT sum(energy)") == [(pytest.approx(sum(by_job.values()), rel=1e-9),)]
    assert sum(by_job.values()) == pytest.approx(np.nansum(watts), rel=1e-9)


def test_overlapping_dumps_count_a_job_once_and_a_requeued_job_each_time(ingest, write):
    header = "JobID|State|Submit|Start|End\n"
    day = "2026-03-01T"
    finished = f"{header}1|COMPLETED|{day}09:00:00|{day}10:00:00|{day}11:00:00\n"
    older = f"{header}1|RUNNING|{day}09:00:00|{day}10:00:00|Unknown\n"
    requeued = "JobID|State|Elapsed\n2|REQUEUED|00:10:00\n2|COMPLETED|00:20:00\n"
    store = ingest(write("a.txt", finished), write("b.txt", older), write("c.txt", requeued))
    assert answers(store, "SELECT count(*), sum(elapsed) FROM jobs GROUP BY job") == [("1", 1, 3600), ("2", 2, 1800)]


def flat(header, places, start, end, step=10):
    """A log in which each place has one value throughout."""
    return series(header, *[(t, *place) for t in range(start, end + 1, step) for place in places])


def test_a_job_that_is_metered_in_part_says_so(ingest, write, jobs):
    store = ingest(write("m.csv", flat("node,power (W)", [("n1", 100)], 0, 500)), jobs)
    assert answers(store, "SELECT sum(energy), coverage(energy) WHERE job = 1") == [(20_000, 0.5)]
    assert "no energy for n2" in notes(store, "SELECT energy FROM jobs")


def test_pue_is_only_of_the_time_when_the_whole_load_is_known(ingest, write):
    nodes = (
        write("a.csv", flat("node,power (W)", [("n1", 500)], 100, 400)),
        write("b.csv", flat("node,power (W)", [("n2", 500)], 250, 400)),
    )
    store = ingest(*nodes, write("p.csv", flat("building_power (W)", [(1500,)], 0, 600, step=200)))
    assert answers(store, "SELECT mean(pue), coverage(pue)") == [pytest.approx((1.5, 350 / 600))]
    hpcperf.ingest(store, write("it.csv", flat("it_power (W)", [(1250,)], 0, 600)))
    assert answers(store, "SELECT mean(pue), coverage(pue)") == [(1.2, 1)]
    assert answers(store, "SELECT sum(facility_energy) WHERE node = 'n1'") == [(180_000,)]


def test_a_rack_meter_gives_the_rest_to_nodes_that_have_none(ingest, write, jobs):
    store = ingest(
        write("m.csv", flat("node,power (W)", [("r1", 600), ("n1", 250)], 0, 500)), jobs, site=write("site.toml", SITE)
    )
    assert answers(store, "SELECT sum(energy), mean(power)") == [(300_000, 600)]
    assert answers(store, "SELECT sum(energy) WHERE job = 1") == [(50_000 + 350 * 175,)]
    assert sum(joules for _, joules in answers(store, "SELECT sum(energy) GROUP BY node")) == 300_000


def test_a_meter_that_follows_another_stands_in_for_it(ingest, write):
    counter = write("b.csv", series("node,energy (J)", *[(t, "n1", 200 * t) for t in range(100, 201, 10)]))
    store = ingest(write("a.csv", flat("node,power (W)", [("n1", 100), ("n2", 10)], 0, 100)), counter)
    assert answers(store, "SELECT sum(energy), coverage(energy) GROUP BY node") == [
        ("n1", 30_000, 1),
        ("n2", 1000, 0.5),
    ]
    assert answers(store, "SELECT min(power), max(power) WHERE node = 'n1'") == [(100, 200)]


def test_a_tariff_holds_from_its_stamp(ingest, write):
    log = write("m.csv", series("power (kW),price [EUR/MWh]", (0, 1, 100), (3600, 1, 300), (7200, 1, 900)))
    store = ingest(log, site=write("site.toml", '[energy]\nprice = "price"'))
    assert answers(store, "SELECT sum(cost)") == [(pytest.approx(0.4),)]


def test_days_weeks_and_months_are_the_sites(ingest, write):
    hours = pd.date_range("2026-03-28", "2026-04-02", freq="h", tz="Europe/Berlin")  # the 29th has 23 hours
    store = ingest(
        pd.DataFrame({"time": hours, "power (kW)": 1}), site=write("site.toml", 'timezone = "Europe/Berlin"')
    )
    for period, expected in {"day": [24, 23, 24, 24, 24], "week": [47, 72], "month": [95, 24]}.items():
        assert [kwh for _, kwh in answers(store, f"kWh per {period}")] == expected
    assert answers(store, "SELECT sum(energy) / 3.6e6 WHERE time = '2026-03-29'") == [(23,)]
    assert answers(store, "kWh between 22:00 and 2:00 on 2026-03-30") == [(4,)]


def test_a_jobs_peak_is_of_its_own_intervals(ingest, write, jobs):
    log = write("m.csv", series("node,p", *[(t, "n1", t) for t in range(100, 501, 100)]))
    store = ingest(log, jobs, column="p=power[W]:mean")
    assert answers(store, "SELECT min(power), mean(power), max(power) WHERE job = 1") == [(200, 250, 300)]


def test_a_run_in_other_jobs_time_is_refused(store, write):
    hpcperf.ingest(store, write("t.json", trace(0, ("solve", 20, 100), host="n1")))
    with pytest.raises(HpcperfError, match=r"For 20 s of run t.*other jobs \(1\)"):
        store.ask("SELECT sum(energy) WHERE run = 't'")


def test_an_arrays_id_stands_for_its_tasks(store, write):
    hpcperf.ingest(store, write("a.txt", sacct(("11_1", "user3", 0, 10, "n3", 1), ("11_2", "user3", 10, 30, "n3", 1))))
    assert answers(store, "how much energy did job 11 use") == [(9000,)]
    assert answers(store, "SELECT count(*) FROM jobs WHERE job >= 10") == [(2,)]
    assert answers(store, "SELECT sum(energy) WHERE node = 'n3' GROUP BY start")[1:] == [
        ("2026-02-25T06:13:30Z", 6000),
        (None, 141_000),
    ]
