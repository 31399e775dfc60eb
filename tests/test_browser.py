"""The served app, the report and a notebook, in a real browser."""

import asyncio
import json
import socket
import threading
import urllib.error
import urllib.request
from contextlib import closing, contextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from browsing import PATIENCE, Visit, chromium, served, started
from samples import T0, series, trace

import hpcperf

SCRIPT = "<script>alert(1)</script>"
IMAGE = "<img src=x onerror=alert(2)>"
FORMULA = "$$x$$ @{image}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    opened = Visit(browser)
    yield opened
    opened.page.close()
    assert opened.faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory, browser):
    """The address that `hpcperf demo` prints."""
    with served(tmp_path_factory.mktemp("served"), "demo", "demo") as url:
        yield url


def open_timeline(visit, url):
    visit.page.goto(url)
    visit.until("source('states', 'ImageRGBA')?.image.length")


def test_zoom_from_the_run_to_single_calls_and_come_back_by_the_address(visit, demo):
    open_timeline(visit, demo)
    assert visit.fits() and visit.js("source('states', 'Segment').x0.length") == 0
    assert "main/timestep/solve" in visit.hover("states", 9.5, -1, "rank 1")
    assert "cn02 [degC]" not in visit.hover("lane", 60, 620, "cooling_power [W]")
    visit.zoom("states", 10.8, -2, 6)
    visit.until("source('states', 'Segment').x0.length && source('states', 'Text').text.includes('halo')")
    visit.settle()
    start, end = visit.js("[chart('lane').model.x_range.start, chart('lane').model.x_range.end]")
    assert 9 < start < 10.8 < end < 13
    visit.until("location.search.includes('from=') && !location.search.includes('token')")
    visit.page.reload()
    visit.until("source('states', 'Segment')?.x0.length")
    assert visit.js("chart('states').model.x_range.start") == pytest.approx(start, abs=1e-6)
    visit.page.mouse.dblclick(*visit.point("states", 10.8, -1))
    visit.until("chart('states').model.x_range.end > 120")


def test_an_overview_names_what_a_pixel_holds(visit, demo):
    open_timeline(visit, f"{demo}&run=lammps&timeline.color=activity")
    assert " %" in visit.hover("states", 1.0, 0, "mostly")


def test_a_box_in_the_timeline_filters_the_other_views(visit, demo):
    open_timeline(visit, demo)
    visit.page.locator(".bk-tool-icon-box-select").click()
    corner, opposite = visit.point("states", 2, -1.8), visit.point("states", 7, -3.2)
    visit.page.mouse.move(*corner)
    visit.page.mouse.down()
    visit.page.mouse.move(*opposite, steps=4)
    visit.page.mouse.up()
    visit.until("location.search.includes('ranks=2-3')")
    chosen = parse_qs(visit.js("location.search.slice(1)"))
    seconds = (pd.Timestamp(chosen["to"][0]) - pd.Timestamp(chosen["from"][0])).total_seconds()
    visit.tab("Contexts")
    visit.until("source('icicle', 'Quad')?.path.length")
    assert visit.js("source('icicle', 'Quad').inclusive[0]") == pytest.approx(2 * seconds, abs=1e-5)
    visit.page.get_by_role("button", name="Python").filter(visible=True).click()
    visit.sees("ContextTree(store, run='stencil', time=(")
    visit.tab("Machine")
    visit.until("chart('heat')?.model.y_range.start == -0.5")
    assert "cn02" in visit.hover("heat", "chart('heat').model.x_range.start + 2000", 0, "power [W]")


def test_the_tree_opens_and_its_table_sorts(visit, demo):
    visit.page.goto(f"{demo}&view=Contexts")
    visit.until("source('icicle', 'Quad')?.path.length")
    assert visit.fits() and "sender" in visit.hover("matrix", 1, 0, "bytes [B]")
    visit.page.mouse.click(*visit.point("icicle", 100, -2.5))
    visit.until("source('icicle', 'Quad').path[0] == 'main/timestep/solve'")
    visit.page.locator(".slick-header-column", has_text="inclusive").click()
    visit.page.locator(".slick-row").first.get_by_text("main", exact=True).first.wait_for()


def test_a_click_on_a_job_opens_its_numbers_and_its_run(visit, demo):
    visit.page.goto(f"{demo}&view=Machine&run=lammps&from=2026-03-02T09:50:00Z&to=2026-03-02T10:10:00Z")
    visit.until("source('jobs', 'Quad')?.job.includes('1007')")
    assert visit.fits()
    visit.page.mouse.click(*visit.point("jobs", pd.Timestamp("2026-03-02 10:01").value / 1e6, 0))
    visit.sees("Job 1007")
    visit.sees("rise of cpu_temp")
    visit.page.get_by_role("button", name="Open run stencil").click()
    visit.sees("PAPI_L3_TCM")


def test_samples_are_counted_again_after_a_zoom(visit, demo):
    visit.page.goto(f"{demo}&view=Samples")
    visit.until("source('density', 'Image')?.image.length")
    width = visit.js("source('density', 'Image').dw[0]")
    visit.zoom("density", 450, 70, 2)
    # A busy browser may not take every notch of the wheel, so the picture is held to what is in view.
    counted, axis = "source('density', 'Image').dw[0]", "chart('density').model.x_range"
    visit.until(f"{counted} < 0.6 * {width} && Math.abs({counted} - ({axis}.end - {axis}.start)) < 1e-6")
    assert visit.fits()


def test_a_question_is_completed_answered_and_downloaded(visit, demo):
    visit.page.goto(f"{demo}&view=Ask")
    visit.page.get_by_role("button", name="average power per node").wait_for()
    box = visit.page.get_by_label("Question")
    box.press_sequentially("SELECT sum(dura")
    box.press("Tab")
    box.press_sequentially(") WHERE run = sten")
    visit.page.get_by_role("option", name="stencil").filter(visible=True).click()
    box.press_sequentially(" GROUP BY phase\n")
    assert box.input_value() == "SELECT sum(duration) WHERE run = 'stencil' GROUP BY phase"
    visit.page.locator(".slick-cell", has_text="solve").wait_for()
    with visit.page.expect_download() as download:
        visit.page.get_by_text("Download CSV").click()
    assert pd.read_csv(download.value.path())["phase"].tolist() == ["halo", "reduce", "setup", "solve", "write"]
    visit.ask("SELECT sum(durration)")
    assert "duration" in visit.page.get_by_role("alert").inner_text()


def test_an_analysis_runs_from_its_menu(visit, demo):
    visit.page.goto(f"{demo}&view=Analyses&analyses.analysis=cooling")
    visit.page.get_by_text("Download CSV").wait_for()
    visit.page.locator(".menu-analysis select").select_option(label="How two runs differ")
    visit.page.locator(".slick-header-column", has_text="duration_change").first.wait_for()
    assert visit.fits()


def status(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def test_there_is_no_entry_without_the_token(browser, demo):
    root, token = demo.split("?token=")
    assert urlsplit(root).hostname == "127.0.0.1" and len(token) >= 32
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "a" * 22 + "==",
    }
    paths = (
        "",
        "?token=",
        f"?token={token[:-1]}",
        "?token=%C3%A9",
        "metadata",
        "autoload.js",
        "static/js/bokeh.min.js",
    )
    assert {status(root + path) for path in paths} == {status(f"{root}ws", **upgrade)} == {403}
    assert status(demo) == status(root, Authorization=f"token {token}") == 200
    stranger = Visit(browser)
    stranger.page.goto(root)
    assert "stencil" not in stranger.page.content()
    stranger.page.get_by_label("Token").fill(token)
    stranger.page.get_by_label("Token").press("Enter")
    stranger.until("source('states', 'ImageRGBA')?.image.length")
    stranger.page.close()


@pytest.fixture(scope="module")
def odd_store(tmp_path_factory):
    """Every name in it is markup."""
    folder = tmp_path_factory.mktemp("odd")
    start, end = (f"{pd.Timestamp(T0 + seconds, unit='s'):%FT%T}" for seconds in (0, 10))
    files = {
        "trace.json": trace(0, (SCRIPT, 0, 6, {"cat": "phase"}), (IMAGE, 6, 4, {"cat": "phase"}), host="n1"),
        "power.csv": series(f"node,power [W],{IMAGE},{FORMULA}", *((t, "n1", 100 + t, t, t) for t in range(11))),
        "sacct.txt": f"JobID|JobName|User|State|Start|End|NodeList\n7|{SCRIPT}|{IMAGE}|COMPLETED|{start}|{end}|n1\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    store = hpcperf.ingest(folder / "store", folder / "trace.json", run=IMAGE)
    return hpcperf.ingest(store, folder / "power.csv", folder / "sacct.txt")


@contextmanager
def stripping_proxy(port, prefix):
    """Passes requests on to a port without their prefix, as jupyter-server-proxy does."""

    async def pipe(reader, writer, change):
        while data := await reader.read(1 << 16):
            writer.write(change(data))
        writer.close()

    async def connect(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)

        def strip(data):
            is_outside = data.startswith(b"GET ") and not data.startswith(f"GET {prefix}/".encode())
            return b"no such path\r\n\r\n" if is_outside else data.replace(f"GET {prefix}/".encode(), b"GET /", 1)

        with closing(writer), closing(requests), suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, requests, strip), pipe(answers, writer, bytes), return_exceptions=True)

    async def serve():
        async with await asyncio.start_server(connect, sock=listener):
            await asyncio.to_thread(done.wait)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    listener, done = socket.create_server(("127.0.0.1", 0)), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        done.set()
        thread.join(PATIENCE)


def test_names_stay_text_behind_a_prefix_and_a_proxy(tmp_path, visit, odd_store):
    with served(tmp_path, "serve", odd_store.path, "--port", 0, "--prefix", "node/n1/7", HPCPERF_TOKEN="a b") as url:
        address = urlsplit(url)
        assert (address.path, address.query) == ("/node/n1/7/", "token=a%20b")
        with stripping_proxy(address.port, "/user/me/proxy") as port:
            open_timeline(visit, f"http://127.0.0.1:{port}/user/me/proxy{address.path}?{address.query}")
            visit.sees(SCRIPT)
            assert SCRIPT in visit.hover("states", 3, 0, "path")
            for name in (IMAGE, FORMULA):
                visit.page.locator(".menu-lanes select").select_option(label=f"Add {name}")
                visit.page.locator("b", has_text=name).wait_for()
            assert "greatest" in visit.hover("lane", 5, 5, "least")
            visit.tab("Contexts")
            visit.page.locator(".slick-cell", has_text=SCRIPT).first.wait_for()
            assert SCRIPT in visit.hover("icicle", 3, -0.5, "by itself")
            visit.tab("Machine")
            visit.until("source('jobs', 'Quad')?.job.length")
            assert SCRIPT in visit.hover("jobs", (T0 + 5) * 1000, 0, "COMPLETED")
            visit.page.mouse.click(*visit.point("jobs", (T0 + 5) * 1000, 0))
            visit.page.locator(".job td", has_text=SCRIPT).wait_for()
            visit.tab("Ask")
            visit.ask(f'SELECT mean("{IMAGE}") AS "{SCRIPT}" GROUP BY region')
            visit.page.locator(".slick-header-column", has_text=SCRIPT).wait_for()
            visit.page.get_by_label("Question").fill("<scr")
            visit.page.get_by_role("option", name=SCRIPT).filter(visible=True).wait_for()


def test_a_report_is_one_file_whose_names_stay_text(tmp_path, visit, odd_store):
    path = hpcperf.report(odd_store, tmp_path / "report.html", ask="SELECT sum(energy) GROUP BY region")
    requests = []
    visit.page.on("request", lambda request: requests.append(request.url))
    visit.page.goto(path.as_uri())
    visit.until("source('states', 'ImageRGBA')?.image.length && chart('heat') && chart('icicle')")
    visit.page.locator(".slick-cell", has_text=SCRIPT).first.wait_for()
    visit.page.get_by_role("heading", name="Timeline").evaluate("heading => heading.scrollIntoView()")
    assert SCRIPT in visit.hover("states", 3, 0, "path")
    assert visit.fits() and [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_views_work_in_jupyterlab(tmp_path, visit, demo_store):
    cells = [
        "import hpcperf\nfrom hpcperf.views import QuestionBox, Timeline\nstore = "
        f"hpcperf.open({str(demo_store.path)!r})\n"
        "timeline = Timeline(store, run='stencil', lanes=['power'])\ntimeline",
        "timeline.color = 'region'\nprint('chosen seconds:', round((timeline.selection.time[1] - "
        "timeline.selection.time[0]).value / 1e9))",
        "QuestionBox(store, selection=timeline.selection)",
    ]
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "cells": [empty | {"id": str(number), "source": code} for number, code in enumerate(cells)],
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    (tmp_path / "views.ipynb").write_text(json.dumps(notebook))
    options = [
        "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.expose_app_in_browser=True",
    ]  # fmt: skip
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "RUNTIME", "DATA")}
    with started(tmp_path, ["jupyterlab", *options], r"(http://127.0.0.1:[1-9]\d*/lab\?token=\w+)", **folders) as url:
        visit.page.goto(url.replace("/lab?", "/lab/tree/views.ipynb?"))
        visit.page.get_by_text("| Idle").wait_for()

        def run(cell):
            visit.page.evaluate(
                """cell => { jupyterapp.shell.currentWidget.content.activeCellIndex = cell
                             return jupyterapp.commands.execute("notebook:run-cell") }""",
                cell,
            )

        run(0)
        visit.until("source('states', 'ImageRGBA')?.image.length")
        assert "main/timestep/solve" in visit.hover("states", 9.5, -1, "rank 1")
        visit.zoom("states", 10.8, -2, 6)
        visit.until("source('states', 'Quad').path.length < 100")
        run(1)
        visit.sees("chosen seconds: 2")
        visit.page.locator("b", has_text="region").wait_for()
        run(2)
        visit.ask("how much time did each phase take")
        visit.page.locator(".slick-cell", has_text="halo").wait_for()
        visit.page.close()
