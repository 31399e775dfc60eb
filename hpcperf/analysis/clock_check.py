"""Whether the clocks that a query crosses look aligned. Only a bounded excerpt of each run is read."""

import logging
import math
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hpcperf.analysis.align_sensors import (
    Sensor,
    best_match,
    read_channel,
    sensors_of,
    step_doubt,
    step_to_add,
    telling_series,
)
from hpcperf.analysis.clock_evidence import Witness
from hpcperf.analysis.clock_match import Match, spacing_for
from hpcperf.analysis.clock_patterns import Channel, shortest_context
from hpcperf.analysis.clock_search import FEWEST_READINGS, Peak, highest_peaks, score_offsets
from hpcperf.analysis.matching_records import Stretch, stretches_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.aggregates import is_of_jobs
from hpcperf.query.binding import Binder, aggregates_in
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Call, Name, Query
from hpcperf.query.vocabulary import RECORD_SHAPES, Measure, context_keys, find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

#: The size of the excerpt: of each run, the first records of some ranks, and some steps of its sensors.
_RUNS, _RANKS, _RECORDS = 2, 4, 2000
_SENSORS, _LOCATIONS, _BLOCKS, _STEPS, _CELLS = 2, 4, 2, 300, 1 << 14
#: A second peak of this share of the first's height makes a closer look pointless.
_STANDS_OUT = 0.85
#: Offsets of up to this many of the sensor's steps are looked for.
_SEARCHED_STEPS = 300
#: Tracers that do align their ranks leave violations of some microseconds.
_HARMLESS = 50_000
#: The closer look at a fitted meter: its excerpt, and how many steps to each side it searches.
_CLOSE_SERIES, _CLOSE_BLOCKS, _CLOSE_STEPS, _CLOSE_CELLS, _CLOSE_REACH = 2, 8, 600, 1 << 18, 2
#: A fit stands an offset of this part of its shortest context; and for means, of this part of their step too.
_OF_CONTEXT, _OF_STEP = 0.05, 0.005
#: What has been found, for as long as the snapshot lives.
_known: WeakKeyDictionary[Catalog, dict[tuple[str, str, bool], str]] = WeakKeyDictionary()


class Misalignment(NamedTuple):
    run: Run
    warning: str
    #: Whether it is a sensor's clock that is off, and not the ranks'.
    is_of_sensor: bool


def clock_warnings(
    catalog: Catalog, query: Query, fitted: Set[Run] = frozenset(), meter: str | None = None
) -> list[str]:
    return [found.warning for found in misalignments(catalog, query, fitted, meter, _RUNS)]


def misalignments(
    catalog: Catalog, query: Query, fitted: Set[Run], meter: str | None, most_runs: int
) -> list[Misalignment]:
    """`fitted` are the runs on which a fit was tried, since a far smaller offset spoils that."""
    try:
        return [found for found in _checked(catalog, query, fitted, meter, most_runs) if found.warning]
    except Exception:  # the answer stands without this advice
        logging.getLogger(__name__).debug("The clocks could not be checked", exc_info=True)
        return []


def _checked(
    catalog: Catalog, query: Query, fitted: Set[Run], meter: str | None, most_runs: int
) -> Iterator[Misalignment]:
    if not catalog.runs or query.source in RECORD_SHAPES:
        return
    bound = Binder(catalog, []).query(query)
    scope, names = Scope(catalog, bound.where, query.source, meter), bound.names()
    names |= {"time" for node in bound.walk() if isinstance(node, Call) and node.function == "time"}
    traced = (run for run in scope.runs() if run.has("states") and run.clock != Clock.ORDER and len(run.timebases) == 1)
    known, measures = _known.setdefault(catalog, {}), cache(lambda: _measures_read(scope, bound))
    for run in list(traced)[:most_runs]:
        stored = catalog.alignments.get(run.name)
        by_context = names & (context_keys(run) - {"node", "device", *TOPOLOGY_KEYS} | {"run"})
        sensors = sensors_of(catalog, run, _quick_series(measures())) if by_context else []
        is_timed = names & {"time", "elapsed"} and (by_context or _reads_run(measures(), run))
        if (sensors or is_timed) and run.has("messages") and not (stored and stored.ranks):
            if (key := (run.name, "", False)) not in known:
                known[key] = _rank_warning(run)
            yield Misalignment(run, known[key], False)
        for sensor in sensors[:_SENSORS]:
            aligned = {source for one in (stored.sensors if stored else ()) for source in one.sources}
            if [sensor.timebase] == run.timebases and all(aligned.isdisjoint(part.source_ids) for part in sensor.parts):
                key = run.name, f"{sensor.name}: {sensor.series[0]}", run in fitted
                if key not in known:
                    known[key] = _sensor_warning(run, sensor, run in fitted)
                yield Misalignment(run, known[key], True)


def _measures_read(scope: Scope, query: Query) -> list[Measure]:
    """Other than the columns of the job log."""
    keys = {name for node in (*query.group_by, query.where) if node for name in node.names()}
    found = []
    for name in sorted({name for call in aggregates_in(query) for name in call.names()} - {"*"}):
        with suppress(HpcperfError):  # a key, and no measure
            found += [] if is_of_jobs(scope, Name(name), keys) else [find_measure(scope, name)]
    return found


def _quick_series(measures: list[Measure]) -> list[Series]:
    """A temperature is too slow to show an offset."""
    found = dict.fromkeys(series for measure in measures for series in measure.series)
    return [series for series in found if series.metric.quantity != "temperature"]


def _reads_run(measures: list[Measure], run: Run) -> bool:
    return any(entry.run is run for measure in measures for entry in measure.tables)


def _rank_warning(run: Run) -> str:
    """The first records of a few ranks: two neighbours, which are likely to talk, and two far from them."""
    stretches = stretches_of(run)
    heads = list({stretch.rank: stretch for stretch in reversed(stretches)}.values())[::-1]
    is_cut_short = len(heads) < len(stretches) or any(stretch.rows > _RECORDS for stretch in heads)
    if len(heads) > _RANKS:
        heads = [heads[0], heads[1], heads[len(heads) // 2], heads[-1]]
    reader = ChunkReader()
    witness = Witness(run, [_shortened(reader, stretch) for stretch in heads], is_cut_short)
    found = witness.hear().both
    if found.worst <= _HARMLESS:
        return ""
    return (
        f"The ranks' clocks in run {run.name} look misaligned: some things end up to {found.worst / SECOND:.2g} s "
        "before what they wait for begins. `hpcperf align STORE --apply` corrects that."
    )


def _shortened(reader: ChunkReader, stretch: Stretch) -> Stretch:
    entry, block = stretch.blocks[0]
    if stretch.rows <= _RECORDS:
        return stretch
    time = reader.blocks(entry.table, "time", block)
    return stretch._replace(end=min(stretch.end, int(time[:_RECORDS][-1]) + 1))


class _Offset(NamedTuple):
    seconds: float
    match: Match
    notes: list[str]


def _sensor_warning(run: Run, sensor: Sensor, is_fitted: bool) -> str:
    lasting = [one for one in sensor.series if 0 < FEWEST_READINGS * one.step <= run.end - run.start]
    found = _large_offset(run, lasting) or (_small_offset(run, lasting) if is_fitted else None)
    if not found:
        return ""
    warning = (
        f"The clocks look misaligned: by the pattern of its phases, {sensor.name} reads about "
        f"{abs(found.seconds):.3g} s {'ahead of' if found.seconds > 0 else 'behind'} run {run.name}, so its readings "
        "go to the wrong contexts. `hpcperf align STORE --apply` corrects that."
    )
    return " ".join([warning, *found.notes])


def _excerpt(run: Run, series: Series, locations: list[int], steps: int, blocks: int) -> tuple[int, int]:
    """The first `steps` of the series in the run, or as many as lie in so many blocks of each location."""
    start = max(run.start, series.first)
    last_blocks = (run.blocks_between(location, start, run.end)[blocks - 1 : blocks] for location in locations)
    ends = [int(entry.table.end[block]) for found in last_blocks for entry, block in found]
    return start, min([run.end, start + steps * series.step, *ends])


def _channels(
    run: Run, chosen: list[tuple[Series, list[int]]], window: tuple[int, int], reach: int, cells: int
) -> list[Channel]:
    """Those that have enough readings, and that vary."""
    lasting = (pair for pair in chosen if window[1] - window[0] >= FEWEST_READINGS * pair[0].step)
    channels = (read_channel(run, *pair, window, (-reach, reach), cells) for pair in lasting)
    return [one for one in channels if len(one.value) >= FEWEST_READINGS and one.value.min() < one.value.max()]


def _large_offset(run: Run, lasting: list[Series]) -> _Offset | None:
    """One that matters even to shares. The rough score settles most cases."""
    for series, locations in telling_series(run, lasting, 1):
        locations, reach = locations[:_LOCATIONS], _SEARCHED_STEPS * series.step
        window = _excerpt(run, series, locations, _STEPS, _BLOCKS)
        for channel in _channels(run, [(series, locations)], window, reach, _CELLS):
            readings = [channel, channel.as_means()] if channel.is_kind_assumed else [channel]
            rough = (_rough_peaks(one, 2 * reach / SECOND) for one in readings)
            peaks, memory = max(rough, key=lambda found: [peak.score for peak in found[0]])
            tolerated = max(channel.step / 10, memory / 20)
            is_elsewhere = peaks and abs(peaks[0].offset - reach / SECOND) > tolerated
            if is_elsewhere and all(peak.score <= _STANDS_OUT * peaks[0].score for peak in peaks[1:]):
                found, doubt = _best_offset([channel], reach)
                return found if abs(found.seconds) > tolerated + doubt else None
    return None


def _small_offset(run: Run, lasting: list[Series]) -> _Offset | None:
    """One that matters to a fit, whose contexts can be far shorter than a step."""
    if not (chosen := telling_series(run, lasting, _CLOSE_SERIES)):
        return None
    series, locations = chosen[0]
    window, reach = _excerpt(run, series, locations, _CLOSE_STEPS, _CLOSE_BLOCKS), _CLOSE_REACH * series.step
    if not (channels := _channels(run, chosen, window, reach, _CLOSE_CELLS)):
        return None
    found, doubt = _best_offset(channels, reach)
    shortest = shortest_context(run, locations[:_LOCATIONS], *window)
    tolerated = max(_OF_CONTEXT * shortest, _OF_STEP * found.match.channels[0].width)
    return found if max(tolerated, doubt) < abs(found.seconds) <= reach / SECOND else None


def _best_offset(channels: list[Channel], reach: int) -> tuple[_Offset, float]:
    """With how far it may be from the truth, which is without limit if it is not accepted."""
    match, is_kind_open = best_match(channels, 2 * reach / SECOND, may_drift=False)
    ahead = match.placing.offset * SECOND - reach
    step = step_to_add(match, ahead)
    found = _Offset((ahead + step) / SECOND, match, [] if step else step_doubt(match))
    if match.verdict != "accepted":
        return found, math.inf
    return found, 3 * match.error + (channels[0].step / 2 if is_kind_open else 0)


def _rough_peaks(channel: Channel, reach: float) -> tuple[list[Peak], float]:
    spacing, memory = spacing_for([channel])
    return highest_peaks(score_offsets([channel], 0, reach, spacing), 2), memory
