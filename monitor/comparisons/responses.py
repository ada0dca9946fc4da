"""The JSON of `monitor compare --json`. Field names are public."""

import math
from typing import Any, Self

from monitor.comparisons.comparison import ComparisonSide, SegmentComparison
from monitor.comparisons.core.results import ComparisonVerdict, MetricComparison
from monitor.domain.timestamps import format_iso_timestamp
from monitor.stats.responses import JsonResponse
from monitor.stats.unknown import UnknownSessions


class SideResponse(JsonResponse, frozen=True, kw_only=True):
    """A `ComparisonSide` as JSON."""

    selector: str
    #: ISO 8601, or None if the period is open on that end.
    since: str | None
    until: str | None
    sessions: int
    judged: int
    unknown_sessions: UnknownSessions
    #: The number of verdicts by judge version.
    judge_versions: dict[str, int]

    @classmethod
    def from_side(cls, side: ComparisonSide) -> Self:
        since, until = (
            format_iso_timestamp(timestamp) if math.isfinite(timestamp) else None
            for timestamp in (side.selector.since, side.selector.until)
        )
        return cls(
            selector=side.selector.text,
            since=since,
            until=until,
            sessions=side.summary.session_count,
            judged=side.summary.judged_count,
            unknown_sessions=side.summary.unknown,
            judge_versions=dict(side.judge_versions),
        )


class ComparisonResponse(JsonResponse, frozen=True, kw_only=True):
    """A `SegmentComparison` as JSON."""

    project: str
    baseline: SideResponse
    candidate: SideResponse
    adjusted_for: list[str]
    #: "worse" if any metric is, in total or in a group. Otherwise "better" if any metric is.
    verdict: ComparisonVerdict
    #: False if a regression could not be seen. `warnings` has the reason.
    is_comparable: bool
    warnings: list[str]
    metrics: dict[str, MetricComparison]

    @classmethod
    def from_comparison(cls, comparison: SegmentComparison) -> Self:
        return cls(
            project=comparison.project.name,
            baseline=SideResponse.from_side(comparison.baseline),
            candidate=SideResponse.from_side(comparison.candidate),
            adjusted_for=comparison.adjusted_for,
            verdict=comparison.verdict,
            is_comparable=not comparison.incomparable_reason,
            warnings=comparison.warnings,
            metrics=comparison.metrics,
        )


def serialize_comparison(comparison: SegmentComparison) -> dict[str, Any]:
    """Return `comparison` as the JSON object that `ComparisonResponse` declares."""
    return ComparisonResponse.from_comparison(comparison).to_json()
