import copy
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from benchmarks.drops import (
    TrafficModel,
    measure_detection,
    process_buckets,
)
from monitor.domain.durations import DAY
from monitor.domain.signals import Scale, YesNo
from monitor.domain.tally import build_tally_keys
from monitor.drops.core.detector import BUCKET_SECONDS, DropDetector
from tests.stats.helpers import SIGNALS, build_session_keys, build_tally, build_unsampled_keys

#: A Monday, 00:00 UTC.
START_TIME = 20_003 * DAY


def generate_buckets(day_count, sessions_per_day, generate_session):
    """Return (start, tally) pairs for sessions at random times.

    `generate_session(rng, day)` returns the tally keys of a session `day` days after START_TIME.
    """
    rng = random.Random(0)
    days = sorted(rng.uniform(0, day_count) for _ in range(int(day_count * sessions_per_day)))
    tallies = defaultdict(Counter)
    for day in days:
        start = START_TIME + day * DAY // BUCKET_SECONDS * BUCKET_SECONDS
        tallies[start].update(generate_session(rng, day))
    return list(tallies.items())


def generate_step_buckets(
    day_count, sessions_per_day, initial_rate=0.75, rates_by_day=frozendict()
):
    """Return buckets whose resolution rate changes on each day in `rates_by_day`."""

    def generate_session(rng, day):
        rate = initial_rate
        for first_day, new_rate in rates_by_day.items():
            if day >= first_day:
                rate = new_rate
        return build_session_keys(rng.random() < rate)

    return generate_buckets(day_count, sessions_per_day, generate_session)


def replay_buckets(buckets, signals=SIGNALS, **acceptance_times):
    detector = DropDetector(signals, acceptance_times)
    process_buckets(detector, buckets)
    return detector


def list_drops(detector, metric="resolution"):
    return [drop for drop in detector.drops if drop.metric == metric]


def to_day_offset(timestamp):
    return (timestamp - START_TIME) / DAY


@pytest.fixture(scope="module")
def sustained_drop_buckets():
    return generate_step_buckets(45, 200, rates_by_day={8: 0.35})


def test_baseline_is_learned_in_three_days_and_progress_is_reported():
    assert replay_buckets([]).get_status("resolution").progress == 0
    status = replay_buckets(generate_step_buckets(1.5, 300)).get_status("resolution")
    assert (status.state, status.baseline) == ("learning", None)
    assert status.progress == pytest.approx(0.5, abs=0.02)
    status = replay_buckets(generate_step_buckets(3.1, 300)).get_status("resolution")
    assert (status.state, status.baseline) == ("steady", pytest.approx(0.75, abs=0.04))


@pytest.mark.parametrize("day_count", [4, 7, 14])
def test_large_drop_at_end_of_short_history_is_detected(day_count):
    change_day = day_count - 0.4
    buckets = generate_step_buckets(day_count, 300, rates_by_day={change_day: 0.25})
    [drop] = list_drops(replay_buckets(buckets))
    assert to_day_offset(drop.started_at) == pytest.approx(change_day, abs=0.15)
    assert (drop.baseline, drop.level) == pytest.approx((0.75, 0.25), abs=0.1)
    assert drop.ended_at is None


def test_exact_containment_drop_is_detected_at_low_sampling_rate():
    def generate_session(rng, day):
        containment_rate = 0.55 if day > 14 - 1 / 3 else 0.85
        handoff = "no" if rng.random() < containment_rate else "yes"
        if rng.random() < 0.01:
            return build_session_keys(handoff=handoff)
        return build_unsampled_keys(handoff)

    detector = replay_buckets(generate_buckets(14, 400, generate_session))
    assert [drop.metric for drop in detector.drops] == ["containment"]
    assert detector.get_status("resolution").state == "learning"


def test_drop_ends_on_recovery_and_next_drop_is_detected():
    buckets = generate_step_buckets(12, 500, rates_by_day={8: 0.35, 9: 0.75, 11.5: 0.35})
    first, second = list_drops(replay_buckets(buckets))
    assert first.end_reason == "recovered"
    assert 9 < to_day_offset(first.ended_at) < 9.5
    assert first.level == pytest.approx(0.35, abs=0.06)
    assert second.end_reason is None
    assert second.baseline == pytest.approx(0.75, abs=0.04)


def test_sustained_drop_does_not_become_the_baseline(sustained_drop_buckets):
    detector = replay_buckets(sustained_drop_buckets)
    assert [drop.ended_at for drop in list_drops(detector)] == [None]
    status = detector.get_status("resolution")
    assert (status.state, status.baseline) == ("dropped", pytest.approx(0.75, abs=0.04))


def test_open_drop_deepens_only_after_second_change_point(sustained_drop_buckets):
    buckets = generate_step_buckets(14, 500, 0.85, {8: 0.65, 11: 0.35})
    [drop] = list_drops(replay_buckets(buckets))
    assert to_day_offset(drop.detected_at) < 9
    assert 11 < to_day_offset(drop.deepened_at) < 11.5
    [sustained_drop] = list_drops(replay_buckets(sustained_drop_buckets))
    assert sustained_drop.deepened_at is None


def test_accepted_level_is_baseline_of_next_drop():
    buckets = generate_step_buckets(12, 400, 0.85, {8: 0.55, 11: 0.1})
    # The first acceptance precedes any drop, and must not suppress a later one.
    acceptance_times = [START_TIME + 5 * DAY, START_TIME + 10 * DAY]
    first, second = list_drops(replay_buckets(buckets, resolution=acceptance_times))
    assert (first.end_reason, first.ended_at) == ("accepted", acceptance_times[1])
    assert second.baseline == pytest.approx(0.55, abs=0.06)


def test_acceptance_after_last_bucket_ends_drop_immediately(sustained_drop_buckets):
    accepted_at, _ = sustained_drop_buckets[1600]
    detector = replay_buckets(sustained_drop_buckets[:1500], resolution=[accepted_at])
    assert [drop.end_reason for drop in list_drops(detector)] == ["accepted"]
    assert detector.get_status("resolution").state == "steady"


def test_resuming_from_checkpoint_equals_full_replay(sustained_drop_buckets):
    checkpoint = replay_buckets(sustained_drop_buckets[:1000])
    expected = replay_buckets(sustained_drop_buckets[:2000]).drops
    assert expected != []
    for _ in range(2):
        detector = copy.deepcopy(checkpoint)
        process_buckets(detector, sustained_drop_buckets[1000:2000])
        assert detector.drops == expected


def test_history_older_than_eight_weeks_does_not_affect_a_drop():
    buckets = generate_step_buckets(80, 80, rates_by_day={9: 0.2, 11: 0.75, 78: 0.2})
    recent_buckets = [(start, tally) for start, tally in buckets if to_day_offset(start) > 80 - 56]
    _, latest_drop = list_drops(replay_buckets(buckets))
    assert list_drops(replay_buckets(recent_buckets)) == [latest_drop]


def build_exact_buckets(day_count, get_rate):
    """Return a bucket of 100 sessions every 12 hours, whose rate is `get_rate(day)`."""
    buckets = []
    for index in range(2 * day_count):
        success_count = round(100 * get_rate(index / 2))
        groups = (
            (success_count, build_session_keys()),
            (100 - success_count, build_session_keys(False)),
        )
        buckets.append((START_TIME + index * DAY / 2, build_tally(*groups)))
    return buckets


def get_declining_rate(day):
    """Fall from 75% by 2 points a week, from day 28 to day 84."""
    return 0.75 - 0.02 * min(max(day - 28, 0), 56) / 7


def test_slow_decline_keeps_its_original_baseline_until_it_recovers():
    buckets = build_exact_buckets(100, lambda day: get_declining_rate(day) if day < 84 else 0.75)
    detector = replay_buckets(buckets[: 2 * 84])
    [decline] = list_drops(detector)
    assert (decline.kind, decline.ended_at) == ("decline", None)
    assert (decline.baseline, decline.level) == pytest.approx((0.75, 0.61), abs=0.01)
    assert 28 <= to_day_offset(decline.started_at) < to_day_offset(decline.detected_at) < 56
    assert detector.get_status("resolution").baseline == decline.baseline
    assert [drop.end_reason for drop in list_drops(replay_buckets(buckets))] == ["recovered"]


def test_accepted_decline_does_not_reopen_and_open_decline_does_not_hide_a_sudden_drop():
    buckets = build_exact_buckets(112, lambda day: get_declining_rate(day) if day < 110 else 0.2)
    drops = list_drops(replay_buckets(buckets))
    assert [(drop.kind, drop.ended_at) for drop in drops] == [("decline", None), ("sudden", None)]
    drops = list_drops(replay_buckets(buckets, resolution=[START_TIME + 85 * DAY]))
    assert [drop.end_reason for drop in drops] == ["accepted", None]


@pytest.mark.parametrize(("failure_count", "expected"), [(4, []), (12, ["unjudgeable"])])
def test_only_a_run_of_unjudgeable_sessions_is_a_drop(failure_count, expected):
    buckets = generate_step_buckets(4, 200)
    failed_keys = build_tally_keys("failed", "no", 1.0, "", None)
    for _, tally in buckets[-failure_count:]:
        tally.update(failed_keys)
    assert [drop.metric for drop in replay_buckets(buckets).drops] == expected


@pytest.mark.parametrize("is_history", [False, True])
def test_queued_sessions_do_not_inflate_the_unjudgeable_proportion(is_history):
    def generate_session(rng, day):
        if rng.random() < 0.1:
            return build_tally_keys("unreadable", "no", 1.0, "", None)
        if day > 4:
            return build_tally_keys("due", "no", 1.0, "", None, is_history=is_history)
        return build_session_keys()

    assert replay_buckets(generate_buckets(5, 300, generate_session)).drops == []


@pytest.mark.parametrize(
    ("old_rules", "new_rules"),
    # Each is (hand-off status if no rule matches, rules version).
    [(("unknown", ""), ("no", "a")), (("no", "a"), ("unknown", "")), (("no", "a"), ("no", "b"))],
)
def test_changed_handoff_rules_restart_containment_baseline(old_rules, new_rules):
    def generate_session(rng, day):
        default_handoff, rules_version = old_rules if day < 8 else new_rules
        handoff = "yes" if rng.random() < (0.05 if day < 8 else 0.6) else default_handoff
        return build_unsampled_keys(handoff, rules_version)

    detector = replay_buckets(generate_buckets(9, 400, generate_session))
    assert detector.drops == []
    assert detector.get_status("containment").state == "learning"


def test_judged_handoffs_cause_a_drop_and_missing_verdicts_do_not():
    def generate_session(rng, day):
        if rng.random() < 0.1:
            return build_unsampled_keys("yes")
        if 7 < day < 8 or rng.random() < 0.5:
            return build_unsampled_keys("unknown")
        is_handed_off = rng.random() < (0.5 if day > 10 else 0.1)
        return build_session_keys(handoff="unknown", probability=0.5, handed_off=is_handed_off)

    [drop] = list_drops(replay_buckets(generate_buckets(11, 500, generate_session)), "containment")
    assert to_day_offset(drop.detected_at) > 10
    assert (drop.baseline, drop.level) == pytest.approx((0.81, 0.45), abs=0.08)


@pytest.mark.parametrize("reduced_probability", [0.2, 0.01, 0.0])
def test_lower_sampling_rate_with_always_judged_failures_raises_no_alarm(reduced_probability):
    def generate_session(rng, day):
        is_resolved = rng.random() < 0.75
        is_always_judged = day < 7.5 or (not is_resolved and rng.random() < 0.6)
        probability = 1.0 if is_always_judged else reduced_probability
        if rng.random() < probability:
            return build_session_keys(is_resolved, probability=probability)
        return build_unsampled_keys()

    assert replay_buckets(generate_buckets(11, 500, generate_session)).drops == []


def test_detection_is_one_sided_in_the_adverse_direction_of_each_signal():
    signals = {
        "leaked": YesNo(type="yes_no", question="?", good=False),
        "effort": Scale(type="scale", question="?", good="low"),
        "tone": Scale(type="scale", question="?"),
    }

    def generate_session(rng, day):
        score = rng.choice((4, 5) if day > 8 else (1, 2, 3))
        return build_session_keys(leaked=day > 8 and rng.random() < 0.2, effort=score, tone=score)

    detector = replay_buckets(generate_buckets(9, 300, generate_session), signals)
    drops = {drop.metric: drop for drop in detector.drops}
    assert drops.keys() == {"leaked", "effort"}
    assert (drops["leaked"].baseline, drops["leaked"].level) == pytest.approx((0, 0.2), abs=0.06)
    assert (drops["effort"].baseline, drops["effort"].level) == pytest.approx((2, 4.5), abs=0.2)


@pytest.mark.parametrize("rate", [0.0, 0.02, 1.0])
def test_single_outlier_raises_no_alarm_at_boundary_rate(rate):
    buckets = generate_step_buckets(9, 200, rate)
    _, tally = buckets[-5]
    tally.update(build_session_keys(rate < 0.5))
    assert replay_buckets(buckets).drops == []


def test_daily_seasonality_of_handoffs_raises_no_alarm():
    def generate_session(rng, day):
        is_business_hours = 8.5 <= day % 1 * 24 < 16.5
        return build_unsampled_keys("yes" if is_business_hours and rng.random() < 0.3 else "no")

    assert replay_buckets(generate_buckets(12, 1500, generate_session)).drops == []


def test_false_alarm_rate_and_detection_delay_with_weekend_seasonality():
    traffic = TrafficModel(20_000, has_weekend_seasonality=True)
    result = measure_detection(np.random.default_rng(0), traffic, month_count=4)
    assert result.false_alarm_count + result.initial_false_alarm_count <= 1
    assert result.median_delay_hours[0] < 2
