"""English questions that an analysis answers, and not a query."""

from collections.abc import Callable

from hpcperf.model.result import Result
from hpcperf.store.catalog import Catalog


def analysis_for(catalog: Catalog, question: str) -> Callable[[], Result] | None:
    return None
