"""What Caliper's numeric attributes measure. A name is a chain of reductions, as in `sum#inclusive#time.duration`."""

import re

import numpy as np
from msgspec import structs

from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import MISSING, Array, Columns, as_floats, is_missing
from hpcperf.model.times import nanoseconds_per
from hpcperf.model.units import dimension_of, find_unit
from hpcperf.readers.caliper.records import Attribute, RecordSource
from hpcperf.readers.caliper.stacks import is_iteration
from hpcperf.readers.part import Part

_REDUCTIONS = {"min": Kind.MIN, "max": Kind.MAX, "avg": Kind.RATIO, "any": Kind.RATIO, "ratio": Kind.RATIO,
               "variance": Kind.RATIO, "percent_total": Kind.RATIO, "ipercent_total": Kind.RATIO}  # fmt: skip
_SUMS = r"((sum|avg\.sum|i?scale|inclusive|inclusive_scale)#)*"
_TIME = re.compile(_SUMS + r"time\.(inclusive\.)?duration(\.ns)?|time( \((inc|exc)\))?|total time", re.IGNORECASE)
_CALLS = re.compile(_SUMS + r"(region|rc)\.count|calls(/rank \(total\))?|visits", re.IGNORECASE)
_SENDS = re.compile(_SUMS + r"(mpicount\.send|(mpi|total)\.send\.count)|msgs sent|sends \(total\)", re.IGNORECASE)
_GAUGE = re.compile(r"memstat\.|highwatermark|variorum\.|topdown\.|timeseries\.starttime")
_KEY = re.compile(
    r"mpi\.(rank|comm.*|coll\.type|coll\.root|msg\.(src|dst|tag))|.*\.(id|slot|snapshot)|loop\.start_iteration"
    r"|Node order"
)


def is_reduced(name: str) -> bool:
    """Whether an attribute is the result of aggregation, which makes its records a profile."""
    return name in ("count", "scount", "aggregate.slot") or (
        name.split("#")[0] in (*_REDUCTIONS, "sum", "inclusive", "scale", "iscale", "inclusive_scale") and "#" in name
    )


def is_key(attribute: Attribute) -> bool:
    """Whether a number tells records apart, and does not measure."""
    if _KEY.fullmatch(attribute.name) or is_iteration(attribute) or attribute.type == "addr":
        return True
    measures = (
        attribute.aggregatable or attribute.unit or is_reduced(attribute.name) or attribute.name.startswith("papi.")
    )
    return not measures and attribute.type in ("int", "uint")


def _kind(attribute: Attribute, in_profile: bool) -> Kind:
    name = attribute.name
    if "#" in name and name.split("#")[0] in _REDUCTIONS:
        return _REDUCTIONS[name.split("#")[0]]
    # json-split may keep only the alias, such as "Msg size (avg)" or "Max time/rank".
    if in_profile and (match := re.search(r"\b(min|max|avg)\b|%", name.lower())) and "#" not in name:
        return _REDUCTIONS.get(match[0], Kind.RATIO)
    if _GAUGE.search(name) or re.search(r"#.*/", name):  # as in sum#bytes/time
        return Kind.RATIO if in_profile else Kind.INSTANT
    if re.search(r"inclusive|iscale#|\(inc\)|^total time$", name, re.IGNORECASE):
        return Kind.INCLUSIVE
    return Kind.EXCLUSIVE if in_profile else Kind.DELTA


class Values:
    """Describes each attribute once, and derives the measures that every format shares."""

    def __init__(self, part: Part, source: RecordSource) -> None:
        self._part, self._source = part, source
        self._metrics: dict[tuple[str, bool], Metric | None] = {}
        self._presumed: dict[str, str] = {}

    def metric(self, attribute: Attribute, in_profile: bool) -> Metric | None:
        key = attribute.name, in_profile
        if key not in self._metrics:
            is_scaled = "scale#" in attribute.name  # from nanoseconds to seconds, though the name keeps its .ns
            in_seconds = (is_scaled and attribute.name.endswith(".ns")) or attribute.name == "timeseries.duration"
            unit = attribute.unit or ("s" if in_seconds else "")
            meaning = self._part.meaning(attribute.name, unit, _kind(attribute, in_profile))
            aliases = (attribute.alias,) if attribute.alias not in ("", attribute.name) else ()
            self._metrics[key] = meaning and structs.replace(meaning.metric, aliases=meaning.metric.aliases + aliases)
        return self._metrics[key]

    def nanoseconds(self, attribute: Attribute, values: Array, in_profile: bool = False) -> Array:
        metric = self.metric(attribute, in_profile)
        unit = metric.unit if metric else known.symbol if (known := find_unit(attribute.unit)) else ""
        if dimension_of(unit) != "time":
            unit = self._presumed_unit(attribute.name)
        missing = is_missing(values)
        values = np.where(missing, 0, values)
        if float(np.abs(values).max(initial=0)) * nanoseconds_per(unit) >= 2.0**63:
            cause = f"{attribute.name} holds a time of more than 292 years, the limit. Is its unit {unit}?"
            raise self._part.source.error(cause, "top level")
        scaled = values * nanoseconds_per(unit)
        return np.where(missing, MISSING, np.rint(scaled).astype(np.int64) if scaled.dtype.kind == "f" else scaled)

    def _presumed_unit(self, name: str) -> str:
        """Caliper's timer has given whole microseconds or fractional seconds, and early versions do not say which."""
        if name not in self._presumed:
            batches = (batch.numbers[name] for batch in self._source.reopened().batches() if name in batch.numbers)
            unit = self._presumed[name] = (
                "s" if any(np.nansum(np.abs(np.modf(as_floats(each))[0])) for each in batches) else "us"
            )
            reason = f"as its values are {'not ' * (unit == 's')}whole numbers, durations take it to be in {unit}"
            self._part.note(
                "assumed", f"{name} states no unit; {reason}. --column '{name}=duration[UNIT]' sets another"
            )
        return self._presumed[name]

    def standard(self, attributes: list[Attribute], numbers: Columns, in_profile: bool) -> tuple[Columns, Array | None]:
        """`duration`, `calls` and `messages` where some attribute holds them; and else the inclusive time, if any."""
        columns: Columns = {}
        inclusive = None
        for attribute in attributes:
            metric, values = self.metric(attribute, in_profile), numbers[attribute.name]
            if not metric:
                continue
            is_time = (
                metric.name == "duration" or _TIME.fullmatch(metric.name) or attribute.alias in ("time", "time (exc)")
            )
            if is_time and metric.kind.is_amount and (metric.name == "duration" or "duration" not in columns):
                columns["duration"] = self.nanoseconds(attribute, values, in_profile)
            elif is_time and metric.kind == Kind.INCLUSIVE and in_profile:
                inclusive = attribute
            for name, pattern in (("calls", _CALLS), ("messages", _SENDS)):
                if pattern.fullmatch(metric.name) and metric.kind.is_amount and name not in columns:
                    columns[name] = np.nan_to_num(as_floats(values)).round().astype(np.int64)
        if inclusive and "duration" not in columns:
            return columns, self.nanoseconds(inclusive, numbers[inclusive.name], in_profile)
        return columns, None
