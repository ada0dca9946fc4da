"""Terminal output of incidents."""

from collections.abc import Sequence
from datetime import UTC, datetime

from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
from monitor.domain.durations import format_duration
from monitor.domain.project import Project
from monitor.incidents.core.descriptions import describe_incident, describe_state
from monitor.incidents.core.model import Incident
from monitor.incidents.service import SHORT_ID_LENGTH, IncidentDetail


def print_incidents(
    rows: Sequence[tuple[Project, Incident]], now: float, unwatched_names: Sequence[str]
) -> None:
    """Print each incident, with the facts of those that are open."""
    if unwatched_names:
        message = (
            f"The source of {', '.join(unwatched_names)} is not being read, so this list may be "
            "out of date. Check that `monitor run` is running."
        )
        stderr_console.print(render_plain_text(message, "yellow"))
    if not rows:
        _print_line("No incidents.")
    for index, (project, incident) in enumerate(rows):
        if index:
            _print_line("")
        _print_incident(project, incident, now, with_facts=incident.ended_at is None)


def print_incident_detail(detail: IncidentDetail, now: float) -> None:
    _print_incident(detail.project, detail.incident, now, with_facts=True)
    _print_line("\nTimeline", "bold")
    for event in detail.events:
        author = f" ({event.author})" if event.author else ""
        _print_line(f"  {_format_time(event.at)}  {event.kind:<12}  {event.message}{author}")
        for line in event.note.splitlines():
            _print_line(f"    > {line}")


def _print_incident(project: Project, incident: Incident, now: float, *, with_facts: bool) -> None:
    color = "red" if incident.severity == "critical" else "yellow"
    style = "bold" if incident.ended_at is not None else f"bold {color}"
    _print_line(f"{incident.id[-SHORT_ID_LENGTH:]}  {project.name}: {incident.title}", style)
    duration = format_duration(max((incident.ended_at or now) - incident.started_at, 0))
    _print_line(
        f"  {describe_state(incident)}, {incident.severity}. "
        f"From {_format_time(incident.started_at)}, for {duration}."
    )
    if with_facts:
        for sentence in describe_incident(incident):
            _print_line(f"  {sentence}")


def _print_line(text: str, style: str = "") -> None:
    stdout_console.print(render_plain_text(text, style))


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"
