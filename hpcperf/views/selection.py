"""What the user has chosen. Views that share a selection filter each other."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import pandas as pd
import param

from hpcperf.model.errors import HpcperfError
from hpcperf.model.hostlists import expand_hosts
from hpcperf.model.moments import Moment, moment, spelled
from hpcperf.model.ranks import stretches

_MOST_RANKS = 1_000_000


class _TimeRange(param.Parameter):  # type: ignore[misc]
    def __set__(self, owner: Any, value: Any) -> None:
        if value is not None:
            if isinstance(value, str) or len(value) != 2 or any(pd.isna(end) for end in value):
                raise HpcperfError("Give the time as a start and an end, such as (2.5, 4) in seconds, or two stamps.")
            start, end = value = tuple(map(moment, value))
            if isinstance(start, pd.Timestamp) != isinstance(end, pd.Timestamp) or not start < end:
                raise HpcperfError("A time range is two stamps or two numbers of seconds, the earlier first.")
        super().__set__(owner, value)


class _Ranks(param.Parameter):  # type: ignore[misc]
    def __set__(self, owner: Any, value: Any) -> None:
        given = read_ranks(value) if isinstance(value, str) else [value] if isinstance(value, int) else value
        super().__set__(owner, sorted(set(map(int, given))))


class _Nodes(param.Parameter):  # type: ignore[misc]
    def __set__(self, owner: Any, value: Any) -> None:
        super().__set__(owner, expand_hosts(value) if isinstance(value, str) else list(dict.fromkeys(value)))


class Selection(param.Parameterized):  # type: ignore[misc]
    """What the user has chosen. Views that share a selection filter each other.

    Parameters
    ----------
    run
        A run's name. A view that is given none chooses one.
    time
        A start and an end, as stamps or as seconds into the run. None is all the time.
    ranks
        Numbers, or a text such as `0-3,8`. None at all means every rank.
    nodes
        Names, or a host list such as `cn[01-04]`. None at all means every node.
    """

    run = param.String(None, allow_None=True)
    time = _TimeRange(None)
    ranks = _Ranks([], instantiate=True)
    nodes = _Nodes([], instantiate=True)

    def _arguments(self) -> dict[str, Any]:
        """What is chosen, as keywords of a view."""
        chosen = {
            "run": self.run,
            "time": self.time and tuple(map(spelled, self.time)),
            "ranks": write_ranks(self.ranks),
            "nodes": write_nodes(self.nodes),
        }
        return {name: value for name, value in chosen.items() if value}


def read_ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for piece in re.sub(r"\s*(-|–|\.\.|to)\s*", "-", text.strip(" []")).replace(",", " ").replace(";", " ").split():
        if not (match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", piece)) or int(match[1]) > int(match[2] or match[1]):
            raise HpcperfError(f"{piece!r} is no rank and no rising range of ranks. Write them as 0-3,8.")
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(ranks) + len(numbers) > _MOST_RANKS:
            raise HpcperfError(f"That is more than {_MOST_RANKS:,} ranks, the limit.")
        ranks += numbers
    return ranks


def write_ranks(ranks: Iterable[int], digits: int = 0) -> str:
    return ",".join(f"{a:0{digits}}" if a == b else f"{a:0{digits}}-{b:0{digits}}" for a, b in stretches(ranks))


def write_nodes(nodes: list[str]) -> str:
    """As a host list, so that a thousand nodes fit in an address."""

    def form(node: str) -> tuple[str, int, str]:
        match = re.fullmatch(r"(.*?)([0-9]{1,9})(\D*)", node)
        return (match[1], len(match[2]), match[3]) if match else (node, 0, "")

    lists = []
    for (prefix, digits, suffix), grouped in groupby(nodes, form):
        members = list(grouped)
        if digits and len(members) > 1:
            numbers = (int(node[len(prefix) :][:digits]) for node in members)
            members = [f"{prefix}[{write_ranks(numbers, digits)}]{suffix}"]
        lists += members
    return ",".join(lists)


def quoted_name(name: str) -> str:
    """For a query. Whatever a name or a text holds, it stays one name or text."""
    return '"' + name.replace('"', '""') + '"'


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def time_condition(time: tuple[Moment, Moment]) -> str:
    start, end = (quoted_text(str(spelled(t))) if isinstance(t, pd.Timestamp) else f"{max(t, 0):.9f}s" for t in time)
    return f"time >= {start} AND time < {end}"


def node_condition(nodes: list[str]) -> str:
    return f"node IN ({', '.join(map(quoted_text, nodes))})"


def rank_condition(ranks: list[int]) -> str:
    return "(" + " OR ".join(f"rank BETWEEN {first} AND {last}" for first, last in stretches(ranks)) + ")"
