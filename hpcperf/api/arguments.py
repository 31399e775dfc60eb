"""Arguments, in the forms that users give them in. Nothing heavy is imported, since `record` runs in every task."""

import datetime as dt
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hpcperf.model.errors import HpcperfError, listing
from hpcperf.model.times import parse_duration

if TYPE_CHECKING:
    from hpcperf.api.handle import StorePath

T = TypeVar("T")
FilePath = str | os.PathLike[str]
Names = str | Iterable[str]
#: Text such as `10min`, or seconds.
Length = str | float | dt.timedelta
Assignments = str | Iterable[str] | Mapping[str, Any]


def root_of(store: "StorePath") -> Path:
    return Path(store).expanduser() if isinstance(store, str | os.PathLike) else store.path


def listed(given: T | Iterable[T] | None) -> list[T]:
    """For an option that takes one value or several."""
    if given is None:
        return []
    return [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def texts(given: Names | None) -> list[str]:
    return listed(given)


def spread(arguments: Iterable[Any]) -> list[Any]:
    """For `*paths` and the like, any of which may be a list. A data frame is one source."""
    return [one for given in arguments for one in (given if isinstance(given, list | tuple) else [given])]


def header_names(given: Names | None) -> tuple[str, ...]:
    """An empty name keeps its place."""
    return tuple(name.strip() for name in (given.split(",") if given and isinstance(given, str) else given or ()))


def assignments(given: Assignments) -> tuple[str, ...]:
    return tuple([f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else texts(given))


def metadata(given: Assignments) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in assignments(given)]
    if malformed := [key for key, equals, _ in pairs if not equals or not key.strip()]:
        raise HpcperfError(f"--set {malformed[0]!r} is not of the form KEY=VALUE.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def nanoseconds(given: Length, flag: str) -> int:
    """A bare number is seconds, on the command line as in Python."""
    is_bare = isinstance(given, str) and given.rstrip()[-1:].isdecimal() and ":" not in given
    try:
        return parse_duration(f"{given}s" if is_bare else given)
    except HpcperfError as problem:
        raise HpcperfError(f"{flag}: {problem}") from None


def one_of(given: str, choices: Iterable[str], flag: str) -> str:
    if (chosen := str(given).lower()) not in (known := list(choices)):
        raise HpcperfError(f"{flag} {given}: use one of {listing(known)}.")
    return chosen
