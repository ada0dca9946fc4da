"""The sessions table as the judge's work queue.

A session is queued while its `priority` is not null. A lease changes no session state, so these
functions do not need the project lock.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, case, func, literal_column, select

from monitor.domain.session import HISTORY_PRIORITY_OFFSET, Session
from monitor.storage.schema import sessions
from monitor.storage.sessions import SELECT_SESSIONS, fetch_sessions

#: A session that has caused this many failed calls counts as stalled.
_STALLED_ATTEMPT_COUNT = 3

_IS_QUEUED = sessions.c.priority.is_not(None)
_IS_LIVE = sessions.c.priority < HISTORY_PRIORITY_OFFSET
_IS_NOT_STALLED = sessions.c.attempts < _STALLED_ATTEMPT_COUNT
_HAS_ID = sessions.c.id.in_(bindparam("ids", expanding=True))
_IS_DUE = (sessions.c.due_at <= bindparam("due_by")) & (
    sessions.c.priority < bindparam("priority_limit")
)

# These use a literal, because a partial index does not apply to a bound parameter.
_IS_FIRST_CALL = sessions.c.waits == literal_column("0")
_IS_RETRY = sessions.c.waits > literal_column("0")
# Adding zero keeps the planner on the index that is in priority order across all projects.
_IN_PROJECTS = (sessions.c.project_id + 0).in_(bindparam("projects", expanding=True))

_SELECT_DUE_SESSIONS = (
    SELECT_SESSIONS.where(_IS_QUEUED, _IN_PROJECTS, _IS_DUE, ~_HAS_ID)
    .order_by(sessions.c.priority)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True, key_share=True)
)
_SELECT_DUE_FIRST_CALLS = _SELECT_DUE_SESSIONS.where(_IS_FIRST_CALL)
_SELECT_DUE_RETRIES = _SELECT_DUE_SESSIONS.where(_IS_RETRY)
_SELECT_DUE_ID = select(sessions.c.id).where(_IS_QUEUED, _IN_PROJECTS, _IS_DUE).limit(1)
_SELECT_FIRST_CALL_ID = _SELECT_DUE_ID.where(_IS_FIRST_CALL).order_by(sessions.c.priority)
_SELECT_RETRY_ID = _SELECT_DUE_ID.where(_IS_RETRY).order_by(sessions.c.priority)
_LOCK_SESSIONS = SELECT_SESSIONS.where(_HAS_ID).with_for_update(key_share=True)
_LEASE_SESSIONS = (
    sessions.update()
    .where(_HAS_ID)
    .values(
        lease=bindparam("token"),
        due_at=bindparam("until"),
        crashes=sessions.c.crashes + case((sessions.c.lease.is_(None), 0), else_=1),
    )
)


def has_due_sessions(
    tx: Connection,
    project_ids: Collection[int],
    due_by: float,
    *,
    include_retries: bool = True,
    live_only: bool = False,
) -> bool:
    """Return whether one of `project_ids` has a queued session with `due_at <= due_by`."""
    parameters = _build_due_parameters(project_ids, due_by, live_only=live_only)
    if tx.scalar(_SELECT_FIRST_CALL_ID, parameters) is not None:
        return True
    return include_retries and tx.scalar(_SELECT_RETRY_ID, parameters) is not None


def list_due_sessions(
    tx: Connection,
    project_ids: Collection[int],
    now: float,
    limit: int,
    retry_limit: int,
    excluded_ids: Collection[int] = (),
    *,
    live_only: bool = False,
) -> list[Session]:
    """Lock and return up to `limit` due sessions, of which `retry_limit` may be retries.

    A retry is a session that has had a provider error. Live sessions precede history, and within
    each, first calls precede retries. Other workers skip the rows until this transaction ends.
    """
    parameters = _build_due_parameters(project_ids, now, live_only=live_only)
    parameters["ids"] = list(excluded_ids)
    candidates = fetch_sessions(tx, _SELECT_DUE_FIRST_CALLS, limit=limit, **parameters)
    if retry_limit:
        candidates += fetch_sessions(tx, _SELECT_DUE_RETRIES, limit=retry_limit, **parameters)
    # The sort is stable, so it keeps the order of the queries within each group.
    candidates.sort(key=lambda session: (session.priority or 0) >= HISTORY_PRIORITY_OFFSET)
    return candidates[:limit]


def _build_due_parameters(
    project_ids: Collection[int], due_by: float, *, live_only: bool
) -> dict[str, Any]:
    priority_limit = HISTORY_PRIORITY_OFFSET if live_only else math.inf
    return {"projects": list(project_ids), "due_by": due_by, "priority_limit": priority_limit}


def lease_sessions(tx: Connection, ids: Sequence[int], token: str, until: float) -> None:
    """Lease the sessions to `token`. Replacing an expired lease increments `crashes`."""
    tx.execute(_LEASE_SESSIONS, {"ids": list(ids), "token": token, "until": until})


def renew_leases(
    tx: Connection, ids: Collection[int], tokens: Collection[str], until: float
) -> None:
    """Extend the leases that one of `tokens` still holds. Rows that are locked are skipped."""
    leased_ids = (
        select(sessions.c.id)
        .where(sessions.c.id.in_(ids), sessions.c.lease.in_(tokens))
        .with_for_update(skip_locked=True, key_share=True)
    )
    tx.execute(sessions.update().where(sessions.c.id.in_(leased_ids)).values(due_at=until))


def lock_sessions(tx: Connection, ids: Sequence[int]) -> dict[int, Session]:
    """Return the sessions by id. No other worker can claim them until this transaction ends."""
    return {session.id: session for session in fetch_sessions(tx, _LOCK_SESSIONS, ids=list(ids))}


def clear_retry_delays(tx: Connection, project_ids: Collection[int]) -> None:
    """Make every queued session that is not leased due immediately."""
    delayed_ids = (
        select(sessions.c.id)
        .where(_IS_QUEUED, sessions.c.project_id.in_(project_ids))
        .where(sessions.c.lease.is_(None), sessions.c.due_at > 0)
        .with_for_update(skip_locked=True, key_share=True)
    )
    tx.execute(sessions.update().where(sessions.c.id.in_(delayed_ids)).values(due_at=0))


def reset_due_times(tx: Connection, later_than: float, due_at: float) -> None:
    """Set each lease expiry or retry time that is after `later_than` to `due_at`."""
    delayed_ids = (
        select(sessions.c.id)
        .where(_IS_QUEUED, sessions.c.due_at > later_than)
        .with_for_update(skip_locked=True, key_share=True)
    )
    tx.execute(sessions.update().where(sessions.c.id.in_(delayed_ids)).values(due_at=due_at))


def count_queued_sessions(tx: Connection, project_id: int, *, live_only: bool = False) -> int:
    """Count the queued sessions. `live_only` omits backfilled, imported and requeued ones."""
    query = select(func.count()).where(_IS_QUEUED, sessions.c.project_id == project_id)
    if live_only:
        query = query.where(_IS_LIVE)
    return tx.scalars(query).one()


def count_queued_by_project(tx: Connection, *, live_only: bool = False) -> dict[int, int]:
    """Return `count_queued_sessions` by project id, omitting projects that have none."""
    query = select(sessions.c.project_id, func.count()).where(_IS_QUEUED)
    if live_only:
        query = query.where(_IS_LIVE)
    return dict(tx.execute(query.group_by(sessions.c.project_id)).all())


def get_oldest_live_closing_times(tx: Connection) -> dict[int, float]:
    """Return, by project id, the `closes_at` of the result of `find_oldest_live_session`."""
    query = (
        select(sessions.c.project_id, func.min(sessions.c.closes_at))
        .where(_IS_QUEUED, _IS_LIVE, _IS_NOT_STALLED)
        .group_by(sessions.c.project_id)
    )
    return dict(tx.execute(query).all())


def find_oldest_live_session(tx: Connection, project_id: int) -> Session | None:
    """Return the live session that has been queued longest.

    Stalled sessions are ignored, because one session's errors do not mean that the queue lags.
    """
    query = (
        SELECT_SESSIONS.where(_IS_QUEUED, sessions.c.project_id == project_id, _IS_LIVE)
        .where(_IS_NOT_STALLED)
        .order_by(sessions.c.priority)
        .limit(1)
    )
    return next(iter(fetch_sessions(tx, query)), None)
