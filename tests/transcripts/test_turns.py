import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.conversation import Message, ToolCall, TraceStep
from monitor.domain.json import MAX_JSON_DEPTH
from monitor.transcripts.assembly import assemble_transcript, collect_tool_names
from monitor.transcripts.payloads import parse_messages
from monitor.transcripts.turns import MAX_PREVIOUS_EXCHANGE_LENGTH, MAX_TURN_LENGTH, parse_turn
from tests.transcripts.helpers import build_trace, format_message_lines, redactor, round_trip_turn

USER_MESSAGE = {"role": "user", "content": "Hi"}
AGENT_MESSAGE = {"role": "assistant", "content": "Hello"}


@pytest.mark.parametrize(
    "inputs",
    [
        "Hi",
        {"user_message": "Hi", "user_id": 7},
        {"question": "Hi", "role": "admin"},
        {"question": "Hi", "role": "customer"},
        {"request": {"message": {"type": "text", "text": "Hi"}}},
        {"messages": [["system", "Be kind"], ["human", "Hi"]]},
        {"messages": [{"role": "USER", "content": "Hi"}], "query": "rewritten for search"},
        {"messages": [], "message": "Hi"},
        {"messages": [{"type": "human", "data": {"content": "Hi"}}]},
        {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
        {"input": "Hi", "resume": "a job application"},
    ],
)
def test_request_is_parsed_in_common_formats(inputs):
    assert format_message_lines(round_trip_turn(build_trace(inputs, "Hello")).messages) == [
        "user: Hi",
        "assistant: Hello",
    ]


@pytest.mark.parametrize(
    "outputs",
    [
        "Hello",
        AGENT_MESSAGE,
        [AGENT_MESSAGE],
        {"messages": [AGENT_MESSAGE]},
        {"input": "Hi", "output": "Hello"},
        {"output": {"answer": "Hello", "sources": ["KB-1"]}},
        {"output": ["Hel", "lo"]},
        {"output": [{"type": "token", "content": "Hel"}, {"token": "lo"}, {"type": "done"}]},
        {"output": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hello"}]},
        {
            "choices": [
                {"message": {"content": None, "refusal": "Hello"}},
                {"message": USER_MESSAGE},
            ]
        },
        {"choices": [{"text": "Hello"}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}]},
        {"agent": {"messages": [AGENT_MESSAGE]}},
    ],
)
def test_reply_is_parsed_in_common_formats(outputs):
    assert parse_messages(outputs) == [Message("assistant", "Hello")]
    assert format_message_lines(round_trip_turn(build_trace("Hi", outputs)).messages) == [
        "user: Hi",
        "assistant: Hello",
    ]


def test_reply_is_detected_outside_the_messages_key():
    turn = round_trip_turn(
        build_trace({"messages": [USER_MESSAGE]}, {"messages": [USER_MESSAGE], "answer": "Hello"})
    )
    assert format_message_lines(turn.messages) == ["user: Hi", "assistant: Hello"]


def test_missing_reply_is_taken_from_last_model_step():
    step = TraceStep("model", "m", 0, outputs={"choices": [{"message": AGENT_MESSAGE}]})
    assert (
        round_trip_turn(build_trace("Hi", {"output": None}, steps=[step])).messages[-1].text
        == "Hello"
    )


UNKNOWN_FORMAT_TRACE = build_trace(
    {"ticket": {"notes": [{"said": "Private"}]}}, {"verdict": {"wording": "Confidential"}}
)


def test_read_error_lists_keys_and_no_values():
    assert round_trip_turn(UNKNOWN_FORMAT_TRACE).read_error == (
        "no messages in the inputs, whose keys are ticket.notes.-1.said; "
        "no messages in the outputs, whose keys are verdict.wording"
    )


@pytest.mark.parametrize("prefix", ["", "inputs."])
def test_paths_apply_only_to_payloads_that_contain_them(prefix):
    paths = f"{prefix}ticket.notes.-1.said", "verdict.wording"
    turn = parse_turn(UNKNOWN_FORMAT_TRACE, redactor, *paths)
    assert (turn.read_error, [message.text for message in turn.messages]) == (
        "",
        ["Private", "Confidential"],
    )
    assert (
        len(
            parse_turn(build_trace({"input": "Hi"}, {"output": "Hello"}), redactor, *paths).messages
        )
        == 2
    )


@pytest.mark.parametrize(
    ("trace", "expected_error"),
    [
        (build_trace({}, {}), "the inputs are empty; the outputs are empty"),
        (build_trace("Hi", {"score": 1}), "no messages in the outputs, whose keys are score"),
        (
            build_trace({"messages": [{"role": "x", "content": "Hi"}]}, "Hello"),
            "no messages in the inp",
        ),
        (build_trace(read_error="too large"), "too large"),
        (build_trace("Hi", {"output": ""}), ""),
        (build_trace("Hi", {"output": None}), ""),
        (build_trace("Hi", {}, error="Timeout"), ""),
        (build_trace("Hi", None, ended_at=None), ""),
        (build_trace({"messages": [{"role": "system", "content": "Greet"}]}, "Hello"), ""),
    ],
)
def test_read_error_is_set_only_for_unparsable_payloads(trace, expected_error):
    read_error = round_trip_turn(trace).read_error
    assert read_error.startswith(expected_error)
    assert bool(read_error) == bool(expected_error)


def test_every_turn_field_is_redacted():
    email = "ann@example.com"
    call = {"id": email, "function": {"name": "mail", "arguments": {"to": email}}}
    history = [
        {**USER_MESSAGE, "content": email, "id": email},
        {**AGENT_MESSAGE, "tool_calls": [call]},
        USER_MESSAGE,
    ]
    step = TraceStep("tool", email, 0, {"to": email}, error=f"No {email}")
    trace_fields = {"metadata": {email: {"to": [email]}}, "tags": [email], "ratings": {email: 1.0}}
    for trace in [
        build_trace(
            {"messages": history}, email, error=f"No {email}", steps=[step], **trace_fields
        ),
        build_trace({email: 1}, {email: 1}),
        build_trace({"input": {"resume": {"to": email}}}, {"__interrupt__": [{"value": [email]}]}),
    ]:
        encoded = msgspec.json.encode(round_trip_turn(trace))
        assert b"[email:" in encoded
        assert b"example.com" not in encoded


def test_metadata_is_flattened_truncated_and_filtered():
    metadata = {
        "ls_model_name": "gpt", "revision_id": "v2", "ls_method": "traceable", "langgraph_step": 3,
        "usage_metadata": {"input_tokens": 1}, "escalated": True, "absent": None,
        "user": {"tier": 2, "phone": 4155552671, "password": 'a "b" c'}, "long": "x " * 5_000,
    }  # fmt: skip
    flattened = round_trip_turn(build_trace("Hi", "Hello", metadata=metadata)).metadata
    assert len(flattened.pop("long")) < 250
    assert flattened.pop("user.password").startswith("[secret:")
    assert flattened == {
        "ls_model_name": "gpt",
        "revision_id": "v2",
        "escalated": "true",
        "user.tier": "2",
        "user.phone": redactor("415-555-2671"),
    }
    assert (
        len(
            round_trip_turn(
                build_trace(metadata={str(index): index for index in range(999)})
            ).metadata
        )
        == 50
    )


def test_tool_error_becomes_note_without_failing_the_turn():
    error = "ValueError('No such order')\n\nTraceback (most recent call last):\n  File ..."
    turn = round_trip_turn(
        build_trace("Hi", "Sorry", steps=[TraceStep("tool", "refund", 0, {"id": 1}, None, error)])
    )
    assert not turn.failed
    assert turn.messages[1:3] == (
        Message("assistant", tool_calls=(ToolCall("refund", '{"id":1}'),)),
        Message("tool", name="refund", note="failed: ValueError('No such order')"),
    )


def test_large_result_is_truncated_and_shorter_in_next_turn_history():
    call = {"role": "assistant", "tool_calls": [{"id": "c", "name": "dump"}]}
    reply = [
        call,
        {"role": "tool", "tool_call_id": "c", "content": "row " * 2_500_000},
        AGENT_MESSAGE,
    ]
    first = round_trip_turn(build_trace({"messages": [USER_MESSAGE]}, reply))
    second = round_trip_turn(build_trace({"messages": [USER_MESSAGE, *reply, USER_MESSAGE]}, "Bye"))
    assert first.messages[2].text.endswith("row  [cut from 10,000,000 characters]")
    assert len(msgspec.json.encode(second)) < MAX_PREVIOUS_EXCHANGE_LENGTH + 1_000
    assert format_message_lines(assemble_transcript([first, second])) == format_message_lines(
        first.messages + second.messages
    )


def test_large_results_share_the_turn_length_budget():
    steps = [TraceStep("tool", "dump", 0, None, "row " * 20_000) for _ in range(40)]
    turn = round_trip_turn(build_trace("Hi", "Hello", steps=steps))
    assert (
        MAX_TURN_LENGTH * 0.99
        < sum(len(message.text) for message in turn.messages)
        < MAX_TURN_LENGTH * 1.01
    )
    assert turn.messages[-1].text == "Hello"


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 200_000])
def test_excessive_nesting_gives_read_error_or_placeholder(depth):
    nested_payload = "Hi"
    for _ in range(depth):
        nested_payload = {"input": nested_payload}
    assert round_trip_turn(
        build_trace(nested_payload, "Hello", metadata=nested_payload)
    ).read_error.startswith("no messages in")
    turn = round_trip_turn(
        build_trace("Hi", "Hello", steps=[TraceStep("tool", "dig", 0, None, nested_payload)])
    )
    assert "nested too deeply" in turn.messages[2].text


FORMAT_KEYWORDS = st.sampled_from(
    """messages role type content text input output choices generations message delta kwargs lc id
    data tool_calls function name args user assistant ai tool system tool_use tool_result resume
    AIMessageChunk function_call function_call_output image_url history updates __interrupt__
    content_block_delta tool_call_chunks additional_kwargs parts ns""".split()  # noqa: SIM905
)
PAYLOADS = st.recursive(
    FORMAT_KEYWORDS
    | st.sampled_from([None, True, 0, 1.5, "", "\0", "\ud800", USER_MESSAGE, AGENT_MESSAGE]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(FORMAT_KEYWORDS, children, max_size=3)
        | st.fixed_dictionaries({"role": FORMAT_KEYWORDS, "content": children})
        | st.builds(
            lambda kind, key, value: {"type": kind, key: value},
            FORMAT_KEYWORDS,
            FORMAT_KEYWORDS,
            children,
        )
    ),
    max_leaves=10,
)


@settings(max_examples=150)
@given(PAYLOADS, PAYLOADS)
def test_any_payload_gives_storable_turn_that_assembles(first_payload, second_payload):
    steps = [
        TraceStep("model", "m", 0, None, first_payload),
        TraceStep("tool", "t", 0, first_payload, second_payload),
    ]
    turns = [
        round_trip_turn(build_trace(first_payload, second_payload)),
        round_trip_turn(
            build_trace(second_payload, first_payload, steps=steps, metadata={"m": first_payload})
        ),
    ]
    assert not any("raised" in turn.read_error for turn in turns)
    assert b"\\u0000" not in msgspec.json.encode(assemble_transcript(turns)).replace(b"\\\\", b"")
    assert "t" in collect_tool_names(turns)
