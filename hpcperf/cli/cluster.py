"""The flags that put a command's work on a cluster."""

import functools
import logging
import signal
import sys
from typing import Any

import click

import hpcperf
from hpcperf.cli.options import Command


def on_cluster(command: Command) -> Command:
    """Add --scheduler and --slurm to a command. It runs inside the cluster, and receives neither."""

    @click.option(
        "--scheduler",
        metavar="ADDRESS|FILE",
        help="Work on a running Dask scheduler, or with `local` in processes here.",
    )
    @click.option("--slurm", is_flag=True, help="Work on Slurm: in jobs that are submitted, or on the tasks of srun.")
    @functools.wraps(command)
    def with_cluster(scheduler: str | None, slurm: bool, **options: Any) -> None:
        if scheduler is None and not slurm:
            command(**options)
            return
        log, handler = logging.getLogger("hpcperf"), logging.StreamHandler()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        # Being terminated must cancel the workers' jobs, as Ctrl-C does.
        terminate = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with hpcperf.cluster(scheduler, slurm=slurm):
                command(**options)
        finally:
            signal.signal(signal.SIGTERM, terminate)
            log.removeHandler(handler)

    return with_cluster
