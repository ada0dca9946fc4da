"""Tests for missing traffic on a project's first weekend, when it may simply be closed."""

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core import volume
from monitor.health.core.traffic import Dispersion, TrafficSeries, find_latest_weekend

#: A day after the earliest start of the weekend, it is Saturday in every time zone.
_SATURDAY_OFFSET_SECONDS = DAY
#: A project is open at weekends if Saturday had this many sessions, and this part of a workday's.
_MIN_SATURDAY_COUNT, _MIN_SATURDAY_FRACTION = 20, 0.15
#: A stop is abrupt if the last 10 minutes had this many sessions, at half of the last hour's rate.
_MIN_FINAL_COUNT = 5
_FINAL_SECONDS = 10 * MINUTE


def can_explain_collapse(series: TrafficSeries, since: float, now: float) -> bool:
    """Return whether [since, now) overlaps the first weekend, and that has had little traffic."""
    weekend_start, weekend_end = find_latest_weekend(now)
    if since >= weekend_end or series.has_reference_week(max(since, weekend_start)):
        return False
    saturday = weekend_start + _SATURDAY_OFFSET_SECONDS
    until = min(max(since, saturday), saturday + DAY)
    workday_count = series.estimate_workday_count(saturday, until)
    min_count = max(_MIN_SATURDAY_COUNT, _MIN_SATURDAY_FRACTION * workday_count)
    return series.count_sessions(saturday, until) < min_count


def can_explain_silence(
    series: TrafficSeries, dispersion: Dispersion, since: float, now: float
) -> bool:
    """Return whether the silence in [since, now) can be the project's first weekend closure."""
    weekend_start, weekend_end = find_latest_weekend(now)
    if since < weekend_start - HOUR or not can_explain_collapse(series, since, now):
        return False
    if _is_abrupt_stop(series, since) and not _is_closing_time(since):
        return False
    expected_count = series.estimate_expected_count(weekend_end, now) if now > weekend_end else 0
    probability = dispersion.compute_lower_tail(0, expected_count, now - weekend_end)
    return probability > volume.SIGNIFICANCE_LEVEL


def _is_abrupt_stop(series: TrafficSeries, stopped_at: float) -> bool:
    final_count = series.count_sessions(stopped_at - _FINAL_SECONDS, stopped_at)
    mean_count = series.count_sessions(stopped_at - HOUR, stopped_at) * _FINAL_SECONDS / HOUR
    return final_count >= max(_MIN_FINAL_COUNT, mean_count / 2)


def _is_closing_time(timestamp: float) -> bool:
    """Return whether `timestamp` is within 10 minutes of an hour, or 5 of a half hour."""
    minutes_from_half_hour = abs(timestamp % HOUR / MINUTE - 30)
    return not 5 < minutes_from_half_hour < 20
