"""The tables of `mine jobs`."""

from dataclasses import replace

import pandas as pd

from hpcperf.mining.jobs.classifier import classify_failures
from hpcperf.mining.jobs.clusters import Clustering, cluster_jobs
from hpcperf.mining.jobs.failures import failure_costs
from hpcperf.mining.jobs.features import Feature, Jobs, job_features
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.query.scope import Scope

FEWEST_JOBS = 20


def _every_job(jobs: Jobs, features: list[Feature], clustering: Clustering) -> Result:
    codes, ids = jobs.texts("job")
    columns = {"job": pd.array(ids.take(codes), "string[pyarrow]")}
    columns |= {name: jobs.categories(name) for name in ("user", "state")}
    columns |= {"cluster": clustering.labels + 1, "pc1": clustering.points[:, 0], "pc2": clustering.points[:, 1]}
    columns |= {feature.name: feature.values for feature in features if feature.name not in columns}
    return Result(pd.DataFrame(columns, copy=False), {one.name: one.unit for one in features}, keys=["job"])


def _verdict(scores: pd.DataFrame) -> str:
    figures = (f"{row.model} {row.balanced_accuracy:.2f} and {row.roc_auc:.2f}" for row in scores.itertuples())
    return (
        f"Foreseeing failures, by balanced accuracy and ROC AUC: {'; '.join(figures)}. The baselines always say the "
        "commoner outcome, or go by the user's rate of failures so far."
    )


def mine_jobs(scope: Scope, clusters: int | None, seed: int, needs_classifier: bool) -> Result:
    jobs = Jobs(scope)
    details = {"failures": failure_costs(jobs)} if jobs.has_outcomes else {}
    if unfinished := jobs.keep_finished():
        scope.note(f"Jobs that never ran, have not ended or have no elapsed time are in no cluster: {unfinished:,}.")
    if len(jobs) < FEWEST_JOBS:
        raise HpcperfError(
            f"There are too few jobs to mine: {len(jobs):,} ran and ended, and it takes {FEWEST_JOBS}. Import a longer "
            "period, with each job's Elapsed."
        )
    notes = [*details["failures"].notes] if details else []
    try:
        details["scores"], details["predictors"] = classify_failures(jobs, seed)
        notes += [_verdict(details["scores"].to_pandas()), *details["scores"].notes]
    except HpcperfError as problem:
        if needs_classifier:
            raise
        notes.append(str(problem))
    features = job_features(jobs)
    clustering = cluster_jobs(jobs, features, clusters, seed)
    details |= {"components": clustering.components, "k": clustering.choices}
    details["jobs"] = _every_job(jobs, features, clustering)
    return replace(clustering.clusters, notes=notes + scope.final_notes(), analysis="jobs", details=details)
