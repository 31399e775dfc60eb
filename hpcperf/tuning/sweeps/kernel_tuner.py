"""Kernel Tuner's cache file: a JSON object whose `cache` has an entry for each configuration that was tried."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hpcperf.readers.source import Source

#: Its timings are in milliseconds, and what its observers read is in watts and joules.
_UNITS = {r"(.*_)?time": "ms", r"(.*_)?energy": "J", r"(.*_)?power": "W", r".*_freq": "MHz"}
#: Other parameters are the user's own, whatever they are called.
_PARAMETER_UNITS = {r"nvml_.*_clock": "MHz", r"nvml_pwr_limit": "W"}
_LARGEST_BYTES = 1 << 29
_NO_CACHE = "this JSON is not Kernel Tuner's cache, which has `tune_params_keys` and `cache`. Give that, or a table."


def is_json(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", head))


def is_cache(head: bytes) -> bool:
    return is_json(head) and b'"tune_params_keys"' in head


def read_cache(source: Source, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The entries that ran, with units in their headers, and the parameters that vary."""
    content = _decoded(source, notes)
    keys, cache = content.get("tune_params_keys"), content.get("cache")
    if not (isinstance(keys, list) and isinstance(cache, dict) and all(isinstance(e, dict) for e in cache.values())):
        raise source.error(_NO_CACHE)
    # A configuration that failed has the name of its error for a time; older versions wrote 1e20.
    ran = [entry for entry in cache.values() if _is_number(entry.get("time")) and entry["time"] < 1e20]
    if not ran:
        raise source.error("the cache holds no configuration that ran.")
    if len(ran) < len(cache):
        notes.append(
            f"Left out of {source.name}: configurations that did not compile or run ({len(cache) - len(ran):,})."
        )
    frame = pd.DataFrame([_row(entry, keys) for entry in ran])
    frame = frame.assign(**{key: str(content[key]) for key in ("device_name", "kernel_name") if key in content})
    varying = [key for key in map(str, keys) if key in frame and frame[key].nunique() > 1]
    return frame.rename(columns=lambda name: _with_unit(name, _PARAMETER_UNITS if name in keys else _UNITS)), varying


def _decoded(source: Source, notes: list[str]) -> dict[str, Any]:
    with source.open_text() as file:
        text = file.read(_LARGEST_BYTES + 1).rstrip()
    if len(text) > _LARGEST_BYTES:
        raise source.error(f"it is larger than the limit of {_LARGEST_BYTES >> 20} MiB.")
    if '"tune_params_keys"' not in text or text.startswith("["):
        raise source.error(_NO_CACHE)
    try:
        return _closed(text, source, notes)
    except json.JSONDecodeError as problem:
        raise source.error(f"the JSON is cut off or damaged: {problem.msg}.", f"line {problem.lineno}") from None
    except RecursionError:
        raise source.error("the JSON is nested too deeply to be Kernel Tuner's cache.") from None


def _closed(text: str, source: Source, notes: list[str]) -> dict[str, Any]:
    """Entries are added a line at a time, and the braces are closed only when tuning ends."""
    with suppress(json.JSONDecodeError):
        return dict(json.loads(text))
    for whole, lost in ((text, ""), (text.rpartition("\n")[0], ", and its half-written last entry was left out")):
        with suppress(json.JSONDecodeError):
            content = dict(json.loads(whole.rstrip().removesuffix(",") + "}}"))
            notes.append(f"{source.name} is of a tuning that has not finished{lost}.")
            return content
    return dict(json.loads(text))  # for its error


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _row(entry: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    row = {name: value if _is_number(value) else str(value) for name, value in entry.items() if name in keys}
    row |= {name: value for name, value in entry.items() if _is_number(value)}
    times = entry.get("times")
    if isinstance(times, list) and len(times) > 1 and all(map(_is_number, times)):
        row |= {"#spread": np.std(times, ddof=1) / entry["time"] if entry["time"] else np.nan, "#repeats": len(times)}
    return row


def _with_unit(name: str, units: dict[str, str]) -> str:
    return next((f"{name}[{unit}]" for pattern, unit in units.items() if re.fullmatch(pattern, name)), name)
