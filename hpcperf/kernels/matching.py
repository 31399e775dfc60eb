"""Loops for matching messages: the call around each record, and pairing in order within channels."""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.model.shapes import MISSING, Array


@compiled
def enclosing_calls(
    records: tuple[Array, Array, Array], states: tuple[Array, Array, Array, int], run_contexts: Array, contexts: int,
    enter: Array, leave: Array, is_settled: Array,
) -> None:  # fmt: skip
    """Fill in the call of its own context that holds each record, and mark those for which no later state matters.

    `records` are times, contexts and whether each is a send. `states` are one block's times, contexts (which
    `run_contexts` maps to the records'), call lengths and end. Where one call ends as the next begins, a send at that
    very time is of the later call, and anything else of the earlier.
    """
    time, context, is_send = records
    starts, state_contexts, lengths, block_end = states
    next_call, ending_now = np.full(contexts, -1), np.full(contexts, -1)
    last = row = len(starts) - 1
    end = block_end
    for record in range(len(time) - 1, -1, -1):
        now, own = time[record], context[record]
        while row >= 0 and end > now:
            if lengths[row] != MISSING:
                next_call[run_contexts[state_contexts[row]]] = row
            end = starts[row]
            row -= 1
        if end == now and (record == len(time) - 1 or now != time[record + 1]):
            for tied in range(row, -1, -1):
                if lengths[tied] != MISSING:
                    ending_now[run_contexts[state_contexts[tied]]] = tied
                if starts[tied] != now:
                    break
        if is_settled[record]:
            continue
        earlier, later, is_found = ending_now[own], next_call[own], False
        if earlier >= 0 and (block_end if earlier == last else starts[earlier + 1]) == now:
            enter[record], leave[record], is_found = now - lengths[earlier], now, True
        if later >= 0 and (is_send[record] or not is_found):
            later_end = block_end if later == last else starts[later + 1]
            if later_end - lengths[later] <= now:
                enter[record], leave[record] = later_end - lengths[later], later_end
        # A send at the very end of a call may still turn out to be of the next, but only if that begins at once.
        is_settled[record] = later >= 0 or (is_found and (now < block_end or not is_send[record]))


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
