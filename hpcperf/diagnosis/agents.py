"""The hierarchy of agents. Each judges the properties of its own scope, and sees the sums of its own ranks alone.

Leaves judge ranks; above them are agents for nodes and for racks, and the root, which judges the run. A value that
reaches beyond an agent, such as the median of all nodes, is worked out by the root and sent down with the plan.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hpcperf.diagnosis.language.evaluation import Plan, Verdict, judge
from hpcperf.diagnosis.language.tables import Need, Sums, Values
from hpcperf.diagnosis.language.vocabulary import SCOPES
from hpcperf.diagnosis.subject import Subject
from hpcperf.parallel import map_reduce
from hpcperf.query.values import decode

#: Agents share a task until it has this many ranks, since most have little to do.
_RANKS_PER_TASK = 128
Places = dict[Any, Mapping[str, Any]]


def _merge(found: list[list[Verdict]]) -> list[Verdict]:
    return [
        Verdict(
            [instance for one in verdicts for instance in one.instances],
            sum(one.known for one in verdicts),
            sum(one.unknown for one in verdicts),
        )
        for verdicts in zip(*found, strict=True)
    ]


def _judge_own(plans: list[Plan], given: dict[Need, Values], sums: Sums, places: Places) -> list[Verdict]:
    return [judge(plan, lambda need: given[need] if need in given else sums.answer(need), places) for plan in plans]


class Agents:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def judge(self, plans: list[Plan]) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        for scope in SCOPES:
            indexes = [index for index, plan in enumerate(plans) if plan.frame.scope == scope]
            own = [plans[index] for index in indexes]
            found = [judge(plan, self._subject.answer) for plan in own] if scope == "run" else self._level(scope, own)
            verdicts |= dict(zip(indexes, found, strict=True))
        return [verdicts[index] for index in range(len(plans))]

    def _level(self, scope: str, plans: list[Plan]) -> list[Verdict]:
        if not plans:
            return []
        subject, needs = self._subject, {need for plan in plans for need in plan.needs}
        local = {need for need in needs if scope in need.keys and subject.table_for(need) is subject.sums}
        given = {need: subject.answer(need) for need in needs - local}
        names, rank = {"rank"}.union(*(need.mentions for need in local)), decode(subject.sums.columns["rank"])
        tasks = [
            partial(_judge_own, plans, given, subject.sums.take(np.flatnonzero(np.isin(rank, ranks)), names), places)
            for ranks, places in self._teams(scope)
        ]
        return map_reduce(f"{scope}-agents", tasks, _merge)

    def _teams(self, scope: str) -> list[tuple[list[int], Places]]:
        """The ranks of each task, and the ranks, nodes or racks that it judges."""
        members: dict[Any, list[int]] = defaultdict(list)
        for rank, place in self._subject.places.items():
            members[place[scope]].append(rank)
        teams: list[tuple[list[int], Places]] = []
        for name, ranks in members.items():
            if not teams or len(teams[-1][0]) >= _RANKS_PER_TASK:
                teams.append(([], {}))
            place = self._subject.places[ranks[0]]
            teams[-1][0].extend(ranks)
            teams[-1][1][name] = {key: place[key] for key in SCOPES[SCOPES.index(scope) : -1]}
        return teams
