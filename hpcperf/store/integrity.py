"""Reads every file of a store's live data, to find those that are missing or damaged."""

import json
from functools import partial
from pathlib import Path

from hpcperf.model.errors import HpcperfError
from hpcperf.parallel import run_all
from hpcperf.store.catalog import Catalog
from hpcperf.store.chunks import TEXT, read_chunk
from hpcperf.store.losses import describe_loss, lost_segments
from hpcperf.store.manifest import PartInfo
from hpcperf.store.merges import merges_in_use, stand_in
from hpcperf.store.segments import (
    SEGMENTS,
    Segment,
    is_store,
    read_ledger,
    read_manifest,
    removed_sources,
    segment_folders,
)

_FILES_PER_TASK = 256
#: A source's name, a Zarr group or array, and either `read_chunk`'s other arguments, or None for its description.
_File = tuple[str, Path, tuple[int, str, bool] | None]


def find_faults(root: Path) -> tuple[list[tuple[str, str]], list[str]]:
    """Each fault with the name of the source that it affects, and notes. One fault does not hide another."""
    if not is_store(root):
        Catalog.open(root)  # which refuses it
    root = root.absolute()
    faults, segments, ledger = [], [], read_ledger(root)
    for folder in sorted(segment_folders(root)):
        try:
            segments.append(Segment(folder, read_manifest(folder)))
        except HpcperfError as problem:
            faults.append((f"segment {folder.name}", str(problem)))
    for name, entry in lost_segments(root, ledger, segments).items():
        faults.append((f"segment {name}", describe_loss(root, name, entry)))
    removed = removed_sources(segments)
    files: list[_File] = [("the store", root, None), ("the store", root / SEGMENTS, None)]
    for segment in segments:
        for part in segment.manifest.parts:
            if (segment.name, part.source) not in removed:
                files += _files_of(segment, part)
    for merge in merges_in_use(root, {segment.name for segment in segments}):
        files += [file for part in merge.parts for file in _files_of(stand_in(root, merge, part), part.info)]
    batches = [files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK)]
    found = [fault for batch in run_all("check", [partial(_faults, batch) for batch in batches]) for fault in batch]
    # The chunks of a lost shard all name the same file.
    faults += dict.fromkeys((source, problem) for (source, _, _), problem in zip(files, found, strict=True) if problem)
    whole = [not problem for (_, _, chunk), problem in zip(files, found, strict=True) if chunk]
    return faults, [f"{sum(whole):,} of {len(whole):,} chunks are whole."]


def _files_of(segment: Segment, part: PartInfo) -> list[_File]:
    source, folder = segment.manifest.sources[part.source].name, segment.folder / part.group
    files: list[_File] = [(source, folder, None)]
    for shape, table in part.tables.items():
        files.append((source, folder / shape, None))
        for column in table.columns.values():
            array = folder / shape / column.array
            files.append((source, array, None))
            chunks = range(-(-table.rows // table.chunk_rows))
            files += [(source, array, (chunk, column.dtype, table.is_sharded)) for chunk in chunks]
            if column.is_text:
                labels = array.with_name(f"{column.array}.labels")
                files += [
                    (source, labels, None),
                    *((source, labels, (n, TEXT, False)) for n in range(column.label_chunks)),
                ]
    return files


def _faults(files: list[_File]) -> list[str]:
    return [_fault(node, chunk) for _, node, chunk in files]


def _fault(node: Path, chunk: tuple[int, str, bool] | None) -> str:
    try:
        if chunk:
            read_chunk(node, *chunk)
        else:
            json.loads((node / "zarr.json").read_bytes())
    except HpcperfError as problem:
        return str(problem)
    except (OSError, ValueError):
        return (
            f"{node / 'zarr.json'}: this description is missing or damaged. Answers do not need it, but other Zarr "
            "readers do. Restore it from a copy, or import its source again with --replace."
        )
    return ""
