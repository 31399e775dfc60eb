"""The activity of a region, told from its name where the trace does not say."""

import re

COMPUTE, COMMUNICATION, SYNCHRONIZATION, IO = "compute", "communication", "synchronization", "io"
#: A span on a device stream during which the device does no work, such as an annotation between kernels.
INACTIVE = "inactive"
ACTIVITIES = (COMPUTE, COMMUNICATION, SYNCHRONIZATION, IO, INACTIVE)

_PATTERNS = [
    (IO, r"p?mpi_file_|h5[adfg][a-z_]+$|nc(mpi)?_(put|get|open|create|close|sync)|adios2?[_:]"),
    (IO, r"(f?(open|close|read|write|flush|seek|sync)|pread|pwrite|lseek|readv|writev|creat)(64)?$|io$|i/o$"),
    (SYNCHRONIZATION, r"p?mpi_(i?barrier|win_(fence|lock|unlock|wait|flush))|shmem_(barrier|sync|fence|quiet)"),
    (SYNCHRONIZATION, r"!\$omp (implicit barrier|i?barrier|taskwait|critical(?! sblock)|ordered(?! sblock))"),
    (SYNCHRONIZATION, r"omp_set_(nest_)?lock|pthread_(join|barrier_wait|mutex_lock|cond_(timed)?wait)"),
    (SYNCHRONIZATION, r"(cuda|cu|hip)(device|stream|event|ctx|thread)synchronize"),
    (COMMUNICATION, r"p?mpi_|p?shmem_|gaspi_|[nr]ccl|gloo:|c10d::|(cuda|cu|hip)memcpy|memcpy [dhp]to[dhp]"),
]
_COMPILED = [(activity, re.compile(pattern, re.IGNORECASE)) for activity, pattern in _PATTERNS]


def activity_of(region: str) -> str:
    """The activity that a region's name implies, or "" if it implies none."""
    name = region.removeprefix("MPI:").removeprefix(":")  # Nsight's reports put a range's domain first
    return next((activity for activity, pattern in _COMPILED if pattern.match(name)), "")
