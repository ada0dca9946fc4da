"""The settings and the database, which every use case takes as its first argument."""

from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Self

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.domain.project import Project
from monitor.domain.signals import Signal
from monitor.domain.tally import ROLLUP_VERSION
from monitor.stats.metrics import validate_floors
from monitor.storage import projects, recount, sessions
from monitor.storage.database import Database

MAX_PROJECT_NAME_LENGTH = 200


@dataclass(frozen=True)
class AppContext:
    """The settings and an open database. As a context manager, it closes the database on exit."""

    settings: Settings
    db: Database

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Open the database at `settings.database_url`, and rebuild outdated rollups."""
        db = Database(settings.database_url, lease_seconds=settings.lease)
        recount.upgrade_rollups(db)
        return cls(settings, db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def now(self) -> float:
        """Return the database's current Unix time, which all replicas share."""
        return self.db.now()

    def configure_project(
        self,
        name: str,
        signals: Mapping[str, Signal],
        url: str = "",
        daemon_judge_version: str = "",
    ) -> Project:
        """Create the project `name`, or update its stored configuration from the settings.

        Only a daemon passes `daemon_judge_version`. While a daemon holds the project's leader
        lease, calls without it change nothing. Otherwise a command that runs with other settings
        would remove the daemon's floors and segments. Changed hand-off settings are applied to
        the stored sessions.

        Raises MonitorError if `name` or a floor is invalid.
        """
        _validate_project_name(name)
        config = self.settings.get_project_config(name)
        # Only a daemon alerts on floors. Another command may use a different judge model.
        is_local_daemon = bool(daemon_judge_version) and self.settings.is_local_judge
        validate_floors(config.floors, signals, is_local_judge=is_local_daemon)
        with self.db.begin_write() as tx:
            stored = projects.get_or_create_project(tx, name)
            has_leader = stored.poller_until > self.db.now(tx)
            if has_leader and not daemon_judge_version:
                return stored
            project = replace(
                stored,
                daemon_judge=daemon_judge_version or stored.daemon_judge,
                url=url or stored.url,
                segments=list(config.segments),
                floors=dict(config.floors),
                handoff_cost_usd=config.handoff_cost_usd,
                signals=frozendict(signals),
            )
            if project != stored:
                projects.save_configuration(tx, project)
            has_new_segments = set(project.segments) != set(stored.segments)
            if has_new_segments or project.rollup_version < ROLLUP_VERSION:
                sessions.rebuild_rollups(tx, project)
        recount.recount_handoffs(self.db, project, config)
        return project

    def find_project(self, name: str) -> Project | None:
        """Return the project `name`, or None if it is not stored."""
        return next((project for project in self.list_projects() if project.name == name), None)

    def list_projects(self, name: str | None = None) -> list[Project]:
        """Return all projects, or only `name`. Raises NotFoundError if that is unknown."""
        with self.db.begin_read() as tx:
            all_projects = list(map(self._apply_handoff_cost, projects.list_projects(tx)))
        if name is None:
            return all_projects
        matches = [project for project in all_projects if project.name == name]
        if not matches:
            names = ", ".join(project.name for project in all_projects) or "none"
            raise NotFoundError(
                f"There is no project {name!r} in {self.db}. Its projects: {names}."
            )
        return matches

    def _apply_handoff_cost(self, project: Project) -> Project:
        """Prefer this process's setting to the stored one, since no stored figure depends on it."""
        cost_usd = self.settings.get_project_config(project.name).handoff_cost_usd
        return project if cost_usd is None else replace(project, handoff_cost_usd=cost_usd)


def _validate_project_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_PROJECT_NAME_LENGTH):
        raise MonitorError(
            f"A project name must be 1 to {MAX_PROJECT_NAME_LENGTH} printable characters, "
            f"got {name[:MAX_PROJECT_NAME_LENGTH]!r} (length {len(name)})."
        )
