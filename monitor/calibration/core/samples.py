"""Selection of the labels that correct a period, and their alignment with the sampling frame."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from monitor.calibration.core.correction import (
    MIN_LABEL_COUNT,
    UNSCORED_CORRECTION,
    CorrectedEstimate,
    combine_corrections,
    correct_estimate,
    estimate_judge_mean,
)
from monitor.calibration.core.joint_distribution import CalibrationSample, Score
from monitor.calibration.core.sampling import InclusionModel
from monitor.domain.signals import SignalValue
from monitor.domain.tally import (
    AUTOMATED_MEASURE,
    JUDGED_MEASURE,
    NO_REQUEST,
    Tally,
    TallyKey,
    build_tally_keys,
)
from monitor.stats.estimates import ZERO_WEIGHT_SUMS, Estimate, WeightSums, add_weight_sums
from monitor.stats.metrics import Metric

#: Uncorrected judge versions may cover this proportion of a period. They widen the interval.
MAX_UNCORRECTED_PROPORTION = 0.1

#: (signal name, value) pairs, sorted by name.
type SignalAnswers = tuple[tuple[str, SignalValue], ...]
#: The weights of the judge's answers, by (measure, judge version), then value.
type AnswerDistribution = Mapping[tuple[str, str], Mapping[SignalValue, WeightSums]]


class AnswerPair(NamedTuple):
    """A sampled label and the current verdict on the same revision. Used as a dict key."""

    version: str
    handoff: str
    judge_answers: SignalAnswers
    #: Empty if the draw was skipped.
    human_answers: SignalAnswers


class SampledLabel(Struct, frozen=True):
    """A label from the review queue, with its session's end time."""

    ended_at: float
    #: The session's sampling weight at the time of the draw.
    weight: float
    pair: AnswerPair


class _LabelGroup(Struct, frozen=True):
    """Labels with the same `AnswerPair`, with the answers converted to values by measure."""

    judge_values: Mapping[str, SignalValue]
    human_values: Mapping[str, SignalValue]
    is_skipped: bool
    weight_sums: WeightSums


def build_answer_distribution(
    weighted_tallies: Iterable[tuple[Tally, float]],
) -> AnswerDistribution:
    """Sum the judge's answers over pairs of (tally, weight)."""
    weight_sums: defaultdict[TallyKey, float] = defaultdict(float)
    squared_weight_sums: defaultdict[TallyKey, float] = defaultdict(float)
    for tally, weight in weighted_tallies:
        if not weight:
            continue
        for key, count in tally.items():
            weight_sums[key] += count * weight
            squared_weight_sums[key] += count * weight * weight
    distribution: defaultdict[tuple[str, str], dict[SignalValue, WeightSums]] = defaultdict(dict)
    for key, weight_sum in weight_sums.items():
        measure, value, probability, version = key
        sums = (1, weight_sum / probability, squared_weight_sums[key] / probability**2)
        _add_weight_sums(distribution[measure, version], value, sums)
    return dict(distribution)


class CalibrationWindow:
    """The sampled labels of one time range, and the judge's answers on their sampling frame."""

    def __init__(
        self,
        labels: Sequence[SampledLabel],
        inclusion_model: InclusionModel,
        frame_distribution: AnswerDistribution,
    ) -> None:
        self.label_count = len(labels)
        self._frame_distribution = frame_distribution
        sums_by_pair: dict[AnswerPair, WeightSums] = {}
        for label in labels:
            weight = inclusion_model.compute_label_weight(label.ended_at, label.weight)
            _add_weight_sums(sums_by_pair, label.pair, (1, weight, weight * weight))
        self._groups_by_version: defaultdict[str, list[_LabelGroup]] = defaultdict(list)
        for pair, weight_sums in sums_by_pair.items():
            is_handoff_judged = pair.handoff in ("unknown", "no") and "handed_off" in dict(
                pair.judge_answers
            )
            group = _LabelGroup(
                judge_values=_derive_measures(pair.judge_answers, pair.handoff, is_handoff_judged),
                human_values=_derive_measures(pair.human_answers, pair.handoff, is_handoff_judged),
                is_skipped=not pair.human_answers,
                weight_sums=weight_sums,
            )
            self._groups_by_version[pair.version].append(group)

    def build_sample(self, metric: Metric, version: str) -> CalibrationSample:
        """Return the labels and the sampling frame for `metric` and one judge `version`."""
        label_weights: dict[tuple[Score, Score], WeightSums] = {}
        skipped_count = 0
        for group in self._groups_by_version[version]:
            if group.is_skipped:
                count, _, _ = group.weight_sums
                skipped_count += count
            elif metric.measure in group.human_values and metric.measure in group.judge_values:
                judge_score = metric.scores.get(group.judge_values[metric.measure])
                human_score = metric.scores.get(group.human_values[metric.measure])
                _add_weight_sums(label_weights, (judge_score, human_score), group.weight_sums)
        session_weights = _sum_weights_by_score(metric, self._frame_distribution, version)
        return CalibrationSample(label_weights, session_weights, skipped_count)


def correct_period_estimate(
    metric: Metric,
    period_distribution: AnswerDistribution,
    windows: Iterable[tuple[CalibrationWindow, float]],
) -> CorrectedEstimate:
    """Correct `metric` for a period, separately for each judge version, and combine the results.

    `windows` starts with the period itself, and then extends further into the past. Each comes
    with the proportion of its labels that lie within the period. The first with MIN_LABEL_COUNT
    labels is used, so that old labels never outweigh enough labels from the period.
    """
    judge_estimates = _estimate_by_version(metric, period_distribution)
    if not judge_estimates:
        return UNSCORED_CORRECTION
    corrections: dict[str, CorrectedEstimate] = {}
    label_counts = dict.fromkeys(judge_estimates, 0)
    for window, overlap in windows:
        for version in judge_estimates.keys() - corrections.keys():
            sample = window.build_sample(metric, version)
            label_counts[version] = sample.label_count
            if sample.label_count >= MIN_LABEL_COUNT:
                correction = correct_estimate(metric, sample, judge_estimates[version], overlap)
                corrections[version] = replace(correction, uses_earlier_labels=overlap < 1)
        if len(corrections) == len(judge_estimates):
            break

    usable_corrections = []
    uncorrected_weights = {}
    for version, judge_estimate in judge_estimates.items():
        if version in corrections and corrections[version].estimate.value is not None:
            usable_corrections.append(corrections[version])
        else:
            uncorrected_weights[version] = judge_estimate.denominator
    uncorrected_weight = sum(uncorrected_weights.values())
    total_weight = sum(estimate.denominator for estimate in judge_estimates.values())
    if uncorrected_weight <= MAX_UNCORRECTED_PROPORTION * total_weight:
        return combine_corrections(metric, usable_corrections, uncorrected_weight)

    # Report the reason of the uncorrected version with the most sessions.
    version = max(uncorrected_weights, key=uncorrected_weights.__getitem__)
    if version in corrections:
        return corrections[version]
    scope = f" on sessions judged by version {version}" if len(judge_estimates) > 1 else ""
    reason = (
        f"It needs {MIN_LABEL_COUNT} labels from the review queue{scope}, "
        f"and has {label_counts[version]}."
    )
    return CorrectedEstimate(reason=reason, label_count=label_counts[version])


def _estimate_by_version(metric: Metric, distribution: AnswerDistribution) -> dict[str, Estimate]:
    """Return the uncorrected estimate of each judge version that has scored a session."""
    estimates = {}
    for measure, version in distribution:
        if measure == metric.measure:
            session_weights = _sum_weights_by_score(metric, distribution, version)
            estimate = estimate_judge_mean(metric, session_weights)
            if estimate.value is not None:
                estimates[version] = estimate
    return estimates


@lru_cache(maxsize=4096)
def _derive_measures(
    answers: SignalAnswers, handoff: str, is_handoff_judged: bool
) -> Mapping[str, SignalValue]:
    """Return the value of each measure that `answers` determine."""
    signals = dict(answers)
    # A session without a request has no tally key for this measure, but its value is determined.
    values: dict[str, SignalValue] = {AUTOMATED_MEASURE: NO_REQUEST}
    for key in build_tally_keys("judged", handoff, 1.0, "", signals):
        values[key.measure] = key.value
    if "resolution" not in signals or (is_handoff_judged and "handed_off" not in signals):
        del values[AUTOMATED_MEASURE]
    return values


def _sum_weights_by_score(
    metric: Metric, distribution: AnswerDistribution, version: str
) -> dict[Score, WeightSums]:
    """Group the sessions that `version` judged by score. Those without one are under None."""
    sums_by_score: dict[Score, WeightSums] = {}
    for value, weight_sums in distribution.get((metric.measure, version), {}).items():
        if value in metric.scores:
            _add_weight_sums(sums_by_score, metric.scores[value], weight_sums)
    judged_sums = distribution.get((JUDGED_MEASURE, version), {}).get(True, ZERO_WEIGHT_SUMS)
    _, judged_weight, squared_weight = judged_sums
    unscored_weight = judged_weight - sum(weight for _, weight, _ in sums_by_score.values())
    # A smaller difference is rounding error.
    if unscored_weight > 1e-9 * judged_weight:
        sums_by_score[None] = (1, unscored_weight, squared_weight * unscored_weight / judged_weight)
    return sums_by_score


def _add_weight_sums[Key](totals: dict[Key, WeightSums], key: Key, addend: WeightSums) -> None:
    totals[key] = add_weight_sums(totals.get(key, ZERO_WEIGHT_SUMS), addend)
