"""The `.cali` stream. Its few node lines are parsed here; its many snapshot lines are scanned in compiled code."""

import codecs
import re
from collections.abc import Generator, Iterator

import numpy as np

from hpcperf.kernels import caliper_lines as scan
from hpcperf.kernels.stacks import MAX_DEPTH, NESTS_TOO_DEEP
from hpcperf.kernels.text import distinct_fields, parse_floats, parse_hexadecimal, parse_scaled
from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array, is_missing
from hpcperf.readers.caliper.records import Attribute, Records, Stack
from hpcperf.readers.source import Source

MAX_LINE_BYTES = 16 << 20
# Every stream starts with these nodes, unwritten: the types, and the attributes that describe attributes.
_NAME, _TYPE, _PROPERTIES = 8, 9, 10
_TYPES = {0: "usr", 1: "int", 2: "uint", 3: "string", 4: "addr", 5: "double", 6: "bool", 7: "type", 11: "ptr"}
_BUILT_IN = {_NAME: "cali.attribute.name", _TYPE: "cali.attribute.type", _PROPERTIES: "cali.attribute.prop"}
_HIDDEN, _NESTED, _GLOBAL, _AGGREGATABLE = 128, 256, 512, 2048  # from cali_types.h
_UNDEFINED_NODE = "it refers to a node that no earlier line defines. Are lines missing?"
_NO_VALUE = re.compile(rb"(-?(nan|inf)|\d+|-?[\d.]+e\+?\d+)?")  # what is left of these is too large to hold
_FIELD = re.compile(r"((?:[^\\,=]|\\.)*+)([,=]|\Z)", re.DOTALL)


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], text, flags=re.DOTALL) if "\\" in text else text


def _entries(line: str) -> dict[str, list[str]]:
    entries, current = {}, []
    for text, separator in _FIELD.findall(line):
        current.append(_unescape(text))
        if separator != "=":
            entries[current[0]], current = current[1:], []
    return entries


class CaliStream:
    def __init__(self, source: Source) -> None:
        self.attributes: dict[str, Attribute] = {}
        self.globals: dict[str, str] = {}
        self.is_complete = False
        self._source = source
        #: Attributes whose description is not yet whole: Caliper 1 can use an attribute before it defines it.
        self._undescribed: list[int] = []
        self._nodes: dict[int, tuple[int, str, int | None]] = {n: (_TYPE, name, None) for n, name in _TYPES.items()}
        self._nodes |= {node: (_NAME, name, None) for node, name in _BUILT_IN.items()}
        self._by_id = {node: Attribute(name) for node, name in _BUILT_IN.items()}
        self._heads: dict[bytes, tuple[Stack, bytes]] = {}
        self._layouts: dict[bytes, list[Attribute]] = {}
        self._lines_before = 0

    def _error(self, cause: str, line: int) -> HpcperfError:
        return self._source.error(cause, f"line {self._lines_before + line + 1:,}")

    def reopened(self) -> "CaliStream":
        return CaliStream(self._source)

    def batches(self) -> Iterator[Records]:
        rest = b""
        with self._source.open() as file:
            text = file.read(max(setting("batch-bytes"), 3)).removeprefix(codecs.BOM_UTF8)
            while text:
                if len(rest) > MAX_LINE_BYTES:
                    raise self._error(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB.", 0)
                rest = yield from self._scan(rest + text)
                text = file.read(max(setting("batch-bytes"), len(rest)))
        if rest.strip() and not rest.startswith(b"__rec=globals,"):
            raise self._error("the file is cut off in mid-line. Copy it again, or check that the run finished.", 0)
        yield from self._scan(rest + b"\n")
        self.is_complete = bool(self.globals) and not rest.strip()

    def _scan(self, text: bytes) -> Generator[Records, None, bytes]:
        """Yield the snapshots of the whole lines, and give back the rest."""
        data = np.frombuffer(text, np.uint8)
        done, is_full = 0, True
        lines, values = np.empty((5, len(text) // 32 + 1), np.int64), np.empty((3, len(text) // 8 + 1), np.int64)
        while is_full:
            count, done, is_full = scan.scan_lines(data, done, lines, values)
            is_snapshot = lines[scan.HEAD_STOP, :count] != scan.NO_SNAPSHOT
            for line in np.flatnonzero(~is_snapshot).tolist():
                self._define(text[lines[scan.START, line] : lines[scan.STOP, line]].decode("utf-8", "replace"), line)
            if is_snapshot.any():
                self._describe_attributes(count - 1)
                numbers = np.flatnonzero(is_snapshot)
                yield self._records(
                    data, lines[:, :count] if is_snapshot.all() else lines.take(numbers, 1), numbers, values
                )
            elif is_full and not count:
                values = np.empty((3, 2 * values.shape[1]), np.int64)
            self._lines_before += count
        return text[done:]

    def _define(self, text: str, line: int) -> None:
        if not text.strip():
            return
        entries = _entries(text.removesuffix("\r"))
        try:
            if entries["__rec"] == ["node"]:
                self._define_node(entries, line)
            elif entries["__rec"] == ["ctx"]:
                raise ValueError  # a snapshot that the scanner would not take
            elif entries["__rec"] == ["globals"]:
                self._describe_attributes(line)
                names = (self._by_id[int(attribute)].name for attribute in entries.get("attr", []))
                self.globals |= dict(pair for ref in entries.get("ref", []) for pair in self._chain(int(ref), line))
                self.globals |= dict(zip(names, entries.get("data", []), strict=True))
        except HpcperfError:
            raise
        except (KeyError, ValueError, IndexError):
            raise self._error(f"{text[:40]!r} is not a Caliper record.", line) from None

    def _define_node(self, entries: dict[str, list[str]], line: int) -> None:
        node, attribute = int(entries["id"][0]), int(entries["attr"][0])
        parent = int(entries["parent"][0]) if "parent" in entries else None
        if node <= _PROPERTIES:  # Caliper 1 writes these out
            return
        if parent is not None and parent not in self._nodes:
            raise self._error(_UNDEFINED_NODE, line)
        definition = attribute, "=".join(entries.get("data", [])), parent
        if node in _TYPES:  # and before the type `ptr` had this id, other nodes did
            self._nodes[node] = definition
        if self._nodes.setdefault(node, definition) != definition:
            raise self._error(f"node {node} is defined twice. Import joined files one by one.", line)
        if attribute == _NAME:
            self._undescribed.append(node)

    def _describe_attributes(self, line: int) -> None:
        waiting, self._undescribed = self._undescribed, []
        for node in waiting:
            try:
                self._define_attribute(node, line)
            except HpcperfError:
                raise
            except KeyError:
                self._undescribed.append(node)
            except ValueError:
                raise self._error(f"the properties of attribute {node}, up to here, are no number.", line) from None

    def _chain(self, node: int | None, line: int) -> Stack:
        pairs: list[tuple[str, str]] = []
        while node is not None:
            if len(pairs) == MAX_DEPTH:  # which also ends a circle of parents
                raise self._error(NESTS_TOO_DEEP, line)
            attribute, value, node = self._nodes[node]
            pairs.append((self._nodes[attribute][1], value))
        return tuple(reversed(pairs))

    def _define_attribute(self, node: int, line: int) -> None:
        described = dict(self._chain(node, line))
        name, properties = described[_BUILT_IN[_NAME]], int(described.get(_BUILT_IN[_PROPERTIES], 0))
        self._by_id[node] = self.attributes[name] = Attribute(
            name,
            described.get(_BUILT_IN[_TYPE], "string"),
            nested=bool(properties & _NESTED),
            is_global=bool(properties & _GLOBAL),
            hidden=bool(properties & _HIDDEN),
            aggregatable=bool(properties & _AGGREGATABLE) or described.get("class.aggregatable") == "true",
            is_iteration=described.get("class.iteration") == "true",
            unit=described.get("attribute.unit") or described.get("time.unit", ""),
            alias=described.get("attribute.alias", ""),
        )

    def _stack(self, refs: bytes, line: int) -> Stack:
        pairs: list[tuple[str, str]] = []
        try:
            for ref in filter(None, refs.split(b"=")):
                pairs += self._chain(int(ref), line)
                if len(pairs) > MAX_DEPTH:
                    raise self._error(NESTS_TOO_DEEP, line)
        except HpcperfError:
            raise
        except (KeyError, ValueError):
            raise self._error(_UNDEFINED_NODE, line) from None
        return tuple(pairs)

    def _layout(self, attributes: bytes, line: int) -> list[Attribute]:
        if attributes not in self._layouts:
            try:
                self._layouts[attributes] = [self._by_id[int(entry)] for entry in attributes.split(b"=") if entry]
            except (KeyError, ValueError):
                raise self._error("it names an attribute that no earlier line defines.", line) from None
        return self._layouts[attributes]

    def _head(self, head: bytes, line: int) -> tuple[Stack, bytes]:
        """What a snapshot says before its data: its stack, and the attributes of its values."""
        if head not in self._heads:
            entries = {key: entry for key, _, entry in (field.partition(b"=") for field in head.split(b","))}
            self._heads[head] = self._stack(entries.get(b"ref", b""), line), entries.get(b"attr", b"")
        return self._heads[head]

    def _records(self, data: Array, lines: Array, numbers: Array, values: Array) -> Records:
        codes, heads, first = distinct_fields(data, lines[scan.START], lines[scan.HEAD_STOP])
        stacks, listed = zip(
            *(self._head(head, numbers[row]) for head, row in zip(heads, first, strict=True)), strict=True
        )
        records = Records(codes, list(stacks))
        layouts = {layout: self._layout(layout, numbers[row]) for layout, row in zip(listed, first, strict=True)}
        uneven = np.array([len(layouts[layout]) for layout in listed]).take(codes) != lines[scan.VALUES]
        if uneven.any():
            raise self._error("its attributes and its values differ in number.", numbers[uneven.argmax()])
        for attribute in dict.fromkeys(attribute for attributes in layouts.values() for attribute in attributes):
            if attribute.hidden and not self._is_only_total(attribute.name):
                continue
            # A window of a time series holds its start and then the next one's. Caliper's own tools take the last.
            found = {layout: _last_index(attributes, attribute) for layout, attributes in layouts.items()}
            positions = np.array([found[layout] for layout in listed])
            if attribute.type in ("int", "uint") and not attribute.nested:
                column, is_plain = scan.plain_column(values[scan.WHOLE], lines[scan.FIRST_VALUE], codes, positions)
                if is_plain:
                    records.numbers[attribute.name] = column
                    continue
            rows = np.flatnonzero(positions[codes] >= 0)
            fields = lines[scan.FIRST_VALUE][rows] + positions[codes[rows]]
            starts, stops = values[scan.FIELD_START][fields], values[scan.FIELD_STOP][fields]
            _add_values(records, attribute, rows, data, starts, stops)
            if attribute.name in records.numbers:
                unread = np.flatnonzero(is_missing(records.numbers[attribute.name][rows]))
                _, texts, first = distinct_fields(data, starts[unread], stops[unread])
                for text, row in zip(texts, rows[unread[first]], strict=True):
                    if not _NO_VALUE.fullmatch(text):
                        raise self._error(f"{attribute.name} is {repr(text[:24])[1:]}, not a number.", numbers[row])
        return records

    def _is_only_total(self, name: str) -> bool:
        """Early Spot files have no total over ranks, but the hidden sum behind their mean is one."""
        return bool(re.fullmatch(r"avg\.sum#.*#time\.duration", name)) and name[len("avg.") :] not in self.attributes


def _last_index(attributes: list[Attribute], wanted: Attribute) -> int:
    return max((index for index, attribute in enumerate(attributes) if attribute == wanted), default=-1)


def _add_values(records: Records, attribute: Attribute, rows: Array, data: Array, starts: Array, stops: Array) -> None:
    if attribute.type in ("int", "uint", "addr", "double") and not attribute.nested:
        if attribute.type == "double":
            values = parse_floats(data, starts, stops)
        elif attribute.type == "addr":
            values = parse_hexadecimal(data, starts, stops)
        else:
            values = parse_scaled(data, starts, stops, 0)[0]
        records.numbers[attribute.name] = np.full(len(records), np.nan if attribute.type == "double" else MISSING)
        records.numbers[attribute.name][rows] = values
    else:
        codes, texts, _ = distinct_fields(data, starts, stops)
        everywhere = np.full(len(records), -1, np.int32)
        everywhere[rows] = codes
        records.extend(everywhere, [((attribute.name, _unescape(text.decode("utf-8", "replace"))),) for text in texts])
