"""`show=`: a supporting table in place of an analysis's main one."""

from dataclasses import replace

from hpcperf.api.arguments import one_of
from hpcperf.model.result import Result


def shown(result: Result, show: str, own_name: str) -> Result:
    """The table keeps the notes of the whole analysis."""
    name = one_of(show, [own_name, *result.details], "--show")
    return result if name == own_name else replace(result.details[name], notes=result.notes)
