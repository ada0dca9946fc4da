"""Transcripts from the spans that real frameworks exported."""

import copy
import random

import pytest

from monitor.sources.otlp.diagnosis import diagnose_spans
from tests.sources.otlp.span_helpers import (
    CAPTURE_NAMES,
    build_all_traces,
    describe_messages,
    load_capture_summaries,
    load_expected_messages,
)
from tests.transcripts.helpers import build_transcript, round_trip_turn

TEXTLESS_CAPTURE = "google_adk_native-a"
READABLE_CAPTURES = [name for name in CAPTURE_NAMES if name != TEXTLESS_CAPTURE]


@pytest.mark.parametrize("name", READABLE_CAPTURES)
def test_capture_gives_its_transcript_thread_and_tokens(name):
    summaries = load_capture_summaries(name)
    traces = build_all_traces(summaries)
    messages, expected = build_transcript(traces), load_expected_messages(name)
    assert describe_messages(messages) == expected
    assert all(not item.note or item.note.startswith("the agent paused") for item in messages)
    assert not any(round_trip_turn(trace).failed for trace in traces)
    assert {trace.thread_id for trace in traces} == {f"{name}-thread"}
    call_count = sum(role == "assistant" for role, _, _ in expected)
    tokens_per_call = 120 if name.endswith("-a") else 100
    assert sum(trace.usage.input_tokens for trace in traces) == call_count * tokens_per_call
    assert diagnose_spans(summaries) == []


@pytest.mark.parametrize("name", READABLE_CAPTURES)
def test_order_duplicates_and_missing_roots_do_not_change_the_transcript(name):
    summaries = load_capture_summaries(name)
    shuffled = random.Random(name).sample(summaries * 2, 2 * len(summaries))
    assert build_all_traces(shuffled) == build_all_traces(summaries)
    without_roots = [item for item in summaries if item.parent_id or item.kind == "event"]
    messages = build_transcript(build_all_traces(without_roots))
    assert describe_messages(messages) == load_expected_messages(name)


def test_capture_without_text_is_unreadable_and_gets_advice():
    summaries = load_capture_summaries(TEXTLESS_CAPTURE)
    turns = list(map(round_trip_turn, build_all_traces(summaries)))
    assert [bool(turn.read_error) and not turn.failed for turn in turns] == [True] * 3
    assert turns[-1].tools == ("transfer_to_human",)
    (problem,) = diagnose_spans(summaries)
    assert problem.message == "3 of 3 traces contain no message text (Google ADK)."
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY" in problem.fix


def test_adk_quotes_of_another_agent_are_not_user_messages():
    summaries = load_capture_summaries("google_adk_genai-stream")
    texts = {message.text for summary in summaries for message in summary.inputs}
    assert not any("QUOTED" in text or "For context" in text for text in texts)
    assert "Both have shipped." in texts


@pytest.mark.parametrize(
    "name",
    ["langchain_langfuse-a", "langchain_openllmetry-a", "openai_agents_openinference-a"],
)
def test_application_metadata_has_the_same_keys_in_each_dialect(name):
    metadata = build_all_traces(load_capture_summaries(name))[0].metadata
    assert {
        "release": "2027.01.05",
        "tier": "gold",
        "user_id": "user-17",
    }.items() <= metadata.items()


@pytest.mark.parametrize(
    ("name", "expected_fix"),
    [
        ("ai_sdk7_genai-stream", "enrichSpan"),
        ("ai_sdk5_legacy-stream", "sessionId"),
        ("langchain_genai-a", "configurable"),
        ("langchain_openinference-a", "using_session"),
        ("openai_agents_genai-a", "group_id"),
        ("openai_agents_openllmetry-a", "set_association_properties"),
        ("openai_sdk_langfuse-a", "propagate_attributes"),
    ],
)
def test_missing_thread_id_gets_the_advice_of_its_framework(name, expected_fix):
    summaries = [copy.replace(item, thread_id=None) for item in load_capture_summaries(name)]
    (problem,) = diagnose_spans(summaries)
    assert problem.kind == "no_thread_id"
    assert expected_fix in problem.fix
