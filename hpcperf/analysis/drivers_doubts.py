"""Warnings about what a fit rests on: the clocks of its runs, and drivers that are read too seldom."""

from hpcperf.analysis.clock_check import clock_warnings
from hpcperf.analysis.drivers import Variable
from hpcperf.analysis.drivers_program import PHASE, ProgramVariable
from hpcperf.analysis.drivers_study import Study
from hpcperf.model.errors import listing
from hpcperf.model.metrics import Kind
from hpcperf.model.times import format_duration
from hpcperf.query.syntax import Call, Literal, Name, Output, Query, Test
from hpcperf.store.catalog import Catalog

_CHECKED_RUNS = 2
#: A driver is slow if its readings are this many steps apart.
_SLOW = 1.9


def misaligned_clocks(catalog: Catalog, study: Study) -> list[str]:
    """A temperature is too slow to show an offset, so the meter, which often shares its clock, is checked too."""
    program = [one for one in study.drivers if isinstance(one, ProgramVariable)]
    runs = dict.fromkeys(trace.run.name for one in program for traces in one.traces.values() for trace in traces)
    calls = [Call("sum", (Name("energy"),)), Call("mean", (Name(study.target.name),))]
    queries = [
        Query((Output(call),), where=Test("=", Name("run"), (Literal(run),)), group_by=(Name(PHASE),))
        for run in list(runs)[:_CHECKED_RUNS]
        for call in calls
    ]
    return list(dict.fromkeys(warning for query in queries for warning in clock_warnings(catalog, query)))


def slow_drivers(study: Study) -> list[str]:
    """A held value is known between its readings, and so is never slow."""
    steps = {
        driver.name: max((one.step for one in driver.series if one.metric.kind != Kind.HELD), default=0)
        for driver in study.drivers
        if isinstance(driver, Variable)
    }
    slow = {name: step for name, step in steps.items() if step >= _SLOW * study.step}
    if not slow:
        return []
    told = listing(f"{name} (every {format_duration(step)})" for name, step in slow.items())
    return [
        f"Read less often than the step of {format_duration(study.step)}: {told}. If such a driver moves between its "
        "readings, its effect comes out too small, and one that moves with it may pass for significant. Check with "
        f"--step {format_duration(2 * max(slow.values()))}."
    ]
