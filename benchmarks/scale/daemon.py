"""The daemon's jobs, start-up, scrape and memory. Each function yields `(row name, cell)`."""

import asyncio
import time
from collections import defaultdict
from contextlib import closing

from benchmarks.harness import Timing
from benchmarks.scale.fixture import time_action
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.jobs import ProjectJobs
from monitor.daemon.projects import ProjectRuntime, connect_monitored_projects
from monitor.judges.startup import open_judges
from monitor.scoring.worker import JudgeWorker
from monitor.sources.registry import open_sources
from monitor.telemetry import Telemetry
from tests.support.commands import fetch_url
from tests.support.notifications import WEBHOOK_SECRET, FakeWebhookReceiver
from tests.support.servers import serve_app, wait_until

ROUND_COUNT = 5
#: The conversations that a project with a million sessions a month gets in one poll interval.
CONVERSATIONS_PER_ROUND = 12
INACTIVITY_SECONDS = 1
POLL_COUNT, POLL_INTERVAL = 10, 0.5
SCRAPE_COUNT = 11


def measure_jobs(fixture):
    """Time each periodic job, and the judging, after new conversations have arrived."""
    with serve_app(FakeWebhookReceiver().app) as webhook_url:
        settings = Settings(
            inactivity=f"{INACTIVITY_SECONDS}s",
            webhook_url=webhook_url,
            webhook_secret=WEBHOOK_SECRET,
        )
        timings_by_job = asyncio.run(time_jobs(fixture.harness, settings))
    for name, timings in timings_by_job.items():
        yield name, fixture.format_median(timings)


async def time_jobs(harness, settings):
    names, telemetry, timings_by_job = settings.monitored_projects, Telemetry(), defaultdict(list)

    async def time_job(name, coroutine):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        await coroutine
        timing = Timing(time.perf_counter() - wall_start, time.process_time() - cpu_start)
        timings_by_job[name].append(timing)

    async with open_sources(settings, names) as sources, open_judges(settings, names) as judges:
        with AppContext.from_settings(settings) as context:
            (monitored,) = await connect_monitored_projects(context, judges, names, sources)
            runtime = ProjectRuntime(context, monitored, telemetry)
            worker = JudgeWorker(context, judges, judges.backend, telemetry, [monitored.project])
            project_jobs = ProjectJobs(context, judges, worker, [runtime], telemetry)
            jobs = [job for job in project_jobs.list_jobs() if job.interval]
            with closing(project_jobs.topic_process):
                for _ in range(ROUND_COUNT):
                    for _ in range(CONVERSATIONS_PER_ROUND):
                        harness.add_conversation(time.time() - 30, turn_interval=0.1)
                    for job in jobs:
                        if job.name == "sweep":  # Otherwise it only checks whether it is due.
                            await time_job(
                                "Job `sweep`", runtime.poller.sweep_late_traces(force=True)
                            )
                        elif job.applies_to(runtime):
                            await time_job(f"Job `{job.name}`", job.run(runtime))
                        if job.name == "poll":
                            await time_job(
                                f"Judging {CONVERSATIONS_PER_ROUND} sessions",
                                worker.process_queue(exit_when_idle=True),
                            )
            runtime.lease.release_lease()
    return timings_by_job


def measure_daemon(fixture):
    """Measure `monitor run` without traffic."""
    start_time = time.perf_counter()
    with fixture.harness.start_daemon(poll_interval=POLL_INTERVAL) as daemon:
        timing = Timing(time.perf_counter() - start_time, daemon.get_cpu_seconds())
        yield "`monitor run`, until it listens", fixture.format_median([timing])
        wait_until(lambda: fetch_url(f"{daemon.url}/readyz")[0] == 200)
        time.sleep(3)

        initial_cpu_seconds = daemon.get_cpu_seconds()
        time.sleep(POLL_COUNT * POLL_INTERVAL)
        poll_cpu_seconds = (daemon.get_cpu_seconds() - initial_cpu_seconds) / POLL_COUNT
        yield "CPU of an idle poll interval, with every job", f"{1000 * poll_cpu_seconds:.0f} ms"

        def time_scrape():
            cpu_start = daemon.get_cpu_seconds()
            wall_seconds = time_action(fetch_url, f"{daemon.url}/metrics").wall_seconds
            return Timing(wall_seconds, daemon.get_cpu_seconds() - cpu_start)

        yield "A scrape", fixture.format_median([time_scrape() for _ in range(SCRAPE_COUNT)])
        yield "The daemon's peak memory", f"{daemon.get_peak_memory_megabytes():.0f} MB"
