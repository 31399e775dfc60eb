"""Reading the kernel's small files, and finding the cpufreq policies among them."""

import math
import os
import re
from pathlib import Path

CPUS = "devices/system/cpu"


def read_bytes(path: str, most: int = 4096) -> bytes:
    """Empty if it cannot be read. This is the sampler's inner loop."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, most)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_text(path: Path) -> str:
    return read_bytes(str(path), 1 << 16).decode(errors="replace").strip()


def read_number(path: str | Path, field: int = 0) -> float:
    """A word of a file; NaN if there is no such number."""
    try:
        return float(read_bytes(str(path)).split()[field])
    except (IndexError, ValueError):
        return math.nan


def numbered(folder: Path, pattern: str) -> list[Path]:
    """The paths that match, with cpu9 before cpu10."""
    try:
        return sorted(folder.glob(pattern), key=lambda path: (list(map(int, re.findall(r"\d+", str(path)))), path))
    except OSError:
        return []


def parse_cpus(text: str) -> frozenset[int]:
    """A list such as `0-3,8` or `0 1 2`."""
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    return frozenset(cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1))


def cpufreq_policies(root: Path) -> list[tuple[Path, frozenset[int]]]:
    """Each policy's folder, and the online CPUs that share it."""
    folders = numbered(root / CPUS, "cpufreq/policy[0-9]*") or numbered(root / CPUS, "cpu[0-9]*/cpufreq")
    policies: dict[frozenset[int], Path] = {}
    for folder in folders:
        listed = next((path for name in ("affected_cpus", "related_cpus") if (path := folder / name).exists()), None)
        own = folder.parent.name if folder.name == "cpufreq" else folder.name
        if cpus := parse_cpus(read_text(listed) if listed else own):
            policies.setdefault(cpus, folder)
    return [(folder, cpus) for cpus, folder in policies.items()]
