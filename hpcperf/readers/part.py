"""What a reader fills. One part is read, sorted and written by one task."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from hpcperf.model.contexts import ContextTree, Frame
from hpcperf.model.metrics import COUNTED, Kind, Metric, quantity_of, unit_in_name
from hpcperf.model.notes import Level, Note, merge_notes
from hpcperf.model.shapes import NO_CODE, Array, Columns, Location, SeriesInfo, Shape
from hpcperf.model.times import Clock
from hpcperf.model.units import find_unit, split_unit
from hpcperf.model.variables import VariableRange
from hpcperf.readers.options import ColumnRule, Options
from hpcperf.readers.sorter import Sorter
from hpcperf.readers.source import Source
from hpcperf.readers.spool import MOST_KEPT_LABELS, SPOOLED_SHAPES, LabelSpool

_RESERVED = {"time", "context", "call", "location", "run"}
_DEVICE_IN_NAME = re.compile(r"(?<![a-z])(?:device|gpu|accel)[ =_:#\[-]?(\d+)", re.IGNORECASE)


class Meaning(NamedTuple):
    metric: Metric
    labels: dict[str, str]


class Part:
    def __init__(self, source: Source, options: Options, scratch: Path) -> None:
        self.source = source
        self.options = options
        self.scratch = scratch
        self.clock = Clock.RELATIVE
        #: Added to every time when the part is written, since many formats state their origin last.
        self.origin = 0
        #: Whether its series were recorded by the program's own tool, and so belong to the run.
        self.is_trace = False
        #: Whether a send is stamped when its call is over, and so perhaps after the message has arrived.
        self.stamps_sends_late = False
        self.metadata: dict[str, str] = {}
        self.variables: list[VariableRange] = []
        self.tree = ContextTree()
        self.locations: list[Location] = []
        self.series: list[SeriesInfo] = []
        self.tables: dict[Shape, Sorter] = {}
        self.metrics: dict[tuple[Shape, str], Metric] = {}
        self.vocabularies: dict[tuple[Shape, str], dict[str, int]] = {}
        #: The labels of a column that come before those in its vocabulary.
        self.spools: dict[tuple[Shape, str], LabelSpool] = {}
        self.notes: list[Note] = []
        #: For the message about a `--column` rule that matches nothing.
        self.names_seen: set[str] = set()
        self.rules_used: set[str] = set()
        self._rules = options.rules()

    def note(self, level: Level, text: str, count: int = 1, example: str = "", metric: str = "") -> None:
        """Count something dropped, repaired or assumed. `text` is a sentence without its full stop."""
        if count:
            self.notes = merge_notes([*self.notes, Note(level, text, int(count), example, metric)])

    def region(self, name: str, attribute: str = "region", phase: bool = False, activity: str = "") -> Frame:
        return Frame(attribute, name, phase=phase or self.options.is_phase(name), activity=activity)

    def add_location(self, location: Location) -> int:
        self.locations.append(location)
        return len(self.locations) - 1

    def add_series(self, meaning: Meaning, node: str = "", location: int | None = None) -> int:
        self.series.append(SeriesInfo(meaning.metric, node, meaning.labels, location))
        return len(self.series) - 1

    def add(self, shape: Shape, track: int | Array, columns: Columns) -> None:
        """Add rows in any order. `track` is the series for that shape and the location for the others.

        `time` is int64. Values are int64 or float64, contexts and label codes int32. The arrays are kept, not copied.
        """
        if len(columns["time"]):
            if shape not in self.tables:
                self.tables[shape] = Sorter(self.scratch)
            self.tables[shape].add(track, columns)

    def key_column(self, name: str) -> str:
        """The name under which to add a source's column: its own, unless that is one of the model's."""
        return name + "_" * (name in _RESERVED)

    def value_column(self, shape: Shape, metric: Metric) -> str:
        """Declare a column that holds a metric, and give the column's name."""
        column = self.key_column(metric.name)
        self.metrics[shape, column] = metric
        return column

    def label_column(self, shape: Shape, name: str, texts: Iterable[str | None], codes: Array) -> Columns:
        """A text column, from its distinct texts and each row's index into them (-1 for none)."""
        column = self.key_column(name)
        known = self.vocabularies.setdefault((shape, column), {})
        if shape in SPOOLED_SHAPES and len(known) > MOST_KEPT_LABELS:
            self.spool(shape, column).add(list(known))
            known.clear()
        first = self.spools[shape, column].count if (shape, column) in self.spools else 0
        ids = [NO_CODE if text is None else known.setdefault(text, first + len(known)) for text in texts]
        return {column: np.array([*ids, NO_CODE], np.int32)[codes]}

    def spool(self, shape: Shape, column: str) -> LabelSpool:
        return self.spools.setdefault((shape, column), LabelSpool(self.scratch))

    def presume(self, *rules: str) -> None:
        """Say what a format's columns are, as `--column` does. The user's own rules go before these."""
        self._rules = [*map(ColumnRule.parse, rules), *self._rules]

    def plain_file(self) -> Path:
        """The source as an uncompressed file, for a library that opens it by name."""
        assert self.source.path is not None
        if not self.source.is_compressed():
            return self.source.path
        self.scratch.mkdir(exist_ok=True)
        with self.source.open() as stream, (self.scratch / "plain").open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return self.scratch / "plain"

    def rule_for(self, header: str) -> ColumnRule | None:
        """The `--column` rule for a name: an exact one before a glob, and of those the last given."""
        self.names_seen.add(header)
        globs = [rule for rule in self._rules if rule.matches_as_glob(header)]
        rules = globs + [rule for rule in self._rules if rule.names_exactly(header)]
        self.rules_used.update(rule.text for rule in rules)
        return rules[-1] if rules else None

    def meaning(
        self, header: str, unit: str = "", kind: Kind | None = None, otherwise: Kind | None = None
    ) -> Meaning | None:
        """What a source's metric is, after the user's rules; None if they skip it.

        `unit` and `kind` are what the source declares. With no kind, the usual one for a series of that quantity is
        presumed.
        """
        name, bracketed = split_unit(header)
        unit = (known.symbol if (known := find_unit(unit)) else unit) or bracketed
        unit = unit_in_name(name) or unit if unit in ("", "count") else unit
        labels = {"device": str(int(match[1]))} if (match := _DEVICE_IN_NAME.search(name)) else {}
        aliases: tuple[str, ...] = ()
        rule = self.rule_for(header)
        if rule and rule.name.lower() == "skip":
            return None
        if rule:
            labels |= {"device" if key == "gpu" else key: value for key, value in rule.labels}
            if not rule.names_exactly(header):
                labels.setdefault("sensor", name)  # a glob gives many columns one name
            name, aliases, unit = rule.name, (name,), rule.unit or unit
        quantity = quantity_of(name, unit)
        if rule and rule.kind:
            kind, otherwise = rule.kind, None
        elif kind is None or (otherwise and quantity in ("power", "temperature", "frequency")):
            totals = quantity == "energy" or quantity in COUNTED or (not quantity and name.lower().endswith("_total"))
            kind, otherwise = (Kind.COUNTER, Kind.DELTA) if totals else (Kind.INSTANT, None)
        metric = Metric(name, unit, kind, quantity, aliases=aliases, otherwise=otherwise)
        return Meaning(structs.replace(metric, wrap=rule.wrap) if rule else metric, labels)
