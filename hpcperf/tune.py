"""Model time and energy, and choose a configuration: a function for each subcommand of `hpcperf tune`."""

from hpcperf.api.tune import estimate, front, place, plan, predict, suggest

__all__ = ["estimate", "front", "place", "plan", "predict", "suggest"]
