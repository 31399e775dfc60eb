"""The sides of a comparison: each is one run, or the repeats that a glob or a KEY=VALUE stands for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hpcperf.model.errors import HpcperfError, listing, nearest
from hpcperf.model.shapes import natural_order
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run

#: Where a profile that was reduced over ranks says how many there were.
_SIZE_KEYS = ("mpi.world.size", "jobsize")


@dataclass(frozen=True, eq=False)
class Side:
    label: str
    runs: list[Run]


def ranks_of(run: Run) -> list[int]:
    return sorted({place.rank for place in run.locations if place.rank is not None})


def rank_count(run: Run) -> int | None:
    """None for totals over an unknown number of ranks."""
    if ranks := ranks_of(run):
        return len(ranks)
    stated = (run.metadata.get(key, "") for key in _SIZE_KEYS)
    return next((int(size) for size in stated if size.isdecimal() and int(size)), None)


def choose_sides(catalog: Catalog, given: Sequence[str]) -> list[Side]:
    """The first side is the baseline."""
    sides = [side for text in given for side in _sides_of(catalog, text)]
    if len(sides) == 1:  # with nothing to set them against, the matches are set against each other
        sides = [Side(run.name, [run]) for run in sides[0].runs]
    if len(sides) < 2:
        raise HpcperfError(f"A comparison needs at least two runs. The store has: {listing(catalog.runs) or 'none'}.")
    uses = Counter(run for side in sides for run in side.runs)
    if twice := next((run for run, count in uses.items() if count > 1), None):
        labels = listing(repr(side.label) for side in sides if twice in side.runs)
        raise HpcperfError(f"Run {twice.name} is on more than one side ({labels}). Name each run once.")
    return sides


def _sides_of(catalog: Catalog, text: str) -> list[Side]:
    if text in catalog.runs:
        return [Side(text, [catalog.runs[text]])]
    if matches := [run for name, run in catalog.runs.items() if fnmatchcase(name, text)]:
        return [Side(text, matches)]
    if "=" in text:
        return _by_metadata(catalog, text)
    raise HpcperfError(f"No run is named {text!r}, or matches it as a glob. {nearest(text, catalog.runs)}")


def _by_metadata(catalog: Catalog, text: str) -> list[Side]:
    """Runs are repeats only if they have the same value, so a glob over values gives a side to each."""
    written, _, wanted = (part.strip() for part in text.partition("="))
    keys = {key for run in catalog.runs.values() for key in run.metadata}
    alike = sorted(key for key in keys if key.casefold() == written.casefold())
    if not alike:
        raise HpcperfError(f"{text!r}: no run has the metadata {written!r}. {nearest(written, keys)}")
    key = written if written in keys else alike[0]
    by_value: dict[str, list[Run]] = {}
    for run in catalog.runs.values():
        if key in run.metadata:
            by_value.setdefault(run.metadata[key], []).append(run)
    values = [wanted] if wanted in by_value else [value for value in by_value if fnmatchcase(value, wanted)]
    if not values:
        raise HpcperfError(f"No run has {key} = {wanted!r}. {nearest(wanted, by_value)}")
    return [Side(f"{key}={value}", by_value[value]) for value in sorted(values, key=natural_order)]
