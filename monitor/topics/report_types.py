"""The figures that the Topics page, `monitor topics` and the digest show, and their JSON."""

from typing import Any

import msgspec
from msgspec import Struct, field

from monitor.stats.estimates import Estimate


class TrendPoint(Struct, frozen=True):
    """One step of a topic's trend."""

    start: float
    session_count: int = field(name="sessions")
    resolution: Estimate


class ToolFailures(Struct, frozen=True):
    name: str
    #: The number of the topic's sessions in which the tool failed.
    session_count: int = field(name="sessions")


class TopicFigures(Struct, frozen=True, kw_only=True):
    """One topic in one period. The serialized names are the keys of `monitor topics --json`."""

    id: int
    name: str
    #: The name for notifications, which holds no customer text.
    public_name: str
    #: An estimate by weights, if only sampled sessions have a topic.
    session_count: int = field(name="sessions")
    resolution: Estimate
    containment: Estimate
    #: The weighted number of sessions that were not resolved, in the period and per week.
    unresolved_sessions: Estimate
    unresolved_per_week: Estimate
    #: The weighted number of hand-offs in the period, or None if it is unknown.
    handoff_count: float | None = field(name="handoffs")
    #: None without MONITOR_HANDOFF_COST_USD.
    handoff_cost_usd: float | None
    #: The most frequent value of the `failure_reason` signal other than "none".
    failure_reason: str | None
    failed_tools: list[ToolFailures]
    is_new: bool
    is_surging: bool
    is_pinned: bool
    trend: list[TrendPoint]
    #: Why it fails, by the judge's model, or empty. It cites `cited_session_ids` as `#ID`.
    summary: str
    cited_session_ids: list[int]
    #: The thread ids of recent sessions, unresolved ones first, and the ids of those sessions.
    examples: list[str]
    example_session_ids: list[int]


class TopicReport(Struct, frozen=True, kw_only=True):
    """The topics of one project that have sessions in a period, in the order to fix them."""

    topics: list[TopicFigures]
    #: The period's closed sessions that have no topic.
    unassigned_count: int = field(name="unassigned_sessions")
    #: How many more sessions the first fit needs, or 0.
    needed_count: int = field(name="sessions_needed")
    #: Why there are no topics, or why they may be outdated. Empty if neither applies.
    notice: str
    #: The length of a step of each trend.
    trend_step_seconds: int

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = msgspec.to_builtins(self)
        return body
