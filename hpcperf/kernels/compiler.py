"""Compiler options, set once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL so that Dask's threads run in parallel."""
    return cast(F, numba.njit(cache=True, nogil=True)(function))
