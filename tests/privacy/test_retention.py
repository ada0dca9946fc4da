import math

import pytest
from msgspec.structs import replace

from monitor.calibration import review
from monitor.domain.durations import DAY, HOUR
from monitor.privacy import retention
from monitor.storage import sessions
from tests.calibration.helpers import (
    CalibrationHarness,
    build_resolution_signals,
)
from tests.privacy.helpers import dump_database
from tests.support.pipeline import list_message_texts

#: The label and the verdict of a resolved session.
RESOLVED_PAIR = (build_resolution_signals(True), build_resolution_signals(True))


async def test_retention_deletes_text_and_preserves_rates_labels_and_reopenable_sessions(pipeline):
    pipeline.update_settings(lookback="10d")
    pipeline.openai.answer = lambda request: {"reasoning": request.text}
    expired_run_id = pipeline.add_turn("old", 5 * DAY, "Expired words")
    pipeline.add_turn("old", 30 * HOUR, "Recent words")
    await pipeline.run_once()
    review.label_session(
        pipeline.app_context, pipeline.project, pipeline.list_sessions()[0].id, 1, {"tone": 2}
    )
    before = pipeline.build_report().summary, pipeline.list_sessions()
    assert retention.apply_retention(pipeline.app_context, pipeline.project) == 0

    pipeline.update_settings(retention="1d")
    assert retention.apply_retention(pipeline.app_context, pipeline.project) == 1
    pipeline.langsmith.add_feedback(expired_run_id, "thumbs", 1)
    await pipeline.run_backfill(10 * DAY)
    await pipeline.run_once(advance_seconds=60)
    assert "Expired" not in dump_database(pipeline.db)
    assert [list_message_texts(record)[:1] for record in pipeline.list_records()] == [
        [],
        ["Recent words"],
    ]
    assert (pipeline.build_report().summary, pipeline.list_sessions()) == before
    assert review.get_review_progress(pipeline.app_context, pipeline.project).picked == 1
    assert (
        review.claim_next_case(pipeline.app_context, pipeline.project, -math.inf).messages[0].text
        == "Recent words"
    )


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_expired_session_with_a_new_turn_is_unreadable(pipeline):
    pipeline.update_settings(lookback="10d", retention="3d")
    pipeline.add_turn("old", 5 * DAY)
    await pipeline.run_once()
    retention.apply_retention(pipeline.app_context, pipeline.project)
    pipeline.add_turn("old", 5 * DAY - 60, "Thanks!")
    await pipeline.run_backfill(10 * DAY)
    await pipeline.run_once(advance_seconds=60)
    assert (pipeline.list_session_states(), pipeline.openai.call_count) == (["unreadable"], 1)


def test_retention_skips_a_queued_session_until_it_is_judged(sqlite_url):
    harness = CalibrationHarness(sqlite_url, retention="7d")
    harness.add_sessions([RESOLVED_PAIR], span_seconds=0)
    first, _ = harness.add_sessions([RESOLVED_PAIR] * 2, span_seconds=0, state="due", priority=1.0)
    harness.now += 9 * DAY
    assert retention.apply_retention(harness.app_context, harness.project) == 1
    with harness.db.begin_write() as tx:
        sessions.update_sessions(
            tx, harness.project, [(first, replace(first, state="judged", priority=None))]
        )
    assert [retention.apply_retention(harness.app_context, harness.project) for _ in range(2)] == [
        1,
        0,
    ]
    harness.db.close()


def test_retention_resumes_in_batches_and_restarts_for_late_sessions(database_url, monkeypatch):
    monkeypatch.setattr(retention, "RETENTION_BATCH_SIZE", 3)
    monkeypatch.setattr(retention, "MAX_RETENTION_BATCHES", 2)
    harness = CalibrationHarness(database_url, retention="7d")
    harness.add_sessions([RESOLVED_PAIR] * 8, span_seconds=0)
    harness.add_sessions([RESOLVED_PAIR], state="due", priority=1.0)
    harness.add_sessions([RESOLVED_PAIR], state="open")
    harness.now += 9 * DAY
    assert [retention.apply_retention(harness.app_context, harness.project) for _ in range(3)] == [
        6,
        2,
        0,
    ]
    harness.now -= 20 * DAY
    harness.add_sessions([RESOLVED_PAIR])
    harness.now += 20 * DAY
    assert retention.apply_retention(harness.app_context, harness.project) == 1
    harness.db.close()
