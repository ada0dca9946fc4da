"""The attributes in which each dialect records a span's kind, thread, metadata, usage and error."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal

from monitor.domain.conversation import AgentUsage, StopReason, parse_thread_id
from monitor.domain.json import decode_json
from monitor.sources.otlp.spans import Span
from monitor.transcripts.message_formats import to_text

#: "chain" is any other step that may wrap a turn. The model calls inside an "auxiliary" span, such
#: as a guardrail, are not part of the conversation. An "event" is a log record of another span.
type SpanKind = Literal["agent", "chain", "model", "tool", "auxiliary", "event"]

_KIND_KEYS = (
    "openinference.span.kind",
    "langsmith.span.kind",
    "gen_ai.operation.name",
    "langfuse.observation.type",
    "traceloop.span.kind",
    "llm.request.type",
)
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(["agent", "invoke_agent"], "agent"),
    **dict.fromkeys(["chain", "workflow", "invoke_workflow", "task", "execute_task"], "chain"),
    **dict.fromkeys(["llm", "chat", "generation", "generate_content"], "model"),
    **dict.fromkeys(["text_completion", "completion"], "model"),
    **dict.fromkeys(["tool", "execute_tool"], "tool"),
    **dict.fromkeys(["embedding", "embeddings", "retriever", "retrieval"], "auxiliary"),
    **dict.fromkeys(["rerank", "reranker", "guardrail", "evaluator", "prompt"], "auxiliary"),
    **dict.fromkeys(["parser", "create_agent", "handoff", "agent_handoff", "event"], "auxiliary"),
}
_MODEL_KEYS = ("gcp.vertex.agent.llm_request", "gen_ai.request.model", "llm.model_name")
_TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_CALL_ID_KEYS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_TOOL_DEFINITION_KEYS = (
    "gen_ai.tool.definitions",
    "llm.tools.0.tool.json_schema",
    "ai.prompt.tools",
)

# `langsmith.trace.session_id` is absent on purpose: it identifies the project.
_THREAD_KEYS = ("gen_ai.conversation.id", "session.id", "langfuse.session.id", "conversation.id")
_THREAD_METADATA_KEYS = (
    "thread_id", "session_id", "conversation_id", "threadId", "sessionId", "conversationId",
    "chat_id", "chatId", "langfuse_session_id", "gcp.vertex.agent.session_id",
)  # fmt: skip

_METADATA_PREFIXES = (
    "langsmith.metadata.",
    "traceloop.association.properties.",
    "ai.telemetry.metadata.",
    "ai.settings.context.",
    "ai.settings.runtimeContext.",
)
#: Langfuse encodes each of these values as JSON.
_JSON_METADATA_PREFIXES = ("langfuse.trace.metadata.", "langfuse.observation.metadata.")
_METADATA_OBJECT_KEYS = ("metadata", "langfuse.trace.metadata", "langfuse.observation.metadata")
_METADATA_ALIASES = {
    **dict.fromkeys(["user.id", "enduser.id", "langfuse.user.id"], "user_id"),
    **dict.fromkeys(["deployment.environment", "deployment.environment.name"], "environment"),
    **dict.fromkeys(["langfuse.version", "traceloop.entity.version"], "version"),
    "langfuse.environment": "environment",
    "langfuse.release": "release",
    "gen_ai.agent.version": "agent_version",
    "gen_ai.prompt.version": "prompt_version",
    "service.version": "service.version",
    **dict.fromkeys(["gen_ai.request.model", "llm.model_name"], "model"),
    # Internal to the LangChain integrations.
    "langfuse.observation.metadata.is_langchain_root": "",
    "langfuse.observation.metadata.tags": "",
    "langsmith.metadata._type": "",
}
#: An attribute in any other namespace was set by the application, and is metadata.
_STANDARD_NAMESPACES = frozenset({
    "agent", "agent_name", "ai", "all_messages_events", "client", "code", "container", "db",
    "embedding", "error", "events", "exception", "final_result", "gcp", "gen_ai", "graph", "host",
    "http", "input", "k8s", "langfuse", "langsmith", "llm", "logfire", "metadata", "model_name",
    "model_request_parameters", "net", "network", "openai", "openinference", "operation", "os",
    "otel", "output", "process", "pydantic_ai", "reranker", "resource", "retrieval", "server",
    "service", "session", "tag", "telemetry", "thread", "tool", "tool_arguments", "tool_call",
    "tool_response", "traceloop", "url", "user", "user_agent",
})  # fmt: skip
_TAG_KEYS = ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags")

_TOKEN_KEY_PAIRS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("ai.usage.inputTokens", "ai.usage.outputTokens"),
    ("ai.usage.promptTokens", "ai.usage.completionTokens"),
    ("gen_ai.aggregated_usage.input_tokens", "gen_ai.aggregated_usage.output_tokens"),
)
_COST_KEYS = ("operation.cost", "llm.cost.total", "gen_ai.usage.cost")
#: A larger token count or cost is invalid, and could overflow a sum in the database.
_MAX_USAGE_VALUE = 1e9

_CANCELLATION = re.compile(r"(?:\w+\.)*(?:CancelledError|GeneratorExit|AbortError)\b")


def get_first_value(attributes: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """Return the first value of `keys` that is neither None nor an empty string."""
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            return value
    return None


def decode_attribute(value: Any) -> Any:
    """Decode `value` if it is a JSON object, array or string, and otherwise return it."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            return decode_json(value.encode())
        except ValueError:
            return value
    return value


def get_span_kind(span: Span) -> SpanKind:
    """Return the function of `span` in its trace."""
    attributes = span.attributes
    if span.is_log_record:
        return "event"
    if operation := to_text(attributes.get("ai.operationId")):
        if operation.endswith((".doGenerate", ".doStream")):
            return "model"
        if operation.startswith(("ai.embed", "ai.rerank")):
            return "auxiliary"
        return "tool" if operation == "ai.toolCall" else "agent"
    for key in _KIND_KEYS:
        if key in attributes and (kind := _KINDS.get(to_text(attributes[key]).lower())):
            return "auxiliary" if kind == "tool" and _is_pseudo_tool(span) else kind
    if "gen_ai.tool.name" in attributes:
        return "tool"
    is_model = "gen_ai.operation.name" not in attributes and (
        any(key in attributes for key in _MODEL_KEYS) or "gen_ai.prompt.0.role" in attributes
    )
    return "model" if is_model else "chain"


def _is_pseudo_tool(span: Span) -> bool:
    """Detect ADK's summary of parallel calls, and the OpenAI Agents SDK's change of agent."""
    return get_tool_name(span).startswith(("(merged", "handoff to ")) or span.name == "handoff"


def get_tool_name(span: Span) -> str:
    """Return the name of the tool that `span` ran."""
    name = get_first_value(span.attributes, _TOOL_NAME_KEYS)
    return to_text(name) or span.name.removeprefix("execute_tool ")


def get_tool_call_id(span: Span) -> str:
    """Return the id of the call that the tool span `span` answers, or an empty string."""
    return to_text(get_first_value(span.attributes, _TOOL_CALL_ID_KEYS))


def has_tool_definitions(span: Span) -> bool:
    """Return whether the model of `span` was offered tools."""
    return get_first_value(span.attributes, _TOOL_DEFINITION_KEYS) not in (None, "[]", [])


def read_metadata(span: Span, segment_keys: Iterable[str]) -> dict[str, Any]:
    """Return what the application attached to `span` or its resource, without dialect prefixes.

    An attribute that `segment_keys` names is included even if it is a standard one.
    """
    metadata: dict[str, Any] = {}
    for attributes in (span.resource_attributes, span.attributes):
        for key, value in attributes.items():
            if name := _get_metadata_name(key):
                is_json = key.startswith(_JSON_METADATA_PREFIXES)
                metadata[name] = decode_attribute(value) if is_json else value
        for key in _METADATA_OBJECT_KEYS:
            if key in attributes and isinstance(fields := decode_attribute(attributes[key]), dict):
                metadata |= fields
        metadata |= {key: attributes[key] for key in segment_keys if key in attributes}
    return metadata


@lru_cache(maxsize=4096)
def _get_metadata_name(key: str) -> str:
    """Return the metadata key for the attribute `key`, or an empty string if it is not metadata."""
    if key in _METADATA_ALIASES:
        return _METADATA_ALIASES[key]
    for prefix in (*_METADATA_PREFIXES, *_JSON_METADATA_PREFIXES):
        if key.startswith(prefix):
            return key.removeprefix(prefix)
    return "" if key.partition(".")[0] in _STANDARD_NAMESPACES else key


def read_tags(span: Span) -> list[str]:
    """Return the tags of `span`."""
    tags = decode_attribute(get_first_value(span.attributes, _TAG_KEYS))
    if isinstance(tags, str):
        return [tag.strip() for tag in tags.split(",")]
    return list(map(to_text, tags)) if isinstance(tags, list) else []


def find_thread_id(
    span: Span, metadata: Mapping[str, Any], thread_key: str
) -> tuple[str | None, int]:
    """Return the thread id of `span`, and its priority among the ids of the trace.

    The priority is 2 for the value of `thread_key`, 0 for an id that the framework may have
    generated, and otherwise 1.
    """
    attributes = span.attributes
    if thread_key:
        for fields in (attributes, metadata, span.resource_attributes):
            if thread_id := parse_thread_id(fields.get(thread_key)):
                return thread_id, 2
    # Pydantic AI generates a conversation id if the application passes none.
    is_pydantic_ai = span.scope_name == "pydantic-ai"
    fallback_id = attributes.get("gen_ai.conversation.id") if is_pydantic_ai else None
    for fields, keys in (
        (attributes, _THREAD_KEYS),
        (metadata, _THREAD_METADATA_KEYS),
        (attributes, _THREAD_METADATA_KEYS),
    ):
        for key in keys:
            value = fields.get(key)
            if value is not None and value != fallback_id and (thread_id := parse_thread_id(value)):
                return thread_id, 1
    return fallback_id and parse_thread_id(fallback_id), 0


def read_usage(attributes: Mapping[str, Any]) -> AgentUsage | None:
    """Return the tokens and cost in `attributes`, or None if there are none."""
    cost = _parse_amount(get_first_value(attributes, _COST_KEYS))
    if isinstance(
        costs := decode_attribute(attributes.get("langfuse.observation.cost_details")), dict
    ):
        cost = _parse_amount(costs.get("total")) or _sum_amounts(costs, "")
    for input_key, output_key in _TOKEN_KEY_PAIRS:
        if input_key in attributes or output_key in attributes:
            input_tokens = _parse_amount(attributes.get(input_key)) or 0
            output_tokens = _parse_amount(attributes.get(output_key)) or 0
            return AgentUsage(int(input_tokens), int(output_tokens), cost)
    counts = decode_attribute(attributes.get("langfuse.observation.usage_details"))
    if isinstance(counts, dict):
        # Langfuse's counts are disjoint: `input` excludes `input_cache_read`.
        input_tokens = _parse_amount(counts.get("prompt_tokens")) or _sum_amounts(counts, "input")
        output_tokens = _parse_amount(counts.get("completion_tokens")) or _sum_amounts(
            counts, "output"
        )
        return AgentUsage(int(input_tokens), int(output_tokens), cost)
    return None if cost is None else AgentUsage(cost_usd=cost)


def _sum_amounts(amounts: Mapping[str, Any], key_part: str) -> float:
    return math.fsum(_parse_amount(value) or 0 for key, value in amounts.items() if key_part in key)


def _parse_amount(value: Any) -> float | None:
    if value is None:
        return None
    try:
        amount = float(value)
    except TypeError, ValueError, OverflowError:
        return None
    return amount if 0 <= amount <= _MAX_USAGE_VALUE else None


def read_error(span: Span) -> tuple[str, StopReason]:
    """Return the error of `span` or an empty string, and whether it was a deliberate stop."""
    attributes = span.attributes
    match attributes.get("langsmith.metadata.ls_run_status"):
        case "cancelled":
            stop_reason: StopReason = "cancelled"
        case "interrupted":
            stop_reason = "interrupted"
        case _:
            stop_reason = ""
    exception = next((event for event in span.events if event.name.endswith("exception")), None)
    details = exception.attributes if exception else {}
    error_type = to_text(details.get("exception.type") or attributes.get("error.type"))
    message = to_text(
        details.get("exception.message")
        or span.status_message
        or attributes.get("langfuse.observation.status_message")
    )
    # LangSmith's exporter wraps the `repr` of the original exception in a plain `Exception`.
    error_type = error_type.rpartition(".")[2].removeprefix("Exception")
    text = message if message.startswith(error_type) else f"{error_type}: {message}".strip(": ")
    is_error = (
        span.is_error
        or "error.type" in attributes
        or attributes.get("langfuse.observation.level") == "ERROR"
    )
    if not (is_error or "Interrupt(value=" in text):
        return "", stop_reason
    if not is_error and not text.startswith("GraphInterrupt"):
        text = f"GraphInterrupt: {text}"
    return text or "error", "cancelled" if _CANCELLATION.match(text) else stop_reason
