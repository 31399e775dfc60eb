"""A location's states, summed into the columns of a picture. Bin i begins at `start + i * step`."""

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import Array


@compiled
def add_times(time: Array, end: int, context: Array, codes: Array, start: int, step: int, out: Array) -> None:
    """Add each state's nanoseconds to `out[code, bin]`. The last state ends at `end`; a negative code is left out."""
    stop = start + out.shape[1] * step
    at = max(time[0] - start, 0) // step if len(time) else 0
    edge = start + (at + 1) * step
    for row in range(len(time)):
        low, high = max(time[row], start), min(time[row + 1] if row + 1 < len(time) else end, stop)
        code = codes[context[row]]
        while low < high:
            if low >= edge:
                at, edge = at + 1, edge + step
                continue
            if code >= 0:
                out[code, at] += min(high, edge) - low
            low = min(high, edge)


@compiled
def add_gains(time: Array, end: int, gains: Array, shortest: int, start: int, step: int, out: Array) -> None:
    """Spread what a counter gained in each state evenly over it. NaN is unknown.

    The rows of `out` are the gain, the nanoseconds covered, and the highest gain per nanosecond of any state. For that
    a state counts as at least `shortest` long, or a few counts in an instant would dwarf every real burst.
    """
    stop = start + out.shape[1] * step
    for row in range(len(time)):
        begin, finish = time[row], time[row + 1] if row + 1 < len(time) else end
        if gains[row] != gains[row] or begin >= stop or max(finish, begin + 1) <= start:
            continue
        peak = gains[row] / max(finish - begin, shortest)
        low, high = max(begin, start), min(finish, stop)
        for at in range((low - start) // step, (max(high - 1, low) - start) // step + 1):
            inside = min(high, start + (at + 1) * step) - max(low, start + at * step)
            out[0, at] += gains[row] * inside / (finish - begin) if finish > begin else gains[row]
            out[1, at] += inside
            out[2, at] = max(out[2, at], peak)
