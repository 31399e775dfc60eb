"""Links the work of a device to the host call that launched it."""

import numpy as np

from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.shapes import MISSING, Array, Columns
from hpcperf.readers.part import Part
from hpcperf.readers.timelines import Frames


def _keyed(links: Array, time: Array) -> Array:
    """Pairs that sort by link and then by time."""
    pairs = np.empty(len(links), [("link", np.int64), ("time", np.int64)])
    pairs["link"], pairs["time"] = links, time
    return pairs


class Launches:
    """Gives the device work of one rank the phase and iteration of the host call that launched it.

    Kineto's links name one launch each. Score-P's name a call site, which launches many times.
    """

    def __init__(self, part: Part, frames: Frames) -> None:
        self._part, self._frames = part, frames
        self._batches: list[Array] = [np.empty((4, 0), np.int64)]
        self._work = _keyed(np.empty(0), np.empty(0))

    def record(self, links: Array, time: Array, placed: Columns) -> None:
        if (linked := links != MISSING).any():
            columns = links, time, placed["context"], placed["iteration"]
            self._batches.append(np.array([column[linked] for column in columns]))

    def _sorted(self) -> Array:
        if len(self._batches) > 1:
            launches = np.concatenate(self._batches, axis=1)
            self._batches = [launches[:, np.lexsort((launches[1], launches[0]))]]
        return self._batches[0]

    def share_links(self) -> bool:
        links = self._sorted()[0]
        return bool(np.any(links[1:] == links[:-1]))

    def expect(self, links: Array, time: Array) -> None:
        """Take the starts of the linked work on all streams, so that a site's nth work can go to its nth launch."""
        self._work = np.sort(_keyed(links, time))

    def _choose(self, links: Array, time: Array, first: Array, count: Array) -> Array:
        """Among the launches that share a link: the one in turn if none is missing, or else the latest."""
        work = _keyed(links, time)
        latest = np.maximum(np.searchsorted(_keyed(*self._sorted()[:2]), work, "right") - 1, first)
        start, stop = (np.searchsorted(self._work["link"], links, side) for side in ("left", "right"))
        in_turn = stop - start == count
        text = "Device work whose link fits several launches was given to the latest before it"
        self._part.note("assumed", text, np.sum(~in_turn))
        return np.where(in_turn, first + np.searchsorted(self._work, work) - start, latest)

    def inherit(self, links: Array, time: Array, frame: Array, iteration: Array) -> tuple[Array, Array]:
        """The frames and iterations of a stream's enters, with what they take from their launches."""
        known, _, contexts, iterations = self._sorted()
        launch = np.searchsorted(known, links)
        count = np.searchsorted(known, links, "right") - launch
        if (shared := count > 1).any():
            launch[shared] = self._choose(links[shared], time[shared], launch[shared], count[shared])
        linked = np.flatnonzero(count)
        frame, iteration, launch = frame.astype(np.int64), iteration.copy(), launch[linked]
        iteration[linked] = np.where(iteration[linked] == MISSING, iterations[launch], iteration[linked])
        pairs, inverse = np.unique(contexts[launch] << 32 | frame[linked], return_inverse=True)
        frame[linked] = np.array([self._under_phase(*divmod(p, 1 << 32)) for p in pairs.tolist()], np.int64)[inverse]
        return frame, iteration

    def _under_phase(self, launch_context: int, frame: int) -> int:
        tree = self._part.tree
        phase = tree.innermost(launch_context, lambda outer: outer.phase)
        if phase == ROOT:
            return frame
        inherited = Frame("phase", tree.frames[phase].value, region=False, phase=True)
        return self._frames.add(inherited, *self._frames.chains[frame])
