"""The job list, the schedule, and projects that have no poller."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from monitor.daemon import jobs
from monitor.daemon.jobs import Job
from monitor.daemon.lease import LeaderLease
from monitor.daemon.projects import connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.domain.conversation import Message, Trace
from monitor.domain.durations import HOUR
from monitor.domain.errors import MonitorError
from monitor.ingestion.writer import TraceWriter
from monitor.judges.startup import open_judges
from monitor.telemetry import Telemetry
from tests.support.pipeline import PROJECT
from tests.support.servers import wait_until


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def telemetry():
    return Telemetry()


@pytest.fixture
def retention_calls(monkeypatch):
    """The name of the project in each call of `apply_retention`."""
    project_names = []
    monkeypatch.setattr(
        jobs, "apply_retention", lambda _context, project: project_names.append(project.name)
    )
    return project_names


@asynccontextmanager
async def open_daemon_without_sources(pipeline, telemetry):
    names = pipeline.settings.monitored_projects
    async with open_judges(pipeline.settings, names) as judges:
        projects = await connect_monitored_projects(pipeline.app_context, judges, names, {})
        yield Daemon(pipeline.app_context, judges, projects, telemetry)


async def run_daemon_until(daemon, condition):
    daemon_task = asyncio.create_task(daemon.run_until_stopped())
    try:
        await asyncio.to_thread(wait_until, condition)
    finally:
        daemon.request_shutdown()
        await daemon_task


async def push_trace(pipeline, watermark):
    """Write one trace that ended an hour ago."""
    trace = Trace(
        id="1",
        thread_id="t",
        started_at=pipeline.now - HOUR,
        ended_at=pipeline.now - HOUR,
        messages=(Message("user", "It is broken."), Message("assistant", "Try again now.")),
    )
    writer = TraceWriter(pipeline.app_context, pipeline.project)
    await writer.write_traces([trace], "live", watermark)


async def test_pushed_session_closes_only_when_the_watermark_passes_it(pipeline, telemetry):
    async with open_daemon_without_sources(pipeline, telemetry) as daemon:
        for watermark, expected_state in [
            (None, "open"),
            (pipeline.now - HOUR + 1, "open"),
            (pipeline.now, "judged"),
        ]:
            await push_trace(pipeline, watermark)
            assert await daemon.run_once()
            assert pipeline.list_session_states() == [expected_state]
    assert not pipeline.langsmith.requests


async def test_new_leader_closes_pushed_sessions_without_waiting_an_interval(pipeline, telemetry):
    pipeline.update_settings(poll_interval="1h")
    async with open_daemon_without_sources(pipeline, telemetry) as daemon:
        await push_trace(pipeline, pipeline.now)
        await run_daemon_until(daemon, lambda: pipeline.list_session_states() == ["judged"])


async def test_added_job_runs_in_both_modes_and_counts_errors_under_its_name(pipeline, telemetry):
    async def raise_error(_runtime):
        raise MonitorError("expected failure")

    def get_error_count():
        labels = {"task": "digest", "project": PROJECT}
        return telemetry.registry.get_sample_value("monitor_job_errors_total", labels)

    async with open_daemon_without_sources(pipeline, telemetry) as daemon:
        daemon.jobs.append(Job("digest", 0.05, raise_error))
        assert not await daemon.run_once()
        assert get_error_count() == 1
        await run_daemon_until(daemon, lambda: get_error_count() > 1)


async def test_retention_covers_each_stored_project_once(pipeline, telemetry, retention_calls):
    pipeline.update_settings(projects="a,b,c")
    pipeline.app_context.configure_project("files", {})
    async with open_daemon_without_sources(pipeline, telemetry) as daemon:
        assert await daemon.run_once()
    assert sorted(retention_calls) == ["a", "b", "c", "files"]


async def test_replica_runs_jobs_only_for_projects_that_it_leads(
    pipeline, telemetry, retention_calls
):
    pipeline.update_settings(projects="a,b", sweep_interval="0.05s")
    pipeline.app_context.configure_project("files", {})
    async with open_daemon_without_sources(pipeline, telemetry) as daemon:
        (first_project,) = pipeline.app_context.list_projects("a")
        assert LeaderLease(pipeline.app_context, first_project).acquire_lease()
        await run_daemon_until(daemon, lambda: "files" in retention_calls)
    assert set(retention_calls) == {"b", "files"}
