"""Kinds of job: principal components, k-means with k chosen by the silhouette, and each cluster in words."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from hpcperf.mining.jobs.features import FAILURES, Feature, Jobs, commonest
from hpcperf.mining.reporting import figure
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE, Array
from hpcperf.parallel import run_all

MOST_CLUSTERS = 10
_FITTED, _JUDGED, _ROWS_PER_TASK = 50_000, 3000, 1 << 18
_KNOWN_SHARE, _KEPT_VARIANCE, _FURTHEST = 0.5, 0.95, 5
#: A feature describes a cluster whose mean is this many standard deviations from that of the other jobs.
_TELLING, _MOST_TOLD = 0.5, 4
#: More clusters must raise the silhouette by this much.
_AS_GOOD = 0.02
_WORDS = {
    "wait": ("short wait", "long wait"),
    "elapsed": ("short run", "long run"),
    "cpus": ("few CPUs", "many CPUs"),
    "nodes": ("few nodes", "many nodes"),
    "gpus": ("few GPUs", "many GPUs"),
    "cpu_efficiency": ("low CPU efficiency", "high CPU efficiency"),
    "max_rss": ("little memory", "much memory"),
    "io": ("little I/O", "much I/O"),
    "power": ("low power per node", "high power per node"),
}


@dataclass(frozen=True)
class _Scaling:
    """To standard scores. A value that is not known counts as the median."""

    medians: Array
    means: Array
    deviations: Array

    @classmethod
    def of(cls, values: Array) -> "_Scaling":
        medians = np.nanmedian(values, axis=0)
        filled = np.where(np.isnan(values), medians, values)
        return cls(medians, filled.mean(axis=0), filled.std(axis=0))

    def scores(self, values: Array) -> Array:
        filled = np.where(np.isnan(values), self.medians, values)
        return np.asarray(np.clip((filled - self.means) / self.deviations, -_FURTHEST, _FURTHEST))


@dataclass
class Clustering:
    #: By job: its cluster, from 0 for the largest, and its first two components.
    labels: Array
    points: Array
    clusters: Result
    components: Result
    choices: Result


def _matrix(features: list[Feature], rows: Array | slice) -> Array:
    return np.column_stack([feature.scaled(rows) for feature in features])


def _usable(jobs: Jobs, features: list[Feature], sample: Array) -> list[Feature]:
    sparse = [one.name for one in features if np.mean(~np.isnan(one.values[sample])) < _KNOWN_SHARE]
    if sparse:
        jobs.scope.note(f"Left out of the clusters, since most jobs lack them: {listing(sparse)}.")
    usable = [one for one in features if one.name not in sparse and np.nanstd(one.scaled(sample)) > 1e-9]
    if not usable:
        raise HpcperfError("These jobs are all alike, so there is nothing to cluster. Import a longer period.")
    if gaps := [one.name for one in usable if np.isnan(one.values).any()]:
        jobs.scope.note(f"Where a job lacks one of {listing(gaps)}, it is placed as if it had the median.")
    return usable


def _kmeans(points: Array, k: int, seed: int) -> tuple[Any, float]:
    model = KMeans(k, n_init=4, random_state=seed).fit(points)
    judged = model.labels_[:_JUDGED]
    is_scorable = 1 < len(set(judged)) < len(judged)
    return model, float(silhouette_score(points[:_JUDGED], judged)) if is_scorable else -1.0


def _assign(features: list[Feature], scaling: _Scaling, pca: Any, kept: int, model: Any) -> tuple[Array, Array]:
    points = pca.transform(scaling.scores(_matrix(features, slice(None))))
    plane = np.pad(points[:, :2], [(0, 0), (0, max(2 - points.shape[1], 0))])
    return model.predict(points[:, :kept]).astype(np.int8), plane.astype(np.float32)


def cluster_jobs(jobs: Jobs, features: list[Feature], k: int | None, seed: int) -> Clustering:
    sample = jobs.sample(np.arange(len(jobs), dtype=np.int32), _FITTED, seed)
    usable = _usable(jobs, features, sample)
    scaling = _Scaling.of(values := _matrix(usable, sample))
    pca = PCA(svd_solver="full").fit(scores := scaling.scores(values))
    kept = min(int(np.searchsorted(np.cumsum(pca.explained_variance_ratio_), _KEPT_VARIANCE)) + 1, pca.n_components_)
    points = pca.transform(scores)[:, :kept]
    distinct = len(np.unique(points.round(9), axis=0))
    if k and k > distinct:
        raise HpcperfError(f"--clusters {k} is more than the {distinct:,} different jobs that there are.")
    tried = [k] if k else list(range(2, max(min(MOST_CLUSTERS, distinct, len(points) // 5), 2) + 1))
    fits = run_all("k-means", [partial(_kmeans, points, count, seed) for count in tried])
    silhouettes = np.array([score for _, score in fits])
    best = int(np.argmax(silhouettes >= silhouettes.max() - _AS_GOOD))
    pieces = [
        [replace(one, values=one.values[start : start + _ROWS_PER_TASK]) for one in usable]
        for start in range(0, len(jobs), _ROWS_PER_TASK)
    ]
    assigned = run_all("clusters", [partial(_assign, piece, scaling, pca, kept, fits[best][0]) for piece in pieces])
    labels, plane = (np.concatenate(arrays) for arrays in zip(*assigned, strict=True))
    labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable")).astype(np.int8)[labels]

    chosen = "as asked" if k else f"the least of {tried[0]} to {tried[-1]} with about the best silhouette"
    jobs.scope.note(
        f"k-means with k = {tried[best]}, {chosen} ({fits[best][1]:.2f}; under 0.25 means no clear kinds), on "
        f"{kept} principal components of {listing((one.name for one in usable), 16)}. A feature's column is its median."
    )
    if len(sample) < len(jobs):
        jobs.scope.note(
            f"The clusters were fitted to a sample of {len(sample):,} jobs, and every job was then assigned."
        )
    loadings = pd.DataFrame(pca.components_, columns=[one.name for one in usable])
    loadings.insert(0, "variance_share", pca.explained_variance_ratio_)
    loadings.insert(0, "component", np.arange(1, len(loadings) + 1))
    choices = pd.DataFrame({"k": tried, "silhouette": silhouettes, "chosen": np.arange(len(tried)) == best})
    means = pd.DataFrame(scores, columns=[one.name for one in usable]).groupby(labels[sample]).mean()
    table = _describe(jobs, features, labels, means)
    return Clustering(labels, plane, table, Result(loadings, keys=["component"]), Result(choices, keys=["k"]))


def _in_words(medians: dict[str, float], units: dict[str, str], scores: "pd.Series[float]") -> str:
    telling = scores[scores.abs() >= _TELLING].sort_values(key=abs, ascending=False, kind="stable")[:_MOST_TOLD]
    phrases = []
    for name, score in telling.items():
        low, high = _WORDS.get(name, (f"low {name}", f"high {name}"))
        value = f"{medians[name]:.0%}" if name == "cpu_efficiency" else figure(medians[name], units[name])
        phrases.append(f"{high if score > 0 else low} ({value})")
    return ", ".join(phrases) or "near the average in every feature"


def _describe(jobs: Jobs, features: list[Feature], labels: Array, means: pd.DataFrame) -> Result:
    units = {feature.name: feature.unit for feature in features}
    hours, has_failed = jobs.numbers("cpus") * jobs.numbers("elapsed") / 3600, jobs.has_state(FAILURES)
    is_known = ~jobs.has_state([NONE])
    (users, names), rows = jobs.texts("user"), []
    for cluster in range(int(labels.max()) + 1):
        own = np.flatnonzero(labels == cluster)
        medians = {one.name: float(f"{pd.Series(one.values[own]).median():.7g}") for one in features}
        words = _in_words(medians, units, means.reindex([cluster]).iloc[0] / max(1 - len(own) / len(jobs), 1e-9))
        user, share = commonest(users[own], names)
        row = {"cluster": cluster + 1, "jobs": len(own), "share": len(own) / len(jobs)}
        row |= {"cpu_hours": pd.Series(hours[own]).sum(min_count=1)}
        row |= {"failed": pd.Series(has_failed[own][is_known[own]]).mean()}
        rows.append(row | {"description": words + (f"; {share:.0%} by {user}" if share >= 0.5 else "")} | medians)
    return Result(pd.DataFrame(rows), {"jobs": "count", "cpu_hours": "cpu*h"} | units, keys=["cluster"])
