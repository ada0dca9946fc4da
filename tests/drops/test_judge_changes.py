"""The detector across judge versions, on simulated verdicts."""

import random

import pytest

from benchmarks.drop_traffic import build_judged_session
from monitor.domain.judge import Judge
from monitor.domain.signals import Scale, YesNo
from monitor.drops.core.carry_over import CarryOver, JudgeHistory, MetricScales, group_pairs
from monitor.drops.core.detector import DropDetector
from tests.drops.test_detector import generate_buckets, list_drops, process_buckets, to_day_offset
from tests.stats.helpers import SIGNALS, build_session_keys

POLITE = YesNo(type="yes_no", question="Polite?")


def build_judge(model="m", instructions="", **signals):
    return Judge(model=model, instructions=instructions, signals=SIGNALS | signals)


def build_carry_over(old_version, new_version, old_rate, new_rate, created_at=0.0):
    """Pair 200 sessions, of which each version resolves the easiest `rate`."""

    def build_signals(index, rate):
        return {"resolution": "assumed" if index < 200 * rate else "unresolved"}

    pairs = [
        (
            build_judged_session(old_version, build_signals(index, old_rate)),
            build_signals(index, new_rate),
        )
        for index in range(200)
    ]
    return CarryOver(new_version, created_at, True, group_pairs(pairs))


def replay_periods(history, *periods):
    """Replay 300 sessions a day. Each period is (last day, judge version, resolution rate)."""

    def generate_session(rng, day):
        _, version, rate = next(period for period in periods if day <= period[0])
        return build_session_keys(rng.random() < rate, version=version)

    detector = DropDetector(SIGNALS, judge_history=history)
    process_buckets(detector, generate_buckets(periods[-1][0], 300, generate_session))
    return detector


def test_signal_version_depends_only_on_what_the_model_reads_for_it():
    versions = build_judge().signal_versions

    def list_changed(judge):
        return [name for name in versions if judge.signal_versions[name] != versions[name]]

    tone = SIGNALS["tone"]
    assert list_changed(build_judge(polite=POLITE)) == []
    assert list_changed(build_judge(tone=tone.model_copy(update={"good": "low"}))) == []
    assert list_changed(build_judge(tone=tone.model_copy(update={"question": "?"}))) == ["tone"]
    assert list_changed(build_judge(model="other")) == list(SIGNALS)
    assert list_changed(build_judge(instructions="Be strict.")) == list(SIGNALS)


def test_embedded_signal_version_covers_the_signals_that_its_rules_read():
    edited = SIGNALS["resolution"].model_copy(update={"local": None})
    before, after = build_judge("local"), build_judge("local", resolution=edited)
    assert before.signal_versions["satisfaction"] != after.signal_versions["satisfaction"]
    assert before.signal_versions["tone"] == after.signal_versions["tone"]


def test_unrelated_signal_changes_nothing():
    history = JudgeHistory({"v1": build_judge(), "v2": build_judge(polite=POLITE)})
    changed = replay_periods(history, (5, "v1", 0.72), (6, "v1", 0.25), (7, "v2", 0.25))
    unchanged = replay_periods(history, (5, "v1", 0.72), (7, "v1", 0.25))
    [drop], [expected] = list_drops(changed), list_drops(unchanged)
    assert (drop.detected_at, drop.ended_at) == (expected.detected_at, None)
    assert (drop.baseline, drop.level) == pytest.approx((expected.baseline, expected.level))


def test_stricter_judge_shifts_the_baseline_and_raises_no_alarm():
    history = JudgeHistory(carry_overs=[build_carry_over("v1", "v2", 0.8, 0.4)])
    detector = replay_periods(history, (5, "v1", 0.8), (9, "v2", 0.4))
    assert detector.drops == []
    status = detector.get_status("resolution")
    assert (status.state, status.baseline) == ("steady", pytest.approx(0.4, abs=0.03))
    assert not status.is_carry_over_missing


def test_regression_is_detected_although_a_more_lenient_judge_hides_it():
    history = JudgeHistory(carry_overs=[build_carry_over("v1", "v2", 0.6, 0.9)])
    [drop] = list_drops(replay_periods(history, (5, "v1", 0.6), (6, "v2", 0.6)))
    assert (drop.baseline, drop.level) == pytest.approx((0.9, 0.6), abs=0.07)


def test_open_drop_ends_only_when_new_verdicts_show_recovery():
    history = JudgeHistory(carry_overs=[build_carry_over("v1", "v2", 0.7, 0.9)])
    periods = (5, "v1", 0.7), (6, "v1", 0.2), (8, "v2", 0.72), (10, "v2", 0.9)
    [drop] = list_drops(replay_periods(history, *periods))
    assert drop.end_reason == "recovered"
    assert 8 < to_day_offset(drop.ended_at) < 9.5


def test_drop_is_detected_when_the_judge_changes_every_two_days():
    rates = [0.75, 0.6, 0.8, 0.7, 0.85, 0.65]
    carry_overs = [
        build_carry_over(f"v{index - 1}", f"v{index}", rates[index - 1], rates[index], index)
        for index in range(1, len(rates))
    ]
    periods = [(2 * index + 2, f"v{index}", rate) for index, rate in enumerate(rates)]
    detector = replay_periods(JudgeHistory(carry_overs=carry_overs), *periods, (13, "v5", 0.3))
    [drop] = list_drops(detector)
    assert 12 < to_day_offset(drop.detected_at) < 13


@pytest.mark.parametrize(("new_rate", "drop_count"), [(0.6, 0), (0.3, 1)])
def test_version_without_pairs_detects_only_a_large_fall(new_rate, drop_count):
    detector = replay_periods(JudgeHistory(), (5, "v1", 0.8), (6, "v2", new_rate))
    assert len(list_drops(detector)) == drop_count
    assert detector.get_status("resolution").is_carry_over_missing


@pytest.mark.parametrize(("old_rate", "new_rate", "expected"), [(0.8, 0.1, []), (0.2, 0.9, [None])])
def test_pending_version_neither_opens_nor_ends_a_drop(old_rate, new_rate, expected):
    history = JudgeHistory(pending_versions=frozenset({"v2"}))
    detector = replay_periods(history, (5, "v1", 0.8), (6, "v1", old_rate), (7, "v2", new_rate))
    assert [drop.ended_at for drop in list_drops(detector)] == expected


def test_old_verdicts_are_scored_by_their_definition():
    new_judge = build_judge(tone=Scale(type="scale", question="?", min=0, max=10, good="low"))
    history = JudgeHistory({"v1": build_judge(), "v2": new_judge})
    scales = MetricScales("tone", new_judge.signals, history)
    assert scales.get_scale("v1").scores[5] == scales.get_scale("v2").scores[0] == 1


def test_offset_is_unbiased_and_its_error_is_calibrated_with_unequal_weights():
    rng = random.Random(0)
    z_scores = []
    for _ in range(100):
        pairs = []
        while len(pairs) < 100:
            is_resolved = rng.random() < 0.75
            probability = 0.3 if is_resolved else 1.0
            new_value = "assumed" if is_resolved and rng.random() < 0.8 else "unresolved"
            old_signals = {"resolution": "assumed" if is_resolved else "unresolved"}
            if rng.random() < probability:
                session = build_judged_session("v1", old_signals, probability)
                pairs.append((session, {"resolution": new_value}))
        history = JudgeHistory(carry_overs=[CarryOver("v2", 0.0, True, group_pairs(pairs))])
        scale = MetricScales("resolution", SIGNALS, history).get_scale("v2")
        z_scores.append((scale.offset - 0.15) / scale.errors["pairs of v2"])
    assert sum(z_scores) / 100 == pytest.approx(0, abs=0.35)
    assert sum(z_score**2 for z_score in z_scores) / 100 == pytest.approx(1, abs=0.45)
