"""Tunable values, read from Dask's configuration under `hpcperf`."""

from typing import Literal

Setting = Literal[
    "chunk-rows", "batch-rows", "batch-bytes", "gap-steps", "result-rows", "kept-values", "baseline-seconds",
    "fit-contexts", "fit-readings",
]  # fmt: skip

DEFAULTS: dict[Setting, int] = {
    "chunk-rows": 1 << 19,
    "batch-rows": 1 << 20,
    "batch-bytes": 1 << 23,
    "gap-steps": 10,
    "result-rows": 10_000_000,
    "kept-values": 100_000_000,
    "baseline-seconds": 600,
    "fit-contexts": 32,
    "fit-readings": 10_000_000,
}


def setting(name: Setting) -> int:
    import dask.config

    return int(dask.config.get(f"hpcperf.{name}", DEFAULTS[name]))
