"""Queueing of incident events in the outbox of each destination."""

from copy import replace

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.incidents import queries as incident_queries
from monitor.incidents.core.model import IncidentEvent
from monitor.notifications import queries
from monitor.notifications.messages import build_incident_message, build_message_id
from monitor.notifications.queries import DestinationKey
from monitor.storage.database import Connection

#: An older event occurred while the destination was not configured.
MAX_EVENT_AGE_SECONDS = DAY


def register_destination(
    context: AppContext, project: Project, key: DestinationKey, link_base: str
) -> None:
    """Store a new destination and queue the incidents that are open, or resume a rejected one."""
    with context.db.lock_project(project.id) as (tx, _):
        if key in queries.load_destination_states(tx, project.id):
            queries.resume_rejected_destination(tx, key)
            return
        now = context.db.now(tx)
        queries.insert_destination(tx, key, now, incident_queries.get_last_sequence(tx, project.id))
        _queue_open_incidents(tx, project, key, link_base, now)


def queue_incident_events(
    context: AppContext, project: Project, key: DestinationKey, link_base: str
) -> None:
    """Queue the events after the destination's cursor, and advance it in the same transaction."""
    with context.db.begin_read() as tx:
        cursor = queries.load_destination_states(tx, project.id)[key].event_sequence
        if cursor >= incident_queries.get_last_sequence(tx, project.id):
            return
    with context.db.lock_project(project.id) as (tx, _):
        now = context.db.now(tx)
        cursor = queries.load_destination_states(tx, project.id)[key].event_sequence
        for event in incident_queries.list_events_after(tx, project.id, cursor):
            if event.should_notify and _is_relevant(tx, key, event, now):
                message = build_incident_message(event, project.name, link_base)
                queries.insert_messages(tx, key, [message], now)
            cursor = event.sequence
        queries.save_event_sequence(tx, key, cursor)


def _queue_open_incidents(
    tx: Connection, project: Project, key: DestinationKey, link_base: str, now: float
) -> None:
    """Queue one opening message, with the current facts, for each open incident."""
    for incident in incident_queries.list_open_incidents(tx):
        if incident.project_id == project.id and (
            opening_events := _list_opening_events(tx, incident.id)
        ):
            event = replace(opening_events[-1], incident=incident)
            message = build_incident_message(event, project.name, link_base)
            queries.insert_messages(tx, key, [message], now)


def _is_relevant(tx: Connection, key: DestinationKey, event: IncidentEvent, now: float) -> bool:
    """Return False for an old event of an ended incident that the destination never received."""
    if event.at >= now - MAX_EVENT_AGE_SECONDS and event.kind == "opened":
        return True
    incident = incident_queries.find_incident(tx, event.incident.id)
    if incident is not None and incident.ended_at is None:
        return True
    opening_events = _list_opening_events(tx, event.incident.id)
    return queries.has_message(tx, key, (build_message_id(other.id) for other in opening_events))


def _list_opening_events(tx: Connection, incident_id: str) -> list[IncidentEvent]:
    events = incident_queries.list_incident_events(tx, incident_id)
    return [event for event in events if event.kind == "opened" and event.should_notify]
