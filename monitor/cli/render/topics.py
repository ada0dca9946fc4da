"""Terminal output of `monitor topics`."""

import json
from collections.abc import Iterator, Mapping

from rich.padding import Padding

from monitor.cli.render.tables import build_table
from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.formatting import format_count, format_percent, format_usd
from monitor.stats.estimates import Estimate
from monitor.topics.report_types import TopicFigures, TopicReport

#: This many of the first topics are explained below the table.
_DETAIL_COUNT = 5
_SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"


def print_topic_json(reports: Mapping[str, TopicReport]) -> None:
    body = {"projects": {name: report.to_json() for name, report in reports.items()}}
    print(json.dumps(body, indent=2))


def print_topic_report(project_name: str, period: str, report: TopicReport) -> None:
    heading = f"{project_name}, {period}: {format_count(len(report.topics), 'topic')}"
    stdout_console.print(render_plain_text(heading, "bold"))
    if report.notice:
        stdout_console.print(render_plain_text(report.notice))
    if not report.topics:
        return
    is_judged = any(topic.resolution.value is not None for topic in report.topics)
    headings = ["Unresolved\na week", "Resolved"] if is_judged else []
    table = build_table("Topic", "Id", "Sessions", *headings, "Hand-offs", numeric=True)
    for topic in report.topics:
        cells = [_format_name(topic), str(topic.id), f"{topic.session_count:,}"]
        if is_judged:
            cells += [_format_interval(topic.unresolved_per_week)]
            cells += [format_percent(topic.resolution.value)]
        table.add_row(*map(render_plain_text, [*cells, _format_handoffs(topic)]))
    stdout_console.print(table, soft_wrap=False)
    if report.unassigned_count:
        stdout_console.print(f"Without a topic: {format_count(report.unassigned_count, 'session')}")
    if not is_judged:
        stdout_console.print("No session has a verdict, so the topics are in order of size.")
    for topic in report.topics[:_DETAIL_COUNT]:
        if topic.unresolved_sessions.value:
            stdout_console.print(render_plain_text(f"\n{topic.name} (topic {topic.id})", "bold"))
            details = render_plain_text("\n".join(_list_details(topic)))
            stdout_console.print(Padding.indent(details, 2), soft_wrap=False)
    stdout_console.print()


def _format_name(topic: TopicFigures) -> str:
    flags = {"new": topic.is_new, "surging": topic.is_surging, "pinned": topic.is_pinned}
    return " ".join([topic.name, *(f"[{flag}]" for flag, is_set in flags.items() if is_set)])


def _format_interval(estimate: Estimate) -> str:
    if estimate.value is None:
        return "-"
    digits = 1 if (estimate.high or 0) < 10 else 0
    values = estimate.value, estimate.low, estimate.high
    return "{} ({} to {})".format(*(f"{value:,.{digits}f}" for value in values))


def _format_handoffs(topic: TopicFigures) -> str:
    if topic.handoff_count is None:
        return "-"
    cost = "" if topic.handoff_cost_usd is None else f" ({format_usd(topic.handoff_cost_usd, 0)})"
    return f"{topic.handoff_count:,.0f}{cost}"


def _list_details(topic: TopicFigures) -> Iterator[str]:
    if topic.summary:
        yield topic.summary
    if topic.failure_reason:
        yield f"Main failure reason: {topic.failure_reason}"
    if topic.failed_tools:
        tools = (f"{tool.name} ({tool.session_count:,})" for tool in topic.failed_tools)
        yield f"Failing tools: {', '.join(tools)}"
    rates = [point.resolution.value for point in topic.trend]
    if len(rates) > 1:
        top_level = len(_SPARKLINE_LEVELS) - 1
        bars = (
            " " if rate is None else _SPARKLINE_LEVELS[round(rate * top_level)] for rate in rates
        )
        yield f"Resolution over the period: {''.join(bars)}"
    yield f"Example threads: {', '.join(topic.examples[:3])}"
