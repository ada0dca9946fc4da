"""The size and the probable causes of an incident."""

import math
from collections.abc import Sequence

from monitor.domain.durations import HOUR
from monitor.domain.project import Project
from monitor.drops.core.carry_over import JudgeHistory
from monitor.drops.core.detector import Drop
from monitor.drops.descriptions import describe_mix_shift
from monitor.drops.findings import REFERENCE_PERIOD_SECONDS, DropFinding, build_drop_finding
from monitor.incidents.core.model import (
    FailureCause,
    Impact,
    Incident,
    SegmentCause,
    Symptom,
    TopicCause,
)
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import define_metrics
from monitor.stats.rates import summarize_tally
from monitor.storage import rollups
from monitor.storage.database import Connection
from monitor.storage.topics import format_placeholder, load_topic_names

_RESOLUTION = "resolution"


def estimate_impact(
    tx: Connection, project: Project, incident: Incident, findings: Sequence[DropFinding]
) -> Impact:
    """Return the current impact of `incident`, or the stored one if it cannot be measured."""
    finding = find_main_finding(tx, project, incident, findings)
    if finding is None:
        return incident.impact
    attribution = finding.attribution
    segments_by_key: dict[str, SegmentCause] = {}
    for segment in attribution.segments:
        cause = SegmentCause(
            segment.key,
            segment.value,
            segment.contribution,
            segment.before.value,
            segment.during.value,
        )
        segments_by_key.setdefault(segment.key, cause)
    failure = None
    if reason := attribution.reason:
        failure = FailureCause(reason.value, reason.before.value or 0, reason.during.value or 0)
    return Impact(
        metric=finding.drop.metric,
        extra_unresolved_count=_estimate_extra_unresolved_count(tx, project, incident, finding),
        segments=tuple(segments_by_key.values()),
        topic=_build_topic_cause(tx, project, finding),
        failure=failure,
        mix=describe_mix_shift(attribution.mix) if attribution.mix else "",
    )


def _build_topic_cause(tx: Connection, project: Project, finding: DropFinding) -> TopicCause | None:
    topic = finding.attribution.topic
    if topic is None:
        return None
    names = load_topic_names(tx, project.id, public=True)
    return TopicCause(
        topic.topic_id,
        names.get(topic.topic_id) or format_placeholder(topic.topic_id),
        topic.contribution,
        topic.before.value,
        topic.during.value,
        topic.is_mix_shift,
    )


def find_main_finding(
    tx: Connection, project: Project, incident: Incident, findings: Sequence[DropFinding]
) -> DropFinding | None:
    """Return the causes and examples of the incident's first symptom that concerns a metric.

    A floor breach and a failing agent are not among `findings`, so they are attributed here.
    """
    for symptom in incident.symptoms:
        if symptom.is_drop:
            for finding in reversed(findings):
                drop = finding.drop
                if (drop.metric, drop.kind == "decline") == (
                    symptom.metric,
                    symptom.kind == "decline",
                ) and symptom.overlaps(drop.started_at, drop.ended_at):
                    return finding
        elif symptom.kind in ("floor", "agent_failing"):
            drop = _convert_to_drop(symptom)
            if drop.metric in define_metrics(project.signals):
                return build_drop_finding(tx, project, drop, JudgeHistory())
    return None


def _convert_to_drop(symptom: Symptom) -> Drop:
    return Drop(
        metric=symptom.metric or _RESOLUTION,
        # A floor's test covers at least the preceding hour.
        started_at=symptom.started_at - (HOUR if symptom.kind == "floor" else 0),
        detected_at=symptom.started_at,
        ended_at=symptom.ended_at,
        end_reason=None,
        baseline=symptom.expected or 0,
        level=symptom.level or 0,
        deepened_at=None,
    )


def _estimate_extra_unresolved_count(
    tx: Connection, project: Project, incident: Incident, finding: DropFinding
) -> int | None:
    """Compare resolution with its baseline, or without a drop in it, with the week before."""

    def estimate_resolution(since: float, until: float) -> Estimate:
        tally = rollups.load_total_tally(tx, project, since, until)
        return summarize_tally(tally, project.signals).metrics[_RESOLUTION]

    symptom = next(
        (item for item in incident.symptoms if item.is_drop and item.metric == _RESOLUTION), None
    )
    period = symptom or finding.drop
    during = estimate_resolution(period.started_at, period.ended_at or math.inf)
    if during.value is None or during.high is None:
        return None
    if symptom:
        expected = symptom.expected
    else:
        since = period.started_at - REFERENCE_PERIOD_SECONDS
        before = estimate_resolution(since, period.started_at)
        expected = before.value if during.high < (before.low or 0) else None
    if expected is None:
        return None
    return max(round((expected - during.value) * during.denominator), 0)
