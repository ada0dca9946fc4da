"""The gauges of a project's largest topics. See docs/reference/metrics.md."""

from monitor.prometheus.exposition import GaugeFamilies, PrometheusLabels
from monitor.prometheus.snapshot import ProjectStatus
from monitor.stats.metrics import UNJUDGEABLE


def add_topic_gauges(
    gauges: GaugeFamilies, labels: PrometheusLabels, status: ProjectStatus
) -> None:
    for topic_id, summary in status.topics.items():
        topic_labels = labels | {
            "topic_id": str(topic_id),
            "topic": status.get_topic_name(topic_id),
        }
        for name, help_text, value in (
            (
                "topic_sessions",
                "Closed sessions of a topic, weighted if only sampled sessions have one.",
                summary.estimated_session_count,
            ),
            (
                "topic_cost_per_resolution_usd",
                "The agent's cost in a topic, divided by its resolved sessions.",
                summary.costs.agent_cost_per_resolution_usd.value,
            ),
            (
                "topic_handoff_cost_usd",
                "The cost of a topic's hand-offs.",
                summary.costs.handoff_cost_usd.value,
            ),
        ):
            gauges.add_sample(name, help_text, topic_labels, value)
        for metric_name, estimate in summary.metrics.items():
            if metric_name != UNJUDGEABLE:
                gauges.add_estimate(
                    "topic_score",
                    "A rate or score within a topic.",
                    topic_labels | {"metric": metric_name},
                    estimate,
                )
