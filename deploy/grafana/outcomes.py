"""The support lead's dashboard: the agent's rates, drops, topics, segments and costs."""

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models import dashboard as models

from deploy.grafana.panels import (
    DATA_SOURCE,
    PERCENT_UNIT,
    Panel,
    build_label_variable,
    build_link,
    build_overrides,
    build_stacked_panel,
    build_stat_panel,
    build_table_panel,
    build_time_series_panel,
    create_dashboard_builder,
    show_in_toolbar,
)

PROJECT_MATCHER = 'project="$project"'
WINDOW_MATCHERS = f'{PROJECT_MATCHER}, window="$window"'
SEGMENT_MATCHERS = f'{PROJECT_MATCHER}, key="$key"'
#: The title and description of each rate.
RATES = {
    "resolution": ("Resolution", "Resolved sessions, over those with a request."),
    "automated_resolution": (
        "Automated resolution",
        "Sessions resolved with no hand-off, over those with a request.",
    ),
    "containment": ("Containment", "Sessions not handed off, resolved or not, over all."),
}
#: Grafana expects timestamps in milliseconds.
DROP_START_QUERY = (
    f"max by (metric) (monitor_drop_start_timestamp_seconds{{{PROJECT_MATCHER}}}) * 1000"
)
USD_UNIT = "currencyUSD"
CONSOLE_URL = "${console:raw}"
PROJECT_QUERY_STRING = "?project=${project:percentencode}"


def build_dashboard() -> models.Dashboard:
    signals = _build_interval_panel(
        "$signal", "$signal", "The mean score, or the share of yes.", "none"
    )
    rows: dict[str, list[Panel]] = {
        "Over the last $window": [*_build_summary_panels(), _build_open_drops_panel()],
        "Rates, with their 95% intervals": [
            _build_interval_panel(metric, title, description, PERCENT_UNIT)
            for metric, (title, description) in RATES.items()
        ],
        "Signals": [signals.repeat("signal").repeat_direction("h").max_per_row(3).span(24)],
        "The 20 largest topics, over the last 24h": _build_topic_panels(),
        "By $key, over the last 24h": _build_segment_panels(),
        "Why": [
            _build_proportion_panel("Outcomes", 'signal="resolution"'),
            _build_proportion_panel("Failure reasons", 'signal="failure_reason", value!="none"'),
            _build_interval_panel(
                "agent_error",
                "Agent errors",
                "Sessions with a wrong action, or a claim that the tools contradict or do not "
                "support. It shows false successes.",
                PERCENT_UNIT,
            ),
        ],
        "Cost of outcomes, over the last $window": _build_cost_panels(),
    }
    console = build_link("Read the sessions", models.DashboardLinkType.LINK)
    builder = create_dashboard_builder("outcomes", "24h", rows).annotations(
        [*_build_drop_annotations()]
    )
    builder.link(
        console.url(
            f"{CONSOLE_URL}/sessions{PROJECT_QUERY_STRING}&since=${{__from}}&until=${{__to}}"
        )
    )
    for variable in _build_variables():
        builder.with_variable(variable)
    return builder.build()


def _build_variables() -> list[
    builders.QueryVariable | builders.CustomVariable | builders.TextBoxVariable
]:
    def build_option(value: str) -> models.VariableOption:
        return models.VariableOption(text=value, value=value)

    signals = build_label_variable(
        "signal", "Signals", f"monitor_signal_score{{{PROJECT_MATCHER}}}"
    )
    metrics = build_label_variable("metric", "Compare", f"monitor:score{{{PROJECT_MATCHER}}}")
    window = builders.CustomVariable("window").label("Window").values("1h,24h,7d")
    console = builders.TextBoxVariable("console").label("Console")
    return [
        build_label_variable("project", "Project", "monitor_sessions"),
        window.current(build_option("24h")),
        signals.multi(True).include_all(True).current(build_option("$__all")),
        metrics.current(build_option("resolution")),
        build_label_variable("key", "By", f"monitor_segment_sessions{{{PROJECT_MATCHER}}}"),
        console.default_value("http://localhost:8464"),
    ]


def _build_summary_panels() -> list[Panel]:
    return [
        *(
            build_stat_panel(
                title,
                description,
                f'monitor:score{{{WINDOW_MATCHERS}, metric="{metric}"}}',
                PERCENT_UNIT,
            )
            for metric, (title, description) in RATES.items()
        ),
        build_stat_panel(
            "Sessions",
            "Closed, and not excluded by a rule.",
            f'sum(monitor:sessions{{{WINDOW_MATCHERS}, state!="excluded"}})',
            "locale",
        ),
        build_stat_panel(
            "Judged",
            "The share of sessions that the judged rates rest on.",
            f"max(monitor_coverage_ratio{{{WINDOW_MATCHERS}}})",
            PERCENT_UNIT,
        ),
        build_stat_panel(
            "Still learning",
            "Metrics with too little history for a drop to be seen. Floors work meanwhile.",
            f"sum(max by (metric) (monitor_detector_learning{{{PROJECT_MATCHER}}}))",
            "none",
        ),
    ]


def _build_open_drops_panel() -> Panel:
    columns = {
        "": f"max by (metric, segment, topic, reason) (monitor_drop_info{{{PROJECT_MATCHER}}})",
        "size": f"max by (metric) (monitor_drop_size{{{PROJECT_MATCHER}}})",
        "began": DROP_START_QUERY,
    }
    console_link = {
        "title": "What changed",
        "url": f"{CONSOLE_URL}/drops/${{__value.raw}}{PROJECT_QUERY_STRING}",
    }
    return (
        build_table_panel(
            "Open drops",
            "With the segment, topic and failure that explain most.",
            columns,
            width=24,
            height=6,
        )
        .override_by_name("metric", build_overrides({"links": [console_link]}))
        .override_by_name("size", build_overrides({"decimals": 2}))
        .override_by_name("began", build_overrides({"unit": "dateTimeFromNow"}))
    )


def _build_interval_panel(metric: str, title: str, description: str, unit: str) -> timeseries.Panel:
    """Return a graph of `metric` with its confidence band, baseline and floor."""

    def build_line_style(color: str, **custom: object) -> list[models.DynamicConfigValue]:
        color_property = {"color": {"mode": "fixed", "fixedColor": color}}
        return build_overrides(
            color_property | {f"custom.{name}": value for name, value in custom.items()}
        )

    window_selector = f'{{{WINDOW_MATCHERS}, metric="{metric}"}}'
    project_selector = f'{{{PROJECT_MATCHER}, metric="{metric}"}}'
    queries = {
        "$window": f"monitor:score{window_selector}",
        "low": f"monitor:score_low{window_selector}",
        "high": f"monitor:score_high{window_selector}",
        "baseline": f"max(monitor_baseline{project_selector})",
    }
    if metric != "agent_error":  # A metric in which lower is better has no floor.
        queries["floor"] = f"max(monitor_floor{project_selector})"
    if metric not in ("containment", "agent_error"):
        queries["corrected by labels"] = f"max(monitor_corrected_score{window_selector})"
    band_edge_style = {
        "lineWidth": 0,
        "showPoints": "never",
        "hideFrom": {"legend": True, "tooltip": False, "viz": False},
    }
    dashed_style = {"fill": "dash", "dash": [8, 8]}
    return (
        build_time_series_panel(title, description, queries, unit)
        .override_by_query("A", build_line_style("blue", lineWidth=2))
        .override_by_name("low", build_line_style("blue", **band_edge_style))
        .override_by_name(
            "high", build_line_style("blue", **band_edge_style, fillBelowTo="low", fillOpacity=20)
        )
        .override_by_name("corrected by labels", build_line_style("purple"))
        .override_by_name("baseline", build_line_style("text", lineStyle=dashed_style))
        .override_by_name("floor", build_line_style("red", lineStyle=dashed_style))
    )


def _build_segment_panels() -> list[Panel]:
    def build_score_query(bound_suffix: str = "") -> str:
        selector = f'{{{SEGMENT_MATCHERS}, metric="$metric"}}'
        return f"max by (value) (monitor_segment_score{bound_suffix}{selector})"

    description = "Segments with under 5 sessions are left out. Name keys with MONITOR_SEGMENTS."
    columns = {
        "score": build_score_query(),
        "low": build_score_query("_low"),
        "high": build_score_query("_high"),
        "sessions": f"max by (value) (monitor_segment_sessions{{{SEGMENT_MATCHERS}}})",
    }
    segment = "${key:percentencode}%3D${__value.raw:percentencode}"
    console_link = {
        "title": "Read these sessions",
        "url": f"{CONSOLE_URL}/sessions{PROJECT_QUERY_STRING}&since=24h&segment={segment}",
    }
    return [
        build_time_series_panel(
            "$metric by $key", description, {"{{value}}": build_score_query()}, "none", width=12
        ),
        build_table_panel(
            "$metric now, with its 95% interval", description, columns, width=12, height=8
        )
        .override_by_regexp("score|low|high", build_overrides({"decimals": 2}))
        .override_by_name("value", build_overrides({"links": [console_link]})),
    ]


def _build_topic_panels() -> list[Panel]:
    def build_query(name: str, matchers: str = "") -> str:
        return f"max by (topic_id, topic) (monitor_topic_{name}{{{PROJECT_MATCHER}{matchers}}})"

    metric_matcher = ', metric="$metric"'
    description = "Topics with under 5 sessions are left out. The console has all of them."
    columns = {
        "sessions": build_query("sessions"),
        "score": build_query("score", metric_matcher),
        "low": build_query("score_low", metric_matcher),
        "high": build_query("score_high", metric_matcher),
        "per resolution": build_query("cost_per_resolution_usd"),
        "hand-offs": build_query("handoff_cost_usd"),
    }
    console_link = {
        "title": "Read these sessions",
        "url": f"{CONSOLE_URL}/sessions{PROJECT_QUERY_STRING}&since=24h&topic_id=${{__value.raw}}",
    }
    return [
        build_time_series_panel(
            "$metric by topic", description, {"{{topic}}": columns["score"]}, "none", width=10
        ),
        build_table_panel("$metric and cost by topic", description, columns, width=14, height=8)
        .override_by_regexp("score|low|high", build_overrides({"decimals": 2}))
        .override_by_name("sessions", build_overrides({"decimals": 0}))
        .override_by_regexp("per resolution|hand-offs", build_overrides({"unit": USD_UNIT}))
        .override_by_name("topic_id", build_overrides({"links": [console_link]})),
    ]


def _build_cost_panels() -> list[Panel]:
    def build_query(name: str) -> str:
        return f"max(monitor_{name}{{{WINDOW_MATCHERS}}})"

    return [
        build_time_series_panel(
            "Agent cost",
            "The agent's own model calls, if its traces report their cost.",
            {
                "per session": build_query("agent_cost_per_session_usd"),
                "per resolution": build_query("agent_cost_per_resolution_usd"),
            },
            USD_UNIT,
        ).min(0),
        build_time_series_panel(
            "Cost of hand-offs",
            "The window's hand-offs, multiplied by MONITOR_HANDOFF_COST_USD.",
            {"$window": build_query("handoff_cost_usd")},
            USD_UNIT,
        ).min(0),
        build_time_series_panel(
            "Reply time",
            "The mean of each session's mean turn duration.",
            {"$window": build_query("agent_reply_seconds")},
            "s",
        ).min(0),
    ]


def _build_proportion_panel(title: str, matchers: str) -> Panel:
    promql = f"max by (value) (monitor_signal_ratio{{{WINDOW_MATCHERS}, {matchers}}})"
    description = "Shares of judged sessions over the last $window, weighted for sampling."
    return build_stacked_panel(title, description, {"{{value}}": promql}, PERCENT_UNIT)


def _build_drop_annotations() -> list[builders.AnnotationQuery]:
    def build_annotation(
        name: str, color: str, promql: str, title: str
    ) -> builders.AnnotationQuery:
        query = show_in_toolbar(builders.AnnotationQuery()).name(name).icon_color(color)
        return query.datasource(DATA_SOURCE).expr(promql).title_format(title)

    return [
        build_annotation(
            "Drop began", "orange", DROP_START_QUERY, "{{metric}} began to drop"
        ).use_value_for_time(True),
        build_annotation(
            "Alerting",
            "red",
            f"monitor:drop_active{{{PROJECT_MATCHER}}} == 1",
            "{{metric}} is down",
        ),
    ]
