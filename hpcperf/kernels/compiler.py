"""Compiler options, set once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from hpcperf.model.shapes import Array

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL so that Dask's threads run in parallel."""
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def in_place(function: F) -> F:
    """The same for a loop that makes no arrays. It skips the atomic reference counts at each call of a helper."""
    return cast(F, numba.njit(cache=True, nogil=True, _nrt=False)(function))


def inlined(function: F) -> F:
    """For a small helper of a hot loop. LLVM does not inline one that takes arrays."""
    return cast(F, numba.njit(cache=True, nogil=True, inline="always")(function))


def read_only(values: Array) -> Array:
    """A view that cannot be written, like a decoded chunk. A kernel is compiled anew for each mixture of the two."""
    view = values.view()
    view.flags.writeable = False
    return view
