"""Drop detection for every metric, as a pure function of the history.

Pass the buckets to a `DropDetector` in time order. Its state is small and can be deep-copied, and
the same buckets always give the same drops, whether processed at once or across restarts.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.domain.durations import MINUTE
from monitor.domain.signals import Signal
from monitor.domain.tally import (
    BACKLOG,
    HANDOFF_MEASURE,
    JUDGED_HANDOFF_MEASURE,
    JUDGED_MEASURE,
    NO_VERDICT_MEASURE,
    STATE_MEASURE,
    WAITING,
    Tally,
    TallyKey,
)
from monitor.drops.core.carry_over import MAX_PAIRED_STANDARD_ERROR, JudgeHistory, MetricScales
from monitor.drops.core.containment import ContainmentObserver, HandoffCounts, is_judge_required
from monitor.drops.core.cusum import ScoreObservation
from monitor.drops.core.episodes import DropEndReason, DropEpisode
from monitor.drops.core.episodes import DropKind as DropKind
from monitor.drops.core.series import SeriesDetector
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, UNSAMPLED, Metric, define_metrics

BUCKET_SECONDS = 5 * MINUTE
#: Other hand-off rules take effect after this many consecutive sessions, so that an isolated
#: session that was not recounted does not discard the baseline.
METHOD_SWITCH_SESSION_COUNT = 10
#: After this many verdicts with no unsampled session, the sampling probability is taken to be 1.
FULL_SAMPLING_VERDICT_COUNT = 20
#: UNJUDGEABLE is observed only after this many sessions without one that is in a backlog.
BACKLOG_FREE_SESSION_COUNT = 30
#: Every metric can page, so they share a project's false alarm budget. Resolution gets the largest
#: part. The increases are constant, so that adding a signal does not affect another metric.
THRESHOLD_INCREASES = frozendict({"resolution": 0.0, CONTAINMENT: 1.0})
DEFAULT_THRESHOLD_INCREASE = 2.0

_UNSAMPLED_STATE_KEY = TallyKey(STATE_MEASURE, UNSAMPLED, 1.0, "")
_DUE_STATE_KEY = TallyKey(STATE_MEASURE, "due", 1.0, "")
_NO_JUDGE_HISTORY = JudgeHistory()


class Drop(Struct, frozen=True):
    """A period in which a metric was significantly worse than its baseline."""

    metric: str
    started_at: float
    #: The end of the bucket that raised the alarm.
    detected_at: float
    #: Both are None while the drop is open.
    ended_at: float | None
    end_reason: DropEndReason | None = field(name="ending")
    #: The expected and the observed mean for the drop's hours, in the metric's own units.
    baseline: float
    level: float
    #: When a further fall was last detected.
    deepened_at: float | None
    #: A "decline" is a fall over weeks. It is reported, but does not page.
    kind: DropKind = "sudden"
    #: The start of the latest run of sessions that, without earlier ones, confirmed the drop.
    confirmed_since: float | None = None


class DetectorStatus(Struct, frozen=True):
    """The state of drop detection for one metric."""

    state: Literal["learning", "steady", "dropped"]
    #: None while learning.
    baseline: float | None = None
    #: The progress towards the first baseline, from 0 to 1.
    progress: float = 1.0
    #: True while a judge change has no paired sample, so that only a large drop is detectable.
    is_carry_over_missing: bool = field(default=False, name="carry_over_missing")


class _MetricDetector:
    """Detects drops in one metric, and reports them in its own units."""

    def __init__(
        self, name: str, metric: Metric, scales: MetricScales, acceptance_times: Sequence[float]
    ) -> None:
        self.scales = scales
        threshold_increase = THRESHOLD_INCREASES.get(name, DEFAULT_THRESHOLD_INCREASE)
        self.series = SeriesDetector(tuple(acceptance_times), threshold_increase)
        self._name = name
        self._metric = metric

    def list_drops(self) -> list[Drop]:
        """Return the past and open drops."""
        episodes = self.series.episodes + self.series.declines.episodes
        return [self._build_drop(episode) for episode in episodes]

    def get_status(self) -> DetectorStatus:
        """Return the status, on the scale of the latest judge version."""
        series = self.series
        if series.baseline is None:
            return DetectorStatus("learning", progress=series.learning_progress)
        status = DetectorStatus(
            "steady",
            self._metric.denormalize_score(series.baseline.mean - series.scale.offset),
            is_carry_over_missing=series.offset_error > MAX_PAIRED_STANDARD_ERROR,
        )
        for episode in filter(None, (series.open_episode, series.declines.open_episode)):
            drop = self._build_drop(episode)
            if not drop.end_reason:
                return replace(status, state="dropped", baseline=drop.baseline)
            status = replace(status, baseline=drop.level)
        return status

    def _build_drop(self, episode: DropEpisode) -> Drop:
        ended_at, end_reason = episode.ended_at, episode.end_reason
        # An acceptance takes effect immediately, although the buckets lag behind the clock.
        if ended_at is None and episode.accepted_at < inf:
            ended_at, end_reason = episode.accepted_at, "accepted"
        return Drop(
            metric=self._name,
            started_at=episode.started_at,
            detected_at=episode.detected_at,
            ended_at=ended_at,
            end_reason=end_reason,
            baseline=self._metric.denormalize_score(episode.baseline),
            level=self._metric.denormalize_score(episode.level),
            deepened_at=episode.deepened_at,
            kind=episode.kind,
            confirmed_since=episode.confirmed_since,
        )


class _PendingWeightEstimator:
    """Counts the unsampled sessions that no sampled verdict represents yet.

    If the sampling probability falls to almost zero, the only verdicts for a long time are on
    always-judged failures. That must not be detected as a drop.
    """

    def __init__(self) -> None:
        self._unrepresented_count = 0
        self._consecutive_verdict_count = 0

    def estimate_pending_weight(
        self, unsampled_count: int, certainty_count: int, sampled_count: int
    ) -> float:
        """Add a bucket's counts. Return a conservative estimate of the next sampled weight.

        `certainty_count` verdicts had a sampling probability of 1, and `sampled_count` had less.
        """
        if unsampled_count:
            self._consecutive_verdict_count = 0
        else:
            self._consecutive_verdict_count += certainty_count
        if sampled_count or self._consecutive_verdict_count >= FULL_SAMPLING_VERDICT_COUNT:
            self._unrepresented_count = 0
        else:
            self._unrepresented_count += unsampled_count
        return self._unrepresented_count / 2


class DropDetector:
    """Detects drops in every metric that `signals` define."""

    def __init__(
        self,
        signals: Mapping[str, Signal],
        acceptance_times: Mapping[str, Sequence[float]] = frozendict(),
        judge_history: JudgeHistory = _NO_JUDGE_HISTORY,
    ) -> None:
        """`acceptance_times` has, by metric, the times at which the user accepted its level."""
        metrics = define_metrics(signals)
        self._detectors = {
            name: _MetricDetector(
                name,
                metric,
                MetricScales(name, signals, judge_history),
                acceptance_times.get(name, ()),
            )
            for name, metric in metrics.items()
        }
        self._containment = ContainmentObserver(metrics.pop(CONTAINMENT))
        self._containment_method: str | None = None
        #: Sessions of another method since the last one of `_containment_method`.
        self._other_method_session_count = 0
        self._metric_names = {
            metric.measure: name for name, metric in metrics.items() if metric.scores
        }
        self._pending_weight_estimator = _PendingWeightEstimator()
        self._backlog_free_count = BACKLOG_FREE_SESSION_COUNT

    def process_bucket(self, start: float, tally: Tally) -> None:
        """Add the bucket that begins at `start`, which must be later than all previous ones."""
        # By metric name and judge version.
        observations: defaultdict[tuple[str, str], list[ScoreObservation]] = defaultdict(list)
        handoff_counts: list[tuple[TallyKey, int]] = []
        certainty_count = sampled_count = 0
        has_backlog = False
        for key, count in tally.items():
            if count <= 0:
                continue
            measure, value, probability, version = key
            if metric_name := self._metric_names.get(measure):
                score = self._detectors[metric_name].scales.get_scale(version).scores.get(value)
                if score is not None:
                    observations[metric_name, version].append((score, 1 / probability, count))
            elif measure == JUDGED_MEASURE:
                if probability == 1:
                    certainty_count += count
                else:
                    sampled_count += count
            elif measure in (HANDOFF_MEASURE, JUDGED_HANDOFF_MEASURE):
                handoff_counts.append((key, count))
            elif measure == NO_VERDICT_MEASURE:
                has_backlog = has_backlog or value == BACKLOG
                if value == WAITING:
                    # It counts as judgeable until it is set aside, so that a wait cannot page.
                    observations[UNJUDGEABLE, ""].append((1.0, 1 / probability, count))

        # An unreadable session is known at once and a refusal only after its call, so a partly
        # judged period has a biased proportion of unjudgeable sessions.
        if has_backlog or self._backlog_free_count < BACKLOG_FREE_SESSION_COUNT:
            session_count = sum(item[2] for item in observations.pop((UNJUDGEABLE, ""), ()))
            self._backlog_free_count = (
                0 if has_backlog else self._backlog_free_count + session_count
            )
        # A session that awaits its verdict would count as contained, and raise the baseline.
        if handoff_counts and not (tally.get(_DUE_STATE_KEY) and is_judge_required(handoff_counts)):
            self._process_handoffs(start, handoff_counts)
        pending_weight = self._pending_weight_estimator.estimate_pending_weight(
            tally.get(_UNSAMPLED_STATE_KEY, 0), certainty_count, sampled_count
        )
        # Sorted, so that the result does not depend on the order of the tally's keys.
        for metric_name, version in sorted(observations):
            detector = self._detectors[metric_name]
            detector.series.process_bucket(
                start,
                start + BUCKET_SECONDS,
                observations[metric_name, version],
                detector.scales.get_scale(version),
                pending_weight,
            )

    @property
    def drops(self) -> list[Drop]:
        """Past and open drops, in order of detection."""
        drops = [drop for detector in self._detectors.values() for drop in detector.list_drops()]
        return sorted(drops, key=lambda drop: drop.detected_at)

    def get_status(self, metric_name: str) -> DetectorStatus:
        return self._detectors[metric_name].get_status()

    def _process_handoffs(self, start: float, handoff_counts: HandoffCounts) -> None:
        observations = self._containment.build_observations(handoff_counts)
        if not observations:
            return
        detector = self._detectors[CONTAINMENT]
        if self._containment_method not in (None, self._containment.method):
            self._other_method_session_count += sum(count for _, _, count in observations)
            if self._other_method_session_count < METHOD_SWITCH_SESSION_COUNT:
                return
            detector.series.discard_history(start)
        self._containment_method = self._containment.method
        self._other_method_session_count = 0
        scale = detector.scales.get_scale(self._containment.judge_version)
        detector.series.process_bucket(start, start + BUCKET_SECONDS, observations, scale, 0.0)
