"""How a command is started: by which launcher, and with what environment."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hpcperf.runtime import spool, startup
from hpcperf.runtime.identity import ORIGIN_VARIABLE, launcher_rank, node_name
from hpcperf.runtime.session import sampler_command

NOT_FOUND, NOT_RUNNABLE = 127, 126
_LAUNCHERS = ("srun", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "aprun")
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
#: The same for all tasks of one launch. The first that is set counts.
_LAUNCH_IDS = (
    ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID"),
    ("PALS_APID",),
    ("SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT"),
)


class Task(NamedTuple):
    """This `record` among those that a launcher has started together, as in `srun hpcperf record ...`."""

    rank: int = 0
    size: int = 1
    launch: str = ""


def own_task() -> Task:
    size, rank = spool.from_environment(_SIZES), launcher_rank()
    names = next((names for names in _LAUNCH_IDS if names[0] in os.environ), ())
    if not size.isdecimal() or int(size) < 2 or rank is None or not names:
        return Task()
    launch = hashlib.sha256(repr([os.environ.get(name) for name in names]).encode()).hexdigest()[:16]
    return Task(rank, int(size), launch)


def launcher_of(command: Sequence[str]) -> str:
    name = Path(command[0]).name
    return name if name in _LAUNCHERS else ""


def runs_elsewhere(command: Sequence[str]) -> bool:
    """Whether this is a login node, from which a launcher sends the program to Slurm's nodes."""
    is_for_slurm = launcher_of(command) == "srun" or (bool(launcher_of(command)) and "SLURM_JOB_ID" in os.environ)
    return is_for_slurm and "SLURMD_NODENAME" not in os.environ


def program_of(command: Sequence[str]) -> str:
    """A name for the program: its script's, or else that of the first word that is no launcher's or interpreter's."""
    words = command[1:] if launcher_of(command) else command
    programs = [index for index, word in enumerate(words) if shutil.which(word)]
    program, *arguments = words[programs[0] :] if programs else command
    if Path(program).name.startswith(("python", "bash", "sh")):
        program = next((word for word in arguments if word.endswith((".py", ".sh")) and " " not in word), program)
    return spool.storable(Path(program).name.removesuffix(".py").removesuffix(".sh")).strip("() ") or "run"


def environment(folder: Path | None, power_socket: str) -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if name not in spool.SPOOL_VARIABLES}
    if power_socket:
        variables |= dict.fromkeys(spool.POWER_VARIABLES, power_socket)
    if folder:
        variables |= dict.fromkeys(spool.SPOOL_VARIABLES, str(folder))
        variables[ORIGIN_VARIABLE] = f"{os.uname().nodename}={node_name()}"
        paths = [str(Path(startup.__file__).parent), os.environ.get("PYTHONPATH", "")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return variables


def start_samplers(command: Sequence[str], folder: Path) -> "subprocess.Popen[bytes] | None":
    """In a Slurm allocation with other nodes, a step beside the command's, with one sampler on each."""
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "")
    has_others = nodes.isdecimal() and (int(nodes) > 1 or runs_elsewhere(command))
    if not launcher_of(command) or not has_others or not _steps_can_overlap():
        return None
    step = ["srun", "--overlap", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--cpus-per-task=1"]
    quiet = subprocess.DEVNULL
    try:
        return subprocess.Popen(
            [*step, "--mpi=none", "--job-name=hpcperf", *sampler_command(folder)],
            stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True,
        )  # fmt: skip
    except OSError:
        return None


def _steps_can_overlap() -> bool:
    """Before Slurm 22.05, the command's own step would wait for the CPUs that the samplers' step holds."""
    try:
        said = subprocess.run(["srun", "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.search(rb"(\d+)\.\d+", said)
    return version is not None and int(version[1]) >= 22
