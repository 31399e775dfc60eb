"""The store's directory: listing its segments, and adding one with a single rename."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec

from hpcperf.model.errors import HpcperfError
from hpcperf.store.chunks import describe_group, group_metadata
from hpcperf.store.manifest import FORMAT_VERSION, Manifest

SEGMENTS, DERIVED, STAGING = "segments", "derived", ".staging"


@dataclass(frozen=True, eq=False)
class Segment:
    folder: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.folder.name


def is_store(root: Path) -> bool:
    return (root / "zarr.json").is_file() and (root / SEGMENTS).is_dir()


def read_segments(root: Path) -> list[Segment]:
    """The committed segments, oldest first."""
    folders = [path for path in (root / SEGMENTS).iterdir() if path.is_dir() and not path.name.startswith(".")]
    segments = [Segment(folder, _read_manifest(folder)) for folder in folders]
    return sorted(segments, key=lambda segment: (segment.manifest.created, segment.name))


def _read_manifest(folder: Path) -> Manifest:
    path = folder / "zarr.json"
    try:
        described = json.loads(path.read_bytes())["attributes"]["hpcperf"]
        if described["version"] > FORMAT_VERSION:
            raise HpcperfError(
                f"{folder} has store format {described['version']}, and this hpcperf reads up to {FORMAT_VERSION}. "
                "Upgrade hpcperf."
            )
        return msgspec.convert(described, Manifest)
    except (OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError, msgspec.ValidationError) as problem:
        raise HpcperfError(
            f"{path}: the description of this segment is missing or damaged ({problem}). "
            "Restore it from a copy, or delete the segment's directory and import its sources again."
        ) from None


def new_manifest(after: list[Segment]) -> Manifest:
    """A manifest that sorts after the given segments, even if this machine's clock is behind their writer's."""
    created = max([time.time_ns(), *(segment.manifest.created + 1 for segment in after)])
    return Manifest(FORMAT_VERSION, created, f"hpcperf {version('hpcperf')}")


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """A private directory on the store's file system. Whatever is not committed from it leaves no trace."""
    if root.exists() and not is_store(root):
        ours = {STAGING, SEGMENTS}
        if not root.is_dir() or not ({path.name for path in root.iterdir()} <= ours or is_store(root)):
            raise HpcperfError(f"{root} exists and is not an hpcperf store. The store comes first: STORE PATH...")
    absent = [path for path in (root, *root.parents) if not path.exists()]
    folder = root / STAGING / uuid.uuid4().hex
    try:
        while not folder.is_dir():
            with suppress(FileNotFoundError):  # another import has just tidied the parent away
                folder.mkdir(parents=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for path in (folder.parent, *absent):
            with suppress(OSError):
                path.rmdir()


def commit(root: Path, staged: Path, name: str, manifest: Manifest) -> bool:
    """Make a staged directory a segment. False if one of that name, and so of that content, is there already."""
    describe_group(staged, {"hpcperf": msgspec.to_builtins(manifest)})
    for path in (*staged.rglob("*"), staged):
        _sync(path)
    if not is_store(root):
        (root / SEGMENTS).mkdir(exist_ok=True)
        for group in (root / SEGMENTS, root):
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
    return True


def _sync(path: Path) -> None:
    """Without this, a crash could keep the rename and lose the data."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
