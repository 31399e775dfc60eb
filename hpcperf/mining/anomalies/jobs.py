"""Jobs that differ from their own kind: those of the same user and size, whose names differ only in numbers."""

import numpy as np
import pandas as pd

from hpcperf.kernels.groups import group_rows
from hpcperf.mining.anomalies.finding import MOST_FINDINGS, Finding
from hpcperf.mining.jobs.features import Feature, Jobs, job_features
from hpcperf.mining.reporting import FALSE_ALARMS, figure
from hpcperf.model.hostlists import expand_hosts
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.query.scope import Scope

FEWEST_OF_A_KIND = 20
#: These say what a job asked for or met in the queue, not how it ran.
_NOT_BEHAVIOUR = ("wait", "cpus", "nodes", "gpus")
#: The least difference that counts: a factor for amounts, and otherwise a share of the usual value.
_LEAST_FACTOR, _LEAST_SHARE = 2.0, 0.25
#: Differences in these that nobody would look into.
_NEGLIGIBLE = {"elapsed": 60.0, "cpu_efficiency": 0.2, "max_rss": 2e8, "io": 1e9}
#: If more than this share of a kind is far out, the kind has two modes, and neither is odd.
_MOST_ODD = 0.05
_UNIQUE_NAMES = 0.9


def _scores(feature: Feature, rows: Array, kinds: Array, tests: int) -> tuple[Array, Array]:
    """Each job's distance from its kind's median, over the limit for that side; and that median.

    A side's tail is taken to fall off exponentially, at the rate between the median and the outer decile. That is
    slower than a normal or lognormal one does, so real jobs' long tails raise no alarm.
    """
    values = pd.Series(feature.scaled(rows))
    groups = values.groupby(kinds)
    offsets = values - groups.transform("median")
    low, high = (groups.quantile(q, interpolation=how).to_numpy() for q, how in ((0.1, "higher"), (0.9, "lower")))
    middle, counts = groups.median().to_numpy(), groups.count().to_numpy()
    # Few jobs can be close together on one side by chance.
    widths = np.maximum(np.where(offsets > 0, (high - middle)[kinds], (middle - low)[kinds]), (high - low)[kinds] / 2)
    reach = np.log(0.5 * tests / FALSE_ALARMS) / np.log(5) * (1 + FEWEST_OF_A_KIND / 2 / np.maximum(counts, 1))
    usual = pd.Series(feature.values[rows]).groupby(kinds).transform("median").to_numpy()
    least = _LEAST_SHARE * np.maximum(np.abs(usual), 1e-9) if feature.floor is None else np.log(_LEAST_FACTOR)
    scores = (offsets.abs() / np.maximum(widths * reach[kinds], least)).fillna(0).to_numpy()
    matters = (counts[kinds] >= FEWEST_OF_A_KIND) & (
        np.abs(feature.values[rows] - usual) >= _NEGLIGIBLE.get(feature.name, 0)
    )
    is_rare = np.bincount(kinds, scores > 1) <= np.maximum(_MOST_ODD * counts, 1)
    return np.where(matters & is_rare[kinds], scores, 0).astype(np.float32), usual


def _kinds(jobs: Jobs) -> Array:
    """Names that hardly ever repeat, as when they were replaced by hashes, say nothing of a user's jobs."""
    users, names = jobs.texts("user")[0], jobs.names_without_numbers()
    named = group_rows([users, names], len(jobs))[0]
    unique = np.bincount(users, np.bincount(named)[named] == 1)
    is_meaningless = unique > _UNIQUE_NAMES * np.bincount(users)
    return group_rows([users, np.where(is_meaningless[users], -1, names), jobs.stored("cpus")], len(jobs))[0]


def odd_jobs(scope: Scope) -> tuple[list[Finding], str]:
    """The findings, and what was examined."""
    if not scope.catalog.jobs.parts:
        return [], ""
    jobs = Jobs(scope)
    jobs.keep_finished()
    # A failure is short and idle, and is known for what it is.
    jobs.rows = jobs.rows[jobs.has_state(["COMPLETED", NONE])]
    kinds = _kinds(jobs)
    rows = np.flatnonzero(np.bincount(kinds)[kinds] >= FEWEST_OF_A_KIND)
    if not len(rows):
        return [], ""
    kinds = pd.factorize(kinds[rows])[0]
    features = [feature for feature in job_features(jobs) if feature.name not in _NOT_BEHAVIOUR]
    scores, usual = zip(*(_scores(one, rows, kinds, len(rows) * len(features)) for one in features), strict=True)
    strongest, sizes, records = np.max(scores, axis=0), np.bincount(kinds), jobs.records
    odd = np.flatnonzero(strongest > 1)
    starts, ends, findings = jobs.stored("start"), jobs.stored("end"), []
    for job in odd[np.lexsort((jobs.lots[rows[odd]], -strongest[odd]))][: MOST_FINDINGS + 1]:
        row = rows[job]
        telling = sorted((n for n in range(len(features)) if scores[n][job] > 1), key=lambda n: -scores[n][job])
        phrases = [
            f"{one.name} {figure(one.values[row], one.unit)} against {figure(usual[n][job], one.unit)}"
            for n in telling
            for one in [features[n]]
        ]
        id_, user, hosts = (records.text(key, jobs.rows[row]) for key in ("job", "user", "nodelist"))
        description = f"{'; '.join(phrases)}, among {sizes[kinds[job]]:,} jobs of its kind"
        description += "" if user == NONE else f" by {user}"
        nodes = [] if hosts == NONE else expand_hosts(hosts)
        times = (
            (int(starts[row]), int(ends[row]) + 1) if MISSING not in (starts[row], ends[row]) else (MISSING, MISSING)
        )
        names = [features[n].name for n in telling]
        findings.append(Finding("job", float(strongest[job]), names, description, nodes, *times, id_))
    examined = f"{len(rows):,} jobs in {len(sizes):,} {'kind' if len(sizes) == 1 else 'kinds'}"
    return findings, f"{examined}, by {', '.join(one.name for one in features)}"
