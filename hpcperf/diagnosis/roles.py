"""What a call path is for, as far as the properties care. It is told from the names of its regions."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from hpcperf.model.shapes import Array

_OPENMP = r"(?:^|/)(?:!\$omp |openmp[_ ]|omp[._ ])"


def _call(names: str, end: str = "$") -> str:
    """Fortran adds an underscore to an MPI call's name, and TAU a pair of brackets."""
    return rf"(?:^|/)p?mpi_(?:{names})_?(?:\(\))? *{end}"


_PATTERNS = {
    "mpi": r"(?:^|/)(?:p?mpi|p?shmem|gaspi)_",
    "init": _call("init|init_thread", end="(?:/|$)"),
    "point_to_point": _call(r"i?[bsr]?send|i?m?recv|sendrecv\w*|(?:wait|test|start)(?:all|any|some)?|i?m?probe"),
    "posts": _call("im?recv|start|startall"),
    "starts_send": _call("i[bsr]?send|start|startall"),
    "can_wait": _call(
        r"[sr]?send|m?recv|sendrecv\w*|wait(?:all|any|some)?|m?probe|barrier|bcast|scatterv?|(?:ex)?scan"
        r"|(?:neighbor_)?(?:all)?(?:gather|toall)[vw]?|(?:all)?reduce|reduce_scatter\w*|win_(?:fence|wait|lock)"
    ),
    "openmp": _OPENMP,
    "openmp_barrier": _OPENMP + r"(?:implicit[_ ]|explicit[_ ]|i)?barrier",
}


@lru_cache(maxsize=1 << 16)
def _roles_of(path: str) -> tuple[bool, ...]:
    return tuple(bool(re.search(pattern, path, re.IGNORECASE)) for pattern in _PATTERNS.values())


def path_roles(paths: Iterable[str]) -> dict[str, Array]:
    """For each role, which of the paths have it."""
    table = np.array([_roles_of(path) for path in paths], bool).reshape(-1, len(_PATTERNS))
    return {role: np.ascontiguousarray(column) for role, column in zip(_PATTERNS, table.T, strict=True)}
