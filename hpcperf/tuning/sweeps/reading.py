"""From the sources and the columns that a user names, to a sweep."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.shapes import Array
from hpcperf.model.units import comparable, conversion, split_unit
from hpcperf.readers.options import Options
from hpcperf.readers.source import Source
from hpcperf.store.catalog import Catalog
from hpcperf.tuning.sweeps import kernel_tuner, stores
from hpcperf.tuning.sweeps.hints import about_names, about_repeats, likely_flags
from hpcperf.tuning.sweeps.outcomes import Named, has_failed, measurements
from hpcperf.tuning.sweeps.sheet import Sheet, names_in, plain
from hpcperf.tuning.sweeps.sweep import RESERVED, Sweep, averaged, knob_of

_LARGEST = 1e30
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx"}


@dataclass(frozen=True)
class Request:
    #: Until `among`, an entry of these two may list several names.
    over: list[str] = field(default_factory=list)
    per: list[str] = field(default_factory=list)
    time: str | None = None
    energy: str | None = None
    power: str | None = None
    #: By column, the values of the rows to keep.
    where: dict[str, list[Any]] = field(default_factory=dict)
    #: For a store: runs, jobs or steps.
    shape: str | None = None
    meter: str | None = None
    #: `--header` and `--column`, as for an import.
    options: Options = field(default_factory=Options)

    def among(self, columns: Collection[str]) -> "Request":
        over, per = names_in(self.over, columns), names_in(self.per, columns)
        if twice := {name.casefold() for name in over} & {name.casefold() for name in per}:
            raise HpcperfError(f"{listing(sorted(twice))} is in both --over and --per. Name it in one.")
        return replace(self, over=over, per=per)


class _Runs(NamedTuple):
    rows: pd.DataFrame
    units: dict[str, str]
    #: The columns that were not asked for.
    others: pd.DataFrame


def read_sweep(sources: Sequence[Any], request: Request) -> Sweep:
    """`sources` are paths and data frames, or one store's catalog."""
    if request.energy and request.power:
        raise HpcperfError("Give --energy or --power, not both: either follows from the other and the time.")
    if any(isinstance(source, Catalog) for source in sources):
        if len(sources) > 1:
            raise HpcperfError("A store cannot be read beside other sources. Import them into it, or give only tables.")
        return _of_store(sources[0], request)
    if not sources:
        raise HpcperfError("Give a table, a cache of Kernel Tuner or a store to read the sweep from.")
    if request.shape or request.meter:
        raise HpcperfError("--from and --meter are for a store. For a table, name its column with --energy or --power.")
    notes: list[str] = []
    opened = [_open(source, request, notes) for given in sources for source in _tables_in(source_of(given))]
    request = request.among([header for sheet, _ in opened for header in sheet.headers])
    over = request.over or list(dict.fromkeys(name for _, varying in opened for name in varying))
    return _of_sheets([sheet for sheet, _ in opened], replace(request, over=over), notes)


def source_of(given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        return Source(os.fspath(given), Path(given).expanduser())
    if hasattr(given, "columns") and hasattr(given, "index"):
        return Source("the data frame", frame=given)
    raise HpcperfError(f"Cannot read a {type(given).__name__}. Give a path or a data frame.")


def _tables_in(source: Source) -> list[Source]:
    """A folder stands for the tables and the caches of Kernel Tuner in it."""
    if not (source.path and source.path.is_dir()):
        return [source]
    tables = [
        source_of(path)
        for path in sorted(source.path.glob("[!.~]*"))
        if path.is_file()
        and (_TABLE_SUFFIXES & set(map(str.lower, path.suffixes)) or kernel_tuner.is_cache(source_of(path).head()))
    ]
    if not tables:
        raise source.error("is no store, and holds no CSV, TSV, Parquet or xlsx table. Name the files to read.")
    return tables


def _open(source: Source, request: Request, notes: list[str]) -> tuple[Sheet, list[str]]:
    varying: list[str] = []
    added = {"file": source.path.name} if source.path else {}
    if source.path and source.path.is_file() and kernel_tuner.is_json(source.head()):
        frame, varying = kernel_tuner.read_cache(source, notes)
        source = Source(source.name, frame=frame)
    # The header is found by its column of times, whatever that is called.
    hint = (f"{split_unit(request.time)[0]}=time",) if request.time else ()
    sheet = Sheet(source, Options(header=request.options.header, column=hint + request.options.column), added)
    for column in sheet.candidates("JobID"):
        if any(re.search(r"\.(bat|ext)", str(job)) for job in set(sheet.texts(column))):
            raise sheet.error(
                "this is a dump of sacct, whose rows overlap. Import it with hpcperf ingest, and give the store."
            )
    return sheet, varying


def _of_store(catalog: Catalog, request: Request) -> Sweep:
    if request.shape not in (None, *stores.SHAPES):
        raise HpcperfError(f"--from {request.shape}: use one of {listing(stores.SHAPES)}.")
    shapes = [shape for shape in stores.SHAPES if request.shape in (None, shape) and stores.holds(catalog, shape)]
    if not shapes:
        raise HpcperfError(f"{catalog.root} holds no {request.shape or 'runs and no jobs'}.")
    names = {shape: stores.column_names(catalog, shape) for shape in shapes}
    known = set().union(*names.values())
    request = request.among(known)
    if not request.over:
        raise HpcperfError(f"Name the settings that vary with --over. The store has: {listing(sorted(known), 24)}.")
    for name in (*request.over, *request.per, *request.where):
        if split_unit(name)[0].casefold() not in map(str.casefold, known):
            raise HpcperfError(f"{catalog.root}: no run, job or step has a column {name!r}. {nearest(name, known)}")
    wanted = {split_unit(name)[0].casefold() for name in (*request.over, *request.per, *request.where)}
    shapes = [shape for shape in shapes if wanted <= set(map(str.casefold, names[shape]))] or shapes
    sweeps, refusals = [], []
    for shape in shapes:
        try:
            sweeps.append(_of_shape(catalog, shape, request))
        except HpcperfError as refusal:
            refusals.append(refusal)
        if sweeps and len(sweeps[-1].measured) > 1:
            return sweeps[-1]
    if not sweeps:
        raise HpcperfError("\n".join(map(str, refusals)))
    return sweeps[0]


def _of_shape(catalog: Catalog, shape: str, request: Request) -> Sweep:
    named = (request.energy or request.power or "").casefold()
    if any(series.metric.name.casefold() == named for series in catalog.series) or named == "power":
        meter = request.meter or (None if named in ("energy", "power") else named)
        request = replace(request, energy=None, power=None, meter=meter)
    if (request.time or "").casefold() == "time":
        request = replace(request, time=None)
    notes = [f"The sweep is of the store's {shape}; --from chooses among {listing(stores.SHAPES)}."]
    frame = stores.table_of(catalog, shape, request.meter, notes)
    source = Source(f"the {shape} of {catalog.root}", frame=frame)
    if frame.empty:
        raise source.error("there are none that completed.")
    if not (request.energy or request.power or "energy[J]" in frame):
        raise source.error("there is no meter, so they have no energy. Import a power log.")
    sweep = _of_sheets([Sheet(source, Options())], request, notes)
    if isinstance(price := catalog.site.energy.price, int | float):
        sweep.energy_price, sweep.currency = price, catalog.site.energy.currency
    return sweep


def _of_sheets(sheets: list[Sheet], request: Request, notes: list[str]) -> Sweep:
    if not request.over:
        headers = listing(filter(None, sheets[0].headers), 24)
        raise sheets[0].error(
            "name the settings that vary with --over, and what tells workloads apart with --per. "
            f"The columns are: {headers}.{likely_flags(sheets[0])}"
        )
    pieces = [_runs_of(sheet, request) for sheet in sheets]
    notes = [*notes, *(note for sheet in sheets for note in sheet.notes)]
    units = {name: next((piece.units[name] for piece in pieces if piece.units[name]), "") for name in pieces[0].units}
    runs = pd.concat([_in_units(piece, units) for piece in pieces], ignore_index=True)
    if runs.empty:
        raise HpcperfError("No row has all of the values that --where asks for.")
    for name in units:
        if len({isinstance(value, str) for value in runs[name]}) > 1:
            runs[name] = runs[name].map(str)
    keys = [knob_of(name, unit, runs[name]) for name, unit in units.items()]
    notes += [note for key in keys if not key.is_numeric for note in about_names(key)]
    warnings, more = about_repeats(runs, pd.concat([piece.others for piece in pieces], ignore_index=True), list(units))
    per, knobs = keys[: len(request.per)], keys[len(request.per) :]
    return Sweep(per, knobs, averaged(runs, keys), list(dict.fromkeys([*warnings, *notes, *more])))


def _in_units(piece: _Runs, units: dict[str, str]) -> pd.DataFrame:
    rows = piece.rows
    for name, unit in piece.units.items():
        if unit and unit != units[name]:
            if not comparable(unit, units[name]):
                raise HpcperfError(f"{name} is in {units[name]} in one table, and in {unit} in another.")
            rows[name] = (rows[name] * conversion(unit, units[name])[0]).map(plain).astype(object)
    return rows


def _runs_of(sheet: Sheet, request: Request) -> _Runs:
    named = {name: sheet.find(name, "--per") for name in request.per}
    named |= {name: sheet.find(name, "--over") for name in request.over}
    if len(set(named.values())) < len(named):
        raise sheet.error("--over and --per name one column twice.")
    time, energy, used = measurements(sheet, Named(request.time, request.energy, request.power), set(named.values()))
    is_valid = (time > 0) & (energy > 0) & (time < _LARGEST) & (energy < _LARGEST)
    if not (is_valid & sheet.is_filled).any():
        raise sheet.error(f"no row has numbers above 0 in both {listing(repr(sheet.headers[one]) for one in used)}.")
    kept = sheet.is_filled & sheet.leaving_out(~is_valid, "with no time or no energy above 0")
    asked = {*named.values(), *used, *(sheet.find(name, "--where") for name in request.where)}
    for column in sorted(set(range(len(sheet.headers))) - asked):
        kept &= sheet.leaving_out(has_failed(sheet, column) & kept, f"that failed, by their {sheet.headers[column]}")
    if not kept.any():
        raise sheet.error("every run failed. --where COLUMN=VALUE keeps rows whatever their status.")
    for name, typed in request.where.items():
        kept &= _matching(sheet, sheet.find(name, "--where"), typed, kept)
    for name, column in named.items():
        is_unset = pd.isna(sheet.texts(column)) & kept
        if kept.any() and is_unset.sum() == kept.sum():
            raise sheet.error(f"no row that has a time and an energy gives its {name}.")
        kept &= sheet.leaving_out(is_unset, f"with no {name}")
    rows, units = pd.DataFrame({"time": time[kept], "energy": energy[kept], "time_std": np.nan, "repeats": 1}), {}
    if "#spread" in sheet.headers and sheet.name(used[0]) == "time":
        rows["time_std"] = rows["time"] * sheet.plain_numbers(sheet.headers.index("#spread"))[kept]
        rows["repeats"] = np.nan_to_num(sheet.plain_numbers(sheet.headers.index("#repeats"))[kept], nan=1).astype(int)
    for typed_name, column in named.items():
        name = split_unit(typed_name)[0]
        name = f"source.{name}" if name in RESERVED else name
        values, units[name] = sheet.settings(column, kept)
        rows[name] = pd.Series(values, dtype=object)
    unused = (column for column in range(len(sheet.headers)) if column not in (*named.values(), *used))
    return _Runs(rows, units, pd.DataFrame({sheet.name(one): sheet.texts(one)[kept] for one in unused}, rows.index))


def _matching(sheet: Sheet, column: int, typed: list[Any], rows: Array) -> Array:
    values, unit = sheet.settings(column, rows)
    present = pd.Series(values, dtype=object)
    matching = np.zeros(len(sheet), bool)
    if present.notna().any():
        knob = knob_of(sheet.name(column), unit, present.dropna())
        # Another of the files may have the value.
        is_elsewhere = knob.name == "file"
        wanted = typed if is_elsewhere else [knob.value(value, "--where") for value in typed]
        matching[rows] = present.isin(wanted)
    return matching
