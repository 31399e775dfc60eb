"""The functions that make, open and change a store. Each takes the options of its command."""

import datetime as dt
import re
from pathlib import Path
from typing import Any

from hpcperf.api.arguments import Assignments, FilePath, Names, assignments, header_names, metadata, root_of, spread
from hpcperf.api.handle import Store, StorePath
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result


def open(store: StorePath) -> Store:
    """Open a store, and give a handle on it as it is now.

    Parameters
    ----------
    store
        The directory that `ingest` or `record` made.
    """
    return Store(root_of(store))


def ingest(
    store: StorePath,
    *paths: Any,
    run: str | None = None,
    format: str | None = None,
    tz: str | None = None,
    start: str | dt.datetime | None = None,
    node: str | None = None,
    phase: Names = (),
    header: Names = (),
    column: Assignments = (),
    pattern: str | re.Pattern[str] | None = None,
    site: FilePath | None = None,
    set: Assignments = (),
    replace: bool = False,
) -> Store:
    """Import sources into a store, which is made if need be. All of them land, or none does.

    Parameters
    ----------
    store
        The store's directory, which is made if need be, or a handle on it.
    paths
        Files, directories and globs, plain or compressed; or pandas and Dask data frames.
    run
        The run that the traces are of. Naming one that exists adds to it.
    format
        The format, where the content does not tell it. For tables: `series`, `intervals` or `samples`. For text
        logs: `log`.
    tz
        The zone of stamps that name none. UTC by default.
    start
        When a source with no wall clock began; for a log whose stamps have no year, a date in its first line's year.
    node
        The node of sources that name none.
    phase
        Globs or regular expressions for the regions that are phases.
    header
        The column names of a table that has none.
    column
        What source columns mean, as `SOURCE=MEANING` or a mapping.
    pattern
        The layout of a text log's lines: a regular expression with the groups `time`, `node`, `message` and any others.
    site
        A site file, which replaces the store's earlier one. It can be given with no `paths`.
    set
        Metadata of the run, as `KEY=VALUE` or a mapping. Each key can be grouped and filtered by.
    replace
        Supersede what was imported from the same files before.

    Returns
    -------
    Store
        A handle on the store. Its `imported` says what was read, and what was dropped, repaired or assumed.
    """
    from hpcperf.api.overview import describe_import
    from hpcperf.importer.ingest import import_sources
    from hpcperf.model.site import read_site
    from hpcperf.query.cube_building import refresh_cubes
    from hpcperf.readers.options import Options

    if not spread(paths) and not site:
        raise HpcperfError(
            f"Nothing to import into {root_of(store)}. The store comes first, and then its sources: "
            "hpcperf ingest site.zarr PATH..."
        )
    if pattern is not None and format and format.lower() not in ("log", "logs", "syslog"):
        raise HpcperfError(f"--pattern describes a text log, and cannot go with --format {format}.")
    options = Options(
        run=run,
        format="log" if pattern is not None else format and format.lower(),
        pattern=pattern.pattern if isinstance(pattern, re.Pattern) else pattern,
        tz=tz and str(tz),
        start=start.isoformat() if isinstance(start, dt.datetime) else start and str(start),
        node=node,
        phase=assignments(phase),
        header=header_names(header),
        column=assignments(column),
        set=metadata(set),
    )
    outcome = import_sources(
        root_of(store), spread(paths), options, read_site(Path(site).expanduser()) if site else None, replace
    )
    handle = store.refresh() if isinstance(store, Store) else open(store)
    # An import that was stopped between its commit and its cube is finished by running it again.
    for segment in [outcome.segment] if outcome.segment else outcome.repeated:
        try:
            refresh_cubes(handle._catalog, segment)
        except (HpcperfError, OSError) as problem:  # the data has landed, and answers do not need the cube
            outcome.notes.append(f"The cube was not stored, so overviews will read the raw data: {problem}")
    handle.imported = describe_import(handle._catalog, outcome.segment, outcome.notes)
    return handle


def remove(store: StorePath, *, run: str | None = None, source: FilePath | None = None) -> Result:
    """Undo an import.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run
        Take out everything that was imported under this run's name.
    source
        Or what came from this file, directory or glob. `STORE/segments/NAME` gives up a segment that was lost.

    Returns
    -------
    Result
        A row for each source that was `removed`.
    """
    import pandas as pd

    from hpcperf.importer.removal import remove_sources

    removed, kept = remove_sources(root_of(store), run, source)
    if isinstance(store, Store):
        store.refresh()
    return Result(
        pd.DataFrame({"removed": [info.name for info in removed], "format": [info.format for info in removed]}),
        notes=[f"Kept {info.name}, which other runs or jobs may use. --source removes it." for info in kept],
    )


def check(store: StorePath) -> Result:
    """Read every chunk of a store.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.

    Returns
    -------
    Result
        A row for each file or segment that is missing or damaged, and none if the store is whole.
    """
    import pandas as pd

    from hpcperf.store.integrity import find_faults

    faults, notes = find_faults(root_of(store))
    return Result(pd.DataFrame(faults, columns=["source", "problem"], dtype=object), notes=notes)
