"""Diagnoses of real traces: those beside the checkout, and some that EZTrace records here."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from recording import alone, mpirun, needs_mpi

import hpcperf


@pytest.fixture
def diagnosed(shared_data, ingest):
    def diagnose(name, pattern=None):
        folder = shared_data / name
        result = hpcperf.diagnose(ingest(folder / pattern if pattern else folder))
        return result, json.loads((folder / "expected.json").read_text())

    return diagnose


def lasting(result):
    return [row for row in result.rows() if not row["property"].startswith("startup_")]


def test_a_late_sender_on_clocks_that_disagree(diagnosed):
    result, expected = diagnosed("otf2/eztrace-late-sender")
    (row,) = lasting(result)
    assert (row["property"], row["culprits"], row["ranks"]) == ("late_sender", [0], [1])
    assert row["seconds"] == pytest.approx(expected["measured_wait"]["true_clock"]["late_sender_s"], rel=0.002)


def test_a_late_rank_at_barriers_apart_from_the_opening_one(diagnosed):
    result, expected = diagnosed("otf2/eztrace-barrier-imbalance")
    row, startup = result.rows()
    true = expected["measured_wait"]["true_clock"]
    assert (row["property"], row["culprits"], startup["property"]) == ("wait_at_barrier", [2], "startup_wait")
    assert row["seconds"] == pytest.approx(true["barrier_wait_without_opening_barrier_s"], rel=0.002)
    assert row["seconds"] + startup["seconds"] == pytest.approx(true["barrier_wait_s"], rel=0.002)


def test_a_balanced_run_has_only_its_start_up_wait(diagnosed):
    (row,) = diagnosed("otf2/eztrace-balanced")[0].rows()
    assert (row["property"], row["culprits"], row["seconds"]) == ("startup_wait", [0], pytest.approx(0.078, rel=0.01))


def test_caliper_blames_a_region_that_is_not_the_last_before_the_wait(diagnosed):
    result, expected = diagnosed("caliper/mpi-event-trace", "*.cali")
    (row,) = result.rows()
    assert (row["property"], row["culprits"], row["region"]) == ("wait_at_nxn", [1], "stencil")
    assert row["delay"] == pytest.approx(expected["measured_wait"]["culprit_extra_s"], rel=0.01)
    assert row["seconds"] == pytest.approx(expected["regions"]["MPI_Allreduce"]["exclusive_s"], rel=0.01)


def test_samples_of_the_same_program_show_the_same_imbalance(diagnosed):
    (row,) = diagnosed("caliper/sampled", "*.cali")[0].rows()
    assert (row["property"], row["culprits"], row["region"]) == ("load_imbalance", [1], "stencil")


def test_receives_that_eztrace_does_not_record_are_not_checked(diagnosed):
    result, _ = diagnosed("otf2/eztrace-lammps")
    statuses = {row["property"]: row["status"] for row in result.details["properties"].rows()}
    assert statuses["late_sender"] == "not checked" and any("8,136 of 8,136" in note for note in result.notes)
    assert "halo_exchange" in result.details["efficiencies"].rows()[0]["patterns"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("caliper/minimd-event-trace", "*.cali"),
        ("otf2/partdiff-mpi-openmp-gpl", None),
        ("otf2/stencil4d-32ranks", None),
    ],
)
def test_healthy_programs(diagnosed, name, pattern):
    assert lasting(diagnosed(name, pattern)[0]) == []


def test_pytorch_leaves_its_gpu_idle(diagnosed):
    result, expected = diagnosed("chrome-trace/kineto-2ranks", "*.gz")
    (row,) = result.rows()
    idle = sum(file["span_s"] - file["kernel_busy_union_s"] for file in expected["files"].values())
    assert (row["property"], row["seconds"]) == ("gpu_idle", pytest.approx(idle, rel=0.01))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    if not (shutil.which("eztrace") and shutil.which("mpicc")):
        pytest.skip("needs EZTrace and mpicc")
    program = tmp_path_factory.mktemp("planted") / "planted"
    subprocess.run(["mpicc", "-o", program, Path(__file__).with_name("planted.c")], check=True)
    return program


@needs_mpi
@pytest.mark.parametrize(
    ("kind", "culprit", "state"),
    [
        ("large_pairs", 3, "late_receiver"), ("broadcast", 1, "late_broadcast"), ("reduce", 2, "early_reduce"),
        ("pipeline", 1, "late_sender"), ("master_worker", 0, "late_sender"), ("posted_halo", 2, "load_imbalance"),
    ],
)  # fmt: skip
def test_a_problem_planted_in_a_program_that_eztrace_records(planted, tmp_path, ingest, kind, culprit, state):
    """A busy machine adds waits of its own, so only the worst finding is looked at, and not its size."""
    words = alone(["setsid", "-w", *mpirun(4), "eztrace", "-t", "openmpi", planted, kind, culprit])
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    worst = lasting(hpcperf.diagnose(ingest(tmp_path / "planted_trace")))[0]
    assert (worst["property"], worst["region"]) == (state, "Working") and culprit in worst["culprits"]
