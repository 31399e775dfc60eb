"""Correlations by period and by place, and a warning where pooling them turns the sign."""

import numpy as np
import pandas as pd

from hpcperf.analysis.correlation_findings import Findings
from hpcperf.analysis.correlation_pairs import counts, pearson, pooled
from hpcperf.analysis.drivers_frames import Stretch
from hpcperf.analysis.drivers_study import Study
from hpcperf.model.result import Result
from hpcperf.model.shapes import Array
from hpcperf.model.times import SECOND

#: A weaker correlation has no sign to speak of; and a group needs this many rows to have one.
_NOTABLE, _FEWEST_ROWS = 0.2, 10


def moments(study: Study, times: Array | list[int]) -> "pd.DatetimeIndex | Array":
    """Times as a result shows them: in UTC, or in seconds on a clock that is not the wall's."""
    values = np.asarray(times, np.int64)
    return pd.to_datetime(values, unit="ns", utc=True) if study.on_wall_clock else values / SECOND


def first_time(stretches: list[Stretch]) -> int:
    return min(stretch.start + stretch.step // 2 for stretch in stretches)


def _merged(study: Study, findings: Findings, groups: list[list[Stretch]], within: bool) -> Array:
    row = {id(stretch): index for index, stretch in enumerate(study.stretches)}
    return np.array([pooled(findings.pairs.stretches[[row[id(one)] for one in group]], within) for group in groups])


def _as_result(study: Study, key: str, labels: object, groups: Array) -> Result:
    names = [driver.name for driver in study.drivers]
    table = pd.DataFrame({key: pd.Index(labels).repeat(len(names)), "driver": names * len(groups)})
    table["n"] = counts(groups).ravel().astype(int)
    table["r"] = np.where(table["n"] >= _FEWEST_ROWS, pearson(groups).ravel(), np.nan)
    return Result(table, {key: "s"} if key == "period" and not study.on_wall_clock else {}, keys=[key, "driver"])


def _warnings(study: Study, findings: Findings, kind: str, groups: Array, overall: Array, remedy: str) -> list[str]:
    each = np.where(counts(groups) >= _FEWEST_ROWS, pearson(groups), np.nan)
    found = []
    for index in findings.table.index[findings.table["r"].notna()]:
        values = each[:, index][~np.isnan(each[:, index])]
        opposed = np.sum(values * overall[index] < 0)
        # Among parts that were cut at no gap, a weak correlation changes its sign by chance.
        needed = len(values) / 2 if kind == "periods" else len(values) / 2 + 0.5
        if abs(overall[index]) >= _NOTABLE and len(values) > 1 and opposed >= needed:
            shown = " and ".join(f"{value:+.2f}" for value in values) if len(values) <= 4 else ""
            shown = shown or f"{values.min():+.2f} to {values.max():+.2f}, with a median of {np.median(values):+.2f}"
            found.append(f"{study.drivers[index].name} (r = {overall[index]:+.2f} pooled, but {shown} apart)")
    if not found:
        return []
    return [
        f"Warning: the sign of the pooled correlation differs from that in the separate {kind}, for "
        f"{'; '.join(found)}. The pooled r reflects how the {kind} differ, and not what goes on within them. {remedy}"
    ]


def check_signs(study: Study, findings: Findings) -> tuple[dict[str, Result], list[str]]:
    """The tables `periods` and `places`, and the warnings."""
    periods, places = study.by_period(), study.by_place()
    by_place = _merged(study, findings, list(places.values()), within=False)
    remedy = "Effects are fitted within periods; --by period shows each."
    # Periods are compared within places, or a difference between nodes would be blamed on time.
    overall = pearson(pooled(by_place, within=True))
    if len(periods) > 1:
        kind, starts = "periods", list(map(first_time, periods))
        by_period = _merged(study, findings, periods, within=len(places) > 1)
    else:
        kind, starts = "quarters of the time", [first_time(study.stretches), *findings.part_cuts.tolist()]
        by_period, remedy = findings.pairs.parts, "--period LENGTH fits within periods of that length."
    warnings = _warnings(study, findings, kind, by_period, overall, remedy)
    remedy = "Effects are fitted within nodes; --by node shows each."
    warnings += _warnings(study, findings, "nodes", by_place, pearson(pooled(by_place)), remedy)
    tables = {
        "periods": _as_result(study, "period", moments(study, starts), by_period),
        "places": _as_result(study, "node", list(places), by_place),
    }
    return tables, warnings
