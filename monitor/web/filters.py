"""Template filters that format values for the console. `templating` registers them."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from markupsafe import Markup, escape

from monitor import formatting
from monitor.domain.project import Project
from monitor.domain.signals import Signal, SignalValue
from monitor.formatting import format_metric_value
from monitor.health.core.conditions import LABEL_BY_KIND, ConditionKind
from monitor.reports.costs import format_unit_cost
from monitor.stats.estimates import Estimate

_STATE_LABELS = frozendict(
    open="Open",
    due="Waiting for the judge",
    judged="Judged",
    unsampled="Not sampled",
    excluded="Excluded by a rule",
    unreadable="Unreadable",
    failed="Set aside by the judge",
    merged="Merged",
    counted="Counted in the rates",
)


def format_condition_kind(kind: ConditionKind) -> str:
    return LABEL_BY_KIND[kind]


def format_label(value: SignalValue) -> str:
    """Format a name or value for display: `tool_failure` as "Tool failure", True as "Yes"."""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    text = str(value).replace("_", " ")
    return text[:1].upper() + text[1:]


def format_state(state: str) -> str:
    """Return the display text of a session state, or of the state group `counted`."""
    return _STATE_LABELS[state]


def format_number(value: float) -> str:
    """Round `value` to an integer with thousands separators."""
    return f"{value:,.0f}"


def format_percent(proportion: float | None, digits: int = 0) -> str:
    """Format `proportion` as a percentage with `digits` decimals, or None as an en dash."""
    return formatting.format_percent(proportion, digits, missing="\N{EN DASH}")


def format_cost(amount: float | None) -> str:
    """Format `amount` in dollars, or None as an en dash."""
    return "\N{EN DASH}" if amount is None else format_unit_cost(amount)


def format_time(timestamp: float, pattern: str = "{0.day} {0:%b %Y, %H:%M}") -> str:
    """Format `timestamp` in UTC. `pattern` is a `str.format` template that takes a datetime."""
    return pattern.format(datetime.fromtimestamp(timestamp, UTC))


def format_interval(estimate: Estimate, metric_name: str, project: Project) -> str:
    """Format the confidence interval of `estimate`, or state why it has none."""
    if estimate.is_exact:
        return "exact count"
    if estimate.high is None:
        return "no data"
    high = format_metric_value(estimate.high, metric_name, project)
    if estimate.low is None:
        return f"at most {high}"
    return f"{format_metric_value(estimate.low, metric_name, project)} to {high}"


def format_change(difference: float, metric_name: str, project: Project) -> str:
    """Format a signed `difference` in a metric, in percentage points if the metric is a rate."""
    sign = "+" if difference >= 0 else "\N{MINUS SIGN}"
    return sign + format_metric_value(abs(difference), metric_name, project).replace("%", " pts")


def render_inline_code(message: str) -> Markup:
    """Escape `message` and convert its backtick spans to `<code>` elements."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def render_citations(text: str, session_ids: Collection[int]) -> Markup:
    """Escape `text`, and link each `#ID` that is in `session_ids` to its session."""
    links = {
        f"#{session_id}": Markup('<a href="/sessions/{0}">#{0}</a>').format(session_id)
        for session_id in session_ids
    }
    return Markup().join(links.get(part, part) for part in re.split(r"(#\d+)", text))


def get_score_css_class(value: SignalValue, signal_name: str, signals: Mapping[str, Signal]) -> str:
    """Return `good`, `mixed` or `bad` for a signal's value, or "" if the value has no score.

    A neutral value is `mixed`. So is `partial`, although rates count it as bad.
    """
    signal = signals.get(signal_name)
    value_class = signal.classify_value(value) if signal else None
    if value_class is None:
        return ""
    return "mixed" if value_class == "neutral" or value == "partial" else value_class
