"""Tells sacct's output from other text, and finds its header and its delimiter."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from hpcperf.readers.schedulers.sacct_fields import FIELDS, ROW_ID, STATES, Holds, field_named

#: A title, or the command that made the dump, may stand above the header.
TITLE_LINES = 50
ZIP = b"PK\x03\x04"
RULE = re.compile(r" *-+( +-+)* *")
_STATE = re.compile(rf"({'|'.join(STATES)})( by \d+)?")
_DURATION = re.compile(r"(\d+-)?\d\d:\d\d:\d\d")
_LAUNCH_STEP = re.compile(r"\d[\d_+]*\.(batch|extern|bat\+|ext\+)")
_JSON_KEYS = (
    r'"jobs"\s*:\s*\[',
    r'"(derived_exit_code|allocation_nodes|kill_request_user)"\s*:|"command":\s*\[\s*"sacct',
)


class Header(NamedTuple):
    row: int
    names: list[str]
    delimiter: str  # empty where columns are laid out with spaces


def split_quoted(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1 or '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell past the module's limit on length
        return [line]


def delimiters_in(line: str) -> list[str]:
    """What may separate a line's cells, the likeliest first. sacct takes any string."""
    runs = [run.strip(" ") for run in re.findall(r'[^\w"]+', line)]
    counts = {run: line.count(run) for run in dict.fromkeys(runs) if run and run not in ("-", ".", "_[", "]")}
    usual = [mark for mark in "|\t;," if mark in line]
    return list(dict.fromkeys(usual + sorted(counts, key=lambda run: -counts[run] * len(run))))


def are_sacct_names(names: Sequence[str], abbreviated: bool = False) -> bool:
    fields = [field_named(name, abbreviated) for name in names if name.strip()]
    known = [field for field in fields if field]
    if any(name.strip().lower() in ("time", "timestamp") for name in names):
        return False  # readings that are labelled with their job
    if "JobID" in known or "JobIDRaw" in known:
        return len(known) > 1 and 2 * len(known) > len(fields)
    return len(known) == len(fields) > 2 and any(FIELDS[field] in (Holds.COUNT, Holds.JOULES) for field in known)


def header_in(line: str, above_rule: bool = False) -> Header | None:
    line = line.lstrip("#\ufeff").rstrip("\r\n")
    if len(line) > 1 << 14 or re.search(r"\bsacct\b", line):
        return None
    splits = [(mark, split_quoted(line, mark)) for mark in delimiters_in(line)] + [("", line.split())]
    found = [Header(0, names, mark) for mark, names in splits if are_sacct_names(names, above_rule and not mark)]
    # With || for a delimiter, | also gives the names, but with empty ones between them.
    return max(found, key=lambda h: (sum(bool(field_named(n)) for n in h.names), len(h.delimiter)), default=None)


def find_header(lines: list[str]) -> Header | None:
    for index, (line, below) in enumerate(zip(lines[:TITLE_LINES], [*lines[1:], ""], strict=False)):
        if header := header_in(line, bool(RULE.fullmatch(below.rstrip("\r\n")))):
            return header._replace(row=index)
    return None


def _is_row(line: str) -> bool:
    for mark in [*delimiters_in(line)[:4], ""]:
        cells = line.split(mark or None)
        has_id = any(re.fullmatch(ROW_ID, cell) for cell in cells[:3])
        if any(map(_LAUNCH_STEP.fullmatch, cells)) or (has_id and any(_STATE.fullmatch(c.rstrip("+")) for c in cells)):
            return mark == "|" or any(map(_DURATION.fullmatch, cells))
    return False


def is_json(head: bytes) -> bool:
    return head.decode("utf-8-sig", "replace").lstrip().startswith("{")


def recognises(head: bytes) -> bool:
    text = head.decode("utf-8-sig", "replace")
    if is_json(head):
        return all(re.search(key, text) for key in _JSON_KEYS)
    lines = [line[:4096] for line in re.split(r"\r\n?|\n", text)[: TITLE_LINES + 1] if line.strip()]
    if find_header(lines):
        return True
    # With no header, the first line is a row. If it is not, it names the columns of some other table.
    return bool(lines) and _is_row(lines[0]) and 2 * sum(map(_is_row, lines[:10])) > len(lines[:10])
