"""One quick pass over a log, which counts its lines, samples them, and cuts it into pieces to read in parallel."""

import io
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcperf.kernels.log_lines import count_lines
from hpcperf.model.settings import setting
from hpcperf.model.shapes import MISSING, Array
from hpcperf.model.times import parse_zone
from hpcperf.readers.logs import fields
from hpcperf.readers.logs.entries import Piece, read_piece
from hpcperf.readers.logs.layouts import layout_of
from hpcperf.readers.logs.lines import Lines, blocks, bytes_of
from hpcperf.readers.logs.patterns import Pattern
from hpcperf.readers.logs.stamps import settle_spelling
from hpcperf.readers.options import Options
from hpcperf.readers.source import ReadTask, Source
from hpcperf.readers.tables.cells import Cells, are_placeholders, matches
from hpcperf.readers.tables.wall_clock import to_utc

_BATCHES_PER_PIECE = 8
#: Every line is sampled until this many have matched, and then this many bytes at each end of each batch.
_ENOUGH_MATCHES, _EDGE_BYTES = 2000, 2048
#: These are names even where they look like numbers.
_NAMES = ("time", "message", "node", "job", "task", "stage", "step", "user", "program", "level", "msgid")
_NUMBER = r"^\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*$"
_EXAMPLE = r"--pattern '(?P<time>\S+ \S+) (?P<node>\S+) (?P<message>.*)'"
_NODE_IN_NAME = re.compile(r"slurmd[-._](?!log\b)(\w[\w-]*)\.log|slurmd\.log[-._]([A-Za-z][\w-]*\d)")


class _Sample(NamedTuple):
    groups: dict[str, Cells]
    #: The batches that begin with an entry: its place in the sample, its byte and its line.
    cuts: list[tuple[int, int, int]]


def _layout(source: Source, options: Options) -> tuple[fields.Splitter, str]:
    """How to split the file's lines, and the node of those that name none."""
    node, head = options.node or "", source.head()
    if b"\n" not in head and head.count(b"\r") > 1:
        raise source.error("its lines end in carriage returns alone. Change them to newlines, as with tr '\\r' '\\n'.")
    if options.pattern is not None:
        return partial(fields.by_pattern, Pattern.parse(options.pattern)), node
    layout = layout_of(head)
    if layout is None:
        first = source.head().decode("utf-8-sig", "replace").strip().partition("\n")[0][:120]
        raise source.error(
            f"{first!r} is not a line of syslog, journald's JSON or a Slurm daemon. Describe its layout, as in "
            f"{_EXAMPLE}.",
            "line 1",
        )
    if layout != "slurm":
        return fields.journald if layout == "journald" else fields.syslog, node
    name = source.path.name if source.path else ""
    if not node and (named := _NODE_IN_NAME.search(name)):
        node = named[1] or named[2]
    return partial(fields.slurm, not node and "slurmd" not in name), node


def _edges(block: memoryview) -> bytes | memoryview:
    if len(block) <= 2 * _EDGE_BYTES:
        return block
    first, last = bytes(block[:_EDGE_BYTES]), bytes(block[-_EDGE_BYTES:])
    return first[: first.rfind(b"\n") + 1] + last[last.find(b"\n") + 1 :] if b"\n" in first else block


def _survey(source: Source, split: fields.Splitter) -> _Sample:
    batches: list[dict[str, Cells]] = []
    cuts, found, byte, line = [], 0, 0, 1
    with source.open() as stream:
        can_seek = isinstance(getattr(stream, "raw", None), io.FileIO)
        for block in blocks(source, stream):
            matched, groups = split(Lines.of(block if found < _ENOUGH_MATCHES else _edges(block)))
            if can_seek and matched[:1].any():
                cuts.append((found, byte, line))
            batches.append({name: cells.filter(matched).cast(pa.string()) for name, cells in groups.items()})
            found, byte = found + int(matched.sum()), byte + len(block)
            line += count_lines(bytes_of(block))[0]
    if not found:
        first = source.head().decode("utf-8-sig", "replace").strip().partition("\n")[0][:160]
        raise source.error(f"no line matches the pattern. Compare it with the first: {first!r}.", "line 1")
    names = dict.fromkeys(name for batch in batches for name in batch)
    return _Sample({n: pa.concat_arrays([batch[n] for batch in batches if n in batch]) for n in names}, cuts)


def _is_numeric(name: str, cells: Cells) -> bool:
    stated = cells.filter(~are_placeholders(cells))
    return name not in _NAMES and len(stated) > 0 and bool(matches(stated, _NUMBER).all())


def _is_unambiguous(times: Array, options: Options) -> Array:
    """Only the order of lines tells the two halves of autumn's repeated hour apart, so no piece may begin in it."""
    early, late = to_utc(times, parse_zone(options.zone))
    return np.asarray((times != MISSING) & (early == late))


def plan(source: Source, options: Options) -> list[ReadTask]:
    split, node = _layout(source, options)
    groups, cuts = _survey(source, split)
    spelling = settle_spelling(source, options, groups.get("time"))
    numeric = frozenset(name for name, cells in groups.items() if _is_numeric(name, cells))
    pieces = [Piece(split, spelling, numeric, node)]
    if "time" in groups:
        readings, calendars = spelling.read(source, groups["time"])
        if np.all(readings.times == MISSING):
            raise source.error(
                f"{groups['time'][0].as_py()[:60]!r} is not a time with a date. Put the whole stamp in the group "
                "`time`, or give its format, as in --column 'time=time[%y%m%d %H%M%S]'."
            )
        rows = np.array([row for row, _, _ in cuts], int)
        cuts = [cut for cut, fits in zip(cuts, _is_unambiguous(readings.times[rows], options), strict=True) if fits]
    for row, byte, line in cuts:
        if byte - pieces[-1].start >= _BATCHES_PER_PIECE * setting("batch-bytes"):
            own = spelling.at(calendars[row]) if "time" in groups else spelling
            pieces[-1:] = replace(pieces[-1], end=byte), Piece(split, own, numeric, node, byte, line)
    return [partial(read_piece, piece) for piece in pieces]
