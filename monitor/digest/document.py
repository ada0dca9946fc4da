"""The text of a digest. It contains no conversation text and no thread id."""

from datetime import UTC, datetime

from msgspec import Struct

from monitor.comparisons.comparison import SegmentComparison
from monitor.comparisons.descriptions import describe_verdict, format_change, format_difference
from monitor.digest.builder import WEEK
from monitor.digest.model import Digest
from monitor.domain.durations import DAY, HOUR
from monitor.domain.timestamps import format_utc_minute
from monitor.formatting import (
    escape_markdown,
    format_count,
    format_metric_value,
    format_percent,
    format_usd,
)
from monitor.incidents.core.model import Incident
from monitor.reports.costs import describe_costs
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import UNJUDGEABLE, define_metrics
from monitor.topics.report_types import TopicFigures

PRIORITY_TOPIC_COUNT = 3
MAX_LISTED_COUNT = 5
#: As a fraction of a metric's range. At high volume, a smaller difference can be significant.
MIN_REPORTED_CHANGE = 0.01


class DigestSection(Struct, frozen=True):
    """Plain text. Names in it are untrusted."""

    heading: str
    lines: list[str]


def build_digest_title(digest: Digest) -> str:
    since, until = (datetime.fromtimestamp(time, UTC) for time in (digest.since, digest.until))
    name = "Weekly digest" if _is_weekly(digest) else "Digest"
    return f"{name} for {digest.project.name}: {since:%Y-%m-%d} to {until:%Y-%m-%d}"


def build_digest_sections(digest: Digest) -> list[DigestSection]:
    """Return the sections in display order. An empty period has only its summary and incidents."""
    summary_section = DigestSection("Summary", _describe_summary(digest))
    incident_section = DigestSection("Incidents", _describe_incidents(digest.incidents))
    if not digest.summary.session_count:
        return [summary_section, incident_section]
    sections = [
        summary_section,
        DigestSection("Rates", _describe_rates(digest)),
        DigestSection("Topics to fix first", _describe_priority_topics(digest)),
        DigestSection("New topics", _describe_new_topics(digest)),
        DigestSection("Releases", _describe_releases(digest)),
        incident_section,
        DigestSection("Cost", _describe_costs(digest)),
    ]
    return [section for section in sections if section.lines]


def render_markdown(digest: Digest, link_base: str) -> str:
    """Return the digest as Markdown, in which the console's is the only link."""
    blocks = [f"# {_escape_line(build_digest_title(digest))}"]
    for section in build_digest_sections(digest):
        blocks.append(f"## {section.heading}")
        blocks.append("\n".join(f"- {_escape_line(line)}" for line in section.lines))
    blocks.append(f"[Open the console]({link_base}{digest.console_path})")
    return "\n\n".join(blocks) + "\n"


def _escape_line(line: str) -> str:
    # A dollar amount stays readable where the Markdown is pasted as plain text.
    return escape_markdown(line).replace("\\$", "$")


def _is_weekly(digest: Digest) -> bool:
    return abs(digest.until - digest.since - WEEK) < HOUR


def _name_previous_period(digest: Digest) -> str:
    return "the week before" if _is_weekly(digest) else "the period before"


def _describe_summary(digest: Digest) -> list[str]:
    summary, comparison, project = digest.summary, digest.period_comparison, digest.project
    if not summary.session_count:
        lines = ["No session was recorded. Check that the agent's traces are arriving."]
    else:
        previous_text = "none"
        if comparison:
            previous_text = f"{comparison.baseline.summary.session_count:,}"
        lines = [
            f"{format_count(summary.session_count, 'session')}, against {previous_text} "
            f"{_name_previous_period(digest)}. {summary.judged_count:,} of them were judged."
        ]
    if project.read_until is not None and project.read_until < digest.until - HOUR:
        lines.append(
            f"Incomplete: sessions after {format_utc_minute(project.read_until)} are not read yet."
        )
    first_time = 2 * digest.since - digest.until if comparison else digest.since
    if project.read_from is not None and first_time + DAY < project.read_from < digest.until:
        lines.append(f"Monitoring covers the sessions from {format_utc_minute(project.read_from)}.")
    if queued_count := summary.state_counts.get("due", 0):
        lines.append(f"Not judged yet: {format_count(queued_count, 'session')}.")
    return lines + (comparison.warnings if comparison else [])


def _describe_rates(digest: Digest) -> list[str]:
    lines = []
    for name, estimate in digest.summary.metrics.items():
        if name == UNJUDGEABLE and not estimate.value:
            continue
        if estimate.value is not None:
            text = _format_estimate(estimate, name, digest)
            lines.append(f"{_format_name(name)}: {text}{_describe_change(digest, name)}.")
        elif name == "resolution":
            lines.append("Resolution: unknown, because too few sessions have a verdict.")
    if digest.corrected_resolution.value is not None:
        text = _format_estimate(digest.corrected_resolution, "resolution", digest)
        lines.append(f"Resolution, corrected by your team's labels: {text}.")
    return [*lines, "Ranges in parentheses are 95% confidence intervals."]


def _describe_change(digest: Digest, name: str) -> str:
    """Return the clause that compares the metric `name` with the previous period, or ""."""
    metric = digest.period_comparison.metrics.get(name) if digest.period_comparison else None
    if metric is None or metric.baseline.value is None:
        return ""
    previous_value = format_metric_value(metric.baseline.value, name, digest.project)
    previous_text = f"{previous_value} {_name_previous_period(digest)}"
    change = metric.adjusted.value
    if change is None:
        return f", not comparable with {_name_previous_period(digest)}"
    definition = define_metrics(digest.project.signals)[name]
    min_change = MIN_REPORTED_CHANGE * (definition.max_score - definition.min_score)
    if metric.verdict == "undecided" or abs(change) < min_change:
        return f", no clear change from {previous_text}"
    text = (
        f", {metric.verdict} than {previous_text} ({format_change(change, name, digest.project)})"
    )
    if (comparison := digest.adjusted_comparison) and comparison.adjusted_for:
        adjusted = comparison.metrics[name]
        is_mix_shift = (
            adjusted.adjusted.value is not None and adjusted.adjusted.value / change < 0.5
        )
        if is_mix_shift and adjusted.verdict != metric.verdict:
            text += ", mostly because the mix of topics changed"
    return text


def _describe_priority_topics(digest: Digest) -> list[str]:
    report = digest.topic_report
    if not report.topics:
        return ["No topics are available. The Topics page of the console gives the reason."]
    topics = [topic for topic in report.topics if topic.unresolved_sessions.value]
    topics = topics[:PRIORITY_TOPIC_COUNT]
    lines = [_describe_topic(topic) for topic in topics]
    if any(topic.public_name != topic.name for topic in topics):
        lines.append("A numbered topic is named by customers' words, which only the console shows.")
    return lines or ["No topic has a session that is known to be unresolved."]


def _describe_topic(topic: TopicFigures) -> str:
    unresolved_count = round(topic.unresolved_sessions.value or 0)
    text = (
        f'"{topic.public_name}": about {format_count(unresolved_count, "unresolved session")}, '
        f"with {format_percent(topic.resolution.value, missing='an unknown share')} resolved."
    )
    if topic.failure_reason:
        text += f" Most common failure: {topic.failure_reason.replace('_', ' ')}."
    if topic.handoff_cost_usd:
        text += f" Its hand-offs cost {format_usd(topic.handoff_cost_usd)}."
    return text


def _describe_new_topics(digest: Digest) -> list[str]:
    topics = digest.topic_report.topics
    lines = [
        f'"{topic.public_name}": {format_count(topic.session_count, "session")}, with '
        f"{format_percent(topic.resolution.value, missing='an unknown share')} resolved."
        for topic in topics
        if topic.is_new
    ]
    return _limit_lines(lines) or (["None."] if topics else [])


def _describe_releases(digest: Digest) -> list[str]:
    if not digest.release_key:
        return ["No release is recorded. Add the metadata key release to the agent's traces."]
    lines = [_describe_release(comparison) for comparison in digest.release_comparisons]
    return lines or ["No new release with enough sessions to compare."]


def _describe_release(comparison: SegmentComparison) -> str:
    sentences = [describe_verdict(comparison).replace("automated_res", "automated res")]
    resolution = comparison.metrics.get("resolution")
    if resolution and resolution.adjusted.value is not None:
        difference = format_difference(resolution.adjusted, "resolution", comparison.project)
        condition = " at an equal mix of topics" if comparison.adjusted_for else ""
        sentences.append(f"Resolution{condition}: {difference}.")
    return " ".join([*sentences, *comparison.warnings])


def _describe_incidents(incidents: list[Incident]) -> list[str]:
    lines = []
    for incident in incidents:
        start_text = format_utc_minute(incident.started_at)
        if incident.ended_at is None:
            text = f"Still open, since {start_text}: {incident.title}."
        else:
            text = f"{start_text} to {format_utc_minute(incident.ended_at)}: {incident.title}."
        if incident.end_reason == "accepted":
            text += " The new level was accepted."
        if count := incident.impact.extra_unresolved_count:
            text += f" About {format_count(count, 'more session')} than usual went unresolved."
        if segments := incident.impact.segments:
            text += f" Probable cause: {segments[0].key}={segments[0].value}."
        lines.append(text)
    return _limit_lines(lines) or ["None."]


def _describe_costs(digest: Digest) -> list[str]:
    rows = describe_costs(digest.summary)
    lines = [f"{label.capitalize()}: {text}." for label, text in rows if "cost" in label]
    if agent_cost_usd := digest.summary.costs.agent_cost_usd:
        lines.insert(0, f"Agent: {format_usd(agent_cost_usd)} in total.")
    if digest.judge_cost_usd:
        lines.append(f"Judging these sessions: {format_usd(digest.judge_cost_usd)}.")
    return lines or ["No cost is recorded."]


def _limit_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - MAX_LISTED_COUNT
    if omitted_count <= 0:
        return lines
    return [*lines[:MAX_LISTED_COUNT], f"And {omitted_count:,} more, in the console."]


def _format_name(metric_name: str) -> str:
    if metric_name == UNJUDGEABLE:
        return "Sessions that could not be judged"
    return metric_name.replace("_", " ").capitalize()


def _format_estimate(estimate: Estimate, name: str, digest: Digest) -> str:
    value, low, high = (
        "?" if number is None else format_metric_value(number, name, digest.project)
        for number in (estimate.value, estimate.low, estimate.high)
    )
    signal = digest.project.signals.get(name)
    if signal is not None and signal.is_ordinal:
        value += f" of {signal.score_range[1]:g}"
    return value if estimate.is_exact else f"{value} ({low} to {high})"
