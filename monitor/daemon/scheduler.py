"""The daemon: runs the jobs of each project on a schedule, alongside one judge worker."""

import asyncio
from asyncio import to_thread
from collections.abc import Sequence
from contextlib import closing, suppress

import structlog

from monitor.context import AppContext
from monitor.daemon.clock import ClockMonitor
from monitor.daemon.jobs import Job, OncePhase, ProjectJobs
from monitor.daemon.judge_reloader import JudgeReloader
from monitor.daemon.projects import MonitoredProject, ProjectRuntime
from monitor.daemon.timers import IntervalScheduler
from monitor.domain.errors import MonitorError, StoreError
from monitor.judges.catalog import JudgeCatalog
from monitor.scoring.worker import JudgeWorker
from monitor.telemetry import Telemetry

log = structlog.get_logger()

MAX_JUDGE_RELOAD_INTERVAL = 5
MAX_CLOCK_CHECK_INTERVAL = 10
#: The delay between two projects' first runs of a job, so that their runs do not coincide.
MAX_STAGGER_SECONDS = 0.06


class Daemon:
    """Runs `jobs` for `monitored_projects`, either once or until shutdown."""

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        monitored_projects: Sequence[MonitoredProject],
        telemetry: Telemetry,
    ) -> None:
        self._settings = context.settings
        self._telemetry = telemetry
        #: None if no project is sampled.
        self.worker: JudgeWorker | None = None
        if judges.backend:
            projects = [monitored.project for monitored in monitored_projects]
            self.worker = JudgeWorker(context, judges, judges.backend, telemetry, projects)
        self._runtimes = [
            ProjectRuntime(context, monitored, telemetry) for monitored in monitored_projects
        ]
        self._project_jobs = ProjectJobs(context, judges, self.worker, self._runtimes, telemetry)
        self.jobs = self._project_jobs.list_jobs()
        self.notifier = self._project_jobs.notifier
        self._judge_reloader = JudgeReloader(context, judges, telemetry)
        self._scheduler = IntervalScheduler()
        self._clock_monitor = ClockMonitor(context)
        self._shutdown_requested = asyncio.Event()
        self._running_tasks: set[asyncio.Future[bool | None]] = set()

    def request_shutdown(self) -> None:
        """Cancel the running jobs, and let the worker finish the calls that are in flight."""
        self._shutdown_requested.set()
        if self.worker:
            self.worker.request_stop()
        for task in self._running_tasks:
            task.cancel()

    async def run_until_stopped(self) -> None:
        """Run the schedule and the worker until `request_shutdown`, then release the leases."""
        await self._clock_monitor.check_clock()
        for index, runtime in enumerate(self._runtimes):
            runtime.record_heartbeat()
            for job in self.jobs:
                if job.interval is not None and job.applies_to(runtime):
                    self._schedule_job(job, job.interval, runtime, index)
        for name, run, max_interval in [
            ("reload", self._judge_reloader.reload_judges, MAX_JUDGE_RELOAD_INTERVAL),
            ("clock", self._clock_monitor.check_clock, MAX_CLOCK_CHECK_INTERVAL),
        ]:
            interval = min(self._settings.poll_interval, max_interval)
            self._scheduler.add_job(name, run, interval, first_delay=interval)
        self._scheduler.start()
        log.info("started", projects=[runtime.project.name for runtime in self._runtimes])
        try:
            if self.worker:
                await self.worker.process_queue()
            else:
                await self._shutdown_requested.wait()
        finally:
            self._scheduler.stop()
            self.request_shutdown()
            await asyncio.gather(*self._running_tasks, return_exceptions=True)
            self._project_jobs.topic_process.close()
            with suppress(StoreError):  # The leases then expire.
                for runtime in self._runtimes:
                    await to_thread(runtime.lease.release_lease)
            log.info("stopped")

    async def run_once(self) -> bool:
        """Ingest, judge the queue, and run the remaining jobs. Return True if no job failed."""
        await self._clock_monitor.check_clock()
        is_successful = await self._run_phase("before_judging")
        if self.worker:
            await self.worker.process_queue(exit_when_idle=True)
        with closing(self._project_jobs.topic_process):
            is_successful &= await self._run_phase("after_judging")
        return is_successful

    async def _run_phase(self, phase: OncePhase) -> bool:
        """Run the jobs of `phase` in order, each for all its projects concurrently."""
        results: list[bool] = []
        for job in self.jobs:
            if job.once_phase == phase:
                runtimes = filter(job.applies_to, self._runtimes)
                results += await asyncio.gather(
                    *(self._run_job(job, runtime) for runtime in runtimes)
                )
        return all(results)

    def _schedule_job(self, job: Job, interval: float, runtime: ProjectRuntime, index: int) -> None:
        async def run_if_permitted() -> None:
            if runtime.lease.is_leader or not job.requires_lease:
                await self._run_job(job, runtime)

        # A series that exists from the start lets rate() see its first increase.
        self._telemetry.job_errors_counter.labels(job.name, runtime.project.name)
        first_delay = index * min(MAX_STAGGER_SECONDS, interval / len(self._runtimes))
        if not job.runs_at_startup:
            first_delay += interval
        schedule_id = _build_schedule_id(job.name, runtime)
        self._scheduler.add_job(schedule_id, run_if_permitted, interval, first_delay)

    async def _run_job(self, job: Job, runtime: ProjectRuntime) -> bool:
        """Run `job`, and return whether it completed.

        A failure is logged and counted, not raised. The next run resumes from the stored state.
        """
        if self._shutdown_requested.is_set():
            return False
        labels = {"task": job.name, "project": runtime.project.name}
        task = asyncio.ensure_future(job.run(runtime))
        self._running_tasks.add(task)
        task.add_done_callback(self._running_tasks.discard)
        try:
            if await task:
                for job_name in job.triggers:
                    self._scheduler.trigger_job(_build_schedule_id(job_name, runtime))
            return True
        except asyncio.CancelledError:
            if not self._shutdown_requested.is_set():
                raise
            return False
        except MonitorError as error:
            log.error("job_failed", **labels, error=str(error))
        except Exception:
            log.exception("job_crashed", **labels)
        self._telemetry.job_errors_counter.labels(**labels).inc()
        return False


def _build_schedule_id(job_name: str, runtime: ProjectRuntime) -> str:
    return f"{job_name} {runtime.project.id}"
