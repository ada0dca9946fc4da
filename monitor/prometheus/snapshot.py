"""The data of a scrape. It is read from the database, so it is the same on every replica."""

import math
from collections.abc import Sequence

from msgspec import Struct

from monitor.calibration.core.correction import CorrectedEstimate
from monitor.calibration.corrector import Corrector
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.domain.tally import TOPIC_KEY, UNSET_SEGMENT_VALUE, count_closed_sessions
from monitor.domain.verdict import Spend
from monitor.drops.tracker import DropState, load_drop_state
from monitor.health.core.conditions import HealthCondition
from monitor.health.tracker import (
    HealthState,
    list_conditions,
    load_health_states,
)
from monitor.notifications.status import DestinationStatus, load_destination_statuses
from monitor.reports.segments import summarize_segments
from monitor.stats.rates import TallySummary, summarize_project_tally, summarize_tally
from monitor.storage import outbox, projects, queue, rollups, sessions, spend, topics
from monitor.storage.clock import CLOCK_TOLERANCE_SECONDS
from monitor.storage.database import Connection

METRIC_WINDOWS = frozendict({"1h": HOUR, "24h": DAY, "7d": 7 * DAY})
SEGMENT_WINDOW = "24h"
MAX_TOPIC_COUNT = 20
#: The rate of a smaller segment is uninformative, and its value is more likely to identify a user.
MIN_SEGMENT_SESSION_COUNT = 5
#: A project lags if its watermark is older than both this duration and this many poll intervals.
_LAG_THRESHOLD_SECONDS = 5 * MINUTE
_LAG_THRESHOLD_POLL_COUNT = 5


class ProjectStatus(Struct, frozen=True):
    """The rates, drops and session counts of one project."""

    project: Project
    summaries_by_window: dict[str, TallySummary]
    #: By window, then metric.
    corrected_estimates: dict[str, dict[str, CorrectedEstimate]]
    #: By metadata key, then value, over `SEGMENT_WINDOW`.
    segments: dict[str, dict[str, TallySummary]]
    #: The largest topics by id, over `SEGMENT_WINDOW`.
    topics: dict[int, TallySummary]
    #: By id. They contain no customer text.
    topic_names: dict[int, str]
    drop_state: DropState
    open_session_count: int
    due_session_count: int
    is_polled: bool

    def get_topic_name(self, topic_id: int) -> str:
        return self.topic_names.get(topic_id) or topics.format_placeholder(topic_id)


class PipelineStatus(Struct, frozen=True):
    """The state of one project that is read for all projects at once."""

    project: Project
    #: How long the oldest live session has been waiting for the judge.
    queue_age_seconds: float
    #: The age of the watermark. None for a project that this daemon does not poll.
    source_lag_seconds: float | None
    unsent_feedback_count: int
    #: None for a project that this daemon does not monitor.
    conditions: list[HealthCondition] | None
    metrics_below_floor: set[str]


class InstallationStatus(Struct, frozen=True):
    """The pipeline state of every project, and their total spend since 00:00 UTC."""

    pipelines: list[PipelineStatus]
    current_day_spend: Spend
    destinations: list[DestinationStatus]


def load_installation_status(
    tx: Connection, all_projects: Sequence[Project], settings: Settings, now: float
) -> InstallationStatus:
    """Read the pipeline state of `all_projects`, in a constant number of queries."""
    monitored_names = set(settings.monitored_projects)
    oldest_closing_times = queue.get_oldest_live_closing_times(tx)
    unsent_counts = outbox.count_entries_by_project(tx)
    health_states = load_health_states(tx)
    pipelines = []
    for project in all_projects:
        conditions = watermark = None
        health_state = health_states.get(project.id, HealthState())
        if project.name in monitored_names:
            conditions = list_conditions(health_state, project, settings, now)
            watermark = project.read_until
        pipelines.append(
            PipelineStatus(
                project=project,
                queue_age_seconds=max(0.0, now - oldest_closing_times.get(project.id, now)),
                source_lag_seconds=now - watermark if watermark else None,
                unsent_feedback_count=unsent_counts.get(project.id, 0),
                conditions=conditions,
                metrics_below_floor={breach.metric for breach in health_state.open_floor_breaches},
            )
        )
    return InstallationStatus(
        pipelines,
        spend.get_current_day_spend(tx, now),
        load_destination_statuses(tx, settings, all_projects),
    )


def list_lagging_projects(app_context: AppContext) -> list[str]:
    """Return the names of the monitored projects whose watermark is missing, old or ahead."""
    settings = app_context.settings
    max_lag_seconds = max(
        _LAG_THRESHOLD_SECONDS, _LAG_THRESHOLD_POLL_COUNT * settings.poll_interval
    )
    with app_context.db.begin_read() as tx:
        now = app_context.db.now(tx)
        watermarks = {project.name: project.read_until for project in projects.list_projects(tx)}
    return [
        name
        for name in settings.monitored_projects
        if not -CLOCK_TOLERANCE_SECONDS <= now - (watermarks.get(name) or 0) <= max_lag_seconds
    ]


def load_project_status(
    tx: Connection, project: Project, now: float, *, is_monitored: bool
) -> ProjectStatus:
    corrector = Corrector(tx, project, now, now - max(METRIC_WINDOWS.values()))
    summaries_by_window = {}
    corrected_estimates = {}
    for window, window_seconds in METRIC_WINDOWS.items():
        since = now - window_seconds
        tally = rollups.load_total_tally(tx, project, since)
        summaries_by_window[window] = summarize_project_tally(tally, project)
        corrected_estimates[window] = corrector.correct_period(since, tally)

    segments_since = now - METRIC_WINDOWS[SEGMENT_WINDOW]
    all_time_summary = summarize_tally(rollups.load_total_tally(tx, project, -math.inf), {})
    topic_names = topics.load_topic_names(tx, project.id, public=True)
    return ProjectStatus(
        project=project,
        summaries_by_window=summaries_by_window,
        corrected_estimates=corrected_estimates,
        segments={
            key: summarize_segments(tx, project, key, segments_since) for key in project.segments
        },
        topics=_summarize_largest_topics(tx, project, segments_since) if topic_names else {},
        topic_names=topic_names,
        drop_state=load_drop_state(tx, project),
        open_session_count=sessions.count_open_sessions(tx, project.id),
        due_session_count=all_time_summary.state_counts.get("due", 0),
        is_polled=is_monitored and project.read_until is not None,
    )


def _summarize_largest_topics(
    tx: Connection, project: Project, since: float
) -> dict[int, TallySummary]:
    tallies = rollups.load_segment_tallies(tx, project, TOPIC_KEY, since, max_value_count=None)
    tallies.pop(UNSET_SEGMENT_VALUE, None)
    return {
        int(value): summarize_project_tally(tally, project)
        for value, tally in list(tallies.items())[:MAX_TOPIC_COUNT]
        if count_closed_sessions(tally) >= MIN_SEGMENT_SESSION_COUNT
    }
