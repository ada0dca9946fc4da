"""Detecting jumps of the database's clock, and repairing what was stored while it was wrong."""

from asyncio import to_thread

import structlog

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.errors import StoreError
from monitor.ingestion.watermark import rewind_watermark
from monitor.storage import clock, projects, spend
from monitor.storage.clock import CLOCK_TOLERANCE_SECONDS

log = structlog.get_logger()


class ClockMonitor:
    """Records readings of the clock. Every replica runs one, and the repairs are idempotent."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._is_clock_behind = False

    async def check_clock(self) -> None:
        """Record a reading, and rewind the watermarks that are ahead of it."""
        try:
            await to_thread(self._check_clock)
        except StoreError:
            return  # The project jobs report a database outage, and the next run retries.

    def _check_clock(self) -> None:
        now = self._record_reading()
        with self._context.db.begin_read() as tx:
            names_by_id = projects.list_projects_read_beyond(tx, now + CLOCK_TOLERANCE_SECONDS)
        is_clock_behind = False
        for project_id, name in names_by_id.items():
            if rewind_watermark(self._context, project_id):
                log.warning("watermark_rewound", project=name, cause="it was ahead of the clock")
            else:
                is_clock_behind = True
        if is_clock_behind and not self._is_clock_behind:
            log.error(
                "clock_behind",
                effect="no new trace is read until the clock passes the stored traces",
                fix="correct the clock of the database's host",
            )
        self._is_clock_behind = is_clock_behind

    def _record_reading(self) -> float:
        """Store and return the time. If a jump ahead was reversed, move its spend back too."""
        db = self._context.db
        with db.begin_write() as tx:
            spend.lock_spend(tx)
            now = db.now(tx)
            record = clock.load_clock_record(tx)
            clock.save_clock_record(tx, record.add_reading(now))
            if record.seen_at is not None and record.seen_at > now + CLOCK_TOLERANCE_SECONDS:
                step_seconds = record.seen_at - now
                log.warning("clock_moved_back", seconds=round(step_seconds))
                if (gap := record.last_gap) and gap.is_reversed_by(step_seconds):
                    day_count = int(record.seen_at // DAY - now // DAY)
                    spend.move_spend_back(tx, max(gap.end, gap.start + DAY), day_count)
        return now
