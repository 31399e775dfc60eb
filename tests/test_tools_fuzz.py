"""A short run of tests/fuzz_tools.py. It needs a process of its own, in which numba checks bounds."""

import json
import subprocess
import sys
from pathlib import Path


def test_no_input_crashes_or_hangs_a_profilers_reader(tmp_path):
    command = [sys.executable, Path(__file__).with_name("fuzz_tools.py"), tmp_path, "--rounds", "12"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for name, counts in json.loads(done.stdout).items():
        assert counts.get("read"), f"the seed of {name} is not valid, so its mutations show little"
