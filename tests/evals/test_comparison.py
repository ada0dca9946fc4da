import random
from copy import replace
from itertools import pairwise
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.errors import MonitorError
from monitor.evals.core.comparison import compare_eval_runs
from monitor.evals.core.results import EvalRun
from monitor.stats.paired import compute_sign_test_p_value
from tests.evals.helpers import build_eval_run, build_scored_run


def get_changes(comparison):
    return {case.id: case.change for case in comparison.case_comparisons}


def build_numbered_run(case_outcomes):
    return build_eval_run(**{f"c{number}": letters for number, letters in enumerate(case_outcomes)})


@given(st.integers(0, 12), st.integers(0, 12))
def test_single_repeat_p_value_equals_sign_test(worse_count, better_count):
    comparison = compare_eval_runs(
        build_numbered_run("p" * worse_count + "f" * better_count + "pf"),
        build_numbered_run("f" * worse_count + "p" * better_count + "pf"),
    )
    two_sided_p_value = min(
        1, 2 * min(comparison.regression_p_value, comparison.improvement_p_value)
    )
    assert two_sided_p_value == pytest.approx(compute_sign_test_p_value(better_count, worse_count))


def test_single_failing_case_is_significant_only_with_repeats():
    assert not compare_eval_runs(
        build_eval_run(a="p", b="p"), build_eval_run(a="f", b="p")
    ).has_regressed
    comparison = compare_eval_runs(
        build_eval_run(a="ppppp", b="ppppp"), build_eval_run(a="fffff", b="ppppp")
    )
    assert comparison.regression_p_value == pytest.approx(1 / comb(10, 5))
    assert comparison.has_regressed and get_changes(comparison) == {"a": "regressed", "b": "same"}


@pytest.mark.parametrize(("repeat_count", "failing_count"), [(1, 5), (2, 2), (3, 2), (4, 1)])
def test_minimum_failing_case_count_for_regression_matches_docs(repeat_count, failing_count):
    def build_run_with_failures(count):
        return build_numbered_run(
            ["f" * repeat_count] * count + ["p" * repeat_count] * (30 - count)
        )

    assert compare_eval_runs(
        build_run_with_failures(0), build_run_with_failures(failing_count)
    ).has_regressed
    assert not compare_eval_runs(
        build_run_with_failures(0), build_run_with_failures(failing_count - 1)
    ).has_regressed


def test_case_regression_is_detected_despite_higher_pass_rate():
    comparison = compare_eval_runs(
        build_eval_run(a="p" * 6, b="f" * 6, c="f" * 6),
        build_eval_run(a="f" * 6, b="p" * 6, c="p" * 6),
    )
    assert (
        comparison.pass_rates[1] > comparison.pass_rates[0]
        and comparison.has_regressed
        and not comparison.has_improved
    )


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_false_positive_rate_and_power_with_flaky_agent(repeat_count):
    rng = random.Random(1)
    pass_rates = [rng.choice([1, 0.9, 0.5]) for _ in range(30)]

    def simulate_run(drop=0.0):
        case_outcomes = [
            "".join("f" if rng.random() > rate - drop else "p" for _ in range(repeat_count))
            for rate in pass_rates
        ]
        return build_numbered_run(case_outcomes)

    runs = [simulate_run() for _ in range(1001)]
    assert sum(compare_eval_runs(*pair).has_regressed for pair in pairwise(runs)) <= 50
    assert (
        sum(
            compare_eval_runs(simulate_run(), simulate_run(drop=0.45)).has_regressed
            for _ in range(30)
        )
        >= 27
    )


def test_judge_errors_make_comparison_incomplete_without_regression():
    comparison = compare_eval_runs(
        build_eval_run(a="ppppp", b="ppppp"), build_eval_run(a="eeeee", b="ppeep")
    )
    assert get_changes(comparison) == {"a": "ungraded", "b": "same"}
    assert not comparison.has_regressed and not comparison.is_complete


def test_worse_case_with_errors_makes_comparison_incomplete():
    assert compare_eval_runs(build_eval_run(a="ppppp"), build_eval_run(a="ppeep")).is_complete
    comparison = compare_eval_runs(build_eval_run(a="ppppp"), build_eval_run(a="eefee"))
    assert not comparison.has_regressed and not comparison.is_complete


def test_edited_added_and_removed_cases_are_excluded_from_test():
    after = build_eval_run(edited="f", unchanged="p", added="f")
    after = EvalRun(
        after.experiment, [replace(after.trials[0], case_version="2"), *after.trials[1:]]
    )
    comparison = compare_eval_runs(build_eval_run(edited="p", unchanged="p", removed="p"), after)
    assert get_changes(comparison) == {"unchanged": "same"} | {
        change: change for change in ("edited", "added", "removed")
    }
    assert (
        comparison.paired_case_count,
        comparison.regression_p_value,
        comparison.is_complete,
    ) == (1, 1, True)


def test_case_missing_from_interrupted_baseline_is_ungraded():
    complete_run = build_eval_run(a="ppppp", b="ppppp")
    comparison = compare_eval_runs(
        EvalRun(complete_run.experiment, complete_run.trials[:5]),
        build_eval_run(a="ppppp", b="fffff"),
    )
    assert get_changes(comparison) == {"a": "same", "b": "ungraded"} and not comparison.is_complete


def test_runs_without_comparable_cases_raise_error():
    with pytest.raises(MonitorError, match="have no comparable case"):
        compare_eval_runs(build_eval_run(a="p"), build_eval_run(b="p"))


@pytest.mark.parametrize(
    ("before_scores", "after_scores", "expected_change"),
    [
        ([0.8, 0.8], [0.0, 0.0], "degraded"),
        ([0.7], [0.4], "degraded"),
        ([0.75], [0.5], "same"),
        ([0.0], [0.8], "same"),
        ([0.9, 0.9, 0.9], [1, 0.0, 0.0], "degraded"),
        ([1], [0.0], "worse"),
    ],
)
def test_large_score_drop_is_flagged_outside_pass_rate_test(
    before_scores, after_scores, expected_change
):
    comparison = compare_eval_runs(
        build_scored_run(a=before_scores), build_scored_run(a=after_scores)
    )
    assert get_changes(comparison) == {"a": expected_change} and not comparison.has_regressed
