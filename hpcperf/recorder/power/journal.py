"""The original settings of whatever is lowered, kept on disk so that they are restored even after `kill -9`.

This runs as root, so it trusts no file or folder that another user could have made or could replace.
"""

import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import msgspec

from hpcperf.model.errors import HpcperfError
from hpcperf.model.versions import decode_saved
from hpcperf.recorder.power.devices import Device, Setting
from hpcperf.recorder.sysfs import read_text
from hpcperf.runtime import spool

SYSFS = Path("/sys")
_RUN = Path("/run/hpcperf")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class _State(msgspec.Struct, tag_field="format", tag="hpcperf-power-state-1"):
    """It names devices and holds numbers, so no path that is written to ever comes from it."""

    boot: str
    sysfs: str
    originals: dict[str, Setting]


def socket_path(given: str | os.PathLike[str] | None, sysfs: Path) -> Path:
    """A tree that stands for /sys has a default of its own, apart from the node's real daemon."""
    if given:
        return Path(given).expanduser().absolute()
    if sysfs == SYSFS:
        return Path(spool.from_environment(spool.POWER_VARIABLES) or _RUN / "power.sock").absolute()
    tree = hashlib.sha256(bytes(sysfs)).hexdigest()[:8]
    return Path(tempfile.gettempdir(), f"hpcperf-{os.geteuid()}-{tree}", "power.sock")


def _trusted_folder(folder: Path) -> Path:
    """Make it if need be, and give it without links. Nobody else may be able to swap any part of its path."""
    for part in (*reversed(folder.parents), folder):
        if not os.path.lexists(part):
            part.mkdir(0o755)
            part.chmod(0o755)
        _require_trusted(part)
    resolved = folder.resolve()
    for part in (*resolved.parents, resolved):
        _require_trusted(part)
    return resolved


def _require_trusted(path: Path) -> None:
    status = path.lstat()
    is_shared = stat.S_ISDIR(status.st_mode) and status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
    if status.st_uid not in (0, os.geteuid()) or is_shared:
        raise HpcperfError(
            f"{path} belongs to another user, or others may write to it, so the daemon's files would not be safe "
            "there. Choose another --socket."
        )


def _open_own(path: Path, flags: int) -> int:
    if path.is_symlink():
        raise HpcperfError(f"{path} is a symbolic link, which the daemon does not follow. Remove it.")
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    status = os.fstat(descriptor)
    if (
        not stat.S_ISREG(status.st_mode)
        or status.st_uid != os.geteuid()
        or status.st_mode & 0o022
        or status.st_nlink > 1
    ):
        os.close(descriptor)
        raise HpcperfError(
            f"{path} is not a plain file that only this user can write, so it is not trusted. Remove it."
        )
    return descriptor


def _open_node_lock(sysfs: Path) -> int:
    """The same whatever the socket. Any user could lock /sys itself, and so keep root's daemon from starting."""
    if sysfs == SYSFS and os.geteuid() == 0:
        return _open_own(_trusted_folder(_RUN) / "node.lock", os.O_RDWR | os.O_CREAT)
    return os.open(sysfs, os.O_RDONLY)


class Journal:
    """While it is open, it holds the locks that keep a node to one daemon or benchmark."""

    def __init__(self, socket: Path, sysfs: Path, devices: Sequence[Device], dry_run: bool = False) -> None:
        self.socket, self._sysfs, self._dry_run = socket, str(sysfs), dry_run
        self._devices = {device.name: device for device in devices}
        self.originals: dict[str, Setting] = {}
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as self._locks:
            try:
                self.socket = _trusted_folder(self.socket.parent) / self.socket.name
                self._path = self.socket.with_name(f"{self.socket.name}.state")
                lock = self.socket.with_name(f"{self.socket.name}.lock")
                self._hold(_open_own(lock, os.O_RDWR | os.O_CREAT), str(self.socket))
                if not self._dry_run:  # a second one would take lowered settings for the originals
                    self._hold(_open_node_lock(Path(self._sysfs)), f"{self._sysfs}, with another socket")
            except OSError as problem:
                raise HpcperfError(
                    f"{problem.filename}: {problem.strerror}. Run as root, or choose another --socket."
                ) from None
            self._recover()
            self._locks = self._locks.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._locks:
            self.restore_all()

    def _hold(self, descriptor: int, place: str) -> None:
        self._locks.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HpcperfError(f"A power daemon or benchmark is running on {place}. Stop it first.") from None

    def _recover(self) -> None:
        if not os.path.lexists(self._path):
            return
        with os.fdopen(_open_own(self._path, os.O_RDONLY), "rb") as file:
            try:
                state = decode_saved(self._path, file.read(), _State)
            except msgspec.DecodeError as problem:
                raise HpcperfError(
                    f"{self._path} is damaged ({problem}). Check the node's settings, and then remove it."
                ) from None
        if state.sysfs != self._sysfs:
            raise HpcperfError(
                f"{self._path} holds settings of {state.sysfs!r}. Start with that --sysfs to restore them."
            )
        if self._dry_run:
            self.notes.append(
                f"{self._path} holds settings that a killed daemon left. A dry run does not restore them."
            )
        elif state.boot == read_text(_BOOT_ID):
            self.originals = state.originals
            if restored := self.restore_all():
                self.notes.append(f"Restored what an earlier daemon or benchmark left lowered: {', '.join(restored)}.")
        else:
            self._save()  # a reboot has reset everything

    def original(self, device: Device) -> Setting:
        """Its setting from before it was lowered, which is on disk by the time that this returns."""
        if device.name not in self.originals:
            self.keep([device])
        return self.originals[device.name]

    def keep(self, devices: Sequence[Device]) -> None:
        originals = {device.name: device.read() for device in devices} | self.originals
        self._save(originals)
        self.originals = originals

    def forget(self, names: Sequence[str]) -> None:
        for name in names:
            self.originals.pop(name, None)
        self._save()

    def write(self, device: Device, setting: Setting) -> None:
        if not self._dry_run:
            device.write(setting)

    def restore_all(self) -> list[str]:
        """What cannot be restored stays in the file, for the next start."""
        restored = []
        for name, setting in self.originals.items():
            try:
                if name not in self._devices:
                    raise OSError("there is no such device now")
                self.write(self._devices[name], setting)
                restored.append(name)
            except OSError as problem:
                self.notes.append(f"{name} could not be restored to {setting.level}: {problem}.")
        self.forget(restored)
        return restored

    def _save(self, originals: dict[str, Setting] | None = None) -> None:
        originals = self.originals if originals is None else originals
        if self._dry_run:
            return
        if not originals:
            self._path.unlink(missing_ok=True)
            return
        descriptor, draft = tempfile.mkstemp(dir=self._path.parent, prefix=f".{self._path.name}-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(msgspec.json.encode(_State(read_text(_BOOT_ID), self._sysfs, originals)))
            Path(draft).replace(self._path)
        finally:
            Path(draft).unlink(missing_ok=True)
