"""Redacting what is already stored of a thread, without changing a revision or a verdict."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import replace

import msgspec

from monitor.domain.conversation import Message, Turn
from monitor.domain.json import encode_json
from monitor.domain.project import Project
from monitor.domain.session import CLOSED_STATES, Session
from monitor.sessions.core.lifecycle import compute_transcript_digest
from monitor.storage import retention, sessions, stored_text, text_index, topics, turns, verdicts
from monitor.storage.database import Connection
from monitor.storage.stored_text import StoredText
from monitor.storage.turns import TurnHeader
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor, redact_stored_turn, redact_thread

#: Placed between unrelated texts, so that the start of one is not read as an answer to the other.
_SEPARATOR = Turn(
    messages=(Message("assistant", "-"), Message("user", ""), Message("assistant", "-"))
)


def redact_stored_threads(
    tx: Connection, project: Project, thread_ids: Collection[str], redactor: Redactor
) -> int:
    """Redact the threads' turns, transcripts, reasoning, notes and metadata with `redactor`.

    Return the number of threads that changed. `project` must be locked.
    """
    turns_by_thread = turns.load_thread_turns(tx, project.id, thread_ids, -math.inf)
    old_sessions = retention.list_thread_sessions(tx, project.id, *thread_ids)
    old_digests = _compute_digests(tx, old_sessions)
    sessions_by_thread = defaultdict(list)
    for session in old_sessions:
        sessions_by_thread[session.thread_id].append(session)
    texts_by_session = defaultdict(list)
    for stored in stored_text.list_session_texts(tx, old_digests):
        texts_by_session[stored.key[0]].append(stored)

    changed_turns: list[tuple[TurnHeader, Turn | None]] = []
    changed_texts: list[StoredText] = []
    new_sessions: dict[int, Session] = {}
    changed_count = 0
    for thread_id in thread_ids:
        thread_sessions = sessions_by_thread[thread_id]
        thread_turns = turns_by_thread[thread_id]
        texts = [stored for session in thread_sessions for stored in texts_by_session[session.id]]
        # Every text takes the form of a turn, so that a value found in one is replaced in all.
        extra_turns = [*map(_convert_text_to_turn, texts), *map(_extract_metadata, thread_sessions)]
        old_turns = [turn for _, turn in thread_turns]
        old_turns += [*(_SEPARATOR, turn) for turn in extra_turns]
        new_turns = redact_thread(
            [redact_stored_turn(turn, redactor) for turn in old_turns], redactor
        )
        changed_count += any(map(_has_different_text, old_turns, new_turns, strict=True))
        changed_turns += [
            (header, new_turn)
            for (header, old_turn), new_turn in zip(thread_turns, new_turns, strict=False)
            if new_turn != old_turn
        ]
        new_extra_turns = iter(new_turns[len(thread_turns) + 1 :: 2])
        for stored in texts:
            if (new_text := _extract_text(stored, next(new_extra_turns))) != stored.text:
                changed_texts.append(replace(stored, text=new_text))
        for session, turn in zip(thread_sessions, new_extra_turns, strict=True):
            tags = session.tags and list(turn.tags)
            new_sessions[session.id] = replace(session, metadata=turn.metadata, tags=tags)

    turns.save_turns(tx, project.id, changed_turns)
    stored_text.update_texts(tx, changed_texts)
    rewritten_ids = {stored.key[0] for stored in changed_texts}
    topics.erase_derived_text(
        tx, [session for session in old_sessions if session.id in rewritten_ids]
    )
    _update_documents(tx, old_sessions, rewritten_ids)
    # A session's digest follows its turns, so that closing it again makes no new revision.
    new_digests = _compute_digests(tx, old_sessions) if changed_turns else old_digests
    changes = []
    for session in old_sessions:
        new_session = new_sessions[session.id]
        if session.digest == old_digests[session.id]:
            new_session = replace(new_session, digest=new_digests[session.id])
        if new_session != session:
            changes.append((session, new_session))
    sessions.update_sessions(tx, project, changes)
    return changed_count


def _update_documents(
    tx: Connection, thread_sessions: Sequence[Session], rewritten_ids: Collection[int]
) -> None:
    """Index the transcripts of `rewritten_ids` again. A search indexes open sessions again."""
    open_sessions = [session for session in thread_sessions if session.state == "open"]
    text_index.delete_documents(tx, open_sessions)
    rewritten_sessions = {
        session.id: session
        for session in thread_sessions
        if session.id in rewritten_ids and session.state in CLOSED_STATES
    }
    transcripts = verdicts.load_latest_transcripts(tx, list(rewritten_sessions))
    text_index.save_documents(
        tx,
        [
            (rewritten_sessions[session_id], messages)
            for session_id, messages in transcripts.items()
        ],
    )


def _compute_digests(tx: Connection, session_batch: Sequence[Session]) -> dict[int, str]:
    """Return the digest that each session would get if it closed now, by session id."""
    return {
        session_id: compute_transcript_digest(
            assemble_transcript(stored.turns, stored.preceding_turns)
        )[0]
        for session_id, stored in turns.load_session_turns(tx, session_batch).items()
    }


def _has_different_text(old_turn: Turn, new_turn: Turn) -> bool:
    return (new_turn.messages, new_turn.metadata) != (old_turn.messages, old_turn.metadata)


def _convert_text_to_turn(stored: StoredText) -> Turn:
    if stored.kind == "transcript":
        return Turn(messages=msgspec.json.decode(stored.text, type=tuple[Message, ...]))
    return Turn(messages=(Message("assistant", stored.text),))


def _extract_text(stored: StoredText, turn: Turn) -> str:
    return encode_json(turn.messages) if stored.kind == "transcript" else turn.messages[0].text


def _extract_metadata(session: Session) -> Turn:
    return Turn(metadata=session.metadata, tags=tuple(session.tags or ()))
