"""The definitions of an OTF2 archive under way. Each is numbered when first needed, and all are written last."""

from collections import Counter
from typing import Any

import _otf2

from hpcperf.model import activity
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Kind, Metric

UNDEFINED = 2**32 - 1
#: The role from which an import tells each activity.
_ROLES = {
    activity.COMMUNICATION: _otf2.REGION_ROLE_DATA_TRANSFER,
    activity.SYNCHRONIZATION: _otf2.REGION_ROLE_BARRIER,
    activity.IO: _otf2.REGION_ROLE_FILE_IO,
    activity.COMPUTE: _otf2.REGION_ROLE_KERNEL,
}
_MODES = {
    Kind.INSTANT: _otf2.METRIC_ABSOLUTE_POINT,
    Kind.HELD: _otf2.METRIC_ABSOLUTE_NEXT,
    Kind.COUNTER: _otf2.METRIC_ACCUMULATED_START,
}


class Definitions:
    def __init__(self) -> None:
        self._records: list[tuple[str, tuple[Any, ...]]] = []
        self._counts: Counter[str] = Counter()
        self._known: dict[object, int] = {}
        self.text("")
        self.machine = self.add("SystemTreeNode", self.text("machine"), self.text("machine"), UNDEFINED)

    def add(self, kind: str, *fields: Any) -> int:
        family = "MetricClass" if kind == "MetricInstance" else kind  # they share their numbers
        self._records.append((kind, (self._counts[family], *fields)))
        self._counts[family] += 1
        return self._counts[family] - 1

    def _once(self, key: object, kind: str, *fields: Any) -> int:
        if (kind, key) not in self._known:
            self._known[kind, key] = self.add(kind, *fields)
        return self._known[kind, key]

    def text(self, text: str) -> int:
        return self._once(text, "String", text.replace("\0", " ").encode("utf-8", "replace").decode())

    def node(self, name: str, device: str = "") -> int:
        node = self.machine
        if name:
            node = self._once(name, "SystemTreeNode", self.text(name), self.text("node"), node)
        if device and ("SystemTreeNode", (name, device)) not in self._known:
            # Named as its class, or an import would take it for a host where there is none.
            text = self.text(f"device {device}")
            part = self._once((name, device), "SystemTreeNode", text, text, node)
            self._records.append(("SystemTreeNodeDomain", (part, _otf2.SYSTEM_TREE_DOMAIN_ACCELERATOR_DEVICE)))
        return self._known["SystemTreeNode", (name, device)] if device else node

    def region(self, frame: Frame) -> int:
        name, is_mpi = self.text(frame.value), frame.value.startswith(("MPI_", "PMPI_"))
        is_implied = frame.activity == activity.activity_of(frame.value)
        role = _otf2.REGION_ROLE_FUNCTION if is_implied else _ROLES.get(frame.activity, _otf2.REGION_ROLE_FUNCTION)
        paradigm = _otf2.PARADIGM_MPI if is_mpi else _otf2.PARADIGM_USER
        flags = _otf2.REGION_FLAG_PHASE if frame.phase else _otf2.REGION_FLAG_NONE
        return self._once((name, role.value, frame.phase), "Region", name, name, 0, role, paradigm, flags, 0, 0, 0)

    def member(self, name: str, metric: Metric, kind: Kind) -> int:
        unit = self.text("#" if metric.unit == "count" else metric.unit)
        fields = (
            self.text(name),
            0,
            _otf2.METRIC_TYPE_OTHER,
            _MODES[kind],
            _otf2.TYPE_DOUBLE,
            _otf2.BASE_DECIMAL,
            0,
            unit,
        )
        return self._once((name, kind, metric.unit), "MetricMember", *fields)

    def write(self, writer: Any) -> None:
        """Whatever a definition names was numbered, and so is written, before it."""
        for kind, fields in self._records:
            getattr(_otf2, f"GlobalDefWriter_Write{kind}")(writer, *fields)
