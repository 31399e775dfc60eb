"""Places ranks on nodes so that little of their messages crosses the network."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hpcperf.model.errors import HpcperfError
from hpcperf.model.extras import require
from hpcperf.model.result import Result
from hpcperf.model.shapes import MISSING, NONE, Array
from hpcperf.model.units import conversion, dimension_of
from hpcperf.query.answer import answer
from hpcperf.query.syntax import Call, Literal, Name, Output, Query, Test
from hpcperf.readers.options import Options
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.tuning.pareto import on_front
from hpcperf.tuning.search.variables import Ordering
from hpcperf.tuning.sweeps.reading import source_of
from hpcperf.tuning.sweeps.sheet import Sheet

MOST_RANKS = 4096
#: Every ordering that is tried is kept, so ranks times evaluations is held to this.
_MOST_CELLS = 1 << 24
#: Of one local search; and its most noise, in the bytes of a usual pair of ranks.
_SWAPS, _NOISE = 600, 0.8


class Traffic(NamedTuple):
    #: `sender`, `receiver` and `bytes`.
    messages: pd.DataFrame
    #: Each rank's node as it ran; empty where that is not known.
    nodes: dict[int, str]
    notes: list[str]


def traffic_of_run(catalog: Catalog, run: Run) -> Traffic:
    if not run.has("messages"):
        raise HpcperfError(f"Run {run.name} has no records of messages, which a placement needs.")
    query = Query(
        (Output(Call("sum", (Name("bytes"),)), "bytes"),),
        where=Test("=", Name("run"), (Literal(run.name),)),
        group_by=(Name("sender"), Name("receiver")),
    )
    result = answer(catalog, query)
    messages = result.to_pandas()[["sender", "receiver", "bytes"]].apply(pd.to_numeric, errors="coerce").dropna()
    nodes = {one.rank: "" if one.node == NONE else one.node for one in run.locations if one.rank not in (None, MISSING)}
    return Traffic(messages, {rank: node for rank, node in nodes.items() if rank is not None}, result.notes)


def traffic_of_table(given: Any) -> Traffic:
    sheet = Sheet(source_of(given), Options())
    columns = {name: sheet.find(name, "the message matrix") for name in ("sender", "receiver", "bytes")}
    messages = pd.DataFrame({name: sheet.plain_numbers(column) for name, column in columns.items()})
    if dimension_of(unit := sheet.unit(columns["bytes"])) == "data":
        messages["bytes"] *= conversion(unit, "B")[0]
    is_valid = (messages >= 0).all(axis=1) & (messages[["sender", "receiver"]] % 1 == 0).all(axis=1)
    messages = messages[sheet.is_filled & sheet.leaving_out(~is_valid.to_numpy(), "that are not two ranks and a size")]
    last = int(min(messages[["sender", "receiver"]].to_numpy().max(initial=0), MOST_RANKS))
    return Traffic(messages, dict.fromkeys(range(last + 1), ""), sheet.notes)


class _Network:
    """An ordering puts its ranks in slots, and the slots of a node come one after another."""

    def __init__(self, pairs: sparse.csr_array, node_of_slot: Array) -> None:
        self._pairs, self._node_of_slot, self._nodes = pairs, node_of_slot, int(node_of_slot.max()) + 1
        self._edges = sparse.triu(pairs, 1).tocoo()

    def homes(self, ordering: Array) -> Array:
        homes = np.empty(len(ordering), np.int64)
        homes[ordering.astype(np.int64)] = self._node_of_slot
        return homes

    def scores(self, orderings: Array) -> Array:
        """The bytes between nodes, the most of those that one node sends and receives, and no excess."""
        scores, edges = np.zeros((len(orderings), 3)), self._edges
        for row, homes in enumerate(map(self.homes, orderings)):
            first, second = homes[edges.row], homes[edges.col]
            crossing = edges.data * (first != second)
            by_node = np.bincount(first, crossing, self._nodes) + np.bincount(second, crossing, self._nodes)
            scores[row, :2] = crossing.sum(), by_node.max()
        return scores

    def grown(self) -> Array:
        """Fills each node with the ranks that talk the most with those already on it."""
        count = len(self._node_of_slot)
        ordering, is_free = np.empty(count), np.ones(count, bool)
        with_placed, with_node = np.zeros(count), np.zeros(count)
        for slot, node in enumerate(self._node_of_slot):
            if slot and node != self._node_of_slot[slot - 1]:
                with_placed, with_node = with_placed + with_node, np.zeros(count)
            rank = int(np.argmax(np.where(is_free, with_node + 1e-3 * with_placed, -1)))
            ordering[slot], is_free[rank] = rank, False
            with_node[self._partners(rank)[0]] += self._partners(rank)[1]
        return ordering

    def _partners(self, rank: int) -> tuple[Array, Array]:
        entries = slice(*self._pairs.indptr[rank : rank + 2])
        return self._pairs.indices[entries], self._pairs.data[entries]

    def swapped(self, ordering: Array, random: np.random.Generator) -> Array:
        """The local search: ranks change places with the one that saves the most, give or take a noise that fades.

        Regular grids have wide plateaus and shallow traps, which only a swap that costs a little gets out of.
        """
        ordering, homes, count = ordering.copy(), self.homes(ordering), len(ordering)
        ranks, slots = np.arange(count), np.argsort(ordering)
        # The bytes between each rank and each node.
        ties = (self._pairs @ sparse.csr_array((np.ones(count), (ranks, homes)), (count, self._nodes))).toarray()
        hottest = random.uniform(0, _NOISE) * np.median(self._edges.data)
        for rank, noise in zip(random.integers(count, size=_SWAPS), np.linspace(hottest, 0, _SWAPS), strict=True):
            gains = ties[rank, homes] - ties[rank, homes[rank]] + ties[:, homes[rank]] - ties[ranks, homes]
            gains[self._partners(rank)[0]] -= 2 * self._partners(rank)[1]
            gains[homes == homes[rank]] = -np.inf
            gains[rank] = 0
            other = int(np.argmax(gains + noise * random.gumbel(size=count)))
            if other == rank:
                continue
            for moved, to in ((rank, homes[other]), (other, homes[rank])):
                partners, sizes = self._partners(moved)
                ties[partners, homes[moved]] -= sizes
                ties[partners, to] += sizes
            pair = [rank, other]
            homes[pair], slots[pair] = homes[pair[::-1]], slots[pair[::-1]]
            ordering[slots[pair]] = pair
        return ordering[None]


def place(traffic: Traffic, ranks_per_node: int | None, evaluations: int, seed: int) -> Result:
    require("pymoo", "search")
    from hpcperf.tuning.search.memetic import search

    if evaluations < 100 or seed < 0:
        raise HpcperfError("--evaluations is at least 100, and --seed at least 0.")
    ranks = pd.Index(sorted(traffic.nodes))
    if len(ranks) > MOST_RANKS:
        raise HpcperfError(f"A placement is limited to {MOST_RANKS:,} ranks.")
    before, notes = _nodes_before(traffic, ranks_per_node), list(traffic.notes)
    homes, names = pd.factorize(before)
    if len(names) < 2 or len(names) == len(ranks):
        raise HpcperfError(
            f"With {len(ranks)} ranks on {len(names)} node(s), every placement sends the same bytes over the network. "
            "--ranks-per-node asks about another layout."
        )
    senders, receivers = (ranks.get_indexer(traffic.messages[end].astype(int)) for end in ("sender", "receiver"))
    sizes = traffic.messages["bytes"].to_numpy(float)
    kept = (senders != receivers) & (senders >= 0) & (receivers >= 0) & (sizes > 0)
    if not kept.any():
        raise HpcperfError("No rank sends bytes to another, so there is nothing to place them by.")
    pairs = sparse.csr_array((sizes[kept], (senders[kept], receivers[kept])), (len(ranks), len(ranks)))
    network = _Network((pairs + pairs.T).tocsr(), np.sort(homes))
    starts = np.array([np.argsort(homes, kind="stable"), network.grown()], float)
    evaluations = min(evaluations, _MOST_CELLS // len(ranks))
    found = search(network.scores, [Ordering(len(ranks))], evaluations, seed, starts, network.swapped)
    # The placement as it ran is the first row, and stays where nothing is better.
    best = np.lexsort(found.scores.T[1::-1])[0]
    (crossed, busiest), (crossing, busy) = found.scores[[0, best], :2]
    notes += [
        f"Of {sizes[kept].sum():,.0f} bytes, {crossing:,.0f} go between nodes, where {crossed:,.0f} did before. "
        f"{busy:,.0f} go through the busiest node, where {busiest:,.0f} did.",
        f"This is the best of {len(found.rows):,} placements. Collectives do not count, and no time is predicted.",
    ]
    front = np.unique(found.scores[on_front(found.scores[:, :2]), :2], axis=0)
    tradeoff = pd.DataFrame(np.vstack([found.scores[:1, :2], front]), columns=["between_nodes", "busiest_node"])
    tradeoff.insert(0, "placement", ["before", "suggested", *["other"] * (len(front) - 1)])
    frame = pd.DataFrame({"rank": ranks, "node": names[network.homes(found.rows[best])], "node_before": before})
    details = {"front": Result(tradeoff, {"between_nodes": "B", "busiest_node": "B"})}
    return Result(frame, {}, notes, ["rank"], analysis="place", details=details)


def _nodes_before(traffic: Traffic, ranks_per_node: int | None) -> Array:
    nodes = [traffic.nodes[rank] for rank in sorted(traffic.nodes)]
    if ranks_per_node is None:
        if not all(nodes):
            raise HpcperfError("The ranks' nodes are not known. Say how many share one with --ranks-per-node.")
        return np.array(nodes, object)
    if ranks_per_node < 1:
        raise HpcperfError("--ranks-per-node is at least 1.")
    return np.array([f"node{place // ranks_per_node}" for place in range(len(nodes))], object)
