"""C callbacks through which libotf2 appends events to an array, with no Python between them.

Every callback starts with (location, time, position, user data, attribute list), as in OTF2_EvtReaderCallbacks.h. The
user data is the address of an int64 array of WIDTH columns, whose row 0 holds the number of rows used and the capacity.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from hpcperf.kernels.compiler import compiled, inlined
from hpcperf.model.shapes import Array

WIDTH = 8
KIND, TICKS, REF = 0, 1, 2  # REF is the region, peer, metric, parameter or calling context
COMMUNICATOR, TAG, LENGTH, REQUEST, RECEIVED = 3, 4, 5, 6, 7  # of a message; a collective's TAG is its operation
BY_CONTEXT = 3  # of an enter or a leave: 1 if its REF is a calling context, as with unwinding
MEMBER, VALUE_TYPE, VALUE = 3, 4, 5  # of a metric, one row for each member, or of a parameter
OTHER, ENTER, LEAVE, SEND, RECEIVE, COLLECTIVE, METRIC, PARAMETER, SAMPLE, TASK_SWITCH, PAUSE = range(11)
# The steps of a matched receive. A probe's REQUEST is its message's id; a posting's LENGTH is that id too.
PROBE, MATCHED_POSTING, MATCHED_RECEIVE, POSTED_RECEIVE = range(11, 15)
# The other ends of a non-blocking receive and of a non-blocking send.
RECEIVE_POSTED, SEND_COMPLETED = 15, 16
KINDS = 17
NO_REQUEST = -(2**63)
_END_OF_FILE, _TIMESTAMP = 2, 5
_MEASUREMENT_OFF, _NO_MESSAGE = 2, -1

_U8, _U32, _U64 = types.uint8, types.uint32, types.uint64


@inlined
def _append(data: Any, kind: int, ticks: int, ref: int, a: int, b: int, c: int, d: int, e: int) -> int:
    """Gives OTF2_CALLBACK_INTERRUPT (1) once the array is nearly full, and OTF2_CALLBACK_SUCCESS (0) until then."""
    header = numba.carray(data, 2, np.int64)
    rows = numba.carray(data, (header[1], WIDTH), np.int64)
    row = header[0]
    rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = kind, ticks, ref, a
    rows[row, 4], rows[row, 5], rows[row, 6], rows[row, 7] = b, c, d, e
    header[0] = row + 1
    return 1 if row + 258 >= header[1] else 0  # a metric event has up to 255 members


def _other(location: int, time: int, position: int, data: Any, attributes: Any) -> int:
    return _append(data, OTHER, time, 0, 0, 0, 0, 0, 0)


def _task_switch(location: int, time: int, position: int, data: Any, attributes: Any) -> int:
    return _append(data, TASK_SWITCH, time, 0, 0, 0, 0, 0, 0)


def _measurement(location: int, time: int, position: int, data: Any, attributes: Any, mode: int) -> int:
    return _append(data, PAUSE if mode == _MEASUREMENT_OFF else OTHER, time, 0, 0, 0, 0, 0, 0)


def _enter(location: int, time: int, position: int, data: Any, attributes: Any, region: int) -> int:
    return _append(data, ENTER, time, region, 0, 0, 0, 0, 0)


def _leave(location: int, time: int, position: int, data: Any, attributes: Any, region: int) -> int:
    return _append(data, LEAVE, time, region, 0, 0, 0, 0, 0)


def _context_enter(location: int, time: int, position: int, data: Any, attributes: Any, context: int) -> int:
    return _append(data, ENTER, time, context, 1, 0, 0, 0, 0)


def _context_leave(location: int, time: int, position: int, data: Any, attributes: Any, context: int) -> int:
    return _append(data, LEAVE, time, context, 1, 0, 0, 0, 0)


def _sample(location: int, time: int, position: int, data: Any, attributes: Any, context: int) -> int:
    return _append(data, SAMPLE, time, context, 0, 0, 0, 0, 0)


def _send(_: int, time: int, at: int, data: Any, attributes: Any, peer: int, comm: int, tag: int, size: int) -> int:
    return _append(data, SEND, time, peer, comm, tag, size, NO_REQUEST, 0)


def _receive(_: int, time: int, at: int, data: Any, attributes: Any, peer: int, comm: int, tag: int, size: int) -> int:
    return _append(data, RECEIVE, time, peer, comm, tag, size, NO_REQUEST, 0)


def _isend(
    _: int, time: int, at: int, data: Any, attributes: Any, peer: int, comm: int, tag: int, size: int, request: int
) -> int:
    return _append(data, SEND, time, peer, comm, tag, size, request, 0)


def _irecv(
    _: int, time: int, at: int, data: Any, attributes: Any, peer: int, comm: int, tag: int, size: int, request: int
) -> int:
    return _append(data, RECEIVE, time, peer, comm, tag, size, request, 0)


def _irecv_request(_: int, time: int, at: int, data: Any, attributes: Any, request: int) -> int:
    return _append(data, RECEIVE_POSTED, time, 0, 0, 0, 0, request, 0)


def _isend_complete(_: int, time: int, at: int, data: Any, attributes: Any, request: int) -> int:
    return _append(data, SEND_COMPLETED, time, 0, 0, 0, 0, request, 0)


def _probe(_: int, time: int, at: int, data: Any, attributes: Any, peer: int, comm: int, tag: int, message: int) -> int:
    return _append(data, PROBE if message != _NO_MESSAGE else OTHER, time, peer, comm, tag, 0, message, 0)


def _mrecv(_: int, time: int, at: int, data: Any, attributes: Any, message: int, size: int) -> int:
    return _append(data, MATCHED_RECEIVE, time, 0, 0, 0, size, message, 0)


def _imrecv_request(_: int, time: int, at: int, data: Any, attributes: Any, message: int, request: int) -> int:
    return _append(data, MATCHED_POSTING, time, 0, 0, 0, message, request, 0)


def _imrecv(_: int, time: int, at: int, data: Any, attributes: Any, request: int, size: int) -> int:
    return _append(data, POSTED_RECEIVE, time, 0, 0, 0, size, request, 0)


def _collective(
    _: int, time: int, at: int, data: Any, attributes: Any, operation: int, comm: int, root: int, sent: int, got: int
) -> int:
    return _append(data, COLLECTIVE, time, root, comm, operation, sent, NO_REQUEST, got)


def _parameter(_: int, time: int, at: int, data: Any, attributes: Any, parameter: int, value: int) -> int:
    return _append(data, PARAMETER, time, parameter, 0, 0, value, 0, 0)


def _metric(
    _: int, time: int, at: int, data: Any, attributes: Any, metric: int, members: int, kinds: Any, values: Any
) -> int:
    status = 0
    for member in range(members):
        status = _append(data, METRIC, time, metric, member, kinds[member], values[member], 0, 0)
    return status


_MESSAGE = (_U32, _U32, _U32, _U64)
#: By OTF2's name for the event. C allows a callback to ignore trailing arguments.
_HANDLERS: dict[str, tuple[Callable[..., int], tuple[Any, ...]]] = {
    "Enter": (_enter, (_U32,)),
    "Leave": (_leave, (_U32,)),
    "CallingContextEnter": (_context_enter, (_U32,)),
    "CallingContextLeave": (_context_leave, (_U32,)),
    "CallingContextSample": (_sample, (_U32,)),
    "ThreadTaskSwitch": (_task_switch, ()),
    "MeasurementOnOff": (_measurement, (_U8,)),
    "MpiSend": (_send, _MESSAGE),
    "MpiRecv": (_receive, _MESSAGE),
    "MpiIsend": (_isend, (*_MESSAGE, _U64)),
    "MpiIrecv": (_irecv, (*_MESSAGE, _U64)),
    "MpiIrecvRequest": (_irecv_request, (_U64,)),
    "MpiIsendComplete": (_isend_complete, (_U64,)),
    "MpiProbe": (_probe, (_U32, _U32, _U32, types.int64)),
    "MpiMrecv": (_mrecv, (_U64, _U64)),
    "MpiImrecvRequest": (_imrecv_request, (_U64, _U64)),
    "MpiImrecv": (_imrecv, (_U64, _U64)),
    "MpiCollectiveEnd": (_collective, (_U8, _U32, _U32, _U64, _U64)),
    "NonBlockingCollectiveComplete": (_collective, (_U8, _U32, _U32, _U64, _U64)),
    "ParameterInt": (_parameter, (_U32, types.int64)),
    "ParameterUnsignedInt": (_parameter, (_U32, types.int64)),
    "Metric": (_metric, (_U32, _U8, types.CPointer(_U8), types.CPointer(types.int64))),
}


@compiled
def end_of_records(data: Array, holds_events: bool, is_little_endian: bool) -> int:
    """Where the records of a chunk end, which is past `data` if the last is cut. The callbacks never see a cut."""
    at = 0
    while at + 1 < len(data) and data[at] > _END_OF_FILE:
        length = np.int64(data[at + 1])
        if holds_events and data[at] == _TIMESTAMP:
            length = np.int64(7)
        elif length == 255:
            # Eight bytes of length follow, unless this is the one number of a short record, and undefined.
            stated = 0.0
            for byte in range(8 if at + 10 <= len(data) else 0):
                stated = stated * 256 + data[at + 9 - byte if is_little_endian else at + 2 + byte]
            length = np.int64(8 + stated if 0 < stated < 2**24 else 0)
        at += 2 + int(length)
    return at


@cache
def _compile(handler: Callable[..., int], arguments: tuple[Any, ...]) -> Any:
    signature = types.int32(_U64, types.int64, _U64, types.voidptr, types.voidptr, *arguments)
    return numba.cfunc(signature, cache=True)(handler)


def callback_address(event: str) -> int:
    """The callback for an event type. For a type that the model has no place for, it records only the time."""
    return int(_compile(*_HANDLERS.get(event, (_other, ()))).address)
