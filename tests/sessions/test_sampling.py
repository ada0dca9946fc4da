import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.durations import DAY, HOUR
from monitor.sessions.core.sampling import compute_pacing_factor, compute_sampling_draw


@pytest.mark.parametrize("probability", [0.01, 0.25, 0.9])
def test_draws_are_uniform_for_sequential_thread_ids(probability):
    sampled_count = sum(
        compute_sampling_draw("p", f"thread-{index}", 1000.0) < probability
        for index in range(20_000)
    )
    assert sampled_count / 20_000 == pytest.approx(probability, abs=0.01)


def test_draw_is_stable_across_releases():
    assert compute_sampling_draw("support", "t1", 1000.0) == pytest.approx(0.13169234)


COUNTS = st.floats(0, 1e7)


@given(COUNTS, st.floats(-1e3, 1e7), COUNTS, st.floats(0, 200), st.floats(0, DAY))
def test_pacing_factor_is_positive_and_at_most_one(
    daily_call_limit, remaining_call_count, pending_count, arrivals_per_second, remaining_seconds
):
    factor = compute_pacing_factor(
        daily_call_limit=daily_call_limit,
        remaining_call_count=remaining_call_count,
        pending_count=pending_count,
        arrivals_per_second=arrivals_per_second,
        remaining_seconds=remaining_seconds,
    )
    assert 0 < factor <= 1


def test_pacing_spreads_calls_evenly_when_demand_is_ten_times_the_budget():
    remaining_call_count, hourly_call_counts = 2400.0, []
    for hour in range(24):
        factor = compute_pacing_factor(
            daily_call_limit=2400,
            remaining_call_count=remaining_call_count,
            pending_count=0,
            arrivals_per_second=1000 / HOUR,
            remaining_seconds=DAY - hour * HOUR,
        )
        hourly_call_counts.append(1000 * factor)
        remaining_call_count -= hourly_call_counts[-1]
    assert 0 <= remaining_call_count < 100
    assert max(hourly_call_counts) / min(hourly_call_counts) < 1.5
