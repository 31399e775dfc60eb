"""Imported once by the process that `forks` forks, so that no fork pays for loading and compiling."""

import tempfile
from pathlib import Path

import dask
import openpyxl  # noqa: F401
import pyarrow.parquet  # noqa: F401
import pytest  # noqa: F401
from oracles import SECOND, Event
from trace_writers import WRITERS

import hpcperf

# Threads do not survive a fork, so none may be left running here.
with tempfile.TemporaryDirectory() as scratch, dask.config.set(scheduler="sync"):
    for name, write in WRITERS.items():
        (folder := Path(scratch, name)).mkdir()
        files = write(folder, {(0, 0): [Event(True, "a", 0), Event(False, "a", SECOND)]})
        hpcperf.ingest(Path(scratch, "store"), files, run=name).ask("SELECT sum(duration) GROUP BY run, time(1s)")
    Path(scratch, "m.csv").write_text("time,node,power (W)\n1772000000,n0,1\n1772000001,n0,1\n")
    Path(scratch, "sacct.txt").write_text("JobID|Start|End|NodeList\n1|2026-02-25T06:13:00|2026-02-25T06:14:00|n0\n")
    hpcperf.ingest(Path(scratch, "store"), Path(scratch, "*.*")).ask("SELECT sum(energy) GROUP BY job")
