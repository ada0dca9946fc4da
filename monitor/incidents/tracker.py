"""Keeping a project's stored incidents in step with its detectors."""

from collections.abc import Iterable
from uuid import uuid7

import structlog
from msgspec.structs import replace

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.drops.tracker import load_drop_state
from monitor.incidents import queries
from monitor.incidents.core.grouping import RELAPSE_SECONDS
from monitor.incidents.core.lifecycle import IncidentChange, reconcile_incidents
from monitor.incidents.core.model import EventKind, Incident, IncidentEvent
from monitor.incidents.impact import estimate_impact
from monitor.incidents.observer import SymptomObserver
from monitor.storage import projects
from monitor.storage.database import Connection

log = structlog.get_logger()

#: Sessions that ended this long before an incident started are no evidence of its end.
_EVIDENCE_LOOKBACK_SECONDS = DAY


class IncidentTracker:
    """Opens, updates and ends the incidents of one project. Several can run at once."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._observer = SymptomObserver(context.settings)
        #: `Project.changes` when the impact of the open incidents was last stored.
        self._impact_change_count = -1

    def refresh_incidents(self) -> bool:
        """Apply the cached drops, floors and conditions. Return True if an event was recorded."""
        with self._db.begin_read() as tx:
            project = projects.get_project(tx, self._project_id)
            now = self._db.now(tx)
            sequence = queries.get_last_sequence(tx, project.id)
            changes = self._list_changes(tx, project, now)
        events = []
        if changes:
            with self._db.lock_project(project.id) as (tx, _):
                if queries.get_last_sequence(tx, project.id) != sequence:
                    return False  # Another writer came first. The next run starts from its result.
                for change in changes:
                    queries.save_incident(tx, change.incident)
                    events += [
                        append_event(tx, change.incident, kind, message, now)
                        for kind, message in change.events
                    ]
        self._impact_change_count = project.changes
        log_events(project, events)
        return bool(events)

    def _list_changes(self, tx: Connection, project: Project, now: float) -> list[IncidentChange]:
        drop_state = load_drop_state(tx, project)
        observation = self._observer.observe_project(tx, project, drop_state, now)
        start_times = (symptom.started_at for symptom in observation.symptoms)
        stored = queries.list_incidents(tx, project.id, min([now - RELAPSE_SECONDS, *start_times]))
        open_incidents = [incident for incident in stored if incident.ended_at is None]
        if open_incidents:
            since = min(incident.started_at for incident in open_incidents)
            observation = self._observer.add_evidence(
                tx, project, observation, since - _EVIDENCE_LOOKBACK_SECONDS
            )
        changes = reconcile_incidents(project.id, stored, observation, _create_id)
        if project.changes != self._impact_change_count:
            changed_ids = {change.incident.id for change in changes}
            changes += [
                IncidentChange(incident, [])
                for incident in open_incidents
                if incident.id not in changed_ids
            ]
        changes = [
            IncidentChange(
                replace(
                    change.incident,
                    impact=estimate_impact(tx, project, change.incident, drop_state.findings),
                ),
                change.events,
            )
            for change in changes
        ]
        return [change for change in changes if change.incident not in open_incidents]


def append_event(
    tx: Connection,
    incident: Incident,
    kind: EventKind,
    message: str,
    now: float,
    *,
    author: str = "",
    note: str = "",
) -> IncidentEvent:
    """Store and return the next event of the incident's project, which must be locked."""
    sequence = queries.get_last_sequence(tx, incident.project_id) + 1
    event = IncidentEvent(_create_id(), sequence, kind, now, message, incident, author, note)
    queries.insert_event(tx, event)
    return event


def log_events(project: Project, events: Iterable[IncidentEvent]) -> None:
    """Log committed `events`, without their notes."""
    for event in events:
        write_log = log.warning if event.kind in ("opened", "worsened") else log.info
        write_log(
            f"incident_{event.kind}",
            project=project.name,
            incident=event.incident.id,
            severity=event.incident.severity,
            change=event.message,
        )


def _create_id() -> str:
    return str(uuid7())
