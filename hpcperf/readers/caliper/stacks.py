"""What the attributes on a record's stack mean: its context, its event, and numbers such as its rank."""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.caliper_lines import BEGIN, END, SET
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.readers.caliper.records import Attribute, Records, RecordSource, Stack
from hpcperf.readers.part import Part

CALL_PATH = "source.function#callpath.address"
_EVENT = re.compile(r"event\.(begin|end|set)#(.*)", re.DOTALL)
_EVENTS = {"begin": BEGIN, "end": END, "set": SET}
#: These take many values, or describe a message, so they are columns and stay out of the context tree.
_NUMBERS = re.compile(r"mpi\.(rank|comm|comm\.size|coll\.\w+|msg\.\w+|call\.id)|pthread\.id")
_BOOKKEEPING = re.compile(
    r"cali\.(event|attribute|snapshot)\..*|mpi\.comm\.\w+|event\..*|mpi\.world\.size|cali\.caliper\.version"
)
_HOSTS = ("hostname", "env.hostname", "sysinfo.hostname")


class Meanings(NamedTuple):
    context: Array
    event: Array  # BEGIN, END or SET of a region, else 0
    entered: Array  # the context that a begin or a set enters
    is_repeat: Array  # of another channel, whose time the region profile also holds
    ends_other: Array  # its inclusive time is that of an attribute that is no region, such as an iteration


def is_iteration(attribute: Attribute) -> bool:
    return attribute.is_iteration or attribute.name == "iteration" or attribute.name.startswith("iteration#")


class Stacks:
    def __init__(self, part: Part, source: RecordSource) -> None:
        self._part, self._source, self._attributes = part, source, source.attributes
        self._known: dict[Stack, tuple[tuple[int, ...], dict[str, int]]] = {}
        self.hosts: set[str] = set()

    def resolve(self, records: Records) -> Meanings:
        """The meaning of each record's stack. The numbers on it join `records.numbers`."""
        for stack in records.stacks:
            if stack not in self._known:
                self._known[stack] = self._interpret(stack)
        meanings, numbers = zip(*(self._known[stack] for stack in records.stacks), strict=True)
        found: Columns = {
            name: np.array([entry.get(name, MISSING) for entry in numbers])[records.stack]
            for name in dict.fromkeys(name for entry in numbers for name in entry)
        }
        records.numbers = found | records.numbers
        return Meanings(*np.array(meanings, np.int32).T.take(records.stack, axis=1))

    @cached_property
    def _is_annotated(self) -> bool:
        whole = self._source.reopened()
        return any(attribute.nested for _ in whole.batches() for attribute in whole.attributes.values())

    def _frame(self, name: str, value: str, is_version_1: bool) -> Frame:
        attribute = self._attributes.get(name, Attribute(name))
        # With no annotations at all, the sampled call stack is the path.
        is_path = name == CALL_PATH and not self._is_annotated
        # Caliper 1 does not flag the attributes that nest.
        is_marked = is_version_1 and attribute.type == "string" and f"event.end#{name}" in self._attributes
        if attribute.nested or is_path or is_marked:
            return self._part.region(value, name, phase=name == "phase")
        return Frame(name, value, region=False, phase=name == "phase")

    def _interpret(self, stack: Stack) -> tuple[tuple[int, ...], dict[str, int]]:
        frames, numbers, event, opened, ends_other = [], {}, 0, None, False
        is_version_1 = dict(stack).get("cali.caliper.version", "").startswith("1.")
        for name, value in stack:
            attribute = self._attributes.get(name, Attribute(name))
            if match := _EVENT.fullmatch(name):
                if (frame := self._frame(match[2], value, is_version_1)).region:
                    event, opened = _EVENTS[match[1]], frame
                else:
                    ends_other = True
            elif name == "mpi.comm.is_world":
                numbers[name] = int(value == "true")
            elif (_NUMBERS.fullmatch(name) or is_iteration(attribute)) and re.fullmatch(r"-?\d{1,18}", value):
                numbers[name] = int(value)
            elif name in _HOSTS:
                self.hosts.add(value)
            elif not (attribute.hidden or attribute.is_global or _BOOKKEEPING.fullmatch(name)):
                frames.append(self._frame(name, value, is_version_1))
        tree = self._part.tree
        frames.sort(key=lambda frame: (frame.region, "" if frame.region else frame.attribute))
        context = tree.descend(ROOT, frames)
        entered = ROOT
        if opened and event != END:
            replaces = event == SET and tree.frames[context].attribute == opened.attribute
            entered = tree.child(tree.parents[context] if replaces else context, opened)
        return (context, event, entered, ("spot.channel", "timeseries") in stack, ends_other), numbers
