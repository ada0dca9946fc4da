"""Paired comparison of two eval runs, with an exact test for regressions."""

from typing import Literal, get_args

from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.evals.core.results import CaseResult, EvalRun, Experiment
from monitor.stats.paired import NullDistribution, TrialCounts, compute_tail_probabilities

# The significance levels of the suite-wide test and of the per-case tests. Their sum bounds the
# false positive rate for an unchanged agent at 5%.
SUITE_ALPHA = 0.04
CASE_ALPHA = 0.01
#: A case is `degraded` if its mean score fell by at least this, while its pass rate did not fall.
DEGRADED_SCORE_DROP = 0.3

#: Listed in display order, most important first.
type CaseChange = Literal[
    "regressed", "worse", "degraded", "ungraded", "better", "edited", "added", "removed", "same"
]
_DISPLAY_ORDER = get_args(CaseChange.__value__)


class CaseComparison(Struct, frozen=True):
    """One case in both runs. `before` or `after` is None if that run has no trial of it."""

    id: str
    change: CaseChange
    before: CaseResult | None
    after: CaseResult | None


class EvalComparison(Struct, frozen=True):
    """The result of comparing the run `after` with the baseline `before`."""

    before: Experiment
    after: Experiment
    case_comparisons: list[CaseComparison]
    #: The number of cases in the statistical test.
    paired_case_count: int
    #: The mean pass rates of those cases, before and after.
    pass_rates: tuple[float, float]
    #: The probability that an unchanged agent loses at least as many passes.
    regression_p_value: float
    #: The probability that an unchanged agent gains at least as many passes.
    improvement_p_value: float

    def count_changes(self, *changes: CaseChange) -> int:
        """Return the number of cases whose change is one of `changes`."""
        return sum(case.change in changes for case in self.case_comparisons)

    @property
    def has_regressed(self) -> bool:
        return self.regression_p_value <= SUITE_ALPHA or self.count_changes("regressed") > 0

    @property
    def has_improved(self) -> bool:
        return self.improvement_p_value <= SUITE_ALPHA and not self.has_regressed

    @property
    def is_reversed(self) -> bool:
        """Whether the baseline is the newer run."""
        return self.before.sort_key > self.after.sort_key

    @property
    def is_complete(self) -> bool:
        """Whether enough trials were graded to rule out a regression.

        False if a case got worse and also has errors: with those trials graded, the difference
        might have been significant.
        """
        if self.after.ended_at is None or self.count_changes("ungraded"):
            return False
        return not any(
            _has_errors(case.before) or _has_errors(case.after)
            for case in self.case_comparisons
            if case.change == "worse"
        )


def compare_eval_runs(before: EvalRun, after: EvalRun) -> EvalComparison:
    """Compare two runs case by case. Raise MonitorError if no case is comparable."""
    before_cases = {case.id: case for case in before.cases}
    after_cases = {case.id: case for case in after.cases}
    case_ids = list(after_cases | before_cases)

    changes: dict[str, CaseChange] = {}
    distributions: dict[str, NullDistribution] = {}
    for case_id in case_ids:
        exclusion_reason = _get_exclusion_reason(
            before_cases.get(case_id), after_cases.get(case_id), before, after
        )
        if exclusion_reason:
            changes[case_id] = exclusion_reason
        else:
            distributions[case_id] = NullDistribution(
                _count_trials(before_cases[case_id]), _count_trials(after_cases[case_id])
            )
    if not distributions:
        raise MonitorError(
            f"{before.experiment.title} and {after.experiment.title} have no comparable case: "
            f"{_describe_mismatch(before.experiment, after.experiment)}"
        )

    # Bonferroni correction, over only the cases that can reach CASE_ALPHA with some outcome.
    testable_count = sum(map(_can_be_significant, distributions.values()))
    for case_id, distribution in distributions.items():
        change = _classify_change(distribution, testable_count)
        if change in ("same", "better") and _is_degraded(
            before_cases[case_id], after_cases[case_id]
        ):
            change = "degraded"
        changes[case_id] = change
    case_comparisons = [
        CaseComparison(
            case_id, changes[case_id], before_cases.get(case_id), after_cases.get(case_id)
        )
        for case_id in case_ids
    ]
    case_comparisons.sort(key=lambda case: _DISPLAY_ORDER.index(case.change))

    paired_cases = list(distributions.values())
    before_rates, after_rates = zip(*(case.pass_rates for case in paired_cases), strict=True)
    regression_p_value, improvement_p_value = compute_tail_probabilities(paired_cases)
    return EvalComparison(
        before=before.experiment,
        after=after.experiment,
        case_comparisons=case_comparisons,
        paired_case_count=len(paired_cases),
        pass_rates=(sum(before_rates) / len(paired_cases), sum(after_rates) / len(paired_cases)),
        regression_p_value=regression_p_value,
        improvement_p_value=improvement_p_value,
    )


def _describe_mismatch(before: Experiment, after: Experiment) -> str:
    """Return the likely reason that two runs have no comparable case, and the fix."""
    if before.judge_model != after.judge_model:
        first, second = (
            f"the judge {experiment.judge_model}" if experiment.judge_model else "checks only"
            for experiment in (before, after)
        )
        cause = f"the first used {first}, and the second {second}"
    else:
        cause = "their cases or judges differ, or the judge failed"
    return (
        f"{cause}. Choose another baseline, or run both versions with the same suite and options."
    )


def _is_degraded(before_case: CaseResult, after_case: CaseResult) -> bool:
    score_drop = (before_case.score or 0) - (after_case.score or 0)
    return round(score_drop, 9) >= DEGRADED_SCORE_DROP  # 0.7 - 0.4 is less than 0.3 in floats.


def _has_errors(case: CaseResult | None) -> bool:
    return case is not None and case.graded_count < len(case.trials)


def _count_trials(case: CaseResult) -> TrialCounts:
    return TrialCounts(case.pass_count, case.graded_count)


def _can_be_significant(distribution: NullDistribution) -> bool:
    min_pass_count = min(distribution.probabilities)
    return distribution.probabilities[min_pass_count] <= CASE_ALPHA


def _classify_change(distribution: NullDistribution, testable_count: int) -> CaseChange:
    if testable_count:
        regression_p_value, _ = compute_tail_probabilities([distribution])
        if regression_p_value <= CASE_ALPHA / testable_count:
            return "regressed"
    before_rate, after_rate = distribution.pass_rates
    if after_rate == before_rate:
        return "same"
    return "worse" if after_rate < before_rate else "better"


def _get_exclusion_reason(
    before_case: CaseResult | None, after_case: CaseResult | None, before: EvalRun, after: EvalRun
) -> CaseChange | None:
    """Return the reason to exclude a case from the statistical test, or None to include it."""
    if after_case is None:
        return "ungraded" if after.missing_trial_count else "removed"
    if not after_case.graded_count or (before_case and not before_case.graded_count):
        return "ungraded"
    if before_case is None:
        # If the baseline skipped cases, this one may be an existing case that has regressed.
        return "ungraded" if before.missing_trial_count or before.experiment.partial else "added"
    trials = (*before_case.trials, *after_case.trials)
    versions = {(trial.case_version, trial.judge_version) for trial in trials}
    return "edited" if len(versions) > 1 else None
