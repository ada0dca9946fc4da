"""Queries that only the digest needs. Each scans the sessions of its period once."""

from typing import NamedTuple

from sqlalchemy import Connection, Text, case, cast, func, select

from monitor.storage.schema import sessions, verdicts


class ValueUsage(NamedTuple):
    """The closed sessions that have one value of a metadata key."""

    value: str
    first_seen_at: float
    session_count: int
    recent_session_count: int


def list_value_usage(
    tx: Connection, project_id: int, key: str, since: float, recent_since: float, until: float
) -> list[ValueUsage]:
    """Return the usage of each value of `key` in [since, until)."""
    values = (
        select(cast(sessions.c.metadata[key].as_string(), Text).label("value"), sessions.c.ended_at)
        .where(
            sessions.c.project_id == project_id,
            sessions.c.ended_at >= since,
            sessions.c.ended_at < until,
            sessions.c.state.not_in(("open", "excluded")),
        )
        .subquery()
    )
    query = select(
        values.c.value,
        func.min(values.c.ended_at),
        func.count(),
        func.count(case((values.c.ended_at >= recent_since, 1))),
    )
    rows = tx.execute(query.where(values.c.value != "").group_by(values.c.value))
    return [ValueUsage(*row) for row in rows]


def sum_judge_cost(tx: Connection, project_id: int, since: float, until: float) -> float:
    """Return the cost in dollars of all verdicts on the sessions that ended in [since, until)."""
    query = (
        select(func.sum(verdicts.c.usd))
        .join_from(sessions, verdicts, sessions.c.id == verdicts.c.session_id)
        .where(
            sessions.c.project_id == project_id,
            sessions.c.ended_at >= since,
            sessions.c.ended_at < until,
        )
    )
    return tx.scalar(query) or 0.0
