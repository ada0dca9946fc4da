"""Corrected rates and agreement, computed from stored sessions and labels."""

from copy import replace

import pytest

from monitor.calibration.agreement import compute_label_agreements, list_disagreements
from monitor.cli.render.report import print_reports
from monitor.domain.durations import DAY, HOUR
from monitor.domain.periods import Period
from monitor.domain.session import HISTORY_PRIORITY_OFFSET
from monitor.domain.verdict import Verdict
from monitor.prometheus.exporter import StoreExporter
from monitor.reports.report import build_report
from monitor.reports.responses import serialize_report
from monitor.storage import sessions, verdicts
from tests.calibration.helpers import build_label_verdict_pairs, build_resolution_signals
from tests.support.commands import find_sample_value

RESOLVED = build_resolution_signals(True)
UNRESOLVED = build_resolution_signals(False)


def test_suggested_extra_labels_halve_the_interval(harness):
    frame = harness.add_labelled_sessions(build_label_verdict_pairs(4000, 0.65), 100)
    before = harness.compute_corrected_rate()
    step = round(4000 / (100 + before.half_width_extra_label_count))
    harness.add_sampled_labels(frame[::step], harness.now - DAY)
    after = harness.compute_corrected_rate()
    width_before = before.estimate.high - before.estimate.low
    width_after = after.estimate.high - after.estimate.low
    assert width_after / width_before == pytest.approx(0.5, abs=0.06)


def test_earlier_labels_do_not_attenuate_a_drop(multi_database_harness):
    harness = multi_database_harness
    harness.add_labelled_sessions(build_label_verdict_pairs(800, 0.65), 400)
    assert harness.compute_corrected_rate().estimate.value == pytest.approx(0.65, abs=0.005)
    # The drop is so soon after the last draw that both are in one rollup bucket.
    harness.now += 60
    harness.add_sessions(build_label_verdict_pairs(800, 0.35), span_seconds=59)
    during_drop = harness.compute_corrected_rate(harness.now - 59)
    assert during_drop.estimate.value == pytest.approx(0.35, abs=0.01)
    assert during_drop.uses_earlier_labels
    all_time = harness.compute_corrected_rate()
    assert all_time.estimate.value == pytest.approx(0.5, abs=0.01)
    assert not all_time.uses_earlier_labels


def test_labels_within_the_period_take_precedence_over_earlier_labels(harness):
    harness.add_labelled_sessions(build_label_verdict_pairs(600, 0.9, 1, 1), 600)
    harness.now += DAY
    # A new kind of failure, which the judge mostly misses.
    harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.5, 1, 0.2), 40)
    correction = harness.compute_corrected_rate(harness.now - DAY)
    assert correction.estimate.value == pytest.approx(0.5, abs=0.03)


def test_unequal_inclusion_probabilities_between_days_cause_no_bias(harness):
    first_day = harness.add_sessions(build_label_verdict_pairs(1000, 0.8))
    harness.add_sampled_labels(first_day[::5], harness.now - DAY)
    harness.now += DAY
    second_day = harness.add_sessions(build_label_verdict_pairs(1000, 0.4))
    harness.add_sampled_labels((first_day + second_day)[1::10], harness.now - 2 * DAY)
    assert harness.compute_corrected_rate().estimate.value == pytest.approx(0.6, abs=0.015)


def test_earlier_labels_are_not_used_if_judge_is_uninformative_or_they_are_too_old(harness):
    harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.6, 0.7, 0.3), 100)
    assert harness.compute_corrected_rate().estimate.value == pytest.approx(0.6, abs=0.02)
    for elapsed_seconds, expected_reason in ((DAY, "agrees too little"), (31 * DAY, "and has 0")):
        harness.now += elapsed_seconds
        harness.add_sessions(build_label_verdict_pairs(100, 0.6))
        assert expected_reason in harness.compute_corrected_rate(harness.now - DAY).reason


def test_always_judged_sessions_do_not_bias_the_correction(harness):
    harness.add_sessions([(UNRESOLVED, RESOLVED)] * 20)
    harness.add_sessions([(RESOLVED, RESOLVED)] * 20, probability=0.1)
    harness.review_cases(40)
    assert harness.compute_corrected_rate().estimate.value == pytest.approx(200 / 220, abs=0.01)


def test_manual_labels_count_in_agreement_but_not_in_the_correction(harness):
    frame = harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.65), 100)
    before = harness.compute_corrected_rate()
    for session in frame[:25]:
        harness.label_session(session.id, UNRESOLVED)
    [agreement] = compute_label_agreements(harness.app_context, harness.project)
    assert harness.compute_corrected_rate() == before
    assert (agreement.drawn.label_count, agreement.picked.label_count) == (100, 25)


def test_skips_widen_the_interval_and_a_majority_of_skips_prevents_correction(harness):
    frame = harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.65), 100)
    before = harness.compute_corrected_rate()
    harness.add_sampled_labels(frame[1::16], harness.now - DAY, lambda _: {})
    after = harness.compute_corrected_rate()
    assert after.skipped_count == 25
    assert after.estimate.low < before.estimate.low - 0.1
    assert after.estimate.high > before.estimate.high + 0.04
    harness.add_sampled_labels(frame[2::4], harness.now - DAY, lambda _: {})
    assert "skipped" in harness.compute_corrected_rate().reason


def test_judge_versions_are_corrected_separately(harness):
    harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.6), 200)
    harness.now += DAY
    frame = harness.add_sessions(build_label_verdict_pairs(400, 0.6, 0.6, 1), judge_version="v2")
    assert "version v2" in harness.compute_corrected_rate().reason
    harness.add_sampled_labels(frame[::2], harness.now - DAY)
    assert harness.compute_corrected_rate().estimate.value == pytest.approx(0.6, abs=0.01)


def test_label_is_compared_with_all_versions_that_judged_its_revision(multi_database_harness):
    harness = multi_database_harness
    [session] = harness.add_sessions([(UNRESOLVED, RESOLVED)])
    harness.review_cases(1)
    second_verdict = Verdict(judge_version="v2", signals=UNRESOLVED, reasoning="")
    with harness.db.begin_write() as tx:
        verdicts.save_verdicts(tx, [(session, second_verdict)], harness.now + 1)
    agreement_by_version = {
        agreement.version: agreement.drawn.observed_agreement.value
        for agreement in compute_label_agreements(harness.app_context, harness.project)
    }
    assert agreement_by_version == {"v2": 1, "v1": 0}
    [disagreement] = list_disagreements(harness.app_context, harness.project)
    assert disagreement.version == "v1"


def test_automated_resolution_requires_handoff_label_if_the_judge_decides_handoffs(harness):
    judge_answers = RESOLVED | {"handed_off": False}
    pairs = [(RESOLVED | {"handed_off": index < 50}, judge_answers) for index in range(200)]
    frame = harness.add_sessions(pairs, handoff="unknown")
    harness.add_sampled_labels(frame[::2], harness.now - DAY, lambda _: RESOLVED)
    assert harness.compute_corrected_rate(metric="automated_resolution").label_count == 0
    harness.add_sampled_labels(frame[::2], harness.now - DAY)
    correction = harness.compute_corrected_rate(metric="automated_resolution")
    assert correction.estimate.value == pytest.approx(0.75)


def test_report_and_metrics_show_corrected_rate_from_twenty_labels(harness, capsys):
    def read_outputs():
        """Return the report's text and the gauge's value, which must equal that of the JSON."""
        context, project = harness.app_context, harness.project
        print_reports(context, [project], Period(context.now() - 7 * DAY), as_json=False)
        body = serialize_report(build_report(context, project, harness.now - 7 * DAY))
        exposition = StoreExporter(context).render_exposition()
        gauges = [
            find_sample_value(
                exposition, f"monitor_corrected_score{suffix}", window="7d", metric="resolution"
            )
            for suffix in ("", "_low", "_high")
        ]
        assert gauges == [body["corrected"]["resolution"][key] for key in ("value", "low", "high")]
        return capsys.readouterr().out, gauges[0]

    frame = harness.add_sessions(build_label_verdict_pairs(400, 0.65))
    harness.add_sampled_labels(frame[:19], harness.now - DAY)
    text, value = read_outputs()
    assert value is None
    assert "needs 20 labels" in text
    harness.add_sampled_labels(frame, harness.now - DAY)
    text, value = read_outputs()
    assert value == pytest.approx(0.65)
    assert "72.2%" in text and "65.0%" in text


def test_labels_drawn_during_a_backlog_are_unbiased_before_and_after_it_clears(harness):
    history = build_label_verdict_pairs(1000, 0.9)
    harness.add_sessions(history[::10], span_seconds=HOUR)
    unjudged_pairs = [pair for index, pair in enumerate(history) if index % 10]
    due_sessions = harness.add_sessions(
        unjudged_pairs, span_seconds=HOUR, state="due", priority=HISTORY_PRIORITY_OFFSET + 0.1
    )
    harness.now += DAY
    recent_sessions = harness.add_sessions(build_label_verdict_pairs(100, 0.2), span_seconds=HOUR)
    recent_ids = {session.id for session in recent_sessions}
    assert sum(label.session_id in recent_ids for label in harness.review_cases(60)) < 15

    expected = pytest.approx(920 / 1100, abs=0.05)
    assert harness.compute_corrected_rate().estimate.value == expected
    updates = [(session, replace(session, state="judged")) for session in due_sessions]
    with harness.db.begin_write() as tx:
        sessions.update_sessions(tx, harness.project, updates)
    assert harness.compute_corrected_rate().estimate.value == expected
