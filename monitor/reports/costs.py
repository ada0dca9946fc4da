"""Descriptions of the cost of outcomes that the console and the report share."""

from collections.abc import Callable

from monitor.formatting import format_usd
from monitor.stats.estimates import Estimate
from monitor.stats.rates import TallySummary


def describe_costs(summary: TallySummary) -> list[tuple[str, str]]:
    """Return a (label, text) pair for each figure of `summary.costs` that is known."""
    costs = summary.costs
    rows = []
    if costs.agent_cost_per_session_usd is not None:
        text = format_unit_cost(costs.agent_cost_per_session_usd)
        if costs.sessions_with_cost < summary.session_count:
            text += f" ({costs.sessions_with_cost:,} of {summary.session_count:,} report a cost)"
        rows.append(("agent cost per session", text))
    if text := _format_estimate(costs.agent_cost_per_resolution_usd, format_unit_cost):
        rows.append(("agent cost per resolution", text))
    input_tokens, output_tokens = costs.input_tokens_per_session, costs.output_tokens_per_session
    if input_tokens is not None and output_tokens is not None:
        rows.append(
            ("agent tokens per session", f"{input_tokens:,.0f} in, {output_tokens:,.0f} out")
        )
    if costs.reply_seconds is not None:
        rows.append(("mean reply time", f"{costs.reply_seconds:,.1f} s"))
    if text := _format_estimate(costs.handoff_cost_usd, format_usd):
        if costs.handoffs.value is not None:
            text += f" for {costs.handoffs.value:,.0f}"
        rows.append(("cost of hand-offs", text))
    return rows


def format_unit_cost(amount: float) -> str:
    """Format the cost of one session, which is often a few cents or less."""
    return format_usd(amount, 4 if 0 < amount < 1 else 2)


def _format_estimate(estimate: Estimate, format_value: Callable[[float], str]) -> str:
    if estimate.low is None:
        return ""
    if estimate.high is None:
        return f"at least {format_value(estimate.low)}"
    interval = f"{format_value(estimate.low)} to {format_value(estimate.high)}"
    if estimate.value is None:
        return f"unknown ({interval})"
    value = format_value(estimate.value)
    return value if estimate.is_exact else f"{value} ({interval})"
