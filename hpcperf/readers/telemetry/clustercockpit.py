"""A job of a ClusterCockpit archive: its series from data.json, and its row of `jobs` from meta.json."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcperf.model.errors import listing
from hpcperf.model.metrics import Kind, quantity_of
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND, Clock
from hpcperf.readers.json_stream import JsonStream, open_json
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.telemetry import companions
from hpcperf.readers.telemetry.channels import Channels, Reading
from hpcperf.readers.telemetry.clustercockpit_job import Job, add_job, read_job

SCOPE_LABELS = {
    "socket": "socket",
    "memoryDomain": "numa",
    "die": "die",
    "core": "core",
    "hwthread": "hwthread",
    "cpu": "hwthread",
    "accelerator": "device",
}
#: One metric at one scope: its `unit`, `timestep` and `series`.
Block = dict[str, Any]


def read(part: Part) -> None:
    assert part.source.path
    path = part.source.path
    meta, data = (companions.job_file(path, role) for role in ("meta", "data"))
    if meta is None and data is not None:
        raise part.source.error("a job's series have no stamps without its meta.json. Put that beside this file.")
    job = read_job(_source(part, meta or path))
    part.clock = Clock.UTC
    add_job(part, job)
    if data is None:
        part.note("dropped", "A job has no data.json beside its meta.json, and so no series", example=part.source.name)
        return
    series = _Series(part, job, _cluster_units(part, companions.cluster_file(path)))
    with open_json(_source(part, data)) as stream:
        for name in stream.members():
            try:
                series.add(name, dict(_blocks(stream)))
            except (KeyError, TypeError, AttributeError, OverflowError) as problem:
                raise stream.error(f"{name!r} is not a metric of a job archive ({problem!r}).") from None


def _source(part: Part, path: Path) -> Source:
    return part.source if path == part.source.path else Source(str(path), path)


def _cluster_units(part: Part, path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    with open_json(_source(part, path)) as stream:
        cluster = stream.value()
    metrics = cluster.get("metricConfig") or [] if isinstance(cluster, dict) else []
    return {metric.get("name", ""): metric.get("unit") for metric in metrics if isinstance(metric, dict)}


def _blocks(stream: JsonStream, scope: str = "node") -> Iterator[tuple[str, Block]]:
    """A metric by scope. The oldest archives have one scope, and no object around it."""
    block: Block = {}
    for key in stream.members():
        if key == "series" and stream.peek() == "[":
            block[key] = [_with_array(stream, stream.value()) for _ in stream.elements()]
        elif key == "node" or key in SCOPE_LABELS:
            yield from _blocks(stream, key)
        else:
            block[key] = stream.value()
    if block.get("series"):
        yield block.get("scope") or scope, block


def _with_array(stream: JsonStream, series: dict[str, Any]) -> dict[str, Any]:
    try:
        values: Array = np.array(series["data"] or [], float)
    except ValueError:
        raise stream.error("the series that ends here holds something that is not a number.") from None
    if values.ndim != 1:
        raise stream.error("the data of the series that ends here is not a list of numbers.")
    return series | {"data": np.where(np.isfinite(values), values, np.nan)}


def _symbol(unit: Any) -> str:
    written = f"{unit.get('prefix') or ''}{unit.get('base') or ''}" if isinstance(unit, dict) else unit or ""
    return f"{written.removesuffix('F/s')}flop/s" if written.endswith("F/s") else str(written)


class _Series:
    def __init__(self, part: Part, job: Job, cluster_units: dict[str, Any]) -> None:
        self._part, self._job, self._cluster_units = part, job, cluster_units
        self._channels = Channels(part, "clustercockpit")

    def add(self, name: str, blocks: dict[str, Block]) -> None:
        if self._job.is_shared and len(blocks) > 1 and "node" in blocks:
            del blocks["node"]
            text = "On a shared node, totals over one job's cores and devices were left out for the finer series"
            self._part.note("skipped", text)
        for scope, block in blocks.items():
            # Times a whole number, a text or a list would be repeated a billion times.
            unit, step = self._unit(name, block), round(block["timestep"] * float(SECOND))
            reading = Reading(name, unit, None if quantity_of(name, unit) == "energy" else Kind.INSTANT)
            nodes = [str(series.get("hostname") or series["node_id"]) for series in block["series"]]
            for series, node, labels in zip(
                block["series"], nodes, self._labels(name, scope, block, nodes), strict=True
            ):
                times = self._job.start * SECOND + step * np.arange(len(series["data"]))
                self._channels.add(self._channels.track(reading, node, labels), times, series["data"])

    def _unit(self, name: str, block: Block) -> str:
        own, summarised = _symbol(block.get("unit")), _symbol(self._job.statistics.get(name, {}).get("unit"))
        if own and summarised and own != summarised:
            text = f"data.json gives {name} in {own}, which was used, and meta.json in {summarised}"
            self._part.note("assumed", f"{text}; --column '{name}={name}[UNIT]' sets the unit", metric=name)
        return own or summarised or _symbol(self._cluster_units.get(name))

    def _labels(self, name: str, scope: str, block: Block, nodes: list[str]) -> list[dict[str, str]]:
        if scope == "node":
            return [{}] * len(nodes)
        ids = [str(series.get("id", "")) for series in block["series"]]
        if "" in ids or len(set(zip(nodes, ids, strict=True))) < len(ids):
            seen: Counter[str] = Counter()
            for row, node in enumerate(nodes):
                ids[row], seen[node] = str(seen[node]), seen[node] + 1
            text = f"The {scope} series of {name} lack distinct ids, and were numbered in the order of the file"
            self._part.note("repaired", text, example=listing(seen, 3), metric=name)
        return [{SCOPE_LABELS.get(scope, scope): number} for number in ids]
