"""Comparison of a conversation in a file with the stored one that has its id."""

from collections.abc import Iterable, Sequence
from typing import Literal

from monitor.domain.conversation import Message, Turn
from monitor.sources.files import Conversation
from monitor.storage.turns import TurnHeader
from monitor.transcripts.matching import COMPARISON_PREFIX_LENGTH
from monitor.transcripts.redaction import PLACEHOLDER_PATTERN, is_truncated

#: "current" has all the stored messages, and may have more. "older" has only the first of them.
type Relation = Literal["current", "older", "different"]

#: Exports of one conversation may round its start time differently.
_START_TOLERANCE_SECONDS = 1.0


def compare_with_stored(
    conversation: Conversation,
    parsed_turns: Sequence[Turn],
    stored_turns: Sequence[tuple[TurnHeader, Turn]],
) -> Relation:
    """Compare `conversation`, whose redacted form is `parsed_turns`, by start time and by text."""
    stored_messages = _list_dialogue_messages(turn for _, turn in stored_turns)
    if not stored_messages:
        return "different"  # Retention has deleted the text.
    first_header = stored_turns[0][0]
    messages = _list_dialogue_messages(parsed_turns)
    last_started_at = conversation.traces[-1].started_at
    if first_header.started_at == last_started_at and messages == stored_messages[::-1]:
        return "current"  # It was stored newest first, by a release that did not sort messages.
    start_difference = abs(first_header.started_at - conversation.traces[0].started_at)
    if (
        conversation.has_timestamps
        and start_difference > _START_TOLERANCE_SECONDS
        and not first_header.fingerprint.endswith(conversation.untimed_fingerprint)
    ):
        return "different"
    if not (messages and all(map(_is_same_text, messages, stored_messages, strict=False))):
        return "different"
    return "older" if len(messages) < len(stored_messages) else "current"


def _list_dialogue_messages(turns: Iterable[Turn]) -> list[Message]:
    """Return the messages with text, except tool results, which one export may omit."""
    return [
        message
        for turn in turns
        for message in turn.messages
        if message.text and message.role != "tool"
    ]


def _is_same_text(message: Message, stored: Message) -> bool:
    """Compare two redacted messages. Other redaction rules may have applied to `stored`."""
    if message.role != stored.role:
        return False
    text, stored_text = message.text.strip(), stored.text.strip()
    if is_truncated(text) or is_truncated(stored_text):
        return text[:COMPARISON_PREFIX_LENGTH] == stored_text[:COMPARISON_PREFIX_LENGTH]
    if text == stored_text:
        return True
    parts, stored_parts = _split_at_placeholders(text), _split_at_placeholders(stored_text)
    if len(parts) == len(stored_parts):
        return False
    return _matches_parts(text, stored_parts) or _matches_parts(stored_text, parts)


def _split_at_placeholders(text: str) -> list[str]:
    return PLACEHOLDER_PATTERN.sub("\0", text).split("\0")


def _matches_parts(text: str, parts: Sequence[str]) -> bool:
    """Return whether `text` consists of `parts`, with anything between them."""
    if len(parts) < 2 or not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return False
    position = 0
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True
