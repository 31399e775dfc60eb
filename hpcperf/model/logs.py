"""The columns of log lines. A layout's other named groups are kept beside them."""

#: The message with its variables masked, which is all that a template is made from.
MASKED = "masked"
#: A hash of a line and its time, which tells that two imports hold the same one.
DIGEST = "digest"
STANDARD = ("line", "time", "node", "message", "template")
#: Columns that are worked out on reading. A group of such a name gets `_` after it.
DERIVED = ("line", "template", "source", MASKED, DIGEST)
WILDCARD = "<*>"
