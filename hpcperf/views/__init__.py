"""The views: Panel components that work alone in a notebook, or linked in one app.

Every view but `Pareto` takes a store or its path, and as keywords:

- `run`, `time`, `ranks` and `nodes`, as a `Selection` does; or another view's `selection`, which links the two;
- its own parameters, which can also be set later, as in `timeline.color = "region"`;
- `shown`: while that is false, the view loads nothing.

It has its `store` and `selection`, the `notes` that qualify its picture, its `problem` if it has none, and `code()`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcperf.views.analyses import Analyses
    from hpcperf.views.application import app
    from hpcperf.views.contexts import ContextTree
    from hpcperf.views.findings import Findings
    from hpcperf.views.job_map import JobMap
    from hpcperf.views.machine import Machine
    from hpcperf.views.pareto import Pareto, Tuning
    from hpcperf.views.questions import QuestionBox
    from hpcperf.views.samples import Samples
    from hpcperf.views.selection import Selection
    from hpcperf.views.stages import Stages
    from hpcperf.views.timeline import Timeline

__all__ = [
    "Analyses",
    "ContextTree",
    "Findings",
    "JobMap",
    "Machine",
    "Pareto",
    "QuestionBox",
    "Samples",
    "Selection",
    "Stages",
    "Timeline",
    "Tuning",
    "app",
]

_HOMES = {
    "Analyses": "analyses",
    "ContextTree": "contexts",
    "Findings": "findings",
    "JobMap": "job_map",
    "Machine": "machine",
    "Stages": "stages",
    "Pareto": "pareto",
    "QuestionBox": "questions",
    "Samples": "samples",
    "Selection": "selection",
    "Timeline": "timeline",
    "Tuning": "pareto",
    "app": "application",
}


def __getattr__(name: str) -> Any:
    """`Result.plot` comes through this package, and need not load every view."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcperf.views' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
