"""Recognises how a program is designed, from who sends to whom."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from hpcperf.model.shapes import Array

MASTER_WORKER, HALO_EXCHANGE, PIPELINE, BULK_SYNCHRONOUS = PATTERNS = (
    "master_worker", "halo_exchange", "pipeline", "bulk_synchronous",
)  # fmt: skip
#: Anything that happens fewer times is no pattern.
_REPEATS = 3
#: A pattern has to hold this share of the messages, and of the ranks.
_OF_MESSAGES, _OF_RANKS = 0.9, 0.75
#: The neighbours of a cell in three dimensions.
_MOST_NEIGHBOURS = 26


@dataclass(frozen=True)
class Patterns:
    names: tuple[str, ...] = ()
    #: The master's position among the ranks.
    master: int | None = None


def recognise(ranks: int, sender: Array, receiver: Array, messages: Array, joint_collectives: int) -> Patterns:
    """`joint_collectives` is the number of barriers and N×N collectives of all ranks, or of a sample of them."""
    in_steps = (BULK_SYNCHRONOUS,) if joint_collectives >= _REPEATS and ranks > 1 else ()
    is_repeated = messages >= _REPEATS
    if ranks < 3 or not is_repeated.any():
        return Patterns(in_steps)
    if (master := _master(ranks, sender, receiver, messages)) is not None:
        return Patterns((MASTER_WORKER, *in_steps), master)
    # A pair that carries a sliver of the usual traffic is no part of the design.
    is_regular = is_repeated & (messages >= np.median(messages[is_repeated]) / 10)
    edges = sender[is_regular].astype(np.int32), receiver[is_regular].astype(np.int32)
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(ranks, ranks))
    if messages[is_regular].sum() >= _OF_MESSAGES * messages.sum():
        if _is_pipeline(graph):
            return Patterns((PIPELINE, *in_steps))
        if _is_halo_exchange(graph):
            return Patterns((HALO_EXCHANGE, *in_steps))
    return Patterns(in_steps)


def _master(ranks: int, sender: Array, receiver: Array, messages: Array) -> int | None:
    """One rank is an end of nearly every message, and both sends to and hears from most of the others."""
    traffic = np.bincount(sender, messages, ranks) + np.bincount(receiver, messages, ranks)
    hub = int(np.argmax(traffic))
    served, heard = sender == hub, receiver == hub
    workers = np.intersect1d(receiver[served], sender[heard])
    # A rank that only collects results, or only hands out data, does not steer the others.
    is_dialogue = min(messages[served].sum(), messages[heard].sum()) >= traffic[hub] / 5
    is_middle_of_three = ranks == 3 and hub == 1  # that is how a line of three neighbours looks
    is_hub = traffic[hub] >= _OF_MESSAGES * messages.sum() and len(workers) >= max(_OF_RANKS * (ranks - 1), 2)
    return hub if is_hub and is_dialogue and not is_middle_of_three else None


def _is_pipeline(graph: sparse.csr_array) -> bool:
    """Data flows one way, through stages that pass on what they receive."""
    ranks = graph.shape[0]
    sends, receives = graph.sum(axis=1) > 0, graph.sum(axis=0) > 0
    has_no_circle = csgraph.connected_components(graph, connection="strong")[0] == ranks
    return bool(has_no_circle and np.any(sends & receives) and np.sum(sends | receives) >= _OF_RANKS * ranks)


def _is_halo_exchange(graph: sparse.csr_array) -> bool:
    """Each rank sends to a few neighbours and receives from as many, and data can get from any rank to any other."""
    ranks = graph.shape[0]
    sends, receives = graph.sum(axis=1), graph.sum(axis=0)
    largest_circle = np.bincount(csgraph.connected_components(graph, connection="strong")[1]).max()
    is_local = sends.max() <= _MOST_NEIGHBOURS and (sends.min() < ranks - 1 or ranks <= 4)
    return bool(is_local and largest_circle >= max(_OF_RANKS * ranks, 3) and np.mean(sends == receives) >= _OF_MESSAGES)
