"""Text summaries of runs and comparisons, shared by the terminal, Markdown and the console."""

from monitor.evals.core.comparison import DEGRADED_SCORE_DROP, CaseComparison, EvalComparison
from monitor.evals.core.results import CaseResult, EvalRun, Experiment
from monitor.formatting import format_count, format_percent, format_usd

#: The style of each case status and case change. Values that are not listed are unstyled.
STATUS_CSS_CLASSES = frozendict(
    passed="good",
    better="good",
    failed="bad",
    regressed="bad",
    error="mixed",
    worse="mixed",
    degraded="bad",
    unfinished="mixed",
    ungraded="mixed",
)


def format_score_percent(score: float | None) -> str:
    """Format `score` as a percentage. An imperfect score is never rounded up to 100%."""
    if score is not None and score != 1:
        score = min(score, 0.99)
    return format_percent(score)


def format_pass_count(case: CaseResult | None) -> str:
    """Format a case as `passed/graded` if it has graded repeats, and otherwise as its status."""
    if case is None:
        return "-"
    if case.status == "unfinished":
        return f"unfinished ({len(case.trials)} of {case.repeat_count})"
    if len(case.trials) == 1 or not case.graded_count:
        return case.status
    return f"{case.pass_count}/{case.graded_count}"


def format_run_summary(run: EvalRun) -> str:
    """Summarize the number of cases with each status, and the score."""
    status_counts = run.status_counts
    clauses = [f"{status_counts['passed']} of {run.experiment.cases} cases passed"]
    if status_counts["failed"]:
        clauses.append(f"{status_counts['failed']} failed")
    if status_counts["error"]:
        clauses.append(f"{status_counts['error']} could not be graded")
    if run.missing_trial_count:
        clauses.append(f"{format_count(run.missing_trial_count, 'trial')} did not finish")
    return f"{', '.join(clauses)}. Score {format_score_percent(run.score)}."


def format_run_scope(experiment: Experiment) -> str:
    """Return a suffix such as `, selected cases` for a run that left out cases or the judge."""
    partial_suffix = ", selected cases" if experiment.partial else ""
    return partial_suffix + ("" if experiment.judge_model else ", checks only")


def format_run_cost(run: EvalRun) -> str:
    """Summarize the judge's token usage and cost. Return "" if no tokens were used."""
    usage = run.usage
    if not usage.token_count:
        return ""
    cost = f" ({format_usd(usage.usd, digits=4)})" if usage.usd else ""
    return f"{run.experiment.judge_model} used {usage.token_count:,} tokens{cost}."


def format_comparison_title(comparison: EvalComparison) -> str:
    return f"{comparison.after.suite}: {comparison.before.title} against {comparison.after.title}"


def format_comparison_summary(comparison: EvalComparison) -> str:
    """Summarize the conclusion of `comparison`, followed by its pass rates and p-value."""
    summary = _format_conclusion(comparison, _format_comparison_statistics(comparison))
    if comparison.is_reversed:
        return (
            f"Reversed order: the baseline, run {comparison.before.id}, is newer than run "
            f"{comparison.after.id}. From the newer to the older: {summary}"
        )
    return summary


def get_comparison_css_class(comparison: EvalComparison) -> str:
    """Return the style of the conclusion of `comparison`, or "" if nothing changed."""
    if comparison.has_regressed:
        return "bad"
    if not comparison.is_complete or comparison.count_changes("degraded"):
        return "mixed"
    return "good" if comparison.has_improved else ""


def format_score_change(case: CaseComparison, separator: str = " -> ") -> str:
    """Format the case's mean score in the baseline and in the newer run."""
    return separator.join(
        format_score_percent(result.score if result else None)
        for result in (case.before, case.after)
    )


def _format_conclusion(comparison: EvalComparison, statistics: str) -> str:
    if comparison.has_regressed:
        return f"Regression. {statistics}"
    if not comparison.is_complete:
        return f"Incomplete: some cases were not fully graded in both runs. {statistics}"
    if comparison.count_changes("degraded"):
        return f"Lower scores. {statistics}"
    if comparison.has_improved:
        return f"Improvement. {statistics}"
    if comparison.count_changes("worse"):
        return f"Within noise. {statistics} Use more repeats to detect a smaller change."
    return f"No regression. {statistics}"


def _format_comparison_statistics(comparison: EvalComparison) -> str:
    before_rate, after_rate = map(format_score_percent, comparison.pass_rates)
    paired_cases = format_count(comparison.paired_case_count, "paired case")
    worse_count = comparison.count_changes("regressed", "worse", "degraded")
    better_count = comparison.count_changes("better")
    p_value = (
        comparison.improvement_p_value if comparison.has_improved else comparison.regression_p_value
    )
    text = (
        f"The pass rate went from {before_rate} to {after_rate} on {paired_cases}, "
        f"{worse_count} worse and {better_count} better (p = {p_value:.2g})."
    )
    if degraded_count := comparison.count_changes("degraded"):
        text += (
            f" {format_count(degraded_count, 'case')} degraded: the score fell by "
            f"{100 * DEGRADED_SCORE_DROP:.0f} points or more, which the pass rate does not show."
        )
    if edited_count := comparison.count_changes("edited"):
        text += f" Cases excluded because their text or judge changed: {edited_count}."
    return text
