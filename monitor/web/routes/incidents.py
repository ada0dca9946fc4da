"""The incident pages, and their JSON API. The docstrings of `api_router` are published."""

import math
from copy import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Path, Query
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, ConfigDict

from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.incidents import service
from monitor.incidents.core.descriptions import describe_state
from monitor.incidents.core.grouping import CATEGORY_BY_KIND
from monitor.incidents.core.model import Incident, Symptom
from monitor.incidents.responses import serialize_incident, serialize_incident_detail
from monitor.reports.overview import build_overview
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_negative_outcome_filter
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, define_metrics
from monitor.web.charts import build_chart
from monitor.web.context import (
    PageContext,
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
    build_json_response,
)
from monitor.web.pagination import PageNumberDependency, Pagination
from monitor.web.routes.review import get_labeller
from monitor.web.urls import build_url, parse_time_parameter

#: The chart starts this long before the incident, or its duration if that is longer.
_MIN_LEAD_SECONDS = DAY
_TRAIL_SECONDS = 6 * HOUR

type ActionName = Literal["acknowledge", "note", "accept"]
_ACTIONS = frozendict(
    acknowledge=service.acknowledge_incident,
    note=service.add_incident_note,
    accept=service.accept_incident,
)

IncidentIdParameter = Annotated[
    str, Path(alias="id", description="The incident's `id` in /api/incidents.")
]

router = APIRouter()
api_router = APIRouter(prefix="/api")


class IncidentActionRequest(BaseModel):
    """Who acts on an incident, and a note for its timeline."""

    model_config = ConfigDict(extra="forbid")

    author: str = ""
    note: str = ""


@router.get("/incidents")
def show_incidents(
    page: PageContextDependency,
    period: PeriodDependency,
    page_number: PageNumberDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    project = page.get_project(project_name)
    context = page.app_context
    incidents = service.list_current_incidents(context, project, period.start, period.end)
    pagination = Pagination.from_count(len(incidents), page_number)
    return page.render_template(
        "incidents/list.html",
        project,
        incidents=pagination.select_items(incidents),
        pagination=pagination,
        open_count=sum(incident.ended_at is None for incident in incidents),
        period=period,
        now=context.now(),
        describe_state=describe_state,
    )


@router.get("/incidents/current")
def redirect_to_incident(
    page: PageContextDependency,
    project_name: ProjectNameParameter = "",
    kind: str = "",
    metric: str = "",
    at: str = "",
) -> Response:
    """Redirect an alert's link to the incident with that symptom, or else to the list."""
    if kind and kind not in CATEGORY_BY_KIND:
        raise NotFoundError(
            f"kind must be one of {', '.join(CATEGORY_BY_KIND)}, got {kind[:50]!r}."
        )
    context = page.app_context
    project = page.get_project(project_name)
    kinds = [kind] if kind else list(CATEGORY_BY_KIND)
    timestamp = parse_time_parameter("at", at, context.now()) if at else None
    matches = [
        incident
        for candidate in ([project] if project_name else context.list_projects())
        if (incident := service.find_latest_incident(context, candidate, kinds, metric, timestamp))
    ]
    latest = max(matches, key=lambda incident: incident.ended_at or math.inf, default=None)
    # An alert can fire before its incident opens, so an older incident is not the one it means.
    if latest is None or (latest.ended_at or math.inf) < (timestamp or context.now()) - DAY:
        return RedirectResponse(build_url("/incidents", project=project.name), 302)
    is_main_metric = metric in ("", latest.impact.metric)
    return RedirectResponse(build_url(latest.path, metric=None if is_main_metric else metric), 302)


@router.get("/incidents/{id}")
def show_incident(
    page: PageContextDependency, incident_id: IncidentIdParameter, metric: str = ""
) -> Response:
    """Show an incident with the chart and the sessions of `metric`, or else of its main metric."""
    detail = service.load_incident_detail(page.app_context, incident_id)
    project, incident = detail.project, detail.incident
    symptoms_by_metric = {item.metric: item for item in reversed(incident.symptoms) if item.metric}
    if metric and metric not in symptoms_by_metric:
        raise NotFoundError(
            f"The incident has no symptom in the metric {metric[:50]!r}. "
            f"Its metrics: {', '.join(symptoms_by_metric) or 'none'}."
        )
    now = page.app_context.now()
    duration_seconds = max((incident.ended_at or now) - incident.started_at, 0)
    overview = build_overview(
        page.app_context,
        project,
        incident.started_at - max(duration_seconds, _MIN_LEAD_SECONDS),
        (incident.ended_at or math.inf) + _TRAIL_SECONDS,
    )
    metrics = define_metrics(project.signals)
    metric_name = metric or incident.impact.metric
    has_metric = metric_name in metrics
    summary = overview.report.summary
    is_sampled = bool(summary.judged_count and summary.state_counts.get("unsampled"))

    def build_metric_filter(name: str) -> SessionFilter:
        if name not in metrics:
            return SessionFilter()
        session_filter = build_negative_outcome_filter(name, project.signals)
        # A rule can count a hand-off that was not sampled, but only a verdict explains it.
        is_restricted = name == CONTAINMENT and is_sampled
        return replace(session_filter, states=["judged"]) if is_restricted else session_filter

    def build_evidence_filter(symptom: Symptom) -> SessionFilter:
        return build_metric_filter(_get_evidence_metric(symptom))

    return page.render_template(
        "incidents/detail.html",
        project,
        conditions=overview.report.conditions,
        detail=detail,
        incident=incident,
        now=now,
        duration_seconds=duration_seconds,
        overview=overview,
        metric_name=metric_name,
        title=symptoms_by_metric[metric].summary if metric else incident.title,
        chart=build_chart(overview, metric_name, metrics[metric_name]) if has_metric else None,
        negative_filter=(
            build_metric_filter(metric_name)
            if has_metric
            else build_evidence_filter(incident.symptoms[0])
        ),
        build_evidence_filter=build_evidence_filter,
        period_filter=_build_period_filter(incident),
        can_accept=bool(service.list_acceptable_symptoms(incident)),
        author=get_labeller(page),
        max_author_length=service.MAX_AUTHOR_LENGTH,
        max_note_length=service.MAX_NOTE_LENGTH,
        describe_state=describe_state,
    )


@router.post("/incidents/{id}")
def submit_action(
    page: PageContextDependency,
    incident_id: IncidentIdParameter,
    action: Annotated[ActionName, Form()],
    author: Annotated[str, Form()] = "",
    note: Annotated[str, Form()] = "",
) -> Response:
    incident = _ACTIONS[action](page.app_context, incident_id, author, note)
    return RedirectResponse(incident.path, 303)


@api_router.get("/incidents", operation_id="list_incidents")
def list_incidents(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
    state: Annotated[str, Query(description="open, which includes acknowledged, or ended.")] = "",
) -> Response:
    """List the `incidents` that overlap the period, in the format of `monitor incidents --json`:
    the open ones first, then the newest.
    """
    if state not in ("", "open", "ended"):
        raise MonitorError(f"state must be open or ended, got {state[:50]!r}.")
    project = page.get_project(project_name)
    incidents = service.list_current_incidents(page.app_context, project, period.start, period.end)
    body = [
        serialize_incident(incident, project.name)
        for incident in incidents
        if state in ("", "open" if incident.ended_at is None else "ended")
    ]
    return build_json_response({"incidents": body})


@api_router.get("/incidents/{id}", operation_id="get_incident")
def get_incident(page: PageContextDependency, incident_id: IncidentIdParameter) -> Response:
    """Return one incident, with its `timeline` and the ids of `example_sessions`."""
    return _build_detail_response(page, incident_id)


@api_router.post("/incidents/{id}/{action}", operation_id="act_on_incident")
def post_action(
    page: PageContextDependency,
    incident_id: IncidentIdParameter,
    action: Annotated[ActionName, Path(description="acknowledge, note or accept.")],
    body: IncidentActionRequest | None = None,
) -> Response:
    """Acknowledge an incident, add a note, or accept the levels of its drops, and return it. The
    optional body has `author` and `note`.
    """
    body = body or IncidentActionRequest()
    _ACTIONS[action](page.app_context, incident_id, body.author, body.note)
    return _build_detail_response(page, incident_id)


def _build_detail_response(page: PageContext, incident_id: str) -> Response:
    detail = service.load_incident_detail(page.app_context, incident_id)
    return build_json_response(serialize_incident_detail(detail))


def _get_evidence_metric(symptom: Symptom) -> str:
    """Return the metric whose negative sessions show `symptom`, or "" if all sessions do."""
    return UNJUDGEABLE if symptom.kind == "unknown_share" else symptom.metric


def _build_period_filter(incident: Incident) -> SessionFilter:
    """Select the incident's sessions. Only a drop starts with its first affected session."""
    lead_seconds = 0 if incident.symptoms[0].is_drop else HOUR
    return SessionFilter(
        since=incident.started_at - lead_seconds, until=incident.ended_at or math.inf
    )
