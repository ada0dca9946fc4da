"""Comparison of a judge's verdicts with labels, and with the verdicts of a baseline version."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from monitor.domain.signals import SignalValue
from monitor.domain.verdict import JudgeError, Usage, Verdict
from monitor.judge_tests.cases import JudgeTestCase, Measure, build_measures
from monitor.judge_tests.results import (
    Accuracy,
    BaselineComparison,
    JudgeTestFailure,
    JudgeTestResult,
    LabelMismatch,
    MeasureComparison,
    PredictionChange,
)
from monitor.judge_tests.runner import JudgeTestRunner, VerdictOrError
from monitor.judge_tests.suites import JudgeTestSuite
from monitor.judge_tests.versions import JudgeVersion
from monitor.judges.core.local_prompt import ABSTENTION_KIND
from monitor.stats.agreement import compute_agreement
from monitor.stats.estimates import estimate_proportion
from monitor.stats.paired import SIGNIFICANCE_LEVEL, compute_sign_test_p_value

type _JudgedCase = tuple[JudgeTestCase, VerdictOrError]


class _PredictionPair(Struct, frozen=True):
    """The predictions of two judge versions for one measure of one case."""

    change: PredictionChange
    was_correct: bool
    is_correct: bool


def grade_suite(suite: JudgeTestSuite, runner: JudgeTestRunner) -> JudgeTestResult:
    """Grade `suite` with the verdicts that `runner` has collected for it."""
    cases = suite.cases
    judged_cases = list(zip(cases, runner.get_verdicts(suite.version, cases), strict=True))
    accuracies = {}
    for name, measure in cases.measures.items():
        labelled_cases = [(case, result) for case, result in judged_cases if name in case.labels]
        if labelled_cases:
            threshold = suite.thresholds.get(measure.signal_name)
            accuracies[name] = _compute_accuracy(name, measure, labelled_cases, threshold)
    failures = _list_failures(judged_cases)
    comparison = _compare_with_baseline(suite, suite.baseline, runner) if suite.baseline else None
    all_failures = [*failures, *(comparison.failures if comparison else ())]
    # An abstention already counts as an incorrect answer.
    has_errors = bool(cases.errors) or any(item.kind != ABSTENTION_KIND for item in all_failures)
    return JudgeTestResult(
        name=suite.name,
        project=suite.project or None,
        version=suite.version.judge.version,
        model=suite.version.judge.model,
        passed=not has_errors and all(accuracy.passed for accuracy in accuracies.values()),
        conversation_count=len(cases),
        unlabelled_count=cases.unlabelled_count,
        usage=sum((result.usage for _, result in judged_cases), Usage()),
        signals=accuracies,
        untested_thresholds=suite.untested_signals,
        disagreements=list(_find_mismatches(judged_cases, cases.measures)),
        failures=failures,
        input_errors=cases.errors,
        unknown_labels=[str(label) for label in cases.unknown_labels.values()],
        baseline_comparison=comparison,
    )


def _compute_accuracy(
    name: str, measure: Measure, labelled_cases: Sequence[_JudgedCase], threshold: float | None
) -> Accuracy:
    confusion_counts: Counter[tuple[SignalValue, SignalValue]] = Counter()
    correct_count = 0
    for case, result in labelled_cases:
        if not isinstance(result, Verdict):
            continue
        prediction = measure.extract_value(result)
        is_correct = prediction in case.labels[name]
        # Of several expected values, the matrix uses the one that matches, or else the first.
        label = prediction if is_correct else case.labels[name][0]
        confusion_counts[label, prediction] += 1
        correct_count += is_correct
    labelled_count = len(labelled_cases)
    estimate = estimate_proportion(correct_count, labelled_count)
    agreement = compute_agreement(measure.label_signal, confusion_counts)
    return Accuracy(
        labelled_count=labelled_count,
        correct_count=correct_count,
        value=estimate.value,
        lower_bound=estimate.low,
        upper_bound=estimate.high,
        threshold=threshold,
        passed=correct_count / labelled_count >= (threshold or 0),
        kappa=agreement.kappa,
        values=agreement.values,
        confusion_matrix=agreement.confusion_matrix,
    )


def _find_mismatches(
    judged_cases: Sequence[_JudgedCase], measures: Mapping[str, Measure]
) -> Iterator[LabelMismatch]:
    for case, result in judged_cases:
        if not isinstance(result, Verdict):
            continue
        incorrect_predictions = {}
        for name, expected_values in case.labels.items():
            prediction = measures[name].extract_value(result)
            if prediction not in expected_values:
                incorrect_predictions[name] = prediction
        if incorrect_predictions:
            yield LabelMismatch(
                id=case.id,
                location=case.location,
                labels={name: case.labels[name] for name in incorrect_predictions},
                predictions=incorrect_predictions,
                reasoning=result.reasoning,
                evidence=result.evidence,
            )


def _list_failures(judged_cases: Sequence[_JudgedCase]) -> list[JudgeTestFailure]:
    return [
        JudgeTestFailure(case.id, result.kind, str(result))
        for case, result in judged_cases
        if isinstance(result, JudgeError)
    ]


def _compare_with_baseline(
    suite: JudgeTestSuite, baseline: JudgeVersion, runner: JudgeTestRunner
) -> BaselineComparison:
    baseline_measures = build_measures(baseline.judge.answered_signals)
    baseline_results = runner.get_verdicts(baseline, suite.cases)
    current_results = runner.get_verdicts(suite.version, suite.cases)
    comparisons = {}
    # The change in the number of correct predictions, by case index.
    correct_count_changes: Counter[int] = Counter()
    for name, measure in suite.cases.measures.items():
        if name not in baseline_measures:
            continue
        pairs = []
        for case_index, case in enumerate(suite.cases):
            old_result, new_result = baseline_results[case_index], current_results[case_index]
            # A judge failure is no evidence of which version is more accurate.
            if isinstance(old_result, JudgeError) or isinstance(new_result, JudgeError):
                continue
            if name not in case.labels:
                continue
            before = baseline_measures[name].extract_value(old_result)
            after = measure.extract_value(new_result)
            was_correct, is_correct = before in case.labels[name], after in case.labels[name]
            correct_count_changes[case_index] += is_correct - was_correct
            change = PredictionChange(case.id, before, after)
            pairs.append(_PredictionPair(change, was_correct, is_correct))
        if pairs:
            comparisons[name] = _summarize_pairs(pairs)
    improved_count = sum(change > 0 for change in correct_count_changes.values())
    regressed_count = sum(change < 0 for change in correct_count_changes.values())
    p_value = compute_sign_test_p_value(improved_count, regressed_count)
    return BaselineComparison(
        version=baseline.judge.version,
        model=baseline.judge.model,
        usage=sum((result.usage for result in baseline_results), Usage()),
        failures=_list_failures(list(zip(suite.cases, baseline_results, strict=True))),
        signals=comparisons,
        improved_count=improved_count,
        regressed_count=regressed_count,
        p_value=p_value,
        is_significant=p_value < SIGNIFICANCE_LEVEL,
    )


def _summarize_pairs(pairs: Sequence[_PredictionPair]) -> MeasureComparison:
    fixed = [pair.change for pair in pairs if pair.is_correct and not pair.was_correct]
    broken = [pair.change for pair in pairs if pair.was_correct and not pair.is_correct]
    return MeasureComparison(
        pair_count=len(pairs),
        correct_before_count=sum(pair.was_correct for pair in pairs),
        correct_after_count=sum(pair.is_correct for pair in pairs),
        fixed=fixed,
        broken=broken,
        p_value=compute_sign_test_p_value(len(fixed), len(broken)),
    )
