"""The rules by which a metric falls under its floor, and recovers."""

from collections.abc import Callable
from math import sqrt

from msgspec import Struct
from msgspec.structs import replace

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import Metric

#: A breach opens after the test has failed for this long.
CONFIRMATION_SECONDS = 15 * MINUTE
#: A mean at the floor ends a breach only if it is from this many sessions.
MIN_RECOVERY_SAMPLE_SIZE = 30

#: Returns the metric's estimate for the sessions that ended at or after the given time.
type EstimateLoader = Callable[[float], Estimate]


class FloorBreach(Struct, frozen=True):
    """A period in which a metric is under its floor by more than chance explains."""

    metric: str
    floor: float
    #: The mean of the latest window that was under the floor.
    level: float
    #: The time at which the test first failed.
    started_at: float
    is_confirmed: bool = False
    #: An ended breach is kept for a day, so that its sessions do not open another.
    ended_at: float | None = None

    @property
    def is_open(self) -> bool:
        return self.is_confirmed and self.ended_at is None


def evaluate_floor(
    name: str,
    metric: Metric,
    floor: float,
    previous: FloorBreach | None,
    load_estimate: EstimateLoader,
    now: float,
) -> FloorBreach | None:
    """Return the state that follows `previous`. Without data, an open breach stays open."""
    if previous and previous.is_open:
        breach = replace(previous, floor=floor, started_at=min(previous.started_at, now))
        level = _find_level_under_floor(metric, floor, load_estimate, now)
        if floor < previous.floor and level is None:
            return None
        if _has_recovered(metric, breach, load_estimate, now):
            return replace(breach, ended_at=now)
        return breach if level is None else replace(breach, level=level)
    recovered_at = previous.ended_at if previous and previous.floor >= floor else None
    if recovered_at is not None and not 0 <= now - recovered_at < DAY:
        recovered_at = None
    level_under_floor = _find_level_under_floor(metric, floor, load_estimate, now, recovered_at)
    is_pending = previous is not None and not previous.is_confirmed
    if level_under_floor is None:
        return replace(previous, is_confirmed=True) if previous and recovered_at else None
    started_at = min(previous.started_at, now) if previous and is_pending else now
    if now - started_at < CONFIRMATION_SECONDS:
        return FloorBreach(name, floor, level_under_floor, started_at, ended_at=recovered_at)
    return FloorBreach(name, floor, level_under_floor, started_at, is_confirmed=True)


def _find_level_under_floor(
    metric: Metric,
    floor: float,
    load_estimate: EstimateLoader,
    now: float,
    recovered_at: float | None = None,
) -> float | None:
    """Return the mean of the last day, 6 hours or hour if it is significantly under `floor`.

    A shorter window has more chances to be low by chance, so it must be under by twice the margin.
    """
    for seconds, margin_factor in ((DAY, 1), (6 * HOUR, 2), (HOUR, 2)):
        estimate = load_estimate(max(now - seconds, recovered_at or 0))
        if estimate.value is not None:
            margin = _compute_margin(metric, estimate, estimate.high)
            if estimate.value + margin_factor * margin < floor:
                return estimate.value
    return None


def _has_recovered(
    metric: Metric, breach: FloorBreach, load_estimate: EstimateLoader, now: float
) -> bool:
    """Return whether the sessions since the start of `breach` show a level above its floor."""
    for seconds in (HOUR, 6 * HOUR):
        estimate = load_estimate(max(now - seconds, breach.started_at))
        if estimate.value is not None:
            margin = _compute_margin(metric, estimate, estimate.low)
            if estimate.value - 2 * margin > breach.floor:
                return True
    for seconds in (DAY, 7 * DAY, 28 * DAY):
        estimate = load_estimate(max(now - seconds, breach.started_at))
        if estimate.value is not None and estimate.sample_size >= MIN_RECOVERY_SAMPLE_SIZE:
            # Sessions without a verdict widen the interval beyond the largest sampling margin.
            min_low = breach.floor - _compute_max_margin(metric, estimate)
            is_certain = estimate.low is not None and estimate.low >= min_low
            return is_certain and estimate.value >= breach.floor
    return False


def _compute_margin(metric: Metric, estimate: Estimate, bound: float | None) -> float:
    """Return the distance to `bound`. An exact count has none, but still varies by chance."""
    if estimate.is_exact or bound is None or estimate.value is None:
        return _compute_max_margin(metric, estimate)
    return abs(bound - estimate.value)


def _compute_max_margin(metric: Metric, estimate: Estimate) -> float:
    """Return the largest 95% margin that a mean of this many unweighted scores can have."""
    return (metric.max_score - metric.min_score) / sqrt(max(estimate.sample_size, 1))
