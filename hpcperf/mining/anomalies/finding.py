"""One anomaly."""

from dataclasses import dataclass
from typing import Literal

#: Of each kind, only the strongest are reported.
MOST_FINDINGS = 100


@dataclass(frozen=True)
class Finding:
    kind: Literal["node", "job", "burst"]
    #: How far it is past what chance would give, where 1 is the threshold.
    score: float
    #: What makes it odd, the strongest first.
    features: list[str]
    description: str
    nodes: list[str]
    #: Unix nanoseconds, the end excluded; MISSING if the data has no wall clock.
    start: int
    end: int
    job: str | None = None
    template: str | None = None
