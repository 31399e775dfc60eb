"""What the views offer, and choose by default, in a store."""

from collections import Counter

import hpcperf
from hpcperf.api.outline import MetricOutline, outline_of


def has_meter(metrics: dict[str, MetricOutline]) -> bool:
    """Whether `power` is the IT load in watts, and not only the name of some readings."""
    return "power" in metrics and metrics["power"].role == "it"


def metric_order(metrics: dict[str, MetricOutline], groups: bool = True, first: str = "power") -> list[str]:
    """For a menu: what nodes have comes first, and of that one quantity, and then a metric of each other."""
    ranks = {
        quantity: rank for rank, quantity in enumerate(dict.fromkeys([first, "power", "temperature", "frequency"]))
    }
    seen: Counter[str] = Counter()
    places = {}
    for metric in sorted(metrics.values(), key=lambda metric: metric.name != metric.quantity):
        if groups or not metric.is_group:
            is_repeat = bool(metric.quantity and seen[metric.quantity])
            places[metric.name] = not metric.on_nodes, is_repeat, ranks.get(metric.quantity, len(ranks))
            seen[metric.quantity] += metric.on_nodes
    return sorted(places, key=lambda name: places[name])


def default_run(store: hpcperf.Store) -> str | None:
    """The one with most to show: a timeline, and series beside it."""
    runs = [outline_of(store).run(name) for name in store.runs[:20]]
    return max(runs, key=lambda run: (run.has_timeline, bool(run.metrics))).name if runs else None
