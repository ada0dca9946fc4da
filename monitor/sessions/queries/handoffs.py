"""Queries for the evidence against which hand-off rules are checked."""

import math

from sqlalchemy import Connection, select

from monitor.sessions.core.missed_handoffs import HandoffEvidence
from monitor.storage.schema import sessions


def list_handoff_evidence(
    tx: Connection, project_id: int, since: float, limit: int, until: float = math.inf
) -> list[HandoffEvidence]:
    """Return the latest `limit` judged sessions of [since, until) that no rule matched."""
    query = (
        select(sessions.c.ended_at, sessions.c.tools, sessions.c.signals)
        .where(sessions.c.project_id == project_id, sessions.c.ended_at >= since)
        .where(sessions.c.state == "judged", sessions.c.handoff == "no")
        .where(sessions.c.ended_at < until)
        .order_by(sessions.c.ended_at.desc())
        .limit(limit)
    )
    return [
        HandoffEvidence(ended_at, tools or (), bool(signals["handed_off"]))
        for ended_at, tools, signals in tx.execute(query)
        if "handed_off" in signals
    ]


def list_handoff_session_tools(
    tx: Connection, project_id: int, since: float, limit: int
) -> set[str]:
    """Return the tools of the latest `limit` sessions since `since` whose status is "yes"."""
    query = (
        select(sessions.c.tools)
        .where(sessions.c.project_id == project_id, sessions.c.ended_at >= since)
        .where(sessions.c.handoff == "yes")
        .order_by(sessions.c.ended_at.desc())
        .limit(limit)
    )
    return {tool for tools in tx.scalars(query) for tool in tools or ()}
