"""Turns from span structures and dialects that the captures lack."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.conversation import AgentUsage
from monitor.sources.otlp.diagnosis import diagnose_spans
from monitor.sources.otlp.spans import SpanEvent
from monitor.sources.otlp.traces import TRUNCATED_ERROR, build_traces
from tests.sources.otlp.span_helpers import (
    build_chat_attributes,
    build_span,
    describe_messages,
    summarize_spans,
)
from tests.transcripts.helpers import build_transcript, round_trip_turn

AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOOLS = {"gen_ai.tool.definitions": [{"name": "search"}]}
EXCHANGE = [("user", "My VPN is down", []), ("assistant", "Restart it.", [])]


def build_turns(*spans, **setting_values):
    return build_traces(summarize_spans(spans, **setting_values))


def read_transcript(*spans, **setting_values):
    return describe_messages(build_transcript(build_turns(*spans, **setting_values)))


def build_chat_span(span_id="chat", start=1, parent_id="root", **attributes):
    attributes = build_chat_attributes(["My VPN is down"], "Restart it.", **attributes)
    return build_span(span_id, parent_id, start, start + 1, attributes)


def build_root(inputs, outputs):
    attributes = {"input.value": json.dumps(inputs), "output.value": json.dumps(outputs)}
    return build_span(
        "root", "", 0, 9, {"openinference.span.kind": "CHAIN", "session.id": "t1", **attributes}
    )


def build_tool_attributes(name, result):
    return {"gen_ai.tool.name": name, "gen_ai.tool.call.result": result}


def test_classifier_and_title_calls_are_not_messages_but_count_as_usage():
    spans = [
        build_span("a", "root", 0, 1, build_chat_attributes(["My VPN is down"], '{"topic": 1}')),
        build_chat_span(start=2, **TOOLS),
        build_span("b", "root", 4, 5, build_chat_attributes(["Title: My VPN is down"], "VPN")),
    ]
    assert read_transcript(*spans) == EXCHANGE
    assert build_turns(*spans)[0].usage == AgentUsage(300, 30)


@pytest.mark.parametrize("inner_parent_id", ["tool", "not received"])
def test_sub_agent_inside_a_tool_adds_only_its_tool_names(inner_parent_id):
    call = {"type": "tool_call", "id": "1", "name": "ask_expert", "arguments": {}}
    spans = [
        build_span("root", "", 0, 9, AGENT | {"session.id": "outer"}),
        build_span("first", "root", 1, 2, build_chat_attributes(["My VPN is down"], call)),
        build_span("tool", "root", 2, 7, build_tool_attributes("ask_expert", "Escalated")),
        build_span("inner", inner_parent_id, 3, 6, AGENT | {"session.id": "inner"}),
        build_span("a", "inner", 3, 4, build_chat_attributes(["A", "B", "Diagnose"], "Draft")),
        build_span("b", "inner", 4, 5, build_tool_attributes("transfer_to_human", "Done")),
        build_chat_span(start=8),
    ]
    (trace,) = build_turns(*spans)
    assert read_transcript(*spans) == [
        EXCHANGE[0],
        ("assistant", "", ["ask_expert"]),
        ("tool", "Escalated", []),
        EXCHANGE[1],
    ]
    assert round_trip_turn(trace).tools == ("ask_expert", "transfer_to_human")
    assert trace.thread_id == "outer"


def test_root_text_replaces_the_prompt_template_and_the_draft():
    root = build_root({"args": ["thread-1", "My VPN is down"]}, "Restart it.")
    attributes = build_chat_attributes(["Context: FAQ. Question: My VPN is down"], "Rude draft")
    assert read_transcript(root, build_span("chat", "root", 1, 2, attributes)) == EXCHANGE


@pytest.mark.parametrize("outputs", ["<generator object run at 0x7f>", {"ticket": 7}, None])
def test_root_payloads_without_text_leave_the_model_messages(outputs):
    assert read_transcript(build_root({"args": ["t-1"]}, outputs), build_chat_span()) == EXCHANGE


def test_paths_select_the_text_of_an_unknown_payload():
    root = build_root({"ticket": {"said": "My VPN is down"}}, {"ticket": {"fix": "Restart it."}})
    assert "ticket.said" in round_trip_turn(build_turns(root)[0]).read_error
    assert read_transcript(root, input_path="ticket.said", output_path="ticket.fix") == EXCHANGE


def test_retry_prompt_inside_one_invocation_is_not_a_user_message():
    retry = build_chat_attributes(["My VPN is down", "Bad", "Validation failed"], "Restart it.")
    spans = [
        build_span("root", "", 0, 9, AGENT),
        build_span("first", "root", 1, 2, build_chat_attributes(["My VPN is down"], "Bad")),
        build_span("retry", "root", 3, 4, retry),
    ]
    assert read_transcript(*spans) == EXCHANGE


def test_one_trace_with_several_turns_is_split():
    second = build_chat_attributes(["My VPN is down", "Restart it.", "Thanks"], "Bye")
    spans = [
        build_span("root", "", 0, 99, {"session.id": "t1"}),
        build_chat_span(**TOOLS),
        build_span("title", "root", 3, 4, build_chat_attributes(["Write a title"], "VPN")),
        build_span("second", "root", 50, 51, second),
    ]
    assert [(trace.id, trace.thread_id) for trace in build_turns(*spans)] == [
        ("trace", "t1"),
        ("trace-2", "t1"),
    ]
    assert read_transcript(*spans) == [*EXCHANGE, ("user", "Thanks", []), ("assistant", "Bye", [])]


@pytest.mark.parametrize(
    ("error_type", "expected_failed"),
    [("openai.RateLimitError", True), ("asyncio.CancelledError", False), ("GraphInterrupt", False)],
)
def test_only_a_real_error_fails_the_turn(error_type, expected_failed):
    event = SpanEvent("exception", 0, {"exception.type": error_type, "exception.message": "x"})
    chat = build_chat_span(**{"gen_ai.output.messages": None})
    root = build_span("root", "", 0, 9, AGENT, is_error=True, events=[event])
    turn = round_trip_turn(build_turns(root, chat)[0])
    assert (turn.failed, turn.read_error) == (expected_failed, "")


def test_recovered_model_error_is_no_failure_and_an_error_payload_is_one():
    failed_call = build_chat_span("failed", **{"gen_ai.output.messages": None, "error.type": "500"})
    assert not round_trip_turn(build_turns(failed_call, build_chat_span(start=3))[0]).failed
    root = build_root("My VPN is down", {"error": "timeout", "message": "Upstream is down"})
    turn = round_trip_turn(build_turns(root, build_chat_span())[0])
    assert (turn.failed, describe_messages(turn.messages)) == (True, EXCHANGE[:1])


def build_flat_attributes(prompt_prefix, completion_prefix, message_count):
    attributes = {"gen_ai.request.model": "m"}
    for index in sorted(range(message_count), key=str):
        is_last = index == message_count - 1
        attributes[prompt_prefix.format(index) + "role"] = "assistant" if index % 2 else "user"
        attributes[prompt_prefix.format(index) + "content"] = "My VPN is down" if is_last else "x"
    return attributes | {completion_prefix + "content": "Restart it."}


@pytest.mark.parametrize(
    "prefixes",
    [
        ("gen_ai.prompt.{}.", "gen_ai.completion.0."),
        ("llm.input_messages.{}.message.", "llm.output_messages.0.message."),
    ],
)
def test_flat_keys_are_sorted_by_number(prefixes):
    span = build_span("chat", "", 0, 1, build_flat_attributes(*prefixes, 13))
    assert read_transcript(span) == EXCHANGE


def test_messages_cut_by_a_limit_are_unreadable_and_get_advice():
    attributes = build_flat_attributes("gen_ai.prompt.{}.", "gen_ai.completion.0.", 9)
    dropped = build_span("a", "", 0, 1, dict([*attributes.items()][:7]), dropped_attribute_count=13)
    cut = build_chat_span(**{"gen_ai.input.messages": '[{"role": "user", "parts": [{"content": "M'})
    for span, variable in ((dropped, "ATTRIBUTE_COUNT_LIMIT"), (cut, "VALUE_LENGTH_LIMIT")):
        assert build_turns(span)[0].read_error == TRUNCATED_ERROR
        (problem,) = diagnose_spans(summarize_spans([span], thread_key="gen_ai.request.model"))[-1:]
        assert variable in problem.fix


def test_span_events_with_one_message_each_are_read():
    events = [
        SpanEvent("gen_ai.system.message", 0, {"content": "Be brief"}),
        SpanEvent("gen_ai.user.message", 0, {"content": '[{"text": "My VPN is down"}]'}),
        SpanEvent("gen_ai.choice", 0, {}, {"index": 0, "message": {"content": "Restart it."}}),
        SpanEvent("gen_ai.choice", 0, {}, {"index": 1, "message": {"content": "Reboot."}}),
    ]
    span = build_span("chat", "", 0, 1, {"gen_ai.operation.name": "chat"}, events=events)
    assert read_transcript(span) == EXCHANGE


def test_only_the_first_alternative_reply_is_read():
    choices = [
        {"role": "assistant", "parts": [{"type": "text", "content": text}], "finish_reason": "stop"}
        for text in ("Restart it.", "Reboot.")
    ]
    assert read_transcript(build_chat_span(**{"gen_ai.output.messages": choices})) == EXCHANGE


def test_nested_model_spans_and_agent_totals_count_once():
    totals = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    spans = [
        build_span("root", "", 0, 9, AGENT | totals),
        build_chat_span("outer"),
        build_chat_span("inner", parent_id="outer", **{"operation.cost": 0.25}),
    ]
    assert build_turns(*spans)[0].usage == AgentUsage(100, 10, 0.25)
    assert build_turns(spans[0])[0].usage == AgentUsage(100, 10)
    assert read_transcript(*spans) == EXCHANGE


@pytest.mark.parametrize(
    ("attributes", "thread_key", "expected"),
    [
        ({"langsmith.trace.session_id": "project"}, "", None),
        ({"session.id": "undefined", "metadata": '{"thread_id": 7}'}, "", "7"),
        ({"session.id": "browser", "app.ticket": "T-1"}, "app.ticket", "T-1"),
        ({"session.id": "ann@example.com"}, "", "ann@example.com"),
    ],
)
def test_thread_id_on_a_child_span(attributes, thread_key, expected):
    spans = [build_span("root", "", 0, 9, AGENT), build_chat_span(**attributes)]
    assert build_turns(*spans, thread_key=thread_key)[0].thread_id == expected


def test_traces_without_an_agent_or_a_model_are_no_turns():
    for operation in ("embeddings", "create_agent", "execute_tool"):
        assert build_turns(build_span("a", "", 0, 1, {"gen_ai.operation.name": operation})) == []


def test_summaries_contain_no_sensitive_value():
    address = "ann@example.com"
    history = ["Hi", "What is your password?", "hunter2x9", "Thanks", f"I am {address}"]
    spans = [
        build_root({"form": {address: address, "password": "hunter2x9"}}, {"error": address}),
        build_span("chat", "root", 1, 2, build_chat_attributes(history, address, note=address)),
        build_span(
            "tool",
            "root",
            2,
            3,
            build_tool_attributes("send", address) | {"gen_ai.tool.call.arguments": [address]},
            name=address,
            is_error=True,
            status_message=address,
        ),
    ]
    staged = msgspec.json.encode(summarize_spans(spans)).decode()
    assert address not in staged
    assert "hunter2x9" not in staged


ATTRIBUTE_KEYS = [
    "gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.name",
    "gen_ai.usage.input_tokens", "gen_ai.prompt.0.role", "gen_ai.conversation.id", "input.value",
    "output.value", "metadata", "tag.tags", "ai.operationId", "langfuse.observation.usage_details",
]  # fmt: skip
VALUES = st.recursive(
    st.none() | st.floats() | st.sampled_from(["chat", "invoke_agent", "user", '[{"', "{}", 2**63]),
    lambda values: (
        st.lists(values, max_size=2)
        | st.dictionaries(st.sampled_from(["role", "parts", "error", "resume"]), values, max_size=2)
    ),
    max_leaves=4,
)
SPANS = st.builds(
    build_span,
    st.sampled_from("abc"),
    st.sampled_from(["", *"abcd"]),
    st.integers(0, 3),
    st.integers(0, 3),
    st.dictionaries(st.sampled_from(ATTRIBUTE_KEYS), VALUES, max_size=4),
)


@settings(max_examples=60)
@given(st.lists(SPANS, min_size=1, max_size=3))
def test_malformed_attributes_and_parent_cycles_raise_no_error(spans):
    for trace in build_turns(*spans):
        assert trace.started_at <= trace.ended_at
        assert "raised" not in round_trip_turn(trace).read_error
