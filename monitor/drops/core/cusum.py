"""CUSUM statistics for weighted, bounded scores, normalized from 0 (worst) to 1 (best).

Each CUSUM is the logarithm of a test martingale for the null hypothesis that the level is at or
above the baseline's floor. A session with weight w and score x multiplies the martingale by
1 + λ * w * (floor - x), where λ is the tilt parameter. For equally weighted binary scores that is
exactly the likelihood ratio. For any other bounded score and any sampling probabilities it is
still a supermartingale under the null hypothesis, so one threshold suits every metric and volume.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log1p

#: In standard deviations: 5 and 10 percentage points at a rate of 75%.
SMALL_EFFECT_SIZE = 0.115
MEDIUM_EFFECT_SIZE = 0.23
#: The threshold of each CUSUM, by the effect size that it is tuned to. Large drops are detected
#: quickly in any case, so the medium effect size gets most of the false alarm budget.
THRESHOLDS_BY_EFFECT_SIZE = frozendict(
    {
        SMALL_EFFECT_SIZE: 9.0,
        MEDIUM_EFFECT_SIZE: 8.7,
        2 * MEDIUM_EFFECT_SIZE: 9.7,
        4 * MEDIUM_EFFECT_SIZE: 10.7,
    }
)
#: The threshold of the upper CUSUM, which ends a drop.
RECOVERY_THRESHOLD = 7.0
#: The threshold at which later sessions alone confirm a drop that was already detected.
CONFIRMATION_THRESHOLD = 5.0
#: One session can reduce a martingale by at most this proportion.
MAX_MARTINGALE_DECREASE = 0.9
#: Floors are capped at this, because the largest tilt is proportional to 1 / (1 - floor).
MAX_FLOOR = 0.999

#: Identical sessions: (score, weight, count). A plain tuple, because a replay builds one for every
#: tally key of every bucket.
type ScoreObservation = tuple[float, float, int]


@dataclass(slots=True)
class BucketTotals:
    """The weighted sums of one bucket."""

    start: float
    weight_sum: float
    observed_sum: float
    #: The baseline's mean at the hour of the bucket.
    expected_mean: float


@dataclass(slots=True)
class CusumState:
    """A CUSUM statistic, and sums over the sessions since it was last at zero."""

    effect_size: float = 0.0
    threshold: float = RECOVERY_THRESHOLD
    statistic: float = 0.0
    started_at: float = 0.0
    weight_sum: float = 0.0
    #: The weighted sum of the scores.
    observed_sum: float = 0.0
    #: The same sum, if every session had scored the baseline's mean at its hour.
    expected_sum: float = 0.0

    @property
    def mean_deficit(self) -> float:
        """The expected mean minus the observed mean."""
        return (self.expected_sum - self.observed_sum) / self.weight_sum

    def add_increment(self, increment: float, bucket: BucketTotals) -> None:
        """Add `increment` to the statistic and `bucket` to the sums. Restart first if at zero."""
        if self.statistic <= 0:
            self.statistic = self.weight_sum = self.observed_sum = self.expected_sum = 0.0
            self.started_at = bucket.start
        self.statistic += increment
        self.weight_sum += bucket.weight_sum
        self.observed_sum += bucket.observed_sum
        self.expected_sum += bucket.expected_mean * bucket.weight_sum


def create_lower_cusums(threshold_increase: float) -> list[CusumState]:
    """Return a CUSUM at zero for each effect size.

    Each unit of `threshold_increase` divides the false alarm rate by about e.
    """
    return [
        CusumState(effect_size, threshold + threshold_increase)
        for effect_size, threshold in THRESHOLDS_BY_EFFECT_SIZE.items()
    ]


def create_confirmation_cusums() -> list[CusumState]:
    """Return the CUSUMs that test whether an open drop continues."""
    return [
        CusumState(effect_size, CONFIRMATION_THRESHOLD) for effect_size in THRESHOLDS_BY_EFFECT_SIZE
    ]


def update_lower_cusums(
    cusums: Sequence[CusumState],
    observations: Sequence[ScoreObservation],
    bucket: BucketTotals,
    floor: float,
    standard_deviation: float,
    max_weight: float,
) -> bool:
    """Add a bucket to each CUSUM that tests for a level under `floor`. Return True on an alarm.

    `max_weight` is the largest weight that a session is expected to have.
    """
    # Conditional expressions are faster than min(), and this runs for every bucket and metric.
    floor = floor if floor < MAX_FLOOR else MAX_FLOOR
    deficit = floor * bucket.weight_sum - bucket.observed_sum
    max_tilt = MAX_MARTINGALE_DECREASE / (1 - floor)
    has_alarm = False
    for cusum in cusums:
        tilt = cusum.effect_size / standard_deviation
        tilt = (tilt if tilt < max_tilt else max_tilt) / max_weight
        # The increment is at most tilt * deficit. While in control, this skips most logarithms.
        if cusum.statistic + tilt * deficit <= 0:
            cusum.statistic = 0.0
            continue
        increment = 0.0
        for score, weight, count in observations:
            increment += count * log1p(tilt * weight * (floor - score))
        if cusum.statistic + increment <= 0:
            cusum.statistic = 0.0
        else:
            cusum.add_increment(increment, bucket)
            has_alarm = has_alarm or cusum.statistic >= cusum.threshold
    return has_alarm


def compute_recovery_increment(
    observations: Sequence[ScoreObservation],
    drop_size: float,
    expected_mean: float,
    floor: float,
    standard_deviation: float,
    max_weight: float,
) -> float:
    """Return the increment of the upper CUSUM, which tests whether a drop has ended.

    Its alternative hypothesis is a level well above that of the drop, and near `expected_mean`.
    """
    margin = max(
        min(drop_size, max(drop_size / 2, MEDIUM_EFFECT_SIZE * standard_deviation)),
        SMALL_EFFECT_SIZE * standard_deviation,
        expected_mean - floor,
    )
    reference_value = max(min(expected_mean, 1.0) - margin, expected_mean / 4, 0.001)
    max_tilt = MAX_MARTINGALE_DECREASE / reference_value
    tilt = min(margin / standard_deviation**2, max_tilt) / max_weight
    # The argument is clamped because a sampled hand-off has a negative containment score.
    return sum(
        count * log1p(max(tilt * weight * (score - reference_value), -0.999))
        for score, weight, count in observations
    )
