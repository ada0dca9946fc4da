"""The jobs that the daemon runs for each project. Add a new one to `ProjectJobs.list_jobs`."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import structlog
from msgspec import Struct

from monitor.calibration.auditor import audit_due_sessions
from monitor.context import AppContext
from monitor.daemon.limiter import ExpiringSemaphore
from monitor.daemon.projects import ProjectRuntime
from monitor.domain.durations import MINUTE
from monitor.domain.project import Project
from monitor.domain.session import SessionOrigin
from monitor.drops.carry_over import BaselineCarrier
from monitor.health.tracker import HealthTracker
from monitor.incidents.tracker import IncidentTracker
from monitor.judges.catalog import JudgeCatalog
from monitor.notifications.notifier import MAX_NOTIFY_INTERVAL_SECONDS, Notifier
from monitor.privacy.retention import apply_retention
from monitor.scoring.budget import DailyBudget
from monitor.scoring.closing import close_idle_sessions
from monitor.scoring.feedback import flush_feedback_outbox
from monitor.scoring.worker import JudgeWorker
from monitor.storage import projects, sessions
from monitor.telemetry import Telemetry
from monitor.topics.process import TopicProcess

log = structlog.get_logger()

MAX_CONCURRENT_POLLS = 32
MAX_CONCURRENT_SWEEPS = 8
#: After this long, a poll or sweep no longer counts against its limit.
SLOT_HOLD_SECONDS = 10
AUDIT_INTERVAL_SECONDS = 5 * MINUTE

type OncePhase = Literal["before_judging", "after_judging"]


class Job(Struct, frozen=True):
    """A recurring task of each project. Runs of one job for one project never overlap."""

    #: The `task` label in metrics and logs. Alert rules depend on it.
    name: str
    #: The number of seconds between runs, or None if only `monitor run --once` runs it.
    interval: float | None
    #: It must commit in atomic steps, because shutdown cancels it at any `await`.
    run: Callable[[ProjectRuntime], Awaitable[bool | None]]
    #: When `monitor run --once` runs it, or None for never. List order applies within a phase.
    once_phase: OncePhase | None = "after_judging"
    #: Selects the projects that have this job.
    applies_to: Callable[[ProjectRuntime], bool] = lambda _runtime: True
    #: The names of the jobs to run without waiting for their interval, if `run` returns True.
    triggers: tuple[str, ...] = ()
    #: False for a job that every replica runs. `monitor run --once` takes no lease.
    requires_lease: bool = True
    #: False if the first run is one interval after start-up.
    runs_at_startup: bool = False


class _ClosePlan(Struct, frozen=True):
    """The sessions to close: those that were idle at `read_until`."""

    read_until: float
    #: For each origin that has idle sessions, the factor that the budget applies to sampling.
    pacing_factors: dict[SessionOrigin, float]


class ProjectJobs:
    """Implements the jobs, and holds the objects that all projects share."""

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        worker: JudgeWorker | None,
        runtimes: Sequence[ProjectRuntime],
        telemetry: Telemetry,
    ) -> None:
        self._context = context
        self._judges = judges
        self._worker = worker
        self._runtimes = runtimes
        self._telemetry = telemetry
        self._health_trackers = {
            runtime.project.id: HealthTracker(context, runtime.project) for runtime in runtimes
        }
        self._baseline_carriers = {
            runtime.project.id: BaselineCarrier(context, judges, runtime.project, telemetry)
            for runtime in runtimes
        }
        self._incident_trackers = {
            runtime.project.id: IncidentTracker(context, runtime.project) for runtime in runtimes
        }
        self.notifier = Notifier(context, [runtime.project for runtime in runtimes])
        self.topic_process = TopicProcess(context)
        self._poll_slots = ExpiringSemaphore(MAX_CONCURRENT_POLLS, SLOT_HOLD_SECONDS)
        self._sweep_slots = ExpiringSemaphore(MAX_CONCURRENT_SWEEPS, SLOT_HOLD_SECONDS)
        self._budget = DailyBudget(context.settings, judges.estimate_typical_usage())

    def list_jobs(self) -> list[Job]:
        """Return every job. Both the schedule and `monitor run --once` use this list."""
        poll_interval = self._context.settings.poll_interval
        sweep_interval = self._context.settings.sweep_interval
        return [
            # The lease lasts one poll interval, so it survives a failed renewal.
            Job(
                "lead",
                poll_interval / 3,
                self._renew_lease,
                once_phase=None,
                triggers=("poll", "close"),
                requires_lease=False,
                runs_at_startup=True,
            ),
            Job(
                "poll",
                poll_interval,
                self._poll_and_close,
                once_phase=None,
                applies_to=_has_poller,
                triggers=("watch",),
            ),
            # The poller compares `sweep_interval` with the stored time, which survives a restart.
            Job(
                "sweep", poll_interval, self._sweep_if_due, once_phase=None, applies_to=_has_poller
            ),
            Job(
                "catch_up",
                None,
                self._sweep_and_poll,
                once_phase="before_judging",
                applies_to=_has_poller,
            ),
            # A polled project closes its sessions after each poll instead. During its first poll,
            # the watermark passes sessions whose earlier turns have not been read yet.
            Job(
                "close",
                poll_interval,
                self._close_sessions,
                once_phase="before_judging",
                applies_to=lambda runtime: not _has_poller(runtime),
                triggers=("watch",),
            ),
            Job("carry_over", poll_interval, self._carry_over_baselines, triggers=("watch",)),
            Job(
                "audit",
                AUDIT_INTERVAL_SECONDS,
                self._audit_sessions,
                applies_to=lambda _runtime: bool(self._context.settings.audit_model),
            ),
            Job("topics", poll_interval, self._update_topics),
            Job("watch", poll_interval, self._detect_drops),
            Job("health", poll_interval, self._check_health),
            Job("incidents", poll_interval, self._track_incidents, triggers=("notify",)),
            Job(
                "digest",
                poll_interval,
                lambda runtime: self.notifier.queue_digest(runtime.project),
                applies_to=self._has_destinations,
                triggers=("notify",),
            ),
            Job(
                "notify",
                min(poll_interval, MAX_NOTIFY_INTERVAL_SECONDS),
                lambda runtime: self.notifier.send_notifications(runtime.project),
                applies_to=self._has_destinations,
            ),
            Job("feedback", poll_interval, self._send_feedback),
            Job("retention", sweep_interval, self._apply_retention),
        ]

    async def _renew_lease(self, runtime: ProjectRuntime) -> bool:
        """Acquire or renew the lease. Return True if this replica has just become the leader."""
        was_leader = runtime.lease.is_leader
        if not was_leader:
            # A follower runs no other job that would record a heartbeat.
            runtime.record_heartbeat()
        is_leader = await to_thread(runtime.lease.acquire_lease)
        if was_leader or not is_leader:
            return False
        log.info("polling", project=runtime.project.name)
        return True

    async def _poll_and_close(self, runtime: ProjectRuntime) -> bool:
        assert runtime.poller is not None
        runtime.record_heartbeat()
        async with self._poll_slots.acquire_slot():
            runtime.record_heartbeat()
            await runtime.poller.poll_source()
        return await self._close_sessions(runtime)

    async def _sweep_if_due(self, runtime: ProjectRuntime) -> None:
        assert runtime.poller is not None
        async with self._sweep_slots.acquire_slot():
            await runtime.poller.sweep_late_traces()

    async def _sweep_and_poll(self, runtime: ProjectRuntime) -> None:
        assert runtime.poller is not None
        # The sweep goes first, because after the first poll it would only repeat the same range.
        async with self._poll_slots.acquire_slot():
            await runtime.poller.sweep_late_traces(force=True)
        await self._poll_and_close(runtime)

    async def _close_sessions(self, runtime: ProjectRuntime) -> bool:
        """Close the sessions that were idle at the stored watermark. Return True if any were."""
        runtime.record_heartbeat()
        project = runtime.project
        plan = await to_thread(self._plan_closing, project.id)
        if plan is None:
            return False
        closed_count = 0
        for origin, pacing_factor in plan.pacing_factors.items():
            while batch_count := await to_thread(
                close_idle_sessions, self._context, project, origin, plan.read_until, pacing_factor
            ):
                closed_count += batch_count
                runtime.record_heartbeat()
                if self._worker:
                    self._worker.trigger_iteration()
        if closed_count:
            log.info("closed", project=project.name, sessions=closed_count)
        return closed_count > 0

    def _plan_closing(self, project_id: int) -> _ClosePlan | None:
        """Find the origins that have idle sessions. Return None if there is no watermark yet."""
        db = self._context.db
        pacing_factors: dict[SessionOrigin, float] = {}
        with db.begin_read() as tx:
            project = projects.get_project(tx, project_id)
            read_until = project.read_until
            if read_until is None:
                return None
            if sessions.list_idle_sessions(tx, project_id, "live", read_until, limit=1):
                pacing_factors["live"] = 1.0
                if self._worker:
                    # A reload of the judge files changes the typical usage.
                    self._budget.typical_usage = self._judges.estimate_typical_usage()
                    now = db.now(tx)
                    pacing_factors["live"] = self._budget.compute_pacing_factor(tx, now, project)
            # These are sessions that an interrupted backfill reopened.
            if sessions.list_idle_sessions(tx, project_id, "backfill", read_until, limit=1):
                pacing_factors["backfill"] = 1.0
        return _ClosePlan(read_until, pacing_factors)

    async def _carry_over_baselines(self, runtime: ProjectRuntime) -> bool:
        return await self._baseline_carriers[runtime.project.id].carry_over_baselines()

    async def _detect_drops(self, runtime: ProjectRuntime) -> None:
        await to_thread(runtime.drop_tracker.refresh_state)

    async def _check_health(self, runtime: ProjectRuntime) -> None:
        await to_thread(self._health_trackers[runtime.project.id].refresh_state)

    async def _audit_sessions(self, runtime: ProjectRuntime) -> None:
        await audit_due_sessions(self._context, self._judges, runtime.project, self._telemetry)

    async def _update_topics(self, runtime: ProjectRuntime) -> None:
        # Each call embeds for one time slice, after which another project can take its turn.
        while await self.topic_process.update_topics(runtime.project):
            pass

    async def _track_incidents(self, runtime: ProjectRuntime) -> bool:
        return await to_thread(self._incident_trackers[runtime.project.id].refresh_incidents)

    def _has_destinations(self, runtime: ProjectRuntime) -> bool:
        return self.notifier.has_destinations(runtime.project)

    async def _send_feedback(self, runtime: ProjectRuntime) -> None:
        if runtime.feedback_writer and runtime.config.write_feedback:
            await flush_feedback_outbox(self._context.db, runtime.feedback_writer, runtime.project)

    async def _apply_retention(self, runtime: ProjectRuntime) -> None:
        """Apply retention to the project.

        Stored projects that are not monitored, such as those from files, have no jobs. The first
        project that this replica leads covers them, so that they are listed once per interval.
        """
        target_projects = [runtime.project]
        leading_runtimes = (other for other in self._runtimes if other.lease.is_leader)
        if runtime is next(leading_runtimes, self._runtimes[0]):
            target_projects += await to_thread(self._list_unmonitored_projects)
        for project in target_projects:
            while session_count := await to_thread(apply_retention, self._context, project):
                log.info("transcripts_dropped", project=project.name, sessions=session_count)

    def _list_unmonitored_projects(self) -> list[Project]:
        monitored_names = set(self._context.settings.monitored_projects)
        stored_projects = self._context.list_projects()
        return [project for project in stored_projects if project.name not in monitored_names]


def _has_poller(runtime: ProjectRuntime) -> bool:
    return runtime.poller is not None
