import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.conversation import TraceStep
from monitor.transcripts.assembly import assemble_transcript, collect_tool_names
from tests.transcripts.helpers import (
    build_trace,
    build_transcript,
    format_message_lines,
    round_trip_turn,
)


def build_user_message(text):
    return {"role": "user", "content": text}


def build_agent_message(text):
    return {"role": "assistant", "content": text}


def build_tool_exchange(tool, call_id="c"):
    return [
        {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, "name": tool}]},
        {"role": "tool", "content": "done", "tool_call_id": call_id},
    ]


def build_chat_trace(history, reply, **fields):
    return build_trace({"messages": history}, reply, **fields)


def format_raw_lines(messages):
    return [
        f"{message['role']}: {message['content']}"
        + "".join(f"<{call['name']}>" for call in message.get("tool_calls", []))
        for message in messages
    ]


TEXT = st.sampled_from(["yes", "no"])
EXCHANGES = st.lists(
    st.tuples(
        st.lists(TEXT, min_size=1, max_size=2),
        st.lists(st.sampled_from(["search", "transfer"]), max_size=2),
        st.lists(TEXT, max_size=2),
    ),
    min_size=1,
    max_size=6,
)


@settings(max_examples=120)
@given(EXCHANGES, st.sampled_from(["inputs", "outputs", "both", "steps"]), st.data())
def test_transcript_is_exact_for_every_history_mode(exchanges, history_mode, data):
    """The texts have few values, so that messages repeat. A turn without a reply crashed."""
    history, traces, expected_turns = [], [], []
    for request_texts, tools, reply_texts in exchanges:
        request = [
            build_user_message(text)
            for text in (
                request_texts[:1] if history_mode in ("outputs", "steps") else request_texts
            )
        ]
        calls = [
            message
            for index, tool in enumerate(tools)
            for message in build_tool_exchange(tool, f"{len(history)}-{index}")
        ]
        reply = (
            [
                *calls,
                *map(
                    build_agent_message, reply_texts[:1] if history_mode == "steps" else reply_texts
                ),
            ]
            if reply_texts
            else []
        )
        history += request
        inputs = list(history) if history_mode in ("inputs", "both") else request
        history += reply
        outputs = {"inputs": reply, "steps": reply[-1:]}.get(history_mode, list(history))
        steps = [
            TraceStep("tool", tool, 0, None, "done") for tool in tools if history_mode == "steps"
        ]
        trace_fields = {"steps": steps} if reply_texts else {"error": "Boom"}
        traces.append(build_chat_trace(inputs, outputs if reply_texts else None, **trace_fields))
        expected_turns.append((request + reply, set(tools if reply_texts else ())))

    turns = [round_trip_turn(trace) for trace in traces]
    assert format_message_lines(assemble_transcript(turns)) == format_raw_lines(history)
    assert [set(turn.tools) for turn in turns] == [tools for _, tools in expected_turns]
    split_index = data.draw(st.integers(0, len(turns) - 1))
    session_turns, previous_turns = turns[split_index:], turns[:split_index][-2:]
    if all(turn.failed for turn in previous_turns):
        previous_turns = turns[
            :split_index
        ]  # Two failed turns do not reveal how many preceded them.
    assert format_message_lines(
        assemble_transcript(session_turns, previous_turns)
    ) == format_raw_lines(
        message for turn_messages, _ in expected_turns[split_index:] for message in turn_messages
    )
    assert collect_tool_names(session_turns, previous_turns) == {
        tool for _, tools in expected_turns[split_index:] for tool in tools
    }


def test_turn_size_is_independent_of_thread_length():
    history, turns = [], []
    for number in range(2_000):
        history += [
            build_user_message(f"Question {number:04}"),
            build_agent_message(f"Answer {number:04}"),
        ]
        turns.append(round_trip_turn(build_chat_trace(history[:-1], history)))
    assert len(msgspec.json.encode(turns[-1])) == len(msgspec.json.encode(turns[1]))
    assert format_message_lines(assemble_transcript(turns)) == format_raw_lines(history)


def test_consecutive_failures_keep_turns_bounded_and_lose_no_message():
    history = [
        build_user_message("Hi"),
        build_agent_message("Hello"),
        *[build_user_message("Anyone?")] * 60,
    ]
    failed_traces = [
        build_chat_trace(history[:end], None, error="Boom") for end in range(3, len(history) + 1)
    ]
    assert len(round_trip_turn(failed_traces[-1]).messages) == 24
    assert format_message_lines(
        build_transcript([build_chat_trace(history[:1], "Hello"), *failed_traces])
    ) == format_raw_lines(history)


def test_retried_request_appears_once():
    history = [build_user_message("Hi"), build_agent_message("Hello"), build_user_message("Help")]
    traces = [
        build_chat_trace(history[:1], "Hello"),
        build_chat_trace(history, None, error="429"),
        build_chat_trace(history, "Yes"),
    ]
    assert format_message_lines(build_transcript(traces)) == format_raw_lines(
        [*history, build_agent_message("Yes")]
    )


def test_greeting_from_history_appears_once():
    history = [
        build_agent_message("Welcome"),
        build_user_message("Hi"),
        build_agent_message("Hello"),
        build_user_message("Bye"),
        build_agent_message("Bye"),
    ]
    assert format_message_lines(
        build_transcript(
            [build_chat_trace(history[:2], "Hello"), build_chat_trace(history[:4], "Bye")]
        )
    ) == format_raw_lines(history)


def test_history_restores_missing_turn_and_missing_reply():
    history = [
        message
        for number in "1234"
        for message in (build_user_message(f"Q{number}"), build_agent_message(f"A{number}"))
    ]
    traces = [
        build_chat_trace(history[:1], "A1"),
        build_chat_trace(history[:5], None, ended_at=None),
        build_chat_trace(history[:7], "A4"),
    ]
    assert format_message_lines(build_transcript(traces)) == format_raw_lines(history)


def test_few_shot_examples_are_excluded():
    examples = [build_user_message("Example"), build_agent_message("Like this")]
    messages = build_transcript(
        [
            build_chat_trace([*examples, build_user_message(f"Q{number}")], f"A{number}")
            for number in "12"
        ]
    )
    assert format_message_lines(messages) == [
        "user: Q1",
        "assistant: A1",
        "user: Q2",
        "assistant: A2",
    ]


def test_reworded_history_is_not_duplicated():
    first = build_chat_trace(
        [build_user_message("Context: KB-1. Question: Q1")], "A1 (automated reply)"
    )
    assert (
        len(
            build_transcript(
                [
                    first,
                    build_chat_trace(
                        [
                            build_user_message("Q1"),
                            build_agent_message("A1"),
                            build_user_message("Q2"),
                        ],
                        "A2",
                    ),
                ]
            )
        )
        == 4
    )


def test_follow_up_without_request_adds_only_its_reply():
    history = [
        build_user_message("Hi"),
        *build_tool_exchange("transfer"),
        build_agent_message("Hello"),
    ]
    first, follow_up = (
        round_trip_turn(build_chat_trace(history[:1], "Hello")),
        round_trip_turn(build_chat_trace(history, "Still there?")),
    )
    assert format_message_lines(assemble_transcript([follow_up], [first])) == [
        "assistant: Still there?"
    ]
    assert collect_tool_names([follow_up], [first]) == set()


def test_handoff_of_previous_session_is_excluded():
    history = [
        build_user_message("A person"),
        *build_tool_exchange("transfer"),
        build_user_message("New problem"),
    ]
    first, second = (
        round_trip_turn(build_chat_trace(history[:1], history[1:3])),
        round_trip_turn(build_chat_trace(history, "Yes?")),
    )
    for previous_turns in ([first], []):
        assert format_message_lines(assemble_transcript([second], previous_turns)) == [
            "user: New problem",
            "assistant: Yes?",
        ]
        assert collect_tool_names([second], previous_turns) == set()


def test_session_starting_mid_thread_has_omission_note():
    messages = build_transcript(
        [
            build_chat_trace(
                [build_user_message("Q1"), build_agent_message("A1"), build_user_message("Q2")],
                "A2",
            )
        ]
    )
    assert format_message_lines(messages) == ["user: Q2", "assistant: A2"]
    assert "not shown" in messages[0].note


def test_unreadable_turn_adds_a_note_but_no_message():
    unreadable, readable = build_trace({"x": 1}, {"y": 2}), build_trace("Hi", "Hello")
    assert [message.note for message in build_transcript([unreadable, readable, unreadable])] == [
        "before this, a turn could not be read",
        "a turn could not be read",
    ]
    assert build_transcript([unreadable, unreadable], previous_traces=[readable]) == []


def test_empty_reply_adds_no_reply_note():
    messages = build_transcript([build_trace("Hi", "Hello"), build_trace("Help", {"output": ""})])
    assert (messages[-1].text, messages[-1].note) == ("Help", "the agent gave no reply")


def test_resume_marks_preceding_turn_without_reply_as_paused():
    messages = [
        {**build_user_message("Refund me"), "id": "1"},
        {**build_agent_message("Done"), "id": "2"},
    ]
    resume = build_trace({"input": {"resume": True}}, messages)
    first, last = build_transcript([build_chat_trace(messages[:1], messages[:1]), resume])
    assert first.note == "the agent paused for an answer; resumed with true"
    assert last.text == "Done"
