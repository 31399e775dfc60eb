"""Real telemetry, facility and ClusterCockpit files against their expected.json."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from hpcperf.model.errors import HpcperfError

KWH = 3.6e6


def close(value):
    return pytest.approx(value, rel=1e-9)


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def row(store, question, **options):
    return store.ask(question, **options).to_pandas().iloc[0].tolist()


def by(store, question):
    frame = store.ask(question).to_pandas()
    return dict(zip(frame.iloc[:, 0].astype(str), frame.iloc[:, 1], strict=True))


def stamps(store, metric):
    return pd.DatetimeIndex(store.ask(f'SELECT count("{metric}") GROUP BY time').to_pandas()["time"]).as_unit("ns")


def seconds(stamp):
    return pytest.approx(stamp.value / 1e9, abs=1e-6, rel=0)


def plain_mean(store, metric, keys="time"):
    """expected.json averages the readings, where `mean` weighs them by time."""
    return row(store, f'SELECT mean(max("{metric}") PER {keys})')[0]


def assert_metered(store, joules, duration, note, **options):
    result = store.ask("SELECT sum(energy), mean(power)", **options)
    assert result.to_pandas().iloc[0].tolist() == close([joules, joules / duration])
    assert note in result.notes


def assert_ipmi(store, expected, meter):
    for sensor, want in expected["sensors"].items():
        found = row(store, f'SELECT count("{sensor}"), min("{sensor}"), max("{sensor}")')
        assert found == [want["readings"], want["min"], want["max"]]
        assert plain_mean(store, sensor) == close(want["mean"])
    times = stamps(store, meter)
    assert len(times) == expected["snapshots_with_readings"]
    assert np.diff(times.asi8).max() / 1e9 == pytest.approx(expected["largest_gap_s"], abs=1e-6)
    if expected["snapshots"] == len(times):
        assert [expected["first_epoch_s"], expected["last_epoch_s"]] == [seconds(times[0]), seconds(times[-1])]
    return times


@pytest.mark.parametrize("name", ["lichtmandce04-2025-06-03.txt.gz", "holy7c10508-2025-06-03.txt.gz"])
def test_a_day_of_ipmi(shared_data, ingest, name):
    folder = shared_data / "telemetry/ipmi-harvard"
    expected, store = expected_of(folder)[name], ingest(folder / name)
    times = assert_ipmi(store, expected, "Sys Power")
    assert_metered(store, expected["energy_j"], np.ptp(times.asi8) / 1e9, "Meter: Sys Power.")


def test_both_supplies_of_a_server_are_added_and_not_their_outputs(shared_data, ingest):
    path = shared_data / "telemetry/ipmi-harvard/lichtmandce04-2025-06-03.txt.gz"
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    times = pd.to_datetime([line[11:] for line in lines if line.startswith("Timestamp")]).as_unit("s").asi8
    watts = np.array([float(line.split("|")[1].split()[0]) for line in lines if " AC In Pwr" in line])
    joules = np.trapezoid(watts.reshape(-1, 2).sum(axis=1), times)
    assert_metered(ingest(path), joules, np.ptp(times), "Meters: PSU1 AC In Pwr, PSU2 AC In Pwr.", meter="PSU*")


@pytest.fixture
def three_meters(shared_data):
    return shared_data / "telemetry/one-node-three-meters"


def exact_trapezoid(stamp_texts, values):
    """expected.json took its stamps through floats, which moves them by up to 0.1 µs."""
    nanoseconds = np.array([int(a) * 10**9 + int(b.ljust(9, "0")) for a, b in (t.split(".") for t in stamp_texts)])
    return np.trapezoid(values, (nanoseconds - nanoseconds[0]) / 1e9), np.ptp(nanoseconds) / 1e9


def ipmi_energy(folder):
    cells = [line.split("|") for line in (folder / "ipmi-inband.raw.txt").read_text().splitlines()]
    watts = [float(line[1].split()[0]) for line in cells if line[0].startswith("Pwr")]
    return exact_trapezoid([line[1].strip() for line in cells if line[0].startswith("Timestamp")], watts)


def wall_energy(folder):
    frame = pd.read_csv(folder / "acpower.raw.txt", dtype=str, skipinitialspace=True)[:-1]
    return exact_trapezoid(frame["T"], frame["P"].astype(float))


def test_ipmi_with_unix_stamps(three_meters, ingest):
    expected, store = expected_of(three_meters)["ipmi"], ingest(three_meters / "ipmi-inband.raw.txt")
    assert_ipmi(store, expected, "Pwr Consumption")
    assert_metered(store, *ipmi_energy(three_meters), "Meter: Pwr Consumption.")
    assert row(store, "SELECT sum(energy)") == close([expected["energy_j"]])
    assert by(store, "SELECT first(Temp) GROUP BY occurrence") == {"1": 50, "2": 49}


def test_wall_meter(three_meters, ingest):
    expected = expected_of(three_meters)["power_meter"]
    store = ingest(three_meters / "acpower.raw.txt", column="P=wall[W]")
    times = stamps(store, "wall")
    assert len(times) == expected["rows"]
    assert [expected["first_epoch_s"], expected["last_epoch_s"]] == [seconds(times[0]), seconds(times[-1])]
    assert plain_mean(store, "wall") == close(expected["mean_w"])
    assert_metered(store, *wall_energy(three_meters), "Meter: wall.")
    assert row(store, "SELECT sum(energy)") == close([expected["energy_j"]])


def test_turbostat(three_meters, ingest):
    expected, store = expected_of(three_meters)["turbostat"], ingest(three_meters / "turbostat.raw.txt")
    times = stamps(store, "PkgWatt")
    assert len(times) == expected["intervals"]
    assert [expected["first_epoch_s"], expected["last_epoch_s"]] == [seconds(times[0]), seconds(times[-1])]
    assert plain_mean(store, "PkgWatt") == close(expected["mean_pkg_w"])
    assert len(by(store, "SELECT mean(Avg_MHz) GROUP BY hwthread")) == expected["cpus"]
    assert len(by(store, "SELECT sum(energy) GROUP BY socket")) == 2
    after_first = row(store, f"SELECT sum(energy) WHERE time >= '{times[0].isoformat()}'")[0]
    assert after_first == close(expected["pkg_energy_j"])
    # The first reading, 200.91 W, speaks for one usual step: the median, to three digits.
    first_step = round(float(np.median(np.diff(times.asi8))) / 1e9, 2)
    duration = np.ptp(times.asi8) / 1e9 + first_step
    assert_metered(store, expected["pkg_energy_j"] + 200.91 * first_step, duration, "Meter: PkgWatt.")


def test_three_meters_of_one_node_are_never_added(three_meters, ingest):
    store = ingest(three_meters / "*.raw.txt", column="P=wall[W]", node="genoa0")
    assert_metered(store, *ipmi_energy(three_meters), "Meter: Pwr Consumption.")
    assert_metered(store, *wall_energy(three_meters), "Meter: wall.", meter="wall")
    left_out = next(note for note in store.ask("SELECT sum(energy)").notes if note.startswith("Not added"))
    assert "wall" in left_out and "PkgWatt" in left_out
    assert row(store, "SELECT mean(power)", meter="package") == close(row(store, "SELECT mean(PkgWatt)"))


def test_ldms(shared_data, ingest):
    folder = shared_data / "telemetry/ldms-store-csv"
    expected, store = expected_of(folder), ingest(folder)
    metric = expected["first_metric"]
    assert by(store, f'SELECT count("{metric}") GROUP BY node') == expected["rows_by_producer"]
    assert by(store, f'SELECT increase("{metric}") GROUP BY node') == expected["first_metric_increase"]
    times = stamps(store, metric)
    assert [expected["first_epoch_s"], expected["last_epoch_s"]] == [seconds(times[0]), seconds(times[-1])]
    with pytest.raises(HpcperfError):
        store.ask("SELECT sum(energy)")


def test_kepler(shared_data, ingest):
    folder = shared_data / "telemetry/prometheus-kepler"
    expected, store = expected_of(folder), ingest(folder / "idle.json")
    series = store._catalog.series
    assert [len({one.metric.name for one in series}), len(series)] == [expected["metric_names"], expected["series"]]
    assert {one.node for one in series} == {"kind-fms-control-plane"}
    for name, want in expected["counters"].items():
        assert sum(one.metric.name == name for one in series) == want["series"]
        assert by(store, f"SELECT increase({name}) GROUP BY mode") == close(want["increase_j_by_mode"])
    times = stamps(store, "kepler_node_package_joules_total").asi8 // 10**9
    assert [times[0], times[-1]] == [expected["first_epoch_s"], expected["last_epoch_s"]]

    joules = {
        name.split("_")[2]: sum(want["increase_j_by_mode"].values()) for name, want in expected["counters"].items()
    }
    result = store.ask("SELECT sum(energy), mean(power)")
    assert result.to_pandas().iloc[0].tolist() == close([joules["platform"], joules["platform"] / np.ptp(times)])
    assert any(note.startswith("Meters:") and "platform" in note and "package" not in note for note in result.notes)
    assert any("usually reads less than kepler_node_package_joules_total" in note for note in result.notes)
    parts = row(store, "SELECT sum(energy)", meter="package,memory,device")
    assert parts == close([joules["package"] + joules["dram"] + joules["gpu"]])
    containers = by(store, "SELECT sum(energy) GROUP BY container_name")
    assert np.nansum(list(containers.values())) == close(row(store, "SELECT sum(kepler_container_joules_total)")[0])


def test_nvidia_smi(shared_data, ingest):
    folder = shared_data / "telemetry/nvidia-smi-noheader"
    expected = expected_of(folder)
    store = ingest(folder / "gpu_log.csv", header=expected["columns"])
    times = stamps(store, "power.draw").tz_localize(None)
    assert [len(times), times[0], times[-1]] == [
        expected["rows"],
        *pd.to_datetime([expected["start"], expected["end"]]),
    ]
    assert [plain_mean(store, "power.draw"), *row(store, "SELECT max(power)")] == close(
        [expected["mean_w"], expected["max_w"]]
    )
    assert_metered(store, expected["energy_j"], np.ptp(times.asi8) / 1e9, "Meter: power.draw.")


def test_a_year_of_hourly_means(shared_data, ingest):
    folder = shared_data / "telemetry/gpu-hourly-biohpc"
    expected = expected_of(folder)
    rules = ["name=node", "powerave=powerave[W]:mean_next", "powermax=powermax[W]", "powermin=powermin[W]"]
    store = ingest(folder / "cbsugpu09_usage_stats.txt", column=rules)
    times = stamps(store, "powerave").tz_localize(None)
    assert [len(times), times[0], times[-1]] == [
        expected["rows"],
        *pd.to_datetime([expected["start"], expected["end"]]),
    ]
    assert by(store, "SELECT mean(power) GROUP BY node") == close({expected["node"]: expected["mean_power_w"]})
    assert_metered(store, expected["sum_of_hourly_means_kwh"] * KWH, expected["rows"] * 3600, "Meter: powerave.")


def test_cooling_units_are_peers(shared_data, ingest):
    folder = shared_data / "facility/frontier-cdu-day"
    expected = expected_of(folder)
    store = ingest(folder / "input_04-07-24.csv", column=["time=time[s]", "power*=power[W]"])
    total = expected["total_power_w"]
    assert row(store, "SELECT count(power), min(power), max(power)") == close(
        [expected["rows"], total["min"], total["max"]]
    )
    assert plain_mean(store, "power") == close(total["mean"])
    assert_metered(store, expected["total_energy_j"], np.ptp(expected["time_s"]), "Meter: power (several).")
    units = by(store, "SELECT sum(energy) GROUP BY sensor")
    assert [len(units), units["power[1]"]] == close([expected["power_columns"], expected["power1_energy_j"]])
    assert row(store, "SELECT min(temperature), max(temperature)") == close(expected["wetbulb_c"])


@pytest.mark.parametrize("name", ["esif_2023-01-01_to_04.csv", "esif_2023-07-19_to_22.csv", "both_files_pooled"])
def test_a_data_centres_hourly_means(shared_data, ingest, name):
    folder = shared_data / "facility/esif-hourly-excerpts"
    expected = expected_of(folder)[name]
    rules = [f"{column}={column}[kW]:mean_next" for column in ("it_kw", "total_kw")]
    store = ingest(folder / (name if name.endswith(".csv") else "*.csv"), column=rules)
    times = stamps(store, "it_kw").tz_localize(None)
    assert [len(times), times[0], times[-1]] == [
        expected["rows"],
        *pd.to_datetime([expected["start"], expected["end"]]),
    ]
    found = row(store, "SELECT count(temp_c), integral(total_kw), integral(total_kw) / integral(it_kw)")
    assert found == close([expected["rows"] - expected["missing_temp"], expected["total_kwh"] * KWH, expected["pue"]])
    assert_metered(store, expected["it_kwh"] * KWH, expected["rows"] * 3600, "Meter: it_kw.")


def assert_job(store, expected):
    job, cluster, nodes, start, elapsed = row(store, "SELECT job, cluster, nodes, start, elapsed FROM jobs")
    assert [str(job), cluster, nodes] == [str(expected["job_id"]), expected["cluster"], expected["nodes"]]
    assert [start.timestamp(), elapsed] == [expected["start_epoch_s"], expected["duration_s"]]
    assert nodes * elapsed / 3600 == close(expected["node_hours"])
    scopes = {(one.metric.name, next(iter(one.labels), "node")) for one in store._catalog.series}
    assert scopes == {(name, scope) for name, found in expected["metrics"].items() for scope in found}


@pytest.mark.parametrize("given", ["", "meta.json", "data.json"])
def test_a_job_at_several_scopes(shared_data, ingest, given):
    folder = shared_data / "clustercockpit/fritz-scopes"
    expected, store = expected_of(folder), ingest(folder / given)
    assert_job(store, expected)
    power = expected["power"]
    for name in ("cpu_power", "mem_power"):
        whole, sockets = power[f"{name}/node"], power[f"{name}/socket"]
        assert row(store, f"SELECT count({name}), integral({name})") == close([3, whole["energy_j_trapezoid"]])
        assert plain_mean(store, name) == close(whole["mean_w"])
        assert plain_mean(store, name, "socket, time") == close(sockets["mean_w"])
        found = by(store, f"SELECT integral({name}) GROUP BY socket")
        assert [len(found), sum(found.values())] == close([sockets["series"], sockets["energy_j_trapezoid"]])
    joules = power["cpu_power/node"]["energy_j_trapezoid"] + power["mem_power/node"]["energy_j_trapezoid"]
    assert_metered(store, joules, 120, "Meters: cpu_power, mem_power.")


def test_a_job_archive_with_nulls(shared_data, ingest):
    folder = shared_data / "clustercockpit/emmy-archive"
    expected, store = expected_of(folder), ingest(folder)
    assert_job(store, expected)
    power = expected["power"]["rapl_power/node"]
    assert row(store, "SELECT count(rapl_power)") == [power["series"] * power["samples_per_series"] - power["nulls"]]
    assert plain_mean(store, "rapl_power", "node, time") == close(power["mean_w"])
    means = by(store, "SELECT mean(max(rapl_power) PER time) GROUP BY node")
    for node, watts in expected["node_mean_power_w"].values():
        assert means[node] == close(watts)
    data = json.loads(gzip.decompress(next(folder.rglob("data.json.gz")).read_bytes()))
    present = (pd.Series(series["data"]).dropna().index for series in data["rapl_power"]["node"]["series"])
    assert_metered(store, power["energy_j_trapezoid"], 60 * sum(map(np.ptp, present)), "Meter: rapl_power.")
    assert by(store, "SELECT sum(energy) GROUP BY job") == close({"1403244": power["energy_j_trapezoid"]})
