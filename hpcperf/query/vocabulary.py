"""The names that a store gives meaning to: keys, their values, and measures."""

from dataclasses import dataclass

from hpcperf.model.activity import ACTIVITIES
from hpcperf.model.contexts import CONTEXT_KEYS
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.jobs import MOMENTS, STATES
from hpcperf.model.metrics import QUANTITIES, Metric
from hpcperf.model.shapes import MESSAGE_KINDS, Shape
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import format_duration
from hpcperf.query.meters import is_estimate, is_meter
from hpcperf.query.points import point_keys
from hpcperf.query.scope import Scope
from hpcperf.query.states import state_keys
from hpcperf.store.catalog import Catalog
from hpcperf.store.log_counts import ALL_LINES, count_series, find_template
from hpcperf.store.records import Records
from hpcperf.store.runs import LOCATION_KEYS, Run
from hpcperf.store.series import Series

POINT_SHAPES: tuple[Shape, ...] = ("samples", "messages", "profiles")
#: Where a run holds a measure in several shapes, the first of these is used.
_PREFERENCE: tuple[Shape, ...] = ("states", "profiles", "samples", "messages")
_BUILT_IN: dict[str, Shape] = {
    "duration": "states", "elapsed": "states", "calls": "states", "time": "states",
    "messages": "messages", "samples": "samples",
}  # fmt: skip


RECORD_SHAPES = ("jobs", "steps", "logs")
#: Measures that are the IT energy times a factor, and the two whose ratio is the PUE.
WEIGHTED = ("cost", "co2", "cooling_energy", "facility_energy")
PUE_PARTS = ("#facility energy", "#IT energy")
#: Columns of jobs that come from meters, and those that are a count times the elapsed hours.
ATTRIBUTED = ("energy", *WEIGHTED)
HOURS = {"node_hours": "nodes", "cpu_hours": "cpus", "gpu_hours": "gpus"}


def record_columns(records: Records) -> list[str]:
    """The standard columns, whether or not this log has them; then what the log has besides."""
    standard = ["job", *["step"] * (records.shape == "steps"), "name", "user", "state", *MOMENTS, "elapsed", "nodes"]
    attributed = ATTRIBUTED if records.shape == "jobs" else ATTRIBUTED[:1]
    return list(dict.fromkeys([*standard, "nodelist", "cpus", *attributed, *HOURS, *records.names]))


def run_keys(run: Run) -> set[str]:
    return {"run", *run.metadata}


def context_keys(run: Run) -> set[str]:
    """The keys that say where in a run something happened."""
    return {*LOCATION_KEYS, *CONTEXT_KEYS, *run.attributes, *state_keys(run)}


def all_keys(catalog: Catalog) -> set[str]:
    keys = {"run", "time", "iteration", "sensor", "metric", *LOCATION_KEYS, *CONTEXT_KEYS}
    for run in catalog.runs.values():
        keys |= run_keys(run) | context_keys(run)
    for records in (catalog.jobs, catalog.steps):
        keys |= set(record_columns(records)) if records.parts else set()
    keys |= set(catalog.logs.names) if catalog.logs.parts else set()
    for part in catalog.parts:
        keys |= {key for series in part.info.series for key in series.labels}
        keys |= {key for shape in POINT_SHAPES if shape in part.tables for key in point_keys(part.tables[shape])}
    return keys


def values_of(catalog: Catalog, key: str) -> set[str] | None:
    """The values that a key takes anywhere in the store; None if they are not listed, as numbers are not."""
    tables = [table for part in catalog.parts for table in part.tables.values() if key in table.columns]
    if key in ("time", "iteration") or not all(table.columns[key].is_text for table in tables):
        return None
    if catalog.logs.parts and key in ("message", "source"):
        return None
    if catalog.logs.parts and key == "template":
        return set(catalog.logs.templates.texts)
    values = {label for table in tables for label in table.labels(key)}
    values |= {"state": set(STATES), "kind": set(MESSAGE_KINDS), "location_kind": {"thread", "stream"}}.get(key, set())
    values |= {str(own[key]) for series in catalog.series if key in (own := series.keys())}
    values |= set(catalog.allocations.nodes) if key == "node" and catalog.jobs.parts else set()
    values |= set(catalog.logs.nodes) if key == "node" else set()
    values |= catalog.site.places(key) if key in TOPOLOGY_KEYS else set()
    for run in catalog.runs.values():
        if key in LOCATION_KEYS:
            values |= set(map(str, run.location_values[key].tolist()))
        elif key == "activity" or (key == "phase" and not run.marks_phases):
            values |= set(ACTIVITIES)
        elif key in CONTEXT_KEYS or key in run.attributes:
            values |= set(run.context_values(key))
        elif key in run_keys(run):
            values.add(run.name if key == "run" else run.metadata[key])
    return {value for value in values if value != str(-(2**63))} if values or key in (*CONTEXT_KEYS, "run") else None


def all_measures(catalog: Catalog) -> set[str]:
    metrics = [series.metric for series in catalog.series] + [
        column.metric
        for part in catalog.parts
        for shape, table in part.info.tables.items()
        for column in table.columns.values()
        if column.metric and shape not in RECORD_SHAPES
    ]
    names = {name for metric in metrics for name in (metric.name, metric.quantity, *metric.aliases)}
    names |= {name for name, shape in _BUILT_IN.items() for run in catalog.runs.values() if run.has(shape)} - {"time"}
    names |= {"bytes"} if "messages" in names else set()
    if any(map(is_meter, catalog.series)):
        names |= {"energy", "power", "pue", *WEIGHTED}
    if "consumed_energy" in catalog.jobs.names:
        names |= {"energy", "cost", "co2"}
    if catalog.logs.parts:
        names.add(ALL_LINES)
    return names - {""}


@dataclass(frozen=True)
class InTable:
    """A measure in one run's tables of one shape. With no column it is one that the shape has by itself."""

    run: Run
    shape: Shape
    column: str | None = None
    metric: Metric | None = None


@dataclass(frozen=True)
class Measure:
    name: str
    tables: tuple[InTable, ...] = ()
    series: tuple[Series, ...] = ()
    #: Whether it is a node's `energy` or `power`, from whichever meters it has.
    metered: bool = False
    #: For a measure that is `energy` times a factor, its name.
    factor: str = ""


def has_metric(catalog: Catalog, name: str) -> bool:
    """Whether a source has a metric of this name, which then goes before a measure that hpcperf works out."""
    columns = (
        column
        for part in catalog.parts
        for shape, table in part.info.tables.items()
        if shape not in RECORD_SHAPES
        for column in table.columns
    )
    return any(known.casefold() == name for known in (*columns, *(series.metric.name for series in catalog.series)))


def find_measure(scope: Scope, name: str) -> Measure:
    """By a built-in name, a metric's name in any letter case, an alias, or the quantity that a metric measures."""
    folded, runs = name.casefold(), scope.runs()
    if folded == "time" and runs and all(run.clock is None for run in runs):
        scope.note(f"In a profile, {name} is duration.")
        return find_measure(scope, "duration")
    shapes = [shape for shape in _PREFERENCE if scope.source in (None, shape)]
    series = [s for s in scope.catalog.series if scope.source is None and (s.run is None or s.run in runs)]
    is_weighted = (folded in WEIGHTED and not has_metric(scope.catalog, folded)) or name in PUE_PARTS
    if folded in ("energy", "power") or is_weighted:
        meters = () if _reports_own_energy(scope, runs, folded) else tuple(filter(is_meter, series))
        meters += tuple(filter(is_estimate, series)) if scope.meter else ()
        is_reported = folded in ("energy", "cost", "co2") and "consumed_energy" in scope.catalog.jobs.names
        if meters or (is_reported and scope.source is None):
            if reporting := [run.name for run in _reporting(scope, runs, folded)]:
                scope.note(
                    f"The {folded} in the profiles of {listing(reporting)} is left out, since it has no timeline and "
                    "a meter may hold it too. FROM profiles gives it, as does a WHERE that names only such runs."
                )
            name = name if name in PUE_PARTS else folded
            return Measure(name, series=meters, metered=True, factor=name * is_weighted)
        if is_weighted:
            raise _unknown(scope, "energy")
    columns = [
        InTable(run, shape, column, info.metric)
        for run in runs
        for shape in shapes
        for part in run.parts
        if shape in part.info.tables
        for column, info in part.info.tables[shape].columns.items()
        if info.metric or (shape != "states" and column not in ("time", "context"))
    ]

    measured = {one.run for one in series if one.metric.quantity == folded}
    columns = [entry for entry in columns if entry.shape != "profiles" or entry.run not in measured]

    def names(entry: InTable | Series) -> tuple[set[str], ...]:
        metric = entry.metric or Metric(getattr(entry, "column", ""))
        # A name with hyphens needs quotes, so cache_misses also stands for cache-misses.
        typed = {known.replace("-", "_") for known in (metric.name, *metric.aliases)} | set(metric.aliases)
        return {metric.name}, {metric.name.casefold()}, set(map(str.casefold, typed)), {metric.quantity}

    own = [InTable(run, shape) for run in runs if (shape := _built_in_shape(run, folded, scope.source))]
    for tier, wanted in enumerate((name, folded, folded, folded)):
        in_tables = [entry for entry in columns if wanted in names(entry)[tier]]
        in_series = [entry for entry in series if wanted in names(entry)[tier]]
        if tier == 0 and own:
            in_tables = [entry for entry in columns if folded in names(entry)[1] and folded != "time"]
        if tier >= 2 and not (scope.by_metric and not in_tables):
            in_series = _preferring_nodes(scope, name, in_series)
            _require_one(scope, name, {entry.metric.name for entry in in_tables + in_series if entry.metric})
        by_run = {entry.run: entry for entry in reversed(own + in_tables)}
        if by_run or in_series:
            return Measure(
                folded if own else name, tuple(reversed(by_run.values())), () if by_run else tuple(in_series)
            )
    if measure := _counted_lines(scope, name):
        return measure
    raise _unknown(scope, name)


def _counted_lines(scope: Scope, name: str) -> Measure | None:
    """The series of all log lines, or of one template's, by its name or its text."""
    logs = scope.catalog.logs
    if scope.source or not logs.parts or not logs.extent:
        return None
    if name.casefold() == ALL_LINES:
        return log_measure(scope, None)
    template = find_template(logs, name) if name.casefold().startswith("log_") or not name.isidentifier() else None
    return None if template is None else log_measure(scope, template)


def log_measure(scope: Scope, template: int | None) -> Measure:
    logs = scope.catalog.logs
    if template not in logs.counts:
        logs.counts[template] = count_series(logs, template)
        for series in logs.counts[template]:
            series.place = scope.catalog.place_of(series.node)
    first = logs.counts[template][0]
    counted = "the log lines" if template is None else f"the lines {logs.templates.texts[template]!r}"
    scope.note(f"{first.metric.name} counts {counted} of each node, in steps of {format_duration(first.step)}.")
    return Measure(first.metric.name, series=tuple(logs.counts[template]))


def _reports_own_energy(scope: Scope, runs: list[Run], name: str) -> bool:
    """Whether WHERE names runs whose profiles hold energy, and which have no meters to divide instead."""
    if not runs or scope.where is None or not scope.where.names() & {"run", "region", "path"}:
        return False
    return _reporting(scope, runs, name) == runs


def _reporting(scope: Scope, runs: list[Run], name: str) -> list[Run]:
    found = [
        run
        for run in runs
        if any(name in part.info.tables["profiles"].columns for part in run.parts if "profiles" in part.info.tables)
    ]
    metered = {series.run for series in scope.catalog.series if is_meter(series)} if found else set()
    return [run for run in found if run not in metered]


def _built_in_shape(run: Run, name: str, source: str | None) -> Shape | None:
    shape = (
        next((shape for shape in POINT_SHAPES if shape == source), None)
        if name == "time" and source
        else _BUILT_IN.get(name)
    )
    if name in ("time", "elapsed") and shape == "states" and (source == "samples" or not run.has("states")):
        shape = "samples"
    states = [part.info.tables["states"] for part in run.parts if "states" in part.info.tables]
    if name == "calls" and not any("call" in table.columns for table in states):
        return None  # regions that were sampled
    return shape if shape and run.has(shape) and source in (None, shape) else None


def _preferring_nodes(scope: Scope, name: str, series: list[Series]) -> list[Series]:
    """If just one of the metrics is measured on nodes, it is meant, and not those of racks and rooms."""
    on_nodes = {one.metric.name for one in series if one.node and not one.covers}
    others = {one.metric.name for one in series} - on_nodes
    if len(on_nodes) != 1 or not others:
        return series
    scope.note(f"Other metrics of {name}, which are not measured on nodes: {listing(sorted(others))}.")
    return [one for one in series if one.metric.name in on_nodes]


def _require_one(scope: Scope, name: str, metrics: set[str]) -> None:
    if len({metric.casefold() for metric in metrics}) > 1:
        choices = listing((f'"{metric}"' for metric in sorted(metrics)), 16)
        raise HpcperfError(f"Several metrics could be {name}: {choices}. Name one of them, or add GROUP BY metric.")
    if metrics:
        scope.note(f"{name} is the metric {min(metrics)}.")


def _unknown(scope: Scope, name: str) -> HpcperfError:
    known, folded = all_measures(scope.catalog), name.casefold()
    among = f" in {scope.source}" if scope.source else ""
    if scope.catalog.runs and not scope.runs():
        return HpcperfError("No run meets the conditions in WHERE.")
    if folded in ("energy", "power"):
        unitless = sorted({s.metric.name for s in scope.catalog.series if s.metric.quantity in ("energy", "power")})
        if unitless and not scope.source:
            return HpcperfError(
                f"No meter has a known unit, so {folded} cannot be given. Say what {listing(unitless, 3)} holds, as in "
                "--column 'SOURCE=power[W]' or --column 'SOURCE=energy[uJ]:counter', and import with --replace."
            )
        return HpcperfError(
            f"There is no meter with a timeline{among}, so {folded} cannot be given. Import a power log."
        )
    if scope.catalog.jobs.parts and folded in map(str.casefold, record_columns(scope.catalog.jobs)):
        return HpcperfError(f"{name} is a column of the job log. Add FROM jobs.")
    if scope.catalog.logs.parts and folded in map(str.casefold, scope.catalog.logs.names) and folded != "time":
        return HpcperfError(f"{name} is a column of the logs. Add FROM logs.")
    if folded in known or folded in _BUILT_IN or folded in (*QUANTITIES, "bytes"):
        needs = " It needs a trace with time stamps." if folded in ("elapsed", "time") else ""
        return HpcperfError(
            f"The data in question has no {folded}{among}.{needs} The store has: {listing(sorted(known), 16)}."
        )
    return HpcperfError(f"There is no measure {name!r}{among}. {nearest(name, known)}")
