"""Queries for erasing a thread and for deleting the text of expired sessions."""

import math
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, exists, select

from monitor.domain.conversation import Turn
from monitor.domain.session import Session
from monitor.storage import text_index
from monitor.storage.schema import audits, retention, sessions, transcripts, trial_texts, verdicts
from monitor.storage.sessions import SELECT_SESSIONS, fetch_sessions
from monitor.storage.turns import overwrite_session_turns
from monitor.storage.upserts import upsert_rows

#: Replaces the body of an expired turn. If a backfill later adds a turn to the session, these
#: unreadable turns keep that one turn from being judged as the complete conversation.
EXPIRED_TURN = Turn(read_error="retention dropped its text")


class RetentionProgress(Struct, frozen=True):
    """How far retention has processed a project. The field names are column names."""

    #: The text of sessions that ended before this time may have been deleted.
    until: float = -math.inf
    #: The text of all sessions that ended before this time is deleted, if `fingerprint` matches.
    cursor: float = -math.inf
    #: A hash of the tally of the sessions before `cursor`.
    fingerprint: str = ""


def list_thread_sessions(tx: Connection, project_id: int, *thread_ids: str) -> list[Session]:
    """Return all sessions of the threads, including merged ones."""
    # Adding zero keeps SQLite from preferring the index on project and time.
    query = SELECT_SESSIONS.where(
        sessions.c.thread_id.in_(thread_ids), sessions.c.project_id + 0 == project_id
    )
    return fetch_sessions(tx, query)


def list_thread_variants(tx: Connection, project_id: int, thread_id: str) -> list[str]:
    """Return the ids under which files' other conversations that reused `thread_id` are stored."""
    prefix = f"{thread_id[:180]}~"
    query = select(sessions.c.thread_id).where(
        sessions.c.project_id == project_id,
        sessions.c.origin == "file",
        sessions.c.thread_id.startswith(prefix, autoescape=True),
    )
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{8}(-\d+)?")
    return list(filter(pattern.fullmatch, tx.scalars(query.distinct())))


def load_retention_progress(tx: Connection, project_id: int) -> RetentionProgress:
    """Return the stored progress, or the defaults if retention has never run."""
    columns = [retention.c[name] for name in RetentionProgress.__struct_fields__]
    row = tx.execute(select(*columns).where(retention.c.project_id == project_id)).first()
    return RetentionProgress(*row) if row else RetentionProgress()


def save_retention_progress(tx: Connection, project_id: int, progress: RetentionProgress) -> None:
    upsert_rows(tx, retention, [{"project_id": project_id, **asdict(progress)}])


def list_expired_sessions(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> list[Session]:
    """Return the oldest sessions that ended in [since, until) and still have a transcript.

    Open and queued sessions are omitted.
    """
    query = SELECT_SESSIONS.where(
        sessions.c.project_id == project_id,
        sessions.c.ended_at >= since,
        sessions.c.ended_at < until,
        sessions.c.state != "open",
        sessions.c.priority.is_(None),
        exists().where(transcripts.c.session_id == sessions.c.id),
    )
    return fetch_sessions(tx, query.order_by(sessions.c.ended_at).limit(limit))


def delete_session_text(tx: Connection, expired_sessions: Sequence[Session]) -> None:
    """Delete the transcripts, documents, turn bodies and reasoning of `expired_sessions`."""
    ids = [session.id for session in expired_sessions]
    tx.execute(transcripts.delete().where(transcripts.c.session_id.in_(ids)))
    text_index.delete_documents(tx, expired_sessions)
    tx.execute(trial_texts.delete().where(trial_texts.c.session_id.in_(ids)))
    tx.execute(verdicts.update().where(verdicts.c.session_id.in_(ids)).values(reasoning=""))
    tx.execute(audits.update().where(audits.c.session_id.in_(ids)).values(reasoning=""))
    # The turns of a merged session belong to another session, which may not have expired.
    unmerged_sessions = [session for session in expired_sessions if session.state != "merged"]
    overwrite_session_turns(tx, unmerged_sessions, EXPIRED_TURN)
