"""The table of `mine anomalies`, and the log lines of each finding's place and time."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hpcperf.mining.anomalies.bursts import bursts
from hpcperf.mining.anomalies.finding import MOST_FINDINGS, Finding
from hpcperf.mining.anomalies.jobs import FEWEST_OF_A_KIND, odd_jobs
from hpcperf.mining.anomalies.nodes import FEWEST_PEERS, odd_nodes
from hpcperf.mining.reporting import stamps
from hpcperf.mining.stages.checkpoints import Marking
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import SECOND, Clock, format_stamp
from hpcperf.query.log_rows import ChunkLines
from hpcperf.query.log_tables import LogTable
from hpcperf.query.points import ROW
from hpcperf.query.scope import Scope

#: Lines this long before and after a finding may tell its cause.
_MARGIN = 60 * SECOND
_SHOWN_LINES, _KEPT_LINES = 3, 20
_LINE_COLUMNS = ["anomaly", "time", "node", "repeats", "message", "template"]


def _lines_near(places: list[tuple[list[str], int, int]], lines: ChunkLines) -> pd.DataFrame:
    """For each place and time, the first line of each template there, and their number."""
    times, nodes, templates = lines.values("time"), lines.coded("node"), lines.coded("template").codes
    pieces = []
    for anomaly, (wanted, start, end) in enumerate(places):
        rows = np.arange(*np.searchsorted(times, [start - _MARGIN, end + _MARGIN]) if start != MISSING else [0])
        if wanted and len(rows):
            rows = rows[pd.Index(nodes.values).isin(wanted)[nodes.codes[rows]]]
        _, first, repeats = np.unique(templates[rows], return_index=True, return_counts=True)
        pieces.append(pd.DataFrame({"anomaly": anomaly + 1, "row": rows[first], "repeats": repeats}))
    found = pd.concat(pieces)
    rows = found.pop("row").to_numpy()
    lines.keep(rows)
    columns = {name: lines.values(name) for name in ("time", "node", "message", ROW)}
    return found.assign(template=templates[rows], **columns)


def _template_counts(size: int, lines: ChunkLines) -> Array:
    return np.bincount(lines.coded("template").codes, minlength=size)


def _log_lines(scope: Scope, findings: list[Finding]) -> pd.DataFrame:
    """The most telling come first: a burst's own, and then those whose template is seldom seen elsewhere."""
    logs = scope.catalog.logs
    if not findings or not logs.parts or logs.clock != Clock.UTC:
        return pd.DataFrame(columns=_LINE_COLUMNS).astype({"anomaly": int, "time": np.int64})
    table, texts = LogTable(scope), logs.templates.texts
    places = [
        ([*map(logs.spelling.canonical, one.nodes)], one.start if one.nodes or one.template else MISSING, one.end)
        for one in findings
    ]
    found = pd.concat(table.map({"template"}, partial(_lines_near, places)), ignore_index=True)
    found["repeats"] = found.groupby(["anomaly", "template"])["repeats"].transform("sum")
    found = found.sort_values(["time", ROW]).drop_duplicates(["anomaly", "template"])
    totals = np.sum(table.map({"template"}, partial(_template_counts, len(texts))), axis=0)
    found["elsewhere"] = totals[found["template"]] - found["repeats"]
    found["template"] = texts[found["template"]]
    found.loc[found["template"] == np.array([one.template for one in findings])[found["anomaly"] - 1], "elsewhere"] = -1
    found = found.sort_values(["anomaly", "elsewhere"], kind="stable").groupby("anomaly").head(_KEPT_LINES)
    return found[_LINE_COLUMNS].reset_index(drop=True)


def _quoted(lines: pd.DataFrame) -> list[str]:
    return [
        f"{format_stamp(row.time)} {row.node} {row.message.partition(chr(10))[0][:200]}"
        + (f" ({row.repeats:,} such lines)" if row.repeats > 1 else "")
        for row in lines.head(_SHOWN_LINES).itertuples()
    ]


def _with_job(scope: Scope, finding: Finding) -> Finding:
    """A burst is of the job that held its nodes, if that is one job."""
    catalog = scope.catalog
    if finding.kind != "burst" or not catalog.jobs.parts or finding.start == MISSING:
        return finding
    held = catalog.allocations.on(finding.nodes).between(finding.start, finding.end)
    return replace(finding, job=catalog.jobs.text("job", held.job[0])) if len(held.job) == 1 else finding


def mine_anomalies(scope: Scope, step: int | None, marking: Marking) -> Result:
    searches = {"nodes": odd_nodes(scope, marking), "jobs": odd_jobs(scope), "bursts": bursts(scope, step)}
    needs = {
        "nodes": f"odd nodes need a job with sensors, a trace or a workflow's log on {FEWEST_PEERS} nodes or more",
        "jobs": f"odd jobs need {FEWEST_OF_A_KIND} completed jobs of one user, name and size",
        "bursts": "bursts need a text log with times",
    }
    lacking = [needs[kind] for kind, (_, examined) in searches.items() if not examined]
    if len(lacking) == len(needs):
        raise HpcperfError(f"There is too little data to look for anomalies: {'; '.join(lacking)}.")
    findings: list[Finding] = []
    notes = [f"Examined {examined}." for _, examined in searches.values() if examined]
    for kind, (found, _) in searches.items():
        strongest = sorted(found, key=lambda finding: -finding.score)[:MOST_FINDINGS]
        findings += [_with_job(scope, finding) for finding in strongest]
        notes += [f"Only the {MOST_FINDINGS} strongest of the {kind} are listed."] if len(found) > MOST_FINDINGS else []
    lines = _log_lines(scope, findings)
    table = pd.DataFrame(
        {
            "anomaly": np.arange(1, len(findings) + 1),
            "kind": pd.Series([one.kind for one in findings], dtype=object),
            "node": pd.Series([listing(one.nodes, 4) or None for one in findings], dtype=object),
            "job": pd.Series([one.job for one in findings], dtype=object),
            "start": stamps([one.start for one in findings]),
            "end": stamps([one.end if one.end == MISSING else one.end // 1000 * 1000 for one in findings]),
            "score": np.array([one.score for one in findings], float),
            "features": pd.Series([one.features for one in findings], dtype=object),
            "description": pd.Series([one.description for one in findings], dtype=object),
            "lines": pd.Series([_quoted(lines[lines["anomaly"] == n + 1]) for n in range(len(findings))], dtype=object),
        }
    )
    notes.insert(0, "A score of 1 is the threshold of its test." if findings else "Nothing is out of the ordinary.")
    notes += [f"Not examined: {'; '.join(lacking)}."] if lacking else []
    details = {"lines": Result(lines.assign(time=stamps(lines["time"])), {"repeats": "count"}, keys=["anomaly"])}
    return Result(table, {}, notes + scope.final_notes(), ["anomaly"], analysis="anomalies", details=details)
