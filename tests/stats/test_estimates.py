import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.stats.estimates import Estimate, estimate_mean, estimate_proportion


def test_proportion_has_wilson_score_interval():
    estimate = estimate_proportion(81, 263)
    assert (estimate.value, estimate.sample_size) == (81 / 263, 263)
    assert (estimate.low, estimate.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_proportion_of_empty_sample_has_no_value():
    assert estimate_proportion(0, 0) == Estimate()


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 999), st.floats(1, 1e6)), min_size=1))
def test_interval_has_positive_width_contains_mean_and_stays_in_range(observations):
    groups = [
        (score, count, count * weight, count * weight * weight)
        for score, count, weight in observations
    ]
    estimate = estimate_mean(groups, 1, 5)
    assert 1 <= estimate.low <= estimate.value <= estimate.high <= 5
    assert estimate.low < estimate.high
