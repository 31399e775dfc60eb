"""A ClusterCockpit job's meta.json, as a row of `jobs`."""

import re
from typing import Any

import msgspec
import numpy as np

from hpcperf.model import jobs
from hpcperf.model.shapes import MISSING, Columns
from hpcperf.model.times import SECOND
from hpcperf.readers.json_stream import open_json
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source

_LATEST_SECOND = 2**32
#: The oldest archives spell their keys in snake case, and name these otherwise.
_OLD_KEYS = {"userId": "user", "projectId": "project", "clusterId": "cluster"}


class Resource(msgspec.Struct):
    hostname: str
    hwthreads: list[int] | None = None


class Job(msgspec.Struct, rename="camel"):
    job_id: int | str
    start: int = msgspec.field(name="startTime")
    submit_time: int = 0
    stop_time: int = 0
    duration: int | None = None
    walltime: int = 0
    user: str = ""
    project: str = ""
    cluster: str = ""
    sub_cluster: str = ""
    partition: str = ""
    job_state: str = ""
    array_job_id: int = 0
    num_nodes: int = 0
    num_hwthreads: int = 0
    num_acc: int | None = None
    resources: list[Resource] = []
    nodes: list[str] = []
    shared: str = "none"
    exclusive: int | bool = 1
    meta_data: Any = None
    statistics: dict[str, dict[str, Any]] = {}

    @property
    def is_shared(self) -> bool:
        return self.shared != "none" or self.exclusive != 1


def read_job(source: Source) -> Job:
    with open_json(source) as stream:
        written = stream.value()
    if isinstance(written, dict):
        camel = {re.sub(r"_(\w)", lambda match: match[1].upper(), key): value for key, value in written.items()}
        written = {_OLD_KEYS.get(key, key): value for key, value in camel.items() if value is not None}
    try:
        job = msgspec.convert(written, Job, strict=False)
    except msgspec.ValidationError as problem:
        raise source.error(f"this is not the meta.json of a ClusterCockpit job: {problem}.") from None
    if not all(
        0 <= second < _LATEST_SECOND for second in (job.start, job.submit_time, job.stop_time, job.duration or 0)
    ):
        raise source.error("the job's times are not Unix seconds.")
    return job


def add_job(part: Part, job: Job) -> None:
    hosts = [resource.hostname for resource in job.resources] or job.nodes
    threads = [len(resource.hwthreads or ()) for resource in job.resources]
    elapsed = job.duration if job.duration is not None else job.stop_time - job.start if job.stop_time else None
    end = job.stop_time or (0 if elapsed is None or job.job_state == "running" else job.start + elapsed)
    texts = {
        "job": str(job.job_id),
        "cluster": job.cluster,
        "name": str(job.meta_data.get("jobName", "")) if isinstance(job.meta_data, dict) else "",
        "user": job.user,
        "account": job.project,
        "partition": job.partition,
        "state": job.job_state.upper(),
        "nodelist": ",".join(hosts),
        jobs.CPUS_BY_NODE: ",".join(map(str, threads)) if all(threads) else "",
        "subcluster": job.sub_cluster,
        "array_job": str(job.array_job_id or ""),
    }
    numbers = {
        "elapsed": elapsed,
        "wait": job.start - job.submit_time if job.submit_time else None,
        "timelimit": job.walltime or None,
        "nodes": job.num_nodes or len(hosts),
        "cpus": job.num_hwthreads or sum(threads) or None,
        "gpus": job.num_acc,
    }
    columns: Columns = {"time": np.zeros(1, np.int64)}
    for name, second in zip(jobs.MOMENTS, (job.submit_time, job.start, end), strict=True):
        columns[name] = np.array([second * SECOND if second else MISSING])
    for name, text in texts.items():
        columns |= part.label_column("jobs", name, [text], np.zeros(1, np.int32)) if text else {}
    for name, number in numbers.items():
        if number is not None:
            metric = jobs.NUMBERS[name]
            columns[part.value_column("jobs", metric)] = np.array(
                [number], np.int64 if metric.unit == "count" else float
            )
    part.add("jobs", 0, columns)
