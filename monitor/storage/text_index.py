"""Writes to the text index: an FTS5 table in SQLite, and a table with a GIN index in PostgreSQL.

A session has at most one document, with the tokens of its latest transcript. The document is
written when the session closes, and deleted when its turns or text change. A search first writes
the missing documents of open sessions, so that storing a turn costs no indexing.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnClause, Connection, Text, column, table

from monitor.domain.conversation import Message
from monitor.domain.durations import HOUR
from monitor.domain.search_text import (
    MAX_TOKEN_LENGTH,
    fold_text,
    iter_searchable_text,
    tokenize_text,
)
from monitor.domain.session import Session

#: Migration 0006 creates it. It is not in `schema.metadata`, since its form depends on the dialect.
documents = table("session_documents", column("rowid", BigInteger), column("body", Text))
DOCUMENT_ID: ColumnClause[Any] = documents.c.rowid

#: A document's id is the hour in which its session ended times this, plus the session's id. A
#: period is therefore a range of ids, which the index can read without the sessions table.
IDS_PER_HOUR = 2**40
MAX_HOUR = 2**22
#: PostgreSQL limits a tsvector to 1 MiB. The rest of a longer transcript is not indexed.
MAX_DOCUMENT_BYTES = 1_000_000
#: The number of FTS5 pages that one call of `merge_segments` writes.
_MERGE_PAGE_COUNT = 1000

# `fold_text` removes these three punctuation marks, so no text can produce or match them.
_FIELD_SEPARATOR = "¶"
_PROJECT_MARKER = "†"
_THREAD_MARKER = "§"
#: Maps every byte but the space to "x", so that a long token is found by a substring search.
_TOKEN_MASK = bytes(byte if byte == ord(" ") else ord("x") for byte in range(256))
_LONG_TOKEN = b"x" * (MAX_TOKEN_LENGTH + 1)


def get_first_document_id(timestamp: float) -> int:
    """Return the lowest document id of the hour that contains `timestamp`."""
    return int(min(max(timestamp, 0), MAX_HOUR * HOUR) // HOUR) * IDS_PER_HOUR


def get_document_id(session_id: int, ended_at: float) -> int:
    return get_first_document_id(ended_at) + session_id


def format_project_token(project_id: int) -> str:
    return f"{_PROJECT_MARKER}{project_id}"


def tokenize_thread_id(thread_id: str) -> list[str]:
    """Return the tokens of a thread id, which are distinct from those of any message."""
    return [_THREAD_MARKER + token for token in tokenize_text(thread_id)]


def build_document_body(project_id: int, thread_id: str, messages: Sequence[Message]) -> str:
    """Return the tokens to index, separated by one or more spaces."""
    text = f" {_FIELD_SEPARATOR} ".join(map(fold_text, iter_searchable_text(messages)))
    encoded_text = text.encode()
    if _LONG_TOKEN in encoded_text.translate(_TOKEN_MASK) or len(encoded_text) > MAX_DOCUMENT_BYTES:
        text = " ".join(token[:MAX_TOKEN_LENGTH] for token in text.split())
        text = text.encode()[:MAX_DOCUMENT_BYTES].decode(errors="ignore")
    header = " ".join([format_project_token(project_id), *tokenize_thread_id(thread_id)])
    return f"{header} {text} {_FIELD_SEPARATOR}"


def save_documents(
    tx: Connection, transcripts: Sequence[tuple[Session, Sequence[Message]]]
) -> None:
    """Insert or replace the document of each `(session, messages)`. A merged one has none."""
    rows = [
        (
            get_document_id(session.id, session.ended_at),
            build_document_body(session.project_id, session.thread_id, messages),
        )
        for session, messages in transcripts
        if session.state != "merged"
    ]
    save_document_rows(tx, rows)


def save_document_rows(tx: Connection, rows: Sequence[tuple[int, str]]) -> None:
    """Insert or replace each `(document id, body)`."""
    if not rows:
        return
    if tx.dialect.name == "sqlite":
        # FTS5 writes a new segment whenever an id is lower than the previous one.
        statement = "INSERT OR REPLACE INTO session_documents (rowid, body) VALUES (?, ?)"
        tx.exec_driver_sql(statement, sorted(rows))
        return
    tx.exec_driver_sql(
        "INSERT INTO session_documents (rowid, body) SELECT * FROM unnest(%b::int8[], %b::text[]) "
        "ON CONFLICT (rowid) DO UPDATE SET body = excluded.body",
        ([document_id for document_id, _ in rows], [" ".join(body.split()) for _, body in rows]),
    )


def delete_documents(tx: Connection, stored_sessions: Sequence[Session]) -> None:
    """Delete the sessions' documents. Each `ended_at` must be the one that is stored."""
    if stored_sessions:
        ids = [get_document_id(session.id, session.ended_at) for session in stored_sessions]
        tx.execute(documents.delete().where(DOCUMENT_ID.in_(ids)))


def merge_segments(tx: Connection, *, is_first_step: bool) -> bool:
    """Do one step of rewriting SQLite's index without deleted documents. Return True when done.

    Until then, FTS5 only marks a document as deleted, and its tokens remain in the file.
    """
    changes_before = tx.exec_driver_sql("SELECT total_changes()").scalar_one()
    # A negative page count starts a merge of all segments, and a positive one continues it.
    tx.exec_driver_sql(
        "INSERT INTO session_documents (session_documents, rank) VALUES ('merge', ?)",
        (-_MERGE_PAGE_COUNT if is_first_step else _MERGE_PAGE_COUNT,),
    )
    return bool(tx.exec_driver_sql("SELECT total_changes()").scalar_one() - changes_before < 2)
