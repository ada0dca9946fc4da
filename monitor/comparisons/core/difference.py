"""The stratified difference of two weighted means, with fixed-sample and sequential intervals.

Scores are normalized to the range 0 to 1. Strata have Cochran-Mantel-Haenszel weights, so one
that only one side has contributes nothing, and the number of strata need not be small.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from math import ceil, log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from monitor.stats.estimates import Z_SQUARED

#: The probability that `estimate_required_size` sessions decide the target difference.
TARGET_POWER = 0.8
_POWER_QUANTILE = NormalDist().inv_cdf(TARGET_POWER)
_MAX_REQUIRED_SIZE = 10**9
_MIN_VARIANCE = 1e-18


class SequentialTest(NamedTuple):
    """A mixture sequential probability ratio test, which is valid however often it is repeated."""

    #: The bound on the probability that its interval ever misses the true difference.
    alpha: float
    #: Of the normal mixture over true differences. The interval is tightest, relative to the
    #: standard error, when that is near a third of this.
    mixture_standard_deviation: float


class Moments(Struct):
    """Weighted sums over sessions with weight w and score y."""

    #: The sums of w and of w y.
    weight: float = 0.0
    score_sum: float = 0.0
    #: The sums of w^2, of w^2 y and of w^2 y^2.
    squared_weight: float = 0.0
    first_moment: float = 0.0
    second_moment: float = 0.0

    @classmethod
    def from_score(cls, score: float, weight: float, squared_weight: float) -> Moments:
        first_moment = squared_weight * score
        return cls(weight, weight * score, squared_weight, first_moment, first_moment * score)

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.weight + other.weight,
            self.score_sum + other.score_sum,
            self.squared_weight + other.squared_weight,
            self.first_moment + other.first_moment,
            self.second_moment + other.second_moment,
        )

    @property
    def mean(self) -> float:
        return self.score_sum / self.weight

    @property
    def sum_of_squares(self) -> float:
        """The sum of w^2 (y - mean)^2."""
        mean = self.mean
        total = self.second_moment - 2 * mean * self.first_moment + mean**2 * self.squared_weight
        return max(total, 0.0)


class Sample(Struct):
    """The sessions of one side in one stratum."""

    known: Moments
    #: The sums of w and of w^2 over the sessions whose score is unknown.
    unknown_weight: float = 0.0
    unknown_squared_weight: float = 0.0

    def __add__(self, other: Sample) -> Sample:
        return Sample(
            self.known + other.known,
            self.unknown_weight + other.unknown_weight,
            self.unknown_squared_weight + other.unknown_squared_weight,
        )

    def __mul__(self, fraction: float) -> Sample:
        """Return the expected sums of a random `fraction` of the sessions."""
        return Sample(
            Moments(*(total * fraction for total in astuple(self.known))),
            self.unknown_weight * fraction,
            self.unknown_squared_weight * fraction,
        )

    def impute_unknown(self, score: float) -> Moments:
        """Return the moments that result if every unknown session has `score`."""
        unknown = Moments.from_score(score, self.unknown_weight, self.unknown_squared_weight)
        return self.known + unknown


def sum_samples(samples: Iterable[Sample]) -> Sample:
    return sum(samples, Sample(Moments()))


class PointEstimate(Struct, frozen=True):
    """The candidate's mean minus the baseline's, and the variance that each side adds."""

    value: float
    baseline_variance: float
    candidate_variance: float
    #: The sum of the strata's weights.
    weight: float

    @property
    def variance(self) -> float:
        return self.baseline_variance + self.candidate_variance


class BoundedDifference(Struct, frozen=True):
    """A difference, and the extremes to which the scores of unknown sessions can move it."""

    observed: PointEstimate
    #: Each has at least `observed`, which is the only element if no session is unknown.
    lower_cases: Sequence[PointEstimate]
    upper_cases: Sequence[PointEstimate]

    def compute_limits(self, test: SequentialTest | None) -> tuple[float, float]:
        """Return the interval of `test`, or for None the fixed 95% interval."""
        low = min(case.value - compute_margin(case.variance, test) for case in self.lower_cases)
        high = max(case.value + compute_margin(case.variance, test) for case in self.upper_cases)
        return max(low, -1.0), min(high, 1.0)

    @property
    def unknown_shift(self) -> float:
        """The distance by which unknown sessions can move the difference in the direction of 0."""
        value = self.observed.value
        cases = self.lower_cases if value > 0 else self.upper_cases
        return max((value - case.value) * (1 if value > 0 else -1) for case in cases)


def compute_margin(variance: float, test: SequentialTest | None) -> float:
    """Return the margin of error of an estimate with `variance`: that of `test`, or else of 95%."""
    if test is None:
        return sqrt(Z_SQUARED * variance)
    ratio = test.mixture_standard_deviation**2 / max(variance, _MIN_VARIANCE)
    return sqrt(variance * (1 + 1 / ratio) * (log(1 + ratio) - 2 * log(test.alpha)))


def estimate_difference(
    strata: Sequence[tuple[Sample, Sample]], typical_weights: Sequence[float] = (0.0, 0.0)
) -> BoundedDifference | None:
    """Estimate the difference over `strata`, each a (baseline, candidate) pair.

    If `strata` are a small part of the sides, pass each side's `typical_weights`: by chance, the
    part may have only sessions that are always judged, whose weights understate its variance.
    Returns None if no stratum has known scores on both sides.
    """
    estimate_point = partial(_estimate_point, typical_weights=typical_weights)
    observed = estimate_point((baseline.known, candidate.known) for baseline, candidate in strata)
    if observed is None:
        return None
    baseline_total = sum_samples(baseline for baseline, _ in strata)
    candidate_total = sum_samples(candidate for _, candidate in strata)
    if not (baseline_total.unknown_weight or candidate_total.unknown_weight):
        return BoundedDifference(observed, [observed], [observed])

    def list_extreme_cases(candidate_score: float) -> list[PointEstimate]:
        baseline_score = 1 - candidate_score
        within_strata = estimate_point(
            (baseline.impute_unknown(baseline_score), candidate.impute_unknown(candidate_score))
            for baseline, candidate in strata
        )
        # An unreadable session has no topic, so its stratum may have no weight. The shift of the
        # unstratified difference covers every unknown session, whichever stratum it is in.
        unstratified = estimate_point([(baseline_total.known, candidate_total.known)])
        imputed = estimate_point(
            [
                (
                    baseline_total.impute_unknown(baseline_score),
                    candidate_total.impute_unknown(candidate_score),
                )
            ]
        )
        assert within_strata and unstratified and imputed
        variance_ratio = imputed.variance / unstratified.variance
        across_strata = PointEstimate(
            observed.value + imputed.value - unstratified.value,
            observed.baseline_variance * variance_ratio,
            observed.candidate_variance * variance_ratio,
            observed.weight,
        )
        return [observed, within_strata, across_strata]

    return BoundedDifference(observed, list_extreme_cases(0.0), list_extreme_cases(1.0))


def _estimate_point(
    strata: Iterable[tuple[Moments, Moments]], typical_weights: Sequence[float]
) -> PointEstimate | None:
    """Return the weighted mean of the strata's differences, or None if none has both sides.

    A side's variance is the larger of two estimates. The pooled one is right under the null
    hypothesis, also for strata of one session. The side's own is larger when a rare outcome occurs
    in a small sample, where the normal approximation is poorest. One pseudo-observation, of at
    least the side's typical weight, keeps the variance of identical scores positive.
    """
    total_weight = weighted_difference = 0.0
    pooled_variances, own_variances, squared_weights = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
    side_weights = [0.0, 0.0]
    for baseline, candidate in strata:
        if baseline.weight <= 0 or candidate.weight <= 0:
            continue
        pooled = baseline + candidate
        weight = baseline.weight * candidate.weight / pooled.weight
        total_weight += weight
        weighted_difference += weight * (candidate.mean - baseline.mean)
        # Bessel's correction by effective size, which is limited to its value for two sessions.
        correction = 1 / max(1 - pooled.squared_weight / pooled.weight**2, 0.5)
        score_variance = correction * pooled.sum_of_squares / pooled.squared_weight
        for index, side in enumerate((baseline, candidate)):
            side_weights[index] += side.weight
            squared_coefficient = (weight / side.weight) ** 2
            squared_weights[index] += squared_coefficient * side.squared_weight
            pooled_variances[index] += squared_coefficient * side.squared_weight * score_variance
            own_variances[index] += squared_coefficient * side.sum_of_squares
    if not total_weight:
        return None
    normalizer = total_weight**2
    baseline_variance, candidate_variance = (
        min(
            max(pooled_variances[index], own_variances[index]) / normalizer
            + max(squared_weights[index] / normalizer, typical_weight / side_weights[index]) ** 2,
            1,
        )
        for index, typical_weight in enumerate(typical_weights)
    )
    value = weighted_difference / total_weight
    return PointEstimate(value, baseline_variance, candidate_variance, total_weight)


def estimate_required_size(
    estimate: PointEstimate, session_counts: tuple[int, int], target: float, test: SequentialTest
) -> int | None:
    """Return the sessions that each side needs to decide a true difference of `target`.

    `session_counts` are the current sizes of the baseline and the candidate. A side that is
    already larger stays as it is. Returns None if no realistic size is sufficient.
    """
    baseline_count, candidate_count = session_counts

    def is_sufficient(size: int) -> bool:
        variance = estimate.baseline_variance * min(baseline_count / size, 1.0)
        variance += estimate.candidate_variance * min(candidate_count / size, 1.0)
        return compute_margin(variance, test) + _POWER_QUANTILE * sqrt(variance) <= target

    size = max(min(session_counts), 1)
    while not is_sufficient(size):
        size = ceil(size * 1.02)
        if size > _MAX_REQUIRED_SIZE:
            return None
    return size
