"""Drop detection for one metric. Scores run from 0 (worst) to 1 (best)."""

from collections.abc import Sequence
from math import inf

from monitor.domain.durations import DAY, HOUR
from monitor.drops.core.baseline import (
    HOURS_PER_WEEK,
    Baseline,
    compute_effective_sample_size,
    fit_baseline,
)
from monitor.drops.core.carry_over import ErrorTerms, VersionScale, compute_comparison_error
from monitor.drops.core.cusum import (
    MEDIUM_EFFECT_SIZE,
    SMALL_EFFECT_SIZE,
    BucketTotals,
    CusumState,
    ScoreObservation,
    compute_recovery_increment,
    create_confirmation_cusums,
    create_lower_cusums,
    update_lower_cusums,
)
from monitor.drops.core.decline import DeclineDetector
from monitor.drops.core.episodes import DropEndReason, DropEpisode, find_next_acceptance
from monitor.drops.core.history import HourlyHistory

#: The baseline is not refitted while a CUSUM exceeds this, or a slow drop would lower it.
BASELINE_FREEZE_THRESHOLD = 4.5
BASELINE_WINDOW_SECONDS = 28 * DAY
#: The history that the first baseline requires.
MIN_LEARNING_SECONDS = 3 * DAY
MIN_EFFECTIVE_SAMPLE_SIZE = 150
#: The maximum weight expires once sessions with this multiple of it in total have all had less.
MAX_WEIGHT_EXPIRY_FACTOR = 10
#: The floor is lowered by this many standard errors of the offset between judge versions.
OFFSET_TOLERANCE_Z_SCORE = 1.5


class SeriesDetector:
    """Fits a baseline to a series of buckets, and detects drops from that baseline.

    The baseline is on the common scale of all judge versions. Each bucket is tested on the scale
    of its own version, where its scores are bounded.
    """

    def __init__(self, acceptance_times: Sequence[float], threshold_increase: float) -> None:
        """`acceptance_times` are the times at which the user accepted the metric's level."""
        self.baseline: Baseline | None = None
        self.episodes: list[DropEpisode] = []
        self.open_episode: DropEpisode | None = None
        self.declines = DeclineDetector(acceptance_times)
        #: The scale of the latest bucket, and the standard error of its offset from the baseline.
        self.scale = VersionScale("", {})
        self.offset_error = 0.0
        self._acceptance_times = acceptance_times
        self._threshold_increase = threshold_increase
        self._history = HourlyHistory()
        self._baseline_errors: ErrorTerms = {}
        #: The end of the latest bucket.
        self._processed_until = -inf
        self._current_day = -inf
        #: Until this time, any history is enough for a baseline. The end of a drop discards
        #: history, and detection must continue after it.
        self._short_history_allowed_until = -inf
        self._lower_cusums = create_lower_cusums(threshold_increase)
        self._confirmation_cusums: list[CusumState] = []
        self._recovery_cusum = CusumState()
        #: Sums over the open drop's sessions since it started.
        self._episode_sums = CusumState()
        #: Sums over the open drop's sessions since it was detected, or since it last deepened.
        self._post_alarm_sums = CusumState()
        #: Whether the way of measuring has changed since the open drop was detected.
        self._has_scale_changed = False
        self._max_weight = 0.0
        #: The largest and the total weight of the sessions since `_max_weight` last occurred.
        self._recent_max_weight = 0.0
        self._recent_weight_sum = 0.0

    @property
    def learning_progress(self) -> float:
        """The progress towards the first baseline, from 0 to 1."""
        if self.baseline:
            return 1.0
        return min(self._compute_history_sufficiency(self._processed_until), 0.99)

    def process_bucket(
        self,
        start: float,
        end: float,
        observations: Sequence[ScoreObservation],
        scale: VersionScale,
        pending_weight: float,
    ) -> None:
        """Add one version's sessions from `start` to `end`, and open, deepen or end a drop.

        `pending_weight` is the probable weight of the next sampled verdict.
        """
        if self.open_episode and self.open_episode.accepted_at <= start:
            self._end_episode(self.open_episode, self.open_episode.accepted_at, "accepted")
        if scale.version != self.scale.version:
            self.scale = scale
            self.offset_error = compute_comparison_error(scale.errors, self._baseline_errors)
            self._has_scale_changed = True
        if start // DAY != self._current_day:
            self._current_day = start // DAY
            self._start_day(start)
        self._processed_until = end
        hour = int(start // HOUR)
        weight_sum, observed_sum, bucket_max_weight = self._history.add_observations(
            hour, observations, scale
        )
        self._update_max_weight(bucket_max_weight, weight_sum)

        baseline = self.baseline
        # An error that exceeds the range of the scores means that the pairs are being judged.
        if baseline is None or self.offset_error > 1:
            return
        expected_mean = baseline.seasonal_means[hour % HOURS_PER_WEEK] - scale.offset
        floor = baseline.seasonal_floors[hour % HOURS_PER_WEEK] - scale.offset
        standard_deviation = baseline.standard_deviation
        bucket = BucketTotals(start, weight_sum, observed_sum, expected_mean)
        max_weight = self._max_weight if self._max_weight > pending_weight else pending_weight

        episode = self.open_episode
        if episode and self._update_recovery(observations, bucket, floor, standard_deviation):
            self._end_episode(episode, end, "recovered")
            return
        floor -= OFFSET_TOLERANCE_Z_SCORE * self.offset_error
        if episode:
            _set_episode_levels(episode, self._episode_sums)
            cusums = self._confirmation_cusums
            if update_lower_cusums(
                cusums, observations, bucket, floor, standard_deviation, max_weight
            ):
                episode.confirmed_since = _find_highest_cusum(cusums).started_at
                self._confirmation_cusums = create_confirmation_cusums()
            # The lower CUSUMs test for a second drop, relative to the level of the first.
            # Any positive increment keeps the sums from being reset.
            self._post_alarm_sums.add_increment(1.0, bucket)
            if self._post_alarm_sums.weight_sum < MIN_EFFECTIVE_SAMPLE_SIZE * self._max_weight:
                return
            floor -= self._post_alarm_sums.mean_deficit + SMALL_EFFECT_SIZE * standard_deviation

        if update_lower_cusums(
            self._lower_cusums, observations, bucket, floor, standard_deviation, max_weight
        ):
            self._record_alarm(end)

    def discard_history(self, timestamp: float) -> None:
        """Learn again, because earlier sessions are not comparable with those from `timestamp` on.

        An open drop stays open, and keeps its baseline.
        """
        self._history = HourlyHistory()
        self.declines.discard_days_before(int(timestamp // DAY))
        self._has_scale_changed = True
        if self.open_episode is None:
            self._short_history_allowed_until = -inf
            self._discard_baseline()

    def _update_recovery(
        self,
        observations: Sequence[ScoreObservation],
        bucket: BucketTotals,
        floor: float,
        standard_deviation: float,
    ) -> bool:
        """Add a bucket to the open drop and to the upper CUSUM. Return True on a recovery."""
        self._episode_sums.add_increment(0.0, bucket)
        drop_size = self._episode_sums.mean_deficit
        if self._has_scale_changed:
            # The offset holds at the baseline's level. A more lenient judge can raise a low level
            # by more, so that halving the drop is no evidence of a recovery.
            drop_size = min(drop_size, MEDIUM_EFFECT_SIZE * standard_deviation)
        increment = compute_recovery_increment(
            observations,
            drop_size,
            bucket.expected_mean,
            floor,
            standard_deviation,
            self._max_weight,
        )
        self._recovery_cusum.add_increment(increment, bucket)
        return self._recovery_cusum.statistic >= self._recovery_cusum.threshold

    def _update_max_weight(self, bucket_max_weight: float, bucket_weight_sum: float) -> None:
        """Track the largest weight that is still in use, by which the tilt is scaled.

        Always-judged sessions have weight 1 and are mostly failures. A tilt scaled to their weight
        would raise a false alarm in every gap between sampled sessions.
        """
        if bucket_max_weight >= self._max_weight:
            self._max_weight = bucket_max_weight
            self._recent_max_weight = self._recent_weight_sum = 0.0
            return
        self._recent_max_weight = max(self._recent_max_weight, bucket_max_weight)
        self._recent_weight_sum += bucket_weight_sum
        if self._recent_weight_sum > MAX_WEIGHT_EXPIRY_FACTOR * self._max_weight:
            self._max_weight = self._recent_max_weight
            self._recent_max_weight = self._recent_weight_sum = 0.0

    def _record_alarm(self, timestamp: float) -> None:
        """Open a drop, or mark the open one as deepened. Then reset all CUSUMs."""
        if self.open_episode:
            self.open_episode.deepened_at = timestamp
        else:
            self._episode_sums = _find_highest_cusum(self._lower_cusums)
            self.open_episode = DropEpisode(
                kind="sudden",
                started_at=self._episode_sums.started_at,
                detected_at=timestamp,
                accepted_at=find_next_acceptance(self._acceptance_times, timestamp),
            )
            _set_episode_levels(self.open_episode, self._episode_sums)
            self.episodes.append(self.open_episode)
            self._confirmation_cusums = create_confirmation_cusums()
            self._has_scale_changed = False
        self._lower_cusums = create_lower_cusums(self._threshold_increase)
        self._recovery_cusum = CusumState()
        self._post_alarm_sums = CusumState()

    def _end_episode(self, episode: DropEpisode, ended_at: float, reason: DropEndReason) -> None:
        """End `episode`. Keep only its history if it was accepted, and otherwise discard that."""
        episode.ended_at, episode.end_reason = ended_at, reason
        self.open_episode = None
        self._lower_cusums = create_lower_cusums(self._threshold_increase)
        self._short_history_allowed_until = ended_at + BASELINE_WINDOW_SECONDS
        first_hour = int(episode.started_at // HOUR)
        if reason == "accepted":
            # The first hour is partly at the previous level, so use it only if there is no other.
            first_hour = min(first_hour + 1, max(self._history.merge_versions(), default=0))
            self._history.retain_hours(lambda hour: hour >= first_hour)
            self.declines.discard_days_before(int(episode.started_at // DAY))
            self._fit_baseline()
            return

        sums, recovery = self._episode_sums, self._recovery_cusum
        last_hour = ended_at // HOUR
        if recovery.weight_sum < sums.weight_sum:
            # The sessions since the recovery started are not part of the drop.
            last_hour = recovery.started_at // HOUR
            sums.weight_sum -= recovery.weight_sum
            sums.observed_sum -= recovery.observed_sum
            sums.expected_sum -= recovery.expected_sum
            _set_episode_levels(episode, sums)
        self._history.retain_hours(lambda hour: not first_hour <= hour <= last_hour)

    def _start_day(self, now: float) -> None:
        """Test for a decline and refit the baseline, unless a drop is open or is suspected."""
        first_hour = (now - BASELINE_WINDOW_SECONDS) // HOUR
        self._history.retain_hours(lambda hour: hour >= first_hour)
        self.declines.apply_acceptance(now)
        # An open drop would also pass the test for a new decline.
        if self.baseline and (self.declines.open_episode or not self.open_episode):
            self.declines.process_day(
                int(now // DAY), self._history, self.baseline.standard_deviation, self.scale.offset
            )
        if self.open_episode:
            return
        if self._history and any(
            cusum.statistic > BASELINE_FREEZE_THRESHOLD for cusum in self._lower_cusums
        ):
            return
        if now < self._short_history_allowed_until or self._compute_history_sufficiency(now) >= 1:
            self._fit_baseline()
        else:
            self._discard_baseline()

    def _fit_baseline(self) -> None:
        if not self._history:
            self._discard_baseline()
            return
        self.baseline = fit_baseline(self._history.merge_versions())
        self._baseline_errors = self._history.compute_errors()
        self.offset_error = compute_comparison_error(self.scale.errors, self._baseline_errors)

    def _discard_baseline(self) -> None:
        self.baseline = None
        self._baseline_errors, self.offset_error = {}, 0.0
        self._lower_cusums = create_lower_cusums(self._threshold_increase)

    def _compute_history_sufficiency(self, now: float) -> float:
        """Return the history at `now`, as a proportion of what the first baseline requires."""
        hourly_moments = self._history.merge_versions()
        if not hourly_moments:
            return 0.0
        return min(
            (now - min(hourly_moments) * HOUR) / MIN_LEARNING_SECONDS,
            compute_effective_sample_size(hourly_moments) / MIN_EFFECTIVE_SAMPLE_SIZE,
        )


def _find_highest_cusum(cusums: Sequence[CusumState]) -> CusumState:
    return max(cusums, key=lambda cusum: cusum.statistic)


def _set_episode_levels(episode: DropEpisode, sums: CusumState) -> None:
    episode.baseline = sums.expected_sum / sums.weight_sum
    episode.level = sums.observed_sum / sums.weight_sum
