"""Deterministic sampling of sessions, and pacing of the sample rate to the daily budget."""

import math
from hashlib import blake2b

from monitor.domain.durations import DAY

_MIN_PACING_FACTOR = 1e-4
#: Tallies have a key for each probability, so factors are rounded to a few values per power of 2.
_STEPS_PER_HALVING = 4


def compute_sampling_draw(project_name: str, thread_id: str, started_at: float) -> float:
    """Hash a session's identity to a uniform number in [0, 1).

    The session is sampled if this number is below its sampling probability.
    """
    identity = f"{project_name}\0{thread_id}\0{started_at:.3f}".encode()
    return (int.from_bytes(blake2b(identity, digest_size=8).digest()) >> 11) / 2**53


def compute_pacing_factor(
    *,
    daily_call_limit: float,
    remaining_call_count: float,
    pending_count: float,
    arrivals_per_second: float,
    remaining_seconds: float,
) -> float:
    """Return the factor for the sample rate that makes the budget last for `remaining_seconds`.

    `pending_count` sampled sessions already need a call, and `arrivals_per_second` more arrive.
    The factor is in (0, 1]. It is never zero, because a part of the day with zero sampling
    probability would bias every rate.
    """
    expected_call_count = pending_count + arrivals_per_second * remaining_seconds
    # A limit of zero cannot be spread over the day, so sessions stay queued until it is raised.
    if expected_call_count <= remaining_call_count or daily_call_limit < 1:
        return 1.0
    affordable_factor = remaining_call_count / max(1.0, expected_call_count)
    steady_state_factor = daily_call_limit / max(1.0, arrivals_per_second * DAY, pending_count)
    factor = min(1.0, max(affordable_factor, steady_state_factor / 4, _MIN_PACING_FACTOR))
    exponent = math.floor(_STEPS_PER_HALVING * math.log2(factor)) / _STEPS_PER_HALVING
    return float(f"{2**exponent:.3g}")
