"""Queries for carrying baselines over to a new judge version."""

from collections.abc import Collection
from functools import lru_cache

import msgspec
from sqlalchemy import Connection, and_, exists, select

from monitor.domain.json import encode_json
from monitor.domain.judge import Judge
from monitor.domain.session import Session
from monitor.drops.core.carry_over import CarryOver
from monitor.storage.schema import carry_overs, judges, projects, sessions, transcripts
from monitor.storage.sessions import SELECT_SESSIONS, fetch_sessions
from monitor.storage.upserts import upsert_rows

_decode_carry_over = msgspec.json.Decoder(CarryOver).decode


@lru_cache(maxsize=1024)
def _parse_judge(definition: str) -> Judge:
    return Judge.model_validate_json(definition)


def load_judges(tx: Connection, versions: Collection[str]) -> dict[str, tuple[Judge, float]]:
    """Return `(definition, time of first use)` for each of `versions` that is registered."""
    query = select(judges).where(judges.c.version.in_(versions)).order_by(judges.c.version)
    return {
        row.version: (_parse_judge(row.definition), row.first_used_at) for row in tx.execute(query)
    }


def list_carry_overs(tx: Connection, project_id: int) -> list[CarryOver]:
    """Return the project's carry-overs, oldest first."""
    query = select(carry_overs.c.body).where(carry_overs.c.project_id == project_id)
    return sorted(
        map(_decode_carry_over, tx.scalars(query)),
        key=lambda carry_over: (carry_over.created_at, carry_over.judge_version),
    )


def save_carry_over(tx: Connection, project_id: int, carry_over: CarryOver) -> None:
    """Store `carry_over`, and invalidate the cached drop state. The project must be locked."""
    key = {"project_id": project_id, "judge_version": carry_over.judge_version}
    upsert_rows(tx, carry_overs, [key | {"body": encode_json(carry_over)}])
    statement = projects.update().where(projects.c.id == project_id)
    tx.execute(statement.values(changes=projects.c.changes + 1))


def sample_judged_sessions(
    tx: Connection,
    project_id: int,
    judge_versions: Collection[str],
    period: tuple[float, float],
    limit: int,
) -> list[Session]:
    """Return a uniform, repeatable sample of the sessions that `judge_versions` judged.

    They ended in `period`, which is `(since, until)`, and still have their transcript.
    """
    since, until = period
    is_latest_transcript = and_(
        transcripts.c.session_id == sessions.c.id, transcripts.c.revision == sessions.c.revision
    )
    query = (
        SELECT_SESSIONS.where(sessions.c.project_id == project_id, sessions.c.state == "judged")
        .where(sessions.c.ended_at >= since, sessions.c.ended_at < until)
        .where(sessions.c.judge_version.in_(judge_versions), exists().where(is_latest_transcript))
        # Among sampled sessions this ratio is uniform. Shadow judges also take its lowest values.
        .order_by(sessions.c.draw / sessions.c.probability, sessions.c.id)
        .limit(limit)
    )
    return fetch_sessions(tx, query)
