"""Stored incidents and their events."""

import math

import msgspec
from sqlalchemy import Connection, func, or_, select

from monitor.domain.json import encode_json
from monitor.incidents.core.model import Incident, IncidentEvent
from monitor.storage.schema import incident_events, incidents, sessions
from monitor.storage.upserts import upsert_rows

_decode_incident = msgspec.json.Decoder(Incident).decode
_decode_event = msgspec.json.Decoder(IncidentEvent).decode


def list_incidents(
    tx: Connection,
    project_id: int,
    since: float = -math.inf,
    until: float = math.inf,
    limit: int | None = None,
) -> list[Incident]:
    """Return the incidents that overlap [since, until): the open ones first, then the newest."""
    query = select(incidents.c.body).where(incidents.c.project_id == project_id)
    if since > -math.inf:
        query = query.where(or_(incidents.c.ended_at.is_(None), incidents.c.ended_at >= since))
    if until < math.inf:
        query = query.where(incidents.c.started_at < until)
    query = query.order_by(
        incidents.c.ended_at.is_not(None), incidents.c.started_at.desc(), incidents.c.id
    )
    return [_decode_incident(body) for body in tx.scalars(query.limit(limit))]


def list_open_incidents(tx: Connection) -> list[Incident]:
    """Return the open incidents of all projects, oldest first."""
    query = select(incidents.c.body).where(incidents.c.ended_at.is_(None))
    return [_decode_incident(body) for body in tx.scalars(query.order_by(incidents.c.started_at))]


def find_incident(tx: Connection, incident_id: str) -> Incident | None:
    body = tx.scalars(select(incidents.c.body).where(incidents.c.id == incident_id)).first()
    return None if body is None else _decode_incident(body)


def save_incident(tx: Connection, incident: Incident) -> None:
    """Insert or replace `incident`. Its project must be locked."""
    row = {
        "id": incident.id,
        "project_id": incident.project_id,
        "started_at": incident.started_at,
        "ended_at": incident.ended_at,
        "body": encode_json(incident),
    }
    upsert_rows(tx, incidents, [row])


def get_last_sequence(tx: Connection, project_id: int) -> int:
    """Return the `sequence` of the project's latest event, or 0 if it has none."""
    query = select(func.max(incident_events.c.sequence))
    return tx.scalar(query.where(incident_events.c.project_id == project_id)) or 0


def insert_event(tx: Connection, event: IncidentEvent) -> None:
    """Append `event`. Its project must be locked."""
    tx.execute(
        incident_events.insert().values(
            project_id=event.incident.project_id,
            sequence=event.sequence,
            id=event.id,
            incident_id=event.incident.id,
            body=encode_json(event),
        )
    )


def list_events_after(
    tx: Connection, project_id: int, sequence: int, limit: int | None = None
) -> list[IncidentEvent]:
    """Return the project's events with a greater `sequence`, oldest first."""
    query = (
        select(incident_events.c.body)
        .where(incident_events.c.project_id == project_id, incident_events.c.sequence > sequence)
        .order_by(incident_events.c.sequence)
        .limit(limit)
    )
    return [_decode_event(body) for body in tx.scalars(query)]


def list_incident_events(tx: Connection, incident_id: str) -> list[IncidentEvent]:
    """Return the timeline of one incident, oldest first."""
    query = select(incident_events.c.body).where(incident_events.c.incident_id == incident_id)
    return [_decode_event(body) for body in tx.scalars(query.order_by(incident_events.c.sequence))]


def find_last_end_time(
    tx: Connection, project_id: int, since: float, until: float, *, is_judged: bool
) -> float | None:
    """Return the latest end time in [since, until] of a session, or only of a judged one."""
    query = select(sessions.c.ended_at).where(
        sessions.c.project_id == project_id, sessions.c.ended_at.between(since, until)
    )
    if is_judged:
        query = query.where(sessions.c.state == "judged")
    return tx.scalars(query.order_by(sessions.c.ended_at.desc()).limit(1)).first()


def list_incidents_by_id_suffix(tx: Connection, suffix: str) -> list[Incident]:
    """Return up to two incidents whose id ends in `suffix`."""
    query = select(incidents.c.body).where(incidents.c.id.endswith(suffix, autoescape=True))
    return [_decode_incident(body) for body in tx.scalars(query.limit(2))]
