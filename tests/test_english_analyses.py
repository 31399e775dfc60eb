"""English questions that go to an analysis."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import thermal_worlds as worlds
from click.testing import CliRunner
from samples import answers

import hpcperf
from hpcperf import HpcperfError
from hpcperf.api.english import analysis_for
from hpcperf.cli import main
from hpcperf.query.english_forms import EXAMPLES


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("english") / "s.zarr"
    (first, of_first), (second, of_second) = (worlds.phased_node(random, node, 100, 6.0) for node in ("n1", "n2"))
    readings = pd.concat([first, second]).assign(mem_bw=lambda rows: random.normal(size=len(rows)))
    store = hpcperf.ingest(path, readings, column=worlds.POWER_COLUMN)
    for run, intervals in (("a", of_first), ("b", of_second)):
        store = hpcperf.ingest(store, intervals, format="intervals", run=run, phase="*")
    return store


@pytest.mark.parametrize(
    ("question", "command"),
    [
        ("what drives cpu_temp", "correlate STORE cpu_temp"),
        ("What affects the CPU temperature on node n1?", "correlate STORE cpu_temp --node n1"),
        ("what heats up the cpu in run a", "correlate STORE cpu_temp --run a"),
        ("what are the drivers of power consumption per node", "correlate STORE power --by node"),
        ("does mem bw affect the temperature", "correlate STORE cpu_temp mem_bw"),
        ("how does power depend on the phase and mem_bw", "correlate STORE power phase mem_bw"),
        ("which phase heats the node most", "heat STORE --by phase --temperature cpu_temp"),
        ("how much does each phase heat the cpu during run b", "heat STORE --by phase --run b --temperature cpu_temp"),
        ("which nodes run hot", "heat STORE --by node --temperature cpu_temp"),
        ("compare run a with run b", "compare STORE a b"),
        ("how does a differ from b by region", "compare STORE a b --by region"),
    ],
)
def test_the_note_shows_a_command_that_gives_the_same_rows(store, question, command):
    result = store.ask(question)
    assert result.notes[0] == f"The question was read as: hpcperf {command}"
    words = [str(store.path) if word == "STORE" else word for word in shlex.split(command)]
    printed = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)["rows"]
    assert printed == result.rows()
    asked, commanded = (CliRunner().invoke(main, one).stdout for one in (["ask", str(store.path), question], words))
    assert asked.replace(f"- {result.notes[0]}\n", "") == commanded


def test_an_analysis_heeds_the_meter(ingest):
    readings = worlds.phased_node(np.random.default_rng(0), "n1", 100, 6.0)[0]
    readings = readings.assign(wall=2 * readings["power"]).rename(columns={"power": "node_power"})
    store = ingest(readings, column={name: f"{name}[W]:mean" for name in ("wall", "node_power")})
    inner, outer = (store.ask("does power affect cpu_temp", meter=meter) for meter in ("node_power", "wall"))
    assert outer.notes[0].endswith("--meter wall")
    assert inner.rows()[0]["effect"] == pytest.approx(2 * outer.rows()[0]["effect"], rel=1e-3)


@pytest.fixture(scope="module")
def late_sender(tmp_path_factory, shared_data):
    return hpcperf.ingest(tmp_path_factory.mktemp("waits") / "s", shared_data / "otf2/eztrace-late-sender", run="r")


@pytest.mark.parametrize(
    "question",
    [
        "what is the worst wait",
        "What was the longest wait in run r?",
        "where do the ranks wait",
        "why does r wait",
        "who is waiting for whom",
        "which ranks wait in run r",
        "which rank caused the worst wait",
    ],
)
def test_the_worst_wait_comes_first(late_sender, question):
    result = late_sender.ask(question)
    first = result.rows()[0]
    # Rank 0 sends 50 ms late, 20 times.
    assert (first["property"], first["culprits"], first["seconds"]) == ("late_sender", [0], pytest.approx(1, rel=0.02))
    assert {row["property"] for row in result.rows()} <= {"late_sender", "startup_wait", "wait_at_barrier"}
    assert "longest are MPI_Recv (" in result.notes[2]


def test_a_wait_at_the_start_counts_too(demo_store):
    assert demo_store.ask("what is the worst wait in run lammps").rows()[0]["property"] == "startup_wait"


def test_the_wait_of_jobs_is_that_in_the_queue(ingest, write):
    log = "JobID|State|Submit|Start|End\n1|COMPLETED|2026-03-01T10:00:00|2026-03-01T10:05:00|2026-03-01T11:00:00\n"
    assert answers(ingest(write("sacct.txt", log)), "what is the largest wait") == [(300,)]


@pytest.mark.parametrize("question", [*EXAMPLES, "which node ran hottest", "which phase heated up the most"])
def test_a_querys_questions_are_left_to_it(store, question):
    assert analysis_for(store._catalog, question) is None


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("what heats the gpu", "No temperature is that of the gpu"),
        ("what heats the soup", "no temperature 'soup'"),
        ("what drives cpu_tmp", "Did you mean 'cpu_temp'"),
        ("what drives cpu_temp on Tuesdays", "no measure 'cpu_temp on Tuesdays'"),
        ("what drives cpu_temp in run c", "no run 'c'"),
        ("which nodes run hot yesterday", "not understood"),
    ],
)
def test_nothing_is_guessed(store, question, message):
    with pytest.raises(HpcperfError, match=message):
        store.ask(question)
