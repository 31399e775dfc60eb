"""`hpcperf.diagnose`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from hpcperf.api.functions import StorePath, catalog_of
from hpcperf.api.handle import Store
from hpcperf.diagnosis.diagnose import Diagnosis, Row, as_result, details_of, diagnose_run
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.reading import read_definitions
from hpcperf.diagnosis.subject import Options, Undiagnosable
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.result import Result
from hpcperf.query.fit.rule import RULES
from hpcperf.query.vocabulary import all_keys, all_measures
from hpcperf.store.catalog import Catalog

File = str | os.PathLike[str]


def diagnose(
    store: StorePath,
    *,
    run: str | None = None,
    properties: File | Iterable[File] | None = None,
    threshold: float | str = 0.05,
    fail_above: float | str | None = None,
    all: bool = False,
    follow: bool | Callable[[Result], None] = False,
    json_ld: File | None = None,
    meter: str | None = None,
    attribution: str = "auto",
) -> Result:
    """Say what is wrong with a run, who causes it, and what it costs. One row is one finding.

    The result's `details` are `properties` (what was checked), `efficiencies`, `ranks` and `critical_path`.

    Parameters
    ----------
    run
        By default, every run in the store.
    properties
        Files of a site's own properties and objectives.
    threshold
        The severity from which the built-in properties are reported, such as 0.05 or "5%".
    fail_above
        Adds the column `fails`: true for a finding that is more severe than this, or an objective that is not met.
    all
        Also list the findings that others account for, with the column `part_of`.
    follow
        Watch a run that is being recorded until it ends. A function is given the findings that appear or clear, as
        they do; with True they are printed.
    json_ld
        A file to write the findings and the definitions to, as JSON-LD.
    meter, attribution
        How joules are found, as for `ask`.
    """
    if attribution not in RULES:
        raise HpcperfError(f"--attribution {attribution}: there is no such rule. Use one of {listing(RULES)}.")
    options = Options(_share("--threshold", threshold), meter, attribution)
    limit = None if fail_above is None else _share("--fail-above", fail_above)
    paths = [Path(one).expanduser() for one in
             ([properties] if isinstance(properties, str | os.PathLike) else properties or ())]  # fmt: skip
    notes: list[str] = []
    if follow:
        from hpcperf.diagnosis.follow import follow_run

        root = store.path if isinstance(store, Store) else Path(store).expanduser()
        followed = follow_run(root, run, paths, options, print if follow is True else follow)
        notes += [] if followed else ["No recording is under way, so there was nothing to follow."]
        store, run = store.refresh() if isinstance(store, Store) else store, followed or run
    catalog = catalog_of(store)
    definitions = read_definitions(paths, all_measures(catalog) | all_keys(catalog) if paths else ())
    result = diagnose_runs(catalog, run, definitions, options, limit, all)
    result = replace(result, notes=notes + result.notes)
    if json_ld is not None:
        from hpcperf.diagnosis.linked_data import write_linked_data

        write_linked_data(Path(json_ld).expanduser(), catalog, definitions, result)
    return result


def _share(option: str, given: float | str) -> float:
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise HpcperfError(f"{option} {given}: give a share of the run's rank-seconds from 0 to 1, such as 0.1 or 10%.")
    return share


def diagnose_runs(
    catalog: Catalog, run: str | None, definitions: Definitions, options: Options, limit: float | None = None,
    with_parts: bool = False,
) -> Result:  # fmt: skip
    names = list(catalog.runs) if run is None else [run]
    if not names:
        raise HpcperfError(
            f"{catalog.root} holds no run to diagnose. Import a trace with: hpcperf ingest STORE PATH..."
        )
    found: list[Diagnosis] = []
    notes: list[str] = []
    for name in names:
        try:
            found.append(diagnose_run(catalog, name, definitions, replace(options, iterations={})))
            notes += [f"{name}: {note}" if len(names) > 1 else note for note in found[-1].notes]
        except Undiagnosable as refusal:
            if name == names[-1] and not found:
                raise
            notes.append(f"Not checked: {refusal}")
    rows = [row for one in found for row in one.rows if with_parts or not row["part_of"]]
    extra: tuple[str, ...] = ("part_of",) if with_parts else ()
    if limit is not None:
        rows, extra = [row | {"fails": _fails(definitions, row, limit)} for row in rows], (*extra, "fails")
        failing = list(dict.fromkeys(row["property"] for row in rows if row["fails"]))
        notes.insert(0, f"The gate of {limit:g} is " + (f"failed by {listing(failing)}." if failing else "passed."))
    return replace(as_result(rows, notes, extra), details=details_of(found))


def _fails(definitions: Definitions, row: Row, limit: float) -> bool:
    """Folding must not hide a severe part from the gate, and a severity that is not known is within no limit."""
    found = definitions.properties[row["property"]]
    is_within = row["gated_severity"] <= limit and not (found.is_objective and row["severity"] == 1)
    return found.gates and not row["part_of"] and not is_within
