"""A recording's folder, which lies hidden in its store until the run has been imported."""

import json
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from hpcperf.model.errors import HpcperfError
from hpcperf.model.recording import Recording
from hpcperf.model.versions import decode_saved
from hpcperf.runtime import spool
from hpcperf.runtime.spool import Header

SPOOLS = ".spool"
#: Marks that tell followers how the import has ended.
STORED, NOT_STORED = ".stored", ".not-stored"
_POLL_SECONDS = 0.05


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return holds


class SpoolFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, root: Path, name: str, recording: Recording, regions: bool) -> "SpoolFolder":
        """Make it whole with one rename, or join the folder of that name that another task of the job has made."""
        (root / SPOOLS).mkdir(exist_ok=True)
        folder = cls(root / SPOOLS / name)
        with tempfile.TemporaryDirectory(dir=root / SPOOLS, prefix=".") as scratch:
            staged = cls(Path(scratch, name))
            staged.path.mkdir()
            # An import names its run after this file.
            stem = re.sub(r"[^\w.+-]", "_", recording.run).lstrip(".")[:100] or "run"
            (staged.path / f"{stem}.json").write_bytes(msgspec.json.encode(recording))
            staged.switch_regions(regions)
            try:
                staged.path.rename(folder.path)
            except OSError:
                if not folder.path.is_dir():
                    raise
        return folder

    @property
    def anchor(self) -> Path:
        if found := sorted(self.path.glob("*.json")):
            return found[0]
        raise FileNotFoundError(f"{self.path} holds no recording")

    def recording(self) -> Recording:
        anchor = self.anchor
        return decode_saved(anchor, anchor.read_bytes(), Recording)

    def headers(self, role: str) -> list[Header]:
        return list(filter(None, map(spool.read_header, self.path.glob(f"{role}-*.spool"))))

    def is_live(self) -> bool:
        return any(header and header.is_alive for header in map(spool.read_header, self.path.glob("command-*.spool")))

    def is_abandoned(self) -> bool:
        """Whether its `record` died while the command ran, or has not imported it in an hour."""
        try:
            long_ago = time.time_ns() - 3600 * 10**9
            return not self.is_live() and any(not one.ended or one.until < long_ago for one in self.headers("command"))
        except OSError:
            return False

    def regions(self) -> tuple[bool, list[str]]:
        """Whether regions are recorded everywhere, and else in which phases."""
        switches = json.loads((self.path / spool.REGIONS_FILE).read_bytes())
        return switches["everywhere"], switches["phases"]

    def switch_regions(self, on: bool, phase: str | None = None) -> None:
        everywhere, phases = (on, []) if phase is None else self.regions()
        if phase is not None and everywhere and not on:
            raise HpcperfError("Regions are on everywhere. Switch them off, and then on in the phases that you want.")
        if phase is not None:
            phases = sorted({*phases, phase} if on else set(phases) - {phase})
        draft = self.path / f"{spool.REGIONS_FILE}-{time.time_ns()}"
        draft.write_text(json.dumps({"everywhere": everywhere, "phases": phases}))
        draft.replace(self.path / spool.REGIONS_FILE)

    def mark(self, outcome: str) -> None:
        with suppress(OSError):
            (self.path / outcome).touch()

    def followers(self) -> list[Path]:
        """The marks of those who are still reading it."""
        return list(self.path.glob(".follower-*"))


def folders_of(root: Path) -> list[SpoolFolder]:
    return [SpoolFolder(path) for path in sorted((root / SPOOLS).glob("[!.]*"))]


def live_folder(root: Path, run: str | None) -> SpoolFolder | None:
    found = {}
    for folder in folders_of(root):
        try:
            if folder.is_live() and run in (None, name := folder.recording().run):
                found[name] = folder
        except (OSError, msgspec.DecodeError):  # another user's, or just imported
            continue
    if len(found) > 1:
        raise HpcperfError(f"Several runs are being recorded: {', '.join(sorted(found))}. Name one with --run.")
    return next(iter(found.values()), None)
