"""Properties of the traffic model."""

import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core.traffic import (
    BUCKET_SECONDS,
    WEEK,
    Dispersion,
    TrafficSeries,
    estimate_dispersion,
)
from monitor.health.core.volume import detect_collapse, detect_silence
from tests.health.simulation import WEDNESDAY, get_office_load


def build_series(days, get_count, end=WEDNESDAY):
    start = int(end - days * DAY)
    return TrafficSeries(
        start, [get_count(time) for time in range(start, int(end), BUCKET_SECONDS)]
    )


@given(
    st.lists(st.integers(0, 50), max_size=30),
    st.lists(st.floats(-1e3, 1e4), min_size=3, max_size=3),
)
def test_counts_are_additive_and_not_negative(counts, times):
    series = TrafficSeries(0, counts)
    first, second, third = sorted(times)
    parts = series.count_sessions(first, second), series.count_sessions(second, third)
    assert min(parts) >= -1e-9
    assert sum(parts) == pytest.approx(series.count_sessions(first, third), abs=1e-6)


@given(st.integers(0, 200), st.floats(0.1, 1e6), st.floats(1, 20), st.floats(0.1, 25))
def test_lower_tail_is_a_probability_that_grows_with_the_count(count, expected, cluster, shape):
    dispersion = Dispersion(cluster, shape, shape)
    lower, higher = (dispersion.compute_lower_tail(n, expected, HOUR) for n in (count, count + 20))
    assert 0 <= lower <= higher <= 1 + 1e-9


def test_estimated_dispersion_matches_the_simulated_one():
    rng = Random(1)
    counts = []
    for _ in range(28 * 24):
        probability = 0.01 * rng.gammavariate(4, 1 / 4)
        counts += [3 * rng.binomialvariate(1000, probability) for _ in range(12)]
    dispersion = estimate_dispersion(TrafficSeries(WEDNESDAY, counts))
    assert dispersion.hourly_shape == pytest.approx(4, rel=0.3)
    assert dispersion.long_shape > 15
    assert 3 <= dispersion.cluster_size < 4.5


@pytest.mark.parametrize("days", [0.25, 0.5, 1, 3, 8, 30])
@pytest.mark.parametrize("weekday_offset", [-2, 0, 2, 3])
def test_silence_at_2000_a_day_is_detected_in_45_minutes(days, weekday_offset):
    end = WEDNESDAY + weekday_offset * DAY + 10 * MINUTE
    series = build_series(days, lambda _time: 7, end)
    assert detect_silence(series, estimate_dispersion(series), end, end + 45 * MINUTE)


@pytest.mark.parametrize("days", [0.4, 1, 4, 8, 30])
@pytest.mark.parametrize("late_seconds", [0, HOUR])
def test_weekend_is_no_silence_even_if_the_clocks_change(days, late_seconds):
    closed_at = WEDNESDAY + 2 * DAY + 8 * HOUR
    series = build_series(days, lambda time: round(7 * get_office_load(time)), closed_at)
    opens_at = closed_at + 62 * HOUR + (late_seconds if days >= 8 else 0)
    assert not detect_silence(series, estimate_dispersion(series), closed_at, opens_at)


def test_office_project_that_does_not_open_is_silent():
    closed_at = WEDNESDAY - 16 * HOUR
    series = build_series(20, lambda time: round(7 * get_office_load(time)), closed_at)
    assert detect_silence(series, estimate_dispersion(series), closed_at, WEDNESDAY)


def test_spike_in_the_only_reference_week_is_not_expected_again():
    def get_count(time):
        return 500 if math.isclose(time, WEDNESDAY - WEEK, abs_tol=6 * HOUR, rel_tol=0) else 7

    series = build_series(9, get_count)
    assert detect_collapse(series, Dispersion(1, 25, 25), WEDNESDAY) is None


def test_holiday_at_the_weekends_level_is_like_a_day_off():
    def get_count(time):
        return 20 if get_office_load(time) and time < WEDNESDAY - 10 * HOUR else 2

    series = build_series(22, get_count, WEDNESDAY + 2 * HOUR)
    assert detect_collapse(series, estimate_dispersion(series), series.end).is_like_day_off
