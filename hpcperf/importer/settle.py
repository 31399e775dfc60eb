"""What can be decided only once every part of an import is read: ranks, nodes, clocks and kinds."""

from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from hpcperf.importer.ranks import assign_ranks
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.metrics import Kind
from hpcperf.model.notes import Note
from hpcperf.model.shapes import SeriesInfo
from hpcperf.model.times import SECOND, Clock, format_stamp, parse_stamp
from hpcperf.readers.options import Options
from hpcperf.store.manifest import Manifest, PartInfo
from hpcperf.store.runs import Run


def join_run(manifest: Manifest, existing: Run | None) -> None:
    """Put what another tool recorded on the ranks, and where possible on the clock, of the run's traces."""
    assign_ranks(manifest, existing)
    if "start" not in manifest.options:
        _follow_monotonic_clock(manifest, [part.info for part in existing.parts] if existing else [])


def _follow_monotonic_clock(manifest: Manifest, earlier: list[PartInfo]) -> None:
    """A run that states when its node's monotonic clock read zero can place samples that have that clock's stamps."""
    anchored = [part for part in earlier + manifest.parts if part.metadata.get("monotonic_origin", "").isdecimal()]
    if not anchored:
        return
    origin, (start, end) = int(anchored[0].metadata["monotonic_origin"]), _extent(anchored)
    for source in range(len(manifest.sources)):
        parts = [part for part in manifest.parts if part.source == source]
        first, last = _extent(parts)
        are_samples = all(p.clock == Clock.RELATIVE and set(p.tables) <= {"samples", "contexts"} for p in parts)
        if parts and are_samples and first + origin < end and last + origin > start:
            for part in parts:
                part.clock, part.shift = Clock.UTC, origin
            text = "The samples' stamps were taken to be the node's monotonic clock, as with `perf record -k mono`"
            parts[0].notes.append(Note("assumed", text))


def assign_node(manifest: Manifest, node: str) -> None:
    """`--node` names the node of whatever names none, and renames that of an import that names just one."""
    placed = [entry for part in manifest.parts for entry in part.placed]
    named = {entry.node for entry in placed} - {""}
    if len(named) > 1 and all(entry.node for entry in placed):
        raise HpcperfError(f"--node is for sources that name no node, and these name {listing(sorted(named))}.")
    for entry in placed:
        if not entry.node or len(named) == 1:
            entry.node = node


def anchor_clocks(manifest: Manifest, options: Options, existing: Run | None) -> None:
    """Put relative clocks on the wall clock with `--start`. The sources of one run move together."""
    start = parse_stamp(options.start or "", options.zone)
    groups: dict[int, list[PartInfo]] = {}
    for part in manifest.parts:
        if part.clock == Clock.ORDER and not any(other.clock == Clock.RELATIVE for other in manifest.parts):
            raise HpcperfError(
                f"{manifest.sources[part.source].name}: --start needs stamps of a known unit. "
                "Give it with --column 'NAME=time[s]' (or start[s] and end[s])."
            )
        if part.clock == Clock.RELATIVE:
            groups.setdefault(-1 if manifest.run else part.source, []).append(part)
    # A text log whose stamps have no year takes it from --start.
    if not groups and not any("logs" in part.tables for part in manifest.parts):
        manifest.parts[0].notes.append(Note("assumed", "--start was not used: the sources have a wall clock"))
    for parts in groups.values():
        first, last = _extent([part for part in parts if part.is_trace] or parts)
        # A clock that reads far more than the recording lasts began at boot, not with the recording.
        from_first = first > max(last - first, 60 * SECOND)
        earlier = (
            part.info.shift
            for part in (existing.parts if existing else ())
            if part.segment.manifest.options.get("start") == options.start
        )
        shift = next(filter(None, earlier), start - first * from_first)
        for part in parts:
            part.clock, part.shift = Clock.UTC, shift
        anchored = "first stamp" if shift == start - first else f"time {(start - shift) / SECOND:g} s"
        parts[0].notes.append(Note("assumed", f"--start put the source's {anchored} at {format_stamp(start)}"))


def _extent(parts: Iterable[PartInfo]) -> tuple[int, int]:
    # A profile that has no timeline has the time 0 in every row.
    tables = ((shape, table.blocks) for part in parts for shape, table in part.tables.items())
    blocks = [index for shape, index in tables if index.first and (shape != "profiles" or index.last[-1])]
    return min((min(b.first) for b in blocks), default=0), max((max(b.last) for b in blocks), default=0)


def settle_metrics(manifest: Manifest) -> None:
    """Give each metric its scope, and its other kind if it was presumed a running total and keeps falling."""
    rises: Counter[tuple[int, str]] = Counter()
    falls: Counter[tuple[int, str]] = Counter()
    for part in manifest.parts:
        for series in part.series:
            rises[part.source, series.metric.name] += series.rises
            falls[part.source, series.metric.name] += series.falls
    for part in manifest.parts:
        notes = {}
        for series in part.series:
            metric, key = series.metric, (part.source, series.metric.name)
            kind = metric.kind
            if metric.otherwise:
                kind = metric.otherwise if falls[key] >= 2 and 4 * falls[key] > rises[key] else kind
                if kind != metric.kind or metric.otherwise == Kind.DELTA:
                    notes[metric.name] = Note("assumed", _presumption(metric.name, kind), metric=metric.name)
            series.metric = structs.replace(metric, kind=kind, otherwise=None, scope=_scope(part, series))
        part.notes += notes.values()
        for table in part.tables.values():
            for column in table.columns.values():
                column.metric = column.metric and structs.replace(column.metric, scope="thread", otherwise=None)


def _presumption(name: str, kind: Kind) -> str:
    reading = {
        Kind.COUNTER: "was read as a running total",
        Kind.DELTA: "falls too often for a running total, so it was read as the amount since the stamp before",
    }.get(kind, "falls too often for the running total that it claims to be, so it was read as instant readings")
    return f"{name} {reading}; --column 'SOURCE=NAME:KIND' sets another kind"


def _scope(part: PartInfo, series: SeriesInfo) -> str:
    if series.location is not None:
        return "thread" if part.locations[series.location].thread else "rank"
    return "device" if "device" in series.labels else "node" if series.node or part.is_trace else "system"
