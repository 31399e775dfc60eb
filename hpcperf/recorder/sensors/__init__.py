"""What a node can measure."""

from pathlib import Path

from hpcperf.recorder.sensors import meters, system
from hpcperf.recorder.sensors.base import Sensor


def node_sensors(root: Path) -> list[Sensor]:
    """Every kind of sensor, including those that the node lacks, which say why. `root` stands for /sys."""
    in_sysfs = (system.temperatures, system.frequencies, system.idle_states, system.disks, system.networks)
    return [meters.rapl(root), meters.cray(root), *meters.nvml(), *(find(root) for find in in_sysfs), system.usage()]
