"""Which column is what, from `--column` rules, the columns' names and their first values."""

import re
from collections import Counter
from dataclasses import dataclass, field

from hpcperf.model.errors import listing
from hpcperf.model.metrics import quantity_of, unit_in_name
from hpcperf.model.units import find_unit, split_unit
from hpcperf.readers.options import ColumnRule
from hpcperf.readers.part import Part
from hpcperf.readers.tables import names
from hpcperf.readers.tables.names import ROLE_NAMES, column_named, key_of
from hpcperf.readers.tables.numbers import units_of_numbers
from hpcperf.readers.tables.stamps import Style, TimeColumn, style_of
from hpcperf.readers.tables.table import Table
from hpcperf.readers.tables.time_columns import find_time, with_date

_PLACES = ("node", "rank", "thread")
READING_ROLES = ("time", *_PLACES, "metric", "value")
SAMPLE_ROLES = (*READING_ROLES, "process", "iteration")
SPAN_ROLES = ("start", "end", "duration", *_PLACES, "process", "region", "phase", "iteration")
#: In a table of readings, a rule with one of these roles makes a label of that name.
_NAMED_LABELS = ("region", "phase", "iteration")


@dataclass
class Roles:
    columns: dict[str, int] = field(default_factory=dict)
    rules: dict[int, ColumnRule] = field(default_factory=dict)
    date_column: int | None = None
    end_date_column: int | None = None
    #: Columns that the user or their name makes labels, with the label's name.
    labels: dict[int, str] = field(default_factory=dict)
    #: The columns that remain, by what they hold. Numbers come with their header, made unique.
    numbers: dict[int, str] = field(default_factory=dict)
    texts: list[int] = field(default_factory=list)
    #: For a column of numbers, the column that gives each row's unit.
    units: dict[int, int] = field(default_factory=dict)

    def time_column(self, role: str) -> TimeColumn:
        column = self.columns[role]
        date_column = self.end_date_column if role == "end" and self.end_date_column is not None else self.date_column
        rules = [self.rules[index] for index in (column, date_column) if index is not None and index in self.rules]
        stated = next((rule.unit for rule in rules if rule.unit and rule.name.lower() in (role, "time")), "")
        return TimeColumn(column, role, stated, date_column)


def holds_intervals(part: Part, table: Table) -> bool:
    rules = [part.rule_for(name) for name in table.names]
    stated = {rule.name.lower() for rule in rules if rule}
    keys = {key_of(name) for name, rule in zip(table.names, rules, strict=True) if not rule}
    has = {role for role in SPAN_ROLES if role in stated or keys & set(ROLE_NAMES[role])}
    is_long = "value" in stated or (bool(keys & set(ROLE_NAMES["value"])) and "region" not in keys | stated)
    timed = "time" in stated or is_long
    return "start" in has and bool(has & {"end", "duration"}) and bool(has & {"region", "phase"}) and not timed


def assign_roles(part: Part, table: Table, wanted: tuple[str, ...]) -> Roles:
    roles = Roles(rules={index: rule for index, name in enumerate(table.names) if (rule := part.rule_for(name))})
    if not len(table.head.lines) and not table.head.misfits:
        raise table.error("the table has a header but no rows.")
    free = _apply_rules(table, roles, wanted)
    for role in wanted:
        if role == "process" and "rank" in roles.columns:
            continue
        if role not in roles.columns:
            column = (
                find_time(part, table, free) if role == "time" else column_named(table.names, free, ROLE_NAMES[role])
            )
            roles.columns |= {} if column is None else {role: column}
        if role == "time" and roles.date_column is None:
            roles.columns[role], roles.date_column = with_date(table, roles.columns[role], _without(free, roles))
        free = _without(free, roles)
    if "start" in wanted:
        _complete_span_roles(table, roles, free)
    elif not {"metric", "value"} <= roles.columns.keys() or not _names_metrics(table, roles):
        free += [roles.columns.pop(role) for role in ("metric", "value") if role in roles.columns]
    table.time_column = roles.columns[wanted[0]]
    _sort_the_rest(part, table, roles, sorted(_without(free, roles)))
    return roles


def _without(columns: list[int], roles: Roles) -> list[int]:
    taken = (*roles.columns.values(), roles.date_column, roles.end_date_column)
    return [column for column in columns if column not in taken]


def _apply_rules(table: Table, roles: Roles, wanted: tuple[str, ...]) -> list[int]:
    """Give out the roles that rules name, and list the columns whose role is still open.

    A glob for metrics leaves open the role of the columns that it matches, and `*=skip` spares the time.
    """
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


def _complete_span_roles(table: Table, roles: Roles, free: list[int]) -> None:
    if "start" not in roles.columns and (column := column_named(table.names, free, ROLE_NAMES["time"])) is not None:
        roles.columns["start"] = column
    for role, other in (("start", "start"), ("end", "duration"), ("region", "phase")):
        if role not in roles.columns and other not in roles.columns:
            columns = listing(repr(name) for name in table.names if name)
            raise table.error(f"none of the columns ({columns}) is the {role}. Name it with --column 'NAME={role}'.")
    if style_of(table.sample(roles.columns["start"])) == Style.TIME_OF_DAY:
        ends = [column for column in _without(free, roles) if re.match("end|stop|finish", key_of(table.names[column]))]
        roles.end_date_column = with_date(table, roles.columns["start"], ends)[1]
        roles.date_column = with_date(table, roles.columns["start"], _without(free, roles))[1]


def _names_metrics(table: Table, roles: Roles) -> bool:
    return roles.columns["metric"] in roles.rules or not _holds_numbers(table, roles.columns["metric"])


def _holds_numbers(table: Table, column: int) -> bool:
    sample = table.sample(column)
    numbers = len(units_of_numbers(sample))
    name, unit = split_unit(table.names[column])
    # A meter that mostly reads "off" is still a meter.
    return 2 * numbers >= len(sample) or bool(unit or (numbers and quantity_of(name, "")))


def _is_row_number(table: Table, column: int) -> bool:
    """Whether it is the index that pandas or R saved beside the table."""
    name, sample = table.names[column], table.sample(column)
    if not all(cell.isdigit() for cell in sample):
        return False
    if re.fullmatch(r"(Unnamed: 0)?", name):
        return column == 0 or len(set(sample)) == len(sample)
    if key_of(name) not in ("index", "row"):
        return False
    # One reading of each of a node's GPUs also has an index that never repeats.
    of_gpus = any(re.search(r"(?i)\.(gpu|draw|used|sm)\b", other) for other in table.names) and len(sample) <= 16
    several_times = table.time_column is not None and len(set(table.sample(table.time_column))) > 1
    return len(set(sample)) == len(sample) and several_times and not of_gpus


def _sort_the_rest(part: Part, table: Table, roles: Roles, free: list[int]) -> None:
    for column in free:
        name = table.names[column]
        if (not name and not table.sample(column)) or _is_row_number(table, column):
            continue
        if _holds_numbers(table, column):
            roles.numbers[column] = name or f"column {column + 1}"
        else:
            roles.texts.append(column)
    roles.numbers = dict(sorted(roles.numbers.items()))
    _pair_units(table, roles)
    _number_repeated_names(part, roles)


def _pair_units(table: Table, roles: Roles) -> None:
    """A column of units belongs to the column that its name starts with, or to the numbers before it."""
    empty = [column for column in roles.numbers if not table.sample(column)]
    for column in [*roles.texts, *empty]:
        named = re.fullmatch(r"(.*?)(units?|uom|einheit)", key_of(table.names[column]))
        if not named or column in roles.rules:
            continue
        numbers = [other for other in roles.numbers if other != column]
        owners = [other for other in numbers if named[1] and key_of(table.names[other]) == named[1]]
        if "value" in roles.columns and named[1] in ("", "value", "metric"):
            owners = [roles.columns["value"]]
        elif not any(find_unit(cell.strip("[]()")) for cell in set(table.sample(column))):
            continue  # such as a cooling unit's name
        owners = owners or [other for other in numbers if other < column][-1:] or numbers[-1:]
        if owners and owners[0] not in roles.units:
            roles.units[owners[0]] = column
    roles.texts = [column for column in roles.texts if column not in roles.units.values()]
    roles.numbers = {column: name for column, name in roles.numbers.items() if column not in roles.units.values()}


def _number_repeated_names(part: Part, roles: Roles) -> None:
    seen: Counter[str] = Counter()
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
