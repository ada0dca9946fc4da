"""The tokens and cost of a trace, from its runs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from monitor.domain.conversation import AgentUsage
from monitor.sources.langsmith.runs import LangSmithRun

#: A larger token count or cost is invalid, and could overflow a database column.
MAX_USAGE_VALUE = 1e12


def compute_trace_usage(root: LangSmithRun, runs: Sequence[LangSmithRun]) -> AgentUsage | None:
    """Return the total usage of `root` and its descendants `runs`, or None if none reports any.

    A run may repeat the usage of the runs inside it, so only the innermost values are summed.
    """
    usages = [(run, usage) for run in (root, *runs) if (usage := _parse_run_usage(run))]
    if not usages:
        return None
    token_usages = _select_innermost(
        root, [(run, usage) for run, usage in usages if usage.input_tokens or usage.output_tokens]
    )
    cost_usages = _select_innermost(root, [(run, usage) for run, usage in usages if usage.cost_usd])
    return AgentUsage(
        sum(usage.input_tokens for usage in token_usages),
        sum(usage.output_tokens for usage in token_usages),
        sum(usage.cost_usd or 0 for usage in cost_usages) if cost_usages else None,
    )


def _select_innermost(
    root: LangSmithRun, usages: list[tuple[LangSmithRun, AgentUsage]]
) -> list[AgentUsage]:
    ancestor_ids: set[str] = set()
    for run, _ in usages:
        if run is not root:
            ancestor_ids.update((root.id, *(run.parent_run_ids or ())))
    return [usage for run, usage in usages if run.id not in ancestor_ids]


def _parse_run_usage(run: LangSmithRun) -> AgentUsage | None:
    """Return the usage that the server computed, or else the one that the SDK uploaded."""
    values = run.prompt_tokens, run.completion_tokens, run.total_cost
    if not any(values):
        uploaded = _get_usage_metadata(run.metadata) or _get_usage_metadata(run.outputs)
        if not uploaded:
            return None
        cost = uploaded.get("total_cost") or sum(
            _parse_amount(uploaded.get(key)) for key in ("input_cost", "output_cost")
        )
        values = uploaded.get("input_tokens"), uploaded.get("output_tokens"), cost
    input_tokens, output_tokens, cost_usd = map(_parse_amount, values)
    if not (input_tokens or output_tokens or cost_usd):
        return None
    return AgentUsage(int(input_tokens), int(output_tokens), cost_usd or None)


def _get_usage_metadata(fields: Any) -> dict[str, Any] | None:
    usage = fields.get("usage_metadata") if isinstance(fields, dict) else None
    return usage if isinstance(usage, dict) else None


def _parse_amount(value: Any) -> float:
    """Return `value` as a number, or 0 if it is invalid. Exports write a cost as a string."""
    amount = math.nan
    if value is not None:
        with suppress(TypeError, ValueError, OverflowError):
            amount = float(value)
    return amount if 0 <= amount <= MAX_USAGE_VALUE else 0
