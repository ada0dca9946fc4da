"""Attribution to tools of the hand-offs that the judge detects and the rules miss."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from monitor.stats.containment import MAX_FALSE_HANDOFF_RATE
from monitor.stats.estimates import estimate_proportion

MAX_NAMED_TOOL_COUNT = 5
#: A tool is named if at least this many of its sessions, and this proportion, were handed off.
MIN_MISSED_COUNT = 3
MIN_HANDOFF_RATE = 0.6
#: That proportion must exceed the one of the other sessions by this much.
MIN_RATE_DIFFERENCE = 0.3
#: The proportion required of a tool that every session calls, which allows no comparison.
MIN_UNCOMPARED_HANDOFF_RATE = 0.9
_MAX_DISPLAYED_NAME_LENGTH = 80


class HandoffEvidence(Struct, frozen=True):
    """A judged session that the rules count as contained."""

    ended_at: float
    tools: Sequence[str]
    #: The judge's answer.
    is_handed_off: bool


class MissedHandoffs(Struct, frozen=True):
    """Evidence that the hand-off rules are incomplete."""

    #: The judge detected a hand-off in `missed_count` of `judged_count` contained sessions.
    missed_count: int
    judged_count: int
    #: The tools that explain them, the strongest evidence first. May be empty.
    tools: tuple[str, ...]
    #: The end time of the first session concerned.
    started_at: float


def attribute_missed_handoffs(evidence: Sequence[HandoffEvidence]) -> MissedHandoffs | None:
    """Return the missed hand-offs in `evidence`, or None if judge errors can explain them."""
    missed = [item for item in evidence if item.is_handed_off]
    tools: list[str] = []
    unexplained = evidence
    while len(tools) < MAX_NAMED_TOOL_COUNT and (tool := _find_handoff_tool(unexplained)):
        tools.append(tool)
        unexplained = [item for item in unexplained if tool not in item.tools]
    lower_limit = estimate_proportion(len(missed), len(evidence)).low or 0.0
    if not tools and (len(missed) < MIN_MISSED_COUNT or lower_limit <= MAX_FALSE_HANDOFF_RATE):
        return None
    started_at = min(
        item.ended_at for item in missed if not tools or any(tool in item.tools for tool in tools)
    )
    return MissedHandoffs(len(missed), len(evidence), tuple(tools), started_at)


def _find_handoff_tool(evidence: Sequence[HandoffEvidence]) -> str | None:
    """Return the qualifying tool whose hand-off rate has the highest lower confidence limit."""
    session_counts = Counter(tool for item in evidence for tool in item.tools)
    missed_counts = Counter(tool for item in evidence if item.is_handed_off for tool in item.tools)
    total_missed_count = sum(item.is_handed_off for item in evidence)
    lower_limits = {}
    for tool, missed_count in sorted(missed_counts.items()):
        min_rate = MIN_UNCOMPARED_HANDOFF_RATE
        if other_count := len(evidence) - session_counts[tool]:
            other_rate = (total_missed_count - missed_count) / other_count
            min_rate = max(MIN_HANDOFF_RATE, other_rate + MIN_RATE_DIFFERENCE)
        if missed_count >= max(MIN_MISSED_COUNT, min_rate * session_counts[tool]):
            lower_limits[tool] = estimate_proportion(missed_count, session_counts[tool]).low or 0.0
    return max(lower_limits, key=lower_limits.__getitem__, default=None)


def describe_missed_handoffs(missed: MissedHandoffs) -> str:
    """Return one line with the evidence, the tools concerned and the fix."""
    finding = (
        f"The judge found hand-offs in {missed.missed_count:,} of {missed.judged_count:,} sessions "
        "that the hand-off rules count as contained, so containment is not exact."
    )
    if not missed.tools:
        return (
            f"{finding} No tool explains them: add a rule to MONITOR_HANDOFF_WHEN, or check "
            "whether the agent announces hand-offs that it does not make."
        )
    return (
        f"{finding} Tools concerned: {format_tool_names(missed.tools)}. Add each to "
        "MONITOR_HANDOFF_TOOLS, or to MONITOR_NON_HANDOFF_TOOLS if it is no hand-off."
    )


def format_tool_names(tools: Sequence[str]) -> str:
    """Join `tools` on one line, each truncated to _MAX_DISPLAYED_NAME_LENGTH characters."""
    return ", ".join(" ".join(tool[:_MAX_DISPLAYED_NAME_LENGTH].split()) for tool in tools)
