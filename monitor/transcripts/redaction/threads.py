"""Redaction that needs more than one text: answers to questions, and repeated values."""

import sys
from collections.abc import Callable, Collection, Sequence
from copy import replace
from functools import cache

from monitor.domain.conversation import Message, Turn
from monitor.transcripts.redaction.redactor import Redactor, redact_message
lazy from monitor.transcripts.redaction.answers import NO_QUESTION, Question, parse_question

type _TextMapper = Callable[[str], str]

# Two copies of a reply can differ by placeholders, so only this much of either end is compared.
_COMPARED_LENGTH = 12


def needs_thread_redaction(turn: Turn) -> bool:
    """Return whether `turn` can cause `redact_thread` to change any turn of its thread."""
    return bool(turn.value_digests) or any(
        message.role == "assistant" and parse_question(message.text).kinds
        for message in turn.messages + turn.previous_exchange + turn.initial_history
    )


def redact_thread(
    turns: Sequence[Turn], redactor: Redactor, stored_indexes: Collection[int] = ()
) -> list[Turn]:
    """Redact the answers to questions, and every repeat of a redacted value, in `turns`.

    `turns` are in time order, and each is already redacted alone. Those at `stored_indexes` are the
    result of an earlier call, so they are searched only for new values. An unchanged turn is
    returned as the same object.
    """
    stored_indexes = set(stored_indexes)
    stored_digests = {digest for index in stored_indexes for digest in turns[index].value_digests}
    # Known values come first, so that each copy of an answer gets the placeholder that it has.
    redact_known = cache(redactor.start_recording(stored_digests).redact_repeats)
    answered_turns = []
    question = NO_QUESTION
    for index, turn in enumerate(turns):
        if stored_digests and index not in stored_indexes:
            turn = _map_turn_texts(turn, redact_known)
        previous_turn = turns[index - 1] if index else None
        turn, question = _redact_turn_answers(turn, previous_turn, question, redactor)
        answered_turns.append(turn)

    new_digests = {digest for turn in answered_turns for digest in turn.value_digests}
    new_digests -= stored_digests
    if not new_digests:
        return answered_turns
    redact_new = cache(redactor.start_recording(new_digests).redact_repeats)
    return [_map_turn_texts(turn, redact_new) for turn in answered_turns]


def redact_stored_turn(turn: Turn, redactor: Redactor) -> Turn:
    """Apply the current rules to each text of a stored `turn`. Call `redact_thread` afterwards."""
    recorder = redactor.start_recording(turn.value_digests)
    metadata = {
        recorder(key): recorder.redact_field(key, value, sys.maxsize // 2)
        for key, value in turn.metadata.items()
    }
    redacted = _map_turn_texts(replace(turn, metadata=metadata), recorder)
    redacted = replace(redacted, value_digests=recorder.value_digests)
    return turn if redacted == turn else redacted


def redact_messages(messages: Sequence[Message], redactor: Redactor) -> list[Message]:
    """Redact a whole conversation, including answers and repeated values."""
    recorder = redactor.start_recording(redactor.value_digests)
    redacted = tuple(redact_message(message, recorder) for message in messages)
    redacted, _ = _redact_answers(redacted, NO_QUESTION, recorder)
    redactor.record_digests(recorder.value_digests)
    if not recorder.value_digests:
        return list(redacted)
    return [_map_message_texts(message, recorder.redact_repeats) for message in redacted]


def _redact_turn_answers(
    turn: Turn, previous_turn: Turn | None, question: Question, redactor: Redactor
) -> tuple[Turn, Question]:
    """Redact the answers in `turn`, which follows `question`. Return its own last question too."""
    recorder = redactor.start_recording(turn.value_digests)
    history, _ = _redact_answers(turn.initial_history, NO_QUESTION, recorder)
    exchange = turn.previous_exchange
    if exchange:
        # If the turn of this exchange is stored, then `question` is its end and not its cause.
        is_stored = previous_turn is not None and _ends_with(previous_turn, exchange[-1])
        exchange, last_question = _redact_answers(
            exchange, NO_QUESTION if is_stored else question, recorder
        )
        if last_question.kinds or not is_stored:
            question = last_question
    resume_message = turn.resume_message
    if resume_message:
        (resume_message,), _ = _redact_answers((resume_message,), question, recorder)
    # Leading messages that repeat an earlier turn precede `question` too.
    first_question = NO_QUESTION if turn.overlap_count > 1 else question
    messages, question = _redact_answers(turn.messages, first_question, recorder)
    before = (turn.initial_history, turn.previous_exchange, turn.resume_message, turn.messages)
    if (history, exchange, resume_message, messages) != before:
        turn = replace(
            turn,
            initial_history=history,
            previous_exchange=exchange,
            resume_message=resume_message,
            messages=messages,
            value_digests=recorder.value_digests,
        )
    return turn, question


def _ends_with(turn: Turn, message: Message) -> bool:
    text = turn.messages[-1].text if turn.messages else ""
    return (
        text[:_COMPARED_LENGTH] == message.text[:_COMPARED_LENGTH]
        or text[-_COMPARED_LENGTH:] == message.text[-_COMPARED_LENGTH:]
    )


def _redact_answers(
    messages: tuple[Message, ...], question: Question, recorder: Redactor
) -> tuple[tuple[Message, ...], Question]:
    """Redact the answers in `messages`, which follow `question`. Return the last question too."""
    redacted = []
    is_answered = True
    for message in messages:
        if message.role == "assistant" and message.text:
            new_question = parse_question(message.text, question)
            # A question stays open across consecutive messages of the assistant.
            if is_answered or new_question != NO_QUESTION:
                question = new_question
            is_answered = False
        elif message.role == "user":
            is_answered = True
            if question.kinds:
                text = recorder.redact_answer(message.text, question)
                message = message if text == message.text else replace(message, text=text)
        redacted.append(message)
    return tuple(redacted), question


def _map_message_texts(message: Message, map_text: _TextMapper) -> Message:
    text, note = map_text(message.text), message.note and map_text(message.note)
    calls = message.tool_calls and tuple(
        replace(call, arguments=map_text(call.arguments)) for call in message.tool_calls
    )
    if (text, note, calls) == (message.text, message.note, message.tool_calls):
        return message
    return replace(message, text=text, note=note, tool_calls=calls)


def _map_turn_texts(turn: Turn, map_text: _TextMapper) -> Turn:
    def map_messages(messages: tuple[Message, ...]) -> tuple[Message, ...]:
        return tuple([_map_message_texts(message, map_text) for message in messages])

    mapped = replace(
        turn,
        messages=map_messages(turn.messages),
        previous_exchange=map_messages(turn.previous_exchange),
        initial_history=map_messages(turn.initial_history),
        resume_message=turn.resume_message and _map_message_texts(turn.resume_message, map_text),
        note=map_text(turn.note),
        read_error=map_text(turn.read_error),
        metadata={key: map_text(value) for key, value in turn.metadata.items()},
        tags=tuple(map(map_text, turn.tags)),
    )
    return turn if mapped == turn else mapped
