import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from samples import series, trace

from hpcperf.cli import main
from hpcperf.cli.output import print_table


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


def test_help_loads_nothing_heavy():
    probe = "import sys, hpcperf.cli; print(*{'numpy', 'pandas', 'dask', 'numba', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_wide_table_loses_no_digit(capsys):
    row = {"name": "a key that is long enough to fold"} | {f"column {n}": 5.17e-40 * (n + 1) for n in range(30)}
    print_table([row], {})
    printed = capsys.readouterr().out
    assert all(f"{value:.7g}" in printed for value in list(row.values())[1:])
    assert "a key" in printed
