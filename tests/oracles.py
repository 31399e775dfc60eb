"""Traces as plain lists of events, and the slow, obvious way to measure them.

A trace maps (rank, thread) to its events in order. Times are nanoseconds from START.
"""

import json
from collections import Counter
from typing import NamedTuple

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


def ranks_of(trace):
    return sorted({rank for rank, _ in trace})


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


# Measuring, for well-nested traces whose stamps are whole ticks.


def describe(stack):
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
    return describe(stack)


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
                yield describe(stack) | {"rank": rank, "value": (event.time - stack.pop().time) / SECOND}


def counter_gains(trace):
    for (rank, _), line in trace.items():
        for index in range(1, len(line)):
            yield state_after(line[:index]) | {"rank": rank, "value": line[index].count - line[index - 1].count}


def energy_shares(trace, joules):
    """Divide each node's joules in each tick equally among its ranks, and a rank's among its threads in a region."""
    first, last = extent(trace)
    for (node, time), amount in joules.items():
        ranks = [rank for rank in ranks_of(trace) if node_of(rank) == node]
        if not first <= time < last:
            yield dict.fromkeys(("rank", "region", "phase"), IDLE) | {"time": time, "value": amount, "open": set()}
            continue
        for rank in ranks:
            states = [state_at(line, time) for (at, _), line in trace.items() if at == rank]
            busy = [state for state in states if state["open"]] or [describe([])]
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
