"""Running programs under `hpcperf record`, and building the sysfs trees that they are recorded on."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
import time

import pytest

HPCPERF = [sys.executable, "-m", "hpcperf"]
#: mpirun opens TCP ports, so it gets a network of its own.
_ALONE = ["unshare", "-nu", "sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "sh"]
_AS_ROOT = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMP_NUM_THREADS=1"]
_MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


@functools.cache
def _lacks_for_mpi():
    absent = [program for program in ("mpirun", "unshare", "ip") if not shutil.which(program)]
    absent += [] if importlib.util.find_spec("mpi4py") else ["mpi4py"]
    if not absent and subprocess.run([*_ALONE, "true"], capture_output=True).returncode:
        absent.append("the right to make a network namespace")
    return ", ".join(absent)


needs_mpi = pytest.mark.skipif(bool(_lacks_for_mpi()), reason=f"needs {_lacks_for_mpi()}")


def mpirun(ranks):
    return [*_MPIRUN, "--mca", "mpi_yield_when_idle", "1", "-np", str(ranks)]


def alone(command):
    return [*_ALONE, *_AS_ROOT, *map(str, command)]


def record_command(store, program, ranks=0, options=()):
    """The words that record a Python file; with `ranks`, under mpirun."""
    launcher = mpirun(ranks) if ranks else []
    words = [*HPCPERF, "record", store, *options, "--", *launcher, sys.executable, program]
    return alone(words) if ranks else list(map(str, words))


def script(folder, text, name="program.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def write_tree(root, files):
    """Each file appears whole, as one of sysfs does."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_text(f"{content}\n")
        draft.replace(path)
    return root


def rapl_zone(zone, name, energy=0, wrap=262143328850):
    folder = f"class/powercap/{zone}"
    return {f"{folder}/name": name, f"{folder}/energy_uj": energy, f"{folder}/max_energy_range_uj": wrap}


def cpufreq_policy(cpus, listed=True, floor=1_000_000):
    """As acpi-cpufreq has it; or unless its frequencies are `listed`, as intel_pstate has."""
    files = {
        "affected_cpus": " ".join(map(str, cpus)),
        "related_cpus": " ".join(map(str, cpus)),
        "cpuinfo_min_freq": 1_000_000,
        "cpuinfo_max_freq": 3_000_000,
        "cpuinfo_transition_latency": 10_000 if listed else 0,
        "scaling_min_freq": floor,
        "scaling_max_freq": 3_000_000,
        "scaling_cur_freq": 2_900_000,
        "scaling_governor": "performance",
        "scaling_available_governors": "userspace ondemand performance" if listed else "performance powersave",
    }
    files |= {"scaling_available_frequencies": "3000000 2400000 1800000 1000000 "} if listed else {}
    return {f"devices/system/cpu/cpufreq/policy{cpus[0]}/{name}": content for name, content in files.items()}


def by(store, question):
    """An answer of one aggregate, by its keys."""
    result = store.ask(question)
    table = {}
    for row in result.rows():
        key = tuple(row.pop(name) for name in result.keys)
        table[key[0] if len(key) == 1 else key] = next(iter(row.values()))
    return table
