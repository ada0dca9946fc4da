"""Assembly of a session's turns into a transcript that contains each message once."""

from collections.abc import Callable, Sequence
from copy import replace
from itertools import chain, zip_longest

from monitor.domain.conversation import Message, Turn
from monitor.transcripts.matching import (
    COMPARISON_PREFIX_LENGTH,
    has_suffix,
    has_text_overlap,
    is_same_message,
    merge_messages,
)
from monitor.transcripts.payloads import assign_tool_result_names
from monitor.transcripts.turns import CANCELLED_NOTE, NO_REPLY_NOTE, PAUSED_NOTE

# A turn's history is compared with only this many recent messages, which keeps assembly linear.
_SEARCH_WINDOW_SIZE = 200
# Nothing more is appended to a note of this length.
_MAX_NOTE_LENGTH = 2_000


def assemble_transcript(
    turns: Sequence[Turn], previous_turns: Sequence[Turn] = ()
) -> list[Message]:
    """Return the messages of the session that consists of `turns`.

    `previous_turns` is the end of the thread's previous session. It is used only to detect
    repeated messages.
    """
    builder = _TranscriptBuilder()
    for turn in previous_turns:
        builder.add_turn(turn)
    builder.begin_session()
    if turns and not previous_turns and not _has_few_shot_history(turns):
        builder.messages += turns[0].initial_history
    for turn, next_turn in zip_longest(turns, turns[1:]):
        if next_turn and next_turn.resume_message and turn.note == NO_REPLY_NOTE:
            turn = replace(turn, note=PAUSED_NOTE)  # A root run does not record its interrupt.
        builder.add_turn(turn)
    return assign_tool_result_names(builder.messages[builder.session_start :])


def collect_tool_names(turns: Sequence[Turn], previous_turns: Sequence[Turn] = ()) -> set[str]:
    """Return the session's tool names, including those found only in a later turn's history."""
    tool_names = {name for turn in turns for name in turn.tools}
    history_messages = chain.from_iterable(
        turn.initial_history + turn.previous_exchange + turn.messages[: turn.overlap_count]
        for turn in turns
    )
    if any(message.tool_calls for message in history_messages):
        for message in assemble_transcript(turns, previous_turns):
            tool_names.update(call.name for call in message.tool_calls)
    return tool_names


def _has_few_shot_history(turns: Sequence[Turn]) -> bool:
    """Detect examples in a prompt. They look like history, but are the same in the next turn."""
    return len(turns) > 1 and turns[1].previous_exchange == turns[0].previous_exchange


def _has_user_message(messages: Sequence[Message]) -> bool:
    return any(message.role == "user" for message in messages)


def _get_identity_key(message: Message) -> tuple[str, str, str]:
    return message.role, message.id, message.text[:COMPARISON_PREFIX_LENGTH]


class _TranscriptBuilder:
    """Accumulates the messages of consecutive turns, and removes the repeated ones."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        #: The index of the session's first message. Earlier ones are from the previous session.
        self.session_start = 0
        self._previous_turn: Turn | None = None
        #: Notes that arrived before the session had a message to attach them to.
        self._pending_notes: list[str] = []

    def begin_session(self) -> None:
        """Mark the messages so far as belonging to the previous session."""
        self.session_start = len(self.messages)
        self._previous_turn = None
        self._pending_notes = []

    def add_turn(self, turn: Turn) -> None:
        """Append the new messages and the notes of `turn`."""
        if turn.previous_exchange and not self._is_previous_exchange_redundant(turn):
            self._restore_previous_exchange(turn.previous_exchange)
        new_messages = turn.messages
        if turn.overlap_count:
            new_messages = new_messages[self._count_repeated_messages(turn) :]
            if len(self.messages) == self.session_start and _has_user_message(new_messages):
                # Leading tool results end an exchange from before this session.
                while new_messages[0].role == "tool":
                    new_messages = new_messages[1:]
        if turn.resume_message:
            if turn.resume_message.text and not _has_user_message(new_messages):
                self.messages.append(replace(turn.resume_message, note=""))
            self._add_note(turn.resume_message.note)
        self.messages += new_messages

        if self._pending_notes and len(self.messages) > self.session_start:
            self._append_note(self.session_start, "before this, " + "; ".join(self._pending_notes))
            self._pending_notes = []
        if turn.read_error:
            self._add_note(
                "part of a turn could not be read" if new_messages else "a turn could not be read"
            )
        if turn.note:
            self._add_note(turn.note)
        self._previous_turn = turn

    def _add_note(self, note: str) -> None:
        """Attach `note` to the session's last message, or keep it until there is a message."""
        if not note:
            return
        if len(self.messages) > self.session_start:
            self._append_note(-1, note)
        elif note not in self._pending_notes:
            self._pending_notes.append(note)

    def _append_note(self, index: int, note: str) -> None:
        message = self.messages[index]
        if note not in message.note and len(message.note) < _MAX_NOTE_LENGTH:
            combined_note = f"{message.note}; {note}" if message.note else note
            self.messages[index] = replace(message, note=combined_note)

    def _count_repeated_messages(self, turn: Turn) -> int:
        """Return how many leading messages of `turn` the transcript already contains."""
        overlap = turn.messages[: turn.overlap_count]
        if len(overlap) == 1 and not turn.resume_message:
            return int(bool(self.messages) and is_same_message(self.messages[-1], overlap[0]))
        if turn.resume_message:
            repeat_count = self._count_repeats_by_id(overlap)
            if repeat_count is not None:
                return repeat_count

        # The previous session's turns may contain only the end of `overlap`, so counts above the
        # length of the transcript are tried too.
        comparable_count = min(len(overlap), len(self.messages))
        larger_counts = range(comparable_count + 1, len(overlap) + 1) if comparable_count else ()
        for count in chain(range(comparable_count, 0, -1), larger_counts):
            candidates = reversed(overlap[:count])
            if all(map(is_same_message, reversed(self.messages), candidates, strict=False)):
                return count

        if overlap[-1].role == "assistant":
            # The earlier turn may contain its reply without the tool calls that preceded it.
            text_messages = [
                message for message in overlap if message.role != "tool" and not message.tool_calls
            ]
            if len(text_messages) > 1 and has_suffix(self.messages, text_messages):
                return len(overlap)
        return 0

    def _count_repeats_by_id(self, overlap: Sequence[Message]) -> int | None:
        """Count the repeated messages of `overlap` by id. Returns None if a side has no ids."""
        if not any(message.id for message in overlap if message.role != "tool"):
            return None
        recent_messages = self.messages[-_SEARCH_WINDOW_SIZE:]
        recent_keys = {_get_identity_key(message) for message in recent_messages if message.id}
        for count in range(len(overlap), 0, -1):
            if _get_identity_key(overlap[count - 1]) in recent_keys:
                return count
        return 0 if self.messages and self.messages[-1].id else None

    def _is_previous_exchange_redundant(self, turn: Turn) -> bool:
        """Return whether the exchange is already present, as is usual, or predates a crash."""
        previous_turn = self._previous_turn
        if not previous_turn:
            return False
        if has_suffix(self.messages, turn.previous_exchange):
            return True
        has_stopped_early = previous_turn.failed or previous_turn.note == CANCELLED_NOTE
        if has_stopped_early and turn.previous_exchange == previous_turn.previous_exchange:
            return True
        return (
            turn.overlap_count > 1
            and not turn.resume_message
            and 0 < self._count_repeated_messages(turn) < turn.overlap_count
        )

    def _restore_previous_exchange(self, exchange: Sequence[Message]) -> None:
        """Insert the messages of `exchange` that were missing from its original turn."""
        if self._previous_turn is None:
            if not self.messages:
                self._add_leading_exchange(exchange)
            return

        first, last = exchange[0], exchange[-1]
        has_request = first.role == "user"
        request_index = None
        if has_request:
            request_index = self._find_last_index(lambda message: is_same_message(message, first))
        reply_index = self._find_last_index(lambda message: is_same_message(message, last))

        if request_index is None and reply_index is not None:
            # The history has a reworded request, or was trimmed and has none.
            request_index = self._find_last_user_index(end=reply_index)
        elif request_index is None and has_request:
            # Either copy of the request may be wrapped in a prompt template.
            request_index = self._find_last_user_index()
            if request_index is None or not has_text_overlap(
                self.messages[request_index].text, first.text
            ):
                # The original turn was lost. Few-shot examples look the same, but never change.
                if exchange != self._previous_turn.previous_exchange:
                    self.messages += exchange
                return

        if request_index is not None and request_index >= self.session_start:
            # The answer to an interrupt is a user message here but not in the history, so the
            # exchange ends at the first user message after the reply.
            end = max(request_index, reply_index or 0) + 1
            while end < len(self.messages) and self.messages[end].role != "user":
                end += 1
            replies = exchange[1:] if has_request else exchange
            start = request_index + 1
            self.messages[start:end] = merge_messages(self.messages[start:end], replies)

    def _add_leading_exchange(self, exchange: Sequence[Message]) -> None:
        """Keep history before the first turn if it is a greeting, and else note its omission."""
        has_tool_use = any(message.tool_calls or message.name for message in exchange)
        if exchange[0].role == "user" or has_tool_use:
            self._pending_notes.append("the conversation had messages that are not shown")
        else:
            self.messages += [message for message in exchange if message.role == "assistant"]

    def _find_last_user_index(self, end: int | None = None) -> int | None:
        return self._find_last_index(lambda message: message.role == "user", end)

    def _find_last_index(
        self, predicate: Callable[[Message], bool], end: int | None = None
    ) -> int | None:
        end = len(self.messages) if end is None else end
        for index in reversed(range(max(end - _SEARCH_WINDOW_SIZE, 0), end)):
            if predicate(self.messages[index]):
                return index
        return None
