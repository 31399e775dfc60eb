"""Ranks for processes that state none. What two tools recorded of one process belongs to one rank."""

import itertools
from collections import defaultdict

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.notes import Note
from hpcperf.model.shapes import Location, natural_order
from hpcperf.store.manifest import Manifest, PartInfo
from hpcperf.store.runs import Run

#: Readers give these to a process whose id the file does not hold.
_NO_IDS = ("", "0", "?")
Place = tuple[PartInfo, Location]
#: A source's index, and a process in it.
Process = tuple[int, str]


def assign_ranks(manifest: Manifest, existing: Run | None) -> None:
    """Traces are numbered first. Samples and profiles then join them where ids allow, and are otherwise numbered on."""
    earlier = [part.info for part in existing.parts] if existing else []
    _prefer_traces_of_processes(manifest.parts, earlier)
    parts = earlier + manifest.parts
    taken = {place.rank for part in parts for place in part.locations if place.rank is not None}
    taken |= {place.rank for place in (existing.locations if existing else []) if place.rank is not None}
    untraced = _Ids([place for part in earlier if "states" not in part.tables for place in part.locations])
    for _, place in _unranked(manifest, with_states=True):
        place.rank = untraced.rank_of_process(place)
    _number(manifest, _unranked(manifest, with_states=True), taken)
    traced = _Ids([place for part in parts if "states" in part.tables for place in part.locations])
    observed = _unranked(manifest, with_states=False)
    joined = _join(manifest, observed, traced)
    rest = _unranked(manifest, with_states=False)
    _number(manifest, [(part, place) for part, place in rest if "contexts" in part.tables or joined], taken)
    for part, place in _unranked(manifest, with_states=False):
        if len(taken) > 1:
            raise HpcperfError(
                f"{manifest.sources[part.source].name}: it does not say which rank its rows are of, and the run has "
                f"{len(taken)}. Add a rank column, or name it with --column 'NAME=rank'."
            )
        place.rank = next(iter(taken), 0)
    _find_main_threads(observed, traced)


def _unranked(manifest: Manifest, with_states: bool) -> list[Place]:
    parts = (part for part in manifest.parts if ("states" in part.tables) == with_states)
    return [(part, place) for part in parts for place in part.locations if place.rank is None and place.process]


def _processes(places: list[Place]) -> list[Process]:
    processes = {(part.source, place.process) for part, place in places}
    return sorted(processes, key=lambda process: (process[0], natural_order(process[1])))


def _is_whole_node(place: Location) -> bool:
    return bool(place.node) and place.process == f"node {place.node}"


def _prefer_traces_of_processes(parts: list[PartInfo], earlier: list[PartInfo]) -> None:
    """The region that a monitor saw a whole node in repeats the time that traces of the node's processes hold."""
    places = [place for part in parts + earlier if "states" in part.tables for place in part.locations]
    in_detail = {place.node for place in places if not _is_whole_node(place)}
    for part in parts + earlier:
        if "states" in part.tables and all(_is_whole_node(p) and p.node in in_detail for p in part.locations):
            if any(part is other for other in earlier):
                raise HpcperfError(
                    f"The run already holds the regions of node {part.locations[0].node} as a whole, and this trace "
                    "would count their time again. Import all the run's files together, with --replace."
                )
            part.tables = {shape: table for shape, table in part.tables.items() if shape == "series"}
            part.locations, part.frames = [], []
            part.notes.append(Note("skipped", "Regions sampled for a whole node gave way to its processes' traces"))


def _number(manifest: Manifest, places: list[Place], taken: set[int]) -> None:
    """Give each process the lowest free rank, in the order of file names and process ids."""
    owners: dict[object, Process] = {}
    owner_of = {}
    for part, place in sorted(places, key=lambda entry: (entry[0].source, natural_order(entry[1].process))):
        process = part.source, place.process
        owner_of[process] = owners.setdefault(place.node if _is_whole_node(place) else process, process)
    ranks = dict(zip(owners.values(), (rank for rank in itertools.count() if rank not in taken), strict=False))
    if ranks and len(ranks) + len(taken) > 1:
        names = (f"rank {rank} is {manifest.sources[source].name}" for (source, _), rank in ranks.items())
        text = "Processes that state no rank were numbered in the order of their files and process ids"
        places[0][0].notes.append(Note("assumed", text, len(ranks), listing(names, 3)))
    for part, place in places:
        place.rank = ranks[owner_of[part.source, place.process]]
    taken.update(ranks.values())


class _Ids:
    """Locations that have ranks, by the ids that the operating system gave them."""

    def __init__(self, places: list[Location]) -> None:
        self.places = [place for place in places if place.rank is not None and place.kind == "thread"]
        self._by_process: dict[str, list[Location]] = defaultdict(list)
        self._by_thread: dict[str, list[Location]] = defaultdict(list)
        self._first_on_node: dict[str, int | None] = {}
        for place in sorted(self.places, key=lambda place: place.rank or 0):
            self._first_on_node.setdefault(place.node, place.rank)
            if place.process not in _NO_IDS:
                self._by_process[_pid(place)].append(place)
                for thread in {place.thread, _pid(place)} - set(_NO_IDS):
                    self._by_thread[thread].append(place)

    def rank_of_process(self, place: Location) -> int | None:
        if _is_whole_node(place):
            return self._first_on_node.get(place.node)
        return _only_rank(place, self._by_process.get(_pid(place), []))

    def rank_of(self, place: Location) -> int | None:
        if place.process == "?":
            return _only_rank(place, self._by_thread.get(place.thread, []))
        return self.rank_of_process(place)

    def is_main_thread(self, place: Location) -> bool:
        return any(other.rank == place.rank for other in self._by_process.get(place.thread, []))


def _pid(place: Location) -> str:
    return place.process.removeprefix(f"{place.node}:")


def _only_rank(place: Location, others: list[Location]) -> int | None:
    nodes = {place.node.partition(".")[0], ""}
    ranks = {other.rank for other in others if not place.node or other.node.partition(".")[0] in nodes}
    return ranks.pop() if len(ranks) == 1 else None


def _join(manifest: Manifest, observed: list[Place], traced: _Ids) -> bool:
    """Give samples and profiles the ranks of their processes' traces. Gives whether any has one."""
    for _, place in observed:
        place.rank = traced.rank_of(place)
    if any(place.rank is not None for _, place in observed):
        return True
    sampled = [(part, place) for part, place in observed if "samples" in part.tables]
    processes, ranks = _processes(sampled), sorted({place.rank or 0 for place in traced.places})
    if not sampled or not len(processes) == len({source for source, _ in processes}) == len(ranks):
        return False
    rank_of = dict(zip(processes, ranks, strict=True))
    for part, place in sampled:
        place.rank = rank_of[part.source, place.process]
    if len(ranks) > 1:
        names = (f"rank {rank} is {manifest.sources[source].name}" for (source, _), rank in rank_of.items())
        text = "Samples that state no rank were given the trace's ranks in the order of their files"
        sampled[0][0].notes.append(Note("assumed", text, len(ranks), listing(names, 3)))
    return True


def _find_main_threads(observed: list[Place], traced: _Ids) -> None:
    """A sampler names a thread by its system id, which a trace may not. A process's first thread has the lowest."""
    known = {(place.rank, place.thread) for place in traced.places}
    traced_ranks = {place.rank for place in traced.places}
    with_ids = {place.rank for place in traced.places if place.process not in _NO_IDS}
    lowest: dict[int | None, str] = {}
    for _, place in sorted(observed, key=lambda entry: natural_order(entry[1].thread)):
        if place.process == "?" and place.thread not in _NO_IDS and place.rank not in with_ids:
            lowest.setdefault(place.rank, place.thread)
    for _, place in observed:
        is_main = place.thread in (_pid(place), lowest.get(place.rank)) or traced.is_main_thread(place)
        if is_main and place.rank in traced_ranks and (place.rank, place.thread) not in known:
            place.thread = ""
