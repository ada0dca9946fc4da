"""Queries on embeddings, on the state of topic updates, and on the sessions of each topic."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Select, Text, bindparam, case, cast, func, or_, select

from monitor.domain.session import UNCOUNTED_STATES, Session
from monitor.domain.tally import NO_REQUEST, RESOLVED_VALUES
from monitor.storage.schema import embeddings, sessions, topic_states
from monitor.storage.sessions import SELECT_SESSIONS, fetch_sessions
from monitor.storage.upserts import insert_missing_rows, upsert_rows
from monitor.topics.state import TopicState

#: Examples come from this many of the latest sessions of a period.
_MAX_EXAMPLE_CANDIDATES = 50_000

_IS_COUNTED = sessions.c.state.not_in((*UNCOUNTED_STATES, "excluded"))
_IS_UNRESOLVED = (sessions.c.state == "judged") & (
    sessions.c.signals["resolution"].as_string().not_in((*RESOLVED_VALUES, NO_REQUEST))
)
_SELECT_EMBEDDINGS = select(
    embeddings.c.session_id, sessions.c.topic_id, sessions.c.ended_at, embeddings.c.vector
).join(sessions)


class StoredEmbedding(NamedTuple):
    session_id: int
    topic_id: int | None
    ended_at: float
    vector: bytes


class Example(NamedTuple):
    session_id: int
    thread_id: str
    is_unresolved: bool


def load_state(tx: Connection, project_id: int) -> TopicState:
    body = tx.scalar(select(topic_states.c.body).where(topic_states.c.project_id == project_id))
    return msgspec.json.decode(body or "{}", type=TopicState)


def save_state(tx: Connection, project_id: int, state: TopicState) -> None:
    """Store `state`. The caller must hold the lease."""
    statement = topic_states.update().where(topic_states.c.project_id == project_id)
    tx.execute(statement.values(body=msgspec.json.encode(state).decode()))


def acquire_lease(tx: Connection, project_id: int, holder: str, now: float, until: float) -> bool:
    """Acquire or renew the lease on updates. Return False if another holder's is still valid."""
    row = {"project_id": project_id, "holder": "", "held_until": 0.0, "body": "{}"}
    insert_missing_rows(tx, topic_states, [row])
    is_available = or_(
        topic_states.c.holder == holder,
        topic_states.c.held_until <= now,
        topic_states.c.held_until > until + (until - now),  # Stored while the clock was ahead.
    )
    statement = topic_states.update().where(topic_states.c.project_id == project_id, is_available)
    return tx.execute(statement.values(holder=holder, held_until=until)).rowcount == 1


def release_lease(tx: Connection, project_id: int, holder: str) -> None:
    statement = topic_states.update().where(
        topic_states.c.project_id == project_id, topic_states.c.holder == holder
    )
    tx.execute(statement.values(holder="", held_until=0))


def list_unembedded_sessions(
    tx: Connection, project_id: int, limit: int, *, is_hosted: bool
) -> list[Session]:
    """Return the latest closed sessions whose revision has not been processed.

    If `is_hosted`, those that closed with judging disabled stay pending: `rejudge` may draw them.
    """
    query = SELECT_SESSIONS.where(
        sessions.c.project_id == project_id,
        sessions.c.embedded_revision != sessions.c.revision,
        sessions.c.state != "open",
    )
    if is_hosted:
        query = query.where(sessions.c.probability > 0)
    return fetch_sessions(tx, query.order_by(sessions.c.ended_at.desc()).limit(limit))


def save_embeddings(
    tx: Connection, project_id: int, processed: Sequence[Session], vectors: Mapping[int, bytes]
) -> None:
    """Mark the sessions as processed, and replace their embeddings by those in `vectors`."""
    if not processed:
        return
    ids = [session.id for session in processed]
    tx.execute(embeddings.delete().where(embeddings.c.session_id.in_(ids)))
    rows = [
        {"session_id": session_id, "project_id": project_id, "vector": vectors[session_id]}
        for session_id in ids
        if session_id in vectors
    ]
    upsert_rows(tx, embeddings, rows)
    statement = sessions.update().where(sessions.c.id.in_(ids))
    tx.execute(statement.values(embedded_revision=sessions.c.revision))


def delete_embeddings(tx: Connection, project_id: int, limit: int) -> int:
    """Delete up to `limit` embeddings, mark their sessions as pending, and return their number."""
    query = select(embeddings.c.session_id).where(embeddings.c.project_id == project_id)
    ids = tx.scalars(query.limit(limit)).all()
    tx.execute(embeddings.delete().where(embeddings.c.session_id.in_(ids)))
    tx.execute(sessions.update().where(sessions.c.id.in_(ids)).values(embedded_revision=0))
    return len(ids)


def count_embeddings(tx: Connection, project_id: int, limit: int) -> int:
    """Count the project's embeddings, up to `limit`."""
    query = select(embeddings.c.session_id).where(embeddings.c.project_id == project_id)
    return tx.scalars(select(func.count()).select_from(query.limit(limit).subquery())).one()


def list_embeddings_after(
    tx: Connection, project_id: int, session_id: int, limit: int
) -> list[StoredEmbedding]:
    """Return the first `limit` embeddings of sessions whose id is above `session_id`."""
    query = _SELECT_EMBEDDINGS.where(
        embeddings.c.project_id == project_id, embeddings.c.session_id > session_id
    )
    rows = tx.execute(query.order_by(embeddings.c.session_id).limit(limit)).all()
    return list(map(StoredEmbedding._make, rows))


def list_embeddings(tx: Connection, session_ids: Collection[int]) -> list[StoredEmbedding]:
    """Return the embeddings of `session_ids`, oldest session first."""
    query = _SELECT_EMBEDDINGS.where(embeddings.c.session_id.in_(bindparam("ids", expanding=True)))
    rows = tx.execute(query.order_by(sessions.c.ended_at, sessions.c.id), {"ids": session_ids})
    return list(map(StoredEmbedding._make, rows.all()))


def list_latest_assignments(
    tx: Connection, project_id: int, limit: int
) -> list[tuple[int, int | None]]:
    """Return the id and topic id of the latest `limit` embedded sessions, newest first."""
    query = (
        select(sessions.c.id, sessions.c.topic_id)
        .where(sessions.c.project_id == project_id)
        .where(select(1).where(embeddings.c.session_id == sessions.c.id).exists())
        .order_by(sessions.c.ended_at.desc())
    )
    return [(session_id, topic_id) for session_id, topic_id in tx.execute(query.limit(limit))]


def list_topic_session_ids(
    tx: Connection, project_id: int, topic_ids: Collection[int]
) -> list[int]:
    query = select(sessions.c.id).where(
        sessions.c.project_id == project_id, sessions.c.topic_id.in_(topic_ids)
    )
    return list(tx.scalars(query.order_by(sessions.c.ended_at)))


def _select_in_period(
    project_id: int, since: float, until: float, *columns: Any
) -> Select[*tuple[Any, ...]]:
    return select(*columns).where(
        sessions.c.project_id == project_id,
        sessions.c.ended_at >= since,
        sessions.c.ended_at < until,
        _IS_COUNTED,
    )


def find_time_range(
    tx: Connection, project_id: int, since: float, until: float
) -> tuple[float, float] | None:
    """Return the end times of the first and last counted sessions in [since, until)."""
    query = _select_in_period(project_id, since, until, sessions.c.ended_at).limit(1)
    first = tx.scalar(query.order_by(sessions.c.ended_at))
    if first is None:
        return None
    return first, tx.scalars(query.order_by(sessions.c.ended_at.desc())).one()


def count_failed_tools(
    tx: Connection, project_id: int, since: float, until: float
) -> dict[int, Counter[str]]:
    """Return, by topic id, the number of sessions in which each tool failed."""
    tools = cast(sessions.c.failed_tools, Text)
    query = _select_in_period(project_id, since, until, sessions.c.topic_id, tools, func.count())
    query = query.where(sessions.c.topic_id.is_not(None), tools != "[]")
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for topic_id, names, count in tx.execute(query.group_by(sessions.c.topic_id, tools)):
        counts[topic_id].update(dict.fromkeys(msgspec.json.decode(names), count))
    return counts


def list_examples(
    tx: Connection,
    project_id: int,
    since: float,
    until: float,
    limit: int,
    *,
    is_judged: bool = False,
    is_unresolved_first: bool = True,
) -> dict[int, list[Example]]:
    """Return the latest `limit` sessions of each topic, by topic id.

    `is_judged` selects only sessions that have a verdict, whose text the judge has been sent.
    """
    is_unresolved = case((_IS_UNRESOLVED, 1), else_=0).label("is_unresolved")
    columns = sessions.c.topic_id, sessions.c.id, sessions.c.thread_id, is_unresolved
    query = _select_in_period(project_id, since, until, *columns, sessions.c.ended_at)
    query = query.where(sessions.c.topic_id.is_not(None))
    if is_judged:
        query = query.where(sessions.c.state == "judged")
    latest = query.order_by(sessions.c.ended_at.desc()).limit(_MAX_EXAMPLE_CANDIDATES).subquery()
    order = [latest.c.is_unresolved.desc()] if is_unresolved_first else []
    rank = func.row_number().over(
        partition_by=latest.c.topic_id, order_by=[*order, latest.c.ended_at.desc(), latest.c.id]
    )
    ranked = select(latest, rank.label("rank")).subquery()
    examples = defaultdict(list)
    for row in tx.execute(select(ranked).where(ranked.c.rank <= limit).order_by(ranked.c.rank)):
        examples[row.topic_id].append(Example(row.id, row.thread_id, bool(row.is_unresolved)))
    return examples
