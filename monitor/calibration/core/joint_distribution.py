"""The joint distribution of judge and human scores, post-stratified by the judge's score."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from monitor.stats.estimates import WeightSums
from monitor.stats.metrics import Metric

#: None is the score of an answer that is excluded from the metric, such as `no_request`.
type Score = float | None
#: The first-order effect on a statistic of one more label with (judge score, human score).
type InfluenceFunction = Callable[[Score, Score], float]

#: If all scores are equal, their variance is only rounding error, and no slope is identifiable.
_MIN_VARIANCE = 1e-12


class CalibrationSample(Struct, frozen=True):
    """The sampled labels for one metric and judge version, and their sampling frame."""

    #: By (judge score, human score).
    label_weights: Mapping[tuple[Score, Score], WeightSums]
    #: The sessions of the frame by judge score, each weighted by its inclusion probability.
    session_weights: Mapping[Score, WeightSums]
    skipped_count: int = 0

    @property
    def label_count(self) -> int:
        return sum(count for count, _, _ in self.label_weights.values())


class RegressionFit(Struct, frozen=True):
    """The mean human score, and the least-squares regressions of each score on the other."""

    #: The mean over all sessions that have a human score, and the proportion of those sessions.
    human_mean: float
    scored_proportion: float
    #: For a binary score this is Youden's J: sensitivity + specificity - 1.
    judge_on_human_slope: float
    human_on_judge_slope: float
    #: Moments over the sessions that have both scores.
    paired_judge_mean: float
    paired_human_mean: float
    paired_human_variance: float

    def compute_mean_influence(self, human_score: Score) -> float:
        """Return the influence of one label on `human_mean`."""
        if human_score is None:
            return 0.0
        return (human_score - self.human_mean) / self.scored_proportion

    def compute_slope_influence(self, judge_score: Score, human_score: Score) -> float:
        """Return the influence of one label on `judge_on_human_slope`."""
        if judge_score is None or human_score is None:
            return 0.0
        deviation = human_score - self.paired_human_mean
        residual = judge_score - self.paired_judge_mean - self.judge_on_human_slope * deviation
        return deviation * residual / self.paired_human_variance


class JointDistribution(Struct, frozen=True):
    """The estimated proportion of sessions with each pair of scores."""

    #: By judge score, which defines the stratum, then by human score. They sum to 1.
    proportions: dict[Score, dict[Score, float]]
    #: The effective number of labels in each stratum.
    effective_sample_sizes: dict[Score, float]

    def fit_regression(self) -> RegressionFit | None:
        """Fit both regressions. Return None if no session has both scores."""
        human_scores: list[tuple[float, float]] = []
        pairs: list[tuple[float, float, float]] = []
        for judge_score, stratum in self.proportions.items():
            for human_score, proportion in stratum.items():
                if human_score is None or not proportion:
                    continue
                human_scores.append((human_score, proportion))
                if judge_score is not None:
                    pairs.append((judge_score, human_score, proportion))
        if not pairs:
            return None

        judge_mean = _compute_weighted_mean((judge, weight) for judge, _, weight in pairs)
        human_mean = _compute_weighted_mean((human, weight) for _, human, weight in pairs)
        covariance = sum(
            weight * (judge - judge_mean) * (human - human_mean) for judge, human, weight in pairs
        )
        judge_variance = sum(weight * (judge - judge_mean) ** 2 for judge, _, weight in pairs)
        human_variance = sum(weight * (human - human_mean) ** 2 for _, human, weight in pairs)
        judge_variance = max(judge_variance, _MIN_VARIANCE)
        human_variance = max(human_variance, _MIN_VARIANCE)
        return RegressionFit(
            human_mean=_compute_weighted_mean(human_scores),
            scored_proportion=sum(proportion for _, proportion in human_scores),
            judge_on_human_slope=covariance / human_variance,
            human_on_judge_slope=covariance / judge_variance,
            paired_judge_mean=judge_mean,
            paired_human_mean=human_mean,
            paired_human_variance=human_variance,
        )

    def estimate_variance(self, influence_function: InfluenceFunction) -> float:
        """Estimate the sampling variance of a statistic by the delta method.

        The stratum proportions are known, so only the within-stratum variance contributes.
        """
        variance = 0.0
        for judge_score, stratum in self.proportions.items():
            influences = [
                (influence_function(judge_score, human_score), proportion)
                for human_score, proportion in stratum.items()
            ]
            mean = _compute_weighted_mean(influences)
            sum_of_squares = sum(
                proportion * (influence - mean) ** 2 for influence, proportion in influences
            )
            sample_size = self.effective_sample_sizes[judge_score]
            variance += sum(stratum.values()) * sum_of_squares / sample_size
        return variance


def estimate_joint_distribution(
    metric: Metric, sample: CalibrationSample, pseudocount: float = 0.0
) -> JointDistribution:
    """Post-stratify the labels of `sample` by the judge's score.

    Each stratum gets `pseudocount` labels one point below its mean human score, and as many above.
    """
    labels_by_stratum: defaultdict[Score, dict[Score, WeightSums]] = defaultdict(dict)
    for (judge_score, human_score), weight_sums in sample.label_weights.items():
        labels_by_stratum[judge_score][human_score] = weight_sums

    total_weight = sum(weight for _, weight, _ in sample.session_weights.values())
    proportions: dict[Score, dict[Score, float]] = {}
    sample_sizes: dict[Score, float] = {}
    for judge_score, (_, stratum_weight, _) in sample.session_weights.items():
        counts = _compute_effective_counts(labels_by_stratum[judge_score])
        scored_counts = [(score, count) for score, count in counts.items() if score is not None]
        mean = _compute_weighted_mean(scored_counts) if scored_counts else judge_score
        lower_score, upper_score = metric.min_score, metric.max_score
        if mean is not None:
            lower_score, upper_score = max(mean - 1, lower_score), min(mean + 1, upper_score)
        counts[lower_score] += pseudocount
        counts[upper_score] += pseudocount
        if not any(counts.values()):
            # In a stratum without labels, assume that the judge is correct.
            counts[judge_score] = 1.0
        sample_size = sample_sizes[judge_score] = sum(counts.values())
        proportions[judge_score] = {
            human_score: count / sample_size * stratum_weight / total_weight
            for human_score, count in counts.items()
        }
    return JointDistribution(proportions, sample_sizes)


def _compute_effective_counts(labels: Mapping[Score, WeightSums]) -> defaultdict[Score, float]:
    """Rescale the weights of one stratum's labels to sum to their effective sample size."""
    weight_sum = sum(weight for _, weight, _ in labels.values())
    squared_weight_sum = sum(squared_weight for _, _, squared_weight in labels.values())
    scale = weight_sum / squared_weight_sum if weight_sum else 0.0
    return defaultdict(float, {score: weight * scale for score, (_, weight, _) in labels.items()})


def _compute_weighted_mean(weighted_values: Iterable[tuple[float, float]]) -> float:
    pairs = list(weighted_values)
    return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
