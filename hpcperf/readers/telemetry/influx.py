"""InfluxDB's line protocol: `measurement,tag=value field=1.5,other=2i 1700000000000000000`."""

from functools import partial

import pyarrow.compute as pc

from hpcperf.model.shapes import MISSING
from hpcperf.model.units import find_unit
from hpcperf.readers.part import Part
from hpcperf.readers.tables.cells import Cells, Coded, distinct, matches, to_numpy
from hpcperf.readers.tables.groups import Key
from hpcperf.readers.telemetry.channels import Channels, Reading, TrackIndex, without_port
from hpcperf.readers.telemetry.clustercockpit import SCOPE_LABELS
from hpcperf.readers.telemetry.exporters import known_reading, with_device
from hpcperf.readers.telemetry.lines import LineFaults, Lines, padded_columns, read_lines
from hpcperf.readers.telemetry.stamps import Stamps

#: Escaped characters hide as control characters while a line is split.
_HIDDEN = {"\\": "\x01", " ": "\x02", ",": "\x03", "=": "\x04", '"': "\x05"}
_SHOWN = str.maketrans({hidden: character for character, hidden in _HIDDEN.items()})
_SERIES_KEY = r"^[^,]+(,[^,=]+=[^,]+)*$"
_VALUE = r'([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|-?\d+[iu]|""|(?i:t|f|true|false|nan|[-+]?inf))'
_FIELDS = rf"^[^ ,=]+={_VALUE}(,[^ ,=]+={_VALUE})*( |$)"
_NODES = ("hostname", "node", "nodename", "host", "instance")


def read(part: Part) -> None:
    channels, stamps, faults = Channels(part, "influx"), Stamps(part), LineFaults(part)
    index = TrackIndex(partial(_track, channels))
    for block in read_lines(part.source, faults):
        lines = block.where(~matches(block.texts, "^(#|CREATE DATABASE )"))
        keys, rest = padded_columns(pc.split_pattern(_hide_escapes(lines.texts), " ", max_splits=1), 2)
        rest = pc.utf8_ltrim(pc.replace_substring_regex(rest, '="[^"]*"', '=""'), " ")
        fields, written = padded_columns(pc.split_pattern(rest, " ", max_splits=1), 2)
        times = stamps.unix(pc.utf8_trim_whitespace(written))
        well_formed = matches(keys, _SERIES_KEY) & matches(rest, _FIELDS)
        good = well_formed & (times != MISSING)
        faults.drop(lines.numbers[~well_formed], "it is not a measurement followed by fields")
        faults.drop(lines.numbers[well_formed & ~good], "it does not end in a Unix time")
        faults.good += int(good.sum())

        pairs = pc.split_pattern(fields.filter(good), ",")
        owners = to_numpy(pc.list_parent_indices(pairs))
        names, values = padded_columns(pc.split_pattern(pairs.flatten(), "="), 2)
        is_number = to_numpy(pc.not_equal(values, '""'))
        part.note("skipped", "Fields that hold text were left out", (~is_number).sum())
        owners, numbers = owners[is_number], Lines(values, lines.numbers[good][owners]).where(is_number)
        tracks = index.of([_coded(keys.filter(good)).take(owners), _coded(names.filter(is_number))], len(owners))
        channels.add(tracks, times[good][owners], faults.floats(_plain_numbers(numbers.texts), numbers.numbers))
    faults.report("InfluxDB line protocol with a time stamp on each line")


def _hide_escapes(texts: Cells) -> Cells:
    if pc.any(pc.match_substring(texts, "\\")).as_py():
        for character, hidden in _HIDDEN.items():
            texts = pc.replace_substring(texts, f"\\{character}", hidden)
    return texts


def _coded(cells: Cells) -> Coded:
    values, codes = distinct(cells)
    return Coded(values.to_pylist(), codes)


def _plain_numbers(values: Cells) -> Cells:
    values = pc.utf8_rtrim(values, "iu")
    return pc.if_else(matches(values, "^[tT]"), "1", pc.if_else(matches(values, "^[fF]"), "0", values))


def _track(channels: Channels, texts: Key) -> int:
    measurement, *pairs = texts[0].split(",")
    measurement, field = measurement.translate(_SHOWN), texts[1].translate(_SHOWN)
    tags = {key.translate(_SHOWN): value.translate(_SHOWN) for key, _, value in (pair.partition("=") for pair in pairs)}
    is_ipmi = measurement == "ipmi_sensor"
    # Telegraf names the machine that it runs on `host`, and a BMC that it polls `server`.
    node = without_port(tags.pop(channels.node_label(tags, ("server",) * is_ipmi + _NODES), ""))
    if tags.get("type") == "node" or (tags.get("type") in SCOPE_LABELS and "type-id" in tags):  # cc-metric-collector
        scope, number = tags.pop("type"), tags.pop("type-id", "")
        tags |= {} if scope == "node" else {SCOPE_LABELS[scope]: number}
    if field == "value":
        unit = tags.pop("unit", "").replace("_", " ") if is_ipmi or find_unit(tags.get("unit", "")) else ""
        reading = known_reading(tags.pop("name") if is_ipmi and "name" in tags else measurement, unit)
    else:
        known = known_reading(f"{measurement}_{field}")
        reading = Reading(known.name, known.unit, known.kind, alias=field)
    return channels.track(reading, node, with_device(reading.name, tags))
