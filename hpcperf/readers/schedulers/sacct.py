"""Slurm's accounting: what the cells of sacct's rows mean, however they were laid out."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers import values
from hpcperf.readers.schedulers.lines import JobFaults, first_at
from hpcperf.readers.schedulers.records import HostBudget, Records, amount, host_counts, peak, serial, store
from hpcperf.readers.schedulers.sacct_fields import FIELDS, STATES, Holds, field_named
from hpcperf.readers.schedulers.sacct_fixed import CUT
from hpcperf.readers.schedulers.sacct_header import ZIP, is_json
from hpcperf.readers.schedulers.sacct_ids import Ids, id_column, number_earlier_runs, read_ids
from hpcperf.readers.schedulers.sacct_json import open_document
from hpcperf.readers.schedulers.sacct_text import SPREADSHEET_DELIMITERS, open_text
from hpcperf.readers.schedulers.sacct_times import Moments, StampReader, settle
from hpcperf.readers.schedulers.sacct_workbook import open_sheets
from hpcperf.readers.schedulers.values import first_known, is_one_of, parse, per_distinct
from hpcperf.readers.tables.cells import Cells, extract, matches, to_numpy
from hpcperf.readers.tables.numbers import Numbers, units_of_numbers
from hpcperf.readers.tables.table import Batch, Request, Table

_TEXTS = {"Cluster": "cluster", "JobName": "name", "User": "user", "Account": "account", "Group": "group"}
_TEXTS |= {"Partition": "partition"}
#: The fields that may give each standard number, the most exact first.
_NUMBERS = {
    "elapsed": ("ElapsedRaw", "Elapsed"),
    "timelimit": ("Timelimit", "TimelimitRaw"),
    "cpu_time": ("TotalCPU",),
    "nodes": ("NNodes", "AllocNodes"),
    "cpus": ("NCPUS", "AllocCPUS"),
    "exit_code": ("ExitCode",),
    "max_rss": ("MaxRSS",),
    "consumed_energy": ("ConsumedEnergyRaw", "ConsumedEnergy"),
}
#: A line on which one of these cannot be read is damaged, or the columns are not what the header says.
_ESSENTIAL = {"ElapsedRaw", "Elapsed", "NNodes", "AllocNodes", "NCPUS", "AllocCPUS", "Submit", "Start", "End"}
_UNITS = {Holds.DURATION: "s", Holds.SECONDS: "s", Holds.MINUTES: "s", Holds.COUNT: "count", Holds.JOULES: "J"}
_SECONDS_IN = {Holds.MINUTES: 60}
_NUMERIC = {*_UNITS, Holds.BYTES, Holds.SERIAL, Holds.EXIT}
_UNFINISHED = ["PENDING", "RUNNING", "SUSPENDED", "CONFIGURING"]
#: Slurm's marks for no value and for no limit, in 32 bits. In 64 bits they are beyond `_LARGEST`.
_NO_VALUES, _LARGEST = (2**32 - 2, 2**32 - 1), 2.0**62
_MOST_STEPS_HELD = 1 << 20


def read(part: Part) -> None:
    head = part.source.head()
    table = open_sheets(part) if head.startswith(ZIP) else open_document(part) if is_json(head) else open_text(part)
    reader = _Reader(part, table)
    for batch in _whole_jobs(table, reader.faults):
        reader.add(batch)
    reader.finish()


def _whole_jobs(table: Table, faults: JobFaults) -> Iterator[Batch]:
    """Batches that keep a job's steps with it."""
    held: Batch | None = None
    for batch in table.read(Request()):
        for cause in {misfit.cause for misfit in batch.misfits}:
            faults.drop(np.array([misfit.line for misfit in batch.misfits if misfit.cause == cause]), cause)
        if not len(batch.lines):
            continue
        if held:
            columns = [pa.concat_arrays(pair) for pair in zip(held.columns, batch.columns, strict=True)]
            batch = Batch(columns, np.concatenate([held.lines, batch.lines]), [])
        ids = id_column(dict(zip(table.names, batch.columns, strict=True)))
        number = re.match(r"\d*", ids[-1].as_py())
        others = np.flatnonzero(~to_numpy(pc.starts_with(ids, number[0] if number else "")))
        edge = int(others[-1]) + 1 if len(others) else 0
        edge = edge if len(ids) - edge < _MOST_STEPS_HELD else len(ids)
        if edge:
            yield Batch([cells[:edge] for cells in batch.columns], batch.lines[:edge], [])
        held = Batch([cells[edge:] for cells in batch.columns], batch.lines[edge:], [])
    if held and len(held.lines):
        yield held


class _Reader:
    def __init__(self, part: Part, table: Table) -> None:
        self._part, self._table = part, table
        table.names = [self._field_for(name) for name in table.names]
        if not {"JobID", "JobIDRaw"} & set(table.names):
            raise table.error("no column is the JobID, so jobs cannot be told from steps. Add it to sacct's --format.")
        self.faults = JobFaults(part, "Check that the header, or --header, is the --format list that sacct was given.")
        self._host_budget = HostBudget(part)
        self._stamps = StampReader(part, table)
        numeric = [column for column, name in enumerate(table.names) if FIELDS.get(name) in _NUMERIC]
        self._added = dict(self._added_numbers())
        self._spelled = Numbers(table, part.options, [*numeric, *map(table.names.index, self._added)])

    def _field_for(self, name: str) -> str:
        """`--column` can leave a column out, or say which field it is."""
        rule = self._part.rule_for(name) if name else None
        if rule and rule.name.lower() == "skip":
            return ""
        return (rule and field_named(rule.name)) or name

    def _added_numbers(self) -> Iterator[tuple[str, Metric]]:
        """Columns of numbers that are not sacct's, such as a cost that was added in a spreadsheet."""
        for column, name in enumerate(self._table.names):
            if name and name not in FIELDS and (sample := self._table.sample(column)):
                meaning = self._part.meaning(name, kind=Kind.DELTA)
                if (
                    meaning
                    and meaning.metric.name.lower() != "label"
                    and units_of_numbers(sample) == [""] * len(sample)
                ):
                    yield name, meaning.metric

    def add(self, batch: Batch) -> None:
        cells = {name: column for name, column in zip(self._table.names, batch.columns, strict=True) if name}
        ids = read_ids(self._part, cells, batch.lines, from_spreadsheet=self._table.separator in SPREADSHEET_DELIMITERS)
        self._lines, self._kept = batch.lines, np.ones(len(batch.lines), bool)
        self._drop(to_numpy(pc.equal(ids.job, "")), "its JobID is not a job's or a step's id")
        cells = {name: self._uncut(name, column) for name, column in cells.items() if name != "JobID"}
        records = Records(batch.lines, {"job": ids.job, "step": ids.step})
        self._add_texts(records, cells, ids)
        self._add_numbers(records, cells)
        self._add_nodes(records, cells, ids)
        self._add_moments(records, cells, ids)
        self._add_from_steps(records, ids)
        if "state" in records.texts and not {"submit", "start"} & set(records.moments):
            records.attempts = number_earlier_runs(ids, records.texts["state"])
        self.faults.good += int(self._kept.sum())
        store(self._part, records, self._kept, ids.are_steps)

    def finish(self) -> None:
        self.faults.report()
        if self._stamps.saw_local and not self._part.options.tz:
            self._part.note("assumed", "Stamps without a zone were read as UTC; --tz names another zone")

    def _drop(self, rows: Array, cause: str) -> None:
        self._kept = self.faults.keep(self._kept, rows, self._lines, cause)

    def _note(self, rows: Array, text: str, assumed: bool = False) -> None:
        lines = self._lines[rows & self._kept]
        self._part.note("assumed" if assumed else "dropped", text, len(lines), first_at(self._part, lines))

    def _unreadable(self, name: str, rows: Array, what: str) -> None:
        if name in _ESSENTIAL:
            self._drop(rows, f"its {name} is not {what}")
        else:
            self._note(rows, f"A cell of {name} is not {what}, and was read as missing")

    def _uncut(self, name: str, cells: Cells) -> Cells:
        """Of a cell that sacct cut off, what can still be trusted."""
        cut = to_numpy(pc.ends_with(cells, CUT))
        if not cut.any():
            return cells
        holds, remedy = FIELDS.get(name, Holds.WORD), f"widen the column, as in {name}%40, or use sacct --parsable2"
        if holds in (Holds.WORD, Holds.FREE, Holds.STATE, Holds.TRES):
            if name in _TEXTS:
                self._note(cut, f"{name} is cut off, so values that start alike count as one; {remedy}", assumed=True)
            return pc.replace_substring(cells, CUT, "+")
        self._note(cut, f"{name} is cut off, and was read as missing; {remedy}")
        return pc.if_else(cut, "", cells)

    def _add_texts(self, records: Records, cells: dict[str, Cells], ids: Ids) -> None:
        for name, column in cells.items():
            if name in _TEXTS:
                inherits = (ids.parents >= 0) & to_numpy(pc.equal(column, "")) & (name != "JobName")
                records.texts[_TEXTS[name]] = column.take(np.where(inherits, ids.parents, np.arange(len(column))))
            elif name in self._added:
                added = self._spelled.read(self._table.names.index(name), column)
                with_unit = np.zeros(len(column), bool) if added.units is None else ~added.units.is_empty()
                numbers = np.where(with_unit, np.nan, added.floats)
                self._unreadable(name, np.isnan(numbers) & ~values.are_blank(column), "a number")
                records.other_numbers[self._added[name]] = numbers
            elif FIELDS.get(name, Holds.WORD) in (Holds.WORD, Holds.FREE, Holds.TRES, Holds.STATE, Holds.EXIT):
                records.other_texts[name] = column
        if "State" in cells:
            records.texts["state"] = per_distinct(cells["State"], _states)
            self._drop(matches(records.texts["state"], "[^A-Z_]"), "its State is not a state")
        if "JobIDRaw" in cells:
            numbers = extract(cells["JobIDRaw"], r"^(?P<number>\d+)")[1]["number"]
            records.other_numbers[serial("JobIDRaw")] = values.plain_numbers(numbers)

    def _read_numbers(self, name: str, texts: Cells) -> Array:
        holds = FIELDS[name]
        if holds == Holds.EXIT:
            return values.plain_numbers(extract(texts, r"^(?P<code>\d+)(?::\d+)*$")[1]["code"])
        if holds == Holds.DURATION:
            return values.durations(texts, bare=60 if name == "Timelimit" else 1)
        if not matches(texts, r"\D").any():  # the usual, and the quick, case
            return values.plain_numbers(pc.if_else(pc.equal(texts, ""), None, texts)) * _SECONDS_IN.get(holds, 1)
        if holds != Holds.BYTES:  # these are whole numbers, so 1.280 has thousands; only 1.000 is in doubt
            grouped = matches(texts, r"^[1-9]\d{0,2}([.,]\d{3})+$") & ~matches(texts, r"^\d+[.,]000$")
            texts = pc.if_else(grouped, pc.replace_substring_regex(texts, "[.,]", ""), texts)
        respelled = ~matches(texts, r"^\d+(\.\d\d?)?[A-Z]?$") & matches(texts, r"^\p{Nd}")
        if respelled.any():
            plain, units = self._spelled.spell_plainly(self._table.names.index(name), texts)
            texts = pc.if_else(respelled, pc.binary_join_element_wise(plain, units, ""), texts).fill_null("")
        numbers = values.scaled(texts, 1000 if holds == Holds.JOULES else 1024)
        if holds == Holds.COUNT and not name.endswith("Pages"):
            numbers[matches(texts, r"\.\d*[1-9]\d*$")] = np.nan
        return numbers * _SECONDS_IN.get(holds, 1)

    def _add_numbers(self, records: Records, cells: dict[str, Cells]) -> None:
        fields: Columns = {}
        for name, column in cells.items():
            if (holds := FIELDS.get(name)) in _NUMERIC:
                numbers, bad = parse(column, partial(self._read_numbers, name))
                self._unreadable(name, bad, "a length of time" if holds == Holds.DURATION else "a number")
                numbers[np.isin(numbers, _NO_VALUES) | (numbers > _LARGEST)] = np.nan
                if holds == Holds.JOULES:
                    numbers[numbers == 0] = np.nan  # no sensor, or no reading yet
                fields[name] = numbers
                if holds != Holds.EXIT and name not in ("Elapsed", "Timelimit"):
                    records.other_numbers[_metric(name)] = numbers
        allocated = _allocated(cells)
        for standard in {*_NUMBERS, *allocated}:
            choices = [fields[name] for name in _NUMBERS.get(standard, ()) if name in fields]
            if standard in allocated:
                # The energy among the resources is exact, where ConsumedEnergy is rounded.
                is_exact = standard == "consumed_energy" and "ConsumedEnergyRaw" not in fields
                choices.insert(0 if is_exact else len(choices), allocated[standard])
            if choices:
                records.numbers[standard] = first_known(*choices)
        records.numbers = dict(sorted(records.numbers.items()))
        if "cpu_time" in records.numbers:
            # Slurm sums it from the steps that have ended, and prints 0 where it has none.
            unknown = (records.numbers["cpu_time"] == 0) & (records.number("elapsed") > 0)
            records.numbers["cpu_time"] = np.where(unknown, np.nan, records.numbers["cpu_time"])

    def _add_nodes(self, records: Records, cells: dict[str, Cells], ids: Ids) -> None:
        if "NodeList" not in cells:
            return
        written = cells["NodeList"]
        unassigned = matches(written, r"^(?i:none( assigned)?|\(null\))$")
        nodelist = pc.if_else(unassigned, "", written)
        listed = host_counts(nodelist)
        # A step's nodes are never spelled out, so it costs nothing unless its list is past the limit by itself.
        self._host_budget.spend(nodelist, np.where(ids.are_steps & np.isfinite(listed), 0, listed), records.lines)
        self._note(listed < 0, "A NodeList is not a host list, and was read as missing")
        records.texts["nodelist"] = pc.if_else(listed < 0, "", nodelist)
        nodes = first_known(records.number("nodes"), np.where(listed < 0, np.nan, listed))
        # Until a job has nodes, NNodes is the number that it asks for.
        records.numbers["nodes"] = np.where(unassigned & ~(records.number("elapsed") > 0), 0, nodes)

    def _add_moments(self, records: Records, cells: dict[str, Cells], ids: Ids) -> None:
        read: dict[str, Moments] = {}
        for name in (name for name in cells if FIELDS.get(name) == Holds.MOMENT):
            read[name] = self._stamps.read(cells[name])
            self._unreadable(name, read[name].bad, "a time")
            cause = f"the clocks of {self._part.options.zone} skip its {name}; check --tz"
            self._drop(read[name].skipped, cause)
        nothing, never = np.full(len(self._lines), MISSING), np.zeros(len(self._lines), bool)
        submit, start, end = (read.get(n, Moments(nothing, nothing, never, never)) for n in ("Submit", "Start", "End"))
        elapsed = records.number("elapsed")
        span = elapsed + np.nan_to_num(records.other_numbers.get(_metric("Suspended"), np.zeros(1)))
        starts, ends, doubtful = settle(start, end, submit.early, span)
        if doubtful.any():  # a step starts no earlier than its job
            earliest = np.where(ids.parents >= 0, starts[ids.parents], submit.early)
            starts, ends, doubtful = settle(start, end, earliest, span)
        text = "A stamp is in the hour that the clocks repeat in autumn and nothing settles it, so the first was taken"
        self._note(doubtful | ((submit.early != submit.late) & (submit.late <= starts)), text, assumed=True)
        if "Submit" in read:
            records.moments["submit"] = submit.early
        if "Start" in read and "End" not in read and "elapsed" in records.numbers:
            unfinished = is_one_of(records.texts["state"], _UNFINISHED) if "state" in records.texts else never
            ends = np.where(unfinished, MISSING, values.after(starts, span))
        elif "End" in read and "Start" not in read and "elapsed" in records.numbers:
            starts = np.where(elapsed > 0, values.after(ends, -span), MISSING)
        for name, moments in (("start", starts), ("end", ends)):
            if name.title() in read or np.any(moments != MISSING):
                records.moments[name] = moments
        if "Eligible" in read:
            seconds = values.seconds_between(np.zeros(1, np.int64), read["Eligible"].early)
            records.other_numbers[serial("Eligible")] = seconds
        if self._stamps.saw_local:
            off_by_an_hour = np.abs(values.seconds_between(starts, ends) - span) == 3600
            text = "Elapsed is just an hour from End less Start, as when the clocks change; check --tz"
            self._note(off_by_an_hour & ~ids.are_steps, text, assumed=True)

    def _add_from_steps(self, records: Records, ids: Ids) -> None:
        """What Slurm records for steps only."""
        steps = np.flatnonzero((ids.parents >= 0) & self._kept)
        if "max_rss" in records.numbers:
            peaks = records.numbers["max_rss"] = records.numbers["max_rss"].copy()
            np.fmax.at(peaks, ids.parents[steps], peaks[steps])
        if "consumed_energy" in records.numbers:
            energy = records.numbers["consumed_energy"] = records.numbers["consumed_energy"].copy()
            # Steps overlap and leave gaps. Only the extern step holds all the job's nodes for all its time.
            measured = steps[~np.isnan(energy[steps]) & np.isnan(energy[ids.parents[steps]])]
            externs = measured[is_one_of(ids.step.take(measured), ["extern"])]
            energy[ids.parents[externs]] = energy[externs]
            lacking = np.zeros(len(energy), bool)
            lacking[ids.parents[measured]] = True
            self._note(
                lacking & ~np.isnan(energy), "A job has no energy of its own, so its extern step's was taken", True
            )
            text = "A job has no energy though some of its steps do, as when sacct runs inside it; ask FROM steps"
            self._note(lacking & np.isnan(energy), text, assumed=True)


def _metric(name: str) -> Metric:
    holds = FIELDS[name]
    if holds == Holds.SERIAL:
        return serial(name)
    unit = _UNITS.get(holds, "B")
    return peak(name, unit) if name.startswith(("Max", "Min", "Ave")) else amount(name, unit)


def _states(texts: Cells) -> Cells:
    def state(text: str) -> str:
        word = "".join(text.upper().split()[:1])
        whole = [known for known in STATES if known.startswith(word[:-1])] if word.endswith("+") else []
        return whole[0] if len(whole) == 1 else word.rstrip("+")

    return pa.array(map(state, texts.to_pylist()), pa.string())


def _allocated(cells: dict[str, Cells]) -> Columns:
    """The numbers in AllocTRES, such as cpu=8,energy=60000,gres/gpu=2,node=1, or in the older AllocGRES."""
    found: Columns = {}
    if "AllocGRES" in cells:
        found["gpus"] = parse(cells["AllocGRES"], _gres_gpus).values
    if "AllocTRES" in cells:
        entries = pc.split_pattern(cells["AllocTRES"], ",")
        rows, entries = to_numpy(pc.list_parent_indices(entries)), entries.flatten()
        listed = matches(cells["AllocTRES"], r"[^+]$")  # a list that was cut off ends in a plus sign

        def total(start: str, base: int = 1024) -> Array:
            chosen = to_numpy(pc.starts_with(entries, start))
            texts = pc.replace_substring_regex(entries.filter(chosen), "^.*=", "")
            numbers = parse(texts, partial(values.scaled, base=base)).values
            sums = np.bincount(rows[chosen], numbers, len(listed))
            return np.where((sums > 0) & (sums < _LARGEST) & ~np.isin(sums, _NO_VALUES), sums, np.nan)

        found |= {"cpus": total("cpu="), "nodes": total("node="), "consumed_energy": total("energy=", 1000)}
        # Where both are tracked, the GPUs of each type are listed beside their total.
        typed = first_known(total("gres/gpu:"), np.zeros(1))
        gpus = first_known(total("gres/gpu="), np.where(listed, typed, np.nan))
        found["gpus"] = np.fmax(gpus, found.get("gpus", np.nan))
    return found


def _gres_gpus(texts: Cells) -> Array:
    """From lists such as gpu:a100:2,gpu:t4:1."""
    counts = [re.findall(r"gpu(?::[^,:]+)?:(\d+)(?:$|[,(])", text) for text in texts.to_pylist()]
    return np.array([sum(map(int, numbers)) if numbers else np.nan for numbers in counts], float)
