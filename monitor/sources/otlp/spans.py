"""An OpenTelemetry span as it was received: independent of the encoding, and not yet redacted."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

#: Includes the keys of thread ids, because an HTTP server span may be the only one that has one.
GENAI_KEY_PREFIXES = (
    "gen_ai.",
    "openinference.",
    "llm.",
    "traceloop.",
    "langfuse.",
    "langsmith.",
    "gcp.vertex.agent.",
    "ai.",
    "session.id",
    "session_id",
    "thread_id",
    "conversation.id",
    "conversation_id",
    "input.value",
)


class SpanEvent(Struct, gc=False):
    """An event of a span, or a log record that refers to one."""

    name: str
    timestamp: float
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The body of a log record.
    body: Any = None


class Span(Struct, kw_only=True, gc=False):
    """A finished span. Ids are lowercase hex, and times are Unix seconds."""

    trace_id: str
    span_id: str
    #: Empty for a root.
    parent_id: str = ""
    name: str = ""
    started_at: float
    ended_at: float
    #: Whether the status code is `STATUS_CODE_ERROR`.
    is_error: bool = False
    status_message: str = ""
    #: Values are strings, numbers, booleans, None, lists and dicts.
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    resource_attributes: dict[str, Any] = field(default_factory=dict)
    #: The name of the instrumentation scope.
    scope_name: str = ""
    dropped_attribute_count: int = 0
    dropped_event_count: int = 0
    #: This is a log record, which is the only item of `events`. The ids are those of its span.
    is_log_record: bool = False


def has_genai_keys(keys: Iterable[str]) -> bool:
    """Return whether any of the attribute keys or event names `keys` is of a GenAI dialect."""
    return any(key.startswith(GENAI_KEY_PREFIXES) for key in keys)


def is_genai_span(span: Span) -> bool:
    """Return whether `span` can contribute to a turn."""
    return has_genai_keys(span.attributes) or has_genai_keys(event.name for event in span.events)
