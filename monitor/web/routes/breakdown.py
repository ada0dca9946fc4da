"""The page that shows every rate and cost by one or two dimensions."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import Response

from monitor.domain.dimensions import Dimension
from monitor.domain.project import Project
from monitor.reports.breakdown import build_breakdown, build_cell_filter
from monitor.reports.dimensions import list_dimensions
from monitor.reports.overview import get_measured_metrics
from monitor.topics.editing import list_topic_names
from monitor.web.context import (
    PageContext,
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
)

_DIMENSION_HELP = (
    "`topic`, `failed_tool`, a choice signal or a metadata key. Repeat it for a second dimension."
)

router = APIRouter()


def _parse_dimension_names(
    by: Annotated[list[str] | None, Query(description=_DIMENSION_HELP)] = None,
) -> list[str]:
    return [name.strip() for name in by or [] if name.strip()]


DimensionNamesDependency = Annotated[list[str], Depends(_parse_dimension_names)]


@router.get("/breakdown")
def show_breakdown(
    page: PageContextDependency,
    period: PeriodDependency,
    names: DimensionNamesDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Show the breakdown by `names`, which default to the topic if the project has any."""
    project = page.get_project(project_name)
    dimensions = list_dimensions(page.app_context, project, period.start, period.end)
    names = names or [_select_default_dimension(page, project, dimensions)]
    breakdown = build_breakdown(page.app_context, project, names, period.start, period.end)
    return page.render_template(
        "breakdown.html",
        project,
        period=period,
        breakdown=breakdown,
        dimension_names=list(dict.fromkeys([*dimensions, *breakdown.names])),
        metrics=get_measured_metrics(project),
        build_cell_filter=build_cell_filter,
    )


def _select_default_dimension(
    page: PageContext, project: Project, dimensions: Mapping[str, Dimension]
) -> str:
    if project.segments and not list_topic_names(page.app_context, project):
        return project.segments[0]
    return next(name for name, dimension in dimensions.items() if dimension.kind == "topic")
