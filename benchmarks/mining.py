"""Log lines from a file to their templates, beside drain3; and many jobs through `mine jobs`.

pip install --target .venv/drain3 drain3     # it pins old versions of other packages
python benchmarks/mining.py --lines 10e6 --jobs 5e6
"""

import argparse
import random
import re
import sys
import tempfile
from pathlib import Path

from harness import report, run_child

#: drain3 takes minutes for the whole log, and its time is linear in the lines, so it reads only this many.
PEER_LINES = 500_000
MASKED_PEER_LINES = 200_000
HEADER = re.compile(r"(\w{3} +\d+ \d\d:\d\d:\d\d) (\S+) ([^\s:\[]+)(?:\[(\d+)\])?: (.*)")
MASKS = {
    "ID": r"(?<![A-Za-z0-9])([0-9a-f]{2,}:){3,}[0-9a-f]{2,}(?![A-Za-z0-9])",
    "IP": r"(?<![A-Za-z0-9])\d{1,3}(\.\d{1,3}){3}(?![A-Za-z0-9])",
    "HEX": r"(?<![A-Za-z0-9])0x[0-9a-fA-F]+(?![A-Za-z0-9])",
    "NUM": r"(?<![A-Za-z0-9])[-+]?\d+(?![A-Za-z0-9])",
}
EVENTS = 200
_PIECE = 500_000


def _word(rng):
    return "".join(rng.choice("ghklmnprstvw") + rng.choice("aeiou") for _ in range(rng.randint(2, 4)))


def write_log(path, lines):
    """A month of syslog from 1,000 nodes. Events have 4 to 12 words, 1 to 4 variables and Zipf's frequencies."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    words, rng = random.Random(1), np.random.default_rng(1)
    users, programs = (pa.array([_word(words) for _ in range(count)]) for count in (200, 20))
    hexes = pa.array([f"{n:04x}" for n in range(1 << 16)])

    def joined(*parts):
        return pc.binary_join_element_wise(*parts, "")

    def numbers(size, most=1_000_000):
        return pa.array(rng.integers(most, size=size)).cast(pa.string())

    variables = [
        numbers,
        lambda size: joined("10.1.", numbers(size, 256), ".", numbers(size, 256)),
        lambda size: joined("0x", *(hexes.take(rng.integers(1 << 16, size=size)) for _ in range(2))),
        lambda size: joined("/scratch/", users.take(rng.integers(200, size=size)), "/out.", numbers(size)),
    ]
    events = []
    for number in range(EVENTS):
        parts = [_word(words) for _ in range(words.randint(3, 11))] + words.choices(variables, k=words.randint(1, 4))
        words.shuffle(parts)
        named = [lambda size: users.take(rng.integers(200, size=size))] if number % 10 == 0 else []
        events.append([_word(words), *parts, *named])
    weights = 1 / np.arange(1, EVENTS + 1)
    with path.open("wb") as file:
        for start in range(0, lines, _PIECE):
            size = min(_PIECE, lines - start)
            kinds = rng.choice(EVENTS, size, p=weights / weights.sum())
            counts = np.bincount(kinds, minlength=EVENTS)
            messages = [
                pc.binary_join_element_wise(*(part(count) if callable(part) else part for part in parts), " ")
                for parts, count in zip(events, counts, strict=True)
            ]
            messages = pa.concat_arrays(messages).take(np.argsort(np.argsort(kinds, kind="stable")))
            seconds = 1_772_323_200 + (start + np.arange(size)) * (30 * 86_400) // lines
            stamps = pc.strftime(pa.array(seconds, pa.timestamp("s")), "%b %e %H:%M:%S")
            tags = joined(programs.take(kinds % 20), "[", numbers(size, 65_536), "]: ")
            file.write(_bytes(joined(stamps, " cn", numbers(size, 1000), " ", tags, messages, "\n")))


def _bytes(texts):
    import pyarrow.compute as pc

    return texts.buffers()[2][: pc.sum(pc.binary_length(texts)).as_py()]


def write_jobs(path, jobs):
    """Five years of sacct's output in one file: 500 users, 2,000 nodes, five kinds of job, and a name for each job."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    rng = np.random.default_rng(2)
    risks = rng.beta(1, 6, 500)

    def text(values):
        return pa.array(values).cast(pa.string())

    def stamps(seconds):
        return pc.replace_substring(text(pa.array(seconds, pa.timestamp("s"))), " ", "T")

    def joined(*parts):
        return pc.binary_join_element_wise(*parts, "")

    with path.open("wb") as file:
        file.write(b"JobID|JobName|User|Partition|State|ExitCode|Submit|Start|End|ElapsedRaw|NNodes|NCPUS|NodeList|")
        file.write(b"TimelimitRaw|TotalCPU|MaxRSS|ConsumedEnergyRaw\n")
        for first in range(0, jobs, _PIECE):
            ids = np.arange(first, min(first + _PIECE, jobs))
            users, kinds = rng.integers(500, size=len(ids)), rng.integers(5, size=len(ids))

            def around(*levels, kinds=kinds):
                return (np.array(levels)[kinds] * rng.lognormal(0, 0.3, len(kinds))).astype(np.int64) + 1

            submits = 1_600_000_000 + ids * (5 * 365 * 86_400) // jobs
            starts, elapsed = submits + around(5, 60, 600, 4000, 20_000), around(30, 600, 9000, 40_000, 3000)
            nodes, lowest = np.array([1, 1, 2, 8, 32])[kinds], rng.integers(1000, 3000, len(ids))
            failed = rng.random(len(ids)) < risks[users]
            used = elapsed * nodes * around(3, 30, 10, 28, 20)
            clock = pc.utf8_slice_codeunits(stamps(used % 86_400), 11)
            columns = [
                text(ids + 1), joined("case", text(kinds), "_", text(ids)), joined("user", text(users)),
                joined("queue", text(kinds % 3)), pc.if_else(failed, "FAILED", "COMPLETED"),
                pc.if_else(failed, "1:0", "0:0"), stamps(submits), stamps(starts), stamps(starts + elapsed),
                text(elapsed), text(nodes), text(nodes * 64),
                joined("cn[", text(lowest), "-", text(lowest + nodes - 1), "]"), text(kinds * 600 + 60),
                joined(text(used // 86_400), "-", clock), joined(text(around(50, 900, 4000, 300, 20_000)), "M"),
                text(elapsed * nodes * around(200, 400, 300, 450, 380)),
            ]  # fmt: skip
            file.write(_bytes(joined(pc.binary_join_element_wise(*columns, "|"), "\n")))


def ours_on_logs(folder):
    import hpcperf

    templates = hpcperf.mine.templates(hpcperf.ingest(tempfile.mkdtemp(dir=folder), folder / "messages")).to_pandas()
    return {"lines": int(templates["count"].sum()), "templates": len(templates)}


def drain(folder, masked):
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(regex, name) for name, regex in MASKS.items()] if masked else []
    miner, count = TemplateMiner(config=config), 0
    with (folder / "messages").open() as file:
        for count, line in enumerate(file, 1):
            miner.add_log_message(HEADER.match(line)[5])
            if count == (MASKED_PEER_LINES if masked else PEER_LINES):
                break
    return {"lines": count, "templates": len(miner.drain.clusters)}


def import_jobs(folder):
    import hpcperf

    return {"jobs": hpcperf.ingest(folder / "jobs.zarr", folder / "sacct.txt").imported.rows()[0]["jobs"]}


def mine_jobs(folder):
    import hpcperf

    result = hpcperf.mine.jobs(folder / "jobs.zarr")
    return {"jobs": len(result.details["jobs"]), "clusters": len(result)}


def child(what, folder, peer):
    if what.startswith("drain"):
        sys.path.insert(0, peer)
        report(lambda: drain(folder, what == "drain-masked"), 1)
    else:
        report(lambda: {"logs": ours_on_logs, "import": import_jobs, "jobs": mine_jobs}[what](folder), 1)


def measure_logs(folder, lines, peer):
    write_log(folder / "messages", 2000)
    run_child(__file__, "--child", "logs", "--folder", folder)  # compiles the kernels
    write_log(folder / "messages", lines)
    names = {"logs": "hpcperf: import and `mine templates`"}
    names |= {"drain": "drain3, defaults", "drain-masked": "drain3, with four masks"}
    results = {what: run_child(__file__, "--child", what, "--folder", folder, "--peer", peer) for what in names}
    speeds = {what: result["answer"]["lines"] / result["best"] for what, result in results.items()}
    print(f"\n{lines:,} lines of syslog with {EVENTS} events, {(folder / 'messages').stat().st_size / 1e6:,.0f} MB\n")
    print("| | Lines read | Time (s) | Lines a second | hpcperf's speed over it | Templates | Peak memory (MB) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for what, result in results.items():
        print(
            f"| {names[what]} | {result['answer']['lines']:,} | {result['best']:.1f} | {speeds[what]:,.0f} | "
            f"{speeds['logs'] / speeds[what]:.1f} | {result['answer']['templates']:,} | {result['megabytes']:,.0f} |"
        )


def measure_jobs(folder, jobs):
    write_jobs(folder / "sacct.txt", jobs)
    print(f"\n{jobs:,} jobs in one file of sacct\n\n| | Time (s) | Peak memory (MB) |\n|---|--:|--:|")
    for what, name in (("import", "Import"), ("jobs", "`mine jobs`")):
        result = run_child(__file__, "--child", what, "--folder", folder)
        assert result["answer"]["jobs"] == jobs
        print(f"| {name} | {result['best']:.1f} | {result['megabytes']:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=float, default=10e6)
    parser.add_argument("--jobs", type=float, default=5e6)
    parser.add_argument(
        "--peer", default=str(Path(sys.prefix, "drain3")), help="the folder that drain3 is installed in"
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.child, options.folder, options.peer)
        return
    if options.lines and not Path(options.peer, "drain3").is_dir():
        sys.exit(f"drain3 is not in {options.peer}. Install it with: pip install --target {options.peer} drain3")
    with tempfile.TemporaryDirectory() as folder:
        if options.lines:
            measure_logs(Path(folder), int(options.lines), options.peer)
    with tempfile.TemporaryDirectory() as folder:
        if options.jobs:
            measure_jobs(Path(folder), int(options.jobs))


if __name__ == "__main__":
    main()
