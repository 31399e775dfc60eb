"""Lower a node's clocks by phase, and profile it: a function for each subcommand of `hpcperf power`."""

from hpcperf.api.power import characterize, daemon

__all__ = ["characterize", "daemon"]
