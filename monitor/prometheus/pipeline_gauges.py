"""The gauges of the health conditions, the queues and the budget. See docs/reference/metrics.md."""

from monitor.config.settings import Settings
from monitor.domain.verdict import Spend
from monitor.health.core.conditions import SEVERITY_BY_KIND, HealthCondition
from monitor.prometheus.exposition import GaugeFamilies, PrometheusLabels
from monitor.prometheus.snapshot import InstallationStatus, PipelineStatus


def add_installation_gauges(
    gauges: GaugeFamilies, status: InstallationStatus, settings: Settings
) -> None:
    _add_budget_gauges(gauges, status.current_day_spend, settings)
    for pipeline in status.pipelines:
        labels = {"project": pipeline.project.name}
        _add_pipeline_gauges(gauges, labels, pipeline)
        if pipeline.conditions is not None:
            _add_condition_gauges(gauges, labels, pipeline.conditions)
            for metric_name in pipeline.project.floors:
                gauges.add_sample(
                    "below_floor",
                    "1 while a metric is under its floor by more than chance explains.",
                    labels | {"metric": metric_name},
                    metric_name in pipeline.metrics_below_floor,
                )
    for destination in status.destinations:
        labels = {"project": destination.project_name, "destination": destination.kind}
        for name, help_text, value in (
            (
                "notification_failing",
                "1 while a destination keeps failing.",
                destination.is_failing,
            ),
            (
                "notifications_pending",
                "Messages that wait for a destination.",
                destination.pending_count,
            ),
        ):
            gauges.add_sample(name, help_text, labels, value)


def _add_condition_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, conditions: list[HealthCondition]
) -> None:
    open_kinds = {condition.kind for condition in conditions}
    for kind in SEVERITY_BY_KIND:
        gauges.add_sample(
            "condition",
            "1 while this reason to distrust the figures holds.",
            labels | {"kind": kind},
            kind in open_kinds,
        )
    for condition in conditions:
        gauges.add_sample(
            "condition_start_timestamp_seconds",
            "The start time of an open condition, with the tools or the error that it concerns.",
            labels | {"kind": condition.kind, "subjects": ", ".join(condition.subjects)},
            condition.started_at,
        )


def _add_pipeline_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, status: PipelineStatus
) -> None:
    project = status.project
    probability = project.probability if project.live_from else None
    for name, help_text, value in (
        ("queue_age_seconds", "Age of the oldest queued live session.", status.queue_age_seconds),
        ("source_lag_seconds", "Age of the source's watermark.", status.source_lag_seconds),
        ("unthreaded_runs", "Runs excluded for having no thread id.", project.unthreaded),
        ("sample_probability", "The sampling probability in use, after pacing.", probability),
        ("unsent_feedback", "Verdicts not yet written to LangSmith.", status.unsent_feedback_count),
    ):
        gauges.add_sample(name, help_text, labels, value)


def _add_budget_gauges(gauges: GaugeFamilies, spend: Spend, settings: Settings) -> None:
    for unit, spent, limit in (
        ("usd", spend.usd, settings.daily_budget_usd),
        ("tokens", spend.tokens, settings.daily_budget_tokens),
    ):
        labels = {"unit": unit}
        gauges.add_sample("budget_spent", "Spent since 00:00 UTC, by all replicas.", labels, spent)
        gauges.add_sample("budget_limit", "The daily budget.", labels, limit)
