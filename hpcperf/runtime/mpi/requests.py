"""Requests that know what they are of, so that a receive is recorded in the call that completes it."""

from collections.abc import Callable, Sequence
from typing import Any

from hpcperf.runtime.mpi.calls import Call, Message, traced

#: Makes the record of a receive from its status.
Receipt = Callable[[Any], list[Message]]


class _StandIn(type):
    """`isinstance(x, MPI.Request)` must stay true for requests that are not traced, such as a file's."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__instancecheck__(cls.__dict__.get("_original", cls), instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls.__dict__.get("_original", cls), subclass)


def _finished(method: str, result: Any, count: int) -> Sequence[int]:
    """The requests that a call completed, in the order of its statuses. Lower-case methods give objects as well."""
    outcome = result if isinstance(result, tuple) else (result,)
    if method.endswith("any"):
        return [outcome[0]] if outcome[0] >= 0 else []
    if method.endswith("some"):
        return outcome[0] or []
    return range(count) if method.lower().startswith("wait") or outcome[0] else []


class Requests:
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        completions = {
            name: self._completion(mpi.Request, name)
            for verb in ("Wait", "Test", "wait", "test")
            for name in (verb, f"{verb}any", f"{verb}all", f"{verb}some")
            if hasattr(mpi.Request, name)
        }
        start_all = mpi.Prequest.Startall
        starts = {
            "Start": traced(mpi.Prequest.Start, "Start", "", lambda call: _start([call.subject])),
            "Startall": classmethod(
                traced(
                    lambda cls, *args, **kwargs: start_all(*args, **kwargs), "Startall", "requests",
                    lambda call: _start(call.arguments["requests"]),
                )
            ),
        }  # fmt: skip
        self.plain = self._subclass(mpi.Request, completions)
        self.persistent = self._subclass(mpi.Prequest, completions | starts)

    def _subclass(self, original: type, methods: dict[str, Any]) -> Any:
        return _StandIn(original.__name__, (original,), {"_original": original, "__module__": "mpi4py.MPI", **methods})

    def of_call(self, request: Any, receipt: Receipt | None = None) -> Any:
        known = self.plain(request)
        known._receipt = receipt
        return known

    def of_persistent(self, request: Any, sends: list[Message], receipt: Receipt | None = None) -> Any:
        known = self.persistent(request)
        known._sends, known._receipt_when_started = sends, receipt
        return known

    def _completion(self, base: Any, method: str) -> Any:
        original, is_single = getattr(base, method), method.lower() in ("wait", "test")
        has_many = method.endswith(("all", "some"))

        def defaults(arguments: dict[str, Any]) -> None:
            key = "statuses" if has_many else "status"
            if arguments.get(key) is None:
                arguments[key] = [] if has_many else self._mpi.Status()  # mpi4py extends the list

        def describe(call: Call) -> list[Message] | None:
            requests = [call.subject] if is_single else call.arguments["requests"]
            statuses = call.arguments["statuses"] if has_many else [call.arguments["status"]]
            finished = _finished(method, call.result, len(requests))
            if not finished and method.lower().startswith("test"):
                return None
            messages: list[Message] = []
            for index, status in zip(finished, statuses, strict=False):
                if receipt := getattr(requests[index], "_receipt", None):
                    requests[index]._receipt = None
                    messages += [] if status.Is_cancelled() else receipt(status)
            return messages

        if is_single:
            return traced(original, method, "status", describe, defaults)
        parameters = "requests statuses" if has_many else "requests status"
        return classmethod(
            traced(lambda cls, *args, **kwargs: original(*args, **kwargs), method, parameters, describe, defaults)
        )


def _start(requests: Sequence[Any]) -> list[Message]:
    for request in requests:
        if receipt := getattr(request, "_receipt_when_started", None):
            request._receipt = receipt
    return [message for request in requests for message in getattr(request, "_sends", ())]
