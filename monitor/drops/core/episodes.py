"""The state of one drop while it is being detected."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

#: "judge changed" occurs only in a drop state that release 0.1.0 cached.
type DropEndReason = Literal["recovered", "accepted", "judge changed"]
type DropKind = Literal["sudden", "decline"]


@dataclass(slots=True)
class DropEpisode:
    """A drop in normalized scores. `Drop` documents the fields that it shares."""

    kind: DropKind
    started_at: float
    detected_at: float
    #: The first time, from detection on, at which the user accepted the level. Otherwise inf.
    accepted_at: float
    baseline: float = 0.0
    level: float = 0.0
    ended_at: float | None = None
    end_reason: DropEndReason | None = None
    deepened_at: float | None = None
    confirmed_since: float | None = None


def find_next_acceptance(acceptance_times: Sequence[float], timestamp: float) -> float:
    """Return the first of `acceptance_times` at or after `timestamp`, or inf."""
    return min((time for time in acceptance_times if time >= timestamp), default=inf)
