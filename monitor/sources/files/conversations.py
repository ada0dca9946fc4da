"""Conversion of one record with a list of messages to a trace for each turn."""

import hashlib
from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from monitor.domain.conversation import Message, Trace, parse_thread_id
from monitor.domain.json import decode_json
from monitor.sources.files.fields import FieldMap
from monitor.sources.files.timestamps import parse_timestamp, sort_oldest_first
from monitor.transcripts import payloads
from monitor.transcripts.message_formats import (
    has_content,
    has_known_role,
    parse_message_item,
    to_text,
    unwrap_message,
)
from monitor.transcripts.workers import relabel_worker_messages

#: In a list of messages, a timestamp that goes back by no more than this is from another clock.
MAX_CLOCK_SKEW_SECONDS = 60.0

_CONTENT_KEYS = frozenset({"content", "text", "kwargs", "data", "parts", "blocks"})
_MAX_QUOTED_LENGTH = 40


class Conversation(Struct, kw_only=True):
    """One record of a conversation file."""

    id: str
    traces: list[Trace]
    #: False if no message has a timestamp. Every trace then has the time of reading.
    has_timestamps: bool
    labels: dict[str, Any]
    #: All messages, not redacted.
    messages: list[Message]
    #: The path and position, for error messages.
    location: str = ""

    @property
    def untimed_fingerprint(self) -> str:
        """The fingerprint that the first trace would have if the file had no timestamps."""
        group = _group_into_turns(self.messages, [None] * len(self.messages))[0]
        return hash_content([group.messages, None, self.traces[0].metadata])


class _MessageGroup(Struct):
    """The messages of one turn."""

    timestamp: float | None
    messages: list[Message]


class ConversationParser:
    """Parses the conversations of one file. One without timestamps is dated `now`."""

    def __init__(self, field_map: FieldMap, now: float) -> None:
        self._field_map = field_map
        self._now = now
        #: Counts the earlier conversations that have no id.
        self._content_hash_counts = Counter[str]()

    def parse_record(self, record: Any) -> Conversation:
        """Parse a decoded record. Raises `ValueError` if it is invalid."""
        if not isinstance(record, dict):
            raise ValueError('expected an object such as {"id": "t1", "messages": [...]}')
        fields = self._field_map.read_conversation(record)
        items = decode_json_cell(fields.get("messages"))
        if not isinstance(items, list):
            raise ValueError('"messages" must be a list of {"role": ..., "content": ...}')
        return self.build_conversation(fields, items)

    def build_conversation(
        self, fields: dict[str, Any], items: list[Any], line_numbers: list[int] | None = None
    ) -> Conversation:
        """Build a conversation from its canonical `fields` and its raw message `items`.

        Raises `ValueError`, which names a message by its entry in `line_numbers` or its index.
        """
        metadata = _get_object_field(fields, "metadata")
        labels = _get_object_field(fields, "labels")
        messages, timestamps = self._parse_messages(items, line_numbers)
        if not messages:
            raise ValueError("there are no messages from a user or an assistant")
        if not any(timestamps):
            timestamps[0] = _parse_timestamp_field(fields, "the conversation")

        raw_id = fields.get("id")
        if isinstance(raw_id, dict | list | bool):
            raise ValueError('"id" must be a string or a number')
        thread_id = parse_thread_id(to_text(raw_id).strip())
        if not thread_id:
            # Identical conversations, such as "agent please", are common, and each must be counted.
            content_hash = hash_content([messages, timestamps, metadata])
            self._content_hash_counts[content_hash] += 1
            occurrence = self._content_hash_counts[content_hash]
            thread_id = content_hash if occurrence == 1 else f"{content_hash}-{occurrence}"

        groups = _group_into_turns(messages, timestamps)
        traces = [
            Trace(
                id=f"{index:06}",
                thread_id=thread_id,
                started_at=self._now if group.timestamp is None else group.timestamp,
                ended_at=self._now if group.timestamp is None else group.timestamp,
                metadata=metadata,
                messages=tuple(group.messages),
                fingerprint=hash_content([group.messages, group.timestamp, metadata]),
            )
            for index, group in enumerate(groups)
        ]
        return Conversation(
            id=thread_id,
            traces=traces,
            has_timestamps=groups[0].timestamp is not None,
            labels=labels,
            messages=messages,
        )

    def _parse_messages(
        self, items: list[Any], line_numbers: list[int] | None
    ) -> tuple[list[Message], list[float | None]]:
        """Return the messages in `items`, oldest first, and a parallel list of their timestamps."""
        items = [
            self._field_map.read_message(item) if isinstance(item, dict) else item for item in items
        ]
        parsed_items: list[tuple[list[Message], float | None]] = []
        for index, item in enumerate(relabel_worker_messages(items)):
            name = f"row {line_numbers[index]}" if line_numbers else f"message {index + 1}"
            item_messages = _parse_message(item, name)
            timestamp = _parse_timestamp_field(items[index], name)
            if item_messages:
                parsed_items.append((item_messages, timestamp))
        order = sort_oldest_first(
            [timestamp for _, timestamp in parsed_items],
            [item_messages[-1].role == "user" for item_messages, _ in parsed_items],
            0 if line_numbers else MAX_CLOCK_SKEW_SECONDS,
        )
        messages: list[Message] = []
        timestamps: list[float | None] = []
        for item_messages, timestamp in map(parsed_items.__getitem__, order):
            messages += item_messages
            timestamps += [timestamp] * len(item_messages)
        return payloads.assign_tool_result_names(messages), timestamps


def decode_json_cell(value: Any) -> Any:
    """Decode `value` if it is a JSON object or array in a string, and otherwise return it."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return decode_json(value.encode())
        except ValueError:
            return value
    return value


def _parse_message(item: Any, name: str) -> list[Message]:
    messages = parse_message_item(item)
    fields = item if isinstance(item, dict) else {}
    if not messages and not has_known_role(item):
        problem = f'{name} needs a "role" of user, assistant, tool or system'
        if role := to_text(unwrap_message(fields).get("role"))[:_MAX_QUOTED_LENGTH]:
            problem += f", not {role!r}; map it with --role, as in --role '{role}=assistant'"
        raise ValueError(problem)
    if fields and not (fields.keys() & _CONTENT_KEYS or all(map(has_content, messages))):
        raise ValueError(f'{name} has no "content"; name its field with --column content=NAME')
    return messages


def _parse_timestamp_field(fields: Any, name: str) -> float | None:
    value = fields.get("timestamp") if isinstance(fields, dict) else None
    if value in (None, ""):
        return None
    try:
        return parse_timestamp(value)
    except ValueError as error:
        raise ValueError(
            f"the timestamp of {name}, {to_text(value)[:_MAX_QUOTED_LENGTH]!r}, {error}; "
            "write it like 2026-03-04T15:30:00Z"
        ) from None


def _group_into_turns(
    messages: list[Message], timestamps: list[float | None]
) -> list[_MessageGroup]:
    """Split `messages` at each user message, and wherever the timestamp increases.

    An increase may be a gap between sessions. A missing or earlier timestamp is replaced by the
    previous one, and by the conversation's first if there is no previous one.
    """
    groups: list[_MessageGroup] = []
    current_time = next((timestamp for timestamp in timestamps if timestamp is not None), None)
    filled_timestamps = _fill_user_timestamps(messages, timestamps)
    for message, timestamp in zip(messages, filled_timestamps, strict=True):
        is_later = timestamp is not None and current_time is not None and timestamp > current_time
        if is_later:
            current_time = timestamp
        if not groups or is_later or message.role == "user":
            groups.append(_MessageGroup(current_time, []))
        groups[-1].messages.append(message)
    return groups


def _fill_user_timestamps(
    messages: list[Message], timestamps: list[float | None]
) -> list[float | None]:
    """Give a user message without a timestamp that of its reply, to keep both in one session."""
    filled_timestamps = list(timestamps)
    reply_timestamp = None
    for index in reversed(range(len(messages))):
        if messages[index].role == "user":
            filled_timestamps[index] = timestamps[index] or reply_timestamp
            reply_timestamp = None
        else:
            reply_timestamp = timestamps[index] or reply_timestamp
    return filled_timestamps


def _get_object_field(fields: dict[str, Any], key: str) -> dict[str, Any]:
    value = decode_json_cell(fields.get(key)) or {}
    if not isinstance(value, dict):
        raise ValueError(f'"{key}" must be an object')
    return value


def hash_content(value: object) -> str:
    """Return 16 hexadecimal digits for `value`. They are stored, so they must not change."""
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()
