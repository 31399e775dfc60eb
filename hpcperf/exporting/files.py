"""Writing a file so that it is there whole or not at all."""

import gzip
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from hpcperf.model.errors import HpcperfError


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """A path of the output's name in a new directory. What is written there is moved beside the output at the end."""
    try:
        if output.exists() and not output.is_file():
            raise HpcperfError(f"{output} is a directory or a device. Name a file.")
        output.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".export-", dir=output.parent))
        try:
            yield folder / output.name
            for path in sorted(folder.iterdir(), key=lambda path: path.name == output.name):
                path.replace(output.with_name(path.name))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as problem:
        raise HpcperfError(f"{output} cannot be written: {problem.strerror or problem}.") from None


def open_bytes(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path, "wb", compresslevel=3) if path.suffix.lower() == ".gz" else path.open("wb"))


def open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), "utf-8", "replace", newline="\n")


def anchor_for(output: Path) -> Path:
    """An archive is an anchor file, a file of definitions and a directory. None of them is ever overwritten."""
    anchor = output if output.suffix == ".otf2" else output / "traces.otf2"
    for path in (anchor, anchor.with_suffix(".def"), anchor.with_suffix("")):
        if path.exists():
            raise HpcperfError(f"{path} exists, and an archive does not replace another. Remove it, or name another.")
    return anchor
