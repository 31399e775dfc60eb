"""A region's name in the program, from the one that a profiler made of it."""

import re
from collections.abc import Iterable

#: TAU adds the place in the source, and says which timers it turned off. HPCToolkit adds the library.
_PLACE = re.compile(r"\s*\[(\{.*\}|THROTTLED|[^\[\] ]+\.so[.\d]*)\]")
#: A result's type, the name, its parameters, and qualifiers or the language.
_SIGNATURE = re.compile(r"(?:[^()]*[ *&])?([\w:~]+) ?\(.*\)(?: const| C)?")


def undecorated(region: str) -> str:
    """Nsight puts a colon before a range of the default domain."""
    name = _PLACE.sub("", region).strip().removeprefix(":")
    return found[1] if (found := _SIGNATURE.fullmatch(name)) else name


def regions_meant(name: str, regions: Iterable[str]) -> list[str]:
    """The regions that are `name` but for its padding or their decoration."""
    name = name.strip()
    alike = sorted(region for region in regions if name in region)
    return [name] if name in alike else [region for region in alike if undecorated(region) == name]
