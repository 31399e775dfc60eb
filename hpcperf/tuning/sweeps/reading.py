"""From the sources and the columns that a user names, to a sweep."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.metrics import quantity_of, words_of
from hpcperf.model.shapes import Array
from hpcperf.model.units import BASE_UNITS, comparable, conversion, dimension_of, split_unit
from hpcperf.readers.options import Options
from hpcperf.readers.source import Source
from hpcperf.store.catalog import Catalog
from hpcperf.tuning.sweeps import kernel_tuner, stores
from hpcperf.tuning.sweeps.sheet import Sheet, plain
from hpcperf.tuning.sweeps.sweep import RESERVED, Knob, Sweep, averaged, knob_of, prefixed_number

_USUAL_NAMES = {"time": ("time", "elapsed"), "energy": ("energy",), "power": ("power",)}
_TIME_WORDS = re.compile(r"\b(time|runtime|walltime|elapsed|duration|seconds)\b")
_NOT_A_TIME = re.compile(r"\b(start|end|stamp|limit|submit|date)\b")
#: Work for each watt, joule or second, as in GFLOPS/W; and products of energy and time.
_DERIVED = re.compile(r"(?i)flops?\b|efficien|delay|\bedp\b|(?<![a-z])per[ _-](w|watt|j|joule|s|sec|second)\b")
_PER_UNIT = re.compile(r"(?i)(?!.*(time|duration|latency|elapsed|energy|power|pwr)).*/\s*(w|watt|j|joule|s|sec)\W*")
_LARGEST = 1e30
#: By the last words of a column's name, the values that say that a run failed.
_FAILURES = {
    r"\b(status|state|result|outcome)": r"\b(fail(ed|ure)?|error|time ?out|timed out|oom|out of memory|crash(ed)?"
    r"|killed|abort(ed)?|cancell?ed|invalid)\b",
    r"^(exit ?(code|status)|return ?code)": r"[1-9]",
    r"^(success(ful)?|succeeded|ok|valid|passed|verified)": r"^(false|no|0|0 0)$",
    r"^failed": r"^(true|yes|1|1 0)$",
}
#: A meter's energy and its mean power seldom cover just the same time, but differ by less than this factor.
_DISAGREEMENT = 1.5


@dataclass(frozen=True)
class Request:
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


class _Runs(NamedTuple):
    rows: pd.DataFrame
    units: dict[str, str]
    #: The columns that were not asked for.
    others: pd.DataFrame


def read_sweep(sources: Sequence[Any], request: Request) -> Sweep:
    """`sources` are paths and data frames, or one store's catalog."""
    if request.energy and request.power:
        raise HpcperfError("Give --energy or --power, not both: either follows from the other and the time.")
    if twice := {name.casefold() for name in request.over} & {name.casefold() for name in request.per}:
        raise HpcperfError(f"{listing(sorted(twice))} is in both --over and --per. Name it in one.")
    if any(isinstance(source, Catalog) for source in sources):
        if len(sources) > 1:
            raise HpcperfError("A store cannot be read beside other sources. Import them into it, or give only tables.")
        return _of_store(sources[0], request)
    if not sources:
        raise HpcperfError("Give a table, a cache of Kernel Tuner or a store to read the sweep from.")
    if request.shape or request.meter:
        raise HpcperfError("--from and --meter are for a store. For a table, name its column with --energy or --power.")
    notes: list[str] = []
    opened = [_open(source, request, notes) for source in sources]
    over = request.over or list(dict.fromkeys(name for _, varying in opened for name in varying))
    return _of_sheets([sheet for sheet, _ in opened], replace(request, over=over), notes)


def source_of(given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        return Source(os.fspath(given), Path(given).expanduser())
    if hasattr(given, "columns") and hasattr(given, "index"):
        return Source("the data frame", frame=given)
    raise HpcperfError(f"Cannot read a {type(given).__name__}. Give a path or a data frame.")


def _open(given: Any, request: Request, notes: list[str]) -> tuple[Sheet, list[str]]:
    source, varying = source_of(given), list[str]()
    if source.path and source.path.is_dir():
        raise source.error("is a folder but not a store. Name the files in it, or import them with hpcperf ingest.")
    added = {"file": source.path.name} if source.path else {}
    if source.path and source.path.is_file() and kernel_tuner.is_cache(source.head()):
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
        raise sheets[0].error(f"name the settings that vary with --over. The columns are: {headers}.")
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
    notes += [note for key in keys if not key.is_numeric for note in _about_names(key)]
    notes += _about_repeats(runs, pd.concat([piece.others for piece in pieces], ignore_index=True), list(units))
    per, knobs = keys[: len(request.per)], keys[len(request.per) :]
    return Sweep(per, knobs, averaged(runs, keys), list(dict.fromkeys(notes)))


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
    time, energy, used = _measurements(sheet, request, set(named.values()))
    is_valid = (time > 0) & (energy > 0) & (time < _LARGEST) & (energy < _LARGEST)
    if not (is_valid & sheet.is_filled).any():
        raise sheet.error(f"no row has numbers above 0 in both {listing(repr(sheet.headers[one]) for one in used)}.")
    kept = sheet.is_filled & sheet.leaving_out(~is_valid, "with no time or no energy above 0")
    asked = {*named.values(), *used, *(sheet.find(name, "--where") for name in request.where)}
    for column in sorted(set(range(len(sheet.headers))) - asked):
        kept &= sheet.leaving_out(_has_failed(sheet, column) & kept, f"that failed, by their {sheet.headers[column]}")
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


def _has_failed(sheet: Sheet, column: int) -> Array:
    """A run that broke off is quick and cheap, and would lead the front."""
    for name, failure in _FAILURES.items():
        if re.search(f"{name}$", words_of(sheet.headers[column])):
            cells = pd.Series(sheet.texts(column))
            failures = [value for value in cells.dropna().unique() if re.search(failure, words_of(value))]
            return np.asarray(cells.isin(failures))
    return np.zeros(len(sheet), bool)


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


def _measurements(sheet: Sheet, request: Request, settings: set[int]) -> tuple[Array, Array, list[int]]:
    """Each row's seconds and joules, and the columns that they are from."""

    def read(dimension: str, given: str | None, seconds: Array | float = 1.0) -> tuple[Array, int]:
        found = sheet.candidates(given) if given else _likely(sheet, dimension, settings)
        if not found and not given:
            flags = "--time" if dimension == "time" else "--energy or --power"
            headers = listing(filter(None, sheet.headers), 24)
            raise sheet.error(f"no column is known to hold the {dimension}. Name it with {flags}: {headers}.")
        # One amount in two units, as in Energy[Wh] and Energy[J].
        if len({sheet.name(column).casefold() for column in found}) == 1:
            found = [column for column in found if sheet.unit(column) == BASE_UNITS[dimension]] or found
        column = sheet.one_of(found, given or f"the {dimension}", f"--{dimension}")
        if not given and sheet.name(column).casefold() not in _USUAL_NAMES[dimension]:
            sheet.notes.append(f"The {dimension} is the column {sheet.name(column)}; --{dimension} names another.")
        return sheet.amounts(column, dimension, split_unit(given or "")[1], seconds), column

    time, of_time = read("time", request.time)
    energies, powers = (_likely(sheet, dimension, settings) for dimension in ("energy", "power"))
    # A power with its unit is surer than a name such as energy_efficiency.
    is_vague = not any(sheet.unit(one) or sheet.name(one).casefold() == "energy" for one in energies)
    prefers_power = powers and (not energies or (is_vague and sheet.unit(powers[0])))
    if request.power or (prefers_power and not request.energy):
        power, of_power = read("power", request.power)
        sheet.notes.append("Energy is the time times the mean power.")
        return time, time * power, [of_time, of_power]
    energy, of_energy = read("energy", request.energy, time)
    if len(powers) == 1 and dimension_of(unit := sheet.unit(powers[0])) == "power":
        joules = time * sheet.plain_numbers(powers[0]) * conversion(unit, "W")[0]
        ratio = (pd.Series(energy).where(energy > 0) / pd.Series(joules).where(joules > 0)).dropna()
        if len(ratio) and abs(np.log(ratio.median())) > np.log(_DISAGREEMENT):
            sheet.notes.append(
                f"{sheet.headers[of_energy]} is {ratio.median():.3g} times the time times {sheet.headers[powers[0]]}. "
                "Check their units; --power uses the latter."
            )
    return time, energy, [of_time, of_energy]


def _likely(sheet: Sheet, dimension: str, settings: set[int]) -> list[int]:
    def is_named(column: int) -> bool:
        name, unit = sheet.name(column), sheet.unit(column)
        if _DERIVED.search(name) or _PER_UNIT.fullmatch(name):
            return False
        if dimension != "time":
            return quantity_of(name, unit) == dimension
        words = words_of(name)
        return not _NOT_A_TIME.search(words) and bool(dimension_of(unit) == "time" or _TIME_WORDS.search(words))

    columns = [column for column in range(len(sheet.headers)) if column not in settings]
    tests: list[Callable[[int], bool]] = [
        lambda column: sheet.name(column).casefold() in _USUAL_NAMES[dimension],
        lambda column: is_named(column) and dimension_of(sheet.unit(column)) == dimension,
        is_named,
    ]
    return next((found for test in tests if (found := list(filter(test, columns)))), [])


def _about_names(key: Knob) -> list[str]:
    """One slip in typing turns a column of numbers into names, or one name into two."""
    notes, odd = [], [level for level in key.levels if prefixed_number(level) is None]
    if len(odd) <= len(key.levels) / 2:
        notes.append(f"The values of {key.name} are taken for names, since {listing(map(repr, odd), 3)} is no number.")
    spellings = Counter(level.casefold() for level in key.levels)
    if alike := [repr(level) for level in key.levels if spellings[level.casefold()] > 1]:
        notes.append(f"Values of {key.name} that differ only in letter case were kept apart: {listing(alike)}.")
    return notes


def _about_repeats(runs: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> list[str]:
    """Rows of one configuration that differ in another column of few values may be of different workloads."""
    configuration = runs.groupby(keys, sort=False).ngroup()
    if not configuration.duplicated().any():
        return []
    notes = ["Repeats of a configuration were averaged; time_std and energy_std are their standard deviations."]
    times = runs["time"].groupby(configuration)
    within = (times.std() / times.mean()).max()
    differing = [
        name
        for name, values in others.items()
        if name and 2 * values.nunique() <= len(values) and values.groupby(configuration).nunique().max() > 1
    ]
    if within > 0.15:
        hint = f"They differ in {listing(differing)}. " if differing else ""
        notes.append(
            f"The times of what was taken for repeats spread by up to {within:.0%}. {hint}If they are of different "
            "workloads or settings, name that column with --per or --over."
        )
    return notes
