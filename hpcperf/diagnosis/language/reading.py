"""Reads property files. Whatever is wrong is refused with its line."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from hpcperf.diagnosis.language import checks
from hpcperf.diagnosis.language.definitions import (
    Definitions,
    Expression,
    Metric,
    MetricEntry,
    Names,
    ObjectiveEntry,
    Property,
    PropertyEntry,
    PropertyFile,
)
from hpcperf.model.errors import HpcperfError, nearest
from hpcperf.query.parser import parse_expression
from hpcperf.query.syntax import Arithmetic, Literal, Logic, Name, Node

BUILT_IN = Path(__file__).parents[1] / "properties.toml"
_MOST_BYTES = 1 << 20
_ENTRIES: dict[str, type[msgspec.Struct]] = {
    "metric": MetricEntry, "property": PropertyEntry, "objective": ObjectiveEntry,
}  # fmt: skip
_SHARE_OF_RUN = Arithmetic("/", Name("seconds"), Name("rank_seconds"))
Entry = MetricEntry | PropertyEntry | ObjectiveEntry


def _with_plain_scopes(tables: dict[str, Any]) -> dict[str, Any]:
    """A scope takes any letter case, as the names in expressions do."""
    for entry in (entry for entries in tables.values() if isinstance(entries, list) for entry in entries):
        if isinstance(entry, dict) and isinstance(entry.get("scope"), str):
            entry["scope"] = entry["scope"].strip().lower()
    return tables


class _Source:
    """A file's text, in which to find the lines that TOML's parser does not keep."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise HpcperfError(f"{path}: there is no such property file.")
        if path.stat().st_size > _MOST_BYTES:
            raise HpcperfError(f"{path}: a property file may have at most {_MOST_BYTES:,} bytes.")
        try:
            self.text = path.read_text("utf-8-sig")
        except UnicodeDecodeError as problem:
            line = problem.object[: problem.start].count(b"\n") + 1
            raise HpcperfError(f"{path}, line {line}: this is not UTF-8, as TOML has to be. Save it as that.") from None

    def refusal(self, table: str, index: int, key: str, cause: str) -> HpcperfError:
        headers = list(re.finditer(rf"^[ \t]*\[*[ \t]*[\"']?{re.escape(table)}[\"']?[ \t]*[\].=]", self.text, re.M))
        headers = [one for one in headers if one[0].lstrip().startswith("[") and one[0].endswith("]")] or headers
        at = headers[min(index, len(headers) - 1)].start() if headers else 0
        following = re.compile(r"^[ \t]*\[\[", re.M).search(self.text, self.text.find("[", at) + 1)
        field = re.compile(rf"^[ \t]*[\"']?{re.escape(key)}[\"']?[ \t]*[=.]", re.M)
        if key and (found := field.search(self.text, at, following.start() if following else len(self.text))):
            at = found.start()
        return HpcperfError(f"{self.path}, line {self.text.count(chr(10), 0, at) + 1}: {cause}")

    def entries(self) -> Iterator[tuple["_Place", Entry]]:
        try:
            content = msgspec.convert(_with_plain_scopes(tomllib.loads(self.text)), PropertyFile)
        except tomllib.TOMLDecodeError as problem:
            cause, _, place = str(problem).partition(" (at ")
            line = found[0] if (found := re.search(r"\d+", place)) else len(self.text.splitlines())
            raise HpcperfError(
                f'{self.path}, line {line}: this is not TOML: {cause}. An expression goes in "double quotes".'
            ) from None
        except RecursionError:
            raise HpcperfError(f"{self.path}: its values nest deeper than Python's recursion limit.") from None
        except msgspec.ValidationError as problem:
            raise self._invalid(str(problem)) from None
        if not (content.metric or content.property or content.objective):
            raise HpcperfError(f"{self.path}, line 1: it has no [[property]], [[objective]] or [[metric]].")
        for table in _ENTRIES:
            for index, entry in enumerate(getattr(content, table)):
                yield _Place(self, table, index, entry.name), entry

    def _invalid(self, problem: str) -> HpcperfError:
        cause, _, path = problem.partition(" - at `$.")
        place = re.match(r"(\w*)(?:\[(\d+)\])?\.?(\w*)", path)
        assert place
        table, index, key = place[1], int(place[2] or 0), place[3]
        unknown, missing = (re.search(rf"{word} field `(.*)`", cause) for word in ("unknown", "required"))
        if unknown and not table:
            table, cause = unknown[1], f"a file holds [[property]], [[objective]] and [[metric]], not {unknown[1]!r}."
        elif unknown:
            key = unknown[1]
            cause = f"[[{table}]] has no field {key!r}. {nearest(key, _ENTRIES[table].__struct_fields__)}"
        elif missing:
            cause = f"this [[{table}]] needs a `{missing[1]}`."
        elif not place[2]:
            cause = f'begin each {table} with [[{table}]], in two pairs of brackets, and give it a name = "...".'
        elif key == "scope":
            cause = "`scope` is rank, node, rack or run."
        else:
            cause = f"`{key}` has the wrong type. {cause}."
        return self.refusal(table, index, key, cause)


class _Place:
    def __init__(self, source: _Source, table: str, index: int, name: str) -> None:
        self._source, self._table, self._index, self._name = source, table, index, name

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            yield
        except HpcperfError as problem:
            cause = f"`{key}` of {self._table} {self._name!r}: {problem}"
            raise self._source.refusal(self._table, self._index, key, cause) from None

    def parsed(self, key: str, given: Expression) -> Node:
        with self.at(key):
            return parse_expression(given) if isinstance(given, str) else Literal(given)

    def maybe(self, key: str, given: Expression) -> Node | None:
        return None if given == "" else self.parsed(key, given)


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _keys(given: Names) -> tuple[str, ...]:
    return tuple(checks.folded(name) for name in _names(given))


def _metric(place: _Place, entry: MetricEntry) -> Metric:
    given: list[Any] = entry.value if isinstance(entry.value, list) else [entry.value]
    values = tuple(place.parsed("value", one) for one in given)
    where = place.maybe("where", entry.where)
    return Metric(entry.name, values, where, entry.scope, entry.whole, entry.unit, entry.description)


def _objective(place: _Place, entry: ObjectiveEntry) -> Property:
    return Property(
        entry.name, entry.scope, Logic("NOT", (place.parsed("condition", entry.condition),)),
        place.parsed("severity", entry.severity), Literal(1), where=place.maybe("where", entry.where),
        by=_keys(entry.by), advice=entry.advice, is_objective=True, requires=_names(entry.requires),
    )  # fmt: skip


def _property(place: _Place, entry: PropertyEntry) -> Property:
    with place.at("name"):
        if entry.seconds == entry.severity == "":
            raise HpcperfError("it needs a `severity`, or the `seconds` that it costs.")
    optional = {key: place.maybe(key, getattr(entry, key)) for key in ("seconds", "joules", "culprits", "where")}
    lists = {key: _names(getattr(entry, key)) for key in ("patterns", "unless", "explained_by", "explains")}
    plain = {key: getattr(entry, key) for key in ("refines", "overlaps", "gates", "says", "advice", "advice_in")}
    fields: dict[str, Any] = optional | lists | plain
    return Property(
        entry.name, entry.scope, place.parsed("condition", entry.condition),
        place.maybe("severity", entry.severity) or _SHARE_OF_RUN, place.parsed("confidence", entry.confidence),
        by=_keys(entry.by), narrow=_keys(entry.narrow),
        evidence=tuple(place.parsed("evidence", one) for one in _names(entry.evidence)), **fields,
    )  # fmt: skip


def _add(
    definitions: Definitions, paths: Iterable[Path], store_names: set[str] | None, is_built_in: bool
) -> Definitions:
    read: list[tuple[_Place, Metric | Property, set[str] | None]] = []
    for path in paths:
        seen: set[tuple[bool, str]] = set()
        for place, entry in _Source(path).entries():
            with place.at("name"):
                checks.check_name(entry.name, isinstance(entry, MetricEntry), seen)
            found: Metric | Property
            if isinstance(entry, MetricEntry):
                found = definitions.metrics[entry.name] = _metric(place, entry)
            else:
                found = _objective(place, entry) if isinstance(entry, ObjectiveEntry) else _property(place, entry)
                definitions.properties[entry.name] = replace(found, is_built_in=is_built_in)
            optional = {name.casefold() for name in _names(entry.optional)}
            read.append((place, found, None if store_names is None else store_names | optional))
    # Entries may name each other in any order, so they are checked when all are known.
    for place, found, names in read:
        checker = checks.Checker(definitions, names, place.at)
        if isinstance(found, Metric):
            checker.metric(found)
        else:
            checker.property(found)
    return definitions


@cache
def _built_in() -> Definitions:
    return _add(Definitions(), [BUILT_IN], set(), is_built_in=True)


def read_definitions(paths: Iterable[Path] = (), store_names: Iterable[str] | None = ()) -> Definitions:
    """The built-in definitions, and those of some files, which replace any of the same name.

    `store_names` are the measures and keys that the query engine knows in the store at hand; None allows any.
    """
    definitions = Definitions(dict(_built_in().metrics), dict(_built_in().properties))
    names = None if store_names is None else {name.casefold() for name in store_names}
    return _add(definitions, paths, names, is_built_in=False)
