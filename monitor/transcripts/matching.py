"""Comparison and merging of the copies of a message that different traces contain."""

from collections import Counter
from collections.abc import Sequence
from copy import replace

from monitor.domain.conversation import Message
from monitor.transcripts.redaction import PLACEHOLDER_PATTERN, is_truncated

#: One copy of a text may be truncated, so such texts are compared by a prefix of this length.
COMPARISON_PREFIX_LENGTH = 150


def is_same_message(first: Message, second: Message) -> bool:
    """Return whether `first` and `second` are copies of one message."""
    if first.role != second.role:
        return False
    if first.role == "tool" and first.id and second.id:
        return first.id == second.id
    if first.text != second.text:
        # If turns arrive out of order, two copies can have different placeholders for one value.
        if first.role != "user" and "[" in first.text:
            texts = {PLACEHOLDER_PATTERN.sub("[]", message.text) for message in (first, second)}
            if len(texts) == 1:
                return True
        has_truncated_text = is_truncated(first.text) or is_truncated(second.text)
        end = COMPARISON_PREFIX_LENGTH if has_truncated_text else None
        return first.text[:end].strip() == second.text[:end].strip()
    if first.text:
        return True
    return [call.name for call in first.tool_calls] == [call.name for call in second.tool_calls]


def has_suffix(messages: Sequence[Message], suffix: Sequence[Message]) -> bool:
    """Return whether `messages` ends with copies of the non-empty `suffix`."""
    tail = messages[-len(suffix) :]
    return len(tail) == len(suffix) and all(map(is_same_message, tail, suffix, strict=True))


def has_text_overlap(first: str, second: str) -> bool:
    """Return whether either text contains the beginning of the other."""
    return first[:COMPARISON_PREFIX_LENGTH] in second or second[:COMPARISON_PREFIX_LENGTH] in first


def merge_messages(existing: list[Message], history: Sequence[Message]) -> list[Message]:
    """Return `existing` with the messages of `history` that it lacks inserted in order."""
    # Two copies of a message can differ in wording, so insert only where `history` has more
    # messages of a kind.
    missing_counts = Counter(map(_get_message_kind, history))
    missing_counts.subtract(map(_get_message_kind, existing))
    merged: list[Message] = []
    next_index = 0
    for message in history:
        kind = _get_message_kind(message)
        match_index = _find_same_message(existing, message, next_index)
        if match_index is not None:
            match = existing[match_index]
            if message.tool_calls and not match.tool_calls:
                match = replace(match, tool_calls=message.tool_calls)
            merged += [*existing[next_index:match_index], match]
            next_index = match_index + 1
        elif missing_counts[kind] > 0 and not _is_part_of_reply(message, existing):
            missing_counts[kind] -= 1
            merged.append(message)
        elif next_index < len(existing) and _get_message_kind(existing[next_index]) == kind:
            merged.append(existing[next_index])
            next_index += 1
    return merged + existing[next_index:]


def _find_same_message(messages: list[Message], message: Message, start: int) -> int | None:
    for index in range(start, len(messages)):
        if is_same_message(messages[index], message):
            return index
    return None


def _is_part_of_reply(message: Message, existing: list[Message]) -> bool:
    """Return whether `message` is inside a reply, as when an agent concatenates its replies."""
    if message.role != "assistant" or message.tool_calls:
        return False
    prefix = message.text[:COMPARISON_PREFIX_LENGTH]
    return any(other.role == "assistant" and prefix in other.text for other in existing)


def _get_message_kind(message: Message) -> tuple[str, bool]:
    return message.role, bool(message.tool_calls)
