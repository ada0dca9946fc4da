"""The topics page, its forms, and the drafting of eval cases from a topic."""

from copy import replace
from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse, Response

from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.evals.drafts import draft_cases_from_search
from monitor.sessions.listing import build_negative_outcome_filter
from monitor.topics import editing
from monitor.topics.report import build_topic_report
from monitor.web.context import (
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
    QueryPeriod,
)
from monitor.web.pagination import PageNumberDependency, Pagination
from monitor.web.routes.eval_drafts import build_draft_response
from monitor.web.urls import build_url

MAX_DRAFTED_CASE_COUNT = 10
PAGE_SIZE = 25

router = APIRouter()


@router.get("/topics")
def show_topics(
    page: PageContextDependency,
    period: PeriodDependency,
    page_number: PageNumberDependency,
    project_name: ProjectNameParameter = "",
    topic: int | None = None,
    merge: int | None = None,
) -> Response:
    """List the topics. The one whose id is `merge` also shows the form that merges it.

    `topic` or `merge` selects the page that has that id.
    """
    project = page.get_project(project_name)
    report = build_topic_report(page.app_context, project, period.start, period.end)
    topic_ids = [figures.id for figures in report.topics]
    if (topic_id := merge or topic) in topic_ids:
        page_number = topic_ids.index(topic_id) // PAGE_SIZE + 1
    return page.render_template(
        "topics.html",
        project,
        period=period,
        report=report,
        merge_source_id=merge,
        pagination=Pagination.from_count(len(topic_ids), page_number, PAGE_SIZE),
    )


@router.post("/topics/{topic_id}/rename")
def rename_topic(
    page: PageContextDependency,
    period: PeriodDependency,
    topic_id: int,
    name: Annotated[str, Form()] = "",
    project_name: ProjectNameParameter = "",
) -> Response:
    project = page.get_project(project_name)
    editing.rename_topic(page.app_context, project, topic_id, name)
    return _redirect_to_topic(project, period, topic_id)


@router.post("/topics/{topic_id}/merge")
def merge_topic(
    page: PageContextDependency,
    period: PeriodDependency,
    topic_id: int,
    target_id: Annotated[int, Form(alias="into")],
    project_name: ProjectNameParameter = "",
) -> Response:
    project = page.get_project(project_name)
    editing.merge_topics(page.app_context, project, topic_id, target_id)
    return _redirect_to_topic(project, period, target_id)


@router.post("/topics/{topic_id}/pin")
def pin_topic(
    page: PageContextDependency,
    period: PeriodDependency,
    topic_id: int,
    is_pinned: Annotated[bool, Form(alias="pinned")],
    project_name: ProjectNameParameter = "",
) -> Response:
    project = page.get_project(project_name)
    editing.pin_topic(page.app_context, project, topic_id, is_pinned)
    return _redirect_to_topic(project, period, topic_id)


@router.get("/topics/{topic_id}/cases")
def draft_topic_cases(
    page: PageContextDependency,
    period: PeriodDependency,
    topic_id: int,
    project_name: ProjectNameParameter = "",
    download: bool = False,
) -> Response:
    """Draft eval cases from the topic's latest unresolved sessions in the period."""
    project = page.get_project(project_name)
    name = editing.list_topic_names(page.app_context, project).get(topic_id)
    if name is None:
        raise NotFoundError(f"Topic {topic_id} not found in project {project.name}.")
    session_filter = replace(
        build_negative_outcome_filter("resolution", project.signals),
        since=period.start,
        until=period.end,
        topic_ids=[topic_id],
    )
    cases = draft_cases_from_search(
        page.app_context, project, session_filter, MAX_DRAFTED_CASE_COUNT
    )
    if not cases:
        raise NotFoundError(
            f"Topic {topic_id} has no unresolved session with a stored transcript in this period. "
            "Choose another period."
        )
    return build_draft_response(page, project, cases, f"“{name}”", f"topic-{topic_id}", download)


def _redirect_to_topic(project: Project, period: QueryPeriod, topic_id: int) -> Response:
    url = build_url("/topics", project=project.name, topic=topic_id, **period.parameters)
    return RedirectResponse(f"{url}#topic-{topic_id}", 303)
