"""What a call path is for, as far as the properties care. It is told from the names of its regions."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from hpcperf.model.shapes import Array

_CALL = r"(?:^|/)p?mpi_"
_PATTERNS = {
    "mpi": r"(?:^|/)(?:p?mpi|p?shmem|gaspi)_",
    "init": _CALL + r"(?:init|init_thread)_?(?:/|$)",
    "point_to_point": _CALL
    + r"(?:i?[bsr]?send|i?m?recv|sendrecv\w*|(?:wait|test|start)(?:all|any|some)?|i?m?probe)_?$",
    "posts": _CALL + r"(?:im?recv|start|startall)_?$",
    "can_wait": _CALL + r"(?:[sr]?send|m?recv|sendrecv\w*|wait(?:all|any|some)?|m?probe|barrier|bcast|(?:neighbor_)?"
    r"(?:all)?(?:gather|toall)[vw]?|scatterv?|(?:all)?reduce|reduce_scatter\w*|(?:ex)?scan|win_(?:fence|wait|lock))_?$",
    "openmp": r"(?:^|/)(?:!\$omp |openmp |omp[._ ])",
    "openmp_barrier": r"(?:^|/)(?:!\$omp |openmp |omp[._ ])(?:implicit[_ ]|explicit[_ ]|i)?barrier",
}


@lru_cache(maxsize=1 << 16)
def _roles_of(path: str) -> tuple[bool, ...]:
    return tuple(bool(re.search(pattern, path, re.IGNORECASE)) for pattern in _PATTERNS.values())


def path_roles(paths: Iterable[str]) -> dict[str, Array]:
    """For each role, which of the paths have it."""
    table = np.array([_roles_of(path) for path in paths], bool).reshape(-1, len(_PATTERNS))
    return {role: np.ascontiguousarray(column) for role, column in zip(_PATTERNS, table.T, strict=True)}
