"""The daemon's `notify` and `digest` jobs."""

import asyncio
from asyncio import to_thread
from collections import defaultdict
from collections.abc import Iterable

from aiolimiter import AsyncLimiter

from monitor.config.console_url import get_link_base
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.notifications.delivery import OutboxSender
from monitor.notifications.destinations import Destination, list_destinations
from monitor.notifications.digest_feed import DigestFeed
from monitor.notifications.incident_feed import queue_incident_events, register_destination

MAX_NOTIFY_INTERVAL_SECONDS = 10
#: Slack allows one message a second, with bursts of a few.
SLACK_BURST_SIZE = 4


class Notifier:
    """Queues and sends the notifications of `projects`."""

    def __init__(self, context: AppContext, projects: Iterable[Project]) -> None:
        self._context = context
        #: The daemon replaces it if the console's port is assigned at start-up.
        self.link_base = get_link_base(context.settings)
        self._senders: dict[int, list[OutboxSender]] = {}
        self._digest_feeds: dict[int, DigestFeed] = {}
        self._registered_project_ids: set[int] = set()
        slack_limiters: dict[Destination, AsyncLimiter] = defaultdict(
            lambda: AsyncLimiter(SLACK_BURST_SIZE, SLACK_BURST_SIZE)
        )
        for project in projects:
            if senders := [
                OutboxSender(
                    context,
                    project,
                    destination,
                    slack_limiters[destination] if destination.kind == "slack" else None,
                )
                for destination in list_destinations(context.settings, project.name)
            ]:
                self._senders[project.id] = senders
                keys = [sender.key for sender in senders]
                self._digest_feeds[project.id] = DigestFeed(context, project, keys)

    def has_destinations(self, project: Project) -> bool:
        return project.id in self._senders

    async def send_notifications(self, project: Project) -> None:
        """Queue the new incident events of `project`, and send its due messages."""
        await self._register_destinations(project)
        results = await asyncio.gather(
            *(self._update_destination(project, sender) for sender in self._senders[project.id]),
            return_exceptions=True,
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result

    async def queue_digest(self, project: Project) -> bool:
        """Queue the digest of `project` if it is due, and return whether it was."""
        await self._register_destinations(project)
        return await to_thread(self._digest_feeds[project.id].queue_due_digest, self.link_base)

    async def _register_destinations(self, project: Project) -> None:
        if project.id not in self._registered_project_ids:
            for sender in self._senders[project.id]:
                await to_thread(
                    register_destination, self._context, project, sender.key, self.link_base
                )
            self._registered_project_ids.add(project.id)

    async def _update_destination(self, project: Project, sender: OutboxSender) -> None:
        await to_thread(queue_incident_events, self._context, project, sender.key, self.link_base)
        await sender.send_due_messages()
