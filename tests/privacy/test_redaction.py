"""Redaction across turns, and of text that is already stored."""

import pytest

from monitor.calibration import review
from monitor.domain.durations import HOUR
from monitor.evals.drafts import draft_case_from_thread
from monitor.privacy import redaction
from tests.privacy.helpers import dump_database

QUESTION = {"user": "I cannot sign in.", "agent": "What is your date of birth?"}
ANSWER = {"user": "14 March 1987", "agent": "Thank you, that matches."}


@pytest.mark.parametrize("is_answer_first", [False, True])
async def test_answer_is_redacted_whichever_run_arrives_first(pipeline, is_answer_first):
    runs = [(3 * HOUR, QUESTION), (3 * HOUR - 30, ANSWER)]
    for elapsed_seconds, (age_seconds, texts) in zip(
        (0, HOUR), reversed(runs) if is_answer_first else runs, strict=True
    ):
        pipeline.add_turn("thread", age_seconds + elapsed_seconds, **texts)
        await pipeline.run_once(advance_seconds=HOUR)
    assert "March 1987" not in dump_database(pipeline.db)
    [record] = pipeline.list_records()
    assert record.messages[2].text.startswith("[birth_date:")


async def test_value_from_an_earlier_run_is_redacted_where_it_is_repeated(pipeline):
    pipeline.add_turn("thread", 60, "My password is Tulip-Harbor-93", "Let me check.")
    await pipeline.run_once()
    pipeline.add_turn("thread", 0, "I typed Tulip-Harbor-93 twice.", "It is locked.")
    await pipeline.run_once(advance_seconds=HOUR)
    assert "Tulip" not in dump_database(pipeline.db)


async def store_sessions_with_member_numbers(pipeline):
    pipeline.update_settings(segments="plan")
    pipeline.openai.answer = lambda request: {"reasoning": "Member ZQ-4471 was helped."}
    run_ids = [
        pipeline.add_turn(f"t{index}", 2 * HOUR, "I am ZQ-4471.", metadata={"plan": "ZQ-4471"})
        for index in range(3)
    ]
    await pipeline.run_once()
    session = pipeline.list_sessions()[0]
    review.label_session(
        pipeline.app_context, pipeline.project, session.id, 1, {"tone": 1}, note="About ZQ-4471"
    )
    pipeline.update_settings(redact_patterns=r"ZQ-\d{4}")
    return run_ids


async def test_redacting_stored_text_costs_no_verdict_label_or_revision(pipeline):
    await store_sessions_with_member_numbers(pipeline)
    assert "ZQ-4471" in dump_database(pipeline.db)
    result = redaction.redact_stored_text(pipeline.app_context)
    assert result.counts_by_project == {"support": redaction.RedactionCounts(3, 3)}
    assert "ZQ-4471" not in dump_database(pipeline.db)
    result = redaction.redact_stored_text(pipeline.app_context)
    assert result.counts_by_project == {"support": redaction.RedactionCounts(3, 0)}

    # This setting makes the sweep read every run again, which closes each session again.
    pipeline.update_settings(ignore_runs="titles")
    await pipeline.run_once(advance_seconds=HOUR)
    assert [(session.state, session.revision) for session in pipeline.list_sessions()] == [
        ("judged", 1)
    ] * 3
    assert pipeline.openai.call_count == 3
    assert (
        len(list(review.iter_labelled_conversations(pipeline.app_context, pipeline.project))) == 1
    )


async def test_interrupted_redaction_resumes(pipeline, monkeypatch):
    def interrupt(_project_name, _thread_count):
        raise KeyboardInterrupt

    await store_sessions_with_member_numbers(pipeline)
    monkeypatch.setattr(redaction, "REDACTION_BATCH_SIZE", 1)
    with pytest.raises(KeyboardInterrupt):
        redaction.redact_stored_text(pipeline.app_context, on_progress=interrupt)
    result = redaction.redact_stored_text(pipeline.app_context)
    assert result.counts_by_project == {"support": redaction.RedactionCounts(2, 2, True)}
    assert "ZQ-4471" not in dump_database(pipeline.db)


async def test_drafted_case_has_no_thread_id_name_or_address_even_if_they_are_stored(pipeline):
    thread_id = "whatsapp:cust-99120"
    pipeline.update_settings(redact_exempt="name,address")
    pipeline.openai.answer = lambda request: {
        "resolution": "unresolved",
        "reasoning": "Jane Doe got no parcel.",
    }
    text = f"My name is Jane Doe, chat {thread_id}. I live at 12 Example Street. No parcel."
    pipeline.add_turn(thread_id, HOUR, text)
    await pipeline.run_once()
    assert pipeline.list_records()[0].messages[0].text == text
    case = str(draft_case_from_thread(pipeline.app_context, thread_id, None))
    assert "No parcel" in case and "got no parcel" in case
    assert not [value for value in ("99120", "Jane Doe", "Example Street") if value in case]
