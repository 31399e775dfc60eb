"""Loops for matching messages: the call around each record, and pairing in order within channels."""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import MISSING, Array


@compiled
def enclosing_calls(
    time: Array, context: Array, is_send: bool, states: tuple[Array, Array, Array], contexts: int,
    enter: Array, leave: Array,
) -> Array:  # fmt: skip
    """Fill in the call of its own context that holds each record, and say for which no later state can change that.

    `states` are one block's ends, contexts and call lengths. Where one call ends as the next begins, a send at that
    very time is of the later call, and anything else of the earlier.
    """
    ends, state_contexts, lengths = states
    settled = np.zeros(len(time), np.bool_)
    next_call, ending_now = np.full(contexts, -1), np.full(contexts, -1)
    row = len(ends) - 1
    for record in range(len(time) - 1, -1, -1):
        now, own = time[record], context[record]
        while row >= 0 and ends[row] > now:
            if lengths[row] != MISSING:
                next_call[state_contexts[row]] = row
            row -= 1
        if record == len(time) - 1 or now != time[record + 1]:
            tied = row
            while tied >= 0 and ends[tied] == now:
                if lengths[tied] != MISSING:
                    ending_now[state_contexts[tied]] = tied
                tied -= 1
        earlier, later = ending_now[own], next_call[own]
        found = earlier if earlier >= 0 and ends[earlier] == now else -1
        if later >= 0 and ends[later] - lengths[later] <= now and (found < 0 or is_send):
            found = later
        if found >= 0:
            enter[record], leave[record] = ends[found] - lengths[found], ends[found]
        settled[record] = later >= 0 or (found >= 0 and not is_send)
    return settled


@compiled
def pair_in_order(send_channels: Array, receive_channels: Array, channels: int) -> Array:
    """For the nth receive of each channel, the row of its nth send; -1 if there is none."""
    head, following = np.full(channels, -1), np.empty(len(send_channels), np.int64)
    for send in range(len(send_channels) - 1, -1, -1):
        following[send], head[send_channels[send]] = head[send_channels[send]], send
    sends = np.empty(len(receive_channels), np.int64)
    for receive, channel in enumerate(receive_channels):
        sends[receive] = head[channel]
        if head[channel] >= 0:
            head[channel] = following[head[channel]]
    return sends


@compiled
def numbered_from(groups: Array, firsts: Array) -> Array:
    """Number the rows of each group in order, starting at the group's entry in `firsts`."""
    counters, numbers = firsts.copy(), np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        numbers[row] = counters[group]
        counters[group] += 1
    return numbers


@compiled
def keep_largest(slots: Array, values: Array, owners: Array, largest: Array, largest_owner: Array) -> None:
    """Raise each slot's largest value. Of equal values the lowest owner is kept, so the order does not matter."""
    for row, slot in enumerate(slots):
        if values[row] > largest[slot] or (values[row] == largest[slot] and owners[row] < largest_owner[slot]):
            largest[slot], largest_owner[slot] = values[row], owners[row]
