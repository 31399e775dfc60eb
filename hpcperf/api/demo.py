"""The demo: a simulated machine and a real trace, imported as any user's files would be."""

from pathlib import Path

import hpcperf.simulate
from hpcperf.api.align import align
from hpcperf.api.arguments import FilePath
from hpcperf.api.functions import ingest
from hpcperf.api.handle import Store
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.simulate.delivery import RECORD, deliver
from hpcperf.simulate.machine import simulate_machine

_LAMMPS = Path(hpcperf.simulate.__file__).with_name("lammps")

QUESTIONS = (
    "how much time did each phase take in run stencil",
    "how many cache misses did each phase have",
    "how much energy did each phase use in run stencil",
    "how much did the temperature increase during run stencil",
    "what were the top 5 regions by time in run lammps",
    "how much energy did each user use",
    "what was the PUE",
    "which phase heats the node most",
    "what drives cpu_temp",
)


def demo(folder: FilePath = "hpcperf-demo") -> tuple[Store, dict[str, Result]]:
    """Fill the store `demo.zarr` in a folder, and answer some questions on it. Needs no data or network.

    Run `lammps` is a real trace of LAMMPS on four ranks. Everything else is simulated: run `stencil`, the jobs, and
    all power and temperatures.

    Parameters
    ----------
    folder
        It gets the store, and beside that the files that were imported, in `machine` and `lammps`.

    Returns
    -------
    tuple
        The store, and the answer to each question.
    """
    root = Path(folder).expanduser()
    path, files = root / "demo.zarr", root / "machine"
    if root.exists() and not root.is_dir():
        raise HpcperfError(f"{root} is a file. Name a folder for the demo.")
    if path.exists() and not (files / RECORD).exists():
        raise HpcperfError(f"{path} was not made by the demo, and was left alone. Name another folder.")
    machine = simulate_machine(files)
    shipped = sorted(path for path in _LAMMPS.rglob("*") if path.is_file())
    deliver({path.relative_to(_LAMMPS).as_posix(): path.read_bytes() for path in shipped}, root / "lammps")
    # With `replace`, a store that an earlier version's demo filled is brought up to date.
    store = ingest(path, machine.trace, run="stencil", set={"data": "simulated"}, replace=True)
    ingest(store, machine.nodes, machine.building, machine.jobs, site=machine.site, replace=True)
    ingest(store, root / "lammps" / "eztrace_log.otf2", run="lammps", set={"data": "real"}, replace=True)
    answers = {question: store.ask(question) for question in QUESTIONS}
    return store, answers | {"do the clocks of run lammps agree": align(store, run="lammps")}
