"""False pages and detection delays of the volume checks, on simulated traffic.

Run it with `uv run python -m benchmarks.volume [PROJECTS_PER_PROFILE]`. The traffic is
model-written: a weekly schedule, multiplied by noise for each day and each hour, in clusters.
"""

import sys
from statistics import median

import numpy as np
from msgspec import Struct

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core.traffic import (
    BUCKET_SECONDS,
    HISTORY_SECONDS,
    Dispersion,
    TrafficSeries,
    estimate_dispersion,
)
from monitor.health.core.volume import MIN_SILENCE_SECONDS, detect_collapse, detect_silence

#: Monday 2026-03-02, 00:00 UTC.
MONDAY = 1_772_409_600
DAY_COUNT = 61


class TrafficProfile(Struct, frozen=True):
    sessions_per_day: int
    #: The traffic of a night and of a weekend, as fractions of a workday's.
    night_fraction: float
    weekend_fraction: float
    #: The coefficient of variation of each hour's rate. That of each day is half of it.
    noise: float
    cluster_size: float = 1.0


PROFILES = {
    "2,000 a day, constant": TrafficProfile(2000, 1, 1, 0),
    "2,000 a day, quiet nights and weekends": TrafficProfile(2000, 0.1, 0.3, 0.25),
    "2,000 a day, office hours only": TrafficProfile(2000, 0, 0, 0.25),
    "2,000 a day, noisy and clustered": TrafficProfile(2000, 0.1, 0.2, 0.5, 2),
    "200 a day, quiet nights and weekends": TrafficProfile(200, 0.05, 0.1, 0.3),
    "20,000 a day, quiet nights and weekends": TrafficProfile(20_000, 0.1, 0.3, 0.3),
}


def simulate_arrivals(profile: TrafficProfile, seed: int, day_count: int = DAY_COUNT):
    """Return sorted session times, from a random weekday and in a random time zone.

    The clocks change by an hour on day 40, and day 50 is a holiday with a weekend's traffic,
    unless weekends have none.
    """
    rng = np.random.default_rng(seed)
    start = MONDAY + int(rng.integers(7 * 24)) * HOUR
    times = start + np.arange(day_count * DAY // MINUTE) * MINUTE
    local_times = times + int(rng.integers(-8, 11)) * HOUR + HOUR * (times > start + 40 * DAY)
    days, hours = (local_times - MONDAY) // DAY, local_times % DAY / HOUR
    is_day_off = days % 7 >= 5
    if profile.weekend_fraction:
        is_day_off |= days == days[0] + 50
    rates = np.where((hours >= 8.5) & (hours < 18), 1.0, profile.night_fraction)
    rates *= profile.sessions_per_day / rates[: DAY // MINUTE].sum()
    rates *= np.where(is_day_off, profile.weekend_fraction, 1)
    for indexes, noise in (
        (days - days[0], profile.noise / 2),
        ((times - start) // HOUR, profile.noise),
    ):
        if noise:
            rates *= rng.gamma(noise**-2, noise**2, indexes[-1] + 1)[indexes]
    cluster_times = np.repeat(times, rng.poisson(rates / profile.cluster_size))
    arrivals = np.repeat(cluster_times, rng.geometric(1 / profile.cluster_size, len(cluster_times)))
    return np.sort(arrivals + rng.uniform(0, MINUTE, len(arrivals)))


def build_series(arrivals, now: float) -> TrafficSeries:
    known = arrivals[
        np.searchsorted(arrivals, now - HISTORY_SECONDS) : np.searchsorted(arrivals, now)
    ]
    start = known[0] // BUCKET_SECONDS * BUCKET_SECONDS
    counts = np.bincount(((known - start) // BUCKET_SECONDS).astype(int))
    return TrafficSeries(float(start), counts.tolist())


def is_paging(series: TrafficSeries, dispersion: Dispersion, last_at: float, now: float) -> bool:
    collapse = detect_collapse(series, dispersion, now)
    is_collapsed = collapse is not None and not collapse.is_like_day_off
    return is_collapsed or detect_silence(series, dispersion, last_at, now) is not None


def list_false_alert_days(arrivals) -> tuple[set[int], set[int]]:
    """Return the days with a page, and those with a warning, from the second day on.

    Each gap is tested at its full length, and collapses every 30 minutes.
    """
    page_days, warning_days = set(), set()
    gap_indexes = np.flatnonzero(np.diff(arrivals) >= MIN_SILENCE_SECONDS)
    first_time = arrivals[0] // HOUR * HOUR
    for day in range(1, int((arrivals[-1] - first_time) // DAY)):
        day_start = first_time + day * DAY
        dispersion = estimate_dispersion(build_series(arrivals, day_start))
        # The checks read no bucket after the time that they are given.
        series = build_series(arrivals, day_start + DAY)
        gap_ends = arrivals[gap_indexes + 1]
        for index in gap_indexes[(gap_ends >= day_start) & (gap_ends < day_start + DAY)]:
            if detect_silence(series, dispersion, arrivals[index], arrivals[index + 1]):
                page_days.add(day)
        for now in range(int(day_start), int(day_start + DAY), 30 * MINUTE):
            if collapse := detect_collapse(series, dispersion, now):
                (warning_days if collapse.is_like_day_off else page_days).add(day)
    return page_days, warning_days


def measure_delay_minutes(arrivals, history_days: int, remaining_fraction: float) -> float:
    """Cut the traffic in a busy hour after `history_days`, and return the minutes to a page."""
    hours = (arrivals[0] // HOUR + np.arange(history_days * 24, history_days * 24 + 72)) * HOUR
    counts = np.searchsorted(arrivals, hours + HOUR) - np.searchsorted(arrivals, hours)
    is_busy = counts >= np.quantile(counts, 0.9) / 2
    cut_at = hours[np.argmax(np.convolve(is_busy, np.ones(4), "valid") == 4) + 1] + 17 * MINUTE
    is_kept = np.random.default_rng(0).random(len(arrivals)) < remaining_fraction
    remaining = arrivals[(arrivals < cut_at) | is_kept]
    dispersion = estimate_dispersion(build_series(remaining, cut_at))
    for minutes in (*range(5, 120, 5), *range(120, 4 * 24 * 60, 60)):
        now = cut_at + minutes * MINUTE
        last_at = remaining[np.searchsorted(remaining, now) - 1]
        if is_paging(build_series(remaining, now), dispersion, last_at, now):
            return minutes
    return np.inf


def main(project_count: int) -> None:
    seeds = range(200, 200 + project_count)  # The checks were tuned on seeds under 200.
    print("Traffic | False pages | False warnings | Project-months | Median minutes to a page: ")
    print("  silence after 1 day | silence after 4 weeks | 90% lost after 4 weeks")
    for name, profile in PROFILES.items():
        histories = [simulate_arrivals(profile, seed) for seed in seeds]
        alert_days = [list_false_alert_days(arrivals) for arrivals in histories]
        delays = [
            median(measure_delay_minutes(arrivals, *outage) for arrivals in histories)
            for outage in ((1, 0), (28, 0), (28, 0.1))
        ]
        page_count, warning_count = (sum(map(len, days)) for days in zip(*alert_days, strict=True))
        month_count = round(project_count * (DAY_COUNT - 1) / 30)
        print(name, page_count, warning_count, month_count, *delays, sep=" | ", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
