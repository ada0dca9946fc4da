"""Importing conversation files into each database."""

import json
from pathlib import Path

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.ingestion.file_import import MAX_ERRORS_PER_FILE, import_conversation_files
from monitor.judges.catalog import JudgeCatalog
from tests.sources.otlp.span_helpers import describe_messages, load_expected_messages, read_capture
from tests.support.pipeline import PROJECT, list_message_texts

CONVERSATION = {"messages": [{"role": "user", "content": "Agent, please."}]}


def import_conversations(pipeline, *conversations):
    """Return the number of new or changed conversations, and the error messages."""
    path = Path("chats.jsonl")
    path.write_text("\n".join(map(json.dumps, conversations)))
    return import_files(pipeline, path)


def import_files(pipeline, *paths):
    signals = JudgeCatalog(pipeline.settings, None).get_signals(PROJECT)
    project = pipeline.app_context.configure_project(PROJECT, signals)
    errors = []
    result = import_conversation_files(
        pipeline.app_context, project, paths, errors.append, lambda _count: None
    )
    return result.changed_count, errors


def test_identical_conversations_all_count_and_keep_their_date_after_a_config_change(pipeline):
    conversations = [CONVERSATION] * 3
    pipeline.update_settings(sample_rate=0)
    assert import_conversations(pipeline, *conversations) == (3, [])
    end_times = [session.ended_at for session in pipeline.list_sessions()]
    pipeline.now += 3 * DAY
    assert import_conversations(pipeline, *conversations) == (0, [])
    pipeline.update_settings(sample_rate=1)
    import_conversations(pipeline, *conversations)
    assert [
        (session.ended_at, session.revision, session.state) for session in pipeline.list_sessions()
    ] == [(ended_at, 1, "due") for ended_at in end_times]


async def test_file_cannot_overwrite_a_langsmith_thread(pipeline):
    pipeline.add_turn("t", HOUR, "Live", "Words")
    await pipeline.run_once()
    changed_count, (error,) = import_conversations(pipeline, CONVERSATION | {"id": "t"})
    assert changed_count == 0
    assert "chats.jsonl:1: 't' is a traced thread" in error
    assert [list_message_texts(record) for record in pipeline.list_records()] == [["Live", "Words"]]


def build_conversation(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"id": 1, "messages": messages, **fields}


def list_transcripts(pipeline):
    return sorted(map(list_message_texts, pipeline.list_records()))


def test_reused_id_keeps_both_conversations_and_each_can_grow(pipeline):
    monday, tuesday = ["Hi", "Hello", "VPN"], ["Hi", "Hello", "Payslip"]
    assert import_conversations(pipeline, build_conversation(*monday)) == (1, [])
    assert import_conversations(pipeline, build_conversation(*tuesday)) == (1, [])
    assert list_transcripts(pipeline) == [tuesday, monday]
    for texts in (monday, tuesday):
        assert import_conversations(pipeline, build_conversation(*texts)) == (0, [])
        assert import_conversations(pipeline, build_conversation(*texts, "Done")) == (1, [])
        assert import_conversations(pipeline, build_conversation(*texts)) == (0, [])
    assert list_transcripts(pipeline) == [[*tuesday, "Done"], [*monday, "Done"]]


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        (build_conversation("Hi", ts="2026-03-02"), build_conversation("Hi", ts="2026-03-03"), 2),
        (build_conversation("I am a@example.com"), build_conversation("I am b@example.com"), 2),
        (build_conversation("Hi"), build_conversation("Hi", ts="2026-03-03"), 1),
        (build_conversation("Hi"), build_conversation("Hi", metadata={"team": "it"}), 1),
    ],
    ids=["other day", "other redacted value", "added timestamp", "added metadata"],
)
def test_identity_is_decided_by_start_time_and_text(pipeline, first, second, expected_count):
    import_conversations(pipeline, first)
    assert import_conversations(pipeline, second) == (1, [])
    assert len({session.thread_id for session in pipeline.list_sessions()}) == expected_count


def test_new_redaction_rule_does_not_make_a_conversation_different(pipeline):
    import_conversations(pipeline, build_conversation("I am EMP-1234"))
    pipeline.update_settings(redact_patterns=[r"EMP-\d+"])
    assert import_conversations(pipeline, build_conversation("I am EMP-1234", "Hi")) == (1, [])
    assert [session.thread_id for session in pipeline.list_sessions()] == ["1"]


def test_errors_are_limited_for_each_file(pipeline):
    _, errors = import_conversations(pipeline, CONVERSATION, *[7] * (MAX_ERRORS_PER_FILE + 5))
    assert errors[MAX_ERRORS_PER_FILE:] == ["chats.jsonl: 5 more errors."]


def test_spans_and_log_records_in_separate_files_produce_one_session(pipeline):
    name = "openai_agents_events-onetrace"
    lines = read_capture(name).splitlines(keepends=True)
    paths = {Path("traces.json"): b"resourceSpans", Path("logs.json"): b"resourceLogs"}
    for path, key in paths.items():
        path.write_bytes(b"".join(line for line in lines if key in line[:20]))
    assert import_files(pipeline, *paths) == (1, [])
    assert import_files(pipeline, *paths) == (0, [])
    (record,) = pipeline.list_records()
    assert record.session.thread_id == f"{name}-thread"
    assert describe_messages(record.messages) == load_expected_messages(name)


async def test_exported_runs_are_stored_unless_their_thread_is_live(pipeline):
    pipeline.add_turn("live", HOUR, "Live", "Words")
    await pipeline.run_once()
    runs = [
        {
            "id": f"run-{thread_id}",
            "trace_id": f"run-{thread_id}",
            "run_type": "chain",
            "start_time": "2026-03-14T15:30:00",
            "end_time": "2026-03-14T15:30:02",
            "inputs": {"question": "Hi"},
            "outputs": {"answer": "Hello"},
            "extra": {"metadata": {"thread_id": thread_id}},
        }
        for thread_id in ("exported", "live", None)
    ]
    changed_count, (unthreaded_error, conflict_error) = import_conversations(pipeline, *runs)
    assert changed_count == 1
    assert "1 trace without a thread id" in unthreaded_error
    assert "'live'" in conflict_error
    assert list_transcripts(pipeline) == [["Hi", "Hello"], ["Live", "Words"]]
