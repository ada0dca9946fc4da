"""Attribution of a drop to a discovered topic."""

from collections import Counter
from collections.abc import Mapping

from monitor.domain.signals import Signal
from monitor.domain.tally import (
    OVERALL_SEGMENT,
    TOPIC_KEY,
    UNSET_SEGMENT_VALUE,
    Segment,
    Tally,
    count_closed_sessions,
)
from monitor.drops.core.carry_over import MetricScales
from monitor.drops.core.causes import TopicAttribution, attribute_drop

#: Only this many topics are tested, the largest during the drop.
MAX_CANDIDATE_COUNT = 30


def attribute_drop_to_topic(
    metric_name: str,
    signals: Mapping[str, Signal],
    before: Mapping[str, Tally],
    during: Mapping[str, Tally],
    scales: MetricScales | None = None,
) -> TopicAttribution | None:
    """Return the topic that explains most of a drop, given the tallies of all values of TOPIC_KEY.

    Topics are tested apart from the segments, because their tallies can have other weights.
    """
    if not (before.keys() - {UNSET_SEGMENT_VALUE}):
        return None  # Every topic would appear to be new.
    candidates = sorted(
        during.keys() - {UNSET_SEGMENT_VALUE},
        key=lambda value: (-count_closed_sessions(during[value]), value),
    )[:MAX_CANDIDATE_COUNT]

    def select_tallies(tallies: Mapping[str, Tally]) -> dict[Segment, Tally]:
        total: Tally = Counter()
        for tally in tallies.values():
            total.update(tally)
        selected = {(TOPIC_KEY, value): tallies[value] for value in candidates if value in tallies}
        return {OVERALL_SEGMENT: total, **selected}

    attribution = attribute_drop(
        metric_name, signals, select_tallies(before), select_tallies(during), scales
    )
    cause = attribution.segments[0] if attribution.segments else attribution.mix
    if cause is None:
        return None
    return TopicAttribution(
        topic_id=int(cause.value),
        before=cause.before,
        during=cause.during,
        contribution=cause.contribution,
        is_mix_shift=not attribution.segments,
    )
