"""From a source's names and labels to series, after the user's rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from hpcperf.model.errors import HpcperfError
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.part import Meaning, Part
from hpcperf.readers.tables.cells import Coded
from hpcperf.readers.tables.groups import Groups, Key
from hpcperf.readers.tables.names import as_meaning
from hpcperf.readers.tables.sentinels import suspects
from hpcperf.readers.tables.series import MOST_SERIES

SKIPPED = -1
#: Keys of the query language, which a label of the same name would shadow.
_QUERY_KEYS = {"job", "user", "run", "rack", "rank", "time", "phase", "node", "metric", "thread", "region", "path"}
_QUERY_KEYS |= {"iteration", "activity"}
_PORT = re.compile(r"(?:\w+://)?(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:/]+))(?::\d+)?(?:/.*)?")


class Reading(NamedTuple):
    """What a source says of a metric."""

    name: str
    unit: str = ""
    kind: Kind | None = None
    alias: str = ""


def without_port(address: str) -> str:
    match = _PORT.fullmatch(address)
    return match["bracketed"] or match["plain"] if match else address


class Channels:
    def __init__(self, part: Part, prefix: str, tie_breakers: Sequence[str] = ()) -> None:
        """`prefix` renames labels that would shadow a key. The `tie_breakers` stay only where series need them."""
        self._part, self._prefix, self._tie_breakers = part, prefix, tie_breakers
        self._meanings: dict[Reading, Meaning | None] = {}
        self._roles: dict[str, str] = {}
        self._tracks: dict[tuple[object, ...], int] = {}
        self._masks: dict[float, list[int]] = defaultdict(list)

    def role_of(self, label: str) -> str:
        """`node`, `skip` or `label` if a rule says so of this very name."""
        if label not in self._roles:
            self._part.names_seen.add(label)
            named = [rule for rule in self._part.options.rules() if rule.names_exactly(label)]
            rules = [rule for rule in named if rule.name.lower() in ("node", "skip", "label")]
            self._part.rules_used.update(rule.text for rule in rules)
            self._roles[label] = rules[-1].name.lower() if rules else ""
        return self._roles[label]

    def node_label(self, labels: Mapping[str, str], usual: Sequence[str]) -> str:
        """The label that names the node: the user's choice, or the first of the usual ones. Empty if none does."""
        present = [key for key, value in labels.items() if value]
        chosen = [key for key in present if self.role_of(key) == "node"]
        chosen += [key for name in usual for key in present if key.lower() == name and not self.role_of(key)]
        return chosen[0] if chosen else ""

    def _meaning(self, reading: Reading) -> Meaning | None:
        if reading not in self._meanings:
            name, unit, kind, alias = reading
            by_alias = alias and any(rule.names_exactly(alias) for rule in self._part.options.rules())
            meaning = self._part.meaning(alias if by_alias else name, unit, kind)
            if meaning and alias and not meaning.metric.aliases:
                meaning = Meaning(structs.replace(meaning.metric, aliases=(alias,)), meaning.labels)
            self._meanings[reading] = meaning
        return self._meanings[reading]

    def track(self, reading: Reading, node: str = "", labels: Mapping[str, str] | None = None) -> int:
        """The series of a metric at a place, or SKIPPED."""
        if not (meaning := self._meaning(reading)):
            return SKIPPED
        own = {
            f"{self._prefix}_{key.lower()}" if key.lower() in _QUERY_KEYS else key.lower(): value
            for key, value in (labels or {}).items()
            if value and self.role_of(key) != "skip"
        }
        kept = own | meaning.labels | ({"sensor": own["sensor"]} if "sensor" in own else {})
        node, mask = kept.pop("node", node), kept.pop("missing", None)
        identity = meaning.metric, node, *sorted(kept.items())
        if identity not in self._tracks:
            if len(self._tracks) >= MOST_SERIES:
                cause = f"it has more than the limit of {MOST_SERIES:,} series."
                raise self._part.source.error(f"{cause} Leave out metrics or labels with --column 'NAME=skip'.")
            self._tracks[identity] = self._part.add_series(Meaning(meaning.metric, kept), node)
            if mask is not None:
                self._masks[_mask_number(reading.name, mask)].append(self._tracks[identity])
        return self._tracks[identity]

    def add(self, tracks: Array | int, times: Array, values: Array) -> None:
        """Add the readings that have a series and a time."""
        tracks = np.broadcast_to(tracks, len(times))
        if not (kept := (tracks != SKIPPED) & (times != MISSING)).all():
            tracks, times, values = tracks[kept], times[kept], values[kept]
        for number, masking in self._masks.items():
            masked = (values == number) & np.isin(tracks, masking)
            values = np.where(masked, np.nan, values)
            self._part.note("repaired", "Readings that --column names as missing were read so", masked.sum())
        self._flag_sentinels(tracks, values)
        self._part.add("series", tracks, {"time": times, "value": values})

    def _flag_sentinels(self, tracks: Array, values: Array) -> None:
        # Every sentinel passes for one among temperatures, which leaves few rows to judge by their own quantity.
        rows = suspects(values, "temperature")
        for track in np.unique(tracks[rows]).tolist():
            metric, own = self._part.series[track].metric, values[rows[tracks[rows] == track]]
            if len(found := suspects(own, metric.quantity)):
                number = f"{own[found[0]]}".removesuffix(".0")
                flag = f"--column '{(*metric.aliases, metric.name)[0]}={as_meaning(metric.name)}@missing:{number}'"
                text = f"Readings of {metric.name!r} look like a logger's mark for no reading, and were kept"
                self._part.note("assumed", text, len(found), f"{flag} masks them", metric.name)

    def finish(self) -> None:
        for label in self._tie_breakers:
            alike = defaultdict(list)
            for series in self._part.series:
                others = (pair for pair in sorted(series.labels.items()) if pair[0] != label)
                alike[series.metric.name, series.node, *others].append(series)
            for group in alike.values():
                if len({series.labels.get(label) for series in group}) == 1:
                    for series in group:
                        series.labels.pop(label, None)


def _mask_number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise HpcperfError(f"--column for {name!r}: @missing takes a number, as in @missing:-999.") from None


class TrackIndex:
    """Gives each row its series from the texts of some columns, asking `track_of` once for each combination."""

    def __init__(self, track_of: Callable[[Key], int | list[int]]) -> None:
        self._track_of = track_of
        self._groups = Groups()
        self._tracks: list[int | list[int]] = []
        self._table = np.empty(0, np.int32)

    def of(self, columns: list[Coded], rows: int) -> Array:
        """One series a row; or a row of them, if `track_of` gives lists."""
        groups = self._groups.identify(columns, rows)
        if new := self._groups.keys[len(self._tracks) :]:
            self._tracks += map(self._track_of, new)
            self._table = np.array(self._tracks, np.int32)
        return np.asarray(self._table[groups])
