"""Counts the records of a file that cannot be read, and refuses a file that is mostly such."""

from hpcperf.model.shapes import Array
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source


class Faults:
    def __init__(self, part: Part, source: Source | None = None, record: str = "line") -> None:
        self._part, self._source, self._record = part, source or part.source, record
        self.good = 0
        #: By cause: how many, and the first one's number.
        self._bad: dict[str, tuple[int, int]] = {}

    def place(self, number: int) -> str:
        return f"first at {self._record} {number} of {self._source.name}"

    def drop(self, numbers: Array, cause: str) -> None:
        if len(numbers):
            count, first = self._bad.get(cause, (0, int(numbers[0])))
            self._bad[cause] = count + len(numbers), min(first, int(numbers.min()))

    def _refuse_or_note(self, remedy: str) -> None:
        bad = sum(count for count, _ in self._bad.values())
        if bad > self.good:
            cause, (_, first) = max(self._bad.items(), key=lambda item: (item[1][0], -item[1][1]))
            counts = f"{bad:,} of {bad + self.good:,} {self._record}s cannot be read, this one because {cause}"
            raise self._source.error(f"{counts}. {remedy}", f"{self._record} {first}")
        for cause, (count, first) in sorted(self._bad.items()):
            self._part.note("dropped", f"A {self._record} was left out because {cause}", count, self.place(first))
