"""Queries for the audit model's answers, which are stored apart from human labels."""

from collections import defaultdict

from msgspec import Struct
from sqlalchemy import Subquery, and_, false, select

from monitor.calibration.core.labels import Draw
from monitor.domain.signals import SignalValue
from monitor.domain.verdict import Usage, Verdict
from monitor.storage.database import Connection
from monitor.storage.schema import audits, labels, sessions
from monitor.storage.upserts import insert_missing_rows

type Answers = dict[str, SignalValue]


class AuditedSession(Struct, frozen=True):
    """A draw of the audit, with the answers on the revision whose verdict the rates count."""

    draw: Draw
    session_id: int
    revision: int
    thread_id: str
    ended_at: float
    judge_version: str
    handoff: str
    #: False if the session has reopened since, so that the rates count another revision or none.
    is_current: bool
    judge_answers: Answers
    #: Empty if the audit model gave no verdict.
    model_answers: Answers
    model_reasoning: str
    #: The latest human answer to each signal.
    human_answers: Answers


def save_audit(
    tx: Connection,
    project_id: int,
    session_revision: tuple[int, int],
    model: str,
    draw: Draw,
    verdict: Verdict,
) -> None:
    """Store the `verdict` of `model`, unless that revision already has one."""
    session_id, revision = session_revision
    row = {
        "project_id": project_id,
        "session_id": session_id,
        "revision": revision,
        "model": model,
        "judge_version": verdict.judge_version,
        "signals": verdict.signals,
        "reasoning": verdict.reasoning,
        "tokens": verdict.usage.token_count,
        "usd": verdict.usage.usd,
        "draw_at": draw.at,
        "draw_since": draw.since,
        "draw_until": draw.until,
        "draw_pool": draw.pool,
        "draw_probability": draw.probability,
    }
    insert_missing_rows(tx, audits, [row])


def select_audited_revisions(project_id: int, model: str) -> Subquery:
    """Return a subquery of the `session_id` and `revision` of each draw for `model`."""
    query = select(audits.c.session_id, audits.c.revision)
    return query.where(audits.c.project_id == project_id, audits.c.model == model).subquery()


def list_audit_calls(
    tx: Connection, project_id: int, model: str, since: float
) -> list[tuple[float, Usage]]:
    """Return the time and usage of each draw for `model` after `since`, oldest first."""
    query = (
        select(audits.c.draw_at, audits.c.tokens, audits.c.usd)
        .where(audits.c.project_id == project_id, audits.c.draw_at > since, audits.c.model == model)
        .order_by(audits.c.draw_at)
    )
    return [(drawn_at, Usage(tokens, usd=usd)) for drawn_at, tokens, usd in tx.execute(query)]


def find_latest_audit_model(tx: Connection, project_id: int) -> str | None:
    query = select(audits.c.model).where(audits.c.project_id == project_id)
    model: str | None = tx.scalar(query.order_by(audits.c.draw_at.desc()).limit(1))
    return model


def list_audited_sessions(
    tx: Connection, project_id: int, model: str, since: float, until: float, limit: int
) -> list[AuditedSession]:
    """Return the latest `limit` draws for `model` whose sampling frame overlaps the period."""
    query = (
        select(
            audits,
            sessions.c.thread_id,
            sessions.c.ended_at,
            sessions.c.handoff,
            sessions.c.judge_version.label("current_version"),
            sessions.c.signals.label("current_signals"),
            and_(sessions.c.revision == audits.c.revision, sessions.c.state == "judged").label(
                "is_current"
            ),
        )
        .join_from(audits, sessions)
        .where(audits.c.project_id == project_id, audits.c.model == model)
        .where(audits.c.draw_until >= since, audits.c.draw_since < until)
        .order_by(audits.c.draw_at.desc(), audits.c.session_id)
        .limit(limit)
    )
    human_answers = _load_human_answers(tx, project_id, model)
    return [
        AuditedSession(
            draw=Draw(
                row.draw_at, row.draw_since, row.draw_until, row.draw_pool, row.draw_probability
            ),
            session_id=row.session_id,
            revision=row.revision,
            thread_id=row.thread_id,
            ended_at=row.ended_at,
            judge_version=row.current_version,
            handoff=row.handoff,
            is_current=bool(row.is_current),
            judge_answers=row.current_signals or {},
            model_answers=row.signals,
            model_reasoning=row.reasoning,
            human_answers=human_answers.get((row.session_id, row.revision), {}),
        )
        for row in tx.execute(query)
    ]


def _load_human_answers(
    tx: Connection, project_id: int, model: str
) -> dict[tuple[int, int], Answers]:
    """Return the latest human answers on the audited revisions, by (session id, revision)."""
    is_same_revision = and_(
        audits.c.session_id == labels.c.session_id, audits.c.revision == labels.c.revision
    )
    query = (
        select(labels.c.session_id, labels.c.revision, labels.c.signals)
        .join_from(labels, audits, is_same_revision)
        .where(labels.c.project_id == project_id, labels.c.waiting == false())
        .where(audits.c.model == model)
        .order_by(labels.c.at)
    )
    answers: dict[tuple[int, int], Answers] = defaultdict(dict)
    for session_id, revision, signals in tx.execute(query):
        answers[session_id, revision] |= signals
    return answers
