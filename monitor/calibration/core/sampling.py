"""Selection and inclusion probabilities of the review queue.

A session's selection probability is proportional to its sampling weight. The labels are therefore
a self-weighting sample of all traffic, however unevenly that was sampled or has been judged so far.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from math import expm1, isclose
from typing import NamedTuple

from monitor.calibration.core.labels import Draw
from monitor.domain.tally import JUDGED_MEASURE, Tally, TallyKey
from monitor.stats.backlog import Backlog


class Stratum(NamedTuple):
    """The judged sessions of one period that have the same sampling probability."""

    period_start: int
    probability: float


def count_undrawn_by_stratum(
    periods: Iterable[tuple[int, Tally]],
    grain_seconds: int,
    excluded_sessions: Iterable[tuple[float, float]],
) -> Counter[Stratum]:
    """Count the judged sessions of each stratum that have not been drawn. Omit empty strata.

    `periods` has the start and tally of each period of `grain_seconds`. `excluded_sessions` has the
    end time and sampling probability of each session that is drawn already or outside the frame.
    """
    judged_counts: Counter[Stratum] = Counter()
    for period_start, tally in periods:
        for (measure, _, probability, _), count in tally.items():
            if measure == JUDGED_MEASURE:
                judged_counts[Stratum(period_start, probability)] += count
    excluded_counts = Counter(
        Stratum(int(ended_at // grain_seconds) * grain_seconds, probability)
        for ended_at, probability in excluded_sessions
    )
    return judged_counts - excluded_counts


def compute_sampling_weight(stratum: Stratum, backlog: Backlog | None) -> float:
    """Return the weight that each session of `stratum` has in the rates."""
    if backlog is None:
        return 1 / stratum.probability
    key = TallyKey(JUDGED_MEASURE, True, stratum.probability, "")
    [adjusted_key] = backlog.reweight_tally(stratum.period_start, {key: 1})
    return 1 / adjusted_key.probability


class InclusionModel:
    """The probability that a session is included in a set of draws with different frames.

    Each draw whose frame contains the session adds weight / pool to its cumulative hazard, and the
    probability is 1 - exp(-hazard): the standard approximation for weighted sampling without
    replacement.
    """

    def __init__(self, draws: Iterable[Draw]) -> None:
        """`draws` must not be empty."""
        draws = list(draws)
        starts = sorted((draw.since, 1 / draw.pool) for draw in draws)
        ends = sorted((draw.until, 1 / draw.pool) for draw in draws)
        self._frame_starts = [since for since, _ in starts]
        self._frame_ends = [until for until, _ in ends]
        # Prefix sums, in the order of the two lists above.
        self._hazards_by_start = [0.0, *accumulate(hazard for _, hazard in starts)]
        self._hazards_by_end = [0.0, *accumulate(hazard for _, hazard in ends)]
        #: The time range of all frames together.
        self.since = self._frame_starts[0]
        self.until = self._frame_ends[-1]

    def get_inclusion_probability(self, start: float, end: float, weight: float = 1.0) -> float:
        """Return the probability for a session with `weight` that ended from `start` to `end`."""
        started_count = bisect_right(self._frame_starts, end)
        ended_count = bisect_left(self._frame_ends, start)
        if started_count <= ended_count:
            return 0.0
        hazard = self._hazards_by_start[started_count] - self._hazards_by_end[ended_count]
        return -expm1(-weight * hazard)

    def compute_label_weight(self, ended_at: float, sampling_weight: float) -> float:
        """Return the design weight of a label, relative to one on a session with weight 1.

        It is about 1, until so many sessions are drawn that those with large weights are depleted.
        """
        if isclose(sampling_weight, 1):
            return 1.0
        probability = self.get_inclusion_probability(ended_at, ended_at, sampling_weight)
        if not probability:
            return 1.0
        return self.get_inclusion_probability(ended_at, ended_at) * sampling_weight / probability
