"""Caliper's json-split: rows of values, then the columns and the tree of nodes that the rows refer to.

The rows come first and mean nothing without what follows, so the file is gone through twice.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from hpcperf.kernels.json_events import NEEDS_MORE, next_member, skip_value, whole_elements
from hpcperf.kernels.stacks import MAX_DEPTH, NESTS_TOO_DEEP
from hpcperf.model.errors import HpcperfError
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING
from hpcperf.readers.caliper.records import REGION_ATTRIBUTES, Attribute, Records, Stack
from hpcperf.readers.json_stream import LONGEST_VALUE, TOO_DEEP
from hpcperf.readers.source import Source


class JsonSplit:
    def __init__(self, source: Source) -> None:
        self._source, self.is_complete = source, True
        members: dict[str, Any] = {}
        with source.open() as file:
            for _ in self._rows(file, members):
                pass
        try:
            self._columns = [str(name) for name in members["columns"]]
            described = dict(zip(self._columns, members["column_metadata"], strict=True))
            self._is_value = {name: bool(entry["is_value"]) for name, entry in described.items()}
            self._nodes = [(str(node["label"]), node.get("parent")) for node in members["nodes"]]
        except (KeyError, TypeError, ValueError, AttributeError):
            cause = 'Caliper\'s json-split needs "columns", "column_metadata" and "nodes", and this JSON lacks them.'
            raise source.error(cause, "top level") from None
        self.globals = {key: str(value) for key, value in members.items() if isinstance(value, str | int | float)}
        self.attributes = {name: self._attribute(name, entry) for name, entry in described.items()}
        # The columns of the attributes that make up the path are not written, only their events are.
        for name in (re.sub(r"^event\.\w+#|^path$", "", name) or "region" for name in self._columns):
            is_loop_count = name.startswith("iteration")
            self.attributes.setdefault(name, Attribute(name, nested=not is_loop_count, is_iteration=is_loop_count))

    def reopened(self) -> "JsonSplit":
        return self

    def _attribute(self, name: str, entry: dict[str, Any]) -> Attribute:
        return Attribute(
            name,
            "number" if self._is_value[name] else "string",
            nested=not self._is_value[name] and name in ("path", "phase", *REGION_ATTRIBUTES) and self._is_path(name),
            is_global=name in self.globals and name != "mpi.rank" and not self._is_value[name],
            aggregatable=str(entry.get("class.aggregatable")).lower() == "true",
            unit=str(entry.get("attribute.unit") or entry.get("time.unit") or ""),
            alias=str(entry.get("attribute.alias", "")),
        )

    def _is_path(self, name: str) -> bool:
        """A column that was selected beside `path` repeats a part of it."""
        return name in ("path", "region") or "path" not in self._columns

    def _rows(self, file: BinaryIO, members: dict[str, Any]) -> Iterator[tuple[int, bytes]]:
        """Yield runs of whole rows with their offsets, and put the other members of the object in `members`."""
        text, offset, in_rows = file.read(4096), 0, False
        at = text.find(b"{") + 1
        while True:
            data = np.frombuffer(text, np.uint8)
            if in_rows:
                stop, ended = whole_elements(data, at)
                yield offset + at, text[at:stop]
                at, in_rows = stop + ended, not ended
                if ended:
                    continue
            else:
                key, key_stop, value = next_member(data, at)
                if key == 0:
                    return
                if key < 0 and key != NEEDS_MORE:
                    raise self._source.error("this is not valid JSON.", f"byte {offset + value:,}")
                if key > 0 and text[key:key_stop] == b"data" and text[value] == ord("["):
                    at, in_rows = value + 1, True
                    continue
                if key > 0 and (stop := skip_value(data, value)) > 0:
                    members[text[key:key_stop].decode("utf-8", "replace")] = self._decode(
                        text[value:stop], offset + value
                    )
                    at = stop
                    continue
            if (held := len(text) - at) > LONGEST_VALUE:
                cause = f"one value is longer than the limit of {LONGEST_VALUE >> 20} MiB."
                raise self._source.error(cause, f"byte {offset + at:,}")
            if not (more := file.read(max(setting("batch-bytes") // 4, min(held, LONGEST_VALUE - held)))):
                cause = "the JSON is cut off. Copy the file again, or check that the run finished."
                raise self._source.error(cause, f"byte {offset + len(text):,}")
            text, offset, at = text[at:] + more, offset + at, 0

    def _decode(self, text: bytes, offset: int) -> Any:
        try:
            return json.loads(text.decode("utf-8", "replace"), strict=False)
        except json.JSONDecodeError as problem:
            raise self._source.error(
                f"this is not valid JSON: {problem.msg}.", f"byte {offset + problem.pos:,}"
            ) from None
        except (ValueError, RecursionError):
            raise self._source.error(TOO_DEEP, f"byte {offset:,}") from None

    def batches(self) -> Iterator[Records]:
        with self._source.open() as file:
            for offset, text in self._rows(file, {}):
                # C prints a ratio of nothing to nothing as nan, which JSON lacks.
                text = re.sub(rb"(?<=[\[, ])-?(?:nan|inf)(?= ?[,\]])", b"null", text.strip(b", \t\r\n"))
                if rows := self._decode(b"[" + text + b"]", offset):
                    yield self._records(rows, offset)

    def _records(self, rows: list[Any], offset: int) -> Records:
        records = Records(np.zeros(len(rows), np.int32), [()])
        try:
            for name, cells in zip(self._columns, zip(*rows, strict=True), strict=True):
                if name == "region" and "path" in self._columns:
                    continue
                column = pd.array(cells)
                if self._is_value[name] and column.dtype.kind in "iuf":
                    whole = column.dtype.kind == "i"
                    records.numbers[name] = column.to_numpy(
                        np.int64 if whole else float, na_value=MISSING if whole else np.nan
                    )
                else:
                    codes, values = column.factorize()
                    stacks = [((name, str(v)),) if self._is_value[name] else self._chain(name, int(v)) for v in values]
                    records.extend(codes, stacks)
        except HpcperfError:
            raise
        except (ValueError, TypeError, IndexError, OverflowError):
            cause = "a row does not fit the columns, or refers to a node that is not there."
            raise self._source.error(cause, f"the rows from byte {offset:,}") from None
        return records

    def _chain(self, column: str, node: int | None) -> Stack:
        pairs: list[tuple[str, str]] = []
        while node is not None:
            if node < 0 or len(pairs) > len(self._nodes):
                raise IndexError(node)
            if len(pairs) == MAX_DEPTH:
                raise self._source.error(NESTS_TOO_DEEP, "top level")
            label, node = self._nodes[node]
            pairs.append(("region" if column == "path" else column, label))
        return tuple(reversed(pairs))
