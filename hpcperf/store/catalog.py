"""A snapshot of a store: its live sources, runs and series."""

from functools import cached_property
from pathlib import Path

from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.model.shapes import natural_order
from hpcperf.store.manifest import SourceInfo
from hpcperf.store.nodes import NodeNames
from hpcperf.store.runs import Run, StoredPart
from hpcperf.store.segments import Segment, is_store, read_segments
from hpcperf.store.series import Series, join_series


class Catalog:
    def __init__(self, root: Path, segments: list[Segment]) -> None:
        self.root, self.segments = root, segments
        removed = {entry for segment in segments for entry in segment.manifest.removes}
        #: The sources that no later segment has superseded, oldest first, with their segment and index in it.
        self.sources: list[tuple[Segment, int, SourceInfo]] = [
            (segment, index, source)
            for segment in segments
            for index, source in enumerate(segment.manifest.sources)
            if (segment.name, index) not in removed
        ]
        live = [(s, part) for s in segments for part in s.manifest.parts if (s.name, part.source) not in removed]
        self.nodes = NodeNames(place.node for _, part in live for place in (*part.locations, *part.series))
        self.parts = [StoredPart(segment, self.nodes.respell(part)) for segment, part in live]

    @classmethod
    def open(cls, root: Path, may_be_new: bool = False) -> "Catalog":
        if is_store(root):
            return cls(root.absolute(), read_segments(root.absolute()))
        if may_be_new:
            return cls(root.absolute(), [])
        problem = "is not an hpcperf store" if root.exists() else "does not exist"
        raise HpcperfError(f"{root} {problem}. Make a store with: hpcperf ingest STORE PATH...")

    @cached_property
    def runs(self) -> dict[str, Run]:
        parts: dict[str, list[StoredPart]] = {}
        for part in self.parts:
            if name := part.segment.manifest.run:
                parts.setdefault(name, []).append(part)
        return {name: Run(name, parts[name]) for name in sorted(parts, key=natural_order)}

    @cached_property
    def series(self) -> list[Series]:
        return join_series(self.parts, self.runs)

    @cached_property
    def metadata_only_keys(self) -> set[str]:
        labels = {key for part in self.parts for series in part.info.series for key in series.labels}
        return {key for run in self.runs.values() for key in run.metadata} - labels - {"sensor", "metric"}

    @cached_property
    def zone(self) -> str:
        """The zone of stamps in questions: the one given with --tz, if all imports that gave one agree."""
        zones = {part.segment.manifest.options.get("tz") for part in self.parts} - {None}
        return str(zones.pop()) if len(zones) == 1 else "UTC"

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise HpcperfError(f"There is no run {name!r}. {nearest(name, self.runs)}")
        return self.runs[name]
