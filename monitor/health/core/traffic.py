"""A model of a project's traffic by time of the week: the expected count, and its dispersion."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median_low

from msgspec import Struct

from monitor.domain.durations import DAY, HOUR, MINUTE

BUCKET_SECONDS = 5 * MINUTE
WEEK = 7 * DAY
REFERENCE_WEEK_COUNT = 4
#: The reference weeks, and the time for which they must explain a silence.
HISTORY_SECONDS = (REFERENCE_WEEK_COUNT + 1) * WEEK

#: A schedule moves by an hour with daylight saving time, so the lowest of these references counts.
_REFERENCE_SHIFTS = (-HOUR, 0, HOUR)
_CHUNK_SECONDS = 6 * HOUR
#: Monday 08:00 to Friday 11:00 UTC is neither Saturday nor Sunday in any populous time zone.
_WORKWEEK_START, _WORKWEEK_END = 8 * HOUR, 4 * DAY + 11 * HOUR
#: A weekend that has not been observed is assumed to have this fraction of the night's traffic.
_UNOBSERVED_WEEKEND_FRACTION = 0.15
_NIGHT_SECONDS = 4 * HOUR

#: The gamma shapes that are assumed until there is history, and their weight in pairs of periods.
_PRIOR_HOURLY_SHAPE, _PRIOR_LONG_SHAPE, _PRIOR_PAIR_COUNT = 10.0, 16.0, 12
_MAX_SHAPE = 25.0
#: A pair of periods with this many sessions has full weight in the estimate of the shape.
_FULL_WEIGHT_COUNT = 40
_LONG_PERIOD_SECONDS = 6 * HOUR

type TimeRange = tuple[float, float]


class TrafficSeries:
    """Session counts in consecutive buckets from `start`. Other times have no sessions."""

    def __init__(self, start: float, bucket_counts: Sequence[int]) -> None:
        self.start = start
        self.end = start + len(bucket_counts) * BUCKET_SECONDS
        self.bucket_counts = bucket_counts
        self._cumulative_counts = [0, *accumulate(bucket_counts)]

    def count_sessions(self, since: float, until: float) -> float:
        """Return the count in [since, until). Partial buckets are interpolated."""
        return self._count_before(until) - self._count_before(since)

    def _count_before(self, timestamp: float) -> float:
        if timestamp <= self.start:
            return 0
        if timestamp >= self.end:
            return self._cumulative_counts[-1]
        index, remainder = divmod(timestamp - self.start, BUCKET_SECONDS)
        partial_count = self.bucket_counts[int(index)] * remainder / BUCKET_SECONDS
        return self._cumulative_counts[int(index)] + partial_count

    def estimate_expected_count(self, since: float, until: float) -> float:
        """Return a low estimate of the count in [since, until), from the traffic before `since`."""
        shifts = self._list_shifts(since)
        return sum(
            min(self._estimate_chunk(start, end, shift, since) for shift in shifts)
            for start, end in _split_into_chunks(since, until)
        )

    def estimate_typical_count(self, since: float, until: float) -> float:
        """Return the count that the references give without shifts, which is not biased low."""
        return (
            sum(
                self._estimate_chunk(start, end, 0, since)
                for start, end in _split_into_chunks(since, until)
            )
            if self.has_reference_week(since)
            else self._estimate_from_days(since, until, since)
        )

    def estimate_quietest_day_count(self, since: float, until: float) -> float:
        """Return the lowest expected count for these hours over the seven days of the week."""
        return min(
            self.estimate_expected_count(since - offset, until - offset)
            for offset in range(0, WEEK, DAY)
        )

    def estimate_workday_count(self, since: float, until: float) -> float:
        """Return a low estimate of the count in a range of under a day, if it is on a workday."""
        return min(
            self._estimate_from_days(since + shift, until + shift, since)
            for shift in self._list_shifts(since)
        )

    def has_reference_week(self, timestamp: float) -> bool:
        return timestamp - WEEK >= self.start

    def _list_shifts(self, since: float) -> Sequence[int]:
        """Omit the shifts while one of them would move the only reference before `start`."""
        return _REFERENCE_SHIFTS if since - DAY - HOUR >= self.start else (0,)

    def _estimate_chunk(self, start: float, end: float, shift: float, known_until: float) -> float:
        weekly_counts = [
            self.count_sessions(start + shift - offset, end + shift - offset)
            for offset in _list_offsets(WEEK, REFERENCE_WEEK_COUNT, start, known_until)
            if start - offset >= self.start
        ]
        if len(weekly_counts) > 1:
            return median_low(weekly_counts)
        if weekly_counts:
            # The only reference may have been a spike, so another day must have reached it too.
            daily_counts = sorted(self._count_by_day(start + shift, end + shift, known_until))
            return min(weekly_counts[0], daily_counts[-2:][0][0]) if daily_counts else 0
        if is_in_workweek(start):
            return self._estimate_from_days(start + shift, end + shift, known_until)
        night_count = min(
            self.count_sessions(night_end - _NIGHT_SECONDS, night_end)
            for night_end in range(int(known_until), int(known_until - DAY + 2 * HOUR), -2 * HOUR)
        )
        return _UNOBSERVED_WEEKEND_FRACTION * night_count * (end - start) / _NIGHT_SECONDS

    def _estimate_from_days(self, start: float, end: float, known_until: float) -> float:
        daily_counts = self._count_by_day(start, end, known_until)
        workday_counts = [count for count, is_workday in daily_counts if is_workday]
        return median_low(workday_counts or [count for count, _ in daily_counts] or [0])

    def _count_by_day(
        self, start: float, end: float, known_until: float
    ) -> list[tuple[float, bool]]:
        """Return `(count, is_workday)` for the same hours on up to 7 days before `known_until`."""
        return [
            (self.count_sessions(start - offset, end - offset), is_in_workweek(start - offset))
            for offset in _list_offsets(DAY, 7, start, known_until)
            if end - offset > self.start
        ]


def _list_offsets(period: int, count: int, start: float, known_until: float) -> range:
    """Return the first `count` multiples of `period` that move `start` before `known_until`."""
    first = max(1, math.floor((start - known_until) / period) + 1)
    return range(first * period, (first + count) * period, period)


def _get_week_offset(timestamp: float) -> float:
    """Return the seconds since Monday 00:00 UTC. The Unix epoch was a Thursday."""
    return (timestamp + 3 * DAY) % WEEK


def is_in_workweek(timestamp: float) -> bool:
    return _WORKWEEK_START <= _get_week_offset(timestamp) < _WORKWEEK_END


def find_latest_weekend(timestamp: float) -> TimeRange:
    """Return the latest period between two workweeks that began at or before `timestamp`."""
    start = timestamp - (_get_week_offset(timestamp) - _WORKWEEK_END) % WEEK
    return start, start + WEEK - _WORKWEEK_END + _WORKWEEK_START


def _split_into_chunks(since: float, until: float) -> Iterator[TimeRange]:
    """Split a range into short ranges, none of which crosses a boundary of the workweek."""
    while since < until:
        offset = _get_week_offset(since)
        boundaries = (_WORKWEEK_START, _WORKWEEK_END, WEEK + _WORKWEEK_START)
        next_boundary = since - offset + min(time for time in boundaries if time > offset + 1)
        end = min(until, since + _CHUNK_SECONDS, next_boundary)
        yield since, end
        since = end


class Dispersion(Struct, frozen=True):
    """The parameters of a negative binomial count, in which sessions arrive in clusters.

    A count with mean m has variance `cluster_size * m + m**2 / shape`.
    """

    cluster_size: float = 1.0
    hourly_shape: float = _PRIOR_HOURLY_SHAPE
    #: For periods of `_LONG_PERIOD_SECONDS` or more, over which hourly noise averages out.
    long_shape: float = _PRIOR_LONG_SHAPE

    def compute_lower_tail(self, observed: float, expected: float, seconds: float) -> float:
        """Return the probability of at most `observed` sessions in a period of `seconds`."""
        mean = expected / self.cluster_size
        if mean <= 0:
            return 1.0
        fraction = min(max((seconds - HOUR) / (_LONG_PERIOD_SECONDS - HOUR), 0), 1)
        shape = self.hourly_shape + fraction * max(self.long_shape - self.hourly_shape, 0)
        # `expected` is itself estimated from about two counts of that size.
        shape = 1 / (1 / shape + 1 / (2 * mean))
        ratio = mean / (mean + shape)
        total = term = (1 - ratio) ** shape
        for count in range(math.ceil(observed / self.cluster_size)):
            term *= ratio * (count + shape) / (count + 1)
            total += term
        return float(total)


def estimate_dispersion(series: TrafficSeries, incidents: Sequence[TimeRange] = ()) -> Dispersion:
    """Estimate the dispersion of `series` by the method of moments, omitting `incidents`."""
    recent_counts = series.bucket_counts[-WEEK // BUCKET_SECONDS :]
    # For two Poisson counts with the same mean, each of these has expectation 1.
    ratios = [(x - y) ** 2 / (x + y) for x, y in pairwise(recent_counts) if x + y]
    cluster_size = max(1.0, sum(ratios) / len(ratios)) if ratios else 1.0
    return Dispersion(
        cluster_size,
        _estimate_shape(series, HOUR, cluster_size, incidents),
        _estimate_shape(series, _LONG_PERIOD_SECONDS, cluster_size, incidents),
    )


def _estimate_shape(
    series: TrafficSeries, seconds: int, cluster_size: float, incidents: Sequence[TimeRange]
) -> float:
    """Compare each period of `seconds` with the same period a week, or else a workday, earlier.

    For counts x and y with sum n, whose means are gamma with shape k, the expectation of
    `((x - y) / n)**2` is `cluster_size / n + (1 - cluster_size / n) / (2 * k + 1)`. The statistic
    is bounded, so one spike cannot dominate the estimate.
    """
    total_weight = float(_PRIOR_PAIR_COUNT)
    prior_shape = _PRIOR_HOURLY_SHAPE if seconds == HOUR else _PRIOR_LONG_SHAPE
    total_excess = total_weight / (2 * prior_shape + 1)
    for start in range(int(series.start + DAY), int(series.end - seconds), seconds):
        if series.has_reference_week(start):
            earlier_start = start - WEEK
        elif is_in_workweek(start + seconds) and is_in_workweek(start - DAY):
            earlier_start = start - DAY
        else:
            continue
        x = series.count_sessions(start, start + seconds)
        y = series.count_sessions(earlier_start, earlier_start + seconds)
        n = x + y
        if n <= 2 * cluster_size or any(
            since - seconds < time < until
            for since, until in incidents
            for time in (start, earlier_start)
        ):
            continue
        weight = min(n / cluster_size / _FULL_WEIGHT_COUNT, 1)
        total_excess += weight * (((x - y) / n) ** 2 - cluster_size / n)
        total_weight += weight * (1 - cluster_size / n)
    excess = max(total_excess / total_weight, 1 / (2 * _MAX_SHAPE + 1))
    return max((1 / excess - 1) / 2, 0.1)
