"""Inter-rater agreement between the judge and human labels."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from monitor.domain.signals import Signal, SignalValue
from monitor.stats.estimates import Estimate, estimate_proportion

#: The number of labels for each pair of (human answer, judge answer).
type ConfusionCounts = Mapping[tuple[SignalValue, SignalValue], int]


class AgreementStatistics(Struct, frozen=True):
    """Agreement on one signal, with the human labels as the reference standard."""

    label_count: int = field(name="labels")
    #: The signal's values, in the order of the matrix's rows and columns.
    values: list[SignalValue]
    #: A row for each human answer, and a column for each judge answer.
    confusion_matrix: list[list[int]] = field(name="matrix")
    #: The proportion of labels that equal the judge's answer.
    observed_agreement: Estimate = field(name="same")
    #: Cohen's kappa, with quadratic weights for an ordinal signal. None if expected agreement is 1.
    kappa: float | None
    #: The positive class: a choice's good values, yes, or the upper half of a scale.
    positive_values: list[SignalValue] = field(name="positive")
    #: The proportion of positive labels for which the judge's answer is positive.
    sensitivity: Estimate
    #: The proportion of negative labels for which the judge's answer is not positive.
    specificity: Estimate


def compute_agreement(signal: Signal, confusion: ConfusionCounts) -> AgreementStatistics:
    """Compute agreement statistics. Pairs with a value that `signal` lacks are ignored."""
    values = list(signal.values)
    counts = {
        (human, judge): count
        for (human, judge), count in confusion.items()
        if human in values and judge in values
    }
    positive_values, negative_values = _dichotomize_values(signal)

    label_count = sum(counts.values())
    match_count = positive_count = negative_count = true_positive_count = true_negative_count = 0
    for (human, judge), count in counts.items():
        if human == judge:
            match_count += count
        if human in positive_values:
            positive_count += count
            if judge in positive_values:
                true_positive_count += count
        elif human in negative_values:
            negative_count += count
            if judge not in positive_values:
                true_negative_count += count

    return AgreementStatistics(
        label_count=label_count,
        values=values,
        confusion_matrix=[[counts.get((human, judge), 0) for judge in values] for human in values],
        observed_agreement=estimate_proportion(match_count, label_count),
        kappa=_compute_cohens_kappa(counts, is_ordinal=signal.is_ordinal),
        positive_values=positive_values,
        sensitivity=estimate_proportion(true_positive_count, positive_count),
        specificity=estimate_proportion(true_negative_count, negative_count),
    )


def _dichotomize_values(signal: Signal) -> tuple[list[SignalValue], list[SignalValue]]:
    """Return the positive and the negative values. A value without a score is in neither list.

    Positive means a high score, even if lower is better. A neutral value is negative.
    """
    positive_class = "good" if signal.higher_is_better else "bad"
    positive_values, negative_values = [], []
    for value in signal.values:
        value_class = signal.classify_value(value)
        if value_class == positive_class:
            positive_values.append(value)
        elif value_class is not None:
            negative_values.append(value)
    return positive_values, negative_values


def _compute_cohens_kappa(counts: ConfusionCounts, *, is_ordinal: bool) -> float | None:
    def compute_disagreement_weight(human: SignalValue, judge: SignalValue) -> float:
        return (float(human) - float(judge)) ** 2 if is_ordinal else human != judge

    human_marginals: Counter[SignalValue] = Counter()
    judge_marginals: Counter[SignalValue] = Counter()
    observed_disagreement = 0.0
    for (human, judge), count in counts.items():
        human_marginals[human] += count
        judge_marginals[judge] += count
        observed_disagreement += count * compute_disagreement_weight(human, judge)
    # Under independence, and multiplied by the number of labels.
    expected_disagreement = sum(
        human_count * judge_count * compute_disagreement_weight(human, judge)
        for human, human_count in human_marginals.items()
        for judge, judge_count in judge_marginals.items()
    )
    if not expected_disagreement:
        return None
    return 1 - observed_disagreement * human_marginals.total() / expected_disagreement
