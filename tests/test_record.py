"""Annotated and plain programs under `record`, from the command to the answers."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from recording import HPCPERF, by, rapl_zone, record_command, script, wait_until, write_tree

import hpcperf
from hpcperf.model.variables import VariableRange, resolve
from hpcperf.recorder.folders import folders_of
from hpcperf.runtime import spool

RUNTIME = Path(hpcperf.__file__).parent / "runtime"


@pytest.fixture
def record(tmp_path):
    """Record a program of the given text, and give the store and what `record` said."""

    def run(text, **options):
        result = hpcperf.record(tmp_path / "s.zarr", [sys.executable, script(tmp_path, text)], **options)
        assert result.rows()[0]["run"], result.notes
        return hpcperf.open(tmp_path / "s.zarr"), result

    return run


def test_outside_record_annotations_do_nothing_and_load_nothing(tmp_path):
    program = """
        import sys, threading, hpcperf
        def work(): return 7
        assert hpcperf.region("r")(work) is work and hpcperf.phase(work) is work
        with hpcperf.phase("p"), hpcperf.region("r"), hpcperf.context(a=1), hpcperf.variable("v", bytearray(8)):
            hpcperf.value("residual", 1.0)
            assert list(hpcperf.iterations("ab")) == ["a", "b"]
        with hpcperf.needs(cpu="low"):
            pass
        assert threading.active_count() == 1 and not {"numpy", "msgspec", "ctypes"} & set(sys.modules)
    """
    subprocess.run([sys.executable, script(tmp_path, program)], check=True, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["program.py"]
    with pytest.raises(ValueError, match="'full', 'low' or 'unused'"):
        hpcperf.needs(cpu="slow")


def test_random_nesting_gives_the_calls_and_values_of_a_plain_replay(record):
    chance, lines, calls, values = random.Random(4), ["import hpcperf"], Counter(), {}

    def body(depth, path, phase, mode):
        """Writes statements, and gives the attribute that they leave set."""
        indent = "    " * depth
        lines.append(f"{indent}pass")
        for _ in range(chance.randint(1, 4) if depth < 5 else 0):
            kind, name = chance.choice(["region", "region", "phase", "set", "scoped", "value"]), chance.choice("abc")
            if kind == "set":
                lines.append(f"{indent}hpcperf.context(mode={name!r})")
                mode = name
            elif kind == "scoped":
                lines.append(f"{indent}with hpcperf.context(mode={name!r}):")
                body(depth + 1, path, phase, name)
            elif kind == "value":
                values[len(lines)] = "/".join(path), phase, mode
                lines.append(f"{indent}hpcperf.value(line={len(lines)})")
            else:
                lines.append(f"{indent}with hpcperf.{kind}({name!r}):")
                inner = name if kind == "phase" else phase
                mode = body(depth + 1, [*path, name], inner, mode)
                calls["/".join([*path, name]), inner, mode] += 1
        return mode

    mode = "(none)"
    for _ in range(30):
        lines.append("with hpcperf.region('top'):")
        mode = body(1, ["top"], "(none)", mode)
        calls["top", "(none)", mode] += 1
    store, _ = record("\n".join(lines))
    found = by(store, "SELECT sum(calls) GROUP BY path, phase, mode")
    assert {key: count for key, count in found.items() if count} == calls
    rows = store.ask("SELECT line, path, phase, mode FROM samples").rows()
    assert {row["line"]: (row["path"], row["phase"] or "(none)", row["mode"] or "(none)") for row in rows} == values
    assert not any("overlap" in note for note in store.ask("SELECT sum(duration)").notes)


def test_durations_lie_between_the_programs_own_clock_readings(record, tmp_path):
    store, _ = record(f"""
        import json, time, hpcperf
        outer = inner = 0
        for step in hpcperf.iterations(range(9), start=1):
            outer -= time.time_ns()
            with hpcperf.phase("solve"):
                inner -= time.time_ns()
                for _ in hpcperf.iterations(range(2)):
                    time.sleep(0.005)
                inner += time.time_ns()
            outer += time.time_ns()
            if step == 2:
                break
        with hpcperf.phase("write"):
            pass
        json.dump([inner, outer], open({str(tmp_path / "own.json")!r}, "w"))
    """)
    inner, outer = json.loads((tmp_path / "own.json").read_text())
    assert inner <= by(store, "SELECT sum(duration) GROUP BY phase")["solve"] * 1e9 <= outer
    calls = {key: count for key, count in by(store, "SELECT sum(calls) GROUP BY iteration, phase").items() if count}
    assert calls == {(1, "solve"): 1, (2, "solve"): 1, (3, "solve"): 1, ("(none)", "write"): 1}


def test_decorators_threads_forks_and_odd_names(record):
    store, result = record("""
        import asyncio, multiprocessing, threading, hpcperf
        @hpcperf.region
        def bare(): raise KeyError
        @hpcperf.phase("lazy")
        def items():
            with hpcperf.region("inside"):
                yield 1
        @hpcperf.context(rank="mine")
        @hpcperf.region("awaited")
        async def awaited(): return 5
        shared = hpcperf.region("shared")
        def work():
            with shared: pass
        try: bare()
        except KeyError: pass
        assert list(items()) == [1] and asyncio.run(awaited()) == 5
        with hpcperf.region(3), hpcperf.region("a\\udc80'\\n"): hpcperf.value("bad", "text", energy=-2.5)
        with hpcperf.phase("main"):
            thread = threading.Thread(target=work); thread.start(); thread.join()
            child = multiprocessing.get_context("fork").Process(target=work); child.start(); child.join()
    """)
    calls = {key: count for key, count in by(store, "SELECT sum(calls) GROUP BY rank, thread, path").items() if count}
    paths = ["bare", "lazy", "lazy/inside", "awaited", "3", "3/a\\udc80'\n", "main"]
    assert calls == {(0, 0, path): 1 for path in paths} | {(0, 1, "shared"): 1, (1, 0, "shared"): 1}
    assert by(store, "SELECT sum(calls) WHERE rank_ = 'mine' GROUP BY region") == {"awaited": 1}
    assert by(store, "SELECT mean(energy_) GROUP BY rank") == {0: -2.5}
    assert any("no real number" in note for note in result.notes)
    assert not any("crash" in note or "never left" in note for note in result.notes)


def test_exit_stacks_async_generators_pools_and_awaited_signals(record):
    store, result = record("""
        import asyncio, contextlib, multiprocessing, os, signal, time, hpcperf
        with contextlib.ExitStack() as stack:
            stack.enter_context(hpcperf.region("stacked"))
        @hpcperf.region("streamed")
        async def echo():
            time.sleep(0.05)
            try: yield (yield "first")
            except KeyError: yield "caught"
        async def main():
            stream = echo()
            said = [await anext(stream), await stream.asend("sent"), await stream.athrow(KeyError())]
            await stream.aclose()
            assert said == [item async for item in echo()][:1] + ["sent", "caught"]
        asyncio.run(main())
        def work(item):
            with hpcperf.region("pooled"): pass
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.05)
        signal.sigwait([signal.SIGUSR1])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(20))
    """)
    assert result.rows()[0]["status"] == 0
    assert by(store, "SELECT sum(calls) GROUP BY region") == {"stacked": 1, "streamed": 2, "pooled": 20}
    assert by(store, "SELECT sum(duration) GROUP BY region")["streamed"] >= 0.1


def test_a_signal_arrives_once_whether_it_is_sent_to_record_or_to_its_group(tmp_path):
    program = """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2])
        for number, target in ((signal.SIGINT, 0), (signal.SIGINT, os.getppid()), (signal.SIGUSR1, 0)):
            os.kill(target, number)
            signal.sigwait([number])
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGUSR2)  # a copy would be passed on before this
            signal.sigwait([signal.SIGUSR2])
            print(len(signal.sigpending()))
    """
    command = record_command(tmp_path / "program.py/unwritable", script(tmp_path, program))
    done = subprocess.run(
        ["env", "--default-signal", *command], capture_output=True, text=True, start_new_session=True, timeout=120
    )
    assert (done.returncode, done.stdout.split()) == (0, ["0", "0", "0"])


def test_names_without_end_are_bounded(record):
    store, result = record("""
        import hpcperf
        for step in range(20_500):
            with hpcperf.region(f"step {step}"): pass
    """)
    assert by(store, "SELECT sum(calls) WHERE region = '(other)' GROUP BY region") == {"(other)": 500}
    assert any("20,000" in note for note in result.notes)


def test_addresses_resolve_to_the_variable_that_held_them_then(record, tmp_path):
    store, _ = record(f"""
        import json, time, numpy as np, hpcperf
        grid, probes = np.zeros((100, 10)), []
        with hpcperf.region("r"), hpcperf.variable("grid", grid), hpcperf.variable("edge", grid[:-3:-1]):
            first = grid.ctypes.data
            probes += [(first + offset, time.time_ns()) for offset in (-1, 0, 7839, 7840, 8000)]
        del grid
        probes.append((first, time.time_ns()))
        json.dump(probes, open({str(tmp_path / "probes.json")!r}, "w"))
    """)
    ranges = [one for part in store._catalog.run("program").parts for one in part.info.variables]
    address, time = np.array(json.loads((tmp_path / "probes.json").read_text())).T
    names, codes = resolve(ranges, address, time)
    assert [names[code] if code >= 0 else None for code in codes] == [None, "grid", "grid", "edge", None, None]
    assert {"grid", "edge"} <= set(by(store, "SELECT sum(duration) GROUP BY variable"))


def test_an_address_of_two_variables_needs_a_time_or_a_process():
    ranges = [
        VariableRange("a", 0, 10, "n", 100, 200, 0, 5),
        VariableRange("b", 0, 10, "n", 100, 150, 5, 9),
        VariableRange("c", 1, 11, "n", 180, 300, 0, 9),
    ]
    address = np.array([120, 160, 190])
    assert resolve(ranges, address)[1].tolist() == [-1, 0, -1]
    assert resolve(ranges, address, np.array([6, 6, 1]), pid=10)[1].tolist() == [1, -1, 0]
    assert resolve([], address)[1].tolist() == [-1, -1, -1]


def test_joules_of_a_plain_command_across_a_wrap_and_nested_zones(record, tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:0:1": "dram"}
    zones["intel-rapl-mmio:0"] = "package-0"
    for zone, name in zones.items():
        write_tree(tmp_path / "sys", rapl_zone(zone, name, 900_000_000, wrap=1_000_000_000))
    # Each reading stays until the sampler has written it, however busy the machine is.
    program = f"""
        import glob, os, struct, time
        for package, dram in ((980, 910), (60, 920), (140, 930)):
            for zone, joules in (("l:0", package), ("l:0:0", package), ("l-mmio:0", package), ("l:0:1", dram)):
                path = {str(tmp_path / "sys/class/powercap/intel-rap")!r} + zone + "/energy_uj"
                open(path + ".new", "w").write(f"{{joules}}000000\\n")
                os.replace(path + ".new", path)
            (log,) = glob.glob(os.environ["HPCPERF_SPOOL"] + "/node-*.spool")
            while struct.pack("d", dram * 1e6) not in open(log, "rb").read():
                time.sleep(0.02)
    """
    store, result = record(program, sysfs=tmp_path / "sys", set={"cells": 64})
    assert by(store, "SELECT sum(energy) GROUP BY cells") == {64: pytest.approx(240 + 30)}
    assert store.ask("SELECT sum(energy)", meter="dram").rows()[0]["sum(energy)"] == pytest.approx(30)
    assert by(store, "SELECT sum(energy) GROUP BY region")["program"] == pytest.approx(270)
    assert "Not recorded: hwmon temperatures, absent." in result.notes
    assert not (tmp_path / "s.zarr/.spool").exists()


def test_a_second_recording_is_a_second_run(tmp_path):
    results = [hpcperf.record(tmp_path / "s.zarr", "sh -c 'exit 3'", run="x", sysfs=tmp_path) for _ in range(2)]
    assert [(one.rows()[0]["run"], one.rows()[0]["status"]) for one in results] == [("x", 3), ("x-2", 3)]
    with pytest.raises(hpcperf.HpcperfError, match="no meter"):
        hpcperf.open(tmp_path / "s.zarr").ask("SELECT sum(energy)")


def test_streams_and_signals_pass_through_and_a_killed_program_keeps_its_data(tmp_path):
    program = """
        import signal, sys, time, hpcperf
        signal.signal(signal.SIGUSR1, lambda *_: print("user", flush=True))
        with hpcperf.phase("first"): pass
        with hpcperf.phase("cut"):
            print(input().upper(), flush=True)
            time.sleep(120)
    """
    store, pipe = tmp_path / "s.zarr", subprocess.PIPE
    command = record_command(store, script(tmp_path, program))
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as recorder:
        recorder.stdin.write("hello\n")
        recorder.stdin.flush()
        assert recorder.stdout.readline() == "HELLO\n"
        recorder.send_signal(signal.SIGUSR1)
        assert recorder.stdout.readline() == "user\n"
        (folder,) = folders_of(store)
        seen = folder.headers("process")[0].until
        wait_until(lambda: folder.headers("process")[0].until > seen + 10**8)
        left = shutil.copytree(folder.path, tmp_path / "left")  # as if `record` itself were killed now
        recorder.terminate()
        output, errors = recorder.communicate(timeout=120)
    assert (recorder.returncode, output) == (-signal.SIGTERM, "")
    assert "as after a crash" in errors
    (spooled,) = left.glob("process-*.spool")
    spooled.write_bytes(spooled.read_bytes() + spool.BLOCK.pack(spool.BLOCK_MARK, spool.EVENTS, 0, 32) + b"half")
    salvaged = hpcperf.ingest(tmp_path / "other.zarr", left)
    assert all(text in " ".join(salvaged.imported.notes) for text in ("half-written", "its readings stop"))
    for handle in (hpcperf.open(store), salvaged):
        assert by(handle, "SELECT sum(calls) GROUP BY run, phase") == {("program", "first"): 1, ("program", "cut"): 1}


def test_damage_to_a_spool_file_is_named_or_noted(tmp_path):
    folder = tmp_path / "spool"
    folder.mkdir()
    (folder / f".node-{os.uname().nodename}-0").touch()  # so that no sampler is started
    program = "import hpcperf\nfor i in hpcperf.iterations(range(5)):\n  with hpcperf.phase('p'): hpcperf.value(v=i)"
    variables = {name: text for name, text in os.environ.items() if name != "SLURMD_NODENAME"}
    subprocess.run([sys.executable, "-c", program], env=variables | {"HPCPERF_SPOOL": str(folder)}, check=True)
    (path,) = folder.glob("*.spool")
    whole, chance = path.read_bytes(), random.Random(1)
    assert by(hpcperf.ingest(tmp_path / "whole.zarr", path), "SELECT mean(v) GROUP BY phase") == {"p": 2}
    refusals = []
    for attempt in range(25):
        place = chance.randrange(len(whole))
        path.write_bytes(whole[:place] if attempt % 4 == 0 else whole[:place] + b"\x15" + whole[place + 1 :])
        try:
            hpcperf.ingest(tmp_path / f"{attempt}.zarr", path)
        except hpcperf.HpcperfError as refusal:
            refusals.append(str(refusal))
    assert refusals
    assert all(path.name in refusal for refusal in refusals)


@pytest.mark.parametrize("store", ["file/s.zarr", "."])
def test_the_command_runs_where_nothing_can_be_stored(tmp_path, store):
    (tmp_path / "file").touch()
    command = [*HPCPERF, "record", store, "--", "sh", "-c", "echo ran; exit 7"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "ran\n")
    assert "unrecorded" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_program_outlives_its_spool_folder_and_its_daemon(tmp_path, capfd):
    program = """
        import os, shutil, time, hpcperf
        with hpcperf.phase("p"), hpcperf.needs(cpu="low"):
            shutil.rmtree(os.environ["HPCPERF_SPOOL"], ignore_errors=True)
            time.sleep(0.7)
            with hpcperf.region("r"): print("finished")
    """
    result = hpcperf.record(
        tmp_path / "s.zarr", [sys.executable, script(tmp_path, program)], power_socket=tmp_path / "no.sock"
    )
    output, errors = capfd.readouterr()
    assert (result.rows()[0]["status"], result.rows()[0]["run"], output) == (0, None, "finished\n")
    assert "goes on unrecorded" in errors
    assert "power daemon" in errors


def test_a_command_that_does_not_exist_stores_no_run(tmp_path):
    result = hpcperf.record(tmp_path / "s.zarr", [tmp_path / "absent"])
    assert (result.rows()[0]["status"], result.rows()[0]["run"]) == (127, None)
    assert not folders_of(tmp_path / "s.zarr")


def test_a_python_without_hpcperf_can_annotate_and_keeps_its_own_sitecustomize(tmp_path, monkeypatch):
    script(tmp_path, "import builtins; builtins.OWN = 'kept'", "sitecustomize.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [tmp_path / "bare/bin/python", "-P", "-c", "import hpcperf\nwith hpcperf.phase(OWN): pass"]
    hpcperf.record(tmp_path / "s.zarr", command)
    assert by(hpcperf.open(tmp_path / "s.zarr"), "SELECT sum(calls) GROUP BY phase") == {"kept": 1}


C_PROGRAM = r"""
    #include "hpcperf.h"
    void other(void);
    int main(void) {
        for (int step = 0; step < 3; step++) {
            hpcperf_iteration(step);
            hpcperf_phase_begin("touch");
            volatile char *memory = (char *)malloc(1 << 26);
            for (int page = 0; page < 1 << 26; page += 1 << 22) memory[page] = 1;
            hpcperf_phase_end();
            other();
        }
        hpcperf_phase_end();
        return 0;
    }
"""
C_OTHER = r"""
    #include "hpcperf.h"
    void other(void) { hpcperf_phase_begin("a \"w\\ait\"\n"); hpcperf_phase_end(); }
"""
FORTRAN_PROGRAM = """
    program demo
      use hpcperf
      integer :: step
      do step = 1, 2
        call hpcperf_iteration(step)
        call hpcperf_phase_begin('halo   ')
        call hpcperf_needs(cpu=hpcperf_low, disk=hpcperf_unused)
        call hpcperf_phase_end()
      end do
    end program
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


@pytest.mark.parametrize("compiler", [["cc", "-std=c99", "-O2"], ["c++", "-x", "c++"]], ids=["c", "c++"])
def test_c_programs_mark_phases(tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    sources = script(tmp_path, C_PROGRAM, "main.c"), script(tmp_path, C_OTHER, "other.c")
    subprocess.run([*compiler, *STRICT, "-I", RUNTIME, *sources, "-o", tmp_path / "main"], check=True)
    subprocess.run([tmp_path / "main"], check=True)
    hpcperf.record(tmp_path / "s.zarr", [tmp_path / "main"])
    store = hpcperf.open(tmp_path / "s.zarr")
    expected = {(step, phase): 1 for step in range(3) for phase in ("touch", 'a "w\\ait"\n')}
    assert by(store, "SELECT sum(calls) GROUP BY iteration, phase") == expected
    faults = by(store, "SELECT sum(page_faults) GROUP BY phase")
    assert faults["touch"] >= 3 * 16 > 5 * faults['a "w\\ait"\n']


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran_programs_mark_phases_and_declare_needs(tmp_path):
    subprocess.run(["cc", "-c", "-x", "c", RUNTIME / "hpcperf.h", "-o", "c.o"], check=True, cwd=tmp_path)
    sources = RUNTIME / "hpcperf.f90", script(tmp_path, FORTRAN_PROGRAM, "demo.f90"), "c.o"
    subprocess.run(["gfortran", "-std=f2008", *STRICT, *sources, "-o", "demo"], check=True, cwd=tmp_path)
    hpcperf.record(tmp_path / "s.zarr", [tmp_path / "demo"])
    calls = by(hpcperf.open(tmp_path / "s.zarr"), "SELECT sum(calls) GROUP BY iteration, phase")
    assert calls == {(1, "halo"): 1, (2, "halo"): 1}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(tmp_path / "p"))
        server.listen()
        subprocess.run([tmp_path / "demo"], env=os.environ | {"HPCPERF_POWER_SOCKET": str(tmp_path / "p")}, check=True)
        with server.accept()[0] as connection:
            assert list(iter(lambda: connection.recv(256), b"")) == [b"-----halo", b"l--u-halo", b"-----"] * 2
