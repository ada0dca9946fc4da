"""The projects of a daemon, and the state that it keeps for each."""

import asyncio
from collections.abc import Iterable, Mapping

from msgspec import Struct

from monitor.context import AppContext
from monitor.daemon.lease import LeaderLease
from monitor.daemon.limiter import ExpiringSemaphore
from monitor.domain.durations import MINUTE
from monitor.domain.project import Project
from monitor.drops.tracker import DropTracker
from monitor.ingestion.poller import Poller
from monitor.ingestion.startup import check_source
from monitor.judges.catalog import JudgeCatalog
from monitor.receiver.assembler import ReceiverAvailability, TraceAssembler
from monitor.sources.base import Source
from monitor.sources.registry import is_otlp_project
from monitor.telemetry import Telemetry

MAX_CONCURRENT_SOURCE_CHECKS = 16


class MonitoredProject(Struct, frozen=True):
    """A project for which the daemon runs jobs."""

    project: Project
    #: None if its traces are pushed. Whatever writes them must also advance the watermark.
    source: Source | None = None
    #: The state of this process's receiver, if the project's source is `otlp`.
    receiver: ReceiverAvailability | None = None


async def connect_monitored_projects(
    context: AppContext, judges: JudgeCatalog, names: Iterable[str], sources: Mapping[str, Source]
) -> list[MonitoredProject]:
    """Create or update each project in `names`. One that is not in `sources` is not polled."""
    urls = await _check_sources(sources)
    monitored_projects = []
    availability = ReceiverAvailability()
    for name in names:
        source = sources.get(name)
        judge = judges.get_judge(name)
        project = context.configure_project(name, judge.signals, urls.get(name, ""), judge.version)
        receiver = availability if is_otlp_project(context.settings, name) else None
        monitored_projects.append(MonitoredProject(project, source, receiver))
    return monitored_projects


async def _check_sources(sources: Mapping[str, Source]) -> dict[str, str]:
    """Call `check_source` for all projects concurrently, and return their URLs by name."""
    semaphore = ExpiringSemaphore(MAX_CONCURRENT_SOURCE_CHECKS, hold_seconds=2)

    async def check_project(name: str) -> str:
        async with semaphore.acquire_slot():
            return await check_source(name, sources[name])

    try:
        async with asyncio.TaskGroup() as group:
            tasks = {name: group.create_task(check_project(name)) for name in sources}
    except ExceptionGroup as error_group:
        raise error_group.exceptions[0] from None
    return {name: task.result() for name, task in tasks.items()}


class ProjectRuntime:
    """The in-memory state that the jobs of one project share."""

    def __init__(
        self, context: AppContext, monitored_project: MonitoredProject, telemetry: Telemetry
    ) -> None:
        project = monitored_project.project
        source = monitored_project.source
        #: As it was at start-up. Read the watermark and other changing fields from the database.
        self.project = project
        self.config = context.settings.get_project_config(project.name)
        self.lease = LeaderLease(context, project)
        self.drop_tracker = DropTracker(context, project)
        self.poller: Poller | TraceAssembler | None = None
        if source:
            self.poller = Poller(context, project, source, self._record_progress)
        elif receiver := monitored_project.receiver:
            self.poller = TraceAssembler(context, project, receiver, self._record_progress)
        self.feedback_writer = source.feedback_writer if source else None
        self._telemetry = telemetry
        self._heartbeat_timeout = 5 * MINUTE + 2 * context.settings.poll_interval

    def record_heartbeat(self) -> None:
        """Report to `/healthz` that the ingestion of this project has not stalled."""
        self._telemetry.record_heartbeat(f"poll {self.project.name}", self._heartbeat_timeout)

    def _record_progress(self, turn_count: int, _read_until: float) -> None:
        self._telemetry.turns_read_counter.labels(self.project.name).inc(turn_count)
        self.record_heartbeat()
