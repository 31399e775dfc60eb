"""What common collectors mean by their names and labels, where the data does not say."""

import re

from hpcperf.model.metrics import Kind, unit_in_name
from hpcperf.model.units import dimension_of, find_unit
from hpcperf.readers.telemetry.channels import Reading

_UNITS = {
    "W": r"DCGM_FI_DEV_POWER_(USAGE(_INSTANT)?|MGMT_LIMIT)|nvidia_smi_power_(draw|limit)",
    "mJ": r"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
    "degC": r"DCGM_FI_DEV_(GPU|MEMORY)_TEMP|nvidia_smi_temperature_gpu|(sensors_)?temp_(temp|input)",
    "MHz": r"DCGM_FI_DEV_(SM|MEM)_CLOCK",
}
_GPU_METRIC = re.compile(r"(?i)gpu|nvidia|dcgm")
#: dcgm-exporter repeats a whole GPU's reading for each job, pod or MIG instance that uses the GPU.
_GPU_TENANT = re.compile(r"(exported_)?(pod|namespace|container)|hpc_job")
_MIG_INSTANCE = ("GPU_I_ID", "GPU_I_PROFILE")


def known_reading(name: str, unit: str = "") -> Reading:
    unit = known.symbol if (known := find_unit(unit)) else "" if unit == "unspecified" else unit
    unit = unit or next((unit for unit, pattern in _UNITS.items() if re.fullmatch(pattern, name)), "")
    is_gauge = dimension_of(unit or unit_in_name(name)) in ("power", "temperature", "frequency")
    is_counter = name.endswith("_total") or unit == "mJ"
    return Reading(name, unit, Kind.INSTANT if is_gauge else Kind.COUNTER if is_counter else None)


def with_device(name: str, labels: dict[str, str]) -> dict[str, str]:
    """A GPU's index as the label `device`."""
    if name.startswith("DCGM_"):
        labels = {key: value for key, value in labels.items() if not _GPU_TENANT.fullmatch(key)}
        if re.search("POWER|ENERGY|TEMP", name):
            labels = {key: value for key, value in labels.items() if key not in _MIG_INSTANCE}
    keys = ("gpu", "gpu_id", "index", "minor_number") if _GPU_METRIC.search(name) else ("gpu",)
    index = next((key for key in keys if key in labels), None)
    if index is None:
        return labels
    return {key: value for key, value in labels.items() if key != index} | {"device": labels[index]}
