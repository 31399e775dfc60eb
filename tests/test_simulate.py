"""The simulator is repeatable, and its files give its truth through the ordinary readers and questions."""

import numpy as np
import otf2
import pandas as pd
import pytest

import hpcperf
from hpcperf.model.hostlists import expand_hosts

SMALL = {"days": 1, "jobs_per_day": 4, "iterations": 2}
#: Half of the last digit that the tables print; for a node, on top of its meter's noise.
NODE_ERROR_WATTS, BUILDING_ROUNDING_WATTS = 0.5 + 0.05, 0.5


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return hpcperf.simulate_machine(tmp_path_factory.mktemp("machine"), seed=7, days=2, iterations=12)


@pytest.fixture(scope="module")
def store(machine, tmp_path_factory):
    store = hpcperf.ingest(tmp_path_factory.mktemp("store") / "site.zarr", machine.trace, run="stencil")
    return hpcperf.ingest(store, machine.nodes, machine.building, machine.jobs, site=machine.site)


@pytest.fixture(scope="module")
def readings(machine):
    table = pd.concat(pd.read_csv(path) for path in machine.nodes)
    table["time"] = pd.to_datetime(table["time"], format="ISO8601").dt.as_unit("ns").astype("int64")
    return dict(list(table.groupby("node")))


@pytest.fixture(scope="module")
def jobs(machine):
    table = pd.read_csv(machine.jobs, sep="|", dtype={"JobID": str}, parse_dates=["Start", "End"])
    return table[~table["JobID"].str.contains(".", regex=False)].set_index("JobID")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def by_key(store, query):
    return dict(tuple(row.values()) for row in store.ask(query).rows())


def only_value(store, query):
    ((value,),) = (row.values() for row in store.ask(query).rows())
    return value


def meter_bound(machine, readings, nodes=None, start=0, end=2**63 - 1):
    """The most joules that the meters can misplace in a window, however the window is divided.

    hpcperf joins readings with lines. Where power jumps by P at a fraction f of a step h, the area between the line
    and the truth is P h (f² + (1 - f)²) / 2, which is at most P h / 2. Jumps and the readings' errors add up.
    """
    bound = 0.0
    for node in nodes or readings:
        power, times = machine.truth.power[node], readings[node]["time"].to_numpy()
        after = np.searchsorted(times, power.edges[1:-1])
        inside = (times[after] > start) & (times[after - 1] < end)
        bound += np.sum((np.abs(np.diff(power.values)) * (times[after] - times[after - 1]) / 2e9)[inside])
        bound += NODE_ERROR_WATTS * (min(end, times[-1]) - max(start, times[0])) / 1e9
    return bound


def misplaced(found, true):
    assert found.keys() == true.keys()
    return sum(abs(found[key] - true[key]) for key in true)


def test_the_same_seed_gives_the_same_bytes_and_another_does_not(tmp_path):
    first, again, other = (
        hpcperf.simulate_machine(tmp_path / name, seed=seed, **SMALL) for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert first.truth == again.truth != other.truth
    assert first.jobs.read_bytes() != other.jobs.read_bytes()
    assert first.trace.read_bytes() != other.trace.read_bytes()


def test_its_own_files_are_replaced_and_only_if_they_differ(tmp_path):
    machine = hpcperf.simulate_machine(tmp_path, **SMALL)
    written, before = machine.site.stat().st_mtime_ns, machine.jobs.read_bytes()
    hpcperf.simulate_machine(tmp_path, seed=1, **SMALL)
    assert machine.jobs.read_bytes() != before
    assert machine.site.stat().st_mtime_ns == written


@pytest.mark.parametrize("simulated_before", [False, True])
def test_a_users_file_is_never_overwritten(tmp_path, simulated_before):
    if simulated_before:
        hpcperf.simulate_machine(tmp_path, **SMALL)
    (tmp_path / "site.toml").write_text('timezone = "Europe/Berlin"\n')
    before = contents(tmp_path)
    with pytest.raises(hpcperf.HpcperfError, match=r"site\.toml is not as the simulator wrote it"):
        hpcperf.simulate_machine(tmp_path, seed=1, **SMALL)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("option", [{"days": 0}, {"days": 1.5}, {"iterations": 0}, {"jobs_per_day": -1}, {"seed": "a"}])
def test_a_bad_size_is_refused_by_name(tmp_path, option):
    with pytest.raises(hpcperf.HpcperfError, match=f"{next(iter(option))} must be a whole number"):
        hpcperf.simulate_machine(tmp_path / "machine", **option)
    assert not (tmp_path / "machine").exists()


def test_a_machine_may_have_no_other_jobs(tmp_path):
    machine = hpcperf.simulate_machine(tmp_path, days=1, jobs_per_day=0, iterations=1)
    assert list(machine.truth.joules_by_job) == [machine.traced_job]


def test_the_otf2_library_reads_the_trace_and_every_send_is_received(machine):
    sends, receives = [], []
    with otf2.reader.open(str(machine.trace)) as archive:
        ranks = list(archive.definitions.locations)
        for location, event in archive.events:
            if isinstance(event, otf2.events.MpiSend):
                sends.append((ranks.index(location), event.receiver, event.time))
            elif isinstance(event, otf2.events.MpiRecv):
                receives.append((event.sender, ranks.index(location), event.time))
    assert len(sends) == 4 * 2 * 12
    for sent, received in zip(sorted(sends), sorted(receives), strict=True):
        assert sent[:2] == received[:2]
        assert sent[2] < received[2]


def test_seconds_and_cache_misses_by_phase_are_exact(machine, store):
    seconds = by_key(store, "SELECT sum(duration) GROUP BY phase")
    misses = by_key(store, "SELECT sum(cache_misses) GROUP BY phase")
    assert seconds.pop("(none)", 0) == misses.pop("(none)", 0) == 0
    assert seconds == machine.truth.seconds_by_phase
    assert misses == machine.truth.cache_misses_by_phase


def test_the_run_has_its_nodes_its_iterations_and_its_slow_rank(store):
    places = store.ask("SELECT sum(duration) WHERE phase = 'solve' GROUP BY node, rank").to_pandas()
    assert places["node"].tolist() == ["cn01", "cn01", "cn02", "cn02"]
    assert places["sum(duration)"].idxmax() == 3
    assert by_key(store, "SELECT sum(calls) WHERE region = 'solve' GROUP BY iteration") == dict.fromkeys(range(12), 4)
    assert store.cube("duration", step="1s").time[0] == np.datetime64("2026-03-02T10:00")


def test_joules_by_phase_are_within_the_meters_step(machine, store, readings):
    start = pd.Timestamp("2026-03-02T10:00").value
    end = start + round(only_value(store, "SELECT sum(elapsed)") * 1e9)
    bound = meter_bound(machine, readings, ["cn01", "cn02"], start, end)
    found = by_key(store, "SELECT sum(energy) WHERE run = 'stencil' GROUP BY phase")
    assert misplaced(found, machine.truth.joules_by_phase) <= bound
    assert bound < min(machine.truth.joules_by_phase.values()) / 2, "the bound would hide a lost phase"


def test_joules_by_job_and_by_user_are_within_the_meters_step(machine, store, readings):
    truth, bound = machine.truth, meter_bound(machine, readings)
    for key, true in (("job", truth.joules_by_job), ("user", truth.joules_by_user)):
        found = by_key(store, f"SELECT sum(energy) GROUP BY {key}")
        assert misplaced(found, true | {"(idle)": truth.idle_joules}) <= bound
    assert bound < sum(truth.joules_by_job.values()) / 50


def test_the_traced_job_holds_its_run_and_some_untraced_seconds(machine, store, readings, jobs):
    job = jobs.loc[machine.traced_job]
    bound = meter_bound(machine, readings, ["cn01", "cn02"], job["Start"].value, job["End"].value)
    found = by_key(store, f"SELECT sum(energy) WHERE job = '{machine.traced_job}' GROUP BY run")
    in_run = sum(machine.truth.joules_by_phase.values())
    true = {"stencil": in_run, "(untraced)": machine.truth.joules_by_job[machine.traced_job] - in_run}
    assert misplaced(found, true) <= bound


def test_pue_and_cooling_energy_are_within_the_meters_errors(machine, store, readings):
    truth, rounding = machine.truth, BUILDING_ROUNDING_WATTS * 2 * 86400
    assert only_value(store, "SELECT sum(cooling_energy)") == pytest.approx(truth.cooling_joules, abs=rounding)
    nodes, error = truth.idle_joules + sum(truth.joules_by_job.values()), meter_bound(machine, readings)
    facility, pue = truth.pue * nodes, only_value(store, "SELECT mean(pue)")
    assert (facility - rounding) / (nodes + error) <= pue <= (facility + rounding) / (nodes - error)


def test_every_job_of_the_dump_is_in_the_store(store, jobs):
    assert by_key(store, "SELECT count(*) FROM jobs GROUP BY state") == jobs["State"].value_counts().to_dict()


def test_temperature_lags_power_with_the_documented_constants(readings):
    table = readings["cn01"].set_index("time")
    start = pd.Timestamp("2026-03-02T10:00").value
    idle = table.loc[start - 30 * 10**9 : start - 1]
    # The eighth second of setup, in which two ranks add 160 W: 0.11 K/W settles in 45 s.
    warmed = table.loc[start + 7 * 10**9 : start + 78 * 10**8]
    assert warmed["power (W)"].mean() - idle["power (W)"].mean() == pytest.approx(160, abs=2 * NODE_ERROR_WATTS)
    expected = 160 * 0.11 * np.mean(1 - np.exp(-(warmed.index - start) / 45e9))
    noise = 0.2 / np.sqrt(len(warmed))
    assert warmed["cpu_temp (°C)"].mean() - idle["cpu_temp (°C)"].mean() == pytest.approx(expected, abs=5 * noise)


def test_the_scheduler_reports_the_true_energy_and_a_mix_of_jobs(machine, jobs):
    assert jobs["ConsumedEnergyRaw"].to_dict() == pytest.approx(machine.truth.joules_by_job, abs=0.5)
    assert set(jobs["State"]) == {"COMPLETED", "FAILED"}
    assert set(jobs["NNodes"]) == {1, 2, 4}
    assert jobs["User"].nunique() == 5


def test_jobs_share_nodes_but_never_cores(jobs):
    placed = jobs.assign(node=jobs["NodeList"].map(expand_hosts), cores=jobs["NCPUS"] // jobs["NNodes"]).explode("node")
    together = [
        placed[(placed["node"] == job.node) & (placed["Start"] <= job.Start) & (placed["End"] > job.Start)]
        for job in placed.itertuples()
    ]
    assert max(map(len, together)) > 1
    assert max(running["cores"].sum() for running in together) == 32
