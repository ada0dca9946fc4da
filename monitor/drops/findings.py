"""The probable causes and example sessions of a detected drop."""

import math
from copy import replace
from itertools import chain, islice

from msgspec import Struct, field

from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.domain.tally import (
    HANDOFF_MEASURE,
    OTHER_SEGMENT_VALUE,
    OVERALL_SEGMENT,
    TOPIC_KEY,
    Segment,
    Tally,
)
from monitor.drops.core.carry_over import JudgeHistory, MetricScales
from monitor.drops.core.causes import FAILURE_REASON, DropAttribution, attribute_drop
from monitor.drops.core.detector import Drop
from monitor.drops.core.topics import attribute_drop_to_topic
from monitor.stats.metrics import Metric, define_metrics
from monitor.storage import rollups, sessions
from monitor.storage.database import Connection

#: The length of the period before a drop with which the drop is compared.
REFERENCE_PERIOD_SECONDS = 7 * DAY
#: The time between that period and the drop's estimated start, which can be hours late.
REFERENCE_GAP_SECONDS = DAY
MAX_EXAMPLE_COUNT = 3
#: Examples are selected from at most this many of the drop's sessions.
MAX_EXAMPLE_CANDIDATE_COUNT = 1000


class DropFinding(Struct, frozen=True):
    """A drop with its probable causes and example sessions."""

    drop: Drop
    attribution: DropAttribution = field(name="cause")
    example_session_ids: list[int] = field(name="examples")
    #: Whether polled traffic detected, deepened or confirmed it, and not only imported history.
    is_live: bool = field(name="live")

    @property
    def should_page(self) -> bool:
        """Whether it is an open, sudden drop that polled traffic shows."""
        return self.is_live and self.drop.ended_at is None and self.drop.kind == "sudden"


def build_drop_finding(
    tx: Connection, project: Project, drop: Drop, judge_history: JudgeHistory
) -> DropFinding:
    """Attribute `drop` to segments, a topic and a failure reason, and select example sessions."""
    start, end = drop.started_at, drop.ended_at or math.inf
    # The start is an estimate. Without this gap, a release that caused the drop could have
    # sessions in the reference period, and look like a segment that was already worse.
    reference_end = start - REFERENCE_GAP_SECONDS
    reference_start = reference_end - REFERENCE_PERIOD_SECONDS
    scales = MetricScales(drop.metric, project.signals, judge_history)
    attribution = attribute_drop(
        drop.metric,
        project.signals,
        before=_load_tallies_by_segment(tx, project, reference_start, reference_end),
        during=_load_tallies_by_segment(tx, project, start, end),
        scales=scales,
    )
    topic = attribute_drop_to_topic(
        drop.metric,
        project.signals,
        before=rollups.load_segment_tallies(
            tx, project, TOPIC_KEY, reference_start, reference_end, None
        ),
        during=rollups.load_segment_tallies(tx, project, TOPIC_KEY, start, end, None),
        scales=scales,
    )
    attribution = replace(attribution, topic=topic)

    metric = define_metrics(project.signals)[drop.metric]
    candidates = chain.from_iterable(sessions.iter_session_batches(tx, project.id, start, end))
    examples = [
        session
        for session in islice(candidates, MAX_EXAMPLE_CANDIDATE_COUNT)
        if _is_negative_outcome(session, project, metric)
    ]
    examples.sort(key=lambda session: _rank_example(session, attribution), reverse=True)

    last_alarm_at = max(drop.detected_at, drop.deepened_at or 0.0, drop.confirmed_since or 0.0)
    return DropFinding(
        drop=drop,
        attribution=attribution,
        example_session_ids=[session.id for session in examples[:MAX_EXAMPLE_COUNT]],
        is_live=project.live_from is not None and last_alarm_at >= project.live_from,
    )


def _load_tallies_by_segment(
    tx: Connection, project: Project, since: float, until: float
) -> dict[Segment, Tally]:
    tallies = {OVERALL_SEGMENT: rollups.load_total_tally(tx, project, since, until)}
    for key in project.segments:
        for value, tally in rollups.load_segment_tallies(tx, project, key, since, until).items():
            if value != OTHER_SEGMENT_VALUE:
                tallies[key, value] = tally
    return tallies


def _is_negative_outcome(session: Session, project: Project, metric: Metric) -> bool:
    """Return whether `session` counts against `metric`. A neutral value does."""
    if metric.measure == HANDOFF_MEASURE:
        return bool(session.tally_keys and session.is_handed_off)
    for measure, value, _, _ in session.tally_keys:
        if measure != metric.measure or value not in metric.scores:
            continue
        if measure not in project.signals:
            return metric.normalize_score(metric.scores[value]) == 0
        return project.signals[measure].classify_value(value) in ("bad", "neutral")
    return False


def _rank_example(session: Session, attribution: DropAttribution) -> tuple[bool, ...]:
    """Return a sort key: whether `session` has the top segment, the topic and the reason."""
    is_in_top_segment = has_failure_reason = False
    if attribution.segments:
        top_segment = attribution.segments[0]
        segment_value = session.get_segment_value(top_segment.key)
        is_in_top_segment = segment_value == top_segment.value
    if attribution.reason:
        failure_reason = (session.current_signals or {}).get(FAILURE_REASON)
        has_failure_reason = failure_reason == attribution.reason.value
    has_topic = attribution.topic is not None and session.topic_id == attribution.topic.topic_id
    return is_in_top_segment, has_topic, has_failure_reason
