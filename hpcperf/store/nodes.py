"""One name for each node, however its sources spell it."""

import re
from collections.abc import Iterable

from msgspec import structs

from hpcperf.store.manifest import PartInfo


def _short(name: str) -> str:
    return name if re.fullmatch(r"[\d.:]+", name) else name.split(".")[0]


class NodeNames:
    """Letter case does not matter, and cn01 is cn01.site.org unless another domain has a cn01 too."""

    def __init__(self, names: Iterable[str]) -> None:
        spellings = list(dict.fromkeys(names))
        qualified: dict[str, set[str]] = {}
        for name in map(str.casefold, spellings):
            if _short(name) != name:
                qualified.setdefault(_short(name), set()).add(name)
        self._full = {short: names.pop() for short, names in qualified.items() if len(names) == 1}
        self._first: dict[str, str] = {}
        for name in spellings:
            self._first.setdefault(self._identity(name), name)
        self._respelled = {name for name in spellings if self.canonical(name) != name}

    def _identity(self, name: str) -> str:
        return self._full.get(name.casefold(), name.casefold())

    def canonical(self, name: str) -> str:
        """The spelling that was imported first."""
        return self._first.get(self._identity(name)) or self._first.get(_short(name.casefold())) or name

    def all(self) -> list[str]:
        return [name for name in self._first.values() if name]

    def respell(self, part: PartInfo) -> PartInfo:
        """`part` is one of those that the names came from."""
        if not self._respelled or self._respelled.isdisjoint(place.node for place in part.placed):
            return part
        return structs.replace(
            part,
            locations=[structs.replace(place, node=self.canonical(place.node)) for place in part.locations],
            series=[structs.replace(series, node=self.canonical(series.node)) for series in part.series],
        )
