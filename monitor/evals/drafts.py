"""Drafting of eval cases from stored production sessions. Nothing is written to the database."""

import re
from collections.abc import Iterator, Sequence
from copy import replace
from typing import Any

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.verdict import Verdict
from monitor.evals.core.drafts import draft_case, is_unresolved_or_partial
from monitor.evals.sources import build_source
from monitor.sessions.filters import START_CURSOR, SessionFilter
from monitor.sessions.listing import SessionDetail, build_session_listing
from monitor.sessions.records import SessionRecord, load_thread_records
from monitor.storage.redaction_key import load_redaction_key
from monitor.transcripts.redaction import Redactor, redact_messages

#: A shorter thread id, such as `17`, identifies nobody and is likely to occur by chance.
_MIN_IDENTIFYING_LENGTH = 6
#: Each page has its own timeout, so this bounds the duration of a search for sessions to draft.
_MAX_SEARCH_PAGE_COUNT = 20


def draft_case_from_record(context: AppContext, record: SessionRecord) -> dict[str, Any]:
    """Draft a case from the latest revision of a session."""
    return _draft_redacted_case(context, record, record.messages, record.verdict)


def draft_case_from_revision(context: AppContext, detail: SessionDetail) -> dict[str, Any]:
    """Draft a case from the revision that `detail` holds."""
    return _draft_redacted_case(context, detail.record, detail.messages, detail.verdict)


def draft_cases_from_search(
    context: AppContext, project: Project, session_filter: SessionFilter, limit: int
) -> list[dict[str, Any]]:
    """Draft up to `limit` cases from the latest sessions that match `session_filter`.

    Skip the sessions that have no user text, or the same user text as a later one.
    """
    cases_by_texts: dict[tuple[str, ...], dict[str, Any]] = {}
    for record in _iter_matching_records(context, project, session_filter):
        user_texts = tuple(
            " ".join(message.text.casefold().split())
            for message in record.messages
            if message.role == "user" and message.text.strip()
        )
        if user_texts and user_texts not in cases_by_texts:
            cases_by_texts[user_texts] = draft_case_from_record(context, record)
            if len(cases_by_texts) == limit:
                break
    return list(cases_by_texts.values())


def _iter_matching_records(
    context: AppContext, project: Project, session_filter: SessionFilter
) -> Iterator[SessionRecord]:
    cursor = START_CURSOR
    for _ in range(_MAX_SEARCH_PAGE_COUNT):
        listing = build_session_listing(context, project, session_filter, cursor)
        yield from listing.records
        if listing.next_cursor is None:
            return
        cursor = listing.next_cursor


def _draft_redacted_case(
    context: AppContext, record: SessionRecord, messages: Sequence[Message], verdict: Verdict | None
) -> dict[str, Any]:
    """Draft a case, in the suite file's format, from `messages` of one session.

    A case goes into version control, which erasure cannot reach. So it refers to the session by
    number, and its text is redacted again with today's rules, with no category exempt.
    """
    session = record.session
    patterns = context.settings.get_project_config(record.project.name).redact_patterns
    if len(session.thread_id) >= _MIN_IDENTIFYING_LENGTH and not session.thread_id.isalpha():
        patterns += (re.escape(session.thread_id),)
    with context.db.begin_read() as tx:
        redactor = Redactor(load_redaction_key(tx), patterns)
        source = build_source(tx, record.project, session)
    reasoning = Message("assistant", verdict.reasoning if verdict else "")
    *messages, reasoning = redact_messages([*messages, reasoning], redactor)
    verdict = verdict and replace(verdict, reasoning=reasoning.text)
    return draft_case(source, messages, verdict)


def draft_case_from_thread(
    context: AppContext, thread_id: str, project_name: str | None
) -> dict[str, Any]:
    """Draft a case from the thread's latest unresolved or partial session, or else its latest.

    Raise MonitorError if `thread_id` is unknown, or exists in several projects.
    """
    records = load_thread_records(context, thread_id, project_name)
    if not records:
        raise MonitorError(
            f"Thread {thread_id!r} not found in {context.db} (ids must match exactly). "
            "For a thread of `monitor demo`, use “Make a test case” in the demo's console."
        )
    project_names = sorted({record.project.name for record in records})
    if len(project_names) > 1:
        raise MonitorError(
            f"Thread {thread_id!r} exists in several projects: {', '.join(project_names)}. "
            "Select one with --project."
        )
    selected_record = max(
        records,
        key=lambda record: (is_unresolved_or_partial(record.verdict), record.session.ended_at),
    )
    return draft_case_from_record(context, selected_record)
