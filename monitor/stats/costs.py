"""The cost of outcomes: the agent's usage per session and per resolution, and hand-offs."""

from collections.abc import Mapping

from msgspec import Struct

from monitor.domain.signals import SignalValue
from monitor.domain.usage_tally import (
    COST_FIELD,
    INPUT_TOKENS_FIELD,
    OUTPUT_TOKENS_FIELD,
    REPLY_TIME_FIELD,
    UsageField,
)
from monitor.stats.estimates import ZERO_WEIGHT_SUMS, Estimate, WeightSums


class OutcomeCosts(Struct, frozen=True):
    """The costs of one period or segment. The field names are public JSON.

    A mean is over the sessions that report the field, and is None if there is none.
    """

    #: The number of sessions whose traces report the agent's cost.
    sessions_with_cost: int = 0
    #: The sum over those sessions.
    agent_cost_usd: float | None = None
    agent_cost_per_session_usd: float | None = None
    #: The cost per session, divided by the proportion of all sessions that are resolved.
    agent_cost_per_resolution_usd: Estimate = Estimate()
    input_tokens_per_session: float | None = None
    output_tokens_per_session: float | None = None
    #: The mean of each session's mean reply time.
    reply_seconds: float | None = None
    #: The number of sessions that were handed off.
    handoffs: Estimate = Estimate()
    #: `handoffs`, multiplied by the project's `handoff_cost_usd`. Unknown without that setting.
    handoff_cost_usd: Estimate = Estimate()


def compute_outcome_costs(
    usage_sums: Mapping[SignalValue, WeightSums],
    session_weight: float,
    resolved_proportion: Estimate,
    containment: Estimate,
    handoff_cost_usd: float | None,
) -> OutcomeCosts:
    """Compute the costs of `session_weight` sessions, whose usage entries sum to `usage_sums`."""

    def compute_mean(field: UsageField) -> float | None:
        _, weight, _ = usage_sums.get(field.count_key.value, ZERO_WEIGHT_SUMS)
        _, amount, _ = usage_sums.get(field.sum_key.value, ZERO_WEIGHT_SUMS)
        return amount / field.scale / weight if weight else None

    cost_count, cost_weight, _ = usage_sums.get(COST_FIELD.count_key.value, ZERO_WEIGHT_SUMS)
    mean_cost = compute_mean(COST_FIELD)
    return OutcomeCosts(
        sessions_with_cost=cost_count,
        agent_cost_usd=None if mean_cost is None else round(mean_cost * cost_weight, 9),
        agent_cost_per_session_usd=mean_cost,
        agent_cost_per_resolution_usd=_divide_cost(mean_cost, resolved_proportion, session_weight),
        input_tokens_per_session=compute_mean(INPUT_TOKENS_FIELD),
        output_tokens_per_session=compute_mean(OUTPUT_TOKENS_FIELD),
        reply_seconds=compute_mean(REPLY_TIME_FIELD),
        handoffs=_scale_complement(containment, session_weight),
        handoff_cost_usd=(
            Estimate()
            if handoff_cost_usd is None
            else _scale_complement(containment, session_weight * handoff_cost_usd)
        ),
    )


def _divide_cost(mean_cost: float | None, proportion: Estimate, session_weight: float) -> Estimate:
    """Return `mean_cost / proportion`. A limit is None where the proportion is 0."""
    if mean_cost is None:
        return Estimate()
    value, low, high = (
        mean_cost / divisor if divisor else None
        for divisor in (proportion.value, proportion.high, proportion.low)
    )
    if value is None or proportion.value is None:
        return Estimate(low=low, high=high, sample_size=proportion.sample_size)
    total_cost, resolved_weight = mean_cost * session_weight, proportion.value * session_weight
    return Estimate(value, low, high, total_cost, resolved_weight, proportion.sample_size)


def _scale_complement(proportion: Estimate, factor: float) -> Estimate:
    """Return `(1 - proportion) * factor`. If `proportion` has no lower limit, it is 0."""
    if proportion.high is None:
        return Estimate()

    def scale(limit: float) -> float:
        return round((1 - limit) * factor, 6)

    value = None if proportion.value is None else scale(proportion.value)
    return Estimate(
        value=value,
        low=scale(proportion.high),
        high=scale(proportion.low or 0.0),
        numerator=value or 0.0,
        denominator=float(value is not None),
        sample_size=proportion.sample_size,
        is_exact=proportion.is_exact,
    )
