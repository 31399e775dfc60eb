"""One MPI call as a region, with the messages that it sent or received."""

from collections.abc import Callable
from time import time_ns
from typing import Any, NamedTuple

from hpcperf.runtime import spool
from hpcperf.runtime.mpi.sizes import UNKNOWN, start_counting
from hpcperf.runtime.regions import edges, frame_number
from hpcperf.runtime.state import process


class Message(NamedTuple):
    kind: int
    peer: int  # in COMM_WORLD; for a collective, its root
    size: int
    tag: int
    communicator: int
    received: int = UNKNOWN


class Call(NamedTuple):
    """A call that has returned."""

    subject: Any  # the communicator, the request, or for a class method the class
    arguments: dict[str, Any]
    result: Any


#: Gives a call's messages, or None for a poll that found nothing, which leaves no trace.
Describe = Callable[[Call], list[Message] | None]


def region_name(method: str) -> str:
    return f"MPI_{method.capitalize()}"


def traced(
    original: Callable[..., Any], method: str, parameters: str = "", describe: Describe = lambda call: [],
    defaults: Callable[[dict[str, Any]], None] | None = None, wrap: Callable[[Call], Any] | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """A method that calls `original`, whose parameters after the first are named.

    `defaults` may add arguments, such as a status to be filled, and `wrap` replaces the result.
    """
    names, name = parameters.split(), region_name(method)
    is_poll = method.lower().startswith(("test", "improbe"))

    def call(subject: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args, strict=False), **kwargs)
        if defaults and len(arguments) == len(args) + len(kwargs):  # otherwise mpi4py has an error to raise
            defaults(arguments)
            args, kwargs = (), arguments
        buffer, frame = process.thread().words, frame_number(name)
        entering, leaving = edges(frame)
        start_counting()
        start = time_ns()
        if not is_poll:
            buffer.append(entering + start)
        try:
            result = original(subject, *args, **kwargs)
        except BaseException:
            if not is_poll:
                buffer.append(leaving + time_ns())
            raise
        end = time_ns()
        messages: list[Message] | None = []
        try:
            done = Call(subject, arguments, result)
            messages = describe(done)
            result = wrap(done) if wrap else result
        except Exception:
            if session := process.session():
                session.note_once("dropped", "The messages of some MPI calls could not be described", name)
        if messages is not None:
            words = [entering + start] if is_poll else []
            for message in messages:
                words += _words(message, start if message.kind == spool.SEND else end, frame)
            buffer.extend([*words, leaving + end])
        return result

    call.__name__, call.__doc__ = method, original.__doc__
    return call


def _words(message: Message, time: int, call: int) -> tuple[int, ...]:
    """Words have no sign, so one is added to whatever may be unknown."""
    kind, peer, size, tag, communicator, received = message
    shifted = [max(number + 1, 0) for number in (peer, size, received, tag)]
    return spool.signature(spool.MESSAGE) + time, kind, call, communicator, *shifted
