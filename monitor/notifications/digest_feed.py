"""Queueing of the digest on its schedule."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

lazy from apscheduler.triggers.base import BaseTrigger

from monitor.config.notification_settings import parse_schedule
from monitor.context import AppContext
from monitor.digest.builder import build_digest
from monitor.domain.durations import HOUR, MINUTE
from monitor.domain.project import Project
from monitor.notifications import queries
from monitor.notifications.messages import build_digest_message, build_message_id
from monitor.notifications.queries import DestinationKey, DestinationState
from monitor.storage import projects, queue
from monitor.storage.clock import CLOCK_TOLERANCE_SECONDS
from monitor.storage.database import Connection

#: A digest waits while the pipeline is further than this behind the scheduled time.
MAX_PIPELINE_LAG_SECONDS = 30 * MINUTE
#: It is then sent anyway, and says what is missing.
MAX_CATCH_UP_SECONDS = HOUR


def find_last_fire_time(trigger: BaseTrigger, after: float, now: float) -> float | None:
    """Return the latest fire time in (after, now], or None, by bisection."""

    def find_next_fire_time(timestamp: float) -> float | None:
        fire_time = trigger.get_next_fire_time(
            None, datetime.fromtimestamp(timestamp // 1 + 1, UTC)
        )
        return fire_time.timestamp() if fire_time and fire_time.timestamp() <= now else None

    last_time, upper_limit = find_next_fire_time(after), now
    while last_time is not None and upper_limit - last_time >= MINUTE:
        midpoint = (last_time + upper_limit) / 2
        if (next_time := find_next_fire_time(midpoint)) is None:
            upper_limit = midpoint
        else:
            last_time = next_time
    return last_time


class DigestFeed:
    """Queues one digest for each scheduled time. After downtime, it queues only the latest."""

    def __init__(
        self, context: AppContext, project: Project, keys: Sequence[DestinationKey]
    ) -> None:
        self._context = context
        self._project_id = project.id
        self._keys = keys
        self._trigger = parse_schedule(context.settings.digest_schedule)
        self._waiting_since: float | None = None

    def queue_due_digest(self, link_base: str) -> bool:
        """Queue the digest if it is due, and return whether it was."""
        if self._trigger is None:
            return False
        db = self._context.db
        with db.begin_read() as tx:
            now = db.now(tx)
            stored_states = queries.load_destination_states(tx, self._project_id)
            states = [stored_states[key] for key in self._keys]
            digest_until = min(state.digest_until for state in states)
            fire_time = find_last_fire_time(self._trigger, digest_until, now)
            project = projects.get_project(tx, self._project_id)
            is_due = fire_time is not None and not self._should_wait(tx, project, fire_time, now)
        if digest_until > now + CLOCK_TOLERANCE_SECONDS:
            self._rewind_schedule(now)
        if fire_time is None or not is_due:
            return False
        digest = build_digest(self._context, project, fire_time)
        with db.begin_write() as tx:
            for state in states:
                if state.digest_until < fire_time:
                    key = (state.project_id, state.kind)
                    message_id = _build_digest_id(state, fire_time)
                    message = build_digest_message(digest, message_id, link_base)
                    queries.insert_messages(tx, key, [message], now)
                    queries.save_digest_time(tx, key, fire_time)
        self._waiting_since = None
        return True

    def _should_wait(self, tx: Connection, project: Project, fire_time: float, now: float) -> bool:
        """Return True while the sessions that accumulated during downtime are read and judged."""
        lag_limit = fire_time - MAX_PIPELINE_LAG_SECONDS
        oldest_session = queue.find_oldest_live_session(tx, project.id)
        is_read = (project.read_until or 0) >= lag_limit
        if is_read and (oldest_session is None or oldest_session.closes_at >= lag_limit):
            return False
        self._waiting_since = min(self._waiting_since or now, now)
        return now - self._waiting_since < MAX_CATCH_UP_SECONDS

    def _rewind_schedule(self, now: float) -> None:
        """Undo a time that was stored while the clock was ahead. The ids still prevent repeats."""
        with self._context.db.begin_write() as tx:
            for key in self._keys:
                queries.save_digest_time(tx, key, now)


def _build_digest_id(state: DestinationState, fire_time: float) -> str:
    """Return an id that is equal on all replicas, and differs between installations."""
    name = f"monitor:digest:{state.project_id}:{state.installed_at}:{fire_time}"
    return build_message_id(uuid.uuid5(uuid.NAMESPACE_URL, name))
