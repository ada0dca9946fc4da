"""Detection of instrumentation settings that make spans unusable, with the fix for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from monitor.domain.conversation import Trace
from monitor.sources.otlp.summaries import SpanSummary
from monitor.sources.otlp.traces import NO_CONTENT_ERROR, build_traces

type ProblemKind = Literal["no_content", "no_thread_id", "dropped_attributes", "truncated_values"]


class SpanProblem(Struct, frozen=True):
    """A defect in the spans of one framework. It contains no conversation text."""

    kind: ProblemKind
    message: str
    fix: str


class _Framework(Struct, frozen=True):
    name: str
    #: Parts of the names of its instrumentation scopes.
    scope_parts: tuple[str, ...]
    content_fix: str
    thread_fix: str


_GENAI_CONTENT_FIX = (
    "Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY in the agent's environment. "
    "The older value `true` captures nothing, and EVENT_ONLY needs a log exporter."
)
_GENERIC_FRAMEWORK = _Framework(
    "OpenTelemetry GenAI",
    (),
    _GENAI_CONTENT_FIX,
    "Set the attribute gen_ai.conversation.id on any span of each turn.",
)
# The first match wins, so an instrumentation precedes the frameworks that it covers.
_FRAMEWORKS = (
    _Framework(
        "OpenInference",
        ("openinference",),
        "Unset the OPENINFERENCE_HIDE_* variables and the hide_* options of TraceConfig in the "
        "agent. With the OpenAI Agents SDK, also leave trace_include_sensitive_data on.",
        "Run each turn inside `with openinference.instrumentation.using_session(conversation_id)`.",
    ),
    _Framework(
        "Google ADK",
        ("gcp.vertex.agent",),
        _GENAI_CONTENT_FIX,
        "Pass the same session_id to Runner.run_async on each turn.",
    ),
    _Framework(
        "Pydantic AI",
        ("pydantic-ai",),
        "Instrument the agent with InstrumentationSettings(include_content=True).",
        "Pass the same conversation_id to Agent.run on each turn.",
    ),
    _Framework(
        "Langfuse",
        ("langfuse",),
        "Remove capture_input=False and capture_output=False from @observe, and unset "
        "LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED in the agent's environment.",
        "Run each turn inside `with langfuse.propagate_attributes(session_id=conversation_id)`.",
    ),
    _Framework(
        "LangSmith",
        ("langsmith",),
        "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS in the agent's environment.",
        "Set thread_id in the metadata of each turn's root run.",
    ),
    _Framework(
        "OpenAI Agents SDK",
        ("genai.openai_agents",),
        _GENAI_CONTENT_FIX + " Also instrument the OpenAI client, which records the messages.",
        "Pass RunConfig(group_id=conversation_id) to Runner.run on each turn.",
    ),
    _Framework(
        "LangChain",
        ("genai.langchain",),
        _GENAI_CONTENT_FIX,
        'Pass config={"configurable": {"thread_id": conversation_id}} on each turn.',
    ),
    _Framework(
        _GENERIC_FRAMEWORK.name,
        ("instrumentation.genai.", "_v2", "util.genai"),
        _GENERIC_FRAMEWORK.content_fix,
        _GENERIC_FRAMEWORK.thread_fix,
    ),
    _Framework(
        "OpenLLMetry",
        ("traceloop", "instrumentation.openai", "instrumentation.langchain", ".anthropic"),
        "Set TRACELOOP_TRACE_CONTENT=true in the agent's environment.",
        'Call Traceloop.set_association_properties({"session_id": conversation_id}) on each turn.',
    ),
)
_AI_SDK_SCOPES = ("ai", "gen_ai")
_AI_SDK = _Framework(
    "Vercel AI SDK",
    (),
    "Remove recordInputs: false and recordOutputs: false from the call's telemetry options.",
    "Return gen_ai.conversation.id from enrichSpan of @ai-sdk/otel. Before version 7, pass "
    "experimental_telemetry: { isEnabled: true, metadata: { sessionId } }.",
)

_DESCRIPTIONS: dict[ProblemKind, str] = {
    "no_content": "contain no message text",
    "no_thread_id": "have no conversation id",
    "dropped_attributes": "lost attributes or events to the SDK's count limit",
    "truncated_values": "have messages that the SDK's length limit cut off",
}
_THREAD_KEY_FIX = " If another attribute has the id, name it in MONITOR_THREAD_KEY."
_LIMIT_FIXES: dict[ProblemKind, str] = {
    "dropped_attributes": "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000 and "
    "OTEL_SPAN_EVENT_COUNT_LIMIT=10000 in the agent's environment.",
    "truncated_values": "Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT in the agent's environment.",
}


def diagnose_spans(summaries: Iterable[SpanSummary]) -> list[SpanProblem]:
    """Return the problems in `summaries`, which may be of many traces, the most frequent first."""
    summaries_by_trace = defaultdict[str, list[SpanSummary]](list)
    for summary in summaries:
        summaries_by_trace[summary.trace_id].append(summary)
    diagnosis = SpanDiagnosis()
    for trace_summaries in summaries_by_trace.values():
        diagnosis.add_trace(trace_summaries, build_traces(trace_summaries))
    return diagnosis.list_problems()


class SpanDiagnosis:
    """Counts the problems of many traces."""

    def __init__(self) -> None:
        self._trace_count = 0
        self._problem_counts = Counter[tuple[ProblemKind, _Framework]]()

    def add_trace(self, summaries: Sequence[SpanSummary], turns: Sequence[Trace]) -> None:
        """Count the `summaries` of one trace id, of which `build_traces` made `turns`."""
        if not turns:
            return
        self._trace_count += 1
        checks: dict[ProblemKind, bool] = {
            "no_content": any(turn.read_error == NO_CONTENT_ERROR for turn in turns),
            "no_thread_id": not all(turn.thread_id for turn in turns),
            "dropped_attributes": any(span.has_dropped_attributes for span in summaries),
            "truncated_values": any(
                span.is_truncated and not span.has_dropped_attributes for span in summaries
            ),
        }
        for kind, is_present in checks.items():
            if is_present:
                self._problem_counts[kind, _detect_framework(summaries)] += 1

    def list_problems(self) -> list[SpanProblem]:
        """Return the problems so far, the most frequent first."""
        problems = []
        for (kind, framework), count in self._problem_counts.most_common():
            fixes = _LIMIT_FIXES | {
                "no_content": framework.content_fix,
                "no_thread_id": framework.thread_fix + _THREAD_KEY_FIX,
            }
            message = (
                f"{count:,} of {self._trace_count:,} traces {_DESCRIPTIONS[kind]} "
                f"({framework.name})."
            )
            problems.append(SpanProblem(kind, message, fixes[kind]))
        return problems


def _detect_framework(summaries: Sequence[SpanSummary]) -> _Framework:
    scope_names = {summary.scope_name for summary in summaries}
    if not scope_names.isdisjoint(_AI_SDK_SCOPES):
        return _AI_SDK
    for framework in _FRAMEWORKS:
        if any(part in name for part in framework.scope_parts for name in scope_names):
            return framework
    return _GENERIC_FRAMEWORK
