"""The whole pipeline in one process, with a clock that the test controls."""

import math
from contextlib import aclosing, asynccontextmanager

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.projects import connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.domain.periods import Period
from monitor.ingestion.backfill import backfill_project
from monitor.judges.startup import open_judges
from monitor.reports.report import build_report
from monitor.sessions import records
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.source import LangSmithSource
from monitor.storage.database import Database
from monitor.telemetry import Telemetry
from tests.support.langsmith import API_KEY

#: 2026-03-02 06:00 UTC. It is fixed to make sampling and the budget's day deterministic.
START_TIME = 1_772_431_200.0
PROJECT = "support"


class PipelineHarness:
    """Runs the daemon against fake servers, which must be running and set in the environment."""

    def __init__(self, database_url, langsmith, openai):
        self.now = START_TIME
        self.langsmith = langsmith
        self.openai = openai
        self.db = Database(database_url, clock=lambda: self.now)
        self._setting_values = {"projects": PROJECT, "database_url": database_url}
        self.update_settings()

    def update_settings(self, **setting_values):
        """Change settings and rebuild the context, as a restart would."""
        self._setting_values |= setting_values
        self.settings = Settings(**self._setting_values)
        self.app_context = AppContext(self.settings, self.db)

    def add_turn(
        self,
        thread_id,
        age_seconds,
        user="It is broken.",
        agent="Try again now.",
        *,
        project=PROJECT,
        **run_options,
    ):
        """Add a run that started `age_seconds` ago to the fake LangSmith, and return its id."""
        return self.langsmith.add_turn(
            project, thread_id, self.now - age_seconds, user, agent, **run_options
        )

    @asynccontextmanager
    async def open_connections(self):
        """Yield the judge catalog, the LangSmith client and the list of `MonitoredProject`."""
        names = self.settings.monitored_projects
        client = LangSmithClient(API_KEY, self.langsmith.url, timeout=2, queries_per_second=1000)
        async with aclosing(client), open_judges(self.settings, names) as judges:
            sources = {
                name: LangSmithSource(
                    client, name, self.settings.get_project_config(name).thread_key
                )
                for name in names
            }
            projects = await connect_monitored_projects(self.app_context, judges, names, sources)
            yield judges, client, projects

    async def run_once(self, advance_seconds=0):
        """Advance the clock and do as `monitor run --once` does. Return True if no job failed."""
        self.now += advance_seconds
        async with self.open_connections() as (judges, _, projects):
            self.daemon = Daemon(self.app_context, judges, projects, Telemetry())
            return await self.daemon.run_once()

    async def run_backfill(self, duration_seconds, *, confirm=True, until=math.inf):
        """Backfill the only project, and return the estimate. The next `run_once` judges it."""
        async with self.open_connections() as (judges, _, [monitored]):
            result = await backfill_project(
                self.app_context,
                judges,
                monitored.project,
                monitored.source,
                Period(self.now - duration_seconds, until),
                confirm_cost=lambda _estimate: confirm,
            )
        return result.estimate

    @property
    def project(self):
        return self.app_context.list_projects(PROJECT)[0]

    def list_records(self, project=PROJECT):
        (stored_project,) = self.app_context.list_projects(project)
        return list(records.iter_project_records(self.app_context, stored_project, -math.inf))

    def list_sessions(self, project=PROJECT):
        return [record.session for record in self.list_records(project)]

    def list_session_states(self):
        return [session.state for session in self.list_sessions()]

    def build_report(self, since=-math.inf, segment_key=""):
        return build_report(self.app_context, self.project, since, segment_key)


def list_message_texts(record):
    return [message.text for message in record.messages]
