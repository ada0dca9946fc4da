"""Differences, intervals and verdicts, computed from tallies."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.compare import EQUAL_SCENARIOS, Scenario, measure_false_positives, measure_power
from monitor.comparisons.core.metrics import allocate_alpha
from tests.comparisons.helpers import build_judged, build_sessions, compare_sessions


def test_raw_interval_matches_the_two_proportion_z_interval():
    metric = compare_sessions(build_judged(750, 250), build_judged(700, 300))["resolution"]
    margin = 1.96 * (0.725 * 0.275 * 2 / 1000) ** 0.5
    assert metric.difference.value == pytest.approx(-0.05)
    assert metric.difference.high == pytest.approx(-0.05 + margin, abs=0.001)
    # It is significant for one look at one metric, which is not enough for a verdict.
    assert metric.difference.high < 0 < metric.adjusted.high
    assert metric.verdict == "undecided"


def test_adjustment_reverses_simpsons_paradox():
    baseline = build_judged(640, 160, topic_id=1) + build_judged(60, 140, topic_id=2)
    candidate = build_judged(180, 20, topic_id=1) + build_judged(320, 480, topic_id=2)
    metric = compare_sessions(baseline, candidate)["resolution"]
    assert metric.difference.value == pytest.approx(-0.2)
    assert metric.adjusted.value == pytest.approx(0.1)
    assert metric.verdict == "better"


def test_moved_most_ranks_by_contribution_and_not_by_a_tiny_topics_difference():
    def build_side(*resolved_counts):
        return [
            session
            for topic_id, (resolved, size) in enumerate(
                zip(resolved_counts, (300, 300, 2), strict=True), 1
            )
            for session in build_judged(resolved, size - resolved, topic_id=topic_id)
        ]

    metric = compare_sessions(build_side(240, 240, 2), build_side(235, 120, 0))["resolution"]
    assert [(change.value, change.verdict) for change in metric.moved_most] == [
        ("2", "worse"),
        ("1", "undecided"),
        ("3", "undecided"),
    ]
    assert (metric.moved_most[0].baseline, metric.moved_most[0].candidate) == (0.8, 0.4)
    contributions = [change.contribution for change in metric.moved_most]
    assert sum(contributions) == pytest.approx(metric.adjusted.value)


@pytest.mark.parametrize("state, topic_id", [("failed", 1), ("due", 1), ("unreadable", None)])
def test_failures_without_a_verdict_do_not_make_a_release_better(state, topic_id):
    baseline = build_judged(600, 400, topic_id=1)
    judged = build_judged(600, 100, topic_id=1)
    assert compare_sessions(baseline, judged)["resolution"].verdict == "better"
    metrics = compare_sessions(
        baseline, judged + build_sessions(300, state=state, topic_id=topic_id)
    )
    assert metrics["resolution"].verdict == "undecided"
    assert metrics["resolution"].difference.low < 0 and metrics["resolution"].adjusted.low < 0


@pytest.mark.parametrize("topic_id", [1, None])
def test_unreadable_sessions_make_unjudgeable_worse_even_without_a_topic(topic_id):
    judged = build_judged(600, 100, topic_id=1)
    unreadable = build_sessions(300, state="unreadable", topic_id=topic_id)
    metric = compare_sessions(judged, judged + unreadable)["unjudgeable"]
    assert (metric.verdict, metric.adjusted.value) == ("worse", pytest.approx(0.3))


def test_mostly_unknown_side_has_limits_and_no_value():
    candidate = build_judged(30, 10) + build_sessions(60, state="due")
    metric = compare_sessions(build_judged(75, 25), candidate)["resolution"]
    assert (metric.difference.value, metric.adjusted.value) == (None, None)
    assert metric.adjusted.low < -0.45 and metric.adjusted.high > 0.15


def test_sampling_weights_remove_the_bias_of_always_judged_failures():
    candidate = build_judged(80, 0, probability=0.1) + build_judged(0, 200)
    candidate += build_sessions(720, state="unsampled", probability=0.1)
    metric = compare_sessions(build_judged(800, 200), candidate)["resolution"]
    assert metric.adjusted.value == pytest.approx(0)
    assert metric.adjusted.high < 0.15


def test_small_topic_with_only_always_judged_failures_is_undecided():
    common = build_judged(200, 20, probability=0.1, topic_id=1)
    baseline = common + build_judged(60, 0, probability=0.1, topic_id=2)
    baseline += build_judged(0, 150, topic_id=2)
    candidate = common + build_judged(0, 12, topic_id=2)
    (group,) = compare_sessions(baseline, candidate)["resolution"].moved_most
    assert (group.difference.value, group.verdict) == (pytest.approx(-0.8), "undecided")


def test_verdicts_are_compared_only_within_a_judge_version():
    lenient, strict = build_judged(900, 100), build_judged(500, 500, judge_version="j2")
    disjoint = compare_sessions(lenient, strict)["resolution"]
    assert (disjoint.verdict, disjoint.difference.low, disjoint.adjusted.low) == (
        "undecided",
        None,
        None,
    )
    mixed = compare_sessions(lenient * 3 + strict, lenient + strict * 3)["resolution"]
    assert mixed.difference.value == pytest.approx(-0.2)
    assert (mixed.verdict, mixed.adjusted.value) == ("undecided", pytest.approx(0))


def test_exact_containment_still_has_sampling_error():
    def build_side(handoff_count):
        return build_judged(20 - handoff_count, 0) + build_judged(0, handoff_count, handoff="yes")

    metric = compare_sessions(build_side(2), build_side(4))["containment"]
    assert metric.baseline.is_exact and metric.candidate.is_exact
    assert (metric.difference.value, metric.verdict) == (pytest.approx(-0.1), "undecided")


def test_handoffs_that_only_the_judge_detects_lower_containment():
    candidate = build_judged(300, 0) + build_judged(0, 100, {"handed_off": True})
    metric = compare_sessions(build_judged(300, 100), candidate)["containment"]
    assert (metric.adjusted.value, metric.verdict) == (pytest.approx(-0.25), "worse")


def test_scale_difference_is_in_the_scales_unit():
    baseline = build_judged(100, 0, {"tone": 3}) + build_judged(100, 0, {"tone": 5})
    metric = compare_sessions(baseline, build_judged(200, 0, {"tone": 5}))["tone"]
    assert (metric.adjusted.value, metric.verdict) == (pytest.approx(1), "better")


def test_sessions_needed_decide_the_observed_difference():
    baseline = build_judged(7500, 2500)
    needed = compare_sessions(baseline, build_judged(65, 35))["resolution"].sessions_needed
    assert (needed.baseline, needed.difference) == (0, pytest.approx(0.1))

    def get_verdict(size):
        candidate = build_judged(round(0.65 * size), round(0.35 * size))
        return compare_sessions(baseline, candidate)["resolution"].verdict

    assert get_verdict(100 + needed.candidate) == "worse"
    assert get_verdict((100 + needed.candidate) // 2) == "undecided"


def test_alpha_is_shared_by_all_metrics():
    alphas = allocate_alpha(["resolution", "tone", "containment"])
    assert alphas == pytest.approx({"resolution": 0.025, "tone": 0.0125, "containment": 0.0125})
    assert allocate_alpha(["tone"]) == {"tone": 0.05}


SESSION_LISTS = st.lists(
    st.builds(
        lambda resolved, unresolved, unknown, handed_off, **fields: (
            build_judged(resolved, unresolved, {"handed_off": handed_off}, **fields)
            + build_sessions(unknown, state="failed", **fields)
        ),
        st.integers(0, 30),
        st.integers(0, 30),
        st.integers(0, 5),
        st.booleans(),
        topic_id=st.sampled_from([None, 1, 2]),
        probability=st.sampled_from([1.0, 0.1]),
        handoff=st.sampled_from(["yes", "no", "unknown"]),
    ),
    max_size=4,
).map(lambda groups: [session for group in groups for session in group])


@settings(max_examples=25)
@given(SESSION_LISTS, SESSION_LISTS)
def test_swapping_the_sides_negates_every_interval(first, second):
    backward = compare_sessions(second, first)
    for name, metric in compare_sessions(first, second).items():
        difference, opposite = metric.adjusted, backward[name].adjusted
        assert (difference.low is None) == (opposite.low is None)
        if difference.low is not None:
            assert (difference.low, difference.high) == pytest.approx(
                (-opposite.high, -opposite.low), abs=1e-6
            )
        if difference.value is not None:
            assert difference.low <= difference.value <= difference.high


@pytest.mark.long
def test_hourly_runs_keep_the_false_positive_rate_and_have_power():
    for scenario in EQUAL_SCENARIOS[1:4]:
        rate, plain_rate = measure_false_positives(scenario, 80)
        assert rate <= 0.05 < plain_rate
    power, median_hour = measure_power(Scenario("", resolution_drop=0.1), 20)
    assert power == 1 and median_hour <= 12
