"""Checks a query's names and values against the store, and gives its times their meaning."""

import datetime as dt
import re
from dataclasses import replace
from decimal import Decimal

from hpcperf.model.decorations import regions_meant
from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.jobs import MOMENTS
from hpcperf.model.shapes import UNATTRIBUTED, natural_order
from hpcperf.model.times import EARLIEST_UNIX_TIME, LATEST, SECOND, Clock, parse_duration, parse_stamp, parse_zone
from hpcperf.query.syntax import (
    Call,
    Duration,
    Literal,
    Logic,
    Name,
    Node,
    Order,
    Query,
    Stamp,
    Test,
    conjunction,
    conjuncts,
)
from hpcperf.query.vocabulary import POINT_SHAPES, RECORD_SHAPES, all_keys, all_measures, values_of
from hpcperf.store.catalog import Catalog

AGGREGATES = (
    *("sum", "inclusive", "mean", "min", "max", "std", "count", "percentile", "increase", "integral"),
    *("first", "last", "coverage", "baseline", "rise"),
)
_SYNONYMS = {"gpu": "device", "host": "node", "hostname": "node", "function": "region", "cat": "category"}
_TIME_OF_DAY = re.compile(r"(\d{1,2}):(\d\d)(:\d\d(?:\.\d+)?)?")


def is_aggregate(node: Node) -> bool:
    return isinstance(node, Call) and node.function != "time"


def aggregates_in(node: Node) -> list[Call]:
    """The outermost aggregates of an expression."""
    if isinstance(node, Call) and is_aggregate(node):
        return [node]
    return [call for child in node.children() for call in aggregates_in(child)]


def _from_the_start(where: Node) -> Node | None:
    """`time < 5s` is the first five seconds, and not all that came before, unless a bound says otherwise."""
    tests = [node for node in where.walk() if isinstance(node, Test) and node.subject == Name("time")]
    bounds = [operand for test in tests for operand in test.operands]
    is_open = any(test.operator in ("<", "<=") for test in tests) and not any(
        isinstance(term, Test) and term in tests and term.operator in (">", ">=") for term in conjuncts(where)
    )
    if is_open and all(isinstance(bound, Duration) and bound.nanoseconds > 0 for bound in bounds):
        return conjunction([where, Test(">=", Name("time"), (Duration(0),))])
    return conjunction([where])


class Binder:
    def __init__(self, catalog: Catalog, notes: list[str]) -> None:
        self._catalog, self._notes = catalog, notes
        self._keys = all_keys(catalog)

    def query(self, query: Query) -> Query:
        if query.source not in (None, *POINT_SHAPES, *RECORD_SHAPES):
            raise HpcperfError(
                f"FROM {query.source}: there is no such table. "
                f"{nearest(query.source or '', (*POINT_SHAPES, *RECORD_SHAPES))}"
            )
        if query.where and aggregates_in(query.where):
            raise HpcperfError(
                "WHERE filters rows before they are aggregated. A condition on an aggregate goes in HAVING."
            )
        named = {output.alias.casefold(): output.expression for output in query.outputs if output.alias}

        def expand(node: Node) -> Node:
            if isinstance(node, Name):
                return named.get(node.text.casefold(), node)
            return node if is_aggregate(node) else node.mapped(expand)

        def term(node: Node) -> Node:
            if isinstance(node, Literal) and isinstance(node.value, int) and 0 < node.value <= len(query.outputs):
                return self.expression(query.outputs[node.value - 1].expression)
            return self.expression(expand(node))

        return replace(
            query,
            outputs=tuple(replace(output, expression=self.expression(output.expression)) for output in query.outputs),
            where=query.where and _from_the_start(self.expression(query.where)),
            group_by=tuple(map(term, query.group_by)),
            having=query.having and self.expression(expand(query.having)),
            order_by=tuple(Order(term(order.expression), order.descending) for order in query.order_by),
        )

    def expression(self, node: Node, strict: bool = True) -> Node:
        if isinstance(node, Name):
            return node if node.text == "*" else Name(self.key(node.text))
        if isinstance(node, Call):
            return self._call(node)
        if isinstance(node, Test):
            return self._test(node.mapped(self.expression), strict)
        # One wrong name among alternatives leaves the others to answer.
        strict = strict and not (isinstance(node, Logic) and node.operator != "AND")
        bound: Node = node.mapped(lambda child: self.expression(child, strict))
        return bound

    def key(self, name: str) -> str:
        folded = name.casefold()
        if (
            folded == "iteration"
            and not any(
                "iteration" in map(str.casefold, table.columns)
                for part in self._catalog.parts
                for table in part.info.tables.values()
            )
            and not any("iteration" in series.labels for series in self._catalog.series)
        ):
            self._notes.append("Nothing in the store marks iterations, so all of it is in the iteration (none).")
        for known in (self._keys, measures := all_measures(self._catalog) if name not in self._keys else set()):
            matches = [key for key in sorted(known) if key.casefold() == folded]
            if matches:
                return name if name in matches else matches[0]
        if _SYNONYMS.get(folded) in self._keys:
            return _SYNONYMS[folded]
        raise HpcperfError(f"There is no key {name!r}. {nearest(name, self._keys | measures)}")

    def _call(self, call: Call) -> Call:
        if call.function == "time":
            step = call.arguments[0]
            if call.arguments == (Literal("month"),):
                return call
            step = (
                Duration(parse_duration(step.value))
                if isinstance(step, Literal) and isinstance(step.value, str)
                else step
            )
            if len(call.arguments) > 1 or not isinstance(step, Duration) or step.nanoseconds <= 0:
                raise HpcperfError(f"{call}: a bin of time takes one positive duration, as in time(10s), or 1mo.")
            return Call("time", (step,))
        if call.function not in AGGREGATES:
            raise HpcperfError(f"There is no aggregate {call.function!r}. {nearest(call.function, AGGREGATES)}")
        if call.function == "percentile":
            rank = call.arguments[-1]
            if (
                len(call.arguments) != 2
                or not isinstance(rank, Literal)
                or isinstance(rank.value, str)
                or not 0 <= rank.value <= 100
            ):
                raise HpcperfError(
                    f"{call}: a percentile takes a measure and a number from 0 to 100, as in percentile(x, 95)."
                )
        elif len(call.arguments) != 1:
            raise HpcperfError(f"{call}: {call.function} takes one measure.")
        argument = call.arguments[0]
        if call.distinct and call.function != "count":
            raise HpcperfError(f"{call}: only count takes DISTINCT.")
        if bool(call.per) != bool(aggregates_in(argument)):
            raise HpcperfError(
                f"{call}: an aggregate of an aggregate names its unit, as in max(sum(duration) PER rank)."
            )
        argument = self.expression(argument) if call.per or call.distinct else argument
        return replace(call, arguments=(argument, *call.arguments[1:]), per=tuple(map(self.expression, call.per)))

    def _test(self, test: Test, strict: bool) -> Node:
        if not isinstance(test.subject, Name):
            return test
        key = test.subject.text
        if key == "time":
            if test.operator in ("LIKE", "IS NULL"):
                raise HpcperfError(f"{test}: a time is compared with <, >, = or BETWEEN.")
            return self._time_test(test)
        if key in MOMENTS and self._catalog.jobs.parts + self._catalog.steps.parts and test.operator != "LIKE":
            operands = tuple(self._moment(o) if isinstance(o, Literal | Duration) else o for o in test.operands)
            if any(isinstance(operand, Duration) for operand in operands):
                raise HpcperfError(f"{test}: {key} is compared with a stamp in quotes, such as '2026-03-01 10:00'.")
            return replace(test, operands=operands)
        if key == "node":
            test = replace(test, operands=tuple(map(self._node, test.operands)))
        if key == "job" and test.operator in ("=", "IN"):
            tasks = tuple(task for operand in test.operands for task in self._tasks(operand))
            test = replace(test, operator="IN" if len(tasks) > 1 else test.operator, operands=tasks)
        literals = [operand.value for operand in test.operands if isinstance(operand, Literal)]
        if test.operator in ("=", "!=", "IN") and literals and (known := values_of(self._catalog, key)) is not None:
            # A number is looked for as it is written first, since job 7 need not be compared with every other id.
            literals = [str(value) if str(value) in known else value for value in literals]
            if key in ("region", "phase"):
                literals = [self._region(key, value, known) if isinstance(value, str) else value for value in literals]
            if len(literals) == len(test.operands):
                test = replace(test, operands=tuple(map(Literal, literals)))
            is_numeric = not all(isinstance(value, str) for value in literals)
            numbers = {float(value) for value in known if re.fullmatch(r"-?\d+\.?\d*", value)} if is_numeric else set()
            wrong = [
                v
                for v in literals
                if v not in UNATTRIBUTED and (v not in known if isinstance(v, str) else v not in numbers)
            ]
            for value in wrong:
                message = self._no_such_value(key, value, known - set(UNATTRIBUTED))
                if strict and test.operator != "!=" and len(wrong) == len(literals):
                    raise HpcperfError(message)
                self._notes.append(message)
        return test

    def _time_test(self, test: Test) -> Node:
        """A date alone stands for its whole day."""
        first = test.operands[0]
        is_date = isinstance(first, Literal) and re.fullmatch(r"\d{4}-\d\d-\d\d", str(first.value))
        moments = tuple(map(self._moment, test.operands))
        if not isinstance(first, Literal) or not is_date or test.operator not in ("=", "!=", "<=", ">"):
            return replace(test, operands=moments)
        next_day = self._moment(Literal(str(dt.date.fromisoformat(str(first.value)) + dt.timedelta(days=1))))
        before, after = (Test(operator, test.subject, (next_day,)) for operator in ("<", ">="))
        within = Logic("AND", (Test(">=", test.subject, moments), before))
        return {"=": within, "!=": Logic("NOT", (within,)), "<=": before, ">": after}[test.operator]

    def _tasks(self, operand: Node) -> list[Node]:
        """The id of an array stands for its tasks."""
        jobs = self._catalog.jobs
        ids = jobs.labels("job").tolist() if jobs.parts and isinstance(operand, Literal) else []
        name = str(getattr(operand, "value", ""))
        tasks: list[Node] = [Literal(job) for job in ids if job.startswith((f"{name}_", f"{name}+"))]
        return tasks if tasks and name not in ids else [operand]

    def _region(self, key: str, name: str, known: set[str]) -> str:
        meant = [] if name in known else regions_meant(name, known)
        if len(meant) != 1:
            return name
        self._notes.append(f"{name!r} is the {key} {meant[0]!r}.")
        return meant[0]

    def _node(self, operand: Node) -> Node:
        if isinstance(operand, Literal) and isinstance(operand.value, str):
            names = self._catalog.logs.spelling if self._catalog.logs.parts else self._catalog.nodes
            return Literal(names.canonical(operand.value))
        return operand

    def _no_such_value(self, key: str, value: object, known: set[str]) -> str:
        if not isinstance(value, str):
            return f"There is no {key} {value}. There are: {listing(sorted(known, key=natural_order), 16) or 'none'}."
        message = f"There is no {key} {value!r}. {nearest(value, known)}"
        if key == "phase" and value in (values_of(self._catalog, "region") or ()):
            return f"{message} It is a region: ask with region = {Literal(value)}, or import with --phase."
        return message

    def _moment(self, operand: Node) -> Node:
        if isinstance(operand, Duration):
            return operand
        if not isinstance(operand, Literal):
            raise HpcperfError(
                f"A time is compared with a stamp in quotes or with an offset such as 2.5s, not with {operand}."
            )
        if not isinstance(operand.value, str):
            time = round(Decimal(str(min(max(operand.value, -1e30), 1e30))) * SECOND)
            if time == 0:
                return Duration(0)
            if not EARLIEST_UNIX_TIME <= time < LATEST:
                raise HpcperfError(
                    f"The time {operand} has no unit. Write an offset as {operand}s, or a stamp in quotes."
                )
            return Stamp(time)
        text, zone = operand.value.strip(), self._catalog.zone
        if re.fullmatch(r"[\d.]+ ?[a-zµ]+", text):
            return Duration(parse_duration(text))
        if match := _TIME_OF_DAY.fullmatch(text):
            day = self._only_day(text)
            is_midnight = match[1] == "24" and not text[2:].strip(":0")
            text = (
                f"{day + dt.timedelta(days=1)}T00:00"
                if is_midnight
                else f"{day}T{match[1]:0>2}:{match[2]}{match[3] or ''}"
            )
        if not re.search(r"\d:\d\d.*(Z|[-+]\d\d(:?\d\d)?|UTC)$|^\d{9}", text):
            self._notes.append(f"The times in the question were read in {zone}.")
        return Stamp(parse_stamp(text, zone))

    def _only_day(self, text: str) -> dt.date:
        """The day that a time of day is of, if the data leaves no doubt."""
        tables = [
            t
            for p in self._catalog.parts
            for shape, t in p.tables.items()
            if t.clock == Clock.UTC and p.is_timed(shape)
        ]
        times = [int(edge) for table in tables for edge in (table.first.min(), table.last.max())]
        if not times and self._catalog.logs.clock == Clock.UTC:
            times = list(self._catalog.logs.extent or ())
        if not times and self._catalog.jobs.parts:
            ran = self._catalog.allocations
            times = [*ran.start[ran.ran].tolist(), *ran.end[ran.ran].tolist()]
        if not times:
            raise HpcperfError(
                f"Nothing in the store has a wall clock, so {text} means nothing. Give an offset such as 2.5s."
            )
        first, last = min(times), max(times)
        zone = parse_zone(self._catalog.zone)
        days = [dt.datetime.fromtimestamp(time // SECOND, zone).date() for time in (first, max(first, last - 1))]
        if days[0] != days[1]:
            raise HpcperfError(
                f"The data runs from {days[0]} to {days[1]}, so {text} needs its date, as in '{days[0]} {text}'."
            )
        return days[0]
