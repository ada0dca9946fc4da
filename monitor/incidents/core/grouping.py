"""Which symptoms belong to the same incident, and their order within it."""

from collections.abc import Iterable
from typing import Literal

from monitor.domain.durations import DAY, HOUR
from monitor.incidents.core.model import Incident, Symptom, SymptomKind
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE

type Category = Literal["traffic", "outcomes", "judging", "decline", "budget", "handoffs"]

#: In order of importance within a severity.
CATEGORY_BY_KIND: frozendict[SymptomKind, Category] = frozendict(
    {
        "clock_ahead": "traffic",
        "source_stalled": "traffic",
        "thread_ids_lost": "traffic",
        "traffic_stopped": "traffic",
        "traffic_collapsed": "traffic",
        "all_excluded": "traffic",
        "drop": "outcomes",
        "agent_failing": "outcomes",
        "floor": "outcomes",
        "verdicts_stopped": "judging",
        "decline": "decline",
        "judge_failing": "judging",
        "budget_spent": "budget",
        "judge_behind": "judging",
        "unknown_share": "judging",
        "handoffs_missed": "handoffs",
        "thread_ids_missing": "traffic",
        "traffic_low": "traffic",
    }
)
#: Symptoms of these categories have a common cause if they start within this time of each other.
_SUDDEN_CATEGORIES: frozenset[Category] = frozenset({"traffic", "outcomes", "judging"})
COMMON_START_SECONDS = HOUR
#: A fall in another metric that starts this long after an incident opened has another cause.
MAX_JOIN_DELAY_SECONDS = 2 * DAY
#: A symptom that is detected this soon after a recovery opens the same incident again.
RELAPSE_SECONDS = 6 * HOUR

_KIND_ORDER = list(CATEGORY_BY_KIND)
_METRIC_RANKS = frozendict(
    {"resolution": 0, "automated_resolution": 1, CONTAINMENT: 2, UNJUDGEABLE: 4}
)
_DEFAULT_METRIC_RANK = 3


def get_category(symptom: Symptom) -> Category:
    if symptom.kind == "drop" and symptom.metric == UNJUDGEABLE:
        return "judging"
    return CATEGORY_BY_KIND[symptom.kind]


def sort_symptoms(symptoms: Iterable[Symptom]) -> tuple[Symptom, ...]:
    """Return `symptoms`, the most important first."""
    return tuple(
        sorted(
            symptoms,
            key=lambda symptom: (
                symptom.severity != "critical",
                _KIND_ORDER.index(symptom.kind),
                _METRIC_RANKS.get(symptom.metric, _DEFAULT_METRIC_RANK),
                symptom.metric,
            ),
        )
    )


def select_incident(symptom: Symptom, incidents: Iterable[Incident], now: float) -> Incident | None:
    """Return the incident to which the detected `symptom` belongs, or None for a new one."""
    ranked = [
        ((rank, -incident.started_at), incident)
        for incident in incidents
        if (rank := _rank_match(symptom, incident, now)) is not None
    ]
    return min(ranked, key=lambda item: item[0])[1] if ranked else None


def _rank_match(symptom: Symptom, incident: Incident, now: float) -> int | None:
    """Return how closely `symptom` matches `incident`, with 0 the closest, or None for no match."""
    stored = next((other for other in incident.symptoms if other.key == symptom.key), None)
    is_open = incident.ended_at is None
    if symptom.is_drop:
        # A drop has no id, and each replay of the history can move its estimated start.
        if stored and stored.overlaps(symptom.started_at, symptom.ended_at):
            return 0
    elif stored and is_open:
        return 0
    if symptom.ended_at is not None:
        is_concurrent = symptom.overlaps(incident.started_at, incident.ended_at)
        return 1 if is_concurrent and _has_common_cause(symptom, incident) else None
    if incident.ended_at is None:
        if _has_common_cause(symptom, incident):
            return 1
        return 3 if _has_common_start(symptom, incident) else None
    is_relapse = (
        incident.end_reason == "recovered"
        and incident.is_live
        and symptom.is_live
        and now - incident.ended_at < RELAPSE_SECONDS
        and _has_common_cause(symptom, incident)
    )
    return 2 if is_relapse else None


def _has_common_cause(symptom: Symptom, incident: Incident) -> bool:
    category = get_category(symptom)
    related = [other for other in incident.symptoms if get_category(other) == category]
    if not related or category != "outcomes":
        return bool(related)
    if any((other.metric or "resolution") == (symptom.metric or "resolution") for other in related):
        return True
    # An incident from history was stored long after it happened.
    reference_time = incident.opened_at if incident.is_live else incident.started_at
    return symptom.started_at - reference_time <= MAX_JOIN_DELAY_SECONDS


def _has_common_start(symptom: Symptom, incident: Incident) -> bool:
    # A later symptom, such as a floor breach, shows when a test failed and not when a fault began.
    first = min(incident.symptoms, key=lambda other: other.started_at)
    return (
        {get_category(symptom), get_category(first)} <= _SUDDEN_CATEGORIES
        and first.is_live == symptom.is_live
        and abs(first.started_at - symptom.started_at) <= COMMON_START_SECONDS
    )
