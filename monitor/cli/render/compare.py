"""Terminal output of `monitor compare`."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from monitor.cli.render.report import print_json
from monitor.cli.render.tables import build_table
from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
from monitor.comparisons.comparison import SegmentComparison
from monitor.comparisons.core.metrics import PRIMARY_METRIC
from monitor.comparisons.descriptions import (
    describe_sessions_needed,
    describe_verdict,
    format_difference,
)
from monitor.comparisons.responses import serialize_comparison
from monitor.formatting import format_count, format_metric_value

_VERDICT_STYLES = frozendict(better="bold green", worse="bold red", undecided="")


def print_comparison(comparison: SegmentComparison, *, as_json: bool) -> None:
    """Print `comparison`. With `as_json`, its warnings also go to standard error."""
    if not as_json:
        stdout_console.print(Group(*_render_sections(comparison)), soft_wrap=False)
        return
    print_json(serialize_comparison(comparison))
    for warning in comparison.warnings:
        stderr_console.print(render_plain_text(f"Warning: {warning}", "yellow"))


def _render_sections(comparison: SegmentComparison) -> Iterator[RenderableType]:
    yield render_plain_text(comparison.project.name, "bold")
    for name, side in (("Baseline", comparison.baseline), ("Candidate", comparison.candidate)):
        session_count = format_count(side.summary.session_count, "session")
        yield render_plain_text(
            f"{name}: {side.selector.text}, {session_count}, {side.summary.judged_count:,} judged"
        )
    yield ""
    yield _render_metrics_table(comparison)
    yield render_plain_text(
        "The verdict goes by the adjusted interval, which allows for all metrics and for repeated "
        "runs.",
        "dim",
    )
    for table in _render_moved_tables(comparison):
        yield from ("", table)
    yield ""
    for warning in comparison.warnings:
        yield render_plain_text(f"Warning: {warning}", "yellow")
    yield render_plain_text(
        describe_verdict(comparison, show_names=True), _VERDICT_STYLES[comparison.verdict]
    )
    sentence = describe_sessions_needed(comparison, _select_leading_metric(comparison, ""))
    if sentence and comparison.verdict != "worse":
        yield render_plain_text(sentence)


def _render_metrics_table(comparison: SegmentComparison) -> Table:
    project = comparison.project
    keys = ", ".join(comparison.adjusted_for)
    table = build_table(
        "", "baseline\ncandidate", "difference", f"adjusted for {keys or 'nothing'}", "verdict"
    )
    for name, metric in comparison.metrics.items():
        estimates = (metric.baseline, metric.candidate)
        if all(estimate.high is None for estimate in estimates):
            continue
        values = (
            "unknown"
            if estimate.value is None
            else format_metric_value(estimate.value, name, project)
            for estimate in estimates
        )
        table.add_row(
            render_plain_text(name.replace("_", " ")),
            "\n".join(values),
            *(
                format_difference(difference, name, project).replace(" (", "\n(")
                for difference in (metric.difference, metric.adjusted)
            ),
            render_plain_text(metric.verdict, _VERDICT_STYLES[metric.verdict]),
        )
    return table


def _select_leading_metric(comparison: SegmentComparison, verdict: str) -> str:
    """Return the first metric with `verdict`, or else with a worse group, or with a difference."""
    metrics = comparison.metrics
    names = [name for name, metric in metrics.items() if metric.verdict == verdict]
    names += [name for name, metric in metrics.items() if metric.worse_groups]
    names += [name for name, metric in metrics.items() if metric.adjusted.value is not None]
    return names[0] if names else PRIMARY_METRIC


def _render_moved_tables(comparison: SegmentComparison) -> Iterator[Table]:
    """Yield a table for each dimension, with the groups in which the leading metric moved most."""
    project = comparison.project
    name = _select_leading_metric(comparison, comparison.verdict)
    changes = comparison.metrics[name].moved_most if name in comparison.metrics else []
    for key in dict.fromkeys(change.key for change in changes):
        table = build_table(
            f"{name} by {key},\nmoved most", "baseline", "candidate", "difference", "verdict"
        )
        for change in changes:
            if change.key == key:
                table.add_row(
                    render_plain_text(change.name),
                    format_metric_value(change.baseline, name, project),
                    format_metric_value(change.candidate, name, project),
                    format_difference(change.difference, name, project).replace(" (", "\n("),
                    render_plain_text(change.verdict, _VERDICT_STYLES[change.verdict]),
                )
        yield table
