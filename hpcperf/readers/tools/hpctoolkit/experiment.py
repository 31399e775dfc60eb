"""A database of hpcprof from before 2022: experiment.xml, and each thread's values in a .metric-db file."""

import re
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from hpcperf.model.contexts import ROOT
from hpcperf.model.errors import HpcperfError
from hpcperf.model.shapes import Location
from hpcperf.readers.part import Part
from hpcperf.readers.tools.hpctoolkit.metrics import Profiles

_THREAD_FILE = re.compile(r"-(\d{1,9})-(\d{1,9})-(\w+)-\d+-\d+\.metric-db$")
_HEADER = struct.Struct(">18s5scii")
#: Streams of GPUs are numbered as threads, from here.
_FIRST_STREAM = 500
#: An inclusive total: of one thread, or summed over all.
_INCLUSIVE = re.compile(r"(?:\d+\.)?(.*?)(?::Sum|\.\[(\d+),(\d+)\])? \(I\)")
#: Each function's element, and its context.
Functions = list[tuple[ElementTree.Element, int]]


def read(part: Part) -> None:
    assert part.source.path is not None
    try:
        with part.source.open() as file:
            root = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as problem:
        raise part.source.error(f"the XML is cut off or damaged ({problem}). Copy the database again.") from None
    if not (version := root.get("version", "")).startswith("2."):
        raise part.source.error(
            f"it has version {version!r}, and hpcperf reads 2.x. Make the database anew with hpcprof."
        )
    functions = _functions(part, root)
    files = sorted(part.source.path.parent.glob("*.metric-db"))
    try:
        if files:
            _add_threads(part, root, functions, files)
        else:
            _add_totals(part, root, functions)
    except (KeyError, OverflowError, ValueError) as problem:
        if isinstance(problem, HpcperfError):
            raise
        raise part.source.error(f"an id or a value is damaged ({problem}). Copy the database again.") from None


def _functions(part: Part, root: ElementTree.Element) -> Functions:
    names = {entry.get("i"): entry.get("n", "") for entry in root.iter("Procedure")}
    found, waiting = [], [(data, ROOT) for data in root.iter("SecCallPathProfileData")]
    while waiting:
        element, context = waiting.pop()
        name = names.get(element.get("n"), "")
        # An inlined call is a nameless element for the call's line, around one for the function.
        if element.tag == "PF" or (element.tag == "Pr" and name not in ("", "<inline>")):
            context = part.tree.child(context, part.region(name or "<unknown procedure>"))
            found.append((element, context))
        waiting += [(child, context) for child in reversed(element) if child.tag != "M"]
    return found


def _add_threads(part: Part, root: ElementTree.Element, functions: Functions, files: list[Path]) -> None:
    declared = sorted(root.iter("MetricDB"), key=lambda entry: int(entry.attrib["i"]))
    metrics = {
        column: found[1] for column, entry in enumerate(declared) if (found := _INCLUSIVE.fullmatch(entry.attrib["n"]))
    }
    profiles = Profiles(part, list(metrics.values()))
    rows = np.array([int(element.attrib["i"]) - 1 for element, _ in functions], np.int64)
    contexts = np.repeat(np.array([context for _, context in functions], np.int64), len(metrics))
    for path in files:
        data, named = path.read_bytes(), _THREAD_FILE.search(path.name)
        _, _, order, nodes, width = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size))
        fits = (
            width == len(declared)
            and len(data) == _HEADER.size + 8 * nodes * width
            and np.all((rows >= 0) & (rows < nodes))
        )
        if order != b"b" or not named or not fits:
            raise part.source.error("the file is cut off, or not of this database. Copy it again.", path.name)
        values = np.frombuffer(data, ">f8", offset=_HEADER.size).reshape(nodes, width)[rows][:, list(metrics)]
        place = Location(int(named[1]), str(int(named[2])), node=named[3])
        place.kind = "stream" if int(named[2]) >= _FIRST_STREAM else "thread"
        indexes = np.tile(np.arange(len(metrics)), len(rows))
        profiles.add(part.add_location(place), indexes, contexts, values.ravel().astype(float))


def _add_totals(part: Part, root: ElementTree.Element, functions: Functions) -> None:
    """Without those files, the XML has the values: for each thread if they are few, and else summed."""
    stored = (
        entry
        for entry in root.iter("Metric")
        if entry.get("v") in (None, "raw", "final") or ":Sum" in entry.get("n", "")
    )
    metrics = {entry.get("i"): found for entry in stored if (found := _INCLUSIVE.fullmatch(entry.get("n", "")))}
    if any(found[2] for found in metrics.values()):
        metrics = {number: found for number, found in metrics.items() if found[2]}
    elif any(":Sum" in found[0] for found in metrics.values()):
        metrics = {number: found for number, found in metrics.items() if ":Sum" in found[0]}
    names = list(dict.fromkeys(found[1] for found in metrics.values()))
    threads: dict[tuple[str | None, str | None], list[tuple[int, int, float]]] = {}
    for element, context in functions:
        for value in element.findall("M"):
            if found := metrics.get(value.get("n")):
                threads.setdefault((found[2], found[3]), []).append(
                    (names.index(found[1]), context, float(value.attrib["v"]))
                )
    profiles = Profiles(part, names)
    for (rank, thread), values in sorted(threads.items(), key=lambda item: int(item[0][1] or 0)):
        location = part.add_location(Location(int(rank) if rank else None, thread or ""))
        profiles.add(location, *map(np.array, zip(*values, strict=True)))
