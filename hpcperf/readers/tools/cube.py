"""CUBE 4 profiles, as Score-P and Scalasca write them, through pycubexr."""

import gzip
import re
import struct
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hpcperf.model.contexts import ROOT, Frame
from hpcperf.model.errors import HpcperfError
from hpcperf.model.extras import require
from hpcperf.model.metrics import Kind
from hpcperf.model.shapes import Array, Columns, Location, take
from hpcperf.readers.expansion import FREE_BYTES, MOST_RATIO, TOO_EXPANDED
from hpcperf.readers.part import Part
from hpcperf.readers.profiles import Totals

_EXTREMES = {"MINDOUBLE": Kind.MIN, "MAXDOUBLE": Kind.MAX}
_COMPOUND = re.compile(r"COMPLEX|TAU_ATOMIC|RATE|HISTOGRAM|NDOUBLES|SCALE_FUNC")
_UNITS = {"sec": "s", "occ": "count", "": "count"}
#: What the library raises on a damaged file. It checks much of it with assertions.
_DAMAGE = (
    AssertionError, AttributeError, EOFError, IndexError, KeyError, OverflowError, RecursionError, TypeError,
    ValueError, ZeroDivisionError, ElementTree.ParseError, gzip.BadGzipFile, struct.error, tarfile.TarError, zlib.error,
)  # fmt: skip


def read(part: Part) -> None:
    faults = require("pycubexr.utils.exceptions", "cube")
    # CubeWriter 4.8 leaves wrong checksums in the archive's headers.
    warnings.filterwarnings("ignore", "Detected invalid checksum in CUBE file header")
    lenient = require("pycubexr.utils.custom_tarinfo", "cube").TarInfoWithoutCheck
    place = "archive"
    try:
        with tarfile.open(part.plain_file(), "r:", tarinfo=lenient) as archive:
            files = {member.name.removeprefix("./"): member for member in archive.getmembers()}
            place = "anchor.xml"
            profile = _Profile(part, _anchor(part, archive.extractfile(files[place])))
            for metric in profile.metrics():
                place = f"{metric.id}.data"
                if place in files or f"{metric.id}.index" in files:
                    index, data = (archive.extractfile(files[f"{metric.id}.{kind}"]) for kind in ("index", "data"))
                    profile.read_metric(metric, index, data)
    except HpcperfError:
        raise
    except (*_DAMAGE, faults.CorruptIndexError, faults.UnsupportedMetricFormatError) as problem:
        cause = f"the profile is cut off or damaged ({type(problem).__name__}: {str(problem)[:80]}). Copy it again."
        raise part.source.error(cause, place) from None
    profile.add_rows()


def _anchor(part: Part, file: Any) -> ElementTree.Element:
    text = file.read()
    if text.startswith(b"\x1f\x8b"):
        limit = MOST_RATIO * len(text) + FREE_BYTES
        text = zlib.decompressobj(31).decompress(text, limit)
        if len(text) == limit:
            raise part.source.error(TOO_EXPANDED, "anchor.xml")
    root = ElementTree.fromstring(text)
    if not (version := root.get("version", "")).startswith("4."):
        raise part.source.error(f"it has version {version!r} of the CUBE format, and hpcperf reads 4.x.", "anchor.xml")
    return root


class _Profile:
    def __init__(self, part: Part, root: ElementTree.Element) -> None:
        self._part, self._totals = part, Totals(part)
        self._anchor = _parse(root)
        part.metadata = {"creator": self._anchor.attrs["Creator"]} if self._anchor.attrs.get("Creator") else {}
        self._locations = np.array([part.add_location(place) for place in _locations(root)], np.int32)
        #: By the position of each call path, parents first.
        self._position: dict[int, int] = {}
        self._contexts: list[int] = []
        self._parents: list[int] = []
        waiting = [(node, -1) for node in reversed(self._anchor.cnodes)]
        while waiting:
            node, parent = waiting.pop()
            self._position[node.id] = len(self._contexts)
            self._contexts.append(
                part.tree.descend(self._contexts[parent] if parent >= 0 else ROOT, self._frames(node))
            )
            self._parents.append(parent)
            waiting += [(child, self._position[node.id]) for child in reversed(node.get_children())]
        self._columns: Columns = {}
        self._is_used = np.zeros(len(self._contexts) * len(self._locations), bool)
        self._extremes: list[str] = []

    def _frames(self, node: Any) -> list[Frame]:
        region = self._anchor.regions_by_id[node.callee_region_id]
        parameters = [Frame(f"parameter.{key}", str(value), region=False) for key, value in node.parameters.items()]
        return [*parameters, self._part.region(region.name or "<unnamed>")]

    def metrics(self) -> Iterator[Any]:
        for top in self._anchor.metrics:
            yield from top.get_all_children()

    def read_metric(self, metric: Any, index: Any, data: Any) -> None:
        if _COMPOUND.match(metric.data_type):
            self._part.note("dropped", "Metrics of compound types were left out", 1, f"such as {metric.name!r}")
            return
        parser = require("pycubexr.parsers.metrics_parser", "cube")
        stored = parser.extract_metric_values(metric=metric, index_file=index, data_file=data)
        kind = _EXTREMES.get(metric.data_type, Kind.EXCLUSIVE)
        dtype = np.int64 if kind == Kind.EXCLUSIVE and stored.values.dtype.kind in "iu" else np.float64
        values: Array = np.zeros((len(self._contexts), len(self._locations)), dtype)
        rows = [self._position[node] for node in stored.cnode_indices]
        values[rows] = (stored.values if kind == Kind.EXCLUSIVE else stored.values.astype(dtype)).reshape(
            len(rows), len(self._locations)
        )
        if metric.metric_type == "INCLUSIVE" and kind == Kind.EXCLUSIVE:
            values = self._exclusive(values, metric.name)
        values, unit = values.T.ravel(), _UNITS.get(metric.units or "", metric.units)
        if metric.name == "time":
            self._columns |= self._totals.duration(values, "s")
        else:
            added = self._totals.metric(metric.name, values, unit, kind)
            self._columns |= added | (self._totals.calls(values) if metric.name == "visits" else {})
            self._extremes += added if kind != Kind.EXCLUSIVE else []
        if kind == Kind.EXCLUSIVE:
            self._is_used |= values != 0

    def _exclusive(self, inclusive: Array, name: str) -> Array:
        is_count, exclusive = inclusive.dtype.kind == "i" and inclusive.min() >= 0, inclusive
        # Parents come first, so each row is taken from its parent's before its own children's are taken from it.
        for row, parent in enumerate(self._parents):
            if parent >= 0:
                exclusive[parent] -= exclusive[row]
        if is_count:
            text = f"{name} of some call paths is less than that of their children together; they have 0 of their own"
            self._part.note("repaired", text, int(np.sum(exclusive < 0)), metric=name)
            return np.maximum(exclusive, 0)
        return exclusive

    def add_rows(self) -> None:
        """A path that a location never took has no row, and no shortest or longest call."""
        for name in self._extremes:
            values = self._columns[name]
            is_unset = (np.abs(values) > 1e300) | (self._columns.get("calls", 1) == 0)
            self._columns[name] = np.where(is_unset, np.nan, values)
        used = slice(None) if self._is_used.all() else self._is_used
        locations = np.repeat(self._locations, len(self._contexts))
        contexts = np.tile(np.array(self._contexts, np.int32), len(self._locations))
        self._totals.add(locations[used], contexts[used], take(self._columns, used))


def _parse(root: ElementTree.Element) -> Any:
    """pycubexr's own entry refuses derived metrics, and the further roots that threads and tasks have."""
    parser = require("pycubexr.parsers.anchor_xml_parser", "cube")
    for metric in root.iter("metric"):
        metric.set("type", "INCLUSIVE" if metric.get("type") == "INCLUSIVE" else "EXCLUSIVE")
    helper, tree = parser.xml_parser_helper, ElementTree.ElementTree(root)
    anchor = parser.AnchorXMLParseResult(
        attrs=helper.parse_attrs(tree), metrics=helper.parse_metrics(tree), regions=helper.parse_regions(tree),
        cnodes=helper.parse_cnodes(tree), system_tree_nodes=[],
    )  # fmt: skip
    parser._metric_tree_enumerations(anchor)
    return anchor


def _locations(root: ElementTree.Element) -> list[Location]:
    """In the order of their ids, which is that of the values."""
    groups = list(_groups(root.find("system"), ""))
    ranks = {group.findtext("name"): int(group.findtext("rank", "0")) for group, _ in groups}
    places = {}
    for group, node in groups:
        creator = next((a.get("value") for a in group.findall("attr") if "Creating" in a.get("key", "")), None)
        rank = ranks.get(creator, 0) if creator else int(group.findtext("rank", "0"))
        for location in [*group.findall("location"), *group.findall("thread")]:
            place = Location(rank, location.findtext("rank", "0").strip(), node=node)
            if re.match("gpu|accelerator", location.findtext("type", "")):
                place.kind, place.thread = "stream", location.findtext("name", "")
                place.device = device[1] if (device := re.search(r"\[(\d+)[:\]]", place.thread)) else ""
            places[int(location.get("Id", ""))] = place
    return [places[number] for number in sorted(places)]


def _groups(parent: Any, node: str) -> Iterator[tuple[ElementTree.Element, str]]:
    """Each process with its node: the host's name, or else its place in the machine, such as rack 3/nodecard 30."""
    for child in parent:
        name, kind = child.findtext("name", ""), child.findtext("class", child.tag)
        if child.tag in ("locationgroup", "process"):
            yield child, node.removeprefix("/")
        elif kind == "node":
            yield from _groups(child, name.removeprefix("node "))
        elif child.tag in ("systemtreenode", "machine"):
            is_above_nodes = kind != "machine" and (not node or node.startswith("/"))
            yield from _groups(child, f"{node}/{name}" if is_above_nodes else node)
