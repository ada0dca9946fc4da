"""Exact significance tests for two versions that are run on the same cases.

Under the null hypothesis, the passes of a case are exchangeable between the versions, so the
number under the newer version is hypergeometric. The sum over all cases has an exact distribution,
whatever their difficulty. For one case this is Fisher's exact test, and with one trial per case and
version it is McNemar's exact test.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import comb

from msgspec import Struct

#: A p-value below this is statistically significant.
SIGNIFICANCE_LEVEL = 0.05
#: The convolution drops terms with a probability up to this.
_NEGLIGIBLE_PROBABILITY = 1e-18


class TrialCounts(Struct, frozen=True):
    """The results of one case under one version."""

    pass_count: int
    trial_count: int


class NullDistribution:
    """The null distribution of one case's pass count under the newer version."""

    def __init__(self, before: TrialCounts, after: TrialCounts) -> None:
        self.observed_pass_count = after.pass_count
        #: The observed pass rates: (before, after).
        self.pass_rates = (
            before.pass_count / before.trial_count,
            after.pass_count / after.trial_count,
        )
        total_passes = before.pass_count + after.pass_count
        total_trials = before.trial_count + after.trial_count
        min_pass_count = max(0, total_passes - before.trial_count)
        max_pass_count = min(total_passes, after.trial_count)
        combination_count = comb(total_trials, after.trial_count)
        #: The probability mass function, by pass count.
        self.probabilities: dict[int, float] = {}
        for pass_count in range(min_pass_count, max_pass_count + 1):
            pass_combinations = comb(total_passes, pass_count)
            failure_combinations = comb(total_trials - total_passes, after.trial_count - pass_count)
            self.probabilities[pass_count] = (
                pass_combinations * failure_combinations / combination_count
            )


def compute_tail_probabilities(cases: Sequence[NullDistribution]) -> tuple[float, float]:
    """Return the lower-tail and upper-tail p-values of the newer version's total pass count."""
    informative_cases = [case for case in cases if len(case.probabilities) > 1]
    distribution = {0: 1.0}
    for case in informative_cases:
        convolution: dict[int, float] = defaultdict(float)
        for total, total_probability in distribution.items():
            if total_probability > _NEGLIGIBLE_PROBABILITY:
                for pass_count, probability in case.probabilities.items():
                    convolution[total + pass_count] += total_probability * probability
        distribution = convolution
    observed = sum(case.observed_pass_count for case in informative_cases)
    lower_tail = sum(mass for total, mass in distribution.items() if total <= observed)
    upper_tail = sum(mass for total, mass in distribution.items() if total >= observed)
    return min(lower_tail, 1.0), min(upper_tail, 1.0)


def compute_sign_test_p_value(improved_count: int, regressed_count: int) -> float:
    """Return the exact two-sided p-value of the sign test.

    Under the null hypothesis, each discordant pair is an improvement with probability 0.5.
    Concordant pairs carry no information. This is twice the smaller result of
    `compute_tail_probabilities` with one trial per case, in closed form.
    """
    discordant_count = improved_count + regressed_count
    minority_count = min(improved_count, regressed_count)
    # Integers stay exact where 0.5 ** discordant_count would underflow.
    binomial_coefficient = comb(discordant_count, minority_count)
    tail_count = 0
    for count in range(minority_count, -1, -1):
        tail_count += binomial_coefficient
        binomial_coefficient = binomial_coefficient * count // (discordant_count - count + 1)
    return min(1.0, 2 * tail_count / (1 << discordant_count))
