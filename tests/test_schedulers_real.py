"""Real logs, against the figures that were worked out for them without hpcperf."""

import json

import pandas as pd
import pytest

from hpcperf.model.hostlists import expand_hosts


@pytest.fixture
def case(shared_data):
    def load(name):
        folder = shared_data / "jobs" / name
        return folder, json.loads((folder / "expected.json").read_text(encoding="utf-8"))

    return load


def table(store, question):
    return store.ask(question).to_pandas().reset_index()


def one(store, aggregate, rest="FROM jobs"):
    return table(store, f"SELECT {aggregate} AS value {rest}")["value"].item()


def unix(stamp):
    return pd.Timestamp(stamp).timestamp()


@pytest.mark.parametrize(("name", "file"), [("slurm-xdmod", "phillips.log"), ("slurm-steps", "sacct.txt")])
def test_sacct_with_no_header(case, ingest, name, file):
    folder, expected = case(name)
    store = ingest(folder / file, header=expected["columns"])
    assert one(store, "count(*)") == expected["job_rows"]
    assert one(store, "count(DISTINCT user)") == expected["users"]
    assert one(store, "sum(nodes * elapsed)") / 3600 == pytest.approx(expected["node_hours"], rel=1e-9)
    assert one(store, "sum(cpus * elapsed)") / 3600 == pytest.approx(expected["cpu_hours"], rel=1e-9)
    assert one(store, "percentile(wait, 50)") == expected["median_wait_s"]
    assert unix(one(store, "min(start)")) == unix(expected["first_start"])
    assert unix(one(store, "max(end)")) == unix(expected["last_end"])
    jobs = table(store, "SELECT job, state, nodes, nodelist FROM jobs")
    assert jobs["state"].value_counts().to_dict() == expected["states"]
    assert jobs["job"].str.contains("_").sum() == expected["array_rows"]
    assert (jobs["nodes"] == 0).sum() == expected["rows_without_nodes"]
    hosts = {host for nodelist in jobs["nodelist"][jobs["nodes"] > 0] for host in expand_hosts(nodelist)}
    assert len(hosts) == expected["distinct_nodes"]


@pytest.mark.parametrize("program", ["castep-al3x3", "cp2k", "onetep"])
def test_fixed_width_sacct_with_energy(case, ingest, program):
    folder, expected = case("slurm-energy-archer2")
    store, expected = ingest(folder / program), expected[program]
    jobs = table(store, "SELECT job, consumed_energy FROM jobs")
    energies = {job: None if pd.isna(joules) else joules for job, joules in jobs[["job", "consumed_energy"]].values}
    assert energies == expected["job_energy_j"]
    assert len(jobs) + one(store, "count(*)", "FROM steps") == expected["rows"]
    numbered = "FROM steps WHERE step NOT IN ('batch', 'extern')"
    assert one(store, "sum(consumed_energy)", numbered) == expected["numbered_step_energy_j"]
    for frequency, figures in expected["by_requested_frequency"].items():
        steps = f"{numbered} AND ReqCPUFreq = '{frequency}'"
        assert one(store, "count(*)", steps) == figures["steps"]
        assert one(store, "mean(elapsed)", steps) == pytest.approx(figures["mean_elapsed_s"])
        assert one(store, "mean(consumed_energy)", steps) == pytest.approx(figures["mean_energy_j"])


def test_grid_engine(case, ingest):
    folder, expected = case("gridengine-wynton")
    store = ingest(folder / "accounting")
    assert one(store, "count(*)") == expected["records"]
    assert one(store, "count(DISTINCT job)") == expected["distinct_job_and_task"]
    assert one(store, "count(DISTINCT job_number)") == expected["distinct_job_numbers"]
    assert one(store, "count(DISTINCT user)") == expected["owners"]
    assert one(store, "count(DISTINCT hostname)") == expected["hosts"]
    assert one(store, "count(*)", "FROM jobs WHERE nodes = 0") == expected["never_started"]
    assert one(store, "count(*)", "FROM jobs WHERE failed > 0") == expected["failed_nonzero"]
    assert one(store, "count(*)", "FROM jobs WHERE exit_code > 0") == expected["exit_status_nonzero"]
    assert unix(one(store, "min(start)")) == expected["first_start_epoch_s"]
    assert unix(one(store, "max(end)")) == expected["last_end_epoch_s"]
    assert one(store, "sum(cpus * elapsed)") / 3600 == pytest.approx(expected["slot_hours"], rel=1e-9)
    assert one(store, "sum(cpu_time)") / 3600 == pytest.approx(expected["cpu_hours"], rel=1e-9)


def test_pbs(case, ingest):
    folder, expected = case("pbs-xdmod")
    store = ingest(folder / "accounting.log")
    jobs = table(store, "SELECT job, start, end, nodes, exit_code FROM jobs")
    found = {
        row.job: (unix(row.start), unix(row.end), None if pd.isna(row.nodes) else row.nodes, row.exit_code)
        for row in jobs.itertuples()
    }
    assert found == {
        job["id"]: (job["start"], job["end"], job["nodes"], job["exit_status"]) for job in expected["jobs"]
    }
    assert one(store, "sum(nodes * elapsed)") / 3600 == pytest.approx(expected["node_hours"], rel=1e-9)


def test_swf(case, ingest):
    folder, expected = case("swf-nasa-ipsc")
    store = ingest(folder / "NASA-iPSC-1993-3.1-cln.swf.gz")
    assert one(store, "count(*)") == expected["jobs"]
    assert one(store, "count(DISTINCT user)") == expected["users"]
    assert unix(one(store, "min(submit)")) == expected["first_submit_epoch_s"]
    assert unix(one(store, "max(submit)")) == expected["last_submit_epoch_s"]
    assert one(store, "sum(cpus * elapsed)") / 3600 == pytest.approx(expected["processor_hours"], rel=1e-9)
    assert one(store, "max(cpus)") == expected["max_processors"]
    assert one(store, "percentile(elapsed, 50)") == expected["median_runtime_s"]
    assert one(store, "count(*)", "FROM jobs WHERE elapsed = 0") == expected["zero_runtime_jobs"]
    assert table(store, "SELECT job, wait FROM jobs")["wait"].isna().sum() == expected["unknown_wait_jobs"]
