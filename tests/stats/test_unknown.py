"""Sessions without a verdict widen the intervals by their sampling weights."""

from random import Random

import numpy as np
import pytest

from benchmarks.intervals import MISSING_VERDICT_DESIGNS, measure_coverage
from monitor.domain.tally import build_tally_keys
from monitor.stats.estimates import estimate_proportion
from monitor.stats.rates import summarize_tally
from monitor.stats.unknown import describe_unknown_sessions
from tests.stats.helpers import SIGNALS, build_session_keys, build_tally


def build_no_verdict_keys(state, probability=1.0, handoff="no", reason=""):
    return build_tally_keys(state, handoff, probability, "", None, reason=reason)


def summarize_groups(*groups):
    return summarize_tally(build_tally(*groups), SIGNALS)


@pytest.mark.parametrize("state", ["failed", "unreadable", "due"])
def test_limits_are_those_of_the_worst_and_best_outcomes(state):
    summary = summarize_groups(
        (360, build_session_keys()),
        (150, build_session_keys(False)),
        (90, build_no_verdict_keys(state)),
    )
    for estimate in (summary.metrics["resolution"], summary.proportions["resolution"]["assumed"]):
        assert estimate.value == pytest.approx(360 / 510)
        assert estimate.low == pytest.approx(estimate_proportion(360, 600).low)
        assert estimate.high == pytest.approx(estimate_proportion(450, 600).high)
    assert summary.unknown.share == pytest.approx(0.15)
    assert summary.metrics["unjudgeable"].value == pytest.approx(0 if state == "due" else 0.15)


def test_sampled_sessions_count_by_weight_and_unreadable_ones_once():
    summary = summarize_groups(
        (70, build_session_keys(probability=0.1)),
        (20, build_no_verdict_keys("failed", 0.1, reason="content_filter: blocked")),
        (100, build_no_verdict_keys("unreadable", 0.1)),
        (810, build_no_verdict_keys("unsampled", 0.1)),
    )
    assert summary.metrics["unjudgeable"].value == pytest.approx(0.3)
    assert describe_unknown_sessions(summary.unknown) == (
        "Unknown outcome: 120 sessions (30.0%): 20 refused by the judge's provider; 100 unreadable."
    )


@pytest.mark.parametrize("due_count", [0, 4])
def test_sessions_after_the_budget_is_spent_are_all_unknown(due_count):
    summary = summarize_groups(
        (800, build_session_keys(probability=0.5)),
        (800, build_no_verdict_keys("unsampled", 0.5)),
        (due_count, build_no_verdict_keys("due", 0.01)),
        (400 - due_count, build_no_verdict_keys("unsampled", 0.01)),
    )
    assert (summary.unknown.session_count, summary.unknown.share) == (400, pytest.approx(0.2))
    assert summary.metrics["resolution"].low < 0.8


def test_majority_of_unknown_sessions_leaves_only_limits():
    summary = summarize_groups((10, build_session_keys()), (90, build_no_verdict_keys("failed")))
    estimate = summary.metrics["resolution"]
    assert estimate.value is None and estimate.low < 0.1 and estimate.high == pytest.approx(1)


def test_project_without_judging_has_no_unknown_share_except_unreadable_sessions():
    summary = summarize_groups(
        (99, build_no_verdict_keys("unsampled", 0.0)), (1, build_no_verdict_keys("unreadable", 0.0))
    )
    assert summary.unknown.reason_counts == {"unreadable": 1}
    assert summary.unknown.share == summary.metrics["unjudgeable"].value == 0.01


@pytest.mark.parametrize(("handoff", "is_widened"), [("unknown", True), ("yes", False)])
def test_containment_widens_only_for_sessions_that_no_rule_decides(handoff, is_widened):
    estimate = summarize_groups(
        (800, build_session_keys(handoff="unknown", handed_off=False)),
        (200, build_no_verdict_keys("failed", handoff=handoff)),
    ).metrics["containment"]
    assert estimate.low < 0.8 < estimate.high
    assert (estimate.high > 0.99) is is_widened


def test_unread_tools_without_verdicts_bound_containment():
    estimate = summarize_groups(
        (72, build_session_keys(handed_off=False)),
        (18, build_session_keys(handoff="yes")),
        (10, build_no_verdict_keys("unreadable", handoff="unknown")),
    ).metrics["containment"]
    assert not estimate.is_exact
    assert estimate.low < 0.72 and estimate.value == pytest.approx(0.8) and estimate.high > 0.82


def test_judge_false_positives_keep_the_rule_count_in_the_containment_interval():
    estimate = summarize_groups(
        (7760, build_session_keys(handed_off=False)),
        (240, build_session_keys(handed_off=True)),
        (2000, build_session_keys(handoff="yes")),
    ).metrics["containment"]
    assert not estimate.is_exact
    assert estimate.value == pytest.approx(0.776) and estimate.high >= 0.8


@pytest.mark.parametrize("index", [4, 9], ids=lambda index: MISSING_VERDICT_DESIGNS[index].name)
def test_intervals_cover_the_true_rate_when_missing_verdicts_are_failures(index):
    design = MISSING_VERDICT_DESIGNS[index]
    coverage, _ = measure_coverage(np.random.default_rng(0), design, run_count=300)
    assert min(coverage.values()) >= 0.93, coverage


def test_every_interval_is_ordered_and_contains_the_rate_of_any_completion():
    rng = Random(0)
    for _ in range(300):
        groups, resolved_count, contained_count = [], 0, 0
        for _ in range(rng.randint(1, 8)):
            count, handoff = rng.randint(1, 200), rng.choice(("yes", "no", "exempt", "unknown"))
            is_resolved = rng.random() < 0.5
            is_handed_off = handoff == "yes" or (handoff == "unknown" and rng.random() < 0.5)
            state = rng.choice(("judged", "judged", "failed", "unreadable", "due"))
            keys = build_no_verdict_keys(state, handoff=handoff)
            if state == "judged":
                keys = build_session_keys(is_resolved, handoff=handoff, handed_off=is_handed_off)
            groups.append((count, keys))
            resolved_count += count * is_resolved
            contained_count += count * (not is_handed_off)
        summary = summarize_groups(*groups)
        for name, count in (("resolution", resolved_count), ("containment", contained_count)):
            estimate = summary.metrics[name]
            low, high = estimate.low or 0, 1 if estimate.high is None else estimate.high
            assert low - 1e-9 <= count / summary.session_count <= high + 1e-9
            assert estimate.value is None or low - 1e-9 <= estimate.value <= high + 1e-9
