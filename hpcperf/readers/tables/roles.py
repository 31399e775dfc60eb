"""Which column is what, from `--column` rules, the columns' names and their first values."""

import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from hpcperf.model.errors import listing
from hpcperf.model.metrics import unit_in_name
from hpcperf.model.units import split_unit
from hpcperf.readers.options import ColumnRule
from hpcperf.readers.part import Part
from hpcperf.readers.tables import counts, names
from hpcperf.readers.tables.cells import to_numpy, try_cast
from hpcperf.readers.tables.names import ROLE_NAMES, key_of
from hpcperf.readers.tables.numbers import units_of_numbers
from hpcperf.readers.tables.stamps import Style, TimeColumn, style_of
from hpcperf.readers.tables.table import Table

_PLACES = ("node", "rank", "thread")
READING_ROLES = ("time", *_PLACES, "metric", "value", "unit")
SPAN_ROLES = ("start", "end", "duration", *_PLACES, "region", "phase", "iteration")
#: In a table of readings, a rule with one of these roles makes a label of that name.
_NAMED_LABELS = ("region", "phase", "iteration")


@dataclass
class Roles:
    columns: dict[str, int] = field(default_factory=dict)
    rules: dict[int, ColumnRule] = field(default_factory=dict)
    date_column: int | None = None
    #: Columns that the user or their name makes labels, with the label's name.
    labels: dict[int, str] = field(default_factory=dict)
    #: The columns that remain, by what they hold. Numbers come with their header, made unique.
    numbers: dict[int, str] = field(default_factory=dict)
    texts: list[int] = field(default_factory=list)

    def time_column(self, role: str) -> TimeColumn:
        column = self.columns[role]
        rules = [self.rules.get(index) for index in (column, self.date_column) if index is not None]
        stated = next((rule.unit for rule in rules if rule and rule.unit), "")
        return TimeColumn(column, role, stated, self.date_column)


def holds_intervals(part: Part, table: Table) -> bool:
    rules = [part.rule_for(name) for name in table.names]
    stated = {rule.name.lower() for rule in rules if rule}
    keys = {key_of(name) for name, rule in zip(table.names, rules, strict=True) if not rule}
    has = {role for role in SPAN_ROLES if role in stated or keys & set(ROLE_NAMES[role])}
    is_long = "value" in stated or bool(keys & set(ROLE_NAMES["value"])) and "region" not in keys | stated
    timed = "time" in stated or is_long
    return "start" in has and bool(has & {"end", "duration"}) and bool(has & {"region", "phase"}) and not timed


def assign_roles(part: Part, table: Table, wanted: tuple[str, ...]) -> Roles:
    roles = Roles(rules={index: rule for index, name in enumerate(table.names) if (rule := part.rule_for(name))})
    if not len(table.head.lines) and not table.head.misfits:
        raise table.error("the table has a header but no rows.")
    free = _apply_rules(table, roles, wanted)
    for role in wanted:
        if role == "time":
            _find_time(table, roles, free)
        elif role not in roles.columns and (column := _named(table, free, ROLE_NAMES[role])) is not None:
            roles.columns[role] = column
        free = [column for column in free if column not in (*roles.columns.values(), roles.date_column)]
    if "start" in wanted:
        _complete_span_roles(table, roles, free)
    elif not {"metric", "value"} <= roles.columns.keys() or not _names_metrics(table, roles):
        free += [roles.columns.pop(role) for role in ("metric", "value") if role in roles.columns]
        if "unit" in roles.columns and sum(_holds_numbers(table, column) for column in free) != 1:
            free.append(roles.columns.pop("unit"))
    table.time_column = roles.columns[wanted[0]]
    taken = {*roles.columns.values(), roles.date_column}
    # A glob for metrics leaves the columns that have a role alone.
    _sort_the_rest(part, table, roles, sorted(column for column in free if column not in taken))
    return roles


def _apply_rules(table: Table, roles: Roles, wanted: tuple[str, ...]) -> list[int]:
    """Give out the roles that rules name, and list the columns whose role is still open."""
    free = []
    for column, name in enumerate(table.names):
        rule = roles.rules.get(column)
        role = rule.name.lower() if rule else ""
        role = "start" if role == "time" and "start" in wanted else role
        if role in roles.columns:
            first = roles.columns[role]
            styles = [style_of(table.sample(index)) for index in (first, column)]
            if role != "time" or Style.DATE not in styles or roles.date_column is not None:
                raise table.error(f"--column makes both {table.names[first]!r} and {name!r} the {role}. Choose one.")
            roles.date_column, roles.columns[role] = (first, column) if styles[0] == Style.DATE else (column, first)
        elif role in wanted:
            roles.columns[role] = column
        elif role == "label" or role in _NAMED_LABELS:
            roles.labels[column] = names.label_name(name) if role == "label" else role
        elif rule and role != "skip" and rule.names_exactly(name):
            roles.numbers[column] = name
        elif role != "skip" or (rule and not rule.names_exactly(name) and key_of(name) in ROLE_NAMES[wanted[0]]):
            free.append(column)
    return free


def _named(table: Table, free: list[int], keys: tuple[str, ...]) -> int | None:
    found = {key_of(table.names[column]): column for column in reversed(free)}
    return next((found[key] for key in keys if key in found), None)


def _is_absolute(table: Table, column: int) -> bool:
    sample = table.sample(column)
    numbers = try_cast(pa.array(sample[:50], pa.string()), pa.float64())
    return (numbers is not None and bool(counts.unix_unit(to_numpy(numbers)))) or _holds_dates(table, column)


def _holds_dates(table: Table, column: int) -> bool:
    sample = table.sample(column)[:50]
    return 2 * len(units_of_numbers(sample)) < len(sample) and style_of(sample) == Style.DATE


def _find_time(table: Table, roles: Roles, free: list[int]) -> None:
    if "time" not in roles.columns:
        order = ROLE_NAMES["time"] + ROLE_NAMES["end"][:2] + ROLE_NAMES["start"][:2]
        keys = {column: key_of(table.names[column]) for column in free}
        named = sorted((column for column in free if keys[column] in order), key=lambda c: order.index(keys[c]))
        moments = [column for column in named if keys[column] not in ROLE_NAMES["date"]]
        hinted = [column for column in free if re.search("time|stamp|epoch|date", keys[column])]
        candidates = (
            next(found, None)
            for found in (
                (column for column in moments if _is_absolute(table, column)),
                (column for column in moments if style_of(table.sample(column)) == Style.TIME_OF_DAY),
                (column for column in named + free if _holds_dates(table, column)),
                (column for column in hinted + free[:1] if _is_absolute(table, column)),
                (column for column in named if style_of(table.sample(column))),
                iter(named),
                (column for column in free[:1] if column in hinted or names.time_unit_in(table.names[column])),
            )
        )
        column = next((column for column in candidates if column is not None), None)
        if column is None:
            columns = listing(repr(name) for name in table.names if name)
            raise table.error(f"none of the columns ({columns}) is a time. Name it with --column 'NAME=time'.")
        roles.columns["time"] = column
    _pair_date_and_time(table, roles, free, "time")


def _pair_date_and_time(table: Table, roles: Roles, free: list[int], role: str) -> None:
    column = roles.columns[role]
    others = [other for other in free if other != column]
    if roles.date_column is not None or not (sample := table.sample(column)):
        return
    if style_of(sample) == Style.TIME_OF_DAY:
        named = _named(table, others, ROLE_NAMES["date"])
        dated = (other for other in others if (other == named or _holds_dates(table, other)))
        roles.date_column = next((other for other in dated if style_of(table.sample(other)) == Style.DATE), None)
    elif (
        role == "time"
        and style_of(sample) == Style.DATE
        and not any(re.search(r"[1-9]\d?:|:0?[1-9]", c) for c in sample)
    ):
        clocks = (other for other in others if table.sample(other)[:1] and ":" in table.sample(other)[0])
        clock = next((other for other in clocks if style_of(table.sample(other)) == Style.TIME_OF_DAY), None)
        if clock is not None:
            roles.columns[role], roles.date_column = clock, column


def _complete_span_roles(table: Table, roles: Roles, free: list[int]) -> None:
    if "start" not in roles.columns and (column := _named(table, free, ROLE_NAMES["time"])) is not None:
        roles.columns["start"] = column
    for role, other in (("start", "start"), ("end", "duration"), ("region", "phase")):
        if role not in roles.columns and other not in roles.columns:
            columns = listing(repr(name) for name in table.names if name)
            raise table.error(f"none of the columns ({columns}) is the {role}. Name it with --column 'NAME={role}'.")
    _pair_date_and_time(table, roles, free, "start")


def _names_metrics(table: Table, roles: Roles) -> bool:
    return roles.columns["metric"] in roles.rules or not _holds_numbers(table, roles.columns["metric"])


def _holds_numbers(table: Table, column: int) -> bool:
    sample = table.sample(column)
    return 2 * len(units_of_numbers(sample)) >= len(sample)


def _is_row_number(table: Table, column: int) -> bool:
    """Whether it is the index that pandas or R saved beside the table."""
    name, sample = table.names[column], table.sample(column)
    if not all(cell.isdigit() for cell in sample):
        return False
    if re.fullmatch(r"(Unnamed: 0)?", name):
        return column == 0 or len(set(sample)) == len(sample)
    # One reading of each of a node's GPUs also has an index that never repeats.
    of_gpus = any(re.search(r"(?i)gpu|power\.draw", other) for other in table.names) and len(sample) <= 16
    several_times = table.time_column is not None and len(set(table.sample(table.time_column))) > 1
    return key_of(name) in ("index", "row") and len(set(sample)) == len(sample) and several_times and not of_gpus


def _sort_the_rest(part: Part, table: Table, roles: Roles, free: list[int]) -> None:
    for column in free:
        name = table.names[column]
        if (not name and not table.sample(column)) or _is_row_number(table, column):
            continue
        if _holds_numbers(table, column):
            roles.numbers[column] = name or f"column {column + 1}"
        else:
            roles.texts.append(column)
    seen: Counter[str] = Counter()
    roles.numbers = dict(sorted(roles.numbers.items()))
    for column, header in roles.numbers.items():
        name, unit = split_unit(header)
        seen[name.casefold()] += 1
        if seen[name.casefold()] > 1:
            renamed, unit = f"{name}_{seen[name.casefold()]}", unit or unit_in_name(name)
            roles.numbers[column] = f"{renamed} [{unit}]" if unit else renamed
            part.note("repaired", "Columns that repeat a name were numbered", 1, f"such as {renamed!r}")


def label_names(table: Table, columns: list[int], taken: dict[int, str]) -> dict[int, str]:
    """Name further label columns. Of two that would share a name, the later keeps its own or is numbered."""
    labels = dict(taken)
    for column in columns:
        header = table.names[column] or f"column {column + 1}"
        choices = names.label_name(header), header.lower(), f"{header.lower()}_{column + 1}"
        labels[column] = next(name for name in choices if name not in labels.values())
    return labels


def whole_numbers(table: Table, column: int) -> list[int] | None:
    """A column's first values, if they could be indexes."""
    found = [re.fullmatch(r"(\d{1,18})([.,]0)?", cell) for cell in table.sample(column)]
    has_unit = split_unit(table.names[column])[1] or table.units[column].strip("- ")
    return [int(match[1]) for match in found if match] if found and all(found) and not has_unit else None
