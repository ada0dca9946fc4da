"""The notification for an incident event, a digest and a test."""

import uuid

from monitor.digest.document import build_digest_sections, build_digest_title, render_markdown
from monitor.digest.model import Digest
from monitor.domain.timestamps import format_iso_timestamp, format_utc_minute
from monitor.incidents.core.descriptions import describe_incident
from monitor.incidents.core.model import IncidentEvent
from monitor.incidents.responses import serialize_incident
from monitor.notifications.core.message import MessageSection, MessageType, Notification

_MESSAGE_TYPES: frozendict[str, MessageType] = frozendict(
    {
        "opened": "incident.opened",
        "worsened": "incident.worsened",
        "ended": "incident.ended",
    }
)


def build_message_id(unique_id: str | uuid.UUID) -> str:
    return f"msg_{str(unique_id).replace('-', '')}"


def build_incident_message(event: IncidentEvent, project_name: str, link_base: str) -> Notification:
    """Return the message for `event`, for which `should_notify` must be true."""
    incident = event.incident
    start_text = format_utc_minute(incident.started_at)
    if event.kind == "ended":
        label = "Ended"
        ended_at = incident.ended_at or event.at
        lines = [event.message, f"It lasted from {start_text} to {format_utc_minute(ended_at)}."]
    elif event.kind == "worsened":
        label = "Worse"
        lines = [event.message, f"Since {start_text}."]
    else:
        label = incident.severity.capitalize() + (", again" if incident.reopen_count else "")
        lines = [f"Since {start_text}."]
    return Notification(
        id=build_message_id(event.id),
        type=_MESSAGE_TYPES[event.kind],
        timestamp=event.at,
        project=project_name,
        title=" ".join(f"[{label}] {project_name}: {incident.title}".split()),
        sections=[MessageSection("", _join_lines([*lines, *describe_incident(incident)]))],
        url=link_base + incident.path,
        details={"incident": serialize_incident(incident, project_name)},
    )


def build_digest_message(digest: Digest, message_id: str, link_base: str) -> Notification:
    return Notification(
        id=message_id,
        type="digest",
        timestamp=digest.until,
        project=digest.project.name,
        title=build_digest_title(digest),
        sections=[
            MessageSection(section.heading, _join_lines([f"• {line}" for line in section.lines]))
            for section in build_digest_sections(digest)
        ],
        url=link_base + digest.console_path,
        details={
            "since": format_iso_timestamp(digest.since),
            "until": format_iso_timestamp(digest.until),
            "markdown": render_markdown(digest, link_base),
        },
    )


def build_test_message(project_names: list[str], link_base: str, now: float) -> Notification:
    scope = f" of {', '.join(project_names)}" if project_names else ""
    return Notification(
        id=build_message_id(uuid.uuid7()),
        type="test",
        timestamp=now,
        project=project_names[0] if len(project_names) == 1 else "",
        title="Test message from monitor",
        sections=[MessageSection("", [f"The incidents and weekly digests{scope} are sent here."])],
        url=f"{link_base}/",
    )


def _join_lines(texts: list[str]) -> list[str]:
    """Make each text one line, so that a name with a line break cannot forge another."""
    return [" ".join(text.split()) for text in texts]
