"""Integer counts of sessions, from which every statistic is computed.

Counts are keyed by sampling probability, and weighted only when they are read. Tallies therefore
add and subtract exactly, in any order, so a reopened session can be subtracted again.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from monitor.domain.signals import SignalValue


class TallyKey(NamedTuple):
    """What one count of a tally counts. Rollups store it as an array, so the order is fixed."""

    #: A signal name, or one of the `*_MEASURE` constants.
    measure: str
    value: SignalValue
    #: The sampling probability. It is 1 for a measure that is known for every session.
    probability: float
    #: The judge version. For `HANDOFF_MEASURE` it is the hash of the hand-off rules, and for
    #: `NO_VERDICT_MEASURE` the session's hand-off status.
    version: str


Tally = Counter[TallyKey]

#: Increment this when the entries of a tally change. Stored rollups are then rebuilt.
ROLLUP_VERSION = 3

# These start with "@", so they cannot collide with a signal name.
#: For every closed session: its state.
STATE_MEASURE = "@state"
#: For every closed session: "yes", "no", or "unknown" if only the judge can determine it.
HANDOFF_MEASURE = "@handoff"
#: For each judged session whose hand-off status is "unknown": whether the judge detected one.
JUDGED_HANDOFF_MEASURE = "@judged_handoff"
#: For each judged session with a request: whether it was resolved and not handed off.
AUTOMATED_MEASURE = "@automated"
#: For each judged session: True.
JUDGED_MEASURE = "@judged"
#: For each judged session that the rules count as contained: whether the judge detected a hand-off.
MISSED_HANDOFF_MEASURE = "@missed_handoff"
#: For each session that is neither judged nor excluded: the reason, one of those below.
NO_VERDICT_MEASURE = "@no_verdict"
#: For each session whose judging has ended: "judged", JUDGING_DISABLED or an unjudgeable state.
UNJUDGEABLE_MEASURE = "@unjudgeable"
#: Sums of the agent's usage, and of the sessions that report it. See domain/usage_tally.py.
USAGE_MEASURE = "@usage"
#: These precede HANDOFF_MEASURE or USAGE_MEASURE. See `build_sampling_counts`.
SAMPLED_PREFIX = "@sampled"
UNSAMPLED_PREFIX = "@unsampled"

UNJUDGEABLE_STATES = ("failed", "unreadable")

# The values of `NO_VERDICT_MEASURE`, besides the states "failed", "unreadable" and "unsampled".
#: The provider refused to judge the session.
REFUSED = "refused"
#: Queued, and either live or being retried. Such sessions are not a random sample.
WAITING = "waiting"
#: Queued in random order by `backfill`, `score` or `rejudge`, and not attempted yet.
BACKLOG = "backlog"
#: Never stored. Replaces BACKLOG where the attempted sessions are weighted up to represent it.
REPRESENTED_BACKLOG = "represented"
#: It closed with a sampling probability of 0.
JUDGING_DISABLED = "disabled"
_REFUSAL_REASON_PREFIXES = ("refusal:", "content_filter:")

RESOLVED_VALUES = ("confirmed", "assumed")
NO_REQUEST = "no_request"

#: (metadata key or TOPIC_KEY, value).
Segment = tuple[str, str]

OVERALL_SEGMENT: Segment = ("", "")
#: The segment key of discovered topics. Its values are topic ids in decimal.
TOPIC_KEY = "@topic"
FAILED_TOOL_KEY = "@failed_tool"
#: The failed tools of a session whose text was deleted before they were recorded.
UNKNOWN_SEGMENT_VALUE = "(unknown)"
OTHER_SEGMENT_VALUE = "(other)"
UNSET_SEGMENT_VALUE = "(none)"
_MAX_SEGMENT_VALUE_LENGTH = 64


def build_tally_keys(
    state: str,
    handoff: str,
    probability: float,
    version: str,
    signals: Mapping[str, SignalValue] | None,
    handoff_rules: str = "",
    reason: str = "",
    is_history: bool = False,
) -> list[TallyKey]:
    """Return the keys under which one closed session is counted.

    `signals` is None for a session without a verdict, and `reason` is then `Session.reason`.
    `version` is the judge version. `is_history` is true if it is queued behind live sessions.
    """
    keys = [TallyKey(STATE_MEASURE, state, 1.0, "")]
    if state == "excluded":
        return keys
    status = "no" if handoff == "exempt" else handoff
    keys.append(TallyKey(HANDOFF_MEASURE, status, 1.0, handoff_rules))
    if signals is None:
        return keys + _build_no_verdict_keys(state, status, probability, reason, is_history)

    keys.append(TallyKey(UNJUDGEABLE_MEASURE, "judged", probability, ""))
    values: dict[str, SignalValue] = {**signals, JUDGED_MEASURE: True}
    is_handed_off = handoff == "yes"
    if not is_handed_off and "handed_off" in signals:
        is_handed_off = handoff != "exempt" and bool(signals["handed_off"])
        measure = JUDGED_HANDOFF_MEASURE if handoff == "unknown" else MISSED_HANDOFF_MEASURE
        values[measure] = is_handed_off
    if signals.get("resolution", NO_REQUEST) != NO_REQUEST:
        values[AUTOMATED_MEASURE] = signals["resolution"] in RESOLVED_VALUES and not is_handed_off
    keys += [TallyKey(measure, value, probability, version) for measure, value in values.items()]
    return keys


def _build_no_verdict_keys(
    state: str, handoff: str, probability: float, reason: str, is_history: bool
) -> list[TallyKey]:
    value = state
    if state == "unreadable":
        probability = 1.0  # Every session is checked for this, whether it is sampled or not.
    elif not probability:
        value, probability = JUDGING_DISABLED, 1.0
    elif state == "due":
        value = BACKLOG if is_history and not reason else WAITING
    elif state == "failed" and reason.startswith(_REFUSAL_REASON_PREFIXES):
        value = REFUSED
    keys = [TallyKey(NO_VERDICT_MEASURE, value, probability, handoff)]
    if state in UNJUDGEABLE_STATES:
        keys.append(TallyKey(UNJUDGEABLE_MEASURE, state, probability, ""))
    elif value == JUDGING_DISABLED:
        keys.append(TallyKey(UNJUDGEABLE_MEASURE, value, probability, ""))
    return keys


def count_closed_sessions(counts: Mapping[TallyKey, int]) -> int:
    """Return the number of sessions in a tally. Each closed session has exactly one state key."""
    return sum(count for tally_key, count in counts.items() if tally_key.measure == STATE_MEASURE)


def normalize_segment_value(value: str | None) -> str:
    """Truncate a metadata value for use as a segment. An empty one is `UNSET_SEGMENT_VALUE`."""
    return value[:_MAX_SEGMENT_VALUE_LENGTH] if value else UNSET_SEGMENT_VALUE
