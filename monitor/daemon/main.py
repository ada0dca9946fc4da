"""`monitor run`: wiring of the daemon, its HTTP servers and its signals."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import structlog
from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.projects import MonitoredProject, connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.ingestion.startup import require_monitored_projects
from monitor.judges.startup import open_judges
from monitor.prometheus.server import serve_metrics
from monitor.receiver.access import validate_receiver_address
from monitor.scoring.worker import JudgeWorker
from monitor.shutdown import handle_shutdown_signals
from monitor.sources.registry import is_otlp_project, open_sources
from monitor.telemetry import Telemetry
from monitor.web.binding import validate_bind_address
lazy from monitor.receiver.startup import start_receiver
lazy from monitor.web.server import serve_console

log = structlog.get_logger()

#: Called after a single run, while the database is open. Returns True if every session was judged.
type PendingSessionsCallback = Callable[[JudgeWorker], bool]


class DaemonResult(Struct, frozen=True):
    """The outcome of a single run. A continuous run reports failures through logs and metrics."""

    has_failed_jobs: bool = False
    has_unjudged_sessions: bool = False

    @property
    def is_successful(self) -> bool:
        return not (self.has_failed_jobs or self.has_unjudged_sessions)


async def run_daemon(
    settings: Settings, *, run_once: bool, report_pending_sessions: PendingSessionsCallback
) -> DaemonResult:
    """Run the daemon until SIGINT or SIGTERM, or with `run_once` until nothing is due.

    Raises `MonitorError` if the configuration is invalid.
    """
    if not run_once:
        validate_bind_address(settings)
        if any(is_otlp_project(settings, name) for name in settings.monitored_projects):
            validate_receiver_address(settings)
    project_names = require_monitored_projects(settings)
    unmonitored_names = sorted(set(settings.project) - set(project_names))
    if unmonitored_names:
        log.warning(
            "rules_for_unwatched_projects", projects=unmonitored_names, watched=list(project_names)
        )
    telemetry = Telemetry()
    async with (
        open_sources(settings, project_names) as sources,
        open_judges(settings, project_names) as judges,
    ):
        with AppContext.from_settings(settings) as context:
            projects = await connect_monitored_projects(context, judges, project_names, sources)
            daemon = Daemon(context, judges, projects, telemetry)
            with handle_shutdown_signals(daemon.request_shutdown):
                if run_once:
                    return await run_daemon_once(daemon, report_pending_sessions)
                async with start_otlp_receiver(context, projects, telemetry) as otlp_urls:
                    with start_http_servers(context, telemetry) as urls:
                        if not settings.console_url:
                            daemon.notifier.link_base = urls["console"].rstrip("/")
                        log.info("listening", **urls, **otlp_urls)
                        await daemon.run_until_stopped()
    return DaemonResult()


async def run_daemon_once(
    daemon: Daemon, report_pending_sessions: PendingSessionsCallback
) -> DaemonResult:
    """Run every job once, and pass the judge worker, if any, to `report_pending_sessions`."""
    has_completed_jobs = await daemon.run_once()
    is_queue_judged = daemon.worker is None or report_pending_sessions(daemon.worker)
    return DaemonResult(
        has_failed_jobs=not has_completed_jobs, has_unjudged_sessions=not is_queue_judged
    )


@asynccontextmanager
async def start_otlp_receiver(
    context: AppContext, monitored_projects: Sequence[MonitoredProject], telemetry: Telemetry
) -> AsyncIterator[dict[str, str]]:
    """Serve the receiver if any project uses it, and yield its URL by name."""
    projects = [monitored.project for monitored in monitored_projects if monitored.receiver]
    receiver = next(filter(None, (monitored.receiver for monitored in monitored_projects)), None)
    if receiver is None:
        yield {}
        return
    async with start_receiver(context, projects, telemetry, receiver) as url:
        yield {"otlp": url}


@contextmanager
def start_http_servers(context: AppContext, telemetry: Telemetry) -> Iterator[dict[str, str]]:
    """Serve the console and the metrics, and yield their URLs by name."""
    with serve_console(context) as console_url, serve_metrics(context, telemetry) as metrics_url:
        yield {"console": console_url, "metrics": metrics_url}
