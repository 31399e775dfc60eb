"""Using a context manager as a decorator, for every kind of function."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from hpcperf.runtime.state import IS_ACTIVE

Function = TypeVar("Function", bound=Callable[..., Any])

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # flags of a code object; inspect is slow to import


def decorated(function: Function, scope: Callable[[], AbstractContextManager[Any]]) -> Function:
    """`function` inside a scope, which for a generator or a coroutine lasts until it is done."""
    if not IS_ACTIVE:
        return function

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return await function(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with scope():
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:  # as `yield from` would
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as thrown:
                    step = inner.athrow(thrown)

    wrappers = {_GENERATOR: generator, _COROUTINE: coroutine, _ASYNC_GENERATOR: async_generator}
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    wrapper = next((wrapper for flag, wrapper in wrappers.items() if flags & flag), plain)
    return cast(Function, functools.wraps(function)(wrapper))
