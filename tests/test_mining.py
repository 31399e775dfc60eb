"""`mine templates`, `stages`, `jobs` and `anomalies`, on real files and on worlds whose contents are known."""

import json
import re

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from mined_worlds import MESSAGES, SLOPES, WORKFLOW, jobs, machine, sacct, syslog, workflow

import hpcperf
from hpcperf import HpcperfError, mine
from hpcperf.cli import main
from hpcperf.kernels.masking import mask_messages
from hpcperf.kernels.strings import buffers_of, digests_of, factorize_texts, from_buffers
from hpcperf.mining.stages.regression import fit_stage

LOGHUB = {
    "bgl/BGL": (r"\S+ (?P<time>\d+) \S+ (?P<node>\S+) \S+ \S+ \S+ \S+ (?P<level>\S+) (?P<message>.*)", 0.96),
    "hpc/HPC": (r"\d+ (?P<node>\S+) \S+ \S+ (?P<time>\d+) \S+ (?P<message>.*)", 0.89),
}


def grouping_accuracy(store, events):
    """The share of lines whose template has exactly the lines of their event."""
    lines = pd.DataFrame({"event": events, "template": store.ask("SELECT template FROM logs").to_pandas()["template"]})
    is_pure = lines.groupby("template")["event"].transform("nunique") == 1
    return (is_pure & (lines.groupby("event")["template"].transform("nunique") == 1)).mean()


@pytest.mark.parametrize("case", LOGHUB)
def test_grouping_accuracy_on_real_logs(shared_data, ingest, case):
    path, (pattern, least) = shared_data / f"syslog/loghub-{case}_2k.log", LOGHUB[case]
    reference, store = pd.read_csv(f"{path}_structured.csv"), ingest(path, pattern=pattern)
    assert store.ask("SELECT message FROM logs").to_pandas()["message"].tolist() == reference["Content"].tolist()
    assert grouping_accuracy(store, reference["EventId"]) >= least
    expected = json.loads((path.parent / "expected.json").read_text())
    assert store.ask("SELECT count(DISTINCT node) AS n FROM logs").rows() == [{"n": expected["distinct_node_values"]}]
    assert mine.templates(store).rows()[0]["count"] == expected["top_templates"][0][2]


@pytest.mark.parametrize("seed", range(2))
def test_templates_of_daemons_whatever_the_pieces(write, ingest, seed):
    frame = syslog(seed)
    store = ingest(write("messages", "".join(frame["text"])))
    assert grouping_accuracy(store, frame["event"]) == 1
    with dask.config.set({"hpcperf.batch-bytes": 6000, "hpcperf.chunk-rows": 200}):
        parted = ingest(write("z", "".join(frame["text"][:1000])), write("a", "".join(frame["text"][1000:])))
    whole = mine.templates(store)
    assert len(whole) == len(MESSAGES) and mine.templates(parted).rows() == whole.rows()


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("  took   12.5 ms. ", "took <*> ms."),
        ("pc:00ff core.12 enabled....1 ff:aa:01", "pc:<*> core.<*> enabled....<*> <*>"),
        ("user=bob a == b 'x' don't", "user=<*> a == b '<*>' don't"),
        ("/tmp ./a a/b/c I/O ffffffff face", "<*> <*> <*> I/O <*> face"),
        ("on Mon Mar  2 May I", "on <*> <*> <*> May I"),
        ("1,2;3\nsecond line", "<*>,<*>;<*>"),
        ("", ""),
    ],
)
def test_masking(message, masked):
    assert from_buffers(*mask_messages(*buffers_of(pa.array([message, message])))).to_pylist() == [masked] * 2


def test_words_that_vary_together_and_outcomes(write, ingest):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("ghijklmnop"), 9)) for _ in range(80)]
    lines = [f"moved {a} from here to {b} at once" for a, b in zip(words[:40], words[40:], strict=True)]
    lines += [f"the fan is {state}" for state in ("up", "down", "on", "off", "failed")]
    lines += ["clock set by 10.0.0.1, level 2", "clock set by LOCAL(0), level 9", "got by= code=1", "got by=x code=2"]
    lines += ["[    1.5] booted", "[12345.5] booted"]
    result = mine.templates(ingest(write("log", "\n".join(lines)), pattern="(?P<message>.*)")).to_pandas()
    assert result["count"].tolist() == [40, 2, 2, 2, 1, 1, 1, 1, 1]
    assert result["template"][0] == "moved <*> from here to <*> at once"


def test_one_event_in_several_forms(write, ingest):
    events = [
        ["call from 10.0.0.1 () at 10:00", "call from 10.0.0.2 (h2.org) at 10:01"],
        ["built 10:00 EST 2004", "built 10:00 EDT 2005"],
        [f"Starting {name}" for name in ("sshd", "cron", "nfs", "ntpd", "munge", "slurmd", "lnet", "udev")],
        [f"{name} table is valid for this board" for name in ("DSDT", "HPET", "MADT", "MCFG")],
        ["Starting failed"],
        ["fan slow"],
        ["fan missing"],
    ]
    store = ingest(write("log", "\n".join(line for lines in events for line in lines)), pattern="(?P<message>.*)")
    assert grouping_accuracy(store, [number for number, lines in enumerate(events) for _ in lines]) == 1


def test_digests_see_every_byte_and_no_other():
    texts = ["a" * n + odd + "a" * m for n in range(18) for m in range(18) for odd in ("b", "\0", "")]
    once, again = digests_of(pa.array(texts)), digests_of(pa.array(texts[::-1]))[::-1]
    assert len(set(once)) == len(set(texts)) and np.array_equal(once, again)


def test_parameters(write, ingest):
    store = ingest(write("log", "".join(f"1772445600 wrote {n} B to /a/{n}.x (ok)\n" for n in range(9, 14))),
                   pattern=r"(?P<time>\d+) (?P<message>.*)")  # fmt: skip
    (row,) = mine.templates(store).rows()
    assert row["parameters"] == ["9 to 13", "/a/9.x, /a/10.x, /a/11.x, ..."]
    listed = mine.templates(store, template=row["series"], where="line > 3").to_pandas()
    assert listed[["p1", "p2"]].values.tolist() == [[12, "/a/12.x"], [13, "/a/13.x"]]


def test_factorizing_many_texts():
    texts = pa.array(np.random.default_rng(0).integers(150_000, size=210_000)).cast(pa.large_string())
    codes, distinct = factorize_texts(texts)
    assert distinct.equals(texts.dictionary_encode().dictionary) and distinct.take(codes).equals(texts)


@pytest.mark.parametrize(("seed", "paired"), [(1, False), (2, True)])
def test_the_stages_that_depend_on_size_are_named(write, ingest, seed, paired):
    slow = {(17, "s04"), (40, "s07")}
    world = workflow(seed, slow=slow, paired=paired)
    store = ingest(write("log", world.text), pattern=WORKFLOW)
    result = mine.stages(store)
    table = result.to_pandas().set_index("stage")
    assert table["slope"].dropna().to_dict() == pytest.approx(SLOPES, rel=0.05)
    assert {stage: names for stage, names in table["depends_on"].items() if names} == {s: ["size"] for s in SLOPES}
    durations = world.truth.pivot(index="task", columns="stage", values="duration")
    assert table["seconds"].to_dict() == pytest.approx(durations.sum().to_dict(), abs=0.05)
    shares = durations.apply(durations.sum(axis=1).cov) / durations.sum(axis=1).var()
    assert table["spread_share"].to_dict() == pytest.approx(shares.to_dict(), abs=1e-5)
    assert {(int(row["task"]), row["stage"]) for row in result.details["slow"].rows()} == slow
    assert len(mine.anomalies(store)) == 0


def test_load_and_a_slow_node(write, ingest):
    store = ingest(write("log", workflow(4, slow_node="cn5", load_slope=0.4).text), pattern=WORKFLOW)
    found = mine.stages(store, show="coefficients").to_pandas().query("significant").set_index(["stage", "feature"])
    expected = {(stage, "size"): slope for stage, slope in SLOPES.items()}
    assert set(found.index) == {*expected, ("s09", "load")}
    assert found["slope"][list(expected)].to_dict() == pytest.approx(expected, rel=0.05)
    (anomaly,) = mine.anomalies(store).rows()
    assert anomaly["node"] == "cn5" and "cn5 task=" in anomaly["lines"][0]


def test_intervals_agree_with_statsmodels_and_cover():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        size = rng.uniform(1, 10, (120, 1))
        durations = (2 + 3 * size[:, 0]) * rng.normal(1, 0.1, 120)
        fit = fit_stage(size, durations, 0.001)
        covered += abs(fit.coefficients[1] - 3) <= fit.margins[1]
    oracle = sm.WLS(durations, sm.add_constant(size), fit.spread**-2).fit(cov_type="HC3")
    assert fit.coefficients == pytest.approx(oracle.params) and fit.errors == pytest.approx(oracle.bse)
    assert covered >= 180


@pytest.mark.parametrize(
    ("line", "pattern", "options"),
    [
        ("{task} {stage} {size}", r"(?P<time>\d+) (?P<task>\S+) (?P<stage>\S+) (?P<size>\d+)", {}),
        (
            "img {task}: {stage} reached, size: {size} B",
            None,
            {"task": "img", "checkpoint": r": (?P<stage>\w+) reached"},
        ),
        ("Task {task} passed the point {stage} with size={size}", None, {"stage": "point"}),
    ],
)
def test_ways_to_write_a_checkpoint(write, ingest, line, pattern, options):
    points = [(n * 1000 + at, line.format(task=n, stage=stage, size=n)) for n in range(1, 21)
              for stage, at in (("open", 0), ("read", 2 * n), ("solve", 2 * n + 7))]  # fmt: skip
    text = "".join(f"{1772445600 + time} {text}\n" for time, text in points)
    store = ingest(write("log", text), pattern=pattern or r"(?P<time>\d+) (?P<message>.*)")
    read, solve = mine.stages(store, **options).rows()
    assert (read["stage"], read["slope"], read["depends_on"]) == ("read", pytest.approx(2), ["size"])
    assert (solve["stage"], solve["mean"], solve["depends_on"]) == ("solve", 7, [])
    assert [row["stage"] for row in mine.stages(store, marks="start", **options).rows()] == ["open", "read"]


@pytest.mark.parametrize(
    ("opening", "start", "end"),
    [
        ("Task {t} has an input of {size} B", "Task {t}: starting stage {s}", "Task {t}: finished stage {s} in 3 s"),
        ("[task-{t}] came with {size} objects", "", "[task-{t}] {s} stage completed"),
        ('{{"task": {t}, "size": {size}}}', "", '{{"task": "{t}", "checkpoint": "{s}"}}'),
        ("task={t} size={size}", "task={t} stage={s} stage_start", "task={t} stage={s} stage_end"),
        ("task={t} size={size}", "task={t} checkpoint={s}_start", "task={t} checkpoint={s}_end"),
        ("task={t} size={size}", "task={t} stage={s} status=RUNNING", "task={t} stage={s} status=SUCCESS"),
        ("task={t} size={size}", "task={t} stage={s} los", "task={t} stage={s} fertig"),
        ("task={t} size={size}", "task={t} stage={s} opened its files", "task={t} stage={s} finished"),
    ],
)
def test_wordings_of_a_workflow(write, ingest, opening, start, end):
    lines = []
    for task, size in enumerate(range(100, 2100, 100)):
        steps = [(0, opening, ""), (0, start, "read"), (5, end, "read"), (5, start, "fit"), (5 + size / 50, end, "fit")]
        lines += [f"{99 * task + at} {line.format(t=task, s=s, size=size)}\n" for at, line, s in steps if line]
    store = ingest(write("log", "".join(lines)), pattern=r"(?P<time>\S+) (?P<message>.*)")
    found = {row["stage"]: row for row in mine.stages(store).rows()}
    assert {stage: (row["executions"], row["mean"]) for stage, row in found.items()} == {
        "read": (20, 5), "fit": (20, 21),
    }  # fmt: skip
    assert found["fit"]["slope"] == pytest.approx(1 / 50)


def test_stages_become_phases(write, ingest):
    world = workflow(5, tasks=12)
    store = ingest(write("log", world.text), pattern=WORKFLOW)
    mine.stages(store, save="flow")
    seconds = store.ask("SELECT sum(duration) AS s GROUP BY phase").to_pandas().set_index("phase")["s"]
    assert seconds.to_dict() == pytest.approx(world.truth.groupby("stage")["duration"].sum().to_dict(), abs=0.01)


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("jobs"), jobs(1)
    (folder / "sacct").write_text(sacct(frame))
    store = hpcperf.ingest(folder / "s", folder / "sacct")
    return frame, store, mine.jobs(store)


def test_kinds_of_job_are_found_and_described(mined):
    frame, _, result = mined
    assert (result.details["jobs"].to_pandas()["cluster"] == frame["kind"] + 1).all()
    first, second, third = result.rows()
    assert "short run" in first["description"] and "many" in second["description"]
    assert "low CPU efficiency (20%)" in third["description"] and third["power"] == pytest.approx(200)


def test_failures_cost_what_pandas_says(mined):
    frame, _, result = mined
    failed = frame[frame["State"] != "COMPLETED"].replace({"State": {"FAILED": "FAILED: exit 2"}})
    expected = failed.assign(hours=failed["NNodes"] * failed["ElapsedRaw"] / 3600).groupby(["User", "State"])
    costs = result.details["failures"].to_pandas().set_index(["user", "cause"])
    assert costs["node_hours"].to_dict() == pytest.approx(expected["hours"].sum().to_dict())
    assert costs["energy"].to_dict() == pytest.approx(expected["ConsumedEnergyRaw"].sum().to_dict())


def test_foreseeable_failures_are_foreseen(mined):
    scores = mined[2].details["scores"].to_pandas().set_index("model")["balanced_accuracy"]
    assert scores["majority baseline"] == 0.5 and scores[["SVM", "random forest"]].min() > 0.85
    assert mined[2].details["predictors"].rows()[0]["feature"] == "time limit"


def test_what_a_job_did_gives_nothing_away(write, ingest):
    """Failures are pure chance here, and each shows in the run time, the usage and the exit code."""
    frame = jobs(2, foreseeable=False)
    frame.loc[frame["State"] != "COMPLETED", ["ElapsedRaw", "efficiency", "ConsumedEnergyRaw"]] = 0
    scores = mine.jobs(ingest(write("sacct", sacct(frame))), show="scores", clusters=2).to_pandas()
    assert scores["roc_auc"].between(0.38, 0.62).all()


def test_jobs_are_repeatable_whatever_the_order(mined, write, ingest):
    frame, _, result = mined
    shuffled = frame.sample(frac=1, random_state=0)
    again = mine.jobs(ingest(write("b", sacct(shuffled[:500])), write("a", sacct(shuffled[500:]))))
    assert again.details["scores"].rows() == result.details["scores"].rows()
    pd.testing.assert_frame_equal(again.to_pandas(), result.to_pandas())


def test_too_few_jobs_and_a_single_class(mined):
    store = mined[1]
    with pytest.raises(HpcperfError, match="too few jobs to mine: 5 "):
        mine.jobs(store, where="job <= 5")
    assert any("single class" in note for note in mine.jobs(store, where="state = 'COMPLETED'", clusters=3).notes)
    with pytest.raises(HpcperfError, match="single class"):
        mine.jobs(store, where="state = 'COMPLETED'", show="scores")
    for analysis in (mine.templates, mine.stages):
        with pytest.raises(HpcperfError, match="holds no logs"):
            analysis(store)


@pytest.mark.parametrize(
    ("case", "failed"), [("gridengine-wynton/accounting", 191), ("slurm-xdmod/phillips.log", 1718)]
)
def test_real_accounting(shared_data, ingest, case, failed):
    path = shared_data / "jobs" / case
    result = mine.jobs(ingest(path, header=json.loads((path.parent / "expected.json").read_text()).get("columns", ())))
    assert result.details["failures"].to_pandas()["jobs"].sum() == failed
    assert result.details["scores"].to_pandas()["roc_auc"].notna().tolist() == [True] * 4


@pytest.mark.parametrize(("seed", "count", "nodes"), [(1, 12, 8), (2, 12, 4), (3, 1, 16)])
def test_a_slow_node_is_found_and_a_healthy_machine_is_quiet(write, ingest, seed, count, nodes):
    log = write("messages", "".join(syslog(seed, hours=count, nodes=nodes)["text"]))
    for planted in (None, "cn3"):
        accounting, sensors = machine(seed, planted, count, nodes)
        found = mine.anomalies(ingest(write("sacct", accounting), sensors, log)).rows()
        assert [row["node"] for row in found] == ([planted] if planted else [])
    assert "power" in found[0]["features"] and "cpu_temp" not in found[0]["features"]
    assert found[0]["lines"] and all(" cn3 " in line for line in found[0]["lines"])


def test_a_node_that_is_a_little_slow_in_every_job(write, ingest):
    accounting, sensors = machine(4, count=24, nodes=16)
    rng, hours = np.random.default_rng(0), sensors["time"].dt.floor("h")
    luck = sensors.groupby([hours, "node"])["flops"].transform(lambda _: rng.normal(1, 0.06))
    sensors["flops"] *= luck * np.where(sensors["node"] == "cn2", 0.8, 1)
    (found,) = mine.anomalies(ingest(write("sacct", accounting), sensors)).rows()
    assert (found["node"], found["features"]) == ("cn2", ["flops"])


def test_a_slow_node_in_a_trace(ingest):
    ends = 10 + np.random.default_rng(0).normal(0, 0.1, 8) + 4 * (np.arange(8) == 6)
    calls = pd.DataFrame(
        {"start [s]": 0, "end [s]": ends, "rank": range(8), "region": "solve", "node": list("abcdefgh")}
    )
    assert [row["node"] for row in mine.anomalies(ingest(calls, format="intervals")).rows()] == ["g"]


def test_an_odd_job(mined, write, ingest):
    frame, store, _ = mined
    assert len(mine.anomalies(store)) == 0
    frame, row = frame.copy(), frame.query("State == 'COMPLETED' and kind == 1").index[5]
    frame.loc[row, "efficiency"] = 0.1
    (found,) = mine.anomalies(ingest(write("sacct", sacct(frame)))).rows()
    assert (found["job"], found["features"]) == (str(row + 1), ["cpu_efficiency"])


def test_a_burst_but_not_a_habit(write, ingest):
    burst = [f"2026-03-02T05:10:{30 + n}Z cn3 kernel: CPU{n}: clock throttled\n" for n in range(25)]
    habit = [f"2026-03-02T{hour:02}:00:{n:02}Z cn1 cron: rotated file {n}\n" for hour in range(12) for n in range(40)]
    store = ingest(write("messages", "".join([*syslog(1)["text"], *burst, *habit])))
    (found,) = mine.anomalies(store).rows()
    assert (found["kind"], found["node"], found["start"]) == ("burst", "cn3", "2026-03-02T05:10:30Z")
    assert found["lines"][0].endswith("CPU0: clock throttled (25 such lines)")


def test_what_comes_every_night_is_no_burst(write, ingest):
    lines = [(at, "tick") for at in range(0, 2 * 86_400, 600)]
    lines += [(at, "rotated the logs") for at in (7200, 93_601)] * 30 + [
        (at, "ECC error") for at in (9000, 99_000)
    ] * 30
    text = "".join(f"{1772409600 + at} {message}\n" for at, message in sorted(lines))
    found = mine.anomalies(ingest(write("log", text), pattern=r"(?P<time>\d+) (?P<message>.*)"))
    assert [row["features"] for row in found.rows()] == [["ECC error"]] * 2


def test_the_commands(mined, write, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)))

    assert run("ingest", tmp_path / "s", write("log", workflow(1, tasks=20).text), "--pattern", WORKFLOW).exit_code == 0
    for command in ("templates", "stages", "anomalies"):
        assert run("mine", command, tmp_path / "s").exit_code == 0
        assert json.loads(run("mine", command, tmp_path / "s", "--json").stdout).keys() == {"rows", "units", "notes"}
    assert re.search(
        r"(?s)short run.*random forest.*TIMEOUT", run("mine", "jobs", mined[1].path, "--clusters", 3).stdout
    )
    refused = run("mine", "stages", tmp_path / "s", "--feature", "sise")
    assert refused.exit_code == 2 and "Did you mean 'size'" in refused.output
