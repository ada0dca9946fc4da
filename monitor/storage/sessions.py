"""Queries on sessions.

`update_sessions` is the only way to change a session's state. It updates the rollups in the same
transaction.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import asdict, astuple
from sqlalchemy import Connection, Executable, and_, bindparam, func, literal_column, or_, select

from monitor.domain.project import Project
from monitor.domain.session import Session, SessionOrigin
from monitor.domain.tally import ROLLUP_VERSION
from monitor.storage import rollups, text_index
from monitor.storage.schema import projects, sessions

SELECT_SESSIONS = select(*(sessions.c[name] for name in Session.__struct_fields__))
#: Uses a literal, because a partial index does not apply to a bound parameter.
IS_OPEN = sessions.c.state == literal_column("'open'")

_IN_PROJECT = sessions.c.project_id == bindparam("project")
_IS_NOT_MERGED = sessions.c.state != "merged"
_HAS_ORIGIN = sessions.c.origin == bindparam("origin")
#: Read by a backfill that has not closed it yet.
_IS_UNCONFIRMED_BACKFILL = and_(IS_OPEN, sessions.c.origin == "held")

_SELECT_BY_ID = SELECT_SESSIONS.where(sessions.c.id.in_(bindparam("ids", expanding=True)))
_SELECT_BY_THREAD = SELECT_SESSIONS.where(
    sessions.c.thread_id.in_(bindparam("threads", expanding=True)),
    # Adding zero keeps SQLite from preferring the index on project and time.
    sessions.c.project_id + 0 == bindparam("project"),
    sessions.c.ended_at >= bindparam("since"),
    _IS_NOT_MERGED,
)
_SELECT_IDLE = (
    SELECT_SESSIONS.where(_IN_PROJECT, IS_OPEN, _HAS_ORIGIN)
    .where(sessions.c.closes_at <= bindparam("until"))
    .order_by(sessions.c.closes_at)
    .limit(bindparam("limit"))
)
_UPDATE_SESSION = sessions.update().where(sessions.c.id == bindparam("session"))


def fetch_sessions(tx: Connection, query: Executable, **parameters: object) -> list[Session]:
    """Execute `query`, which must select the columns of `SELECT_SESSIONS`."""
    return [Session(*row) for row in tx.execute(query, parameters).all()]


def get_sessions_by_id(tx: Connection, ids: Collection[int]) -> dict[int, Session]:
    """Return the sessions that exist among `ids`."""
    return {session.id: session for session in fetch_sessions(tx, _SELECT_BY_ID, ids=list(ids))}


def get_sessions_by_thread(
    tx: Connection, project_id: int, thread_ids: Collection[str], since: float = -math.inf
) -> dict[str, list[Session]]:
    """Return each thread's unmerged sessions that ended at or after `since`, oldest first.

    The result is a defaultdict, so a thread without sessions maps to an empty list.
    """
    matches = fetch_sessions(
        tx, _SELECT_BY_THREAD, project=project_id, threads=list(thread_ids), since=since
    )
    sessions_by_thread = defaultdict(list)
    for session in sorted(matches, key=lambda session: session.started_at):
        sessions_by_thread[session.thread_id].append(session)
    return sessions_by_thread


def get_thread_start_times(
    tx: Connection, project_id: int, thread_ids: Collection[str]
) -> dict[str, float]:
    """Return the start time of the first session of each thread that has one."""
    query = _SELECT_BY_THREAD.with_only_columns(
        sessions.c.thread_id, func.min(sessions.c.started_at)
    ).group_by(sessions.c.thread_id)
    parameters = {"project": project_id, "threads": list(thread_ids), "since": -math.inf}
    return dict(tx.execute(query, parameters).all())


def list_idle_sessions(
    tx: Connection, project_id: int, origin: SessionOrigin, until: float, limit: int
) -> list[Session]:
    """Return up to `limit` open sessions of `origin` with `closes_at <= until`, earliest first."""
    return fetch_sessions(
        tx, _SELECT_IDLE, project=project_id, origin=origin, until=until, limit=limit
    )


def count_open_sessions(
    tx: Connection, project_id: int, origin: SessionOrigin | None = None
) -> int:
    """Count the open sessions of `origin`, or of every origin if it is None."""
    query = select(func.count()).where(_IN_PROJECT, IS_OPEN)
    if origin:
        query = query.where(_HAS_ORIGIN)
    return tx.scalars(query, {"project": project_id, "origin": origin}).one()


def count_sessions_since(tx: Connection, project_id: int, since: float) -> int:
    """Count the sessions in any state that ended at or after `since`."""
    query = select(func.count()).where(_IN_PROJECT, sessions.c.ended_at >= since)
    return tx.scalars(query, {"project": project_id}).one()


def list_metadata_keys(
    tx: Connection,
    project_id: int,
    limit: int,
    since: float = -math.inf,
    until: float = math.inf,
    *,
    is_oldest_first: bool = False,
) -> set[str]:
    """Return the metadata keys of the latest or oldest `limit` closed sessions of a period."""
    ended_at = sessions.c.ended_at
    query = select(sessions.c.metadata).where(_IN_PROJECT, sessions.c.state != "open")
    query = query.where(ended_at >= since, ended_at < until)
    query = query.order_by(ended_at if is_oldest_first else ended_at.desc()).limit(limit)
    return {key for metadata in tx.scalars(query, {"project": project_id}) for key in metadata}


def transfer_sessions_to_poller(tx: Connection, project_id: int, since: float = -math.inf) -> None:
    """Change the origin of a backfill's open sessions that ended at or after `since` to `live`."""
    statement = sessions.update().where(
        sessions.c.project_id == project_id, _IS_UNCONFIRMED_BACKFILL, sessions.c.ended_at >= since
    )
    tx.execute(statement.values(origin="live"))


def list_backfill_sessions_outside(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> list[Session]:
    """Return up to `limit` of a backfill's open sessions that ended outside [since, until)."""
    query = SELECT_SESSIONS.where(
        sessions.c.project_id == project_id,
        _IS_UNCONFIRMED_BACKFILL,
        or_(sessions.c.ended_at < since, sessions.c.ended_at >= until),
    )
    return fetch_sessions(tx, query.limit(limit))


def iter_session_batches(
    tx: Connection, project_id: int, since: float, until: float = math.inf, batch_size: int = 500
) -> Iterator[list[Session]]:
    """Stream the unmerged sessions that ended in [since, until), oldest first."""
    query = (
        SELECT_SESSIONS.where(_IN_PROJECT, _IS_NOT_MERGED)
        .where(sessions.c.ended_at >= since, sessions.c.ended_at < until)
        .order_by(sessions.c.ended_at, sessions.c.id)
        .execution_options(yield_per=batch_size)
    )
    with tx.execute(query, {"project": project_id}) as result:
        for rows in result.partitions():
            yield [Session(*row) for row in rows]


def insert_sessions(tx: Connection, new_sessions: Sequence[Session]) -> None:
    """Insert sessions with generated ids. They must be open, since the rollups are not updated."""
    rows = [asdict(session) for session in new_sessions]
    for row in rows:
        del row["id"]
    if rows:
        tx.execute(sessions.insert(), rows)


def update_sessions(
    tx: Connection, project: Project, changes: Sequence[tuple[Session, Session]]
) -> None:
    """Write each `(before, after)` pair and update the rollups. `project` must be locked."""
    # Write only the columns that differ, because each written column costs an index update.
    columns = _find_changed_columns(changes)
    if not columns:
        return
    if columns & {"state", "priority"}:
        # A claim does not take the project lock, so it may have set these after `before` was read.
        columns |= {"lease", "due_at"}
    rows = [
        {"session": after.id, **{name: getattr(after, name) for name in columns}}
        for _, after in changes
    ]
    tx.execute(_UPDATE_SESSION, rows)
    rollups.update_rollups(
        tx, project, [before for before, _ in changes], [after for _, after in changes]
    )


def _find_changed_columns(changes: Sequence[tuple[Session, Session]]) -> set[str]:
    columns = set()
    for before, after in changes:
        values = zip(Session.__struct_fields__, astuple(before), astuple(after), strict=True)
        for name, old_value, new_value in values:
            if old_value != new_value:
                columns.add(name)
    return columns


def delete_sessions(
    tx: Connection, project: Project, sessions_to_delete: Sequence[Session]
) -> None:
    """Delete sessions and their documents, and update the rollups. `project` must be locked.

    The delete cascades to transcripts, verdicts, labels and outbox entries, but not to turns.
    """
    if sessions_to_delete:
        ids = [session.id for session in sessions_to_delete]
        tx.execute(sessions.delete().where(sessions.c.id.in_(ids)))
        text_index.delete_documents(tx, sessions_to_delete)
        rollups.update_rollups(tx, project, sessions_to_delete, [])


def rebuild_rollups(tx: Connection, project: Project) -> None:
    """Recompute the rollups from the sessions, after a change of segment keys or ROLLUP_VERSION."""
    rollups.delete_rollups(tx, project.id)
    for batch in iter_session_batches(tx, project.id, -math.inf, batch_size=2000):
        rollups.update_rollups(tx, project, [], batch)
    statement = projects.update().where(projects.c.id == project.id)
    tx.execute(statement.values(rollup_version=ROLLUP_VERSION))
