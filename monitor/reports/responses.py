"""The JSON of `monitor report --json` and `/api/overview`. Field names are public.

Times are ISO 8601 strings in UTC.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec import UNSET, UnsetType

from monitor.calibration.responses import CorrectedEstimateResponse, build_correction_responses
from monitor.domain.dimensions import TOPIC_DIMENSION
from monitor.domain.timestamps import format_iso_timestamp
from monitor.drops.core.causes import FailureReasonChange, SegmentAttribution, TopicAttribution
from monitor.drops.core.detector import DetectorStatus
from monitor.drops.core.episodes import DropEndReason, DropKind
from monitor.drops.core.mix import MixShift
from monitor.drops.findings import DropFinding
from monitor.health.core.conditions import ConditionKind, HealthCondition, Severity
from monitor.reports.breakdown import Breakdown
from monitor.reports.overview import ProjectOverview
from monitor.reports.report import ProjectReport
from monitor.sessions.core.missed_handoffs import MissedHandoffs
from monitor.stats.estimates import Estimate
from monitor.stats.rates import TallySummary
from monitor.stats.responses import JsonResponse, SummaryResponse, serialize_value

#: Summaries by metadata key, then by value.
type SegmentResponses = dict[str, dict[str, SummaryResponse]]


class CellResponse(SummaryResponse, frozen=True, kw_only=True):
    """A `Cell` of a breakdown as JSON."""

    #: It exceeds `sessions` if only sampled sessions have a value.
    estimated_sessions: float
    #: Present only in a breakdown by discovered topic.
    topic_id: int | UnsetType | None


#: By the dimensions' names joined with a comma, and then by the label in each dimension.
type BreakdownResponse = dict[str, dict[str, CellResponse | dict[str, CellResponse]]]


class DropTopicResponse(JsonResponse, frozen=True, kw_only=True):
    """A `TopicAttribution` as JSON."""

    id: int
    name: str
    before: Estimate
    during: Estimate
    share: float
    is_mix_shift: bool


class DropResponse(JsonResponse, frozen=True, kw_only=True):
    """A `DropFinding` as JSON."""

    metric: str
    started_at: str
    detected_at: str
    ended_at: str | None
    ending: DropEndReason | None
    baseline: float
    level: float
    deepened_at: str | None
    size: float
    live: bool
    segments: list[SegmentAttribution]
    failure_reason: FailureReasonChange | None
    #: Thread ids.
    examples: list[str]
    kind: DropKind
    pages: bool
    mix: MixShift | None
    topic: DropTopicResponse | None


class ConditionResponse(JsonResponse, frozen=True, kw_only=True):
    """A `HealthCondition` as JSON."""

    kind: ConditionKind
    severity: Severity
    started_at: str
    message: str
    subjects: list[str]


class MissedHandoffsResponse(JsonResponse, frozen=True, kw_only=True):
    """`MissedHandoffs` as JSON."""

    #: The judge detected a hand-off in `sessions` of `judged` sessions that no rule matched.
    sessions: int
    judged: int
    tools: list[str]


class ReportResponse(SummaryResponse, frozen=True, kw_only=True):
    """A `ProjectReport` as JSON."""

    corrected: dict[str, CorrectedEstimateResponse]
    open_sessions: int
    unthreaded_runs: int
    drops: list[DropResponse]
    detector: dict[str, DetectorStatus]
    below_floor: list[str]
    conditions: list[ConditionResponse]
    missed_handoffs: MissedHandoffsResponse | None
    #: By metadata key, for each segment key that no session has.
    segment_hints: dict[str, str]
    #: Present only if the report has a breakdown.
    by: BreakdownResponse | UnsetType

    @classmethod
    def from_report(cls, report: ProjectReport, /, **subclass_fields: Any) -> Self:
        return cls.from_summary(
            report.summary,
            corrected=build_correction_responses(report.corrected_estimates),
            open_sessions=report.open_session_count,
            unthreaded_runs=report.project.unthreaded,
            drops=[_build_drop_response(report, finding) for finding in report.findings],
            detector=report.detector_statuses,
            below_floor=report.metrics_below_floor,
            conditions=[_build_condition_response(condition) for condition in report.conditions],
            missed_handoffs=_build_missed_handoffs_response(report.missed_handoffs),
            segment_hints=report.segment_hints,
            by=_build_breakdown_response(report.breakdown) if report.breakdown else UNSET,
            **subclass_fields,
        )


class ReportListResponse(JsonResponse, frozen=True, kw_only=True):
    """The reports of several projects for one period."""

    #: None for all time.
    since: str | None
    #: Present only if the period has an end.
    until: str | UnsetType = UNSET
    projects: dict[str, ReportResponse]


class SeriesPointResponse(SummaryResponse, frozen=True, kw_only=True):
    """The summary of one step of a time series."""

    start: str


class DailySpendResponse(JsonResponse, frozen=True, kw_only=True):
    """The judge's usage on one UTC day, for all projects."""

    day: str
    calls: int
    tokens: int
    usd: float


class OverviewResponse(ReportResponse, frozen=True, kw_only=True):
    """A `ProjectOverview` as JSON."""

    project: str
    since: str
    until: str
    previous: SummaryResponse
    step_seconds: float
    series: list[SeriesPointResponse]
    segments: SegmentResponses
    spend: list[DailySpendResponse]


def serialize_report(report: ProjectReport) -> dict[str, Any]:
    """Return `report` as the JSON object that `ReportResponse` declares."""
    return ReportResponse.from_report(report).to_json()


def serialize_reports(
    reports: Sequence[ProjectReport], since: float, until: float = math.inf
) -> dict[str, Any]:
    """Return the JSON object that `ReportListResponse` declares. `since` is -inf for all time."""
    response = ReportListResponse(
        since=format_iso_timestamp(since) if since > -math.inf else None,
        until=format_iso_timestamp(until) if until < math.inf else UNSET,
        projects={report.project.name: ReportResponse.from_report(report) for report in reports},
    )
    return response.to_json()


def serialize_overview(overview: ProjectOverview) -> dict[str, Any]:
    """Return `overview` as the JSON object that `OverviewResponse` declares."""
    series = [
        SeriesPointResponse.from_summary(summary, start=format_iso_timestamp(start))
        for start, summary in overview.points.items()
    ]
    daily_spend = [
        DailySpendResponse(
            day=format_iso_timestamp(day_start).partition("T")[0],
            calls=spend.calls,
            tokens=spend.tokens,
            usd=spend.usd,
        )
        for day_start, spend in overview.daily_spend.items()
    ]
    response = OverviewResponse.from_report(
        overview.report,
        project=overview.report.project.name,
        since=format_iso_timestamp(overview.since),
        until=format_iso_timestamp(overview.until),
        previous=SummaryResponse.from_summary(overview.previous_summary),
        step_seconds=overview.step_seconds,
        series=series,
        segments=_build_segment_responses(overview.segments),
        spend=daily_spend,
    )
    return response.to_json()


def serialize_breakdown(breakdown: Breakdown) -> dict[str, Any]:
    """Return the JSON object that `BreakdownResponse` declares."""
    body: dict[str, Any] = serialize_value(_build_breakdown_response(breakdown))
    return body


def _build_breakdown_response(breakdown: Breakdown) -> BreakdownResponse:
    cells_by_label: dict[str, Any] = {}
    for cell in breakdown.cells:
        *outer_labels, label = cell.labels
        parent = cells_by_label.setdefault(outer_labels[0], {}) if outer_labels else cells_by_label
        parent[label] = CellResponse.from_summary(
            cell.summary,
            estimated_sessions=cell.summary.estimated_session_count,
            topic_id=cell.topic_id if TOPIC_DIMENSION in breakdown.dimensions else UNSET,
        )
    return {",".join(breakdown.names): cells_by_label}


def _build_segment_responses(
    segments: Mapping[str, Mapping[str, TallySummary]],
) -> SegmentResponses:
    return {
        key: {value: SummaryResponse.from_summary(summary) for value, summary in summaries.items()}
        for key, summaries in segments.items()
    }


def _build_condition_response(condition: HealthCondition) -> ConditionResponse:
    return ConditionResponse(
        kind=condition.kind,
        severity=condition.severity,
        started_at=format_iso_timestamp(condition.started_at),
        message=condition.message,
        subjects=list(condition.subjects),
    )


def _build_missed_handoffs_response(missed: MissedHandoffs | None) -> MissedHandoffsResponse | None:
    if missed is None:
        return None
    return MissedHandoffsResponse(
        sessions=missed.missed_count, judged=missed.judged_count, tools=list(missed.tools)
    )


def _build_drop_response(report: ProjectReport, finding: DropFinding) -> DropResponse:
    drop, topic = finding.drop, finding.attribution.topic
    return DropResponse(
        metric=drop.metric,
        started_at=format_iso_timestamp(drop.started_at),
        detected_at=format_iso_timestamp(drop.detected_at),
        ended_at=format_iso_timestamp(drop.ended_at) if drop.ended_at else None,
        ending=drop.end_reason,
        baseline=drop.baseline,
        level=drop.level,
        deepened_at=format_iso_timestamp(drop.deepened_at) if drop.deepened_at else None,
        size=abs(drop.baseline - drop.level),
        live=finding.is_live,
        segments=finding.attribution.segments,
        failure_reason=finding.attribution.reason,
        examples=[session.thread_id for session in report.list_example_sessions(finding)],
        kind=drop.kind,
        pages=finding.should_page,
        mix=finding.attribution.mix,
        topic=None if topic is None else _build_topic_response(report, topic),
    )


def _build_topic_response(report: ProjectReport, topic: TopicAttribution) -> DropTopicResponse:
    return DropTopicResponse(
        id=topic.topic_id,
        name=report.get_topic_name(topic.topic_id),
        before=topic.before,
        during=topic.during,
        share=topic.contribution,
        is_mix_shift=topic.is_mix_shift,
    )
