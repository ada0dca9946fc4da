"""Brings a project's topics up to date: embeds new sessions, and refits when that is due.

The work is CPU-bound and blocks the event loop. The daemon runs it through `TopicProcess`.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from importlib import import_module
from itertools import batched
from typing import Literal
from uuid import uuid4

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import MINUTE
from monitor.domain.errors import MonitorError, StoreError
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.storage import projects, sessions, verdicts
from monitor.storage.database import Connection
from monitor.storage.topics import list_topics, update_topic
from monitor.topics import catalog, queries
from monitor.topics.core.vectors import decode_embeddings, encode_embeddings
from monitor.topics.descriptions import describe_topics
from monitor.topics.editing import WRITE_BATCH_SIZE, move_merged_sessions, set_session_topics
from monitor.topics.embedders import PROBE_TEXT, TextEmbedder, create_embedder
from monitor.topics.models import select_model
from monitor.topics.schedule import hash_topics, is_description_due, list_unnamed_ids, plan_fit
from monitor.topics.state import SAMPLE_SIZE, TopicState
from monitor.transcripts.requests import extract_request

#: "partial" means that the time limit left sessions to embed. "busy" means that another process
#: holds the lease. After "failed", the report's `notice` has the error.
type UpdateStatus = Literal["complete", "partial", "busy", "failed"]

LEASE_SECONDS = 3 * MINUTE
_READ_BATCH_SIZE = 5000
_SAMPLED_STATES = ("due", "judged", "failed")
#: Between write transactions. SQLite's waiting writers poll, so they need a gap to get the lock.
_WRITE_PAUSE_SECONDS = 0.025


class _LeaseLostError(Exception):
    """Another process holds the lease on the project's topics."""


async def update_topics(
    context: AppContext,
    project: Project,
    embedder: TextEmbedder | None = None,
    *,
    refit: bool = False,
    time_limit: float = math.inf,
    on_status: Callable[[str], object] = lambda _notice: None,
    on_progress: Callable[[int], object] = lambda _embedded_count: None,
) -> UpdateStatus:
    """Update the topics of `project`, with `embedder` or else the configured model.

    `refit` fits from scratch even if that is not due. Embedding stops after `time_limit` seconds.
    An error of a model is stored and not raised.
    """
    if embedder is None:
        model = find_model(context, project)
        if not model:
            return "complete"
        async with aclosing(create_embedder(context, model, on_status)) as embedder:
            update = _TopicUpdate(context, project, embedder, time_limit, on_progress)
            return await update.run_with_lease(refit)
    update = _TopicUpdate(context, project, embedder, time_limit, on_progress)
    return await update.run_with_lease(refit)


def find_model(context: AppContext, project: Project) -> str:
    """Return the embedding model of `project`, or an empty string if its topics are off."""
    with context.db.begin_read() as tx:
        return select_model(
            context.settings, project, queries.load_state(tx, project.id).used_model
        )


class _TopicUpdate:
    """One update. Every step commits on its own, so the next update continues after a crash."""

    def __init__(
        self,
        context: AppContext,
        project: Project,
        embedder: TextEmbedder,
        time_limit: float,
        on_progress: Callable[[int], object],
    ) -> None:
        self._context = context
        self._db = context.db
        self._project = project
        self._embedder = embedder
        self._deadline = time.monotonic() + time_limit
        #: Someone waits for the result, so steps that the daemon spaces out run at once.
        self._is_command = time_limit == math.inf
        self._on_progress = on_progress
        self._holder = uuid4().hex
        self._state = TopicState()

    async def run_with_lease(self, refit: bool) -> UpdateStatus:
        try:
            with self._db.begin_write() as tx:
                self._renew_lease(tx)
                self._state = queries.load_state(tx, self._project.id)
            # More threads would take the daemon's cores, and they spin while they wait.
            with threadpool_limits(1):
                return await self._run_steps(refit)
        except _LeaseLostError:
            return "busy"
        finally:
            with self._db.begin_write() as tx:
                queries.release_lease(tx, self._project.id, self._holder)

    async def _run_steps(self, refit: bool) -> UpdateStatus:
        error = ""
        is_complete = False
        try:
            await self._switch_model()
            is_complete = await self._embed_sessions()
        except StoreError:
            raise
        except MonitorError as model_error:
            error = f"The embedding model failed: {model_error}"
        with self._db.begin_write() as tx:
            self._save_state(tx, error=error, failed_at=self._db.now(tx) if error else 0.0)
        # The stored embeddings are usable even if the model is not.
        self._fit_topics(refit, has_backlog=not (is_complete or error))
        self._reassign_sessions()
        await self._describe_topics()
        return "failed" if error else "complete" if is_complete else "partial"

    def _renew_lease(self, tx: Connection) -> None:
        now = self._db.now(tx)
        if not queries.acquire_lease(tx, self._project.id, self._holder, now, now + LEASE_SECONDS):
            raise _LeaseLostError

    def _save_state(self, tx: Connection, **changes: object) -> None:
        """Renew the lease, and store `changes`. A lost lease rolls `tx` back."""
        self._renew_lease(tx)
        self._state = replace(self._state, **changes)
        queries.save_state(tx, self._project.id, self._state)

    async def _switch_model(self) -> None:
        """Discard another model's vectors. Sessions keep their topics, so the ids carry over."""
        if self._state.model == self._embedder.model:
            return
        if self._state.used_model:
            # A misspelt model must not cost the stored embeddings.
            await self._embedder.embed_texts([PROBE_TEXT])
        with self._db.lock_project(self._project.id) as (tx, _):
            for topic in list_topics(tx, self._project.id):
                update_topic(tx, topic.id, centroid=b"")
            self._state = TopicState()
            self._save_state(tx)
        while True:
            with self._db.lock_project(self._project.id) as (tx, _):
                self._renew_lease(tx)
                if not queries.delete_embeddings(tx, self._project.id, 4 * WRITE_BATCH_SIZE):
                    self._save_state(tx, model=self._embedder.model)
                    return
            time.sleep(_WRITE_PAUSE_SECONDS)

    async def _embed_sessions(self) -> bool:
        """Embed and assign pending sessions, newest first. Return False at the time limit."""
        embedded_count = 0
        while True:
            with self._db.begin_read() as tx:
                pending = queries.list_unembedded_sessions(
                    tx, self._project.id, WRITE_BATCH_SIZE, is_hosted=self._embedder.is_hosted
                )
                if not pending:
                    return True
                ids = [session.id for session in pending if self._can_embed(session)]
                transcripts = verdicts.load_latest_transcripts(tx, ids)
            requests = {
                session_id: request
                for session_id, messages in transcripts.items()
                if (request := extract_request(messages))
            }
            vectors = {}
            if requests:
                matrix = await self._embedder.embed_texts(list(requests.values()))
                pairs = zip(requests, encode_embeddings(matrix), strict=True)
                vectors = {session_id: vector for session_id, vector in pairs if any(vector)}
            self._save_embeddings(pending, transcripts, vectors)
            embedded_count += len(pending)
            self._on_progress(embedded_count)
            if time.monotonic() > self._deadline:
                return len(pending) < WRITE_BATCH_SIZE

    def _can_embed(self, session: Session) -> bool:
        if self._embedder.is_hosted:
            return session.state in _SAMPLED_STATES
        return session.state not in ("excluded", "merged")

    def _save_embeddings(
        self,
        pending: Sequence[Session],
        embedded_transcripts: dict[int, list[Message]],
        vectors: dict[int, bytes],
    ) -> None:
        with self._db.lock_project(self._project.id) as (tx, project):
            current = sessions.get_sessions_by_id(tx, [session.id for session in pending])
            # Erasure, retention or redaction may have changed the text while it was embedded.
            transcripts = verdicts.load_latest_transcripts(tx, list(vectors))
            processed = [
                current[session.id]
                for session in pending
                if session.id in current
                and current[session.id].revision == session.revision
                and (
                    session.id not in vectors
                    or transcripts.get(session.id) == embedded_transcripts[session.id]
                )
            ]
            self._validate_dimensions(tx, vectors)
            queries.save_embeddings(tx, project.id, processed, vectors)
            if self._state.fitted_count and vectors:
                matrix = decode_embeddings(list(vectors.values()))
                topic_ids = catalog.assign_topics(matrix, list_topics(tx, project.id))
                ids = dict(zip(vectors, topic_ids, strict=True))
                assignments = [(item, ids[item.id]) for item in processed if item.id in ids]
                set_session_topics(tx, project, assignments)
            self._save_state(tx, added_count=self._state.added_count + len(vectors))

    def _validate_dimensions(self, tx: Connection, vectors: dict[int, bytes]) -> None:
        stored = queries.list_embeddings_after(tx, self._project.id, 0, limit=1)
        if stored and (sizes := set(map(len, vectors.values())) - {len(stored[0].vector)}):
            raise MonitorError(
                f"{self._embedder.model} returned {sizes.pop()} dimensions, but its stored "
                f"embeddings have {len(stored[0].vector)}. Give a different model a different "
                "name in MONITOR_EMBEDDING_MODEL."
            )

    def _fit_topics(self, refit: bool, has_backlog: bool) -> None:
        with self._db.begin_read() as tx:
            now = self._db.now(tx)
            count = queries.count_embeddings(tx, self._project.id, SAMPLE_SIZE)
            if has_backlog and count < SAMPLE_SIZE:
                return  # The next update has a better sample.
            kind = plan_fit(self._state, count, now, refit=refit, is_command=self._is_command)
            if kind is None:
                return
            sample = catalog.load_sample(tx, self._project.id)
            topics = list_topics(tx, self._project.id)
        plan = catalog.plan_refit if kind == "refit" else catalog.plan_additions
        # SciPy has its own thread pool, and a limit applies only to libraries that are loaded.
        import_module("scipy.linalg")
        with threadpool_limits(1):
            changes = plan(sample, topics)
        with self._db.lock_project(self._project.id) as (tx, project):
            catalog.save_changes(tx, project, list_topics(tx, project.id), changes, now)
            self._save_state(
                tx,
                fitted_count=count if kind == "refit" else self._state.fitted_count,
                searched_at=now,
                searched_count=count,
                added_count=0,
            )

    def _reassign_sessions(self) -> None:
        """Assign every stored embedding again if the topics have changed."""
        with self._db.begin_read() as tx:
            topics = list_topics(tx, self._project.id)
        topics_hash = hash_topics(topics)
        if not self._state.fitted_count or topics_hash == self._state.assignment_hash:
            return
        last_id = 0
        while True:
            with self._db.begin_read() as tx:
                rows = queries.list_embeddings_after(
                    tx, self._project.id, last_id, _READ_BATCH_SIZE
                )
            if not rows:
                break
            last_id = rows[-1].session_id
            ids = catalog.assign_topics(decode_embeddings([row.vector for row in rows]), topics)
            moves = [
                (row.session_id, topic_id)
                for row, topic_id in zip(rows, ids, strict=True)
                if row.topic_id != topic_id
            ]
            for batch in batched(moves, WRITE_BATCH_SIZE, strict=False):
                self._move_sessions(dict(batch))
                if len(batch) == WRITE_BATCH_SIZE:
                    time.sleep(_WRITE_PAUSE_SECONDS)
        move_merged_sessions(self._context, self._project)
        with self._db.begin_write() as tx:
            self._save_state(tx, assignment_hash=topics_hash)

    def _move_sessions(self, topic_ids: dict[int, int | None]) -> None:
        with self._db.lock_project(self._project.id) as (tx, project):
            self._renew_lease(tx)
            current = sessions.get_sessions_by_id(tx, topic_ids).values()
            set_session_topics(tx, project, [(item, topic_ids[item.id]) for item in current])

    async def _describe_topics(self) -> None:
        with self._db.begin_read() as tx:
            now = self._db.now(tx)
            changes = projects.get_project(tx, self._project.id).changes
            topics = list_topics(tx, self._project.id)
        is_requested = topics and self._is_command
        if not (is_requested or is_description_due(self._state, topics, changes, now)):
            return

        def renew_lease() -> None:
            with self._db.begin_write() as tx:
                self._renew_lease(tx)

        await describe_topics(self._context, self._project, renew_lease)
        with self._db.begin_write() as tx:
            unnamed_ids = list_unnamed_ids(list_topics(tx, self._project.id))
            self._save_state(
                tx, described_at=now, described_changes=changes, unnamed_ids=unnamed_ids
            )
