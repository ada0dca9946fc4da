"""Queries on all the text that is stored for sessions, apart from their turns."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, select

from monitor.storage.schema import (
    audits,
    labels,
    redaction_progress,
    sessions,
    transcripts,
    verdicts,
)
from monitor.storage.upserts import upsert_rows

type TextKind = Literal["transcript", "reasoning", "audit_reasoning", "note"]

_COLUMNS: frozendict[TextKind, Any] = frozendict(
    {
        "transcript": transcripts.c.messages,
        "reasoning": verdicts.c.reasoning,
        "audit_reasoning": audits.c.reasoning,
        "note": labels.c.note,
    }
)


class StoredText(Struct, frozen=True):
    """One revision's transcript as JSON, one verdict's reasoning, or one label's note."""

    kind: TextKind
    #: The values of the row's primary key, of which the first is the session's id.
    key: tuple[Any, ...]
    text: str


def list_session_texts(tx: Connection, session_ids: Collection[int]) -> list[StoredText]:
    """Return every non-empty text of the sessions."""
    texts = []
    for kind, column in _COLUMNS.items():
        query = select(*column.table.primary_key, column).where(
            column.table.c.session_id.in_(list(session_ids)), column != ""
        )
        texts += [StoredText(kind, tuple(key), text) for *key, text in tx.execute(query)]
    return texts


def update_texts(tx: Connection, texts: Sequence[StoredText]) -> None:
    for stored in texts:
        column = _COLUMNS[stored.kind]
        key_values = zip(column.table.primary_key, stored.key, strict=True)
        statement = column.table.update().where(*(key == value for key, value in key_values))
        tx.execute(statement.values({column: stored.text}))


def list_thread_ids(tx: Connection, project_id: int, after: str, limit: int) -> list[str]:
    """Return the project's first `limit` thread ids that sort after `after`."""
    # Adding zero keeps SQLite from preferring the index on project and time.
    query = select(sessions.c.thread_id).where(
        sessions.c.thread_id > after, sessions.c.project_id + 0 == project_id
    )
    return list(tx.scalars(query.distinct().order_by(sessions.c.thread_id).limit(limit)))


def load_redaction_cursor(tx: Connection, project_id: int, rules_hash: str) -> str:
    """Return the last thread id that an unfinished pass with `rules_hash` redacted, or ""."""
    query = select(redaction_progress.c.last_thread_id).where(
        redaction_progress.c.project_id == project_id, redaction_progress.c.rules_hash == rules_hash
    )
    return tx.scalar(query) or ""


def save_redaction_cursor(tx: Connection, project_id: int, rules_hash: str, thread_id: str) -> None:
    row = {"project_id": project_id, "rules_hash": rules_hash, "last_thread_id": thread_id}
    upsert_rows(tx, redaction_progress, [row])
