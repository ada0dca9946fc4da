"""Merging of the chunks of a streamed reply into complete messages."""

from typing import Any

from monitor.transcripts.message_formats import parse_message_item
from monitor.transcripts.text import get_first_value, to_text

# In order of preference.
_STREAM_MODES = ("values", "updates", "messages", "custom")
_DELTA_KEYS = ("delta", "token", "chunk", "content", "text", "answer", "textDelta")
_TEXT_EVENT_TYPES = {"", "token", "text", "delta", "chunk", "content", "text_delta", "text-delta"}
# The AI SDK streams a tool call or result as one event. These are the equivalent block types.
_BLOCK_TYPES_BY_EVENT_TYPE = frozendict(
    {
        **dict.fromkeys(["tool-call", "tool-input-available"], "tool-call"),
        **dict.fromkeys(["tool-result", "tool-output-available"], "tool-result"),
        "tool-error": "tool-error",
    }
)


class _ReplyBuilder:
    """Accumulates the chunks of one assistant message."""

    def __init__(self, message_id: Any = None) -> None:
        self.id = message_id
        self.texts: list[str] = []
        self.calls: dict[str, dict[str, Any]] = {}
        #: The content blocks that arrived whole, and the text before each.
        self.blocks: list[Any] = []

    def add_block(self, block: Any) -> None:
        """Append a complete content block after the text so far."""
        self.blocks += ["".join(self.texts), block]
        self.texts = []

    def add_call_fragment(self, index: Any, call_id: Any, name: Any, arguments: Any) -> None:
        """Append a fragment of `arguments` to the tool call at `index`."""
        call = self.calls.setdefault(to_text(index), {"id": call_id, "name": name, "fragments": []})
        call["fragments"].append(to_text(arguments))

    def build_messages(self) -> list[dict[str, Any]]:
        """Return the raw messages in LangChain's format. Text after a block starts a new one."""
        calls = [{**call, "args": "".join(call["fragments"])} for call in self.calls.values()]
        last_message = {"role": "ai", "id": self.id, "tool_calls": calls}
        if not self.blocks:
            return [{**last_message, "content": "".join(self.texts)}]
        contents: list[list[Any]] = [[]]
        for block in filter(None, [*self.blocks, "".join(self.texts)]):
            if isinstance(block, str) and contents[-1]:
                contents.append([])
            contents[-1].append(block)
        *earlier_contents, last_content = contents
        earlier_messages = [{"role": "ai", "content": content} for content in earlier_contents]
        return [*earlier_messages, {**last_message, "content": last_content}]


def has_text_deltas(items: list[Any]) -> bool:
    """Return whether `items` contain an event with a fragment of text."""
    return any(item.get("type") in ("text-delta", "text_delta") for item in _filter_dicts(items))


def is_langchain_stream(items: list[Any]) -> bool:
    """Return whether `items` are the LangChain chunks of a reply.

    A history can contain chunks too, each a complete reply, but it also has a user message.
    """
    boundary_chunks = (
        _coerce_to_dict(_unwrap_chunk(items[0])),
        _coerce_to_dict(_unwrap_chunk(items[-1])),
    )
    return any(chunk.get("type") == "AIMessageChunk" for chunk in boundary_chunks) and not any(
        message.role == "user" for item in items for message in parse_message_item(item)
    )


def select_stream_mode_parts(parts: list[Any]) -> list[Any] | None:
    """Return the parts of the preferred stream mode, or None if `parts` have no mode labels.

    LangGraph can stream a run in several modes at once.
    """
    if _split_mode_label(parts[-1])[0] not in _STREAM_MODES:
        return None
    labelled_parts = list(map(_split_mode_label, parts))
    parts_by_mode = (
        [data for label, data in labelled_parts if label == mode] for mode in _STREAM_MODES
    )
    return next(filter(None, parts_by_mode))


def merge_chunks(chunks: list[Any]) -> list[Any] | None:
    """Merge `chunks` into raw messages. Returns None if they are not in a known stream format."""
    messages: list[Any] = []
    for chunk in map(_unwrap_chunk, chunks):
        if isinstance(chunk, str):
            _get_or_start_reply(messages).texts.append(chunk)
        elif not isinstance(chunk, dict):
            continue
        elif chunk.get("type") == "AIMessageChunk":
            _add_langchain_chunk(_get_or_start_reply(messages, chunk.get("id")), chunk)
        elif chunk.get("type") in ("ai", "tool"):
            messages.append(chunk)
        elif "choices" in chunk:
            for choice in _filter_dicts(chunk["choices"])[:1]:
                _add_openai_delta(
                    _get_or_start_reply(messages, chunk.get("id")),
                    _coerce_to_dict(choice.get("delta")),
                )
        elif "candidates" in chunk:
            for candidate in _filter_dicts(chunk["candidates"])[:1]:
                _add_gemini_parts(messages, _coerce_to_dict(candidate.get("content")))
        elif "contentBlockStart" in chunk or "contentBlockDelta" in chunk:
            _add_bedrock_event(_get_or_start_reply(messages), chunk)
        elif "done" in chunk and ("message" in chunk or "response" in chunk):
            _add_ollama_chunk(_get_or_start_reply(messages), chunk)
        else:
            _add_event(messages, chunk)
    return [
        message
        for item in messages
        for message in (item.build_messages() if isinstance(item, _ReplyBuilder) else [item])
    ] or None


def _add_langchain_chunk(reply: _ReplyBuilder, chunk: dict[str, Any]) -> None:
    content = chunk.get("content")
    if isinstance(content, str):
        reply.texts.append(content)
    reply.texts += [to_text(block.get("text")) for block in _filter_dicts(content)]
    for call in _filter_dicts(chunk.get("tool_call_chunks")):
        reply.add_call_fragment(
            call.get("index"), call.get("id"), call.get("name"), call.get("args")
        )


def _add_openai_delta(reply: _ReplyBuilder, delta: dict[str, Any]) -> None:
    transcript = _coerce_to_dict(delta.get("audio")).get("transcript")
    reply.texts.append(to_text(delta.get("content") or delta.get("refusal") or transcript))
    for call in _filter_dicts(delta.get("tool_calls")):
        body = _coerce_to_dict(call.get("function"))
        reply.add_call_fragment(
            call.get("index"), call.get("id"), body.get("name"), body.get("arguments")
        )


def _add_gemini_parts(messages: list[Any], content: dict[str, Any]) -> None:
    reply = _get_or_start_reply(messages)
    for part in _filter_dicts(content.get("parts")):
        if isinstance(part.get("text"), str):
            reply.texts.append("" if part.get("thought") else part["text"])
        elif any(value for key, value in part.items() if not key.startswith("thought")):
            reply.add_block(part)


def _add_bedrock_event(reply: _ReplyBuilder, event: dict[str, Any]) -> None:
    body = _coerce_to_dict(get_first_value(event, "contentBlockStart", "contentBlockDelta"))
    delta = _coerce_to_dict(get_first_value(body, "start", "delta"))
    reply.texts.append(to_text(delta.get("text")))
    if call := _coerce_to_dict(delta.get("toolUse")):
        index = body.get("contentBlockIndex")
        reply.add_call_fragment(index, call.get("toolUseId"), call.get("name"), call.get("input"))


def _add_ollama_chunk(reply: _ReplyBuilder, chunk: dict[str, Any]) -> None:
    message = chunk.get("message")
    if not isinstance(message, dict):
        reply.texts.append(to_text(message or chunk.get("response")))
        return
    reply.texts.append(to_text(message.get("content")))
    for call in _filter_dicts(message.get("tool_calls")):
        reply.add_block({**call, "type": "tool_call"})


def _add_event(messages: list[Any], event: dict[str, Any]) -> None:
    """Add an Anthropic, Responses API or AI SDK event, or a custom one like {"token": "Hi"}."""
    kind = to_text(event.get("type"))
    block, delta = (
        _coerce_to_dict(event.get("content_block") or event.get("item")),
        _coerce_to_dict(event.get("delta")),
    )
    if kind == "content_block_start" and block.get("type") == "tool_use":
        _get_or_start_reply(messages).add_call_fragment(
            event.get("index"), block.get("id"), block.get("name"), ""
        )
    elif kind == "content_block_delta":
        reply = _get_or_start_reply(messages)
        reply.texts.append(to_text(delta.get("text")))
        if to_text(event.get("index")) in reply.calls:
            reply.add_call_fragment(event.get("index"), None, None, delta.get("partial_json"))
    elif kind == "response.output_item.done" and block.get("type") == "function_call":
        messages.append(block)
    elif kind in ("tool_use", "tool_result") and get_first_value(event, "name", "tool_name"):
        _get_or_start_reply(messages).add_block(event)
    elif kind in _BLOCK_TYPES_BY_EVENT_TYPE:
        _get_or_start_reply(messages).add_block({**event, "type": _BLOCK_TYPES_BY_EVENT_TYPE[kind]})
    elif kind in _TEXT_EVENT_TYPES or kind == "response.output_text.delta":
        # Anthropic's helper repeats each delta as a text event with a snapshot.
        text = next((event[key] for key in _DELTA_KEYS if isinstance(event.get(key), str)), None)
        if text is not None and "snapshot" not in event:
            _get_or_start_reply(messages).texts.append(text)


def _get_or_start_reply(messages: list[Any], message_id: Any = None) -> _ReplyBuilder:
    """Return the builder at the end of `messages`. Append one if a new message begins."""
    last = messages[-1] if messages else None
    if isinstance(last, _ReplyBuilder) and not (message_id and last.id and message_id != last.id):
        return last
    reply = _ReplyBuilder(message_id)
    messages.append(reply)
    return reply


def _split_mode_label(part: Any) -> tuple[Any, Any]:
    """Return the stream mode and the data of `part`, or two Nones if it has no label."""
    if isinstance(part, list | tuple) and len(part) in (2, 3):
        return part[-2], part[-1]
    if isinstance(part, dict) and "ns" in part:
        return part.get("type"), part.get("data")
    return None, None


def _unwrap_chunk(chunk: Any) -> Any:
    if isinstance(chunk, list | tuple) and len(chunk) == 2 and isinstance(chunk[0], dict):
        chunk = chunk[0]  # LangGraph streams pairs of a chunk and its metadata.
    if isinstance(chunk, dict) and "lc" in chunk:
        return chunk.get("kwargs")
    return chunk


def _coerce_to_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _filter_dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
