"""Messages that a command sends directly, without the outbox."""

import asyncio
import uuid
from collections.abc import Sequence

from msgspec import Struct

from monitor.config.console_url import get_link_base
from monitor.context import AppContext
from monitor.digest.model import Digest
from monitor.domain.errors import MonitorError
from monitor.notifications import queries
from monitor.notifications.core.message import Notification
from monitor.notifications.core.retry_policy import DeliveryFailure
from monitor.notifications.destinations import (
    NO_DESTINATION_HINT,
    Destination,
    group_projects_by_destination,
    list_destinations,
)
from monitor.notifications.messages import (
    build_digest_message,
    build_message_id,
    build_test_message,
)
from monitor.notifications.transport import send_notification

#: A command waits for at most this many rate limits of a message, each up to this long.
MAX_RATE_LIMIT_WAITS = 2
MAX_RATE_LIMIT_SECONDS = 30


class SendResult(Struct, frozen=True):
    destination: Destination
    project_names: list[str]
    #: None if the message was delivered.
    failure: DeliveryFailure | None


async def send_test_messages(context: AppContext, project_name: str | None) -> list[SendResult]:
    """Send one message to each distinct destination, or to those of `project_name`.

    A success clears the stored failures, so the daemon sends the waiting messages immediately.
    Raises MonitorError if there is no destination.
    """
    known_names = dict.fromkeys([*context.settings.monitored_projects, *context.settings.project])
    if project_name is not None and project_name not in known_names:
        raise MonitorError(
            f"The settings have no project {project_name!r}. Their projects: "
            f"{', '.join(known_names) or 'none'}."
        )
    names_by_destination = {
        destination: names
        for destination, names in group_projects_by_destination(context.settings).items()
        if project_name is None or project_name in names
    }
    if not names_by_destination:
        scope = f" for the project {project_name!r}" if project_name else ""
        raise MonitorError(f"No destination is configured{scope}. {NO_DESTINATION_HINT}")
    link_base, now = get_link_base(context.settings), context.now()
    results = await asyncio.gather(
        *(
            _send_message(destination, names, build_test_message(names, link_base, now))
            for destination, names in names_by_destination.items()
        )
    )
    project_ids = {project.name: project.id for project in context.list_projects()}
    with context.db.begin_write() as tx:
        for result in results:
            if result.failure is None:
                for name in project_ids.keys() & result.project_names:
                    queries.clear_failures(tx, (project_ids[name], result.destination.kind))
    return results


async def send_digests(context: AppContext, digests: Sequence[Digest]) -> list[SendResult]:
    """Send each digest to its project's destinations. Raises MonitorError if none has any."""
    link_base = get_link_base(context.settings)
    results = []
    for digest in digests:
        message = build_digest_message(digest, build_message_id(uuid.uuid7()), link_base)
        results += await asyncio.gather(
            *(
                _send_message(destination, [digest.project.name], message)
                for destination in list_destinations(context.settings, digest.project.name)
            )
        )
    if not results:
        raise MonitorError(f"No destination is configured for the digest. {NO_DESTINATION_HINT}")
    return results


async def _send_message(
    destination: Destination, project_names: list[str], message: Notification
) -> SendResult:
    failure = await send_notification(destination, message)
    for _ in range(MAX_RATE_LIMIT_WAITS):
        if (
            not failure
            or failure.retry_after is None
            or failure.retry_after > MAX_RATE_LIMIT_SECONDS
        ):
            break
        await asyncio.sleep(failure.retry_after)
        failure = await send_notification(destination, message)
    return SendResult(destination, project_names, failure)
