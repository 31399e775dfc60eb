"""Reading text logs, and questions FROM logs."""

import gzip
import json
import os
import pickle
import re

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from mined_worlds import machine, syslog

import hpcperf
from hpcperf import HpcperfError

PLAIN = r"(?P<time>\S+ \S+) (?P<node>\S+) (?P<message>.*)"


def rows(store, question):
    return [tuple(row.values()) for row in store.ask(question).rows()]


def notes(store):
    return " ".join(store.imported.notes)


def test_bsd_syslog(write, ingest):
    text = (
        "<34>Oct 11 22:14:15 cn01 su[77]: 'su root' failed on /dev/pts/8\n"
        "Oct  9 01:02:03.25 cn02 kernel: eth0: link up\r\n"
        "2024-10-12T00:00:01.5+02:00 cn01 last message repeated 3 times\n"
    )
    store = ingest(write("messages", text), start="2024-01-01")
    assert rows(store, "SELECT line, time, node, program, pid, level, facility, message FROM logs") == [
        (1, "2024-10-11T22:14:15Z", "cn01", "su", 77, "crit", "auth", "'su root' failed on /dev/pts/8"),
        (2, "2024-10-09T01:02:03.250Z", "cn02", "kernel", None, None, None, "eth0: link up"),
        (3, "2024-10-11T22:00:01.500Z", "cn01", None, None, None, None, "last message repeated 3 times"),
    ]
    assert "--start was not used" not in notes(store)


def test_both_forms_of_syslog_in_one_file(write, ingest):
    text = (
        '<165>1 2026-03-02T10:00:00.003Z cn01 app 12 ID47 [a@1 x="q\\"]"][b@1] \ufeffdisk full\n'
        "<14>1 2026-03-02T10:00:01-07:00 - - - - -\n"
        "<14>Mar  2 10:00:02 cn02 app[13]: ok\n"
    )
    store = ingest(write("log", text), start="2026-03-01")
    assert rows(store, "SELECT time, node, pid, level, data, message FROM logs") == [
        ("2026-03-02T10:00:00.003Z", "cn01", 12, "notice", '[a@1 x="q\\"]"][b@1]', "disk full"),
        ("2026-03-02T17:00:01Z", None, None, "info", None, ""),
        ("2026-03-02T10:00:02Z", "cn02", 13, "info", None, "ok"),
    ]


def test_journald(write, ingest):
    entries = [
        {"MESSAGE": "one\ntwo", "PRIORITY": "3", "_PID": "5", "SYSLOG_IDENTIFIER": "slurmd"},
        {"MESSAGE": list(b"raw \xff"), "_COMM": "dd"},
        {"MESSAGE": None},
    ]
    stamped = [
        {"__REALTIME_TIMESTAMP": str(1772445600_000001 + n), "_HOSTNAME": "cn01"} | e for n, e in enumerate(entries)
    ]
    store = ingest(write("journal.json", "\n".join(map(json.dumps, stamped)) + '\n{"__REALTIME_TIMES'))
    assert rows(store, "SELECT time, program, level, message FROM logs") == [
        ("2026-03-02T10:00:00.000001Z", "slurmd", "err", "one\ntwo"),
        ("2026-03-02T10:00:00.000002Z", "dd", None, "raw \ufffd"),
        ("2026-03-02T10:00:00.000003Z", None, None, ""),
    ]
    assert "line 4" in notes(store)


def test_slurm_daemons(write, ingest):
    controller = (
        "[2026-03-02T10:00:00.100] sched: Allocate JobId=12_3 NodeList=cn[01-02] #CPUs=8\n"
        "[2026-03-02T10:00:01.000] error: Nodes cn07 not responding\n"
        "[2026-03-02T10:00:01.100] sched/backfill: _start_job: Started JobId=13_7(20) in batch on cn05\n"
        "[2026-03-02T10:00:01.200] error: _slurm_rpc_node_registration node=cn10: Invalid argument\n"
        "[2026-03-02T10:00:01.300] sched: error: JobId=14_* has invalid account\n"
    )
    daemon = "[2026-03-02T10:00:02.000] [12.batch] debug2: task 0 exited\n"
    store = ingest(write("slurmctld.log", controller), write("slurmd-cn01.log", daemon))
    assert rows(store, "SELECT node, job, level FROM logs") == [
        (None, "12_3", None), ("cn07", None, "error"), ("cn05", "13_7", None), ("cn10", None, "error"),
        (None, "14", "error"), ("cn01", "12", "debug2"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("stamp", "options"),
    [
        ("2026-03-14 10:00:00,250", {}),
        ("2026-03-14-10.00.00.250000", {}),
        ("14/Mar/2026:11:00:00.25 +0100", {}),
        ("Sat Mar 14 10:00:00.25 2026", {}),
        ("[Sat Mar 14 10:00:00.25]", {"start": "2026-01-01"}),
        ("14.03.2026 11:00:00.25", {"tz": "Europe/Berlin"}),
        ("1773482400.25", {}),
        ("1773482400250", {}),
        ("260314 100000.25", {"column": "time=time[%y%m%d %H%M%S.%f]"}),
        ("0.25", {"start": "2026-03-14T10:00:00"}),
    ],
)
def test_spellings_of_a_stamp(write, ingest, stamp, options):
    store = ingest(write("log", f"{stamp}|ok\n"), pattern=r"(?P<time>.*)\|(?P<message>.*)", **options)
    assert rows(store, "SELECT time FROM logs") == [("2026-03-14T10:00:00.250Z",)]


def test_the_year_turns_and_comes_from_the_files_time(write, ingest):
    path = write(
        "messages", "Dec 31 23:59:59 a p: x\nJan  1 00:00:00 a p: x\nDec 31 23:59:58 b p: x\nFeb 29 00:00:00 a p: x\n"
    )
    os.utime(path, (0, pd.Timestamp("2025-06-01").timestamp()))
    store = ingest(path)
    assert [time[:10] for (time,) in rows(store, "SELECT time FROM logs")] == [
        "2023-12-31", "2024-01-01", "2023-12-31", "2024-02-29",
    ]  # fmt: skip
    assert "taken to begin in 2023" in notes(store)
    assert rows(ingest(write("messages-20190105", "Dec 30 10:00:00 a p: x\n")), "SELECT time FROM logs") == [
        ("2018-12-30T10:00:00Z",)
    ]


def test_years_and_the_repeated_hour_in_pieces(write, ingest):
    times = pd.date_range("2024-10-26 22:00", periods=900, freq="30s", tz="UTC")
    times = times.append(pd.date_range("2024-11-01", periods=900, freq="1D", tz="UTC") + pd.Timedelta("12h"))
    path = write("log", "".join(f"{time.tz_convert('Europe/Berlin'):%b %e %H:%M:%S} a p: x\n" for time in times))
    with dask.config.set({"hpcperf.batch-bytes": 800}):
        store = ingest(path, tz="Europe/Berlin", start="2024-10-01")
    assert len(store._catalog.parts) > 5
    assert store.ask("SELECT time FROM logs").to_pandas()["time"].tolist() == times.tolist()


def test_groups_become_columns(write, ingest):
    text = "2026-03-02 10:00:00 007 2 a\n2026-03-02 10:00:01 008 - b\n2026-03-02 10:00:02 008 1.5 c\n"
    pattern = r"(?P<time>\S+ \S+) (?<Case>\d+) (?P<size>(\S)+) (?P<message>.*)"
    store = ingest(write("log", text), pattern=pattern, column="size=size[kB]", node="cn01")
    answer = store.ask("SELECT sum(size) FROM logs WHERE node = 'cn01' GROUP BY case")
    assert answer.rows() == [{"case": "007", "sum(size)": 2000}, {"case": "008", "sum(size)": 1500}]
    assert answer.units["sum(size)"] == "B"


@pytest.mark.parametrize("settings", [{}, {"hpcperf.batch-bytes": 4}])
def test_long_entries_and_lines_that_do_not_match(write, ingest, settings):
    text = (
        "a title\n2026-03-02 10:00:00 a it broke\nTraceback (most recent call last):\n  File x\nValueError: 3\n\n"
        "2026-03-02 10:00:01 a fine\ngarbage\n2026-03-02 25:00:00 a never\n2026-03-02 10:00:02 a last\n\tmore"
    )
    with dask.config.set(settings):
        store = ingest(write("log", text), pattern=r"^(?P<time>\d\S+ \S+) (?P<node>\S+) (?P<message>.*)")
    assert rows(store, "SELECT line, message, template FROM logs") == [
        (2, "it broke\nTraceback (most recent call last):\n  File x\nValueError: 3", "it broke"),
        (7, "fine", "fine"),
        (10, "last\n\tmore", "last"),
    ]
    assert re.search(r"do not match the log's pattern were left out \(2 times; .*line 1: 'a title'", notes(store))
    assert re.search(r"joined to its message \(4 times", notes(store))
    assert re.search(r"stamp is no time .*line 9", notes(store))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(?P<time>\S+", "not a valid regular expression"),
        (r"(?<=x+)(?P<time>.*)", "look-behind requires fixed-width"),
        (r"^(?!x)(?P<message>(a|aa)+)$", "took over 0.1 s on the line 'aaa"),
        (r"(\S+) (.*)", "no named group"),
        (r"(?P<time>x)(?P<TIME>y)", "several groups named time"),
        (r"^(?P<time>\d+);", "no line matches.*hello"),
        (r"(?P<time>\S+) (?P<message>.*)", "'hello' is not a time"),
        (r"^(?P<message>(a+)+)$", "no line matches"),  # which would never end in a backtracking engine
        (None, "not a line of syslog.*--pattern"),
    ],
)
def test_bad_patterns(write, ingest, monkeypatch, pattern, message):
    monkeypatch.setattr("hpcperf.readers.logs.patterns._MOST_SECONDS", 0.1)
    with pytest.raises(HpcperfError, match=message):
        ingest(write("log", f"hello world\n{'a' * 5000}!\n"), format="log", pattern=pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?P<node>\S+) (?!DEBUG)(?P<message>.*)",
        r"(?x) ^ (?P<node> \S+ ) \s (?P<message> .* (?<=\d) )  # ends in a digit",
        r"""(?P<node>\S+) .*(?P<quote>['"])(?P<message>.*)(?P=quote)""",
        r"^(?P<node>\w{,4}) (?P<message>[\w ]+)",
        r"^(?P<node>\w+)\W(?P<message>.*)",
    ],
)
def test_patterns_match_as_in_python(write, ingest, pattern):
    lines = ["cn1 took 3", "cn2 DEBUG x", "zöe grüß 'a\"b' 4", "login1 up"]
    found = [(number, re.search(pattern, line)) for number, line in enumerate(lines, 1)]
    store = ingest(write("log", "\n".join(lines)), pattern=pattern)
    expected = [(number, match["node"], match["message"]) for number, match in found if match]
    assert rows(store, "SELECT line, node, message FROM logs") == expected


def test_groups_with_names_that_are_taken(write, ingest):
    store = ingest(write("log", "a.c:70 R1 x\n"), pattern=r"(?P<source>\S+):(?P<line>\d+) (?P<location>\S+)")
    assert rows(store, "SELECT line, source_, line_, location_ FROM logs") == [(1, "a.c", 70, "R1")]
    assert "The group line is the column line_" in notes(store)


@pytest.mark.parametrize("settings", [{}, {"hpcperf.batch-bytes": 8}])
def test_a_node_with_an_unset_clock_does_not_turn_the_year(write, ingest, settings):
    days = ["Jun 14", "Jan  1", "Jun 15", "Jan  1", "Jan  1", "Jul  1", "Jan  1", "Jul  2"]
    with dask.config.set(settings):
        store = ingest(write("messages-20240703", "".join(f"{day} 10:00:00 {day[:3]} p: x\n" for day in days)))
    assert [time[:10] for (time,) in rows(store, "SELECT time FROM logs WHERE node != 'Jan'")] == [
        "2024-06-14", "2024-06-15", "2024-07-01", "2024-07-02",
    ]  # fmt: skip


def test_a_level_is_not_taken_for_a_node(write, ingest):
    path = write("log", "2026-03-02T10:00:00 INFO main: started\n" * 3)
    with pytest.raises(HpcperfError, match="--pattern"):
        ingest(path, format="log")
    store = ingest(path, pattern=r"(?P<date>\S+)T(?P<time>\S+) (?P<level>\S+) (?P<message>.*)")
    assert rows(store, "SELECT count(*) FROM logs WHERE time >= '10:00' GROUP BY level") == [("INFO", 3)]


def test_an_ambiguous_date_is_refused(write, ingest):
    with pytest.raises(HpcperfError, match=r"time\[dmy\]"):
        ingest(write("log", "01/02/2026 10:00:00 a x\n"), pattern=PLAIN)


def test_any_bytes(tmp_path, ingest):
    (tmp_path / "log").write_bytes(
        b"\xef\xbb\xbf2026-03-02 10:00:00 a caf\xe9 \x01\n\0\0\x002026-03-02 10:00:01 \x1b[31ma\x1b[0m \xc3\xa9 1"
    )
    store = ingest(tmp_path / "log", pattern=PLAIN)
    assert rows(store, "SELECT message, template FROM logs") == [("caf\ufffd \x01", "caf\ufffd"), ("é 1", "é <*>")]


def test_rotated_compressed_and_grown_logs_count_once(tmp_path):
    lines, logs = syslog(1, 600)["text"].tolist(), tmp_path / "logs"
    logs.mkdir()
    (logs / "messages").write_text("".join(lines[:200]))
    hpcperf.ingest(tmp_path / "s", logs)
    (logs / "messages.1.gz").write_bytes(gzip.compress("".join(lines[:400]).encode()))
    (logs / "messages").write_text("".join(lines[400:]))
    store = hpcperf.ingest(tmp_path / "s", logs)
    assert [line for (line,) in rows(store, "SELECT line FROM logs")] == [*range(1, 401), *range(1, 201)]
    assert store.info().to_pandas().query("name == 'logs'")["count"].tolist() == [600]
    hpcperf.remove(store, source=logs / "messages.1.gz")
    assert rows(store, "SELECT count(*) FROM logs") == [(400,)]


def test_the_same_lines_of_two_nodes_both_count(write, tmp_path):
    for node in "ab":
        store = hpcperf.ingest(tmp_path / "s", write(node, "[2026-03-02T10:00:00.000] started\n"), node=node)
    assert rows(store, "SELECT count(*) FROM logs GROUP BY node") == [("a", 1), ("b", 1)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("site"), syslog(2)
    accounting, sensors = machine(2)
    (folder / "messages").write_text("".join(frame["text"]))
    (folder / "sacct").write_text(accounting)
    frame["job"] = np.where(frame["seconds"] % 3600 // 60 - 1 >= 50, 0, frame["seconds"] // 3600 + 1)
    frame.loc[frame["seconds"] % 3600 < 60, "job"] = 0
    with dask.config.set({"hpcperf.batch-bytes": 8000, "hpcperf.chunk-rows": 256}):
        hpcperf.ingest(folder / "s", folder / "messages")
    return hpcperf.ingest(folder / "s", folder / "sacct", sensors), frame


def test_questions_agree_with_pandas(site):
    store, frame = site
    late = frame[(frame["seconds"] >= 7200) & frame["message"].str.contains("Link")]
    question = (
        "SELECT count(*), max(pid) FROM logs WHERE time >= '2026-03-02 02:00' AND message LIKE '%Link%' GROUP BY node"
    )
    assert rows(store, question) == [(node, len(own), own.index.max()) for node, own in late.groupby("node")]
    hourly = frame.groupby(frame["seconds"] // 3600).size().tolist()
    assert [count for _, count in rows(store, "SELECT count(*) FROM logs GROUP BY time(1h)")] == hourly
    assert rows(store, "SELECT count(DISTINCT node), count(DISTINCT message) FROM logs") == [
        (8, frame["message"].nunique())
    ]
    last = frame.sort_values("node", ascending=False, kind="stable")["message"][:5]
    assert rows(store, "SELECT message FROM logs ORDER BY node DESC LIMIT 5") == [(text,) for text in last]
    assert rows(store, "SELECT * FROM logs WHERE time > '2030-01-01'") == []
    with pytest.raises(HpcperfError, match="is text"):
        store.ask("SELECT sum(message) FROM logs")


def test_lines_and_template_counts_join_to_jobs(site):
    store, frame = site
    template = "synchronized to <*>, stratum <*>"
    own = frame[frame["message"].str.startswith("synchronized")]
    expected = {str(job or "(idle)"): count for job, count in own.groupby("job").size().items()}
    assert dict(rows(store, f"SELECT count(*) FROM logs WHERE template = '{template}' GROUP BY job")) == expected
    assert dict(rows(store, f'SELECT sum("{template}") GROUP BY job')) == pytest.approx(expected)
    assert rows(store, "SELECT count(*) FROM logs WHERE user = 'alice'") == [((frame["job"] > 0).sum(),)]
    assert store.series("log_lines", step="1h").sum("time").values == pytest.approx(frame.groupby("node").size().values)


def test_a_templates_count_is_a_driver(write, ingest):
    rng, start = np.random.default_rng(0), pd.Timestamp("2026-03-02")
    counts = rng.poisson(rng.exponential(2, 600))
    seconds = np.r_[0, np.repeat(np.arange(600) * 60, counts) + rng.integers(60, size=counts.sum()), 35_999]
    text = "".join(f"{start + pd.Timedelta(seconds=int(s))} cn0 retry {s} of write\n" for s in np.sort(seconds))
    times = start + pd.to_timedelta(np.arange(1, 601), "min")
    waits = pd.DataFrame({"time": times, "node": "cn0", "iowait": 5 + 3 * counts + rng.normal(0, 0.5, 600)})
    store = hpcperf.ingest(ingest(write("log", text), pattern=PLAIN), waits, column="iowait=iowait:mean")
    (driver,) = hpcperf.correlate(store, "iowait", hpcperf.mine.templates(store).rows()[0]["series"]).rows()
    assert driver["significant"] and driver["effect"] == pytest.approx(3 * 60, rel=0.05)


def test_a_log_with_no_wall_clock(write, ingest):
    store = ingest(write("dmesg", "[ 1.5] a\n[ 7.25] b\n"), pattern=r"\[ *(?P<time>[\d.]+)\] (?P<message>.*)")
    assert rows(store, "SELECT time, message FROM logs WHERE time > 2s") == [(7.25, "b")]
    untimed = ingest(write("bare", "a 1\na 2\n"), pattern="(?P<message>.*)")
    assert rows(untimed, "SELECT count(*) FROM logs GROUP BY template") == [("a <*>", 2)]
    with pytest.raises(HpcperfError, match="no time"):
        untimed.ask("SELECT count(*) FROM logs GROUP BY time(1s)")


def test_many_labels_stay_whole_and_open_with_xarray(write, ingest, monkeypatch):
    monkeypatch.setattr("hpcperf.readers.spool._MOST_HELD_BYTES", 1000)
    count = 140_000
    lines = "".join(f"{n}|j{n % 135_000}|COMPLETED\n" for n in range(count))
    with dask.config.set({"hpcperf.batch-bytes": 1 << 16}):
        store = ingest(write("sacct", f"JobID|JobName|State\n{lines}7|again|FAILED\n"))
    jobs = store.dataset("jobs")
    assert jobs["name"].values.tolist() == [f"j{n % 135_000}" for n in range(count) if n != 7] + ["again"]
    group = xr.open_zarr(store._catalog.jobs.parts[0].tables["jobs"].folder, consolidated=False)
    assert group["job.labels"].values[group["job"].values[[0, 70_000, -1]]].tolist() == ["0", "70000", "7"]
    assert len(hpcperf.check(store)) == 0


def test_the_raw_lines(site):
    store, frame = site
    assert store.dataset("logs")["message"].values.tolist() == frame["message"].tolist()


def test_a_handle_pickles(site):
    store, frame = site
    store.ask("SELECT sum(log_lines)")
    assert rows(pickle.loads(pickle.dumps(store)), "SELECT count(*) FROM logs WHERE node = 'cn0'") == [
        ((frame["node"] == "cn0").sum(),)
    ]
