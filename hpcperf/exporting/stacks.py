"""Totals by call path: as folded stacks for flame graphs, and as a Hatchet GraphFrame."""

import re
from collections import Counter
from typing import Any, TextIO

import numpy as np
import pandas as pd

from hpcperf.model.errors import HpcperfError
from hpcperf.model.extras import require
from hpcperf.model.result import Result
from hpcperf.model.shapes import NONE
from hpcperf.store.runs import Run

#: Flame-graph tools count in whole numbers.
_SCALES = {"s": (1e6, "microseconds"), "J": (1e6, "microjoules")}


def _regions_by_path(run: Run) -> dict[str, tuple[str, ...]]:
    """A path joins its regions with a slash, which their names can hold too."""
    stacks: list[tuple[str, ...]] = [()]
    for parent, frame in zip(run.tree.parents[1:], run.tree.frames[1:], strict=True):
        stacks.append((*stacks[parent], frame.value) if frame.region else stacks[parent])
    return dict(zip(run.context_values("path"), stacks, strict=True)) | {NONE: (NONE,)}


def write_folded(file: TextIO, run: Run, totals: Result, notes: list[str]) -> int:
    """`totals` has a path and a weight in each row. Gives the number of lines."""
    frame = totals.to_pandas().dropna()
    scale, unit = _SCALES.get(totals.units[frame.columns[-1]], (1, totals.units[frame.columns[-1]] or "counts"))
    regions, weights = _regions_by_path(run), Counter[str]()
    for path, weight in zip(frame["path"], frame.iloc[:, -1].tolist(), strict=True):
        names = (
            re.sub(r"[\x00-\x1f\x85\u2028\u2029]", " ", name).replace(";", ":") for name in regions.get(path, [path])
        )
        weights.update({";".join(names): weight * scale})
    lines = [f"{stack} {round(weight)}\n" for stack, weight in sorted(weights.items()) if round(weight) > 0]
    file.writelines(lines)
    notes.append(f"The weights are {'counts' if unit == 'count' else unit}.")
    if negative := sum(round(weight) < 0 for weight in weights.values()):
        notes.append(f"{negative:,} paths of negative weight were left out.")
    return len(lines)


def graph_frame(run: Run, totals: Result) -> Any:
    """`totals` has a path, a rank, and exclusive metrics. A rank has 0 for a path that it never took."""
    require("hatchet", "hatchet")
    from hatchet import GraphFrame
    from hatchet.frame import Frame
    from hatchet.graph import Graph
    from hatchet.node import Node

    rows, regions = totals.to_pandas(), _regions_by_path(run)
    if rows.empty:
        raise HpcperfError("Nothing matches, so there is no tree to export.")
    metrics = [name for name in rows if name not in ("path", "rank")]
    numbers: dict[tuple[str, ...], int] = {}
    nodes: list[Any] = []
    stacks = [regions.get(path, (path,)) for path in rows["path"]]
    for stack in sorted({whole[:depth] for whole in set(stacks) for depth in range(1, len(whole) + 1)}):
        parent = nodes[numbers[stack[:-1]]] if len(stack) > 1 else None
        numbers[stack] = len(nodes)
        nodes.append(Node(Frame({"name": stack[-1], "type": "region"}), parent))
        if parent is not None:
            parent.add_child(nodes[-1])
    graph = Graph([nodes[number] for stack, number in numbers.items() if len(stack) == 1])
    graph.enumerate_traverse()
    # Totals that are of no rank get -1.
    ranks, rank_codes = np.unique(
        pd.to_numeric(rows["rank"], errors="coerce").fillna(-1).astype(int), return_inverse=True
    )
    exclusive = np.zeros((len(nodes), len(ranks), len(metrics)))
    cells = np.array([numbers[stack] for stack in stacks]) * len(ranks) + rank_codes
    np.add.at(exclusive.reshape(-1, len(metrics)), cells, rows[metrics].astype(float).fillna(0).to_numpy())
    inclusive = exclusive.copy()
    for stack, number in reversed(numbers.items()):
        if len(stack) > 1:
            inclusive[numbers[stack[:-1]]] += inclusive[number]
    columns: dict[str, Any] = {"node": [node for node in nodes for _ in ranks], "rank": np.tile(ranks, len(nodes))}
    columns["name"] = [stack[-1] for stack in numbers for _ in ranks]
    for index, name in enumerate(metrics):
        columns |= {name: exclusive[..., index].ravel(), f"{name} (inc)": inclusive[..., index].ravel()}
    table = pd.DataFrame(columns).set_index(["node", "rank"]).sort_index()
    metadata = run.metadata | {"run": run.name, "units": totals.units, "notes": totals.notes}
    return GraphFrame(graph, table, metrics, [f"{name} (inc)" for name in metrics], metrics[0], metadata)
