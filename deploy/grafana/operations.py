"""The on-call engineer's dashboard: the lag, errors and cost of the pipeline."""

from grafana_foundation_sdk.models import dashboard as models

from deploy.grafana.panels import (
    PERCENT_UNIT,
    Panel,
    build_stacked_panel,
    build_stat_panel,
    build_table_panel,
    build_time_series_panel,
    create_dashboard_builder,
)

PROJECT_LEGEND = "{{project}}"
USD_UNIT = "currencyUSD"
CONDITION_KINDS_BY_PANEL = {
    "Source": ("source_stalled", "clock_ahead"),
    "Traffic": ("traffic_stopped", "traffic_collapsed", "traffic_low"),
    "Uncounted runs": ("thread_ids_lost", "thread_ids_missing", "all_excluded"),
    "Verdicts": (
        "verdicts_stopped",
        "judge_failing",
        "budget_spent",
        "judge_behind",
        "unknown_share",
    ),
    "Agent": ("agent_failing", "handoffs_missed"),
}


def build_dashboard() -> models.Dashboard:
    rows = {
        "Now": _build_summary_panels(),
        "Blind spots": _build_condition_panels(),
        "Reading": _build_ingestion_panels(),
        "Judging": _build_judge_panels(),
        "Cost": _build_cost_panels(),
        "Process": _build_process_panels(),
    }
    return create_dashboard_builder("operations", "6h", rows).build()


def _build_per_minute_query(counter: str, label: str) -> str:
    return f"sum by ({label}) (rate(monitor_{counter}_total[$__rate_interval])) * 60"


def _build_summary_panels() -> list[Panel]:
    alerts = 'ALERTS{alertname=~"Monitor.*", alertstate="firing"}'
    firing_alerts = {"": f"max by (severity, alertname, project, metric) ({alerts})"}
    source_lag = "max(monitor:source_lag_seconds)"
    queue_age = "max(monitor:queue_age_seconds)"
    return [
        build_stat_panel(
            "Replicas", "That can read the database.", "sum(monitor_database_up)", "none"
        ),
        build_stat_panel(
            "Source lag",
            "Of the project that is furthest behind.",
            source_lag,
            "s",
            red_threshold=900,
        ),
        build_stat_panel(
            "Longest wait", "Of a live session, for the judge.", queue_age, "s", red_threshold=1800
        ),
        build_stat_panel("Queued", "History too.", "sum(monitor:queued_sessions)", "locale"),
        build_stat_panel(
            "Spent today", "Since 00:00 UTC.", 'max(monitor_budget_spent{unit="usd"})', USD_UNIT
        ),
        build_stat_panel(
            "Budget used", "Of the tighter budget.", "max(monitor:budget_used)", PERCENT_UNIT
        ),
        build_table_panel(
            "Firing alerts",
            "docs/runbook.md has an entry for each.",
            firing_alerts,
            width=24,
            height=5,
        ),
    ]


def _build_condition_panels() -> list[Panel]:
    def build_panel(title: str, description: str, promql: str) -> Panel:
        return build_time_series_panel(title, description, {"{{kind}}": promql}, "none").min(0)

    panels = [
        build_panel(
            title,
            "The number of projects in each condition. docs/reference/alerts.md defines them.",
            f'sum by (kind) (monitor:condition{{kind=~"{"|".join(kinds)}"}})',
        )
        for title, kinds in CONDITION_KINDS_BY_PANEL.items()
    ]
    detector_queries = {
        "slow decline": "sum(max by (project) (monitor_decline_size > bool 0))",
        "carry-over missing": "sum(max by (project) (monitor_carry_over_missing))",
        "learning": "sum(min by (project) (monitor_detector_learning))",
    }
    return [
        *panels,
        build_time_series_panel(
            "Drop detector", "The number of projects in each state.", detector_queries, "none"
        ).min(0),
    ]


def _build_ingestion_panels() -> list[Panel]:
    return [
        build_time_series_panel(
            "Source lag",
            "How far reading is behind the clock.",
            {PROJECT_LEGEND: "monitor:source_lag_seconds"},
            "s",
            width=6,
        ),
        build_time_series_panel(
            "Turns read a minute",
            "New or changed ones.",
            {PROJECT_LEGEND: _build_per_minute_query("turns_read", "project")},
            "short",
            width=6,
        ),
        build_time_series_panel(
            "Open sessions",
            "Not idle yet.",
            {PROJECT_LEGEND: "max by (project) (monitor_open_sessions)"},
            "short",
            width=6,
        ),
        build_time_series_panel(
            "Runs with no thread id",
            "They stay out of every rate.",
            {PROJECT_LEGEND: "max by (project) (monitor_unthreaded_runs)"},
            "short",
            width=6,
        ),
    ]


def _build_judge_panels() -> list[Panel]:
    buckets = "sum by (le) (rate(monitor_judge_duration_seconds_bucket[$__rate_interval]))"
    return [
        build_time_series_panel(
            "Queued sessions",
            "Waiting for a first verdict.",
            {PROJECT_LEGEND: "monitor:queued_sessions"},
            "short",
        ),
        build_stacked_panel(
            "Calls a minute",
            "Ok, or the kind of failure.",
            {"{{outcome}}": _build_per_minute_query("judge_calls", "outcome")},
            "short",
        ),
        build_time_series_panel(
            "Time a call",
            "Failed calls too.",
            {
                f"p{percentile}": f"histogram_quantile({percentile / 100}, {buckets})"
                for percentile in (50, 95)
            },
            "s",
        ),
        build_stacked_panel(
            "Sessions of the last 24h",
            "Unsampled and excluded ones are left out on purpose.",
            {"{{state}}": 'sum by (state) (monitor:sessions{window="24h"})'},
            "short",
        ),
        build_time_series_panel(
            "Coverage of the sample",
            "Verdicts, over those that sampling asked for, in the last 24h.",
            {PROJECT_LEGEND: 'monitor:sample_coverage{window="24h"}'},
            PERCENT_UNIT,
        ),
        build_time_series_panel(
            "Sampling probability",
            "It falls under the sample rate when the budget would not last the day.",
            {PROJECT_LEGEND: "max by (project) (monitor_sample_probability)"},
            PERCENT_UNIT,
        ),
    ]


def _build_cost_panels() -> list[Panel]:
    def build_hourly_query(counter: str) -> str:
        return f"sum(increase(monitor_judge_{counter}[1h]))"

    verdict_count = build_hourly_query('calls_total{outcome="ok"}')
    return [
        build_time_series_panel(
            "Daily budget used",
            "Pacing keeps it under 100% until 00:00 UTC.",
            {"{{unit}}": "monitor:budget_used"},
            PERCENT_UNIT,
        ),
        build_stacked_panel(
            "Tokens a minute",
            "As the provider counted them.",
            {"{{direction}}": _build_per_minute_query("judge_tokens", "direction")},
            "short",
        ),
        build_time_series_panel(
            "Cost of 1,000 verdicts",
            "Over the last hour, at list prices. Zero for a model with no known price.",
            {"cost": f"1000 * {build_hourly_query('cost_usd_total')} / ({verdict_count} > 0)"},
            USD_UNIT,
        ),
    ]


def _build_process_panels() -> list[Panel]:
    # Other programs also export process_* metrics.
    replica_filter = "and on (job, instance) monitor_database_up"
    return [
        build_time_series_panel(
            "Failed jobs a minute",
            "The log gives the cause.",
            {"{{task}}": _build_per_minute_query("job_errors", "task")},
            "short",
            width=6,
        ),
        build_time_series_panel(
            "Unsent feedback",
            "Verdicts not yet written to LangSmith.",
            {PROJECT_LEGEND: "max by (project) (monitor_unsent_feedback)"},
            "short",
            width=6,
        ),
        build_time_series_panel(
            "CPU",
            "Of one core.",
            {"{{instance}}": f"rate(process_cpu_seconds_total[$__rate_interval]) {replica_filter}"},
            PERCENT_UNIT,
            width=6,
        ),
        build_time_series_panel(
            "Memory",
            "Resident.",
            {"{{instance}}": f"process_resident_memory_bytes {replica_filter}"},
            "bytes",
            width=6,
        ),
    ]
