"""The public JSON of incidents, for the CLI, the console's API and webhooks."""

from typing import Any

import msgspec

from monitor.domain.timestamps import format_iso_timestamp
from monitor.incidents.core.model import Incident, IncidentEvent, Symptom
from monitor.incidents.service import IncidentDetail


def serialize_incident(incident: Incident, project_name: str) -> dict[str, Any]:
    """Return `incident` without its timeline. It has no text that a person or a user wrote."""
    return {
        "id": incident.id,
        "project": project_name,
        "title": incident.title,
        "state": incident.state,
        "severity": incident.severity,
        "live": incident.is_live,
        "started_at": format_iso_timestamp(incident.started_at),
        "opened_at": format_iso_timestamp(incident.opened_at),
        "acknowledged_at": _format_optional_time(incident.acknowledged_at),
        "ended_at": _format_optional_time(incident.ended_at),
        "end_reason": incident.end_reason,
        "reopen_count": incident.reopen_count,
        "symptoms": [_serialize_symptom(symptom) for symptom in incident.symptoms],
        "impact": msgspec.to_builtins(incident.impact),
        "path": incident.path,
    }


def serialize_incident_detail(detail: IncidentDetail) -> dict[str, Any]:
    """Return the incident with its `timeline`, and the ids of `example_sessions`."""
    return serialize_incident(detail.incident, detail.project.name) | {
        "timeline": [_serialize_event(event) for event in detail.events],
        "example_sessions": detail.example_session_ids,
    }


def _serialize_symptom(symptom: Symptom) -> dict[str, Any]:
    return {
        "kind": symptom.kind,
        "severity": symptom.severity,
        "summary": symptom.summary,
        "detail": symptom.detail or None,
        "metric": symptom.metric or None,
        "expected": symptom.expected,
        "level": symptom.level,
        "started_at": format_iso_timestamp(symptom.started_at),
        "unmeasured_since": _format_optional_time(symptom.undetected_since),
        "ended_at": _format_optional_time(symptom.ended_at),
        "end_reason": symptom.end_reason,
    }


def _serialize_event(event: IncidentEvent) -> dict[str, Any]:
    return {
        "id": event.id,
        "kind": event.kind,
        "at": format_iso_timestamp(event.at),
        "message": event.message,
        "author": event.author or None,
        "note": event.note or None,
    }


def _format_optional_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else format_iso_timestamp(timestamp)
