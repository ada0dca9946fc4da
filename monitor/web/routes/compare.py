"""The page that compares two releases, segments or periods."""

import re
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import Response
from msgspec import Struct

from monitor.comparisons import descriptions
from monitor.comparisons.comparison import EmptySideError, SegmentComparison, compare_segments
from monitor.comparisons.core.results import MetricComparison
from monitor.comparisons.selectors import InvalidComparisonError, Selector, parse_selector
from monitor.domain.dimensions import Dimension
from monitor.domain.project import Project
from monitor.domain.tally import UNSET_SEGMENT_VALUE
from monitor.reports.dimensions import list_dimensions
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import list_segment_values
from monitor.web.context import (
    AllTimePeriodDependency,
    PageContext,
    PageContextDependency,
    ProjectNameParameter,
    QueryPeriod,
)
from monitor.web.urls import build_dimension_filter, build_url

_SELECTOR_HELP = "KEY=VALUE, such as release=v2, or a period START..END, such as 14d..7d."

router = APIRouter()


class ComparisonQuery(Struct, frozen=True):
    """The query parameters of a comparison, as they were entered."""

    baseline: str
    candidate: str
    adjust_for: list[str]
    #: Limits both sides.
    period: QueryPeriod


class _FilterBuilder(Struct, frozen=True):
    """Builds session filters from the keys of a comparison, which are the user's names."""

    project: Project
    dimensions: Mapping[str, Dimension]

    def build_group_filter(self, key: str, value: str) -> SessionFilter:
        is_signal = key in self.project.signals
        default = Dimension("signal", key) if is_signal else Dimension.from_key(key)
        return build_dimension_filter(self.dimensions.get(key, default), value, self.project)

    def build_side_filter(self, selector: Selector) -> SessionFilter:
        key, value = selector.key, selector.value
        session_filter = self.build_group_filter(key, value) if key else SessionFilter()
        return replace(session_filter, since=selector.since, until=selector.until)


def _parse_query(
    period: AllTimePeriodDependency,
    baseline: Annotated[str, Query(description=f"The older side. {_SELECTOR_HELP}")] = "",
    candidate: Annotated[str, Query(description=f"The newer side. {_SELECTOR_HELP}")] = "",
    adjust_for: Annotated[
        list[str] | None,
        Query(description="A key whose mix is held equal, or `none`. Defaults to the topic."),
    ] = None,
) -> ComparisonQuery:
    keys = [key.strip() for text in adjust_for or [] for key in text.split(",") if key.strip()]
    return ComparisonQuery(baseline.strip(), candidate.strip(), keys, period)


ComparisonQueryDependency = Annotated[ComparisonQuery, Depends(_parse_query)]


@router.get("/compare")
def show_comparison(
    page: PageContextDependency,
    query: ComparisonQueryDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Show the form, and below it the comparison, its error, or suggestions if it is empty."""
    project = page.get_project(project_name)
    comparison, error_message, status_code = None, "", 200
    if query.baseline or query.candidate:
        try:
            comparison = run_comparison(page, project, query)
        except (InvalidComparisonError, EmptySideError) as error:
            error_message = str(error)
            status_code = 404 if isinstance(error, EmptySideError) else 400
    limits = query.period.start, query.period.end
    segment_values = list_segment_values(page.app_context, project, *limits)
    return page.render_template(
        "compare.html",
        project,
        status_code,
        query=query,
        comparison=comparison,
        error_message=error_message,
        segment_values=segment_values,
        suggestions=_build_suggestions(project, query, segment_values),
        period=query.period,
        descriptions=descriptions,
        filter_builder=_FilterBuilder(project, list_dimensions(page.app_context, project, *limits)),
        compute_axis_limit=_compute_axis_limit,
    )


def run_comparison(
    page: PageContext, project: Project, query: ComparisonQuery
) -> SegmentComparison:
    """Compare the sides of `query`. Raises `InvalidComparisonError` or `EmptySideError`."""
    if not (query.baseline and query.candidate):
        raise InvalidComparisonError(f"baseline and candidate are both required: {_SELECTOR_HELP}")
    now, limits = query.period.now, (query.period.start, query.period.end)
    baseline, candidate = (
        parse_selector(text, now).limit_period(*limits)
        for text in (query.baseline, query.candidate)
    )
    return compare_segments(
        page.app_context, project, baseline, candidate, query.adjust_for or None
    )


def _build_suggestions(
    project: Project, query: ComparisonQuery, segment_values: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Return URLs by link text: the last two values of each segment key, and recent periods."""
    urls_by_text = {}
    for key, values in segment_values.items():
        sorted_values = sorted(set(values) - {UNSET_SEGMENT_VALUE}, key=_build_version_sort_key)
        if len(sorted_values) >= 2:
            baseline, candidate = sorted_values[-2:]
            urls_by_text[f"{key} {candidate} against {baseline}"] = build_url(
                "/compare",
                project=project.name,
                baseline=f"{key}={baseline}",
                candidate=f"{key}={candidate}",
                **query.period.parameters,
            )
    for text, baseline, candidate in (
        ("The last 24 hours against the week before", "8d..24h", "24h.."),
        ("The last 7 days against the 7 before", "14d..7d", "7d.."),
    ):
        urls_by_text[text] = build_url(
            "/compare", project=project.name, baseline=baseline, candidate=candidate
        )
    return urls_by_text


def _build_version_sort_key(value: str) -> str:
    """Pad the numbers in `value`, so that 2.9 sorts before 2.10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), value)


def _compute_axis_limit(metric: MetricComparison) -> float:
    """Return the half-width of an axis that is centred on zero and covers the adjusted interval."""
    return 1.1 * max(abs(metric.adjusted.low or 0), abs(metric.adjusted.high or 0), 0.01)
