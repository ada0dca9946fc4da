"""Pages of sessions, and the detail view of one session."""

import math
from collections.abc import Mapping
from copy import replace
from itertools import batched

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import DAY
from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.domain.session import Session, normalize_thread_id
from monitor.domain.signals import Signal
from monitor.domain.tally import OTHER_SEGMENT_VALUE, UNJUDGEABLE_STATES
from monitor.domain.verdict import Verdict
from monitor.sessions.filters import START_CURSOR, SearchCursor, SessionFilter
from monitor.sessions.queries.search import SessionSearch
from monitor.sessions.queries.text import list_unindexed_session_ids
from monitor.sessions.records import SessionRecord, load_records
from monitor.sessions.revisions import explain_exclusion, summarize_revision, summarize_turns
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE
from monitor.storage import projects, rollups, sessions, text_index, turns, verdicts
from monitor.storage.database import Connection

#: The number of open sessions that one transaction indexes.
_INDEX_BATCH_SIZE = 400
#: The largest integer that the databases accept as a parameter.
_MAX_SESSION_ID = 2**63 - 1
_SEGMENT_VALUE_LOOKBACK_DAYS = 7


class SessionListing(Struct, frozen=True):
    """One page of search results, newest first."""

    records: list[SessionRecord]
    #: The number of matches on all pages. It is None only if counting was optional, and slow.
    total_count: int | None
    #: The cursor of the next page, or None if there are no more matches.
    next_cursor: SearchCursor | None
    #: The number of matches on earlier pages, and the cursor of the previous page if there is
    #: one. Both are set only on request.
    offset: int = 0
    previous_cursor: SearchCursor | None = None


class SessionDetail(Struct, frozen=True):
    """One revision of a session."""

    record: SessionRecord
    #: The requested revision, to which `messages` and `verdict` belong.
    revision: int
    #: True if a later revision has replaced it, or the session has reopened.
    is_earlier_revision: bool
    messages: list[Message]
    verdict: Verdict | None
    #: The thread's other sessions, oldest first.
    siblings: list[Session]
    #: The times, metadata, hand-off and usage that belong to `messages`. None if the stored turns
    #: no longer produce the requested revision.
    facts: Session | None
    #: Which rule excludes the session, or "".
    exclusion_reason: str = ""


def build_session_listing(
    app_context: AppContext,
    project: Project,
    session_filter: SessionFilter,
    before: SearchCursor = START_CURSOR,
    limit: int = 50,
    *,
    needs_count: bool = False,
    needs_offset: bool = False,
) -> SessionListing:
    """Return up to `limit` sessions that match `session_filter` and are older than `before`."""
    session_filter = replace(session_filter, thread=normalize_thread_id(session_filter.thread))
    if session_filter.text:
        index_open_sessions(app_context, project)
    with app_context.db.begin_read() as tx:
        search = SessionSearch(tx, project, session_filter)
        # One match beyond the limit shows that there is a next page.
        keys = search.list_keys(before, limit + 1)
        next_cursor = keys[limit - 1] if len(keys) > limit else None
        is_complete = before == START_CURSOR and next_cursor is None
        total_count = len(keys) if is_complete else search.count_matches(allow_slow=needs_count)
        sessions_by_id = sessions.get_sessions_by_id(tx, [key.id for key in keys[:limit]])
        records = load_records(tx, project, [sessions_by_id[key.id] for key in keys[:limit]])
        if not needs_offset or before == START_CURSOR:
            return SessionListing(records, total_count, next_cursor)
        earlier_keys = search.list_keys(START_CURSOR, last_key=before)
        offset = len(earlier_keys)
        previous_cursor = earlier_keys[-limit - 1] if offset > limit else START_CURSOR
        return SessionListing(
            records, total_count, next_cursor, offset, previous_cursor if offset else None
        )


def index_open_sessions(app_context: AppContext, project: Project) -> None:
    """Index the open sessions whose turns have changed since the last search."""
    with app_context.db.begin_read() as tx:
        session_ids = list_unindexed_session_ids(tx, project.id)
    for id_batch in batched(session_ids, _INDEX_BATCH_SIZE, strict=False):
        with app_context.db.lock_project(project.id) as (tx, _):
            current_sessions = sessions.get_sessions_by_id(tx, id_batch).values()
            open_sessions = [session for session in current_sessions if session.state == "open"]
            records = load_records(tx, project, open_sessions)
            text_index.save_documents(tx, [(record.session, record.messages) for record in records])


def load_session_detail(
    app_context: AppContext, session_id: int, revision: int | None = None
) -> SessionDetail:
    """Return `revision` of a session, by default the latest.

    Raises NotFoundError if the session or the revision does not exist.
    """
    with app_context.db.begin_read() as tx:
        session = _require_session(tx, session_id)
        project = projects.get_project(tx, session.project_id)
        (record,) = load_records(tx, project, [session])
        sessions_by_thread = sessions.get_sessions_by_thread(tx, project.id, [session.thread_id])
        siblings = [
            sibling for sibling in sessions_by_thread[session.thread_id] if sibling.id != session.id
        ]
        config = app_context.settings.get_project_config(project.name)
        stored_turns = turns.load_session_turns(tx, [session])[session.id]
        if revision is None or (revision == session.revision and session.state != "open"):
            is_open = session.state == "open"
            return SessionDetail(
                record=record,
                revision=session.revision,
                is_earlier_revision=False,
                messages=record.messages,
                verdict=record.verdict,
                siblings=siblings,
                facts=summarize_turns(session, stored_turns, config) if is_open else session,
                exclusion_reason=explain_exclusion(session, stored_turns, config),
            )
        if not 1 <= revision <= session.revision:
            raise NotFoundError(f"Session {session_id} has no revision {revision}.")
        revision_verdicts = [
            stored.verdict for stored in record.verdicts if stored.revision == revision
        ]
        messages = verdicts.load_transcript(tx, session.id, revision) or []
        return SessionDetail(
            record=record,
            revision=revision,
            is_earlier_revision=True,
            messages=messages,
            verdict=revision_verdicts[-1] if revision_verdicts else None,
            siblings=siblings,
            facts=summarize_revision(session, stored_turns, messages, config),
        )


def get_session_project(app_context: AppContext, session_id: int) -> Project:
    """Return the project of a session. Raises NotFoundError if the session does not exist."""
    with app_context.db.begin_read() as tx:
        return projects.get_project(tx, _require_session(tx, session_id).project_id)


def find_session_by_id(tx: Connection, session_id: int) -> Session | None:
    """Return the session, or None. `session_id` may be user input of any magnitude."""
    if not 0 < session_id <= _MAX_SESSION_ID:
        return None
    return sessions.get_sessions_by_id(tx, [session_id]).get(session_id)


def _require_session(tx: Connection, session_id: int) -> Session:
    session = find_session_by_id(tx, session_id)
    if session is None:
        raise NotFoundError(f"There is no session {session_id}. Its thread may have been erased.")
    return session


def build_negative_outcome_filter(metric: str, signals: Mapping[str, Signal]) -> SessionFilter:
    """Return a filter for the sessions with a negative outcome on `metric`.

    A neutral value, the midpoint of a scale, counts as negative. If `metric` is a standard metric
    that is not among `signals`, no session matches.
    """
    if metric == CONTAINMENT:
        return SessionFilter(handed_off=True)
    if metric == UNJUDGEABLE:
        return SessionFilter(states=list(UNJUDGEABLE_STATES))
    if metric == "automated_resolution":
        return SessionFilter(automated=False)
    if metric not in signals:
        return SessionFilter(signals={metric: []})
    signal = signals[metric]
    negative_values = [
        value for value in signal.values if signal.classify_value(value) in ("bad", "neutral")
    ]
    return SessionFilter(signals={metric: negative_values})


def list_segment_values(
    app_context: AppContext, project: Project, since: float | None = None, until: float = math.inf
) -> dict[str, list[str]]:
    """Return the most frequent values of each segment key in [since, until), sorted.

    `since` defaults to seven UTC days ago.
    """
    values_by_key = {}
    with app_context.db.begin_read() as tx:
        if since is None:
            since = (app_context.db.now(tx) // DAY - _SEGMENT_VALUE_LOOKBACK_DAYS) * DAY
        for key in project.segments:
            tallies = rollups.load_segment_tallies(tx, project, key, since, until)
            values_by_key[key] = sorted(tallies.keys() - {OTHER_SEGMENT_VALUE})
    return values_by_key
