"""Redaction of spans by what the rest of their thread shows, before they are staged.

A span can hold an answer whose question is in the previous turn, or repeat a value that only
another span identifies.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from monitor.domain.conversation import Message, Turn
from monitor.sources.otlp.summaries import SpanSummary
from monitor.storage.turns import TurnHeader
from monitor.transcripts.redaction import Redactor, needs_thread_redaction, redact_thread

#: A reply such as "That did not work, try again" continues the question of an earlier one.
_MAX_CONTEXT_REPLIES = 4


def is_context_span(summary: SpanSummary) -> bool:
    """Return whether `summary` can cause another span of its thread to be redacted."""
    return needs_thread_redaction(_convert_to_turn(summary))


def redact_thread_spans(
    targets: Sequence[SpanSummary],
    other_summaries: Sequence[SpanSummary],
    stored_turns: Sequence[tuple[TurnHeader, Turn]],
    redactor: Redactor,
) -> list[SpanSummary]:
    """Return `targets` with answers and repeated values redacted. An unchanged one is not copied.

    `other_summaries` and `stored_turns` are the rest of the thread.
    """
    timed_turns = [(item.ended_at, _convert_to_turn(item)) for item in (*targets, *other_summaries)]
    timed_turns += [(header.ended_at or header.started_at, turn) for header, turn in stored_turns]
    digests = {digest for _, turn in timed_turns for digest in turn.value_digests}
    timed_replies = sorted(
        (ended_at, reply) for ended_at, turn in timed_turns if (reply := _get_reply_text(turn))
    )
    # Nested spans and the stored turn repeat a reply.
    replies = [next(copies) for _, copies in groupby(timed_replies, key=itemgetter(1))]
    reply_times = [ended_at for ended_at, _ in replies]

    summaries = list(targets)
    # The first pass finds the answers. The second replaces their repetitions in earlier spans.
    for _ in range(2):
        digest_count = len(digests)
        for index, summary in enumerate(summaries):
            reply_count = (
                0 if _has_history(summary) else bisect_right(reply_times, summary.started_at)
            )
            earlier_replies = replies[max(reply_count - _MAX_CONTEXT_REPLIES, 0) : reply_count]
            context = Turn(
                messages=tuple(
                    message
                    for _, text in earlier_replies
                    for message in (Message("user"), Message("assistant", text))
                ),
                value_digests=tuple(digests),
            )
            turn = _convert_to_turn(summary)
            redacted_turn = redact_thread([context, turn], redactor)[1]
            if redacted_turn is not turn:
                summaries[index] = _apply_turn(summary, redacted_turn)
                digests.update(redacted_turn.value_digests)
        if len(digests) == digest_count:
            break
    return summaries


def _has_history(summary: SpanSummary) -> bool:
    """Return whether a message of the agent precedes a user message in the span's input."""
    roles = [message.role for message in summary.inputs]
    return "assistant" in roles and "user" in roles[roles.index("assistant") :]


def _get_reply_text(turn: Turn) -> str:
    """Return the text with which the agent ended `turn`, or "" if it ended otherwise."""
    texts = []
    for message in reversed(turn.messages):
        if message.role != "assistant" or message.tool_calls:
            break
        texts.append(message.text)
    return "\n".join(reversed(texts))


def _convert_to_turn(summary: SpanSummary) -> Turn:
    """Return the texts of `summary` as a turn. Each string of a payload becomes a message."""
    return Turn(
        messages=(
            *(Message("user", text) for text in _iter_strings(summary.input_payload)),
            *summary.inputs,
            *summary.outputs,
            *(Message("assistant", text) for text in _iter_strings(summary.output_payload)),
        ),
        metadata=summary.metadata,
        note=summary.error,
        value_digests=summary.value_digests,
    )


def _apply_turn(summary: SpanSummary, turn: Turn) -> SpanSummary:
    """Return `summary` with the texts of `turn`. This is the inverse of `_convert_to_turn`."""
    messages = iter(turn.messages)

    def take_messages(originals: tuple[Message, ...]) -> tuple[Message, ...]:
        return tuple(
            replace(next(messages), unknown_block_types=original.unknown_block_types)
            for original in originals
        )

    return replace(
        summary,
        input_payload=_replace_strings(summary.input_payload, messages),
        inputs=take_messages(summary.inputs),
        outputs=take_messages(summary.outputs),
        output_payload=_replace_strings(summary.output_payload, messages),
        metadata=turn.metadata,
        error=turn.note,
        value_digests=turn.value_digests,
    )


def _iter_strings(payload: Any) -> Iterator[str]:
    """Yield the strings in `payload`, and its integers as strings."""
    if isinstance(payload, dict | list):
        for item in payload.values() if isinstance(payload, dict) else payload:
            yield from _iter_strings(item)
    elif type(payload) in (str, int):
        yield str(payload)


def _replace_strings(payload: Any, messages: Iterator[Message]) -> Any:
    """Return `payload` with the text of the next message for each item of `_iter_strings`."""
    if isinstance(payload, dict):
        return {key: _replace_strings(item, messages) for key, item in payload.items()}
    if isinstance(payload, list):
        return [_replace_strings(item, messages) for item in payload]
    if type(payload) in (str, int) and (text := next(messages).text) != str(payload):
        return text
    return payload
