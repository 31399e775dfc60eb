"""Whatever hpcperf writes to read again states its format's version, so that a newer one is never misread."""

import re
from pathlib import Path
from typing import TypeVar

import msgspec

from hpcperf.model.errors import HpcperfError

_Saved = TypeVar("_Saved", bound=msgspec.Struct)


class NewerFormatError(HpcperfError):
    """What a later hpcperf wrote. It is not damaged, so nothing may be written over it."""


class _Tagged(msgspec.Struct):
    format: str = ""


def check_version(path: Path, what: str, found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(
            f"{path} has {what} format {found}, and this hpcperf reads up to {known}. Upgrade hpcperf."
        )


def decode_saved(path: Path, text: str | bytes, kind: type[_Saved]) -> _Saved:
    """JSON whose member `format` is the tag of `kind`, such as hpcperf-plan-1. One typed by hand may leave that out."""
    family, _, known = str(kind.__struct_config__.tag).rpartition("-")
    if stated := re.fullmatch(family + r"-([0-9]{1,9})", msgspec.json.decode(text, type=_Tagged).format):
        check_version(path, family.removeprefix("hpcperf-"), int(stated[1]), int(known))
    return msgspec.json.decode(text, type=kind)
