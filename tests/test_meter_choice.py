"""Which of a node's meters are added, for the names that real tools give them."""

import pytest

from hpcperf.model.errors import HpcperfError


@pytest.fixture
def metered(write, ingest):
    """A store in which each meter reads a constant power for one second. Labels follow `@`, as in `--column`."""

    def store_of(watts):
        header = ",".join(f"column{index}" for index in range(len(watts)))
        rows = "".join(f"{1_700_000_000 + second},n1,{','.join(map(str, watts.values()))}\n" for second in (0, 1))
        parts = (meter.partition("@") for meter in watts)
        rules = [f"column{index}={name}[W]:instant{at}{labels}" for index, (name, at, labels) in enumerate(parts)]
        return ingest(write("meters.csv", f"time,node,{header}\n{rows}"), column=rules)

    return store_of


def joules(store, question="SELECT sum(energy)", **options):
    return store.ask(question, **options).to_pandas().iloc[:, -1].tolist()


RAPL = {"package-0": 100, "core": 70, "dram": 20, "package-0 mmio": 100}
CASES = {
    "platform": ({"psys": 150} | RAPL, 150),
    "packages and memory": (RAPL, 120),
    "domains as labels": ({f"rapl@zone:{zone}": watts for zone, watts in ({"psys": 150} | RAPL).items()}, 150),
    "domains as labels, no platform": ({f"rapl@zone:{zone}": watts for zone, watts in RAPL.items()}, 120),
    "perf": (
        {"power/energy-pkg/": 100, "power/energy-cores/": 70, "power/energy-ram/": 20, "power/energy-gpu/": 5},
        120,
    ),
    "PAPI": (
        {
            "PACKAGE_ENERGY PACKAGE0": 50,
            "PACKAGE_ENERGY PACKAGE1": 51,
            "DRAM_ENERGY PACKAGE0": 9,
            "PP0_ENERGY PACKAGE0": 30,
        },
        110,
    ),
    "turbostat": ({"PkgWatt": 100, "CorWatt": 70, "GFXWatt": 5, "RAMWatt": 20, "PkgWatt@socket:0": 50}, 120),
    "a BMC before RAPL's platform": ({"SysWatt": 150, "Pwr Consumption": 200}, 200),
    "fans are not the system": ({"Sys Fan Pwr": 30, "CPU Power": 100, "Mem Power": 20}, 120),
    "supplies": ({"PS1 Input Power": 110, "PS2 Input Power": 90, "PS1 Output Power": 99, "PS2 Output Power": 81}, 200),
    "supplies' outputs": ({"PSU1_POUT": 99, "PSU2_POUT": 81, "CPU1 Power": 50}, 180),
    "outlets and the supplies that they feed": (
        {"outlet A": 111, "outlet B": 91, "PSU1 AC In": 110, "PSU2 AC In": 90},
        202,
    ),
    "two sources for the packages": (
        {"CPU1 Power": 50, "CPU2 Power": 50, "package 0 rapl": 51, "package 1 rapl": 51},
        100,
    ),
    "Cray": ({"power": 900, "cpu_power": 200, "memory_power": 50, "accel0_power": 300, "accel1_power": 300}, 900),
    "GPUs beside packages": ({"cpu_power": 200, "gpu0_power": 300, "gpu1_power": 300, "gpu_power": 600}, 800),
    "a GPU twice": ({"power.draw@device:0": 300, "power.draw.instant@device:0": 310, "cpu_power": 100}, 400),
    "a node's draw": ({"power_draw": 300, "cpu_power": 100}, 300),
    "extremes": ({"powermax": 400, "Peak Power": 450, "powerave": 300}, 300),
    "averages over two spans": ({"power_avg_1min": 300, "power_avg_5min": 300, "cpu_power": 100}, 300),
    "phases": ({"L1": 10, "L2": 20, "L3": 30}, 60),
    "phases and their total": ({"power@line:L1": 10, "power@line:L2": 20, "power@line:total": 31}, 31),
    "sensors as labels": (
        {"ipmi_power_watts@name:Pwr Consumption,id:9": 200, "ipmi_power_watts@name:Riser,id:7": 20},
        200,
    ),
    "a site's labels": (
        {"ipmi_power_watts@name:Pwr Consumption,type:gpu,env:prod": 200, "cpu_power@type:gpu": 90},
        200,
    ),
    "domains under any label": ({f"power@source:{zone}": watts for zone, watts in RAPL.items()}, 120),
    "two scrapes of one exporter": ({"node_watts@prometheus_job:a": 200, "node_watts@prometheus_job:b": 200}, 200),
    "node_exporter": (
        {
            "node_rapl_package@index:0,path:/sys/class/powercap/intel-rapl-0": 50,
            "node_rapl_package@index:1,path:/sys/class/powercap/intel-rapl-1": 50,
            "node_rapl_package@index:0,path:/sys/class/powercap/intel-rapl-mmio-0": 50,
            "node_hwmon_power_average@chip:pci0000,sensor:power1": 33,
        },
        100,
    ),
    "Scaphandre": (
        {
            "scaph_socket_power@socket_id:0": 50,
            "scaph_socket_power@socket_id:1": 50,
            "scaph_process_power_consumption@pid:7": 9,
        },
        100,
    ),
    "estimates alone": ({"power@target:global": 50, "power@target:a": 30, "power@target:b": 19}, 50),
    "a node's power listed twice": ({"Sys Power@occurrence:1": 200, "Sys Power@occurrence:2": 200}, 200),
    "two sockets of one name": ({"CPU Power@occurrence:1": 50, "CPU Power@occurrence:2": 60}, 110),
}


@pytest.mark.parametrize("case", CASES)
def test_each_part_of_a_node_counts_once(metered, case):
    watts, total = CASES[case]
    result = metered(watts).ask("SELECT sum(energy), mean(power)")
    assert result.to_pandas().iloc[0].tolist() == [total] * 2
    assert any(note.startswith("Meter") for note in result.notes)


def test_the_user_chooses_by_level_or_name(metered):
    store = metered({"psys": 150} | RAPL)
    assert joules(store, meter="package,memory") == [120]
    assert joules(store, meter="core") == [70]
    assert joules(store, meter="*") == [150]
    with pytest.raises(HpcperfError, match="there is no meter 'psy'"):
        joules(store, meter="psy")


def test_meters_of_unknown_reach_are_not_guessed_at(metered):
    store = metered({"east": 10, "west": 20})
    with pytest.raises(HpcperfError, match=r"Several meters could be meant.*east, west"):
        joules(store)
    assert joules(store, meter="east,west") == [30]


def test_rows_by_socket_leave_out_the_meters_of_the_whole(metered):
    store = metered({"Sys Power": 300, "PkgWatt": 100, "PkgWatt@socket:0": 40, "PkgWatt@socket:1": 60})
    assert joules(store, "SELECT sum(energy) GROUP BY socket") == [40, 60]


def test_a_counter_that_never_moves_is_no_meter(write, ingest):
    path = write("rapl.csv", "time,psys (J),package (J)\n1700000000,0,100\n1700000001,0,180\n")
    assert joules(ingest(path)) == [80]


def test_a_meter_with_no_wall_clock_is_not_added_to_one_with(write, ingest):
    stamped = write("bmc.csv", "time,power (W)\n1700000000,200\n1700000001,200\n")
    relative = write("rapl.csv", "time (s),package (W)\n0,80\n1,80\n")
    assert joules(ingest(stamped, relative, node="n1")) == [200]
