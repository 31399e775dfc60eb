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
_DEVICE_PROCESS = re.compile(r"(?:/device:)?(?:GPU|XPU|NPU|Device)[ :_#-]*(\d+)\b|COPY$|GPU$", re.IGNORECASE)
_RANK_IN_NAME = re.compile(r"\brank[ :=_#-]*(\d{1,9})\b", re.IGNORECASE)
_HOST_KEYS = ("host_name", "hostname", "host", "node")


@dataclass
class Threads:
    """Collects what a file says about its processes and threads, in any order."""

    ids: dict[tuple[str, str], int] = field(default_factory=dict)
    device_threads: set[int] = field(default_factory=set)
    process_names: dict[str, list[str]] = field(default_factory=dict)

    def id(self, pid: str, tid: str) -> int:
        return self.ids.setdefault((pid, tid), len(self.ids))

    def _device(self, pid: str) -> str | None:
        """The device that a process stands for ("" if unnumbered), or None if it is no device."""
        for name in [*self.process_names.get(pid, []), pid]:
            if match := _DEVICE_PROCESS.match(name.strip()):
                return match[1] or ""
        return None

    def _named_rank(self, pid: str) -> int | None:
        names = [*self.process_names.get(pid, []), pid]
        return next((int(match[1]) for name in names if (match := _RANK_IN_NAME.search(name))), None)

    def is_stream(self, pid: str, thread: int) -> bool:
        return thread in self.device_threads or self._device(pid) is not None

    def locations(self, used: set[int], header: dict[str, Any]) -> dict[int, Location]:
        """The location of each thread in use: host threads first, and of those each process's main thread."""
        entries = [(pid, tid, thread) for (pid, tid), thread in self.ids.items() if thread in used]
        entries.sort(key=lambda e: (self.is_stream(e[0], e[2]), natural_order(e[0]), e[0] != e[1], natural_order(e[1])))
        hosts = list(dict.fromkeys(pid for pid, _, thread in entries if not self.is_stream(pid, thread)))
        places, taken = {}, set()
        for pid, tid, thread in entries:
            place = places[thread] = self.process(pid, hosts, header)
            if self.is_stream(pid, thread):
                device = self._device(pid)
                # Kineto gives a device's work the device's number as its pid.
                place.kind, place.device = "stream", pid if device is None and pid not in hosts else device or ""
            identity = place.rank if place.rank is not None else place.process, place.kind, place.device
            place.thread = f"{pid}:{tid}" if (*identity, tid) in taken else tid or "0"
            taken.add((*identity, tid))
        return places

    def process(self, pid: str, hosts: list[str], header: dict[str, Any]) -> Location:
        """The rank that a pid belongs to. A device belongs to the first host process."""
        owner = pid if pid in hosts or not hosts or self._named_rank(pid) is not None else hosts[0]
        described = [
            entry for key in ("distributedInfo", "otherData", "metadata") if isinstance(entry := header.get(key), dict)
        ]
        stated = next((str(entry["rank"]) for entry in [*described, header] if "rank" in entry), "")
        rank = int(stated) if re.fullmatch(r"\d{1,9}", stated) else self._named_rank(owner)
        node = next((e[key] for e in [header, *described] for key in _HOST_KEYS if isinstance(e.get(key), str)), "")
        return Location(rank, node=node, process=(owner if hosts else "") or "0")

    def device_label(self, pid: str) -> dict[str, str]:
        return {"device": device} if (device := self._device(pid)) else {}
