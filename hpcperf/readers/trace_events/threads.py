"""Which rank, node and device each pid and tid of a trace-event file is."""

import re
from dataclasses import dataclass, field
from typing import Any

from hpcperf.model.shapes import Location, natural_order

#: Kineto's categories of work on a device, in its present and its earlier spelling.
DEVICE_CATEGORIES = {
    *("kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_profiler_range", "cuda_sync"),
    *("memcpy", "memset"),
}
_DEVICE_PROCESS = re.compile(
    r"(?:/device:|/)?(?:GPU|XPU|NPU|TPU|Device)[ :_#-]*(\d+)\b|(?:COPY|GPU|GPU Barriers\d+|CUDA functions)$",
    re.IGNORECASE,
)
#: rocprof, TensorFlow and Kineto (for its overhead) draw parts of one process under pids of their own.
_LANE = re.compile(r"CPU (HIP|HSA|KFD) API|Markers and Ranges|/host:|/device:CPU|/cpu:|/job:localhost|Allocators|-1$")
#: TensorFlow's summaries of a device's streams.
_DERIVED_LINE = re.compile(r"Steps|(TensorFlow|Framework) (Name Scope|Ops)|XLA (Modules|Ops|TraceMe)|Source( code)?")
_RANK_IN_NAME = re.compile(r"\brank[ :=_#-]*(\d{1,9})\b", re.IGNORECASE)
_HOST_KEYS = ("host_name", "hostname", "host", "node")
Header = dict[str, Any]


def described_in(header: Header) -> list[Header]:
    """The header, and the objects in it in which tracers describe a run."""
    keys = ("otherData", "metadata", "viztracer_metadata", "distributedInfo")
    return [header, *(entry for key in keys if isinstance(entry := header.get(key), dict))]


@dataclass
class Threads:
    """Collects what a file says about its processes and threads, in any order."""

    #: The names of the metadata events that `describe` takes. HH is dftracer's for the host.
    METADATA = ("process_name", "process_labels", "thread_name", "HH")

    ids: dict[tuple[str, str], int] = field(default_factory=dict)
    with_device_work: set[int] = field(default_factory=set)
    with_other_work: set[int] = field(default_factory=set)
    process_names: dict[str, list[str]] = field(default_factory=dict)
    thread_names: dict[tuple[str, str], str] = field(default_factory=dict)
    nodes: dict[str, str] = field(default_factory=dict)

    def id(self, pid: str, tid: str) -> int:
        return self.ids.setdefault((pid, tid), len(self.ids))

    def describe(self, pid: str, tid: str, subject: str, text: str) -> None:
        if subject == "thread_name":
            self.thread_names[pid, tid] = text
        elif subject == "HH":
            self.nodes[pid] = text
        else:
            self.process_names.setdefault(pid, []).append(text.strip())

    def _names(self, pid: str) -> list[str]:
        return [*self.process_names.get(pid, []), pid]

    def _device(self, pid: str) -> str | None:
        """The device that a process stands for ("" if unnumbered), or None if it is no device."""
        return next((match[1] or "" for name in self._names(pid) if (match := _DEVICE_PROCESS.match(name))), None)

    def _named_rank(self, pid: str) -> int | None:
        return next((int(match[1]) for name in self._names(pid) if (match := _RANK_IN_NAME.search(name))), None)

    def _is_stream(self, pid: str, thread: int) -> bool:
        # Kineto labels pids 0 to 15 as GPUs, even where a container gave one of them to the program.
        if self._device(pid) is not None and "CPU" not in self._names(pid):
            return True
        return thread in self.with_device_work and thread not in self.with_other_work

    def _is_lane(self, pid: str) -> bool:
        return any(_LANE.match(name) for name in self._names(pid))

    def repeated_streams(self) -> set[int]:
        """TensorFlow 1 draws each kernel on its stream, and again on `stream:all`."""
        streams = {pid: name for pid, names in self.process_names.items() for name in names if "/stream:" in name}
        detailed = {self._device(pid) for pid, name in streams.items() if "/stream:all" not in name}
        repeats = {pid for pid, name in streams.items() if "/stream:all" in name and self._device(pid) in detailed}
        return {thread for (pid, _), thread in self.ids.items() if pid in repeats}

    def derived_lines(self) -> set[int]:
        """TensorFlow 2 draws steps and operations on lines beside the streams that do their work."""
        detailed = {pid for (pid, _), name in self.thread_names.items() if name.startswith("Stream #")}
        lines = (key for key, name in self.thread_names.items() if key[0] in detailed and _DERIVED_LINE.fullmatch(name))
        return {self.ids[key] for key in lines if key in self.ids}

    def locations(self, used: set[int], header: Header) -> dict[int, Location]:
        """The location of each thread in use: host threads first, and of those each process's main thread."""

        def order(entry: tuple[tuple[str, str], int]) -> tuple[object, ...]:
            (pid, tid), thread = entry
            return self._is_stream(pid, thread), self._is_lane(pid), natural_order(pid), pid != tid, natural_order(tid)

        entries = sorted((entry for entry in self.ids.items() if entry[1] in used), key=order)
        on_host = list(dict.fromkeys(pid for (pid, _), thread in entries if not self._is_stream(pid, thread)))
        hosts = [pid for pid in on_host if not self._is_lane(pid)] or on_host[:1]
        places, taken = {}, set()
        for (pid, tid), thread in entries:
            place = places[thread] = self.process(pid, hosts, header)
            if self._is_stream(pid, thread):
                device = tid if pid == "CUDA functions" else self._device(pid)
                # Kineto gives a device's work the device's number as its pid.
                place.kind, place.device = "stream", pid if device is None and pid not in hosts else device or ""
            identity = place.rank if place.rank is not None else place.process, place.kind, place.device
            place.thread = f"{pid}:{tid}" if (*identity, tid) in taken else tid or "0"
            taken.add((*identity, tid))
        return places

    def process(self, pid: str, hosts: list[str], header: Header) -> Location:
        """The rank that a pid belongs to. A device or a lane belongs to the first host process."""
        owner = pid if pid in hosts or not hosts or self._named_rank(pid) is not None else hosts[0]
        described = described_in(header)
        stated = next((str(entry["rank"]) for entry in reversed(described) if "rank" in entry), "")
        rank = int(stated) if re.fullmatch(r"\d{1,9}", stated) else self._named_rank(owner)
        named = (entry[key] for entry in described for key in _HOST_KEYS if isinstance(entry.get(key), str))
        node = self.nodes.get(owner) or next(named, "")
        return Location(rank, node=node, process=(owner if hosts else "") or "0")

    def device_label(self, pid: str) -> dict[str, str]:
        device = "CPU" not in self._names(pid) and self._device(pid)
        return {"device": device} if device else {}
