"""Each tutorial runs in a kernel of its own. Its cells must give the true answers, and its prose must quote them."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from test_slurm import PATIENCE, slurm  # noqa: F401

pytestmark = pytest.mark.tutorials

TUTORIALS = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = sorted(TUTORIALS.glob("*.ipynb"))
#: Appended to a notebook, to bring its variables out of the kernel. A view shows an error on its page and raises none.
HAND_OVER = """
import pathlib, pickle
problems = [shown.problem for shown in Out.values() if getattr(shown, "problem", "")]
pathlib.Path({path!r}).write_bytes(pickle.dumps(dict(problems=problems, {variables})))
"""


def run_here(*command, **settings):
    subprocess.run(command, env=os.environ | settings, check=True, timeout=PATIENCE)


@pytest.fixture
def tutorial(tmp_path):
    """Execute a copy of a notebook. Gives the named variables, its prose, and the ids of its cells with pictures."""

    def execute(name, *variables, run=run_here):
        folder, scratch, kept = tmp_path / "notebook", tmp_path / "tmp", tmp_path / "variables.pickle"
        folder.mkdir()
        scratch.mkdir()
        path, notebook = folder / f"{name}.ipynb", nbformat.read(TUTORIALS / f"{name}.ipynb", 4)
        hand_over = HAND_OVER.format(path=str(kept), variables=", ".join(f"{one}={one}" for one in variables))
        notebook.cells.append(nbformat.v4.new_code_cell(hand_over))
        nbformat.write(notebook, path)
        # A kernel or a profile of the developer's own must not take part.
        own = {key: str(tmp_path / key) for key in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
        run(sys.executable, "-m", "jupyter", "execute", "--inplace", path, TMPDIR=str(scratch), **own)

        cells = nbformat.read(path, 4).cells
        outputs = [(cell.id, output) for cell in cells for output in cell.get("outputs", [])]
        found = pickle.loads(kept.read_bytes())
        assert not found.pop("problems")
        assert not [output.text for _, output in outputs if output.get("name") == "stderr"]
        assert list(folder.iterdir()) == [path]
        pictures = [cell for cell, output in outputs if "GlyphRenderer" in output.get("data", {}).get("text/html", "")]
        prose = " ".join(word for cell in cells if cell.cell_type == "markdown" for word in cell.source.split())
        return SimpleNamespace(**found, pictures=pictures, prose=prose)

    return execute


def column(result, key, name):
    return {row[key]: row[name] for row in result.rows()}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_goes_from_a_question_to_its_answer_and_stores_no_output(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = notebook.cells
    assert re.match(r"# .+\n\n\*\*.+\?\*\*\n", cells[0].source)
    assert cells[-1].source.startswith("## The answer\n")
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    links = [link for cell in cells if cell.cell_type == "markdown" for link in re.findall(r"\]\((.+?)\)", cell.source)]
    assert [link for link in links if not (TUTORIALS / link).is_file()] == []
    assert f'tutorial("{path.stem}"' in Path(__file__).read_text(encoding="utf-8")


def test_first_trace(tutorial):
    ran = tutorial("01-first-trace", "regions", "sends", "clocks", "seconds")
    assert ran.pictures == ["regions-plot", "timeline", "tree"]
    # From the text that otf2-print gives for this trace.
    sending, working, total = [1.170818074, 1.120130634, 1.149600449, 1.160051998], 1.623354496, 6.591403387
    regions = column(ran.regions, "region", "sum(duration)")
    assert list(regions)[:2] == ["MPI_Send", "Working"]
    assert (regions["MPI_Send"], regions["Working"]) == pytest.approx((sum(sending), working))
    assert ran.seconds["compute"] / ran.seconds.sum() == pytest.approx(working / total, abs=1e-3)
    assert f"takes {100 * sum(sending) / total:.0f} % of the ranks' time" in ran.prose
    assert f"own work {100 * working / total:.0f} %" in ran.prose

    sends = ran.sends.to_pandas()
    assert list(sends["total"]) == pytest.approx(sending)
    assert set(sends["calls"]) == {2034}
    assert "between 1.1 and 1.2 s there, in 2,034 calls" in ran.prose
    assert f"the longest takes {1000 * sends['longest'].max():.0f} ms" in ran.prose
    offsets = ran.clocks.to_pandas()["stored"].tail(3)
    assert list(offsets) == pytest.approx([0.048957, 0.050557, 0.047892], abs=1e-3)
    assert sends["longest"].max() < offsets.min()
    assert "about 50 ms ahead" in ran.prose


def test_energy_by_phase(tutorial):
    ran = tutorial("02-energy-by-phase", "machine", "joules", "watts", "fitted", "true", "errors")
    assert ran.pictures == ["timeline", "watts"]
    truth = ran.machine.truth.joules_by_phase
    assert ran.joules.to_dict() == pytest.approx(truth, rel=0.02)
    assert "Each phase is within 2 %" in ran.prose
    assert 0.75 < truth["solve"] / sum(truth.values()) < 0.8
    assert f"`solve` uses {truth['solve'] / 1000:.0f} kJ, nearly four fifths" in ran.prose
    assert set(ran.watts.to_pandas().set_index("phase").idxmax()) == {"solve"}

    assert column(ran.fitted, "phase", "energy") == pytest.approx(ran.true.to_dict(), rel=0.01)
    assert all(row["energy_low"] < ran.true[row["phase"]] < row["energy_high"] for row in ran.fitted.rows())
    assert "the fit is within 1 % of the truth" in ran.prose
    assert 2.6 < 1 + ran.errors.loc["wait", "by shares"] / 100 < 3
    assert "`wait` nearly three times" in ran.prose


def test_jobs_to_cooling(tutorial):
    ran = tutorial("03-jobs-to-cooling", "machine", "users", "heating", "plant", "hourly", "totals")
    assert ran.pictures == ["machine", "users-plot", "heat", "pue"]
    truth = ran.machine.truth
    true = truth.joules_by_user | {"(idle)": truth.idle_joules}
    total, first = sum(true.values()), max(truth.joules_by_user, key=true.get)
    used = column(ran.users, "user", "nodes")
    assert used == pytest.approx(true, rel=0.02)
    assert f"`{first}` used the most, {used[first] / 1e6:.0f} MJ" in ran.prose
    assert f"with no job took {used['(idle)'] / 1e6:.0f} MJ" in ran.prose
    assert ran.totals.rows() == [pytest.approx({"cooling_share": truth.cooling_joules / total, "pue": truth.pue}, 1e-3)]
    assert f"Cooling added {100 * truth.cooling_joules / total:.0f} %**, for a PUE of {truth.pue:.2f}" in ran.prose

    # The simulator's nodes are all alike, and its chiller moves 3.5 to 5.5 W of heat for each watt.
    assert list(ran.heating.to_pandas()["hot"]) == [False] * 8
    effect = column(ran.plant, "driver", "effect")["it_load"]
    assert 1 / 5.5 < effect < 1 / 3.5
    assert f"only about {effect:.2f} W more" in ran.prose
    hourly = ran.hourly.to_pandas()
    assert hourly.loc[hourly["pue"].idxmax(), "it_load"] < 1.2 * hourly["it_load"].min()


def test_diagnosis(tutorial):
    ran = tutorial("04-diagnosis", "in_mpi", "findings", "finding", "evidence", "gate", "checks")
    assert ran.pictures == ["symptom", "findings-plot", "evidence", "timeline"]
    *others, slow = column(ran.in_mpi, "rank", "in_mpi").values()
    assert min(others) > 2 * slow
    assert column(ran.findings, "property", "culprits") == {"memory_bound": [], "io_bound": [], "late_sender": [3]}
    finding = ran.finding
    assert (finding["ranks"], finding["region"]) == ([0, 2], "solve")
    # In each of 40 steps, rank 3 is late by 8 % of 2.06 s. Its two neighbours spend 54 ms of that on their own send.
    assert finding["seconds"] == pytest.approx(40 * 2 * (0.08 * 2.06 - 0.054), rel=0.1)
    assert f"its neighbours {finding['seconds']:.1f} s and {finding['joules'] / 1000:.1f} kJ" in ran.prose
    assert f"that is {100 * finding['severity']:.0f} % of all the ranks' time" in ran.prose
    solving = ran.evidence.to_pandas().query("region == 'solve'")["sum(duration)"].to_numpy()
    assert solving[3] / solving[:3].mean() == pytest.approx(1.08, abs=0.01)

    assert [row["property"] for row in ran.gate.rows() if row["fails"]] == ["balanced"]
    assert ran.checks.set_index("property").loc["late_sender", "status"] == "not checked"


def test_choosing_a_configuration(tutorial):
    ran = tutorial("05-choosing-a-configuration", "runs", "front", "single", "plan", "outcome")
    assert ran.pictures == ["pareto", "plan-plot"]
    for measured, true in (("time", "seconds"), ("energy", "joules")):
        truth = {mhz: getattr(run, true) for mhz, run in ran.runs.items()}
        assert column(ran.front, "frequency", measured) == pytest.approx(truth, rel=1e-3)
    assert ran.runs[1400].joules > min(run.joules for run in ran.runs.values())

    (choice,), planned = ran.single.rows(), ran.plan.details["strategies"].rows()[0]
    single, plan = ran.outcome["energy saved [%]"]
    assert choice["saving"] == pytest.approx(single, abs=1)
    assert planned["predicted_saving_low"] < plan < planned["predicted_saving_high"]
    assert ran.outcome["slowdown [%]"].max() < 5
    assert choice["frequency"] not in ran.runs
    assert ran.runs[choice["frequency"] - 200].seconds > 1.05 * ran.runs[3000].seconds
    assert f"At {choice['frequency'] / 1000} GHz, which we had not measured: it saves {single:.1f} % of" in ran.prose
    assert f"for each phase saves {plan:.1f} %" in ran.prose


def test_scaling_out_on_slurm(tutorial, slurm):  # noqa: F811
    ran = tutorial("06-scaling-out-on-slurm", "machine", "on_threads", "on_slurm", "job_of", "tasks", run=slurm.run)
    assert ran.pictures == ["work", "tasks"]
    assert ran.on_slurm.rows() == ran.on_threads.rows()
    by_user = ran.on_slurm.to_pandas().groupby("user")["energy"].sum().drop("(idle)")
    assert by_user.to_dict() == pytest.approx(ran.machine.truth.joules_by_user, rel=0.02)
    assert {"import", "scan"} <= set(ran.tasks["kind"])
    jobs = set(ran.job_of.values())
    slurm.wait_for(lambda: not slurm.queued())
    assert len(jobs) == 2
    assert jobs == set(slurm.run("squeue", "--noheader", "--states=CANCELLED", "--format=%i", "-n", slurm.name).split())
