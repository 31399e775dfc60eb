"""Traces as plain lists of events: how to write them in each format, and the slow, obvious way to measure them.

A trace maps (rank, thread) to its events in order. Times are nanoseconds from START.
"""

import json
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import otf2

SECOND = 10**9
START = 1_700_000_000 * SECOND
NONE, IDLE = "(none)", "(idle)"
#: Regions of these names are written as phases.
PHASES = ("setup", "solve")
COUNTER = "PAPI_L2_TCM"


class Event(NamedTuple):
    begins: bool
    name: str
    time: int
    count: int | None = None  # the running total of COUNTER
    iteration: int | None = None


def events(text):
    """From the form `B main 0; E main 10`, in seconds, each perhaps followed by the counter's total."""
    words = (event.split() for event in text.split(";"))
    return [Event(edge == "B", name, int(time) * SECOND, *map(int, count)) for edge, name, time, *count in words]


def node_of(rank):
    return f"n{rank // 2}"


def table(store, question, keys=1):
    """An answer as a dictionary. Where there is one key or one value, it stands alone and not in a tuple."""
    rows = [tuple(row.values()) for row in store.ask(question).rows()]
    return {_alone(row[:keys]): _alone(row[keys:]) for row in rows}


def value(store, question):
    return table(store, question, keys=0)[()]


def notes(store, question="SELECT sum(duration) GROUP BY region"):
    return " ".join(store.ask(question).notes)


def _alone(values):
    return values[0] if len(values) == 1 else values


# Writers. Each gives the paths to import.


def _ranks(trace):
    return sorted({rank for rank, _ in trace})


def _microseconds(nanoseconds):
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def _json_event(event, thread):
    fields = {"ph": "EB"[event.begins], "name": event.name, "pid": 0, "tid": thread, "ts": _microseconds(event.time)}
    args = {} if event.iteration is None else {"iteration": event.iteration}
    return fields | {"cat": "phase" if event.name in PHASES else "call", "args": args}


def write_json(folder, trace):
    for rank in _ranks(trace):
        found = [_json_event(event, thread) for (at, thread), line in trace.items() if at == rank for event in line]
        header = {"distributedInfo": {"rank": rank}, "host_name": node_of(rank), "baseTimeNanoseconds": START}
        (folder / f"{rank}.json").write_text(json.dumps({"traceEvents": found} | header))
    return [folder / f"{rank}.json" for rank in _ranks(trace)]


class Otf2Archive:
    """An archive being written, with nodes of two ranks and each rank's main thread."""

    def __init__(self, writer, ranks):
        self.writer, self.defined = writer, writer.definitions
        machine = self.defined.system_tree_node("cluster", class_name="machine")
        self.nodes = [self.defined.system_tree_node(node_of(rank), "node", machine) for rank in range(ranks)]
        self.processes = [
            self.defined.location_group(f"process {rank}", system_tree_parent=node)
            for rank, node in enumerate(self.nodes)
        ]
        self.mains = [self.location(rank, "thread 0") for rank in range(ranks)]
        self.defined.group("", otf2.GroupType.COMM_LOCATIONS, otf2.Paradigm.MPI, members=self.mains)

    def location(self, rank, name, kind=otf2.LocationType.CPU_THREAD):
        return self.defined.location(name, type=kind, group=self.processes[rank])

    def on(self, location):
        return self.writer.event_writer_from_location(location)

    def region(self, name):
        return self.defined.region(name, region_flags=otf2.RegionFlag.PHASE if name in PHASES else otf2.RegionFlag.NONE)

    def metric(self, name, unit="#", mode="ACCUMULATED_START", occurrence="SYNCHRONOUS_STRICT", **member):
        mode, occurrence = getattr(otf2.MetricMode, mode), getattr(otf2.MetricOccurrence, occurrence)
        member = self.defined.metric_member(name, metric_mode=mode, unit=unit, value_type=otf2.Type.UINT64, **member)
        return self.defined.metric_class((member,), occurrence=occurrence)

    def parameter(self, name):
        return self.defined.parameter(name, parameter_type=otf2.ParameterType.INT64)

    def write(self, location, line):
        out = self.on(location)
        for event in line:
            if event.count is not None:
                out.metric(event.time, self.metric(COUNTER), [event.count])
            (out.enter if event.begins else out.leave)(event.time, self.region(event.name))
            if event.iteration is not None:
                out.parameter_int(event.time, self.parameter("iteration"), event.iteration)


@contextmanager
def otf2_archive(folder, ranks=1, **options):
    with otf2.writer.open(str(folder), timer_resolution=SECOND, **options) as writer:
        # Left alone, the writer dates the archive by the wall clock.
        writer._first_timestamp, writer._last_timestamp, writer._realtime_timestamp = 0, 0, START // SECOND
        yield Otf2Archive(writer, ranks)


def write_otf2(folder, trace):
    with otf2_archive(folder, len(_ranks(trace))) as archive:
        for (rank, thread), line in trace.items():
            archive.write(archive.location(rank, f"thread {thread}"), line)
    return [folder / "traces.otf2"]


class CaliFile:
    """A `.cali` stream being written. Attributes are defined as Caliper does it, before their first use."""

    NESTED, VALUE, SUMMED, HIDDEN, GLOBAL = 256, 1, 2049, 129, 512
    _TYPES = ("usr", "int", "uint", "string", "addr", "double")

    def __init__(self):
        self.lines, self._nodes, self._attributes = [], {}, {}

    def _node(self, attribute, data, parent):
        if (attribute, data, parent) not in self._nodes:
            node = self._nodes[attribute, data, parent] = 12 + len(self._nodes)
            text = "".join("\\" * (c in "\\,=") + c for c in str(data)).replace("\n", "\\n")
            self.lines.append(f"__rec=node,id={node},attr={attribute},data={text}" + f",parent={parent}" * bool(parent))
        return self._nodes[attribute, data, parent]

    def define(self, name, kind="string", properties=0, **described):
        """`described` takes `unit` and `alias`."""
        if name not in self._attributes:
            parent = self._TYPES.index(kind)
            for key, text in described.items():
                parent = self._node(self.define(f"attribute.{key}"), text, parent)
            self._attributes[name] = self._node(8, name, self._node(10, properties, parent))
        return self._attributes[name]

    def record(self, stack, values=None, kind="ctx"):
        node = None
        for name, text in stack:
            node = self._node(self.define(name, properties=self.NESTED * (name in ("region", "phase"))), text, node)
        fields = [f"__rec={kind}"] + [f"ref={node}"] * bool(node)
        if values:
            ids = (self.define(name, "int", self.VALUE) for name in values)
            fields += ["attr=" + "=".join(map(str, ids)), "data=" + "=".join(map(str, values.values()))]
        self.lines.append(",".join(fields))

    def save(self, path, described=None):
        self.record(({"cali.channel": "test"} | (described or {})).items(), kind="globals")
        path.write_text("\n".join(self.lines) + "\n")
        return path


def _add_cali_thread(file, rank, thread, line):
    stack, count = [], line[0].count
    for event in line:
        pairs = [("phase" if open_.name in PHASES else "region", open_.name) for open_ in stack]
        attribute = "phase" if event.name in PHASES else "region"
        file.define(attribute, properties=file.NESTED)
        values = {"mpi.rank": rank, "pthread.id": thread, "time.offset.ns": event.time}
        if event.count is not None:
            file.define(COUNTER, "uint", file.SUMMED)
            values[COUNTER], count = event.count - count, event.count
        if (iteration := _describe(stack)["iteration"]) is not None:
            values["iteration"] = iteration
        file.record([*pairs, (f"event.{'begin' if event.begins else 'end'}#{attribute}", event.name)], values)
        stack = [*stack, event] if event.begins else stack[:-1]


def write_cali(folder, trace):
    for rank in _ranks(trace):
        file = CaliFile()
        file.define("time.offset.ns", "uint", file.VALUE, unit="nsec")
        for (at, thread), line in trace.items():
            if at == rank:
                _add_cali_thread(file, rank, thread, line)
        file.save(folder / f"{rank}.cali", {"starttime.sec": START // SECOND, "hostname": node_of(rank)})
    return [folder / f"{rank}.cali" for rank in _ranks(trace)]


WRITERS = {"otf2": write_otf2, "caliper": write_cali, "json": write_json}


# Measuring, for well-nested traces whose stamps are whole ticks.


def _describe(stack):
    return {
        "region": stack[-1].name if stack else NONE,
        "path": "/".join(event.name for event in stack) or NONE,
        "phase": next((event.name for event in reversed(stack) if event.name in PHASES), NONE),
        "iteration": next((event.iteration for event in reversed(stack) if event.iteration is not None), None),
        "open": {event.name for event in stack},
    }


def state_after(line):
    stack = []
    for event in line:
        stack = [*stack, event] if event.begins else stack[:-1]
    return _describe(stack)


def state_at(line, time):
    return state_after([event for event in line if event.time <= time])


def extent(trace):
    return min(line[0].time for line in trace.values()), max(line[-1].time for line in trace.values())


def busy_ticks(trace, tick):
    """A row for each tick that a thread spends in a region."""
    for (rank, thread), line in trace.items():
        for time in range(*extent(trace), tick):
            if (state := state_at(line, time))["open"]:
                yield state | {"rank": rank, "thread": thread, "time": time, "value": tick / SECOND}


def calls(trace):
    """A row for each call, with its length."""
    for (rank, _), line in trace.items():
        stack = []
        for event in line:
            if event.begins:
                stack.append(event)
            else:
                yield _describe(stack) | {"rank": rank, "value": (event.time - stack.pop().time) / SECOND}


def counter_gains(trace):
    for (rank, _), line in trace.items():
        for index in range(1, len(line)):
            yield state_after(line[:index]) | {"rank": rank, "value": line[index].count - line[index - 1].count}


def energy_shares(trace, joules):
    """Divide each node's joules in each tick equally among its ranks, and a rank's among its threads in a region."""
    first, last = extent(trace)
    for (node, time), amount in joules.items():
        ranks = [rank for rank in _ranks(trace) if node_of(rank) == node]
        if not first <= time < last:
            yield dict.fromkeys(("rank", "region", "phase"), IDLE) | {"time": time, "value": amount, "open": set()}
            continue
        for rank in ranks:
            states = [state_at(line, time) for (at, _), line in trace.items() if at == rank]
            busy = [state for state in states if state["open"]] or [_describe([])]
            for state in busy:
                yield state | {"rank": rank, "time": time, "value": amount / len(ranks) / len(busy)}


def totals(rows, *keys):
    found = Counter()
    for row in rows:
        found[_alone(tuple(row[key] for key in keys))] += row["value"]
    return dict(found)


def inclusive_totals(rows):
    return totals(({"region": name, "value": row["value"]} for row in rows for name in row["open"]), "region")


def expected_in(case):
    return json.loads((case / "expected.json").read_text())
