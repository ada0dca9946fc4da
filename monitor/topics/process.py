"""Runs the daemon's topic updates in a child process.

The child has its own interpreter lock and a lower priority, so it delays no poll or scrape. It is
replaced after each fit and ended when idle, which returns its memory to the operating system.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

import structlog

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import MINUTE
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.log_config import configure_logs
from monitor.storage.database import Database
from monitor.topics import queries
from monitor.topics.schedule import find_due_model
lazy from monitor.topics.embedders import create_embedder
lazy from monitor.topics.update import update_topics

log = structlog.get_logger()

IDLE_TIMEOUT_SECONDS = 2 * MINUTE
#: How long one project embeds before the others get a turn.
_TIME_SLICE_SECONDS = 20
_NICENESS = 5
#: The child's imports and batches allocate many objects, and few of them are in cycles.
_GC_THRESHOLD = 50_000


class TopicProcess:
    """Updates one project at a time, in a child process that starts only when there is work."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._lock = asyncio.Lock()
        self._executor: ProcessPoolExecutor | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def update_topics(self, project: Project) -> bool:
        """Update `project` if that is due, and return True if sessions remain to be embedded.

        A failure of the model is logged. Raises MonitorError if the child process dies.
        """
        model = await asyncio.to_thread(find_due_model, self._context, project)
        if not model:
            return False
        async with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            self._executor = self._executor or ProcessPoolExecutor(
                1,
                multiprocessing.get_context("spawn"),
                _initialize_child,
                (self._context.settings,),
            )
            loop = asyncio.get_running_loop()
            has_fitted = True
            try:
                has_backlog, has_fitted = await loop.run_in_executor(
                    self._executor, _update_in_child, project.name, model
                )
            except BrokenExecutor:
                raise MonitorError(
                    "The process that updates topics ended unexpectedly. Check that it has 1 GB of "
                    "memory, or set MONITOR_EMBEDDING_MODEL=none."
                ) from None
            finally:
                if has_fitted:  # Also after an error or a cancellation.
                    self.close()
                else:
                    self._idle_timer = loop.call_later(IDLE_TIMEOUT_SECONDS, self.close)
        return has_backlog

    def close(self) -> None:
        """End the child process. The next update continues any interrupted work."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if executor := self._executor:
            self._executor = None
            executor.kill_workers()


_child_context: AppContext
_get_embedder = cache(lambda model: create_embedder(_child_context, model))


def _initialize_child(settings: Settings) -> None:
    global _child_context
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads spin from the moment that it is loaded.
    gc.set_threshold(_GC_THRESHOLD)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logs(settings.log_level, settings.log_format)
    _child_context = AppContext(
        settings, Database(settings.database_url, lease_seconds=settings.lease)
    )


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _update_in_child(project_name: str, model: str) -> tuple[bool, bool]:
    """Return whether sessions remain to be embedded, and whether this process has clustered."""
    (project,) = _child_context.list_projects(project_name)
    embedder = _get_embedder(model)

    async def run_update() -> str:
        try:
            return await update_topics(
                _child_context, project, embedder, time_limit=_TIME_SLICE_SECONDS
            )
        finally:
            if embedder.is_hosted:  # Its connections belong to this event loop.
                await embedder.aclose()

    status = asyncio.run(run_update())
    if status == "failed":
        with _child_context.db.begin_read() as tx:
            error = queries.load_state(tx, project.id).error
        log.warning("topics_unavailable", project=project_name, error=error)
    return status == "partial", "monitor.topics.core.fitting" in sys.modules
