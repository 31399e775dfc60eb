"""Which waits a trace does not let us see. They are reported as not checked, and never as absent."""

import numpy as np
import pandas as pd

from hpcperf.diagnosis.language.tables import Sums
from hpcperf.diagnosis.replay.replay import Replay
from hpcperf.diagnosis.summary import WAIT_MEASURES
from hpcperf.model.errors import listing
from hpcperf.model.messages import RECEIVE, SEND
from hpcperf.query.values import decode

_OF_MESSAGES = ("late_sender", "late_receiver")
_LITTLE = 0.05


def unknown_waits(replay: Replay) -> dict[str, str]:
    """The measures of waiting of which nothing is known, each with the reason."""
    channels = replay.channels
    if len(replay.run.timebases) > 1:
        return dict.fromkeys(WAIT_MEASURES, "the run's files are on different clocks (import them with --start)")
    if not replay.is_matched:
        reason = "by both of its ends" if len(channels.count) else "at all"
        return dict.fromkeys(WAIT_MEASURES, f"no message or collective was recorded {reason}")
    if channels.total(SEND) + channels.total(RECEIVE) and not replay.waiting.matched:
        return dict.fromkeys(_OF_MESSAGES, "no message was recorded by both of its ends")
    return {}


def hides_critical_path(replay: Replay, sums: Sums) -> bool:
    """The path changes ranks at waits, so it would run straight through those that cannot be seen."""
    sent, hidden = replay.channels.total(SEND), decode(sums.columns["unchecked"]).sum()
    hidden += decode(sums.columns["transfer"]).sum() * (1 - replay.waiting.matched / sent) if sent else 0
    return not replay.is_matched or bool(hidden > _LITTLE * decode(sums.columns["span"]).sum())


def gaps(replay: Replay, sums: Sums) -> list[str]:
    channels, matched, notes = replay.channels, replay.waiting.matched, []
    sent, received = channels.total(SEND), channels.total(RECEIVE)
    if sent > matched:
        notes.append(
            f"Not checked: late_sender and late_receiver in {sent - matched:,} of {sent:,} messages, whose receives "
            "have no record or could not be told apart. EZTrace, for one, records no non-blocking receives."
        )
    if received > matched:
        notes.append(
            f"Not checked: late_sender and late_receiver in {received - matched:,} of {received:,} receives, since "
            "their senders recorded fewer sends than that."
        )
    if matched and replay.survey.open_sends:
        notes.append(
            f"Not checked: late_receiver in {replay.survey.open_sends:,} non-blocking sends, since the trace does not "
            "say which call completes them."
        )
    if channels.lone_parts:
        notes.append(f"Not checked: {channels.lone_parts:,} calls of collectives that some ranks have no record of.")
    if channels.unusable:
        notes.append(
            f"Not checked: {channels.unusable:,} records of non-blocking collectives, or with no known peer or "
            "communicator."
        )
    unchecked = decode(sums.columns["unchecked"])
    if len(rows := np.flatnonzero(unchecked)):
        by_call = pd.Series(unchecked[rows]).groupby(decode(sums.columns["region"])[rows]).sum()
        calls = listing(by_call.sort_values(ascending=False).index, 4)
        notes.append(f"Not checked: waiting within {unchecked.sum():.3g} s of {calls}, which left no message records.")
    return notes
