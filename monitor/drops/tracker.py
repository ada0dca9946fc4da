"""Running the drop detector over a project's rollups, and caching the result."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from monitor.context import AppContext
from monitor.domain import json
from monitor.domain.durations import DAY
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.signals import Signal
from monitor.domain.tally import HANDOFF_MEASURE, Tally
from monitor.drops.core.carry_over import JudgeHistory
from monitor.drops.core.detector import BUCKET_SECONDS, DetectorStatus, Drop, DropDetector, DropKind
from monitor.drops.core.sample_plan import DailyTallies
from monitor.drops.findings import DropFinding, build_drop_finding
from monitor.drops.judge_history import load_judge_history
from monitor.stats.metrics import define_metrics
from monitor.storage import drop_cache, projects, queue, rollups
from monitor.storage.database import Connection
from monitor.storage.rollups import MAX_TIMESTAMP

#: The minimum age of the checkpoint. Reopened sessions and late runs rarely change older rollups.
CHECKPOINT_LAG_SECONDS = 2 * DAY


class DropState(Struct, frozen=True):
    """The cached result of drop detection for one project."""

    findings: list[DropFinding] = []
    #: By metric.
    statuses: dict[str, DetectorStatus] = {}
    #: The cache key: `Project.changes`, and the times until which sessions were (closed, judged).
    change_count: int = field(default=-1, name="changes")
    complete_until: tuple[float, float] = (0.0, 0.0)
    #: The time at which the detector stops waiting for the pairs of a new judge version.
    expires_at: float | None = None

    def get_open_finding(self, metric_name: str, kind: DropKind) -> DropFinding | None:
        """Return the open drop of `kind` in `metric_name`. There is at most one of each kind."""
        for finding in self.findings:
            drop = finding.drop
            if (drop.metric, drop.kind, drop.ended_at) == (metric_name, kind, None):
                return finding
        return None


class _DetectorInputs(Struct, frozen=True):
    """Everything that a detector's state depends on. The daily tallies stand for the buckets."""

    signals: Mapping[str, Signal]
    accepted: Mapping[str, Sequence[float]]
    judge_history: JudgeHistory
    daily_tallies: DailyTallies

    def truncate_days(self, until: float) -> _DetectorInputs:
        """Return these inputs without the days from `until` on."""
        return replace(self, daily_tallies=[day for day in self.daily_tallies if day[0] < until])


def load_drop_state(tx: Connection, project: Project) -> DropState:
    """Return the cached state, or an empty one if there is none."""
    return _decode_state(drop_cache.load_drop_state(tx, project.id) or "{}")


def load_drop_states(tx: Connection) -> dict[int, DropState]:
    """Return the cached state of every project that has one, by project id."""
    bodies = drop_cache.load_all_drop_states(tx)
    return {project_id: _decode_state(body) for project_id, body in bodies.items()}


def _decode_state(cached_json: str) -> DropState:
    try:
        return msgspec.json.decode(cached_json, type=DropState)
    except msgspec.ValidationError:
        # Another release wrote it. It is only a cache, and will be recomputed.
        return DropState()


def get_current_drop_state(context: AppContext, project: Project) -> DropState:
    """Return the cached state if a daemon keeps it up to date, and otherwise refresh it first."""
    with context.db.begin_read() as tx:
        state = load_drop_state(tx, project)
        is_polled = project.poller_until > context.db.now(tx)
    if state.statuses and is_polled:
        return state
    return DropTracker(context, project).refresh_state()


def accept_drops(context: AppContext, project: Project, metric_name: str | None) -> list[Drop]:
    """Make the current level the baseline of `metric_name`, or if it is None of every open drop.

    Return the accepted drops. Raise MonitorError if no open drop matches.
    """
    tracker = DropTracker(context, project)
    findings = tracker.refresh_state().findings
    open_drops = [finding.drop for finding in findings if finding.drop.ended_at is None]
    accepted_drops = [drop for drop in open_drops if metric_name in (None, drop.metric)]
    if not accepted_drops:
        open_metrics = ", ".join(dict.fromkeys(drop.metric for drop in open_drops)) or "none"
        raise MonitorError(f"{project.name} has no such open drop. Open drops: {open_metrics}.")
    with context.db.lock_project(project.id) as (tx, locked_project):
        metric_names = list(dict.fromkeys(drop.metric for drop in accepted_drops))
        projects.record_accepted_drops(tx, locked_project, metric_names, context.db.now(tx))
    tracker.refresh_state()
    return accepted_drops


class DropTracker:
    """Computes the result of a full replay of the history, by replaying from a checkpoint."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = context.settings.get_project_config(project.name)
        #: A detector that has processed the buckets before `_checkpoint_time`.
        self._checkpoint = DropDetector({})
        self._checkpoint_time = -math.inf
        #: The inputs before `_checkpoint_time`, when the checkpoint was made.
        self._checkpoint_inputs: _DetectorInputs | None = None

    def refresh_state(self) -> DropState:
        """Return the project's drop state. Recompute and cache it if its inputs have changed."""
        with self._db.begin_read() as tx:
            project = projects.get_project(tx, self._project_id)
            cached_state = load_drop_state(tx, project)
            complete_until = self._compute_complete_until(tx, project, cached_state)
            if (
                cached_state.change_count == project.changes
                and cached_state.complete_until == complete_until
                and (cached_state.expires_at is None or self._db.now(tx) < cached_state.expires_at)
            ):
                return cached_state
            daily_tallies = list(rollups.iter_tally_series(tx, project.id, DAY))
            history, expires_at = load_judge_history(tx, project, daily_tallies, self._db.now(tx))
            inputs = _DetectorInputs(project.signals, project.accepted, history, daily_tallies)
            detector = self._replay_history(tx, inputs, *complete_until)
            state = DropState(
                findings=[
                    build_drop_finding(tx, project, drop, history) for drop in detector.drops
                ],
                statuses={
                    name: detector.get_status(name) for name in define_metrics(project.signals)
                },
                change_count=project.changes,
                complete_until=complete_until,
                expires_at=expires_at,
            )
        with self._db.lock_project(project.id) as (tx, locked_project):
            # A drop that was accepted in the meantime makes `state` stale.
            if locked_project.accepted == project.accepted:
                drop_cache.save_drop_state(tx, project.id, json.encode_json(state))
        return state

    def _compute_complete_until(
        self, tx: Connection, project: Project, previous_state: DropState
    ) -> tuple[float, float]:
        """Return the bucket boundaries before which all sessions are closed, and all are judged."""
        if project.read_until is None:
            return MAX_TIMESTAMP, MAX_TIMESTAMP
        closed_until = judged_until = project.read_until - self._config.inactivity
        if oldest_queued := queue.find_oldest_live_session(tx, project.id):
            # Never move back: one late session would hide a day's verdicts, and clear an alert.
            _, previous_judged_until = previous_state.complete_until
            judged_until = min(closed_until, max(oldest_queued.ended_at, previous_judged_until))
        return (
            closed_until // BUCKET_SECONDS * BUCKET_SECONDS,
            judged_until // BUCKET_SECONDS * BUCKET_SECONDS,
        )

    def _replay_history(
        self, tx: Connection, inputs: _DetectorInputs, closed_until: float, judged_until: float
    ) -> DropDetector:
        """Return a detector that has processed every bucket before `closed_until`."""
        checkpoint_time = min(self._db.now(tx) - CHECKPOINT_LAG_SECONDS, judged_until) // DAY * DAY
        self._advance_checkpoint(tx, inputs, checkpoint_time)
        detector = copy.deepcopy(self._checkpoint)
        for start, tally in rollups.iter_tally_series(
            tx, self._project_id, BUCKET_SECONDS, checkpoint_time, closed_until
        ):
            # Where verdicts are pending, use only the counts that do not depend on them.
            is_judged = start < judged_until
            detector.process_bucket(start, tally if is_judged else _select_rule_handoffs(tally))
        return detector

    def _advance_checkpoint(self, tx: Connection, inputs: _DetectorInputs, until: float) -> None:
        """Move the checkpoint to `until`. Rebuild it if it is later, or its inputs have changed."""
        if (
            until < self._checkpoint_time
            or inputs.truncate_days(self._checkpoint_time) != self._checkpoint_inputs
        ):
            self._checkpoint = DropDetector(inputs.signals, inputs.accepted, inputs.judge_history)
            self._checkpoint_time = -math.inf
        if self._checkpoint_time < until:
            # If the database fails during the loop, the partly advanced checkpoint is invalid.
            self._checkpoint_inputs = None
            for start, tally in rollups.iter_tally_series(
                tx, self._project_id, BUCKET_SECONDS, self._checkpoint_time, until
            ):
                self._checkpoint.process_bucket(start, tally)
            self._checkpoint_inputs = inputs.truncate_days(until)
            self._checkpoint_time = until


def _select_rule_handoffs(tally: Tally) -> Tally:
    """Return the hand-off counts of `tally` that have a rules version, and so need no verdict."""
    rule_handoffs: Tally = Counter()
    for key, count in tally.items():
        measure, _, _, rules_version = key
        if measure == HANDOFF_MEASURE and rules_version:
            rule_handoffs[key] = count
    return rule_handoffs
