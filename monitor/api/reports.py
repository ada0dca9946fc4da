"""Reports and comparisons, as the objects that `--json` prints."""

import math
import time
from collections.abc import Sequence
from itertools import product

from msgspec import UNSET

from monitor.api.database import is_database_missing, open_context
from monitor.api.errors import InvalidArgumentError
from monitor.api.logs import redirect_logs
from monitor.api.periods import TimeArgument, parse_period_arguments
from monitor.api.settings import resolve_settings
from monitor.comparisons import comparison
from monitor.comparisons.responses import ComparisonResponse
from monitor.comparisons.selectors import InvalidComparisonError, parse_selector
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.domain.project import Project
from monitor.domain.timestamps import format_iso_timestamp
from monitor.reports import report
from monitor.reports.breakdown import parse_dimension_names
from monitor.reports.dimensions import resolve_dimension
from monitor.reports.responses import ReportListResponse, ReportResponse

_DEFAULT_REPORT_PERIOD = "7d"


def build_report(
    since: TimeArgument | None = None,
    until: TimeArgument | None = None,
    *,
    by: str | Sequence[str] = (),
    project: str | None = None,
    settings: Settings | None = None,
) -> ReportListResponse:
    """Return what `monitor report --json` prints. `since` defaults to 7 days before the end.

    `by` names one or two dimensions. Raises InvalidArgumentError, NotFoundError for an unknown
    project, or StoreError.
    """
    settings = resolve_settings(settings)
    if project is None and is_database_missing(settings):
        period = parse_period_arguments(since, until, time.time(), _DEFAULT_REPORT_PERIOD)
        return _build_response([], period)
    with redirect_logs(), open_context(settings) as context:
        period = parse_period_arguments(since, until, context.now(), _DEFAULT_REPORT_PERIOD)
        projects = context.list_projects(project)
        _validate_dimensions(context, projects, by)
        reports = [
            report.build_report(context, selected_project, period.since, by, period.until)
            for selected_project in projects
        ]
    hints = [item.breakdown.hint for item in reports if item.breakdown and item.breakdown.cells]
    if hints and all(hints):
        raise InvalidArgumentError(f"by: {hints[0]}")
    return _build_response(reports, period)


def _validate_dimensions(
    context: AppContext, projects: Sequence[Project], by: str | Sequence[str]
) -> None:
    with context.db.begin_read() as tx:
        try:
            for project, name in product(projects, parse_dimension_names(by)):
                resolve_dimension(tx, project, name)
        except MonitorError as error:
            raise InvalidArgumentError(f"by: {error}") from None


def _build_response(reports: Sequence[report.ProjectReport], period: Period) -> ReportListResponse:
    return ReportListResponse(
        since=format_iso_timestamp(period.since) if period.since > -math.inf else None,
        until=format_iso_timestamp(period.until) if period.until < math.inf else UNSET,
        projects={item.project.name: ReportResponse.from_report(item) for item in reports},
    )


def compare_segments(
    baseline: str,
    candidate: str,
    *,
    adjust_for: str | Sequence[str] | None = None,
    since: TimeArgument | None = "all",
    until: TimeArgument | None = None,
    project: str | None = None,
    settings: Settings | None = None,
) -> ComparisonResponse:
    """Return what `monitor compare --json` prints. Each side is `KEY=VALUE` or `START..END`.

    `adjust_for` defaults to the topic, and `[]` means no adjustment. Raises
    InvalidComparisonError, EmptySideError, NotFoundError or StoreError.
    """
    if not (isinstance(baseline, str) and isinstance(candidate, str)):
        raise InvalidComparisonError(
            'baseline and candidate must be strings such as "release=v2" or "14d..7d".'
        )
    with redirect_logs(), open_context(resolve_settings(settings)) as context:
        now = context.now()
        period = parse_period_arguments(since, until, now)
        result = comparison.compare_segments(
            context,
            comparison.select_project(context, project),
            parse_selector(baseline, now).limit_period(*period),
            parse_selector(candidate, now).limit_period(*period),
            [adjust_for] if isinstance(adjust_for, str) else adjust_for,
        )
    return ComparisonResponse.from_comparison(result)
