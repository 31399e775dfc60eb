"""`hpcperf.diagnose`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from hpcperf.api.arguments import FilePath, listed, one_of, root_of
from hpcperf.api.handle import Store, StorePath, catalog_of
from hpcperf.api.showing import shown
from hpcperf.diagnosis.diagnose import Diagnosis, Row, as_result, details_of, diagnose_run
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.reading import read_definitions
from hpcperf.diagnosis.subject import Options, Undiagnosable
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.fractions import fraction
from hpcperf.model.result import Result
from hpcperf.query.fit.rule import RULES
from hpcperf.query.vocabulary import all_keys, all_measures
from hpcperf.store.catalog import Catalog


def diagnose(
    store: StorePath,
    *,
    run: str | None = None,
    properties: FilePath | Iterable[FilePath] = (),
    threshold: float | str = "5%",
    fail_above: float | str | None = None,
    all: bool = False,
    show: str = "findings",
    follow: bool | Callable[[Result], None] = False,
    json_ld: FilePath | None = None,
    attribution: str = "auto",
    meter: str | None = None,
) -> Result:
    """Say what is wrong with a run, who causes it, and what it costs.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    run
        By default, every run in the store.
    properties
        Files of a site's own properties and objectives.
    threshold
        The severity from which the built-in properties are reported, as a share of the run's rank-seconds: `"5%"`
        or `0.05`.
    fail_above
        Adds the column `fails`: true for a finding that is more severe than this, or an objective that is not met.
    all
        Also list the findings that others account for, with the column `part_of`.
    show
        The rows to give: the `findings`, or one of the `details`.
    follow
        Watch a run that is being recorded until it ends. A function is given the findings that appear or clear, as
        they do; with True they are printed.
    json_ld
        A file to write the findings and the definitions to, as JSON-LD.
    attribution, meter
        How joules are found, as for `Store.ask`.

    Returns
    -------
    Result
        A row for each finding, the most severe first. `details` has `properties` (what was checked), `efficiencies`,
        `ranks` (each rank's time by wait state) and `critical_path`.
    """
    if show != "findings" and (follow or fail_above is not None):
        raise HpcperfError("--follow and --fail-above are about the findings, and cannot go with --show.")
    options = Options(_severity(threshold, "--threshold"), meter, one_of(attribution, RULES, "--attribution"))
    limit = None if fail_above is None else _severity(fail_above, "--fail-above")
    files: list[FilePath] = listed(properties)
    paths = [Path(one).expanduser() for one in files]
    notes: list[str] = []
    if follow:
        from hpcperf.diagnosis.follow import follow_run

        followed = follow_run(root_of(store), run, paths, options, print if follow is True else follow)
        notes += [] if followed else ["No recording is under way, so there was nothing to follow."]
        store, run = store.refresh() if isinstance(store, Store) else store, followed or run
    catalog = catalog_of(store)
    definitions = read_definitions(paths, all_measures(catalog) | all_keys(catalog) if paths else ())
    result = diagnose_runs(catalog, run, definitions, options, limit, all)
    result = replace(result, notes=notes + result.notes)
    if json_ld is not None:
        from hpcperf.diagnosis.linked_data import write_linked_data

        write_linked_data(Path(json_ld).expanduser(), catalog, definitions, result)
    return shown(result, show, "findings")


def _severity(given: float | str, flag: str) -> float:
    if (share := fraction(given, flag)) > 1:
        raise HpcperfError(f"{flag} {given}: a severity is a share of the run's rank-seconds, and at most 100%.")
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
