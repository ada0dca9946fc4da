"""The gauges of the cost of outcomes. See docs/reference/metrics.md."""

from monitor.prometheus.exposition import GaugeFamilies, PrometheusLabels
from monitor.stats.costs import OutcomeCosts


def add_cost_gauges(gauges: GaugeFamilies, labels: PrometheusLabels, costs: OutcomeCosts) -> None:
    for name, help_text, value in (
        (
            "agent_cost_per_session_usd",
            "The agent's mean cost, over the sessions that report one.",
            costs.agent_cost_per_session_usd,
        ),
        ("agent_reply_seconds", "The mean of each session's mean reply time.", costs.reply_seconds),
    ):
        gauges.add_sample(name, help_text, labels, value)
    for direction, token_count in (
        ("input", costs.input_tokens_per_session),
        ("output", costs.output_tokens_per_session),
    ):
        gauges.add_sample(
            "agent_tokens_per_session",
            "The agent's mean token count, over the sessions that report one.",
            labels | {"direction": direction},
            token_count,
        )
    gauges.add_estimate(
        "agent_cost_per_resolution_usd",
        "The agent's cost, divided by resolved sessions.",
        labels,
        costs.agent_cost_per_resolution_usd,
    )
    gauges.add_estimate(
        "handoff_cost_usd", "The cost of the window's hand-offs.", labels, costs.handoff_cost_usd
    )
