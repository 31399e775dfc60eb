"""The layouts that need no pattern, and telling them from a file's first lines."""

import re

_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
_ELEMENT = r'\[(?:[^"\]]|"(?:[^"\\]|\\.)*")*\]'
IETF_SYSLOG = (
    rf"^(?:<(?P<priority>\d+)>)?1 (?P<time>{_ISO}|-) (?P<node>\S+) (?P<program>\S+) (?P<pid>\S+) (?P<msgid>\S+) "
    rf"(?P<data>-|(?:{_ELEMENT})+) ?\x{{feff}}?"
)
SLURM = rf"^\[(?P<time>{_ISO})\] +"

_NODE = r"(?!(?i:info|debug|warn|warning|error|fatal|critical|notice|trace|\d{4}) )\w[\w.:/@-]*"
#: A table can begin with a stamp and a node too, so after an ISO stamp a syslog line must show its tag.
#: Programs' own logs often have a level where syslog has the node.
_SIGNS = {
    "syslog": rf"(?:<\d+>)?(?:1 (?:{_ISO}|-)(?: \S+){{4}} [-\[]|(?=\S{{19}}){_ISO} +{_NODE} +[^\s:,;\d][^\s:]*:"
    rf"|[A-Z][a-z][a-z] +\d\d? \d\d:\d\d:\d\d(?:\.\d+)? +{_NODE} +[^\s\d+-])",
    "journald": r'\x1e?\{.*"__REALTIME_TIMESTAMP" ?:',
    "slurm": SLURM,
}
_LINES_SEEN = 200


def layout_of(head: bytes) -> str | None:
    """The layout of at least a third of the first lines. The rest may be a title, or belong to longer entries."""
    lines = [line for line in head.decode("utf-8-sig", "replace").split("\n") if line[:1].strip("\r\t ")][:_LINES_SEEN]
    for name, sign in _SIGNS.items():
        if lines and 3 * sum(bool(re.match(sign, line)) for line in lines) >= len(lines):
            return name
    return None
