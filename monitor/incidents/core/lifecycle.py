"""The changes that one observation makes to a project's incidents."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from monitor.domain.durations import HOUR
from monitor.incidents.core.descriptions import END_DESCRIPTIONS, describe_end
from monitor.incidents.core.grouping import select_incident, sort_symptoms
from monitor.incidents.core.model import EventKind, Incident, Symptom, SymptomKind
from monitor.incidents.core.recovery import Observation, end_if_recovered, resolve_undetected

#: A drop is much worse after a further fall of this fraction of the metric's range.
MIN_FURTHER_FALL = 0.1
#: A total failure that joins an incident this long after it opened makes it much worse.
MIN_WORSENING_DELAY_SECONDS = HOUR
_TOTAL_FAILURE_KINDS: frozenset[SymptomKind] = frozenset(
    {"agent_failing", "traffic_stopped", "verdicts_stopped", "source_stalled"}
)


class IncidentChange(Struct, frozen=True):
    """A new or changed incident, and the `(kind, message)` of each event to record for it."""

    incident: Incident
    events: list[tuple[EventKind, str]]


def reconcile_incidents(
    project_id: int,
    stored: Sequence[Incident],
    observation: Observation,
    create_id: Callable[[], str],
) -> list[IncidentChange]:
    """Return the changes to `stored`, which has every incident that a symptom could belong to."""
    now = observation.now
    previous = {incident.id: incident for incident in stored}
    incidents = dict(previous)
    detected_keys = set()
    # Of two drops with the same key in one incident, the later one decides the state.
    detected = sorted(observation.symptoms, key=lambda symptom: symptom.started_at)
    for symptom in (*detected, *observation.pending_symptoms):
        incident = select_incident(symptom, incidents.values(), now)
        if symptom in observation.pending_symptoms and not _has_open_key(incident, symptom):
            continue
        if incident is None:
            incident = Incident(create_id(), project_id, now, (symptom,))
            if symptom.ended_at is not None:
                incident = end_if_recovered(incident, observation)
        else:
            incident = _add_symptom(incident, symptom)
        incidents[incident.id] = incident
        detected_keys.add((incident.id, symptom.key))

    changes = []
    for incident in incidents.values():
        before, after = previous.get(incident.id), incident
        if incident.ended_at is None:
            symptoms = sort_symptoms(
                symptom
                if symptom.ended_at is not None or (incident.id, symptom.key) in detected_keys
                else resolve_undetected(symptom, observation)
                for symptom in incident.symptoms
            )
            after = end_if_recovered(replace(incident, symptoms=symptoms), observation)
        if after != before:
            changes.append(_build_change(before, after, observation))
    # Older first, so that one incident's end precedes the opening of the next.
    return sorted(changes, key=lambda change: change.incident.started_at)


def _has_open_key(incident: Incident | None, symptom: Symptom) -> bool:
    return (
        incident is not None
        and incident.ended_at is None
        and any(other.key == symptom.key for other in incident.symptoms)
    )


def _add_symptom(incident: Incident, symptom: Symptom) -> Incident:
    """Return `incident` with the detected `symptom`. An open symptom reopens an ended incident."""
    symptoms = {other.key: other for other in incident.symptoms}
    stored = symptoms.get(symptom.key)
    if stored:
        have_ended = stored.ended_at is not None and symptom.ended_at is not None
        if have_ended and stored.overlaps(symptom.started_at, symptom.ended_at):
            return incident
        # The level at detection is from a few sessions, so the latest one is the reference.
        earlier_level = stored.level if stored.deepened_level is None else stored.earlier_level
        symptom = replace(
            symptom,
            started_at=min(stored.started_at, symptom.started_at),
            is_live=stored.is_live or symptom.is_live,
            earlier_level=None if symptom.deepened_level is None else earlier_level,
        )
    incident = replace(
        incident, symptoms=sort_symptoms((symptoms | {symptom.key: symptom}).values())
    )
    if incident.ended_at is None:
        return incident
    if symptom.ended_at is not None:
        return replace(incident, ended_at=max(incident.ended_at, symptom.ended_at))
    return replace(incident, ended_at=None, end_reason=None)


def _build_change(
    before: Incident | None, after: Incident, observation: Observation
) -> IncidentChange:
    if before is None:
        if after.is_live:
            return IncidentChange(after, [("opened", f"{after.title}.")])
        return IncidentChange(after, [("recorded", f"Found in the history: {after.title}.")])
    unacknowledged = replace(after, acknowledged_at=None, acknowledged_by="")
    if after.ended_at is None and after.is_live:
        if not before.is_live:
            opened = replace(unacknowledged, opened_at=observation.now)
            return IncidentChange(opened, [("opened", f"Live traffic shows it: {after.title}.")])
        if before.ended_at is not None:
            reopened = replace(unacknowledged, reopen_count=after.reopen_count + 1)
            return IncidentChange(reopened, [("opened", f"It has returned: {after.title}.")])

    events: list[tuple[EventKind, str]] = []
    if updates := " ".join(_describe_symptom_changes(before, after)):
        events.append(("updated", updates))
    if after.ended_at is not None:
        if before.ended_at is None:
            events.append(("ended", describe_end(after)))
    elif after.is_live and after.severity != before.severity:
        return IncidentChange(unacknowledged, [("worsened", f"Now critical: {after.title}.")])
    elif after.is_live and (message := _describe_worsening(before, after, observation)):
        after = replace(unacknowledged, worsened_at=observation.now)
        events.append(("worsened", message))
    return IncidentChange(after, events)


def _describe_symptom_changes(before: Incident, after: Incident) -> Iterator[str]:
    previous = {symptom.key: symptom for symptom in before.symptoms}
    for symptom in after.symptoms:
        stored = previous.get(symptom.key)
        if stored is None:
            yield f"Added: {symptom.summary}."
        elif symptom.end_reason and not stored.end_reason:
            yield f"{END_DESCRIPTIONS[symptom.end_reason]}: {symptom.summary}."
        elif stored.end_reason and not symptom.end_reason:
            yield f"Detected again: {symptom.summary}."
        elif symptom.undetected_since and not stored.undetected_since:
            yield f"No longer measured: {symptom.summary}."


def _describe_worsening(before: Incident, after: Incident, observation: Observation) -> str | None:
    """Return why `after` is much worse than when it opened, unless that has been reported."""
    if after.worsened_at is not None:
        return None
    previous = {symptom.key: symptom for symptom in before.symptoms}
    is_late = observation.now - after.opened_at >= MIN_WORSENING_DELAY_SECONDS
    # During a large drop, 20 sessions in a row can fail by chance. The drop's own test decides.
    has_resolution_drop = ("drop", "resolution") in previous
    for symptom in after.symptoms:
        if symptom.ended_at is not None or (
            symptom.kind == "agent_failing" and has_resolution_drop
        ):
            continue
        stored = previous.get(symptom.key)
        if stored is None and symptom.kind in _TOTAL_FAILURE_KINDS and is_late:
            return f"Much worse: {symptom.summary}."
        if stored and stored.end_reason == "accepted" and symptom.is_drop:
            return f"Under the accepted level: {symptom.summary}."
        metric = observation.metrics.get(symptom.metric)
        if metric and symptom.earlier_level is not None and symptom.deepened_level is not None:
            earlier, latest = map(
                metric.normalize_score, (symptom.earlier_level, symptom.deepened_level)
            )
            if earlier - latest >= MIN_FURTHER_FALL:
                return f"Much worse: {symptom.summary}."
    return None
