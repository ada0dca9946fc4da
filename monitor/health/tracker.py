"""Running the health checks of a project, and reading their result."""

import math

import msgspec
from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY, MINUTE, format_duration
from monitor.domain.json import encode_json
from monitor.domain.project import Project
from monitor.health import queries
from monitor.health.context import CheckContext
from monitor.health.core.conditions import (
    SEVERITY_BY_KIND,
    ConditionKind,
    HealthCondition,
    build_condition,
)
from monitor.health.core.floors import FloorBreach
from monitor.health.core.traffic import HISTORY_SECONDS, TimeRange
from monitor.health.floor_checks import list_floor_breaches
from monitor.health.traffic_checks import TrafficChecker
from monitor.health.verdict_checks import list_verdict_conditions
from monitor.storage import projects
from monitor.storage.clock import CLOCK_TOLERANCE_SECONDS, MIN_GAP_SECONDS, load_clock_record
from monitor.storage.database import Connection
from monitor.storage.judge_status import load_judge_status

#: The minimum time between evaluations, unless the project's sessions have changed.
EVALUATION_INTERVAL = MINUTE
#: A source has stalled if its watermark is older than both this and this many poll intervals.
MAX_SOURCE_LAG_SECONDS = 15 * MINUTE
_MAX_SOURCE_LAG_POLL_COUNT = 3
#: A reader evaluates the checks itself if the cached result is older than this.
_MAX_STATE_AGE_SECONDS = 5 * MINUTE
#: After a possible jump of the clock, missing traffic is not reported for this long.
CLOCK_JUMP_GRACE_SECONDS = 15 * MINUTE

_TRAFFIC_INCIDENT_KINDS: frozenset[ConditionKind] = frozenset(
    {"traffic_stopped", "traffic_collapsed", "traffic_low", "thread_ids_lost"}
)
_VOLUME_KINDS = _TRAFFIC_INCIDENT_KINDS - {"thread_ids_lost"}
_KIND_ORDER = list(SEVERITY_BY_KIND)


class HealthState(Struct, frozen=True):
    """The cached result of one project's checks."""

    conditions: list[HealthCondition] = []
    #: The periods of missing traffic, which are not learned as normal variation.
    traffic_incidents: list[TimeRange] = []
    evaluated_at: float = 0.0
    #: At most one for each metric, including unconfirmed and recently ended ones.
    floor_breaches: list[FloorBreach] = []
    #: Whether missing traffic is left out of `conditions`, because the clock may have jumped.
    is_clock_suspect: bool = False

    @property
    def open_floor_breaches(self) -> list[FloorBreach]:
        return [breach for breach in self.floor_breaches if breach.is_open]


_STATE_DECODER = msgspec.json.Decoder(HealthState)


def _decode_state(body: str | None) -> HealthState:
    try:
        return _STATE_DECODER.decode(body or "{}")
    except msgspec.ValidationError:
        # Another release wrote it. It is only a cache, and will be recomputed.
        return HealthState()


def load_health_state(tx: Connection, project_id: int) -> HealthState:
    """Return the project's cached state, or an empty one if there is none."""
    return _decode_state(queries.load_state_json(tx, project_id))


def load_health_states(tx: Connection) -> dict[int, HealthState]:
    """Return the cached state of every project that has one, by project id."""
    bodies = queries.load_all_state_json(tx)
    return {project_id: _decode_state(body) for project_id, body in bodies.items()}


def list_current_conditions(context: AppContext, project: Project) -> list[HealthCondition]:
    """Return the open conditions of `project`, the most severe first.

    They are the cached ones if a daemon keeps those up to date. Otherwise the checks run first.
    """
    with context.db.begin_read() as tx:
        now = context.db.now(tx)
        project = projects.get_project(tx, project.id)
        state = load_health_state(tx, project.id)
    if project.poller_until <= now or not 0 <= now - state.evaluated_at <= _MAX_STATE_AGE_SECONDS:
        state = HealthTracker(context, project).evaluate_checks()
    return list_conditions(state, project, context.settings, now)


def list_conditions(
    state: HealthState, project: Project, settings: Settings, now: float
) -> list[HealthCondition]:
    """Return the conditions of `state`, preceded by that of the watermark if it has one.

    The watermark is checked on each read, because no daemon may be running to check it.
    """
    if project.live_from is None or project.read_until is None:
        return state.conditions
    lag_seconds = now - project.read_until
    if lag_seconds < -CLOCK_TOLERANCE_SECONDS:
        message = (
            f"The source was read up to {format_duration(-lag_seconds)} after the current time, so "
            "no new run is read. Correct the clock of the monitor's host or of its database."
        )
        return [build_condition("clock_ahead", now, message), *state.conditions]
    if lag_seconds > max(
        MAX_SOURCE_LAG_SECONDS, _MAX_SOURCE_LAG_POLL_COUNT * settings.poll_interval
    ):
        message = (
            f"The figures are {format_duration(lag_seconds)} old, because the source has not been "
            "read since. Check that `monitor run` is running, and its log."
        )
        return [build_condition("source_stalled", project.read_until, message), *state.conditions]
    return state.conditions


class HealthTracker:
    """Evaluates the checks of one project, and caches the result in the database."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = context.settings.get_project_config(project.name)
        self._traffic_checker = TrafficChecker()
        self._evaluated_at = -math.inf
        #: The inputs that make the next evaluation due at once if they change.
        self._evaluated_inputs: object = None

    def refresh_state(self) -> None:
        """Evaluate the checks and store the result, unless a recent one has the same inputs."""
        with self._db.begin_read() as tx:
            project = projects.get_project(tx, self._project_id)
            age_seconds = self._db.now(tx) - self._evaluated_at
            inputs = (project.changes, project.unthreaded, load_judge_status(tx))
        if inputs == self._evaluated_inputs and 0 <= age_seconds < EVALUATION_INTERVAL:
            return
        state = self.evaluate_checks()
        with self._db.begin_write() as tx:
            queries.save_state_json(tx, self._project_id, encode_json(state))
        self._evaluated_at, self._evaluated_inputs = state.evaluated_at, inputs

    def evaluate_checks(self) -> HealthState:
        """Return the state that follows the cached one. It is not stored."""
        with self._db.begin_read() as tx:
            project = projects.get_project(tx, self._project_id)
            now = self._db.now(tx)
            previous = load_health_state(tx, project.id)
            is_live = project.live_from is not None
            check = CheckContext(
                tx,
                project,
                self._config,
                now,
                read_until=min(now, project.read_until or now) if is_live else now,
                open_conditions={condition.kind: condition for condition in previous.conditions},
            )
            conditions, floor_breaches = [], []
            if is_live:
                conditions += self._traffic_checker.list_conditions(
                    check, previous.traffic_incidents
                )
                conditions += list_verdict_conditions(check)
                floor_breaches = list_floor_breaches(check, previous.floor_breaches)
            is_clock_suspect = (
                any(condition.kind in _VOLUME_KINDS for condition in conditions)
                and not check.find_open_condition("traffic_stopped", "traffic_collapsed")
                and self._is_after_possible_jump(check, previous)
            )
        end_by_start = dict(previous.traffic_incidents) | {
            condition.started_at: check.read_until
            for condition in conditions
            if condition.kind in _TRAFFIC_INCIDENT_KINDS
        }
        # A period that ends in the future was recorded while the clock was ahead.
        incidents = [
            (start, end)
            for start, end in end_by_start.items()
            if now - HISTORY_SECONDS < end <= now + CLOCK_TOLERANCE_SECONDS
        ]
        if is_clock_suspect:
            conditions = [item for item in conditions if item.kind not in _VOLUME_KINDS]
            conditions += filter(None, [check.find_open_condition("traffic_low")])
        conditions.sort(key=lambda condition: _KIND_ORDER.index(condition.kind))
        return HealthState(conditions, incidents, now, floor_breaches, is_clock_suspect)

    def _is_after_possible_jump(self, check: CheckContext, previous: HealthState) -> bool:
        """Return whether the clock has just skipped a period in which the source has no trace.

        A gap of under a day between two processes is taken for downtime, or for the interval of
        a scheduled `monitor run --once`.
        """
        gap = load_clock_record(check.tx).add_reading(check.now).last_gap
        if gap is None or not 0 <= check.now - gap.end < CLOCK_JUMP_GRACE_SECONDS:
            return False
        is_read = check.read_until > gap.start + MIN_GAP_SECONDS
        has_traces = (check.project.newest_trace_at or 0) > gap.start + MIN_GAP_SECONDS
        was_running = -math.inf < self._evaluated_at < gap.end
        is_possible = was_running or previous.is_clock_suspect or gap.end - gap.start >= DAY
        return is_read and not has_traces and is_possible
