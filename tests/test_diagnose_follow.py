"""`diagnose --follow`, on a real recording and on made-up windows."""

import json
import subprocess

from recording import HPCPERF, needs_mpi, record_command, script
from samples import trace

import hpcperf
from hpcperf.diagnosis.follow import Tracker

SECOND = 10**9
#: It goes on until it is told what was found, so the test does not depend on how fast anything is.
PROGRAM = """
    import os, sys, time
    from mpi4py import MPI
    import hpcperf

    world, deadline = MPI.COMM_WORLD, time.time() + 240
    state = "uneven"
    for step in hpcperf.iterations(range(10**6)):
        with hpcperf.phase("solve"):
            with hpcperf.region("stencil"):
                time.sleep(0.12 if world.rank == 1 and state == "uneven" else 0.04)
            with hpcperf.region("residual"):
                time.sleep(0.02)
        told = [word for word in ("even", "stop") if os.path.exists(f"{sys.argv[0]}.{word}")]
        state = world.allgather("stop" if time.time() > deadline else ["uneven", *told][-1])[0]
        if state == "stop":
            break
"""


@needs_mpi
def test_an_imbalance_is_reported_narrowed_and_cleared_while_the_program_runs(tmp_path):
    program, store, events = script(tmp_path, PROGRAM), tmp_path / "store", {}
    follow = [*HPCPERF, "diagnose", store, "--follow", "--json", "--threshold", "0.1"]
    with (
        subprocess.Popen(record_command(store, program, 2, ["--run", "x", "--regions", "off"])) as recorder,
        subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower,
    ):
        for line in follower.stdout:
            last = json.loads(line)
            for row in last["rows"]:
                if "event" in row and (row["property"], row["phase"]) == ("wait_at_nxn", "solve"):
                    events.setdefault(row["event"], (row["region"], row["culprits"], recorder.poll()))
            for event, word in (("refined", "even"), ("cleared", "stop")):
                if event in events:
                    program.with_name(f"{program.name}.{word}").touch()
    assert events == {
        "appeared": ("solve", [1], None), "refined": ("stencil", [1], None), "cleared": ("stencil", [1], None),
    }  # fmt: skip
    assert (recorder.returncode, follower.returncode) == (0, 0)
    assert any("critical path" in note for note in last["notes"])


def test_a_mild_finding_needs_two_windows_and_clears_after_a_quiet_time():
    mild = {"property": "io_bound", "phase": None, "region": "write", "severity": 0.1}
    tracker, seen = Tracker(0.05), {3, 20, 22, 26, 33}
    changes = {
        second: event
        for second in range(60)
        for event, _ in tracker.update([mild] if second in seen else [], (second - 1) * SECOND, second * SECOND)
    }
    assert changes == {22: "appeared", 48: "cleared"}
    assert [event for event, _ in tracker.update([mild | {"severity": 0.5}], 60 * SECOND, 61 * SECOND)] == ["appeared"]


def test_a_run_that_is_over_is_diagnosed_as_stored(ingest, write):
    store = ingest(write("t.json", trace(0, ("write", 0, 2))), run="r")
    result = hpcperf.diagnose(store, run="r", follow=True)
    assert "nothing to follow" in result.notes[0] and result.rows()[0]["property"] == "io_bound"
