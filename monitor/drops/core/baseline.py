"""The seasonal baseline of a metric: its expected level at each hour of the week.

Scores are normalized, from 0 (worst) to 1 (best). Hours are counted from the Unix epoch, and
nothing assumes a time zone or which days are the weekend.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import sqrt

from msgspec import Struct

HOURS_PER_DAY = 24
HOURS_PER_WEEKEND = 48
HOURS_PER_WEEK = 168

#: With w a session's weight and x its score, the sums of w, wx, w², w²x and w²x². A plain tuple,
#: because the detector builds one for every bucket and metric.
type WeightedMoments = tuple[float, float, float, float, float]

#: Effect sizes are in standard deviations. The lower bound keeps a rate near 0 or 100% from
#: alerting on a negligible change, and the upper bound keeps a small sample from hiding a drop.
MIN_STANDARD_DEVIATION = 0.15
MAX_STANDARD_DEVIATION = 0.5
#: Tolerances in standard deviations: at every hour, and at an hour of the week with no data.
BASE_TOLERANCE_SD = 0.02
UNOBSERVED_HOUR_TOLERANCE_SD = 0.25
#: The variance of the true level is estimated between blocks of this many hours.
VARIANCE_BLOCK_HOURS = 6
MIN_VARIANCE_BLOCK_COUNT = 8
#: The approximate maximum chi-squared statistic of the 168 weekend windows if there is no effect.
NULL_WEEKEND_STATISTIC = 6.0


class Baseline(Struct, frozen=True):
    """The in-control distribution of a metric."""

    mean: float
    #: The standard deviation of one session's score.
    standard_deviation: float
    #: For each hour of the week: the expected level, and the lowest level that is not a drop.
    seasonal_means: Sequence[float]
    seasonal_floors: Sequence[float]


@dataclass(slots=True)
class _WeeklyResiduals:
    """Weighted residuals, pooled by hour of the week. Each list has one item per hour."""

    weights: list[float]
    sums: list[float]
    #: The sampling variance of each sum.
    variances: list[float]


def compute_effective_sample_size(hourly_moments: Mapping[int, WeightedMoments]) -> float:
    """Return Kish's effective sample size: (sum of weights)² / (sum of squared weights)."""
    weight_sum = sum(weight for weight, _, _, _, _ in hourly_moments.values())
    squared_weight_sum = sum(squared for _, _, squared, _, _ in hourly_moments.values())
    return weight_sum**2 / squared_weight_sum if squared_weight_sum else 0.0


def fit_baseline(hourly_moments: Mapping[int, WeightedMoments]) -> Baseline:
    """Fit a mean with additive hour-of-day and weekend effects. The input must not be empty."""
    columns = zip(*hourly_moments.values(), strict=True)
    weight_sum, score_sum, squared_weight_sum, first_moment, second_moment = map(sum, columns)
    mean = score_sum / weight_sum
    sum_of_squares = second_moment - 2 * mean * first_moment + mean * mean * squared_weight_sum
    score_variance = max(sum_of_squares, 0.0) / squared_weight_sum
    standard_deviation = min(
        max(sqrt(score_variance), MIN_STANDARD_DEVIATION), MAX_STANDARD_DEVIATION
    )

    residuals = _pool_residuals(hourly_moments, mean, score_variance)
    daily_effects, daily_error_variance = _fit_daily_effects(residuals)
    for hour in range(HOURS_PER_WEEK):
        residuals.sums[hour] -= residuals.weights[hour] * daily_effects[hour % HOURS_PER_DAY]
    weekend_effects = _fit_weekend_effects(residuals)
    seasonal_means = [
        mean + weekend_effects[hour] + daily_effects[hour % HOURS_PER_DAY]
        for hour in range(HOURS_PER_WEEK)
    ]

    mean_variance = max(score_variance, standard_deviation**2) * squared_weight_sum / weight_sum**2
    error_variance = mean_variance + daily_error_variance
    level_variance = _estimate_between_block_variance(
        hourly_moments, seasonal_means, score_variance
    )
    # Tolerate about 2.5 standard deviations of the true level, and more if the history is short.
    history_hours = max(max(hourly_moments) - min(hourly_moments), HOURS_PER_WEEK)
    inflation_factor = 5 * (1 + HOURS_PER_WEEK / history_hours)
    tolerance = BASE_TOLERANCE_SD * standard_deviation + sqrt(
        error_variance + inflation_factor * level_variance
    )
    weekend_bounds = _compute_weekend_lower_bounds(
        weekend_effects, residuals.weights, standard_deviation
    )
    daily_bounds = _compute_daily_lower_bounds(daily_effects, tolerance)
    seasonal_floors = [
        mean + weekend_bounds[hour] + daily_bounds[hour % HOURS_PER_DAY]
        for hour in range(HOURS_PER_WEEK)
    ]
    return Baseline(mean, standard_deviation, seasonal_means, seasonal_floors)


def _pool_residuals(
    hourly_moments: Mapping[int, WeightedMoments], mean: float, score_variance: float
) -> _WeeklyResiduals:
    residuals = _WeeklyResiduals(
        weights=[0.0] * HOURS_PER_WEEK,
        sums=[0.0] * HOURS_PER_WEEK,
        variances=[0.0] * HOURS_PER_WEEK,
    )
    for hour, (weight, score_sum, squared_weight, _, _) in hourly_moments.items():
        hour_of_week = hour % HOURS_PER_WEEK
        residuals.weights[hour_of_week] += weight
        residuals.sums[hour_of_week] += score_sum - mean * weight
        residuals.variances[hour_of_week] += score_variance * squared_weight
    return residuals


def _fit_daily_effects(residuals: _WeeklyResiduals) -> tuple[list[float], float]:
    """Return the effect of each hour of the day, and the variance of its estimation error.

    The first pass fits a smooth cycle with a 5-hour window. The second fits what single hours add,
    such as a help desk that closes at night. Both use positive-part James-Stein shrinkage.
    """
    weights = _sum_by_hour_of_day(residuals.weights)
    sums = _sum_by_hour_of_day(residuals.sums)
    variances = _sum_by_hour_of_day(residuals.variances)
    effects = [0.0] * HOURS_PER_DAY
    error_variance = 0.0
    for radius in (2, 0):
        window_weights = _compute_circular_moving_sums(weights, radius)
        window_sums = _compute_circular_moving_sums(sums, radius)
        window_variances = _compute_circular_moving_sums(variances, radius)
        observed_hours = [hour for hour, weight in enumerate(window_weights) if weight]
        sum_of_squares = sum(
            window_sums[hour] * window_sums[hour] / window_weights[hour] for hour in observed_hours
        )
        null_sum_of_squares = sum(
            window_variances[hour] / window_weights[hour] for hour in observed_hours
        )
        if sum_of_squares <= null_sum_of_squares:
            continue
        shrinkage_factor = 1 - null_sum_of_squares / sum_of_squares
        error_variance += shrinkage_factor * null_sum_of_squares / sum(window_weights)
        for hour in observed_hours:
            effect = shrinkage_factor * window_sums[hour] / window_weights[hour]
            effects[hour] += effect
            sums[hour] -= effect * weights[hour]
    return effects, error_variance


def _sum_by_hour_of_day(weekly_values: list[float]) -> list[float]:
    return [sum(weekly_values[hour::HOURS_PER_DAY]) for hour in range(HOURS_PER_DAY)]


def _compute_circular_moving_sums(daily_values: list[float], radius: int) -> list[float]:
    padded = daily_values[HOURS_PER_DAY - radius :] + daily_values + daily_values[:radius]
    return [sum(padded[hour : hour + 2 * radius + 1]) for hour in range(HOURS_PER_DAY)]


def _fit_weekend_effects(residuals: _WeeklyResiduals) -> list[float]:
    """Return, for each hour of the week, the effect of being inside or outside the weekend.

    The weekend is the 48-hour window with the largest chi-squared statistic. Its effect is shrunk
    to zero as that statistic approaches NULL_WEEKEND_STATISTIC.
    """
    cumulative_weights = _accumulate_with_wraparound(residuals.weights)
    cumulative_sums = _accumulate_with_wraparound(residuals.sums)
    cumulative_variances = _accumulate_with_wraparound(residuals.variances)
    total_weight = cumulative_weights[HOURS_PER_WEEK]
    total_variance = cumulative_variances[HOURS_PER_WEEK]

    max_statistic = NULL_WEEKEND_STATISTIC
    weekend_start = None
    for start in range(HOURS_PER_WEEK):
        end = start + HOURS_PER_WEEKEND
        proportion = (cumulative_weights[end] - cumulative_weights[start]) / total_weight
        residual_sum = cumulative_sums[end] - cumulative_sums[start]
        inside_variance = cumulative_variances[end] - cumulative_variances[start]
        outside_variance = total_variance - inside_variance
        variance = inside_variance * (1 - proportion) ** 2 + outside_variance * proportion**2
        is_testable = 0.01 < proportion < 0.99 and variance > 0
        if is_testable and residual_sum * residual_sum > max_statistic * variance:
            max_statistic = residual_sum * residual_sum / variance
            weekend_start = start
    if weekend_start is None:
        return [0.0] * HOURS_PER_WEEK

    weekend_end = weekend_start + HOURS_PER_WEEKEND
    weekend_weight = cumulative_weights[weekend_end] - cumulative_weights[weekend_start]
    weekend_sum = cumulative_sums[weekend_end] - cumulative_sums[weekend_start]
    weekend_sum *= 1 - (NULL_WEEKEND_STATISTIC / max_statistic) ** 2
    effects = [-weekend_sum / (total_weight - weekend_weight)] * HOURS_PER_WEEK
    for hour in range(weekend_start, weekend_end):
        effects[hour % HOURS_PER_WEEK] = weekend_sum / weekend_weight
    return effects


def _accumulate_with_wraparound(weekly_values: list[float]) -> list[float]:
    """Return prefix sums that extend one weekend into the next week."""
    return list(accumulate(weekly_values + weekly_values[:HOURS_PER_WEEKEND], initial=0.0))


def _compute_weekend_lower_bounds(
    effects: list[float], weights: list[float], standard_deviation: float
) -> list[float]:
    """Return a lower bound of the weekend effect for each hour of the week."""
    unobserved_bound = min(effects) - UNOBSERVED_HOUR_TOLERANCE_SD * standard_deviation
    # The weight of `hour` is at index `hour + 3`.
    padded_weights = weights[-3:] + weights + weights[:3]
    bounds = []
    for hour in range(HOURS_PER_WEEK):
        has_data_before = any(padded_weights[hour : hour + 4])
        has_data_after = any(padded_weights[hour + 3 : hour + 7])
        if has_data_before and has_data_after:
            # The estimated start and end of the weekend may be off by 2 hours.
            bounds.append(min(effects[hour - 2], effects[(hour + 2) % HOURS_PER_WEEK]))
        else:
            bounds.append(unobserved_bound)
    return bounds


def _compute_daily_lower_bounds(effects: list[float], tolerance: float) -> list[float]:
    """Return a lower bound of the daily effect for each hour of the day.

    It covers the adjacent hours, because a step change may fall within an hour, or move with
    daylight saving time.
    """
    return [
        min(effects[hour] - tolerance, effects[hour - 1], effects[(hour + 1) % HOURS_PER_DAY])
        for hour in range(HOURS_PER_DAY)
    ]


@dataclass(slots=True)
class _Block:
    """Sums over VARIANCE_BLOCK_HOURS consecutive hours."""

    weight: float = 0.0
    squared_weight: float = 0.0
    residual: float = 0.0


def _estimate_between_block_variance(
    hourly_moments: Mapping[int, WeightedMoments],
    seasonal_means: list[float],
    score_variance: float,
) -> float:
    """Estimate the variance of the true level around `seasonal_means`, by the method of moments.

    This is the overdispersion: the part of the residuals that sampling error does not explain.
    """
    blocks: defaultdict[int, _Block] = defaultdict(_Block)
    for hour, (weight, score_sum, squared_weight, _, _) in hourly_moments.items():
        block = blocks[hour // VARIANCE_BLOCK_HOURS]
        block.weight += weight
        block.squared_weight += squared_weight
        block.residual += score_sum - weight * seasonal_means[hour % HOURS_PER_WEEK]
    if len(blocks) < MIN_VARIANCE_BLOCK_COUNT:
        return 0.0
    squared_residuals = sorted(
        block.residual * block.residual / block.squared_weight for block in blocks.values()
    )
    # Winsorize the two largest, so that one incident does not lower the sensitivity for weeks.
    squared_residuals[-2:] = squared_residuals[-3], squared_residuals[-3]
    # The expected sum under sampling error alone, plus one standard deviation.
    null_sum = score_variance * len(blocks) * (1 + sqrt(2 / len(blocks)))
    effective_sample_size = sum(
        block.weight * block.weight / block.squared_weight for block in blocks.values()
    )
    return max(sum(squared_residuals) - null_sum, 0.0) / effective_sample_size
