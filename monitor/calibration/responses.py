"""The JSON of `monitor calibration --json` and `/api/calibration`. Field names are public."""

from collections.abc import Mapping
from typing import Any, Literal

from monitor.calibration.agreement import Disagreement, LabelAgreement
from monitor.calibration.audit_report import AuditDisagreement, AuditReport
from monitor.calibration.core.correction import CorrectedEstimate
from monitor.calibration.outcomes import BusinessOutcomes
from monitor.calibration.report import CalibrationReport
from monitor.calibration.review import ReviewProgress
from monitor.stats.agreement import AgreementStatistics
from monitor.stats.responses import JsonResponse, SummaryResponse

DEFAULT_DISAGREEMENT_LIMIT = 50


class CorrectedEstimateResponse(JsonResponse, frozen=True, kw_only=True):
    """A `CorrectedEstimate` as JSON."""

    value: float | None
    low: float | None
    high: float | None
    reason: str
    labels: int
    skipped: int
    borrowed: bool
    more_to_halve: int | None


class AuditResponse(JsonResponse, frozen=True, kw_only=True):
    """An `AuditReport` as JSON."""

    source: Literal["model-labelled"]
    model: str
    sessions: int
    unanswered: int
    agreement: dict[str, AgreementStatistics]
    corrected: dict[str, CorrectedEstimateResponse]
    disagreements: list[AuditDisagreement]
    disagreement_count: int


class CalibrationResponse(JsonResponse, frozen=True, kw_only=True):
    """A `CalibrationReport` as JSON."""

    summary: SummaryResponse
    corrected: dict[str, CorrectedEstimateResponse]
    outcomes: BusinessOutcomes
    labels: ReviewProgress
    versions: list[str]
    version: str
    comparisons: list[LabelAgreement]
    disagreements: list[Disagreement]
    disagreement_count: int
    audit: AuditResponse | None


def serialize_calibration_report(
    report: CalibrationReport, offset: int = 0, limit: int = DEFAULT_DISAGREEMENT_LIMIT
) -> dict[str, Any]:
    """Return `report` as the JSON object that `CalibrationResponse` declares.

    `offset` and `limit` select a page of both lists of disagreements.
    """
    page = slice(offset, offset + limit)
    response = CalibrationResponse(
        summary=SummaryResponse.from_summary(report.summary),
        corrected=build_correction_responses(report.corrected),
        outcomes=report.outcomes,
        labels=report.labels,
        versions=report.versions,
        version=report.version,
        comparisons=report.comparisons,
        disagreements=report.disagreements[page],
        disagreement_count=len(report.disagreements),
        audit=_build_audit_response(report.audit, page) if report.audit else None,
    )
    return response.to_json()


def _build_audit_response(audit: AuditReport, page: slice) -> AuditResponse:
    return AuditResponse(
        source="model-labelled",
        model=audit.model,
        sessions=audit.session_count,
        unanswered=audit.unanswered_count,
        agreement=audit.agreement,
        corrected=build_correction_responses(audit.corrected),
        disagreements=audit.disagreements[page],
        disagreement_count=len(audit.disagreements),
    )


def build_correction_responses(
    corrections: Mapping[str, CorrectedEstimate],
) -> dict[str, CorrectedEstimateResponse]:
    """Convert the corrected estimate of each metric to its response type."""
    return {
        metric_name: CorrectedEstimateResponse(
            value=correction.estimate.value,
            low=correction.estimate.low,
            high=correction.estimate.high,
            reason=correction.reason,
            labels=correction.label_count,
            skipped=correction.skipped_count,
            borrowed=correction.uses_earlier_labels,
            more_to_halve=correction.half_width_extra_label_count,
        )
        for metric_name, correction in corrections.items()
    }
