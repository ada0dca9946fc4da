"""The notification outbox, and the delivery state of each destination."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select

from monitor.domain.timestamps import MAX_RETRY_AFTER_SECONDS
from monitor.notifications.core.message import DestinationKind, Notification
from monitor.notifications.core.retry_policy import NEVER, RetryDecision
from monitor.storage.schema import destinations, notifications
from monitor.storage.upserts import insert_missing_rows

#: (project id, kind)
type DestinationKey = tuple[int, DestinationKind]

_IS_PENDING = notifications.c.body.is_not(None)
_NO_FAILURE = frozendict(failure_count=0, failing_since=None, error="", is_rejected=False)


class DestinationState(Struct, frozen=True):
    """A row of the destinations table. The field names are column names."""

    project_id: int
    kind: DestinationKind
    #: When the project first had a destination of this kind.
    installed_at: float
    #: The `sequence` of the last incident event that has been processed.
    event_sequence: int
    #: The scheduled time up to which digests have been queued.
    digest_until: float
    #: The end of the backoff, or of `lease`.
    next_attempt_at: float
    #: The token of the attempt in progress.
    lease: str | None
    #: The consecutive failures: their number, the time of the first, and the last one's cause.
    failure_count: int
    failing_since: float | None
    error: str
    #: `RetryDecision.is_rejected` of the last failure.
    is_rejected: bool


class OutboxEntry(Struct, frozen=True):
    row_id: int
    #: How often the destination has refused this message as invalid.
    refusal_count: int
    #: The consecutive failures of the destination.
    failure_count: int
    notification: Notification


def insert_destination(
    tx: Connection, key: DestinationKey, now: float, event_sequence: int
) -> None:
    """Store a destination that receives the digests after `now` and later incident events."""
    statement = destinations.insert().values(
        project_id=key[0],
        kind=key[1],
        installed_at=now,
        event_sequence=event_sequence,
        digest_until=now,
        next_attempt_at=0.0,
        **_NO_FAILURE,
    )
    tx.execute(statement)


def resume_rejected_destination(tx: Connection, key: DestinationKey) -> None:
    """Make the destination due if it was rejected, because its address may have changed."""
    _update_destination(
        tx, key, destinations.c.is_rejected, destinations.c.lease.is_(None), next_attempt_at=0.0
    )


def load_destination_states(
    tx: Connection, project_id: int | None = None
) -> dict[DestinationKey, DestinationState]:
    """Return the states of the destinations of `project_id`, or of every project."""
    query = select(destinations)
    if project_id is not None:
        query = query.where(destinations.c.project_id == project_id)
    return {
        (row["project_id"], row["kind"]): DestinationState(**row)
        for row in tx.execute(query).mappings()
    }


def save_event_sequence(tx: Connection, key: DestinationKey, event_sequence: int) -> None:
    _update_destination(tx, key, event_sequence=event_sequence)


def save_digest_time(tx: Connection, key: DestinationKey, digest_until: float) -> None:
    _update_destination(tx, key, digest_until=digest_until)


def clear_failures(tx: Connection, key: DestinationKey) -> None:
    """Reset the failures and the backoff, unless an attempt is in progress."""
    _update_destination(tx, key, destinations.c.lease.is_(None), next_attempt_at=0.0, **_NO_FAILURE)


def insert_messages(
    tx: Connection, key: DestinationKey, messages: Iterable[Notification], now: float
) -> None:
    """Append `messages` in order, except those whose id the destination already has."""
    for message in messages:
        row = {
            "project_id": key[0],
            "kind": key[1],
            "message_id": message.id,
            "queued_at": now,
            "state": "pending",
            "refusal_count": 0,
            "body": msgspec.json.encode(message).decode(),
        }
        insert_missing_rows(tx, notifications, [row])


def has_message(tx: Connection, key: DestinationKey, message_ids: Iterable[str]) -> bool:
    """Return whether one of `message_ids` has ever been queued for the destination."""
    query = select(notifications.c.id).where(
        _match_key(notifications, key), notifications.c.message_id.in_(list(message_ids))
    )
    return tx.scalar(query.limit(1)) is not None


def count_pending_messages(tx: Connection) -> dict[DestinationKey, int]:
    columns = (notifications.c.project_id, notifications.c.kind)
    query = select(*columns, func.count()).where(_IS_PENDING).group_by(*columns)
    return {(project_id, kind): count for project_id, kind, count in tx.execute(query)}


def has_due_message(tx: Connection, key: DestinationKey, now: float) -> bool:
    has_pending = select(notifications.c.id).where(_match_key(notifications, key), _IS_PENDING)
    query = select(destinations.c.kind).where(
        _match_key(destinations, key), _build_due_condition(now), has_pending.exists()
    )
    return tx.scalar(query) is not None


def claim_next_message(
    tx: Connection, key: DestinationKey, token: str, now: float, until: float
) -> OutboxEntry | None:
    """Lease the destination to `token`, and return its oldest pending message.

    Return None if it has none, or if a backoff or another lease is in effect.
    """
    if not _update_destination(
        tx, key, _build_due_condition(now), lease=token, next_attempt_at=until
    ):
        return None
    query = select(notifications).where(_match_key(notifications, key), _IS_PENDING)
    row = tx.execute(query.order_by(notifications.c.id).limit(1)).first()
    if row is None:
        _update_destination(tx, key, lease=None, next_attempt_at=0.0)
        return None
    failure_count = load_destination_states(tx, key[0])[key].failure_count
    notification = msgspec.json.decode(row.body, type=Notification)
    return OutboxEntry(row.id, row.refusal_count, failure_count, notification)


def record_delivery(tx: Connection, key: DestinationKey, token: str, row_id: int) -> None:
    """Mark the message as sent, even if the lease of `token` has expired, and end that lease."""
    _update_destination(
        tx, key, destinations.c.lease == token, lease=None, next_attempt_at=0.0, **_NO_FAILURE
    )
    statement = notifications.update().where(notifications.c.id == row_id)
    tx.execute(statement.values(state="sent", body=None))


def record_failure(
    tx: Connection,
    key: DestinationKey,
    token: str,
    row_id: int,
    *,
    error: str,
    decision: RetryDecision,
    now: float,
) -> None:
    """Apply `decision` and end the lease of `token`. Do nothing if that lease was replaced."""
    if _update_destination(
        tx,
        key,
        destinations.c.lease == token,
        lease=None,
        next_attempt_at=decision.next_attempt_at,
        failure_count=destinations.c.failure_count + 1,
        failing_since=func.coalesce(destinations.c.failing_since, now),
        error=error,
        is_rejected=decision.is_rejected,
    ):
        values: dict[str, Any] = {"refusal_count": decision.refusal_count}
        if decision.should_discard:
            values |= {"state": "discarded", "body": None}
        tx.execute(notifications.update().where(notifications.c.id == row_id).values(values))


def _build_due_condition(now: float) -> ColumnElement[bool]:
    """A time beyond the longest delay was stored while the clock was ahead, so it is due too."""
    next_attempt_at = destinations.c.next_attempt_at
    is_too_far_ahead = next_attempt_at > now + 2 * MAX_RETRY_AFTER_SECONDS
    return or_(next_attempt_at <= now, and_(is_too_far_ahead, next_attempt_at < NEVER))


def _match_key(table: Table, key: DestinationKey) -> ColumnElement[bool]:
    return and_(table.c.project_id == key[0], table.c.kind == key[1])


def _update_destination(
    tx: Connection, key: DestinationKey, *conditions: ColumnElement[bool], **values: object
) -> bool:
    """Set `values` if all `conditions` hold, and return whether they did."""
    statement = destinations.update().where(_match_key(destinations, key), *conditions)
    return tx.execute(statement.values(values)).rowcount == 1
