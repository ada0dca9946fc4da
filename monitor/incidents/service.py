"""Reading incidents, and the actions that people take on them."""

import math
from collections.abc import Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.domain.project import Project
from monitor.drops.core.detector import Drop
from monitor.drops.tracker import accept_drops, get_current_drop_state, load_drop_state
from monitor.formatting import sanitize_text
from monitor.health.tracker import HealthState, list_conditions
from monitor.incidents import queries
from monitor.incidents.core.descriptions import describe_end
from monitor.incidents.core.model import EventKind, Incident, IncidentEvent, Symptom
from monitor.incidents.impact import find_main_finding
from monitor.incidents.tracker import IncidentTracker, append_event, log_events
from monitor.storage import projects
from monitor.storage.topics import load_topic_names

MAX_NOTE_LENGTH = 2000
MAX_AUTHOR_LENGTH = 100
MAX_NOTE_COUNT = 200
#: An incident can be named by this many final characters of its id, which are random.
SHORT_ID_LENGTH = 8


class IncidentDetail(Struct, frozen=True):
    """An incident with its timeline, oldest first."""

    project: Project
    incident: Incident
    events: list[IncidentEvent]
    example_session_ids: list[int]
    #: The current name of the topic in `incident.impact`, which may have customer text.
    topic_name: str


def list_current_incidents(
    context: AppContext, project: Project, since: float = -math.inf, until: float = math.inf
) -> list[Incident]:
    """Return the incidents that overlap [since, until): the open ones first, then the newest.

    If no daemon keeps them up to date, the project's drops are applied first.
    """
    _refresh_without_daemon(context, project)
    with context.db.begin_read() as tx:
        return queries.list_incidents(tx, project.id, since, until)


def list_unwatched_projects(context: AppContext, project_name: str | None) -> list[str]:
    """Return the names of the projects whose incidents are stale, because reading has stopped."""
    return [
        project.name
        for project in context.list_projects(project_name)
        if list_conditions(HealthState(), project, context.settings, context.now())
    ]


def list_open_incidents(context: AppContext, project: Project) -> list[Incident]:
    """Return the open incidents, the newest first."""
    incidents = list_current_incidents(context, project, context.now())
    return [incident for incident in incidents if incident.ended_at is None]


def find_latest_incident(
    context: AppContext,
    project: Project,
    kinds: Collection[str],
    metric: str = "",
    at: float | None = None,
) -> Incident | None:
    """Return the open or else the latest incident that has a symptom of one of `kinds`.

    If they are set, the symptom must concern `metric`, and hold at the time `at`.
    """
    for incident in list_current_incidents(context, project):
        for symptom in incident.symptoms:
            is_at_time = at is None or symptom.overlaps(at, at + 1)
            if symptom.kind in kinds and metric in ("", symptom.metric) and is_at_time:
                return incident
    return None


def load_incident_detail(context: AppContext, incident_id: str) -> IncidentDetail:
    """Return the incident with this full or short id. Raises NotFoundError if there is none."""
    project, incident = _get_incident(context, incident_id)
    _refresh_without_daemon(context, project)
    with context.db.begin_read() as tx:
        incident = queries.find_incident(tx, incident.id) or incident
        finding = find_main_finding(tx, project, incident, load_drop_state(tx, project).findings)
        events = queries.list_incident_events(tx, incident.id)
        topic = incident.impact.topic
        topic_name = load_topic_names(tx, project.id).get(topic.id, topic.name) if topic else ""
    example_session_ids = finding.example_session_ids if finding else []
    return IncidentDetail(project, incident, events, example_session_ids, topic_name)


def acknowledge_incident(
    context: AppContext, incident_id: str, author: str = "", note: str = ""
) -> Incident:
    """Mark an open incident as being handled. Repeating it only adds `note`."""
    author, note = _normalize_input(author, note)

    def acknowledge(incident: Incident, now: float) -> _Action:
        _require_open(incident)
        if incident.acknowledged_at is not None:
            return incident, [("noted", "Note added.")] if note else []
        acknowledged = replace(incident, acknowledged_at=now, acknowledged_by=author)
        return acknowledged, [("acknowledged", "Acknowledged.")]

    return _apply_action(context, incident_id, acknowledge, author, note)


def add_incident_note(context: AppContext, incident_id: str, author: str, note: str) -> Incident:
    """Add `note` to the timeline of an open or ended incident."""
    author, note = _normalize_input(author, note)
    if not note:
        raise MonitorError("note must not be empty.")
    return _apply_action(
        context,
        incident_id,
        lambda incident, _: (incident, [("noted", "Note added.")]),
        author,
        note,
    )


def accept_incident(
    context: AppContext, incident_id: str, author: str = "", note: str = ""
) -> Incident:
    """Make the level of the incident's drops the baseline, and end what is no longer measured.

    A floor breach or a condition that still holds keeps the incident open.
    """
    author, note = _normalize_input(author, note)
    project, _ = _get_incident(context, incident_id)
    _refresh_without_daemon(context, project)
    _, incident = _get_incident(context, incident_id)
    _require_open(incident)
    accepted = {symptom.key: symptom for symptom in list_acceptable_symptoms(incident)}
    if not accepted:
        raise MonitorError(
            "The incident has no open drop to accept. A floor breach ends when the metric recovers "
            "or you lower its floor, and a condition ends when its cause is fixed."
        )
    findings = get_current_drop_state(context, project).findings
    open_metrics = {finding.drop.metric for finding in findings if finding.drop.ended_at is None}
    for metric in sorted(
        open_metrics & {item.metric for item in accepted.values() if item.is_drop}
    ):
        accept_drops(context, project, metric)

    def accept(incident: Incident, now: float) -> _Action:
        symptoms = tuple(
            replace(symptom, undetected_since=None, ended_at=now, end_reason="accepted")
            if symptom.key in accepted and symptom.ended_at is None
            else symptom
            for symptom in incident.symptoms
        )
        updated = replace(incident, symptoms=symptoms)
        summaries = " ".join(f"{symptom.summary}." for symptom in accepted.values())
        events: list[tuple[EventKind, str]] = [("accepted", f"Accepted: {summaries}")]
        if incident.ended_at is None and all(item.ended_at is not None for item in symptoms):
            updated = replace(updated, ended_at=now, end_reason="accepted")
            events.append(("ended", describe_end(updated)))
        return updated, events

    return _apply_action(context, incident.id, accept, author, note)


def accept_metric_drops(context: AppContext, project: Project, metric: str | None) -> list[Drop]:
    """Accept the drops of `metric`, or all if it is None, and update their incidents."""
    _refresh_without_daemon(context, project)
    drops = accept_drops(context, project, metric)
    IncidentTracker(context, project).refresh_incidents()
    return drops


def list_acceptable_symptoms(incident: Incident) -> list[Symptom]:
    """Return the open drops of `incident`, and its symptoms that are no longer measured."""
    return [
        symptom
        for symptom in incident.symptoms
        if symptom.ended_at is None and (symptom.is_drop or symptom.undetected_since is not None)
    ]


#: The changed incident, and the `(kind, message)` of its events.
type _Action = tuple[Incident, list[tuple[EventKind, str]]]


def _apply_action(
    context: AppContext,
    incident_id: str,
    action: Callable[[Incident, float], _Action],
    author: str,
    note: str,
) -> Incident:
    """Apply `action` under the project's lock. Its first event gets `author` and `note`."""
    project, incident = _get_incident(context, incident_id)
    with context.db.lock_project(project.id) as (tx, _):
        now = context.db.now(tx)
        stored_events = queries.list_incident_events(tx, incident.id)
        if note and sum(bool(event.note) for event in stored_events) >= MAX_NOTE_COUNT:
            raise MonitorError(f"An incident can have at most {MAX_NOTE_COUNT} notes.")
        incident, changes = action(queries.find_incident(tx, incident.id) or incident, now)
        queries.save_incident(tx, incident)
        events = []
        for kind, message in changes:
            events.append(append_event(tx, incident, kind, message, now, author=author, note=note))
            author = note = ""
    log_events(project, events)
    return incident


def _get_incident(context: AppContext, incident_id: str) -> tuple[Project, Incident]:
    with context.db.begin_read() as tx:
        matches = []
        if len(incident_id) >= SHORT_ID_LENGTH and incident_id.isprintable():
            matches = queries.list_incidents_by_id_suffix(tx, incident_id.lower())
        if len(matches) > 1:
            raise MonitorError(f"Several incident ids end in {incident_id!r}. Give the full id.")
        if not matches:
            raise NotFoundError(
                f"Incident {incident_id[:50]!r} not found. `monitor incidents` lists the ids."
            )
        return projects.get_project(tx, matches[0].project_id), matches[0]


def _refresh_without_daemon(context: AppContext, project: Project) -> None:
    if project.poller_until <= context.now():
        get_current_drop_state(context, project)
        IncidentTracker(context, project).refresh_incidents()


def _require_open(incident: Incident) -> None:
    if incident.ended_at is not None:
        raise MonitorError("The incident has already ended. Only a note can be added to it.")


def _normalize_input(author: str, note: str) -> tuple[str, str]:
    """Return `(author, note)` sanitized. Raises MonitorError if one is too long."""
    author, note = (
        sanitize_text(text.encode(errors="replace").decode())
        for text in (" ".join(author.split()), note.strip())
    )
    for name, text, limit in (
        ("author", author, MAX_AUTHOR_LENGTH),
        ("note", note, MAX_NOTE_LENGTH),
    ):
        if len(text) > limit:
            raise MonitorError(f"{name} must have at most {limit:,} characters, got {len(text):,}.")
    return author, note
