"""The JSON API's routes for topics, breakdowns and comparisons. Docstrings are published."""

from typing import Annotated

from fastapi import APIRouter, Path
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, StrictBool, StrictInt

from monitor.comparisons.responses import serialize_comparison
from monitor.domain.errors import MonitorError
from monitor.reports.breakdown import build_breakdown
from monitor.reports.responses import serialize_breakdown
from monitor.topics import editing
from monitor.topics.report import build_topic_report
from monitor.web.context import (
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
    build_json_response,
)
from monitor.web.routes.breakdown import DimensionNamesDependency
from monitor.web.routes.compare import ComparisonQueryDependency, run_comparison

TopicIdParameter = Annotated[int, Path(alias="id", description="The topic's `id` in /api/topics.")]

router = APIRouter(prefix="/api")


class TopicEdit(BaseModel):
    """One change to a topic. Exactly one field must be set."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    pinned: StrictBool | None = None
    merge_into: StrictInt | None = None


@router.get("/topics", operation_id="list_topics")
def list_topics(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """List a project's `topics` in the order to fix them, as in `monitor topics --json`. If there
    are none, `notice` gives the reason.
    """
    project = page.get_project(project_name)
    report = build_topic_report(page.app_context, project, period.start, period.end)
    return build_json_response(report.to_json())


@router.post("/topics/{id}", operation_id="edit_topic", status_code=204)
def edit_topic(
    page: PageContextDependency,
    topic_id: TopicIdParameter,
    body: TopicEdit,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Rename, pin or merge a topic. Send one of `{"name": "VPN"}`, `{"pinned": true}` and
    `{"merge_into": 7}`.
    """
    app_context, project = page.app_context, page.get_project(project_name)
    match body.name, body.pinned, body.merge_into:
        case str(name), None, None:
            editing.rename_topic(app_context, project, topic_id, name)
        case None, bool(is_pinned), None:
            editing.pin_topic(app_context, project, topic_id, is_pinned)
        case None, None, int(target_id):
            editing.merge_topics(app_context, project, topic_id, target_id)
        case _:
            raise MonitorError("The body must set exactly one of name, pinned and merge_into.")
    return Response(status_code=204)


@router.get("/breakdown", operation_id="get_breakdown")
def get_breakdown(
    page: PageContextDependency,
    period: PeriodDependency,
    names: DimensionNamesDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Return every rate and cost for each value of one dimension, or each pair of values of two."""
    if not names:
        raise MonitorError("by is required, as in by=topic or by=topic&by=release.")
    project = page.get_project(project_name)
    breakdown = build_breakdown(page.app_context, project, names, period.start, period.end)
    return build_json_response(serialize_breakdown(breakdown))


@router.get("/compare", operation_id="get_comparison")
def get_comparison(
    page: PageContextDependency,
    query: ComparisonQueryDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Compare `candidate` with `baseline`, as in `monitor compare --json`."""
    comparison = run_comparison(page, page.get_project(project_name), query)
    return build_json_response(serialize_comparison(comparison))
