"""Pans and zooms on a large trace and on a month of a machine, beside a tenth of each and beside plain Datashader.

A gesture's time is all that the server does for it: reading, drawing, and encoding the message for the browser. The
first picture is timed in Chromium, from opening the address of `hpcperf serve` on a store that was never viewed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import harness
import numpy as np
import pandas as pd

START, SECOND, MINUTE, DAY = 1_772_323_200 * 10**9, 10**9, 60 * 10**9, 86_400 * 10**9
REGIONS, STATE_LENGTH = [f"phase{n}" for n in range(10)], 100_000


def write_parquet(path, tables):
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer = None
    for columns in tables:
        table = pa.table(columns)
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def readings(nodes, times, random):
    import pyarrow as pa

    names = pa.array([f"cn{node:04d}" for node in range(nodes)])
    for node in range(nodes):
        watts = np.round(random.uniform(120, 520, len(times)), 1)
        yield {"time": times, "node": names.take(np.full(len(times), node)), "power [W]": watts}


def prepare_trace(folder, events, ranks):
    import pyarrow as pa

    import hpcperf

    random, each = np.random.default_rng(0), events // ranks

    def spans():
        for rank in range(ranks):
            edges = START + np.cumsum(random.integers(1_000, 2 * STATE_LENGTH, each + 1))
            region = pa.DictionaryArray.from_arrays(random.integers(0, len(REGIONS), each, np.int32), REGIONS)
            node = pa.array([f"cn{rank // 16:04d}"]).take(np.zeros(each, int))
            yield {"rank": np.full(each, rank), "node": node, "start": edges[:-1], "end": edges[1:], "region": region}

    write_parquet(folder / "states.parquet", spans())
    times = START + np.arange(0, each * STATE_LENGTH + SECOND, SECOND // 100)
    write_parquet(folder / "power.parquet", readings(-(-ranks // 16), times, random))
    hpcperf.ingest(folder / "store", folder / "states.parquet", format="intervals", run="run", phase="phase*")
    hpcperf.ingest(folder / "store", folder / "power.parquet")


def prepare_machine(folder, nodes, days):
    import hpcperf

    random = np.random.default_rng(0)
    write_parquet(folder / "power.parquet", readings(nodes, START + np.arange(0, days * DAY, MINUTE), random))
    jobs = []
    for first in range(0, nodes, 4):
        edges = pd.to_datetime(START + np.sort(random.choice(days * 86_400, 13 * days, replace=False)) * SECOND)
        times = {"Start": edges[:-1].strftime("%FT%T"), "End": edges[1:].strftime("%FT%T")}
        jobs.append(pd.DataFrame(times | {"NodeList": f"cn[{first:04d}-{min(first + 3, nodes - 1):04d}]"}))
    log = pd.concat(jobs, ignore_index=True).rename_axis("JobID").assign(State="COMPLETED")
    log.assign(User="user" + (log.index % 50).astype(str)).to_csv(folder / "sacct.txt", sep="|")
    hpcperf.ingest(folder / "store", folder / "power.parquet", folder / "sacct.txt")


def gestures(start, end, shortest, count):
    """Dives from the whole to the shortest window at random places and back, with pans on the way."""
    random, windows = np.random.default_rng(1), []
    while len(windows) < count:
        middle, length, lengths = random.uniform(start, end), end - start, []
        while (length := length / random.uniform(1.5, 4)) > shortest:
            lengths.append(length)
        for length in [*lengths, *lengths[-2::-2], 0.95 * (end - start)]:
            for _ in range(1 + (random.random() < 0.5)):
                middle = np.clip(middle + random.uniform(-0.5, 0.5) * length, start + length / 2, end - length / 2)
                window = int(middle - length / 2), int(middle + length / 2)
                windows += [window] if [window] != windows[-1:] else []  # a pan against the edge asks for nothing
    return windows[:count]


def walk(store, kind, count):
    from hpcperf.api.outline import outline_of

    whole = outline_of(store).run("run") if kind == "trace" else outline_of(store).metrics["power"]
    return gestures(whole.start.value, whole.end.value, 10 * STATE_LENGTH if kind == "trace" else 20 * MINUTE, count)


def with_hpcperf(folder, kind, count):
    from bokeh.document import Document
    from bokeh.protocol import Protocol

    import hpcperf
    from hpcperf.views import Machine, Timeline

    store, document, changes = hpcperf.open(folder / "store"), Document(), []
    view = Timeline(store) if kind == "trace" else Machine(store)
    document.add_root(view.__panel__().get_root(document))
    document.on_change(changes.append)
    for window in walk(store, kind, count):
        started = time.perf_counter()
        changes.clear()
        view.selection.time = [pd.Timestamp(edge, tz="UTC") for edge in window]
        message = Protocol().create("PATCH-DOC", list(changes))
        size = len(message.content_json) + sum(len(buffer.to_bytes()) for buffer in message.buffers)
        assert not view.problem, view.problem
        yield time.perf_counter() - started, size


def with_datashader(folder, kind, count):
    """The usual recipe, on data that is in memory already. It only counts into pixels, and encodes nothing."""
    import datashader
    import xarray as xr

    import hpcperf

    if kind == "trace":
        frame = pd.read_parquet(folder / "states.parquet", columns=["start", "rank", "region"])
    else:
        rows = pd.read_parquet(folder / "power.parquet", columns=["time", "power [W]"])
        times = rows["time"].unique()
        watts = rows["power [W]"].to_numpy().reshape(-1, len(times))
        grid = xr.DataArray(watts, {"node": np.arange(len(watts)), "time": times}, name="power")
    for window in walk(hpcperf.open(folder / "store"), kind, count)[:20]:
        started = time.perf_counter()
        if kind == "trace":
            datashader.Canvas(1200, 64, window).points(frame, "start", "rank", datashader.by("region"))
        else:
            datashader.Canvas(900, 170, window).raster(grid, agg="max")
        yield time.perf_counter() - started, 0


def first_picture(folder, kind):
    """Seconds until the address is printed, and from opening it until the picture is drawn."""
    from playwright.sync_api import sync_playwright

    shutil.copytree(folder / "store", folder / "unviewed")
    started = time.perf_counter()
    command = [sys.executable, "-m", "hpcperf", "serve", folder / "unviewed", "--port", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
        ExitStack() as end,
    ):
        end.callback(server.terminate)
        url, listening = server.stdout.readline().split()[1], time.perf_counter() - started
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page, started = browser.new_page(viewport={"width": 1366, "height": 768}), time.perf_counter()
            page.goto(url)
            page.wait_for_function(
                """name => window.Bokeh?.index && [...Bokeh.index.query((view) => view.model.name == name)].some(
                     (view) => view.has_finished() && view.model.renderers[0].data_source.data.image.length)""",
                arg="states" if kind == "trace" else "heat",
            )
            drawn = time.perf_counter() - started
    return listening, drawn


def measure(name, folder, kind, count):
    seconds, sizes = np.array(list(CONTENDERS[name](folder, kind, count))).T
    median, high, worst = np.percentile(seconds * 1000, [50, 95, 100])
    megabytes = harness.peak_megabytes()
    print(
        json.dumps([f"{median:,.0f}", f"{high:,.0f}", f"{worst:,.0f}", f"{sizes.max() / 1e6:.1f}", f"{megabytes:,.0f}"])
    )


CONTENDERS = {"hpcperf": with_hpcperf, "Datashader": with_datashader}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--gestures", type=int, default=300)
    parser.add_argument("--only", choices=["trace", "machine"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the stores between runs")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.child[0], Path(options.child[1]), options.child[2], options.gestures)
        return
    events, ranks, nodes, days = options.events, options.ranks, options.nodes, options.days
    cases = [("trace", f"{size:,} events on {ranks} ranks", (size, ranks)) for size in (events, events // 10)]
    sizes = (nodes, days), (nodes, days // 10), (nodes // 10, days)
    cases += [("machine", f"{size[0]:,} nodes for {size[1]} days", size) for size in sizes]
    print(
        "| Data | | Median (ms) | 95 % (ms) | Worst (ms) | Largest message (MB) | Peak memory (MB) | Server up (s) | "
        "First picture (s) |"
    )
    print("|---|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as scratch:
        for kind, title, size in (case for case in cases if options.only in (None, case[0])):
            folder = (options.keep or Path(scratch)) / title.replace(" ", "-")
            if not folder.exists():
                folder.mkdir(parents=True)
                (prepare_trace if kind == "trace" else prepare_machine)(folder, *size)
            shutil.rmtree(folder / "unviewed", ignore_errors=True)
            opening = [f"{seconds:.1f}" for seconds in first_picture(folder, kind)]
            for name in CONTENDERS:
                figures = harness.run_child(__file__, "--child", name, folder, kind, "--gestures", options.gestures)
                print(
                    "| " + " | ".join([title, name, *figures, *(opening if name == "hpcperf" else ["", ""])]) + " |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
