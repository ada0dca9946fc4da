"""Parsing of the content blocks of one message, with a table of one reader for each block type.

To support a new type, add its reader to `_READERS_BY_TYPE`, or to `_READERS_BY_KEY` if the format
identifies a block by its only key. A block with no reader leaves a note and is counted.
"""

import re
from collections.abc import Callable, Sequence
from copy import replace
from functools import lru_cache
from typing import Any

from monitor.domain.conversation import Message, Role, ToolCall
from monitor.transcripts.text import (
    decode_unicode_escapes,
    format_tool_data,
    get_first_value,
    remove_reasoning,
    to_text,
)

TOOL_FAILED_NOTE = "the tool reported an error"
IMAGE_NOTE = "an image is attached"
RECORDING_NOTE = "a recording is attached"
FILE_NOTE = "a file is attached"
#: The maximum nesting of blocks in blocks. A deeper block counts as unknown.
MAX_BLOCK_DEPTH = 8

_MAX_NOTED_TYPE_COUNT = 5
_TYPE_KEYS = ("type", "block_type", "part_kind", "content_type", "kind")
_CALL_ID_KEYS = (
    "call_id",
    "tool_call_id",
    "toolCallId",
    "tool_use_id",
    "toolUseId",
    "tool_id",
    "id",
)
_TOOL_NAME_KEYS = ("name", "tool_name", "toolName", "function_name")
_ARGUMENT_KEYS = ("arguments", "args", "input", "tool_kwargs", "parameters")
_RESULT_KEYS = (
    "content",
    "output",
    "result",
    "response",
    "tool_output",
    "server_tool_call_response",
)
_MEDIA_TYPE_KEYS = ("mime_type", "mimeType", "media_type", "mediaType", "contentType", "modality")
# The AI SDK wraps a tool's output in an object with one of these types and a `value`.
_OUTPUT_WRAPPER_TYPES = ("text", "json", "content", "error-text", "error-json")
_TOOL_BLOCK_PATTERN = re.compile(
    "tool|function|call|invo[ck]|hand.?off|transfer|escalat|mcp|(?<!re)action|arg(?:ument)?s",
    re.IGNORECASE,
)
# Any other type may be conversation text, which a note must not repeat.
_TYPE_NAME_PATTERN = re.compile(r"[A-Za-z][\w.:/-]{0,59}", re.ASCII)

type _Block = dict[str, Any]
type _BlockReader = Callable[[MessageBuilder, Any], None]


class MessageBuilder:
    """Converts the blocks of one raw message to messages, in the order of the blocks."""

    __slots__ = ("_calls", "_depth", "_messages", "_notes", "_role", "_texts", "_unknown_blocks")

    def __init__(self, role: Role, depth: int = 0) -> None:
        self._role = role
        self._depth = depth
        self._messages: list[Message] = []
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []
        self._notes: list[str] = []
        self._unknown_blocks: list[_Block] = []

    def add_content(self, content: Any) -> None:
        """Add a string, a block, or a list of either."""
        self._depth += 1
        for block in content if isinstance(content, list) else [content]:
            if not isinstance(block, dict):
                self.add_text(block)
            elif self._depth <= MAX_BLOCK_DEPTH and (match := _find_reader(block)):
                reader, value = match
                reader(self, value)
            elif any(value is not None for value in block.values()):
                self._unknown_blocks.append(block)
        self._depth -= 1

    def add_text(self, value: Any) -> None:
        text = to_text(value)
        if text:
            self._texts.append(decode_unicode_escapes(text) if text[0] in '{["' else text)

    @property
    def has_text(self) -> bool:
        """Whether the pending message has any text."""
        return bool(self._texts)

    def add_note(self, note: str) -> None:
        self._notes.append(note)

    def add_call(self, call: ToolCall) -> None:
        self._calls.append(call)

    def set_calls(self, calls: list[ToolCall]) -> None:
        """Replace the pending calls with `calls`, omitting those that already have a result."""
        finished_ids = {message.id for message in self._messages if message.id}
        self._calls = [call for call in calls if call.id not in finished_ids]

    def add_result(self, content: Any, call_id: Any, name: Any, is_error: bool = False) -> None:
        """Add a tool result. It follows an assistant's earlier blocks, and precedes a user's."""
        if self._role == "assistant":
            self._flush_message()
        self._messages.append(build_tool_result(content, call_id, name, is_error, self._depth))

    def build_messages(self, message_id: str = "") -> list[Message]:
        """Return the messages. The one after the last tool result gets `message_id`."""
        self._flush_message(message_id)
        return self._messages or [Message(self._role, id=message_id)]

    def _flush_message(self, message_id: str = "") -> None:
        if not (self._texts or self._calls or self._notes or self._unknown_blocks):
            return
        note = "; ".join(dict.fromkeys(self._notes)) if self._notes else ""
        text = "\n".join(self._texts)
        if self._role == "assistant":
            text = remove_reasoning(text)
        message = Message(self._role, text, tuple(self._calls), "", message_id, note)
        if self._unknown_blocks:
            message = mark_unknown_blocks(message, self._unknown_blocks)
        self._messages.append(message)
        self._texts, self._calls, self._notes, self._unknown_blocks = [], [], [], []


def mark_unknown_blocks(message: Message, blocks: Sequence[_Block]) -> Message:
    """Return `message` with a note and a count for `blocks`, which no reader understood."""
    type_names = tuple(map(_get_display_type, blocks))
    noted_names = list(dict.fromkeys(type_names))[:_MAX_NOTED_TYPE_COUNT]
    note = f"content of an unknown type is not shown: {', '.join(noted_names)}"
    return replace(
        message,
        note=f"{message.note}; {note}" if message.note else note,
        unknown_block_types=message.unknown_block_types + type_names,
        has_unread_tool_blocks=message.has_unread_tool_blocks or any(map(_is_tool_like, blocks)),
    )


def is_content_block(item: Any) -> bool:
    """Return whether `item` is a known part of a message's content, such as text or an image."""
    if not isinstance(item, dict):
        return False
    if _get_block_type(item):
        return _find_reader(item) is not None
    # An application's own dict may have a `text` or `image` key among others.
    keys = [key for key, value in item.items() if value is not None]
    return bool(keys) and all(_normalize_name(key) in _READERS_BY_KEY for key in keys)


def is_tool_result_block(item: Any) -> bool:
    """Return whether `item` is a block that contains a tool's result."""
    match = _find_reader(item) if isinstance(item, dict) else None
    return match is not None and match[0] is _read_tool_result


def parse_tool_call(call: _Block) -> ToolCall:
    """Parse a tool call of any format."""
    function = call.get("function") or call.get("custom") or call.get("server_tool_call")
    body = function if isinstance(function, dict) else call
    return ToolCall(
        to_text(get_first_value(body, *_TOOL_NAME_KEYS) or call.get("name")),
        format_tool_data(get_first_value(body, *_ARGUMENT_KEYS)),
        to_text(next(filter(None, map(call.get, _CALL_ID_KEYS)), None)),
    )


def build_tool_result(
    content: Any, call_id: Any, name: Any = None, is_error: bool = False, depth: int = 0
) -> Message:
    """Build the message of a tool result. `content` is any data, or a list of content blocks."""
    if (
        isinstance(content, dict)
        and content.get("type") in _OUTPUT_WRAPPER_TYPES
        and content.keys() - {"providerOptions"} == {"type", "value"}
    ):
        content, is_error = content["value"], is_error or content["type"].startswith("error")
    if isinstance(content, list) and content and all(map(_is_result_content_block, content)):
        builder = MessageBuilder("tool", depth)
        builder.add_content(content)
        message = builder.build_messages()[-1]
        text, note = decode_unicode_escapes(message.text), message.note
    else:
        text, note = format_tool_data(content), ""
    return Message(
        "tool", text, (), to_text(name), to_text(call_id), TOOL_FAILED_NOTE if is_error else note
    )


def get_attachment_note(block: Any) -> str:
    """Return the note for an attachment, by its media type."""
    media_type = ""
    if isinstance(block, dict):
        media_type = to_text(get_first_value(block, *_MEDIA_TYPE_KEYS))
    if media_type.startswith("image"):
        return IMAGE_NOTE
    return RECORDING_NOTE if media_type.startswith("audio") else FILE_NOTE


def _is_result_content_block(item: Any) -> bool:
    """Distinguish a content block from tool data with a `type` key, such as a file listing."""
    if not is_content_block(item):
        return False
    block_type = _get_block_type(item)
    if not block_type:
        return len(item) == 1
    return (
        block_type in ("image", "image_url", "input_image", "media")
        or "text" in item
        or "source" in item
        or (block_type == "text" and item.keys() == {"type", "content"})
    )


def _get_block_type(block: _Block) -> str:
    block_type = get_first_value(block, *_TYPE_KEYS)
    return block_type if isinstance(block_type, str) else ""


def _get_display_type(block: _Block) -> str:
    name = _get_block_type(block) or block.get("role") or next(iter(block), "")
    return name if isinstance(name, str) and _TYPE_NAME_PATTERN.fullmatch(name) else "unnamed"


def _is_tool_like(block: _Block) -> bool:
    """Return whether the type or the keys of an unknown block suggest a tool call or result."""
    names = [_get_display_type(block), *map(str, block)]
    for value in block.values():
        if isinstance(value, dict):
            names += [*map(str, value), _get_block_type(value)]
    has_call_fields = "name" in names and any(key in names for key in _ARGUMENT_KEYS)
    return has_call_fields or _TOOL_BLOCK_PATTERN.search(" ".join(names)) is not None


def _normalize_name(name: Any) -> str:
    """Return the same text for the snake case, kebab case and camel case spellings of `name`."""
    return _normalize_short_name(name) if isinstance(name, str) and len(name) < 100 else ""


@lru_cache(maxsize=1024)
def _normalize_short_name(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _find_reader(block: _Block) -> tuple[_BlockReader, Any] | None:
    """Return the reader of `block` and the value to pass to it, or None for an unknown block."""
    if block_type := _get_block_type(block):
        name = _normalize_name(block_type)
        if block_type.startswith("tool-") and "state" in block:
            return _read_tool_invocation, {"toolName": block_type.removeprefix("tool-"), **block}
        if name in _READERS_BY_TYPE:
            return _READERS_BY_TYPE[name], block
        return (_read_tool_result, block) if name.endswith("toolresult") else None
    if block.get("thought") is True:
        return _skip_block, block
    match: tuple[_BlockReader, Any] | None = None
    for key, value in block.items():
        reader = None if value is None else _READERS_BY_KEY.get(_normalize_name(key))
        if reader in (_read_tool_call, _read_tool_result) and not isinstance(value, dict):
            return None
        if reader is _skip_block:
            match = (reader, value)  # A later key may have the content.
        elif reader and value != "":
            return reader, value
        elif reader:
            match = (_skip_block, value)
    return match


def _skip_block(builder: MessageBuilder, block: Any) -> None:
    """Omit a block that the user does not see, such as reasoning or a cache marker."""


def _read_text(builder: MessageBuilder, value: Any) -> None:
    # The Assistants API and Bedrock's guarded content wrap the text a second time.
    for _ in range(2):
        if isinstance(value, dict):
            value = next(filter(None, map(value.get, ("content", "text", "refusal", "value"))), "")
    builder.add_text(value)


def _read_json(builder: MessageBuilder, value: Any) -> None:
    builder.add_text(value)


def _read_nested_content(builder: MessageBuilder, block: Any) -> None:
    if isinstance(block, dict):
        block = get_first_value(block, "content", "value") or {
            key: value for key, value in block.items() if key not in _TYPE_KEYS
        }
    builder.add_content(block)


def _read_image(builder: MessageBuilder, block: Any) -> None:
    builder.add_note(IMAGE_NOTE)


def _read_file(builder: MessageBuilder, block: Any) -> None:
    builder.add_note(get_attachment_note(block))


def _read_audio(builder: MessageBuilder, block: Any) -> None:
    if isinstance(block, dict):
        for fields in (block, block.get("audio"), block.get("input_audio")):
            if isinstance(fields, dict) and fields.get("transcript"):
                builder.add_text(fields["transcript"])
                return
    builder.add_note(RECORDING_NOTE)


def _read_tool_call(builder: MessageBuilder, block: _Block) -> None:
    builder.add_call(parse_tool_call(block))


def _read_tool_result(builder: MessageBuilder, block: _Block) -> None:
    # Haystack repeats the call under `origin`.
    call = parse_tool_call(block["origin"] if isinstance(block.get("origin"), dict) else block)
    is_error = (
        any(map(block.get, ("is_error", "isError", "error")))
        or block.get("status") == "error"
        or block.get("part_kind") == "retry-prompt"
    )
    builder.add_result(get_first_value(block, *_RESULT_KEYS, "error"), call.id, call.name, is_error)


def _read_tool_invocation(builder: MessageBuilder, block: _Block) -> None:
    """Read a part of an AI SDK UI message, which has a call and, once it has run, its result."""
    if isinstance(block.get("toolInvocation"), dict):
        block = block["toolInvocation"]
    call = parse_tool_call(block)
    builder.add_call(call)
    if block.get("state") == "output-error":
        builder.add_result(block.get("errorText"), call.id, call.name, is_error=True)
    elif block.get("state") == "output-denied":
        builder.add_result("the call was denied", call.id, call.name, is_error=True)
    elif "output" in block or "result" in block:
        builder.add_result(get_first_value(block, "output", "result"), call.id, call.name)


def _read_retry_prompt(builder: MessageBuilder, block: _Block) -> None:
    """Read Pydantic AI's request to try again. Without a tool, the user does not see it."""
    if block.get("tool_name"):
        _read_tool_result(builder, block)


def _read_executable_code(builder: MessageBuilder, value: Any) -> None:
    builder.add_call(ToolCall("code_execution", format_tool_data(value)))


def _read_code_result(builder: MessageBuilder, value: Any) -> None:
    builder.add_result(value, "", "code_execution")


def _build_reader_table(names_by_reader: dict[_BlockReader, str]) -> frozendict[str, _BlockReader]:
    return frozendict(
        (_normalize_name(name), reader)
        for reader, names in names_by_reader.items()
        for name in names.split()
    )


#: Readers by the value of a block's type field. Each receives the block.
_READERS_BY_TYPE = _build_reader_table(
    {
        _read_text: "text input_text output_text refusal text_delta",
        _read_nested_content: "user-prompt guard_content non_standard",
        _read_tool_call: """tool_call tool_use function_call custom_tool_call invalid_tool_call
            server_tool_use server_tool_call mcp_tool_use builtin-tool-call""",
        _read_tool_result: """tool_result tool_call_response server_tool_call_response tool-return
            builtin-tool-return tool-error function_result function_response
            function_call_output""",
        _read_tool_invocation: "tool-invocation dynamic-tool",
        _read_retry_prompt: "retry-prompt",
        _read_image: "image image_url image_file input_image output_image",
        _read_audio: "audio audio-url input_audio output_audio",
        _read_file: """file input_file document document-url video video-url media binary blob uri
            text-plain container_upload""",
        _skip_block: """thinking redacted_thinking reasoning redacted-reasoning reasoning_content
            summary_text system-prompt compaction step-start cache cache_point source source-url
            source-document citation tool_call_chunk""",
    }
)

#: Readers by the key of a block that has no type field. Each receives the value of that key.
_READERS_BY_KEY = _build_reader_table(
    {
        _read_text: "text",
        _read_json: "json",
        _read_nested_content: "guardContent citationsContent",
        _read_tool_call: "functionCall toolUse tool_call",
        _read_tool_result: "functionResponse toolResult tool_call_result",
        _read_executable_code: "executableCode",
        _read_code_result: "codeExecutionResult",
        _read_image: "image",
        _read_audio: "audio",
        _read_file: "inlineData fileData document video file",
        _skip_block: "reasoningContent reasoning cachePoint thought thoughtSignature videoMetadata",
    }
)
