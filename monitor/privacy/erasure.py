"""Erasure of threads on request."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, StoreError
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session, normalize_thread_id
from monitor.ingestion.sessionizer import rebuild_sessions
from monitor.storage import projects, retention, sessions, staging, tombstones, topics, turns
from monitor.storage.database import Connection


class ErasureResult(Struct, frozen=True):
    """The outcome of `erase_threads`."""

    #: The number of deleted sessions by (project name, thread id). Each key has a tombstone.
    session_counts: dict[tuple[str, str], int]
    #: Why SQLite's files still contain the deleted text, or empty. Repeating the call purges it.
    purge_error: str = ""


def erase_threads(
    app_context: AppContext, *thread_ids: str, project_name: str | None = None
) -> ErasureResult:
    """Erase threads from the project `project_name`, or from every project, even a future one.

    The same runs are also erased wherever else they are stored: under another thread key, or under
    another project name. Each thread gets a tombstone, even if it is not stored yet, so ingestion
    ignores its traces. Raises MonitorError, before erasing anything, if an id is invalid or no
    project matches.
    """
    _validate_thread_ids(thread_ids)
    unique_thread_ids = list(dict.fromkeys(map(normalize_thread_id, thread_ids)))
    names = _select_project_names(app_context, project_name)
    session_counts = {}
    with app_context.db.begin_write() as tx:
        # Ingestion and the worker take the project locks too, so a concurrent write sees the
        # tombstones, or that the session is deleted.
        all_names = sorted({*names, *(project.name for project in projects.list_projects(tx))})
        all_projects = [projects.get_or_create_project(tx, name) for name in all_names]
        selected_ids = {project.id for project in all_projects if project.name in names}
        for project_id in selected_ids if project_name else [tombstones.ALL_PROJECTS]:
            tombstones.insert_thread_tombstones(tx, project_id, unique_thread_ids)
        configs = {name: app_context.settings.get_project_config(name) for name in all_names}
        for thread_key in filter(None, {configs[name].thread_key for name in names}):
            tombstones.insert_thread_key(tx, thread_key)

        for thread_id in unique_thread_ids:
            run_ids = turns.list_thread_run_ids(tx, selected_ids, thread_id)
            tombstones.insert_run_tombstones(tx, run_ids)
            for project in all_projects:
                is_selected = project.id in selected_ids
                deleted_count = _erase_runs(tx, project, run_ids, configs[project.name])
                if is_selected:
                    deleted_count += _erase_thread(tx, project, thread_id)
                if is_selected or deleted_count:
                    session_counts[project.name, thread_id] = deleted_count
    return ErasureResult(session_counts, purge_database_files(app_context))


def purge_database_files(app_context: AppContext) -> str:
    """Remove deleted and replaced text from SQLite's files. Return why that failed, or ""."""
    try:
        is_purged = app_context.db.purge_deleted_rows()
    except StoreError as error:
        return str(error)
    return "" if is_purged else "Another connection has an open read transaction."


def _validate_thread_ids(thread_ids: Sequence[str]) -> None:
    for thread_id in thread_ids:
        is_valid_unicode = thread_id.encode(errors="replace").decode() == thread_id
        if not (thread_id.strip() and is_valid_unicode):
            raise MonitorError(
                f"Thread id {thread_id!r} is blank or not valid UTF-8. "
                "Pass each id exactly as `monitor export` shows it."
            )


def _select_project_names(app_context: AppContext, project_name: str | None) -> list[str]:
    """Return `[project_name]`, or for None every project that is stored or configured."""
    stored_names = [project.name for project in app_context.list_projects()]
    names = list(dict.fromkeys([*stored_names, *app_context.settings.monitored_projects]))
    prefix = f"Nothing was erased: neither {app_context.db} nor MONITOR_PROJECTS has"
    if not names:
        raise MonitorError(f"{prefix} a project.")
    if project_name is None:
        return names
    if project_name not in names:
        raise MonitorError(
            f"{prefix} the project {project_name!r}. Known projects: {', '.join(names)}."
        )
    return [project_name]


def _erase_thread(tx: Connection, project: Project, thread_id: str) -> int:
    """Delete all that is stored under `thread_id`, and return the number of sessions."""
    thread_ids = [thread_id, *retention.list_thread_variants(tx, project.id, thread_id)]
    thread_sessions = retention.list_thread_sessions(tx, project.id, *thread_ids)
    turns.delete_thread_turns(tx, project.id, thread_ids)
    staging.erase_thread_spans(tx, project.id, thread_id)
    topics.erase_derived_text(tx, thread_sessions)
    sessions.delete_sessions(tx, project, thread_sessions)
    return len(thread_sessions)


def _erase_runs(
    tx: Connection, project: Project, run_ids: Collection[str], config: ProjectConfig
) -> int:
    """Delete the turns of `run_ids` and each session that ever held one. Return its count.

    Under another thread key, such a session can also hold other turns. It is rebuilt from those.
    """
    staging.erase_traces(tx, project.id, run_ids)
    headers = turns.get_headers_by_id(tx, project.id, run_ids)
    if not headers:
        return 0
    times_by_thread: dict[str, list[float]] = defaultdict(list)
    memberships = [(header.id, header.thread_id) for header in headers.values()]
    for run_id, thread_id in memberships + turns.list_former_threads(tx, project.id, headers):
        if thread_id:
            times_by_thread[thread_id].append(headers[run_id].started_at)
    affected_sessions = [
        session
        for thread_id, times in times_by_thread.items()
        for session in retention.list_thread_sessions(tx, project.id, thread_id)
        if _can_contain_turns(session, times, config)
    ]
    turns.delete_turns(tx, project.id, headers)
    topics.erase_derived_text(tx, affected_sessions)
    sessions.delete_sessions(tx, project, affected_sessions)
    remaining_headers = turns.get_headers_by_thread(tx, project.id, times_by_thread, -math.inf)
    for session in affected_sessions:
        session_headers = [
            header
            for header in remaining_headers[session.thread_id]
            if session.started_at <= header.started_at <= session.last_turn_at
        ]
        rebuild_sessions(tx, project, session_headers, session.origin, config)
    return len(affected_sessions)


def _can_contain_turns(
    session: Session, turn_times: Sequence[float], config: ProjectConfig
) -> bool:
    """Return whether a revision of `session` can contain a turn that started at `turn_times`."""
    # A session that lost turns to another thread has a shorter span than its earlier revisions.
    margin = config.max_gap_seconds if session.revision > 1 or session.state == "open" else 0
    start, end = session.started_at - margin, session.last_turn_at + margin
    return any(start <= started_at <= end for started_at in turn_times)
