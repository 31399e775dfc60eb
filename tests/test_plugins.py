"""Readers from other packages. The first is the example of docs/extending.md, installed as pip would leave it."""

import re
import tomllib
from pathlib import Path

import pytest
from samples import answers

from hpcperf import HpcperfError

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
LOG, MODULE, PROJECT = re.findall(r"```\w*\n(.*?)```", PAGE, re.DOTALL)

MIXED = """
import pandas as pd

def recognises(head):
    return head.startswith(b"mixed")

def read(file):
    yield "series", pd.DataFrame({"time (s)": [0.0, 4.0], "node": "n1", "power (W)": 10.0})
    yield "intervals", pd.DataFrame({"start (s)": [1.0], "end (s)": [4.0], "rank": 0, "node": "n1", "region": "b"})
    totals = {"calls": [2, 1], "sent (kB)": [3.0, 0.5], "duration (ms)": [2500, 500]}
    yield "profiles", pd.DataFrame({"path": [("a", "b"), "a"], "rank": 0} | totals)
    yield "intervals", pd.DataFrame({"start (s)": [0], "end (s)": [4], "rank": 0, "node": "n1", "region": "a"})
    if b"more" in file.read():
        yield "intervalls", pd.DataFrame({"x": [1]})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install_package(name, source, entry_points):
        site = tmp_path / f"site-{name}"
        (record := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (site / f"{name}.py").write_text(source)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        lines = [
            f"[{group}]\n{key} = {value}\n" for group, names in entry_points.items() for key, value in names.items()
        ]
        (record / "entry_points.txt").write_text("".join(lines))
        monkeypatch.syspath_prepend(site)

    return install_package


def test_the_documented_example(install, ingest, write):
    project = tomllib.loads(PROJECT)["project"]
    install(project["name"], MODULE, project["entry-points"])
    for options in ({}, {"format": "TickTock"}):
        store = ingest(write("timers.log", LOG), **options)
        assert answers(store, "SELECT sum(duration) GROUP BY path") == [("main", 2.5), ("main/solve", 1.5)]
    with pytest.raises(HpcperfError, match=r"timers\.log: the reader ticktock.*version 2"):
        ingest(write("timers.log", LOG.replace("TICKTOCK 1", "TICKTOCK 2")))


def test_several_layouts_in_one_file(install, ingest, write):
    install("mixed_reader", MIXED, {"hpcperf.readers": {"mixed": "mixed_reader"}})
    store = ingest(write("file", "mixed"))
    assert answers(store, "SELECT sum(duration), sum(energy), sum(sent) GROUP BY path") == [
        ("a", 1, 10, 500),
        ("a/b", 3, 30, 3000),
    ]
    assert answers(store, "SELECT sum(calls), sum(duration) FROM profiles") == [(3, 3)]
    with pytest.raises(HpcperfError, match="Did you mean 'intervals'"):
        ingest(write("file", "mixed and more"))


def test_a_broken_reader_stops_no_other_import(install, ingest, write):
    install("broken_reader", "import absent_library", {"hpcperf.readers": {"broken": "broken_reader"}})
    path = write("power.csv", "time (s),power (W)\n0,5\n2,5\n")
    with pytest.warns(UserWarning, match="broken.*absent_library"):
        assert answers(ingest(path), "SELECT sum(energy)") == [(10,)]
    with pytest.warns(UserWarning), pytest.raises(HpcperfError, match="absent_library"):
        ingest(path, format="broken")
