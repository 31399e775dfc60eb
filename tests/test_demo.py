"""The demo, as a new user meets it."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import hpcperf
from hpcperf.api.demo import QUESTIONS
from hpcperf.cli import main
from hpcperf.model.brief import in_brief
from hpcperf.query.english_forms import EXAMPLES

TIME_OF_DAY = r"\b\d\d:\d\d\b"


def test_the_command_runs_twice_with_the_same_answers_and_spares_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("my demo")
    (folder / "machine").mkdir(parents=True)
    own = [folder / "notes.txt", folder / "machine" / "power.csv"]
    for path in own:
        path.write_text("mine")
    first, second = (CliRunner().invoke(main, ["demo", str(folder), "--no-serve"]) for _ in range(2))
    assert first.exit_code == second.exit_code == 0, first.output + second.output
    assert first.output == second.output
    assert first.output.startswith("SIMULATED: run 'stencil'")
    assert [path.read_text() for path in own] == ["mine", "mine"]
    suggested = CliRunner().invoke(main, shlex.split(first.output.rpartition("Ask your own: hpcperf")[2]))
    assert suggested.exit_code == 0
    assert (folder / "lammps/eztrace_log.otf2").is_file()
    assert "solve" in suggested.output


def test_a_store_that_the_demo_did_not_make_is_left_alone(tmp_path, write):
    hpcperf.ingest(tmp_path / "demo.zarr", write("power.csv", "time,power (W)\n2026-01-01 10:00,100\n"))
    before = set(tmp_path.rglob("*"))
    outcome = CliRunner().invoke(main, ["demo", str(tmp_path)])
    assert outcome.exit_code == 2
    assert "was not made by the demo" in outcome.output
    assert set(tmp_path.rglob("*")) == before


def test_a_file_is_no_folder_for_the_demo(write):
    outcome = CliRunner().invoke(main, ["demo", str(write("demo", "mine"))])
    assert outcome.exit_code == 2
    assert "is a file" in outcome.output


@pytest.mark.parametrize("question", [*QUESTIONS, "align"])
def test_every_answer_has_numbers_and_fits_a_screen(demo_store, question):
    result = hpcperf.align(demo_store, run="lammps") if question == "align" else demo_store.ask(question)
    (table,) = in_brief(result, 100, "").tables
    assert 0 < len(table.rows) <= 10
    assert all(value is not None for row in table.rows for value in row.values())


def test_the_store_says_which_run_is_simulated(demo_store):
    rows = demo_store.ask("SELECT sum(elapsed) GROUP BY run, data").rows()
    assert {row["run"]: row["data"] for row in rows} == {"lammps": "real", "stencil": "simulated"}


def test_the_lammps_trace_is_whole(demo_store):
    # As counted by otf2-print: 25,388 ENTER and 8,136 MPI_SEND records.
    row = demo_store.ask("SELECT sum(calls) AS calls, sum(messages) AS sends WHERE run = 'lammps'").rows()
    assert row == [{"calls": 25388, "sends": 8136}]


@pytest.mark.parametrize("question", EXAMPLES)
def test_every_english_example_is_answered(demo_store, question):
    store = demo_store
    if re.search(TIME_OF_DAY, question):
        with pytest.raises(hpcperf.HpcperfError, match="needs its date, as in '2026-03-02 10:00'"):
            store.ask(question)
        question = re.sub(TIME_OF_DAY, r"2026-03-02 \g<0>", question)
    result = store.ask(question)
    assert result.to_pandas().drop(columns=result.keys).notna().any(axis=None)
