"""Seeded fuzzing of the parsers, with numba's bounds checks on. Each input must be read, or refused with a message.

    python tests/fuzz.py WORK_DIRECTORY --rounds 2000 --seed 1 [--only caliper otf2] [--ask]

Inputs that fail are kept in the directory. So is the one under way, should the process crash or be stopped as hung.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

#: Of processor time for one input. Most take a hundredth of a second, but the first has to compile its reader.
SLOW_SECONDS, HUNG_SECONDS = 5, 300
_TOKENS = [
    *(bytes([byte]) for byte in b"\\\"{}[],=:;|\n\r\t \0\xff\x80-+.eE0123456789()'*#"),
    *b'null true nan inf -1 1e999 1e-999 \\u \\ud800 "" [] {}'.split(),
    *(b"%d" % number for number in (2**32, 2**63 - 1, -(2**63))),
    b"9" * 400,
    b"\xff" * 8,
]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        length, change = rng.choice([1, 1, 2, 5, 30]), rng.randrange(16)
        if change < 3:
            data[at : at + 1] = rng.choice([rng.randbytes(1), rng.choice(_TOKENS)[:1]])
        elif change < 5:
            data[at:at] = rng.choice(_TOKENS)
        elif change < 7:
            del data[at : at + length]
        elif change < 8:
            del data[at:]
        elif change < 9:
            data[at:at] = data[at : at + length] * rng.choice([2, 30, 3000])
        elif change < 10:
            data[at:at] = data[other : other + length]
        elif change < 11:
            lines = data.split(b"\n")
            lines.insert(rng.randint(0, len(lines)), rng.choice(lines))
            del lines[rng.randrange(len(lines))]
            data = bytearray(b"\n".join(lines))
        elif words := list(re.finditer(rb'"[^"]*"|[\w.]+', bytes(data))):  # which keeps the syntax, and so goes deeper
            data[slice(*rng.choice(words).span())] = rng.choice([rng.choice(_TOKENS), rng.choice(words)[0]])
    return bytes(data)


def scan_directly(data, rng):
    """Every scanner on any bytes. Bounds checks let a negative index pass, so the spans are checked here."""
    import numpy as np

    from hpcperf.kernels import caliper_lines, json_events, otf2_callbacks, text

    buffer, size, at = np.frombuffer(data, np.uint8), len(data), rng.choice([1, rng.randint(0, len(data))])
    assert json_events.skip_value(buffer, at) <= size
    assert json_events.whole_elements(buffer, at)[0] <= max(size, at)
    json_events.next_member(buffer, at)
    starts, stops, args = json_events.new_outputs(rng.choice([1, 16]))
    _, _, events, used = json_events.scan_events(buffer, at, starts, stops, args)
    spans = [
        (starts[:, :events], stops[:, :events]),
        (args[:used, 1], args[:used, 2]),
        (args[:used, 3], args[:used, 4]),
    ]
    lines, values = (np.empty((rows, rng.choice([1, size + 1])), np.int64) for rows in (5, 3))
    count, done, _ = caliper_lines.scan_lines(buffer, 0, lines, values)
    assert done <= size
    lines = lines[:, :count]
    snapshots = lines[:, lines[caliper_lines.HEAD_STOP] != caliper_lines.NO_SNAPSHOT]
    spans += [lines[:2], snapshots[[caliper_lines.START, caliper_lines.HEAD_STOP]]]
    spans.append(values[:2, : lines[caliper_lines.VALUES].sum()])
    starts, stops = (np.concatenate([span[side].ravel() for span in spans]) for side in (0, 1))
    assert np.all((starts >= 0) & (starts <= stops) & (stops <= size))
    codes, distinct, _ = text.distinct_fields(buffer, starts, stops)
    fields = [data[start:stop] for start, stop in zip(starts, stops, strict=True)]
    assert [distinct[code] for code in codes] == fields
    for field, number in zip(fields, text.parse_floats(buffer, starts, stops), strict=True):
        assert np.isnan(number) or np.isclose(number, float(field), 1e-12, 1e-280), field
    text.parse_scaled(buffer, starts, stops, 3)
    text.parse_hexadecimal(buffer, starts, stops)
    assert otf2_callbacks.end_of_records(buffer, rng.random() < 0.5, rng.random() < 0.5) >= 0


def scan_perf(data, rng):
    """The same for the scanner of `perf script`."""
    import numpy as np

    from hpcperf.readers.source import Source
    from hpcperf.readers.tools.perf.script import Block

    data = data.replace(b"\0", b" ") + b"\n"
    block = Block(
        Source("bytes"), 0, memoryview(data + rng.randbytes(8)), len(data), np.empty((3, len(data) + 1), np.int32)
    )
    lines = [data[start:stop] for start, stop in zip(block.edges, block.edges[1 : len(block.lines) + 1], strict=False)]
    assert lines == [line + b"\n" for line in data.split(b"\n")[:-1]]
    assert len(set(zip(block.lines.tolist(), lines, strict=True))) == len(block.kinds)
    starts, stops = block.fields[:, 0], block.fields[:, 1]
    assert np.all((starts >= 0) & (starts <= stops) & (stops <= len(data)))


def import_file(form, path, ask, rng):
    import dask

    import hpcperf
    from hpcperf.importer.ingest import import_sources
    from hpcperf.readers.options import Options

    # Small batches put the end of a buffer at every place in a record.
    sizes = rng.choice([{}, {"hpcperf.batch-bytes": rng.randint(16, 300), "hpcperf.batch-rows": rng.randint(2, 20)}])
    with tempfile.TemporaryDirectory() as store, dask.config.set(sizes):
        named = rng.choice([form, form, None])
        if ask:
            handle = hpcperf.ingest(store, path, format=named)
            handle.info().to_json()
            handle.ask("SELECT sum(duration) GROUP BY path" if handle.runs else "SELECT sum(energy)").to_json()
        else:
            import_sources(Path(store), [path], Options(format=named), None, False)


def make_targets(folder, ask):
    """By name: the files to mutate, and a function of a random generator that reads them."""
    import fuzz_seeds as seeds
    import fuzz_tools

    import hpcperf
    from hpcperf.model.hostlists import count_hosts, expand_hosts
    from hpcperf.model.site import read_site
    from hpcperf.query.english import compile_english
    from hpcperf.query.parser import parse
    from hpcperf.readers.options import ColumnRule

    files = seeds.write_seeds(folder) | fuzz_tools.write_seeds(folder)
    targets = {name: (parts, partial(import_file, form, path, ask)) for name, (form, path, parts) in files.items()}

    def add(name, data, read):
        (path := folder / f"{name}.txt").write_bytes(data)
        targets[name] = [path], lambda rng: read(path, rng)

    def of_text(read):
        return lambda path, rng: read(path.read_bytes().decode(errors="surrogateescape"))

    def hosts(text):
        assert count_hosts(text) >= len(expand_hosts(text))

    with_jobs = hpcperf.ingest(folder / "store", files["sacct"][1], files["series"][1])
    store = hpcperf.ingest(with_jobs, files["otf2"][1]) if ask else with_jobs
    for number, question in enumerate(seeds.QUESTIONS):
        compile_it = parse if question.startswith("SELECT") else partial(compile_english, store._catalog)
        if not ask and compile_it is not parse:
            question = "which 3 users ran the most jobs on node n01 between 10:00 and 11:00 on 2026-03-02?"
        add(f"question {number}", question.encode(), of_text(store.ask if ask else compile_it))
    add("hosts", b"login,r[1-2]n[08-10,15]", of_text(hosts))
    add("column", seeds.COLUMN_RULE.encode(), of_text(ColumnRule.parse))
    add("site", seeds.SITE.encode(), lambda path, rng: read_site(path))
    for name, scan in (("trace-event array", scan_directly), ("caliper", scan_directly), ("perf-script", scan_perf)):
        add(f"scanners on {name}", files[name][1].read_bytes(), lambda path, rng, on=scan: on(path.read_bytes(), rng))
    return targets


def outcome(read, rng):
    """`read`, `refused`, or a traceback. A reader may have turned an index out of bounds into a refusal."""
    from hpcperf import HpcperfError
    from hpcperf.readers.source import Source

    hidden = []
    sys.unraisablehook = lambda report: hidden.append(report.exc_value)  # from libotf2's callbacks

    def refusal(*arguments, make=Source.error):
        if str(sys.exception()) == "index is out of bounds":
            hidden.append(sys.exception())
        return make(*arguments)

    signal.setitimer(signal.ITIMER_PROF, HUNG_SECONDS)  # its signal ends the process, even in compiled code
    try:
        with mock.patch.object(Source, "error", refusal):
            read(rng)
        found = "read"
    except HpcperfError:
        found = "refused"
    except Exception:
        found = traceback.format_exc()
    return "".join(traceback.format_exception(hidden[0])) if hidden else found


def fuzz(work, rounds, seed, only, ask):
    import dask
    import numpy as np

    from hpcperf.kernels.text import parse_hexadecimal

    dask.config.set(scheduler="sync")
    os.fsync = lambda descriptor: None  # waiting for the disk would take most of the time
    checked = outcome(lambda rng: parse_hexadecimal(np.frombuffer(b"a", np.uint8), *np.array([[0], [2]])), None)
    assert "index is out of bounds" in checked, "bounds checks are off"
    shutil.rmtree(work / "inputs", ignore_errors=True)
    (work / "inputs").mkdir()
    counts, failures = {}, {}
    for name, (paths, read) in make_targets(work / "inputs", ask).items():
        if only and not any(map(name.startswith, only)):
            continue
        counts[name] = Counter()
        # The compiled scanners are cheap to call, and a fault in them is the worst.
        weight = 50 if name.startswith("scanners") else 3 if name.startswith(("cali", "otf2", "trace")) else 1
        for number in range(rounds * weight):
            rng = random.Random(f"{seed} {name} {number}")
            path = rng.choice(paths)
            whole = path.read_bytes()
            path.write_bytes(mutated(whole, rng) if number else whole)
            began = time.process_time()
            found = outcome(read, rng)
            if time.process_time() - began > SLOW_SECONDS:  # again, in case it was compiling
                began = time.process_time()
                outcome(read, random.Random(0))
                found = "slow" if time.process_time() - began > SLOW_SECONDS else found
            counts[name][found if found in ("read", "refused") else "failed"] += 1
            if found not in ("read", "refused"):
                place = next(itertools.chain(reversed(re.findall(r'hpcperf/\S+", line \d+', found)), [name]))
                if place not in failures:
                    failures[place] = (
                        f"{shutil.copy(path, work / f'failed-{name}-{seed}-{number}{path.suffix}')}\n{found}"
                    )
            path.write_bytes(whole)
    return {"counts": counts, "failures": list(failures.values())}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rounds", type=int, default=1000, help="inputs for each parser; more for compiled ones")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=[], help="the starts of the parsers' names")
    parser.add_argument("--ask", action="store_true", help="also answer questions on what was read")
    options = parser.parse_args()
    # numba's cache does not tell checked code from unchecked, so this has a cache of its own.
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(options.work.absolute() / "compiled")}
    # Optimising would take longer than it saves on such small inputs. Without it, numba cannot cache some functions.
    os.environ["NUMBA_OPT"] = "0"
    warnings.filterwarnings("ignore", "Cannot cache compiled function")
    options.work.mkdir(parents=True, exist_ok=True)
    report = fuzz(**vars(options))
    print(json.dumps(report["counts"]))
    sys.exit("\n".join(report["failures"]) or None)


if __name__ == "__main__":
    main()
