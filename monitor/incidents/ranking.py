"""All projects, worst first.

The ranking reads cached states and coarse rollups, in a constant number of queries. Only the
projects that are displayed are then loaded exactly.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR
from monitor.domain.project import Project
from monitor.drops.tracker import DropState, load_drop_states
from monitor.health.tracker import HealthState, list_conditions, load_health_states
from monitor.incidents import queries
from monitor.incidents.status import STATUS_LEVELS, ProjectHealth, load_project_health
from monitor.reports.overview import get_measured_metrics
from monitor.reports.queries import load_tallies_by_project
from monitor.stats.rates import summarize_project_tally
from monitor.storage import rollups

#: Limits the rollup rows that the ranking reads for each project.
MAX_RANKING_STEP_COUNT = 24

#: The `ProjectHealth.destination_failures` of each project, by its name.
type FailuresByProject = Mapping[str, Sequence[str]]


def rank_projects(
    context: AppContext,
    projects: Sequence[Project],
    failures: FailuresByProject,
    since: float,
    until: float,
) -> list[ProjectHealth]:
    """Return the approximate health of `projects`, worst first.

    The period is extended to whole steps of 5 minutes, an hour or a day, and limited to the last
    MAX_RANKING_STEP_COUNT of them.
    """
    with context.db.begin_read() as tx:
        now = context.db.now(tx)
        end = min(until, now)
        grain = next(
            (
                grain
                for grain in (rollups.BUCKET_SECONDS, HOUR)
                if end - since <= grain * MAX_RANKING_STEP_COUNT
            ),
            DAY,
        )
        start = max(since, end - grain * MAX_RANKING_STEP_COUNT) // grain * grain
        tallies = load_tallies_by_project(tx, grain, start, end)
        health_states, drop_states = load_health_states(tx), load_drop_states(tx)
        incidents = defaultdict(list)
        for incident in reversed(queries.list_open_incidents(tx)):
            incidents[incident.project_id].append(incident)
    healths = [
        ProjectHealth(
            project=project,
            summary=summarize_project_tally(tallies.get(project.id, Counter()), project),
            conditions=list_conditions(
                health_states.get(project.id, HealthState()), project, context.settings, now
            ),
            open_incidents=incidents[project.id],
            drop_state=drop_states.get(project.id, DropState()),
            destination_failures=failures.get(project.name, ()),
            has_daemon=project.poller_until > now,
        )
        for project in projects
    ]
    return sorted(healths, key=_build_sort_key)


def load_exact_healths(
    context: AppContext,
    projects: Sequence[Project],
    failures: FailuresByProject,
    since: float,
    until: float,
) -> list[ProjectHealth]:
    """Return the health of `projects` as their overviews show it, worst first."""
    with context.db.begin_read() as tx:
        tallies = [rollups.load_total_tally(tx, project, since, until) for project in projects]
    healths = [
        load_project_health(
            context,
            project,
            summarize_project_tally(tally, project),
            failures.get(project.name, ()),
        )
        for project, tally in zip(projects, tallies, strict=True)
    ]
    return sorted(healths, key=_build_sort_key)


def _build_sort_key(health: ProjectHealth) -> tuple[int, int, float, str]:
    """Order by level, then by the cost of the open incidents, then by the main metric."""
    name = health.main_metric
    value = health.summary.metrics[name].value
    metric = get_measured_metrics(health.project)[name]
    return (
        STATUS_LEVELS.index(health.level),
        -sum(incident.impact.extra_unresolved_count or 0 for incident in health.open_incidents),
        math.inf if value is None else metric.normalize_score(value),
        health.project.name,
    )
