"""Conversion of the spans of one OpenTelemetry trace to a `Trace` for each turn."""

import hashlib
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from monitor.domain.conversation import Message, Trace, TraceStep, sum_agent_usage
from monitor.sources.otlp.replies import (
    build_reply,
    get_request_text,
    list_messages_after_request,
    select_conversation_calls,
)
from monitor.sources.otlp.span_tree import SpanTree
from monitor.sources.otlp.summaries import SpanSummary
from monitor.transcripts import steps
from monitor.transcripts.failures import find_error_payload

NO_CONTENT_ERROR = "the spans contain no message text"
TRUNCATED_ERROR = "an OpenTelemetry attribute limit cut off the messages"

_MAX_RECENT_CALLS = 4
#: The `repr` of a generator, a response or a result, which a decorated function returned.
_OBJECT_REPR = re.compile(r"<[\w.]+(?: [^\n]*)?>\Z|[A-Z]\w+(?:\(\w+=|:\n- )")


def build_traces(summaries: Iterable[SpanSummary]) -> list[Trace]:
    """Return the turns in the `summaries` of one trace id, which may repeat and be in any order.

    The first turn has the id of the trace, and later ones have the suffixes -2, -3 and so on.
    """
    summaries = list(summaries)
    tree = SpanTree(summaries)
    keys = "".join(sorted({summary.key for summary in summaries}))
    fingerprint = hashlib.blake2b(keys.encode(), digest_size=8).hexdigest()
    digests = sorted({digest for summary in summaries for digest in summary.value_digests})
    traces: list[Trace] = []
    for spans in _split_into_turns(tree):
        if trace := _build_trace(tree, spans):
            trace.id += f"-{len(traces) + 1}" if traces else ""
            trace.fingerprint = fingerprint
            trace.value_digests = tuple(digests)
            traces.append(trace)
    return traces


def _split_into_turns(tree: SpanTree) -> list[list[SpanSummary]]:
    """Group the spans by turn. An application may keep one trace open for a whole conversation."""
    calls = [span for span in tree.spans if span.kind == "model" and not tree.is_internal(span)]
    start_times = []
    # The previous reply may be followed by other calls, such as one that writes a title.
    recent_calls = deque(calls[:1], maxlen=_MAX_RECENT_CALLS)
    for previous, call in pairwise(calls):
        if call.started_at > previous.started_at and any(
            _is_new_turn(tree, recent_call, call) for recent_call in recent_calls
        ):
            recent_calls.clear()
            own_spans = [call, *tree.list_ancestors(call)]
            own_times = [span.started_at for span in own_spans]
            start_times.append(min(time for time in own_times if time > previous.started_at))
        recent_calls.append(call)
    turns: list[list[SpanSummary]] = [[] for _ in range(len(start_times) + 1)]
    for span in tree.spans:
        index = bisect_right(start_times, span.started_at)
        is_shared = index < len(start_times) and span.ended_at > start_times[index]
        if not (is_shared and span.kind in ("agent", "chain")):
            turns[index].append(span)
    return turns


def _is_new_turn(tree: SpanTree, previous: SpanSummary, call: SpanSummary) -> bool:
    """Return whether the user wrote again between the model calls `previous` and `call`."""
    if not (call.inputs and call.inputs[-1].role == "user"):
        return False
    if call.started_at < previous.ended_at:
        return False
    agent, previous_agent = tree.find_agent(call), tree.find_agent(previous)
    previous_ancestor_ids = {span.span_id for span in tree.list_ancestors(previous)}
    for ancestor in tree.list_ancestors(call):
        if ancestor.span_id in previous_ancestor_ids and (ancestor.inputs or ancestor is agent):
            return False  # Within one invocation, a new user message is the framework's own.
    if previous.outputs and not previous.outputs[-1].tool_calls:
        history = [message for message in call.inputs if message.role == "assistant"]
        if history and history[-1].text == previous.outputs[-1].text:
            return True
    is_same_agent = agent and previous_agent and agent.name == previous_agent.name
    return bool(is_same_agent) and (
        get_request_text(call.inputs) != get_request_text(previous.inputs)
        or call.thread_id != previous.thread_id
    )


def _build_trace(tree: SpanTree, spans: Sequence[SpanSummary]) -> Trace | None:
    """Build the trace of the turn that consists of `spans`, or return None if they are no turn."""
    visible_spans = [span for span in spans if not tree.is_internal(span)]
    all_calls = [span for span in visible_spans if span.kind == "model"]
    calls = select_conversation_calls(all_calls)
    wrappers = [span for span in visible_spans if span.kind in ("agent", "chain")]
    if calls:
        ancestor_ids = {span.span_id for span in tree.list_ancestors(calls[-1])}
        wrappers = [
            span
            for span in wrappers
            if span.span_id in ancestor_ids
            or span.started_at <= calls[-1].started_at <= calls[-1].ended_at <= span.ended_at
        ]
    elif not any(map(_is_invocation, wrappers)):
        return None
    main_spans = [*wrappers, *calls]
    context_spans = [*reversed(tree.list_ancestors(main_spans[0])), *main_spans]
    tools = [span for span in visible_spans if span.kind == "tool"]

    trace = Trace(
        id=spans[0].trace_id,
        thread_id=_select_thread_id([*context_spans, *visible_spans, *spans]),
        name=context_spans[0].name,
        started_at=spans[0].started_at,
        ended_at=max(span.ended_at for span in spans),
        metadata=_merge_metadata(context_spans),
        tags=list(next((span.tags for span in context_spans if span.tags), ())),
        usage=sum_agent_usage(span.usage for span in spans if span.kind == "model")
        or next((span.usage for span in wrappers if span.usage), None),
    )
    reply = _set_payloads(trace, wrappers, calls, tools)
    has_final_reply = bool(reply) and reply[-1].role == "assistant" and not reply[-1].tool_calls
    # An inner error is a failure of the turn only if the agent did not recover from it.
    for span in main_spans[:1] if has_final_reply else [*wrappers, *calls[-1:]]:
        if (span.error and (span.kind != "model" or span is calls[-1])) or span.stop_reason:
            trace.error, trace.stop_reason = span.error or None, span.stop_reason
            break
    # A resumed turn runs the tools that the previous turn requested.
    resumed_messages = list_messages_after_request(calls[0].inputs) if calls and reply else []
    trace.steps = _build_steps(spans, resumed_messages + reply)
    return trace


def _select_thread_id(spans: Sequence[SpanSummary]) -> str | None:
    """Return the first thread id of the highest priority. A sub-agent may have its own."""
    candidates = [span for span in spans if span.thread_id]
    return max(candidates, key=lambda span: span.thread_priority).thread_id if candidates else None


def _merge_metadata(spans: Sequence[SpanSummary]) -> dict[str, Any]:
    """Merge the metadata of `spans`, which are ordered from the outermost. An outer value wins."""
    metadata: dict[str, Any] = {}
    for span in reversed(spans):
        metadata |= span.metadata
    return metadata


def _is_invocation(span: SpanSummary) -> bool:
    """Return whether `span` is a turn even without a model call, as a cached reply is."""
    has_unknown_input = span.input_payload is not None and span.thread_id is not None
    return span.kind == "agent" or bool(span.inputs) or has_unknown_input


def _is_resumed(span: SpanSummary) -> bool:
    return steps.parse_resume_message(span.input_payload) is not None


def _set_payloads(
    trace: Trace,
    wrappers: Sequence[SpanSummary],
    calls: Sequence[SpanSummary],
    tools: Sequence[SpanSummary],
) -> list[Message]:
    """Set the inputs, outputs and read error of `trace`, and return the messages of its reply."""
    request = _build_request(wrappers, calls)
    output_span = next(
        (span for span in wrappers if span.outputs or span.output_payload is not None), None
    )
    reply = build_reply(calls, tools)
    if output_span and output_span.outputs:
        reply = _merge_final_output(reply, output_span.outputs)
        if len(request) == 1 and get_request_text(output_span.outputs) == request[0].text:
            # A graph with a checkpointer receives only the new message, and returns the history.
            reply_length = len(list_messages_after_request(output_span.outputs))
            request = list(output_span.outputs[: len(output_span.outputs) - reply_length])

    trace.inputs = request or next((span.input_payload for span in wrappers[:1]), None)
    trace.outputs = reply
    if resumed_span := next(filter(_is_resumed, wrappers), None):
        trace.inputs = resumed_span.input_payload
        has_state = output_span and get_request_text(output_span.outputs) is not None
        trace.outputs = list(output_span.outputs) if output_span and has_state else request + reply

    payload = output_span.output_payload if output_span else None
    has_output_messages = output_span is not None and bool(output_span.outputs)
    if isinstance(payload, dict) and (has_output_messages or "__interrupt__" in payload):
        trace.outputs = {**payload, "messages": trace.outputs}
    elif payload is not None and (not reply or find_error_payload(payload)):
        trace.outputs, reply = payload, []

    has_request = resumed_span or any(message.text or message.note for message in request)
    has_output = reply or payload is not None or any(span.error for span in [*wrappers, *calls])
    if any(span.is_truncated for span in calls[-1:] or wrappers) and not (
        has_request and has_output_messages
    ):
        trace.read_error = TRUNCATED_ERROR
    elif not has_request and (request or trace.inputs is None):
        trace.read_error = NO_CONTENT_ERROR
    elif not has_output and any(span.usage and span.usage.output_tokens for span in calls):
        # The reply was not recorded, which is different from an agent that gave none.
        trace.read_error = NO_CONTENT_ERROR
    return reply


def _build_request(wrappers: Sequence[SpanSummary], calls: Sequence[SpanSummary]) -> list[Message]:
    """Return the user's new message after its history.

    A model call has the history, but may wrap the message in a prompt template. A wrapper has the
    user's own words, but if it is a decorated function, it has its other arguments too.
    """
    model_inputs = list(calls[0].inputs) if calls else []
    wrapper_inputs = next((list(span.inputs) for span in wrappers if span.inputs), [])
    prompt = get_request_text(model_inputs)
    if prompt is None or get_request_text(wrapper_inputs) is None:
        return wrapper_inputs if prompt is None and wrapper_inputs else model_inputs
    if any(message.role != "user" for message in wrapper_inputs):
        return wrapper_inputs
    if any(message.text == prompt for message in wrapper_inputs):
        return model_inputs
    quoted_messages = [message for message in wrapper_inputs if message.text in prompt]
    # An argument that the prompt does not contain may be an id, or a query that was rewritten.
    candidates = quoted_messages or [
        message for message in wrapper_inputs if " " in message.text or not message.text.isascii()
    ]
    if not candidates:
        return model_inputs
    return [max(candidates, key=lambda message: len(message.text))]


def _merge_final_output(reply: list[Message], outputs: Sequence[Message]) -> list[Message]:
    """Combine the `reply` that the calls show with the `outputs` that the user really got."""
    final_messages = list_messages_after_request(outputs)
    if any(message.role == "tool" for message in final_messages):
        return final_messages
    text_messages = [message for message in final_messages if message.text]
    if not text_messages:
        return reply or final_messages
    texts = [message.text for message in reply if message.role == "assistant" and message.text]
    final_text = text_messages[-1].text
    if texts and len(text_messages) == 1:
        is_copy = "".join(final_text.split()) in (
            "".join(texts[-1].split()),
            "".join("".join(texts).split()),
        )
        if is_copy or _OBJECT_REPR.match(final_text):
            return reply
    tool_messages = [message for message in reply if message.tool_calls or message.role == "tool"]
    tool_texts = {message.text for message in tool_messages if message.role == "assistant"}
    return tool_messages + [message for message in text_messages if message.text not in tool_texts]


def _build_steps(spans: Sequence[SpanSummary], reply: Sequence[Message]) -> list[TraceStep]:
    """Return the interrupts, and the tools that `reply` lacks, such as those of a sub-agent."""
    reply_tool_names = {call.name for message in reply for call in message.tool_calls}
    trace_steps = []
    for span in spans:
        if steps.is_interrupt_error(span.error):
            trace_steps.append(TraceStep("pause", span.name, span.started_at, error=span.error))
        elif span.kind == "tool" and span.name not in reply_tool_names:
            calls = [call for message in span.inputs for call in message.tool_calls]
            arguments = calls[0].arguments if calls else None
            result = span.outputs[0].text if span.outputs else None
            trace_steps.append(
                TraceStep("tool", span.name, span.started_at, arguments, result, span.error or None)
            )
    return trace_steps
