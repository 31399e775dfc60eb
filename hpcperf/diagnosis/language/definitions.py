"""Properties, objectives and metrics, as a file gives them and as they are after parsing."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from hpcperf.query.syntax import Node

Scope = Literal["rank", "node", "rack", "run"]
Expression = str | float
Names = str | list[str]


class MetricEntry(Struct, forbid_unknown_fields=True):
    name: str
    value: Expression | list[str]
    where: str = ""
    scope: Scope | None = None
    whole: bool = False
    optional: Names = []
    unit: str = ""
    description: str = ""


class ObjectiveEntry(Struct, forbid_unknown_fields=True):
    name: str
    condition: str
    scope: Scope = "run"
    where: str = ""
    by: Names = []
    requires: Names = []
    severity: Expression = 1.0
    optional: Names = []
    advice: str = ""


class PropertyEntry(Struct, forbid_unknown_fields=True):
    name: str
    condition: str
    scope: Scope = "run"
    where: str = ""
    by: Names = []
    narrow: Names = []
    refines: str = ""
    patterns: Names = []
    unless: Names = []
    seconds: Expression = ""
    severity: Expression = ""
    confidence: Expression = 1.0
    joules: Expression = ""
    culprits: str = ""
    overlaps: bool = False
    explained_by: Names = []
    explains: Names = []
    gates: bool = True
    optional: Names = []
    says: str = ""
    advice: str = ""
    advice_in: dict[str, str] = {}
    evidence: Names = []


class PropertyFile(Struct, forbid_unknown_fields=True):
    metric: list[MetricEntry] = []
    property: list[PropertyEntry] = []
    objective: list[ObjectiveEntry] = []


@dataclass(frozen=True)
class Metric:
    name: str
    #: The first that the run has the data for counts.
    alternatives: tuple[Node, ...]
    where: Node | None
    scope: Scope | None
    #: Whether it is of the whole run, whatever the property that uses it filters or groups by.
    whole: bool
    unit: str
    description: str


@dataclass(frozen=True)
class Property:
    """An objective is the property that holds where it is missed."""

    name: str
    scope: Scope
    condition: Node
    severity: Node
    confidence: Node
    seconds: Node | None = None
    joules: Node | None = None
    culprits: Node | None = None
    where: Node | None = None
    by: tuple[str, ...] = ()
    narrow: tuple[str, ...] = ()
    refines: str = ""
    patterns: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    overlaps: bool = False
    explained_by: tuple[str, ...] = ()
    explains: tuple[str, ...] = ()
    gates: bool = True
    says: str = ""
    advice: str = ""
    advice_in: dict[str, str] = field(default_factory=dict)
    evidence: tuple[Node, ...] = ()
    is_objective: bool = False
    requires: tuple[str, ...] = ()
    is_built_in: bool = False


@dataclass
class Definitions:
    metrics: dict[str, Metric] = field(default_factory=dict)
    properties: dict[str, Property] = field(default_factory=dict)

    def lineage(self, name: str) -> list[str]:
        """A property, and then those that it refines."""
        parent = self.properties[name].refines
        return [name, *(self.lineage(parent) if parent else [])]
