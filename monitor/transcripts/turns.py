"""Conversion of one trace to a stored turn, independently of every other trace."""

from collections.abc import Callable
from copy import replace
from itertools import islice
from typing import Any

from msgspec import Struct

from monitor.domain.conversation import Message, Role, Trace, Turn
from monitor.transcripts import failures, history, payloads, steps, workers
from monitor.transcripts.content_blocks import mark_unknown_blocks
from monitor.transcripts.history import TurnExchange
from monitor.transcripts.message_formats import has_content, has_known_role, list_unknown_items
from monitor.transcripts.metadata import MAX_METADATA_KEYS, MAX_METADATA_LENGTH, flatten_metadata
from monitor.transcripts.redaction import MAX_TEXT_LENGTH, Redactor, redact_message
from monitor.transcripts.text import get_first_value, to_text

#: The character budgets of a turn's `messages` and of its `previous_exchange`.
MAX_TURN_LENGTH = 2_000_000
MAX_PREVIOUS_EXCHANGE_LENGTH = 16_000

NO_REPLY_NOTE = "the agent gave no reply"
PAUSED_NOTE = "the agent paused for an answer"
CANCELLED_NOTE = "the turn was cancelled before the agent finished"

# A text is never truncated below this length, even if the budget is then exceeded.
_MIN_TRUNCATED_LENGTH = 200
_MAX_NOTE_DETAIL_LENGTH = 300
_MAX_READ_ERROR_LENGTH = 500
# Limits on the key paths that a read error lists.
_MAX_KEY_PATHS = 20
_MAX_KEY_PATH_DEPTH = 4
_MAX_CHILD_KEY_PATHS = 5


class _ParsedPayloads(Struct):
    exchange: TurnExchange
    resume_message: Message | None
    #: The payloads in an unknown format, under the keys "inputs" and "outputs".
    unreadable_payloads: dict[str, Any]
    #: The error that the outputs report in place of a reply, or empty.
    output_error: str = ""
    #: The outputs contain no reply, and nothing that could be one in an unknown format.
    is_output_empty: bool = False


def parse_turn(
    trace: Trace, redactor: Redactor, input_path: str = "", output_path: str = ""
) -> Turn:
    """Convert `trace` to a redacted turn. Never raises: a failure sets `Turn.read_error`.

    `input_path` and `output_path` are the dotted paths of the request and the reply in payloads
    of an unknown format.
    """
    try:
        redactor = redactor.start_recording()
        turn = _build_turn(trace, redactor, input_path, output_path)
        if trace.metadata:
            turn.metadata = flatten_metadata(trace.metadata, redactor)
        if trace.tags:
            turn.tags = tuple(
                redactor.redact_and_truncate(str(tag), MAX_METADATA_LENGTH)
                for tag in trace.tags[:MAX_METADATA_KEYS]
            )
        if trace.ratings:
            turn.ratings = {
                redactor.redact_identifier(key): value for key, value in trace.ratings.items()
            }
        turn.value_digests = tuple(dict.fromkeys((*trace.value_digests, *redactor.value_digests)))
    except Exception as error:  # One malformed trace must not stop the ingestion of a project.
        return Turn(read_error=f"reading the trace raised {type(error).__name__}")
    return turn


def _build_turn(trace: Trace, redactor: Redactor, input_path: str, output_path: str) -> Turn:
    if trace.messages:
        parsed = _ParsedPayloads(TurnExchange([], [], 0, list(trace.messages)), None, {})
    else:
        parsed = _parse_payloads(trace, input_path, output_path)
    exchange = parsed.exchange
    turn = Turn(overlap_count=exchange.overlap_count, usage=trace.usage)
    if trace.ended_at is not None and not (trace.messages or steps.is_cancelled(trace)):
        turn.reply_seconds = round(max(0.0, trace.ended_at - trace.started_at), 3)
    if parsed.resume_message:
        turn.resume_message = redact_message(parsed.resume_message, redactor)

    tool_names = _list_tool_names(exchange.reply)
    if trace.steps:
        step_messages = steps.build_tool_messages(trace.steps)
        tool_names += _list_tool_names(step_messages)
        _insert_step_messages(exchange, step_messages, trace)
        turn.has_unread_tool_blocks = any(item.has_unread_tool_blocks for item in step_messages)
    if tool_names:
        unique_names = dict.fromkeys(filter(None, tool_names))
        turn.tools = tuple(map(redactor.redact_identifier, unique_names))

    messages = exchange.request + exchange.reply
    if steps.is_cancelled(trace):
        turn.note = CANCELLED_NOTE
    elif not trace.stop_reason and (
        error := steps.summarize_error(trace.error or parsed.output_error)
    ):
        turn.failed = True
        detail = redactor.redact_and_truncate(error, _MAX_NOTE_DETAIL_LENGTH)
        turn.note = f"the agent failed: {detail}"
    elif trace.ended_at is None:
        turn.note = "the agent had not finished this turn"
    elif interrupt := steps.find_interrupt(trace):
        if interrupt.question and not (messages and interrupt.question in messages[-1].text):
            messages.append(Message("assistant", interrupt.question))
        detail = redactor.redact_and_truncate(interrupt.value_text, _MAX_NOTE_DETAIL_LENGTH)
        turn.note = f"{PAUSED_NOTE} {detail}".strip()
    elif trace.stop_reason == "interrupted":
        turn.note = PAUSED_NOTE
    elif parsed.unreadable_payloads:
        turn.read_error = "; ".join(
            _describe_unreadable_payload(name, payload, redactor)
            for name, payload in parsed.unreadable_payloads.items()
        )
    elif not (turn.resume_message or trace.read_error or trace.messages):
        _mark_missing_reply(turn, exchange.reply, parsed.is_output_empty and not trace.error)
    if trace.read_error:
        turn.read_error = redactor.redact_and_truncate(trace.read_error, _MAX_READ_ERROR_LENGTH)

    _count_unknown_blocks(turn, messages + exchange.initial_history, exchange.previous_exchange)
    turn.messages = _redact_messages(messages, redactor, MAX_TURN_LENGTH)
    if exchange.previous_exchange:
        turn.previous_exchange = _redact_messages(
            exchange.previous_exchange, redactor, MAX_PREVIOUS_EXCHANGE_LENGTH
        )
        turn.initial_history = _redact_messages(exchange.initial_history, redactor, MAX_TURN_LENGTH)
    return turn


def _count_unknown_blocks(
    turn: Turn, messages: list[Message], previous_exchange: list[Message]
) -> None:
    for message in messages:
        if message.unknown_block_types:
            turn.unknown_block_count += len(message.unknown_block_types)
            turn.has_unread_tool_blocks |= message.has_unread_tool_blocks
    # A turn that returned only its text has its tool calls in the next turn's history.
    for message in previous_exchange:
        turn.has_unread_tool_blocks |= message.has_unread_tool_blocks


def _mark_missing_reply(turn: Turn, reply: list[Message], is_output_empty: bool) -> None:
    """Set the note of a finished `turn` that has no reply, and `failed` if it did nothing else."""
    if not reply:
        turn.note = NO_REPLY_NOTE
        turn.failed = is_output_empty
    elif is_output_empty and not any(item.text for item in reply if item.role == "assistant"):
        # This is no failure, because a tool may have sent the reply or handed off the user.
        turn.note = NO_REPLY_NOTE


def _list_tool_names(messages: list[Message]) -> list[str]:
    names = []
    for message in messages:
        if message.tool_calls:
            names += [call.name for call in message.tool_calls]
        elif message.name:
            names.append(message.name)
    return names


def _parse_payloads(trace: Trace, input_path: str, output_path: str) -> _ParsedPayloads:
    inputs, outputs = trace.inputs, trace.outputs
    if input_path:
        inputs = _apply_path(inputs, input_path, "inputs.", payloads.find_request_messages)
    if output_path:
        outputs = _apply_path(outputs, output_path, "outputs.", payloads.find_reply_messages)

    unreadable_payloads = {}
    error_payload = failures.find_error_payload(outputs)
    if error_payload:
        outputs = error_payload.remaining_outputs
    replies = payloads.find_reply_messages(outputs)
    resume_message = steps.parse_resume_message(inputs)
    if resume_message:
        exchange = history.split_resumed_history(
            workers.relabel_worker_messages(replies or []), len(trace.steps)
        )
    else:
        requests = payloads.find_request_messages(inputs)
        if requests:
            requests, replies = workers.relabel_run_messages(requests, replies)
        exchange = history.split_history(requests or [], replies or [])
        if trace.is_first_in_thread:
            exchange.initial_history = history.extract_initial_history(
                exchange, requests or [], replies or []
            )
        if not exchange.request and not _is_known_format(requests):
            unreadable_payloads["inputs"] = trace.inputs
        exchange.reply = list(filter(has_content, exchange.reply))
        _mark_unknown_items(exchange.request, requests, "assistant")
        _mark_unknown_items(exchange.reply, replies, "user")
        if not exchange.reply and replies and isinstance(outputs, dict) and "messages" in outputs:
            exchange.reply = _find_reply_outside_messages(outputs)

    parsed = _ParsedPayloads(exchange, resume_message, unreadable_payloads)
    if error_payload:
        # A graph's state can keep an error from which it recovered.
        last_messages = exchange.reply[-1:] or (exchange.request[-1:] if resume_message else [])
        has_reply = any(item.role == "assistant" and item.text for item in last_messages)
        if error_payload.has_error_status or not has_reply:
            parsed.output_error = error_payload.description
            return parsed

    if not replies and trace.steps and not trace.error and (replies == [] or not outputs):
        exchange.reply = steps.find_last_model_reply(trace.steps)
    if not exchange.reply:
        parsed.is_output_empty = failures.is_empty_output(outputs, replies)
        # If both payloads are empty, the tracer hides them.
        is_agent_failure = parsed.is_output_empty and not unreadable_payloads
        if not (is_agent_failure or _is_known_format(replies)):
            unreadable_payloads["outputs"] = trace.outputs
    return parsed


def _mark_unknown_items(
    messages: list[Message], raw_messages: list[Any] | None, previous_role: Role
) -> None:
    """Note on the last of `messages` the unknown items after the last one of `previous_role`."""
    if messages and raw_messages and (items := list_unknown_items(raw_messages, previous_role)):
        messages[-1] = mark_unknown_blocks(messages[-1], items)


def _find_reply_outside_messages(state: dict[str, Any]) -> list[Message]:
    """Return the reply of a graph whose `state` has it under a key other than `messages`."""
    raw_messages = payloads.find_reply_messages(state, include_messages_key=False) or []
    return [message for message in payloads.parse_messages(raw_messages)[-1:] if message.text]


def _apply_path(
    payload: Any, path: str, optional_prefix: str, find_messages: Callable[[Any], Any]
) -> Any:
    """Return the value at `path`, as text if it contains no messages."""
    for candidate_path in (path, path.removeprefix(optional_prefix)):
        value = payloads.get_value_at_path(payload, candidate_path)
        if value is not None:
            return to_text(value) if find_messages(value) is None else value
    return payload  # A project can have several agents, and the path may apply to only one.


def _is_known_format(raw_messages: list[Any] | None) -> bool:
    return raw_messages is not None and (not raw_messages or has_known_role(raw_messages[-1]))


def _insert_step_messages(
    exchange: TurnExchange, step_messages: list[Message], trace: Trace
) -> None:
    """Insert the tool calls and results that `exchange.reply` lacks.

    The payload's messages take precedence, because steps include the calls of sub-agents.
    """
    reply = exchange.reply
    payload_messages = reply or exchange.request
    if any(message.role == "tool" for message in payload_messages):
        return
    called_tools = {call.name for message in payload_messages for call in message.tool_calls}
    if called_tools and reply and _is_final_text_with_earlier_calls(reply[-1], trace):
        # The AI SDK returns one message, with the final text and the calls of all its steps.
        last_message = reply.pop()
        step_tools = set(_list_tool_names(step_messages))
        other_calls = tuple(call for call in last_message.tool_calls if call.name not in step_tools)
        reply += [*step_messages, replace(last_message, tool_calls=other_calls)]
    elif called_tools:
        # Only the results are missing. They follow the last call.
        call_indexes = (index for index, message in enumerate(reply) if message.tool_calls)
        position = max(call_indexes, default=-1) + 1
        results = [message for message in step_messages if message.name in called_tools]
        reply[position:position] = results
    elif reply and any(
        message.tool_calls and message.text == reply[-1].text for message in step_messages
    ):
        reply[-1:] = step_messages  # The reply is the text of a message that also called a tool.
    else:
        reply[-1:-1] = step_messages


def _is_final_text_with_earlier_calls(message: Message, trace: Trace) -> bool:
    """Return whether the text of `message` was generated after its tool calls had returned."""
    if not (message.text and message.tool_calls):
        return False
    if any(step.kind == "model" for step in trace.steps):
        return any(final.text in message.text for final in steps.find_last_model_reply(trace.steps))
    outputs = trace.outputs if isinstance(trace.outputs, dict) else {}
    return bool(get_first_value(outputs, "finish_reason", "finishReason") == "stop")


def _redact_messages(
    messages: list[Message], redactor: Redactor, budget: int
) -> tuple[Message, ...]:
    """Redact `messages`, and truncate their texts to about `budget` characters in total."""
    total_length = 0
    for message in messages:
        total_length += len(message.text)
        for call in message.tool_calls:
            total_length += len(call.arguments)
    limit = MAX_TEXT_LENGTH
    if total_length > budget:
        limit = min(limit, _compute_length_limit(messages, budget))
    return tuple([redact_message(message, redactor, limit) for message in messages])


def _compute_length_limit(messages: list[Message], budget: int) -> int:
    """Return the length to which the longest texts must be truncated for all to fit `budget`."""
    lengths = [len(message.text) for message in messages]
    lengths += [len(call.arguments) for message in messages for call in message.tool_calls]
    for index, length in enumerate(sorted(lengths)):
        budget_per_text = budget // (len(lengths) - index)
        if length > budget_per_text:
            return max(budget_per_text, _MIN_TRUNCATED_LENGTH)
        budget -= length
    return MAX_TEXT_LENGTH


def _describe_unreadable_payload(name: str, payload: Any, redactor: Redactor) -> str:
    if not payload:
        return f"the {name} are empty"
    key_paths = ", ".join(_list_key_paths(payload, _MAX_KEY_PATH_DEPTH)[:_MAX_KEY_PATHS])
    if not key_paths:
        return f"no messages in the {name}, which have no keys"
    redacted_paths = redactor.redact_and_truncate(key_paths, _MAX_READ_ERROR_LENGTH)
    return f"no messages in the {name}, whose keys are {redacted_paths}"


def _list_key_paths(payload: Any, max_depth: int) -> list[str]:
    """List the dotted paths in `payload`, in the syntax of `input_path` and `output_path`."""
    if isinstance(payload, list) and payload and isinstance(payload[-1], dict):
        payload = {"-1": payload[-1]}
    if not isinstance(payload, dict) or not max_depth:
        return []
    paths = []
    for key, value in islice(payload.items(), _MAX_KEY_PATHS):
        child_paths = _list_key_paths(value, max_depth - 1)[:_MAX_CHILD_KEY_PATHS]
        for child_path in child_paths or [""]:
            paths.append(f"{key}.{child_path}" if child_path else str(key))
    return paths
