"""Leader election: one replica at a time runs the jobs of a project."""

import secrets

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.storage import leader_lease


class LeaderLease:
    """This replica's claim on one project. It expires `poll_interval` after its last renewal."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._duration_seconds = context.settings.poll_interval
        self._holder_id = secrets.token_hex(8)
        #: The result of the last `acquire_lease`.
        self.is_leader = False

    def acquire_lease(self) -> bool:
        """Acquire or renew the lease. Return False if another replica holds it."""
        with self._db.begin_write() as tx:
            now = self._db.now(tx)
            self.is_leader = leader_lease.acquire_lease(
                tx, self._project_id, self._holder_id, now, now + self._duration_seconds
            )
        return self.is_leader

    def release_lease(self) -> None:
        """Release the lease if this replica holds it, so that another can take over at once."""
        with self._db.begin_write() as tx:
            leader_lease.release_lease(tx, self._project_id, self._holder_id)
        self.is_leader = False
