"""The regions behind the hashes in GEOPM's traces."""

import re
from contextlib import suppress

from hpcperf.model.contexts import Frame
from hpcperf.model.errors import HpcperfError, listing
from hpcperf.readers.part import Part
from hpcperf.readers.source import Source
from hpcperf.readers.tools import signatures
from hpcperf.readers.tools.geopm.report import UNMARKED, UNMARKED_HASH, blocks_of

EPOCH_HASH, _NO_HASH = 0x66C91423, 0


class Regions:
    """Only a report has the regions' names. A hash is of the name, so any report beside the trace can tell it."""

    def __init__(self, part: Part) -> None:
        assert part.source.path is not None
        self._part, self._names, self._unnamed = part, {UNMARKED_HASH: UNMARKED}, set[str]()
        for path in sorted(part.source.path.parent.iterdir()):
            if re.search(r"report|\.ya?ml", path.name, re.IGNORECASE) and path.is_file():
                report = Source(path.name, path)
                with suppress(HpcperfError):
                    if signatures.GEOPM_REPORT.search(report.head().removeprefix(b"\xef\xbb\xbf")):
                        self._names |= {block.hash: block.name for block in blocks_of(report, {}) if block.hash}

    def frame(self, text: str) -> Frame | None:
        """None where the host's ranks were in no one region."""
        number = hash_in(text)
        if number in (_NO_HASH, EPOCH_HASH):
            return None
        if number not in self._names:
            self._unnamed.add(f"{number:#010x}")
        return self._part.region(self._names.get(number, f"{number:#010x}"))

    def finish(self) -> None:
        text = "Regions are named by their hashes, since no report beside the trace has their names"
        self._part.note("assumed", text, len(self._unnamed), listing(sorted(self._unnamed), 2))


def hash_in(text: str) -> int:
    return (
        int(text, 16 if "x" in text else 10) & 0xFFFFFFFF
        if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|\d{1,20}", text)
        else _NO_HASH
    )
