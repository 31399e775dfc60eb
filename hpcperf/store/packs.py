"""Small parts share their arrays. Otherwise ten thousand rank files would become half a million files and folders."""

from dataclasses import dataclass, field
from pathlib import Path

from hpcperf.model.settings import setting
from hpcperf.model.shapes import NONE, Columns, Shape, concatenate
from hpcperf.store.chunks import new_group
from hpcperf.store.manifest import PartInfo, TableInfo
from hpcperf.store.writer import write_labels, write_table

#: The texts of a part's columns of codes, by shape and column.
Vocabularies = dict[tuple[Shape, str], dict[str, int]]


def most_packed_rows() -> int:
    """A part may have this many rows in a table, and a pack is full with as many. So a pack's table is one chunk."""
    return setting("chunk-rows") // 16


@dataclass
class _Shared:
    batches: list[Columns] = field(default_factory=list)
    rows: int = 0


class _Pack:
    """Parts whose tables have the same columns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tables: dict[Shape, _Shared] = {}
        #: By shape and column: the labels so far, and where each distinct list of them starts.
        self._labels: dict[tuple[Shape, str], tuple[list[str], dict[tuple[str, ...], int]]] = {}
        self._trees: dict[bytes, int] = {}

    @property
    def is_full(self) -> bool:
        sizes = [shared.rows for shared in self._tables.values()] + [len(texts) for texts, _ in self._labels.values()]
        return max(sizes, default=0) >= most_packed_rows()

    def add(self, shape: Shape, table: TableInfo, rows: Columns, vocabularies: Vocabularies) -> None:
        shared = self._tables.setdefault(shape, _Shared())
        table.offset = shared.rows
        if shape == "contexts":
            table.offset = self._trees.setdefault(b"".join(values.tobytes() for values in rows.values()), shared.rows)
        if table.offset < shared.rows:
            return
        for name in (name for name in rows if (shape, name) in vocabularies):
            (texts, starts), own = self._labels.setdefault((shape, name), ([], {})), (*vocabularies[shape, name], NONE)
            start = starts.setdefault(own, len(texts))
            texts += own if start == len(texts) else ()
            table.columns[name].is_text, table.columns[name].label_range = True, (start, start + len(own))
        shared.batches.append(rows)
        shared.rows += table.rows

    def write(self) -> None:
        new_group(self.folder)
        for shape, shared in self._tables.items():
            for name, column in write_table(self.folder / shape, [(0, concatenate(shared.batches))]).columns.items():
                if (shape, name) in self._labels:
                    write_labels(self.folder / shape, column, self._labels[shape, name][0][:-1])  # which adds the last


class Packer:
    """Writes packs as `<prefix>-<n>`."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._open: dict[tuple[object, ...], _Pack] = {}
        self.folders: list[Path] = []

    def add(self, info: PartInfo, rows: dict[Shape, Columns], vocabularies: Vocabularies) -> None:
        kind = tuple(
            (shape, name, column.dtype, (shape, name) in vocabularies)
            for shape, table in info.tables.items()
            for name, column in table.columns.items()
        )
        if kind not in self._open:
            self.folders.append(self._prefix.with_name(f"{self._prefix.name}-{len(self.folders)}"))
            self._open[kind] = _Pack(self.folders[-1])
        pack = self._open[kind]
        info.pack = pack.folder.name
        for shape, table in info.tables.items():
            pack.add(shape, table, rows[shape], vocabularies)
        if pack.is_full:
            self._open.pop(kind).write()

    def finish(self) -> None:
        while self._open:
            self._open.popitem()[1].write()
