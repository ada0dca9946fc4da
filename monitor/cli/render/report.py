"""Terminal output of project reports."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec
from rich.console import Group, RenderableType
from rich.table import Table

from monitor.calibration.core.correction import CorrectedEstimate
from monitor.cli.render.tables import build_table
from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.context import AppContext
from monitor.domain.durations import format_duration
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period, describe_period
from monitor.domain.project import Project
from monitor.domain.project_config import MISSING_THREAD_ID_HINT
from monitor.domain.tally import UNJUDGEABLE_STATES, WAITING
from monitor.domain.timestamps import format_utc_minute
from monitor.drops.core.causes import FAILURE_REASON, NO_FAILURE
from monitor.drops.core.detector import Drop
from monitor.drops.descriptions import describe_mix_shift, describe_topic_attribution
from monitor.drops.findings import DropFinding
from monitor.formatting import format_count, format_metric_value, format_percent, format_usd
from monitor.reports.breakdown import Breakdown
from monitor.reports.costs import describe_costs, format_unit_cost
from monitor.reports.report import ProjectReport, build_report
from monitor.reports.responses import serialize_reports
from monitor.sessions.core.missed_handoffs import describe_missed_handoffs
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import UNJUDGEABLE, UNSAMPLED
from monitor.stats.rates import TallySummary
from monitor.stats.unknown import describe_unknown_sessions

_CONDITION_STYLES = frozendict(critical="bold red", warning="bold yellow")


def print_reports(
    context: AppContext,
    projects: Sequence[Project],
    period: Period,
    by: str | Sequence[str] = (),
    *,
    as_json: bool,
) -> None:
    """Print the report of each project, with a breakdown if `by` names dimensions.

    Raises MonitorError if there are sessions and none of them has a value of such a dimension.
    """
    now = context.now()
    since, until = period
    reports = [build_report(context, project, since, by, until) for project in projects]
    breakdowns = [report.breakdown for report in reports if report.breakdown]
    hints = [breakdown.hint for breakdown in breakdowns if breakdown.cells]
    if hints and all(hints):
        raise MonitorError(f"--by: {hints[0]}")
    if as_json:
        print_json(serialize_reports(reports, since, until))
        return
    for report in reports:
        stdout_console.print(render_report(report, now), "", soft_wrap=False)
    if not reports:
        print_empty_database_hint(context)


def print_empty_database_hint(context: AppContext) -> None:
    stdout_console.print(
        f"No sessions yet in {context.db}. Start with `monitor run` or `monitor score`."
    )


def print_json(value: object) -> None:
    """Write `value` to standard output as indented JSON."""
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def format_estimate_with_interval(
    estimate: Estimate, metric_name: str, project: Project, separator: str = " to "
) -> str:
    """Format `estimate` as in `72.0% (68.1% to 75.6%)`, with `separator` between the limits."""

    def format_value(value: float) -> str:
        return format_metric_value(value, metric_name, project)

    if estimate.high is None:
        return "no data"
    if estimate.low is None:
        return f"at most {format_value(estimate.high)}"
    interval = f"{format_value(estimate.low)}{separator}{format_value(estimate.high)}"
    if estimate.value is None:
        return f"unknown ({interval})"
    if estimate.is_exact:
        return f"{format_value(estimate.value)} (exact)"
    return f"{format_value(estimate.value)} ({interval})"


def render_rates_table(
    project: Project,
    summaries_by_heading: Mapping[str, TallySummary],
    corrections: Mapping[str, CorrectedEstimate] = frozendict(),
) -> Table:
    """Render a row for each metric, with a column for each summary and one for `corrections`."""
    corrected_estimates = {
        name: correction.estimate
        for name, correction in corrections.items()
        if correction.estimate.value is not None
    }
    headings = list(summaries_by_heading)
    if corrected_estimates:
        headings.append("corrected by labels")
    table = build_table("", *headings)
    summaries = list(summaries_by_heading.values())
    for name in _list_displayed_metrics(summaries[0]):
        estimates = [summary.metrics[name] for summary in summaries]
        if name in corrected_estimates:
            estimates.append(corrected_estimates[name])
        cells = [format_estimate_with_interval(estimate, name, project) for estimate in estimates]
        table.add_row(name.replace("_", " "), *cells)
    table.add_row("judged", *map(_format_coverage, summaries), style="dim")
    return table


def render_report(report: ProjectReport, now: float) -> RenderableType:
    """Render the title, notices, rates, costs, breakdown, notes and drops of `report`."""
    period = describe_period(report.period, now)
    session_count = format_count(report.summary.session_count, "session")
    sections: list[RenderableType] = [
        render_plain_text(f"{report.project.name}: {session_count}, {period}", "bold"),
        *_render_notices(report),
        render_rates_table(
            report.project, {"value (95% interval)": report.summary}, report.corrected_estimates
        ),
    ]
    if cost_rows := describe_costs(report.summary):
        cost_table = build_table("cost of outcomes", "")
        for label, text in cost_rows:
            cost_table.add_row(label, text)
        sections += ["", cost_table]
    if (breakdown := report.breakdown) and breakdown.cells and not breakdown.hint:
        sections += ["", _render_breakdown_table(breakdown, report.summary)]
        if cost_rows:
            sections += ["", _render_breakdown_costs(breakdown)]
        sections += map(render_plain_text, breakdown.notes)
    notes = [*_format_choice_proportions(report.summary), *_format_notes(report)]
    return Group(*sections, "", *map(render_plain_text, notes), *render_drop_lines(report))


def render_drop_lines(report: ProjectReport) -> Iterator[RenderableType]:
    """Yield a line for each metric below its floor, and several for each drop."""
    project = report.project
    for name in report.metrics_below_floor:
        floor = format_metric_value(project.floors[name], name, project)
        yield render_plain_text(f"Below its floor of {floor}: {name}.", "bold red")
    for finding in report.findings:
        style = "bold" if finding.drop.ended_at else "bold red"
        yield render_plain_text(_format_drop_heading(finding.drop, project), style)
        for line in _format_drop_details(finding, report):
            yield render_plain_text(f"  {line}")


def _render_notices(report: ProjectReport) -> Iterator[RenderableType]:
    """Yield a line for each reason that the figures cannot be trusted."""
    for condition in report.conditions:
        text = f"{condition.message} (since {format_utc_minute(condition.started_at)})"
        yield render_plain_text(text, _CONDITION_STYLES[condition.severity])
    missed = report.missed_handoffs
    if missed and not any(
        condition.kind == "handoffs_missed" and set(missed.tools) <= set(condition.subjects)
        for condition in report.conditions
    ):
        yield render_plain_text(describe_missed_handoffs(missed), _CONDITION_STYLES["warning"])


def _list_displayed_metrics(summary: TallySummary) -> list[str]:
    """Omit UNJUDGEABLE, whose sessions the line on unknown sessions counts."""
    return [name for name in summary.metrics if name != UNJUDGEABLE]


def _format_coverage(summary: TallySummary) -> str:
    counts = f"{summary.judged_count:,} of {summary.session_count:,}"
    if summary.coverage is None:
        return counts
    return f"{counts} ({format_percent(summary.coverage, 1)})"


def _render_breakdown_table(breakdown: Breakdown, overall: TallySummary) -> Table:
    metric_names = [
        name
        for name in _list_displayed_metrics(overall)
        if name != "automated_resolution" and overall.metrics[name].high is not None
    ]
    headings = [name.replace("_", "\n") for name in metric_names]
    table = build_table("\n".join(breakdown.names), "judged", *headings, numeric=True)
    for cell in breakdown.cells:
        summary = cell.summary
        # Each cell has two lines, so that the table fits in 80 columns.
        texts = [f"{summary.judged_count:,} of\n{summary.session_count:,}"]
        for name in metric_names:
            estimate = summary.metrics[name]
            text = format_estimate_with_interval(estimate, name, breakdown.project, "-")
            texts.append(text.replace(" (", "\n").removesuffix(")").replace("%-", "-"))
        table.add_row(render_plain_text("\n".join(cell.labels)), *texts)
    return table


def _render_breakdown_costs(breakdown: Breakdown) -> Table:
    """Render the values without their intervals. A column without any value is omitted."""
    all_costs = [cell.summary.costs for cell in breakdown.cells]
    columns: dict[str, tuple[Callable[[float], str], list[float | None]]] = {
        "per session": (
            format_unit_cost,
            [costs.agent_cost_per_session_usd for costs in all_costs],
        ),
        "per resolution": (
            format_unit_cost,
            [costs.agent_cost_per_resolution_usd.value for costs in all_costs],
        ),
        "reply time": ("{:,.1f} s".format, [costs.reply_seconds for costs in all_costs]),
        "hand-offs": ("{:,.0f}".format, [costs.handoffs.value for costs in all_costs]),
        "their cost": (format_usd, [costs.handoff_cost_usd.value for costs in all_costs]),
    }
    texts_by_heading = {
        heading: ["-" if value is None else format_value(value) for value in values]
        for heading, (format_value, values) in columns.items()
        if any(value is not None for value in values)
    }
    table = build_table(", ".join(breakdown.names), *texts_by_heading, numeric=True)
    for cell, *texts in zip(breakdown.cells, *texts_by_heading.values(), strict=True):
        table.add_row(render_plain_text(", ".join(cell.labels)), *texts)
    return table


def _format_choice_proportions(summary: TallySummary) -> Iterator[str]:
    """Yield a line for each choice signal, with its observed values in descending proportion."""
    for signal_name, estimates in summary.proportions.items():
        proportions = [
            (estimate.value, choice)
            for choice, estimate in estimates.items()
            if estimate.value and (signal_name, choice) != (FAILURE_REASON, NO_FAILURE)
        ]
        if proportions:
            items = [
                f"{choice} {format_percent(proportion)}"
                for proportion, choice in sorted(proportions, reverse=True)
            ]
            yield f"{signal_name.replace('_', ' ').capitalize()}: {', '.join(items)}."


def _format_notes(report: ProjectReport) -> Iterator[str]:
    summary = report.summary
    correction = report.corrected_estimates["resolution"]
    if correction.label_count:
        yield _format_correction_note(correction)
    yield from _format_no_verdict_notes(summary)
    yield from report.segment_hints.values()
    if report.open_session_count:
        yield f"Not counted yet: {format_count(report.open_session_count, 'open session')}."
    if report.older_session_count and not summary.session_count:
        older_sessions = format_count(report.older_session_count, "older session")
        yield f"The project has {older_sessions}; use --since all."
    if not (summary.session_count or report.open_session_count or report.older_session_count):
        yield (
            "No session has ended in this period. A new conversation appears after the daemon's "
            "next poll; if it does not, run `monitor doctor`."
        )
    if report.project.unthreaded:
        runs = format_count(report.project.unthreaded, "run")
        yield f"Excluded: {runs} with no thread id. {MISSING_THREAD_ID_HINT}"
    learning_metrics = [
        name for name, status in report.detector_statuses.items() if status.state == "learning"
    ]
    if learning_metrics and summary.session_count:
        names = ", ".join(learning_metrics)
        yield f"Still learning the baseline, so no drop can be detected yet: {names}."


def _format_no_verdict_notes(summary: TallySummary) -> Iterator[str]:
    """Yield a line for the unknown sessions, and one for the others that have no verdict."""
    unknown_counts, state_counts = summary.unknown.reason_counts, summary.state_counts
    if line := describe_unknown_sessions(summary.unknown):
        yield f"{line} The intervals cover any outcome for them."
    if any(state_counts.get(state) for state in UNJUDGEABLE_STATES):
        yield "`monitor export` gives the reason for each; `monitor rejudge` retries the judge."
    counts_by_description = {
        "waiting for the judge": state_counts.get("due", 0) - unknown_counts.get(WAITING, 0),
        "not sampled": state_counts.get(UNSAMPLED, 0) - unknown_counts.get(UNSAMPLED, 0),
        "excluded by a rule": state_counts.get("excluded", 0),
    }
    if items := [f"{count:,} {text}" for text, count in counts_by_description.items() if count]:
        yield f"No verdict: {', '.join(items)}."


def _format_correction_note(correction: CorrectedEstimate) -> str:
    if correction.reason:
        return f"No corrected resolution yet. {correction.reason}"
    note = f"Resolution is corrected by {correction.label_count:,} labels"
    if correction.uses_earlier_labels:
        note += ", some from before this period"
    if correction.skipped_count:
        note += f" ({correction.skipped_count:,} skipped)"
    note += "."
    if extra_label_count := correction.half_width_extra_label_count:
        note += f" About {extra_label_count:,} more would halve its interval."
    return note


def _format_drop_heading(drop: Drop, project: Project) -> str:
    baseline = format_metric_value(drop.baseline, drop.metric, project)
    level = format_metric_value(drop.level, drop.metric, project)
    status = "still open"
    if drop.ended_at:
        status = f"{drop.end_reason} {format_utc_minute(drop.ended_at)}"
    title = "Slow decline" if drop.kind == "decline" else "Drop"
    return f"{title} in {drop.metric}: {baseline} to {level}, {status}"


def _format_drop_details(finding: DropFinding, report: ProjectReport) -> Iterator[str]:
    drop, attribution = finding.drop, finding.attribution
    detection_delay = format_duration(drop.detected_at - drop.started_at)
    yield f"Began {format_utc_minute(drop.started_at)}, detected {detection_delay} later."
    if attribution.mix:
        yield describe_mix_shift(attribution.mix)
    if attribution.segments:
        segment = attribution.segments[0]
        level = ""
        if segment.during.value is not None:
            level = f", at {format_metric_value(segment.during.value, drop.metric, report.project)}"
        contribution = format_percent(segment.contribution)
        yield f"{segment.key}={segment.value} explains {contribution} of it{level}."
    if topic := attribution.topic:
        name = report.get_topic_name(topic.topic_id)
        yield describe_topic_attribution(topic, name, drop.metric, report.project)
    if reason := attribution.reason:
        before, during = format_percent(reason.before.value), format_percent(reason.during.value)
        change = f"from {before} to {during} of sessions"
        yield f"The failure that grew most is {reason.value}, {change}."
    if examples := report.list_example_sessions(finding):
        yield f"Examples: {', '.join(session.thread_id for session in examples)}"
