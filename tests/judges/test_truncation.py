from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.conversation import Message, ToolCall
from monitor.judges.core.prompt import format_transcript
from monitor.judges.core.truncation import (
    MIN_TRANSCRIPT_LIMIT,
    OMITTED_MESSAGE,
    estimate_transcript_length,
    truncate_transcript,
)

texts = st.sampled_from([0, 5, 80, 700, 9000]).map(lambda length: "x" * length)
tool_calls = st.builds(
    lambda call, count: (call,) * count, st.builds(ToolCall, texts, texts), st.integers(0, 30)
)
roles = st.sampled_from(["user", "assistant", "tool"])
conversations = st.lists(
    st.builds(Message, roles, texts, tool_calls, texts, note=texts), min_size=1
)


@given(conversations, st.integers(MIN_TRANSCRIPT_LIMIT, 20_000))
def test_truncation_fits_limit_and_preserves_indexes_request_and_last_message(messages, limit):
    truncated, note = truncate_transcript(messages, limit)
    assert estimate_transcript_length(truncated) <= limit
    assert bool(note) == (truncated != messages) == (estimate_transcript_length(messages) > limit)
    assert all(
        message is OMITTED_MESSAGE or message.role == original.role
        for original, message in zip(messages, truncated, strict=True)
    )
    user_indexes = [index for index, message in enumerate(messages) if message.role == "user"]
    assert all(
        truncated[index] is not OMITTED_MESSAGE
        for index in [*user_indexes[:1], *user_indexes[-1:], -1]
    )


def test_largest_tool_result_is_truncated_first_and_keeps_both_ends():
    messages = [
        Message("user", "u" * 3000),
        Message("tool", "small " * 80),
        Message("tool", "START" + "x" * 100_000 + "END"),
        Message("assistant", "Done."),
    ]
    truncated, note = truncate_transcript(messages, 5000)
    assert [truncated[0], truncated[1], truncated[3]] == [messages[0], messages[1], messages[3]]
    assert truncated[2].text.startswith("START") and truncated[2].text.endswith("END")
    assert "[cut]" in truncated[2].text
    assert note == "kept 5,000 of 103,557 characters (tool results cut: 1)"


def test_long_conversation_omits_middle_messages():
    messages = [
        Message("user" if number % 2 else "assistant", f"message {number}")
        for number in range(1, 5001)
    ]
    truncated, note = truncate_transcript(messages, 2000)
    lines = format_transcript(truncated).splitlines()
    assert (lines[0], lines[-1]) == ('[1] user "message 1"', '[5000] agent "message 5000"')
    [omission_index] = [index for index, line in enumerate(lines) if "left out" in line]
    assert 10 < omission_index < len(lines) / 2
    assert f"messages left out: {5001 - len(lines)}" in note
