"""A snapshot of a store: its live sources, and the runs, series and jobs that they make up with the site file."""

from functools import cached_property
from pathlib import Path

from msgspec import structs

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.hostlists import expand_hosts
from hpcperf.model.shapes import natural_order
from hpcperf.model.site import TOPOLOGY_KEYS, Site, is_glob, names_host
from hpcperf.store import links
from hpcperf.store.allocations import Allocations
from hpcperf.store.corrections import alignments_in_force, corrected_parts
from hpcperf.store.logs import Logs
from hpcperf.store.losses import whole_segments
from hpcperf.store.manifest import Alignment, PartInfo, SourceInfo
from hpcperf.store.merges import live_parts, without_stale_merges
from hpcperf.store.nodes import NodeNames
from hpcperf.store.records import Records
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.segments import Segment, is_store, removed_sources
from hpcperf.store.series import Series, join_series


class Catalog:
    def __init__(self, root: Path, segments: list[Segment], alignments: dict[str, Alignment] | None = None) -> None:
        """`alignments`, by run, stand in for the stored ones."""
        removed = removed_sources(segments)
        segments = without_stale_merges(segments, removed)
        self.root, self.segments = root, segments
        #: The sources that no later segment has superseded, oldest first, with their segment and index in it.
        self.sources: list[tuple[Segment, int, SourceInfo]] = [
            (segment, index, source)
            for segment in segments
            for index, source in enumerate(segment.manifest.sources)
            if (segment.name, index) not in removed
        ]
        self.site = next((s.manifest.site for s in reversed(segments) if s.manifest.site is not None), Site())
        live = list(live_parts(root, segments, removed))
        self.nodes = NodeNames(place.node for _, part in live for place in part.placed)
        #: The live parts as they are on disk, before other spellings, the site file and corrections act on them.
        self.stored = [StoredPart(segment, part) for segment, part in live]
        self._imported = [StoredPart(segment, self._described(self.nodes.respell(part))) for segment, part in live]
        self.alignments = alignments_in_force(segments, removed) if alignments is None else alignments
        self._places: dict[str, dict[str, str]] = {}

    @classmethod
    def open(cls, root: Path, may_be_new: bool = False) -> "Catalog":
        if is_store(root):
            return cls(root.absolute(), whole_segments(root.absolute()))
        if may_be_new:
            return cls(root.absolute(), [])
        problem = "is not an hpcperf store" if root.exists() else "does not exist"
        raise HpcperfError(f"{root} {problem}. Make a store with: hpcperf ingest STORE PATH...")

    def with_alignments(self, alignments: dict[str, Alignment]) -> "Catalog":
        """A view of the same data under other corrections of its clocks. Nothing is stored."""
        return self if alignments == self.alignments else Catalog(self.root, self.segments, alignments)

    def unmerged(self) -> "Catalog":
        """The same data, read from the imports themselves."""
        is_merged = any(segment.merge for segment in self.segments)
        return Catalog(self.root, [segment.whole for segment in self.segments], self.alignments) if is_merged else self

    def _described(self, part: PartInfo) -> PartInfo:
        if not self.site.sensors:
            return part
        series = [structs.replace(one, metric=self.site.sensor_for(one).applied_to(one.metric)) for one in part.series]
        return structs.replace(part, series=series)

    @cached_property
    def jobs(self) -> Records:
        return Records(self._imported, "jobs")

    @cached_property
    def steps(self) -> Records:
        return Records(self._imported, "steps")

    @cached_property
    def logs(self) -> Logs:
        return Logs(self._imported, self.nodes, lambda: self.allocations.nodes if self.jobs.parts else [])

    @cached_property
    def allocations(self) -> Allocations:
        return Allocations(self.jobs, self.nodes)

    @cached_property
    def _linked(self) -> tuple[list[StoredPart], dict[str, Run]]:
        by_run: dict[str, list[StoredPart]] = {}
        corrected = corrected_parts(self._imported, self.alignments)
        for part in corrected:
            manifest, is_log = part.segment.manifest, set(part.info.tables) <= {"jobs", "steps", "logs"}
            if (name := part.run) and (part.info.is_trace or not (is_log or manifest.is_beside_run(part.info.source))):
                by_run.setdefault(name, []).append(part)
        runs: dict[str, Run] = {}
        placed: dict[StoredPart, StoredPart] = {}
        for name in sorted(by_run, key=natural_order):
            run = Run(name, by_run[name], self.site)
            candidates = links.candidate_jobs(run, self.jobs, self.allocations) if self.jobs.parts else []
            if len(candidates) == 1:
                parts = links.placed_by_job(run, by_run[name], candidates[0], self.allocations)
                placed |= dict(zip(by_run[name], parts, strict=True))
                run = Run(name, parts, self.site)
                run.metadata |= links.inherited_keys(self.jobs, candidates[0])
            run.jobs, runs[name] = candidates, run
        return [placed.get(part, part) for part in corrected], runs

    @property
    def parts(self) -> list[StoredPart]:
        return self._linked[0]

    @property
    def runs(self) -> dict[str, Run]:
        return self._linked[1]

    @cached_property
    def series(self) -> list[Series]:
        joined = join_series(self.parts, self.runs)
        for series in joined if self.site.nodes or self.site.sensors else ():
            series.sensor = self.site.sensor_for(series.tracks[-1].info)
            cover = series.sensor.covers or self._implied_cover(series)
            series.covers = self._covered(cover) if cover else None
            places = [self.place_of(node) for node in (series.covers if cover else [str(series.keys()["node"])]) or ()]
            series.place = {
                k: v for k, v in (places[0] if places else {}).items() if all(p.get(k) == v for p in places)
            }
        return joined

    def place_of(self, node: str) -> dict[str, str]:
        if node not in self._places:
            self._places[node] = self.site.place_of(node)
        return self._places[node]

    def _implied_cover(self, series: Series) -> str | None:
        for key in TOPOLOGY_KEYS:
            name = series.node or series.labels.get(key, "")
            if name in self._place_names[key] and not self.place_of(series.node):
                return f"{key}:{name}"
        return None

    @cached_property
    def _place_names(self) -> dict[str, set[str]]:
        return {key: self.site.places(key) for key in TOPOLOGY_KEYS}

    @cached_property
    def machine_nodes(self) -> list[str]:
        """Every compute node that the site file, a job, a run or a series names."""
        listed = [host for entry in self.site.nodes if not is_glob(entry.hosts) for host in expand_hosts(entry.hosts)]
        listed += self.allocations.nodes if self.jobs.parts else []
        not_nodes = {name for names in self._place_names.values() for name in names}
        not_nodes |= {
            one.node for part in self._imported for one in part.info.series if self.site.sensor_for(one).covers
        }
        known = [node for node in self.nodes.all() if node not in not_nodes]
        spelling = NodeNames([*known, *listed])
        return sorted({spelling.canonical(node) for node in (*known, *listed)}, key=natural_order)

    def _covered(self, cover: str) -> tuple[str, ...]:
        level, _, name = cover.partition(":")
        if level == "nodes":
            listed = [] if is_glob(name) else [self.nodes.canonical(host) for host in expand_hosts(name)]
            known = [node for node in self.machine_nodes if names_host(name, node)]
            return tuple(dict.fromkeys(map(NodeNames([*known, *listed]).canonical, [*known, *listed])))
        return tuple(node for node in self.machine_nodes if level == "site" or self.place_of(node).get(level) == name)

    @cached_property
    def metadata_only_keys(self) -> set[str]:
        labels = {key for part in self.parts for series in part.info.series for key in series.labels}
        keys = {key for run in self.runs.values() for key in run.metadata}
        return keys - labels - {"sensor", "metric", *self.jobs.names, *TOPOLOGY_KEYS}

    @cached_property
    def zone(self) -> str:
        """The zone of stamps in questions: the site's, or else the one given with --tz if all imports agree."""
        zones = {segment.manifest.options.get("tz") for segment, _, _ in self.sources} - {None}
        return self.site.timezone or (str(zones.pop()) if len(zones) == 1 else "UTC")

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise HpcperfError(f"There is no run {name!r}. {nearest(name, self.runs)}")
        return self.runs[name]
