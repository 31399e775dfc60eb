"""One trace, gone through by its leaves: time by context, clocks, patterns and waits. See docs/diagnosis.md."""

from functools import partial

import numpy as np
import pandas as pd

from hpcperf.diagnosis.patterns import recognise
from hpcperf.diagnosis.replay.channels import Channels
from hpcperf.diagnosis.replay.clocks import Clocks, align_clocks, take_sample
from hpcperf.diagnosis.replay.exchange import Exchange
from hpcperf.diagnosis.replay.intervals import time_by_context
from hpcperf.diagnosis.replay.layout import Layout
from hpcperf.diagnosis.replay.survey import survey
from hpcperf.diagnosis.replay.waiting import WaitFinder, Waiting
from hpcperf.kernels.causes import critical_path
from hpcperf.kernels.waits import WAIT
from hpcperf.model.shapes import Array
from hpcperf.parallel import run_all
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run


class Replay:
    def __init__(self, catalog: Catalog, run: Run, layout: Layout, exchange: Exchange, has_start: bool) -> None:
        self.run, self.layout, self.exchange = run, layout, exchange
        self.survey = survey(run, layout, exchange)
        extents = np.ascontiguousarray(np.array(self.survey.extents, np.int64).T)
        ranks, first, began, last, records, most_bytes = extents
        self.channels = Channels(layout.ranks, np.concatenate([np.empty((0, 5), np.int64), *self.survey.segments]))
        self.clocks = Clocks.of(layout.ranks)
        #: Whether anything could be matched, so that waits are known.
        self.is_matched = bool(len(self.channels.table)) and len(run.timebases) == 1
        joint_collectives = 0
        if self.is_matched:
            sample = take_sample(layout, self.channels, records, most_bytes, exchange)
            self.clocks, joint_collectives = align_clocks(catalog, run.name, sample), sample.joint_collectives()
        self.patterns = recognise(len(ranks), *self.channels.messages(), joint_collectives)
        #: By rank, on the aligned clock.
        self.first, self.last = self.clocks.aligned(ranks, first), self.clocks.aligned(ranks, last)
        # Ranks that nothing ties together may each have a zero of their own.
        self.run_time = int(self.last.max() - self.first.min() if self.is_matched else (self.last - self.first).max())
        self.waiting = Waiting(kept=[0] * len(ranks))
        if self.is_matched:
            self.waiting = WaitFinder(
                layout, self.channels, exchange, self.clocks, self.patterns, records,
                self.clocks.aligned(ranks, began), len(run.tree), self.run_time, has_start,
            ).find()  # fmt: skip

    def critical_path(self) -> pd.DataFrame:
        """The nanoseconds of the longest chain of work that holds no wait: `span` by `slot` (a rank) and `context`."""
        last = int(np.argmax(self.last))
        kept = np.array(self.waiting.kept, np.int64)
        walk = partial(_walk, self.exchange, self.layout.bases, kept, self.first, last, int(self.last[last]))
        path = run_all("critical-path", [walk])[0]
        intervals = np.column_stack([path, path[:, 0], np.ones(len(path), np.int64)])
        return time_by_context(self.run, self.layout, self.clocks, intervals)


def _walk(exchange: Exchange, bases: Array, counts: Array, firsts: Array, rank: int, end: int) -> Array:
    return critical_path(exchange.rows(WAIT), bases, counts, firsts, rank, end)
