"""Lookup of a span's input and output, in the forms that `transcripts` parses."""

import re
from typing import Any

from monitor.sources.otlp.attributes import SpanKind, decode_attribute, get_first_value
from monitor.sources.otlp.spans import Span, SpanEvent
from monitor.transcripts.message_formats import to_text

_INPUT_KEYS = (
    "gcp.vertex.agent.llm_request", "ai.prompt.messages", "ai.prompt", "langfuse.observation.input",
    "langfuse.trace.input", "traceloop.entity.input", "input.value", "gen_ai.prompt",
)  # fmt: skip
_OUTPUT_KEYS = (
    "gcp.vertex.agent.llm_response", "langfuse.observation.output", "langfuse.trace.output",
    "traceloop.entity.output", "output.value", "gen_ai.completion", "final_result",
)  # fmt: skip
_TOOL_INPUT_KEYS = (
    "gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args",
    "ai.toolCall.input", "tool_arguments", *_INPUT_KEYS[3:],
)  # fmt: skip
_TOOL_OUTPUT_KEYS = (
    "gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "ai.toolCall.result",
    "ai.toolCall.output", "tool_response", *_OUTPUT_KEYS[1:],
)  # fmt: skip
#: What instrumentations record in place of content that they were told to omit.
_HIDDEN_VALUES = ("__REDACTED__", "<elided>", "<not specified>")
#: The `input.value` and `output.value` of these scopes are complete, unlike their flat keys.
_RAW_PAYLOAD_SCOPES = (".google_adk", ".langchain", ".openai_agents")

_INPUT_EVENT_ROLES = {
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
}
_ADK_CONTEXT_PREFIX = "For context:"
_ADK_QUOTE_MARKER = re.compile(r"\s*<<<(?:BEGIN|END)_QUOTED_AGENT_CONTENT>>>\s*")
_ADK_QUOTED_REPLY = re.compile(r"\[[^\]\n]{1,200}\] said:\s*(.*)", re.DOTALL)


class TruncatedPayloadError(ValueError):
    """An attribute limit removed the end of a span's messages."""


def read_input(span: Span, kind: SpanKind) -> Any:
    """Return the input of `span`, or None. Raises `TruncatedPayloadError`."""
    attributes = span.attributes
    if kind == "tool":
        return _unwrap_arguments(_read_value(attributes, _TOOL_INPUT_KEYS))
    payload = _read_messages(attributes, "gen_ai.input.messages")
    if payload is None and kind == "model":
        payload = _read_flat_messages(span, "llm.input_messages.", "gen_ai.prompt.", "input.value")
    if payload is None:
        payload = _read_payload(attributes, _INPUT_KEYS) or _read_input_events(span.events)
    if isinstance(payload, dict):
        if "traceloop.entity.input" in attributes and "inputs" in payload:
            payload = payload["inputs"]
        elif "new_message" in payload:
            payload = [payload["new_message"]]
        elif kind == "model" and isinstance(payload.get("contents"), list):
            payload = payload["contents"]
    if kind != "model" or not isinstance(payload, list):
        return payload
    if span.scope_name.endswith(("gcp.vertex.agent", "google_adk", "google_genai")):
        return [message for item in payload for message in _convert_adk_context(item)]
    return [item for item in payload if not _is_tool_definition(item)]


def read_output(span: Span, kind: SpanKind) -> Any:
    """Return the output of `span`, or None. Raises `TruncatedPayloadError`."""
    attributes = span.attributes
    if kind == "tool":
        return _unwrap_result(_read_value(attributes, _TOOL_OUTPUT_KEYS))
    payload = _read_messages(attributes, "gen_ai.output.messages")
    if payload is not None:
        return _select_first_choice(payload) if kind == "model" else payload
    if kind == "model":
        payload = _read_flat_messages(
            span, "llm.output_messages.", "gen_ai.completion.", "output.value"
        )
    if payload is None:
        payload = _read_messages(attributes, "pydantic_ai.all_messages")
    if payload is None:
        payload = _read_payload(attributes, _OUTPUT_KEYS)
    if payload is None:
        payload = _read_ai_sdk_response(attributes) or _read_output_events(span.events)
    if isinstance(payload, dict):
        if "traceloop.entity.output" in attributes and "outputs" in payload:
            return payload["outputs"]
        if isinstance(content := payload.get("content"), dict) and "parts" in content:
            return [{"role": "model", **content}]
    return payload


def _read_value(attributes: dict[str, Any], keys: tuple[str, ...]) -> Any:
    value = get_first_value(attributes, keys)
    return None if value in _HIDDEN_VALUES else decode_attribute(value)


def _read_payload(attributes: dict[str, Any], keys: tuple[str, ...]) -> Any:
    value = _read_value(attributes, keys)
    if isinstance(value, str) and value.startswith(('{"', '[{"', "[[{")) and value[-1] not in "]}":
        raise TruncatedPayloadError
    if value in ("null", "None"):
        return None
    # ADK records an empty object if it must not capture content.
    return None if value == {} and keys[0] in attributes else value


def _read_messages(attributes: dict[str, Any], key: str) -> list[Any] | None:
    """Return the list under `key`, which is either structured or JSON text."""
    messages = _read_value(attributes, (key,))
    if isinstance(messages, str) and messages.startswith("["):
        raise TruncatedPayloadError
    if isinstance(messages, list):
        return list(map(decode_attribute, messages)) or None
    return None


def _select_first_choice(messages: list[Any]) -> list[Any]:
    """Keep one of a model's alternative replies. Each alternative has a `finish_reason`.

    Some instrumentations list each item of one reply as a message. Those include a tool call or
    reasoning, or are the chunks of a stream, which end with the only `finish_reason`.
    """
    if len(messages) > 1 and all(map(_is_finished_text, messages)):
        return messages[:1]
    return messages


def _is_finished_text(message: Any) -> bool:
    parts = message.get("parts") if isinstance(message, dict) else None
    return (
        isinstance(parts, list)
        and bool(parts and message.get("finish_reason"))
        and all(isinstance(part, dict) and part.get("type") == "text" for part in parts)
    )


def _read_flat_messages(
    span: Span, openinference_prefix: str, legacy_prefix: str, raw_key: str
) -> list[Any] | None:
    """Rebuild the messages from keys such as `gen_ai.prompt.0.role`."""
    attributes = span.attributes
    if _has_value(attributes, raw_key) and (
        span.dropped_attribute_count or span.scope_name.endswith(_RAW_PAYLOAD_SCOPES)
    ):
        return None
    prefixes = (openinference_prefix, legacy_prefix)
    fields_by_index: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefixes) and value not in _HIDDEN_VALUES:
            _, _, index, *path = key.split(".", 3)
            if path:
                fields_by_index.setdefault(index, {})[path[0].removeprefix("message.")] = value
    if not fields_by_index:
        return None
    # An SDK drops the attributes after its limit, so the last one is where the list was cut.
    if span.dropped_attribute_count and next(reversed(attributes)).startswith(prefixes):
        raise TruncatedPayloadError
    is_output = raw_key == "output.value"
    messages = [
        _build_flat_message(fields, "assistant" if is_output else "user")
        for fields in _sort_by_index(fields_by_index)
    ]
    is_choice_list = is_output and not any(message["tool_calls"] for message in messages)
    if is_choice_list:
        return [message for message in messages if message["content"]][:1] or messages[:1]
    return messages


def _has_value(attributes: dict[str, Any], key: str) -> bool:
    return attributes.get(key) not in (None, "", *_HIDDEN_VALUES)


def _sort_by_index(fields_by_index: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    indexes = sorted(filter(str.isdecimal, fields_by_index), key=lambda index: (len(index), index))
    return [fields_by_index[index] for index in indexes]


def _build_flat_message(fields: dict[str, Any], default_role: str) -> dict[str, Any]:
    """Convert the flat `fields` of one message to OpenAI's format."""
    lists: dict[str, dict[str, dict[str, Any]]] = {"contents": {}, "tool_calls": {}}
    for key, value in fields.items():
        name, _, rest = key.partition(".")
        if name in lists:
            index, _, path = rest.partition(".")
            lists[name].setdefault(index, {})[path.rpartition(".")[2]] = value
    content = fields.get("content")
    # OpenLLMetry records a list of content blocks as JSON text.
    if isinstance(content, str) and content.startswith('[{"') and '"type"' in content:
        content = decode_attribute(content)
    calls = _sort_by_index(lists["tool_calls"])
    if "function_call_name" in fields:
        arguments = fields.get("function_call_arguments_json")
        calls.append({"name": fields["function_call_name"], "arguments": arguments})
    return {
        "role": fields.get("role") or default_role,
        "content": _sort_by_index(lists["contents"]) or content,
        "tool_calls": calls or None,
        "tool_call_id": fields.get("tool_call_id"),
        "name": fields.get("name"),
    }


def _read_ai_sdk_response(attributes: dict[str, Any]) -> list[Any] | None:
    text = get_first_value(attributes, ("ai.response.text", "ai.response.object", "ai.result.text"))
    raw_calls = decode_attribute(attributes.get("ai.response.toolCalls"))
    calls = [
        {"id": call.get("toolCallId"), "name": call.get("toolName"), **call}
        for call in (raw_calls if isinstance(raw_calls, list) else ())
        if isinstance(call, dict)
    ]
    return [{"role": "assistant", "content": text, "tool_calls": calls}] if text or calls else None


def _read_input_events(events: list[SpanEvent]) -> Any:
    messages = []
    for event in events:
        if role := _INPUT_EVENT_ROLES.get(event.name):
            messages.append(_build_event_message(_get_event_fields(event), role))
        elif payload := _read_payload(event.attributes, ("gen_ai.input.messages", "gen_ai.prompt")):
            return payload
    return messages or None


def _read_output_events(events: list[SpanEvent]) -> Any:
    for event in events:
        if event.name == "gen_ai.choice":
            fields = _get_event_fields(event)
            if not fields.get("index"):
                message = decode_attribute(fields.get("message"))
                if isinstance(message, dict):
                    fields |= message
                elif message:
                    fields["content"] = message
                return [_build_event_message(fields, "assistant")]
        elif payload := _read_messages(event.attributes, "gen_ai.output.messages"):
            return _select_first_choice(payload)
        elif payload := _read_payload(event.attributes, ("gen_ai.completion",)):
            return payload
    return None


def _get_event_fields(event: SpanEvent) -> dict[str, Any]:
    body = decode_attribute(event.body or event.attributes.get("gen_ai.event.content"))
    if isinstance(body, dict):
        return event.attributes | body
    return {"content": body, **event.attributes}


def _build_event_message(fields: dict[str, Any], role: str) -> dict[str, Any]:
    content = fields.get("content")
    if isinstance(content, dict) and "parts" in content:
        return {"role": role, **content}  # Gemini's whole message, in whichever role.
    if isinstance(content, str) and content.startswith('[{"'):
        content = decode_attribute(content)
    return {
        "role": role,
        "content": None if content in _HIDDEN_VALUES else content,
        "tool_calls": decode_attribute(fields.get("tool_calls")),
        "tool_call_id": fields.get("id"),
    }


def _is_tool_definition(item: Any) -> bool:
    """Detect a tool's schema, which Langfuse's LangChain handler appends as a tool message."""
    return (
        isinstance(item, dict)
        and item.get("role") == "tool"
        and isinstance(content := item.get("content"), dict)
        and "tool_call_id" not in item
        and not content.keys().isdisjoint(("function", "input_schema", "parameters"))
    )


def _convert_adk_context(item: Any) -> list[Any]:
    """Return `item`, or the replies that it quotes if it is ADK's account of another agent.

    After a transfer, ADK gives the other agents' messages to the model in the role of the user.
    """
    parts = item.get("parts") if isinstance(item, dict) and item.get("role") == "user" else None
    if not (isinstance(parts, list) and parts):
        return [item]
    texts = [
        to_text(part.get("text") or part.get("content")) for part in parts if isinstance(part, dict)
    ]
    if not (len(texts) > 1 and texts[0].startswith(_ADK_CONTEXT_PREFIX)):
        return [item]
    matches = filter(None, map(_ADK_QUOTED_REPLY.match, texts[1:]))
    return [
        {"role": "assistant", "content": _ADK_QUOTE_MARKER.sub("", match[1])} for match in matches
    ]


def _unwrap_arguments(arguments: Any) -> Any:
    """Remove the envelope that a decorator or a callback handler puts around tool arguments."""
    if isinstance(arguments, dict):
        if "input_str" in arguments:
            return arguments.get("inputs") or arguments["input_str"]
        if arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
            return arguments["kwargs"]
    return arguments


def _unwrap_result(result: Any) -> Any:
    """Remove the envelope that OpenLLMetry or OpenInference's ADK support puts around a result."""
    if isinstance(result, dict):
        if result.keys() == {"output", "kwargs"}:
            return result["output"]
        if "response" in result and result.keys() <= {"id", "name", "response"}:
            return result["response"]
    return result
