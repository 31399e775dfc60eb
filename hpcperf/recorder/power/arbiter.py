"""Decides each device's level from what its clients need. It keeps no clock and touches nothing."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hpcperf.model.power import Plan
from hpcperf.recorder.power.devices import FULL, Device
from hpcperf.runtime.power import RESOURCES, UNDECLARED

#: A phase pays if it lasts this many switches.
_SWITCHES_TO_PAY = 20
#: What lies between two phases is often this short, and not worth going up for.
_INSTANT = 0.001
_VISITS_KEPT, _MOST_STATES = 3, 1024

#: The letters of the needs, and the phase.
State = tuple[str, str]


@dataclass(eq=False)
class Client:
    """A thread of a program."""

    runs_on: frozenset[int]
    may_touch: frozenset[int]
    state: State = (UNDECLARED, "")
    since: float = 0.0
    visits: dict[State, deque[float]] = field(default_factory=dict)
    #: For each device that it shares, the lowest level that it has agreed to.
    levels: dict[Device, int] = field(default_factory=dict)


class Arbiter:
    def __init__(
        self, devices: Sequence[Device], every_cpu: frozenset[int], min_phase: float, plan: Plan | None
    ) -> None:
        self._every_cpu, self._min_phase, self._plan = every_cpu, min_phase, plan
        self._sharers: dict[Device, list[Client]] = {device: [] for device in devices}
        self._blocked: set[Device] = set()
        self._changed: set[Device] = set()
        #: The clients whose levels are to be looked at again, and when.
        self._due: dict[Client, float] = {}

    def cpus_of(self, device: Device) -> frozenset[int]:
        return device.cpus or self._every_cpu

    def place(self, client: Client) -> None:
        """Take in a client that is new, or whose CPUs have changed."""
        levels = client.levels
        self.remove(client)
        shared = [device for device in self._sharers if device.cpus is None or device.cpus & client.runs_on]
        client.levels = {device: levels.get(device, FULL) for device in shared}
        for device in shared:
            self._sharers[device].append(client)
        self._changed.update(shared)
        self._due[client] = 0.0

    def remove(self, client: Client) -> None:
        for device in client.levels:
            self._sharers[device].remove(client)
        self._changed.update(client.levels)
        self._due.pop(client, None)
        client.levels = {}

    def tell(self, client: Client, state: State, now: float) -> None:
        if state == client.state:
            return
        if len(client.visits) >= _MOST_STATES:
            client.visits.clear()
        client.visits.setdefault(client.state, deque(maxlen=_VISITS_KEPT)).append(now - client.since)
        client.state, client.since = state, now
        self._due[client] = now

    def block(self, devices: set[Device]) -> None:
        """These are in use by processes that have declared nothing."""
        self._changed |= devices ^ self._blocked
        self._blocked = devices

    def next_due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def decide(self, now: float) -> dict[Device, int]:
        """The levels of the devices for which something has changed."""
        for client in [client for client, due in self._due.items() if due <= now]:
            self._review(client, now)
        changed, self._changed = self._changed, set()
        return {device: self._level(device) for device in sorted(changed, key=lambda device: device.name)}

    def out_of_reach(self, client: Client) -> Iterable[Device]:
        """The devices that a client has agreed to lower, and that are shared with CPUs which no client may touch."""
        return (device for device, level in client.levels.items() if level != FULL and not self._is_covered(device))

    def _is_covered(self, device: Device) -> bool:
        return self.cpus_of(device) <= frozenset().union(*(client.may_touch for client in self._sharers[device]))

    def _level(self, device: Device) -> int:
        level = max((client.levels[device] for client in self._sharers[device]), default=FULL)
        return level if level == FULL or (device not in self._blocked and self._is_covered(device)) else FULL

    def _wanted(self, state: State, device: Device) -> int:
        needs, phase = state
        need = needs[RESOURCES.index(device.resource)]
        if need == "-" and device.resource == "cpu" and self._plan:
            hertz = self._plan.phases.get(phase, self._plan.default)
            return (
                FULL
                if hertz is None or hertz / device.scale >= device.highest
                else device.at_least(hertz / device.scale)
            )
        return device.level_for(need)

    def _review(self, client: Client, now: float) -> None:
        """Go down once a state is known to pay, from its earlier visits or because it has lasted; go up at once."""
        del self._due[client]
        stated = self._plan.durations.get(client.state[1]) if self._plan else None
        visits = client.visits.get(client.state) or ([] if stated is None else [stated])
        for device, level in client.levels.items():
            wanted, wait = self._wanted(client.state, device), 0.0
            if wanted < level:
                payback = max(self._min_phase, _SWITCHES_TO_PAY * device.switch_time)
                wait = payback if min(visits, default=0.0) < payback else 0.0
            elif wanted > level and max(visits, default=math.inf) < _INSTANT:
                wait = _INSTANT
            if now < client.since + wait:
                self._due[client] = min(self._due.get(client, math.inf), client.since + wait)
            elif wanted != level:
                client.levels[device] = wanted
                self._changed.add(device)
