"""A run's totals by location and context. They are derived, like the cube, and answer profiles without a scan."""

import hashlib
from pathlib import Path

import msgspec

from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Columns
from hpcperf.store.catalog import Catalog
from hpcperf.store.chunks import describe_group, read_chunk, write_whole
from hpcperf.store.derived import derived_name, deriving
from hpcperf.store.runs import Run
from hpcperf.store.segments import DERIVED


def _folder(catalog: Catalog, run: Run) -> Path:
    """The name depends on the run's locations too, since a sensor log can add some and so change their ids."""
    places = [(place.rank, place.kind, place.device, place.thread) for place in run.locations]
    digest = hashlib.sha256(msgspec.json.encode(places)).hexdigest()[:8]
    subject = f"#totals\n{run.name}"
    return catalog.root / DERIVED / f"{derived_name(subject, run.parts, catalog.site)}-{digest}"


def has_totals(catalog: Catalog, run: Run) -> bool:
    return _folder(catalog, run).is_dir()


def write_totals(catalog: Catalog, run: Run, columns: Columns) -> None:
    arrays = {name: (f"column-{index}", values.dtype.name) for index, (name, values) in enumerate(columns.items())}
    with deriving(catalog.root, _folder(catalog, run).name) as folder:
        describe_group(folder, {"run": run.name, "columns": arrays})
        for name, values in columns.items():
            write_whole(folder / arrays[name][0], values, "row", {"long_name": name})


def read_totals(catalog: Catalog, run: Run, names: list[str]) -> Columns | None:
    """None if they were never stored, or are stale or damaged. The states then answer."""
    folder = _folder(catalog, run)
    try:
        arrays = msgspec.json.decode((folder / "zarr.json").read_bytes())["attributes"]["columns"]
        return {name: read_chunk(folder / arrays[name][0], 0, arrays[name][1]) for name in names}
    except (OSError, KeyError, msgspec.MsgspecError, HpcperfError):
        return None
