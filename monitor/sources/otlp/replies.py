"""Reconstruction of what the agent did in one turn, from its model calls and tool spans."""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import replace
from itertools import takewhile, zip_longest

from monitor.domain.conversation import Message, ToolCall
from monitor.sources.otlp.attributes import decode_attribute
from monitor.sources.otlp.summaries import SpanSummary

#: The number of pending tool spans of one name that are compared with a call.
_MAX_TOOL_CANDIDATES = 100


def get_request_text(messages: Sequence[Message]) -> str | None:
    """Return the text of the last user message, or None if there is no such message."""
    return next((message.text for message in reversed(messages) if message.role == "user"), None)


def list_messages_after_request(messages: Sequence[Message]) -> list[Message]:
    """Return the messages after the last user message."""
    return list(takewhile(lambda message: message.role != "user", reversed(messages)))[::-1]


def select_conversation_calls(calls: Sequence[SpanSummary]) -> list[SpanSummary]:
    """Return the model `calls` that continue the user's conversation.

    Others have a prompt of their own, to classify, to rewrite a query or to write a title. The
    calls are grouped by their user messages. The conversation is the group that has history, or
    else tools, or else the last call.
    """
    groups: list[list[SpanSummary]] = []
    groups_by_request: dict[str, list[SpanSummary]] = {}
    for call in calls:
        texts = [message.text for message in reversed(call.inputs) if message.role == "user"]
        group = next((groups_by_request[text] for text in texts if text in groups_by_request), None)
        if group is None:
            # A call without a user message continues a conversation that the provider stores.
            if texts or not groups:
                groups.append([])
            group = groups[-1]
        group.append(call)
        if texts:
            groups_by_request[texts[0]] = group
    conversation = max(groups, key=_rank_calls, default=[])
    # A classifier may be given the same messages as the agent, but not its tools.
    while len(conversation) > 1 and _is_side_call(conversation[-1], conversation[-2]):
        conversation.pop()
    return conversation


def _rank_calls(calls: Sequence[SpanSummary]) -> tuple[bool, bool, bool, float]:
    return (
        any(_has_history(call) for call in calls),
        any(map(_has_tool_use, calls)),
        any(call.has_text for call in calls),
        calls[-1].started_at,
    )


def _has_history(call: SpanSummary) -> bool:
    return any(message.role != "user" for message in call.inputs)


def _has_tool_use(call: SpanSummary) -> bool:
    return call.has_tools or any(message.tool_calls for message in call.outputs)


def _is_side_call(call: SpanSummary, previous: SpanSummary) -> bool:
    """Return whether `call` has no tools and follows the final reply of a call that has."""
    is_answered = bool(previous.outputs) and not previous.outputs[-1].tool_calls
    if not (is_answered and previous.has_tools) or _has_tool_use(call):
        return False
    is_structured = any(message.text.startswith("{") for message in call.outputs)
    return is_structured or call.input_count < previous.input_count


def build_reply(calls: Sequence[SpanSummary], tools: Sequence[SpanSummary]) -> list[Message]:
    """Return the messages of the model `calls` and of the `tools`, both ordered by start time."""
    pending_tools = defaultdict[str, deque[SpanSummary]](deque)
    for tool in tools:
        pending_tools[tool.name].append(tool)
    history_texts = {
        message.text
        for call in calls[1:]
        for message in list_messages_after_request(call.inputs)
        if message.role == "assistant"
    }
    timed_messages: list[tuple[float, list[Message]]] = []
    for call, next_call in zip_longest(calls, calls[1:]):
        message = _merge_outputs(call.outputs)
        if not message:
            continue
        if message.tool_calls:
            results = _find_results(message.tool_calls, call, next_call, pending_tools)
            timed_messages.append((call.started_at, [message, *results]))
        elif next_call is None or message.text in history_texts:
            # Any other text was not passed on: it is a draft, a retry or a routing decision.
            timed_messages.append((call.started_at, [message]))

    # The application ran these tools itself, or the model call that requested them is missing.
    resumed_messages = list_messages_after_request(calls[0].inputs) if calls else []
    known_ids = {message.id for message in resumed_messages if message.id}
    for tool in (tool for queue in pending_tools.values() for tool in queue):
        if not (tool.outputs and tool.outputs[0].id in known_ids):
            timed_messages.append((tool.started_at, [*tool.inputs, *tool.outputs]))
    timed_messages.sort(key=lambda item: item[0])
    return [message for _, messages in timed_messages for message in messages]


def _merge_outputs(outputs: Sequence[Message]) -> Message | None:
    """Combine the assistant messages of one response, which may list each call separately."""
    messages = [message for message in outputs if message.role == "assistant"]
    if len(messages) < 2:
        return messages[0] if messages else None
    return replace(
        messages[0],
        text="\n".join(message.text for message in messages if message.text),
        tool_calls=tuple(call for message in messages for call in message.tool_calls),
    )


def _find_results(
    tool_calls: Sequence[ToolCall],
    call: SpanSummary,
    next_call: SpanSummary | None,
    pending_tools: dict[str, deque[SpanSummary]],
) -> list[Message]:
    """Return the result of each of `tool_calls`, and remove their spans from `pending_tools`.

    A result comes from the input of `next_call` if possible, because later history repeats that.
    """
    next_inputs = reversed(next_call.inputs) if next_call else ()
    seen_results = list(takewhile(lambda message: message.role == "tool", next_inputs))[::-1]
    call_ids = {tool_call.id for tool_call in tool_calls}
    if len(seen_results) == len(tool_calls) and {item.id for item in seen_results} != call_ids:
        # ADK numbers calls and results separately, so only their order relates them.
        seen_results = [replace(result, id="") for result in seen_results]
    # A hosted tool's result is part of the response.
    seen_results += [message for message in call.outputs if message.role == "tool"]
    results = []
    for tool_call in tool_calls:
        tool = _pop_tool_span(tool_call, pending_tools[tool_call.name])
        span_result = tool.outputs[0] if tool and tool.outputs else None
        result = _pop_result(tool_call, seen_results) or span_result
        if result:
            note = result.note or (span_result.note if span_result else "")
            results.append(replace(result, name=tool_call.name, id=tool_call.id, note=note))
    return results


def _pop_tool_span(tool_call: ToolCall, tools: deque[SpanSummary]) -> SpanSummary | None:
    """Remove and return the span with the call's id, or else its arguments, or else the first."""
    arguments = decode_attribute(tool_call.arguments)

    def rank_span(index: int) -> tuple[bool, bool]:
        span_calls = [call for message in tools[index].inputs for call in message.tool_calls]
        return (
            any(call.id and call.id == tool_call.id for call in span_calls),
            any(decode_attribute(call.arguments) == arguments for call in span_calls),
        )

    if len(tools) < 2:
        return tools.pop() if tools else None
    best_index = max(range(min(len(tools), _MAX_TOOL_CANDIDATES)), key=rank_span)
    tool = tools[best_index]
    del tools[best_index]
    return tool


def _pop_result(tool_call: ToolCall, results: list[Message]) -> Message | None:
    """Remove and return the result with the call's id or, if either has no id, its name."""
    for index, result in enumerate(results):
        if result.id and tool_call.id:
            if result.id == tool_call.id:
                return results.pop(index)
        elif result.name in (tool_call.name, ""):
            return results.pop(index)
    return None
