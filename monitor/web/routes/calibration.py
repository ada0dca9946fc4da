"""The calibration page: the judge's verdicts compared with labels and business outcomes."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from monitor.calibration.core.correction import MIN_LABEL_COUNT
from monitor.calibration.report import build_calibration_report
from monitor.reports.overview import get_measured_metrics
from monitor.web.context import PageContextDependency, PeriodDependency, ProjectNameParameter
from monitor.web.pagination import PageNumberDependency, Pagination

router = APIRouter()


@router.get("/calibration")
def show_calibration(
    page: PageContextDependency,
    period: PeriodDependency,
    page_number: PageNumberDependency,
    project_name: ProjectNameParameter = "",
    version: str = "",
    signal: str = "",
    audit_page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    """Show the report for judge `version`. `signal` limits both lists of disagreements.

    `page_number` pages the disagreements with people, and `audit_page` those with the audit model.
    """
    project = page.get_project(project_name)
    report = build_calibration_report(
        page.app_context, project, period.start, version, signal, period.end
    )
    audit_disagreements = report.audit.disagreements if report.audit else []
    return page.render_template(
        "calibration.html",
        project,
        report=report,
        pagination=Pagination.from_count(len(report.disagreements), page_number),
        audit_pagination=Pagination.from_count(len(audit_disagreements), audit_page),
        metrics=get_measured_metrics(project),
        period=period,
        selected_signal=signal,
        min_label_count=MIN_LABEL_COUNT,
    )
