from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.stats.paired import SIGNIFICANCE_LEVEL, compute_sign_test_p_value


@settings(derandomize=True, max_examples=30)
@given(st.integers(0, 5), st.integers(0, 5))
def test_sign_test_p_value_matches_enumeration_of_all_signs(improved_count, regressed_count):
    outcomes = list(product((1, -1), repeat=improved_count + regressed_count))
    observed = abs(improved_count - regressed_count)
    extreme_count = sum(abs(sum(signs)) >= observed for signs in outcomes)
    p_value = compute_sign_test_p_value(improved_count, regressed_count)
    assert p_value == extreme_count / len(outcomes)


def test_sign_test_needs_six_discordant_pairs_for_significance():
    assert compute_sign_test_p_value(6, 0) < SIGNIFICANCE_LEVEL < compute_sign_test_p_value(0, 5)


def test_sign_test_matches_normal_approximation_for_large_counts():
    assert compute_sign_test_p_value(5098, 4902) == pytest.approx(0.05, abs=0.002)
