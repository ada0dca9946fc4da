"""Separation of a turn's new messages from the history that its payloads repeat."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.transcripts.payloads import iter_messages_reversed

#: The maximum number of history messages in `previous_exchange`, and again in the overlap.
MAX_LOOKBACK_MESSAGES = 24


class TurnExchange(Struct):
    """The messages of one trace, split by their function and not yet redacted."""

    #: The preceding exchange, from its user message to the agent's last message.
    previous_exchange: list[Message]
    #: The messages that the agent replied to.
    request: list[Message]
    #: How many leading messages of `request` may repeat an earlier turn.
    overlap_count: int
    reply: list[Message]
    #: The complete history before `request`. It is set only for the first trace of a thread.
    initial_history: list[Message] = []


def split_history(inputs: list[Any], outputs: list[Any]) -> TurnExchange:
    """Split the raw messages of a trace. Each side may contain all, part or none of the history."""
    previous_exchange, request = _split_last_request(iter_messages_reversed(inputs))
    reversed_outputs = iter_messages_reversed(outputs)
    reply, echoed_input = _split_reply(request[-1] if request else None, reversed_outputs)
    if echoed_input and not previous_exchange:
        # A graph with a checkpointer receives only the new message, and returns all the history.
        output_exchange, output_request = _split_last_request(reversed_outputs, echoed_input)
        if len(output_request) >= len(request):
            previous_exchange, request = output_exchange, output_request

    if not request:
        overlap_count = 0
    elif request[-1].role != "assistant":
        # An identical request is a retry only if there is history to show that it was sent once.
        overlap_count = len(request) if previous_exchange else len(request) - 1
    elif reply:
        overlap_count = len(request)
    else:
        # The inputs were recorded after the reply had been appended to them.
        user_indexes = (index for index, message in enumerate(request) if message.role == "user")
        overlap_count = max(user_indexes, default=0)
        request, reply = request[: overlap_count + 1], request[overlap_count + 1 :]
    return TurnExchange(previous_exchange, request, overlap_count, reply)


def extract_initial_history(
    exchange: TurnExchange, inputs: list[Any], outputs: list[Any]
) -> list[Message]:
    """Return the history up to the end of `exchange.previous_exchange`, from either payload."""
    reversed_exchange = exchange.previous_exchange[::-1]
    if not reversed_exchange:
        return []
    for raw_messages in (inputs, outputs):
        reversed_messages = list(iter_messages_reversed(raw_messages))
        for index in range(len(exchange.request), len(reversed_messages)):
            if reversed_messages[index : index + len(reversed_exchange)] == reversed_exchange:
                return reversed_messages[index:][::-1]
    return []


def split_resumed_history(outputs: list[Any], step_count: int) -> TurnExchange:
    """Split the outputs of a resumed run.

    Nothing marks the point where it resumed, so all of its last messages count as overlap.
    """
    reversed_outputs = iter_messages_reversed(outputs)
    recent_messages: list[Message] = []
    previous_exchange: list[Message] = []
    for message in islice(reversed_outputs, MAX_LOOKBACK_MESSAGES + step_count):
        if message.role == "user":
            previous_exchange, request = _split_last_request(reversed_outputs, message)
            recent_messages += reversed(request)
            break
        recent_messages.append(message)
    recent_messages.reverse()
    return TurnExchange(previous_exchange, recent_messages, len(recent_messages), [])


def _split_last_request(
    reversed_messages: Iterator[Message], last_message: Message | None = None
) -> tuple[list[Message], list[Message]]:
    """Return the last answered exchange, and the messages after it.

    `last_message` is the newest message, if the caller has already consumed it.
    """
    request = [last_message] if last_message else list(islice(reversed_messages, 1))
    previous_exchange: list[Message] = []
    is_in_trailing_reply = bool(request) and request[0].role == "assistant"
    for message in reversed_messages:
        if is_in_trailing_reply:
            is_in_trailing_reply = message.role != "user"
            request.append(message)
        elif previous_exchange or message.role == "assistant":
            previous_exchange.append(message)
            if message.role == "user" or len(previous_exchange) == MAX_LOOKBACK_MESSAGES:
                break
        elif len(request) < MAX_LOOKBACK_MESSAGES or message.role == "tool":
            request.append(message)
        else:
            break
    return previous_exchange[::-1], request[::-1]


def _split_reply(
    last_input: Message | None, reversed_outputs: Iterator[Message]
) -> tuple[list[Message], Message | None]:
    """Return the outputs after `last_input`, and the outputs' copy of that input or None."""
    input_role = last_input.role if last_input else "user"
    reversed_reply: list[Message] = []
    for message in reversed_outputs:
        if message.role == input_role and (not last_input or _is_echo(message, last_input)):
            return reversed_reply[::-1], message
        reversed_reply.append(message)
    # The agent rewrote or dropped the request. Everything up to a user message is history.
    user_indexes = (index for index, message in enumerate(reversed_reply) if message.role == "user")
    return reversed_reply[: next(user_indexes, None)][::-1], None


def _is_echo(message: Message, original: Message) -> bool:
    if message.role == "tool":
        return message.id == original.id and message.text == original.text
    return message.text == original.text and message.tool_calls == original.tool_calls
