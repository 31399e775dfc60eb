"""Whether the clocks that a query crosses look aligned. Only a bounded excerpt of each run is read."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from weakref import WeakKeyDictionary

from hpcperf.analysis.align_sensors import Sensor, best_match, read_channel, sensors_of, telling_series
from hpcperf.analysis.clock_evidence import Witness
from hpcperf.analysis.clock_match import spacing_for
from hpcperf.analysis.clock_patterns import Channel
from hpcperf.analysis.clock_search import FEWEST_READINGS, Peak, highest_peaks, score_offsets
from hpcperf.analysis.matching_records import Stretch, stretches_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.site import TOPOLOGY_KEYS
from hpcperf.model.times import SECOND, Clock
from hpcperf.query.binding import Binder, aggregates_in
from hpcperf.query.scope import Scope
from hpcperf.query.syntax import Query
from hpcperf.query.vocabulary import RECORD_SHAPES, context_keys, find_measure
from hpcperf.store.catalog import Catalog
from hpcperf.store.runs import Run
from hpcperf.store.series import Series
from hpcperf.store.tables import ChunkReader

#: The size of the excerpt: of each run, the first records of some ranks, and some steps of its sensors.
_RUNS, _RANKS, _RECORDS = 2, 4, 2000
_SENSORS, _LOCATIONS, _STEPS, _CELLS = 2, 4, 300, 1 << 14
#: A second peak of this share of the first's height makes a closer look pointless.
_STANDS_OUT = 0.85
#: Offsets of up to this many of the sensor's steps are looked for.
_SEARCHED_STEPS = 300
#: Tracers that do align their ranks leave violations of some microseconds.
_HARMLESS = 50_000
#: What has been found, for as long as the snapshot lives.
_known: WeakKeyDictionary[Catalog, dict[tuple[str, str], str]] = WeakKeyDictionary()


def clock_warnings(catalog: Catalog, query: Query) -> list[str]:
    try:
        return [warning for warning in _warnings(catalog, query) if warning]
    except Exception:  # the answer stands without this advice
        logging.getLogger(__name__).debug("The clocks could not be checked", exc_info=True)
        return []


def _warnings(catalog: Catalog, query: Query) -> Iterator[str]:
    if not catalog.runs or query.source in RECORD_SHAPES:
        return
    bound = Binder(catalog, []).query(query)
    scope, names = Scope(catalog, bound.where, query.source), bound.names()
    traced = (run for run in scope.runs() if run.has("states") and run.clock != Clock.ORDER and len(run.timebases) == 1)
    known, series = _known.setdefault(catalog, {}), cache(lambda: _series_read(scope, bound))
    for run in list(traced)[:_RUNS]:
        stored = catalog.alignments.get(run.name)
        by_context = names & (context_keys(run) - {"node", "device", *TOPOLOGY_KEYS} | {"run"})
        sensors = sensors_of(catalog, run, series()) if by_context else []
        if (sensors or names & {"time", "elapsed"}) and run.has("messages") and not (stored and stored.ranks):
            if (run.name, "") not in known:
                known[run.name, ""] = _rank_warning(run)
            yield known[run.name, ""]
        for sensor in sensors[:_SENSORS]:
            aligned = {source for one in (stored.sensors if stored else ()) for source in one.sources}
            if [sensor.timebase] == run.timebases and aligned.isdisjoint(part.source_id for part in sensor.parts):
                key = run.name, f"{sensor.name}: {sensor.series[0]}"
                if key not in known:
                    known[key] = _sensor_warning(run, sensor)
                yield known[key]


def _series_read(scope: Scope, query: Query) -> list[Series]:
    found: dict[Series, None] = {}
    for name in sorted({name for call in aggregates_in(query) for name in call.names()} - {"*"}):
        with suppress(HpcperfError):  # a key, and no measure
            found |= dict.fromkeys(find_measure(scope, name).series)
    return [series for series in found if series.metric.quantity != "temperature"]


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


def _sensor_warning(run: Run, sensor: Sensor) -> str:
    lasting = [one for one in sensor.series if 0 < FEWEST_READINGS * one.step <= run.end - run.start]
    for series, locations in telling_series(run, lasting, 1):
        locations = locations[:_LOCATIONS]
        start = max(run.start, series.first)
        # Two blocks of each location, at most.
        blocks = (run.blocks_between(location, start, run.end)[1:2] for location in locations)
        ends = [int(entry.table.end[block]) for found in blocks for entry, block in found]
        end, reach = min([run.end, start + _STEPS * series.step, *ends]), _SEARCHED_STEPS * series.step
        if end - start < FEWEST_READINGS * series.step:
            continue
        channel = read_channel(run, series, locations, (start, end), (-reach, reach), _CELLS)
        if len(channel.value) < FEWEST_READINGS or channel.value.min() == channel.value.max():
            continue
        if offset := _clear_offset(channel, reach / SECOND):
            return (
                f"The clocks look misaligned: by the pattern of its phases, {sensor.name} reads about "
                f"{abs(offset):.3g} s {'ahead of' if offset > 0 else 'behind'} run {run.name}, so its readings go to "
                "the wrong contexts. `hpcperf align STORE --apply` corrects that."
            )
    return ""


def _clear_offset(channel: Channel, reach: float) -> float:
    """An offset that is certain and large enough to matter, or else 0. The rough score settles most cases."""
    readings = [channel, channel.as_means()] if channel.is_kind_assumed else [channel]
    peaks, memory = max(
        (_rough_peaks(one, 2 * reach) for one in readings), key=lambda found: [p.score for p in found[0]]
    )
    tolerated = max(channel.step / 10, memory / 20)
    if not peaks or abs(peaks[0].offset - reach) <= tolerated:
        return 0.0
    if any(peak.score > _STANDS_OUT * peaks[0].score for peak in peaks[1:]):
        return 0.0
    match, is_kind_open = best_match([channel], 2 * reach, may_drift=False)
    offset = match.placing.offset - reach
    tolerated += 3 * match.error + (channel.step / 2 if is_kind_open else 0)
    return offset if match.verdict == "accepted" and abs(offset) > tolerated else 0.0


def _rough_peaks(channel: Channel, reach: float) -> tuple[list[Peak], float]:
    spacing, memory = spacing_for([channel])
    return highest_peaks(score_offsets([channel], 0, reach, spacing), 2), memory
