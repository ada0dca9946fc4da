"""Attribution of a drop to segments and to a failure reason."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import hypot, sqrt
from statistics import NormalDist

from msgspec import Struct, field

from monitor.domain.signals import Signal
from monitor.domain.tally import OVERALL_SEGMENT, Segment, Tally
from monitor.drops.core.carry_over import MetricScales
from monitor.drops.core.groups import GroupMean, estimate_group_mean
from monitor.drops.core.mix import (
    MIN_MIX_Z_SCORE,
    SegmentMeans,
    compute_fall_z_score,
    find_mix_shift,
)
from monitor.drops.core.mix import MixShift as MixShift
from monitor.drops.core.reference import align_reference
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import UNJUDGEABLE
from monitor.stats.rates import summarize_tally

FAILURE_REASON = "failure_reason"
NO_FAILURE = "none"
#: The family-wise significance level for "this segment fell more than the other sessions".
ATTRIBUTION_ALPHA = 0.05
#: A segment that is not significant is still reported if "only this segment fell" is more likely
#: than "all sessions fell equally" by this much, as twice the log-likelihood ratio.
MIN_LIKELIHOOD_RATIO_STATISTIC = 2.0
#: A segment that explains a smaller proportion of the drop is not reported.
MIN_CONTRIBUTION = 0.2
#: A segment with a history is reported only if its own level fell by this many standard errors.
MIN_FALL_Z_SCORE = 2.0


class SegmentAttribution(Struct, frozen=True):
    """A segment that explains part of a drop, and its metric before and during the drop."""

    key: str
    value: str
    #: Has no value for a segment that is new.
    before: Estimate
    during: Estimate
    #: The proportion of the drop that it explains. Segments of different keys overlap.
    contribution: float = field(name="share")


class FailureReasonChange(Struct, frozen=True):
    """A failure reason, and its proportion of all judged sessions before and during a drop."""

    value: str
    before: Estimate
    during: Estimate


class TopicAttribution(Struct, frozen=True):
    """A topic that explains part of a drop, and its metric before and during the drop."""

    topic_id: int
    #: Has no value for a topic that is new.
    before: Estimate
    during: Estimate
    contribution: float = field(name="share")
    #: True if the topic did not fall, but already scored worse and has grown.
    is_mix_shift: bool = False


class DropAttribution(Struct, frozen=True):
    """The probable causes of a drop."""

    #: The segments that fell or are new, by descending z-score. Empty if all fell equally.
    segments: list[SegmentAttribution]
    #: The failure reason whose proportion increased most.
    reason: FailureReasonChange | None
    #: Set if a change of traffic mix explains part or all of the drop.
    mix: MixShift | None = None
    topic: TopicAttribution | None = None


class _SegmentEffect(Struct, frozen=True):
    """The amount by which a segment lowers the overall mean, with asymmetric standard errors."""

    value: float = 0.0
    lower_standard_error: float = 0.0
    upper_standard_error: float = 0.0


class _Partition(Struct, frozen=True):
    """The sessions of one period, divided into a segment and its complement."""

    segment: GroupMean
    complement: GroupMean

    @property
    def segment_proportion(self) -> float:
        return self.segment.weight / (self.segment.weight + self.complement.weight)

    def estimate_effect(self) -> _SegmentEffect:
        """Estimate the segment's effect. It is zero if the segment or its complement is empty."""
        segment, complement = self.segment, self.complement
        if not segment.weight or not complement.weight:
            return _SegmentEffect()
        proportion = self.segment_proportion
        difference = complement.mean - segment.mean
        sample_size = (
            segment.reported_estimate.sample_size + complement.reported_estimate.sample_size
        )
        proportion_error = difference * sqrt(proportion * (1 - proportion) / (sample_size or 1))
        return _SegmentEffect(
            value=proportion * difference,
            lower_standard_error=hypot(
                proportion * complement.lower_standard_error,
                proportion * segment.upper_standard_error,
                proportion_error,
            ),
            upper_standard_error=hypot(
                proportion * complement.upper_standard_error,
                proportion * segment.lower_standard_error,
                proportion_error,
            ),
        )


def attribute_drop(
    metric_name: str,
    signals: Mapping[str, Signal],
    before: Mapping[Segment, Tally],
    during: Mapping[Segment, Tally],
    scales: MetricScales | None = None,
) -> DropAttribution:
    """Compare the tallies `during` a drop with those `before` it. Both include OVERALL_SEGMENT.

    `scales` are the metric's, and are needed only if the judge has changed.
    """
    before, offset = align_reference(before, during, scales) if scales else (before, 0.0)
    partitions = {
        segment: (
            _partition_sessions(metric_name, signals, before, segment, offset),
            _partition_sessions(metric_name, signals, during, segment),
        )
        for segment in sorted({*before, *during, OVERALL_SEGMENT})
    }
    overall_before, overall_during = (period.segment for period in partitions.pop(OVERALL_SEGMENT))
    drop_size = overall_before.mean - overall_during.mean
    # A failure reason comes from a verdict, which an unjudgeable session lacks.
    is_judged_metric = metric_name != UNJUDGEABLE
    reason = _find_increased_failure_reason(signals, before, during) if is_judged_metric else None
    if not (overall_before.weight and overall_during.weight and drop_size > 0 and partitions):
        return DropAttribution([], reason)

    means_by_key: defaultdict[str, dict[str, SegmentMeans]] = defaultdict(dict)
    for (key, value), (partition_before, partition_during) in partitions.items():
        means_by_key[key][value] = partition_before.segment, partition_during.segment
    shifts = (find_mix_shift(key, means, drop_size) for key, means in means_by_key.items())
    mix = max(filter(None, shifts), key=lambda shift: shift.contribution, default=None)

    segments = _rank_segments(partitions, drop_size, mix)
    if mix:
        fall_z_score = compute_fall_z_score(overall_before, overall_during)
        if (1 - mix.contribution) * fall_z_score < MIN_MIX_Z_SCORE:
            # Segments of other keys contain the shifted traffic, so they fall without being worse.
            segments = [segment for segment in segments if segment.key == mix.key]
    return DropAttribution(segments, reason, mix)


def _partition_sessions(
    metric_name: str,
    signals: Mapping[str, Signal],
    tallies: Mapping[Segment, Tally],
    segment: Segment,
    offset: float = 0.0,
) -> _Partition:
    segment_tally = tallies.get(segment, Counter())
    complement_tally = tallies.get(OVERALL_SEGMENT, Counter()) - segment_tally
    return _Partition(
        segment=estimate_group_mean(metric_name, signals, segment_tally, offset),
        complement=estimate_group_mean(metric_name, signals, complement_tally, offset),
    )


def _rank_segments(
    partitions: Mapping[Segment, tuple[_Partition, _Partition]],
    drop_size: float,
    mix: MixShift | None,
) -> list[SegmentAttribution]:
    """Return the segments that explain the drop, of those that fell or are new."""
    candidates = {segment: pair for segment, pair in partitions.items() if pair[1].segment.weight}
    # One-sided, with the Bonferroni correction.
    critical_value = NormalDist().inv_cdf(1 - ATTRIBUTION_ALPHA / (len(candidates) or 1))

    z_scores: dict[SegmentAttribution, float] = {}
    for (key, value), (before, during) in candidates.items():
        result = _evaluate_segment(before, during, drop_size, critical_value)
        if result is None:
            continue
        z_score, contribution = result
        if before.segment.has_history:
            # Growth alone passes the test above, so the segment's own level must have fallen.
            min_z_score = MIN_MIX_Z_SCORE if mix else MIN_FALL_Z_SCORE
            if compute_fall_z_score(before.segment, during.segment) < min_z_score:
                continue
            if mix and mix.key == key:
                within_segment_fall = during.segment_proportion * (
                    before.segment.mean - during.segment.mean
                )
                contribution = min(contribution, within_segment_fall / drop_size)
            if contribution < MIN_CONTRIBUTION:
                continue
        attribution = SegmentAttribution(
            key=key,
            value=value,
            before=before.segment.reported_estimate,
            during=during.segment.reported_estimate,
            contribution=contribution,
        )
        z_scores[attribution] = z_score
    return sorted(z_scores, key=z_scores.__getitem__, reverse=True)


def _evaluate_segment(
    before: _Partition, during: _Partition, drop_size: float, critical_value: float
) -> tuple[float, float] | None:
    """Return the segment's z-score and contribution, or None if it does not explain the drop.

    The test is a difference in differences against the segment's complement. A segment that fell
    only as much as the other sessions scores zero, and a new or growing one needs no history.
    """
    if not during.segment.weight or not before.complement.weight:
        return None
    effect_before, effect_during = before.estimate_effect(), during.estimate_effect()
    standard_error = hypot(effect_during.lower_standard_error, effect_before.upper_standard_error)
    z_score = (effect_during.value - effect_before.value) / (standard_error or 1.0)

    complement_drop = 0.0
    if during.complement.weight:
        complement_drop = before.complement.mean - during.complement.mean
    complement_error = hypot(
        during.complement.upper_standard_error, before.complement.lower_standard_error
    )
    complement_z_score = max(complement_drop, 0.0) / (complement_error or 1.0)

    proportion = during.segment_proportion
    contribution = min(1 - (1 - proportion) * complement_drop / drop_size, 1.0)
    # After a full cutover, the complement is the few sessions between the estimated start and the
    # release. That estimate selects bad sessions, so they are no evidence against the release.
    if before.segment_proportion < 0.1 and proportion > 0.9 and not during.complement.has_history:
        return z_score, contribution
    # A good segment that shrank mirrors a bad segment that grew, and is not the cause.
    within_segment_drop = proportion * (before.segment.mean - during.segment.mean)
    is_adverse = effect_during.value >= 0 or within_segment_drop >= MIN_CONTRIBUTION * drop_size
    if not is_adverse or contribution < MIN_CONTRIBUTION:
        return None

    is_significant = z_score >= critical_value
    passes_likelihood_ratio_test = (
        z_score > 0 and z_score**2 - complement_z_score**2 >= MIN_LIKELIHOOD_RATIO_STATISTIC
    )
    # A release that became the majority as the drop began leaves too small a complement to test.
    is_new_majority = (
        before.segment_proportion < 0.1 and proportion > 0.5 and complement_z_score <= 2
    )
    if is_significant or passes_likelihood_ratio_test or is_new_majority:
        return z_score, contribution
    return None


def _find_increased_failure_reason(
    signals: Mapping[str, Signal], before: Mapping[Segment, Tally], during: Mapping[Segment, Tally]
) -> FailureReasonChange | None:
    def estimate_reason_proportions(tallies: Mapping[Segment, Tally]) -> dict[str, Estimate]:
        summary = summarize_tally(tallies.get(OVERALL_SEGMENT, Counter()), signals)
        return summary.proportions.get(FAILURE_REASON, {})

    proportions_before = estimate_reason_proportions(before)
    largest_change, largest_increase = None, 0.0
    for reason, estimate_during in estimate_reason_proportions(during).items():
        estimate_before = proportions_before[reason]
        if reason == NO_FAILURE or estimate_before.value is None or estimate_during.value is None:
            continue
        increase = estimate_during.value - estimate_before.value
        if increase > largest_increase:
            largest_increase = increase
            largest_change = FailureReasonChange(reason, estimate_before, estimate_during)
    return largest_change
