"""From the paths that a user gives to the sources to read, each with its format and its hash."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcperf.importer.hashes import hashes_of
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.shapes import natural_order
from hpcperf.readers.formats import TABLE_FORMATS, TRACE_FORMATS, are_of_one_tool, format_named, recognise, unrecognised
from hpcperf.readers.logs import LOG
from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, Source
from hpcperf.readers.tables import holds_dated_rows
from hpcperf.store.manifest import SourceInfo
from hpcperf.store.segments import is_store

#: Inside a directory, other text is taken for a README or a program's output, unless it is plainly a log of readings.
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx"}
_TEXT_SUFFIXES = {".txt", ".dat", ".tab", ".log"}
_DATA_SUFFIXES = _TABLE_SUFFIXES | {".cali", ".otf2", ".cubex", ".darshan"}
#: Each of these is one of many, and a rank whose file came out empty or damaged must not go unnoticed.
_OF_ONE_RANK = re.compile(r"profile(\.\d+){3}")


@dataclass(frozen=True, eq=False)
class Input:
    source: Source
    format: Format
    info: SourceInfo


def find_inputs(paths: Iterable[Any], options: Options, notes: list[str]) -> list[Input]:
    """Sources in an order that does not depend on the order given."""
    forced = format_named(options.format) if options.format else None
    files: dict[Path, tuple[Source, Format]] = {}
    frames: list[tuple[Source, Format]] = []
    for given in paths:
        if isinstance(given, str | os.PathLike):
            for path in _expand(os.fspath(given)):
                found = _search(path, forced, notes) if path.is_dir() else [_identify(Source(str(path), path), forced)]
                files |= {source.path.resolve(): (source, entry) for source, entry in found if source.path}
        elif hasattr(given, "columns") and hasattr(given, "index"):
            frames.append(_identify(Source(f"data frame {len(frames) + 1}", frame=given), forced))
        else:
            raise HpcperfError(f"Cannot import a {type(given).__name__}. Give paths, or pandas or Dask data frames.")
    members = {
        member.resolve() for source, entry in files.values() if source.path for member in entry.members(source.path)
    }
    files = {path: entry for path, entry in files.items() if path not in members} or files
    found = [files[path] for path in sorted(files, key=lambda path: natural_order(str(path)))] + frames
    if not found:
        raise HpcperfError("Nothing to import. Give at least one file, directory or glob.")
    return [
        Input(
            source, entry, SourceInfo(source.name, str(source.path.resolve()) if source.path else "", sha, entry.name)
        )
        for (source, entry), sha in zip(found, hashes_of(found), strict=True)
    ]


def _expand(given: str) -> list[Path]:
    path = Path(given).expanduser()
    matches = [path] if given and path.exists() else glob.glob(str(path) if given else "", recursive=True)  # noqa: PTH207
    if not matches:
        raise HpcperfError(f"{given}: no such file or directory, and it matches none as a glob.")
    return [Path(match) for match in matches]


def _identify(source: Source, forced: Format | None) -> tuple[Source, Format]:
    if source.path and not source.path.is_file():
        raise source.error("is a pipe or a device, and a source is read more than once. Save it to a file first.")
    if source.path and re.search("[\\ud800-\\udfff]", source.name + str(source.path.resolve())):
        raise source.error("its path is not UTF-8, and a store keeps its sources' paths as text. Rename it.")
    # Workers on other machines have other working directories.
    source = Source(source.name, source.path.absolute() if source.path else None, source.frame)
    found = recognise(source)
    if forced and (source.path is None or source.head().strip()):
        # --format samples says what the tables hold; traces in the same import are still traces.
        is_other_kind = forced in TABLE_FORMATS and found in TRACE_FORMATS
        is_other_kind |= bool(found and are_of_one_tool(found, forced))
        if source.path is None and forced not in TABLE_FORMATS:
            raise source.error(f"a frame is a table, and cannot be read as {forced.name}.")
        return source, found if found and is_other_kind else forced
    if not found:
        raise unrecognised(source)
    return source, found


def _search(folder: Path, forced: Format | None, notes: list[str]) -> list[tuple[Source, Format]]:
    """The data files under a directory. Files of no known format are passed over, with a note."""
    found, passed_over = [], []
    members: set[Path] = set()
    for current, subfolders, names in os.walk(folder):
        subfolders[:] = [n for n in subfolders if not n.startswith(".") and not is_store(Path(current, n))]
        for path in (Path(current, name) for name in sorted(names) if not name.startswith(".")):
            if path in members or not path.is_file():
                continue
            source, suffixes = Source(str(path), path), {suffix.lower() for suffix in path.suffixes}
            entry = recognise(source)
            if forced is LOG:
                if source.head().strip() and b"\0" not in source.head()[:1024]:
                    found.append(_identify(source, forced))
                else:
                    passed_over.append(path)
            elif suffixes & _DATA_SUFFIXES or (entry and (forced or entry not in TABLE_FORMATS)):
                found.append(_identify(source, forced))
                members.update(found[-1][1].members(path))
            elif entry and suffixes & _TEXT_SUFFIXES and holds_dated_rows(source.head()):
                found.append(_identify(source, forced))
            elif entry is None and ".json" in suffixes and not source.head().strip():
                raise unrecognised(source)  # a rank whose trace came out empty must not go unnoticed
            elif _OF_ONE_RANK.fullmatch(path.name):
                raise source.error("it is named as a TAU profile, and does not start as one. Is it damaged?", "line 1")
            else:
                passed_over.append(path)
    passed_over = [path for path in passed_over if path not in members]
    names_left = listing(path.relative_to(folder) for path in passed_over)
    if not found:
        hint = f" To read one of {names_left} as a table, name the file itself." if passed_over else ""
        raise HpcperfError(f"{folder}: the directory holds no file of a format that hpcperf reads.{hint}")
    if passed_over:
        notes.append(f"Passed over in {folder}, as no trace or table: {names_left}.")
    return found
