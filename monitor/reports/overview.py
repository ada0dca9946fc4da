"""The overview of a project: its report, with time series, segments and spend."""

import math

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.domain.tally import Tally
from monitor.domain.verdict import Spend
from monitor.reports.report import ProjectReport, build_report
from monitor.reports.segments import summarize_segments
from monitor.stats.metrics import UNJUDGEABLE, Metric, define_metrics
from monitor.stats.rates import TallySummary, summarize_project_tally
from monitor.storage import rollups, spend
from monitor.storage.database import Connection

CHART_STEPS_SECONDS = (
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
)
MIN_POINT_COUNT = 7
MAX_POINT_COUNT = 48
#: With a smaller sample per point, a chart shows mostly sampling error.
TARGET_SAMPLE_SIZE_PER_POINT = 30
#: A polled project is stale if its watermark is older than this.
MAX_WATERMARK_AGE_SECONDS = HOUR


class ProjectOverview(Struct, frozen=True):
    """The data of the console's overview page and of `/api/overview`."""

    report: ProjectReport
    #: The period. For all time, it starts on the first day with a session.
    since: float
    until: float
    #: For the preceding period of the same length.
    previous_tally: Tally
    previous_summary: TallySummary
    #: By the start of each step that has a session. Each counts only the period's sessions.
    points: dict[float, TallySummary]
    step_seconds: float
    #: By metadata key, then value.
    segments: dict[str, dict[str, TallySummary]]
    #: By UTC day, for all projects together.
    daily_spend: dict[float, Spend]
    #: Whether the project has been polled, but not within MAX_WATERMARK_AGE_SECONDS.
    is_stale: bool


def build_overview(
    context: AppContext, project: Project, since: float, until: float = math.inf
) -> ProjectOverview:
    """Build the overview for [since, until). `since` is -inf for all time."""
    report = build_report(context, project, since, until=until)
    with context.db.begin_read() as tx:
        now = context.db.now(tx)
        end = min(until, now)
        if since == -math.inf:
            since = _find_history_start(tx, project, end)
        end = max(end, since + MINUTE)  # The period can start in the future.
        sample_size = report.summary.judged_count or report.summary.session_count
        step = _select_step_seconds(end - since, sample_size)
        series = rollups.load_weighted_series(tx, project.id, step, since // step * step, end)
        for start in series:
            if start < since or start + step > until:
                # The rollups of the first and the last step include sessions outside the period.
                limits = max(start, since), min(start + step, until)
                series[start] = rollups.load_total_tally(tx, project, *limits)
        previous_tally = rollups.load_total_tally(tx, project, 2 * since - end, since)
        watermark_age = now - (project.read_until or now)
        return ProjectOverview(
            report=report,
            since=since,
            until=end,
            previous_tally=previous_tally,
            previous_summary=summarize_project_tally(previous_tally, project),
            points={
                start: summarize_project_tally(tally, project)
                for start, tally in series.items()
                if tally
            },
            step_seconds=step,
            segments={
                key: summarize_segments(tx, project, key, since, until) for key in project.segments
            },
            daily_spend={
                day: amount
                for day, amount in spend.load_daily_spend(tx, since).items()
                if day < until
            },
            is_stale=project.live_from is not None and watermark_age > MAX_WATERMARK_AGE_SECONDS,
        )


def get_measured_metrics(project: Project) -> dict[str, Metric]:
    """Return the metrics of the agent, without the standard ones that the judge cannot score."""
    metrics = define_metrics(project.signals)
    del metrics[UNJUDGEABLE]
    if not metrics["resolution"].scores:
        del metrics["automated_resolution"]
    return {name: metric for name, metric in metrics.items() if metric.scores}


def _find_history_start(tx: Connection, project: Project, now: float) -> float:
    """Return the start of the first day with a session, and at least one day before `now`."""
    day_starts = (start for start, _ in rollups.iter_tally_series(tx, project.id, DAY))
    return min(next(day_starts, now), now - DAY)


def _select_step_seconds(period_seconds: float, sample_size: int) -> int:
    point_count = sample_size / TARGET_SAMPLE_SIZE_PER_POINT
    point_count = min(max(point_count, MIN_POINT_COUNT), MAX_POINT_COUNT)
    # Allow 1%, because the clock has advanced since the start of the period was computed.
    min_step = 0.99 * period_seconds / point_count
    for step in CHART_STEPS_SECONDS:
        if step >= min_step:
            return step
    return math.ceil(min_step / DAY) * DAY
