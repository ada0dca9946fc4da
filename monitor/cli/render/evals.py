"""Terminal output of the `monitor eval` commands."""

from collections.abc import Sequence

from rich.segment import Segments
from rich.table import Table

from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.domain.timestamps import format_utc_minute
from monitor.evals import summaries
from monitor.evals.core.comparison import EvalComparison
from monitor.evals.core.results import CaseResult, EvalRun
from monitor.formatting import format_count

_STYLES_BY_CSS_CLASS = frozendict(good="green", bad="red", mixed="yellow")
_STATUS_COLUMN_WIDTH = 10
#: Wide enough that the rows of a redirected table do not wrap.
_REDIRECTED_OUTPUT_WIDTH = 200


def print_eval_run(run: EvalRun) -> None:
    """Print each case with its failure reasons, then the run's summary and cost."""
    for case in run.cases:
        details = ""
        if case.status == "failed":
            details = f"  score {summaries.format_score_percent(case.score)}"
            if len(case.trials) > 1:
                details += f", {case.pass_count} of {case.graded_count} passed"
        elif case.status == "unfinished":
            details = f"  {len(case.trials)} of {case.repeat_count} repeats ran"
        _print_case(case.status, case.id, details, case)
    stdout_console.print()
    summary = summaries.format_run_summary(run)
    _print_line(f"{run.experiment.suite}, {run.experiment.title}: {summary}", "bold")
    if cost := summaries.format_run_cost(run):
        _print_line(cost, "dim")


def print_eval_comparison(comparison: EvalComparison) -> None:
    """Print each case whose result or score changed, then the conclusion."""
    _print_line(f"{summaries.format_comparison_title(comparison)}\n", "bold")
    for case in comparison.case_comparisons:
        if case.change == "same" and _format_case_score(case.before) == _format_case_score(
            case.after
        ):
            continue
        before_result = summaries.format_pass_count(case.before)
        after_result = summaries.format_pass_count(case.after)
        score_change = summaries.format_score_change(case)
        details = f"  {before_result} -> {after_result}, score {score_change}"
        _print_case(case.change, case.id, details, case.after)
    unchanged_cases = format_count(comparison.count_changes("same"), "case")
    _print_line(f"{'same':<{_STATUS_COLUMN_WIDTH}}{unchanged_cases}\n")
    color = _STYLES_BY_CSS_CLASS.get(summaries.get_comparison_css_class(comparison), "")
    _print_line(summaries.format_comparison_summary(comparison), f"bold {color}")


def print_eval_runs(runs: Sequence[EvalRun]) -> None:
    """Print a table with one row for each run."""
    headings = ("Run", "Suite", "Started", "Label", "Branch", "Commit", "Passed", "Score")
    table = Table(*headings, box=None, pad_edge=False)
    for run in runs:
        experiment = run.experiment
        pass_count = f"{run.status_counts['passed']}/{experiment.cases}"
        if run.missing_trial_count:
            pass_count += " (unfinished)"
        cells = (
            str(experiment.id),
            experiment.suite,
            format_utc_minute(experiment.started_at),
            experiment.label,
            experiment.branch,
            experiment.commit[:8] + ("+" if experiment.dirty else ""),
            pass_count + summaries.format_run_scope(experiment),
            summaries.format_score_percent(run.score),
        )
        table.add_row(*map(render_plain_text, cells))
    # The `width` option of `print` cannot exceed the console's.
    width = stdout_console.width if stdout_console.is_terminal else _REDIRECTED_OUTPUT_WIDTH
    segments = stdout_console.render(table, stdout_console.options.update_width(width))
    stdout_console.print(Segments(segments), crop=False)


def _format_case_score(case: CaseResult | None) -> str:
    return summaries.format_score_percent(case.score if case else None)


def _print_case(status: str, case_id: str, details: str, case: CaseResult | None) -> None:
    """Print a status line for `case_id`, then one line for each failure reason of `case`."""
    css_class = summaries.STATUS_CSS_CLASSES.get(status, "")
    status_style = _STYLES_BY_CSS_CLASS.get(css_class, "dim")
    stdout_console.print(
        render_plain_text(f"{status} ".ljust(_STATUS_COLUMN_WIDTH), status_style)
        + render_plain_text(_collapse_whitespace(case_id))
        + render_plain_text(details, "dim")
    )
    if case:
        for reason in case.worst_trial.failure_reasons:
            _print_line(f"{' ' * _STATUS_COLUMN_WIDTH}- {_collapse_whitespace(reason)}")


def _collapse_whitespace(text: str) -> str:
    """Join `text` into one line, so that untrusted text cannot imitate a status line."""
    return " ".join(text.split())


def _print_line(text: str, style: str = "") -> None:
    stdout_console.print(render_plain_text(text, style))
