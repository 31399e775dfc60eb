"""The sources' hashes, by which a repeated import is told. A hash is that of the digests of its source's pieces."""

import hashlib
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hpcperf.parallel import run_all
from hpcperf.readers.source import Format, Source

_PIECE_BYTES, _MOST_TASKS = 32 << 20, 256


def hashes_of(sources: list[tuple[Source, Format]]) -> list[str]:
    pieces = [_pieces(source, entry) for source, entry in sources]
    every = [task for tasks in pieces for task in tasks]
    together = len(every) // _MOST_TASKS + 1
    batches = [partial(_digests, every[start : start + together]) for start in range(0, len(every), together)]
    digests = chain.from_iterable(run_all("hash", batches))
    return [hashlib.sha256(b"".join(islice(digests, len(tasks)))).hexdigest() for tasks in pieces]


def _pieces(source: Source, entry: Format) -> list[Callable[[], bytes]]:
    if source.path is None:
        return [partial(_frame_digest, source.frame)]
    paths = [source.path, *entry.members(source.path)]
    return [
        partial(_file_digest, path, start)
        for path in paths
        for start in range(0, path.stat().st_size + 1, _PIECE_BYTES)
    ]


def _digests(tasks: list[Callable[[], bytes]]) -> list[bytes]:
    return [task() for task in tasks]


def _file_digest(path: Path, start: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(32):
            if not (piece := file.read(_PIECE_BYTES // 32)):
                break
            digest.update(piece)
    return digest.digest()


def _frame_digest(frame: Any) -> bytes:
    import pandas as pd

    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    for partition in [frame] if isinstance(frame, pd.DataFrame) else frame.partitions:
        rows = partition if isinstance(partition, pd.DataFrame) else partition.compute(scheduler="sync")
        digest.update(pd.util.hash_pandas_object(rows).to_numpy().tobytes())
    return digest.digest()
