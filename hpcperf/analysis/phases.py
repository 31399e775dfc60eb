"""Detects the phases of a program that marks none, from its nodes' power and counters. See docs/phases.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hpcperf.analysis.phase_changes import SHORTEST
from hpcperf.analysis.phase_kinds import sort_into_kinds
from hpcperf.analysis.phase_repeats import Loop, find_loop
from hpcperf.analysis.phase_segments import FEWEST_READINGS, NodeSearch, Segments, search_node
from hpcperf.analysis.phase_subject import Channel, Subject, choose_channels
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import format_duration
from hpcperf.parallel import run_all
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Literal, Name, Test
from hpcperf.store.catalog import Catalog

#: The most bins times metrics of one node, which its task holds in memory several times over.
MOST_VALUES = 20_000_000
MOST_KINDS = 100
_PICTURED_NODES = 3


@dataclass(frozen=True)
class NodePhases:
    segments: Segments
    kinds: Array
    loop: Loop | None

    @property
    def iterations(self) -> Array:
        """The iteration of each segment."""
        return self.loop.numbers(len(self.kinds)) if self.loop else np.full(len(self.kinds), MISSING)


@dataclass(frozen=True)
class Detection:
    subject: Subject
    channels: list[Channel]
    searched: list[Segments]
    #: Empty if no node has a change.
    nodes: list[NodePhases]
    notes: list[str]


def phase_name(kind: int) -> str:
    return f"detected-{kind + 1}"


def detect(
    catalog: Catalog, subject: Subject, metrics: Sequence[str], meter: str | None, step: int | None,
    least_change: float, most_kinds: int,
) -> Detection:  # fmt: skip
    """`least_change` is a fraction of each metric's mean."""
    if not 0 < least_change < np.inf:
        raise HpcperfError("--min-change must be above 0, such as 2%.")
    if not 2 <= most_kinds <= MOST_KINDS:
        raise HpcperfError(f"--kinds is the most kinds of phase, from 2 to {MOST_KINDS}.")
    in_run = Test("=", Name("run"), (Literal(subject.run.name),)) if subject.run else None
    scope = Scope(catalog, in_run, meter=meter)
    channels = choose_channels(scope, subject, metrics)
    windows = _windows(subject, channels)
    step = _step(channels, windows, step)
    searches = [
        NodeSearch(
            node, [(channel.signals.get(node, []), channel.adds_up) for channel in channels], *window, step,
            least_change, len(windows) * len(channels), setting("gap-steps"), index < _PICTURED_NODES,
        )
        for index, (node, window) in enumerate(windows.items())
    ]  # fmt: skip
    searched = run_all("phases", [partial(search_node, search) for search in searches])
    if all(node.problem == "few" for node in searched):
        raise HpcperfError(
            f"Too little data: there are at most {max(node.readings for node in searched)} readings on a node "
            f"for {subject.title}, at a step of {format_duration(step)}, and phases need {FEWEST_READINGS}."
        )
    nodes = []
    if any(node.changes for node in searched):
        found = [node for node in searched if len(node.starts)]
        for node, kinds in zip(found, sort_into_kinds(found, least_change, most_kinds), strict=True):
            nodes.append(NodePhases(node, kinds, find_loop(kinds, node.starts, node.ends)))
    notes = scope.final_notes(
        _headline(subject, channels, searched, step, least_change),
        *_shortfalls(subject, channels, searched, windows),
        *_neighbours(catalog, subject),
    )
    return Detection(subject, channels, searched, nodes, notes)


def _windows(subject: Subject, channels: list[Channel]) -> dict[str, tuple[int, int]]:
    windows = {}
    for node in subject.nodes:
        if extents := [signal.extent for channel in channels for signal in channel.signals.get(node, ())]:
            windows[node] = subject.window or (min(start for start, _ in extents), max(end for _, end in extents))
    return windows


def _step(channels: list[Channel], windows: dict[str, tuple[int, int]], wanted: int | None) -> int:
    slowest = max(channels, key=lambda channel: channel.step)
    longest = max((end - start for start, end in windows.values()), default=0)
    if not slowest.step or not longest:
        raise HpcperfError(f"Too little data: phases need {FEWEST_READINGS} readings over time.")
    if wanted is not None and wanted < 0.99 * slowest.step:
        raise HpcperfError(
            f"--step {format_duration(wanted)} is shorter than the step of {slowest.name}, "
            f"{format_duration(slowest.step)}. Give that or more."
        )
    step = wanted or slowest.step
    if (values := longest // step * len(channels)) > MOST_VALUES:
        raise HpcperfError(
            f"At a step of {format_duration(step)} a node has {values:,} values, and the limit is {MOST_VALUES:,}. "
            "Give a longer --step or fewer metrics, or name one job or run."
        )
    return step


def _headline(subject: Subject, channels: list[Channel], searched: list[Segments], step: int, least: float) -> str:
    metrics = listing(channel.name for channel in channels)
    if any(node.changes for node in searched):
        return (
            f"The phases of {subject.title} are detected, not measured: from changes in {metrics}, at a step of "
            f"{format_duration(step)}. One of fewer than {SHORTEST} steps is not seen."
        )
    if all(node.problem for node in searched):
        return f"No phases were found in {subject.title}: the readings of {metrics} are constant."
    return (
        f"No phases were found in {subject.title}: at a step of {format_duration(step)}, no change in {metrics} stands "
        f"out from noise and drift and is at least {100 * least:g} % of the mean."
    )


def _shortfalls(
    subject: Subject, channels: list[Channel], searched: list[Segments], windows: dict[str, tuple[int, int]]
) -> list[str]:
    notes = []
    found = [node for node in searched if len(node.starts)]
    lacking = [node for node in subject.nodes if node not in windows]
    if lacking := lacking + [node.node for node in searched if node.problem == "few"]:
        notes.append(f"Left out, with fewer than {FEWEST_READINGS} readings: {listing(lacking)}.")
    for index, channel in enumerate(channels):
        if without := [node.node for node in found if np.isnan(node.levels[:, index]).all()]:
            notes.append(f"{channel.name} has too few readings on {listing(without)}, and was not used there.")
    if (hold := max(node.hold for node in searched)) > 1:
        notes.append(f"A sensor repeats each value for up to {hold} steps, so only one reading of each was used.")
    unsteady = sum(node.unsteady for node in searched) / sum(node.readings for node in searched)
    if unsteady > 0.1:
        notes.append(
            f"{100 * unsteady:.0f} % of the readings are spikes or transitions. The program may "
            "change faster than they are taken; a longer --step averages over that."
        )
    covered = sum(int(np.sum(node.ends - node.starts)) for node in found)
    if found and (fraction := covered / sum(end - start for start, end in windows.values())) < 0.9999:
        notes.append(f"{100 * (1 - fraction):.3g} % of the time lies in gaps in the readings, and is in no phase.")
    return notes


def _neighbours(catalog: Catalog, subject: Subject) -> list[str]:
    if not catalog.jobs.parts or subject.timebase != "UTC" or not subject.window:
        return []
    own = subject.run.jobs if subject.run else [subject.job]
    held = catalog.allocations.on(subject.nodes).between(*subject.window)
    others = [catalog.jobs.text("job", job) for job in held.job.tolist() if job not in own]
    return [f"Other jobs shared these nodes ({listing(others)}), so some changes may be theirs."] if others else []
