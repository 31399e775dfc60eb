"""The private directories of writers under way: telling live ones from leftovers, and taking turns.

Nothing here uses file locks, which Lustre and NFS offer or not according to how they are mounted.
"""

import hashlib
import os
import random
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

HEARTBEAT_SECONDS = 10.0
#: Another host's workspace is a leftover after this long without a heartbeat. A suspended job has none either.
ABANDONED_SECONDS = 24 * 3600
#: A silent writer is not waited for longer than this.
_TURN_SECONDS = 120
_TURN = "turn"
_ATTEMPTS = 100


@cache
def _host() -> str:
    """Processes with the same value see the same process ids. A host's name alone does not promise that."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").stat().st_ino)]
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()[:12]


@contextmanager
def workspace(parent: Path) -> Iterator[Path]:
    """A directory that is named after this process, and is touched regularly for other hosts to see."""
    folder = parent / f"{_host()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
    finished = threading.Event()
    try:
        for _ in range(_ATTEMPTS):
            # Another writer may tidy the parents away at any moment.
            with suppress(FileNotFoundError, FileExistsError):
                folder.mkdir(parents=True)
                break
        else:
            folder.mkdir(parents=True)
        threading.Thread(target=_beat, args=(folder, finished), daemon=True).start()
        yield folder
    finally:
        finished.set()
        _delete(folder)


def _beat(folder: Path, finished: threading.Event) -> None:
    while not finished.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):
            os.utime(folder)


def _delete(folder: Path) -> None:
    """The rename stops tasks that are still writing there, and keeps a half-deleted segment from being committed."""
    with suppress(OSError):
        folder = folder.rename(folder.with_name(f"{folder.name}.deleted"))
    shutil.rmtree(folder, ignore_errors=True)


def _owner_is_alive(folder: Path) -> bool | None:
    """None if its owner is on another host."""
    host, _, rest = folder.name.partition("-")
    if host != _host():
        return None
    try:
        os.kill(int(rest.partition("-")[0]), 0)
    except (ProcessLookupError, ValueError):
        return False
    except PermissionError:  # another user's
        pass
    return True


def _silent_seconds(folder: Path, own: Path) -> float:
    """Both stamps are the file system's, so the clock of this host does not matter."""
    return own.stat().st_mtime - folder.stat().st_mtime


def sweep(own: Path) -> None:
    """Delete what dead writers left beside a new workspace."""
    for folder in list(own.parent.iterdir()):
        with suppress(OSError):  # its owner has just finished, or another writer is sweeping too
            alive = _owner_is_alive(folder)
            if alive is False or (alive is None and _silent_seconds(folder, own) > ABANDONED_SECONDS):
                _delete(folder)


@contextmanager
def turn(own: Path) -> Iterator[None]:
    """Keep other writers out of their `turn`.

    Each raises a flag and then looks for the others', so of two that come together at least one backs off.
    """
    flag = own / _TURN
    try:
        flag.touch()
        while any(_has_turn(folder, own) for folder in own.parent.iterdir() if folder != own):
            flag.unlink()
            time.sleep(random.SystemRandom().uniform(0.01, 0.2))
            flag.touch()
        yield
    finally:
        with suppress(OSError):
            flag.unlink()


def _has_turn(folder: Path, own: Path) -> bool:
    try:
        if _TURN not in os.listdir(folder):  # noqa: PTH208 (a listing, since NFS remembers that a name was absent)
            return False
        return _owner_is_alive(folder) is not False and _silent_seconds(folder, own) < _TURN_SECONDS
    except OSError:
        return False
