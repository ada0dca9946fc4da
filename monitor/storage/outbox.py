"""The queue of sessions whose verdict has yet to be written to the source as feedback."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, func, select

from monitor.domain.session import Session
from monitor.storage.schema import outbox
from monitor.storage.upserts import upsert_rows


def enqueue_feedback(tx: Connection, judged_sessions: Sequence[Session], now: float) -> None:
    """Add an entry for each session, or move its existing entry to the end of the queue."""
    rows = [
        {"session_id": session.id, "project_id": session.project_id, "queued_at": now}
        for session in judged_sessions
    ]
    upsert_rows(tx, outbox, rows)


def get_oldest_entries(tx: Connection, project_id: int, limit: int) -> dict[int, float]:
    """Return `queued_at` by session id for the `limit` oldest entries."""
    query = (
        select(outbox.c.session_id, outbox.c.queued_at)
        .where(outbox.c.project_id == project_id)
        .order_by(outbox.c.queued_at)
        .limit(limit)
    )
    return dict(tx.execute(query).all())


def delete_entries(tx: Connection, entries: Mapping[int, float]) -> None:
    """Delete `entries`, which maps session id to `queued_at`.

    An entry that a newer verdict has enqueued again has another `queued_at`, so it is not deleted.
    """
    if not entries:
        return
    statement = outbox.delete().where(
        outbox.c.session_id == bindparam("session"), outbox.c.queued_at == bindparam("timestamp")
    )
    rows = [
        {"session": session_id, "timestamp": queued_at} for session_id, queued_at in entries.items()
    ]
    tx.execute(statement, rows)


def count_entries(tx: Connection, project_id: int) -> int:
    return tx.scalars(select(func.count()).where(outbox.c.project_id == project_id)).one()


def count_entries_by_project(tx: Connection) -> dict[int, int]:
    """Return the number of entries by project id, omitting projects that have none."""
    query = select(outbox.c.project_id, func.count()).group_by(outbox.c.project_id)
    return dict(tx.execute(query).all())


def postpone_entries(tx: Connection, session_ids: Sequence[int], now: float) -> None:
    """Move the entries of `session_ids` to the end of the queue."""
    tx.execute(outbox.update().where(outbox.c.session_id.in_(session_ids)).values(queued_at=now))
