"""NVIDIA's management library, which the sampler and the power daemon share."""

from typing import Any


def open_gpus() -> tuple[Any, list[Any], str]:
    """The module pynvml and a handle for each GPU; where there are none, the reason."""
    try:
        import pynvml
    except ImportError:
        return None, [], "needs pip install 'hpcperf[nvml]'"
    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as problem:
        is_refused = getattr(problem, "value", None) == pynvml.NVML_ERROR_NO_PERMISSION
        return None, [], "not permitted" if is_refused else "absent"
    return pynvml, handles, "" if handles else "absent"
