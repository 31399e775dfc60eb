"""Nsight Systems."""

#: The name of a range that is an iteration.
STEP = r"(?:ProfilerStep|iteration|iter|step)[ _#:=]*(?P<step>\d{1,18})"
