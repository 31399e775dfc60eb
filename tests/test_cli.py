import html
import json
import subprocess
import sys

import click
import pandas as pd
import pytest
from click.testing import CliRunner
from samples import series, trace

from hpcperf import HpcperfError, Result
from hpcperf.cli import main
from hpcperf.cli.tables import print_table
from hpcperf.model.brief import Table
from hpcperf.model.fractions import fraction


def hpcperf(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def store(tmp_path, write):
    write("t.json", trace(0, ("[bold]\x1b[2J", 0, 2)))
    write("m.csv", series("watts", (0, 50), (2, 50)))
    options = ["--run", "r", "--node", "n1", "--column", "watts=power[W]", "--set", "size=3"]
    assert hpcperf("ingest", tmp_path / "s", tmp_path / "*.*", *options).exit_code == 0
    return tmp_path / "s"


def test_json_stands_alone_on_standard_output(store):
    printed = json.loads(hpcperf("ask", store, "SELECT sum(energy) GROUP BY size", "--json", "--explain").stdout)
    assert (printed["rows"], printed["units"]) == ([{"size": 3, "sum(energy)": 100}], {"sum(energy)": "J"})
    assert any("chunks of series" in note for note in printed["notes"])


def test_csv_keeps_its_notes_apart(store):
    done = hpcperf("ask", store, "total", "energy", "--csv")
    assert done.stdout == "sum(energy)\n100.0\n"
    assert "SELECT sum(energy)" in done.stderr


def test_a_table_shows_names_as_text(store):
    assert "[bold]\\x1b[2J" in hpcperf("ask", store, "time by region").stdout


def test_info_check_and_remove(store):
    assert {"r", "n1", "power"} <= set(hpcperf("info", store).stdout.split())
    assert hpcperf("check", store).exit_code == 0
    assert len(json.loads(hpcperf("remove", store, "--run", "r", "--json").stdout)["rows"]) == 2
    assert "empty" in hpcperf("info", store).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["ask", "nonsense"],
        ["ask", "SELECT"],
        ["ask", "energy", "--csv", "--json"],
        ["ingest", "absent.csv"],
        ["ingest"],
        ["remove"],
        ["remove", "--run", "q"],
    ],
)
def test_bad_usage_is_status_2_with_a_message(store, arguments):
    done = hpcperf(arguments[0], store, *arguments[1:])
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.strip()


def test_a_forgotten_store_is_named_as_the_cause(tmp_path):
    assert "The store comes first" in hpcperf("ingest", tmp_path).stderr


def test_a_further_condition_restricts_a_question(store):
    assert (
        hpcperf("ask", store, "total energy", "--where", "time < 0.5s AND run = 'r'", "--csv").stdout.split()[1]
        == "25.0"
    )


def test_a_notebook_shows_a_diagnosis_as_the_command_does(demo_store):
    result, printed = demo_store.ask("why is run lammps slow"), hpcperf("diagnose", demo_store.path, "--run", "lammps")
    (first, *_), page = result.rows(), result._repr_html_()
    assert all(f"1. {first['finding']}" in text and "knock_on" not in text for text in (printed.stdout, repr(result)))
    assert f"<ol><li>{html.escape(first['finding'])}" in page and "NaN" not in page and "None" not in page


def test_a_diagnosis_shows_its_details(store):
    (row,) = json.loads(hpcperf("diagnose", store, "--show", "ranks", "--json").stdout)["rows"]
    assert (row["rank"], row["useful"]) == (0, 2)
    assert hpcperf("diagnose", store, "--show", "ranks", "--fail-above", "5%").exit_code == 2


def test_a_screen_says_how_many_rows_it_leaves_out():
    result = Result(pd.DataFrame({"rank": range(1234), "hot": True, "watts": 1500}), {"watts": "W"}, keys=["rank"])
    lines = repr(result).splitlines()
    assert [line.split() for line in lines[:2]] == [["rank", "hot", "watts", "[W]"], ["0", "yes", "1,500"]]
    assert (len(lines), lines[-1]) == (62, "Note: Not shown, but in to_pandas(): 1,174 more rows.")


@pytest.mark.parametrize("given", ["2.5%", " 2,5 %", "0.025", 0.025, "2.5e-2"])
def test_a_share_as_people_type_it(given):
    assert fraction(given, "--flag") == 0.025


@pytest.mark.parametrize("given", [1, "5", "1.05", "-5%", "1,000%", "five", "nan", ""])
def test_an_unclear_share_is_refused(given):
    with pytest.raises(HpcperfError, match=r"--flag .*such as 5%"):
        fraction(given, "--flag")


def test_help_loads_nothing_heavy():
    probe = "import sys, hpcperf.cli; print(*{'numpy', 'pandas', 'dask', 'numba', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_wide_table_loses_no_digit(capsys):
    row = {"name": "a key that is long enough to fold"} | {f"column {n}": 5.17e-40 * (n + 1) for n in range(30)}
    print_table(Table([row], {}))
    printed = capsys.readouterr().out
    assert all(f"{value:.7g}" in printed for value in list(row.values())[1:])
    assert "a key" in printed


@pytest.mark.parametrize(("names", "leads"), [(["a", "b"], ["a", "b"]), (["a", "a"], ["1", "2"])])
def test_a_table_that_is_wider_than_the_terminal_goes_on_below(capsys, monkeypatch, names, leads):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    rows = [
        {"name": name} | {f"column {n}": 1000.125 * (at + 1) + n for n in range(12)} for at, name in enumerate(names)
    ]
    print_table(Table(rows, {}))
    printed = click.unstyle(capsys.readouterr().out)
    pieces = [[line.split() for line in piece.splitlines()[2:]] for piece in printed.split("\n\n")]
    assert max(map(len, printed.splitlines())) <= 60 and all([row[0] for row in piece] == leads for piece in pieces)
    for at, row in enumerate(rows):
        assert [cell for piece in pieces for cell in piece[at][1:]][-12:] == [
            f"{row[name]:,}" for name in row if name != "name"
        ]
