"""English questions that go to an analysis."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import thermal_worlds as worlds
from click.testing import CliRunner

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
    for whole, brief in zip(printed, result.rows(), strict=True):
        for name, value in brief.items():
            rounding = 0.05 if name in ("p", "q") else 1e-3
            assert whole[name] == (pytest.approx(value, rel=rounding) if isinstance(value, float) else value)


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
