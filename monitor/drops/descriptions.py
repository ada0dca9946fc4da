"""Sentences about drops that the console and the report share."""

from monitor.domain.project import Project
from monitor.drops.core.causes import TopicAttribution
from monitor.drops.core.groups import MIN_HISTORY_SAMPLE_SIZE
from monitor.drops.core.mix import MixShift
from monitor.formatting import format_metric_value


def describe_topic_attribution(
    topic: TopicAttribution, name: str, metric_name: str, project: Project
) -> str:
    """Describe how the topic, which is called `name`, explains a drop in `metric_name`."""
    before, during = (
        "" if estimate.value is None else format_metric_value(estimate.value, metric_name, project)
        for estimate in (topic.before, topic.during)
    )
    sentence = f'The topic "{name}" explains {topic.contribution:.0%} of the drop'
    if topic.is_mix_shift:
        return f"{sentence}: it already scored worse, and has more of the traffic."
    if not during:
        return f"{sentence}."
    if before and topic.before.sample_size >= MIN_HISTORY_SAMPLE_SIZE:
        return f"{sentence}: it went from {before} to {during}."
    return f"{sentence}: it was rare or absent before, and is at {during}."


def describe_mix_shift(mix: MixShift) -> str:
    """Describe a change of traffic mix, without implying that its segment got worse."""
    return (
        f"Traffic mix changed: {mix.key}={mix.value}, which already scored worse, went from "
        f"{mix.proportion_before:.0%} to {mix.proportion_during:.0%} of sessions. "
        f"The mix explains {mix.contribution:.0%} of the drop."
    )
