"""Where the time, the cache misses, the joules and the degrees went.

Importing this package loads nothing heavy: each public name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcperf import mine, power, tune
    from hpcperf.api.align import align
    from hpcperf.api.cluster import cluster
    from hpcperf.api.compare import compare
    from hpcperf.api.correlate import correlate
    from hpcperf.api.demo import demo
    from hpcperf.api.diagnose import diagnose
    from hpcperf.api.export import export
    from hpcperf.api.functions import check, ingest, open, remove
    from hpcperf.api.handle import Store
    from hpcperf.api.heat import heat
    from hpcperf.api.phases import phases
    from hpcperf.api.record import record
    from hpcperf.model.errors import HpcperfError
    from hpcperf.model.result import Result
    from hpcperf.readers.plugins import Reader
    from hpcperf.runtime.annotation import context, iterations, needs, phase, region, value, variable
    from hpcperf.simulate.frequencies import simulate_frequencies
    from hpcperf.simulate.machine import simulate_machine
    from hpcperf.views.report import report
    from hpcperf.views.server import serve

__all__ = [
    "HpcperfError",
    "Reader",
    "Result",
    "Store",
    "align",
    "check",
    "cluster",
    "compare",
    "context",
    "correlate",
    "demo",
    "diagnose",
    "export",
    "heat",
    "ingest",
    "iterations",
    "mine",
    "needs",
    "open",
    "phase",
    "phases",
    "power",
    "record",
    "region",
    "remove",
    "report",
    "serve",
    "simulate_frequencies",
    "simulate_machine",
    "tune",
    "value",
    "variable",
]

_HOMES = {
    "HpcperfError": "model.errors",
    "Reader": "readers.plugins",
    "Result": "model.result",
    "Store": "api.handle",
    "align": "api.align",
    "cluster": "api.cluster",
    "compare": "api.compare",
    "correlate": "api.correlate",
    "diagnose": "api.diagnose",
    "record": "api.record",
    "export": "api.export",
    "phase": "runtime.annotation",
    "region": "runtime.annotation",
    "iterations": "runtime.annotation",
    "context": "runtime.annotation",
    "variable": "runtime.annotation",
    "value": "runtime.annotation",
    "needs": "runtime.annotation",
    "heat": "api.heat",
    "phases": "api.phases",
    "check": "api.functions",
    "demo": "api.demo",
    "ingest": "api.functions",
    "open": "api.functions",
    "report": "views.report",
    "serve": "views.server",
    "remove": "api.functions",
    "simulate_frequencies": "simulate.frequencies",
    "simulate_machine": "simulate.machine",
}
#: Commands with subcommands are modules, with a function for each.
_GROUPS = ("mine", "power", "tune")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hpcperf")
    if name in _GROUPS:
        return import_module(f"hpcperf.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcperf' has no attribute {name!r}")
    # Kept, since a program may look up `hpcperf.region` millions of times.
    found = globals()[name] = getattr(import_module(f"hpcperf.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return list(__all__)
