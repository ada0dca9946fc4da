"""The stored state and configuration of one monitored project."""

from msgspec import Struct, field
from pydantic import TypeAdapter

from monitor.domain.signals import Signal

#: Converts a project's signals to and from JSON.
SIGNALS_ADAPTER = TypeAdapter(dict[str, Signal])


class Project(Struct, frozen=True):
    """A row of the projects table. The field names are column names."""

    id: int
    name: str
    #: The project's page in its source, or empty.
    url: str = ""

    # The configuration is stored, so that reports need only the database.
    #: The metadata keys for which rollups are maintained.
    segments: list[str] = field(default_factory=list)
    #: The minimum acceptable value by metric.
    floors: dict[str, float] = field(default_factory=dict)
    #: The judge's signals by name, in display order.
    signals: frozendict[str, Signal] = frozendict()

    #: The start of the time range that has been read from the source.
    read_from: float | None = None
    #: The watermark: the end of that range.
    read_until: float | None = None
    #: The time in that range at which live ingestion started.
    live_from: float | None = None
    #: The time of the last sweep for late traces.
    swept_at: float | None = None
    #: The start time of the newest trace that a poll has listed. It does not depend on our clock.
    newest_trace_at: float | None = None

    #: The start of an unfinished backfill's range, and the time up to which it has read.
    backfill_from: float | None = None
    backfill_cursor: float | None = None
    #: The hash of the trace settings with which the last backfill started.
    backfill_rules: str = ""

    #: The judge version of the daemon that last polled the project.
    daemon_judge: str = ""
    #: The holder of the leader lease, and the time at which that lease expires.
    poller: str = ""
    poller_until: float = 0.0

    #: The number of runs that are omitted from the rates because they have no thread id.
    unthreaded: int = 0
    #: The sampling probability last used, after pacing.
    probability: float = 1.0
    #: By metric, the times at which the user accepted a drop as the new baseline.
    accepted: dict[str, list[float]] = field(default_factory=dict)
    #: Incremented when the rollups, the configuration or `accepted` change. Caches compare it.
    changes: int = 0
    #: The `ROLLUP_VERSION` with which the rollups were built.
    rollup_version: int = 0
    #: A hash of the hand-off settings with which the stored sessions were last counted.
    handoff_config_hash: str = ""
    #: What one hand-off costs the team, if that is configured.
    handoff_cost_usd: float | None = None
