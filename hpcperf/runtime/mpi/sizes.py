"""The bytes in what mpi4py is given: a buffer in any of its spellings, or an object that it pickles."""

import pickle
import struct
import threading
from typing import Any

UNKNOWN = -1


class _Pickles(threading.local):
    """The sizes of what the current call has pickled and unpickled."""

    def __init__(self) -> None:
        self.dumped: list[int] = []
        self.loaded: list[int] = []


pickles = _Pickles()


def start_counting() -> None:
    pickles.dumped, pickles.loaded = [], []


def count_pickles(mpi: Any) -> None:
    """Measure each pickle as mpi4py makes it, which costs no second copy."""

    def dumps(*args: Any, **kwargs: Any) -> bytes:
        data = pickle.dumps(*args, **kwargs)
        _keep(pickles.dumped, len(data))
        return data

    def loads(data: Any, **kwargs: Any) -> Any:
        _keep(pickles.loaded, len(data))
        return pickle.loads(data, **kwargs)

    mpi.pickle.__init__(dumps, loads, mpi.pickle.PROTOCOL)


def _keep(sizes: list[int], size: int) -> None:
    # Calls that are not traced never empty the list, so it holds just the first size and the sum of the rest.
    if len(sizes) < 2:
        sizes.append(size)
    else:
        sizes[1] += size


def buffer_bytes(spec: Any, blocks: int = 1) -> int:
    """`spec` is a buffer, or a list of one with a count or counts, displacements and a datatype, each optional.

    A count is that of each of `blocks`.
    """
    buffer, *rest = spec if isinstance(spec, list | tuple) else [spec]
    datatype: Any = rest.pop() if rest and (isinstance(rest[-1], str) or hasattr(rest[-1], "Get_size")) else None
    count = rest[0] if rest else None
    if isinstance(count, tuple) and len(rest) == 1:  # with its displacement
        count = count[0]
    try:
        view = buffer if hasattr(buffer, "nbytes") and hasattr(buffer, "itemsize") else memoryview(buffer)
        if count is None:
            is_derived = hasattr(datatype, "Get_size")
            return int(view.nbytes // datatype.extent * datatype.size if is_derived else view.nbytes)
        items = sum(count) if hasattr(count, "__len__") else count * blocks
        item = struct.calcsize(datatype) if isinstance(datatype, str) else getattr(datatype, "size", view.itemsize)
        return int(items * item)
    except (TypeError, ValueError, ZeroDivisionError, struct.error):
        return UNKNOWN
