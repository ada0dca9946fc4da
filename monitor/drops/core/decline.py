"""Detection of a decline that is slow enough for the 28-day baseline to follow it.

Once a day, the mean of the last two weeks is compared with that of earlier periods. All periods are
whole weeks, so weekly seasonality cancels. Scores are on the common scale of all judge versions.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf, sqrt
from statistics import variance

from monitor.domain.durations import DAY
from monitor.drops.core.baseline import HOURS_PER_DAY
from monitor.drops.core.carry_over import ErrorTerms, compute_comparison_error, mix_errors
from monitor.drops.core.episodes import DropEpisode, find_next_acceptance
from monitor.drops.core.history import HourlyHistory

DAYS_PER_WEEK = 7
RECENT_DAY_COUNT = 14
REFERENCE_DAY_COUNT = 28
HISTORY_DAY_COUNT = 26 * DAYS_PER_WEEK
#: A period with fewer days of data is not compared.
MIN_OBSERVED_DAY_COUNT = 8
#: In standard deviations: 3.5 percentage points at a rate of 75%. Half of it ends a decline.
MIN_DECLINE_EFFECT_SIZE = 0.08
MIN_DECLINE_Z_SCORE = 4.0


@dataclass(slots=True)
class _PeriodSums:
    """Weighted sums over one or more days."""

    weight: float = 0.0
    squared_weight: float = 0.0
    score: float = 0.0
    day_count: int = 1
    #: The sum of the squares of the days' weights.
    squared_day_weight: float = 0.0
    weighted_errors: list[tuple[float, ErrorTerms]] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return self.score / self.weight

    def compute_mean_variance(self, score_variance: float, day_variance: float) -> float:
        """Return the variance of `mean`, from that of a score and that of a day's true level."""
        sum_variance = score_variance * self.squared_weight + day_variance * self.squared_day_weight
        return sum_variance / self.weight**2


class DeclineDetector:
    """Keeps the daily sums of one metric, and opens and ends its declines."""

    def __init__(self, acceptance_times: Sequence[float]) -> None:
        self.episodes: list[DropEpisode] = []
        self.open_episode: DropEpisode | None = None
        self._acceptance_times = acceptance_times
        #: A day's sums are replaced and never modified, so copies of the detector share them.
        self._sums_by_day: dict[int, _PeriodSums] = {}
        self._first_day = -inf
        #: The period with which the open decline is compared.
        self._reference = _PeriodSums()

    def __deepcopy__(self, memo: dict[int, object]) -> DeclineDetector:
        duplicate = copy.copy(self)
        duplicate._sums_by_day = dict(self._sums_by_day)
        duplicate.episodes = copy.deepcopy(self.episodes, memo)
        duplicate.open_episode = copy.deepcopy(self.open_episode, memo)
        return duplicate

    def discard_days_before(self, first_day: int) -> None:
        """Never use a day before `first_day` as a reference again."""
        self._first_day = max(self._first_day, first_day)

    def apply_acceptance(self, now: float) -> None:
        """End the open decline if the user accepted its level at or before `now`."""
        episode = self.open_episode
        if episode and episode.accepted_at <= now:
            episode.ended_at, episode.end_reason = episode.accepted_at, "accepted"
            self.open_episode = None
            self.discard_days_before(int(episode.accepted_at // DAY) - DAYS_PER_WEEK)

    def process_day(
        self, today: int, history: HourlyHistory, standard_deviation: float, offset: float
    ) -> None:
        """Evaluate the days before `today`. `offset` is that of the current judge version."""
        self._update_daily_sums(today, history)
        recent = self._sum_days(range(today - RECENT_DAY_COUNT, today))
        if recent.day_count < MIN_OBSERVED_DAY_COUNT:
            return
        min_decline = MIN_DECLINE_EFFECT_SIZE * standard_deviation
        if self.open_episode is None:
            reference = self._find_reference(today, recent, min_decline, standard_deviation**2)
            if reference is None:
                return
            self._reference = reference
            self.open_episode = DropEpisode(
                kind="decline",
                started_at=self._estimate_start_day(today, reference, recent) * DAY,
                detected_at=today * DAY,
                accepted_at=find_next_acceptance(self._acceptance_times, today * DAY),
            )
            self.episodes.append(self.open_episode)

        episode, reference = self.open_episode, self._reference
        if reference.mean - recent.mean >= min_decline / 2:
            episode.baseline, episode.level = reference.mean - offset, recent.mean - offset
            episode.confirmed_since = (today - 1) * DAY
        elif _compute_offset_error(reference, recent) < 1:
            episode.ended_at, episode.end_reason = today * DAY, "recovered"
            self.open_episode = None

    def _update_daily_sums(self, today: int, history: HourlyHistory) -> None:
        """Recompute the days that `history` covers, since it discards a drop's hours afterwards."""
        first_day = max(self._first_day, today - HISTORY_DAY_COUNT)
        first_updated_day = max(first_day, today - REFERENCE_DAY_COUNT + 1)
        sums_by_day = {
            day: sums
            for day, sums in self._sums_by_day.items()
            if first_day <= day < first_updated_day
        }
        for errors, hourly_moments in history.iter_versions():
            weights_by_day: dict[int, float] = {}
            for hour, (weight, score, squared_weight, _, _) in hourly_moments.items():
                day = hour // HOURS_PER_DAY
                if day < first_updated_day:
                    continue
                sums = sums_by_day.get(day) or sums_by_day.setdefault(day, _PeriodSums())
                sums.weight += weight
                sums.score += score
                sums.squared_weight += squared_weight
                weights_by_day[day] = weights_by_day.get(day, 0.0) + weight
            for day, weight in weights_by_day.items():
                sums_by_day[day].weighted_errors.append((weight, errors))
        self._sums_by_day = sums_by_day

    def _sum_days(self, days: Iterable[int]) -> _PeriodSums:
        total = _PeriodSums(day_count=0)
        for sums in filter(None, map(self._sums_by_day.get, days)):
            total.weight += sums.weight
            total.squared_weight += sums.squared_weight
            total.score += sums.score
            total.day_count += 1
            total.squared_day_weight += sums.weight**2
            total.weighted_errors += sums.weighted_errors
        return total

    def _find_reference(
        self, today: int, recent: _PeriodSums, min_decline: float, score_variance: float
    ) -> _PeriodSums | None:
        """Return the earlier period that exceeds `recent` most significantly, if any does."""
        best_reference, best_z_score = None, MIN_DECLINE_Z_SCORE
        day_variance = None
        for end in range(today - RECENT_DAY_COUNT, min(self._sums_by_day), -DAYS_PER_WEEK):
            reference = self._sum_days(range(end - REFERENCE_DAY_COUNT, end))
            if reference.day_count < MIN_OBSERVED_DAY_COUNT:
                continue
            decline = reference.mean - recent.mean
            if decline < min_decline:
                continue
            if day_variance is None:
                day_variance = self._estimate_day_variance(score_variance)
            standard_error = sqrt(
                reference.compute_mean_variance(score_variance, day_variance)
                + recent.compute_mean_variance(score_variance, day_variance)
                + _compute_offset_error(reference, recent) ** 2
            )
            if decline / standard_error > best_z_score:
                best_reference, best_z_score = reference, decline / standard_error
        return best_reference

    def _estimate_day_variance(self, score_variance: float) -> float:
        """Estimate the variance of a day's true level, from differences over one week.

        The lag removes weekly seasonality, and centering the differences removes a linear trend.
        """
        differences, sampling_variance = [], 0.0
        for day, sums in self._sums_by_day.items():
            if earlier := self._sums_by_day.get(day - DAYS_PER_WEEK):
                differences.append(sums.mean - earlier.mean)
                sampling_variance += sums.compute_mean_variance(score_variance, 0.0)
                sampling_variance += earlier.compute_mean_variance(score_variance, 0.0)
        if len(differences) < 2:
            return 0.0
        return max(variance(differences) - sampling_variance / len(differences), 0.0) / 2

    def _estimate_start_day(self, today: int, reference: _PeriodSums, recent: _PeriodSums) -> int:
        """Return the middle of the last week that was near the level of `reference`."""
        near_level = reference.mean - (reference.mean - recent.mean) / 4
        first_day = min(self._sums_by_day)
        for end in range(today - DAYS_PER_WEEK, first_day, -1):
            week = self._sum_days(range(end - DAYS_PER_WEEK, end))
            if week.weight and week.mean >= near_level:
                return max(end - DAYS_PER_WEEK // 2, first_day + 1)
        return first_day


def _compute_offset_error(first: _PeriodSums, second: _PeriodSums) -> float:
    return compute_comparison_error(
        mix_errors(first.weighted_errors), mix_errors(second.weighted_errors)
    )
