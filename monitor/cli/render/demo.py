"""Terminal output of the demo."""

from copy import replace

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from monitor.cli.render.report import (
    format_estimate_with_interval,
    render_drop_lines,
    render_rates_table,
)
from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.demo.status import MIN_VERDICT_COUNT, DemoStatus
from monitor.formatting import format_count

_PROGRESS_BAR_WIDTH = 30


def render_demo_status(status: DemoStatus) -> RenderableType:
    """Render the rates, the judge's progress and the findings, within 24 lines of 80 columns."""
    columns = {"last 24 hours": status.day_summary, "last 14 days": status.two_week_summary}
    progress = Table.grid(padding=(0, 1))
    cells: list[RenderableType] = [render_plain_text(_format_progress(status))]
    if stdout_console.is_terminal:
        total = status.verdict_count + status.queued_count
        cells.insert(0, ProgressBar(total or 1, status.verdict_count, _PROGRESS_BAR_WIDTH))
    progress.add_row(*cells)
    rates_table = render_rates_table(status.report.project, columns)
    return Group("", rates_table, "", progress, "", render_demo_findings(status))


def render_demo_findings(status: DemoStatus) -> RenderableType:
    """Render the main drop in full, the metrics of the other open drops, and the new topics."""
    main_finding = status.main_finding
    report = replace(status.report, findings=[main_finding] if main_finding else [])
    lines = list(render_drop_lines(report))
    other_metrics = {
        finding.drop.metric.replace("_", " ")
        for finding in status.report.findings
        if finding is not main_finding and not finding.drop.ended_at
    }
    if other_metrics:
        lines.append(render_plain_text(f"Other drops: {', '.join(sorted(other_metrics))}."))
    for topic in status.new_topics:
        text = f'New topic: "{topic.name}", {format_count(topic.session_count, "session")}.'
        lines.append(render_plain_text(text, "bold yellow"))
    return Group(*lines)


def format_status_line(status: DemoStatus) -> str:
    """Format the judge's progress, and the resolution of the last 24 hours if it is shown."""
    estimate = status.day_summary.metrics["resolution"]
    if estimate.value is None:
        return _format_progress(status)
    resolution = format_estimate_with_interval(estimate, "resolution", status.report.project)
    return f"{_format_progress(status)} Resolution in the last 24 hours: {resolution}."


def _format_progress(status: DemoStatus) -> str:
    total = status.verdict_count + status.queued_count
    text = f"Judged {status.verdict_count:,} of {total:,} sampled."
    if status.verdict_count < MIN_VERDICT_COUNT:
        text += f" Rates need {MIN_VERDICT_COUNT}."
    return text
