"""Checks of a project's hand-off rules against its stored sessions."""

import math

from monitor.context import AppContext
from monitor.domain import handoff
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.tally import MISSED_HANDOFF_MEASURE
from monitor.sessions.core.missed_handoffs import (
    MAX_NAMED_TOOL_COUNT,
    MIN_MISSED_COUNT,
    MissedHandoffs,
    attribute_missed_handoffs,
    describe_missed_handoffs,
    format_tool_names,
)
from monitor.sessions.queries import handoffs
from monitor.storage import rollups
from monitor.storage.database import Connection

#: A check reads at most this many sessions, the latest first.
MAX_CHECKED_SESSION_COUNT = 2000
DIAGNOSIS_PERIOD_SECONDS = 7 * DAY


def find_missed_handoffs(
    tx: Connection, project: Project, since: float, until: float = math.inf
) -> MissedHandoffs | None:
    """Return the hand-offs of a period that the rules miss, or None if there is no evidence."""
    tally = rollups.load_total_tally(tx, project, since, until)
    missed_count = sum(
        count for key, count in tally.items() if key.measure == MISSED_HANDOFF_MEASURE and key.value
    )
    if missed_count < MIN_MISSED_COUNT:
        return None
    return attribute_missed_handoffs(
        handoffs.list_handoff_evidence(tx, project.id, since, MAX_CHECKED_SESSION_COUNT, until)
    )


def diagnose_handoff_rules(context: AppContext, project_name: str) -> list[str]:
    """Return a message for each gap in the rules that the project's latest week of sessions shows.

    The result is empty if the project is not stored yet.
    """
    config = context.settings.get_project_config(project_name)
    project = context.find_project(project_name)
    if project is None:
        return []
    with context.db.begin_read() as tx:
        day_starts = [start for start, _ in rollups.iter_tally_series(tx, project.id, DAY)]
        since = max(day_starts, default=0) - DIAGNOSIS_PERIOD_SECONDS
        missed = find_missed_handoffs(tx, project, since)
        tools = handoffs.list_handoff_session_tools(
            tx, project.id, since, MAX_CHECKED_SESSION_COUNT
        )
    messages = [describe_missed_handoffs(missed)] if missed else []
    unlisted_tools = [
        tool
        for tool in sorted(tools)
        if handoff.is_handoff_tool_name(tool)
        and not (
            handoff.is_named_handoff_tool(tool, config) or handoff.is_exempt_tool(tool, config)
        )
    ]
    if unlisted_tools and config.handoff_tools:
        messages.append(
            "These tools are not in MONITOR_HANDOFF_TOOLS, and count as hand-offs by their names: "
            f"{format_tool_names(unlisted_tools[:MAX_NAMED_TOOL_COUNT])}. Add each to it, or to "
            "MONITOR_NON_HANDOFF_TOOLS if it is no hand-off."
        )
    return messages
