"""The `args` of trace events: iterations, links to launches, counters and other numbers."""

import re
from collections.abc import Iterator

import numpy as np

from hpcperf.kernels import json_events as scan
from hpcperf.kernels.text import parse_floats, parse_scaled
from hpcperf.model.shapes import MISSING, Array
from hpcperf.readers.trace_events.stream import Batch

ITERATION_KEYS = ("iteration", "iter", "step", "timestep", "step_num")
LINK_KEYS = ("correlation", "correlation_id", "corr_id")
#: Numbers that identify something, and measure nothing.
_IDENTIFIER = re.compile(
    r"(.*[ _.-])?(id|idx|number|addr|address|pid|tid|rank|cbid)|device|context|stream|queued|.*(begin|end|start)_?ns",
    re.IGNORECASE,
)


class Arguments:
    """The scalar members of a batch's `args`, by key."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        codes, self._keys = batch.texts(batch.args[:, scan.KEY_START], batch.args[:, scan.KEY_STOP])
        self._order = np.argsort(codes.astype(np.uint16) if len(self._keys) < 2**16 else codes, kind="stable")
        self._edges = np.r_[0, np.cumsum(np.bincount(codes, minlength=len(self._keys)))]

    def _rows(self, code: int) -> Array:
        return self._batch.args[self._order[self._edges[code] : self._edges[code + 1]]]

    def integers(self, keys: tuple[str, ...]) -> Array:
        """For each event, the whole number under the first of `keys` that it has."""
        values = np.full(len(self._batch), MISSING)
        found = [(keys.index(key.lower()), code) for code, key in enumerate(self._keys) if key.lower() in keys]
        for _, code in sorted(found, reverse=True):
            rows = self._rows(code)
            whole, fraction = parse_scaled(self._batch.data, *_spans(rows), 0)
            valid = (whole != MISSING) & (fraction == 0)
            values[rows[valid, scan.ARG_EVENT]] = whole[valid]
        return values

    def texts(self, keys: tuple[str, ...], wanted: Array) -> Iterator[tuple[int, str]]:
        for code in (code for code, key in enumerate(self._keys) if key in keys):
            rows = self._rows(code)
            rows = rows[wanted[rows[:, scan.ARG_EVENT]]]
            codes, texts = self._batch.texts(*_spans(rows))
            yield from zip(rows[:, scan.ARG_EVENT].tolist(), (texts[code] for code in codes), strict=True)

    def has(self, key: str) -> Array:
        found = np.zeros(len(self._batch), bool)
        if key in self._keys:
            found[self._rows(self._keys.index(key))[:, scan.ARG_EVENT]] = True
        return found

    def counters(self, wanted: Array) -> Iterator[tuple[str, Array, Array]]:
        """Each key with its events and values, in quotes or not."""
        for code, key in enumerate(self._keys if wanted.any() else []):
            rows = self._rows(code)
            rows = rows[wanted[rows[:, scan.ARG_EVENT]]]
            values = parse_floats(self._batch.data, *_spans(rows))
            if not np.isnan(values).all():
                yield key, rows[:, scan.ARG_EVENT], values

    def measurements(self, wanted: Array) -> Iterator[tuple[str, Array]]:
        """Each key that holds measured numbers, with a value for every event; integers if all are whole."""
        for code, key in enumerate(self._keys):
            if _IDENTIFIER.fullmatch(key) or key.lower() in ITERATION_KEYS + LINK_KEYS:
                continue
            rows = self._rows(code)
            rows = rows[wanted[rows[:, scan.ARG_EVENT]]]
            numbers = parse_floats(self._batch.data, *_spans(rows))
            rows, numbers = rows[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
            if len(rows):
                whole, fraction = parse_scaled(self._batch.data, *_spans(rows), 0)
                exact = not fraction.any() and np.all(whole != MISSING)
                values = np.full(len(wanted), MISSING if exact else np.nan)
                values[rows[:, scan.ARG_EVENT]] = whole if exact else numbers
                yield key, values


def _spans(rows: Array) -> tuple[Array, Array]:
    return rows[:, scan.VALUE_START].copy(), rows[:, scan.VALUE_STOP].copy()
