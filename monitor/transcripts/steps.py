"""Extraction of tool calls, errors and interrupts from the child runs of a trace."""

import ast
import re
from collections.abc import Sequence
from copy import replace
from itertools import pairwise, takewhile
from typing import Any

from msgspec import Struct

from monitor.domain.conversation import Message, ToolCall, Trace, TraceStep
from monitor.transcripts.message_formats import is_message, parse_message_item
from monitor.transcripts.payloads import (
    find_request_messages,
    get_value_at_path,
    iter_messages_reversed,
    parse_messages,
)
from monitor.transcripts.text import format_tool_data, to_text

# LangGraph raises these to pause or redirect a run. They are not failures.
_INTERRUPT_EXCEPTIONS = ("GraphInterrupt", "NodeInterrupt")
_CONTROL_FLOW_EXCEPTIONS = (*_INTERRUPT_EXCEPTIONS, "ParentCommand")
# Python raises these in a run that its caller stops. Older SDKs report them as errors.
_CANCELLATION_EXCEPTIONS = ("GeneratorExit", "CancelledError", "asyncio.exceptions.CancelledError")
_INTERRUPT_VALUE = re.compile(r"Interrupt\(value=(.*?), (?:id|resumable)=", re.DOTALL)
_MAX_INTERRUPT_REPR_LENGTH = 20_000
_INTERRUPT_ID_LENGTH = 32
_QUESTION_KEYS = ("question", "message", "prompt", "query", "text")
_ANSWER_KEYS = ("answer", "response", "reply", "message", "text", "content", "data", "input")


def is_interrupt_error(error: str | None) -> bool:
    """Return whether `error` is the exception with which LangGraph pauses a run."""
    return bool(error and error.startswith(_INTERRUPT_EXCEPTIONS))


def is_cancelled(run: Trace | TraceStep) -> bool:
    """Return whether the caller stopped `run`, as when a user closes a streamed reply."""
    if run.stop_reason:
        return run.stop_reason == "cancelled"
    return bool(run.error and run.error.startswith(_CANCELLATION_EXCEPTIONS))


def summarize_error(error: str | None) -> str:
    """Return `error` without its traceback, or an empty string if it is not a failure."""
    if not error or error.startswith(_CONTROL_FLOW_EXCEPTIONS):
        return ""
    summary = error.partition("Traceback (most recent call last)")[0].strip()
    return summary or error.strip().rpartition("\n")[2] or "no reason given"


def build_tool_messages(steps: Sequence[TraceStep]) -> list[Message]:
    """Convert the tool calls and results in `steps` to messages.

    The result of a tool that has no step is taken from the inputs of a later model step.
    """
    messages: list[Message] = []
    pending_calls: dict[str, list[ToolCall]] = {}
    previous_calls: tuple[ToolCall, ...] = ()
    for step in steps:
        if step.kind == "model":
            if step.inputs and any(pending_calls.values()):
                messages += _take_results_from_inputs(step.inputs, pending_calls)
            for message in parse_messages(step.outputs):
                calls = message.tool_calls
                # A wrapper and the model call inside it are two steps with the same output.
                if calls and calls[0].id and calls == previous_calls:
                    continue
                if calls or message.has_unread_tool_blocks:
                    messages.append(message)
                    previous_calls = calls
                elif message.role == "tool" and _take_pending_call(message, pending_calls):
                    messages.append(message)  # The provider ran the tool.
                for call in calls:
                    pending_calls.setdefault(call.name, []).append(call)
        elif step.kind == "tool":
            previous_calls = ()
            if pending_calls.get(step.name):
                call = pending_calls[step.name].pop(0)
            else:
                call = ToolCall(step.name, format_tool_data(step.inputs))
                messages.append(Message("assistant", tool_calls=(call,)))
            if is_cancelled(step):
                messages.append(Message("tool", "", (), step.name, call.id, "cancelled"))
            elif not step.stop_reason and (error := summarize_error(step.error)):
                messages.append(Message("tool", "", (), step.name, call.id, f"failed: {error}"))
            elif not step.error:
                messages.append(_build_step_result(step, call))
    return messages


def find_steps_needing_inputs(steps: Sequence[TraceStep]) -> list[int]:
    """Return the index of each model step that follows a call of a tool that has no step.

    Only the inputs of such a step contain that tool's result.
    """
    model_indexes = [index for index, step in enumerate(steps) if step.kind == "model"]
    traced_tools = {step.name for step in steps if step.kind == "tool"}
    return [
        next_index
        for index, next_index in pairwise(model_indexes)
        if any(
            call.name not in traced_tools
            for message in parse_messages(steps[index].outputs)
            for call in message.tool_calls
        )
    ]


def find_last_model_reply(steps: Sequence[TraceStep]) -> list[Message]:
    """Return the last model call's text, for an agent that sends its reply and returns nothing."""
    for step in reversed(steps):
        if step.kind == "model":
            messages = parse_messages(step.outputs)
            return [message for message in messages if message.text and not message.tool_calls]
    return []


class Interrupt(Struct, frozen=True):
    """The reason that a run paused. At most one field is non-empty."""

    #: The question for the user.
    question: str
    #: The interrupt's value as text, if it contains no question.
    value_text: str


def find_interrupt(trace: Trace) -> Interrupt | None:
    """Return the interrupt that paused `trace`, or None if it did not pause."""
    if isinstance(trace.outputs, dict) and trace.outputs.get("__interrupt__"):
        value = get_value_at_path(trace.outputs, "__interrupt__.0.value")
    elif error := _find_interrupt_error(trace):
        value = _parse_interrupt_value(error)
    else:
        return None
    question = _extract_text(value, _QUESTION_KEYS)
    return Interrupt(question, "" if question else to_text(value))


def parse_resume_message(inputs: Any) -> Message | None:
    """Return the user's answer if `inputs` resume a paused run, and otherwise None.

    A resume value that contains no text is described in the message's note.
    """
    if not isinstance(inputs, dict):
        return None
    command = inputs.get("input", inputs.get("command", inputs))
    if command is None and len(inputs) == 1:
        return Message("user")
    if not isinstance(command, dict) or "resume" not in command:
        return None
    if not command.keys() <= {"resume", "update", "goto", "graph"}:
        return None  # `resume` is an application field, as in a job application.
    value = command["resume"]
    if (
        isinstance(value, dict)
        and len(value) == 1
        and len(next(iter(value))) == _INTERRUPT_ID_LENGTH
    ):
        (value,) = value.values()  # The value is keyed by the id of an interrupt.
    if answer := _extract_text(value, _ANSWER_KEYS):
        return Message("user", answer)
    return Message("user", note="" if value is None else f"resumed with {to_text(value)}")


def _take_results_from_inputs(
    inputs: Any, pending_calls: dict[str, list[ToolCall]]
) -> list[Message]:
    """Return the results of `pending_calls` that end a model's `inputs`, and remove those calls."""
    trailing_messages = takewhile(
        lambda message: message.role != "assistant",
        iter_messages_reversed(find_request_messages(inputs) or []),
    )
    results = []
    for message in reversed(list(trailing_messages)):
        if message.role == "tool" and (call := _take_pending_call(message, pending_calls)):
            results.append(replace(message, name=call.name))
    return results


def _take_pending_call(
    result: Message, pending_calls: dict[str, list[ToolCall]]
) -> ToolCall | None:
    """Remove and return the call that `result` answers. Without ids, match by name and order."""
    for name, calls in pending_calls.items():
        for index, call in enumerate(calls):
            if call.id == result.id if call.id and result.id else result.name in ("", name):
                return calls.pop(index)
    return None


def _find_interrupt_error(trace: Trace) -> str | None:
    if is_interrupt_error(trace.error):
        return trace.error
    for step in trace.steps:
        if is_interrupt_error(step.error):
            return step.error
    return None


def _build_step_result(step: TraceStep, call: ToolCall) -> Message:
    output = step.outputs
    if isinstance(output, dict) and output.keys() == {"output"}:
        output = output["output"]
    if is_message(output) and (parsed := parse_message_item(output)) and parsed[0].role == "tool":
        return Message("tool", parsed[0].text, (), step.name, parsed[0].id, parsed[0].note)
    return Message("tool", format_tool_data(output), (), step.name, call.id)


def _parse_interrupt_value(error: str) -> Any:
    """Parse the interrupt's value from `error`, which contains only its `repr`."""
    start = error.find("Interrupt(value=")
    match = _INTERRUPT_VALUE.match(error, max(start, 0), start + _MAX_INTERRUPT_REPR_LENGTH)
    if not match:
        return None
    try:
        return ast.literal_eval(match[1])
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return [match[1]]


def _extract_text(value: Any, keys: Sequence[str]) -> str:
    """Return `value` if it is a string, or else its first string under one of `keys`."""
    if isinstance(value, dict):
        value = next((value[key] for key in keys if isinstance(value.get(key), str)), None)
    return value if isinstance(value, str) else ""
