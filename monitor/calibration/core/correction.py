"""Misclassification correction: from the judge's rate to the rate that human labels would give.

There are two steps. Over the sampling frame of the labels, the human rate is post-stratified by
the judge's answer, which assumes nothing about the judge. It is then extrapolated to the requested
period. Misclassification attenuates any change in the true rate, so the difference between the
judge's two rates is divided by its slope (the Rogan-Gladen correction). That assumes constant
sensitivity and specificity. Applying the frame's stratum means to the period would instead
attenuate a drop.
"""

from collections.abc import Mapping, Sequence
from copy import replace
from math import ceil, hypot, sqrt

from msgspec import Struct, field

from monitor.calibration.core.joint_distribution import (
    CalibrationSample,
    Score,
    estimate_joint_distribution,
)
from monitor.stats.estimates import (
    Z_SQUARED,
    Estimate,
    WeightSums,
    estimate_mean,
    widen_for_unobserved,
)
from monitor.stats.metrics import Metric

#: A correction requires this many labels from the review queue.
MIN_LABEL_COUNT = 20


class CorrectedEstimate(Struct, frozen=True):
    """A metric's estimate after correction by human labels."""

    #: Has no value if no correction is possible. `reason`, which is public JSON, then explains.
    estimate: Estimate = Estimate()
    reason: str = ""
    #: The number of sampled labels that were used, or that exist so far.
    label_count: int = field(default=0, name="labels")
    #: The number of skipped draws. The interval covers any answer to them.
    skipped_count: int = field(default=0, name="skipped")
    #: Whether the period had too few labels, so that earlier labels were used too.
    uses_earlier_labels: bool = field(default=False, name="borrowed")
    #: How many more labels would halve the interval. None if no number would.
    half_width_extra_label_count: int | None = field(default=None, name="more_to_halve")


UNSCORED_CORRECTION = CorrectedEstimate(reason="The judge has given no score to correct.")


def correct_estimate(
    metric: Metric, sample: CalibrationSample, period_estimate: Estimate, overlap: float
) -> CorrectedEstimate:
    """Correct `period_estimate`, the judge's estimate of `metric` for a period.

    `overlap` is the proportion of the labels in `sample` that lie within that period.
    """
    frame_estimate = estimate_judge_mean(metric, sample.session_weights)
    if period_estimate.value is None or frame_estimate.value is None:
        return UNSCORED_CORRECTION
    result = CorrectedEstimate(label_count=sample.label_count, skipped_count=sample.skipped_count)
    judge_shift = period_estimate.value - frame_estimate.value

    # The point estimate uses the labels alone. The interval adds Price and Bonett's pseudocounts,
    # without which perfect agreement in a small sample would give a variance of zero.
    raw_fit = estimate_joint_distribution(metric, sample).fit_regression()
    smoothed = estimate_joint_distribution(metric, sample, 2 / len(sample.session_weights))
    smoothed_fit = smoothed.fit_regression()
    if raw_fit is None or smoothed_fit is None:
        return replace(result, reason="No label gives it a score.")

    slope_variance = smoothed.estimate_variance(smoothed_fit.compute_slope_influence)
    min_slope = min(raw_fit.judge_on_human_slope, smoothed_fit.judge_on_human_slope)
    is_slope_significant = min_slope > sqrt(Z_SQUARED * slope_variance)
    if is_slope_significant:
        inverse_slope = 1 / raw_fit.judge_on_human_slope
        smoothed_inverse_slope = 1 / smoothed_fit.judge_on_human_slope
        slope_derivative = -judge_shift * smoothed_inverse_slope**2
    elif overlap < 1:
        reason = "The judge agrees too little with people for earlier labels to carry over."
        return replace(result, reason=reason)
    else:
        inverse_slope = smoothed_inverse_slope = 1.0
        slope_derivative = 0.0

    def compute_influence(judge_score: Score, human_score: Score) -> float:
        mean_influence = smoothed_fit.compute_mean_influence(human_score)
        slope_influence = smoothed_fit.compute_slope_influence(judge_score, human_score)
        return mean_influence + slope_derivative * slope_influence

    label_variance = smoothed.estimate_variance(compute_influence)
    session_variance = _estimate_session_variance(
        period_estimate,
        frame_estimate,
        period_coefficient=inverse_slope,
        frame_coefficient=smoothed_fit.human_on_judge_slope - inverse_slope,
        overlap=overlap,
    )
    if not is_slope_significant:
        # The slope of 1 is an assumption, so the entire shift counts as error.
        session_variance += judge_shift**2

    estimate = _build_clamped_estimate(
        metric,
        value=raw_fit.human_mean + inverse_slope * judge_shift,
        center=smoothed_fit.human_mean + smoothed_inverse_slope * judge_shift,
        margin=sqrt(Z_SQUARED * (label_variance + session_variance)),
        label_count=result.label_count,
    )
    estimate = widen_for_unobserved(
        estimate, sample.skipped_count, metric.min_score, metric.max_score
    )
    if estimate.value is None:
        return replace(result, reason="Most draws were skipped, so the rest are no random sample.")
    return replace(
        result,
        estimate=_scale_to_population(estimate, period_estimate.denominator),
        half_width_extra_label_count=_count_labels_to_halve_interval(
            result.label_count, label_variance, session_variance
        ),
    )


def combine_corrections(
    metric: Metric, corrections: Sequence[CorrectedEstimate], uncorrected_weight: float
) -> CorrectedEstimate:
    """Combine the corrections of several judge versions into a stratified estimate.

    `uncorrected_weight` further sessions could have any score, which widens the interval.
    """
    estimates = [correction.estimate for correction in corrections]
    total_weight = sum(estimate.denominator for estimate in estimates)
    value = sum(estimate.numerator for estimate in estimates) / total_weight
    lower_margin = upper_margin = 0.0
    for estimate in estimates:
        assert estimate.value is not None and estimate.low is not None and estimate.high is not None
        weight = estimate.denominator
        lower_margin = hypot(lower_margin, (estimate.value - estimate.low) * weight / total_weight)
        upper_margin = hypot(upper_margin, (estimate.high - estimate.value) * weight / total_weight)
    label_count = sum(correction.label_count for correction in corrections)
    combined = Estimate(value, value - lower_margin, value + upper_margin, sample_size=label_count)
    combined = _scale_to_population(combined, total_weight)
    extra_counts = [correction.half_width_extra_label_count for correction in corrections]
    extra_label_count = None if None in extra_counts else sum(filter(None, extra_counts))
    return CorrectedEstimate(
        estimate=widen_for_unobserved(
            combined, round(uncorrected_weight), metric.min_score, metric.max_score
        ),
        label_count=label_count,
        skipped_count=sum(correction.skipped_count for correction in corrections),
        uses_earlier_labels=any(correction.uses_earlier_labels for correction in corrections),
        half_width_extra_label_count=extra_label_count,
    )


def estimate_judge_mean(metric: Metric, session_weights: Mapping[Score, WeightSums]) -> Estimate:
    """Estimate the uncorrected mean from the weights of the sessions with each judge score."""
    groups = [(score, *sums) for score, sums in session_weights.items() if score is not None]
    return estimate_mean(groups, metric.min_score, metric.max_score)


def _estimate_session_variance(
    period_estimate: Estimate,
    frame_estimate: Estimate,
    *,
    period_coefficient: float,
    frame_coefficient: float,
    overlap: float,
) -> float:
    """Return the variance of a linear combination of the judge's two estimates.

    They are correlated to the extent that they are computed from the same sessions.
    """
    period_variance = _compute_standard_error(period_estimate) ** 2
    frame_variance = _compute_standard_error(frame_estimate) ** 2
    covariance = min(overlap * period_variance, sqrt(period_variance * frame_variance))
    variance = (
        period_coefficient**2 * period_variance
        + frame_coefficient**2 * frame_variance
        + 2 * period_coefficient * frame_coefficient * covariance
    )
    return max(variance, 0.0)


def _compute_standard_error(estimate: Estimate) -> float:
    return ((estimate.high or 0.0) - (estimate.low or 0.0)) / 2 / sqrt(Z_SQUARED)


def _build_clamped_estimate(
    metric: Metric, *, value: float, center: float, margin: float, label_count: int
) -> Estimate:
    """Return `value` with the interval `center` ± `margin`, clamped to the metric's range."""

    def clamp_score(score: float) -> float:
        return min(max(score, metric.min_score), metric.max_score)

    # The interval contains `value`. Clamping adds no information, so it stays `margin` wide.
    low = clamp_score(min(value, center - margin, metric.max_score - margin))
    high = clamp_score(max(value, center + margin, metric.min_score + margin))
    value = clamp_score(value)
    return Estimate(value, low, high, value * label_count, label_count, label_count)


def _count_labels_to_halve_interval(
    label_count: int, label_variance: float, session_variance: float
) -> int | None:
    """Return how many more labels reduce the total variance to a quarter, or None if none do."""
    target_label_variance = (label_variance + session_variance) / 4 - session_variance
    if target_label_variance <= 0:
        return None
    return ceil(label_count * (label_variance / target_label_variance - 1))


def _scale_to_population(estimate: Estimate, population_size: float) -> Estimate:
    """Return `estimate` with the numerator and denominator of `population_size` sessions."""
    numerator = (estimate.value or 0.0) * population_size
    return replace(estimate, numerator=numerator, denominator=population_size)
