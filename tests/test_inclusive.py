"""`inclusive` with several keys and filters, and at any depth."""

import random
import tracemalloc
from collections import Counter

import dask
import oracles
import pytest
from oracles import NONE, SECOND, Event, table
from samples import answers, trace
from trace_writers import write_json

from hpcperf.query import reduction


def random_line(rng):
    line, stack = [], []
    for second in range(60):
        begins = not stack or (len(stack) < 7 and rng.random() < 0.55)
        stack += [rng.choice(["f", "g", "MPI_Send", "setup", "solve"])] * begins
        line.append(Event(begins, stack[-1] if begins else stack.pop(), second * SECOND))
    return line + [Event(False, name, (60 + n) * SECOND) for n, name in enumerate(reversed(stack))]


def views_of(tick, keys):
    """The keys' values at each level of the stack that sets one. A phase that is further in is the tick's own."""
    names = tick["path"].split("/")
    levels = [oracles.describe([Event(True, name, 0) for name in names[:n]]) for n in range(1, len(names) + 1)]
    if not keys & {"region", "path"}:
        levels = [level for level in levels if level["region"] in oracles.PHASES] or levels[-1:]
    return [tick | level | ({"phase": tick["phase"]} if level["phase"] == NONE else {}) for level in levels]


@pytest.mark.parametrize("seed", range(3))
def test_each_second_is_credited_once_to_each_group_around_it(ingest, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reduction, "_KEPT_AT_ONCE", 20)
    rng = random.Random(seed)
    lines = {(rank, 0): random_line(rng) for rank in range(3)}
    with dask.config.set({"hpcperf.chunk-rows": [7, 64, 1000][seed]}):
        store = ingest(write_json(tmp_path, lines), run="random")
    ticks = list(oracles.busy_ticks(lines, SECOND))
    for keys in (["region"], ["phase"], ["path"], ["rank", "region"], ["phase", "region"], ["rank"]):
        for key, wanted in (("rank", (0, 2)), ("region", ("f", "solve")), ("phase", ("setup", "solve"))):
            credited = {
                (tuple(view[name] for name in keys), tick["rank"], tick["time"])
                for tick in ticks
                for view in views_of(tick, {*keys, key})
                if view[key] in wanted
            }
            seconds = Counter(group for group, _, _ in credited)
            on_the_clock = Counter(group for group, _ in {(group, time) for group, _, time in credited})
            rest = f"WHERE {key} IN {wanted} GROUP BY {', '.join(keys)}"
            assert {row[:-1]: row[-1] for row in answers(store, f"SELECT inclusive(duration) {rest}")} == seconds, rest
            if {*keys, key} != {"rank"}:
                found = answers(store, f"SELECT inclusive(elapsed) {rest}")
                assert {row[:-1]: row[-1] for row in found} == on_the_clock, rest


@pytest.mark.parametrize("names", [1, 10_000], ids=["recursion", "all different"])
def test_memory_is_linear_in_the_depth(ingest, write, names):
    depth, question = 10_000, "SELECT inclusive(duration) GROUP BY region"
    ingest(write("warm.json", trace(0, ("f", 0, 1)))).ask(question)
    store = ingest(write("deep.json", trace(0, *[(f"f{n % names}", n, 2 * (depth - n)) for n in range(depth)])))
    tracemalloc.start()
    try:
        found, peak = table(store, question), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == {f"f{n}": 2 * (depth - n) for n in range(names)}
    assert peak < depth**2 / 2  # a byte for each pair of a call and one around it
