"""Derived data, kept under a name made from the segments that it came from. A stale one is simply never found."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpcperf.model.settings import setting
from hpcperf.model.shapes import Array
from hpcperf.model.site import Site
from hpcperf.store.chunks import describe_array, describe_group, read_chunk, write_chunk, write_whole
from hpcperf.store.runs import StoredPart
from hpcperf.store.segments import DERIVED, staging

#: Part of every name, so that no hpcperf finds what another has derived in another way. Raise it with any change to
#: the layout or the values of cubes, totals or zoom levels.
DERIVED_VERSION = 1
#: A chunk holds every row for about this many cells' worth of time.
_CHUNK_CELLS = 1 << 17


class Level(msgspec.Struct):
    step: int
    first: int  # the first bin's number, counted in steps from the pyramid's origin
    bins: int
    chunk_bins: int


class Pyramid(NamedTuple):
    """Arrays whose last dimension is time, at several steps."""

    folder: Path
    levels: list[Level]
    coordinates: dict[str, list[Any]]

    def read(self, level: Level, name: str, start: int, stop: int) -> Array:
        """Bins `start` to `stop` of one array; NaN outside what is stored."""
        shape = [len(values) for values in self.coordinates.values()]
        out = np.full([*shape, stop - start], np.nan)
        low, high = max(start - level.first, 0), min(stop - level.first, level.bins)
        for chunk in range(low // level.chunk_bins, -(-high // level.chunk_bins)) if high > low else ():
            values = read_chunk(self.folder / f"step-{level.step}" / name, (*[0] * len(shape), chunk), "float64")
            offset = chunk * level.chunk_bins
            a, b = max(low, offset), min(high, offset + level.chunk_bins)
            out[..., a + level.first - start : b + level.first - start] = values.reshape(*shape, -1)[
                ..., a - offset : b - offset
            ]
        return out


def derived_name(subject: str, parts: Iterable[StoredPart], site: Site) -> str:
    inputs = sorted({part.identity for part in parts})
    digests = (
        hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:12]
        for value in (subject, [DERIVED_VERSION, inputs, site, setting("gap-steps")])
    )
    return "-".join(digests)


def find_pyramid(root: Path, name: str) -> Pyramid | None:
    try:
        described = msgspec.json.decode((root / DERIVED / name / "zarr.json").read_bytes())["attributes"]
        return Pyramid(
            root / DERIVED / name, msgspec.convert(described["levels"], list[Level]), described["coordinates"]
        )
    except (OSError, KeyError, msgspec.MsgspecError):
        return None


@contextmanager
def deriving(root: Path, name: str) -> Iterator[Path]:
    """A folder to fill. It then appears whole under its name, and older versions of its subject are deleted."""
    with staging(root) as folder:
        yield folder / name
        if not (root / DERIVED / "zarr.json").exists():
            describe_group(root / DERIVED)
        with suppress(OSError):  # another process has built the same one
            (folder / name).rename(root / DERIVED / name)
    for older in (root / DERIVED).glob(f"{name.split('-')[0]}-*"):
        if older.name != name:
            shutil.rmtree(older, ignore_errors=True)


def write_pyramid(
    root: Path, name: str, attributes: dict[str, Any], coordinates: dict[str, list[Any]],
    levels: list[tuple[int, int, dict[str, Array]]],
) -> None:  # fmt: skip
    """Store levels given as (step, first bin, arrays)."""
    described = []
    with deriving(root, name) as folder:
        for step, first, arrays in levels:
            *shape, bins = next(iter(arrays.values())).shape
            level = Level(step, first, bins, min(bins, max(_CHUNK_CELLS // int(np.prod(shape)), 16)))
            _write_coordinates(folder / f"step-{step}", level, coordinates, attributes)
            for statistic, values in arrays.items():
                array = folder / f"step-{step}" / statistic
                array.mkdir()
                padded = np.pad(values, [(0, 0)] * len(shape) + [(0, -bins % level.chunk_bins)], constant_values=np.nan)
                for chunk, piece in enumerate(np.split(padded, padded.shape[-1] // level.chunk_bins, axis=-1)):
                    write_chunk(array, (*[0] * len(shape), chunk), piece.ravel(), piece.size)
                sizes = dict(zip([*coordinates, "time"], values.shape, strict=True))
                describe_array(
                    array,
                    "float64",
                    sizes,
                    [*shape, level.chunk_bins],
                    {"coordinates": "node"} if "nodes" in attributes else {},
                )
            described.append(level)
        describe_group(folder, attributes | {"levels": msgspec.to_builtins(described), "coordinates": coordinates})


def _write_coordinates(
    group: Path, level: Level, coordinates: dict[str, list[Any]], attributes: dict[str, Any]
) -> None:
    """Label a level for readers that open it with xarray."""
    describe_group(group)
    for name, values in coordinates.items():
        write_whole(group / name, np.array(values, np.int64 if name == "rank" else object), name)
    if "nodes" in attributes:
        write_whole(group / "node", np.array(attributes["nodes"], object), "rank")
    units = "nanoseconds since 1970-01-01" if attributes["on_wall_clock"] else "ns"
    write_whole(group / "time", (level.first + np.arange(level.bins)) * level.step, "time", {"units": units})
