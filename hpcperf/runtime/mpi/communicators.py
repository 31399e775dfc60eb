"""Communicators whose calls are traced, as are those of the communicators that are made from them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hpcperf.runtime.mpi.calls import Call, Message, traced
from hpcperf.runtime.mpi.requests import Requests
from hpcperf.runtime.mpi.sizes import UNKNOWN, buffer_bytes, pickles
from hpcperf.runtime.spool import COLLECTIVE, RECEIVE, SEND
from hpcperf.runtime.state import process

_SENDS = ("Send", "Bsend", "Ssend", "Rsend")
_RECEIVING = "buf source tag status"
#: Each collective's parameters for buffers, and whether a count of its sending or receiving side is for each rank.
_COLLECTIVES = {
    "Barrier": ("", False, False),
    "Bcast": ("buf root", False, False),
    "Gather": ("sendbuf recvbuf root", False, True),
    "Gatherv": ("sendbuf recvbuf root", False, True),
    "Scatter": ("sendbuf recvbuf root", True, False),
    "Scatterv": ("sendbuf recvbuf root", True, False),
    "Allgather": ("sendbuf recvbuf", False, True),
    "Allgatherv": ("sendbuf recvbuf", False, True),
    "Alltoall": ("sendbuf recvbuf", True, True),
    "Alltoallv": ("sendbuf recvbuf", True, True),
    "Alltoallw": ("", True, True),
    "Reduce": ("sendbuf recvbuf op root", False, False),
    "Allreduce": ("sendbuf recvbuf op", False, False),
    "Reduce_scatter": ("sendbuf recvbuf recvcounts op", False, False),
    "Reduce_scatter_block": ("sendbuf recvbuf op", True, False),
    "Scan": ("sendbuf recvbuf op", False, False),
    "Exscan": ("sendbuf recvbuf op", False, False),
}
_NEIGHBOURLY = [f"neighbor_{name}" for name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw")]
_MAKERS = (
    *("Dup", "Dup_with_info", "Clone", "Create", "Create_group", "Split", "Split_type", "Sub"),
    *("Create_cart", "Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent"),
)


class Members:
    """A communicator's ranks in COMM_WORLD, and a number that they all work out alike, with no message."""

    def __init__(self, number: int, ranks: Sequence[int], own: int) -> None:
        self.number, self.ranks, self.own = number, ranks, own
        self._children = Counter[bytes]()

    def child(self, ranks: Sequence[int], own: int) -> "Members":
        digest = hashlib.blake2b(repr((self.number, ranks)).encode()).digest()
        self._children[digest] += 1
        number = hashlib.blake2b(digest + b"%d" % self._children[digest], digest_size=6).digest()
        return Members(int.from_bytes(number), ranks, own)

    def message(self, kind: int, peer: int, size: int, tag: int) -> list[Message]:
        """None to or from PROC_NULL."""
        return [Message(kind, self.ranks[peer], int(size), int(tag), self.number)] if peer >= 0 else []


class Communicators:
    def __init__(self, mpi: Any, requests: Requests) -> None:
        self._mpi, self._requests, self._world = mpi, requests, mpi.COMM_WORLD
        bases = (mpi.Intracomm, mpi.Cartcomm, mpi.Graphcomm, mpi.Distgraphcomm)
        self._classes = {base: self._subclass(base) for base in bases}

    def world(self) -> Any:
        world = self._classes[self._mpi.Intracomm](self._world)
        if self._mpi.Is_initialized():
            self._members(world)
        return world

    def _members(self, communicator: Any) -> Members:
        if "_members" not in vars(communicator):
            if communicator != self._world:
                raise LookupError("made by a call that is not traced")
            communicator._members = Members(0, range(self._world.Get_size()), self._world.Get_rank())
            if session := process.session():
                session.set_rank(communicator._members.own)
        found: Members = communicator._members
        return found

    def _subclass(self, base: Any) -> Any:
        methods: dict[str, Any] = {"__module__": "mpi4py.MPI"}

        def trace(method: str, *how: Any, **options: Any) -> None:
            if hasattr(base, method):
                methods[method] = traced(getattr(base, method), method, *how, **options)

        self._trace_sends(trace)
        self._trace_receives(trace)
        for name, (parameters, *_) in _COLLECTIVES.items():
            trace(name, parameters, partial(self._collective, name))
            of_objects = parameters.replace("sendbuf recvbuf", "sendobj").replace("buf", "obj")
            trace(name.lower(), of_objects, partial(self._collective, name.lower()))
        for name in [*map(str.lower, _COLLECTIVES), *_NEIGHBOURLY]:
            trace(f"I{name}", wrap=self._request)
        for name in ["probe", *_NEIGHBOURLY]:
            trace(name)
            trace(name.capitalize())
        methods |= {name: self._maker(getattr(base, name)) for name in _MAKERS if hasattr(base, name)}
        methods["__reduce__"] = lambda one: "COMM_WORLD" if one == self._world else base(one).__reduce__()
        methods["Abort"] = _flushing(base.Abort)
        return type(base.__name__, (base,), methods)

    def _trace_sends(self, trace: Callable[..., None]) -> None:
        for name in _SENDS:
            for method, parameters in ((name, "buf dest tag"), (name.lower(), "obj dest tag")):
                trace(method, parameters, self._sent)
                immediate = f"I{name.lower()}" if method == name else f"i{method}"
                trace(immediate, parameters, self._sent, wrap=self._request)
            trace(f"{name}_init", "buf dest tag", wrap=lambda call: self._persistent(call, self._sent(call)))

    def _trace_receives(self, trace: Callable[..., None]) -> None:
        def exchanged(call: Call) -> list[Message]:
            return self._sent(call) + self._received(call)

        for method in ("Recv", "recv"):
            trace(method, _RECEIVING, self._received, self._with_status)
        for method in ("Irecv", "irecv"):
            trace(method, wrap=lambda call: self._requests.of_call(call.result, partial(self._receipt, call.subject)))
        trace("Recv_init", wrap=lambda call: self._persistent(call, [], partial(self._receipt, call.subject)))
        for method, first in (("Sendrecv", "sendbuf"), ("sendrecv", "sendobj")):
            trace(method, f"{first} dest sendtag recvbuf source recvtag status", exchanged, self._with_status)
        trace("Sendrecv_replace", "buf dest sendtag source recvtag status", exchanged, self._with_status)
        # A matching probe takes its message, so the receive is recorded there.
        for method in ("Mprobe", "mprobe", "Improbe", "improbe"):
            trace(method, "source tag status", self._probed, self._with_status)

    def _with_status(self, arguments: dict[str, Any]) -> None:
        if arguments.get("status") is None:
            arguments["status"] = self._mpi.Status()

    def _request(self, call: Call) -> Any:
        return self._requests.of_call(call.result)

    def _persistent(self, call: Call, sends: list[Message], receipt: Any = None) -> Any:
        return self._requests.of_persistent(call.result, sends, receipt)

    def _sent(self, call: Call) -> list[Message]:
        given = call.arguments
        if "obj" in given or "sendobj" in given:
            size = pickles.dumped[0] if pickles.dumped else UNKNOWN
        else:
            size = buffer_bytes(given.get("buf", given.get("sendbuf")))
        tag = given.get("tag", given.get("sendtag", 0))
        return self._members(call.subject).message(SEND, given["dest"], size, tag)

    def _received(self, call: Call) -> list[Message]:
        return self._receipt(call.subject, call.arguments["status"])

    def _probed(self, call: Call) -> list[Message] | None:
        return None if call.result is None else self._received(call)

    def _receipt(self, communicator: Any, status: Any) -> list[Message]:
        size = status.Get_count(self._mpi.BYTE)
        return self._members(communicator).message(RECEIVE, status.Get_source(), size, status.Get_tag())

    def _collective(self, method: str, call: Call) -> list[Message]:
        members, name = self._members(call.subject), method.capitalize()
        parameters, sends_to_each, receives_from_each = _COLLECTIVES[name]
        root = call.arguments.get("root", 0) if "root" in parameters else None
        if method != name:
            sent = _pickled(pickles.dumped, sends_to_each)
            received = _pickled(pickles.loaded, receives_from_each)
        else:
            ranks = len(members.ranks)
            sent, received = self._buffers(call, ranks if sends_to_each else 1, ranks if receives_from_each else 1)
        is_from_root = name.startswith(("Bcast", "Scatter"))
        if name == "Barrier":
            sent = received = 0
        elif name == "Alltoallw":  # which has a datatype for each rank
            sent = received = UNKNOWN
        elif root is not None and root != members.own:
            sent, received = (0, received) if is_from_root else (sent, 0)
        elif name == "Bcast":
            received = 0
        peer = UNKNOWN if root is None else members.ranks[root]
        return [Message(COLLECTIVE, peer, sent, UNKNOWN, members.number, received)]

    def _buffers(self, call: Call, sent_blocks: int, received_blocks: int) -> tuple[int, int]:
        sending, receiving = (call.arguments.get(key, call.arguments.get("buf")) for key in ("sendbuf", "recvbuf"))
        if sending is self._mpi.IN_PLACE:
            received = buffer_bytes(receiving, received_blocks)
            return received * sent_blocks // received_blocks, received
        sent = buffer_bytes(sending, sent_blocks)
        if receiving is self._mpi.IN_PLACE:
            return sent, sent // sent_blocks
        return sent, buffer_bytes(receiving, received_blocks)

    def _maker(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def make(parent: Any, *args: Any, **kwargs: Any) -> Any:
            made = original(parent, *args, **kwargs)
            if made == self._mpi.COMM_NULL or (parent != self._world and "_members" not in vars(parent)):
                return made
            group, world = made.Get_group(), self._world.Get_group()
            ranks = self._mpi.Group.Translate_ranks(group, list(range(made.Get_size())), world)
            group.Free()
            world.Free()
            made = self._classes[type(made)](made) if type(made) in self._classes else made
            if hasattr(made, "__dict__"):
                made._members = self._members(parent).child(ranks, made.Get_rank())
            return made

        return make


def _pickled(sizes: list[int], is_for_each: bool) -> int:
    return UNKNOWN if not sizes else sum(sizes) if is_for_each else sizes[0]


def _flushing(abort: Callable[..., Any]) -> Callable[..., Any]:
    def flush_and_abort(*args: Any, **kwargs: Any) -> Any:
        if session := process.session():
            session.flush()
        return abort(*args, **kwargs)

    return flush_and_abort
