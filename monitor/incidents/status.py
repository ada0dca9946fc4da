"""Whether anything is wrong with a project, for its overview and for the list of all projects."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.drops.core.detector import Drop
from monitor.drops.tracker import DropState, get_current_drop_state
from monitor.health.core.conditions import HealthCondition
from monitor.health.tracker import list_current_conditions
from monitor.incidents.core.model import Incident
from monitor.incidents.service import list_open_incidents
from monitor.reports.overview import get_measured_metrics
from monitor.reports.report import list_metrics_below_floor
from monitor.stats.metrics import CONTAINMENT
from monitor.stats.rates import TallySummary

#: The worst first. docs/reference/console.md defines each one.
type StatusLevel = Literal[
    "failing", "no_visibility", "warning", "unmonitored", "no_data", "learning", "ok"
]
STATUS_LEVELS: tuple[StatusLevel, ...] = get_args(StatusLevel.__value__)
#: A few sessions are always waiting for the judge, so a smaller unknown share is not a warning.
UNKNOWN_SHARE_WARNING = 0.02


class ProjectHealth(Struct, frozen=True):
    """The current problems of a project, and its figures for one period."""

    project: Project
    summary: TallySummary
    #: The most severe first.
    conditions: Sequence[HealthCondition]
    open_incidents: Sequence[Incident]
    drop_state: DropState
    #: A sentence for each notification destination that keeps failing.
    destination_failures: Sequence[str]
    #: Whether a daemon holds the project's leader lease.
    has_daemon: bool

    @property
    def level(self) -> StatusLevel:
        """The worst level that applies. It is "ok" only if a drop would have been detected."""
        severities = {condition.severity for condition in self.conditions}
        if self.is_agent_failing:
            return "failing"
        if "critical" in severities:
            return "no_visibility"
        if severities or self.open_incidents or self.destination_failures or self.is_incomplete:
            return "warning"
        if not self.has_daemon:
            return "unmonitored"
        if not self.summary.session_count or self.has_no_verdicts:
            return "no_data"
        if self.main_metric in self.learning_metrics or self.is_carry_over_missing:
            return "learning"
        return "ok"

    @property
    def is_agent_failing(self) -> bool:
        """Whether the agent's outcomes are bad, as opposed to unknown."""
        kinds = {
            symptom.kind
            for incident in self.open_incidents
            for symptom in incident.symptoms
            if symptom.ended_at is None
        }
        kinds.update(condition.kind for condition in self.conditions)
        return bool(
            kinds & {"drop", "decline", "floor", "agent_failing"}
            or self.open_drops
            or self.metrics_below_floor
        )

    @property
    def open_drops(self) -> list[Drop]:
        drops = (finding.drop for finding in self.drop_state.findings)
        return [drop for drop in drops if drop.ended_at is None]

    @property
    def metrics_below_floor(self) -> list[str]:
        """The metrics that are under their floors for the period as a whole."""
        return list_metrics_below_floor(self.project, self.summary)

    @property
    def is_incomplete(self) -> bool:
        return self.summary.unknown.share >= UNKNOWN_SHARE_WARNING

    @property
    def has_no_verdicts(self) -> bool:
        return bool(self.summary.session_count) and not self.summary.judged_count

    @property
    def is_carry_over_missing(self) -> bool:
        """Whether the judge has changed, and a baseline has not been converted to its scale."""
        return any(status.is_carry_over_missing for status in self.drop_state.statuses.values())

    @property
    def main_metric(self) -> str:
        """Resolution or, if the judge does not score it, its first signal."""
        names = get_measured_metrics(self.project)
        return next((name for name in names if name != CONTAINMENT), CONTAINMENT)

    @property
    def learning_metrics(self) -> list[str]:
        """The metrics that have no baseline yet, so that no drop in them can be detected."""
        statuses = self.drop_state.statuses
        return [
            name
            for name in get_measured_metrics(self.project)
            if name not in statuses or statuses[name].state == "learning"
        ]


def load_project_health(
    context: AppContext,
    project: Project,
    summary: TallySummary,
    destination_failures: Sequence[str],
    conditions: Sequence[HealthCondition] | None = None,
) -> ProjectHealth:
    """Return the health of `project`. If no daemon keeps its state current, refresh that first.

    Pass `conditions` if they are already loaded.
    """
    return ProjectHealth(
        project=project,
        summary=summary,
        conditions=list_current_conditions(context, project) if conditions is None else conditions,
        open_incidents=list_open_incidents(context, project),
        drop_state=get_current_drop_state(context, project),
        destination_failures=destination_failures,
        has_daemon=project.poller_until > context.now(),
    )
