"""The files that are read together: a ClusterCockpit job's, and an LDMS store with its header."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

Finder = Callable[[Path], list[Path]]
_COMPRESSED = r"(\.(gz|bz2|xz))?"
#: <cluster>/<job id / 1000>/<job id % 1000>/<start time>/meta.json; older archives lack the start time.
_DEPTH_BELOW_CLUSTER = 4


def none(path: Path) -> list[Path]:
    return []


def _first_file(paths: Iterable[Path]) -> Path | None:
    variants = (path.with_name(path.name + suffix) for path in paths for suffix in ("", ".gz", ".bz2", ".xz"))
    return next((path for path in variants if path.is_file()), None)


def job_file(path: Path, role: str) -> Path | None:
    """The `meta` or `data` file of the job that `path` is of, which may be named as in `meta-1234.json`."""
    name = re.sub(rf"{_COMPRESSED}$", "", re.sub("meta|data", role, path.name, count=1), count=1)
    return _first_file([path.with_name(name)] if role in name else [])


def cluster_file(path: Path) -> Path | None:
    return _first_file(folder / "cluster.json" for folder in path.parents[:_DEPTH_BELOW_CLUSTER])


def of_job(path: Path) -> list[Path]:
    cluster = cluster_file(path)
    version = _first_file([cluster.parent.parent / "version.txt"] if cluster else [])
    found = job_file(path, "meta"), job_file(path, "data"), cluster, version
    return [other for other in found if other and other != path]


def is_ldms_header(path: Path) -> bool:
    return ".HEADER" in path.name


def ldms_header(path: Path) -> Path | None:
    """A store that rolls over writes `meminfo.1558387831` and `meminfo.HEADER.1558387831`."""
    match = re.fullmatch(rf"(.+?)(\.\d+)?{_COMPRESSED}", path.name)
    assert match
    return _first_file(path.with_name(f"{match[1]}.HEADER{rolled}") for rolled in (match[2] or "", ""))


def of_ldms_file(path: Path) -> list[Path]:
    if not is_ldms_header(path):
        return [header] if (header := ldms_header(path)) else []
    named = re.compile(re.escape(path.name.partition(".HEADER")[0]) + rf"(\.\d+)?{_COMPRESSED}")
    return sorted(
        other for other in path.parent.iterdir() if named.fullmatch(other.name) and ldms_header(other) == path
    )
