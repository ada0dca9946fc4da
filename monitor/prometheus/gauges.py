"""The gauges of one project's rates and drops. See docs/reference/metrics.md."""

from collections.abc import Mapping

from monitor.calibration.core.correction import CorrectedEstimate
from monitor.domain.session import CLOSED_STATES
from monitor.drops.findings import DropFinding
from monitor.prometheus.cost_gauges import add_cost_gauges
from monitor.prometheus.exposition import GaugeFamilies, PrometheusLabels
from monitor.prometheus.snapshot import MIN_SEGMENT_SESSION_COUNT, SEGMENT_WINDOW, ProjectStatus
from monitor.prometheus.topic_gauges import add_topic_gauges
from monitor.stats.rates import TallySummary

RATE_HELP_TEXTS = frozendict(
    resolution="Resolved sessions, divided by sessions with a request.",
    automated_resolution="Sessions resolved without a hand-off, divided by those with a request.",
    containment="Sessions without a hand-off, divided by all closed sessions.",
)


def add_project_gauges(gauges: GaugeFamilies, status: ProjectStatus) -> None:
    labels = {"project": status.project.name}
    for window, summary in status.summaries_by_window.items():
        window_labels = labels | {"window": window}
        _add_metric_gauges(gauges, window_labels, summary)
        _add_distribution_gauges(gauges, window_labels, summary)
        add_cost_gauges(gauges, window_labels, summary.costs)
        _add_corrected_gauges(gauges, window_labels, status.corrected_estimates[window])
    _add_segment_gauges(gauges, labels | {"window": SEGMENT_WINDOW}, status)
    add_topic_gauges(gauges, labels | {"window": SEGMENT_WINDOW}, status)
    _add_detector_gauges(gauges, labels, status)
    for name, help_text, value in (
        ("open_sessions", "Sessions that are not idle yet.", status.open_session_count),
        ("queued_sessions", "Sessions waiting for a first verdict.", status.due_session_count),
    ):
        gauges.add_sample(name, help_text, labels, value)


def _add_metric_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, summary: TallySummary
) -> None:
    """Add each standard rate under its own name, and the other metrics as `signal_score`."""
    for name, estimate in summary.metrics.items():
        if name not in RATE_HELP_TEXTS:
            help_text = "A signal's mean score, or its proportion of true or good values."
            gauges.add_estimate("signal_score", help_text, labels | {"signal": name}, estimate)
            continue
        gauges.add_estimate(f"{name}_ratio", RATE_HELP_TEXTS[name], labels, estimate)
        if estimate.value is not None:
            help_suffix = f"of monitor_{name}_ratio, in sessions, weighted for sampling."
            gauges.add_sample(
                f"{name}_numerator", f"Numerator {help_suffix}", labels, estimate.numerator
            )
            gauges.add_sample(
                f"{name}_denominator", f"Denominator {help_suffix}", labels, estimate.denominator
            )


def _add_distribution_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, summary: TallySummary
) -> None:
    """Add the distribution of sessions over the values of each choice signal, and over states."""
    for signal_name, proportions in summary.proportions.items():
        for value, proportion in proportions.items():
            gauges.add_sample(
                "signal_ratio",
                "Proportion of judged sessions with this value of a choice signal.",
                labels | {"signal": signal_name, "value": value},
                proportion.value,
            )
    gauges.add_sample(
        "coverage_ratio", "Judged sessions, divided by closed sessions.", labels, summary.coverage
    )
    for state in CLOSED_STATES:
        session_count = summary.state_counts.get(state, 0)
        gauges.add_sample(
            "sessions", "Closed sessions, by state.", labels | {"state": state}, session_count
        )


def _add_corrected_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, corrections: Mapping[str, CorrectedEstimate]
) -> None:
    for metric_name, correction in corrections.items():
        gauges.add_estimate(
            "corrected_score",
            "A rate or score, corrected by labels from the review queue.",
            labels | {"metric": metric_name},
            correction.estimate,
        )


def _add_segment_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, status: ProjectStatus
) -> None:
    for key, summaries_by_value in status.segments.items():
        for value, summary in summaries_by_value.items():
            if summary.session_count < MIN_SEGMENT_SESSION_COUNT:
                continue
            segment_labels = labels | {"key": key, "value": value}
            gauges.add_sample(
                "segment_sessions",
                "Closed sessions in a segment.",
                segment_labels,
                summary.session_count,
            )
            for metric_name, estimate in summary.metrics.items():
                gauges.add_estimate(
                    "segment_score",
                    "A rate or score within a segment.",
                    segment_labels | {"metric": metric_name},
                    estimate,
                )


def _add_detector_gauges(
    gauges: GaugeFamilies, project_labels: PrometheusLabels, status: ProjectStatus
) -> None:
    for metric_name, floor in status.project.floors.items():
        labels = project_labels | {"metric": metric_name}
        gauges.add_sample("floor", "The configured floor of a metric.", labels, floor)

    for metric_name, detector in status.drop_state.statuses.items():
        labels = project_labels | {"metric": metric_name}
        open_finding = status.drop_state.get_open_finding(metric_name, "sudden")
        gauges.add_sample(
            "detector_learning",
            "1 while there is too little history to detect a drop.",
            labels,
            detector.state == "learning",
        )
        gauges.add_sample("baseline", "The level learned from history.", labels, detector.baseline)
        gauges.add_sample(
            "drop_active",
            "1 while live traffic shows an open drop.",
            labels,
            status.is_polled and open_finding is not None and open_finding.should_page,
        )
        if open_finding is not None:
            _add_drop_gauges(gauges, labels, open_finding, status)
        decline = status.drop_state.get_open_finding(metric_name, "decline")
        gauges.add_sample(
            "decline_size",
            "The size of an open slow decline, or 0.",
            labels,
            abs(decline.drop.baseline - decline.drop.level) if decline else 0,
        )
        gauges.add_sample(
            "carry_over_missing",
            "1 while the baseline has not been carried over to a changed judge.",
            labels,
            status.is_polled and detector.is_carry_over_missing,
        )


def _add_drop_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, finding: DropFinding, status: ProjectStatus
) -> None:
    drop = finding.drop
    gauges.add_sample(
        "drop_size",
        "The absolute difference between the level of an open drop and its baseline.",
        labels,
        abs(drop.baseline - drop.level),
    )
    gauges.add_sample(
        "drop_start_timestamp_seconds", "The start time of an open drop.", labels, drop.started_at
    )
    segments = finding.attribution.segments
    reason = finding.attribution.reason
    mix = finding.attribution.mix
    topic = finding.attribution.topic
    attribution_labels = {
        "segment": f"{segments[0].key}={segments[0].value}" if segments else "",
        "reason": reason.value if reason else "",
        "mix": f"{mix.key}={mix.value}" if mix else "",
        "topic": status.get_topic_name(topic.topic_id) if topic else "",
        "topic_id": str(topic.topic_id) if topic else "",
    }
    gauges.add_sample(
        "drop_info",
        "The segment, topic and failure reason that explain most of an open drop.",
        labels | attribution_labels,
        1,
    )
