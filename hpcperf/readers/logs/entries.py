"""Reads a piece of a log: joins the lines of long entries, and stores the fields as columns."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.kernels.masking import mask_messages
from hpcperf.kernels.strings import buffers_of, digests, digests_of, from_buffers
from hpcperf.model.logs import DERIVED, DIGEST, MASKED, STANDARD
from hpcperf.model.metrics import Kind, Metric
from hpcperf.model.notes import Level
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.model.times import parse_zone
from hpcperf.readers.logs.fields import Splitter
from hpcperf.readers.logs.lines import Lines, blocks
from hpcperf.readers.logs.stamps import Spelling, Style
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, are_placeholders, matches, to_numpy, try_cast
from hpcperf.readers.tables.wall_clock import RepeatedHour, to_utc

#: Lines that would make an entry longer than this are not joined to it.
LONGEST_ENTRY = 256 << 10
_MOST_KNOWN = 20_000
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Piece:
    """A range of bytes that begins with an entry, and what the survey settled for the whole file."""

    split: Splitter
    spelling: Spelling
    numeric: frozenset[str]
    node: str
    start: int = 0
    line: int = 1
    end: int | None = None


def _continuations(lines: Lines, matched: Array) -> Array:
    """The unmatched lines after an entry go on with it if one of them is indented, or if it ends in `:` or `\\`."""
    others = ~matched & (lines.ends > lines.starts)
    if not others.any():
        return others
    entry, heads = np.cumsum(matched), np.flatnonzero(matched)
    is_indented = np.isin(lines.data[lines.starts[others]], list(b" \t"))
    goes_on = np.bincount(entry[others], is_indented, len(heads) + 1) > 0
    goes_on[1:] |= np.isin(lines.data[lines.ends[heads] - 1], list(b":\\"))
    ends = lines.ends[np.append(heads[1:], len(matched))[: len(heads)] - 1]
    goes_on[1:] &= ends - lines.starts[heads] <= LONGEST_ENTRY
    goes_on[0] = False
    return np.asarray(others & goes_on[entry])


def _joined(messages: Cells, lines: Lines, matched: Array, continues: Array) -> Cells:
    kept = matched | continues
    pieces = pc.if_else(matched, messages.cast(pa.large_string()), lines.cut()).filter(kept)
    offsets = np.append(np.flatnonzero(matched[kept]), len(pieces))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, pieces), pa.scalar("\n", pa.large_string()))


def _only(cells: Cells, rows: Array) -> Cells:
    return cells if rows.all() else cells.filter(rows)


class _Reader:
    def __init__(self, piece: Piece, part: Part) -> None:
        self._piece, self._part, self._spelling, self._line = piece, part, piece.spelling, piece.line
        self._repeated_hour = RepeatedHour(lambda: 1, of_events=True)
        self._saw_local, self._held = False, b""
        self._known: dict[str, tuple[pd.Index, Array]] = {}

    def read(self) -> None:
        piece, part = self._piece, self._part
        part.clock = self._spelling.clock
        with part.source.open() as stream:
            assert isinstance(stream, io.BufferedReader)
            stream.seek(piece.start)
            for block in blocks(part.source, stream, piece.end):
                self._add(Lines.of(block if not self._held else self._held + block), stream.peek(1))
        self._add(Lines.of(self._held), b"")
        if not piece.start and self._spelling.assumption:
            part.note("assumed", self._spelling.assumption)
        if not piece.start and self._saw_local and not part.options.tz:
            part.note("assumed", "Stamps without a zone were read as UTC; --tz names another zone")

    def _note(self, level: Level, text: str, lines: Lines, rows: Array) -> None:
        if len(rows):
            example = f"{self._part.source.name}, line {self._line + rows[0]}: {lines.text(rows[0])!r}"
            self._part.note(level, text, len(rows), example)

    def _add(self, lines: Lines, following: bytes) -> None:
        """Store a block's entries. The last is held back if it may go on in the bytes that follow."""
        self._held = b""
        if not len(lines.starts):
            return
        matched, groups = self._piece.split(lines)
        last = len(matched) - 1 - int(np.argmax(matched[::-1]))
        is_short = len(lines.data) - lines.starts[last] <= LONGEST_ENTRY + 2
        if following and matched[last] and is_short and not self._begins_entry(following):
            self._held = lines.data[lines.starts[last] :].tobytes()
            lines, matched = lines.take(slice(last)), matched[:last]
            groups = {name: cells[:last] for name, cells in groups.items()}
        continues = _continuations(lines, matched)
        unmatched = np.flatnonzero(~matched & ~continues & (lines.ends > lines.starts))
        self._note("dropped", "Lines that do not match the log's pattern were left out", lines, unmatched)
        text = "Lines that do not match the log's pattern but go on with an entry were joined to its message"
        self._note("repaired", text, lines, np.flatnonzero(continues))
        if matched.any():
            entries = {name: _only(cells, matched) for name, cells in groups.items()}
            if continues.any():
                entries["message"] = _joined(groups["message"], lines, matched, continues)
            self._store(lines, np.flatnonzero(matched), entries)
        self._line += len(matched)

    def _begins_entry(self, text: bytes) -> bool:
        return b"\n" in text and bool(self._piece.split(Lines.of(text[: text.index(b"\n") + 1])).matched[0])

    def _times(self, stamps: Cells | None, size: int) -> Array:
        if self._spelling.style == Style.ABSENT:
            return np.zeros(size, np.int64)
        (times, local), calendars = self._spelling.read(self._part.source, stamps)
        self._spelling = self._spelling.at(calendars[-1])
        local = local & (times != MISSING)
        self._saw_local |= bool(local.any())
        if self._part.options.tz and local.any():
            early, late = to_utc(times[local], parse_zone(self._part.options.tz))
            twice = np.flatnonzero(early != late)
            later = twice[self._repeated_hour.is_later(times[local][twice], np.zeros(len(twice), int))]
            early[later] = late[later]
            times[local] = early
            text = "Stamps in the hour that the clocks repeat in autumn were placed by their order in the file"
            self._part.note("assumed", text, len(twice))
        return times

    def _store(self, lines: Lines, rows: Array, groups: dict[str, Cells]) -> None:
        part = self._part
        part.rule_for("time")
        times = self._times(groups.pop("time", None), len(rows))
        timed = times != MISSING
        self._note("dropped", "Lines whose stamp is no time that the clock shows were left out", lines, rows[~timed])
        if not timed.any():
            return
        rows, times, groups = rows[timed], times[timed], {name: _only(cells, timed) for name, cells in groups.items()}
        messages = groups.pop("message")
        first = part.spool("logs", "message").add(messages)
        columns: Columns = {
            "time": times,
            "line": self._line + rows,
            "message": np.arange(first, first + len(rows), dtype=np.int32),
            DIGEST: digests(lines.data, lines.starts[rows], lines.ends[rows]) ^ times,
        }
        columns |= self._labels(MASKED, from_buffers(*mask_messages(*buffers_of(messages))))
        columns |= self._labels("node", groups.pop("node", pa.repeat("", len(rows))), self._piece.node)
        for name, cells in groups.items():
            columns |= self._further(name, cells, lines, rows)
        part.add("logs", 0, columns)

    def _labels(self, name: str, cells: Cells, otherwise: str = "") -> Columns:
        """Most texts were in earlier blocks, and are found by their digests without becoming Python's strings."""
        cells = cells.cast(pa.large_string()).fill_null("")
        known, ids = self._known.get(name) or (pd.Index([], np.int64), np.empty(0, np.int32))
        places = known.get_indexer(keys := digests_of(cells))
        if len(new := np.flatnonzero(places < 0)):
            new_keys, first, codes = np.unique(keys[new], return_index=True, return_inverse=True)
            texts = cells.take(new[first]).to_pylist()
            labels = [text if name == MASKED else text.strip() or otherwise or None for text in texts]
            (new_ids,) = self._part.label_column("logs", name, labels, np.arange(len(labels))).values()
            places[new] = len(known) + codes
            known, ids = known.append(pd.Index(new_keys)), np.append(ids, new_ids)
            self._known[name] = known[-_MOST_KNOWN:], ids[-_MOST_KNOWN:]
        return {self._part.key_column(name): ids[places]}

    def _further(self, group: str, cells: Cells, lines: Lines, rows: Array) -> Columns:
        """Another named group, after `--column`."""
        rule = self._part.rule_for(group)
        role = rule.name.lower() if rule else ""
        name = rule.name if rule and role != "label" else group
        if role == "skip":
            return {}
        if name == group and (name in DERIVED or self._part.key_column(name) != name):
            name = f"{group}_"
            if not self._piece.start and self._line == 1:
                self._part.note("assumed", f"The group {group} is the column {name}, since hpcperf uses that name")
        if name.lower() in (*STANDARD, *DERIVED):
            raise self._part.source.error(f"--column cannot make {group} the {name}. Name the group in --pattern.")
        if role == "label" or not (group in self._piece.numeric or (rule and rule.unit)):
            return self._labels(name, cells)
        column = self._part.value_column("logs", Metric(name, rule.unit if rule else "", Kind.INSTANT))
        if (integers := try_cast(cells, pa.int64())) is not None:
            return {column: to_numpy(integers.fill_null(MISSING))}
        texts = pc.utf8_trim_whitespace(cells)
        are_numbers = matches(texts, _NUMBER)
        text = f"Values of {name} that are no numbers are missing; --column '{group}=label' keeps them as text"
        self._note("dropped", text, lines, rows[~are_numbers & ~are_placeholders(texts)])
        numbers = pc.if_else(are_numbers, texts, None)
        integers = try_cast(numbers, pa.int64())
        return {column: to_numpy(numbers.cast(pa.float64()) if integers is None else integers.fill_null(MISSING))}


def read_piece(piece: Piece, part: Part) -> None:
    _Reader(piece, part).read()
