"""The overview's tiles: each metric with its change from the previous period and its open drop."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from monitor.calibration.core.correction import CorrectedEstimate
from monitor.comparisons.core.metrics import compare_tallies
from monitor.comparisons.core.samples import StratifiedTallies
from monitor.domain.signals import Signal
from monitor.domain.tally import Tally
from monitor.drops.core.detector import Drop
from monitor.reports.overview import ProjectOverview, get_measured_metrics
from monitor.reports.report import ProjectReport
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import Metric

#: With a larger unknown share in either period, the absence of a clear change means nothing.
MAX_UNKNOWN_SHARE = 0.05


class PeriodChange(Struct, frozen=True):
    """How a metric differs from the previous period."""

    kind: Literal["better", "worse", "unclear", "too_many_unknown", "judge_changed"]
    #: In the metric's unit. None unless `kind` is "better" or "worse", and both rates are known.
    difference: float | None = None


class Tile(Struct, frozen=True):
    name: str
    metric: Metric
    estimate: Estimate
    #: None if one of the periods has no session that the metric counts.
    change: PeriodChange | None
    #: The drop that is open at the end of the period.
    drop: Drop | None
    #: None without enough labels.
    correction: CorrectedEstimate | None


def list_unanswered_metrics(report: ProjectReport) -> list[str]:
    """Return the signals that none of the period's verdicts has, as with the embedded judge."""
    answered_measures = {key.measure for key, count in report.tally.items() if count > 0}
    return [
        name
        for name in get_measured_metrics(report.project)
        if report.summary.judged_count
        and name in report.project.signals
        and name not in answered_measures
    ]


def build_tiles(overview: ProjectOverview, metrics: Mapping[str, Metric]) -> list[Tile]:
    report = overview.report
    changes = compare_periods(overview.previous_tally, report.tally, report.project.signals)
    # A sudden drop replaces a slow decline of the same metric.
    drops = {
        drop.metric: drop
        for kind in ("decline", "sudden")
        for drop in (finding.drop for finding in report.findings)
        if drop.kind == kind and (drop.ended_at is None or drop.ended_at > overview.until)
    }
    corrections = {
        name: correction
        for name, correction in report.corrected_estimates.items()
        if correction.estimate.value is not None
    }
    return [
        Tile(
            name=name,
            metric=metric,
            estimate=report.summary.metrics[name],
            change=changes.get(name),
            drop=drops.get(name),
            correction=corrections.get(name),
        )
        for name, metric in metrics.items()
    ]


def compare_periods(
    previous: Tally, current: Tally, signals: Mapping[str, Signal]
) -> dict[str, PeriodChange]:
    """Return the change of each metric that both periods have.

    This is the test of `monitor compare` without an adjustment for traffic mix. It allows for the
    number of metrics, repeated looks, sampling weights, unknown outcomes and judge versions.
    """
    if not (previous and current):
        return {}
    result = compare_tallies(
        StratifiedTallies({(): previous}), StratifiedTallies({(): current}), signals
    )
    unknown_share = max(result.baseline.unknown.share, result.candidate.unknown.share)
    changes = {}
    for name, comparison in result.metrics.items():
        estimates = (comparison.baseline, comparison.candidate)
        if not all(estimate.sample_size for estimate in estimates):
            continue
        if comparison.verdict != "undecided":
            changes[name] = PeriodChange(comparison.verdict, comparison.adjusted.value)
        elif comparison.adjusted.low is None:
            changes[name] = PeriodChange("judge_changed")
        elif unknown_share < MAX_UNKNOWN_SHARE or all(estimate.is_exact for estimate in estimates):
            changes[name] = PeriodChange("unclear")
        else:
            changes[name] = PeriodChange("too_many_unknown")
    return changes
