"""A process's rank and node, from what its launcher put in the environment."""

import os

#: An MPI launcher's go first: under Slurm, its ranks inherit the SLURM_PROCID of the daemon that started them.
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "PMIX_RANK", "SLURM_PROCID")
#: The host of `record` and its name in Slurm, as HOST=NAME.
ORIGIN_VARIABLE = "HPCPERF_ORIGIN"


def launcher_rank() -> int | None:
    stated = (os.environ.get(name, "") for name in _RANKS)
    return next((int(text) for text in stated if text.isdecimal() and len(text) < 10), None)


def node_name() -> str:
    """Slurm's name for this node, unless a launcher has only copied that from the node where it was started."""
    host, name = os.uname().nodename, os.environ.get("SLURMD_NODENAME")
    origin_host, _, origin_name = os.environ.get(ORIGIN_VARIABLE, "").partition("=")
    if not name or (name == origin_name and host != origin_host):
        return host
    return name
