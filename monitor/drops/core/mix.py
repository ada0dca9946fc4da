"""The part of a drop that is due to a change of traffic mix, by Kitagawa's decomposition."""

from collections.abc import Mapping
from math import hypot, sqrt

from msgspec import Struct, field

from monitor.drops.core.groups import GroupMean
from monitor.stats.estimates import Estimate

#: A mix effect is reported if it is this significant, and explains this proportion of the drop.
MIN_MIX_Z_SCORE = 3.0
MIN_MIX_CONTRIBUTION = 0.2

#: A segment's mean (before, during) a drop.
type SegmentMeans = tuple[GroupMean, GroupMean]


class MixShift(Struct, frozen=True):
    """A shift of traffic towards values of `key` that already scored lower before the drop."""

    key: str
    #: The value whose growth lowers the metric most.
    value: str
    #: That value's proportion of the sessions.
    proportion_before: float = field(name="traffic_before")
    proportion_during: float = field(name="traffic_during")
    #: That value's metric.
    before: Estimate
    during: Estimate
    #: The proportion of the drop that the shift between all values of `key` explains.
    contribution: float = field(name="share")


def find_mix_shift(
    key: str, means_by_value: Mapping[str, SegmentMeans], drop_size: float
) -> MixShift | None:
    """Return the shift between the values of `key`, if it explains enough of `drop_size`.

    Its effect is the fall that would occur if every value kept its earlier level. New values have
    no such level, and are omitted.
    """
    known = {value: means for value, means in means_by_value.items() if means[0].has_history}
    weight_before = sum(before.weight for before, _ in known.values())
    weight_during = sum(during.weight for _, during in known.values())
    if not weight_during:
        return None
    mean_before = sum(before.weight * before.mean for before, _ in known.values()) / weight_before
    sample_size = sum(during.reported_estimate.sample_size for _, during in known.values())

    effects, growth_effects, variance = [], {}, 0.0
    for value, (before, during) in known.items():
        growth = during.weight / weight_during - before.weight / weight_before
        deficit = mean_before - before.mean
        effects.append(growth * deficit)
        if growth > 0 and deficit > 0:
            growth_effects[value] = growth * deficit
        variance += before.weight / weight_before * deficit**2 / (sample_size or 1)
        variance += (growth * before.upper_standard_error) ** 2

    total_before = sum(before.weight for before, _ in means_by_value.values())
    total_during = sum(during.weight for _, during in means_by_value.values())
    contribution = sum(effects) * weight_during / total_during / drop_size
    is_significant = sum(effects) >= MIN_MIX_Z_SCORE * sqrt(variance)
    if not (growth_effects and is_significant and contribution >= MIN_MIX_CONTRIBUTION):
        return None
    value = max(growth_effects, key=growth_effects.__getitem__)
    before, during = known[value]
    return MixShift(
        key=key,
        value=value,
        proportion_before=before.weight / total_before,
        proportion_during=during.weight / total_during,
        before=before.reported_estimate,
        during=during.reported_estimate,
        contribution=min(contribution, 1.0),
    )


def compute_fall_z_score(before: GroupMean, during: GroupMean) -> float:
    """Return the z-score of the fall in one group's own mean."""
    standard_error = hypot(before.lower_standard_error, during.upper_standard_error)
    return (before.mean - during.mean) / (standard_error or 1.0)
