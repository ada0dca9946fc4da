"""Interval schedules that survive jumps of the wall clock, on which APScheduler depends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger

#: How often the event loop's monotonic clock checks for run times that are too far ahead.
WATCHDOG_INTERVAL_SECONDS = 2.0


class _SkippingIntervalTrigger(IntervalTrigger):  # type: ignore[misc]
    """Skips missed runs in one step. APScheduler lists each, which is slow after a long jump."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        previous_fire_time = previous_fire_time or now
        interval: timedelta = self.interval
        missed_count = max(0, (now - previous_fire_time) // interval)
        return previous_fire_time + (missed_count + 1) * interval


class IntervalScheduler:
    """Runs coroutine functions at fixed intervals. Runs of one job never overlap."""

    def __init__(self) -> None:
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._watchdog: asyncio.TimerHandle | None = None

    def add_job(
        self, job_id: str, run: Callable[[], Awaitable[None]], interval: float, first_delay: float
    ) -> None:
        """Call `run` after `first_delay` seconds, at most twice `interval`, and then repeatedly."""
        self._scheduler.add_job(
            run,
            _SkippingIntervalTrigger(seconds=interval, timezone=UTC),
            id=job_id,
            next_run_time=datetime.now(UTC) + timedelta(seconds=first_delay),
        )

    def trigger_job(self, job_id: str) -> None:
        """Move the next run of `job_id` to now, if there is such a job and it is scheduled."""
        if self._scheduler.running and self._scheduler.get_job(job_id):
            self._scheduler.modify_job(job_id, next_run_time=datetime.now(UTC))

    def start(self) -> None:
        self._scheduler.start()
        self._reschedule_late_jobs()

    def stop(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        # Shutdown cancels the running jobs, which APScheduler would log as errors.
        logging.getLogger("apscheduler").setLevel(logging.CRITICAL)
        self._scheduler.shutdown(wait=False)

    def _reschedule_late_jobs(self) -> None:
        """Bring forward the runs that were scheduled before the wall clock moved back."""
        self._watchdog = asyncio.get_running_loop().call_later(
            WATCHDOG_INTERVAL_SECONDS, self._reschedule_late_jobs
        )
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            delay, interval = job.next_run_time - now, job.trigger.interval
            if delay > 2 * interval:
                job.modify(next_run_time=now + delay % interval)
