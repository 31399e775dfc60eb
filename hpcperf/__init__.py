"""Where the time, the cache misses, the joules and the degrees went.

Importing this package loads nothing heavy: each public name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcperf.api.demo import demo
    from hpcperf.api.functions import check, ingest, open, remove
    from hpcperf.api.handle import Store
    from hpcperf.model.errors import HpcperfError
    from hpcperf.model.result import Result
    from hpcperf.simulate.machine import simulate_machine

__all__ = ["HpcperfError", "Result", "Store", "check", "demo", "ingest", "open", "remove", "simulate_machine"]

_HOMES = {
    "HpcperfError": "model.errors",
    "Result": "model.result",
    "Store": "api.handle",
    "check": "api.functions",
    "demo": "api.demo",
    "ingest": "api.functions",
    "open": "api.functions",
    "remove": "api.functions",
    "simulate_machine": "simulate.machine",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hpcperf")
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcperf' has no attribute {name!r}")
    return getattr(import_module(f"hpcperf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
