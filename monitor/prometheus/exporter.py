"""The database's figures as one exposition, with a cache for installations with many projects."""

import threading
import time

import structlog
from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.durations import MINUTE
from monitor.domain.errors import StoreError
from monitor.domain.project import Project
from monitor.prometheus.exposition import GaugeFamilies, RenderedGauges, merge_gauges
from monitor.prometheus.gauges import add_project_gauges
from monitor.prometheus.pipeline_gauges import add_installation_gauges
from monitor.prometheus.snapshot import load_installation_status, load_project_status
from monitor.storage import projects
from monitor.storage.database import Connection

log = structlog.get_logger()

#: With up to this many projects, each scrape computes every figure.
MAX_UNCACHED_PROJECT_COUNT = 20
#: The age at which an unchanged project's gauges are refreshed, because its windows have moved.
CACHE_REFRESH_AGE_SECONDS = MINUTE
#: The age at which a scrape recomputes a project's gauges itself.
MAX_CACHE_AGE_SECONDS = 3 * MINUTE
_MIN_REFRESH_INTERVAL, _MAX_REFRESH_INTERVAL = 2, 30
#: The pause after a refresh, as a multiple of its CPU time. It limits refreshes to 10% of a core.
_REFRESH_PAUSE_FACTOR = 9


class _CacheEntry(Struct, frozen=True):
    gauges: RenderedGauges
    computed_at: float
    #: The value of `Project.changes` from which they were computed.
    change_count: int

    def is_younger_than(self, max_age_seconds: float, now: float) -> bool:
        return abs(now - self.computed_at) < max_age_seconds


class StoreExporter:
    """Renders the stored figures. Conditions, lags and queues are never cached."""

    def __init__(self, app_context: AppContext) -> None:
        self._app_context = app_context
        self._entries: dict[int, _CacheEntry] = {}

    def render_exposition(self) -> str:
        """Return every gauge. During a database outage, only `database_up` is exported."""
        try:
            parts = self._render_parts()
        except StoreError as error:
            log.error("scrape_failed", error=str(error))
            parts = []
        gauges = GaugeFamilies()
        gauges.add_sample(
            "database_up", "1 if this scrape could read the database.", {}, bool(parts)
        )
        return merge_gauges([gauges.render_samples(), *parts])

    def _render_parts(self) -> list[RenderedGauges]:
        db, settings = self._app_context.db, self._app_context.settings
        with db.begin_read() as tx:
            now = db.now(tx)
            all_projects = projects.list_projects(tx)
            gauges = GaugeFamilies()
            status = load_installation_status(tx, all_projects, settings, now)
            add_installation_gauges(gauges, status, settings)
            parts = [gauges.render_samples()]
            is_cached = len(all_projects) > MAX_UNCACHED_PROJECT_COUNT
            for project in all_projects:
                entry = self._entries.get(project.id) if is_cached else None
                if entry is None or not entry.is_younger_than(MAX_CACHE_AGE_SECONDS, now):
                    entry = self._refresh_project(tx, project, now)
                parts.append(entry.gauges)
        return parts

    def _refresh_project(self, tx: Connection, project: Project, now: float) -> _CacheEntry:
        gauges = GaugeFamilies()
        is_monitored = project.name in self._app_context.settings.monitored_projects
        add_project_gauges(gauges, load_project_status(tx, project, now, is_monitored=is_monitored))
        entry = _CacheEntry(gauges.render_samples(), now, project.changes)
        self._entries[project.id] = entry
        return entry

    def refresh_cache(self, stop_requested: threading.Event) -> None:
        """Recompute the gauges of the projects that have changed, or whose entry is old."""
        db = self._app_context.db
        all_projects = self._app_context.list_projects()
        if len(all_projects) <= MAX_UNCACHED_PROJECT_COUNT:
            return
        now = db.now()
        # In reverse order, so that a concurrent first scrape does not compute the same projects.
        for project in reversed(all_projects):
            entry = self._entries.get(project.id)
            if stop_requested.is_set():
                return
            if (
                entry is None
                or entry.change_count != project.changes
                or not entry.is_younger_than(CACHE_REFRESH_AGE_SECONDS, now)
            ):
                with db.begin_read() as tx:
                    self._refresh_project(tx, projects.get_project(tx, project.id), db.now(tx))

    def refresh_until_stopped(self, stop_requested: threading.Event) -> None:
        """Keep the cache current. Run this in its own thread."""
        while not stop_requested.is_set():
            started_at = time.thread_time()
            try:
                self.refresh_cache(stop_requested)
            except StoreError as error:
                log.debug("metrics_refresh_failed", error=str(error))  # Each scrape reports it.
            pause = _REFRESH_PAUSE_FACTOR * (time.thread_time() - started_at)
            stop_requested.wait(min(max(pause, _MIN_REFRESH_INTERVAL), _MAX_REFRESH_INTERVAL))
