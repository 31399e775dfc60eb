"""NVIDIA's management library, which the sampler and the power daemon share."""

from typing import Any


def open_gpus() -> tuple[Any, dict[int, Any], str]:
    """The module pynvml, the handles of the GPUs by their index, and why any or all are lacking."""
    try:
        import pynvml
    except ImportError:
        return None, {}, "needs pip install 'hpcperf[nvml]'"
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as problem:
        return None, {}, _reason(pynvml, problem)
    handles, lacking = {}, [] if count else ["absent"]
    for index in range(count):  # the count includes GPUs that are lost, or that this user may not use
        try:
            handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as problem:
            lacking.append(f"GPU {index} is {_reason(pynvml, problem)}")
    return pynvml, handles, ", ".join(lacking)


def _reason(pynvml: Any, problem: Exception) -> str:
    return "not permitted" if getattr(problem, "value", None) == pynvml.NVML_ERROR_NO_PERMISSION else "absent"
