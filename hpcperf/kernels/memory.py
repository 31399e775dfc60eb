"""Copying, searching and loading bytes in bulk, for kernels. A loop over short texts is several times slower.

Nothing here checks bounds, and the arrays must be contiguous.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcperf.model.shapes import Array

_intrinsic: Any = intrinsic
_llvm: Any = cgutils


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _copy_bytes(typing: Any, out: Any, place: Any, data: Any, start: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, origin = _address(context, builder, out, *values[:2]), _address(context, builder, data, *values[2:4])
        _llvm.raw_memcpy(builder, target, origin, values[4], 1)
        return context.get_dummy_value()

    return types.none(out, types.intp, data, types.intp, types.intp), generate


def _word_at(typing: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, data, *values), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.intp), generate


def _find_byte(typing: Any, data: Any, start: Any, length: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        origin, length, byte = _address(context, builder, data, *values[:2]), values[2], values[3]
        kind = ir.FunctionType(origin.type, [origin.type, byte.type, length.type])
        found = builder.call(_llvm.get_or_insert_function(builder.module, kind, "memchr"), [origin, byte, length])
        distance = builder.sub(builder.ptrtoint(found, length.type), builder.ptrtoint(origin, length.type))
        return builder.select(_llvm.is_null(builder, found), length, distance)

    return types.intp(data, types.intp, types.intp, types.intc), generate


#: `out[place : place + length] = data[start : start + length]`
copy_bytes = cast(Callable[[Array, int, Array, int, int], None], _intrinsic(_copy_bytes))
#: The eight bytes from `data[at]` on, as one number.
word_at = cast(Callable[[Array, int], Any], _intrinsic(_word_at))
#: How far from `data[start]` a byte first comes; `length` if not within that.
find_byte = cast(Callable[[Array, int, int, int], int], _intrinsic(_find_byte))
