"""Making the period before a drop comparable with the drop, when the judge changed in between."""

from collections import Counter
from collections.abc import Mapping

from monitor.domain.tally import JUDGED_MEASURE, OVERALL_SEGMENT, Segment, Tally
from monitor.drops.core.carry_over import MetricScales

#: With this many verdicts of the drop's own version before it, the other versions are not used.
MIN_REFERENCE_VERDICT_COUNT = 100


def align_reference(
    before: Mapping[Segment, Tally], during: Mapping[Segment, Tally], scales: MetricScales
) -> tuple[Mapping[Segment, Tally], float]:
    """Return the tallies to compare `during` with, and the offset to add to their means.

    A new judge can affect segments unequally, so verdicts of the same version are preferred.
    """
    counts_before, counts_during = _count_verdicts(before), _count_verdicts(during)
    if not (counts_before and counts_during):
        return before, 0.0
    version = scales.get_scale(max(sorted(counts_during), key=counts_during.__getitem__)).version
    other_judges = {judge for judge in counts_before if scales.get_scale(judge).version != version}
    same_counts = {
        judge: count for judge, count in counts_before.items() if judge not in other_judges
    }
    if other_judges and sum(same_counts.values()) >= MIN_REFERENCE_VERDICT_COUNT:
        counts_before = Counter(same_counts)
        before = {
            segment: Counter(
                {key: count for key, count in tally.items() if key.version not in other_judges}
            )
            for segment, tally in before.items()
        }
    offset = _compute_mean_offset(counts_before, scales) - _compute_mean_offset(
        counts_during, scales
    )
    return before, offset


def _count_verdicts(tallies: Mapping[Segment, Tally]) -> Counter[str]:
    """Count the verdicts by judge version."""
    counts: Counter[str] = Counter()
    for key, count in tallies[OVERALL_SEGMENT].items():
        if key.measure == JUDGED_MEASURE:
            counts[key.version] += count
    return counts


def _compute_mean_offset(counts: Counter[str], scales: MetricScales) -> float:
    offset_sum = sum(count * scales.get_scale(judge).offset for judge, count in counts.items())
    return offset_sum / counts.total()
