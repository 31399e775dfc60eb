"""Loops that find wait states: filing a rank's message records, pairing them with their peers', and timing the waits.

A rank's records are kept twice: as CALL rows in the order of its calls, and as OFFER rows by channel, which its
peers read. A channel is a kind of record and a peer, or a communicator. Its offers lie in one or more segments.
"""

import numpy as np

from hpcperf.kernels.compiler import compiled
from hpcperf.kernels.groups import refine
from hpcperf.kernels.matching import pair_in_order
from hpcperf.model.messages import BARRIER, COLLECTIVE, N_TO_N, N_TO_ONE, ONE_TO_N, RECEIVE, SEND, UNUSABLE
from hpcperf.model.shapes import MISSING, Array

#: The call in which a record can wait. For a non-blocking send it is the one that completes it, where that is known.
CALL = np.dtype([("enter", np.int64), ("leave", np.int64), ("context", np.int32), ("thread", np.int32)])
#: `time` is when a send or a collective was entered, or a receive was posted. `call` is the rank's row of CALL.
OFFER = np.dtype([("time", np.int64), ("key", np.int32), ("call", np.int32)])
#: `cause` is the position, among the run's ranks, of the rank that was waited for.
WAIT = np.dtype(
    [("start", np.int64), ("end", np.int64), ("cause", np.int32), ("context", np.int32), ("thread", np.int32),
     ("kind", np.int16), ("flags", np.int16)]
)  # fmt: skip
LATE_SENDER, LATE_RECEIVER, LATE_BROADCAST, EARLY_REDUCE, WAIT_AT_NXN, WAIT_AT_BARRIER, STARTUP_WAIT = range(7)
#: Flags of a wait: it joins all the run's ranks; the program's design implies it.
JOINS_ALL, INHERENT = 1, 2

#: The key of a collective holds its flow, two flags, and its root plus one.
FLOW, IS_UNEVEN, HAS_DATA, ROOT_SHIFT = 7, 8, 16, 5
#: The columns of a table of channels. The two ranges are of segments; a collective has its first instance and their
#: number in place of the peer's range.
KIND, PEER, FIRST, STOP, PEER_FIRST, PEER_STOP, FLAGS = range(7)
#: The rows of a table of collectives' instances.
LATEST, LATEST_RANK, ROOT_ENTER, ROOT_RANK = range(4)
SMALL_BYTES = 1024
_GOLDEN = (5**0.5 - 1) / 2


@compiled
def add_states(time: Array, context: Array, call: Array, end: int, totals: Array) -> None:
    """Add a block of states to each context's nanoseconds and calls."""
    for row in range(len(time)):
        totals[context[row], 0] += (time[row + 1] if row + 1 < len(time) else end) - time[row]
        totals[context[row], 1] += call[row] != MISSING


@compiled
def classify(
    codes: tuple[Array, Array, Array], numbers: tuple[Array, Array, Array, Array, Array],
    meanings: tuple[Array, Array, Array], completes: Array, totals: Array,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Each record's kind, context, peer or communicator, and key. Counts each context's records, sends and small sends.

    `codes` are the kind, context and operation as stored, and `meanings` what those stand for.
    """
    peer, communicator, tag, sent, received = numbers
    size = len(peer)
    kind, context = np.empty(size, np.int32), np.empty(size, np.int32)
    other, key = np.empty(size, np.int64), np.empty(size, np.int32)
    for row in range(size):
        own, where = meanings[0][codes[0][row]], meanings[1][codes[1][row]]
        totals[where, 0] += 1
        if own == COLLECTIVE:
            root = 0 if peer[row] == MISSING else peer[row] + 1
            has_data = HAS_DATA if sent[row] != 0 or received[row] > 0 else 0
            other[row], key[row] = communicator[row], meanings[2][codes[2][row]] | has_data | root << ROOT_SHIFT
        else:
            other[row], key[row] = peer[row], tag[row] ^ (communicator[row] * 0x9E3779B1)
            if own == SEND:
                totals[where, 1] += 1
                totals[where, 2] += 0 <= sent[row] < SMALL_BYTES
        if other[row] == MISSING or (own == COLLECTIVE and completes[where]):
            own, other[row] = UNUSABLE, 0
        kind[row], context[row] = own, where
    return kind, context, other, key


@compiled
def file_records(
    channel: Array, next_row: Array, times: tuple[Array, Array, Array, Array], facts: tuple[Array, Array, Array],
    first_call: int,
) -> tuple[Array, Array]:  # fmt: skip
    """The CALL and OFFER rows of some records. One that is in no call gets a call of no length, which cannot wait."""
    time, enter, leave, offered = times
    context, thread, key = facts
    calls, offers = np.empty(len(time), CALL), np.empty(len(time), OFFER)
    for row in range(len(time)):
        is_in_call = enter[row] != MISSING
        call, offer = calls[row], offers[next_row[channel[row]]]
        next_row[channel[row]] += 1
        call["enter"], call["leave"] = (enter[row], leave[row]) if is_in_call else (time[row], time[row])
        call["context"], call["thread"] = context[row], thread[row]
        offer["time"], offer["key"], offer["call"] = (
            offered[row] if is_in_call else time[row],
            key[row],
            first_call + row,
        )
    return calls, offers


@compiled
def _rows_of(segments: Array, first: int, stop: int) -> Array:
    size = 0
    for segment in range(first, stop):
        size += segments[segment, 1]
    rows, filled = np.empty(size, np.int64), 0
    for segment in range(first, stop):
        for row in range(segments[segment, 1]):
            rows[filled + row] = segments[segment, 0] + row
        filled += segments[segment, 1]
    return rows


@compiled
def _in_order(rows: Array, keys: Array) -> Array:
    """The rows by their keys, which mostly are in order already."""
    for row in range(1, len(keys)):
        if keys[row] < keys[row - 1]:
            return rows[np.argsort(keys, kind="mergesort")]
    return rows


@compiled
def _as_posted(offers: Array, rows: Array) -> Array:
    """MPI matches receives in the order in which they were posted, and not that in which they are completed."""
    times = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        times[row] = offers[rows[row]]["time"]
    return _in_order(rows, times)


@compiled
def _paired(offers: Array, segments: Array, channel: Array) -> tuple[Array, Array]:
    """The offers of a channel that have a partner, and those partners: in order for each tag and communicator."""
    own = _rows_of(segments, channel[FIRST], channel[STOP])
    theirs = _rows_of(segments, channel[PEER_FIRST], channel[PEER_STOP])
    if channel[KIND] == RECEIVE:
        own = _as_posted(offers, own)
    else:
        theirs = _as_posted(offers, theirs)
    agreed = 0
    while agreed < min(len(own), len(theirs)) and offers[own[agreed]]["key"] == offers[theirs[agreed]]["key"]:
        agreed += 1
    if agreed == min(len(own), len(theirs)):
        return own[:agreed], theirs[:agreed]
    keys = np.empty(len(own) + len(theirs), np.int32)
    for row in range(len(keys)):
        keys[row] = offers[own[row] if row < len(own) else theirs[row - len(own)]]["key"]
    envelope, firsts = refine(np.zeros(len(keys), np.int32), keys)
    partner = pair_in_order(envelope[len(own) :], envelope[: len(own)], len(firsts))
    partners, count = np.empty(len(own), np.int64), 0
    for row in range(len(own)):
        if partner[row] >= 0:
            own[count], partners[count] = own[row], theirs[partner[row]]
            count += 1
    return own[:count], partners[:count]


@compiled
def sample_for_clocks(
    calls: Array, offers: Array, segments: Array, channels: Array, periods: int, wanted: int
) -> Array:
    """Rows of (channel, number, key, earlier time, later time, start of the later call) that bound one rank's clock.

    They are the quickest message from each peer in each period, and about `wanted` collectives of each communicator
    that all ranks leave at once, and as many others. Every rank picks the same collectives.
    """
    rows, count = np.empty((len(channels) * periods + 64, 6), np.int64), 0
    for index in range(len(channels)):
        channel = channels[index]
        if channel[KIND] == RECEIVE:
            own, theirs = _paired(offers, segments, channel)
            quickest, gaps = np.full(periods, -1), np.zeros(periods, np.int64)
            scale = periods / len(calls)
            for pair in range(len(own)):
                call = offers[own[pair]]["call"]
                period, gap = int(call * scale), calls[call]["leave"] - offers[theirs[pair]]["time"]
                if quickest[period] < 0 or gap < gaps[period]:
                    quickest[period], gaps[period] = pair, gap
            picked = quickest[quickest >= 0]
        elif channel[KIND] == COLLECTIVE:
            own = theirs = _rows_of(segments, channel[FIRST], channel[STOP])[: channel[PEER_STOP]]
            picked = _spread_picks(offers, own, wanted)
        else:
            continue
        if count + len(picked) > len(rows):
            rows = np.concatenate((rows, np.empty((len(rows) + len(picked), 6), np.int64)))
        for number in picked:
            offer = offers[own[number]]
            rows[count, 0], rows[count, 1], rows[count, 2] = index, number, offer["key"]
            rows[count, 3], rows[count, 4] = offers[theirs[number]]["time"], calls[offer["call"]]["leave"]
            rows[count, 5] = calls[offer["call"]]["enter"]
            count += 1
    return rows[:count]


@compiled
def _spread_picks(offers: Array, rows: Array, wanted: int) -> Array:
    """Every nth collective could be of one kind in a loop; multiples of the golden ratio have no period."""
    sort = np.empty(len(rows), np.int8)
    totals, turns = np.zeros(2), np.zeros(2)
    for number in range(len(rows)):
        sort[number] = offers[rows[number]]["key"] & (FLOW | IS_UNEVEN) <= N_TO_N
        totals[sort[number]] += 1
    picked, count = np.empty(len(rows), np.int64), 0
    for number in range(len(rows)):
        turn = turns[sort[number]]
        if turn * totals[sort[number]] < wanted:
            picked[count] = number
            count += 1
        turns[sort[number]] = turn + _GOLDEN - (turn + _GOLDEN >= 1)
    return picked[:count]


@compiled
def _aligned(time: int, origin: int, ahead: int, drift: float) -> int:
    return time - ahead - int(drift * (time - origin))


@compiled
def add_collectives(
    offers: Array, segments: Array, channels: Array, rank: int, number: int, clocks: tuple[Array, Array, Array],
    instances: Array,
) -> None:  # fmt: skip
    """Enter one rank's parts in the table of instances. `rank` is its position, and `number` the rank itself."""
    origin, ahead, drift = clocks[0][rank], clocks[1][rank], clocks[2][rank]
    for index in range(len(channels)):
        channel = channels[index]
        if channel[KIND] != COLLECTIVE:
            continue
        rows = _rows_of(segments, channel[FIRST], channel[STOP])
        for part in range(channel[PEER_STOP]):
            offer, instance = offers[rows[part]], channel[PEER_FIRST] + part
            enter = _aligned(offer["time"], origin, ahead, drift)
            if enter > instances[LATEST, instance]:
                instances[LATEST, instance], instances[LATEST_RANK, instance] = enter, rank
            if offer["key"] >> ROOT_SHIFT == number + 1:
                instances[ROOT_ENTER, instance], instances[ROOT_RANK, instance] = enter, rank


@compiled
def _awaited(
    calls: Array, offers: Array, segments: Array, channels: Array, rank: int, clocks: tuple[Array, Array, Array],
    instances: Array,
) -> tuple[Array, Array, Array, int]:  # fmt: skip
    """For each record: until when it needed another rank, which one, and the kind of wait with its flags above it.

    Last comes the number of receives that were matched.
    """
    origins, aheads, drifts = clocks
    until, cause, kind = np.full(len(calls), MISSING), np.empty(len(calls), np.int32), np.empty(len(calls), np.int32)
    matched = 0
    for index in range(len(channels)):
        channel = channels[index]
        if channel[KIND] != COLLECTIVE:
            own, theirs = _paired(offers, segments, channel)
            peer, is_send = channel[PEER], channel[KIND] == SEND
            origin, ahead, drift = origins[peer], aheads[peer], drifts[peer]
            matched += 0 if is_send else len(own)
            for pair in range(len(own)):
                call = offers[own[pair]]["call"]
                until[call], cause[call] = _aligned(offers[theirs[pair]]["time"], origin, ahead, drift), peer
                kind[call] = LATE_RECEIVER if is_send else LATE_SENDER
            continue
        rows = _rows_of(segments, channel[FIRST], channel[STOP])
        for part in range(channel[PEER_STOP]):
            call, flow = offers[rows[part]]["call"], offers[rows[part]]["key"] & FLOW
            instance = channel[PEER_FIRST] + part
            if flow == ONE_TO_N:
                until[call], cause[call] = instances[ROOT_ENTER, instance], instances[ROOT_RANK, instance]
                kind[call] = LATE_BROADCAST
            elif flow <= N_TO_N or (flow == N_TO_ONE and instances[ROOT_RANK, instance] == rank):
                until[call], cause[call] = instances[LATEST, instance], instances[LATEST_RANK, instance]
                joint = WAIT_AT_BARRIER if flow == BARRIER else WAIT_AT_NXN
                kind[call] = EARLY_REDUCE if flow == N_TO_ONE else joint | channel[FLAGS] << 8
    return until, cause, kind, matched


@compiled
def find_waits(
    calls: Array, offers: Array, segments: Array, channels: Array, rank: int, clocks: tuple[Array, Array, Array],
    instances: Array, threads: int,
) -> tuple[Array, int]:  # fmt: skip
    """One rank's waits on the aligned clock, and how many of its receives were matched.

    A call has its longest wait for a sender or a collective, and then what is left of its longest for a receiver.
    """
    until, cause, kind, matched = _awaited(calls, offers, segments, channels, rank, clocks, instances)
    origin, ahead, drift = clocks[0][rank], clocks[1][rank], clocks[2][rank]
    rows, enters, found = np.empty(len(calls), np.int64), np.empty(len(calls), np.int64), 0
    for row in range(len(calls)):
        if until[row] > _aligned(calls[row]["enter"], origin, ahead, drift) and cause[row] != rank:
            rows[found], enters[found] = row, calls[row]["enter"]
            found += 1
    waits, count, latest, follows = np.empty(found, WAIT), 0, np.full((threads, 2), -1), np.full(found, -1)
    for row in _in_order(rows[:found], enters[:found]):
        call, is_send = calls[row], int(kind[row] == LATE_RECEIVER)
        enter, leave = _aligned(call["enter"], origin, ahead, drift), _aligned(call["leave"], origin, ahead, drift)
        if leave == enter or (is_send and until[row] >= leave):
            continue
        end, thread = min(until[row], leave), call["thread"]
        slot, other = latest[thread, is_send], latest[thread, 1 - is_send]
        if slot < 0 or waits[slot]["start"] != enter:
            slot = latest[thread, is_send] = count
            count += 1
            if other >= 0 and waits[other]["start"] == enter:
                follows[latest[thread, 1]] = latest[thread, 0]
        elif end < waits[slot]["end"] or (end == waits[slot]["end"] and kind[row] & 255 >= waits[slot]["kind"]):
            continue
        wait = waits[slot]
        wait["start"], wait["end"], wait["cause"] = enter, end, cause[row]
        wait["context"], wait["thread"] = call["context"], thread
        wait["kind"], wait["flags"] = kind[row] & 255, kind[row] >> 8
    return _without_overlaps(waits[:count], follows), matched


@compiled
def _without_overlaps(waits: Array, follows: Array) -> Array:
    """Begin each wait where the one that it `follows` ends, and drop it if nothing is left."""
    for row in range(len(waits)):
        if follows[row] >= 0:
            waits[row]["start"] = waits[follows[row]]["end"]
    count = 0
    for row in range(len(waits)):
        if waits[row]["start"] < waits[row]["end"]:
            waits[count] = waits[row]
            count += 1
    return waits[:count]


@compiled
def sum_waits(waits: Array, contexts: int) -> tuple[Array, Array]:
    """The first wait of each thread, context, kind and flags; and the nanoseconds and number of such waits."""
    keys = np.empty(len(waits), np.int64)
    for row in range(len(waits)):
        wait = waits[row]
        keys[row] = ((wait["thread"] * contexts + wait["context"]) * 8 + wait["kind"]) * 4 + wait["flags"]
    groups, first = refine(np.zeros(len(keys), np.int32), keys)
    totals = np.zeros((len(first), 2), np.int64)
    for row in range(len(waits)):
        totals[groups[row], 0] += waits[row]["end"] - waits[row]["start"]
        totals[groups[row], 1] += 1
    return first, totals


@compiled
def drop_shortest(waits: Array, allowance: float) -> int:
    """Close up the waits, without the shortest, which together last at most `allowance`. Gives how many are left."""
    limit = max(allowance / max(len(waits), 1), 1.0)  # all waits of under this length are within the allowance
    while limit < allowance:
        total = 0
        for row in range(len(waits)):
            length = waits[row]["end"] - waits[row]["start"]
            total += length if length < 4 * limit else 0
        if total > allowance:
            break
        limit *= 4
    count = 0
    for row in range(len(waits)):
        if waits[row]["end"] - waits[row]["start"] >= limit:
            waits[count] = waits[row]
            count += 1
    return count
