from collections import Counter

import numpy as np
import pytest

from benchmarks.intervals import DESIGNS, measure_coverage
from monitor.domain.signals import Choice, Scale, YesNo
from monitor.domain.tally import build_tally_keys
from monitor.stats.estimates import Estimate
from monitor.stats.rates import summarize_tally
from tests.stats.helpers import SIGNALS, build_session_keys, build_tally, build_unsampled_keys

STANDARD_METRICS = ["resolution", "automated_resolution", "containment", "tone", "satisfaction"]


def estimate_metric(name, *groups):
    return summarize_tally(build_tally(*groups), SIGNALS).metrics[name]


def test_equal_weights_produce_wilson_score_interval():
    estimate = estimate_metric(
        "resolution", (81, build_session_keys()), (182, build_session_keys(False))
    )
    assert (estimate.low, estimate.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_small_sample_with_zero_variance_has_wide_interval():
    tone = estimate_metric("tone", (3, build_session_keys(tone=4)))
    assert tone.value == 4
    assert tone.low < 3 and tone.high > 4.4


@pytest.mark.parametrize("design", [DESIGNS[4], DESIGNS[7]], ids=lambda design: design.name)
def test_intervals_have_nominal_coverage_under_unequal_probabilities(design):
    coverage, _ = measure_coverage(np.random.default_rng(0), design, run_count=1000)
    assert all(0.93 <= proportion <= 0.98 for proportion in coverage.values()), coverage


def test_sessions_are_weighted_by_inverse_probability():
    estimate = estimate_metric(
        "resolution", (9, build_session_keys(probability=0.1)), (10, build_session_keys(False))
    )
    assert (estimate.value, estimate.numerator, estimate.denominator) == (0.9, 90, 100)
    assert estimate.sample_size == 19


def test_always_judged_failures_do_not_represent_unsampled_sessions():
    estimate = estimate_metric(
        "resolution", (10, build_session_keys(False)), (90, build_unsampled_keys())
    )
    assert estimate.value is None
    assert estimate.high > 0.9


@pytest.mark.parametrize("signals", [SIGNALS, {}], ids=["shipped signals", "no signals"])
def test_empty_tally_has_no_values(signals):
    summary = summarize_tally(Counter(), signals)
    other_metrics = ["agent_error", "unjudgeable"] if signals else ["unjudgeable"]
    assert summary.metrics == dict.fromkeys([*STANDARD_METRICS, *other_metrics], Estimate())
    assert summary.coverage is None


def test_subtracted_session_does_not_affect_summary():
    tally = build_tally((1, build_session_keys()))
    tally.subtract(build_session_keys())
    assert summarize_tally(tally, SIGNALS) == summarize_tally(Counter(), SIGNALS)


def test_coverage_omits_excluded_sessions():
    excluded_keys = build_tally_keys("excluded", "no", 1.0, "", None)
    tally = build_tally(
        (1, build_session_keys(probability=0.25)), (3, build_unsampled_keys()), (5, excluded_keys)
    )
    summary = summarize_tally(tally, SIGNALS)
    assert (summary.session_count, summary.judged_count, summary.coverage) == (4, 1, 0.25)
    assert summary.state_counts == {"judged": 1, "unsampled": 3, "excluded": 5}


def test_resolution_omits_ignored_and_unknown_values():
    tally = build_tally(
        (3, build_session_keys()),
        (1, build_session_keys(False)),
        (5, build_session_keys(resolution="no_request")),
        (5, build_session_keys(resolution="removed_value")),
    )
    summary = summarize_tally(tally, SIGNALS)
    assert summary.metrics["resolution"].value == 0.75
    assert summary.proportions["resolution"]["no_request"].value == 5 / 9
    assert "removed_value" not in summary.proportions["resolution"]


def test_containment_is_exact_when_rules_decide_every_handoff():
    estimate = estimate_metric(
        "containment", (8, build_unsampled_keys("no")), (2, build_unsampled_keys("yes"))
    )
    assert estimate == Estimate(0.8, 0.8, 0.8, 8, 10, 10, is_exact=True)


def test_containment_has_only_an_upper_bound_without_verdicts():
    estimate = estimate_metric(
        "containment", (8, build_unsampled_keys("unknown")), (2, build_unsampled_keys("yes"))
    )
    assert (estimate.value, estimate.low, estimate.high) == (None, None, 0.8)


def test_containment_imputes_unknown_handoffs_from_verdicts():
    estimate = estimate_metric(
        "containment",
        (20, build_unsampled_keys("yes")),
        (40, build_unsampled_keys("unknown")),
        (30, build_session_keys(handoff="unknown", probability=0.5, handed_off=False)),
        (10, build_session_keys(handoff="unknown", probability=0.5, handed_off=True)),
    )
    assert estimate.low < estimate.value == pytest.approx(0.6)
    assert not estimate.is_exact


def test_custom_metrics_are_listed_after_standard_metrics():
    custom_signals = {
        "leaked": YesNo(type="yes_no", question="?", good=False),
        "topic": Choice(type="choice", question="?", choices={"a": "", "b": ""}),
        "effort": Scale(type="scale", question="?", min=0, max=10),
    }
    tally = build_tally((2, build_session_keys(leaked=True, topic="a", effort=7)))
    summary = summarize_tally(tally, custom_signals | SIGNALS)
    assert list(summary.metrics) == [
        *STANDARD_METRICS,
        "leaked",
        "effort",
        "agent_error",
        "unjudgeable",
    ]
    assert (summary.metrics["leaked"].value, summary.metrics["effort"].value) == (1, 7)
    assert summary.proportions["topic"]["a"].value == 1
