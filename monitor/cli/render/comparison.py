"""Terminal output of `rejudge` and `judges compare`."""

from collections.abc import Sequence

from monitor.cli.render.tables import build_table
from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.formatting import format_count, format_percent
from monitor.scoring.comparison import JudgeVersionComparison, SignalDifference
from monitor.stats.estimates import Estimate
from monitor.stats.paired import SIGNIFICANCE_LEVEL
lazy from monitor.scoring.rejudge import RejudgeEstimate

_MAX_EXAMPLE_THREADS = 3


def print_rejudge_estimate(estimate: RejudgeEstimate) -> None:
    sessions = format_count(estimate.call_count, "session")
    message = f"{estimate.project_name}: {sessions} to judge with {estimate.judge_version}."
    stdout_console.print(render_plain_text(message))


def print_version_comparisons(
    project_name: str, comparisons: Sequence[JudgeVersionComparison]
) -> None:
    """Print a table for each comparison, or how to get one if there are none."""
    if not comparisons:
        message = (
            f"{project_name}: no session has verdicts from two versions. "
            "Add `shadow:` to a judge file, or run `monitor rejudge`."
        )
        stdout_console.print(render_plain_text(message))
    for comparison in comparisons:
        _print_comparison(project_name, comparison)


def _print_comparison(project_name: str, comparison: JudgeVersionComparison) -> None:
    sessions = format_count(comparison.session_count, "session")
    stdout_console.print(render_plain_text(f"{project_name}: {sessions} judged by both", "bold"))
    current_heading = f"{comparison.current_version}\n(current)"
    table = build_table("signal", current_heading, comparison.other_version, "agree", "difference")
    for difference in comparison.differences:
        table.add_row(
            difference.signal_name,
            _format_score(difference.current_estimate),
            _format_score(difference.other_estimate),
            _format_agreement(difference),
            _format_significance(difference),
        )
    stdout_console.print(table, soft_wrap=False)
    for difference in comparison.differences:
        if difference.differing_thread_ids:
            threads = ", ".join(difference.differing_thread_ids[:_MAX_EXAMPLE_THREADS])
            message = f"{difference.signal_name} differs on: {threads}"
            stdout_console.print(render_plain_text(message))


def _format_score(estimate: Estimate) -> str:
    return "" if estimate.value is None else f"{estimate.value:.3f}"


def _format_agreement(difference: SignalDifference) -> str:
    """Format the agreement rate, or "new" if the current version does not have the signal."""
    paired_count = difference.agreement_count + len(difference.differing_thread_ids)
    return format_percent(difference.agreement_count / paired_count) if paired_count else "new"


def _format_significance(difference: SignalDifference) -> str:
    has_scores = difference.current_estimate.sample_size and difference.other_estimate.sample_size
    if not (has_scores and difference.differing_thread_ids):
        return ""
    label = "significant" if difference.p_value < SIGNIFICANCE_LEVEL else "not significant"
    return f"{label} (p = {difference.p_value:.2g})"
