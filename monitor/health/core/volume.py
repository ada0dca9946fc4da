"""Tests for traffic that has stopped or collapsed."""

from msgspec import Struct

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core.traffic import (
    BUCKET_SECONDS,
    HISTORY_SECONDS,
    WEEK,
    Dispersion,
    TrafficSeries,
)

#: The probability under normal traffic below which a count is reported.
SIGNIFICANCE_LEVEL = 3e-5
#: The same for a silence that begins in a quiet hour, as a holiday does.
QUIET_HOUR_SIGNIFICANCE_LEVEL = 1e-6
#: A holiday explains a count that the quietest day of the week has with this probability.
_DAY_OFF_SIGNIFICANCE_LEVEL = 1e-4
#: A shorter silence may be a deployment, or a delay in the source.
MIN_SILENCE_SECONDS = 10 * MINUTE
#: Traffic has collapsed at this fraction of the expected count, and recovered above the second.
COLLAPSE_FRACTION, RECOVERY_FRACTION = 0.25, 0.5
WINDOW_SECONDS = (30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, DAY, 3 * DAY)
#: The expected count from which a window can show a collapse or a recovery.
_MIN_EXPECTED_COUNT = 20
#: A project with this many sessions in the last hour is at work, even on an unobserved weekend.
_MIN_ACTIVE_HOUR_COUNT = 30
_PEAK_HOUR_FRACTION = 0.6
_MAX_WORKING_DAY_SECONDS = 11 * HOUR


class Shortfall(Struct, frozen=True):
    """A period with significantly fewer sessions than expected."""

    since: float
    observed_count: float
    expected_count: float
    #: Whether a holiday explains it: the quietest day of the week has as little traffic, and it
    #: did not begin in a busy hour.
    is_like_day_off: bool = False


def detect_silence(
    series: TrafficSeries, dispersion: Dispersion, last_activity_at: float, now: float
) -> Shortfall | None:
    """Test whether normal traffic could have had no session from `last_activity_at` to `now`."""
    since, until = last_activity_at, min(now, last_activity_at + HISTORY_SECONDS)
    if until - since < MIN_SILENCE_SECONDS:
        return None
    expected_count = series.estimate_expected_count(since, until)
    preceding_count = series.count_sessions(since - HOUR, since)
    if not series.has_reference_week(since) and preceding_count >= _MIN_ACTIVE_HOUR_COUNT:
        workday_count = series.estimate_workday_count(since, min(until, since + 2 * HOUR))
        first_day_count = _extrapolate_first_day(series, since, until)
        expected_count = max(expected_count, workday_count, first_day_count)
    else:
        expected_count *= _estimate_growth_factor(series, since)
    # On a day with little traffic, such as a holiday, a gap is less surprising.
    typical_preceding_count = series.estimate_typical_count(since - HOUR, since)
    level = min(1, (preceding_count + 2) / (typical_preceding_count + 2))
    probability = dispersion.compute_lower_tail(0, level * expected_count, until - since)
    is_abrupt = _is_peak_hour(series, since - HOUR)
    if probability > (SIGNIFICANCE_LEVEL if is_abrupt else QUIET_HOUR_SIGNIFICANCE_LEVEL):
        return None
    return Shortfall(since, 0, expected_count)


def _extrapolate_first_day(series: TrafficSeries, since: float, until: float) -> float:
    """Return the expected count after `since` from the rate before it, if no day is complete.

    Return 0 if `since` may be closing time: it is near a half hour, and within one working day of
    the first session. Traffic that tapers off has a low final rate, so it is not significant.
    """
    history_seconds = since - series.start
    seconds_from_half_hour = abs((since + 15 * MINUTE) % (30 * MINUTE) - 15 * MINUTE)
    is_closing_time = (
        history_seconds < _MAX_WORKING_DAY_SECONDS and seconds_from_half_hour < BUCKET_SECONDS
    )
    if history_seconds >= DAY or is_closing_time:
        return 0
    rate = min(
        series.count_sessions(since - seconds, since) / seconds for seconds in (10 * MINUTE, HOUR)
    )
    return rate * min(until - since, HOUR)


def _estimate_growth_factor(series: TrafficSeries, until: float) -> float:
    """Return the factor, at least 1, by which both of the last two days exceeded earlier weeks."""
    if until - 2 * DAY - WEEK < series.start:
        return 1
    factors = [
        series.count_sessions(end - DAY, end) / (series.estimate_expected_count(end - DAY, end) + 5)
        for end in (until, until - DAY)
    ]
    # Halved, so that the normal variation between days does not raise the expected count.
    return max(1, min(factors) / 2)


def detect_collapse(series: TrafficSeries, dispersion: Dispersion, now: float) -> Shortfall | None:
    """Return the shortest window before `now` in which traffic has collapsed and not recovered."""
    for seconds in WINDOW_SECONDS:
        since = now - seconds
        observed_count = series.count_sessions(since, now)
        expected_count = series.estimate_expected_count(since, now)
        if expected_count < _MIN_EXPECTED_COUNT:
            continue
        if observed_count > RECOVERY_FRACTION * expected_count:
            return None
        if _is_collapse(dispersion, observed_count, expected_count, seconds):
            quietest_count = series.estimate_quietest_day_count(since, now)
            probability = dispersion.compute_lower_tail(observed_count, quietest_count, seconds)
            is_like_day_off = probability > _DAY_OFF_SIGNIFICANCE_LEVEL and not _has_abrupt_onset(
                series, since - seconds - HOUR, now
            )
            return Shortfall(since, observed_count, expected_count, is_like_day_off)
    return None


def _has_abrupt_onset(series: TrafficSeries, since: float, until: float) -> bool:
    """Return whether traffic fell from two busy hours in the range, when it usually stays high."""
    # An hour that ends later may be busy only because it began before the collapse.
    for end in range(int(until - 30 * MINUTE), int(since), -15 * MINUTE):
        if _is_peak_hour(series, end - HOUR) and _is_peak_hour(series, end - 2 * HOUR):
            seconds = min(3 * HOUR, until - end)
            expected_count = series.estimate_expected_count(end, end + seconds)
            continued_count = series.count_sessions(end - 2 * HOUR, end) * seconds / (2 * HOUR)
            return (
                expected_count >= max(_MIN_EXPECTED_COUNT, continued_count) / 2
                and series.count_sessions(end, end + seconds) <= RECOVERY_FRACTION * expected_count
            )
    return False


def _is_peak_hour(series: TrafficSeries, start: float) -> bool:
    """Return whether the hour from `start` had about its usual count, and the week's mean."""
    seconds = min(WEEK, max(start - series.start, HOUR))
    mean_count = series.count_sessions(start - seconds, start) * HOUR / seconds
    count = series.count_sessions(start, start + HOUR)
    return count >= max(_PEAK_HOUR_FRACTION * mean_count, _MIN_EXPECTED_COUNT / 2) and (
        count >= _PEAK_HOUR_FRACTION * series.estimate_typical_count(start, start + HOUR)
    )


def _is_collapse(dispersion: Dispersion, observed: float, expected: float, seconds: float) -> bool:
    return (
        observed <= COLLAPSE_FRACTION * expected
        and dispersion.compute_lower_tail(observed, expected, seconds) <= SIGNIFICANCE_LEVEL
    )


def has_recovered(series: TrafficSeries, started_at: float, now: float) -> bool:
    """Return whether traffic is back to normal. A quiet night is no evidence either way."""
    for seconds in WINDOW_SECONDS:
        since = max(now - seconds, started_at)
        expected_count = series.estimate_expected_count(since, now)
        observed_count = series.count_sessions(since, now)
        if max(expected_count, observed_count) >= _MIN_EXPECTED_COUNT:
            return observed_count > RECOVERY_FRACTION * expected_count
    return now - started_at > WINDOW_SECONDS[-1]


def has_fallen(series: TrafficSeries, dispersion: Dispersion, since: float, now: float) -> bool:
    """Return whether [since, now) has under half of its usual sessions.

    The test is weaker than `detect_collapse`, for use where other evidence exists.
    """
    observed_count = series.count_sessions(since, now)
    expected_count = series.estimate_expected_count(since, now)
    return (
        observed_count <= RECOVERY_FRACTION * expected_count
        and dispersion.compute_lower_tail(observed_count, expected_count, now - since) <= 0.01
    )
