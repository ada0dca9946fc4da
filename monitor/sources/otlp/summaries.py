"""Reduction of one span to the redacted facts from which a turn is built."""

import hashlib
from copy import replace
from itertools import islice
from typing import Any

from msgspec import Struct

from monitor.domain.conversation import AgentUsage, Message, StopReason, ToolCall, TraceStep
from monitor.domain.project_config import ProjectConfig
from monitor.sources.otlp import attributes, payloads
from monitor.sources.otlp.attributes import SpanKind
from monitor.sources.otlp.spans import Span
from monitor.transcripts import steps
from monitor.transcripts.failures import find_error_payload
from monitor.transcripts.history import MAX_LOOKBACK_MESSAGES
from monitor.transcripts.message_formats import has_content, to_text
from monitor.transcripts.metadata import MAX_METADATA_KEYS, MAX_METADATA_LENGTH, flatten_metadata
from monitor.transcripts.payloads import (
    find_reply_messages,
    find_request_messages,
    get_value_at_path,
    iter_messages_reversed,
)
from monitor.transcripts.redaction import Redactor, redact_messages
from monitor.transcripts.workers import relabel_run_messages

_MAX_ERROR_LENGTH = 4_000
# Limits on a payload that contains no messages.
_MAX_PAYLOAD_DEPTH = 5
_MAX_PAYLOAD_VALUES = 100
_MAX_PAYLOAD_TEXT_LENGTH = 2_000
#: The OpenAI Agents SDK can replace the history with such a message when it changes agent.
_HANDOFF_SUMMARY_PREFIX = "For context, here is the conversation so far"
_ADK_RESULT_PREFIX = '{"result":"'


class SpanSummary(Struct, kw_only=True, omit_defaults=True):
    """A span or log record, redacted except for `thread_id`. Its fields are a stored format."""

    trace_id: str
    span_id: str
    #: Distinguishes the log records of one span. Empty for the span itself.
    record_id: str = ""
    parent_id: str = ""
    kind: SpanKind
    #: For a tool span, the name of the tool.
    name: str = ""
    scope_name: str = ""
    started_at: float
    ended_at: float
    thread_id: str | None = None
    #: Of the thread ids in a trace, one with the highest priority is used.
    thread_priority: int = 0
    #: The latest messages of the input. For a tool span, its call.
    inputs: tuple[Message, ...] = ()
    #: The latest messages of the output. For a tool span, its result.
    outputs: tuple[Message, ...] = ()
    #: The number of input messages, including the history that `inputs` omits.
    input_count: int = 0
    #: The input, if it has no messages or resumes a paused run.
    input_payload: Any = None
    #: The output without its messages, if it has none or also reports an error or a pause.
    output_payload: Any = None
    has_tools: bool = False
    error: str = ""
    stop_reason: StopReason = ""
    usage: AgentUsage | None = None
    metadata: dict[str, str] = {}
    tags: tuple[str, ...] = ()
    value_digests: tuple[str, ...] = ()
    has_dropped_attributes: bool = False
    #: An attribute limit removed part of the messages, so they were not read.
    is_truncated: bool = False

    @property
    def key(self) -> str:
        """Identifies this span or log record within its trace, and is the same on a retry."""
        return self.span_id + self.record_id

    @property
    def has_text(self) -> bool:
        return any(message.text for message in self.inputs + self.outputs)


def summarize_span(
    span: Span, config: ProjectConfig, redactor: Redactor, *, keep_history: bool = False
) -> SpanSummary:
    """Reduce and redact `span`. Never raises: a malformed span gets a summary without content.

    Unless `keep_history` is set, messages before the previous exchange are omitted.
    """
    recorder = redactor.start_recording()
    summary = SpanSummary(
        trace_id=span.trace_id,
        span_id=span.span_id,
        record_id=_hash_log_record(span) if span.is_log_record else "",
        parent_id=span.parent_id,
        kind=attributes.get_span_kind(span),
        name=recorder.redact_and_truncate(span.name, MAX_METADATA_LENGTH),
        scope_name=recorder.redact_and_truncate(span.scope_name, MAX_METADATA_LENGTH),
        started_at=span.started_at,
        ended_at=max(span.started_at, span.ended_at),
        has_dropped_attributes=bool(span.dropped_attribute_count or span.dropped_event_count),
    )
    if span.is_log_record and span.events:
        span = replace(span, attributes=span.events[0].attributes | span.attributes)
    try:
        is_graph_node = _add_context(summary, span, config, recorder)
        if summary.kind == "tool":
            _add_tool_messages(summary, span, recorder)
        elif summary.kind != "auxiliary" and not (is_graph_node and summary.kind == "chain"):
            _add_messages(summary, span, config, recorder, keep_history)
    except payloads.TruncatedPayloadError:
        summary.is_truncated = True
    except Exception:  # One malformed span must not fail its request. Its turn is unreadable.
        summary.inputs = summary.outputs = ()
    summary.value_digests = tuple(recorder.value_digests)
    return summary


def _hash_log_record(span: Span) -> str:
    content = to_text([span.started_at, span.events]).encode(errors="replace")
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _add_context(
    summary: SpanSummary, span: Span, config: ProjectConfig, redactor: Redactor
) -> bool:
    """Set the thread, usage, error and metadata. Return whether `span` is inside a graph node."""
    metadata = attributes.read_metadata(span, config.segments)
    summary.thread_id, summary.thread_priority = attributes.find_thread_id(
        span, metadata, config.thread_key
    )
    summary.usage = attributes.read_usage(span.attributes)
    error, summary.stop_reason = attributes.read_error(span)
    summary.error = error and redactor.redact_and_truncate(error, _MAX_ERROR_LENGTH)
    is_graph_node = "langgraph_node" in metadata
    if summary.kind == "model":
        summary.has_tools = attributes.has_tool_definitions(span)
    if summary.kind not in ("tool", "auxiliary"):
        summary.metadata = flatten_metadata(metadata, redactor)
        if not is_graph_node:
            summary.tags = tuple(
                redactor.redact_and_truncate(tag, MAX_METADATA_LENGTH)
                for tag in attributes.read_tags(span)[:MAX_METADATA_KEYS]
            )
    return is_graph_node


def _add_tool_messages(summary: SpanSummary, span: Span, redactor: Redactor) -> None:
    name, call_id = attributes.get_tool_name(span), attributes.get_tool_call_id(span)
    summary.name = redactor.redact_identifier(name)
    call = ToolCall(name, to_text(payloads.read_input(span, "tool")), call_id)
    output = payloads.read_output(span, "tool")
    step = TraceStep("tool", name, span.started_at, None, output, summary.error or None)
    results = [
        replace(_unwrap_adk_result(result), id=result.id or call_id)
        for result in steps.build_tool_messages([step])[1:]
    ]
    messages = _redact([Message("assistant", tool_calls=(call,)), *results], redactor)
    summary.inputs, summary.outputs = messages[:1], messages[1:]


def _add_messages(
    summary: SpanSummary, span: Span, config: ProjectConfig, redactor: Redactor, keep_history: bool
) -> None:
    # A log record describes a model call.
    is_model_call = summary.kind in ("model", "event")
    kind: SpanKind = "model" if is_model_call else summary.kind
    inputs, outputs = payloads.read_input(span, kind), payloads.read_output(span, kind)
    if not is_model_call:
        inputs = _apply_path(inputs, config.input_path, "inputs.")
        outputs = _apply_path(outputs, config.output_path, "outputs.")

    is_resumed = not is_model_call and steps.parse_resume_message(inputs) is not None
    raw_inputs = [] if is_resumed else find_request_messages(inputs) or []
    summary.input_count = len(raw_inputs)
    error_payload = None if is_model_call else find_error_payload(outputs)
    raw_outputs = find_reply_messages(error_payload.remaining_outputs if error_payload else outputs)
    if not is_model_call:
        raw_inputs, raw_outputs = relabel_run_messages(raw_inputs, raw_outputs)
    input_messages, input_start = _parse_latest_messages(raw_inputs, keep_history)
    output_messages, output_start = _parse_latest_messages(raw_outputs or [], keep_history)
    messages = _redact(input_messages + output_messages, redactor)
    summary.inputs = messages[input_start : len(input_messages)]
    summary.outputs = messages[len(input_messages) + output_start :]
    if is_model_call:
        return
    if not input_messages:
        summary.input_payload = _PayloadRedactor(redactor).redact_value("", inputs)
    is_paused = isinstance(outputs, dict) and "__interrupt__" in outputs
    if is_paused or error_payload or not output_messages:
        summary.output_payload = _PayloadRedactor(redactor).redact_value("", outputs)


def _apply_path(payload: Any, path: str, optional_prefix: str) -> Any:
    """Return the value at `path`, or `payload` if there is none."""
    if path:
        for candidate_path in (path, path.removeprefix(optional_prefix)):
            if (value := get_value_at_path(payload, candidate_path)) is not None:
                return value
    return payload


def _parse_latest_messages(
    raw_messages: list[Any], keep_history: bool
) -> tuple[list[Message], int]:
    """Parse the current exchange and the one before it, or all with `keep_history`.

    Also returns the number of leading messages that are only context for redaction: they contain
    the question that the first exchange answers.
    """
    reversed_messages = filter(_is_conversation_message, iter_messages_reversed(raw_messages))
    messages: list[Message] = []
    request_index = None
    has_earlier_reply = False
    for message in reversed_messages:
        if message.role == "assistant" and messages and _has_only_tool_calls(messages[-1]):
            # OpenLLMetry lists each of the parallel calls in a history as a message.
            message = replace(message, tool_calls=message.tool_calls + messages.pop().tool_calls)
        messages.append(_unwrap_adk_result(message))
        if keep_history:
            continue
        if request_index is None:
            request_index = len(messages) if message.role == "user" else None
        elif len(messages) - request_index > 2 * MAX_LOOKBACK_MESSAGES:
            break
        elif message.role != "user":
            has_earlier_reply = True
        elif has_earlier_reply:
            break
    retained_count = len(messages)
    for message in islice(reversed_messages, MAX_LOOKBACK_MESSAGES):
        messages.append(message)
        if message.role == "assistant":
            break
    return messages[::-1], len(messages) - retained_count


def _is_conversation_message(message: Message) -> bool:
    return has_content(message) and not message.text.startswith(_HANDOFF_SUMMARY_PREFIX)


def _has_only_tool_calls(message: Message) -> bool:
    return bool(message.tool_calls) and not (message.text or message.note)


def _unwrap_adk_result(message: Message) -> Message:
    """Return a tool's own string, which ADK wraps as `{"result": ...}`."""
    if message.role == "tool" and message.text.startswith(_ADK_RESULT_PREFIX):
        result = attributes.decode_attribute(message.text)
        if isinstance(result, dict) and len(result) == 1:
            return replace(message, text=result["result"])
    return message


def _redact(messages: list[Message], redactor: Redactor) -> tuple[Message, ...]:
    """Redact `messages`, keeping the types of unknown blocks, which the turn counts."""
    return tuple(
        replace(
            redacted,
            unknown_block_types=tuple(map(redactor.redact_identifier, message.unknown_block_types)),
            has_unread_tool_blocks=message.has_unread_tool_blocks,
        )
        if message.unknown_block_types or message.has_unread_tool_blocks
        else redacted
        for message, redacted in zip(messages, redact_messages(messages, redactor), strict=True)
    )


class _PayloadRedactor:
    """Copies a bounded part of one payload, redacted and without its list of messages."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._remaining_count = _MAX_PAYLOAD_VALUES

    def redact_value(self, key: str, value: Any, depth: int = 0) -> Any:
        self._remaining_count -= 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict | list):
            item_count = max(self._remaining_count, 0) if depth < _MAX_PAYLOAD_DEPTH else 0
            if isinstance(value, list):
                return [self.redact_value(key, item, depth + 1) for item in value[:item_count]]
            return {
                self._redactor.redact_identifier(name): self.redact_value(name, item, depth + 1)
                for name, item in islice(value.items(), item_count)
                if name != "messages"
            }
        text = to_text(value)
        redacted = self._redactor.redact_field(key, text, _MAX_PAYLOAD_TEXT_LENGTH)
        return value if redacted == text and isinstance(value, int) and len(text) < 10 else redacted
