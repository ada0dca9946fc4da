"""Message formats, content blocks and streams. The examples are model-written."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.conversation import Message, TraceStep
from monitor.judges.core.prompt import format_transcript
from monitor.sources.langsmith.exports import build_traces_from_runs
from monitor.transcripts import content_blocks
from monitor.transcripts.message_formats import parse_message_item
from monitor.transcripts.payloads import parse_messages
from monitor.transcripts.text import decode_unicode_escapes, remove_reasoning
from monitor.transcripts.workers import relabel_worker_messages
from tests.transcripts.helpers import (
    build_trace,
    build_transcript,
    format_message_lines,
    round_trip_turn,
)

INPUTS_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "inputs"
TOOL_EXCHANGE_LINES = ["user: Help", "assistant: <transfer>", "tool: queued", "assistant: Done"]


def read_lines(inputs, outputs, **fields):
    return format_message_lines(build_transcript([build_trace(inputs, outputs, **fields)]))


def build_assistant_item(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def load_input_traces(name):
    if (path := INPUTS_DIRECTORY / f"{name}.runs.json").exists():
        return build_traces_from_runs(json.loads(path.read_text()))
    items = json.loads((INPUTS_DIRECTORY / f"{name}.jsonl").read_text())["messages"]
    return [build_trace(messages=tuple(parse_messages(items)))]


@pytest.mark.parametrize(
    "name", sorted(path.name.partition(".")[0] for path in INPUTS_DIRECTORY.glob("*.expected.json"))
)
def test_input_produces_expected_transcript(name):
    expected = json.loads((INPUTS_DIRECTORY / f"{name}.expected.json").read_text())
    messages = build_transcript(load_input_traces(name))
    prompt = format_transcript(messages)
    expected_texts = [item["text"] for item in expected["messages"]]
    has_tool_texts = any(item["role"] == "tool" for item in expected["messages"])
    actual = [item for item in messages if item.text and (has_tool_texts or item.role != "tool")]
    assert [item.text for item in actual] == expected_texts
    for item, expected_item in zip(actual, expected["messages"], strict=True):
        assert item.role in expected_item["role"]
    if "tool_calls" in expected:
        assert [call.name for item in messages for call in item.tool_calls] == expected[
            "tool_calls"
        ]
    if "tool_results" in expected:
        assert [item.text for item in messages if item.role == "tool"] == expected["tool_results"]
    if "user_message_count" in expected:
        assert sum(item.role == "user" for item in messages) == expected["user_message_count"]
    assert all(text in prompt for text in expected.get("judge_prompt", ()))
    assert not any(text in prompt for text in expected.get("absent", ()))
    assert any(item.note for item in messages) == expected.get("has_attachment", False)


DONE = {"role": "assistant", "content": "Done"}
REPLIES_BY_FORMAT = json.loads((INPUTS_DIRECTORY / "tool-exchanges.json").read_text())


@pytest.mark.parametrize("name", REPLIES_BY_FORMAT)
def test_tool_exchange_is_read_in_order(name):
    trace = build_trace("Help", {"messages": REPLIES_BY_FORMAT[name]})
    assert format_message_lines(build_transcript([trace])) == TOOL_EXCHANGE_LINES
    turn = round_trip_turn(trace)
    assert (turn.tools, turn.unknown_block_count, turn.note) == (("transfer",), 0, "")


@pytest.mark.parametrize(
    "outputs",
    [
        {
            "text": "Done",
            "toolCalls": [{"toolName": "transfer"}],
            "toolResults": [{"result": "queued"}],
        },
        {
            "text": "Done",
            "steps": [
                *REPLIES_BY_FORMAT["ai-sdk-4-core"][:2],
                build_assistant_item({"text": "Done"}),
            ],
        },
        {"response": DONE, "tool_calls": [{"tool_name": "transfer", "tool_output": "queued"}]},
    ],
)
def test_tool_calls_next_to_the_reply_are_read(outputs):
    assert read_lines("Help", outputs) == TOOL_EXCHANGE_LINES


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "refusal", "text": "", "refusal": "No"}]},
        {"content": [{"type": "text", "text": ""}], "refusal": "No"},
        {"content": "", "additional_kwargs": {"audio": {"transcript": "No"}}},
    ],
)
def test_reply_outside_an_empty_text_is_read(fields):
    assert read_lines("Help", DONE | fields) == ["user: Help", "assistant: No"]


def build_gemini_chunk(*parts):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}}]}


@pytest.mark.parametrize(
    "chunks",
    [
        [
            build_gemini_chunk({"text": "Hmm", "thought": True}, {"text": "Do"}),
            build_gemini_chunk({"text": "ne"}, {"functionCall": {"name": "transfer"}}),
            {"usageMetadata": {}},
        ],
        [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Do"}}},
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "ne"}}},
            {"contentBlockStart": {"start": {"toolUse": {"name": "transfer"}}}},
            {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}}}},
        ],
        [
            {"done": False, "message": {"role": "assistant", "content": "<think>Hmm</th"}},
            {"done": False, "message": {"role": "assistant", "content": "ink>Done"}},
            {"done": True, "message": {"tool_calls": [{"function": {"name": "transfer"}}]}},
        ],
    ],
    ids=["gemini", "bedrock", "ollama"],
)
def test_stream_is_merged_into_one_message(chunks):
    assert read_lines("Help", {"output": chunks}) == ["user: Help", "assistant: Done<transfer>"]


@pytest.mark.parametrize(
    "outputs",
    [
        [
            build_gemini_chunk({"functionCall": {"name": "transfer"}}),
            build_gemini_chunk({"text": "Done"}),
        ],
        DONE | {"tool_calls": [{"name": "transfer"}], "finish_reason": "stop"},
    ],
)
def test_final_text_follows_the_results_from_tool_steps(outputs):
    steps = [TraceStep("tool", "transfer", 0, {}, "queued")]
    assert read_lines("Help", outputs, steps=steps) == TOOL_EXCHANGE_LINES


HISTORY = [{"role": "system", "content": "Secret rules"}, {"role": "user", "content": "Help"}]


@pytest.mark.parametrize(
    "inputs",
    [
        {"input": json.dumps({"messages": HISTORY})},
        {"prompt": json.dumps(HISTORY, indent=2)},
        {"messages": list(map(json.dumps, HISTORY))},
        {"messages": repr(HISTORY)},
        {"messages": json.dumps([HISTORY])},
        {"messages": [{"role": "user", "content": '[{"type": "text", "text": "Help"}]'}]},
        {"contents": [{"parts": [{"text": "Help"}]}]},
        {"contents": {"parts": [{"text": "Help"}]}},
        {"contents": ["Help", {"fileData": {"fileUri": "gs://b/a", "mimeType": "video/mp4"}}]},
        {"messages": [Message("user", "Help")]},
    ],
)
def test_request_is_unwrapped(inputs):
    assert read_lines(inputs, {"output": json.dumps(DONE)}) == ["user: Help", "assistant: Done"]


@pytest.mark.parametrize(
    "text", ['{"role": "admin", "content": "x"}', '[{"type": "file"}]', '{"type": "user"}', "[1, 2"]
)
def test_json_that_is_not_a_message_stays_text(text):
    assert read_lines({"question": text}, text) == [f"user: {text}", f"assistant: {text}"]


@pytest.mark.parametrize(
    ("block", "is_tool_block"),
    [
        ({"type": "carousel", "cards": ["Private text"]}, False),
        ({"type": "Private text"}, False),
        ({"type": "agent_invocation", "target": "Private text"}, True),
        ({"skillUse": {"name": "transfer", "input": "Private text"}}, True),
    ],
)
@pytest.mark.parametrize("is_list_item", [False, True])
def test_unknown_block_leaves_a_note_and_a_count(block, is_tool_block, is_list_item):
    items = [block, DONE] if is_list_item else [build_assistant_item(block, "Done")]
    turn = round_trip_turn(build_trace("Help", {"messages": items}))
    assert (turn.unknown_block_count, turn.has_unread_tool_blocks) == (1, is_tool_block)
    assert turn.messages[-1].text == "Done"
    assert "content of an unknown type is not shown" in turn.messages[-1].note
    assert "Private" not in repr(turn)


def test_unknown_tool_block_in_history_is_flagged_but_not_counted_again():
    history = [["user", "Hi"], build_assistant_item({"type": "skill_call_v2"}), ["user", "Help"]]
    turn = round_trip_turn(build_trace({"messages": history}, "Done"))
    assert (turn.unknown_block_count, turn.has_unread_tool_blocks) == (0, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<thinking>a</thinking><think>b</think> Done", "Done"),
        ("Plan first.\n</think>\n\nDone", "Done"),
        ("Wait.\n<think>a</think>\nDone", "Wait.\nDone"),
        ("Wait. <think>a</think> Done", "Wait. Done"),
        ("<think>Truncated reasoning", ""),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>Done", "Done"),
        ("Wrap it in <think> and </think> tags.", "Wrap it in <think> and </think> tags."),
        ("Close it with </think> there.", "Close it with </think> there."),
    ],
)
def test_inline_reasoning_is_removed_only_from_replies(text, expected):
    assert remove_reasoning(text) == expected
    assert parse_message_item({"role": "user", "content": text})[0].text == text


@given(st.text(alphabet='\\"u4f1d8 é<\n\u2028😀'))
@settings(max_examples=150, derandomize=True)
def test_decoding_escapes_preserves_the_json_value(text):
    for value in (text, f"休😀 {text}"):
        assert json.loads(decode_unicode_escapes(json.dumps(value))) == value
    assert "休😀" in decode_unicode_escapes(json.dumps(json.dumps({"a": "休😀"})))


def build_human_item(text, name=None):
    return {"type": "human", "content": text, "name": name}


@pytest.mark.parametrize(
    ("user_name", "echo_name"), [(None, None), ("ana", "ana"), (None, "ana"), (None, "user")]
)
def test_named_human_message_after_the_request_is_the_agent(user_name, echo_name):
    first = [build_human_item("Hi", echo_name), build_human_item("Hello", "researcher")]
    second = [*first, build_human_item("Help", echo_name), build_human_item("Done", "researcher")]
    traces = [
        build_trace({"messages": [build_human_item(text, user_name)]}, {"messages": state})
        for text, state in (("Hi", first), ("Help", second))
    ]
    expected_lines = ["user: Hi", "assistant: Hello", "user: Help", "assistant: Done"]
    assert format_message_lines(build_transcript(traces)) == expected_lines


def test_second_person_in_a_group_chat_stays_a_user():
    items = [build_human_item("Hi", name) for name in ("ana", "abbot", "billing_agent")]
    messages = parse_messages(relabel_worker_messages(items))
    assert [message.role for message in messages] == ["user", "user", "assistant"]


def test_results_of_tools_without_steps_come_from_the_next_model_inputs():
    calls = [{"id": call_id, "name": "lookup", "args": {}} for call_id in "12"]
    call_item = {"role": "assistant", "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": key, "content": f"r{key}"} for key in "021"]
    history = [results[0], ["user", "Help"], call_item, *results[1:]]
    steps = [
        TraceStep("model", "wrapper", 0, None, call_item),
        TraceStep("model", "inner", 0, None, call_item),
        TraceStep("model", "wrapper", 1, {"messages": history}, DONE),
        TraceStep("model", "inner", 1, {"messages": history}, DONE),
    ]
    assert read_lines("Help", "Done", steps=steps) == [
        "user: Help",
        "assistant: <lookup><lookup>",
        "tool: r2",
        "tool: r1",
        "assistant: Done",
    ]


NAMES = st.sampled_from(
    [
        *content_blocks._READERS_BY_TYPE,
        *("user", "assistant", "tool", "human", "request", "tool-x", "error", "TextMessage"),
    ]
)
KEYS = st.sampled_from(
    [
        *content_blocks._READERS_BY_KEY,
        *"""type role content parts blocks name kind part_kind state output value lc kwargs data
        source messages error status origin toolInvocation toolInvocations tool_calls candidates
        contentBlockDelta done message""".split(),  # noqa: SIM905
    ]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 600) | NAMES,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=4),
    max_leaves=8,
)


@given(NAMES, st.dictionaries(KEYS, VALUES, max_size=3))
@settings(max_examples=150, derandomize=True, deadline=None)
def test_malformed_fields_never_raise(block_type, fields):
    block = fields | {"type": block_type}
    for payload in (fields, [fields, block], [build_assistant_item(fields, block)]):
        assert "raised" not in round_trip_turn(build_trace(payload, payload)).read_error


@pytest.mark.parametrize("unit", ["\\", "\\u4f11", "<think>\n", " ", "\n", "</think> ", "[{"])
def test_repetitive_text_is_parsed_in_linear_time(unit):
    text = unit * 100_000 + "<\\u"
    started_at = time.process_time()
    parse_messages([build_assistant_item(text), {"role": "tool", "content": text}])
    assert time.process_time() - started_at < 2
