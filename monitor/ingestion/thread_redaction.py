"""Redacting new turns together with the turns that are already stored for their threads."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from monitor.domain.conversation import Turn
from monitor.storage import turns
from monitor.storage.database import Connection
from monitor.storage.turns import TurnHeader
from monitor.transcripts.redaction import Redactor, needs_thread_redaction, redact_thread


class RedactedTurns(Struct, frozen=True):
    #: The new turns, and any stored turn that only gained digests.
    turns_to_save: list[tuple[TurnHeader, Turn | None]]
    #: The threads whose stored text contains a value that only a new turn identifies.
    affected_thread_ids: set[str]


def redact_new_turns(
    tx: Connection,
    project_id: int,
    new_turns: Sequence[tuple[TurnHeader, Turn | None]],
    redactor: Redactor,
    lookback_seconds: float,
) -> RedactedTurns:
    """Redact answers and repeated values in `new_turns`, which can arrive in any order.

    Stored turns that started up to `lookback_seconds` before the first new one are the context.
    """
    result = RedactedTurns([], set())
    new_turns_by_thread: dict[str, list[tuple[TurnHeader, Turn]]] = defaultdict(list)
    for header, turn in new_turns:
        if header.thread_id and turn:
            new_turns_by_thread[header.thread_id].append((header, turn))
        else:
            result.turns_to_save.append((header, turn))
    if not new_turns_by_thread:
        return result

    since = min(header.started_at for header, _ in new_turns) - lookback_seconds
    stored_turns = turns.load_thread_turns(tx, project_id, new_turns_by_thread, since)
    for thread_id, thread_turns in new_turns_by_thread.items():
        new_ids = {header.id for header, _ in thread_turns}
        thread_turns += [entry for entry in stored_turns[thread_id] if entry[0].id not in new_ids]
        if not any(needs_thread_redaction(turn) for _, turn in thread_turns):
            result.turns_to_save.extend(thread_turns[: len(new_ids)])
            continue
        thread_turns.sort(key=lambda entry: (entry[0].started_at, entry[0].id))
        stored_indexes = {
            index for index, (header, _) in enumerate(thread_turns) if header.id not in new_ids
        }
        redacted_turns = redact_thread([turn for _, turn in thread_turns], redactor, stored_indexes)
        for (header, turn), redacted_turn in zip(thread_turns, redacted_turns, strict=True):
            if header.id in new_ids or redacted_turn is not turn:
                result.turns_to_save.append((header, redacted_turn))
            if header.id not in new_ids and redacted_turn.messages != turn.messages:
                result.affected_thread_ids.add(thread_id)
    return result
