"""The queries of the health checks, and their cached result."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, select, text

from monitor.domain.session import SessionState
from monitor.domain.signals import SignalValue
from monitor.storage.rollups import BUCKET_SECONDS
from monitor.storage.schema import health, rollups, sessions, turns
from monitor.storage.upserts import upsert_rows

_IN_PROJECT = sessions.c.project_id == bindparam("project")
_IN_RANGE = sessions.c.ended_at.between(bindparam("since"), bindparam("until"))

_SELECT_STATE = select(health.c.body).where(health.c.project_id == bindparam("project"))
_SELECT_BUCKET_COUNTS = select(rollups.c.start, rollups.c.sessions).where(
    rollups.c.project_id == bindparam("project"),
    rollups.c.key == "",
    rollups.c.grain == BUCKET_SECONDS,
    rollups.c.start >= bindparam("since"),
    rollups.c.start < bindparam("until"),
)
_SELECT_END_TIMES = select(sessions.c.ended_at).where(_IN_PROJECT, _IN_RANGE)
_SELECT_LAST_END_TIME = select(func.max(sessions.c.ended_at)).where(
    _IN_PROJECT, sessions.c.ended_at <= bindparam("until")
)
_SELECT_OLDEST_OPEN_END_TIME = (
    select(sessions.c.ended_at)
    .where(_IN_PROJECT, sessions.c.origin == "live", text("state = 'open'"))
    .order_by(sessions.c.closes_at)
    .limit(1)
)
_SUMMARIZE_UNTHREADED_RUNS = select(func.count(), func.min(turns.c.started_at)).where(
    turns.c.project_id == bindparam("project"),
    turns.c.thread_id.is_(None),
    turns.c.started_at.between(bindparam("since"), bindparam("until")),
)
_SELECT_LATEST_OUTCOMES = (
    select(
        sessions.c.ended_at,
        sessions.c.state,
        sessions.c.probability,
        sessions.c.handoff,
        sessions.c.signals,
        sessions.c.has_agent_error,
    )
    .where(_IN_PROJECT, _IN_RANGE, sessions.c.state.in_(bindparam("states", expanding=True)))
    .order_by(sessions.c.ended_at.desc())
    .limit(bindparam("limit"))
)


class SessionOutcome(Struct, frozen=True):
    """The columns of a closed session that the checks read."""

    ended_at: float
    state: str
    probability: float
    handoff: str
    signals: dict[str, SignalValue] | None
    has_agent_error: bool | None


def load_state_json(tx: Connection, project_id: int) -> str | None:
    return tx.scalars(_SELECT_STATE, {"project": project_id}).first()


def load_all_state_json(tx: Connection) -> dict[int, str]:
    """Return the cached result of every project that has one, by project id."""
    return {row.project_id: row.body for row in tx.execute(select(health))}


def save_state_json(tx: Connection, project_id: int, body: str) -> None:
    upsert_rows(tx, health, [{"project_id": project_id, "body": body}])


def load_closed_counts(tx: Connection, project_id: int, since: int, until: int) -> dict[int, int]:
    """Return the number of closed sessions in each non-empty bucket of [since, until)."""
    parameters = {"project": project_id, "since": since, "until": until}
    return {row[0]: row[1] for row in tx.execute(_SELECT_BUCKET_COUNTS, parameters).all()}


def load_recent_counts(tx: Connection, project_id: int, since: float, until: float) -> Counter[int]:
    """Count open and closed sessions by the bucket of their last activity. It scans an index."""
    parameters = {"project": project_id, "since": since, "until": until}
    end_times = tx.scalars(_SELECT_END_TIMES, parameters).all()
    return Counter(int(ended_at // BUCKET_SECONDS) * BUCKET_SECONDS for ended_at in end_times)


def find_last_activity_time(tx: Connection, project_id: int, until: float) -> float | None:
    """Return the latest end time, up to `until`, of any open or closed session."""
    parameters = {"project": project_id, "until": until}
    ended_at: float | None = tx.scalars(_SELECT_LAST_END_TIME, parameters).one()
    return ended_at


def find_oldest_open_end_time(tx: Connection, project_id: int) -> float | None:
    """Return the last activity of the open live session that is next to close."""
    return tx.scalars(_SELECT_OLDEST_OPEN_END_TIME, {"project": project_id}).first()


def summarize_unthreaded_runs(
    tx: Connection, project_id: int, since: float, until: float
) -> tuple[int, float]:
    """Return the number of runs without a thread id in the range, and the first one's time."""
    parameters = {"project": project_id, "since": since, "until": until}
    run_count, first_started_at = tx.execute(_SUMMARIZE_UNTHREADED_RUNS, parameters).one()
    return run_count, first_started_at or since


def list_latest_outcomes(
    tx: Connection,
    project_id: int,
    states: Sequence[SessionState],
    time_range: tuple[float, float],
    limit: int,
) -> list[SessionOutcome]:
    """Return up to `limit` sessions in `states` that ended in `time_range`, newest first."""
    since, until = time_range
    parameters = {
        "project": project_id,
        "states": list(states),
        "since": since,
        "until": until,
        "limit": limit,
    }
    return [SessionOutcome(*row) for row in tx.execute(_SELECT_LATEST_OUTCOMES, parameters).all()]
