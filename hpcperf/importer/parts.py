"""The tasks of an import: read a part, sort it and write it."""

import shutil
import socket
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcperf.importer.readings import ReadingStatistics
from hpcperf.model.errors import HpcperfError
from hpcperf.model.notes import Note
from hpcperf.model.settings import setting
from hpcperf.model.shapes import Columns, SeriesInfo, Shape, take
from hpcperf.parallel import run_all
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import ReadTask, Source
from hpcperf.store.chunks import new_group
from hpcperf.store.labels import write_many_labels
from hpcperf.store.manifest import PartInfo
from hpcperf.store.packs import Packer, most_packed_rows
from hpcperf.store.segments import sync_tree
from hpcperf.store.writer import index_table, write_labels, write_table

_SMALL_BYTES, _BATCH_BYTES = 4 << 20, 32 << 20
_MANY, _MOST_IN_BATCH = 16, 256


@dataclass
class Written:
    info: PartInfo
    names_seen: set[str] = field(default_factory=set)
    rules_used: set[str] = field(default_factory=set)


class Reading(NamedTuple):
    read: ReadTask
    source: Source
    #: The source's place in the manifest.
    number: int
    #: In bytes, for a source that is no file or is read in several tasks.
    size: int = _BATCH_BYTES


def write_parts(readings: list[Reading], options: Options, staged: Path) -> list[Written]:
    """Read in parallel into a staged directory. The parts come in the order of `readings`."""
    tasks = [partial(import_batch, batch, options, staged.parent) for batch in _batches(readings)]
    written: list[Written] = []
    for outcome in run_all("import", tasks):
        if isinstance(outcome, Exception):
            raise outcome
        written += outcome
    packs: dict[str, str] = {}
    for number, info in enumerate(part.info for part in written):
        if not info.pack:
            (staged.parent / info.name).rename(staged / f"part-{number}")
        elif info.pack not in packs:
            packs[info.pack] = (staged.parent / info.pack).rename(staged / f"pack-{len(packs)}").name
        info.name, info.pack = f"part-{number}", packs.get(info.pack, "")
    return written


def import_part(read: ReadTask, source: Source, index: int, options: Options, workspace: Path) -> Written | Exception:
    """Write one part in the workspace, on this thread."""
    outcome = import_batch([Reading(read, source, index)], options, workspace)
    return outcome if isinstance(outcome, Exception) else outcome[0]


def _batches(readings: list[Reading]) -> list[list[Reading]]:
    """Where there are many small files, neighbouring ones share a task."""
    tasks = Counter(reading.number for reading in readings)
    sizes = [
        reading.source.path.stat().st_size if reading.source.path and tasks[reading.number] == 1 else reading.size
        for reading in readings
    ]
    if sum(size < _SMALL_BYTES for size in sizes) < _MANY:
        return [[reading] for reading in readings]
    batches: list[list[Reading]] = []
    room = 0
    for reading, size in zip(readings, sizes, strict=True):
        cost = max(size, _BATCH_BYTES // _MOST_IN_BATCH) if size < _SMALL_BYTES else _BATCH_BYTES
        if cost > room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(reading)
        room -= cost
    return batches


def import_batch(batch: list[Reading], options: Options, workspace: Path) -> list[Written] | Exception:
    """Write parts in the workspace. A failure is returned, not raised, so that the first source's is the one shown.

    Each attempt has directories of its own: Dask runs a task again if its worker seems dead, and it may not be.
    """
    attempt = f"attempt-{uuid.uuid4().hex}"
    scratch, packer, written = workspace / f"{attempt}.sort", Packer(workspace / f"{attempt}-pack"), []
    try:
        if not workspace.is_dir():
            raise HpcperfError(
                f"The worker on {socket.gethostname()} cannot see {workspace}. "
                "Put the store on a file system that all workers share."
            )
        for position, reading in enumerate(batch):
            part = Part(reading.source, options, scratch)
            reading.read(part)
            info = _described(part, reading.number, f"{attempt}-{position}")
            rows = max([len(part.tree), *(sorter.rows for sorter in part.tables.values())])
            if len(batch) > 1 and rows <= most_packed_rows() and not part.spools:
                _pack(part, info, packer)
            else:
                _write(part, info, workspace / info.name)
            info.notes = part.notes
            written.append(Written(info, part.names_seen, part.rules_used))
            shutil.rmtree(scratch, ignore_errors=True)
        packer.finish()
        for folder in packer.folders:
            sync_tree(folder)
        return written
    except HpcperfError as problem:
        return HpcperfError(str(problem))  # without the error behind it, which may hold the file's text or not pickle
    except Exception as problem:
        return problem
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _described(part: Part, source: int, name: str) -> PartInfo:
    info = PartInfo(name, source, part.clock, part.is_trace or bool(part.locations and not part.series))
    info.locations, info.series, info.metadata, info.variables = (
        part.locations,
        part.series,
        part.metadata,
        part.variables,
    )
    info.stamps_sends_late = part.stamps_sends_late
    info.frames = list(dict.fromkeys(part.tree.frames)) if len(part.tree) > 1 else []
    return info


def _tables(part: Part, info: PartInfo) -> Iterator[tuple[Shape, Iterable[tuple[int, Columns]]]]:
    for shape in list(part.tables):
        yield shape, _sorted_batches(part, shape)
        del part.tables[shape]
    if info.frames:
        ids = {frame: index for index, frame in enumerate(info.frames)}
        contexts = {"parent": part.tree.parents, "frame": [ids[frame] for frame in part.tree.frames]}
        yield "contexts", [(0, {name: np.array(values, np.int32) for name, values in contexts.items()})]


def _pack(part: Part, info: PartInfo, packer: Packer) -> None:
    rows = {}
    for shape, batches in _tables(part, info):
        info.tables[shape], rows[shape] = index_table(batches, setting("chunk-rows"))
        for name, column in info.tables[shape].columns.items():
            column.metric = part.metrics.get((shape, name))
    packer.add(info, rows, part.vocabularies)


def _write(part: Part, info: PartInfo, folder: Path) -> None:
    new_group(folder)
    for shape, batches in _tables(part, info):
        table = info.tables[shape] = write_table(folder / shape, batches)
        for name, column in table.columns.items():
            column.metric = part.metrics.get((shape, name))
            if spool := part.spools.get((shape, name)):
                write_many_labels(folder / shape, column, spool.drain(), [*part.vocabularies.get((shape, name), ())])
            elif (shape, name) in part.vocabularies:
                write_labels(folder / shape, column, list(part.vocabularies[shape, name]))
    sync_tree(folder)


def _sorted_batches(part: Part, shape: Shape) -> Iterator[tuple[int, Columns]]:
    sorter = part.tables[shape]
    for track in sorter.tracks():
        # A merged series comes with its statistics.
        statistics = (
            ReadingStatistics(part.series[track]) if shape == "series" and not part.series[track].readings else None
        )
        for batch in sorter.read(track):
            if part.origin:
                batch["time"] = batch["time"] + part.origin
            if shape == "series":
                batch = _without_repeats(part, track, batch)
            if statistics:
                statistics.add(batch["time"], batch["value"])
            yield track, batch
        if statistics:
            statistics.finish()
            _note_if_stuck(part.series[track], statistics.stuck_readings)


def _note_if_stuck(series: SeriesInfo, readings: int) -> None:
    if readings:
        name = series.metric.name
        text = f"A sensor of {name} may be stuck, and was believed; `stuck` in a site file masks such readings"
        example = f"{readings:,} equal readings in a row{f' on {series.node}' * bool(series.node)}"
        series.notes = [Note("assumed", text, example=example)]


def _without_repeats(part: Part, track: int, batch: Columns) -> Columns:
    """Keep one reading of a stamp: the last that holds a value."""
    if not np.any(batch["time"][1:] == batch["time"][:-1]):
        return batch
    batch = take(batch, np.lexsort((~np.isnan(batch["value"]), batch["time"])))
    repeated = batch["time"][1:] == batch["time"][:-1]
    differing = int(np.sum(repeated & (np.abs(np.diff(batch["value"])) > 0)))
    name = part.series[track].metric.name
    part.note(
        "skipped", "Readings that repeat an earlier one were counted once", repeated.sum() - differing, metric=name
    )
    part.note(
        "dropped",
        f"{name} has different readings under one stamp, and the last was kept. If they come from different sensors, "
        "name the column that tells them apart with --column 'NAME=label'",
        differing,
        metric=name,
    )
    return take(batch, np.append(~repeated, True))
