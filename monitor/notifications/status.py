"""The state of each destination, for `doctor`, the console and the metrics."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from monitor.config.console_url import get_link_base
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.destinations import SECRET_HINT
from monitor.domain.project import Project
from monitor.domain.timestamps import format_utc_minute
from monitor.formatting import format_count
from monitor.notifications import queries
from monitor.notifications.core.message import DestinationKind
from monitor.notifications.core.retry_policy import FAILING_ATTEMPT_COUNT
from monitor.notifications.destinations import (
    NO_DESTINATION_HINT,
    group_projects_by_destination,
    list_destinations,
)
from monitor.storage import projects
from monitor.storage.database import Connection

#: (status, detail)
type _Diagnosis = tuple[Literal["ok", "note", "failed"], str]


class DestinationStatus(Struct, frozen=True):
    """The delivery state of one configured destination of a project. It contains no address."""

    project_name: str
    kind: DestinationKind
    setting_name: str
    pending_count: int
    #: None unless the destination keeps failing.
    failing_since: float | None
    error: str

    @property
    def is_failing(self) -> bool:
        return self.failing_since is not None

    def describe_failure(self) -> str:
        """Return the cause and the fix, or "" if the destination is not failing."""
        if self.failing_since is None:
            return ""
        return (
            f"Notifications of {self.project_name} to {self.setting_name} have failed since "
            f"{format_utc_minute(self.failing_since)}: {self.error}. Waiting: "
            f"{format_count(self.pending_count, 'message')}. Correct the setting or the receiver, "
            "then run `monitor notify test`."
        )


def load_destination_statuses(
    tx: Connection, settings: Settings, selected_projects: Iterable[Project]
) -> list[DestinationStatus]:
    """Return a status for each destination of `selected_projects` that is in use."""
    states = queries.load_destination_states(tx)
    if not states:
        return []
    pending_counts = queries.count_pending_messages(tx)
    statuses = []
    for project in selected_projects:
        if settings.monitored_projects and project.name not in settings.monitored_projects:
            continue  # No job would ever clear its failure.
        for destination in list_destinations(settings, project.name):
            key = (project.id, destination.kind)
            if state := states.get(key):
                is_failing = state.is_rejected or state.failure_count >= FAILING_ATTEMPT_COUNT
                statuses.append(
                    DestinationStatus(
                        project_name=project.name,
                        kind=destination.kind,
                        setting_name=destination.setting_name,
                        pending_count=pending_counts.get(key, 0),
                        failing_since=state.failing_since if is_failing else None,
                        error=state.error,
                    )
                )
    return statuses


def list_destination_failures(context: AppContext, project: Project | None = None) -> list[str]:
    """Describe each failing destination of `project`, or of all projects."""
    with context.db.begin_read() as tx:
        selected_projects = [project] if project else projects.list_projects(tx)
        statuses = load_destination_statuses(tx, context.settings, selected_projects)
    return [status.describe_failure() for status in statuses if status.is_failing]


def group_destination_failures(
    context: AppContext, selected_projects: Iterable[Project]
) -> dict[str, list[str]]:
    """Describe each failing destination of `selected_projects`, by project name."""
    failures: dict[str, list[str]] = {}
    with context.db.begin_read() as tx:
        for status in load_destination_statuses(tx, context.settings, selected_projects):
            if status.is_failing:
                failures.setdefault(status.project_name, []).append(status.describe_failure())
    return failures


def diagnose_notifications(context: AppContext) -> list[_Diagnosis]:
    """Return the status and the detail of each `doctor` result. No message is sent."""
    settings = context.settings
    destinations = group_projects_by_destination(settings)
    if not destinations:
        return [("note", f"no destination, so incidents are not sent. {NO_DESTINATION_HINT}")]
    results: list[_Diagnosis] = [
        ("failed", failure) for failure in list_destination_failures(context)
    ]
    if not results:
        names = ", ".join(dict.fromkeys(destination.setting_name for destination in destinations))
        results.append(("ok", f"{names}: no failure; `monitor notify test` tries each"))
    results += [
        (
            "note",
            f"messages to {destination.setting_name} are unsigned. Set MONITOR_WEBHOOK_SECRET; "
            f"{SECRET_HINT}",
        )
        for destination in destinations
        if destination.kind == "webhook" and not destination.signing_secret
    ]
    if not settings.console_url:
        results.append(
            (
                "note",
                f"messages link to {get_link_base(settings)}. Set MONITOR_CONSOLE_URL to the "
                "address at which their readers reach the console",
            )
        )
    return results
