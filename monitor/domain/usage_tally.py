"""The agent's usage as tally entries, and the entries that weight a sampled group of sessions.

Amounts are stored as integers, so that they subtract as exactly as counts.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from monitor.domain.tally import (
    HANDOFF_MEASURE,
    NO_VERDICT_MEASURE,
    SAMPLED_PREFIX,
    UNSAMPLED_PREFIX,
    USAGE_MEASURE,
    Tally,
    TallyKey,
)


class UsageField(NamedTuple):
    """A numeric field of `Session` whose sum the tallies hold."""

    name: str
    #: The number of stored units in one unit of the field.
    scale: int
    #: A larger value counts as not reported, which keeps each sum within 64 bits.
    max_value: int
    #: The keys of the sum, and of the number of sessions that report the field.
    sum_key: TallyKey
    count_key: TallyKey


def _define_field(name: str, code: str, scale: int, max_value: int) -> UsageField:
    sum_key, count_key = (TallyKey(USAGE_MEASURE, value, 1.0, "") for value in (code, f"#{code}"))
    return UsageField(name, scale, max_value, sum_key, count_key)


COST_FIELD = _define_field("agent_cost_usd", "usd", 10**9, 1000)
INPUT_TOKENS_FIELD = _define_field("agent_input_tokens", "in", 1, 10**9)
OUTPUT_TOKENS_FIELD = _define_field("agent_output_tokens", "out", 1, 10**9)
REPLY_TIME_FIELD = _define_field("reply_seconds", "ms", 1000, 10**6)
USAGE_FIELDS = (COST_FIELD, INPUT_TOKENS_FIELD, OUTPUT_TOKENS_FIELD, REPLY_TIME_FIELD)

_SAMPLED_STATES = ("due", "judged", "failed")


def build_usage_counts(values: Iterable[float | None]) -> dict[TallyKey, int]:
    """Return the tally entries of one session, which has `values` for USAGE_FIELDS."""
    counts = {}
    for field, value in zip(USAGE_FIELDS, values, strict=True):
        if value is not None and 0 <= value <= field.max_value:
            counts[field.count_key] = 1
            if amount := int(value * field.scale + 0.5):
                counts[field.sum_key] = amount
    return counts


def build_sampling_counts(
    counts: Mapping[TallyKey, int], state: str, probability: float
) -> dict[TallyKey, int]:
    """Return the entries that `weight_sampled_tally` needs in addition to `counts`.

    Hand-offs and usage are known for every session, so their keys have no sampling probability.
    These entries record it, for groups that only sampled sessions can belong to.
    """
    if state == "unsampled":
        prefix, probability = UNSAMPLED_PREFIX, 1.0
    elif state in _SAMPLED_STATES and 0 < probability < 1:
        prefix = SAMPLED_PREFIX
    else:
        return {}
    return {
        TallyKey(prefix + measure, value, probability, version): count
        for (measure, value, _, version), count in counts.items()
        if measure in (HANDOFF_MEASURE, USAGE_MEASURE)
    }


def weight_sampled_tally(tally: Mapping[TallyKey, int]) -> Tally:
    """Weight the hand-offs and usage of the sampled sessions, and omit those of the others."""
    weighted: Tally = Counter()
    for key, count in tally.items():
        measure, value, probability, version = key
        if measure.startswith(SAMPLED_PREFIX):
            measure = measure.removeprefix(SAMPLED_PREFIX)
            weighted[TallyKey(measure, value, probability, version)] += count
            weighted[TallyKey(measure, value, 1.0, version)] -= count
        elif measure.startswith(UNSAMPLED_PREFIX):
            weighted[TallyKey(measure.removeprefix(UNSAMPLED_PREFIX), value, 1.0, version)] -= count
        elif (measure, value) != (NO_VERDICT_MEASURE, "unsampled"):
            weighted[key] += count
    return +weighted
