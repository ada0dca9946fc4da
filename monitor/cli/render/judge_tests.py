"""Terminal output of `monitor judges check` and `monitor judges test`."""

from collections.abc import Sequence

from monitor.cli.render.tables import build_table, render_confusion_matrix
from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
from monitor.domain.signals import format_signal_value
from monitor.domain.verdict import Usage
from monitor.formatting import format_count, format_percent, format_usd
from monitor.judge_tests.results import (
    Accuracy,
    BaselineComparison,
    JudgeTestFailure,
    JudgeTestReport,
    JudgeTestResult,
    LabelMismatch,
    PredictionChange,
)
lazy from monitor.judge_tests.validation import ValidationReport

#: The JSON output has no such limit.
_MAX_LIST_ENTRIES = 20


def print_validation_report(report: ValidationReport) -> None:
    """Print errors and a summary to standard output, and notes to standard error."""
    for error in report.errors:
        _print_text(error)
    for note in report.notes:
        print_warning(f"Note: {note}")
    if report.errors:
        _print_text(f"{format_count(len(report.errors), 'error')}.", "red")
    else:
        judges = format_count(report.judge_count, "judge")
        conversations = format_count(report.conversation_count, "labelled conversation")
        _print_text(f"No errors in the settings, {judges} and {conversations}.")


def print_warning(message: str) -> None:
    stderr_console.print(render_plain_text(message, "yellow"))


def print_judge_test_report(report: JudgeTestReport, against: str | None) -> None:
    """Print each suite's result, the run's cost, and then each suite's pass or fail status.

    `against` is the git ref or judge file that was requested as the baseline.
    """
    for result in report.results:
        _print_result(result, against)
    _print_text(
        f"This run: {report.judged_count:,} judged, {report.cached_count:,} cached, "
        f"{_format_usage(report.total_usage)}."
    )
    for result in report.results:
        _print_text(_format_status(result), "green" if result.passed else "red")


def _print_result(result: JudgeTestResult, against: str | None) -> None:
    title = f"{result.name} in {result.project}" if result.project else result.name
    _print_text(f"{title}: version {result.version}, {result.model}", "bold")
    conversations = format_count(result.conversation_count, "conversation")
    if result.unlabelled_count:
        conversations += f" ({result.unlabelled_count:,} more have no label)"
    _print_text(f"{conversations}, {_format_usage(result.usage)}.\n")
    _print_accuracy_table(result)
    for name, accuracy in result.signals.items():
        matrix = render_confusion_matrix(name, accuracy.values, accuracy.confusion_matrix)
        if matrix is not None:
            stdout_console.print(matrix, soft_wrap=False)
            stdout_console.print()
    _print_list("Disagreements", [_format_mismatch(mismatch) for mismatch in result.disagreements])
    if result.baseline_comparison:
        _print_comparison(result.baseline_comparison, result.version, against)
    elif against:
        _print_text(f"{against} has no version of this judge to compare with.\n")
    _print_failures("No verdict", result.failures)
    _print_list("Input errors", result.input_errors)
    threshold_notes = [
        f"no label tests the threshold of `{name}`" for name in result.untested_thresholds
    ]
    _print_list("Notes", [*result.unknown_labels, *threshold_notes])


def _print_accuracy_table(result: JudgeTestResult) -> None:
    table = build_table(
        "signal", "correct", "accuracy (95% interval)", "kappa", "threshold", numeric=True
    )
    for name, accuracy in result.signals.items():
        lower_bound = format_percent(accuracy.lower_bound, 1)
        upper_bound = format_percent(accuracy.upper_bound, 1)
        table.add_row(
            name,
            f"{accuracy.correct_count:,} of {accuracy.labelled_count:,}",
            f"{format_percent(accuracy.value, 1)} ({lower_bound} to {upper_bound})",
            "" if accuracy.kappa is None else f"{accuracy.kappa:z.2f}",
            _format_threshold(accuracy),
            style=None if accuracy.passed else "red",
        )
    stdout_console.print(table, "", soft_wrap=False)


def _print_comparison(
    comparison: BaselineComparison, current_version: str, against: str | None
) -> None:
    heading = f"Against {against}: version {comparison.version}, {comparison.model}"
    has_changes = any(measure.fixed or measure.broken for measure in comparison.signals.values())
    if comparison.version == current_version and not has_changes:
        _print_text(f"{heading}, which is the same judge.\n")
        return
    _print_text(f"{heading}, {_format_usage(comparison.usage)}", "bold")
    table = build_table("signal", "before", "after", "fixed", "broken", "p", numeric=True)
    broken_entries, fixed_entries = [], []
    for name, measure in comparison.signals.items():
        table.add_row(
            name,
            format_percent(measure.correct_before_count / measure.pair_count, 1),
            format_percent(measure.correct_after_count / measure.pair_count, 1),
            str(len(measure.fixed)),
            str(len(measure.broken)),
            f"{measure.p_value:.2g}",
        )
        broken_entries += [_format_change(name, change) for change in measure.broken]
        fixed_entries += [_format_change(name, change) for change in measure.fixed]
    stdout_console.print(table, "", soft_wrap=False)
    _print_list("Broken", broken_entries)
    _print_list("Fixed", fixed_entries)
    _print_failures(f"No verdict from {against}", comparison.failures)
    significance = "significant" if comparison.is_significant else "not significant"
    _print_text(
        f"Better on {format_count(comparison.improved_count, 'conversation')} and worse on "
        f"{comparison.regressed_count:,}: {significance} (p = {comparison.p_value:.2g}).\n"
    )


def _print_failures(title: str, failures: Sequence[JudgeTestFailure]) -> None:
    _print_list(title, [f"{failure.id}: {failure.error}" for failure in failures])


def _print_list(title: str, entries: Sequence[str]) -> None:
    if not entries:
        return
    _print_text(f"{title} ({len(entries):,})", "bold")
    for entry in entries[:_MAX_LIST_ENTRIES]:
        _print_text(f"  {entry}")
    if len(entries) > _MAX_LIST_ENTRIES:
        _print_text(f"  and {len(entries) - _MAX_LIST_ENTRIES:,} more; use --json to list all")
    stdout_console.print()


def _print_text(text: str, style: str = "") -> None:
    stdout_console.print(render_plain_text(text, style))


def _format_change(measure_name: str, change: PredictionChange) -> str:
    before, after = format_signal_value(change.before), format_signal_value(change.after)
    return f"{change.id}: {measure_name} was {before}, is {after}"


def _format_mismatch(mismatch: LabelMismatch) -> str:
    lines = [f"{mismatch.id} ({mismatch.location})"]
    for name, prediction in mismatch.predictions.items():
        expected = " or ".join(map(format_signal_value, mismatch.labels[name]))
        lines.append(f"{name}: {format_signal_value(prediction)}, labelled {expected}")
    lines.append(f"Judge: {mismatch.reasoning}")
    return "\n    ".join(" ".join(line.split()) for line in lines)


def _format_status(result: JudgeTestResult) -> str:
    if result.passed:
        has_threshold = any(accuracy.threshold is not None for accuracy in result.signals.values())
        return f"{result.name}: {'passed' if has_threshold else 'no threshold applies'}."
    reasons = [
        f"{name} is below its threshold"
        for name, accuracy in result.signals.items()
        if not accuracy.passed
    ]
    failure_count = len(result.failures)
    if result.baseline_comparison:
        failure_count += len(result.baseline_comparison.failures)
    if failure_count:
        reasons.append(format_count(failure_count, "judge failure"))
    if result.input_errors:
        reasons.append(format_count(len(result.input_errors), "input error"))
    return f"{result.name}: failed: {'; '.join(reasons)}."


def _format_threshold(accuracy: Accuracy) -> str:
    if accuracy.threshold is None:
        return ""
    return f"{format_percent(accuracy.threshold, 1)} {'met' if accuracy.passed else 'MISSED'}"


def _format_usage(usage: Usage) -> str:
    has_price = usage.usd or not usage.token_count
    price = format_usd(usage.usd, 4) if has_price else "no known price"
    return f"{usage.token_count:,} tokens, {price}"
