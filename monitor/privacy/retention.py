"""Deletion of the text of sessions that are older than the project's `retention` setting."""

import math
from hashlib import blake2b

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.sources.base import MAX_REREAD_SECONDS
from monitor.storage import clock, projects, retention, rollups, sessions, staging, topics
from monitor.storage.database import Connection
from monitor.storage.retention import RetentionProgress

#: The number of sessions per transaction.
RETENTION_BATCH_SIZE = 400
#: The number of transactions per call of `apply_retention`.
MAX_RETENTION_BATCHES = 50


def apply_retention(app_context: AppContext, project: Project) -> int:
    """Delete the text of expired sessions, and return the number of those sessions.

    One call processes at most RETENTION_BATCH_SIZE * MAX_RETENTION_BATCHES sessions. The next
    call continues from the stored cursor, unless the sessions before that cursor have changed.
    """
    db = app_context.db
    config = app_context.settings.get_project_config(project.name)
    _delete_expired_spans(app_context, project, config)
    if config.retention is None:
        return 0
    with db.begin_read() as tx:
        project = projects.get_project(tx, project.id)
        now = clock.get_confirmed_time(tx, project, db.now(tx))
        until = min(now - config.retention, _compute_reopen_cutoff(project, config, now))
        progress = retention.load_retention_progress(tx, project.id)
        fingerprint = _compute_fingerprint(tx, project, progress.cursor, now)
    cursor = progress.cursor if fingerprint == progress.fingerprint else -math.inf
    is_new_day = progress.until < until // DAY * DAY

    expired_count = 0
    for _ in range(MAX_RETENTION_BATCHES):
        # The query may examine many sessions, so it runs without the project lock.
        with db.begin_read() as tx:
            candidates = retention.list_expired_sessions(
                tx, project.id, cursor, until, RETENTION_BATCH_SIZE
            )
            is_last_batch = len(candidates) < RETENTION_BATCH_SIZE
            cursor = until if is_last_batch else candidates[-1].ended_at
            fingerprint = _compute_fingerprint(tx, project, cursor, now)
        with db.lock_project(project.id) as (tx, _):
            current = sessions.get_sessions_by_id(tx, [session.id for session in candidates])
            unchanged = [session for session in candidates if current.get(session.id) == session]
            retention.delete_session_text(tx, unchanged)
            topics.delete_derived_text(tx, unchanged)
            progress = RetentionProgress(max(progress.until, until), cursor, fingerprint)
            retention.save_retention_progress(tx, project.id, progress)
        expired_count += len(unchanged)
        if is_last_batch:
            break
    if is_new_day:
        # This rewrites the whole index, so it runs once a day and not for every deletion.
        db.purge_deleted_documents()
    return expired_count


def _delete_expired_spans(app_context: AppContext, project: Project, config: ProjectConfig) -> None:
    """Delete staged OTLP spans that are no longer needed. They expire even with no retention."""
    db = app_context.db
    with db.begin_read() as tx:
        if not staging.has_staged_traces(tx, project.id):
            return
    with db.lock_project(project.id) as (tx, project):
        staging.delete_expired_traces(tx, project.id, config, db.now(tx))


def _compute_reopen_cutoff(project: Project, config: ProjectConfig, now: float) -> float:
    """Return the end time before which no turn, however late, can reopen a session."""
    if project.read_until is None:
        return now - config.max_gap_seconds
    complete_until = min(project.read_until, project.swept_at or math.inf)
    return complete_until - MAX_REREAD_SECONDS - config.max_gap_seconds


def _compute_fingerprint(tx: Connection, project: Project, until: float, now: float) -> str:
    """Hash the tally before `until` and the UTC day of `now`.

    The hash changes when an old session is added or judged, and at least once a day.
    """
    tally = rollups.load_total_tally(tx, project, -math.inf, until)
    # The hash is stored, so use plain tuples: the repr of TallyKey includes its field names.
    entries = sorted(repr((tuple(key), count)) for key, count in tally.items())
    return blake2b(repr((now // DAY, entries)).encode()).hexdigest()[:16]
