"""The formats to export, and which one a name or a file's ending asks for."""

from pathlib import Path

from hpcperf.model.errors import HpcperfError, listing, nearest

TABLES = ("parquet", "csv", "netcdf")
FORMATS = (*TABLES, "trace-event", "otf2", "folded", "hatchet")
_OTHER_NAMES = {
    "pq": "parquet",
    "nc": "netcdf",
    "nc4": "netcdf",
    "json": "trace-event",
    "perfetto": "trace-event",
    "chrome": "trace-event",
    "vampir": "otf2",
    "collapsed": "folded",
    "stacks": "folded",
    "flamegraph": "folded",
}


def format_for(output: Path | None, name: str | None) -> str:
    if name:
        folded = name.strip().lower().replace("_", "-")
        if (found := _OTHER_NAMES.get(folded, folded)) not in FORMATS:
            raise HpcperfError(f"{name!r} is not a format to export. {nearest(name, FORMATS)}")
        return found
    ending = Path(output.name.lower().removesuffix(".gz")).suffix[1:] if output else ""
    if (found := _OTHER_NAMES.get(ending, ending)) not in FORMATS:
        raise HpcperfError(
            "Name the output with the ending .parquet, .csv, .nc, .json, .otf2 or .folded, "
            f"or give a format: {listing(FORMATS)}."
        )
    return found
