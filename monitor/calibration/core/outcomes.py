"""The predictive validity of the judge's scores for an observed outcome."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from monitor.domain.signals import Signal, SignalValue
from monitor.stats.estimates import Estimate, ScoreGroup, estimate_mean
from monitor.stats.metrics import Metric, define_metrics


class OutcomeObservation(Struct, frozen=True):
    """Sessions with the same verdict, outcome and sampling probability."""

    signals: Mapping[str, SignalValue]
    #: A rating, or 1 if the user returned and 0 if not.
    outcome: float
    probability: float
    session_count: int = 1


class PredictiveValidity(Struct, frozen=True):
    """How well one signal predicts one outcome."""

    session_count: int = field(name="sessions")
    #: The concordance index, or area under the ROC curve: of two sessions with different outcomes,
    #: the probability that the better outcome has the better score. A tie counts half, so 0.5 is
    #: random. None if all outcomes are equal.
    concordance: float | None
    #: The mean outcome for each answer that the judge gave, in the order of the signal's values.
    mean_outcome_by_answer: list[tuple[SignalValue, Estimate]] = field(name="by_answer")


def compute_predictive_validity(
    signals: Mapping[str, Signal],
    observations: Sequence[OutcomeObservation],
    *,
    higher_is_better: bool,
) -> dict[str, PredictiveValidity]:
    """Evaluate each signal that has scores. `higher_is_better` describes the outcome."""
    outcomes = [observation.outcome for observation in observations]
    min_outcome, max_outcome = min([0.0, *outcomes]), max([1.0, *outcomes])
    validity_by_signal = {}
    for name, metric in define_metrics(signals).items():
        if name not in signals:
            continue
        groups_by_answer = _group_outcomes_by_answer(observations, metric)
        if not groups_by_answer:
            continue
        mean_outcomes = [
            (answer, estimate_mean(groups_by_answer[answer], min_outcome, max_outcome))
            for answer in metric.scores
            if answer in groups_by_answer
        ]
        validity_by_signal[name] = PredictiveValidity(
            session_count=sum(estimate.sample_size for _, estimate in mean_outcomes),
            concordance=_compute_concordance(groups_by_answer, metric, higher_is_better),
            mean_outcome_by_answer=mean_outcomes,
        )
    return validity_by_signal


def _group_outcomes_by_answer(
    observations: Sequence[OutcomeObservation], metric: Metric
) -> dict[SignalValue, list[ScoreGroup]]:
    groups: defaultdict[SignalValue, list[ScoreGroup]] = defaultdict(list)
    for observation in observations:
        answer = observation.signals.get(metric.measure)
        if answer is not None and answer in metric.scores:
            count, probability = observation.session_count, observation.probability
            groups[answer].append(
                (observation.outcome, count, count / probability, count / probability**2)
            )
    return groups


def _compute_concordance(
    groups_by_answer: Mapping[SignalValue, list[ScoreGroup]], metric: Metric, higher_is_better: bool
) -> float | None:
    # By outcome, then score. Both are oriented so that higher is better.
    weights: defaultdict[float, defaultdict[float, float]] = defaultdict(lambda: defaultdict(float))
    for answer, groups in groups_by_answer.items():
        score = metric.normalize_score(metric.scores[answer])
        for outcome, _, weight, _ in groups:
            weights[outcome if higher_is_better else -outcome][score] += weight

    # By score, for the sessions with a worse outcome than the current one.
    cumulative_weights: defaultdict[float, float] = defaultdict(float)
    concordant_weight = comparable_weight = 0.0
    for outcome in sorted(weights):
        for score, weight in weights[outcome].items():
            for other_score, other_weight in cumulative_weights.items():
                pair_weight = weight * other_weight
                comparable_weight += pair_weight
                if score > other_score:
                    concordant_weight += pair_weight
                elif score == other_score:
                    concordant_weight += pair_weight / 2
        for score, weight in weights[outcome].items():
            cumulative_weights[score] += weight
    return concordant_weight / comparable_weight if comparable_weight else None
