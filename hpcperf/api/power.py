"""Managing a node's power by phase, and profiling it for the planner."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from hpcperf.api.arguments import FilePath, Length, Names, listed, nanoseconds, texts
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.model.times import SECOND
from hpcperf.runtime import spool

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def daemon(
    *,
    socket: FilePath | None = None,
    sysfs: FilePath | None = None,
    proc: FilePath | None = None,
    plan: FilePath | None = None,
    allow: Names = (),
    min_phase: Length = "10ms",
    dry_run: bool = False,
    log: TextIO | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Lower this node's devices while no process needs them, until `stop` is set or a signal comes.

    Parameters
    ----------
    socket
        Where programs reach it. Its lock and its state file lie beside that.
    sysfs, proc
        Folders that stand for /sys and /proc. With another `sysfs`, nothing real is touched: no GPU is set, and only
        the processes of `proc` count as sharing its CPUs.
    plan
        A plan from `tune plan`, for the phases in which a program declares no need of the CPU.
    allow
        Who may call: USER or @GROUP, each perhaps with the CPUs that they may touch, as in `ada:0-15`. By default all.
    min_phase
        No phase shorter than this is switched for.
    dry_run
        Decide and record, but change nothing.
    log
        Takes each switch as a line of CSV.
    stop
        Ends the daemon when another thread sets it.

    Returns
    -------
    Result
        The number of switches of each device.
    """
    from hpcperf.model.power import read_plan
    from hpcperf.recorder.gpus import open_gpus
    from hpcperf.recorder.power import devices as kinds
    from hpcperf.recorder.power.arbiter import Arbiter
    from hpcperf.recorder.power.callers import Permissions, Processes
    from hpcperf.recorder.power.daemon import Daemon, listening
    from hpcperf.recorder.power.journal import SYSFS, Journal, socket_path
    from hpcperf.recorder.power.switches import logging_to

    root, stop = _folder(sysfs or SYSFS, "--sysfs"), stop or threading.Event()
    processes, every_cpu = Processes(_folder(proc or "/proc", "--proc"), root), kinds.online_cpus(root)
    permissions = Permissions(texts(allow), every_cpu)
    shortest, planned = nanoseconds(min_phase, "--min-phase") / SECOND, read_plan(plan) if plan else None
    found = kinds.sysfs_devices(root) + (kinds.gpu_devices(*open_gpus()[:2]) if root == SYSFS else [])
    devices = [device for device in found if dry_run or device.is_writable()]
    if not devices:
        cause = "this user may not set them. Run as root, or with --dry-run" if found else "there are none"
        raise HpcperfError(f"{root}: the daemon needs cpufreq, a GPU or runtime power management, and {cause}.")
    if planned and not any(device.resource == "cpu" for device in devices):
        raise HpcperfError(f"--plan sets CPU frequencies, and {root} has no cpufreq that this user may set.")
    with (
        logging_to(log) as log_switch,
        _stopped_by_signals(lambda _: stop.set()),
        Journal(socket_path(socket, root), root, found, dry_run) as journal,
    ):
        arbiter, minds_others = Arbiter(devices, every_cpu, shortest, planned), root == SYSFS or proc is not None
        server = Daemon(
            devices, journal, arbiter, permissions, processes, minds_others=minds_others, dry_run=dry_run,
            log=log_switch, say=spool.warn,
        )  # fmt: skip
        while journal.notes:
            spool.warn(journal.notes.pop(0))
        with listening(journal.socket) as listener:
            names = listing(device.name for device in devices)
            spool.warn(f"listening on {journal.socket}{' (dry run)' if dry_run else ''}, for {names}.")
            server.serve(listener, stop)
    import pandas as pd

    counts = {"device": [one.name for one in devices], "switches": [server.switchboard.counts[one] for one in devices]}
    return Result(pd.DataFrame(counts), {"switches": "count"}, journal.notes, keys=["device"])


def characterize(
    *,
    output: FilePath | None = None,
    seconds: Length = 0.5,
    repeats: int = 2,
    workers: int | None = None,
    frequency: str | float | Iterable[str | float] = (),
    scratch: FilePath = ".",
    sysfs: FilePath | None = None,
    socket: FilePath | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Measure the time, power and energy of bound kernels and their mixes, at each frequency that this node has.

    Parameters
    ----------
    output
        Where to write the node profile, which `tune plan` reads.
    seconds
        How long each pattern takes at the highest frequency.
    repeats
        How many times to go through the frequencies.
    workers
        How many CPUs work. By default, all that this process may use.
    frequency
        The frequencies to try, in hertz or as text such as `2.4GHz`. By default, all.
    scratch
        A folder on the disk that the I/O kernel is to use.
    sysfs
        A folder that stands for /sys.
    socket
        That of the power daemon, whose lock and state file it shares.
    progress
        Is given the number of measurements that are done, and their total.

    Returns
    -------
    Result
        The means for each pattern and frequency. What could not be measured is missing, and the notes say why.
    """
    import msgspec
    import pandas as pd

    from hpcperf.model.power import write
    from hpcperf.recorder.power import characterize as bench
    from hpcperf.recorder.power.journal import SYSFS, socket_path
    from hpcperf.tuning.limits import hertz

    root, length = _folder(sysfs or SYSFS, "--sysfs"), nanoseconds(seconds, "--seconds") / SECOND
    if repeats < 1 or not length:
        raise HpcperfError("--repeats and --seconds must be above 0.")
    for folder, option in ((Path(output or scratch).expanduser().parent, "--output"), (Path(scratch), "--scratch")):
        if (output or option == "--scratch") and not os.access(_folder(folder, option), os.W_OK):
            raise HpcperfError(f"{option}: {folder} cannot be written. Choose another folder.")
    given: list[str | float] = listed(frequency)
    clocks = [hertz(word, "--frequency") for entry in given for word in str(entry).split(",")]
    options = bench.Options(
        root, socket_path(socket, root), _folder(scratch, "--scratch"), length, repeats, workers, clocks
    )
    with _stopped_by_signals(lambda number: sys.exit(128 + number)):
        profile = bench.characterize(options, progress or (lambda done, total: None))
    if output:
        write(profile, output)
    units = {"frequency": "Hz", "time": "s", "power": "W", "energy": "J"}
    measured = pd.DataFrame(msgspec.to_builtins(profile.measurements)).astype(dict.fromkeys(units, float))
    groups = measured.groupby(["pattern", "frequency"], dropna=False)
    means = groups[["time", "power", "energy"]].mean().assign(time_std=groups["time"].std()).reset_index()
    written = f"The node profile is in {output}." if output else "-o FILE writes the node profile, for `tune plan`."
    notes = [f"Workers: {profile.workers}. Repeats, of which these are the means: {repeats}.", *profile.notes, written]
    return Result(means, units | {"time_std": "s"}, notes, keys=["pattern", "frequency"])


def _folder(path: FilePath, option: str) -> Path:
    if not (folder := Path(path).expanduser().resolve()).is_dir():
        raise HpcperfError(f"{option}: {path} is no directory.")
    return folder


@contextmanager
def _stopped_by_signals(stop: Callable[[int], object]) -> Iterator[None]:
    numbers = _STOPPING if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda received, _: stop(received)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
