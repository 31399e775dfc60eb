"""A database of hpcprof, in version 4 of its format: each thread's profile, and its trace as samples."""

from pathlib import Path

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array, Location
from hpcperf.model.times import Clock
from hpcperf.readers.part import Part
from hpcperf.readers.tools.hpctoolkit.files import DatabaseFile
from hpcperf.readers.tools.hpctoolkit.metrics import Profiles

_TITLE, _KINDS, _METRICS, _CONTEXTS = range(4)
_EXECUTION_SCOPE, _FUNCTION, _LEXICAL = 2, 0, 0
_HAS_FUNCTION, _IS_SUMMARY = 1, 1
_VALUE = np.dtype([("metric", "<u2"), ("value", "<f8")])
_INDEX = np.dtype([("context", "<u4"), ("start", "<i8")])
_SAMPLE = np.dtype([("time", "<i8"), ("context", "<u4")])


def read(part: Part) -> None:
    path = part.source.path
    assert path is not None
    if path.name != "meta.db":
        raise part.source.error("a database is opened by its directory or its meta.db, which must be beside this file.")
    meta = DatabaseFile(part.source, path)
    part.metadata = {"title": meta.text(meta.fields("Q", meta.section(_TITLE))[0])}
    tree = _Tree(part, meta)
    locations = _add_profiles(part, meta, tree, DatabaseFile(part.source, path.with_name("profile.db")))
    if (trace := path.with_name("trace.db")).exists():
        _add_trace(part, tree, locations, DatabaseFile(part.source, trace))


class _Tree:
    """Functions, inlined or not, are the regions. Loops, lines and instructions are part of their function."""

    def __init__(self, part: Part, meta: DatabaseFile) -> None:
        self._meta = meta
        found: dict[int, tuple[int, bool]] = {0: (ROOT, False)}
        waiting = []
        for at in meta.entries(*meta.fields("QHB", meta.section(_CONTEXTS))):
            size, children, number, name = meta.fields("QQI4xQ", at)
            found[number] = part.tree.child(ROOT, part.region(meta.text(name))), True
            waiting.append((children, children + size, found[number][0]))
        while waiting:
            at, end, parent = waiting.pop()
            while at < end:
                size, children, number, flags, relation, kind, words = meta.fields("QQIBBBB", at)
                if number in found:
                    raise meta.damaged(at)
                is_function = kind == _FUNCTION or relation != _LEXICAL
                name = (
                    self._function(meta.fields("Q", at + 32)[0] if flags & _HAS_FUNCTION else 0) if is_function else ""
                )
                found[number] = part.tree.child(parent, part.region(name)) if is_function else parent, is_function
                waiting.append((children, children + size, found[number][0]))
                at += 32 + 8 * words
        self._numbers = np.array(sorted(found))
        self._contexts, self._is_function = np.array([found[number] for number in sorted(found)]).T

    def _function(self, at: int) -> str:
        if not at:
            return "<unknown procedure>"
        name, module, offset = self._meta.fields("QQQ", at)
        if name or not module:
            return self._meta.text(name) or "<unknown procedure>"
        library = Path(self._meta.text(self._meta.fields("8xQ", module)[0])).name
        return f"<unknown procedure> {offset:#x} [{library}]"

    def find(self, numbers: Array) -> tuple[Array, Array]:
        """The context of each of the database's, and whether it is a function itself. Some are not listed."""
        rows = np.minimum(np.searchsorted(self._numbers, numbers), len(self._numbers) - 1)
        rows = np.where(self._numbers[rows] == numbers, rows, 0)
        return self._contexts[rows].astype(np.int32), self._is_function[rows] == 1


def _inclusive_metrics(meta: DatabaseFile) -> dict[int, str]:
    start, count, size, scope_size = meta.fields("QIBB", meta.section(_METRICS))
    names = {}
    for at in meta.entries(start, count, size):
        name, scopes, scope_count = meta.fields("QQ8xH", at)
        for scope, number in (meta.fields("QH", entry) for entry in meta.entries(scopes, scope_count, scope_size)):
            if meta.fields("8xB", scope)[0] == _EXECUTION_SCOPE:
                names[number] = meta.text(name)
    return names


def _add_profiles(part: Part, meta: DatabaseFile, tree: _Tree, file: DatabaseFile) -> dict[int, int]:
    """Gives each profile's location."""
    metrics = _inclusive_metrics(meta)
    position = np.full(1 << 16, -1)
    position[list(metrics)] = np.arange(len(metrics))
    names_at, count = meta.fields("QB", meta.section(_KINDS))
    kinds = [meta.text(meta.fields("Q", at)[0]) for at in meta.entries(names_at, count, 8)]
    threads = {}
    for number, at in enumerate(file.entries(*file.fields("QIB", file.section(0)))):
        identity, flags = file.fields("32xQI", at)
        if number and not flags & _IS_SUMMARY:
            threads[number] = at, _place(file, identity, kinds)
    profiles, locations = Profiles(part, list(metrics.values())), {}
    # A rank's main thread is the first that it lists.
    for number, (at, place) in sorted(threads.items(), key=lambda item: (len(item[1][1].thread), item[1][1].thread)):
        locations[number] = part.add_location(place)
        value_count, values_at, context_count, index_at = file.fields("QQI4xQ", at)
        values, index = file.array(_VALUE, values_at, value_count), file.array(_INDEX, index_at, context_count)
        lengths = np.diff(index["start"], append=value_count)
        if np.any(lengths < 0) or lengths.sum() != value_count or not np.isfinite(values["value"]).all():
            raise file.damaged(index_at)
        contexts, is_function = (np.repeat(column, lengths) for column in tree.find(index["context"]))
        kept = is_function & (position[values["metric"]] >= 0)
        profiles.add(locations[number], position[values["metric"][kept]], contexts[kept], values["value"][kept])
    return locations


def _place(file: DatabaseFile, at: int, kinds: list[str]) -> Location:
    ids = {}
    for entry in file.entries(at + 8, file.fields("H", at)[0], 16):
        kind, logical, physical = file.fields("B3xIQ", entry)
        name = kinds[kind] if kind < len(kinds) else ""
        ids[name] = physical if name == "NODE" else logical
    node = f"{ids['NODE']:08x}" if "NODE" in ids else ""
    place = Location(ids.get("RANK"), str(ids.get("THREAD", 0)), node=node, process=node or "0")
    if "GPUSTREAM" in ids:
        place.kind, place.device = "stream", str(ids.get("GPUDEVICE", ""))
        place.thread = f"{ids.get('GPUCONTEXT', 0)}:{ids['GPUSTREAM']}"
    return place


def _add_trace(part: Part, tree: _Tree, locations: dict[int, int], file: DatabaseFile) -> None:
    part.clock, step = Clock.UTC, setting("batch-rows")
    for at in file.entries(*file.fields("QIB", file.section(0))):
        profile, start, end = file.fields("I4xQQ", at)
        if profile not in locations or end > len(file):
            raise file.damaged(at)
        for first in range(start, end, step * _SAMPLE.itemsize):
            samples = file.array(_SAMPLE, first, min(step, (end - first) // _SAMPLE.itemsize))
            columns = {"time": samples["time"].copy(), "context": tree.find(samples["context"])[0]}
            part.add("samples", locations[profile], columns)
