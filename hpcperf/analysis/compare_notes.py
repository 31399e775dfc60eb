"""What a comparison says about itself: what was set against what, and where the sides are not alike."""

from collections.abc import Iterable

from hpcperf.analysis.compare_measures import Compared, SideValues
from hpcperf.analysis.compare_sides import Side, rank_count
from hpcperf.model.errors import listing
from hpcperf.model.result import Result
from hpcperf.model.shapes import UNATTRIBUTED
from hpcperf.store.runs import Run

_MOST_SIDES = 6


def _counts(counts: Iterable[float | None]) -> str:
    known = sorted(set(counts), key=lambda count: count or 0)
    return " or ".join(
        "unknown" if count is None else f"{count:.3g}" if count % 1 else f"{count:.0f}" for count in known
    )


def _locations_per_rank(run: Run) -> float:
    return len(run.locations) / max(len({place.rank for place in run.locations}), 1)


def of_sides(sides: list[Side], keys: tuple[str, ...]) -> list[str]:
    notes = [f"Changes are against {sides[0].label}, by {' and '.join(keys)}."]
    repeated = [side for side in sides if len(side.runs) > 1]
    for side in repeated[:_MOST_SIDES]:
        notes.append(f"{side.label} is the mean of {len(side.runs)} repeats: {listing(r.name for r in side.runs)}.")
    for side in repeated:
        if len(counts := {rank_count(run) for run in side.runs}) > 1:
            notes.append(f"The runs of {side.label} are not true repeats: they have {_counts(counts)} ranks.")
    if not repeated:
        notes.append("With one run a side there is no interval, and a change may be only run-to-run noise.")
    else:
        notes.append("Each interval is of 95 %, by itself: of many contexts that did not change, 1 in 20 excludes 0.")
    if repeated and len(repeated) < len(sides):
        notes.append("Against repeats, a single run is taken to vary as much as they do.")
    runs = [run for side in sides for run in side.runs]
    if "phase" in keys and len({run.marks_phases for run in runs}) > 1:
        notes.append("Only some of the runs mark phases, so their phases do not correspond. Compare them --by region.")
    if any(part.info.is_detected for run in runs for part in run.parts):
        notes.append("Detected phases are numbered as they first occur in each run. Check that like has the same name.")
    if len(set(map(_locations_per_rank, runs))) > 1:
        threads = listing(f"{side.label}: {_counts(map(_locations_per_rank, side.runs))}" for side in sides)
        notes.append(
            f"The runs differ in their threads and streams per rank ({threads}), over which duration is summed. "
            "--measure elapsed compares wall-clock time."
        )
    return notes


def of_totals(totals: Result, titles: list[str]) -> list[str]:
    base, *others = totals.rows()
    notes = []
    for row in others[:_MOST_SIDES]:
        changes = []
        for title in (title for title in titles if row[title] is not None):
            unit = "" if totals.units[title] in ("", "count") else f" {totals.units[title]}"
            text = f"{title} {row[title]:,.6g}{unit} against {base[title]:,.6g}{unit}"
            if (percent := row[f"{title}_percent"]) is not None:
                low, high = row[f"{title}_percent_low"], row[f"{title}_percent_high"]
                interval = "" if low is None else f", from {low:+,.1f} to {high:+,.1f} %"
                text += f" ({percent:+,.1f} %{interval})"
            changes.append(text)
        if changes:
            notes.append(f"In all, {row['run']} has {'; '.join(changes)}.")
    return notes


def of_basis(measure: Compared, per_rank: bool, sides: list[Side]) -> list[str]:
    notes = []
    if len({rank_count(run) for side in sides for run in side.runs}) > 1 and measure.adds_up:
        ranks = listing(f"{side.label}: {_counts(map(rank_count, side.runs))}" for side in sides)
        notes.append(f"The runs differ in their ranks ({ranks}). --basis total or rank sets what is compared.")
    if per_rank:
        return [*notes, f"{measure.title} is {measure.expression} as a mean per rank."]
    return [*notes, f"{measure.title} is {measure.expression}{', over all ranks' if measure.adds_up else ''}."]


def of_values(title: str, sides: list[Side], values: list[SideValues]) -> list[str]:
    notes = [f"Left out of {title}: {reason}" for side in values for reason in side.refusals]
    if len(notes) > _MOST_SIDES:
        notes[_MOST_SIDES:] = [f"{len(notes) - _MOST_SIDES} more runs were left out of {title}."]
    for side, found in zip(sides, values, strict=True):
        if 0 < len(found.runs) < len(side.runs):
            notes.append(f"{title} of {side.label} is from {len(found.runs)} of its {len(side.runs)} repeats.")
    is_fitted = {run.name: own.is_fitted for side in values for run, own in side.runs.items()}
    if fitted := [name for name in is_fitted if is_fitted[name]]:
        notes.append(f"A fit's own error in {title} shows only in the spread of repeats; `ask` gives it for one run.")
    if 0 < len(fitted) < len(is_fitted):
        notes.append(
            f"{title} was fitted in {listing(fitted, 4)} and shared by time in the other runs, which can itself move "
            "it between contexts. --attribution share or fit uses one rule for all."
        )
    return notes


def of_meters(levels: dict[Run, str]) -> list[str]:
    by_level: dict[str, list[str]] = {}
    for run, level in levels.items():
        if level:
            by_level.setdefault(level, []).append(run.name)
    if len(by_level) < 2:
        return []
    which = "; ".join(f"{level} for {listing(names, 3)}" for level, names in by_level.items())
    return [f"The runs' meters cover different things ({which}), which alone changes the energy. --meter chooses one."]


def of_presence(sides: list[Side], values: list[SideValues], keys: tuple[str, ...]) -> list[str]:
    """Contexts that some sides lack, or some of a side's repeats."""
    notes, present = [], {}
    for side, found in zip(sides, values, strict=True):
        entered = [{key for key in own.values if not set(key) <= set(UNATTRIBUTED)} for own in found.runs.values()]
        if not entered:
            continue
        present[side.label] = set.union(*entered)
        if partly := present[side.label] - set.intersection(*entered):
            notes.append(
                f"Only some repeats of {side.label} have {listing(sorted(map(', '.join, partly)), 4)}; in a sum, "
                "the others count as 0."
            )
    everywhere, anywhere = set.intersection(*present.values()), set.union(*present.values())
    if uneven := anywhere - everywhere:
        notes.append(
            f"Not on every side: {listing(sorted(map(', '.join, uneven)), 5)}. A run that lacks a context may not have "
            "recorded it, so its value is missing and not 0, and the context is ranked by its whole size."
        )
    if not everywhere:
        notes.append(f"The runs have no {' and '.join(keys)} in common. --by activity compares any two traces.")
    return notes


def of_answers(sides: list[Side], values: list[list[SideValues]]) -> list[str]:
    """The notes of the questions that were asked. One that is not true of every side names those that it is of."""
    notes = []
    for of_measure in values:
        owners: dict[str, dict[str, None]] = {}
        answered = [(side, found) for side, found in zip(sides, of_measure, strict=True) if found.runs]
        for side, found in answered:
            for note in found.notes:
                owners.setdefault(note, {})[side.label] = None
        notes += [
            note if len(labels) == len(answered) else f"{listing(labels, 3)}: {note}" for note, labels in owners.items()
        ]
    return notes
