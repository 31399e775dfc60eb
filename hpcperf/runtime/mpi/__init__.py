"""Tracing mpi4py. Its classes cannot be changed, so COMM_WORLD and Request are replaced by ones of subclasses."""

from typing import Any

from hpcperf.runtime.mpi.communicators import Communicators
from hpcperf.runtime.mpi.requests import Requests
from hpcperf.runtime.mpi.sizes import count_pickles
from hpcperf.runtime.state import FOLDER, process


def trace(mpi: Any) -> None:
    """`mpi` is the module mpi4py.MPI, which the program has not seen yet."""
    if not FOLDER or not process.session():
        return
    requests = Requests(mpi)
    world = Communicators(mpi, requests).world()
    count_pickles(mpi)
    mpi.COMM_WORLD, mpi.Request, mpi.Prequest = world, requests.plain, requests.persistent
