"""The evidence that ends a symptom or an incident. Missing data is never evidence."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.incidents.core.grouping import get_category
from monitor.incidents.core.model import Incident, Symptom, SymptomKind
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, Metric

#: An incident ends when its symptoms have been absent for this long.
HOLD_SECONDS = 30 * MINUTE
#: Each relapse multiplies that time by this factor, up to the maximum.
HOLD_FACTOR, MAX_HOLD_SECONDS = 4, DAY
#: A session that closed this long before a symptom disappeared can be the reason for that.
_EVIDENCE_SECONDS = HOUR
#: The same for the judge's queue, in which the session may have waited.
_QUEUE_EVIDENCE_SECONDS = 3 * DAY
_QUEUE_KINDS: frozenset[SymptomKind] = frozenset(
    {"verdicts_stopped", "judge_failing", "judge_behind", "budget_spent"}
)


class Observation(Struct, frozen=True, kw_only=True):
    """What the detectors report about one project at the time `now`."""

    now: float
    #: All drops, whether open or ended, and the open floor breaches and conditions.
    symptoms: list[Symptom] = []
    #: Symptoms that have not lasted long enough to open an incident. They keep one open.
    pending_symptoms: list[Symptom] = []
    metrics: Mapping[str, Metric] = {}
    floors: Mapping[str, float] = {}
    #: The metrics in which the drop detector has a baseline.
    tested_metrics: frozenset[str] = frozenset()
    #: The time up to which the drop detector has seen all verdicts.
    judged_until: float = inf
    #: The closing times of the latest session, and of the latest with a verdict.
    last_session_at: float = -inf
    last_verdict_at: float = -inf
    is_judging_enabled: bool = True
    is_clock_suspect: bool = False


def resolve_undetected(symptom: Symptom, observation: Observation) -> Symptom:
    """Return the state of an open `symptom` that `observation` does not contain."""
    now = observation.now
    if symptom.kind == "floor" and observation.floors.get(symptom.metric) != symptom.expected:
        return replace(symptom, undetected_since=None, ended_at=now, end_reason="floor_changed")
    undetected_since = min(symptom.undetected_since or now, now)
    if _is_blind(symptom, observation) or not _has_evidence(symptom, undetected_since, observation):
        return replace(symptom, undetected_since=undetected_since)
    return replace(symptom, undetected_since=None, ended_at=now, end_reason="recovered")


def end_if_recovered(incident: Incident, observation: Observation) -> Incident:
    """Return the open `incident`, ended if all its symptoms have ended and have not returned."""
    if any(symptom.ended_at is None for symptom in incident.symptoms):
        return incident
    last = max(incident.symptoms, key=lambda symptom: symptom.ended_at or 0)
    if incident.is_live and last.end_reason == "recovered":
        hold_seconds = min(HOLD_SECONDS * HOLD_FACTOR**incident.reopen_count, MAX_HOLD_SECONDS)
        for symptom in incident.symptoms:
            if symptom.end_reason != "recovered":
                continue
            until = min(observation.now, observation.judged_until if symptom.is_drop else inf)
            # The budget is renewed each midnight, which does not show that it is sufficient.
            min_seconds = DAY if symptom.kind == "budget_spent" else hold_seconds
            if until - (symptom.ended_at or 0) < min_seconds or _is_blind(symptom, observation):
                return incident
    return replace(incident, ended_at=last.ended_at, end_reason=last.end_reason)


def _is_blind(symptom: Symptom, observation: Observation) -> bool:
    """Return whether another fault removes the sessions or verdicts that would show `symptom`."""
    if observation.is_clock_suspect:
        return True
    category = get_category(symptom)
    if category == "traffic" or not symptom.is_live:
        return False
    blinding_categories = ("traffic",) if category == "judging" else ("traffic", "judging")
    return any(
        other.ended_at is None
        and other.severity == "critical"
        and get_category(other) in blinding_categories
        for other in (*observation.symptoms, *observation.pending_symptoms)
    )


def _has_evidence(symptom: Symptom, undetected_since: float, observation: Observation) -> bool:
    """Return whether recent sessions, and not their absence, made `symptom` disappear."""
    if symptom.kind in ("source_stalled", "clock_ahead"):
        return True
    if symptom.is_drop:
        if symptom.metric not in observation.tested_metrics:
            return False
        if not symptom.is_live:
            return True
    if symptom.kind in _QUEUE_KINDS:
        return observation.last_verdict_at >= max(
            symptom.started_at - _EVIDENCE_SECONDS, undetected_since - _QUEUE_EVIDENCE_SECONDS
        )
    needs_verdict = not (
        get_category(symptom) == "traffic"
        or symptom.metric in (CONTAINMENT, UNJUDGEABLE)
        or (symptom.kind == "agent_failing" and not observation.is_judging_enabled)
    )
    last_data_at = observation.last_verdict_at if needs_verdict else observation.last_session_at
    return last_data_at >= undetected_since - _EVIDENCE_SECONDS
