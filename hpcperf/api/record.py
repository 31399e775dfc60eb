"""Recording a command into a store."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcperf.api.arguments import Assignments, FilePath, Length, metadata, nanoseconds, root_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.model.times import SECOND
from hpcperf.runtime import spool

if TYPE_CHECKING:
    from hpcperf.api.handle import StorePath
    from hpcperf.recorder.command import Recorder

#: A busy socket's RAPL counter can wrap in under three minutes, and a whole turn between readings would be lost.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.001, 60.0


class Outcome(NamedTuple):
    status: int
    elapsed: float
    run: str | None  # None if this process stored nothing
    notes: list[str]

    def result(self) -> Result:
        import pandas as pd

        row = {"run": [self.run], "status": [self.status], "elapsed": [self.elapsed]}
        return Result(pd.DataFrame(row), {"elapsed": "s"}, self.notes, keys=["run"])


def record(
    store: "StorePath",
    command: str | Sequence[FilePath] = (),
    *,
    run: str | None = None,
    sysfs: FilePath | None = None,
    interval: Length = "100ms",
    regions: bool = True,
    power_socket: FilePath | None = None,
    set: Assignments = (),
    switch: bool | None = None,
    phase: str | None = None,
) -> Result:
    """Run a command, and store its annotations, its MPI calls and what its nodes can measure as a run.

    Parameters
    ----------
    store
        The store's directory, which is made if need be, or a handle on it.
    command
        Its words, or a text that is split into words as a shell would. No shell is run.
    run
        The run's name, by default the program's. One that is taken gets a number.
    sysfs
        A folder that stands for /sys.
    interval
        The time between readings, in seconds or as text such as `50ms`.
    regions
        Whether regions are recorded from the start. Phases and MPI calls always are.
    power_socket
        The socket of the nodes' power daemon, by default HPCPERF_POWER_SOCKET.
    set
        Metadata of the run, as `KEY=VALUE` or a mapping.
    switch, phase
        With no command: switch the regions of a run that is being recorded on or off, everywhere or in one phase.

    Returns
    -------
    Result
        One row: the `run`, the command's exit `status` (minus the signal that ended it), and `elapsed`. If recording
        fails, the command still runs, `run` is missing, and the notes say why.
    """
    if switch is not None or phase is not None:
        if command or switch is None:
            raise HpcperfError(
                "--switch and --phase act on a run that is being recorded: give --switch, and no command."
            )
        return _switch(root_of(store), run, switch, phase)
    return run_recorded(store, command, run, sysfs, interval, regions, power_socket, set).result()


def run_recorded(
    store: "StorePath", command: str | Sequence[FilePath], run: str | None, sysfs: FilePath | None, interval: Length,
    regions: bool, power_socket: FilePath | None, set: Assignments,
) -> Outcome:  # fmt: skip
    """`record`, without the loading of pandas, which a job's many tasks have no use for."""
    from hpcperf.recorder import launch
    from hpcperf.recorder.command import Recorder, describe
    from hpcperf.recorder.signals import run_command

    words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    if not words:
        raise HpcperfError("Give the command to record: hpcperf record STORE -- COMMAND...")
    if run is not None and (not run.strip() or (run.startswith("(") and run.endswith(")"))):
        raise HpcperfError(f"{run!r} cannot name a run: a name is neither empty nor in parentheses.")
    socket = str(Path(power_socket).absolute()) if power_socket else spool.from_environment(spool.POWER_VARIABLES)
    recording = describe(words, run, _seconds(interval), Path(sysfs or "/sys").expanduser(), socket)
    given = metadata(set)
    recording.metadata |= given
    notes = [] if Path(recording.sysfs).is_dir() else [f"{recording.sysfs} is no directory, so it has no sensors."]
    recorder = None
    try:
        recorder = Recorder(root_of(store), words, recording, regions)
    except Exception as problem:
        notes.append(f"Nothing was recorded: {str(problem).rstrip('.')}.")
        spool.warn(f"{str(problem).rstrip('.')}. The command runs unrecorded.")
    start = time.monotonic()
    try:
        status = run_command(words, launch.environment(recorder.folder.path if recorder else None, socket))
    except OSError as problem:
        if recorder and recorder.finish():
            recorder.discard()
        status = launch.NOT_FOUND if isinstance(problem, FileNotFoundError) else launch.NOT_RUNNABLE
        return Outcome(status, 0.0, None, [f"{words[0]} cannot be run: {problem.strerror}."])
    outcome = Outcome(status, time.monotonic() - start, None, notes)
    return _stored(store, recorder, run, given, outcome) if recorder else outcome


def _seconds(interval: Length) -> float:
    seconds = nanoseconds(interval, "--interval") / SECOND
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise HpcperfError(f"--interval {interval}: give a time from 1ms to 60s.")
    return seconds


def _stored(
    store: "StorePath", recorder: "Recorder", wanted: str | None, given: dict[str, str], outcome: Outcome
) -> Outcome:
    from hpcperf.recorder.command import free_name
    from hpcperf.recorder.folders import NOT_STORED, folders_of

    root, folder, notes = root_of(store), recorder.folder, outcome.notes
    try:
        if not recorder.finish():
            return outcome._replace(notes=[])
        from hpcperf.api.functions import ingest

        name = free_name(root, recorder.recording.run, folder.path.name)
        handle = ingest(store, folder.anchor, run=name, set=given)
    except (Exception, KeyboardInterrupt) as problem:
        folder.mark(NOT_STORED)
        remedy = (
            f"To import what is left of it: hpcperf ingest {shlex.quote(str(root))} {shlex.quote(str(folder.path))}"
        )
        return outcome._replace(notes=[*notes, f"The recording was not imported: {problem}", remedy])
    recorder.discard()
    if wanted and name != wanted:
        notes.append(f"The store has a run {wanted!r} already, so this one is {name!r}.")
    parts = handle._catalog.run(name).parts
    metrics = sorted({series.metric.name for part in parts for series in part.info.series})
    notes.append(f"Recorded: {', '.join(metrics) or 'no readings'}.")
    found = (note for part in parts for note in part.info.notes if note.level != "assumed" or not note.metric)
    notes += dict.fromkeys(map(str, found))
    if left := [str(other.path) for other in folders_of(root) if other.is_abandoned()]:
        notes.append(f"Left by a `record` that was killed; import it with `hpcperf ingest`, or delete it: {left[0]}")
    return outcome._replace(run=name)


def _switch(root: Path, run: str | None, on: bool, phase: str | None) -> Result:
    import pandas as pd

    from hpcperf.recorder.folders import live_folder

    if not (folder := live_folder(root, run)):
        raise HpcperfError(f"{f'The run {run!r} is not' if run else 'No run is'} being recorded into {root}.")
    folder.switch_regions(on, phase)
    everywhere, phases = folder.regions()
    where = "everywhere" if everywhere else f"in {', '.join(phases)}" if phases else "off"
    return Result(pd.DataFrame({"run": [folder.recording().run], "regions": [where]}), keys=["run"])
