"""Puts files in a user's folder without overwriting any that the simulator did not write."""

import hashlib
from pathlib import Path

from hpcperf.model.errors import HpcperfError

#: The checksums of every file that the simulator has written in a folder.
RECORD = ".simulated"


def deliver(files: dict[str, bytes], folder: Path) -> None:
    """Write all the files, by their paths within `folder`, or none."""
    record = folder / RECORD
    recorded = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
    for name, content in files.items():
        path = folder / name
        if not path.exists() and not path.is_symlink():
            continue
        present = path.read_bytes() if path.is_file() else None
        if present is None or (present != content and _entry(name, present) not in recorded):
            raise HpcperfError(
                f"{path} is not as the simulator wrote it, and was left alone. Move it, or name another folder."
            )
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    # Recorded first and never forgotten, so that an interrupted call leaves nothing that the next one refuses.
    with record.open("a", encoding="utf-8") as file:
        file.writelines(f"{entry}\n" for entry in map(_entry, files, files.values()) if entry not in recorded)
    for name, content in files.items():
        if not (path := folder / name).exists() or path.read_bytes() != content:
            path.write_bytes(content)


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"
