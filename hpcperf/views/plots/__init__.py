"""The default pictures of results: one module for each analysis, and `answer` for a query."""

from importlib import import_module
from typing import Any

from hpcperf.model.result import Result
from hpcperf.views.style import load_backend


def plot_result(result: Result) -> Any:
    load_backend()
    return import_module(f"{__name__}.{result.analysis or 'answer'}").plot(result)
