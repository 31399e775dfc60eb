"""What `hpcperf export` adds to trace-event JSON, so that it imports as it was. Viewers pass over all of it."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from msgspec import Struct, structs

from hpcperf.model.activity import activity_of
from hpcperf.model.contexts import Frame
from hpcperf.model.metrics import Metric
from hpcperf.model.shapes import NONE, Location
from hpcperf.readers.part import Part

_MARK = "hpcperf?"
#: The key of a counter that is drawn from another, and so is not read.
DERIVED = "(derived)"
#: The member of the file's header that lists a `Track` for each counter.
TRACKS = "hpcperfCounters"


class Track(Struct, omit_defaults=True):
    pid: int
    name: str
    metric: Metric
    node: str = ""
    labels: dict[str, str] = {}
    location: Location | None = None
    periodic: bool = True


def category_for(chain: tuple[Frame, ...]) -> str:
    """The `cat` of a region under some attributes. What the format cannot say is one more category, a query string."""
    *attributes, region = chain
    named = [frame.value for frame in attributes if frame.attribute == "category" and frame.value != NONE]
    categories = [name for text in named[-1:] for name in text.split(",")]
    categories += ["phase"] if region.phase and "phase" not in categories else []
    is_plain = (
        [frame.attribute for frame in attributes] in ([], ["category"])
        and (not named or named == [",".join(categories)])
        and region.attribute == "region"
        and region.activity in ("", activity_of(region.value))
    )
    if not is_plain:
        pairs = [("as", region.attribute), ("activity", region.activity), ("phase", "1" if region.phase else "")]
        pairs = [pair for pair in pairs if pair[1]]
        pairs += [(f"{'phase' if frame.phase else 'set'}.{frame.attribute}", frame.value) for frame in attributes]
        categories.append(_MARK + urlencode(pairs))
    return ",".join(categories)


def chain_in(part: Part, name: str, category: str) -> list[Frame]:
    """The frames that `category_for` described, or none if the category is not of its making."""
    last = category.rpartition(",")[2]
    if not last.startswith(_MARK):
        return []
    pairs = parse_qsl(last.removeprefix(_MARK), keep_blank_values=True)
    own, keys = dict(pairs), ((*key.partition("."), value) for key, value in pairs)
    attributes = [Frame(key, value, region=False, phase=kind == "phase") for kind, dot, key, value in keys if dot]
    return [*attributes, part.region(name, own.get("as") or "region", "phase" in own, own.get("activity", ""))]


def describe_counters(part: Part, header: dict[str, Any], counters: dict[tuple[str, str], int | None]) -> None:
    """Give the counters that the header lists their metrics and places, unless `--column` says otherwise."""
    try:
        tracks = msgspec.convert(header.get(TRACKS, []), list[Track])
    except msgspec.ValidationError as problem:
        raise part.source.error(f"{problem}. Export the run again.", TRACKS) from None
    for track in tracks:
        if (index := counters.get((str(track.pid), track.name))) is not None and not part.rule_for(track.name):
            series = part.series[index]
            series.metric = structs.replace(track.metric, otherwise=None)
            series.node, series.labels, series.periodic = track.node, track.labels, track.periodic
            series.location = part.add_location(track.location) if track.location else None
