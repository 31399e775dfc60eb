"""The address ranges of a program's variables, and how long each holds."""

import ctypes
import itertools
import math
import weakref
from contextlib import suppress
from time import time_ns
from typing import Any

from hpcperf.runtime.spool import SpoolWriter

MOST_RANGES = 10_000


def address_range(array: Any) -> tuple[int, int] | None:
    """The lowest address of an array or a writable buffer, and the one past its highest."""
    try:
        if interface := getattr(array, "__array_interface__", None):
            return _strided_range(interface, array.itemsize)
        with memoryview(array) as view:
            low = ctypes.addressof(ctypes.c_char.from_buffer(view))
            return low, low + view.nbytes
    except (AttributeError, BufferError, KeyError, TypeError, ValueError):
        return None


def _strided_range(interface: dict[str, Any], item: int) -> tuple[int, int] | None:
    first, shape, strides = int(interface["data"][0]), interface["shape"], interface.get("strides")
    if 0 in shape:
        return None
    if strides is None:
        return first, first + item * math.prod(shape)
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return first + sum(min(reach, 0) for reach in reaches), first + sum(max(reach, 0) for reach in reaches) + item


class Variables:
    def __init__(self, writer: SpoolWriter) -> None:
        self._writer = writer
        self._numbers = itertools.count()
        self._live: set[tuple[str, int, int]] = set()

    def add(self, name: str, array: Any) -> str:
        """Record a range until its memory is freed. Gives the reason if it cannot."""
        if (found := address_range(array)) is None:
            return "A variable is no array or writable buffer in main memory, so it has no address range"
        if (key := (name, *found)) in self._live:
            return ""
        if (number := next(self._numbers)) >= MOST_RANGES:
            return f"Only the first {MOST_RANGES:,} address ranges of a process were kept"
        self._live.add(key)
        self._writer.describe("variable", number=number, name=name, low=found[0], high=found[1], time=time_ns())
        while getattr(array, "base", None) is not None:  # a view's memory is its base's
            array = array.base
        with suppress(TypeError):
            weakref.finalize(array, self._free, number, key).atexit = False
        return ""

    def _free(self, number: int, key: tuple[str, int, int]) -> None:
        self._live.discard(key)
        self._writer.describe("freed", number=number, time=time_ns())
