"""Rewinding a watermark that was stored while the clock was ahead."""

from copy import replace

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.sessions.core import lifecycle
from monitor.storage import clock, projects, retention, sessions
from monitor.storage.clock import CLOCK_TOLERANCE_SECONDS
from monitor.storage.database import Connection


def rewind_watermark(context: AppContext, project_id: int) -> bool:
    """Move a watermark that is ahead of the clock back to a time that has certainly been read.

    Return False, and change nothing, if the source has listed traces that are ahead of the clock
    too. Then the watermark is right and the clock is behind.
    """
    with context.db.lock_project(project_id) as (tx, project):
        now = context.db.now(tx)
        if project.read_until is None or project.read_until <= now + CLOCK_TOLERANCE_SECONDS:
            return True
        lead_seconds = project.read_until - now
        newest_trace_at = project.newest_trace_at
        if newest_trace_at is not None and newest_trace_at > now + CLOCK_TOLERANCE_SECONDS:
            # A migration initializes `newest_trace_at` from the watermark, so check the sessions.
            newest_trace_at = clock.get_latest_session_end(tx, project.id)
            if newest_trace_at is not None and newest_trace_at > now + CLOCK_TOLERANCE_SECONDS:
                return False

        read_until = min(now, newest_trace_at or now)
        rewound = replace(project, read_until=read_until, newest_trace_at=newest_trace_at)
        lookback = context.settings.lookback
        if project.live_from is not None and project.live_from + lookback > now:
            # The first poll was in the future too, so repeat it.
            start = min(project.live_from - lead_seconds, now - lookback)
            rewound = replace(
                project, live_from=start, read_until=start, newest_trace_at=None, swept_at=None
            )
        elif project.swept_at is not None:
            # Sweeps have missed late traces since the clock jumped.
            gap = clock.load_clock_record(tx).last_gap
            jumped_at = gap.start if gap and gap.is_reversed_by(lead_seconds) else now
            rewound = replace(rewound, swept_at=min(project.swept_at, read_until, jumped_at))
        projects.reset_read_range(tx, rewound)

        progress = retention.load_retention_progress(tx, project.id)
        if progress.until > now:  # Ingestion ignores changes to traces before `progress.until`.
            progress = retention.RetentionProgress(until=read_until)
            retention.save_retention_progress(tx, project.id, progress)
        _reopen_active_sessions(tx, project, context.settings.get_project_config(project.name), now)
    return True


def _reopen_active_sessions(
    tx: Connection, project: Project, config: ProjectConfig, now: float
) -> None:
    """Reopen live sessions that closed before `closes_at`. An unchanged one keeps its verdict."""
    earliest_end = now - max(config.inactivity, config.max_turn)
    changes = [
        (session, lifecycle.reopen_session(session, session.span, "live"))
        for batch in sessions.iter_session_batches(tx, project.id, earliest_end)
        for session in batch
        if session.origin == "live" and session.state != "open" and session.closes_at > now
    ]
    sessions.update_sessions(tx, project, changes)
