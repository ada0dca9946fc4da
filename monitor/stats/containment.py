"""The containment estimate, which combines hand-off rules with the judge's verdicts."""

from collections.abc import Mapping
from copy import replace
from math import hypot

from monitor.domain.signals import SignalValue
from monitor.domain.tally import HANDOFF_MEASURE, JUDGED_HANDOFF_MEASURE, MISSED_HANDOFF_MEASURE
from monitor.stats.estimates import (
    ZERO_WEIGHT_SUMS,
    Estimate,
    ScoreGroup,
    WeightSums,
    add_weight_sums,
    estimate_bounded_mean,
    estimate_mean,
)

#: The proportion of contained sessions in which a judge may wrongly detect a hand-off.
MAX_FALSE_HANDOFF_RATE = 0.05


def estimate_containment(
    sums: Mapping[str, Mapping[SignalValue, WeightSums]], unknown_sums: Mapping[str, WeightSums]
) -> Estimate:
    """Estimate containment from `sums` by measure and value, and `unknown_sums` by hand-off status.

    It is exact only if the rules decide every session and the judge detects no other hand-off.
    If the judge does, it decides every session that the rules do not count as handed off.
    """
    if any(count != weight for count, weight, _ in sums.get(HANDOFF_MEASURE, {}).values()):
        return _estimate_from_sample(sums)
    contained_count, handoff_count, undecided_count = (
        sums.get(HANDOFF_MEASURE, {}).get(status, ZERO_WEIGHT_SUMS)[0]
        for status in ("no", "yes", "unknown")
    )
    total = contained_count + handoff_count + undecided_count
    if not total:
        return Estimate()
    max_rate = (total - handoff_count) / total
    has_missed_handoffs = True in sums.get(MISSED_HANDOFF_MEASURE, {})
    if not undecided_count and not has_missed_handoffs:
        return Estimate(max_rate, max_rate, max_rate, contained_count, total, total, is_exact=True)

    measures = [JUDGED_HANDOFF_MEASURE]
    unobserved_sums = unknown_sums.get("unknown", ZERO_WEIGHT_SUMS)
    if has_missed_handoffs:
        measures.append(MISSED_HANDOFF_MEASURE)
        unobserved_sums = add_weight_sums(unobserved_sums, unknown_sums.get("no", ZERO_WEIGHT_SUMS))
        contained_count, undecided_count = 0, undecided_count + contained_count
    groups: list[ScoreGroup] = [
        (float(not is_handed_off), *weight_sums)
        for measure in measures
        for is_handed_off, weight_sums in sums.get(measure, {}).items()
    ]
    if not groups and not contained_count:
        return Estimate(high=max_rate, sample_size=handoff_count)

    def impute_undecided(score_groups: list[ScoreGroup]) -> Estimate:
        judged = estimate_mean(score_groups)
        return _impute_undecided(contained_count, handoff_count, undecided_count, judged)

    if groups:
        estimate = impute_undecided(groups)
        _, unobserved_weight, _ = unobserved_sums
        judged_weight = sum(weight for _, _, weight, _ in groups)
        unobserved_share = unobserved_weight / (unobserved_weight + judged_weight)
    else:
        # Without verdicts, the value is the rate of the sessions that the rules decide.
        rate = contained_count / (total - undecided_count)
        estimate = Estimate(rate, rate, rate, rate * total, total, total - undecided_count)
        unobserved_sums, unobserved_share = (undecided_count,) * 3, 1.0
    value, low, high = _get_value_and_limits(estimate)
    if unobserved_share:
        low = min(low, impute_undecided([*groups, (0.0, *unobserved_sums)]).low or 0.0)
        high = max(high, impute_undecided([*groups, (1.0, *unobserved_sums)]).high or 1.0)
    if has_missed_handoffs:
        # The rules may be right and the judge wrong.
        high = max(high, min(value + MAX_FALSE_HANDOFF_RATE, max_rate))
    if 2 * unobserved_share * undecided_count > total:
        return Estimate(low=low, high=high, sample_size=estimate.sample_size)
    return replace(estimate, low=low, high=high)


def _estimate_from_sample(sums: Mapping[str, Mapping[SignalValue, WeightSums]]) -> Estimate:
    """Estimate containment in a group of which only the sampled sessions are known."""

    def get_sums(measure: str, value: SignalValue) -> WeightSums:
        return sums.get(measure, {}).get(value, ZERO_WEIGHT_SUMS)

    missed = get_sums(MISSED_HANDOFF_MEASURE, True)
    judged_handoffs = get_sums(JUDGED_HANDOFF_MEASURE, True)
    judged_contained = get_sums(JUDGED_HANDOFF_MEASURE, False)
    groups = [
        (1.0, *_subtract_weight_sums(get_sums(HANDOFF_MEASURE, "no"), missed)),
        (1.0, *judged_contained),
        (0.0, *get_sums(HANDOFF_MEASURE, "yes")),
        (0.0, *add_weight_sums(missed, judged_handoffs)),
    ]
    undecided = _subtract_weight_sums(
        get_sums(HANDOFF_MEASURE, "unknown"), add_weight_sums(judged_handoffs, judged_contained)
    )
    return estimate_bounded_mean(groups, undecided)


def _subtract_weight_sums(total: WeightSums, part: WeightSums) -> WeightSums:
    """Return `total - part`. During a backlog `part` has larger weights, and can exceed `total`."""
    count, weight = total[0] - part[0], total[1] - part[1]
    if count <= 0 or weight <= 0:
        return ZERO_WEIGHT_SUMS
    return count, weight, max(total[2] - part[2], weight * weight / count)


def _impute_undecided(
    contained_count: int, handoff_count: int, undecided_count: int, judged: Estimate
) -> Estimate:
    """Estimate containment if `judged` is the contained proportion of the undecided sessions."""
    judged_value, judged_low, judged_high = _get_value_and_limits(judged)
    counts_by_score = (
        (1.0, contained_count),
        (0.0, handoff_count),
        (judged_value, undecided_count),
    )
    imputed = estimate_mean([(score, count, count, count) for score, count in counts_by_score])
    value, low, high = _get_value_and_limits(imputed)
    # Two independent errors add in quadrature: that of the proportions of the three groups, and
    # that of the judge's rate among the undecided sessions.
    undecided_share = undecided_count / imputed.denominator
    lower_margin = hypot(value - low, (judged_value - judged_low) * undecided_share)
    upper_margin = hypot(high - value, (judged_high - judged_value) * undecided_share)
    return Estimate(
        value=value,
        low=max(value - lower_margin, 0.0),
        high=min(value + upper_margin, 1.0),
        numerator=imputed.numerator,
        denominator=imputed.denominator,
        sample_size=contained_count + handoff_count + judged.sample_size,
    )


def _get_value_and_limits(estimate: Estimate) -> tuple[float, float, float]:
    assert estimate.value is not None and estimate.low is not None and estimate.high is not None
    return estimate.value, estimate.low, estimate.high
