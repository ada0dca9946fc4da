"""Reading the live traces of a project from its source."""

from asyncio import to_thread

import structlog

from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR
from monitor.domain.project import Project
from monitor.domain.project_config import MISSING_THREAD_ID_HINT
from monitor.ingestion.reader import ReadProgressCallback, TraceReader
from monitor.sources.base import Source
from monitor.storage import projects, sessions

log = structlog.get_logger()

#: The warning about runs without a thread id repeats when their number grows by this factor.
_UNTHREADED_WARNING_FACTOR = 10
#: The limit on the range between the newest trace and the watermark that each poll lists again.
_MAX_EMPTY_RANGE_SECONDS = 7 * DAY
#: The resolution of start times in a source's queries.
_TIME_RESOLUTION_SECONDS = 0.001


class Poller:
    """Polls one project, and advances its watermark. It does not close sessions."""

    def __init__(
        self,
        context: AppContext,
        project: Project,
        source: Source,
        on_progress: ReadProgressCallback,
    ) -> None:
        self._db = context.db
        self._settings = context.settings
        self._config = context.settings.get_project_config(project.name)
        self._project_id = project.id
        self._source = source
        self._reader = TraceReader(context, project, source, "live", on_progress)
        self._warned_unthreaded_count = 0

    async def poll_source(self) -> None:
        """Read from the watermark to the current time, however long ago the last poll was."""
        project, now = await to_thread(self._prepare_project)
        assert project.read_from is not None and project.read_until is not None
        await self._reader.read_running_traces(min(now, project.read_until) - self._config.max_turn)
        # A source is listed by start time, and a trace is listed some time after it starts.
        overlap_start = max(project.read_from, project.read_until - self._source.overlap)
        # A clock that is ahead moves the watermark past traces that do not exist yet. The range
        # after the newest trace is otherwise empty, so listing it too costs no extra request.
        empty_from = project.live_from or overlap_start
        if project.newest_trace_at is not None:
            empty_from = project.newest_trace_at + _TIME_RESOLUTION_SECONDS
        empty_from = max(empty_from, project.read_from, overlap_start - _MAX_EMPTY_RANGE_SECONDS)
        start = min(overlap_start, empty_from)
        await self._reader.read_time_range(
            start,
            now,
            should_advance_watermark=True,
            first_window_seconds=overlap_start - start + HOUR,
        )
        if project.swept_at is None:
            await self._reader.read_preceding_turns(project.read_from)
            await to_thread(self._record_sweep, now)

    async def sweep_late_traces(self, *, force: bool = False) -> None:
        """Read the traces that arrived or changed too late for the overlap of a poll.

        Does nothing before the first poll, or within `sweep_interval` of the last sweep unless
        `force` is set.
        """
        project, now = await to_thread(self._prepare_project)
        if project.swept_at is None or project.read_from is None or project.read_until is None:
            return
        # A sweep that was running when the clock moved back has stored a time in the future.
        is_swept_ahead = project.read_until <= now < project.swept_at
        if not (force or is_swept_ahead) and now - project.swept_at < self._settings.sweep_interval:
            return
        swept_at = project.read_until if is_swept_ahead else project.swept_at
        earliest_start = swept_at - self._source.max_lateness - self._source.overlap
        start = max(project.read_from, earliest_start)
        await self._reader.read_time_range(start, project.read_until)
        await self._reader.read_rated_traces(
            swept_at - self._source.overlap, now - self._source.max_history, start
        )
        if project.swept_at < project.read_from + self._config.max_gap_seconds:
            await self._reader.read_preceding_turns(project.read_from)
        await to_thread(self._record_sweep, now)

    def _prepare_project(self) -> tuple[Project, float]:
        """Return the stored project and the current time. Start the watermark if it is unset."""
        with self._db.begin_read() as tx:
            project, now = projects.get_project(tx, self._project_id), self._db.now(tx)
        if project.live_from is None:
            project = self._start_watermark(now)
        self._warn_about_unthreaded_runs(project)
        return project, now

    def _start_watermark(self, now: float) -> Project:
        with self._db.lock_project(self._project_id) as (tx, project):
            if project.live_from is None:
                # Continue from the end of a backfill, if that precedes the lookback period.
                live_from = min(now - self._settings.lookback, project.read_until or now)
                project = projects.start_watermark(tx, project, live_from)
                sessions.transfer_sessions_to_poller(tx, project.id, since=live_from)
        return project

    def _warn_about_unthreaded_runs(self, project: Project) -> None:
        if project.unthreaded > _UNTHREADED_WARNING_FACTOR * self._warned_unthreaded_count:
            self._warned_unthreaded_count = project.unthreaded
            log.warning(
                "runs_without_thread",
                project=project.name,
                runs=project.unthreaded,
                fix=MISSING_THREAD_ID_HINT,
            )

    def _record_sweep(self, swept_at: float) -> None:
        with self._db.begin_write() as tx:
            projects.record_sweep(tx, self._project_id, swept_at)
