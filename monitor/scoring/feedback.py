"""Writing verdicts from the outbox to the trace source, as feedback."""

import asyncio
from asyncio import to_thread
from collections.abc import Mapping
from uuid import NAMESPACE_URL, uuid5

from msgspec import Struct

from monitor.domain.json import encode_json
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.domain.signals import Signal
from monitor.domain.verdict import Verdict
from monitor.sources.base import Feedback, FeedbackWriter
from monitor.storage import outbox, projects, sessions, verdicts
from monitor.storage.database import Database

FEEDBACK_BATCH_SIZE = 20


class _OutboxBatch(Struct, frozen=True):
    #: When each entry was enqueued, by session id.
    enqueue_times: dict[int, float]
    #: By session id. An entry whose session has no current verdict is absent.
    feedback: dict[int, list[Feedback]]


async def flush_feedback_outbox(db: Database, writer: FeedbackWriter, project: Project) -> None:
    """Send every entry in the outbox of `project`.

    Raises the first error of a batch, after recording which entries succeeded. Writes are
    idempotent, so a crash between sending and recording is harmless.
    """
    while True:
        batch = await to_thread(_load_batch, db, project)
        if not batch.enqueue_times:
            return
        results = await asyncio.gather(
            *(_write_feedback(writer, items) for items in batch.feedback.values()),
            return_exceptions=True,
        )
        errors = {
            session_id: error
            for session_id, error in zip(batch.feedback, results, strict=True)
            if error is not None
        }
        await to_thread(_finish_batch, db, batch, list(errors))
        if errors:
            raise next(iter(errors.values()))


def _load_batch(db: Database, project: Project) -> _OutboxBatch:
    with db.begin_read() as tx:
        enqueue_times = outbox.get_oldest_entries(tx, project.id, FEEDBACK_BATCH_SIZE)
        sessions_by_id = sessions.get_sessions_by_id(tx, enqueue_times)
        # A session that has reopened is enqueued again when its new verdict is stored.
        current_verdicts = verdicts.get_current_verdicts(tx, list(sessions_by_id.values()))
        signals = projects.get_project(tx, project.id).signals
    feedback = {
        session_id: _build_feedback(project.name, sessions_by_id[session_id], verdict, signals)
        for session_id, verdict in current_verdicts.items()
    }
    return _OutboxBatch(enqueue_times, feedback)


def _build_feedback(
    project_name: str, session: Session, verdict: Verdict, signals: Mapping[str, Signal]
) -> list[Feedback]:
    """Return one feedback item for each signal of `verdict`."""
    values = dict(verdict.signals)
    if session.is_handed_off is not None:
        values["handed_off"] = session.is_handed_off
    items = []
    for name, value in values.items():
        # The id is the same for every revision, so that a new verdict replaces the old one.
        identity = encode_json([project_name, session.thread_id, session.draw, name])
        items.append(
            Feedback(
                id=uuid5(NAMESPACE_URL, identity),
                thread_id=session.thread_id,
                key=name,
                score=signals[name].compute_score(value) if name in signals else None,
                value=value if isinstance(value, str) else None,
                comment=verdict.reasoning,
            )
        )
    return items


async def _write_feedback(writer: FeedbackWriter, items: list[Feedback]) -> None:
    for feedback in items:
        await writer.write_feedback(feedback)


def _finish_batch(db: Database, batch: _OutboxBatch, failed_ids: list[int]) -> None:
    """Delete the entries that were sent, and move `failed_ids` to the end of the outbox."""
    finished_entries = {
        session_id: enqueued_at
        for session_id, enqueued_at in batch.enqueue_times.items()
        if session_id not in failed_ids
    }
    with db.begin_write() as tx:
        # An entry that is always rejected must not block the others.
        outbox.postpone_entries(tx, failed_ids, db.now(tx))
        outbox.delete_entries(tx, finished_entries)
