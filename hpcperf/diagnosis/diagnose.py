"""Diagnoses runs, and presents what was found. See docs/diagnosis.md."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.diagnosis import wording
from hpcperf.diagnosis.coverage import hides_critical_path
from hpcperf.diagnosis.findings import Collector, Finding
from hpcperf.diagnosis.folding import fold, reporter
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.vocabulary import STARTUP_WAIT, WAIT_STATES
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.diagnosis.search import NOT_CHECKED, Outcome, Search
from hpcperf.diagnosis.subject import Options, Subject, examine
from hpcperf.model.errors import listing
from hpcperf.model.ranks import rank_ranges
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.model.times import SECOND
from hpcperf.query.values import decode
from hpcperf.store.catalog import Catalog

Row = dict[str, Any]
COLUMNS = (
    "run", "property", "region", "phase", "ranks", "culprits", "seconds", "joules", "severity", "confidence", "finding",
    "advice", "evidence", "waits_in", "delay", "knock_on", "knock_on_joules", "also", "start", "end",
)  # fmt: skip
UNITS = {
    "seconds": "s", "joules": "J", "severity": "", "confidence": "", "delay": "s", "knock_on": "s",
    "knock_on_joules": "J", "start": "s", "end": "s",
}  # fmt: skip
_EFFICIENCIES = ("parallel_efficiency", "load_balance", "communication_efficiency")
#: The supporting tables: their keys, and their other columns with units.
_DETAILS: dict[str, tuple[list[str], dict[str, str]]] = {
    "properties": (["run", "property"], {"status": "", "reason": ""}),
    "efficiencies": (["run"], {"run_time": "s", **dict.fromkeys(_EFFICIENCIES, ""), "patterns": ""}),
    "ranks": (["run", "rank"], dict.fromkeys(("useful", "mpi", *WAIT_STATES, STARTUP_WAIT), "s")),
    "critical_path": (["run", "rank", "region"], {"seconds": "s", "share": ""}),
}


@dataclass
class Diagnosis:
    """Of one run."""

    #: All findings; one that another accounts for has that one's property as `part_of`.
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, list[Row]] = field(default_factory=dict)


def diagnose_run(catalog: Catalog, name: str, definitions: Definitions, options: Options) -> Diagnosis:
    with examine(catalog, name, options) as subject:
        search = Search(definitions, subject)
        outcomes = search.run()
        findings = fold(definitions, Collector(definitions, subject, search).collect())
        is_hidden = subject.replay is None or hides_critical_path(subject.replay, subject.sums)
        path = _critical_path(subject.replay if options.with_critical_path and not is_hidden else None)
    by_rank = _by_rank(subject)
    efficiencies = _efficiencies(subject, by_rank)
    statuses = [{"property": key, "status": one.status, "reason": one.reason or None} for key, one in outcomes.items()]
    tables = {
        "properties": statuses,
        "efficiencies": [efficiencies],
        "ranks": by_rank.reset_index().to_dict("records"),
        "critical_path": path.to_dict("records"),
    }
    notes = [*_overview(subject, efficiencies, by_rank, path), *_unchecked(outcomes), *subject.notes]
    if is_hidden and "wait" not in subject.sums.lacks:
        notes.append("No critical path is given, since too much of the waiting could not be checked.")
    if not findings:
        notes.insert(0, "None of the properties that could be checked holds.")
    return Diagnosis(
        [_row(definitions, subject, one, findings) for one in findings],
        list(dict.fromkeys(notes)),
        {key: [{"run": name} | row for row in rows] for key, rows in tables.items()},
    )


def _row(definitions: Definitions, subject: Subject, finding: Finding, findings: list[Finding]) -> Row:
    parts = [one for one in findings if one.part_of and reporter(one) is finding]
    phase = finding.keys.get("phase") if subject.run.marks_phases else None
    region = finding.keys.get("region", phase)
    return {
        "run": subject.run.name,
        "property": finding.property.name,
        "region": phase if region == NONE and phase else region,
        "phase": phase,
        **{name: getattr(finding, name) for name in ("ranks", "culprits", "seconds", "joules", "severity")},
        "confidence": finding.confidence,
        "finding": wording.sentence(definitions, finding, parts),
        "advice": wording.advice(finding, parts, subject.patterns.names),
        "evidence": finding.evidence or None,
        "waits_in": finding.waits_in,
        "delay": finding.delay,
        "knock_on": math.fsum(finding.knock_on.values()) if finding.waits_in else math.nan,
        "knock_on_joules": finding.knock_on_joules,
        "also": list(dict.fromkeys(part.property.name for part in parts)),
        "start": finding.window[0],
        "end": finding.window[1],
        "gated_severity": max([finding.severity, *(part.severity for part in parts if part.culprits)]),
        "part_of": reporter(finding).property.name if finding.part_of else None,
    }


def _by_rank(subject: Subject) -> pd.DataFrame:
    sums, names = subject.sums, list(_DETAILS["ranks"][1])
    known = {name: decode(sums.columns[name]) for name in names if name not in sums.lacks}
    by_rank = pd.DataFrame(known).groupby(decode(sums.columns["rank"])).sum()
    return by_rank.reindex(columns=names).rename_axis("rank")


def _efficiencies(subject: Subject, by_rank: pd.DataFrame) -> Row:
    useful = by_rank["useful"]
    values = [math.nan] * len(_EFFICIENCIES)
    if "mpi" not in subject.sums.lacks and useful.max() > 0 and len(useful) > 1:
        values = [useful.mean() / subject.run_time, useful.mean() / useful.max(), useful.max() / subject.run_time]
    found = {"run_time": subject.run_time} | dict(zip(_EFFICIENCIES, values, strict=True))
    return found | {"patterns": list(subject.patterns.names)}


def _critical_path(replay: Replay | None) -> pd.DataFrame:
    if replay is None:
        return pd.DataFrame(columns=["rank", "region", "seconds", "share"])
    spans = replay.critical_path()
    path = pd.DataFrame(
        {
            "rank": replay.layout.ranks[spans["slot"].to_numpy()],
            "region": replay.run.context_values("region")[spans["context"].to_numpy()],
            "seconds": spans["span"] / SECOND,
        }
    )
    path = path.groupby(["rank", "region"], as_index=False).sum().sort_values("seconds", ascending=False, kind="stable")
    return path.assign(share=path["seconds"] / path["seconds"].sum())


def _overview(subject: Subject, efficiencies: Row, by_rank: pd.DataFrame, path: pd.DataFrame) -> list[str]:
    notes = []
    if not np.isnan(efficiencies["load_balance"]):
        parallel, balance, communication = (f"{efficiencies[name]:.3f}" for name in _EFFICIENCIES)
        notes.append(
            f"Parallel efficiency is {parallel}: load balance {balance} × communication efficiency {communication}, "
            f"for {len(by_rank):,} ranks over {wording.number(subject.run_time)} s."
        )
    totals = by_rank[[*WAIT_STATES, STARTUP_WAIT]].sum()
    if totals.any():
        waits = (f"{name} {wording.number(seconds)} s" for name, seconds in totals.items() if seconds)
        notes.append(f"All waits: {', '.join(waits)}.")
    if subject.patterns.names:
        master = "" if subject.patterns.master is None else f" Rank {by_rank.index[subject.patterns.master]} is master."
        notes.append(f"The program's pattern is {' and '.join(subject.patterns.names)}.{master}")
    if len(path):
        regions, pieces = path.groupby("region")["share"].sum().nlargest(3), []
        for region, share in regions[regions >= 0.005].items():
            ranks = path.loc[path["region"] == region]
            on = rank_ranges(sorted(ranks.loc[ranks["share"] >= ranks["share"].max() / 4, "rank"]), 3)
            pieces.append(f"{100 * share:.0f} % in {listing([region])} (mostly on rank {on})")
        notes.append(f"The critical path takes {wording.number(path['seconds'].sum())} s: {', '.join(pieces)}.")
    return notes


def _unchecked(outcomes: dict[str, Outcome]) -> list[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, outcome in outcomes.items():
        if outcome.status == NOT_CHECKED:
            by_reason[outcome.reason].append(name)
    parts = [f"{', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    return [f"Not checked: {'; '.join(parts)}."] if parts else []


def as_result(rows: list[Row], notes: list[str], extra: tuple[str, ...] = (), first: tuple[str, ...] = ()) -> Result:
    frame = pd.DataFrame(rows, columns=[*first, *COLUMNS, *extra], dtype=object).astype(dict.fromkeys(UNITS, float))
    return Result(frame, dict(UNITS), notes, analysis="diagnose")


def details_of(found: list[Diagnosis]) -> dict[str, Result]:
    details = {}
    for name, (keys, units) in _DETAILS.items():
        frame = pd.DataFrame([row for one in found for row in one.details[name]], columns=[*keys, *units])
        details[name] = Result(frame, units, keys=keys)
    return details
