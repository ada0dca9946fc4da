"""Stored sessions as dataclasses, which `pandas.DataFrame` accepts directly."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from monitor.api.database import is_database_missing, open_context
from monitor.api.periods import TimeArgument, parse_period_arguments
from monitor.api.settings import resolve_settings
from monitor.config.settings import Settings
from monitor.domain.periods import Period
from monitor.domain.project import Project
from monitor.domain.session import SessionState
from monitor.domain.signals import SignalValue
from monitor.sessions.records import iter_project_records, serialize_session


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    """One line of `monitor export`, with the same names and values."""

    project: str
    thread_id: str
    #: ISO 8601, in UTC.
    started_at: str
    ended_at: str
    state: SessionState
    #: Why there is no verdict.
    reason: str | None
    revision: int
    returns: int
    handed_off: bool
    handoff_decided_by: str | None
    #: A rate weights a judged session by the inverse of this.
    sample_probability: float | None
    #: These five are None without a verdict.
    signals: dict[str, SignalValue] | None
    reasoning: str | None
    evidence: list[int] | None
    shortened: str | None
    judge_version: str | None
    metadata: dict[str, str]
    ratings: dict[str, float]
    #: With the keys `id` and `name`.
    topic: dict[str, Any] | None
    tools: list[str] | None
    failed_tools: list[str] | None
    #: With the keys `input_tokens`, `output_tokens` and `cost_usd`.
    agent_usage: dict[str, Any] | None
    reply_seconds: float | None
    #: Redacted. Each has the keys `role`, `text` and `tool_calls`.
    messages: list[dict[str, Any]] = field(repr=False)


def load_sessions(
    since: TimeArgument | None = "all",
    until: TimeArgument | None = None,
    *,
    project: str | None = None,
    settings: Settings | None = None,
) -> Generator[Session]:
    """Stream the sessions that ended in [since, until), of `project` or of every project.

    The arguments are checked at the call: it raises InvalidArgumentError, NotFoundError for an
    unknown project, or StoreError. A connection is open from the first item until the iterator is
    exhausted or closed.
    """
    settings = resolve_settings(settings)
    if project is None and is_database_missing(settings):
        return _iter_sessions(settings, [], parse_period_arguments(since, until, time.time()))
    with open_context(settings) as context:
        period = parse_period_arguments(since, until, context.now())
        return _iter_sessions(settings, context.list_projects(project), period)


def _iter_sessions(
    settings: Settings, projects: Sequence[Project], period: Period
) -> Generator[Session]:
    if not projects:
        return
    with open_context(settings) as context:
        for project in projects:
            for record in iter_project_records(context, project, *period):
                fields = serialize_session(record)
                if fields["evidence"] is not None:
                    fields["evidence"] = list(fields["evidence"])
                yield Session(**{name: fields[name] for name in Session.__dataclass_fields__})
