from collections import Counter, defaultdict

import pytest

from monitor.domain.tally import OVERALL_SEGMENT
from monitor.drops.core.carry_over import JudgeHistory, MetricScales
from monitor.drops.core.causes import attribute_drop
from monitor.drops.descriptions import describe_mix_shift
from tests.drops.test_judge_changes import build_carry_over
from tests.stats.helpers import SIGNALS, build_session_keys, build_tally, build_unsampled_keys


def build_period(*groups, failure_reason="knowledge_gap", is_judged=True, version="v1"):
    """Return tallies by segment, from groups of (session count, success rate, metadata)."""
    if is_judged:
        success_keys = build_session_keys(failure_reason="none", version=version)
        failure_keys = build_session_keys(False, failure_reason=failure_reason, version=version)
    else:
        success_keys = build_unsampled_keys("unknown")
        failure_keys = build_unsampled_keys("yes")
    tallies = defaultdict(Counter)
    for session_count, rate, metadata in groups:
        success_count = round(session_count * rate)
        tally = build_tally(
            (success_count, success_keys), (session_count - success_count, failure_keys)
        )
        for segment in (OVERALL_SEGMENT, *metadata.items()):
            tallies[segment] += tally
    return dict(tallies)


def build_department_period(mail_count, it_rate, hr_rate, **options):
    """Give each department `mail_count` sessions by mail, and nine times as many by web."""
    groups = [
        (session_count, rate, {"department": department, "channel": channel})
        for department, rate in (("it", it_rate), ("hr", hr_rate))
        for channel, session_count in (("web", 9 * mail_count), ("mail", mail_count))
    ]
    return build_period(*groups, **options)


def list_attributed_values(before, during, metric="resolution"):
    return [segment.value for segment in attribute_drop(metric, SIGNALS, before, during).segments]


def test_affected_segment_is_reported_and_large_overlapping_segment_is_not():
    before = build_department_period(200, 0.8, 0.8)
    during = build_department_period(20, 0.8, 0.4, failure_reason="tool_failure")
    attribution = attribute_drop("resolution", SIGNALS, before, during)
    [segment] = attribution.segments
    assert (segment.key, segment.value) == ("department", "hr")
    assert (segment.before.value, segment.during.value) == pytest.approx((0.8, 0.4))
    assert segment.contribution == pytest.approx(1)
    assert (attribution.reason.value, attribution.reason.during.value) == ("tool_failure", 0.4)


def test_uniform_drop_is_not_attributed_to_segment_with_lower_baseline():
    before = build_department_period(200, 0.9, 0.5)
    during = build_department_period(20, 0.7, 0.3)
    assert list_attributed_values(before, during) == []


def test_contributions_of_two_affected_segments_are_proportional():
    rates = {"a": 0.2, "b": 0.4, "c": 0.8, "d": 0.8}
    before = build_period(*[(1000, 0.8, {"department": name}) for name in rates])
    during = build_period(*[(400, rate, {"department": name}) for name, rate in rates.items()])
    segments = attribute_drop("resolution", SIGNALS, before, during).segments
    assert [segment.value for segment in segments] == ["a", "b"]
    assert [segment.contribution for segment in segments] == pytest.approx([0.6, 0.4])


@pytest.mark.parametrize("old_release_count", [0, 3, 100])
def test_new_release_is_reported_without_history(old_release_count):
    before = build_period((2000, 0.8, {"release": "1", "model": "m"}))
    during = build_period(
        (old_release_count, 0.8, {"release": "1", "model": "m"}),
        (100, 0.4, {"release": "2", "model": "m"}),
    )
    [segment] = attribute_drop("resolution", SIGNALS, before, during).segments
    assert (segment.value, segment.before.value) == ("2", None)


@pytest.mark.parametrize(
    ("old_group", "new_count", "expected"),
    [((1, 0), 110, ["2"]), ((3, 0), 110, ["2"]), ((200, 0.44), 2000, [])],
)
def test_cutover_is_reported_unless_the_old_release_clearly_fell_too(
    old_group, new_count, expected
):
    before = build_period((2000, 0.8, {"release": "1"}))
    during = build_period((*old_group, {"release": "1"}), (new_count, 0.44, {"release": "2"}))
    assert list_attributed_values(before, during) == expected


def build_topic_period(faq_count, refund_count, faq_rate=0.9, refund_rate=0.3, version="v1"):
    """Refunds come by mail, so the two keys are confounded."""
    return build_period(
        (faq_count, faq_rate, {"topic": "faq", "channel": "web"}),
        (refund_count // 2, refund_rate, {"topic": "refund", "channel": "web"}),
        (refund_count // 2, refund_rate, {"topic": "refund", "channel": "mail"}),
        version=version,
    )


def test_segment_that_a_new_judge_scores_lower_is_not_attributed_for_a_later_change_of_mix():
    old = build_topic_period(1800, 200, refund_rate=0.8)
    new = build_topic_period(900, 100, version="v2")
    before = {segment: old[segment] + new[segment] for segment in old}
    during = build_topic_period(200, 200, version="v2")
    scales = MetricScales("resolution", SIGNALS, JudgeHistory())
    attribution = attribute_drop("resolution", SIGNALS, before, during, scales)
    assert (attribution.segments, attribution.mix.value) == ([], "refund")


def test_segment_is_detected_when_its_fall_ships_with_a_more_lenient_judge():
    before = build_department_period(200, 0.6, 0.6)
    during = build_department_period(20, 0.9, 0.5, version="v2")
    history = JudgeHistory(carry_overs=[build_carry_over("v1", "v2", 0.6, 0.9)])
    scales = MetricScales("resolution", SIGNALS, history)
    [segment] = attribute_drop("resolution", SIGNALS, before, during, scales).segments
    assert (segment.value, segment.contribution) == ("hr", pytest.approx(1))


def test_change_of_mix_is_reported_as_such_and_blames_no_segment():
    before, during = build_topic_period(1800, 200), build_topic_period(200, 200)
    attribution = attribute_drop("resolution", SIGNALS, before, during)
    assert attribution.segments == []
    mix = attribution.mix
    assert (mix.key, mix.value, mix.contribution) == ("topic", "refund", pytest.approx(1))
    assert (mix.proportion_before, mix.proportion_during) == pytest.approx((0.1, 0.5))
    assert "topic=refund, which already scored worse, went from 10% to 50%" in (
        describe_mix_shift(mix)
    )


def test_fall_in_one_segment_is_separated_from_simultaneous_change_of_mix():
    before, during = build_topic_period(1800, 200), build_topic_period(400, 400, refund_rate=0.05)
    attribution = attribute_drop("resolution", SIGNALS, before, during)
    [refund] = [segment for segment in attribution.segments if segment.key == "topic"]
    assert refund.value == "refund"
    assert (refund.contribution, attribution.mix.contribution) == pytest.approx(
        (0.125 / 0.365, 0.24 / 0.365)
    )


def test_fall_without_change_of_mix_reports_no_mix():
    before, during = build_topic_period(1800, 200), build_topic_period(360, 40, faq_rate=0.5)
    assert attribute_drop("resolution", SIGNALS, before, during).mix is None


def test_containment_drop_is_attributed_without_verdicts():
    before = build_department_period(200, 0.8, 0.8, is_judged=False)
    during = build_department_period(20, 0.8, 0.4, is_judged=False)
    assert list_attributed_values(before, during, "containment") == ["hr"]
    assert attribute_drop("containment", SIGNALS, before, during).reason is None


def test_no_segment_is_reported_without_data_or_without_a_drop():
    steady = build_department_period(20, 0.8, 0.8)
    for before, during in (({}, {}), ({}, steady), (steady, {}), (steady, steady)):
        assert list_attributed_values(before, during) == []


def test_rise_in_unjudgeable_sessions_has_no_failure_reason():
    before, during = build_department_period(200, 0.8, 0.8), build_department_period(20, 0.8, 0.4)
    assert attribute_drop("unjudgeable", SIGNALS, before, during).reason is None
