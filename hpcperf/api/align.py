"""`hpcperf.align`."""

from dataclasses import replace

import pandas as pd

from hpcperf.analysis.align import DEFAULT_SEARCH, estimate_clocks, with_clocks
from hpcperf.analysis.align_report import report
from hpcperf.api.arguments import Length, nanoseconds
from hpcperf.api.handle import Store, StorePath, handle_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.query.cube_building import ensure_cubes
from hpcperf.store.corrections import store_alignments
from hpcperf.store.manifest import Alignment


def align(
    store: StorePath,
    *,
    run: str | None = None,
    apply: bool = False,
    undo: bool = False,
    search: Length | None = None,
) -> Result:
    """Find how far the clocks of ranks and sensors are from that of a run's lowest rank.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run
        The run to align. By default, each one.
    apply
        Store the accepted corrections, in place of the run's earlier ones. Every later answer uses them.
    undo
        Take the stored corrections out of force.
    search
        The largest offset of a sensor to try, such as `2h`. By default 15 minutes. Where the run or the sensor has no
        wall clock, all the readings are searched.

    Returns
    -------
    Result
        A row for each clock. `offset` is the seconds that it reads ahead at the run's start, beyond what the store
        corrected when this was called, and `drift` the seconds that it gains each second. `error` is how far the offset
        may be off. `stored` is the offset that the store corrects now. A clock that is not `accepted` has no offset,
        and the notes say why.
    """
    if apply and undo:
        raise HpcperfError("Give --apply or --undo, not both.")
    handle = handle_of(store)
    catalog = (handle.refresh() if apply or undo else handle)._catalog
    names = list(catalog.runs) if run is None else [catalog.run(run).name]
    if undo:
        return _undo(handle, [name for name in names if name in catalog.alignments])
    if not names:
        raise HpcperfError(f"{catalog.root} holds no run, so there is too little data to align. Import a trace.")
    found = estimate_clocks(catalog, names, DEFAULT_SEARCH if search is None else nanoseconds(search, "--search"))
    aligned = with_clocks(catalog, found)
    result = report(found, catalog, aligned if apply else catalog)
    changed = [
        one.alignment for one in found if aligned.alignments.get(one.run.name) != catalog.alignments.get(one.run.name)
    ]
    if not changed:
        notes = ["The stored corrections are up to date."] if any(name in catalog.alignments for name in names) else []
    elif apply:
        notes = ["The corrections are stored, and --undo takes them back.", *_store(handle, changed)]
    else:
        notes = ["Nothing was changed; --apply stores the accepted corrections."]
    return replace(result, notes=result.notes + (notes or (["There is nothing to store."] if apply else [])))


def _undo(handle: Store, names: list[str]) -> Result:
    notes = _store(handle, [Alignment(name) for name in names]) if names else ["No correction was stored."]
    return Result(pd.DataFrame({"undone": pd.Series(names, dtype=object)}), notes=notes)


def _store(handle: Store, alignments: list[Alignment]) -> list[str]:
    store_alignments(handle.path, handle._catalog.segments, alignments)
    try:
        ensure_cubes(handle.refresh()._catalog)
    except (HpcperfError, OSError) as problem:  # the correction has landed, and answers do not need the cube
        return [f"The cube was not stored, so overviews will read the raw data: {problem}"]
    return []
