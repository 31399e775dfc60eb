"""The power daemon and the energy benchmark, on sysfs trees and sockets of their own."""

import csv
import io
import json
import os
import random
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from recording import HPCPERF, by, cpufreq_policy, rapl_zone, script, wait_until, write_tree
from test_record_sensors import stand_in_nvml

import hpcperf
from hpcperf import HpcperfError
from hpcperf.model.power import Plan, read_plan, read_profile
from hpcperf.model.power import write as write_plan
from hpcperf.recorder.gpus import open_gpus
from hpcperf.recorder.power import devices
from hpcperf.recorder.power.arbiter import Arbiter, Client
from hpcperf.recorder.power.callers import Processes
from hpcperf.recorder.power.crew import Meter
from hpcperf.recorder.power.devices import FULL, Setting
from hpcperf.recorder.power.journal import Journal
from hpcperf.runtime import power

TOP, MIDDLE, BOTTOM = 3_000_000, 2_400_000, 1_000_000
EVERY_CPU = frozenset(range(4))
#: Sends each line of its input to the daemon, as a program's thread would.
CLIENT = """
import socket, sys
sys.stdin.readline()  # until it has been placed
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(sys.argv[1])
for line in sys.stdin:
    connection.send(line.strip().encode())
    print(flush=True)
"""


class Node:
    """Four CPUs in two policies, a disk, and a /proc in which the test says where its processes run."""

    def __init__(self, folder):
        files = cpufreq_policy([0, 1]) | cpufreq_policy([2, 3], listed=False, floor=TOP)
        files |= {"block/sda/device/power/control": "on", "devices/system/cpu/online": "0-3"}
        self.folder, self.sysfs, self.proc = folder, write_tree(folder / "sys", files), folder / "proc"
        self.proc.mkdir()
        self.socket, self.processes = folder / "run/power.sock", []
        self.original = self.settings()

    def settings(self):
        return {path: path.read_text() for path in self.sysfs.rglob("*") if path.is_file()}

    def limit(self, policy, end="max"):
        return int((self.sysfs / f"devices/system/cpu/cpufreq/policy{policy}/scaling_{end}_freq").read_text() or 0)

    def place(self, pid, cpus, ticks=0, state="S", cpuset="/"):
        status = f"{pid} (a) b) {state} 1 1 1 0 -1 0 0 0 0 0 {ticks} 0 0 0 20 0 1 0 77"
        files = {f"task/{pid}/status": f"Cpus_allowed_list:\t{cpus}", "cpuset": cpuset, "stat": status}
        write_tree(self.proc / str(pid), files)

    def start(self, command, **streams):
        self.processes.append(subprocess.Popen(list(map(str, command)), text=True, **streams))
        return self.processes[-1]

    def daemon(self, *options, real_proc=False):
        self.log, self.said = self.folder / "log.csv", self.folder / "said"
        command = [*HPCPERF, "power", "daemon", "--socket", self.socket, "--sysfs", self.sysfs, *options]
        with self.log.open("w") as log, self.said.open("w") as said:
            daemon = self.start(command + ([] if real_proc else ["--proc", self.proc]), stdout=log, stderr=said)
        wait_until(lambda: "listening" in self.said.read_text() or daemon.poll() is not None)
        return daemon

    def client(self, cpus, first, **how):
        client = self.start(
            [sys.executable, "-S", "-c", CLIENT, self.socket], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.place(client.pid, cpus, **how)
        client.stdin.write("\n")
        tell(client, first)
        return client

    def switches(self, device):
        rows = csv.DictReader(io.StringIO(self.log.read_text()))
        return [float(row["setting"]) for row in rows if row["sensor"] == device][1:]


def tell(client, message):
    client.stdin.write(f"{message}\n")
    client.stdin.flush()
    client.stdout.readline()


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory(prefix="hpcperf-") as folder:  # a socket's path must be short
        made = Node(Path(folder))
        yield made
        for process in made.processes:
            process.kill()
            process.communicate()


def test_conflicting_needs_a_killed_client_and_a_stopped_daemon(node):
    daemon = node.daemon()
    first, second = node.client("0", "f----solve"), node.client("1", "u--u-wait")
    node.client("2-3", "u--u-wait")
    wait_until(lambda: node.limit(2) == BOTTOM)
    assert (node.limit(0), node.limit(2, "min")) == (TOP, BOTTOM)
    tell(first, "l--u-wait")
    wait_until(lambda: node.limit(0) == MIDDLE)
    wait_until(lambda: node.switches("disk:sda") == [0])
    assert (node.sysfs / "block/sda/device/power/control").read_text() == "auto\n"
    second.kill()
    wait_until(lambda: node.switches("cpu:policy0") == [2.4e9, 3e9] and node.switches("disk:sda") == [0, 1])
    assert node.limit(2) == BOTTOM
    daemon.terminate()
    assert daemon.wait(60) == 0
    assert node.settings() == node.original
    assert [path.name for path in node.socket.parent.iterdir()] == ["power.sock.lock"]


def test_the_next_start_restores_what_a_killed_daemon_left(node):
    daemon = node.daemon()
    node.client("0-3", "u----wait")
    wait_until(lambda: node.limit(0) == node.limit(2) == BOTTOM)
    with pytest.raises(HpcperfError, match="is running"):
        hpcperf.power.daemon(socket=node.socket, sysfs=node.sysfs)
    with pytest.raises(HpcperfError, match="with another socket"):
        hpcperf.power.daemon(socket=node.folder / "other.sock", sysfs=node.sysfs)
    daemon.kill()
    daemon.wait()
    stop = threading.Event()
    stop.set()
    hpcperf.power.daemon(socket=node.socket, sysfs=node.sysfs, stop=stop, dry_run=True)
    assert node.limit(0) == BOTTOM
    hpcperf.power.daemon(socket=node.socket, sysfs=node.sysfs, stop=stop)
    assert node.settings() == node.original


def test_a_caller_lowers_only_cpus_that_are_theirs_and_that_nobody_else_uses(node):
    write_tree(node.sysfs, {"fs/cgroup/job/cpuset.cpus.effective": "2-3"})
    node.daemon("--allow", f"{os.getuid()}:1-3")
    node.client("0-1", "u----wait")
    narrow = node.client("2", "u----wait")
    wait_until(lambda: all(f"share cpu:policy{n}." in node.said.read_text() for n in (0, 2)))
    assert node.switches("cpu:policy0") == node.switches("cpu:policy2") == []
    node.place(narrow.pid, "2", cpuset="/job")
    wait_until(lambda: node.limit(2) == BOTTOM)
    node.place(99_999_999, "3", state="R")  # a stranger gets to work, and later rests
    wait_until(lambda: node.switches("cpu:policy2") == [1e9, 3e9, 1e9])
    assert node.limit(0) == TOP


def test_a_user_whom_no_rule_names_and_a_garbled_message_are_turned_away(node):
    for rule, message, said in ((os.getuid() + 1, b"u----wait", "Refused"), (os.getuid(), b"reboot", "no need")):
        daemon = node.daemon("--allow", str(rule), real_proc=True)
        with power.connect(str(node.socket)) as connection:
            connection.setblocking(True)
            try:
                connection.send(message)
                assert connection.recv(9) == b""
            except ConnectionError:
                pass
        assert said in node.said.read_text()
        assert node.settings() == node.original
        daemon.terminate()
        daemon.wait()


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_recorded_program_gets_its_plan_and_its_needs_and_the_store_shows_them(node, tmp_path, dry_run):
    for path in sorted(node.sysfs.glob("devices/system/cpu/cpufreq/policy2/*")):
        path.unlink()
    write_tree(node.sysfs, {"devices/system/cpu/cpufreq/policy0/affected_cpus": min(os.sched_getaffinity(0))})
    before = node.settings()
    write_plan(Plan(phases={"stream": 1.7e9}), tmp_path / "plan.json")
    node.daemon("--plan", tmp_path / "plan.json", *["--dry-run"] * dry_run, real_proc=True)
    program = f"""
        import time, hpcperf
        def until(hertz):
            while not open({str(node.log)!r}).read().endswith(f",{{hertz}}00000000\\n"): time.sleep(0.01)
        with hpcperf.phase("wait"):
            hpcperf.needs(cpu="unused")
            until(10)
            assert {dry_run} == ("3000000" in open({str(next(node.sysfs.rglob("scaling_max_freq")))!r}).read())
        until(30)
        with hpcperf.phase("stream"): until(18)
        until(30)
        time.sleep(0.3)
    """
    result = hpcperf.record(tmp_path / "s.zarr", [sys.executable, script(tmp_path, program)], power_socket=node.socket)
    assert result.rows()[0]["status"] == 0
    name = f"{'dry_run_' * dry_run}cpu_frequency_limit"
    lowest = by(hpcperf.open(tmp_path / "s.zarr"), f"SELECT min({name}) GROUP BY phase")
    assert (lowest["wait"], lowest["stream"]) == (1e9, 1.8e9)
    assert node.settings() == before
    logged = hpcperf.ingest(tmp_path / "log.zarr", node.log, column="setting=setting:held")
    assert by(logged, "SELECT min(setting) GROUP BY sensor")["cpu:policy0"] == 1e9


def test_a_log_that_nobody_reads_does_not_hold_devices_down(node):
    stop, is_read = threading.Event(), threading.Event()
    log = SimpleNamespace(write=lambda text: is_read.wait(), flush=lambda: None)
    options = {"socket": node.socket, "sysfs": node.sysfs, "proc": node.proc, "log": log, "stop": stop}
    daemon = threading.Thread(target=hpcperf.power.daemon, kwargs=options)
    daemon.start()
    try:
        wait_until(lambda: node.socket.exists() and node.socket.stat().st_mode & 0o002)
        time.sleep(0.1)
        node.client("0-3", "u----wait")
        wait_until(lambda: node.limit(0) == BOTTOM)
        stop.set()
        wait_until(lambda: node.limit(0) == node.limit(2) == TOP)
    finally:
        stop.set()
        is_read.set()
        daemon.join()


def messages_of(node, command):
    """What a program sends to a daemon that reads nothing until it has ended, for each of its connections."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(path := str(node.folder / "deaf"))
        server.listen()
        subprocess.run(command, env=os.environ | {"HPCPERF_POWER_SOCKET": path}, check=True)
        found = []
        while select.select([server], [], [], 0)[0]:
            with server.accept()[0] as connection:
                found.append(list(iter(partial(connection.recv, 256), b"")))
        return found


FLOODS = {
    "flood.py": "import hpcperf\nhpcperf.needs(cpu='low')\nfor _ in range(5000):\n  with hpcperf.phase('p'): pass",
    "flood.c": """#include "hpcperf.h"
        int main(void) {
            hpcperf_needs(HPCPERF_LOW, 0, 0, 0, 0);
            for (int step = 0; step < 5000; step++) { hpcperf_phase_begin("p"); hpcperf_phase_end(); }
        }""",
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_client_that_outruns_the_daemon_stays_connected_and_needs_everything(node, name):
    source = script(node.folder, FLOODS[name], name)
    command = [sys.executable, source]
    if source.suffix == ".c":
        if not shutil.which("cc"):
            pytest.skip("needs cc")
        command = [node.folder / "flood"]
        subprocess.run(["cc", "-I", Path(power.__file__).parent, source, "-o", *command], check=True)
    first, second, *_ = messages_of(node, command)
    assert (b"l----p" in first, second[0]) == (True, b"-----")


def test_a_phase_that_ends_inside_a_later_one_takes_its_needs_with_it(node):
    program = """
        import hpcperf
        @hpcperf.phase("load")
        def batches():
            hpcperf.needs(cpu="low")
            yield
        next(items := batches())
        with hpcperf.phase("train"):
            hpcperf.needs(disk="unused")
            list(items)
    """
    (messages,) = messages_of(node, [sys.executable, script(node.folder, program)])
    assert messages[-3:] == [b"l--u-train", b"---u-train", b"-----"]


def arbiter_of(node, plan=None):
    found = devices.sysfs_devices(node.sysfs)
    return Arbiter(found, EVERY_CPU, 0.01, plan), found


def levels_over_time(arbiter, client, visits):
    """The first policy's level at each change, for states and how long each lasts."""
    now, changes = 0.0, [(0.0, FULL)]
    for state, length in visits:
        arbiter.tell(client, state, now)
        moment, now = now, now + length
        while moment < now:
            for device, level in arbiter.decide(moment).items():
                if device.name == "cpu:policy0" and level != changes[-1][1]:
                    changes.append((round(moment, 6), level))
            moment = arbiter.next_due()
    return changes[1:]


def test_a_phase_is_switched_for_only_if_it_pays(node):
    solve, wait, gap = ("-----", "solve"), ("u----", "wait"), ("-----", "")

    def run(visits, plan=None):
        arbiter, client = arbiter_of(node, plan)[0], Client(EVERY_CPU, EVERY_CPU)
        arbiter.place(client)
        return levels_over_time(arbiter, client, visits)

    assert run([(solve, 1), (wait, 0.005)] * 20) == []
    # It must prove itself the first time, and is believed the second.
    assert run([(solve, 1), (wait, 1)] * 2) == [(1.01, BOTTOM), (2, FULL), (3, BOTTOM)]
    assert run([(wait, 1), (gap, 1e-5)] * 9) == [(0.01, BOTTOM)]
    plan = Plan(phases={"solve": 2e9, "short": 1e9}, durations={"solve": 1, "short": 0.002})
    visits = [(solve, 1), (("-----", "short"), 0.002), (("f----", "solve"), 1)]
    assert run(visits, plan) == [(0, MIDDLE), (1.002, FULL)]


def test_no_device_is_ever_below_what_one_of_its_users_needs(node):
    chance, (arbiter, found) = random.Random(3), arbiter_of(node)
    clients, levels, lowered = [], dict.fromkeys(found, FULL), 0
    for step in range(1500):
        if clients and chance.random() < 0.1:
            arbiter.remove(clients.pop(chance.randrange(len(clients))))
        elif len(clients) < 3 and chance.random() < 0.3:
            cpus = frozenset(chance.sample(range(4), chance.randint(1, 4)))
            clients.append(Client(cpus, cpus, since=10.0 * step))
            arbiter.place(clients[-1])
        elif clients:
            arbiter.tell(chance.choice(clients), ("".join(chance.choices("fluuu-", k=5)), ""), 10.0 * step)
        levels |= arbiter.decide(10.0 * step + 5)
        for device in found:
            cpus = device.cpus or EVERY_CPU
            users = [client for client in clients if client.runs_on & cpus]
            needs = [client.state[0][power.RESOURCES.index(device.resource)] for client in users]
            is_theirs = all(any(cpu in client.may_touch for client in users) for cpu in cpus)
            assert levels[device] == (max(map(device.level_for, needs)) if is_theirs else FULL)
            lowered += levels[device] != FULL
    assert lowered > 300


def test_limits_are_written_in_an_order_that_the_kernel_accepts(node, monkeypatch):
    policy, write_file = devices.cpu_policies(node.sysfs)[1], devices._write

    def checked(path, content):
        write_file(path, content)
        assert node.limit(2, "min") <= node.limit(2)

    monkeypatch.setattr(devices, "_write", checked)
    for setting in (Setting(BOTTOM, BOTTOM), Setting(MIDDLE, BOTTOM), Setting(TOP, TOP), Setting(MIDDLE, MIDDLE)):
        policy.write(setting)
        assert policy.read() == setting


def test_a_gpus_limit_is_kept_and_restored(node, monkeypatch):
    limits = [300_000, 250_000]
    stand_in_nvml(
        monkeypatch,
        GetUUID=lambda gpu: f"GPU-{gpu}",
        GetPowerManagementLimitConstraints=lambda gpu: [[100_000, 400_000], None][gpu],
        GetPowerManagementLimit=lambda gpu: limits[gpu],
        SetPowerManagementLimit=lambda gpu, limit: limits.__setitem__(gpu, limit) or True,
        GetComputeRunningProcesses=lambda gpu: [SimpleNamespace(pid=12)],
    )
    (gpu,) = devices.gpu_devices(*open_gpus()[:2])
    assert (gpu.level_for("l"), gpu.level_for("u"), gpu.users()) == (250_000, 100_000, {12})
    with Journal(node.socket, node.sysfs, [gpu]) as journal:
        journal.keep([gpu])
        journal.write(gpu, Setting(100_000))
        assert limits == [100_000, 250_000]
    assert limits == [300_000, 250_000]


def test_this_process_is_read_rightly_from_the_real_proc(tmp_path):
    processes = Processes(Path("/proc"), tmp_path)
    assert processes.affinity(os.getpid()) >= os.sched_getaffinity(0)
    assert processes.birth(os.getpid()) >= processes.birth(os.getppid())
    assert processes.busy_cpus([], time.monotonic()) >= os.sched_getaffinity(0)


def test_files_that_another_user_could_have_made_are_refused(node):
    def start(match):
        with pytest.raises(HpcperfError, match=match):
            hpcperf.power.daemon(socket=node.socket, sysfs=node.sysfs)

    node.socket.parent.mkdir()
    node.socket.parent.chmod(0o777)
    start("others may write")
    node.socket.parent.chmod(0o755)
    precious, state = node.folder / "precious", node.socket.with_name("power.sock.state")
    precious.write_text("kept")
    for path, match in (
        (node.socket.with_name("power.sock.lock"), "link"),
        (state, "link"),
        (node.socket, "no socket"),
    ):
        path.symlink_to(precious)
        start(match)
        path.unlink()
    state.write_text("{")
    start("damaged")
    state.chmod(0o666)
    start("not trusted")
    assert (precious.read_text(), node.settings()) == ("kept", node.original)


def test_a_state_file_from_before_a_reboot_changes_nothing(node):
    node.socket.parent.mkdir(0o755)
    state = node.socket.with_name("power.sock.state")
    state.write_text(json.dumps({"boot": "earlier", "sysfs": str(node.sysfs), "originals": {"cpu:policy0": [5, 5]}}))
    state.chmod(0o600)
    with Journal(node.socket, node.sysfs, devices.sysfs_devices(node.sysfs)):
        assert (state.exists(), node.settings()) == (False, node.original)


@pytest.mark.parametrize(
    ("text", "match"), [('{"phases": {"a": 1800}}', "hertz"), ('{"format": "hpcperf-node-profile-1"}', "not a plan")]
)
def test_a_bad_plan_is_refused(write, text, match):
    with pytest.raises(HpcperfError, match=match):
        read_plan(write("plan.json", text))


def test_without_meter_or_cpufreq_the_benchmark_gives_times_and_says_so(tmp_path):
    options = {"seconds": 0.02, "repeats": 1, "workers": min(len(os.sched_getaffinity(0)), 2), "scratch": tmp_path}
    result = hpcperf.power.characterize(sysfs=tmp_path, output=tmp_path / "node.json", **options)
    assert {row["pattern"] for row in result.rows()} > {"compute", "memory", "communication", "io", "compute+memory"}
    assert all(row["time"] > 0 and row["frequency"] is row["power"] is row["energy"] is None for row in result.rows())
    assert "no cpufreq" in " ".join(result.notes)
    assert "were not measured" in " ".join(result.notes)
    assert read_profile(tmp_path / "node.json").meter == ""
    assert [path.name for path in tmp_path.iterdir()] == ["node.json"]


def test_the_benchmark_finds_the_power_of_each_frequency_and_restores_the_node(node, monkeypatch):
    """The meter is a counter that wraps, of a node that draws 100 W for each GHz that it is pinned to."""
    cpu = min(os.sched_getaffinity(0))
    write_tree(node.sysfs, {"devices/system/cpu/cpufreq/policy0/affected_cpus": cpu})
    write_tree(node.sysfs, rapl_zone("intel-rapl:0", "package-0", wrap=10**9) | rapl_zone("intel-rapl:0:0", "core"))
    before, poll, counter = node.settings(), Meter.poll, SimpleNamespace(time=time.perf_counter(), total=990e6)
    spans = []

    def advance(meter):
        assert node.limit(0) == node.limit(0, "min")
        then, counter.time = counter.time, time.perf_counter()
        counter.total += (counter.time - then) * node.limit(0) * 100
        for zone in ("intel-rapl:0", "intel-rapl:0:0"):
            write_tree(node.sysfs, {f"class/powercap/{zone}/energy_uj": round(counter.total) % 10**9})
        return poll(meter)

    def spanning(method):
        def call(meter):
            outcome = method(meter)
            spans.append(counter.time)
            return outcome

        return call

    monkeypatch.setattr(Meter, "poll", advance)
    monkeypatch.setattr(Meter, "start", spanning(Meter.start))
    monkeypatch.setattr(Meter, "stop", spanning(Meter.stop))
    options = {"seconds": 0.02, "repeats": 1, "workers": 1, "scratch": node.folder, "socket": node.socket}
    hpcperf.power.characterize(sysfs=node.sysfs, output=node.folder / "node.json", frequency="1GHz,3e9", **options)
    profile = read_profile(node.folder / "node.json")
    lengths = [end - start for start, end in zip(spans[::2], spans[1::2], strict=True)]
    del lengths[9::10]  # the idle node's
    assert [one.frequency for one in profile.measurements] == [3e9] * 9 + [1e9] * 9
    for one, length in zip(profile.measurements, lengths, strict=True):
        assert one.energy == pytest.approx(one.frequency / 1e7 * length, rel=1e-4)
        assert one.power * one.time == pytest.approx(one.energy)
    assert (profile.meter, len(profile.idle)) == ("RAPL package", 2)
    assert all(text == path.read_text() for path, text in before.items() if "cpufreq" in str(path))
    with pytest.raises(HpcperfError, match=r"The node has \(GHz\): 3, 2.4, 1.8, 1"):
        hpcperf.power.characterize(sysfs=node.sysfs, frequency="2GHz", **options)
