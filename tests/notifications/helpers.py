"""A notifier on a controlled clock, and scripted incident events."""

from copy import replace
from uuid import uuid7

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.incidents import queries
from monitor.incidents.core.model import Incident, Symptom
from monitor.incidents.tracker import append_event
from monitor.notifications.notifier import Notifier
from monitor.notifications.status import list_destination_failures
from monitor.storage import projects
from monitor.storage.database import Database
from tests.support.notifications import WEBHOOK_SECRET

#: Wednesday 2026-03-11, 10:00 UTC.
START_TIME = 1_773_223_200.0


class NotifierHarness:
    def __init__(self, database_url, slack, webhook):
        self.now = START_TIME
        self.slack, self.webhook = slack, webhook
        self.db = Database(database_url, clock=lambda: self.now)
        self._setting_values = {
            "database_url": database_url,
            "projects": "support",
            "slack_webhook_url": slack.url,
            "webhook_url": webhook.url,
            "webhook_secret": WEBHOOK_SECRET,
        }
        self.restart_notifier()

    def restart_notifier(self, **setting_values):
        self._setting_values |= setting_values
        self.context = AppContext(Settings(**self._setting_values), self.db)
        self.project = self.context.configure_project("support", {})
        self.notifier = self.create_notifier()

    def create_notifier(self):
        return Notifier(self.context, [self.project])

    async def run_jobs(self, advance_seconds=0, *, is_source_read=True):
        self.now += advance_seconds
        if is_source_read:
            with self.db.begin_write() as tx:
                projects._update_columns(tx, self.project.id, read_until=self.now)
        await self.notifier.queue_digest(self.project)
        await self.notifier.send_notifications(self.project)

    def open_incident(self, summary="Resolution fell from 75.0% to 54.2%", **fields):
        symptom = Symptom("drop", "critical", self.now - 3600, summary, metric="resolution")
        incident = Incident(str(uuid7()), self.project.id, self.now, (symptom,), **fields)
        return self.record_event(incident, "opened")

    def end_incident(self, incident):
        ended = replace(incident, ended_at=self.now, end_reason="recovered")
        return self.record_event(ended, "ended")

    def record_event(self, incident, kind, **fields):
        with self.db.lock_project(self.project.id) as (tx, _):
            queries.save_incident(tx, incident)
            append_event(tx, incident, kind, f"It has {kind}.", self.now, **fields)
        return incident

    def list_failures(self):
        return list_destination_failures(self.context, self.project)
