"""Linux perf: what this machine's perf writes, other versions' and locales' spellings, and random samples."""

import gzip
import json
import random
import re
import shutil
import subprocess
import sys
from collections import Counter

import dask
import pytest
from pytest import approx
from samples import answers
from tool_writers import perf_sample

from hpcperf import HpcperfError

WORK = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.21: bytearray(1 << 22)"]


@pytest.fixture
def perf(tmp_path):
    def run(*arguments):
        arguments += ("-i", "perf.data") if arguments[0] == "script" else ()
        done = subprocess.run(["perf", *map(str, arguments)], capture_output=True, text=True, timeout=300, cwd=tmp_path)
        if done.returncode and re.search("permi|paranoid|access", done.stderr, re.IGNORECASE):
            pytest.skip("perf may not count events here")
        assert done.returncode == 0, done.stderr
        return done.stdout

    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    return run


@pytest.mark.parametrize(
    "options", ["", "-x,", "-j", "-x; -a -A", "-a --per-socket", "-j -a --per-core", "-x| -a --per-die"]
)
def test_this_machines_perf_stat(perf, ingest, tmp_path, options):
    perf("stat", "-I", 50, "--summary", "-e", "task-clock,page-faults", "-o", "counts", *options.split(), "--", *WORK)
    lines = [line for line in (tmp_path / "counts").read_text().splitlines() if re.search(r"\d\.\d{9}", line)]
    counts = [
        re.search(r'(\d[\d,]*?)(\.0+)?(", "unit.*|[,;| ]+)page-faults', line.replace(",,", " ")[17:]) for line in lines
    ]
    store = ingest(tmp_path / "counts")
    faults = sum(int(found[1].replace(",", "")) for found in counts if found)
    assert answers(store, 'SELECT sum("page-faults")') == [(approx(faults, rel=1e-12),)]
    assert answers(store, 'SELECT sum("task-clock")')[0][0] > 0.2


@pytest.mark.parametrize(
    ("record", "script"),
    [
        ("-g", ""),
        ("", "--header"),
        ("-g -d -k mono", "--header --ns -F +pid,+addr"),
        ("-d", "-F +addr,+data_src,+misc"),
    ],
)
def test_this_machines_perf_script(perf, ingest, write, record, script):
    perf(
        "record",
        "-o",
        "perf.data",
        "-e",
        "cpu-clock/period=2000000/",
        "-e",
        "page-faults/period=50/",
        *record.split(),
        "--",
        *WORK,
    )
    store = ingest(write("samples.txt", perf("script", *script.split())))
    plain = [line.split(None, 3) for line in perf("script", "-G", "-F", "period,event,ip,sym").splitlines()]
    expected = Counter((event.rstrip(":"), symbol.strip()) for _, event, _, symbol in plain)
    assert {row[:2]: row[2] for row in answers(store, "SELECT count(*) GROUP BY event, region")} == expected
    periods = {
        name: sum(int(row[0]) for row in plain if row[1].startswith(name)) for name in ("cpu-clock", "page-faults")
    }
    assert answers(store, 'SELECT sum(duration), sum("page-faults")') == [
        (periods["cpu-clock"] / 1e9, periods["page-faults"])
    ]
    if "addr" in script:
        addresses = {int(text, 16) for text in perf("script", "-G", "-F", "addr").split()} - {0}
        assert {
            row[0] % 2**64 for row in answers(store, "SELECT count(*) WHERE address IS NOT NULL GROUP BY address")
        } == addresses
    assert isinstance(answers(store, "SELECT min(time)")[0][0], str) == ("mono" in record)


def stat_lines(separator, mark, place=lambda socket: [f"S{socket}", "8"]):
    rows = [("10{}50", "Joules", "power/energy-pkg/"), ("2{}25", "Joules", "power/energy-ram/")]
    rows += [("7{}00", "Joules", "power/energy-cores/"), ("4200", "", "cpu/event=0x2e,umask=0x41/u")]
    return "".join(
        separator.join(
            [f"     {second}.000000000", *place(socket), count.format(mark), unit, event, "500", f"50{mark}00", "", ""]
        )
        + "\n"
        for second in (1, 2, 3)
        for socket in (0, 1)
        for count, unit, event in rows
    )


@pytest.mark.parametrize(
    ("separator", "mark"), [(",", "."), (",", ","), (";", ","), ("\t", "."), (" ", "."), ("::", "."), ("|", ".")]
)
@pytest.mark.parametrize("place", [lambda n: [f"S{n}", "8"], lambda n: [f"CPU{n}"], lambda n: [f"S{n}-D0-C0", "2"]])
def test_rapl_in_any_spelling(ingest, write, separator, mark, place):
    store = ingest(write("counts", stat_lines(separator, mark, place)))
    assert answers(store, "SELECT sum(energy), mean(power)") == [(approx(6 * 12.75), approx(2 * 12.75))]
    answer = store.ask('SELECT sum("cpu/event=0x2e,umask=0x41/u") AS n')
    assert answer.rows() == [{"n": 6 * 4200}]
    assert any("50 % of the time" in note for note in answer.notes)


def test_a_single_interval_with_decimal_commas(ingest, write):
    store = ingest(write("counts", "1.000100;CPU3;4200;;cache-misses;500000000;50,00;;\n"))
    assert answers(store, "SELECT sum(cache_misses) GROUP BY cpu") == [(3, approx(4200))]


def test_uncounted_intervals_are_missing_and_further_metrics_are_no_counts(ingest, write):
    text = """# started on Mon Mar  2 10:00:00 2026

#           time             counts unit events
     1.000000000          1.234.567      instructions:u            #    0,50  insn per cycle  (66,67%)
     1.000000000                                                   #    0,10  stalled cycles per insn  (66,67%)
     1.000000000           1.001,50 msec task-clock                #    1,001 CPUs utilized
     1.000000000    <not supported>      LLC-loads
     2.000000000      <not counted>      instructions:u                                       (0,00%)
     2.000000000             998,50 msec task-clock                #    0,998 CPUs utilized
     3.000000000                 33      instructions:u
"""
    store = ingest(write("counts", text), tz="Europe/Berlin")
    assert answers(store, 'SELECT sum(instructions), count(instructions), sum("task-clock")') == [
        (approx(1234600), 2, approx(2))
    ]
    assert answers(store, "SELECT sum(\"task-clock\") WHERE time < '2026-03-02T09:00:01Z'") == [(approx(1.0015),)]
    notes = " ".join(store.imported.notes)
    assert "did not support LLC-loads" in notes and "was not counted" in notes and "left out" not in notes


def test_cgroups_threads_and_json(ingest, write):
    lines = [f"{t}.000000000,{n},,cycles,{group},100,100.00,,\n" for t in (1, 2) for n, group in ((5, "a"), (7, "b"))]
    assert answers(ingest(write("a", "".join(lines))), "SELECT sum(cycles) GROUP BY cgroup") == [("a", 10), ("b", 14)]
    lines = [
        f"{t}.000000000,my app-{n},{n},,cycles,100,100.00,,\n1.000000000,,,,,0.5,x\n"[: 99 if t == 1 else -22]
        for t in (1, 2)
        for n in (5, 7)
    ]
    assert answers(ingest(write("b", "".join(lines))), "SELECT sum(cycles) GROUP BY task") == [
        ("my app-5", 10),
        ("my app-7", 14),
    ]
    rows = [
        {"interval": t + 0.5, "node": "N1", "counter-value": "8.000000", "unit": "", "event": "cycles"} for t in (0, 1)
    ]
    store = ingest(
        write("c", "".join(json.dumps(row) + "\n" for row in rows) + '{"interval" : 2.5, "node": "N1", "coun')
    )
    assert answers(store, "SELECT sum(cycles) GROUP BY numa") == [(1, 16)]
    assert any("line 3" in note for note in store.imported.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (stat_lines(",", ".") * 2, "line 25: time starts again"),
        (
            "\n Performance counter stats for 'ls':\n\n   5      cycles\n\n   0.001234567 seconds time elapsed\n",
            "stat -I",
        ),
        (f"{'app':>16} 7 cycles: {0x401000:16x} copy (/app)\n", r"-F \+time"),
        ("PERFILE2" + "\0" * 99, "perf script"),
        (perf_sample(1, ["f"] * 10_001), "10,000 deep"),
    ],
    ids=["appended", "totals", "unstamped", "recording", "deep"],
)
def test_refusals(ingest, write, text, message):
    with pytest.raises(HpcperfError, match=message):
        ingest(write("file", text))


SYMBOLS = [
    "main",
    "add",
    "std::vector<int, A<int> >::operator()(int) const",
    "[unknown]",
    "Ljava/x;.run",
    "a (b) c",
    "é",
]


@pytest.mark.parametrize("seed", range(6))
def test_random_samples_fold_as_in_a_plain_loop(ingest, tmp_path, seed):
    rng, expected, text = random.Random(seed), Counter(), ""
    with_pid, with_cpu = rng.random() < 0.5, rng.random() < 0.5
    for number in range(400):
        stack = rng.choices(SYMBOLS, k=rng.randint(number == 0, 6))
        command, event = (
            rng.choice(["app", "my app 2", "kworker/0:1", "5"]),
            rng.choice(["cycles:u", "sched:sched_switch"]),
        )
        tid, period = rng.choice([7, 8, 123456]), rng.randint(1, 10**12)
        text += perf_sample(
            1000 + 9 * number, stack, command, 7 if with_pid else None, tid, 3 if with_cpu else None, period, event
        )
        expected["/".join(stack) or "(none)", command, event, tid] += period
    text = text.replace("\n", "\r\n") if seed == 1 else text.replace("\t", "    ") if seed == 2 else text
    (tmp_path / "samples").write_bytes(gzip.compress(text.encode()) if seed == 3 else text.encode())
    for size in (1 << 23, rng.randint(20, 6000)):
        with dask.config.set({"hpcperf.batch-bytes": size}):
            store = ingest(tmp_path / "samples")
        assert {
            row[:4]: row[4] for row in answers(store, "SELECT sum(period) GROUP BY path, command, event, thread")
        } == expected


def test_perf_mem_gives_addresses_levels_and_latency(ingest, write):
    def line(time, address, level, weight, symbol):
        source = f"{0x68100142:16x} |OP LOAD|LVL {level}|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        event = "cpu/mem-loads,ldlat=30/P"
        start = f"{'app':>16} 7 [001] 5.{time:06d}: {99:10d} {event}: "
        return f"{start}{address:16x}{source:70}{weight:16d} {0x401000:16x} {symbol}+0x4 (/app)\n"

    store = ingest(
        write("loads", line(1, 0x7F00AA, "L1 hit", 40, "f") + line(2, 0xFFFF8880_00000010, "Local RAM hit", 310, "g"))
    )
    assert answers(store, "SELECT region, address, level, latency FROM samples") == [
        ("f", 0x7F00AA, "L1 hit", 40),
        ("g", 0xFFFF8880_00000010 - 2**64, "Local RAM hit", 310),
    ]


def test_samples_with_no_stamps_and_stray_lines(ingest, write):
    frames = "\t 4005b1 f (/app)\n\t 4005c0 main (/app)\n\n"
    store = ingest(write("a", f"app 15294 cpu-clock: \n{frames}" * 3))
    assert answers(store, "SELECT count(*) GROUP BY path, thread, event") == [("main/f", 15294, "cpu-clock", 3)]
    store = ingest(write("b", perf_sample(1, ["main"]) + f"Warning: damaged\n{frames}" + perf_sample(2, ["main"])))
    assert answers(store, "SELECT count(*) GROUP BY path") == [("main", 2)]
    assert any("no sample or frame" in note for note in store.imported.notes)


@pytest.mark.parametrize(
    "rows",
    [
        ["1000.250000      task-clock (msec)   #    1.000 CPUs utilized   (100.00%)", "2,400      cycles   (50.00%)"],
        ["1000.250000 task-clock       #    1.000 CPUs utilized   [100.00%]", "2,400 cycles        [50.00%]"],
        ["1,000,250,000      task-clock", "1,200      cycles [cpu_a]", "1,200      cycles [cpu_b]"],
        [",1000.250000,,task-clock", ",2400,,cycles"],
        [",1000.25,msec,task-clock,9,100.00,,", ",2400,,cpu_core/cycles/,9,100.00,,"],
    ],
)
def test_other_versions_of_perf_stat(ingest, write, rows):
    is_table = not rows[0].startswith(",")
    lines = [f"     {second}.000102178{row:>{90 if is_table else 0}}" for second in (1, 2) for row in rows]
    header = ["#           time             counts unit events"] if is_table else []
    store = ingest(write("counts", "\n".join([*header, *lines, ""])))
    assert answers(store, 'SELECT sum("task-clock"), sum(cycles)') == [approx((2.0005, 4800))]


@pytest.mark.parametrize("stamps", [[0.4], [1, 1.2], [1, 2, 2.01], [1, 2, 3, 3.5]])
def test_a_short_last_interval_leaves_the_first_its_length(ingest, write, stamps):
    lengths = [end - start for start, end in zip([0, *stamps], stamps, strict=False)]
    lines = [
        f"{t:16.9f},{100 * n:.2f},Joules,power/energy-pkg/,9,100.00,,\n" for t, n in zip(stamps, lengths, strict=True)
    ]
    answer = ingest(write("counts", "".join(lines))).ask("SELECT mean(power) AS watts, sum(energy) AS joules")
    assert answer.rows() == [approx({"watts": 100, "joules": 100 * stamps[-1]})]
    assert not any("Coverage" in note for note in answer.notes)


@pytest.mark.parametrize(
    "text",
    [
        "dd 28597 26523.845230:  ffffffff81d1803e copy\n",
        f"{'dd':>16} 7/7  26523.845230: {5000:10d} {0x401000:16x} copy+0x66 (/lib/c.so)\n",
        "dd 28597 26523.845230: \n\tffffffff81d1803e copy\n\n",
        "26523.845230:       2000 cycles:  ffffffff81d1803e copy (/lib/c.so)\n",
        "swapper 0 0.000000: PERF_RECORD_COMM: dd:1/1\ndd 7 3.845230:  2 cycles:  ffffffff81d1803e copy (c.so)\n",
    ],
)
def test_other_fields_of_perf_script_are_recognised(ingest, write, text):
    answer = ingest(write("samples", text)).ask("SELECT count(*) AS n GROUP BY region")
    assert answer.rows() == [{"region": "copy", "n": 1}]
    assert not any("idle" in note for note in answer.notes)


@pytest.mark.parametrize("indent", ["\t    ", ""])
@pytest.mark.parametrize("stamp", ["", " 5.000001:"])
def test_perfs_warnings_and_frames_with_no_indent_are_no_samples(ingest, write, indent, stamp):
    frames = f"{indent}7f0011 dot (inlined)\n{indent}4005c0 main (/app)\n\n"
    samples = (f"my app 15294{stamp} {period:10d} cpu-clock: \n{frames}" for period in (250_000, 250_000, 500_000))
    warnings = "Failed to open /tmp/perf-1.map, continuing without symbols\nWarning:\n"
    store = ingest(write("samples", warnings + "".join(samples)))
    assert answers(store, "SELECT count(*), sum(duration) GROUP BY path, command, thread") == [
        ("main/dot", "my app", 15294, 3, 0.001)
    ]
    assert "module" not in store.dataset("samples")
    assert any("no sample or frame" in note for note in store.imported.notes)


@pytest.mark.parametrize("while_asleep", ["{}.000000000,<not counted>,msec,task-clock,0,100.00,,\n", ""])
def test_the_count_of_a_task_that_mostly_sleeps_stays_in_its_interval(ingest, write, while_asleep):
    lines = (
        f"{t}.000000000,7,,cs,9,100.00,,\n"
        + (while_asleep if t % 10 else "{}.000000000,500.00,msec,task-clock,9,100.00,,\n").format(t)
        for t in range(1, 31)
    )
    store = ingest(write("counts", "".join(lines)), start="2026-03-02T10:00:00Z")
    within = "time >= '2026-03-02T10:00:19Z' AND time < '2026-03-02T10:00:20Z'"
    assert answers(store, f'SELECT sum("task-clock") WHERE {within}') == [(approx(0.5),)]
