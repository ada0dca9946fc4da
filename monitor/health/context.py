"""The inputs that every health check shares."""

from collections.abc import Mapping

from msgspec import Struct

from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.health.core.conditions import ConditionKind, HealthCondition
from monitor.storage.database import Connection


class CheckContext(Struct, frozen=True):
    """One evaluation of one project's checks, within a read transaction."""

    tx: Connection
    project: Project
    config: ProjectConfig
    now: float
    #: The time up to which the source has been read. The checks treat it as the present.
    read_until: float
    #: The conditions of the previous evaluation.
    open_conditions: Mapping[ConditionKind, HealthCondition]

    def find_open_condition(self, *kinds: ConditionKind) -> HealthCondition | None:
        """Return the previous evaluation's condition of the first of `kinds` that it had."""
        return next(filter(None, map(self.open_conditions.get, kinds)), None)
