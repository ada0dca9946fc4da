"""Lookup of the messages in a payload. They are parsed on demand, because most are history."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any

from monitor.domain.conversation import Message, Role
from monitor.transcripts import streams
from monitor.transcripts.content_blocks import is_content_block, parse_tool_call
from monitor.transcripts.message_formats import (
    has_content,
    has_known_role,
    is_message,
    parse_message_item,
    unwrap_message,
)
from monitor.transcripts.text import decode_structured_text, to_text

#: The maximum nesting of containers around the messages.
MAX_PAYLOAD_DEPTH = 8

_HISTORY_KEYS = (
    "chat_history", "history", "conversation", "conversation_history", "message_history",
)  # fmt: skip
_WRAPPER_KEYS = ("state", "data", "payload", "body", "values", "update", "kwargs", "args")
_REQUEST_KEYS = (
    "input", "question", "user_message", "user_input", "message", "query", "user_query",
    "user_question", "user_prompt", "user_text", "user_msg", "input_text", "utterance", "prompt",
    "prompts", "text", "content", "contents", "msg", "userMessage", "userInput", "new_message",
    "request", "inputs", *_WRAPPER_KEYS,
)  # fmt: skip
_REPLY_KEYS = (
    "output", "answer", "response", "reply", "final_answer", "final_output", "final_response",
    "output_text", "assistant_message", "generation", "completion", "result", "message", "text",
    "content", "outputs", *_WRAPPER_KEYS,
)  # fmt: skip
# Each of these keys has a list of alternative replies, of which the first was used.
_CHOICE_KEYS = ("choices", "generations", "candidates")
# Serialized text is decoded only if it has one of these keys, or is itself a message or a list.
_MESSAGE_CONTAINER_KEYS = frozenset({"messages", "contents", *_CHOICE_KEYS})


def parse_messages(payload: Any) -> list[Message]:
    """Parse a reply or a list of messages. A bare string is an assistant message."""
    reversed_messages = list(iter_messages_reversed(find_reply_messages(payload) or []))
    return assign_tool_result_names(reversed(reversed_messages))


def find_request_messages(payload: Any, depth: int = 0) -> list[Any] | None:
    """Return the raw messages in a run's inputs, oldest first, or None for an unknown format."""
    if depth > MAX_PAYLOAD_DEPTH:
        return None
    if not isinstance(payload, dict):
        return _find_sequence_messages(payload, "user", depth)
    if "messages" in payload:
        history = find_request_messages(payload["messages"], depth + 1)
        if history and (len(payload) == 1 or _is_awaiting_reply(history[-1])):
            return history
    elif _is_single_message(payload):
        return [payload]
    elif _has_only_parts(payload):
        return [{**payload, "role": "user"}]
    else:
        history = None
        for key in _HISTORY_KEYS:
            value = payload.get(key)
            if isinstance(value, str):
                value = _decode_serialized_messages(value)
            if isinstance(value, list) and value and is_message(value[-1]):
                history = value
    for key in _REQUEST_KEYS:
        if key in payload and (request := find_request_messages(payload[key], depth + 1)):
            if history and parse_message_item(history[-1]) != parse_message_item(request[-1]):
                return history + request
            return history or request
    return history


def find_reply_messages(
    payload: Any, depth: int = 0, include_messages_key: bool = True
) -> list[Any] | None:
    """Return the raw messages in a run's outputs, oldest first, or None for an unknown format."""
    if depth > MAX_PAYLOAD_DEPTH:
        return None
    if not isinstance(payload, dict):
        return _find_sequence_messages(payload, "assistant", depth)
    if include_messages_key and payload.get("messages"):
        return find_reply_messages(payload["messages"], depth + 1)
    if _is_single_message(payload):
        return [payload]
    if _has_only_parts(payload):
        return [{**payload, "role": "assistant"}]
    for key in _CHOICE_KEYS:
        if key in payload and isinstance(choices := payload[key], list) and choices:
            return _find_first_choice_messages(key, choices, depth)
    if step_messages := _find_step_messages(payload):
        return step_messages
    # An empty list means a known format without a reply.
    fallback: list[Any] | None = [] if "messages" in payload else None
    for key in _REPLY_KEYS:
        if key in payload:
            reply = [] if payload[key] is None else find_reply_messages(payload[key], depth + 1)
            if reply:
                return _find_adjacent_tool_use(payload, reply) + reply
            if reply is not None and _has_no_other_content(payload, key):
                fallback = reply
    if len(payload) == 1 and isinstance(update := next(iter(payload.values())), dict):
        # LangGraph's updates are keyed by the name of their node.
        return find_reply_messages(update, depth + 1) if "messages" in update else fallback
    return fallback


def get_value_at_path(payload: Any, path: str) -> Any:
    """Return the value at a dotted path such as `ticket.comments.-1.body`, or None."""
    for key in path.split("."):
        try:
            payload = payload[int(key) if isinstance(payload, list) else key]
        except LookupError, TypeError, ValueError:
            return None
    return payload


def iter_messages_reversed(items: list[Any]) -> Iterator[Message]:
    """Parse `items` lazily, newest first.

    A standalone tool call item is merged into the assistant message that precedes it.
    """
    pending_calls: Message | None = None
    for item in reversed(items):
        for message in reversed(parse_message_item(item)):
            if pending_calls:
                if message.role == "assistant":
                    message = replace(
                        message, tool_calls=message.tool_calls + pending_calls.tool_calls
                    )
                else:
                    yield pending_calls
                pending_calls = None
            if message.tool_calls and to_text(get_value_at_path(item, "type")).endswith("_call"):
                pending_calls = message
            else:
                yield message
    if pending_calls:
        yield pending_calls


def assign_tool_result_names(messages: Iterable[Message]) -> list[Message]:
    """Copy the tool name from each call to its result. Most formats have it only on the call."""
    tool_names_by_call_id: dict[str, str] = {}
    named_messages = []
    for message in messages:
        for call in message.tool_calls:
            tool_names_by_call_id[call.id] = call.name
        if message.role == "tool" and not message.name and message.id in tool_names_by_call_id:
            message = replace(message, name=tool_names_by_call_id[message.id])
        named_messages.append(message)
    return named_messages


def _is_single_message(payload: dict[str, Any]) -> bool:
    """Distinguish a message from arguments that include a `role`, such as the user's job."""
    if not is_message(payload):
        return False
    return any(
        "content" in payload or has_content(message) for message in parse_message_item(payload)
    )


def _has_no_other_content(payload: dict[str, Any], key: str) -> bool:
    """Return whether the keys other than `key` have only numbers, flags and empty values."""
    return all(
        other_key == key or not value or isinstance(value, int | float)
        for other_key, value in payload.items()
    )


def _find_step_messages(payload: dict[str, Any]) -> list[Any]:
    """Return a raw message for each of the `steps` in a result of the AI SDK."""
    steps = payload.get("steps")
    if not isinstance(steps, list):
        return []
    contents = [step.get("content") if isinstance(step, dict) else None for step in steps]
    if not all(isinstance(item, list) and any(map(is_content_block, item)) for item in contents):
        return []
    return [{"role": "assistant", "content": content} for content in contents]


def _find_adjacent_tool_use(payload: dict[str, Any], reply: list[Any]) -> list[Any]:
    """Return a raw message with the tool calls that a result lists next to its `reply`."""
    calls = payload.get("toolCalls") or payload.get("tool_calls")
    if not isinstance(calls, list) or len(reply) > 1:
        return []
    if any(message.tool_calls for message in parse_message_item(reply[0])):
        return []
    calls = [call for call in calls if isinstance(call, dict) and parse_tool_call(call).name]
    results = payload.get("toolResults")
    if not isinstance(results, list):
        results = [call for call in calls if "tool_output" in call]
    blocks = [{**call, "type": "tool_call"} for call in calls]
    blocks += [{**result, "type": "tool_result"} for result in results if isinstance(result, dict)]
    return [{"role": "assistant", "content": blocks}] if calls else []


def _has_only_parts(payload: dict[str, Any]) -> bool:
    """Return whether `payload` is a Gemini message without its optional role."""
    parts = payload.get("parts")
    return isinstance(parts, list) and not payload.get("role") and any(map(is_content_block, parts))


def _decode_serialized_messages(text: str) -> Any:
    """Return the messages or the payload that `text` serializes, or None if it is ordinary text."""
    value = decode_structured_text(text)
    if isinstance(value, dict) and value.keys() & _MESSAGE_CONTAINER_KEYS:
        items = find_reply_messages(value, MAX_PAYLOAD_DEPTH - 3) or value.get("contents")
    else:
        items = value if isinstance(value, list) else [value]
    if isinstance(items, list) and len(items) == 1 and not is_message(items[0]):
        items = items[0]  # LangChain wraps a model's messages in a batch.
    if not (isinstance(items, list) and items):
        return None
    return value if all(map(_is_known_message, (items[0], items[-1]))) else None


def _is_known_message(item: Any) -> bool:
    if not (is_message(item) and has_known_role(item)):
        return False
    if not isinstance(item, dict):
        return True
    return bool(unwrap_message(item).keys() & {"content", "parts"}) or _is_single_message(item)


def _is_awaiting_reply(item: Any) -> bool:
    return any(message.role != "assistant" for message in parse_message_item(item)[-1:])


def _find_sequence_messages(value: Any, role: Role, depth: int) -> list[Any] | None:
    """Find the raw messages in a string, list or tuple. Bare content is attributed to `role`."""
    if depth > MAX_PAYLOAD_DEPTH:
        return None
    if isinstance(value, str):
        if (decoded := _decode_serialized_messages(value)) is None:
            return [{"role": role, "content": value}]
        find_messages = find_request_messages if role == "user" else find_reply_messages
        return find_messages(decoded, depth + 1)
    if not isinstance(value, list):
        return (
            _find_sequence_messages(list(value), role, depth) if isinstance(value, tuple) else None
        )
    if not value:
        return []
    items, first, last = value, value[0], value[-1]
    if isinstance(last, dict) and _has_only_parts(last):
        return [*items[:-1], {**last, "role": role}]
    if isinstance(last, dict) and ("role" in last or last.get("type") == "ai"):
        return items
    if isinstance(last, str) and _decode_serialized_messages(last) is not None:
        # Each message is serialized by itself.
        decoded_items = [
            _decode_serialized_messages(item) or {"role": role, "content": item}
            if isinstance(item, str)
            else item
            for item in items
        ]
        return _find_sequence_messages(decoded_items, role, depth + 1)
    if is_message(items):
        return [items]
    if role == "assistant" and streams.is_langchain_stream(items):
        return streams.merge_chunks(items)
    if is_message(last) or is_message(first):
        return items
    if _is_block_list(items, role):
        return [{"role": role, "content": items}]
    if role == "user":
        if all(isinstance(item, str) for item in items):
            return [{"role": role, "content": item} for item in items]
        # LangChain wraps a model's messages in a batch.
        return find_request_messages(first, depth + 1)
    if parts := streams.select_stream_mode_parts(items):
        return find_reply_messages(parts, depth + 1)
    if isinstance(last, dict) and "messages" in last:
        return find_reply_messages(last, depth + 1)  # A stream of whole states.
    return streams.merge_chunks(items) or _collect_update_messages(items, depth)


def _is_block_list(items: list[Any], role: Role) -> bool:
    """Return whether `items` are the content of one message, and not the chunks of a stream."""
    if role == "user":
        return any(map(is_content_block, items))
    first, last = items[0], items[-1]
    if not (is_content_block(first) and is_content_block(last)):
        return False
    return "type" in last and "content" not in last and not streams.has_text_deltas(items)


def _find_first_choice_messages(key: str, choices: list[Any], depth: int) -> list[Any] | None:
    choice = choices[0]
    if isinstance(choice, list) and choice:
        choice = choice[0]  # LangChain has a list of generations for each prompt.
    if not (isinstance(choice, dict) and isinstance(choice.get("message"), dict)):
        messages = find_reply_messages(choice, depth + 1)
        # A Gemini candidate that a filter blocked has no content.
        return [] if messages is None and key == "candidates" else messages
    if key == "choices":
        return [{"role": "assistant", **choice["message"]}]
    return [choice["message"]]


def _collect_update_messages(updates: list[Any], depth: int) -> list[Any] | None:
    """Concatenate the messages of a stream of state updates."""
    messages = []
    for update in updates:
        # Google's ADK repeats the text of its partial events in a final one.
        if isinstance(update, dict) and update.get("partial") is True:
            continue
        if isinstance(update, dict | list):
            messages += find_reply_messages(update, depth + 1) or []
    return messages or None
