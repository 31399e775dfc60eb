"""The pictures and views of the mined results, through their parameters."""

import holoviews as hv
import pandas as pd
import pytest
from mined_worlds import WORKFLOW, jobs, sacct, workflow

import hpcperf
from hpcperf.views.job_map import JobMap
from hpcperf.views.stages import Stages
from hpcperf.views.timeline import Timeline


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    (folder / "log").write_text(workflow(1, tasks=64, slow_node="cn2").text)
    (folder / "sacct").write_text(sacct(jobs(1, 300)))
    hpcperf.ingest(folder / "s", folder / "sacct")
    store = hpcperf.ingest(folder / "s", folder / "log", pattern=WORKFLOW)
    hpcperf.mine.stages(store, save="flow")
    return store


@pytest.mark.parametrize(("analysis", "panels"), [("templates", 1), ("stages", 4), ("jobs", 2), ("anomalies", 1)])
def test_results_plot(store, analysis, panels):
    picture = getattr(hpcperf.mine, analysis)(store).plot()
    assert len([hv.render(panel) for panel in (picture if isinstance(picture, hv.Layout) else [picture])]) == panels


def test_a_box_on_the_map_lists_its_jobs(store):
    view, every = JobMap(store), hpcperf.mine.jobs(store, show="jobs").to_pandas()
    assert not view.problem and view.jobs is None
    view.box = (0, 99, -99, 99)
    assert view.jobs["job"].tolist() == every.loc[every["pc1"] >= 0, "job"].tolist() != []


def test_the_stages_view(store):
    view = Stages(store)
    assert not view.problem and (view._menus["stage"].value, view._menus["feature"].value) == ("s13", "size")
    view.stage = "s99"
    assert "no stage 's99'" in view.problem


def test_the_timeline_has_a_lane_of_log_lines(store):
    time = pd.Timestamp("2026-03-02 00:05", tz="UTC"), pd.Timestamp("2026-03-02 00:10", tz="UTC")
    view = Timeline(store, run="flow", time=time, nodes=["cn2"])
    marks = view._charts.select_one({"name": "logs"}).data
    question = "SELECT count(*) AS n FROM logs WHERE node = 'cn2' AND time BETWEEN '00:05' AND '00:10'"
    question = question.replace("'00:", "'2026-03-02 00:")
    assert sum(marks["count"]) == store.ask(question).rows()[0]["n"] > 0 and set(marks["node"]) == {"cn2"}
