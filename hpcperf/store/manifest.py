"""What a segment says about itself. It is kept in the attributes of the segment's Zarr group.

The fields' names are the format, and so are their defaults, which are not written; that holds for the structs from
`model` too. Neither may change. A new field that a reader cannot ignore needs a new FORMAT_VERSION.
"""

from pathlib import PurePath
from typing import Any

from msgspec import Struct

from hpcperf.model.contexts import Frame
from hpcperf.model.errors import listing
from hpcperf.model.metrics import Metric
from hpcperf.model.notes import Note
from hpcperf.model.shapes import Location, SeriesInfo, Shape
from hpcperf.model.site import Site
from hpcperf.model.times import Clock
from hpcperf.model.variables import VariableRange
from hpcperf.store.warps import Warp

FORMAT_VERSION = 1
#: A segment's name, and the index of a source in it.
SourceId = tuple[str, int]
LABEL_CHUNK = 1 << 16


class ColumnInfo(Struct, omit_defaults=True, gc=False):
    array: str
    dtype: str
    metric: Metric | None = None
    is_text: bool = False  # if so it holds codes, and the array `<array>.labels` holds their texts
    #: If set, the labels are in chunks of LABEL_CHUNK, and a text may be among them more than once.
    label_count: int = 0
    #: In a pack, the start and stop of its own labels among those of the other parts.
    label_range: tuple[int, int] | None = None

    @property
    def own_labels(self) -> slice:
        return slice(*self.label_range or (0, self.label_count or None))

    @property
    def label_chunks(self) -> int:
        return -(-self.label_count // LABEL_CHUNK) or 1


class BlockIndex(Struct, omit_defaults=True, gc=False):
    """A block is a range of rows of one track within one chunk, in time order. These lists have one entry a block."""

    track: list[int] = []
    start: list[int] = []
    stop: list[int] = []
    first: list[int] = []  # times
    last: list[int] = []
    first_iteration: list[int] = []  # least and greatest, if the table has iterations
    last_iteration: list[int] = []


class TableInfo(Struct, omit_defaults=True, gc=False):
    """Its columns, rows and chunk length give the list of files that must exist."""

    rows: int
    chunk_rows: int
    columns: dict[str, ColumnInfo]
    blocks: BlockIndex
    #: In a pack, where its rows start in the one chunk that it shares with other parts.
    offset: int = 0

    @property
    def is_sharded(self) -> bool:
        return self.rows > self.chunk_rows


class Lineage(Struct):
    """Where the series of a merged part came from."""

    #: For each source that the part covers, its first and last time.
    extents: list[tuple[int, int]]
    #: For each series, the start and stop of its sources among those.
    ranges: list[tuple[int, int]]
    #: The series whose sources overlap in time.
    overlapping: list[int]


class PartInfo(Struct, omit_defaults=True, gc=False):
    name: str
    source: int
    clock: Clock
    is_trace: bool
    pack: str = ""  # the group that holds its tables, if it is too small for one of its own
    shift: int = 0  # added to every time on reading
    frames: list[Frame] = []
    locations: list[Location] = []
    series: list[SeriesInfo] = []
    tables: dict[Shape, TableInfo] = {}
    notes: list[Note] = []
    metadata: dict[str, str] = {}
    lineage: Lineage | None = None  # of a merged part
    variables: list[VariableRange] = []
    #: Whether a send is stamped when its call is over, and so perhaps after the message has arrived.
    stamps_sends_late: bool = False
    #: Whether its states are phases that were detected from sensors, and not measured.
    is_detected: bool = False

    @property
    def group(self) -> str:
        return self.pack or self.name

    @property
    def all_notes(self) -> list[Note]:
        return [*self.notes, *(note for series in self.series for note in series.notes)]

    @property
    def placed(self) -> list[Location | SeriesInfo]:
        """Whatever is on a node."""
        return [*self.locations, *self.series]


class SourceInfo(Struct):
    name: str
    path: str  # absolute; empty for a data frame
    sha256: str
    format: str


class SensorCorrection(Struct, omit_defaults=True):
    """What a sensor's clock read during a run. The warp's first and last times are the run's start and end."""

    name: str
    sources: list[SourceId]
    nodes: list[str]  # the run's
    warp: Warp
    error: int
    moves_with_run: bool = False  # if so, the run's anchor is added to the result


class Alignment(Struct, omit_defaults=True):
    """The corrections that were estimated for one run. They act on times as imported, with the part's shift."""

    run: str
    clock: Clock = Clock.UTC  # the run's, as imported
    sources: list[SourceId] = []  # its traces
    ranks: list[tuple[int, Warp]] = []
    sensors: list[SensorCorrection] = []
    #: Added to the run's times, which puts them on the wall clock of the first of the sensors.
    anchor: int | None = None


class Manifest(Struct, omit_defaults=True):
    version: int
    created: int  # Unix nanoseconds; orders the imports
    software: str
    run: str | None = None
    options: dict[str, Any] = {}
    sources: list[SourceInfo] = []
    parts: list[PartInfo] = []
    #: The zone in which stamps that name none were read.
    zone: str = "UTC"
    #: A site file, which replaces any earlier one.
    site: Site | None = None
    #: The sources that this segment supersedes, as (segment, index of the source in it).
    removes: list[SourceId] = []
    #: Corrections of clocks. Each replaces any earlier one of its run.
    alignments: list[Alignment] = []
    #: The lost segments that the store goes on without.
    forgets: list[str] = []

    def stands_alone(self, source: int) -> bool:
        """Whether a source is the site's own data, on the wall clock, whichever run it was imported with."""
        own = [part for part in self.parts if part.source == source]
        return all(part.clock == Clock.UTC and not (part.is_trace or part.locations or part.shift) for part in own)

    def is_beside_run(self, source: int) -> bool:
        """Whether it is such a source, and came with traces, which are what the run's name is for."""
        return self.stands_alone(source) and any(part.is_trace for part in self.parts)


class LedgerEntry(Struct, omit_defaults=True, gc=False):
    #: In words, for the message about its loss.
    holds: str
    sources: int = 0
    #: Whether it acts on other segments, and so is needed even if its own sources are removed.
    amends: bool = False

    @classmethod
    def of(cls, manifest: Manifest) -> "LedgerEntry":
        amendments = {
            "the site file": manifest.site is not None,
            "the removal of earlier imports": bool(manifest.removes or manifest.forgets),
            "corrections of clocks": bool(manifest.alignments),
        }
        sources = listing((PurePath(source.name).name for source in manifest.sources), 2)
        held = [f"run {manifest.run} ({sources})" if manifest.run else sources] * bool(sources)
        held += [what for what, is_held in amendments.items() if is_held]
        return cls(" and ".join(held), len(manifest.sources), any(amendments.values()))


class Ledger(Struct):
    """Every segment that was committed, by its name. It is in the attributes of the store's own group."""

    version: int
    segments: dict[str, LedgerEntry]


class MergedPart(Struct):
    info: PartInfo
    #: The sources whose readings it holds, oldest first.
    covers: list[SourceId]


class Merge(Struct, eq=False):
    """A copy of the series of many small imports, which is read in their place. It is derived."""

    version: int
    name: str
    #: Their manifests by segment, less the parts that it stands for.
    members: dict[str, Manifest]
    parts: list[MergedPart]
