"""The other ends of a thread's non-blocking operations: where a receive was posted, and a send completed."""

from dataclasses import dataclass, field

import numpy as np

from hpcperf.model.shapes import MISSING, Array, Columns, concatenate, take


@dataclass
class RequestCalls:
    #: When it entered a call that posts a receive.
    posts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    #: The `enter`, `leave` and `context` of its calls that complete requests; empty if the run starts no sends.
    completions: Columns = field(default_factory=dict)

    @classmethod
    def of(cls, posts: list[Array], completions: list[Columns]) -> "RequestCalls":
        return cls(np.concatenate([np.empty(0, np.int64), *posts]), concatenate(completions) if completions else {})

    def posted(self, receives: Columns) -> Array:
        """When each was posted. Where its `pending` time is not known, it is by the last such call before its own."""
        is_known = receives["pending"] != MISSING
        before = np.where(is_known, receives["time"] + receives["pending"], receives["enter"] - 1)
        outside_calls = np.where(is_known, before, receives["enter"])
        if not len(self.posts):
            return outside_calls
        latest = np.searchsorted(self.posts, before, "right") - 1
        return np.where(latest >= 0, self.posts[latest], outside_calls)

    def completed(self, sends: Columns) -> tuple[Array, Columns]:
        """Which of the sends have a known call that completes them, and those calls.

        On a thread that posts no receives, the next such call after a send has nothing else to wait for.
        """
        calls, is_known = self.completions, sends["pending"] != MISSING
        if not calls or not len(calls["enter"]):
            return np.zeros(len(is_known), bool), {}
        done = np.where(is_known, sends["time"] + sends["pending"], sends["time"] + 1)
        row = np.searchsorted(calls["leave"], done)
        is_found = row < len(calls["leave"])
        row[~is_found] = 0
        is_found &= np.where(is_known, calls["enter"][row] <= done, not len(self.posts))
        return is_found, take(calls, row[is_found])
