"""Sentences about incidents that the CLI, the log and notifications share. They are plain text."""

from monitor.domain.durations import format_duration
from monitor.formatting import format_count, format_percent
from monitor.incidents.core.model import EndReason, Incident

END_DESCRIPTIONS: frozendict[EndReason, str] = frozendict(
    {"recovered": "Recovered", "accepted": "Accepted", "floor_changed": "Floor changed"}
)


def describe_state(incident: Incident) -> str:
    """Return a label for the state of `incident`, which is more specific than `state`."""
    if incident.end_reason:
        return END_DESCRIPTIONS[incident.end_reason]
    open_symptoms = [symptom for symptom in incident.symptoms if symptom.ended_at is None]
    if not open_symptoms:
        return "Recovering"
    if all(symptom.undetected_since is not None for symptom in open_symptoms):
        return "Waiting for data"
    if incident.acknowledged_at is not None:
        return "Acknowledged"
    return "Open" if incident.is_live else "Open in history"


def describe_end(incident: Incident) -> str:
    """Return the message of the `ended` event of `incident`."""
    assert incident.ended_at is not None
    duration = format_duration(max(incident.ended_at - incident.started_at, 0))
    return f"{describe_state(incident)} after {duration}."


def describe_incident(incident: Incident) -> list[str]:
    """Return the facts that follow the title: other symptoms, the impact and the causes."""
    impact = incident.impact
    sentences = [
        f"{symptom.summary}{' (ended)' if symptom.ended_at and not incident.ended_at else ''}."
        for symptom in incident.symptoms[1:]
    ]
    if incident.ended_at is None:
        sentences += [
            symptom.detail
            for symptom in incident.symptoms
            if symptom.detail and symptom.ended_at is None
        ]
    if impact.extra_unresolved_count:
        count_text = format_count(impact.extra_unresolved_count, "more session")
        sentences.append(f"About {count_text} than usual went unresolved.")
    sentences += [
        f"{segment.key}={segment.value} explains {format_percent(segment.share)} of the fall."
        for segment in impact.segments
    ]
    if topic := impact.topic:
        reason = ", because it has more of the traffic" if topic.is_mix_shift else ""
        sentences.append(
            f'The topic "{topic.name}" explains {format_percent(topic.share)} of the fall{reason}.'
        )
    if impact.mix:
        sentences.append(impact.mix)
    if failure := impact.failure:
        sentences.append(
            f"The failure that grew most is {failure.reason}, from "
            f"{format_percent(failure.before)} to {format_percent(failure.during)} of sessions."
        )
    return sentences
