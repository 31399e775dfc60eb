"""Packs pieces of work into Dask tasks, and runs them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from hpcperf.model.settings import setting
from hpcperf.parallel import map_reduce, run_all
from hpcperf.query.partials import Partial, merge
from hpcperf.query.reduction import Reduction
from hpcperf.query.rows import Rows
from hpcperf.query.scope import Scope
from hpcperf.store.tables import ChunkReader

T = TypeVar("T", covariant=True)
R = TypeVar("R")

_CHUNKS_PER_TASK = 4
#: A piece costs about as much to start as this many rows cost to reduce.
_OVERHEAD_ROWS = 4096
_MERGE_EVERY = 256


@dataclass(frozen=True)
class Piece(Generic[T]):
    rows: int  # an estimate
    scan: Callable[[ChunkReader], T]


Work = Piece[Iterable[Rows]]


def _run_task(pieces: list[Work], reduction: Reduction) -> Partial:
    reader, partials = ChunkReader(), []
    for piece in pieces:
        for rows in piece.scan(reader):
            partials.append(reduction.apply(rows))
            if len(partials) > _MERGE_EVERY or sum(map(len, partials)) > setting("result-rows"):
                partials = [merge(partials)]
    merged = merge(partials)
    merged.chunks = reader.chunks_read
    return merged


def _packed(pieces: list[Piece[T]]) -> list[list[Piece[T]]]:
    """Neighbouring pieces share a task, and with it the chunks that both need."""
    tasks: list[list[Piece[T]]] = []
    budget = size = _CHUNKS_PER_TASK * setting("chunk-rows")
    for piece in pieces:
        if size >= budget:
            tasks.append([])
            size = 0
        tasks[-1].append(piece)
        size += piece.rows + min(_OVERHEAD_ROWS, budget // 16)
    return tasks


def _scan_each(pieces: list[Piece[T]]) -> list[T]:
    reader = ChunkReader()
    return [piece.scan(reader) for piece in pieces]


def gather(name: str, pieces: list[Piece[T]]) -> list[T]:
    """What each piece gives, in order."""
    return [found for task in run_all(name, [partial(_scan_each, task) for task in _packed(pieces)]) for found in task]


def reduce_pieces(name: str, pieces: list[Piece[R]], merge: Callable[[list[R]], R]) -> R:
    """What the pieces give, merged in a fixed tree."""
    return map_reduce(name, [partial(_scan_and_merge, task, merge) for task in _packed(pieces)], merge)


def _scan_and_merge(pieces: list[Piece[R]], merge: Callable[[list[R]], R]) -> R:
    return merge(_scan_each(pieces))


def execute(scope: Scope, title: str, pieces: list[Work], reduction: Reduction) -> Partial:
    if scope.plan_only:
        return merge([])
    tasks = _packed(pieces)
    result = map_reduce("scan", [partial(_run_task, task, reduction) for task in tasks], merge, scope.serial)
    folders = {folder for folder, _ in result.chunks}
    shapes = {folder.name for folder in folders}
    tables = [table for part in scope.catalog.parts for table in part.tables.values() if table.shape in shapes]
    read = ", ".join(
        f"{sum(folder.name == shape for folder, _ in result.chunks)} of "
        f"{sum(table.chunk_count for table in tables if table.shape == shape)} chunks of {shape}"
        for shape in sorted(shapes)
    )
    keys = ", ".join(key for key in reduction.keys if not key.startswith("#")) or "nothing"
    scope.plan += [
        f"{title}",
        f"  filter: {reduction.where or 'none'}",
        f"  map: {len(tasks)} task{'s' * (len(tasks) != 1)} read {read or '0 chunks'}",
        f"  reduce: grouped by {keys}, merged into {len(result)} group{'s' * (len(result) != 1)}",
    ]
    return result
