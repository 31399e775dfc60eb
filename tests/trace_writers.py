"""The traces of `oracles`, written in each format. Each writer gives the paths to import."""

import json
from contextlib import contextmanager

import otf2
from oracles import COUNTER, PHASES, SECOND, START, describe, node_of, ranks_of


def _microseconds(nanoseconds):
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def _json_event(event, thread):
    fields = {"ph": "EB"[event.begins], "name": event.name, "pid": 0, "tid": thread, "ts": _microseconds(event.time)}
    args = {} if event.iteration is None else {"iteration": event.iteration}
    return fields | {"cat": "phase" if event.name in PHASES else "call", "args": args}


def write_json(folder, trace):
    for rank in ranks_of(trace):
        found = [_json_event(event, thread) for (at, thread), line in trace.items() if at == rank for event in line]
        header = {"distributedInfo": {"rank": rank}, "host_name": node_of(rank), "baseTimeNanoseconds": START}
        (folder / f"{rank}.json").write_text(json.dumps({"traceEvents": found} | header))
    return [folder / f"{rank}.json" for rank in ranks_of(trace)]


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
    with otf2_archive(folder, len(ranks_of(trace))) as archive:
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
        if (iteration := describe(stack)["iteration"]) is not None:
            values["iteration"] = iteration
        file.record([*pairs, (f"event.{'begin' if event.begins else 'end'}#{attribute}", event.name)], values)
        stack = [*stack, event] if event.begins else stack[:-1]


def write_cali(folder, trace):
    for rank in ranks_of(trace):
        file = CaliFile()
        file.define("time.offset.ns", "uint", file.VALUE, unit="nsec")
        for (at, thread), line in trace.items():
            if at == rank:
                _add_cali_thread(file, rank, thread, line)
        file.save(folder / f"{rank}.cali", {"starttime.sec": START // SECOND, "hostname": node_of(rank)})
    return [folder / f"{rank}.cali" for rank in ranks_of(trace)]


WRITERS = {"otf2": write_otf2, "caliper": write_cali, "json": write_json}
