"""The views through their parameters, with no browser."""

import io
from types import SimpleNamespace

import holoviews as hv
import numpy as np
import pandas as pd
import pytest
from bokeh.models import Div, GlyphRenderer
from samples import series, trace

import hpcperf
from hpcperf.api.outline import outline_of
from hpcperf.views import Analyses, ContextTree, Machine, Pareto, QuestionBox, Samples, Selection, Timeline, app
from hpcperf.views.selection import write_nodes
from hpcperf.views.style import phase_color

ALL = (Timeline, ContextTree, Machine, Samples, Analyses, QuestionBox)
SCRIPT = "<script>alert('x')</script>"


def data(view, plot, glyph):
    """What the first glyph of a kind in a named plot draws."""
    renderers = view._charts.select_one({"name": plot}).renderers
    return next(r.data_source.data for r in renderers if type(r.glyph).__name__ == glyph)


def captions(view):
    return " ".join(text.text for text in view._charts.select({"type": Div}))


def table(view):
    shown = view._charts.select_one({"name": "paths" if isinstance(view, ContextTree) else "answer"})
    return pd.DataFrame({column.title: shown.source.data[column.field] for column in shown.columns})


@pytest.fixture
def striped(ingest, write):
    """Rank 0 solves for 6 s and then writes for 2; rank 1 the other way round, on another node."""
    spans = ("solve", 0, 6, {"cat": "phase"}), ("a/b", 1, 2), ("write", 6, 2, {"cat": "phase"})
    mirrored = ("write", 0, 2, {"cat": "phase"}), ("solve", 2, 6, {"cat": "phase"})
    readings = [(time, node, watts) for time in range(9) for node, watts in (("n1", 100), ("n2", 300))]
    store = ingest(write("0.json", trace(0, *spans)), write("1.json", trace(1, *mirrored, host="n2")), run="run")
    return hpcperf.ingest(store, write("power.csv", series("node,power [W]", *readings)))


def test_the_timeline_paints_each_rank_in_its_phases(striped):
    image = data(Timeline(striped), "states", "ImageRGBA")
    pixels, colors = image["image"][0], outline_of(striped).phase_colors

    def color_at(rank, seconds):
        pixel = pixels[
            len(pixels) * (3 - 2 * rank) // 4, int((seconds - image["x"][0]) / image["dw"][0] * pixels.shape[1])
        ]
        return "#" + pixel.tobytes()[:3].hex()

    found = [color_at(rank, seconds) for rank in (0, 1) for seconds in (1, 7)]
    assert found == [phase_color(phase, colors) for phase in ("solve", "write", "write", "solve")]
    assert len(set(found)) == 2


def test_a_phase_has_one_colour_everywhere(demo_store):
    color = phase_color("halo", outline_of(demo_store).phase_colors)
    boxes = data(ContextTree(demo_store, run="stencil"), "icicle", "Quad")
    bars = demo_store.ask(
        "SELECT sum(duration) WHERE run = 'stencil' AND phase IN ('halo', 'write') GROUP BY phase"
    ).plot()
    assert boxes["color"][boxes["path"].index("main/timestep/halo")] == color
    assert dict(zip(bars["key"], bars["color"], strict=True))["halo"] == color
    assert f'{color}"></span>halo' in captions(Timeline(demo_store, run="stencil"))


def test_a_selection_filters_every_view(striped):
    chosen = Selection()
    timeline, tree, machine = (view(striped, selection=chosen) for view in (Timeline, ContextTree, Machine))
    box = QuestionBox(striped, selection=chosen, question="how much energy did each phase use")
    cloud = Samples(striped, selection=chosen, source="states", x="rank", y="call")
    chosen.param.update(time=(1, 4), nodes="n2")
    assert data(timeline, "states", "Quad")["path"].tolist() == ["write", "solve"]
    assert dict(table(tree)[["region", "exclusive [s]"]].values) == {"solve": 2, "write": 1}
    assert machine._heat.rows.labels == ["n2"]
    assert {row["phase"]: row["sum(energy)"] for row in box.result.rows()} == pytest.approx(
        {"solve": 600, "write": 300}
    )
    assert "1 points" in captions(cloud)
    box.filtered = False
    assert sum(row["sum(energy)"] for row in box.result.rows()) == pytest.approx(3200)


def test_gestures_become_the_selection(striped):
    timeline = Timeline(striped)
    axis, start = timeline._shown.axis, outline_of(striped).run("run").start
    timeline._boxed(axis, SimpleNamespace(final=True, geometry={"x0": 2.5, "x1": 2.000000001, "y0": -1.2, "y1": -0.8}))
    assert timeline.selection.time == (start + pd.Timedelta(2_000_000_001), start + pd.Timedelta("2.5s"))
    assert timeline.selection.ranks == [1]
    assert (axis.range.start, axis.range.end) == (2.000000001, 2.5)


def test_a_slash_in_a_name_makes_no_level(striped):
    tree = ContextTree(striped, measure="energy")
    boxes = pd.DataFrame(dict(data(tree, "icicle", "Quad"))).set_index("path")
    assert boxes.loc["solve/a/b", ["top", "inclusive"]].tolist() == pytest.approx([-1, 200])
    assert boxes.loc["solve", ["left", "right", "exclusive"]].tolist() == pytest.approx([0, 2400, 2200])
    tree.root = "solve/a/b"
    assert data(tree, "icicle", "Quad")["path"] == ["solve/a/b"]


def test_the_matrix_holds_the_bytes_between_ranks(demo_store):
    image = data(ContextTree(demo_store, run="lammps"), "matrix", "Image")["image"][0]
    rows = demo_store.dataset("messages", run="lammps").to_dataframe().query("kind == 'send'")
    np.testing.assert_allclose(image, rows.pivot_table("bytes", "rank", "peer", "sum"), rtol=1e-6)


def test_one_hot_node_among_many_reaches_the_screen(ingest):
    watts = np.full((700, 40), 200.0)
    watts[433, 17] = 950
    times = pd.date_range("2026-03-01", periods=40, freq="min", tz="UTC")
    log = pd.DataFrame(
        {"time": np.tile(times, 700), "node": np.repeat([f"n{n}" for n in range(700)], 40), "power [W]": watts.ravel()}
    )
    machine = Machine(ingest(log))
    image = data(machine, "heat", "Image")["image"][0]
    assert len(image) <= 170 and np.nanmax(image) == 950
    assert np.nanmedian(machine._shown.lanes["IT"].mean) == 700 * 200


def test_readings_of_no_unit_are_not_added_up_as_watts(shared_data, ingest):
    store = ingest(shared_data / "otf2" / "mi300-power" / "traces.otf2")
    machine = Machine(store)
    assert not machine.problem and "IT power" not in captions(machine) and "no unit given" in captions(machine)
    assert "rate of energy" in captions(Timeline(store))


def test_a_job_shows_its_numbers_and_its_run(demo_store):
    machine = Machine(demo_store, run="lammps")
    bars = pd.DataFrame(dict(data(machine, "jobs", "Quad"))).query("job == '1007'").iloc[0]
    point = SimpleNamespace(x=(bars["left"] + bars["right"]) / 2, y=(bars["top"] + bars["bottom"]) / 2)
    machine._job_tapped(machine._jobs, point)
    joules = demo_store.ask("SELECT sum(energy) AS joules WHERE job = 1007").rows()[0]["joules"]
    assert f"{joules:,.0f} J" in machine._card.object and "cn[01-02]" in machine._card.object
    assert machine.selection.run == "stencil" and len(machine._below) == 1
    assert "PUE" in captions(machine)


def test_many_jobs_become_an_image(ingest, write):
    starts = pd.date_range("2026-03-01", periods=2000, freq="10min")
    rows = (
        f"{n}|u{n // 1000}|COMPLETED|{t:%FT%T}|{t + pd.Timedelta('10min'):%FT%T}|n{n // 1000}"
        for n, t in enumerate(starts)
    )
    machine = Machine(ingest(write("sacct.txt", "\n".join(["JobID|User|State|Start|End|NodeList", *rows]))))
    image = data(machine, "jobs", "ImageRGBA")["image"][0]
    half = image.shape[1] // 2
    assert image[1, : half - 1].all() and not image[1, half + 1 :].any() and image[0, half + 1 :].all()
    assert image[1, 0] != image[0, -1]
    machine._job_tapped(machine._jobs, SimpleNamespace(x=starts[1500].value / 1e6 + 300e3, y=-1))
    assert abs(int(machine.job) - 1500) <= 5


@pytest.mark.parametrize("rows", [300, 50_000])
def test_every_sample_is_counted_where_it_lies(ingest, rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"rank": random.integers(0, 3, rows), "latency": random.gamma(2, 9, rows), "size": random.normal(size=rows)}
    )
    frame.loc[5, ["latency", "size"]] = 5000, 40
    frame["time"] = pd.date_range("2026-03-01", periods=rows, freq="ms", tz="UTC")
    view = Samples(ingest(frame, format="samples", run="run"), x="latency", y="size")
    cells = data(view, "density", "Image")
    (image,), (x,), (y,), (width,), (height,) = (cells[name] for name in ("image", "x", "y", "dw", "dh"))
    expected = np.histogram2d(frame["size"], frame["latency"], image.shape, [(y, y + height), (x, x + width)])[0]
    np.testing.assert_array_equal(np.nan_to_num(image), expected)
    view.param.update(x="time", kind="line", scale="log y")
    assert not view.problem and f"{(frame['size'] > 0).sum():,} points" in captions(view)


def test_the_download_is_the_answer_and_runs_no_formula(ingest, write):
    box = QuestionBox(
        ingest(write("t.json", trace(0, ("=cmd()", 0, 2)))), question="SELECT sum(duration) GROUP BY region"
    )
    assert pd.read_csv(io.BytesIO(box._csv().getvalue())).values.tolist() == [["'=cmd()", 2.0]]
    box.question = "SELECT sum(durration)"
    assert "duration" in box.problem and box.result is None and not box._download.visible


@pytest.mark.parametrize("view", ALL)
def test_a_view_gives_the_python_that_makes_it_again(demo_store, view):
    settings = {
        Timeline: {"color": "region", "lanes": ["power"]}, ContextTree: {"measure": "energy"},
        Machine: {"statistic": "min"}, Samples: {"source": "states", "y": "call"},
        Analyses: {"analysis": "comparison"}, QuestionBox: {"question": "hottest node"},
    }[view]  # fmt: skip
    first = view(
        demo_store,
        run="stencil",
        time=("2026-03-02 10:00:10.000000001", "2026-03-02 10:00:30"),
        nodes="cn0[1-2]",
        **settings,
    )
    imports, _, call = first.code().rpartition("\n")
    names = {}
    exec(imports, names)
    second = eval(call, names)
    assert not first.problem and not second.problem
    assert second._changed_settings() == settings and second.selection._arguments() == first.selection._arguments()


@pytest.mark.parametrize("analysis", Analyses.param.analysis.objects)
def test_each_analysis_has_a_picture_on_the_demo(demo_store, analysis):
    view = Analyses(demo_store, run="stencil", analysis=analysis)
    assert not view.problem and len(view.result) and list(view._charts.select({"type": GlyphRenderer}))


@pytest.mark.parametrize("view", ALL)
def test_an_empty_store_says_what_to_import(ingest, write, view):
    store = ingest(path := write("power.csv", series("power [W]", (0, 1), (1, 2))))
    hpcperf.remove(store, source=path)
    shown = view(store)
    assert "holds no" in shown.problem and "hpcperf ingest" in shown._empty.object and not shown._status.alert.visible


def test_an_error_is_on_the_page_until_it_is_put_right(striped):
    timeline = Timeline(striped, color=SCRIPT, lanes=["power", "tempreature"])
    assert "&lt;script&gt;" in timeline._status.alert.object and not timeline._status.spinner.object
    timeline.color = "region"
    assert not timeline._status.alert.visible and "no measure" in captions(timeline)
    timeline.selection.ranks = "7-9"
    assert "None of the chosen ranks" in timeline.problem


def test_hidden_views_wait(demo_store):
    page = app(demo_store)
    page._tabs.value = "Contexts"
    before = page._views["Timeline"]._shown
    page.selection.ranks = "0-1"
    assert page._views["Timeline"]._shown is before
    page._tabs.value = "Timeline"
    assert page._views["Timeline"]._shown.ranks == [0, 1]


@pytest.mark.parametrize("text", ["0-2,5", " 0 - 2; 5", "[5, 0..2]", "0 1 2 5", "0 to 2, 5,", "0–2,5"])
def test_ranks_as_people_type_them(text):
    assert Selection(ranks=text).ranks == [0, 1, 2, 5]


@pytest.mark.parametrize(
    "chosen",
    [
        {"ranks": "3-1"},
        {"ranks": "a"},
        {"ranks": "0-99999999"},
        {"time": (2, 1)},
        {"time": (None, None)},
        {"time": (1, "2026-03-01")},
    ],
)
def test_a_bad_selection_is_refused(chosen):
    with pytest.raises(hpcperf.HpcperfError):
        Selection(**chosen)


@pytest.mark.parametrize("seed", range(20))
def test_any_nodes_survive_the_address(seed):
    random = np.random.default_rng(seed)
    forms = ("cn{:02}", "cn{}", "r1n{:03}-ib", "x{}.site.org", "login")
    nodes = list(
        dict.fromkeys(
            forms[form].format(number) for form in random.choice(5, 3) for number in random.integers(7, 13, 5)
        )
    )
    assert Selection(nodes=write_nodes(nodes)).nodes == nodes


@pytest.mark.parametrize(
    ("query", "form"),
    [
        ("SELECT sum(duration) WHERE run = 'stencil' GROUP BY rank, phase", hv.Bars),
        ("SELECT sum(duration) WHERE run = 'stencil' GROUP BY iteration, phase", hv.Curve),
        ("SELECT sum(bytes) GROUP BY region, rank", hv.Bars),
        ("SELECT mean(power) GROUP BY node, time(1h)", hv.Curve),
        ("SELECT mean(power) GROUP BY job, time(1h)", hv.HeatMap),
        ("SELECT sum(energy) GROUP BY user, node", hv.HeatMap),
        ("SELECT job, elapsed FROM jobs", hv.Bars),
        ("SELECT start, elapsed FROM jobs", hv.Scatter),
        ("SELECT elapsed, energy FROM jobs", hv.Scatter),
        ("SELECT sum(energy)", hv.Bars),
    ],
)
def test_an_answer_gets_a_fitting_plot(demo_store, query, form):
    plot = demo_store.ask(query).plot()
    assert plot.traverse(specs=[form]) and hv.render(plot).renderers


def test_a_long_answer_keeps_its_spike(ingest):
    watts = np.where(np.arange(30_000) == 12_345, 900.0, 200.0)
    log = pd.DataFrame({"time": pd.date_range("2026-03-01", periods=30_000, freq="s", tz="UTC"), "power [W]": watts})
    (curve,) = ingest(log).ask("SELECT max(power) GROUP BY time(1s)").plot()
    assert len(curve) <= 4000 and curve["value"].max() == 900


def test_a_store_shows_in_a_notebook_as_text(ingest, write):
    shown = ingest(write("t.json", trace(0, ("f", 0, 2))), run=SCRIPT)._repr_html_()
    assert "Runs (1)" in shown and "&lt;script&gt;" in shown and "<script" not in shown


@pytest.mark.parametrize("at", [1500, 2999])
def test_a_spike_of_a_lone_meter_shows_in_the_machine_and_the_samples(ingest, at):
    watts = np.where(np.arange(3000) == at, 900.0, 100.0)
    times = pd.date_range("2026-03-01", periods=3000, freq="s", tz="UTC")
    store = ingest(pd.DataFrame({"time": times, "wall [W]": watts}))
    machine = Machine(store)
    assert np.nanmax(machine._shown.lanes["IT"].high) == 900 and "Meter: wall" in captions(machine)
    for kind in ("line", "scatter"):
        cloud = Samples(store, x="time", y="power", kind=kind)._plotted.cloud
        assert cloud.extent()[1] == pytest.approx((84, 916))


def test_a_refusal_takes_the_old_picture_away_and_another_run_starts_afresh(demo_store):
    tree = ContextTree(demo_store, run="stencil", measure="energy")
    tree.selection.run = "lammps"
    assert not tree.problem and "MPI_Send" in table(tree)["region"].tolist() and tree.measure is None
    tree.measure = "energy"
    assert tree.problem and not tree._body.visible
    tree._way_out.clicks += 1
    assert not tree.problem and tree._body.visible


def test_no_choice_is_ignored_in_silence(demo_store):
    assert "another clock" in Machine(demo_store, run="lammps", time=(0, 1)).notes[0]
    assert "no known node" in Machine(demo_store, run="lammps", ranks=[0]).notes[0]
    assert "None of the chosen" in Machine(demo_store, ranks=[99]).problem
    assert Machine(demo_store, ranks=[0], nodes="cn[01-02]")._heat.rows.labels == ["cn01"]
    held = demo_store.ask("SELECT count(*) AS jobs FROM jobs WHERE node = 'cn01'").rows()[0]["jobs"]
    assert Samples(demo_store, source="jobs", x="cpus", y="elapsed", nodes="cn01")._plotted.cloud.size == held
    whole, part = (Analyses(demo_store, time=time).result.to_pandas()["n"].max() for time in ((1, 41), (1, 21)))
    assert part < whole / 1.9
    assert "cpu_temp" in Analyses(demo_store, target="cpu_tmp").problem


def test_a_view_follows_a_refreshed_handle(ingest, write):
    store = ingest(write("t.json", trace(0, ("f", 0, 1))), run="run")
    tree = ContextTree(store)
    hpcperf.ingest(store, write("t.json", trace(0, ("f", 0, 5))), run="run", replace=True)
    tree.root = "f"
    assert table(tree)["exclusive [s]"].tolist() == [5]


def test_a_plot_stacks_only_sums_and_bridges_no_empty_bin(demo_store):
    ratio = demo_store.ask("SELECT sum(duration) / sum(calls) WHERE run = 'stencil' GROUP BY phase, rank").plot()
    assert isinstance(ratio, hv.HeatMap)
    sparse = demo_store.ask("SELECT sum(energy) WHERE user = 'user5' GROUP BY time(1h)").plot()
    lines = [curve.data.dropna(subset="value") for curve in sparse.traverse(specs=[hv.Curve])]
    for curve in sparse.traverse(specs=[hv.Curve]):
        is_joined = curve.data["value"].notna() & curve.data["value"].shift().notna()
        assert curve.data["along"].diff()[is_joined].max() == pd.Timedelta("1h")
    assert lines and hv.render(demo_store.ask("SELECT sum(duration) WHERE run = 'lammps' GROUP BY iteration").plot())


def test_idle_has_a_colour_of_its_own_in_every_form_of_plot(demo_store):
    bars = demo_store.ask("SELECT sum(energy) GROUP BY phase", attribution="share").plot()
    colors = dict(zip(bars["key"], bars["color"], strict=True))
    assert {"(idle)", "(untraced)", "solve"} <= colors.keys() and len(set(colors.values())) == len(colors)
    users = demo_store.ask("SELECT sum(energy) GROUP BY user").plot()
    assert {color for key, color in zip(users["key"], users["color"], strict=True) if key == "(idle)"} == {
        colors["(idle)"]
    }
    stacked = demo_store.ask("SELECT sum(energy) GROUP BY node, phase", attribution="share").plot()
    assert stacked.opts.get().kwargs["cmap"] == colors


def test_the_slider_and_the_limit_are_one_share():
    sweep = pd.DataFrame({"cores": [1, 2, 4], "time [s]": [25, 12, 10], "energy [J]": [50, 70, 100]})
    view = Pareto(sweep, over="cores", measured_only=True, max_slowdown="25%")
    assert (view.max_slowdown, view._slider.value, view.choice["energy"]) == (0.25, 25, 70)
    view._slider.value = 150
    assert (view.max_slowdown, view.choice["energy"]) == (1.5, 50)
    with pytest.raises(hpcperf.HpcperfError, match="such as 5%"):
        view.max_slowdown = 5
    (front,) = hpcperf.tune.suggest(sweep, over="cores", measured_only=True, max_slowdown=0.25).plot()
    assert front.get("Points.Choice")["configuration"].tolist() == ["cores=2"]
