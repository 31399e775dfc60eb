"""`record` around and under srun, on the real Slurm that `.ci/slurm` starts."""

import sys

from recording import HPCPERF, by, script
from test_slurm import slurm  # noqa: F401

import hpcperf


def test_ranks_node_and_job_come_from_slurm(slurm, tmp_path):  # noqa: F811
    program = [sys.executable, script(tmp_path, "import hpcperf\nwith hpcperf.phase('p'): pass")]
    record = [*HPCPERF, "record", tmp_path / "s.zarr", "--run"]
    slurm.run(*record, "around", "--", *slurm.srun(2), *program)
    slurm.run(*slurm.srun(2), *record, "under", "--", *program)
    store = hpcperf.open(tmp_path / "s.zarr")
    expected = {(run, "node1", rank): 1 for run in ("around", "under") for rank in (0, 1)}
    assert by(store, "SELECT sum(calls) GROUP BY run, node, rank") == expected
    sampled = by(store, "SELECT max(memory_used) GROUP BY run, node")
    assert {node for _, node in sampled} == {"node1"}  # and not the login node
    assert by(store, "SELECT sum(calls) WHERE run = 'under' GROUP BY slurm_job_id").keys() != {"(none)"}
