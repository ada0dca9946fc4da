"""Weighted means and proportions with 95% confidence intervals."""

from collections.abc import Sequence
from math import hypot, sqrt

from msgspec import Struct, field

#: The square of the standard normal critical value for a two-sided 95% interval.
Z_SQUARED = 1.959964**2

#: Sessions with the same score: (score, count, sum of weights, sum of squared weights).
#: A plain tuple, because a metrics scrape builds thousands of them.
type ScoreGroup = tuple[float, int, float, float]
#: (count, sum of weights, sum of squared weights).
type WeightSums = tuple[int, float, float]

ZERO_WEIGHT_SUMS: WeightSums = (0, 0.0, 0.0)


class Estimate(Struct, frozen=True):
    """A rate or a mean score with its confidence interval. Unknown values are None, never zero."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    #: Inverse-probability weighted, so they estimate population totals and add up across projects.
    numerator: float = 0.0
    denominator: float = 0.0
    #: The number of sessions observed.
    sample_size: int = field(default=0, name="n")
    #: True if every session was counted, so that there is no sampling error.
    is_exact: bool = field(default=False, name="exact")


def add_weight_sums(first: WeightSums, second: WeightSums) -> WeightSums:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def estimate_proportion(successes: int, total: int) -> Estimate:
    """Return `successes / total` with its Wilson score interval, or no value if `total` is 0."""
    failures = total - successes
    return estimate_mean(
        [(1.0, successes, successes, successes), (0.0, failures, failures, failures)]
    )


def estimate_mean(
    groups: Sequence[ScoreGroup], min_score: float = 0.0, max_score: float = 1.0
) -> Estimate:
    """Estimate the population mean of scores that lie between `min_score` and `max_score`."""
    sample_size = 0
    weight_sum = weighted_score_sum = 0.0
    # Raw moments of the score under squared weights, for the variance of a weighted mean.
    squared_weight_sum = first_moment = second_moment = 0.0
    for score, count, weight, squared_weight in groups:
        sample_size += count
        weight_sum += weight
        weighted_score_sum += weight * score
        squared_weight_sum += squared_weight
        first_moment += squared_weight * score
        second_moment += squared_weight * score * score
    if not sample_size:
        return Estimate()

    mean = min(max(weighted_score_sum / weight_sum, min_score), max_score)
    normalizer = weight_sum * weight_sum
    sum_of_squares = second_moment - 2 * mean * first_moment + mean * mean * squared_weight_sum
    variance = max(sum_of_squares, 0.0) / normalizer
    weight_covariance = (first_moment - mean * squared_weight_sum) / normalizer
    inverse_effective_size = squared_weight_sum / normalizer

    if max_score - min_score > 1:
        prior_squared_weight = (squared_weight_sum / weight_sum) ** 2
        lower_distance = _compute_tail_distance(groups, mean, min_score, prior_squared_weight)
        upper_distance = _compute_tail_distance(groups, mean, max_score, prior_squared_weight)
    else:
        lower_distance, upper_distance = mean - min_score, max_score - mean
    lower_margin = _compute_margin_of_error(
        lower_distance, variance, -weight_covariance, inverse_effective_size
    )
    upper_margin = _compute_margin_of_error(
        upper_distance, variance, weight_covariance, inverse_effective_size
    )
    low = max(mean - lower_margin, min_score)
    high = min(mean + upper_margin, max_score)
    return Estimate(mean, low, high, weighted_score_sum, weight_sum, sample_size)


def _compute_tail_distance(
    groups: Sequence[ScoreGroup], mean: float, bound: float, prior_squared_weight: float
) -> float:
    """Return the contraharmonic mean distance from `mean` of the scores on the side of `bound`.

    One pseudo-observation with `prior_squared_weight` is added at `bound`.
    """
    deviations = [
        (abs(score - mean), squared_weight)
        for score, _, _, squared_weight in groups
        if (score < mean) == (bound < mean)
    ]
    deviations.append((abs(bound - mean), prior_squared_weight))
    second_moment = sum(distance * distance * weight for distance, weight in deviations)
    first_moment = sum(distance * weight for distance, weight in deviations)
    return second_moment / (first_moment or 1.0)


def _compute_margin_of_error(
    distance: float, variance: float, weight_covariance: float, inverse_effective_size: float
) -> float:
    """Return the margin of error on the side where scores lie `distance` from the mean.

    This generalizes the Wilson score interval. A candidate mean is tested against its variance
    under the null hypothesis: that of the sample with a proportion t of its weight moved to those
    scores. The interval therefore has a positive width for a few identical scores, and for a
    small random sample combined with many always-judged sessions.

    The bound solves (t * distance)^2 = z^2 (1 - t) (variance + t * added_variance), which is the
    quadratic equation a t^2 + b t - c = 0.
    """
    if distance <= 0:
        return 0.0
    added_variance = distance * (inverse_effective_size * distance - 2 * weight_covariance)
    a = distance * distance + Z_SQUARED * added_variance
    b = Z_SQUARED * (variance - added_variance)
    c = Z_SQUARED * variance
    root = sqrt(max(b * b + 4 * a * c, 0.0))
    return distance * (2 * c / (b + root) if b > 0 else (root - b) / (2 * a))


def estimate_bounded_mean(
    groups: Sequence[ScoreGroup],
    unknown_sums: WeightSums,
    min_score: float = 0.0,
    max_score: float = 1.0,
) -> Estimate:
    """Estimate the mean of `groups`, with an interval that covers any scores of unknown sessions.

    The lower limit is that of the sample in which every session of `unknown_sums` has `min_score`,
    and the upper limit likewise. The interval thus includes the sampling error of their weight.
    """
    estimate = estimate_mean(groups, min_score, max_score)
    unknown_count, unknown_weight, _ = unknown_sums
    if not unknown_count or estimate.low is None or estimate.high is None:
        return estimate
    low = estimate_mean([*groups, (min_score, *unknown_sums)], min_score, max_score).low
    high = estimate_mean([*groups, (max_score, *unknown_sums)], min_score, max_score).high
    assert low is not None and high is not None
    return _replace_limits(
        estimate, min(low, estimate.low), max(high, estimate.high), unknown_weight
    )


def widen_for_unobserved(
    estimate: Estimate,
    unobserved_weight: float,
    min_score: float = 0.0,
    max_score: float = 1.0,
    weight_variance: float = 0.0,
) -> Estimate:
    """Widen `estimate` to worst-case bounds for sessions that the sample does not represent.

    Each of the `unobserved_weight` sessions could have any score from `min_score` to `max_score`.
    `weight_variance` is the sampling variance of that number. Prefer `estimate_bounded_mean` where
    the scores behind `estimate` are available.
    """
    value, low, high = estimate.value, estimate.low, estimate.high
    if not unobserved_weight or value is None or low is None or high is None:
        return estimate
    total_weight = unobserved_weight + estimate.denominator
    observed_proportion = estimate.denominator / total_weight
    proportion_margin = sqrt(Z_SQUARED * observed_proportion * weight_variance) / total_weight

    def compute_limit_distance(limit: float, bound: float) -> float:
        distance = abs(bound - value)
        margin = hypot(observed_proportion * (limit - value), distance * proportion_margin)
        return min((1 - observed_proportion) * distance + margin, distance)

    low = value - compute_limit_distance(low, min_score)
    high = value + compute_limit_distance(high, max_score)
    return _replace_limits(estimate, low, high, unobserved_weight)


def _replace_limits(estimate: Estimate, low: float, high: float, unknown_weight: float) -> Estimate:
    """Return `estimate` with these limits, and without a value if most sessions are unknown."""
    if unknown_weight > estimate.denominator:
        return Estimate(low=low, high=high, sample_size=estimate.sample_size)
    return Estimate(
        estimate.value, low, high, estimate.numerator, estimate.denominator, estimate.sample_size
    )
