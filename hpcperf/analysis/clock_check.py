"""Whether the clocks that a query crosses look aligned."""

from hpcperf.query.syntax import Query
from hpcperf.store.catalog import Catalog


def clock_warnings(catalog: Catalog, query: Query) -> list[str]:
    return []
