"""Sensors, on sysfs trees that are laid out as the kernel's and the vendors' documentation says."""

import math
import mmap
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from recording import by, cpufreq_policy, rapl_zone, write_tree

import hpcperf
from hpcperf.recorder import launch
from hpcperf.recorder.sensors import meters, system
from hpcperf.runtime.counters import SOFTWARE_EVENTS, PerfCounters, ProcessCounters, ScaledTotal
from hpcperf.runtime.identity import launcher_rank, node_name

CPUS = "devices/system/cpu"


def readings(sensor):
    values = zip(sensor.channels, sensor.read(), strict=True)
    return {(channel.name, *dict(channel.labels).values()): value for channel, value in values}


def stand_in_nvml(monkeypatch, **answers):
    """The real module, with the functions that would reach the driver replaced. An answer of None is not supported."""
    pynvml = pytest.importorskip("pynvml")

    def answering(answer):
        def function(*arguments):
            if (found := answer(*arguments)) is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return found

        return function

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name, answer in {"GetCount": lambda: 2, "GetHandleByIndex": lambda index: index, **answers}.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answering(answer))


def test_a_whole_node_comes_out_in_the_units_of_answers(tmp_path):
    files = cpufreq_policy([0, 1]) | {"class/hwmon/hwmon0/name": "coretemp", "class/hwmon/hwmon0/temp1_input": 61500}
    files |= {"class/hwmon/hwmon0/temp1_label": "Package id 0", "class/hwmon/hwmon0/temp2_input": "unreadable"}
    files |= {"class/hwmon/hwmon1/name": "nvme", "class/hwmon/hwmon1/temp1_input": 30000}
    before, after = {}, {}
    for tree, n in ((before, 1), (after, 3)):
        tree |= {f"{CPUS}/cpu{cpu}/cpuidle/state1/time": n * 500_000 for cpu in (0, 1)}
        tree |= {f"block/{disk}/stat": f"9 9 {n * 10} 9 9 9 {n * 100} 9 0 9 9" for disk in ("sda", "dm-0", "loop0")}
        tree |= {f"class/net/{card}/statistics/tx_bytes": n * 7 for card in ("eth0", "bond0", "lo")}
        tree |= {"class/infiniband/mlx5_0/ports/1/counters/port_xmit_data": n * 5}
        tree |= {"cray/pm_counters/energy": f"{n * 500} J 1700000000000000 us", "cray/pm_counters/freshness": n}
        tree |= {"cray/pm_counters/cpu_energy": f"{n * 100} J", "cray/pm_counters/accel0_energy": f"{n * 300} J"}
        tree |= rapl_zone("intel-rapl:0", "package-0", n * 90_000_000)
    files |= {f"{CPUS}/cpu{cpu}/cpuidle/state1/name": "C6" for cpu in (0, 1)} | {"class/net/eth0/device/vendor": 1}
    root, later = write_tree(tmp_path / "sys", files | before), write_tree(tmp_path / "later", after)
    change = f"import os, pathlib\nfor p in pathlib.Path({str(later)!r}).rglob('*'):\n  p.is_file() and os.replace(p, "
    change += f"str(p).replace({str(later)!r}, {str(root)!r}))"
    hpcperf.record(tmp_path / "s.zarr", [sys.executable, "-c", change], sysfs=root, interval="10s")
    store = hpcperf.open(tmp_path / "s.zarr")
    expected = {
        "sum(energy)": 1000,  # the node's meter includes the others
        "max(cpu_temp)": 61.5,
        "max(nvme_temp)": 30,
        "mean(cpu_frequency)": 2.9e9,
        "sum(cpu_idle_time)": 2,
        "sum(disk_read)": 20 * 512,
        "sum(disk_written)": 200 * 512,
        "sum(network_sent)": 14,
        "sum(infiniband_sent)": 40,
    }
    assert store.ask(f"SELECT {', '.join(expected)}").rows() == [pytest.approx(expected)]
    assert by(store, "SELECT sum(energy) GROUP BY device") == pytest.approx({0: 600, "(none)": 400})
    assert 0 < store.ask("SELECT max(memory_used)").rows()[0]["max(memory_used)"] < os.sysconf("SC_PHYS_PAGES") * 4096


def test_rapl_zones_are_found_once_however_they_are_linked(tmp_path):
    files = rapl_zone("intel-rapl/intel-rapl:1", "package-1-die-0", 5) | rapl_zone("intel-rapl:2", "psys", 9)
    files |= rapl_zone("intel-rapl/intel-rapl:1/intel-rapl:1:0", "dram", 7, wrap="")
    root = write_tree(tmp_path, files | {"class/powercap/dtpm:0/name": "soc"})
    (root / "class/powercap/intel-rapl:1").symlink_to("intel-rapl/intel-rapl:1")
    sensor = meters.rapl(root)
    name = "rapl_energy"
    assert readings(sensor) == {(name, "package", "1", "0"): 5, (name, "psys"): 9, (name, "dram", "1", "0"): 7}
    assert [channel.wrap for channel in sensor.channels] == [262143328850, 262143328850, 0]
    (root / "class/powercap/intel-rapl:2/energy_uj").unlink()
    assert math.isnan(readings(sensor)[name, "psys"])


def test_a_meter_that_only_root_may_read_is_not_permitted(tmp_path):
    root = write_tree(tmp_path, rapl_zone("intel-rapl:0", "package-0"))
    (root / "class/powercap/intel-rapl:0/energy_uj").chmod(0)
    root.chmod(0o755)
    program = "import os, pathlib\nfrom hpcperf.recorder.sensors import meters\nos.getuid() or os.setuid(65534)\n"
    program += "sensor = meters.rapl(pathlib.Path('.'))\nprint(len(sensor.channels), sensor.lacking)"
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("0 not permitted")
    assert system.temperatures(root).lacking == "absent"


def test_gpus_give_what_each_supports(monkeypatch):
    stand_in_nvml(
        monkeypatch,
        GetTotalEnergyConsumption=lambda gpu: [5000, None][gpu],
        GetPowerUsage=lambda gpu: 70_000 + gpu,
        GetTemperature=lambda gpu, sensor: None,
        GetClockInfo=lambda gpu, clock: [1410, None][gpu],
        GetUtilizationRates=lambda gpu: [SimpleNamespace(gpu=40), None][gpu],
    )
    energy, others = meters.nvml()
    assert readings(energy) == {("gpu_energy", "0"): 5000, ("gpu_power", "0"): 70_000, ("gpu_power", "1"): 70_001}
    assert [channel.unit for channel in energy.channels] == ["mJ", "mW", "mW"]
    assert readings(others) == {("gpu_clock", "0"): 1.41e9, ("gpu_utilization", "0"): 40}


def test_perf_event_counts_the_page_faults_of_a_command():
    counters = PerfCounters(SOFTWARE_EVENTS, of_children=True)
    if counters.absent:
        pytest.skip(f"perf_event is {counters.absent['page_faults']}")
    program = "import mmap\nm = mmap.mmap(-1, 9000 * 4096); m.madvise(mmap.MADV_NOHUGEPAGE)\nm[::4096] = bytes(9000)"
    assert counters.read() == [0, 0]
    child = subprocess.Popen([sys.executable, "-S", "-c", program])
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert 9000 * 4096 / os.sysconf("SC_PAGESIZE") <= counters.read()[1] <= usage.ru_minflt + usage.ru_majflt
    counters.close()


def test_a_gpu_that_cannot_be_reached_leaves_the_others(monkeypatch):
    answers = dict.fromkeys(("GetPowerUsage", "GetTemperature", "GetClockInfo", "GetUtilizationRates"), lambda *_: None)
    stand_in_nvml(monkeypatch, GetHandleByIndex=[None, 7].__getitem__, GetTotalEnergyConsumption=abs, **answers)
    energy, _ = meters.nvml()
    assert (readings(energy), energy.lacking) == ({("gpu_energy", "1"): 7}, "GPU 0 is absent")


def test_perf_event_counts_threads_that_began_before_it():
    with ThreadPoolExecutor(1) as pool, mmap.mmap(-1, 3000 * mmap.PAGESIZE) as memory:
        pool.submit(memory.madvise, mmap.MADV_NOHUGEPAGE).result()
        counters = ProcessCounters(SOFTWARE_EVENTS).hardware
        if not counters.channels:
            pytest.skip("needs perf_event, and a process with few threads")
        pool.submit(memory.__setitem__, slice(None, None, mmap.PAGESIZE), bytes(3000)).result()
        assert counters.read()[1] >= 3000
        counters.close()


def test_a_shared_counter_is_scaled_by_each_intervals_own_share():
    total = ScaledTotal()
    assert (total.advance(100, 10, 10), total.was_scaled) == (100, False)
    assert math.isnan(total.advance(100, 20, 10))
    assert (total.advance(150, 30, 15), total.was_scaled) == (100 + 50 * 20 / 5, True)


def test_rank_and_node_come_from_the_innermost_launcher(monkeypatch):
    host = os.uname().nodename
    slurm = {"SLURM_PROCID": "1", "SLURMD_NODENAME": "n7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    monkeypatch.setattr(os, "environ", slurm)
    assert (launcher_rank(), node_name(), launch.own_task()[:2]) == (1, "n7", (1, 4))
    monkeypatch.setattr(os, "environ", slurm | {"OMPI_COMM_WORLD_RANK": "9", "HPCPERF_ORIGIN": "elsewhere=n7"})
    assert (launcher_rank(), node_name()) == (9, host)


def test_an_allocation_of_several_nodes_gets_a_step_of_samplers(tmp_path, monkeypatch):
    """This srun plays two nodes."""
    (tmp_path / "srun").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo slurm 22.05.8\n'
        'while [ "${1#--}" != "$1" ]; do shift; done\n'
        'for node in n1 n2; do SLURMD_NODENAME=$node "$@" & done; wait\n'
    )
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    root = write_tree(tmp_path / "sys", cpufreq_policy([0]))
    hpcperf.record(tmp_path / "s.zarr", ["srun", "sleep", "0.3"], sysfs=root)
    found = by(hpcperf.open(tmp_path / "s.zarr"), "SELECT max(cpu_frequency) GROUP BY run, node")
    assert found == {("sleep", "n1"): 2.9e9, ("sleep", "n2"): 2.9e9}
