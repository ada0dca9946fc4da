"""Parsing of one raw message, with a table of one reader for each format that wraps its fields.

The blocks inside a message are read by `content_blocks`.
"""

from collections.abc import Callable
from typing import Any

from monitor.domain.conversation import Message, Role
from monitor.transcripts.content_blocks import (
    IMAGE_NOTE,
    TOOL_FAILED_NOTE,
    MessageBuilder,
    build_tool_result,
    get_attachment_note,
    is_content_block,
    is_tool_result_block,
    parse_tool_call,
)
from monitor.transcripts.text import decode_structured_text, get_first_value, to_text

__all__ = [
    "ROLE_ALIASES",
    "TOOL_FAILED_NOTE",
    "has_content",
    "has_known_role",
    "is_message",
    "list_unknown_items",
    "parse_message_item",
    "to_text",
    "unwrap_message",
]

#: None marks a message that is hidden from the user, such as a system prompt.
ROLE_ALIASES: dict[str, Role | None] = {
    **dict.fromkeys(["user", "human", "customer", "humanmessage", "humanmessagechunk"], "user"),
    **dict.fromkeys(["assistant", "ai", "agent", "bot", "chatbot", "model"], "assistant"),
    **dict.fromkeys(["aimessage", "aimessagechunk"], "assistant"),
    **dict.fromkeys(["tool", "function", "toolmessage", "functionmessage"], "tool"),
    **dict.fromkeys(["system", "developer", "systemmessage", "remove", "reasoning"], None),
    **dict.fromkeys(["removemessage", "compaction", "mcp_list_tools", "item_reference"], None),
}

_CONTENT_KEYS = ("content", "text", "parts", "blocks", "items", "message")
_ATTACHMENT_KEYS = ("experimental_attachments", "attachments")
# A message with a value under any of these keys is more than its `content` string.
_NON_TEXT_KEYS = frozenset(
    {"tool_calls", "toolCalls", "function_call", "additional_kwargs", "toolInvocations"}
    | {"parts", "audio", "images", *_ATTACHMENT_KEYS}
)
# LangChain marks its summaries, but the mark is lost where history is kept as role and content.
_SUMMARY_PREFIX = "Here is a summary of the conversation to date:\n\n"
_PYDANTIC_AI_ROLES = frozendict(request="user", response="assistant")
#: The block type of the items in the `content` of each AutoGen message type, if they need one.
_AUTOGEN_BLOCK_TYPES = frozendict(
    TextMessage="",
    MultiModalMessage="",
    HandoffMessage="",
    ToolCallSummaryMessage="",
    ToolCallRequestEvent="tool_call",
    ToolCallExecutionEvent="tool_result",
)

type _Fields = dict[str, Any]


def is_message(item: Any) -> bool:
    """Return whether `item` is a message: a dict, a (role, content) pair or a `Message`."""
    if isinstance(item, dict):
        return (
            "role" in item
            or "lc" in item
            or _is_message_type(item.get("type"))
            or unwrap_message(item) is not item
        )
    return isinstance(item, Message) or (
        isinstance(item, list | tuple)
        and len(item) == 2
        and isinstance(item[0], str)
        and item[0] in ROLE_ALIASES
    )


def has_known_role(item: Any) -> bool:
    """Return whether `item` is parsed or, like a system prompt, deliberately omitted."""
    if not isinstance(item, dict):
        return is_message(item)
    return _is_message_type(_get_kind(unwrap_message(item)))


def has_content(message: Message) -> bool:
    """Return whether `message` is non-empty. A tool result counts even without text."""
    has_text = bool(message.text) and not message.text.isspace()
    return has_text or bool(message.tool_calls or message.note) or message.role == "tool"


def list_unknown_items(items: list[Any], previous_role: Role) -> list[_Fields]:
    """Return the dicts with an unknown role or type that follow the last `previous_role` item."""
    unknown_items = []
    for item in reversed(items):
        if isinstance(item, dict):
            kind = item.get("role") or item.get("type")
            if not (isinstance(kind, str) and kind in ROLE_ALIASES):
                kind = _get_kind(unwrap_message(item))
            if ROLE_ALIASES.get(kind) == previous_role:
                break
            if not _is_message_type(kind):
                unknown_items.append(item)
    return unknown_items[::-1]


def parse_message_item(item: Any) -> list[Message]:
    """Return the messages in `item`, except hidden ones. One with tool results has several."""
    if not isinstance(item, dict):
        if isinstance(item, Message):
            return [item]
        return parse_message_item({"role": item[0], "content": item[1]}) if is_message(item) else []
    kind, text = item.get("role") or item.get("type"), item.get("content")
    # Most messages are plain text, and this is the hot path of the whole daemon.
    if (
        type(text) is str
        and kind in ("user", "assistant", "human", "ai")
        and text
        and (len(item) == 2 or not any(map(item.get, _NON_TEXT_KEYS.intersection(item))))
        and "base64," not in text
        and "<" not in text
        and not text.startswith(("{", "[", '"', _SUMMARY_PREFIX))
    ):
        message_id = to_text(item["id"]) if "id" in item else ""
        is_user = kind in ("user", "human")
        return [Message("user" if is_user else "assistant", text, (), "", message_id)]

    fields = unwrap_message(item)
    kind = _get_kind(fields)
    if kind.endswith("_call_output"):
        return [build_tool_result(fields.get("output"), fields.get("call_id"))]
    if kind.endswith("_call"):
        return _parse_call_item(fields, kind)
    role = ROLE_ALIASES.get(kind)
    if role == "tool":
        return _parse_tool_message(fields)
    return _parse_chat_message(fields, role) if role else []


def unwrap_message(item: _Fields) -> _Fields:
    """Return the fields of `item` with a `role` or `type`, or `item` if no format wraps them."""
    for marker_key, unwrap_fields in _UNWRAPPERS_BY_MARKER_KEY.items():
        if marker_key in item and (fields := unwrap_fields(item)) is not None:
            return fields
    return item


def _unwrap_langchain_object(item: _Fields) -> _Fields | None:
    """Unwrap a serialized LangChain object, whose `id` is the import path of its class."""
    path, fields = item.get("id"), item.get("kwargs")
    if not isinstance(fields, dict):
        return None
    return {**fields, "type": path[-1] if isinstance(path, list) and path else None}


def _unwrap_langchain_dict(item: _Fields) -> _Fields | None:
    """Unwrap the result of LangChain's `message_to_dict`."""
    kind, fields = item.get("role") or item.get("type"), item["data"]
    if "content" in item or not isinstance(fields, dict):
        return None
    if not (_is_message_type(kind) or "role" in item or kind == "chat"):
        return None
    return fields if kind == "chat" else {**fields, "role": kind}


def _unwrap_pydantic_ai_message(item: _Fields) -> _Fields | None:
    role = _PYDANTIC_AI_ROLES.get(to_text(item["kind"]))
    return {"role": role, "parts": item["parts"]} if role and "parts" in item else None


def _unwrap_haystack_message(item: _Fields) -> _Fields | None:
    return {"role": item["_role"], "content": item.get("_content")}


def _unwrap_autogen_message(item: _Fields) -> _Fields | None:
    block_type = _AUTOGEN_BLOCK_TYPES.get(to_text(item.get("type")))
    if block_type is None:
        return None
    content = item.get("content")
    if block_type and isinstance(content, list):
        content = [{**block, "type": block_type} for block in content if isinstance(block, dict)]
    return {"role": "user" if item["source"] == "user" else "assistant", "content": content}


#: Each function returns the plain fields of a message that has its key, or None for another format.
_UNWRAPPERS_BY_MARKER_KEY: frozendict[str, Callable[[_Fields], _Fields | None]] = frozendict(
    lc=_unwrap_langchain_object,
    data=_unwrap_langchain_dict,
    kind=_unwrap_pydantic_ai_message,
    _role=_unwrap_haystack_message,
    source=_unwrap_autogen_message,
)


def _get_kind(fields: _Fields) -> str:
    """Return the role or item type in lower case, without the class name of an enum member."""
    kind = fields.get("role") or fields.get("type")
    return kind.strip().lower().rpartition("role.")[2] if isinstance(kind, str) else ""


def _is_message_type(kind: Any) -> bool:
    return isinstance(kind, str) and (
        kind in ROLE_ALIASES
        or kind.lower() in ROLE_ALIASES
        or kind.endswith(("_call", "_call_output"))
    )


def _get_content(fields: _Fields) -> Any:
    """Return the content of a message, as a list if it consists of blocks."""
    content = get_first_value(fields, *_CONTENT_KEYS)
    parts = fields.get("parts") or fields.get("blocks")
    if isinstance(parts, list) and (not content or isinstance(content, str)):
        return parts  # The string only repeats the text parts.
    if isinstance(content, dict):
        if isinstance(content.get("parts"), list):
            return content["parts"]
        return [content] if is_content_block(content) else content
    if isinstance(content, str) and content.startswith("[{"):
        blocks = decode_structured_text(content)
        if isinstance(blocks, list) and all(is_content_block(item) for item in blocks):
            return blocks if _has_typed_text_or_tool_block(blocks) else content
    return content


def _has_typed_text_or_tool_block(blocks: list[_Fields]) -> bool:
    """Distinguish serialized blocks from an application's JSON, such as a list of files."""
    return any(to_text(block.get("type")).endswith(("text", "use", "call")) for block in blocks)


def _get_additional_fields(fields: _Fields) -> _Fields:
    additional_fields = fields.get("additional_kwargs")
    return additional_fields if isinstance(additional_fields, dict) else {}


def _parse_tool_message(fields: _Fields) -> list[Message]:
    content = get_first_value(fields, *_CONTENT_KEYS)
    if isinstance(content, list) and any(map(is_tool_result_block, content)):
        builder = MessageBuilder("tool")
        builder.add_content(content)
        return builder.build_messages()
    fields = {**_get_additional_fields(fields), **fields}
    call_id = get_first_value(fields, "tool_call_id", "toolCallId")
    name = get_first_value(fields, "name", "tool_name", "toolName")
    return [build_tool_result(content, call_id, name, fields.get("status") == "error")]


def _parse_chat_message(fields: _Fields, role: Role) -> list[Message]:
    additional_fields = _get_additional_fields(fields)
    if additional_fields.get("lc_source") == "summarization":
        return []

    def get_field(*keys: str) -> Any:
        return get_first_value(fields, *keys) or get_first_value(additional_fields, *keys)

    builder = MessageBuilder(role)
    content = _get_content(fields)
    if not fields.get("parts") and isinstance(invocations := fields.get("toolInvocations"), list):
        builder.add_content(
            [{"type": "tool-invocation", "toolInvocation": item} for item in invocations]
        )
    if isinstance(content, list):
        builder.add_content(content)
    else:
        builder.add_text(content)
    if not builder.has_text:
        builder.add_text(get_field("refusal"))
        if audio := get_field("audio"):
            builder.add_content({"audio": audio})
    if fields.get("images"):
        builder.add_note(IMAGE_NOTE)
    if isinstance(attachments := get_first_value(fields, *_ATTACHMENT_KEYS), list):
        for attachment in attachments:
            builder.add_note(get_attachment_note(attachment))

    # LangChain lists the calls both here and among the blocks.
    calls = get_field("tool_calls", "toolCalls") or get_field("function_call")
    if calls and isinstance(calls, list | dict):
        calls = calls if isinstance(calls, list) else [calls]
        builder.set_calls([parse_tool_call(call) for call in calls if isinstance(call, dict)])
    messages = builder.build_messages(to_text(fields.get("id")))
    if messages[-1].text.startswith(_SUMMARY_PREFIX) or _has_only_hidden_prompts(content):
        return []
    return messages


def _has_only_hidden_prompts(content: Any) -> bool:
    """Return whether `content` is a Pydantic AI request with nothing from the user or a tool."""
    return (
        isinstance(content, list)
        and bool(content)
        and all(
            isinstance(part, dict)
            and part.get("part_kind") in ("system-prompt", "retry-prompt")
            and not part.get("tool_name")
            for part in content
        )
    )


def _parse_call_item(item: _Fields, kind: str) -> list[Message]:
    """Parse a call item of the Responses API. A hosted tool's item also contains its result."""
    call = parse_tool_call(
        {"name": item.get("tool_name") or kind.removesuffix("_call")}
        | ({"arguments": item["action"]} if "action" in item else {})
        | item
    )
    messages = [Message("assistant", tool_calls=(call,))]
    if (output := item.get("output") or item.get("results") or item.get("error")) is not None:
        messages.append(build_tool_result(output, call.id, call.name, bool(item.get("error"))))
    return messages
