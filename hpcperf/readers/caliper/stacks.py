"""What the attributes on a record's stack mean: its context, its event, and numbers such as its rank."""

import re
from typing import NamedTuple

import numpy as np

from hpcperf.kernels.caliper_lines import BEGIN, END, SET
from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.readers.caliper.records import Attribute, Records, Stack
from hpcperf.readers.part import Part

CALL_PATH = "source.function#callpath.address"
_EVENT = re.compile(r"event\.(begin|end|set)#(.*)", re.DOTALL)
_EVENTS = {"begin": BEGIN, "end": END, "set": SET}
#: These take many values, or describe a message, so they are columns and stay out of the context tree.
_NUMBERS = re.compile(r"mpi\.(rank|comm|comm\.size|coll\.\w+|msg\.\w+|call\.id)|pthread\.id")
_BOOKKEEPING = re.compile(
    r"cali\.(event|attribute)\..*|mpi\.comm\.\w+|event\..*|mpi\.world\.size|cali\.caliper\.version"
)
_HOSTS = ("hostname", "env.hostname", "sysinfo.hostname")


class Meanings(NamedTuple):
    context: Array
    event: Array  # BEGIN, END or SET of a region, else 0
    entered: Array  # the context that a begin or a set enters
    is_repeat: Array  # of another channel, whose time the region profile also holds


def is_iteration(attribute: Attribute) -> bool:
    return attribute.is_iteration or attribute.name == "iteration" or attribute.name.startswith("iteration#")


class Stacks:
    def __init__(self, part: Part, attributes: dict[str, Attribute]) -> None:
        self._part, self._attributes = part, attributes
        self._known: dict[Stack, tuple[tuple[int, int, int, int], dict[str, int]]] = {}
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
        context, event, entered, is_repeat = np.array(meanings, np.int32).T
        return Meanings(*(column[records.stack] for column in (context, event, entered, is_repeat == 1)))

    def _frame(self, name: str, value: str) -> Frame:
        # With no annotations at all, the sampled call stack is the path.
        is_path = name == CALL_PATH and not any(attribute.nested for attribute in self._attributes.values())
        if is_path or self._attributes.get(name, Attribute(name)).nested:
            return self._part.region(value, name, phase=name == "phase")
        return Frame(name, value, region=False, phase=name == "phase")

    def _interpret(self, stack: Stack) -> tuple[tuple[int, int, int, int], dict[str, int]]:
        frames, numbers, event, opened = [], {}, 0, None
        for name, value in stack:
            attribute = self._attributes.get(name, Attribute(name))
            if (match := _EVENT.fullmatch(name)) and (frame := self._frame(match[2], value)).region:
                event, opened = _EVENTS[match[1]], frame
            elif name == "mpi.comm.is_world":
                numbers[name] = int(value == "true")
            elif (_NUMBERS.fullmatch(name) or is_iteration(attribute)) and re.fullmatch(r"-?\d{1,18}", value):
                numbers[name] = int(value)
            elif name in _HOSTS:
                self.hosts.add(value)
            elif not (attribute.hidden or attribute.is_global or _BOOKKEEPING.fullmatch(name)):
                frames.append(self._frame(name, value))
        tree = self._part.tree
        context = tree.descend(
            ROOT, sorted(frames, key=lambda frame: (frame.region, "" if frame.region else frame.attribute))
        )
        entered = ROOT
        if opened and event != END:
            replaces = event == SET and tree.frames[context].attribute == opened.attribute
            entered = tree.child(tree.parents[context] if replaces else context, opened)
        return (context, event, entered, int(("spot.channel", "timeseries") in stack)), numbers
