"""A site's own properties and objectives, the gate, and the ways in and out of a diagnosis."""

import json
import re
from pathlib import Path

import programs
import pytest
import rdflib
from click.testing import CliRunner
from distributed import Client
from samples import trace

import hpcperf
from hpcperf import HpcperfError
from hpcperf.cli import main
from hpcperf.diagnosis.language import vocabulary
from hpcperf.diagnosis.language.reading import read_definitions
from hpcperf.views.findings import Findings

ODD = "<b>it's</b>"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Nodes n0 and n1 are in rack a, and n2 in b. Iteration i takes 31 + i ms, and rank 3 is 20 ms late in each."""
    folder, program = tmp_path_factory.mktemp("language"), programs.Program(6)
    program.collective("Barrier")
    for iteration in range(10):
        for rank in program.ranks:
            program.enter(rank, "solve", iteration)
        program.all_work(10, ODD, {3: 20})
        program.all_work(1 + iteration, "residual")
        program.collective("Allreduce")
        for rank in program.ranks:
            program.leave(rank, "solve")
    (folder / "site.toml").write_text('[[nodes]]\nhosts = "n[0-1]"\nrack = "a"\n[[nodes]]\nhosts = "n2"\nrack = "b"\n')
    trace = program.write(folder / "trace", ahead=[0, 3, 1, 9, 2, 4])
    return hpcperf.ingest(folder / "store", trace, run="cg", site=folder / "site.toml")


def own(store, write, text, **options):
    rows = hpcperf.diagnose(store, properties=write("own.toml", text), **options).rows()
    return {row["property"]: row for row in rows if row["property"] not in read_definitions().properties}


def command(*words):
    return CliRunner().invoke(main, ["diagnose", *map(str, words)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("scope", "ranks"), [("rank", [3]), ("node", [2, 3]), ("rack", [0, 1, 2, 3]), ("run", [0, 1, 2, 3, 4, 5])]
)
def test_each_level_judges_its_own_scope(store, write, scope, ranks):
    text = f"""[[property]]
        name = "long"
        scope = "{scope.title()}"
        where = "region LIKE '<b>%'"
        condition = "max(sum(duration) PER rank) > 200ms"
        seconds = "sum(duration)"
        advice = "Look at {{ranks}}."
    """
    row = own(store, write, text)["long"]
    assert (row["ranks"], row["seconds"]) == (ranks, pytest.approx(0.2 + 0.1 * len(ranks)))
    assert "max(sum(duration) PER rank) is 0.3" in row["finding"] and row["advice"].startswith("Look at rank")


@pytest.mark.parametrize(
    "aggregate",
    [
        "sum(duration)", "sum(calls)", "inclusive(duration)", "mean(duration)", "percentile(duration, 90)",
        "std(sum(duration) PER rank)", "median(sum(duration) / sum(calls) PER node)", "count(DISTINCT region)",
        "max(sum(duration) PER iteration)",
    ],
)  # fmt: skip
def test_an_aggregate_means_what_it_does_in_a_query(store, write, aggregate):
    text = (
        f'[[property]]\nname = "p"\nwhere = "activity = \'compute\'"\ncondition = "ranks > 0"\nseconds = "{aggregate}"'
    )
    (asked,) = store.ask(f"SELECT {aggregate} AS x WHERE activity = 'compute'").rows()
    assert own(store, write, text)["p"]["seconds"] == pytest.approx(asked["x"])


def test_a_property_is_refined_only_where_it_holds(store, write):
    text = """
        [[metric]]
        name = "usual"
        scope = "run"
        value = "median(sum(useful) PER rank)"
        [[property]]
        name = "heavy_node"
        scope = "node"
        condition = "mean(sum(useful) PER rank) > 1.2 * usual"
        severity = 0.3
        [[property]]
        name = "light_rank"
        refines = "heavy_node"
        scope = "rank"
        condition = "sum(useful) < 1.01 * usual"
        severity = "sum(wait) / rank_seconds"
        [[property]]
        name = "never_asked"
        refines = "io_bound"
        condition = "sum(duration) > 0"
        severity = 1
        [[property]]
        name = "in_allreduce"
        refines = "wait_at_nxn"
        where = "region = 'MPI_Allreduce'"
        condition = "sum(wait_at_nxn) > 0"
        seconds = "sum(wait_at_nxn)"
    """
    rows = own(store, write, text)
    assert rows.keys() == {"heavy_node", "light_rank", "in_allreduce"} and rows["light_rank"]["ranks"] == [2]
    assert rows["in_allreduce"]["seconds"] == pytest.approx(1, rel=1e-3)


OBJECTIVES = """
[[objective]]
name = "quick"
condition = "percentile(iteration_time, 90) < {limit}"
[[objective]]
name = "quick_and_lean"
requires = "quick"
condition = "sum(calls) < 1000"
"""


def test_objectives_build_on_each_other(store, write):
    rows = own(store, write, OBJECTIVES.format(limit="39ms"))
    assert "percentile(iteration_time, 90) is 0.0391" in rows["quick"]["finding"]
    assert "since quick is missed" in rows["quick_and_lean"]["finding"]
    assert own(store, write, OBJECTIVES.format(limit="39.2ms")) == {}


def test_the_gate(store, write):
    assert command(store.path).exit_code == 0
    assert command(store.path, "--fail-above", "0.1").exit_code == 1
    assert command(store.path, "--fail-above", "60%").exit_code == 0
    assert command(store.path, "--fail-above", "60").exit_code == 2
    missed = write("missed.toml", OBJECTIVES.format(limit="2ms"))
    done = command(store.path, "--fail-above", "100%", "--properties", missed, "--json")
    assert done.exit_code == 1
    assert [row["property"] for row in json.loads(done.stdout)["rows"] if row["fails"]] == ["quick", "quick_and_lean"]


@pytest.mark.parametrize(
    "line", ['condition = "sum(energy) < 1"', 'where = "region = \'slove\'"\ncondition = "sum(duration) < 1"']
)
def test_an_objective_that_cannot_be_checked_does_not_pass(store, write, line):
    row = own(store, write, f'[[objective]]\nname = "lean"\n{line}', fail_above="100%")["lean"]
    assert row["fails"] and row["severity"] is None and "could not be checked" in row["finding"]


def test_a_site_replaces_a_built_in_property_and_may_name_what_a_store_lacks(store, write):
    text = """[[property]]
        name = "waiting"
        condition = "sum(wait) > 1h"
        seconds = "sum(wait)"
        [[property]]
        name = "damp"
        optional = "humidity"
        condition = "max(humidity) > 80"
        severity = 1
    """
    result = hpcperf.diagnose(store, properties=[write("own.toml", "\ufeff" + text)])
    assert "wait_at_nxn" not in [row["property"] for row in result.rows()]
    assert any("damp (the run has no humidity)" in note for note in result.notes)


GOOD = """# ours
[[property]]
name = "a"
condition = "ranks > 0"
severity = 1

[[property]]
name = "b"
severity = 1
"""


@pytest.mark.parametrize(
    ("ending", "line", "cause"),
    [
        ("condition = sum(duration) > 1", 10, "not TOML"),
        ("", 7, "needs a `condition`"),
        ('conditon = "ranks > 0"', 10, "Did you mean 'condition'"),
        ('condition = "sum(duration) >"', 10, "ends too early"),
        ('condition = "sum(duration)"', 10, "not a condition"),
        ('condition = "sum(duraton) > 1"', 10, "Did you mean 'duration'"),
        ('condition = "duration > 1"', 10, "in an aggregate"),
        ('condition = "total(duration) > 1"', 10, "no aggregate 'total'"),
        ('condition = "max(useful) > 1"', 10, "PER rank"),
        ('condition = "percentile(iteration_time) > 1"', 10, "from 0 to 100"),
        ('condition = "seconds > 1"', 10, "no value here"),
        ("condition = \"__import__('os').system('true')\"", 10, "cannot be read at character"),
        ('condition = "sum(wait) > 1"\nby = "iteration"', 10, "not known by"),
        ('condition = "ranks > 0"\nscope = "galaxy"', 11, "rank, node, rack or run"),
        ('condition = "ranks > 0"\nrefines = "late_sendr"', 11, "Did you mean 'late_sender'"),
        ('condition = "ranks > 0"\nrefines = "b"', 11, "circle"),
        ('condition = "ranks > 0"\nconfidence = true', 11, "wrong type"),
        ('condition = "ranks > 0"\nwhere = "sum(duration) > 1"', 11, "takes no aggregate"),
        ('condition = "ranks > 0"\npatterns = "ring"', 11, "no pattern"),
        ('condition = "ranks > 0"\nadvice = "See {culprit}"', 11, "Did you mean 'culprits'"),
        ('condition = "ranks > 0"\n[[property]]\nname = "a"\ncondition = "ranks > 0"', 12, "twice"),
        ('condition = "ranks > 0"\n[[metric]]\nname = "m"\nvalue = "m + 1"', 13, "circle"),
        ('condition = "ranks > 0"\n[objective]\nname = "o"', 11, "two pairs of brackets"),
        ('condition = "ranks > 0"\n[[rule]]\nname = "o"', 11, "not 'rule'"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_the_cause(store, write, ending, line, cause):
    done = command(store.path, "--properties", write("bad.toml", GOOD + ending))
    assert done.exit_code == 2 and f"bad.toml, line {line}: " in done.stderr and cause in done.stderr


def test_the_manual_names_every_property_and_measure():
    docs = Path(__file__).parents[1] / "docs"
    named = set(re.findall(r"`(\w+)`", (docs / "diagnosis.md").read_text() + (docs / "properties.md").read_text()))
    assert {
        *read_definitions().properties,
        *vocabulary.MEASURES,
        *vocabulary.CONSTANTS,
        *vocabulary.CAUSE_KEYS,
    } <= named


def test_findings_and_definitions_answer_sparql(store, tmp_path):
    assert command(store.path, "--json-ld", tmp_path / "found.jsonld").exit_code == 0
    graph = rdflib.Graph().parse(tmp_path / "found.jsonld", format="json-ld")
    prefixes = "PREFIX h: <urn:hpcperf:> PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#> "
    ((run, region, culprit, seconds),) = graph.query(
        prefixes + """SELECT ?run ?region ?culprit ?seconds WHERE {
            ?finding a h:Finding; h:run/rdfs:label ?run; h:region ?region; h:culprits ?culprit; h:seconds ?seconds;
                h:property/h:refines+/rdfs:label "waiting"; h:severity ?severity. FILTER(?severity > 0.3) }"""
    )  # fmt: skip
    assert (str(run), str(region), int(culprit), float(seconds)) == ("cg", ODD, 3, pytest.approx(1, rel=1e-3))
    used = graph.query(
        prefixes + 'SELECT ?name WHERE { [rdfs:label "parallel_efficiency"] h:uses+ [a h:Measure; rdfs:label ?name] }'
    )
    assert {str(name) for (name,) in used} == {"useful", "ranks", "run_time"}


@pytest.mark.parametrize("question", ["why is run cg slow?", "Why was cg so slow", "what is wrong with run 'cg'"])
def test_why_is_a_run_slow(store, question):
    result = store.ask(question)
    assert result.notes[0] == "The question was read as: hpcperf diagnose STORE --run cg"
    assert result.rows()[0]["culprits"] == [3] and "caused by rank 3" in result.rows()[0]["finding"]


def test_a_question_about_no_run_is_refused(store):
    assert store.ask("why is my program slow").rows()[0]["culprits"] == [3]
    with pytest.raises(HpcperfError, match="no run 'gc'"):
        store.ask("why is run gc slow")


def test_a_finding_opens_its_longest_wait(store):
    view, opened = Findings(store), []
    view.param.watch(opened.append, "place_opened")
    view._cards[0][-1].clicks += 1
    start, end = view.selection.time
    assert opened and 0.02 < end - start < 0.07
    window = f"time >= {start:.9f}s AND time < {end:.9f}s"
    (longest,) = store.ask(f"SELECT max(duration) AS x WHERE region = 'MPI_Allreduce' AND {window}").rows()
    assert longest["x"] == pytest.approx(0.02, rel=0.01)
    assert ODD not in view._cards[0][0].object and "&lt;b&gt;" in view._cards[0][0].object


def test_any_other_finding_opens_the_time_of_its_region(ingest, write):
    view = Findings(ingest(write("t.json", trace(0, ("solve", 0, 7), ("write", 7, 1), ("solve", 8, 2)))))
    view.open_place(0)
    assert [moment.second % 10 for moment in view.selection.time] == [7, 8]


def test_a_filter_on_the_length_of_calls_goes_to_the_engine(store, write):
    where = "region = 'residual' AND duration > 5.5ms"
    text = f'[[property]]\nname = "p"\nwhere = "{where}"\ncondition = "ranks > 0"\nseconds = "sum(calls)"'
    assert own(store, write, text)["p"]["seconds"] == 6 * 5


def test_the_report_has_the_findings(store, tmp_path):
    page = hpcperf.report(store, tmp_path / "report.html").read_text()
    assert "<h3>Findings</h3>" in page and "caused by rank 3 in &lt;b&gt;" in page


def test_a_cluster_finds_the_same_and_leaves_nothing_in_the_store(store):
    before, expected = set(store.path.rglob("*")), hpcperf.diagnose(store).rows()
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        assert hpcperf.diagnose(store).rows() == expected
    assert set(store.path.rglob("*")) == before
