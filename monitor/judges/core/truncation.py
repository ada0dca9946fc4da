"""Truncation of a transcript to a length limit, removing the least important text first."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from copy import replace

from monitor.domain.conversation import Message, ToolCall

#: The placeholder for an omitted message, so that the other messages keep their numbers.
OMITTED_MESSAGE = Message("tool", note="left out")
#: The smallest limit that can contain a request and the end of a conversation.
MIN_TRANSCRIPT_LIMIT = 400

#: The characters that a number, a speaker and punctuation add to each message and tool call.
_FORMAT_OVERHEAD = 16
_TRUNCATION_MARKER = " [cut] "


def estimate_transcript_length(messages: Sequence[Message]) -> int:
    """Estimate the number of characters that `messages` occupy in a prompt."""
    return sum(
        _estimate_message_length(message) for message in messages if message is not OMITTED_MESSAGE
    )


def truncate_transcript(messages: Sequence[Message], limit: int) -> tuple[Sequence[Message], str]:
    """Return messages with an estimated length of at most `limit`, and a note on the truncation.

    The note is "" if `messages` already fit. Tool data is truncated first, then the middle of long
    messages, then the middle of the conversation. Every message keeps its index: an omitted one
    becomes `OMITTED_MESSAGE`.
    """
    limit = max(limit, MIN_TRANSCRIPT_LIMIT)
    if estimate_transcript_length(messages) <= limit:
        return messages, ""
    truncated = _truncate_to_fit(messages, _truncate_tool_data, min(200, limit // 10), limit)
    if estimate_transcript_length(truncated) > limit:
        truncated = _truncate_to_fit(truncated, _truncate_content, min(1000, limit // 6), limit)
    if estimate_transcript_length(truncated) > limit:
        truncated = _omit_middle_messages(truncated, limit)
    return truncated, _describe_truncation(messages, truncated)


def _estimate_message_length(message: Message) -> int:
    length = _FORMAT_OVERHEAD + len(message.text) + len(message.name) + len(message.note)
    for call in message.tool_calls:
        length += _FORMAT_OVERHEAD + len(call.name) + len(call.arguments)
    return length


def _truncate_text(text: str, max_length: int) -> str:
    """Remove the middle of `text`. A status or a conclusion is usually at the start or the end."""
    if len(text) <= max_length:
        return text
    content_length = max(max_length - len(_TRUNCATION_MARKER), 0)
    tail_length = content_length // 3
    head = text[: content_length - tail_length]
    tail = text[len(text) - tail_length :]
    return (head + _TRUNCATION_MARKER + tail)[:max_length]


def _truncate_tool_data(message: Message, max_length: int) -> Message:
    if message.role == "tool" and len(message.text) > max_length:
        message = replace(message, text=_truncate_text(message.text, max_length))
    if message.tool_calls:
        tool_calls = tuple(
            ToolCall(call.name, _truncate_text(call.arguments, max_length), call.id)
            for call in message.tool_calls
        )
        message = replace(message, tool_calls=tool_calls)
    return message


def _truncate_content(message: Message, max_length: int) -> Message:
    if len(message.text) <= max_length and len(message.note) <= max_length:
        return message
    return replace(
        message,
        text=_truncate_text(message.text, max_length),
        note=_truncate_text(message.note, max_length),
    )


def _truncate_to_fit(
    messages: Sequence[Message],
    truncate_message: Callable[[Message, int], Message],
    min_length: int,
    limit: int,
) -> list[Message]:
    """Apply `truncate_message` with the largest length at which `messages` fit in `limit`.

    Only the longest texts are affected. The length is at least `min_length`, even if the result
    then exceeds `limit`.
    """

    def truncate_messages(max_length: int) -> list[Message]:
        return [truncate_message(message, max_length) for message in messages]

    shortest = truncate_messages(min_length)
    if estimate_transcript_length(shortest) > limit:
        return shortest
    fitting_length_count = bisect_right(
        range(min_length, limit),
        limit,
        key=lambda max_length: estimate_transcript_length(truncate_messages(max_length)),
    )
    return truncate_messages(min_length + fitting_length_count - 1)


def _truncate_oversized_message(message: Message, limit: int) -> Message:
    """Fit one message in `limit`, even if it has hundreds of tool calls."""
    if _estimate_message_length(message) <= limit:
        return message
    content_limit = limit - _FORMAT_OVERHEAD
    without_calls = replace(
        message,
        text=_truncate_text(message.text, content_limit // 2),
        name=message.name[: content_limit // 4],
        note=_truncate_text(message.note, content_limit // 4),
        tool_calls=(),
    )

    def restore_tool_calls(call_count: int) -> Message:
        return replace(without_calls, tool_calls=message.tool_calls[:call_count])

    max_call_count = bisect_right(
        range(1, len(message.tool_calls) + 1),
        content_limit,
        key=lambda call_count: _estimate_message_length(restore_tool_calls(call_count)),
    )
    return restore_tool_calls(max_call_count)


def _omit_middle_messages(messages: Sequence[Message], limit: int) -> list[Message]:
    result = [OMITTED_MESSAGE] * len(messages)
    remaining_length = limit

    def include_messages(indexes: Sequence[int], reserved_length: int) -> None:
        """Include the messages at `indexes` in order, while `reserved_length` stays unused."""
        nonlocal remaining_length
        for index in indexes:
            if result[index] is not OMITTED_MESSAGE:
                continue
            message = _truncate_oversized_message(messages[index], limit // 3)
            length = _estimate_message_length(message)
            if remaining_length - length < reserved_length:
                return
            result[index] = message
            remaining_length -= length

    all_indexes = range(len(messages))
    user_indexes = [index for index in all_indexes if messages[index].role == "user"]
    include_messages([*user_indexes[:1], *user_indexes[-1:], all_indexes[-1]], reserved_length=0)
    # The request often follows a greeting, so the first few messages are included. The end decides
    # the outcome, so it gets two thirds of the remaining length.
    start_index = user_indexes[0] if user_indexes else 0
    include_messages(all_indexes[start_index:], reserved_length=remaining_length * 2 // 3)
    include_messages(all_indexes[::-1], reserved_length=0)
    return result


def _describe_truncation(original: Sequence[Message], truncated: Sequence[Message]) -> str:
    """Return the text of `Verdict.shortened`."""
    counts = {"tool results cut": 0, "messages cut": 0, "messages left out": 0}
    for original_message, message in zip(original, truncated, strict=True):
        if message is OMITTED_MESSAGE:
            counts["messages left out"] += 1
        elif message != original_message:
            counts["tool results cut" if message.role == "tool" else "messages cut"] += 1
    details = ", ".join(f"{label}: {count}" for label, count in counts.items() if count)
    truncated_length = estimate_transcript_length(truncated)
    original_length = estimate_transcript_length(original)
    return f"kept {truncated_length:,} of {original_length:,} characters ({details})"
