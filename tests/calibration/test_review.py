import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest

from monitor.calibration import review
from monitor.calibration.agreement import list_disagreements
from monitor.calibration.core.labels import InvalidLabelError
from monitor.calibration.corrector import compute_corrected_estimates
from monitor.calibration.review import ReviewProgress
from monitor.domain.durations import DAY, HOUR, MINUTE
from tests.calibration.helpers import build_label_verdict_pairs, build_resolution_signals

RESOLVED = build_resolution_signals(True)
UNRESOLVED = build_resolution_signals(False)
#: (human answers, judge answers).
RESOLVED_PAIR = (RESOLVED, RESOLVED)


def test_queue_samples_without_replacement_and_records_probabilities(multi_database_harness):
    harness = multi_database_harness
    judged_sessions = harness.add_sessions([RESOLVED_PAIR] * 4, span_seconds=40 * DAY)
    harness.add_sessions([RESOLVED_PAIR] * 3, state="unsampled")
    labels = harness.review_cases(4)
    assert {label.session_id for label in labels} == {session.id for session in judged_sessions}
    assert [label.draw.probability for label in labels] == pytest.approx([1 / 4, 1 / 3, 1 / 2, 1])
    assert harness.get_next_case() is None


def test_selection_probability_is_proportional_to_sampling_weight(harness):
    harness.add_sessions([RESOLVED_PAIR] * 400, span_seconds=HOUR)
    sampled = harness.add_sessions([RESOLVED_PAIR] * 400, span_seconds=HOUR, probability=0.1)
    sampled_ids = {session.id for session in sampled}
    labels = harness.review_cases(60)
    assert 48 <= sum(label.session_id in sampled_ids for label in labels) < 60
    first_weight = 10 if labels[0].session_id in sampled_ids else 1
    assert labels[0].draw.probability == pytest.approx(first_weight / 4400)


def test_sampling_frame_is_limited_to_the_requested_period(harness):
    harness.add_sessions([RESOLVED_PAIR] * 20)
    harness.now += 3 * DAY
    [recent_session] = harness.add_sessions([RESOLVED_PAIR])
    [label] = harness.review_cases(1, harness.now - DAY)
    assert label.session_id == recent_session.id
    assert harness.get_next_case(since=harness.now - DAY) is None


def test_claim_is_idempotent_until_the_case_is_skipped(multi_database_harness):
    harness = multi_database_harness
    harness.add_sessions(build_label_verdict_pairs(50, 0.6))
    case = harness.get_next_case("a")
    assert harness.get_next_case("a") == case
    assert harness.get_next_case(" a ", since=harness.now) == case
    harness.skip_case(case, labeller="a")
    assert harness.get_next_case("a").session_id != case.session_id
    assert harness.progress == ReviewProgress(skipped=1, waiting=1)


def test_case_with_expired_lease_is_reassigned(harness):
    harness.add_sessions(build_label_verdict_pairs(50, 0.6))
    case = harness.get_next_case("a")
    harness.answer_case(harness.get_next_case("b"))
    harness.now += HOUR
    assert harness.get_next_case("b") == case
    assert harness.get_next_case("a") != case


def test_concurrent_labellers_get_distinct_cases(multi_database_harness):
    multi_database_harness.add_sessions([RESOLVED_PAIR] * 4)
    with ThreadPoolExecutor(4) as executor:
        cases = list(executor.map(multi_database_harness.get_next_case, "abcd"))
    assert len({case.session_id for case in cases}) == 4


def test_drawn_label_is_editable_only_within_the_edit_window(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case()
    harness.answer_case(case, {"tone": "2"})
    harness.now += 6 * MINUTE
    assert harness.answer_case(case, {"tone": "4"}).signals == {"tone": 4}
    harness.now += 6 * MINUTE
    harness.answer_case(case, {"tone": 5})
    actual = [(label.drawn, label.signals) for label in harness.list_labels(1)]
    assert actual == [(True, {"tone": 4}), (False, {"tone": 5})]


def test_manual_label_cannot_create_or_replace_a_drawn_label(harness):
    [session] = harness.add_sessions([RESOLVED_PAIR])
    with pytest.raises(InvalidLabelError, match="did not draw"):
        review.submit_label(harness.app_context, harness.project, session.id, 1, UNRESOLVED)
    harness.review_cases(1)
    harness.now += 1
    harness.label_session(session.id, UNRESOLVED)
    actual = [(label.drawn, label.signals) for label in harness.list_labels(session.id)]
    assert actual == [(True, RESOLVED), (False, UNRESOLVED)]


def test_answers_are_normalized_and_notes_are_redacted(harness):
    [session] = harness.add_sessions([RESOLVED_PAIR])
    answers = {"Resolution": " No Request", "tone": "4.0", "handed off": "YES", "satisfaction": ""}
    label = harness.label_session(session.id, answers, note="Wrote from ann@example.com")
    assert label.signals == {"resolution": "no_request", "tone": 4, "handed_off": True}
    assert label.note.startswith("Wrote from [email:")


def test_invalid_labels_are_rejected_with_their_cause(harness):
    harness.add_sessions([RESOLVED_PAIR])
    for session_id, answers, options, expected_message in (
        (1, {"tone": 6}, {}, "from 1 to 5"),
        (1, {"tone": True}, {}, "from 1 to 5"),
        (1, {"resolution": "fine"}, {}, "one of confirmed"),
        (1, {"unknown_signal": 3}, {}, "not a signal"),
        (1, {"tone": ""}, {}, "at least one"),
        (1, {"tone": 3}, {"revision": 2}, "no revision 2"),
        (1, {"tone": 3}, {"note": "x" * 2001}, "2,000"),
        (1, {"tone": 3}, {"labeller": "a\0"}, "printable"),
        (10**30, {"tone": 3}, {}, "no session"),
    ):
        with pytest.raises(InvalidLabelError, match=expected_message):
            harness.label_session(session_id, answers, **options)
    assert harness.progress == ReviewProgress()


async def test_label_remains_on_its_revision_after_the_session_reopens(pipeline):
    pipeline.openai.answer = lambda request: build_resolution_signals("Still" not in request.text)
    pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    context, project = pipeline.app_context, pipeline.project

    def label_next_case(answers):
        case = review.claim_next_case(context, project, -math.inf)
        review.submit_label(context, project, case.session_id, case.revision, answers)

    def count_correction_labels():
        return compute_corrected_estimates(context, project, -math.inf)["resolution"].label_count

    label_next_case(UNRESOLVED)
    assert count_correction_labels() == 1

    pipeline.add_turn("t", 0, "Still broken.")
    await pipeline.run_once(advance_seconds=HOUR)
    [disagreement] = list_disagreements(context, project)
    assert (disagreement.revision, disagreement.judge_answer) == (1, "assumed")
    assert count_correction_labels() == 0

    label_next_case({"tone": 2})
    conversations = review.iter_labelled_conversations(context, project)
    actual = [(name, len(messages), answers) for name, messages, answers in conversations]
    assert actual == [("t", 2, UNRESOLVED), ("t#2", 4, {"tone": 2})]


def test_submission_after_reassignment_does_not_replace_the_drawn_label(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case("a")
    harness.now += HOUR
    harness.answer_case(harness.get_next_case("b"), {"tone": 2}, labeller="b")
    with pytest.raises(InvalidLabelError, match="labelled already"):
        harness.skip_case(case, labeller="a")
    harness.now += 1
    harness.answer_case(case, {"tone": 4}, labeller="a")
    actual = [(label.labeller, label.drawn, label.signals) for label in harness.list_labels(1)]
    assert actual == [("b", True, {"tone": 2}), ("a", False, {"tone": 4})]


def test_answer_to_skipped_case_after_the_edit_window_is_a_manual_label(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case()
    harness.skip_case(case)
    harness.now += HOUR
    assert not harness.answer_case(case).drawn
    assert harness.progress == ReviewProgress(skipped=1, picked=1)


def test_second_manual_label_is_merged_with_the_first(harness):
    harness.add_sessions([RESOLVED_PAIR])
    harness.label_session(1, {"tone": 2, "satisfaction": 1}, note="Curt")
    harness.label_session(1, {"tone": 3})
    [label] = harness.list_labels(1)
    assert (label.signals, label.note) == ({"tone": 3, "satisfaction": 1}, "Curt")


@pytest.mark.parametrize("span_seconds", [20 * MINUTE, 3 * HOUR, 90 * DAY])
def test_sampling_frame_is_exactly_the_period(harness, span_seconds):
    sessions = harness.add_sessions([RESOLVED_PAIR] * 24, span_seconds=span_seconds)
    # The first and last session of the period share their rollups with sessions outside it.
    since, until = harness.now - 0.8 * span_seconds, harness.now - 0.3 * span_seconds
    now = harness.now
    for harness.now in (since - 0.5, since, until - 0.5, until):
        sessions += harness.add_sessions([RESOLVED_PAIR], span_seconds=0)
    harness.now = now
    expected_ids = {session.id for session in sessions if since <= session.ended_at < until}
    cases = []
    while case := harness.get_next_case(since=since, until=until):
        cases.append(case)
        harness.answer_case(case)
    assert {case.session_id for case in cases} == expected_ids
    assert [case.draw.pool for case in cases] == list(range(len(expected_ids), 0, -1))


def test_expired_case_is_reassigned_only_within_the_requested_period(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case("a")
    harness.now += 3 * DAY
    assert harness.get_next_case("b", since=harness.now - DAY) is None
    assert harness.get_next_case("b") == case


def test_skip_replaces_no_answer_and_ends_no_case_of_another_labeller(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case("a")
    harness.now += HOUR
    assert harness.get_next_case("b") == case
    with pytest.raises(review.SkipRejectedError, match="reassigned"):
        harness.skip_case(case, labeller="a")
    label = harness.answer_case(case, labeller="b")
    with pytest.raises(review.SkipRejectedError, match="labelled already"):
        harness.skip_case(case, labeller="b")
    assert harness.list_labels(1) == [label]


def test_named_labeller_does_not_replace_an_unnamed_label(harness):
    harness.add_sessions([RESOLVED_PAIR])
    case = harness.get_next_case()
    label = harness.answer_case(case)
    assert not harness.answer_case(case, UNRESOLVED, labeller="b").drawn
    assert label in harness.list_labels(1)


def test_browsers_with_one_name_keep_separate_manual_labels(multi_database_harness):
    harness = multi_database_harness
    harness.add_sessions([RESOLVED_PAIR])
    for browser_id, tone in (("x", 1), ("y", 2), ("z", 3), ("y", 4)):
        harness.label_session(1, {"tone": tone}, labeller="QA", browser_id=browser_id)
    tones_by_name = {label.labeller: label.signals["tone"] for label in harness.list_labels(1)}
    assert tones_by_name == {"QA": 1, "QA (2)": 4, "QA (3)": 3}


@pytest.mark.parametrize("seed", range(3))
def test_no_submission_changes_a_label_of_another_browser(harness, seed):
    """Browsers share names, let leases expire, and submit stale pages in a random order."""
    rng = Random(seed)
    harness.add_sessions([RESOLVED_PAIR] * 8)
    cases_by_browser = {"x": [], "y": [], "z": []}
    for _ in range(45):
        browser_id = rng.choice("xyz")
        harness.now += rng.choice((1, 1, 6 * MINUTE, HOUR))
        seen_cases = cases_by_browser[browser_id]
        if case := harness.get_next_case(browser_id=browser_id):
            seen_cases.append(case)
        if not seen_cases:
            continue
        case = rng.choice(seen_cases)
        options = {"labeller": rng.choice(("", "QA")), "browser_id": browser_id}
        labels_before = harness.list_labels(case.session_id)
        if rng.random() < 0.3:
            protected = [
                old for old in labels_before if old.signals or old.browser_id != browser_id
            ]
            with suppress(review.SkipRejectedError):
                protected.append(harness.skip_case(case, **options))
        else:
            protected = [old for old in labels_before if old.browser_id != browser_id]
            answers = {"tone": rng.randint(1, 5)}
            protected.append(harness.answer_case(case, answers, **options))
            assert protected[-1].signals == answers
        labels_after = harness.list_labels(case.session_id)
        assert all(label in labels_after for label in protected)
