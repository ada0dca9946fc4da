"""Lookup of the threads that a search text may name."""

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.search_text import MAX_QUERY_TOKEN_COUNT, Phrase
from monitor.domain.session import Session, normalize_thread_id
from monitor.sessions.listing import index_open_sessions
from monitor.sessions.queries.text import TextQuery
from monitor.storage import sessions
from monitor.storage.text_index import IDS_PER_HOUR, tokenize_thread_id

MAX_THREAD_MATCH_COUNT = 5
MIN_PARTIAL_ID_LENGTH = 4
#: A part that the ids of more sessions contain does not identify a thread.
_MAX_PARTIAL_MATCH_COUNT = 200


class ThreadMatch(Struct, frozen=True):
    project: Project
    thread_id: str
    #: Oldest first.
    sessions: list[Session]
    #: True if the search text is exactly this id, and this is the project that was searched.
    is_exact: bool


def find_threads(
    app_context: AppContext, project: Project, text: str, *, include_partial: bool
) -> list[ThreadMatch]:
    """Return up to MAX_THREAD_MATCH_COUNT threads, in any project, whose id is `text`.

    With `include_partial`, an id also matches in any letter case, and if one of its parts between
    punctuation begins with `text`. The exact match is first, and then the newest.
    """
    projects = {other.id: other for other in app_context.list_projects()}
    thread_id = normalize_thread_id(text)
    tokens = tokenize_thread_id(text)[:MAX_QUERY_TOKEN_COUNT]
    include_partial = include_partial and len(text) >= MIN_PARTIAL_ID_LENGTH and bool(tokens)
    for other in projects.values() if include_partial else ():
        index_open_sessions(app_context, other)
    # Retention deletes a session's document, so whole ids are also looked up in the sessions.
    thread_ids = {thread_id, thread_id.lower(), thread_id.upper()}
    matches = []
    with app_context.db.begin_read() as tx:
        if include_partial:
            query = TextQuery(tx, None, [Phrase(tuple(tokens), is_prefix=True)])
            document_ids = query.list_document_ids(_MAX_PARTIAL_MATCH_COUNT) or []
            session_ids = [document_id % IDS_PER_HOUR for document_id in document_ids]
            candidates = sessions.get_sessions_by_id(tx, session_ids).values()
            thread_ids.update(session.thread_id for session in candidates)
        for other in projects.values():
            sessions_by_thread = sessions.get_sessions_by_thread(tx, other.id, thread_ids)
            for found_id, thread_sessions in sessions_by_thread.items():
                is_exact = (other.id, found_id) == (project.id, thread_id)
                matches.append(ThreadMatch(other, found_id, thread_sessions, is_exact))
    matches.sort(key=lambda match: (match.is_exact, match.sessions[-1].ended_at, match.thread_id))
    return matches[::-1][:MAX_THREAD_MATCH_COUNT]
