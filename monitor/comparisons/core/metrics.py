"""The comparison of every metric between two sides' tallies."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec import Struct

from monitor.comparisons.core.difference import (
    BoundedDifference,
    Moments,
    Sample,
    SequentialTest,
    estimate_difference,
    estimate_required_size,
    sum_samples,
)
from monitor.comparisons.core.results import (
    ComparisonVerdict,
    Difference,
    GroupChange,
    MetricComparison,
    SampleSizeEstimate,
)
from monitor.comparisons.core.samples import Samples, StratifiedTallies, Stratum
from monitor.domain.signals import Signal
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, Metric, define_metrics
from monitor.stats.rates import TallySummary, summarize_tally

#: The probability that any metric or group of two equal sides is ever called better or worse.
FAMILY_ALPHA = 0.05
#: This metric gets half of FAMILY_ALPHA, and the others share the rest equally.
PRIMARY_METRIC = "resolution"
#: The part of each metric's error rate that its groups, such as topics, share equally.
GROUP_ALPHA_SHARE = 0.2
#: As fractions of a metric's range. A group has few sessions, so its test is for large differences.
_TOTAL_MIXTURE_STANDARD_DEVIATION = 0.1
_GROUP_MIXTURE_STANDARD_DEVIATION = 0.4
#: As a fraction of a metric's range. No sample size is planned for a smaller difference.
MIN_RELEVANT_DIFFERENCE = 0.02
#: For each dimension and metric. Groups that are worse are listed beyond this number.
MAX_MOVED_GROUP_COUNT = 5

type _SamplePair = tuple[Sample, Sample]


class StratumDimension(Struct, frozen=True):
    """What one index of each `Stratum` holds."""

    key: str
    #: If false, its groups are only reported.
    is_adjusted: bool = True
    #: The display names of values that are ids.
    names: Mapping[str, str] = frozendict()


class TallyComparison(Struct, frozen=True):
    baseline: TallySummary
    candidate: TallySummary
    metrics: dict[str, MetricComparison]
    #: The fraction of the candidate in strata or judge versions that the baseline lacks, for the
    #: first metric that can be compared.
    unmatched_share: float


def allocate_alpha(metric_names: Sequence[str]) -> dict[str, float]:
    """Divide FAMILY_ALPHA among the metrics (weighted Bonferroni correction)."""
    other_count = sum(name != PRIMARY_METRIC for name in metric_names)
    weights = {name: (other_count or 1) if name == PRIMARY_METRIC else 1 for name in metric_names}
    return {name: FAMILY_ALPHA * weight / sum(weights.values()) for name, weight in weights.items()}


def compare_tallies(
    baseline: StratifiedTallies,
    candidate: StratifiedTallies,
    signals: Mapping[str, Signal],
    dimensions: Sequence[StratumDimension] = (),
) -> TallyComparison:
    """Compare each metric that `signals` define. Verdicts are compared within a judge version."""
    sides = (baseline, candidate)
    baseline_summary, candidate_summary = (summarize_tally(side.total, signals) for side in sides)
    metrics = {name: metric for name, metric in define_metrics(signals).items() if metric.scores}
    alphas = allocate_alpha(list(metrics))
    has_missed_handoffs = baseline.has_missed_handoffs or candidate.has_missed_handoffs
    totals = [StratifiedTallies({(): side.total}) for side in sides]

    def build_samples(name: str, side: StratifiedTallies) -> Samples:
        if name == CONTAINMENT:
            return side.build_containment_samples(include_missed_handoffs=has_missed_handoffs)
        if name == UNJUDGEABLE:
            return side.build_unjudgeable_samples(metrics[name])
        return side.build_samples(metrics[name])

    comparisons = {}
    unmatched_share = None
    for name, metric in metrics.items():
        samples = [build_samples(name, side) for side in sides]
        test = _MetricTest(metric, alphas[name], samples, dimensions)
        raw = _estimate_raw_difference([build_samples(name, total) for total in totals])
        comparisons[name] = test.build_comparison(name, baseline_summary, candidate_summary, raw)
        if unmatched_share is None:
            unmatched_share = test.compute_unmatched_share()
    return TallyComparison(baseline_summary, candidate_summary, comparisons, unmatched_share or 0.0)


def _pair_samples[Key: Hashable](
    sides: Sequence[Samples], get_key: Callable[[Stratum, str], Key]
) -> dict[Key, _SamplePair]:
    """Sum the samples of the baseline and the candidate by `get_key(stratum, judge_version)`."""
    pairs: dict[Key, list[Sample]] = defaultdict(lambda: [Sample(Moments())] * 2)
    for index, samples in enumerate(sides):
        for (stratum, version), sample in samples.items():
            pairs[get_key(stratum, version)][index] += sample
    return {key: (baseline, candidate) for key, (baseline, candidate) in pairs.items()}


def _estimate_raw_difference(sides: Sequence[Samples]) -> BoundedDifference | None:
    """Return the difference over all sessions, or None if the sides share no judge version."""
    if not any(map(_is_matched, _pair_samples(sides, lambda _, version: version).values())):
        return None
    return estimate_difference(list(_pair_samples(sides, lambda *_: None).values()))


class _MetricTest:
    """The test of one metric at level `alpha`, on scores that are normalized so that 1 is best."""

    def __init__(
        self,
        metric: Metric,
        alpha: float,
        sides: Sequence[Samples],
        dimensions: Sequence[StratumDimension],
    ) -> None:
        self._metric = metric
        self._test = SequentialTest(
            (1 - GROUP_ALPHA_SHARE) * alpha, _TOTAL_MIXTURE_STANDARD_DEVIATION
        )
        self._dimension_alpha = GROUP_ALPHA_SHARE * alpha / max(len(dimensions), 1)
        self._sides = sides
        self._dimensions = dimensions
        self._strata = list(_pair_samples(sides, self._get_adjustment_key).values())
        self._adjusted = estimate_difference(self._strata)

    def build_comparison(
        self,
        name: str,
        baseline: TallySummary,
        candidate: TallySummary,
        raw: BoundedDifference | None,
    ) -> MetricComparison:
        estimates = baseline.metrics[name], candidate.metrics[name]
        # As with a rate, there are limits and no value if most sessions of a side are unknown.
        offset = None
        if raw and estimates[0].value is not None and estimates[1].value is not None:
            # Containment imputes unknown sessions that were not handed off by a rule. The offset
            # makes the values agree with the two rates, and is 0 for every other metric.
            offset = estimates[1].value - estimates[0].value
            offset -= self._scale_difference(raw.observed.value)
        has_value = offset is not None
        verdict = _decide_verdict(self._adjusted, self._test)
        sessions_needed = None
        if verdict == "undecided" and has_value:
            sessions_needed = self._estimate_sessions_needed(
                (baseline.session_count, candidate.session_count)
            )
        return MetricComparison(
            *estimates,
            difference=self._convert_difference(raw, None, offset),
            adjusted=self._convert_difference(self._adjusted, self._test, offset),
            verdict=verdict,
            sessions_needed=sessions_needed,
            moved_most=[
                change
                for index in range(len(self._dimensions) if has_value else 0)
                for change in self._list_group_changes(index)
            ],
        )

    def compute_unmatched_share(self) -> float | None:
        """Return the fraction of the candidate's known scores that the adjustment omits."""
        if self._adjusted is None:
            return None
        total_weight = sum(candidate.known.weight for _, candidate in self._strata)
        matched_weight = sum(pair[1].known.weight for pair in self._strata if _is_matched(pair))
        return 1 - matched_weight / total_weight

    def _get_adjustment_key(self, stratum: Stratum, version: str) -> Stratum:
        """Return the judge version and the adjusted values, which compared sessions must share."""
        pairs = zip(stratum, self._dimensions, strict=False)
        return version, *(value for value, dimension in pairs if dimension.is_adjusted)

    def _scale_difference(self, normalized_difference: float) -> float:
        worst_score, best_score = map(self._metric.denormalize_score, (0, 1))
        return normalized_difference * (best_score - worst_score) + 0.0  # Avoids -0.0.

    def _convert_difference(
        self,
        difference: BoundedDifference | None,
        test: SequentialTest | None,
        offset: float | None = 0.0,
    ) -> Difference:
        """Convert to the metric's unit. `offset` is added to the value, and None omits it."""
        if difference is None:
            return Difference()
        low, high = sorted(map(self._scale_difference, difference.compute_limits(test)))
        if offset is None:
            return Difference(None, low, high)
        value = self._scale_difference(difference.observed.value) + offset
        return Difference(min(max(value, low), high), low, high)

    def _estimate_sessions_needed(
        self, session_counts: tuple[int, int]
    ) -> SampleSizeEstimate | None:
        if self._adjusted is None:
            return None
        observed = self._adjusted.observed
        target = max(abs(observed.value), MIN_RELEVANT_DIFFERENCE)
        margin = target - self._adjusted.unknown_shift
        size = estimate_required_size(observed, session_counts, margin, self._test)
        if size is None:
            return None
        baseline_count, candidate_count = (
            _round_up(max(size - count, 0)) for count in session_counts
        )
        difference = abs(self._scale_difference(target))
        return SampleSizeEstimate(baseline_count, candidate_count, difference)

    def _list_group_changes(self, index: int) -> list[GroupChange]:
        """Return the values of dimension `index` that contribute most, and those that are worse."""
        strata_by_value = defaultdict(list)
        pairs = _pair_samples(
            self._sides,
            lambda stratum, version: (stratum[index], self._get_adjustment_key(stratum, version)),
        )
        for (value, _), pair in pairs.items():
            strata_by_value[value].append(pair)
        totals = [sum_samples(side.values()).known for side in self._sides]
        typical_weights = [total.squared_weight / (total.weight or 1) for total in totals]
        differences = {
            value: difference
            for value, strata in strata_by_value.items()
            if (difference := estimate_difference(strata, typical_weights))
        }
        if len(differences) < 2:
            return []
        total_weight = sum(difference.observed.weight for difference in differences.values())
        contributions = {
            value: difference.observed.value * difference.observed.weight / total_weight
            for value, difference in differences.items()
            if difference.observed.value
        }
        test = SequentialTest(
            self._dimension_alpha / len(differences), _GROUP_MIXTURE_STANDARD_DEVIATION
        )
        dimension = self._dimensions[index]
        changes = []
        ranked_values = sorted(contributions, key=lambda value: (-abs(contributions[value]), value))
        for rank, value in enumerate(ranked_values):
            verdict = _decide_verdict(differences[value], test)
            if rank >= MAX_MOVED_GROUP_COUNT and verdict != "worse":
                continue
            matched_sides = zip(*filter(_is_matched, strata_by_value[value]), strict=True)
            baseline_mean, candidate_mean = (
                self._metric.denormalize_score(sum_samples(samples).known.mean)
                for samples in matched_sides
            )
            changes.append(
                GroupChange(
                    key=dimension.key,
                    value=value,
                    name=dimension.names.get(value, value),
                    baseline=baseline_mean,
                    candidate=candidate_mean,
                    difference=self._convert_difference(differences[value], test),
                    contribution=self._scale_difference(contributions[value]),
                    verdict=verdict,
                )
            )
        return changes


def _is_matched(pair: _SamplePair) -> bool:
    return all(sample.known.weight > 0 for sample in pair)


def _decide_verdict(
    difference: BoundedDifference | None, test: SequentialTest
) -> ComparisonVerdict:
    if difference is None:
        return "undecided"
    low, high = difference.compute_limits(test)
    return "better" if low > 0 else "worse" if high < 0 else "undecided"


def _round_up(count: int) -> int:
    """Round `count` up to two significant digits."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step
