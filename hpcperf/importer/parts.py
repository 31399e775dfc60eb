"""One task of an import: read a part, sort it and write it."""

import shutil
import socket
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcperf.importer.readings import ReadingStatistics
from hpcperf.model.errors import HpcperfError
from hpcperf.model.notes import Note
from hpcperf.model.shapes import Columns, SeriesInfo, Shape, take
from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.source import ReadTask, Source
from hpcperf.store.chunks import new_group
from hpcperf.store.labels import write_many_labels
from hpcperf.store.manifest import PartInfo
from hpcperf.store.segments import sync_tree
from hpcperf.store.writer import write_labels, write_table


@dataclass
class Written:
    info: PartInfo
    names_seen: set[str] = field(default_factory=set)
    rules_used: set[str] = field(default_factory=set)


def import_part(read: ReadTask, source: Source, index: int, options: Options, workspace: Path) -> Written | Exception:
    """Write a part in the workspace. A failure is returned, not raised, so that the first source's is the one shown.

    Each attempt has a directory of its own: Dask runs a task again if its worker seems dead, and it may not be.
    """
    folder = workspace / f"attempt-{uuid.uuid4().hex}"
    scratch = folder.with_suffix(".sort")
    try:
        if not workspace.is_dir():
            raise HpcperfError(
                f"The worker on {socket.gethostname()} cannot see {workspace}. "
                "Put the store on a file system that all workers share."
            )
        part = Part(source, options, scratch)
        read(part)
        info = _write(part, index, folder)
        sync_tree(folder)
        return Written(info, part.names_seen, part.rules_used)
    except HpcperfError as problem:
        return HpcperfError(str(problem))  # without the error behind it, which may hold the file's text or not pickle
    except Exception as problem:
        return problem
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _write(part: Part, source: int, folder: Path) -> PartInfo:
    info = PartInfo(folder.name, source, part.clock, part.is_trace or bool(part.locations and not part.series))
    new_group(folder)
    for shape in list(part.tables):
        table = info.tables[shape] = write_table(folder / shape, _sorted_batches(part, shape))
        for name, column in table.columns.items():
            column.metric = part.metrics.get((shape, name))
            if spool := part.spools.get((shape, name)):
                write_many_labels(folder / shape, column, spool.drain(), [*part.vocabularies.get((shape, name), ())])
            elif (shape, name) in part.vocabularies:
                write_labels(folder / shape, column, list(part.vocabularies[shape, name]))
        del part.tables[shape]
    if len(part.tree) > 1:
        ids = {frame: index for index, frame in enumerate(dict.fromkeys(part.tree.frames))}
        contexts = {"parent": part.tree.parents, "frame": [ids[frame] for frame in part.tree.frames]}
        columns = {name: np.array(values, np.int32) for name, values in contexts.items()}
        info.frames, info.tables["contexts"] = list(ids), write_table(folder / "contexts", [(0, columns)])
    info.locations, info.series, info.notes, info.metadata = part.locations, part.series, part.notes, part.metadata
    info.variables = part.variables
    return info


def _sorted_batches(part: Part, shape: Shape) -> Iterator[tuple[int, Columns]]:
    sorter = part.tables[shape]
    for track in sorter.tracks():
        statistics = ReadingStatistics(part.series[track]) if shape == "series" else None
        for batch in sorter.read(track):
            if part.origin:
                batch["time"] = batch["time"] + part.origin
            if statistics:
                batch = _without_repeats(part, track, batch)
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
