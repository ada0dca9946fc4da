"""Delivery of one destination's outbox, in order."""

import asyncio
import secrets
from asyncio import to_thread
from collections.abc import Coroutine

import structlog
from aiolimiter import AsyncLimiter
from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.notifications import queries
from monitor.notifications.core.retry_policy import DeliveryFailure, decide_retry
from monitor.notifications.destinations import Destination
from monitor.notifications.queries import DestinationKey, OutboxEntry
from monitor.notifications.transport import REQUEST_TIMEOUT_SECONDS, send_notification

log = structlog.get_logger()

LEASE_SECONDS = 3 * REQUEST_TIMEOUT_SECONDS


class _Attempt(Struct, frozen=True):
    token: str
    entry: OutboxEntry
    failure: DeliveryFailure | None


class OutboxSender:
    """Sends a project's messages to one destination. Any number may run at the same time."""

    def __init__(
        self,
        context: AppContext,
        project: Project,
        destination: Destination,
        rate_limiter: AsyncLimiter | None = None,
    ) -> None:
        self.key: DestinationKey = (project.id, destination.kind)
        self.destination = destination
        self._db = context.db
        self._rate_limiter = rate_limiter
        self._log = log.bind(project=project.name, destination=destination.setting_name)
        #: Kept through a database outage, so that a delivered message is not sent again.
        self._unrecorded_attempt: _Attempt | None = None

    async def send_due_messages(self) -> None:
        """Send the pending messages, until one fails or another sender holds the lease."""
        if self._unrecorded_attempt:
            await to_thread(self._record_attempt, self._unrecorded_attempt)
        while await to_thread(self._has_due_message):
            if self._rate_limiter:
                await self._rate_limiter.acquire()
            await _run_uninterrupted(self._send_next_message())

    def _has_due_message(self) -> bool:
        with self._db.begin_read() as tx:
            return queries.has_due_message(tx, self.key, self._db.now(tx))

    async def _send_next_message(self) -> None:
        token = secrets.token_hex(8)
        if entry := await to_thread(self._claim_next_message, token):
            failure = await send_notification(self.destination, entry.notification)
            self._unrecorded_attempt = _Attempt(token, entry, failure)
            await to_thread(self._record_attempt, self._unrecorded_attempt)

    def _claim_next_message(self, token: str) -> OutboxEntry | None:
        with self._db.begin_write() as tx:
            now = self._db.now(tx)
            return queries.claim_next_message(tx, self.key, token, now, now + LEASE_SECONDS)

    def _record_attempt(self, attempt: _Attempt) -> None:
        entry, failure = attempt.entry, attempt.failure
        labels = {"type": entry.notification.type, "id": entry.notification.id}
        if failure is None:
            with self._db.begin_write() as tx:
                queries.record_delivery(tx, self.key, attempt.token, entry.row_id)
            self._log.info("notification_sent", **labels)
        else:
            with self._db.begin_write() as tx:
                now = self._db.now(tx)
                decision = decide_retry(
                    self.destination.kind,
                    failure,
                    now,
                    failure_count=entry.failure_count,
                    refusal_count=entry.refusal_count,
                )
                error = failure.description
                if decision.should_discard:
                    error += ", so a message was discarded"
                queries.record_failure(
                    tx,
                    self.key,
                    attempt.token,
                    entry.row_id,
                    error=error,
                    decision=decision,
                    now=now,
                )
            write_log = self._log.error if decision.is_rejected else self._log.warning
            write_log(
                "notification_failed", **labels, error=error, failures=entry.failure_count + 1
            )
        self._unrecorded_attempt = None


async def _run_uninterrupted(coroutine: Coroutine[None, None, None]) -> None:
    """Run `coroutine` to its end, and only then propagate a cancellation.

    A shutdown between sending and recording would make the next leader send the message again.
    """
    task = asyncio.ensure_future(coroutine)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation
