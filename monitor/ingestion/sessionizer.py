"""Keeping the sessions of each thread consistent with its turns."""

from collections import defaultdict
from collections.abc import Sequence

from monitor.domain import boundaries
from monitor.domain.boundaries import SessionSpan
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session, SessionOrigin
from monitor.sessions.core import lifecycle
from monitor.storage import sessions, text_index, turns
from monitor.storage.database import Connection
from monitor.storage.turns import TurnHeader


def rebuild_sessions(
    tx: Connection,
    project: Project,
    changed_headers: Sequence[TurnHeader],
    origin: SessionOrigin,
    config: ProjectConfig,
) -> None:
    """Split the threads of `changed_headers` again, from the first session that may be affected.

    `changed_headers` holds both the new turns and those that they replaced. `project` must be
    locked.
    """
    change_times: dict[str, list[float]] = defaultdict(list)
    for header in changed_headers:
        if header.thread_id:
            change_times[header.thread_id].append(header.started_at)
    if not change_times:
        return

    earliest_change = min(map(min, change_times.values()))
    sessions_by_thread = sessions.get_sessions_by_thread(
        tx, project.id, change_times, earliest_change - config.max_gap_seconds
    )
    rebuild_starts = {thread_id: min(times) for thread_id, times in change_times.items()}
    for thread_id, stored_sessions in sessions_by_thread.items():
        if stored_sessions:
            first_start = stored_sessions[0].started_at
            rebuild_starts[thread_id] = min(rebuild_starts[thread_id], first_start)
    headers_by_thread = turns.get_headers_by_thread(
        tx, project.id, change_times, min(rebuild_starts.values())
    )

    new_sessions: list[Session] = []
    updates: list[tuple[Session, Session]] = []
    unmatched_sessions: list[Session] = []
    for thread_id, times in change_times.items():
        stored_sessions = sessions_by_thread[thread_id]
        turn_times = [
            (header.started_at, header.ended_at)
            for header in headers_by_thread[thread_id]
            if header.started_at >= rebuild_starts[thread_id]
        ]
        spans = boundaries.split_into_sessions(turn_times, config)
        stored_spans = [session.span for session in stored_sessions]
        matched_indexes = boundaries.match_stored_spans(stored_spans, spans)
        for span, index in zip(spans, matched_indexes, strict=True):
            session_origin = _resolve_origin(project, origin, span.ended_at)
            if index is None:
                new_sessions.append(Session(0, project.id, thread_id, session_origin, *span))
            elif _has_changed(stored_spans[index], span, times):
                session = stored_sessions[index]
                updates.append((session, lifecycle.reopen_session(session, span, session_origin)))
        unmatched_sessions += [
            session for index, session in enumerate(stored_sessions) if index not in matched_indexes
        ]

    sessions_to_delete = []
    for session in unmatched_sessions:
        if session.revision:
            # It has closed before and may have verdicts and labels. Keep it, outside the rates.
            updates.append((session, lifecycle.mark_session_merged(session)))
        else:
            sessions_to_delete.append(session)
    sessions.insert_sessions(tx, new_sessions)
    text_index.delete_documents(tx, [stored_session for stored_session, _ in updates])
    sessions.update_sessions(tx, project, updates)
    sessions.delete_sessions(tx, project, sessions_to_delete)


def _has_changed(stored_span: SessionSpan, span: SessionSpan, change_times: list[float]) -> bool:
    """Return whether the session's turn times differ, or it contains a changed turn."""
    return (
        span.started_at != stored_span.started_at
        or span.last_turn_at != stored_span.last_turn_at
        or span.ended_at != stored_span.ended_at
        or any(span.started_at <= timestamp <= span.last_turn_at for timestamp in change_times)
    )


def _resolve_origin(
    project: Project, writer_origin: SessionOrigin, ended_at: float
) -> SessionOrigin:
    """Return the origin of a session that ended at `ended_at`.

    A session that a backfill finds within a day of the watermark is live, so that it closes even
    if the backfill is never confirmed.
    """
    if writer_origin != "held" or project.live_from is None or project.read_until is None:
        return writer_origin
    is_live = ended_at >= max(project.live_from, project.read_until - DAY)
    return "live" if is_live else writer_origin
