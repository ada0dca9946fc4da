"""Reading the symptoms of a project from the cached results of its detectors."""

import math

from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.domain.durations import MINUTE
from monitor.domain.project import Project
from monitor.drops.findings import DropFinding
from monitor.drops.tracker import DropState
from monitor.formatting import format_metric_value
from monitor.health.core.conditions import LABEL_BY_KIND, ConditionKind, HealthCondition
from monitor.health.core.floors import FloorBreach
from monitor.health.tracker import list_conditions, load_health_state
from monitor.incidents import queries
from monitor.incidents.core.model import EndReason, Symptom
from monitor.incidents.core.recovery import Observation
from monitor.stats.metrics import UNJUDGEABLE, define_metrics
from monitor.stats.rates import summarize_tally
from monitor.storage import rollups
from monitor.storage.database import Connection

#: A condition opens an incident when it has lasted this long. Other kinds open one at once.
_DELAY_SECONDS: frozendict[str, int] = frozendict(
    judge_failing=10 * MINUTE,
    budget_spent=15 * MINUTE,
    unknown_share=15 * MINUTE,
    thread_ids_missing=15 * MINUTE,
    traffic_low=15 * MINUTE,
)
#: These also hold while a daemon catches up, so it must see no progress for this long.
_STALL_SECONDS: frozendict[str, int] = frozendict(
    clock_ahead=5 * MINUTE, source_stalled=10 * MINUTE, judge_behind=30 * MINUTE
)
_MAX_OBSERVATION_GAP_SECONDS = 30 * MINUTE
#: The number of sessions from which the level after a further fall is reported.
_MIN_DEEPENED_SAMPLE_SIZE = 30


class SymptomObserver:
    """Builds the observations of one project."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: For each kind of `_STALL_SECONDS`, the time of the last progress and the lag then.
        self._stalls: dict[ConditionKind, tuple[float, float]] = {}
        self._observed_at = -math.inf

    def observe_project(
        self, tx: Connection, project: Project, drop_state: DropState, now: float
    ) -> Observation:
        config = self._settings.get_project_config(project.name)
        health = load_health_state(tx, project.id)
        symptoms = [_build_drop_symptom(tx, project, finding) for finding in drop_state.findings]
        pending_symptoms: list[Symptom] = []
        for breach in health.floor_breaches:
            if breach.ended_at is None and breach.metric in project.floors:
                target = symptoms if breach.is_open else pending_symptoms
                target.append(_build_floor_symptom(project, breach))
        conditions = list_conditions(health, project, self._settings, now)
        self._update_stalls(conditions, now)
        for condition in conditions:
            is_due = self._is_due(condition, health.evaluated_at, now)
            (symptoms if is_due else pending_symptoms).append(_build_condition_symptom(condition))
        return Observation(
            now=now,
            symptoms=symptoms,
            pending_symptoms=pending_symptoms,
            metrics=define_metrics(project.signals),
            floors=project.floors,
            tested_metrics=frozenset(
                name for name, status in drop_state.statuses.items() if status.state != "learning"
            ),
            judged_until=drop_state.complete_until[1],
            is_judging_enabled=config.is_judging_enabled,
            is_clock_suspect=health.is_clock_suspect,
        )

    def add_evidence(
        self, tx: Connection, project: Project, observation: Observation, since: float
    ) -> Observation:
        """Return `observation` with the times of the latest sessions that ended after `since`."""
        inactivity = self._settings.get_project_config(project.name).inactivity
        last_session_at, last_verdict_at = (
            queries.find_last_end_time(tx, project.id, since, observation.now, is_judged=is_judged)
            or -math.inf
            for is_judged in (False, True)
        )
        return replace(
            observation,
            last_session_at=last_session_at + inactivity,
            last_verdict_at=last_verdict_at + inactivity,
        )

    def _update_stalls(self, conditions: list[HealthCondition], now: float) -> None:
        # Another replica may have made progress while this one was not the leader.
        max_gap_seconds = max(_MAX_OBSERVATION_GAP_SECONDS, 3 * self._settings.poll_interval)
        if now - self._observed_at > max_gap_seconds:
            self._stalls = {}
        self._observed_at = now
        stalls = {}
        for condition in conditions:
            if condition.kind in _STALL_SECONDS:
                lag_seconds = now - condition.started_at
                since, previous_lag = self._stalls.get(condition.kind, (now, lag_seconds))
                has_progress = lag_seconds < previous_lag or now < since
                stalls[condition.kind] = (
                    (now, lag_seconds) if has_progress else (since, previous_lag)
                )
        self._stalls = stalls

    def _is_due(self, condition: HealthCondition, evaluated_at: float, now: float) -> bool:
        if stall := self._stalls.get(condition.kind):
            return now - stall[0] >= _STALL_SECONDS[condition.kind]
        delay_seconds = _DELAY_SECONDS.get(condition.kind)
        return delay_seconds is None or evaluated_at - condition.started_at >= delay_seconds


def _format_metric_name(metric: str) -> str:
    if metric == UNJUDGEABLE:
        return "The share of unjudgeable sessions"
    return metric.replace("_", " ").capitalize()


def _build_drop_symptom(tx: Connection, project: Project, finding: DropFinding) -> Symptom:
    drop = finding.drop
    deepened_level = None
    if drop.ended_at is None and drop.deepened_at is not None:
        tally = rollups.load_total_tally(tx, project, drop.deepened_at)
        estimate = summarize_tally(tally, project.signals).metrics.get(drop.metric)
        if estimate and estimate.sample_size >= _MIN_DEEPENED_SAMPLE_SIZE:
            is_distinct = not (estimate.low or 0) <= drop.level <= (estimate.high or math.inf)
            deepened_level = estimate.value if is_distinct else None

    def format_value(value: float) -> str:
        return format_metric_value(value, drop.metric, project)

    verb = "rose" if drop.level > drop.baseline else "fell"
    summary = (
        f"{_format_metric_name(drop.metric)} {verb}{' slowly' if drop.kind == 'decline' else ''} "
        f"from {format_value(drop.baseline)} to {format_value(drop.level)}"
    )
    if deepened_level is not None:
        summary += f", and lately to {format_value(deepened_level)}"
    end_reason: EndReason = "accepted" if drop.end_reason == "accepted" else "recovered"
    return Symptom(
        kind="decline" if drop.kind == "decline" else "drop",
        severity="warning" if drop.kind == "decline" else "critical",
        started_at=drop.started_at,
        summary=summary,
        metric=drop.metric,
        expected=drop.baseline,
        level=drop.level,
        deepened_level=deepened_level,
        is_live=drop.ended_at is None
        and (project.live_from is not None if drop.kind == "decline" else finding.is_live),
        ended_at=drop.ended_at,
        end_reason=None if drop.ended_at is None else end_reason,
    )


def _build_floor_symptom(project: Project, breach: FloorBreach) -> Symptom:
    level, floor = (
        format_metric_value(value, breach.metric, project) for value in (breach.level, breach.floor)
    )
    return Symptom(
        kind="floor",
        severity="critical",
        started_at=breach.started_at,
        summary=f"{_format_metric_name(breach.metric)} at {level}, under its floor of {floor}",
        metric=breach.metric,
        expected=breach.floor,
        level=breach.level,
    )


def _build_condition_symptom(condition: HealthCondition) -> Symptom:
    detail = condition.message
    if condition.kind in ("verdicts_stopped", "judge_failing") and condition.subjects:
        # The message quotes the provider, whose text must not reach a notification.
        detail = (
            f"Calls to the judge are failing ({condition.subjects[0]}), so a drop would go "
            "unnoticed. `monitor doctor` gives the cause."
        )
    summary = LABEL_BY_KIND[condition.kind]
    return Symptom(condition.kind, condition.severity, condition.started_at, summary, detail)
