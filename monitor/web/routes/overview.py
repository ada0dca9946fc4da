"""The overview page, and the redirect from an alert to the incident of its drop."""

import math

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response

from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.domain.project_config import MISSING_THREAD_ID_HINT
from monitor.drops.core.detector import Drop
from monitor.drops.descriptions import describe_topic_attribution
from monitor.drops.tracker import get_current_drop_state
from monitor.incidents.core.descriptions import describe_state
from monitor.incidents.service import find_latest_incident
from monitor.incidents.status import load_project_health
from monitor.notifications.status import list_destination_failures
from monitor.reports.overview import (
    ProjectOverview,
    build_overview,
    get_measured_metrics,
)
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_negative_outcome_filter
from monitor.stats.estimates import Estimate, estimate_proportion
from monitor.stats.metrics import define_metrics
from monitor.topics.report import build_topic_report
from monitor.web.charts import build_chart
from monitor.web.context import PageContextDependency, PeriodDependency, ProjectNameParameter
from monitor.web.tiles import build_tiles, list_unanswered_metrics
from monitor.web.urls import build_url, format_time_parameter

router = APIRouter()


@router.get("/")
def show_overview(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    project = page.get_project(project_name)
    settings = page.app_context.settings
    overview = build_overview(page.app_context, project, period.start, period.end)
    unanswered_metrics = list_unanswered_metrics(overview.report)
    metrics = {
        name: metric
        for name, metric in get_measured_metrics(project).items()
        if name not in unanswered_metrics
    }
    negative_filters = {
        name: build_negative_outcome_filter(name, project.signals)
        for name in define_metrics(project.signals)
    }
    health = load_project_health(
        page.app_context,
        project,
        overview.report.summary,
        list_destination_failures(page.app_context, project),
        overview.report.conditions,
    )
    return page.render_template(
        "overview.html",
        project,
        overview=overview,
        health=health,
        conditions=health.conditions,
        destination_failures=health.destination_failures,
        tiles=build_tiles(overview, metrics),
        unanswered_metrics=unanswered_metrics,
        period=period,
        topic_report=build_topic_report(
            page.app_context, project, period.start, period.end, include_details=False
        ),
        describe_topic_attribution=describe_topic_attribution,
        compare_url=_build_compare_url(project, overview),
        metrics=metrics,
        charts={name: build_chart(overview, name, metric) for name, metric in metrics.items()},
        negative_filters=negative_filters,
        describe_state=describe_state,
        inactivity_seconds=settings.get_project_config(project.name).inactivity,
        daily_budget_usd=settings.daily_budget_usd,
        daily_budget_tokens=settings.daily_budget_tokens,
        missing_thread_id_hint=MISSING_THREAD_ID_HINT,
        build_drop_period_filter=_build_drop_period_filter,
        add_confidence_interval=_add_confidence_interval,
    )


@router.get("/drops/{metric_name}")
def redirect_to_drop(
    page: PageContextDependency, metric_name: str, project_name: ProjectNameParameter = ""
) -> Response:
    """Redirect to the incident of a metric's latest drop, or else explain why it has none."""
    project = page.get_project(project_name)
    metrics = define_metrics(project.signals)
    if metric_name not in metrics:
        raise NotFoundError(
            f"Metric {metric_name[:50]!r} not found. Metrics: {', '.join(metrics)}."
        )
    incident = find_latest_incident(page.app_context, project, ("drop", "decline"), metric_name)
    if incident:
        is_main_metric = metric_name == incident.impact.metric
        url = build_url(incident.path, metric=None if is_main_metric else metric_name)
        return RedirectResponse(url, 302)
    drop_state = get_current_drop_state(page.app_context, project)
    return page.render_template(
        "incidents/no_drop.html",
        project,
        metric_name=metric_name,
        detector_status=drop_state.statuses.get(metric_name),
    )


def _build_compare_url(project: Project, overview: ProjectOverview) -> str:
    """Return the URL that compares the overview's period with the one before it."""
    timestamps = (max(2 * overview.since - overview.until, 0), overview.since, overview.until)
    previous_start, start, end = map(format_time_parameter, timestamps)
    return build_url(
        "/compare",
        project=project.name,
        baseline=f"{previous_start}..{start}",
        candidate=f"{start}..{end}",
        adjust_for="none",
    )


def _build_drop_period_filter(drop: Drop) -> SessionFilter:
    return SessionFilter(since=drop.started_at, until=drop.ended_at or math.inf)


def _add_confidence_interval(estimate: Estimate) -> Estimate:
    """Return `estimate` with a binomial interval if it is exact, and otherwise unchanged.

    An exact rate has no sampling error, but two of them still differ by random variation.
    """
    if not estimate.is_exact:
        return estimate
    return estimate_proportion(round(estimate.numerator), estimate.sample_size)
