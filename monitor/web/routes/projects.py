"""The list of all projects, worst first."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from monitor.incidents.ranking import load_exact_healths, rank_projects
from monitor.incidents.status import STATUS_LEVELS
from monitor.notifications.status import group_destination_failures
from monitor.web.context import PageContextDependency, PeriodDependency
from monitor.web.pagination import PageNumberDependency, Pagination

PAGE_SIZE = 25

router = APIRouter()


@router.get("/projects")
def show_projects(
    page: PageContextDependency,
    period: PeriodDependency,
    page_number: PageNumberDependency,
    name_text: Annotated[str, Query(alias="name", max_length=200)] = "",
) -> Response:
    """List the projects whose names contain `name_text`, in any letter case."""
    context = page.app_context
    name_text = name_text.strip()
    all_projects = page.list_projects()
    projects = [item for item in all_projects if name_text.casefold() in item.name.casefold()]
    failures = group_destination_failures(context, projects)
    ranking = rank_projects(context, projects, failures, period.start, period.end)
    pagination = Pagination.from_count(len(ranking), page_number, PAGE_SIZE)
    listed_projects = [health.project for health in pagination.select_items(ranking)]
    healths = load_exact_healths(context, listed_projects, failures, period.start, period.end)
    level_by_id = {health.project.id: health.level for health in (*ranking, *healths)}
    level_counts = Counter(level_by_id.values())
    return page.render_template(
        "projects.html",
        period=period,
        pagination=pagination,
        healths=healths,
        level_counts={level: level_counts[level] for level in STATUS_LEVELS if level_counts[level]},
        name_text=name_text,
        has_search_box=bool(name_text) or len(all_projects) > PAGE_SIZE,
    )
