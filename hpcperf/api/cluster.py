# mypy: disable-error-code="no-untyped-call"
"""Choosing where the work runs: processes on this machine, a running scheduler, or Slurm."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from hpcperf.api.arguments import FilePath
from hpcperf.api.slurm import LOOPBACK_DASHBOARD, slurm_client
from hpcperf.model.errors import HpcperfError

_LOG = logging.getLogger("hpcperf")


@contextmanager
def cluster(scheduler: FilePath | None = None, *, slurm: bool = False, **options: Any) -> Iterator[Client]:
    """Run every import, question and analysis of a `with` block on a Dask cluster, and give its client.

    What is started here is stopped at the end of the block. A client of your own does as well, without this function.

    Parameters
    ----------
    scheduler
        A running scheduler's address or scheduler file; or `local`, for worker processes on this machine. The default
        is Dask's `scheduler-address`, or else `local`.
    slurm
        Submit workers as Slurm jobs, as `jobqueue.slurm` in Dask's configuration describes them. Under `srun` with
        three tasks or more, those tasks become the cluster, and only one of them runs the block.
    **options
        For Dask's `Client`, `LocalCluster` or `SLURMCluster` (and `jobs`, how many to submit), or `SLURMRunner`.
    """
    if slurm and scheduler is not None:
        raise HpcperfError("Give --scheduler or --slurm, not both.")
    place = os.fspath(dask.config.get("scheduler-address", None) or "local" if scheduler is None else scheduler)
    opened: AbstractContextManager[Client]
    if slurm:
        opened = slurm_client(options)
    else:
        opened = _local_client(options) if place == "local" else _connected_client(place, options)
    with opened as client:
        yield client


@contextmanager
def _local_client(options: dict[str, Any]) -> Iterator[Client]:
    defaults: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": LOOPBACK_DASHBOARD}
    # The other users of a login node can reach loopback too.
    if find_spec("cryptography") and options.get("processes", True) and "protocol" not in options:
        defaults["security"] = True
    with LocalCluster(**defaults | options) as workers, Client(workers) as client:
        _LOG.info("Dask's dashboard is at %s", client.dashboard_link)
        yield client


@contextmanager
def _connected_client(place: str, options: dict[str, Any]) -> Iterator[Client]:
    address = _address_of(place)
    try:
        # A default client that fails to connect can stay the default, and later work would wait on it for ever.
        client = Client(address, **options | {"set_as_default": False})
    except (OSError, ValueError, TypeError, RuntimeError) as problem:
        remedy = "Check that it is running, and that this machine can reach it."
        if address.startswith("tls://") or dask.config.get("distributed.comm.require-encryption"):
            remedy += " Its certificates go in Dask's configuration, under distributed.comm.tls."
        raise HpcperfError(f"Cannot connect to the scheduler at {address} ({problem}). {remedy}") from None
    with client, dask.config.set(scheduler=client):
        _require_hpcperf(client, address)
        yield client


def _address_of(place: str) -> str:
    """The file is read here, since Dask would wait for ever on a mistyped name."""
    path = Path(place).expanduser()
    if not path.is_file():
        if "://" in place or place.rpartition(":")[2].isdigit():
            return place
        raise HpcperfError(
            f"--scheduler {place!r} is no file and no address. Give a scheduler file, tcp://HOST:PORT, or local."
        )
    try:
        return str(json.loads(path.read_bytes())["address"])
    except (ValueError, KeyError, TypeError):
        raise HpcperfError(f"{place} is not a file that `dask scheduler --scheduler-file` wrote.") from None


def _require_hpcperf(client: Client, address: str) -> None:
    """Otherwise the first task would fail in unpickling, or another version would give other answers."""

    def installed() -> str:  # nested, so that it is sent whole to processes that lack this module
        from importlib import metadata

        try:
            return f"hpcperf {metadata.version('hpcperf')}"
        except metadata.PackageNotFoundError:
            return "no hpcperf"

    workers = client.run(installed, on_error="ignore")
    own = f"hpcperf {version('hpcperf')}"
    for place, found in {address: client.run_on_scheduler(installed), **workers}.items():
        if found != own:
            raise HpcperfError(
                f"The Dask process at {place} has {found}, and this is {own}. "
                f"Start the scheduler and the workers from this environment, {sys.prefix}."
            )
    if not workers:
        _LOG.warning("The scheduler has no workers yet; the work waits for them.")
