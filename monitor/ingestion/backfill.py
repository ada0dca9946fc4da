"""Reading the history of a project from its source."""

import math
from asyncio import to_thread
from collections.abc import Callable

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain import json
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.domain.project import Project
from monitor.domain.session import SessionOrigin
from monitor.domain.timestamps import format_utc_minute
from monitor.domain.verdict import Usage
from monitor.ingestion.reader import TraceReader
from monitor.judges.backends.base import get_flex_backend
from monitor.judges.catalog import JudgeCatalog
from monitor.scoring.closing import close_idle_sessions
from monitor.sources.base import Source
from monitor.storage import projects, sessions, turns
from monitor.transcripts.assembly import assemble_transcript

DELETE_BATCH_SIZE = 1000
#: The number of sessions whose mean transcript length is used for the cost estimate.
COST_SAMPLE_SIZE = 300


class BackfillProgress(Struct, frozen=True):
    #: The number of new or changed turns so far.
    turn_count: int
    #: The fraction of the time range that has been read, from 0 to 1.
    completed_fraction: float


class BackfillEstimate(Struct, frozen=True):
    """The number of sessions that a backfill has read, and the expected cost of judging them."""

    session_count: int
    call_count: int
    usage: Usage


class BackfillResult(Struct, frozen=True):
    estimate: BackfillEstimate
    #: Whether the cost was confirmed, and the sessions were therefore queued.
    is_confirmed: bool
    #: The requested period, limited to the source's `max_history`.
    period: Period


async def backfill_project(
    context: AppContext,
    judges: JudgeCatalog,
    project: Project,
    source: Source,
    period: Period,
    *,
    confirm_cost: Callable[[BackfillEstimate], bool],
    on_progress: Callable[[BackfillProgress], None] | None = None,
) -> BackfillResult:
    """Read the sessions that ended in `period`, and queue them if `confirm_cost` returns True.

    Otherwise they stay stored and open, so that a later backfill does not fetch them again.
    """
    backfill = Backfill(context, project, source, period)
    await backfill.read_history(on_progress)
    estimate = await to_thread(backfill.estimate_cost, judges)
    is_confirmed = confirm_cost(estimate)
    if is_confirmed:
        await to_thread(backfill.finalize_sessions)
    return BackfillResult(estimate, is_confirmed, Period(backfill.start, period.until))


class Backfill:
    """The steps of one backfill.

    Its sessions have the origin "held" and stay open until `finalize_sessions`, so nothing is
    spent before the cost is known.
    """

    def __init__(
        self,
        context: AppContext,
        project: Project,
        source: Source,
        period: Period,
    ) -> None:
        self._context = context
        self._db = context.db
        self._project = project
        self._source = source
        since, until = period
        now = context.now()
        self.start = max(since, now - source.max_history)
        self._until = until if until < now else math.inf
        if self.start > now:
            raise MonitorError(
                f"The period starts in the future, at {format_utc_minute(since)}. "
                "Use an earlier --since."
            )
        if self._until <= self.start:
            raise MonitorError(
                f"The period ends at {format_utc_minute(until)}, but the source keeps the traces "
                f"of {project.name} only from {format_utc_minute(self.start)}. Use a later --until."
            )
        # Only the traces after `until` show whether a session had ended by then.
        self.end = min(now, until + context.settings.get_project_config(project.name).inactivity)

    async def read_history(
        self, on_progress: Callable[[BackfillProgress], None] | None = None
    ) -> None:
        """Store the traces from `start` to `end`, resuming an interrupted backfill if possible."""
        turn_count = 0

        def report_progress(stored_count: int, read_until: float) -> None:
            nonlocal turn_count
            turn_count += stored_count
            if on_progress:
                completed_fraction = (read_until - self.start) / max(1, self.end - self.start)
                on_progress(BackfillProgress(turn_count, completed_fraction))

        reader = TraceReader(self._context, self._project, self._source, "held", report_progress)
        # Sessions after `until` are deleted, so only a backfill with the same end can resume.
        end_suffix = f"@{self._until}" if self._until < math.inf else ""
        cursor = await to_thread(
            self._start_or_resume, reader.writer.trace_config_hash + end_suffix
        )
        await reader.read_time_range(cursor, self.end, should_advance_watermark=True)
        await reader.read_preceding_turns(self.start)
        if self._until < math.inf:
            await to_thread(self._delete_out_of_range_sessions)
        # Sessions of an earlier, confirmed backfill that this one reopened are not held back.
        await to_thread(self._close_sessions, "backfill")

    def estimate_cost(self, judges: JudgeCatalog) -> BackfillEstimate:
        """Estimate the cost of judging the held sessions, from a sample of their transcripts."""
        project = self._project
        with self._db.begin_read() as tx:
            session_count = sessions.count_open_sessions(tx, project.id, "held")
            sample = sessions.list_idle_sessions(tx, project.id, "held", self.end, COST_SAMPLE_SIZE)
            turns_by_session = turns.load_session_turns(tx, sample)
        if judges.backend is None or not sample:
            return BackfillEstimate(session_count, call_count=0, usage=Usage())

        character_count = sum(
            len(json.encode_json(assemble_transcript(loaded.turns, loaded.preceding_turns)))
            for loaded in turns_by_session.values()
        )
        call_usage = get_flex_backend(judges.backend).estimate_usage(
            judges.get_judge(project.name), character_count // len(sample)
        )
        sample_rate = self._context.settings.get_project_config(project.name).sample_rate
        call_count = round(session_count * sample_rate)
        total_usage = Usage(
            call_usage.input_tokens * call_count,
            call_usage.output_tokens * call_count,
            call_usage.usd * call_count,
        )
        return BackfillEstimate(session_count, call_count, total_usage)

    def finalize_sessions(self) -> None:
        """Close the held sessions, which queues the sampled ones behind all live sessions."""
        self._close_sessions("held")
        with self._db.lock_project(self._project.id) as (tx, project):
            sessions.transfer_sessions_to_poller(tx, project.id)
            # After a period in the past, the first poll must not read everything since its end.
            read_range = (self.start, self.end) if self._until == math.inf else None
            projects.finish_backfill(tx, project, read_range)

    def _start_or_resume(self, config_hash: str) -> float:
        """Record this backfill as in progress, and return the time to read from.

        That is the stored cursor if an unfinished backfill with the same trace settings has read
        past `start`, and otherwise `start`.
        """
        with self._db.lock_project(self._project.id) as (tx, project):
            cursor = self.start
            if (
                project.backfill_rules == config_hash
                and project.backfill_from
                and project.backfill_cursor
                and project.backfill_from <= self.start <= project.backfill_cursor <= self.end
            ):
                cursor = project.backfill_cursor
            projects.start_backfill(
                tx, project.id, start=self.start, cursor=cursor, config_hash=config_hash
            )
        self._delete_out_of_range_sessions()
        return cursor

    def _delete_out_of_range_sessions(self) -> None:
        """Delete the held sessions that ended outside the period, which must not be paid for.

        They remain from an unconfirmed backfill of a longer range, or continue after `until`.
        """
        while True:
            with self._db.lock_project(self._project.id) as (tx, project):
                sessions_to_delete = sessions.list_backfill_sessions_outside(
                    tx, project.id, self.start, self._until, DELETE_BATCH_SIZE
                )
                if not sessions_to_delete:
                    return
                turns.delete_session_turns(tx, sessions_to_delete)
                sessions.delete_sessions(tx, project, sessions_to_delete)

    def _close_sessions(self, origin: SessionOrigin) -> None:
        while close_idle_sessions(self._context, self._project, origin, self.end):
            pass
