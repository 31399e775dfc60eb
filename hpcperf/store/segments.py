"""The store's directory: listing its segments, adding one with a single rename, and entering it in the ledger."""

import errno
import json
import os
import time
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import msgspec

from hpcperf.model.errors import HpcperfError
from hpcperf.model.versions import NewerFormatError, check_version
from hpcperf.store.chunks import group_metadata
from hpcperf.store.manifest import FORMAT_VERSION, Ledger, LedgerEntry, Manifest, Merge, SourceId
from hpcperf.store.workspaces import sweep, workspace

SEGMENTS, DERIVED, STAGING = "segments", "derived", ".staging"
T = TypeVar("T", Manifest, Merge, Ledger)
_NO_ROOM = "Free some space, or put the store elsewhere, and run the command again."
_NO_WRITING = "Copy the store, or ask its owner to run the command."
_REMEDIES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: _NO_ROOM,
    errno.EROFS: _NO_WRITING,
    errno.EACCES: _NO_WRITING,
}


@dataclass(frozen=True, eq=False)
class Segment:
    folder: Path
    manifest: Manifest
    #: If set, the manifest lacks the parts that this merge stands for.
    merge: Merge | None = None
    #: Set on the stand-in for a segment that a merged part is given: the ids of its manifest's sources.
    covers: tuple[SourceId, ...] = ()

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def whole(self) -> "Segment":
        return Segment(self.folder, read_manifest(self.folder)) if self.merge else self


class _Attributes(msgspec.Struct):
    hpcperf: msgspec.Raw
    hpcperf_crc32: int | None = None


class _Group(msgspec.Struct):
    attributes: _Attributes


class _Versioned(msgspec.Struct):
    version: int


def is_store(root: Path) -> bool:
    """Either marker will do, so that the loss of one to a purge loses nothing."""
    return (root / SEGMENTS).is_dir() and any((group / "zarr.json").is_file() for group in (root, root / SEGMENTS))


def segment_folders(root: Path) -> list[Path]:
    with os.scandir(root / SEGMENTS) as entries:  # which tells directories without a call for each
        return [Path(entry.path) for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def removed_sources(segments: list[Segment]) -> set[SourceId]:
    return {source for segment in segments for source in segment.manifest.removes}


def read_manifest(folder: Path) -> Manifest:
    return read_described(folder, Manifest)


def read_described(folder: Path, kind: type[T]) -> T:
    """What `description` has put in a group's attributes."""
    path = folder / "zarr.json"
    try:
        attributes = msgspec.json.decode(path.read_bytes(), type=_Group).attributes
        described, checksum = attributes.hpcperf, attributes.hpcperf_crc32
        check_version(folder, "store", msgspec.json.decode(described, type=_Versioned).version, FORMAT_VERSION)
        if checksum is not None and not _has_checksum(described, checksum):
            raise ValueError("its checksum is wrong")
        return msgspec.json.decode(described, type=kind)
    except NewerFormatError:
        raise
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as problem:
        raise HpcperfError(
            f"{path}: the description of this segment is missing or damaged ({problem}). Restore it from a copy. "
            "Or delete the segment's directory; hpcperf check then says what it held, and how to go on without it."
        ) from None


def read_ledger(root: Path) -> dict[str, LedgerEntry]:
    """Read it before listing the segments, which then include all that it names. A damaged one names none."""
    try:
        return read_described(root, Ledger).segments
    except NewerFormatError:
        raise
    except HpcperfError:
        return {}


def _update_ledger(root: Path, scratch: Path, known: dict[str, Manifest]) -> None:
    """Enter every segment that it lacks. So one that a crash or a simultaneous writer left out is entered later."""
    with suppress(OSError, HpcperfError):  # the segments have landed, and answers do not need the ledger
        ledger = read_ledger(root)
        fresh = [folder for folder in segment_folders(root) if folder.name not in ledger]
        for folder in sorted(fresh):
            ledger[folder.name] = LedgerEntry.of(known.get(folder.name) or read_manifest(folder))
        if fresh:
            draft = scratch / "ledger.json"
            draft.write_text(description(Ledger(FORMAT_VERSION, ledger)))
            _sync(draft)
            draft.replace(root / "zarr.json")


def _has_checksum(described: msgspec.Raw, checksum: int) -> bool:
    """It is encoded anew only if some tool has laid the file out anew."""
    return checksum == zlib.crc32(described) or checksum == zlib.crc32(
        json.dumps(json.loads(bytes(described))).encode()
    )


def description(described: Manifest | Merge | Ledger) -> str:
    """The metadata of a group that holds `described` in its attributes, with a checksum."""
    attributes = msgspec.to_builtins(described)
    text = json.dumps(attributes)
    try:
        msgspec.json.decode(text, type=type(described))
    except msgspec.MsgspecError as problem:  # one such segment would keep the whole store from opening
        raise HpcperfError(f"A source holds an infinite number or a name that is no text: {problem}.") from None
    return group_metadata({"hpcperf_crc32": zlib.crc32(text.encode()), "hpcperf": attributes})


def new_manifest(after: list[Segment]) -> Manifest:
    """A manifest that sorts after the given segments, even if this machine's clock is behind their writer's."""
    created = max([time.time_ns(), *(segment.manifest.created + 1 for segment in after)])
    return Manifest(FORMAT_VERSION, created, f"hpcperf {version('hpcperf')}")


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """A private directory on the store's file system. Whatever is not committed from it leaves no trace."""
    if root.exists() and not is_store(root) and not (root.is_dir() and _is_unfinished(root)):
        raise HpcperfError(f"{root} exists and is not an hpcperf store. The store comes first: STORE PATH...")
    absent = [path for path in (root, *root.parents) if not path.exists()]
    try:
        with workspace(root / STAGING) as folder:
            sweep(folder)
            try:
                yield folder
            except FileNotFoundError:
                if folder.exists():
                    raise
                raise HpcperfError(f"{folder} was deleted while it was in use; run the command again.") from None
    except OSError as problem:
        if problem.errno not in _REMEDIES:
            raise
        raise HpcperfError(f"{root} cannot be written: {problem.strerror}. {_REMEDIES[problem.errno]}") from None
    finally:
        for path in (root / STAGING, *absent):
            with suppress(OSError):
                path.rmdir()


def _is_unfinished(root: Path) -> bool:
    """Whether a directory is empty, or is a store that another import is making just now."""
    return {path.name for path in root.iterdir()} <= {STAGING, SEGMENTS} or is_store(root)


def clean_up(root: Path) -> None:
    """Delete the leftovers of dead imports, and enter what they committed, if the store can be written."""
    if (root / STAGING).exists():
        with suppress(HpcperfError), staging(root) as folder:
            _update_ledger(root, folder, {})


def commit(root: Path, staged: Path, name: str, manifest: Manifest, synced: Collection[str] = ()) -> bool:
    """Make a staged directory a segment. False if one of that name, and so of that content, is there already.

    `synced` names the entries of the directory that are on the disk already.
    """
    staged.mkdir(exist_ok=True)
    (staged / "zarr.json").write_text(description(manifest))
    for path in staged.iterdir():
        if path.name not in synced:
            sync_tree(path)
    _sync(staged)
    (root / SEGMENTS).mkdir(exist_ok=True)
    for group in (root / SEGMENTS, root):
        if not (group / "zarr.json").exists():
            marker = staged.parent / "zarr.json"
            marker.write_text(group_metadata())
            marker.replace(group / "zarr.json")
    try:
        staged.rename(root / SEGMENTS / name)
    except OSError:
        if (root / SEGMENTS / name).is_dir():
            return False
        raise
    _sync(root / SEGMENTS)
    _update_ledger(root, staged.parent, {name: manifest})
    return True


def amend(root: Path, manifest: Manifest) -> None:
    """Commit a segment that holds no data."""
    with staging(root) as folder:
        commit(root, folder / "segment", uuid.uuid4().hex[:16], manifest)


def sync_tree(top: Path) -> None:
    for path in (*top.rglob("*"), top):
        _sync(path)


def _sync(path: Path) -> None:
    """Without this, a crash could keep the rename and lose the data."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
