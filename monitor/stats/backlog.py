"""Nonresponse weighting for hours that are only partly judged, as during a backfill.

If all of today's sessions are judged and a tenth of the history is, each historical verdict needs
a weight of ten. History is judged in random order, so that tenth is a simple random sample. Live
sessions are judged in order of time, so those that wait are never weighted: they are unknown.
"""

from collections.abc import Iterable, Mapping
from math import sqrt

from monitor.domain.durations import HOUR
from monitor.domain.tally import (
    BACKLOG,
    HANDOFF_MEASURE,
    JUDGING_DISABLED,
    NO_VERDICT_MEASURE,
    REPRESENTED_BACKLOG,
    SAMPLED_PREFIX,
    STATE_MEASURE,
    UNJUDGEABLE_MEASURE,
    UNSAMPLED_PREFIX,
    USAGE_MEASURE,
    TallyKey,
)

#: The tally keys that count the sessions with a verdict, and those queued for the judge.
JUDGED_STATE_KEY = TallyKey(STATE_MEASURE, "judged", 1.0, "")
DUE_STATE_KEY = TallyKey(STATE_MEASURE, "due", 1.0, "")

_FAILED_STATE_KEY = TallyKey(STATE_MEASURE, "failed", 1.0, "")
#: In standard errors: how far the queue's position may be from the attempted proportion.
_MAX_POSITION_DEVIATION = 3


def has_backlog(tally: Mapping[TallyKey, int]) -> bool:
    """Return whether any session of `tally` is queued in random order."""
    return DUE_STATE_KEY in tally and _count_backlog_sessions(tally) > 0


def _count_backlog_sessions(tally: Mapping[TallyKey, int]) -> int:
    return sum(
        count
        for (measure, value, _, _), count in tally.items()
        if measure == NO_VERDICT_MEASURE and value == BACKLOG
    )


class Backlog:
    """The hours that have a backlog, and their pooled proportion of attempted sessions."""

    def __init__(self, hourly_tallies: Iterable[tuple[int, Mapping[TallyKey, int]]]) -> None:
        """`hourly_tallies` has the start time and the project's overall tally of each hour."""
        self._hour_starts: set[int] = set()
        self._sampled_count = backlog_count = 0
        for hour_start, tally in hourly_tallies:
            if has_backlog(tally):
                self._hour_starts.add(hour_start)
                backlog_count += _count_backlog_sessions(tally)
                for key in (JUDGED_STATE_KEY, DUE_STATE_KEY, _FAILED_STATE_KEY):
                    self._sampled_count += tally.get(key, 0)
        self._attempted_proportion = 1 - backlog_count / (self._sampled_count or 1)

    def is_random_remainder(self, queue_position: float) -> bool:
        """Return whether the attempted sessions are a random sample of the backlog's hours.

        `queue_position`, from 0 to 1, is the sort key of the first session that is still queued.
        In a random sample it equals the attempted proportion. It is lower if sessions were queued
        after others had been judged, as by a second file or by `monitor rejudge`.
        """
        proportion = self._attempted_proportion
        if not (self._sampled_count and proportion):
            return False
        standard_error = sqrt(proportion * (1 - proportion) / self._sampled_count)
        return queue_position >= proportion - _MAX_POSITION_DEVIATION * standard_error

    def reweight_tally(
        self, timestamp: float, tally: Mapping[TallyKey, int]
    ) -> Mapping[TallyKey, int]:
        """Multiply each sampling probability by the attempted proportion.

        `tally` must lie within the hour of `timestamp`. It is returned unchanged if that hour has
        no backlog. Queued sessions become REPRESENTED_BACKLOG.
        """
        if timestamp // HOUR * HOUR not in self._hour_starts:
            return tally
        return {self._adjust_probability(key): count for key, count in tally.items()}

    def _adjust_probability(self, key: TallyKey) -> TallyKey:
        measure, value, probability, version = key
        if measure in (STATE_MEASURE, HANDOFF_MEASURE, USAGE_MEASURE):
            return key
        if measure.startswith((SAMPLED_PREFIX, UNSAMPLED_PREFIX)):
            return key
        if measure in (NO_VERDICT_MEASURE, UNJUDGEABLE_MEASURE):
            if value in ("unreadable", JUDGING_DISABLED):  # These were never queued.
                return key
            if value == BACKLOG:
                value = REPRESENTED_BACKLOG
        return TallyKey(measure, value, probability * self._attempted_proportion, version)
