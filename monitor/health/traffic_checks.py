"""Checks that sessions still arrive: silence, collapse, lost thread ids and total exclusion."""

import math
from array import array
from collections.abc import Mapping, Sequence
from statistics import median_low

from monitor.domain.durations import DAY, HOUR, MINUTE, format_duration
from monitor.domain.project_config import MISSING_THREAD_ID_HINT
from monitor.domain.tally import STATE_MEASURE
from monitor.formatting import format_count
from monitor.health import queries
from monitor.health.context import CheckContext
from monitor.health.core import first_weekend, volume
from monitor.health.core.conditions import HealthCondition, build_condition
from monitor.health.core.traffic import (
    BUCKET_SECONDS,
    HISTORY_SECONDS,
    WEEK,
    Dispersion,
    TimeRange,
    TrafficSeries,
    estimate_dispersion,
)
from monitor.storage import rollups

#: The history is reloaded at this interval. Later sessions are counted on each evaluation.
HISTORY_RELOAD_INTERVAL = HOUR
#: The number of runs, or of sessions, from which their absence from the rates is reported.
MIN_OMITTED_COUNT = 10
#: The number of sessions in ten minutes that can show that traffic has resumed.
MIN_RESUMED_COUNT = 3
#: Runs without a thread id have surged at this multiple of their usual number.
_UNTHREADED_SURGE_FACTOR = 3
_UNTHREADED_WINDOW_SECONDS = (10 * MINUTE, *volume.WINDOW_SECONDS)
#: The number of runs and sessions from which a window shows whether thread ids are present.
_MIN_UNTHREADED_EVIDENCE_COUNT = 30
#: A project that excludes under 5% of its sessions is reported after this many in a row.
_MAX_EXCLUDED_RUN_LENGTH = 50
_TYPICAL_EXCLUDED_FRACTION = 0.05
#: Allows for an agent whose clock is ahead of the monitor's.
_MAX_CLOCK_SKEW_SECONDS = 5 * MINUTE
_TRACING_HINT = "Check that the agent is up and that its tracing works."


class TrafficChecker:
    """Runs the traffic checks of one project, and caches its history between evaluations."""

    def __init__(self) -> None:
        self._history_start = self._history_end = 0
        self._history_counts = array("I")
        self._dispersion = Dispersion()
        self._loaded_at = -math.inf
        self._loaded_read_from: float | None = None

    def list_conditions(
        self, check: CheckContext, incidents: Sequence[TimeRange]
    ) -> list[HealthCondition]:
        """Return the open conditions. `incidents` are not learned as normal variation."""
        series = self._load_series(check, incidents)
        last_activity_at = queries.find_last_activity_time(
            check.tx, check.project.id, check.read_until + _MAX_CLOCK_SKEW_SECONDS
        )
        volume_condition = None
        if last_activity_at is not None:
            volume_condition = self._check_silence(
                check, series, last_activity_at
            ) or self._check_collapse(check, series, incidents)
        is_silent = volume_condition is not None and volume_condition.kind == "traffic_stopped"
        conditions = [self._check_thread_ids(check, series, last_activity_at, is_silent=is_silent)]
        # Lost thread ids are the cause of the missing sessions, so only they are reported.
        if not (conditions[0] and conditions[0].kind == "thread_ids_lost"):
            conditions.append(volume_condition)
        conditions.append(_check_exclusion(check, series))
        return [condition for condition in conditions if condition]

    def _load_series(self, check: CheckContext, incidents: Sequence[TimeRange]) -> TrafficSeries:
        tx, project, now = check.tx, check.project, check.read_until
        # Runs that arrive late can close a condition, so the history is then reloaded sooner.
        is_open = check.find_open_condition("traffic_stopped", "traffic_collapsed", "traffic_low")
        reload_interval = BUCKET_SECONDS if is_open else HISTORY_RELOAD_INTERVAL
        is_stale = (
            not 0 <= now - self._loaded_at < reload_interval
            # A backfill has added history.
            or project.read_from != self._loaded_read_from
            or not self._history_counts
        )
        if is_stale:
            # The rollups have only closed sessions, and after downtime many are still open.
            closed_until = min(
                now - check.config.inactivity,
                queries.find_oldest_open_end_time(tx, project.id) or now,
            )
            self._history_end = _floor_to_bucket(closed_until - BUCKET_SECONDS)
            since = _floor_to_bucket(now - HISTORY_SECONDS)
            counts = queries.load_closed_counts(tx, project.id, since, self._history_end)
            self._history_start = min(counts, default=self._history_end)
            self._history_counts = _fill_buckets(counts, self._history_start, self._history_end)
            history = TrafficSeries(self._history_start, self._history_counts)
            self._dispersion = estimate_dispersion(history, incidents)
            self._loaded_at, self._loaded_read_from = now, project.read_from
        recent_counts = queries.load_recent_counts(tx, project.id, self._history_end, now)
        return TrafficSeries(
            self._history_start,
            self._history_counts + _fill_buckets(recent_counts, self._history_end, now),
        )

    def _check_silence(
        self, check: CheckContext, series: TrafficSeries, last_activity_at: float
    ) -> HealthCondition | None:
        silence = volume.detect_silence(
            series, self._dispersion, last_activity_at, check.read_until
        )
        previous = check.find_open_condition("traffic_stopped")
        if silence is None and not (previous and previous.started_at >= last_activity_at):
            return None
        message = f"No session for {format_duration(check.read_until - last_activity_at)}"
        if silence:
            message += f", where {silence.expected_count:,.0f} or more were expected"
        is_critical = check.find_open_condition("traffic_stopped", "traffic_collapsed")
        if not is_critical and first_weekend.can_explain_silence(
            series, self._dispersion, last_activity_at, check.read_until
        ):
            message += f". The project may be closed at weekends. {_TRACING_HINT}"
            return build_condition("traffic_low", last_activity_at, message)
        return build_condition("traffic_stopped", last_activity_at, f"{message}. {_TRACING_HINT}")

    def _check_collapse(
        self, check: CheckContext, series: TrafficSeries, incidents: Sequence[TimeRange]
    ) -> HealthCondition | None:
        # A partial bucket would be interpolated as if it were complete.
        now = _floor_to_bucket(check.read_until)
        previous = check.find_open_condition("traffic_collapsed", "traffic_low")
        collapse = volume.detect_collapse(series, self._dispersion, now)
        if collapse is None:
            if previous and not volume.has_recovered(series, previous.started_at, now):
                return previous
            return None
        if not previous:
            is_reported = any(
                end > collapse.since and end - start >= HOUR for start, end in incidents
            )
            latest = (now - 2 * BUCKET_SECONDS, now)
            has_resumed = series.count_sessions(*latest) > max(
                volume.RECOVERY_FRACTION * series.estimate_expected_count(*latest),
                MIN_RESUMED_COUNT,
            )
            if is_reported or has_resumed:
                return None
        is_critical = "traffic_collapsed" in check.open_conditions or not (
            collapse.is_like_day_off
            or first_weekend.can_explain_collapse(series, collapse.since, now)
        )
        return build_condition(
            "traffic_collapsed" if is_critical else "traffic_low",
            previous.started_at if previous else collapse.since,
            f"Only {format_count(round(collapse.observed_count), 'session')} in "
            f"{format_duration(now - collapse.since)}, where {collapse.expected_count:,.0f} or "
            f"more were expected. {'' if is_critical else 'It may be a holiday. '}{_TRACING_HINT}",
        )

    def _check_thread_ids(
        self,
        check: CheckContext,
        series: TrafficSeries,
        last_activity_at: float | None,
        *,
        is_silent: bool,
    ) -> HealthCondition | None:
        """Compare the runs without a thread id with their usual number, and with the sessions.

        Many projects have background runs without one, so their presence alone is no fault.
        """
        if check.project.unthreaded < MIN_OMITTED_COUNT:
            return None
        now = check.read_until
        previous = check.find_open_condition("thread_ids_lost", "thread_ids_missing")
        window_starts = [now - seconds for seconds in _UNTHREADED_WINDOW_SECONDS]
        if is_silent or last_activity_at is None:
            silent_since = last_activity_at or 0
            window_starts = [
                *(start for start in window_starts if start > silent_since),
                silent_since,
            ]
        for since in window_starts:
            run_count, first_run_at = _summarize_unthreaded(check, since, now)
            session_count = round(series.count_sessions(since, now + BUCKET_SECONDS))
            if run_count + session_count >= _MIN_UNTHREADED_EVIDENCE_COUNT:
                break
        if run_count < max(MIN_OMITTED_COUNT, session_count / 2):
            return None

        started_at, is_lost = first_run_at, True
        if last_activity_at is not None:
            if last_activity_at <= since:
                _, started_at = _summarize_unthreaded(check, last_activity_at, now)
            if previous:
                started_at = min(started_at, previous.started_at)
            typical_count = _estimate_typical_unthreaded_count(check, (since, now), started_at)
            if run_count < _UNTHREADED_SURGE_FACTOR * typical_count + MIN_OMITTED_COUNT:
                return None
            is_lost = (
                is_silent
                or volume.has_fallen(series, self._dispersion, started_at, now)
                or ("thread_ids_lost" in check.open_conditions and session_count < run_count / 2)
            )
        return build_condition(
            "thread_ids_lost" if is_lost else "thread_ids_missing",
            started_at,
            f"The last {format_count(run_count, 'run')} without a thread id, against "
            f"{format_count(session_count, 'session')} in that time, are in no rate. "
            f"{MISSING_THREAD_ID_HINT}",
        )


def _summarize_unthreaded(check: CheckContext, since: float, until: float) -> tuple[int, float]:
    return queries.summarize_unthreaded_runs(check.tx, check.project.id, since, until)


def _estimate_typical_unthreaded_count(
    check: CheckContext, window: TimeRange, started_at: float
) -> float:
    """Return the usual number of runs without a thread id in `window`, before `started_at`."""
    since, until = window
    read_from = check.project.read_from or since
    first_offset = max(1, math.ceil((until - started_at) / DAY)) * DAY
    counts_by_offset = {
        offset: _summarize_unthreaded(check, since - offset, until - offset)[0]
        for offset in range(first_offset, first_offset + WEEK, DAY)
        if since - offset >= read_from
    }
    if not counts_by_offset:
        earlier_count, _ = _summarize_unthreaded(check, read_from, min(since, started_at) - 1)
        return earlier_count * (until - since) / max(min(since, started_at) - read_from, HOUR)
    same_weekday_count = sum(
        count for offset, count in counts_by_offset.items() if offset % WEEK == 0
    )
    return max(median_low(counts_by_offset.values()), same_weekday_count)


def _check_exclusion(check: CheckContext, all_sessions: TrafficSeries) -> HealthCondition | None:
    """Report that the filters exclude every session, unless they usually do at this time."""
    tx, project_id = check.tx, check.project.id
    history = (all_sessions.start, check.read_until)
    latest = queries.list_latest_outcomes(
        tx,
        project_id,
        ("excluded", "due", "judged", "unsampled", "unreadable", "failed"),
        history,
        MIN_OMITTED_COUNT,
    )
    if len(latest) < MIN_OMITTED_COUNT or any(outcome.state != "excluded" for outcome in latest):
        return None

    included_counts = {}
    for start, tally in rollups.iter_tally_series(tx, project_id, BUCKET_SECONDS, *history):
        if included_count := sum(
            count
            for key, count in tally.items()
            if key.measure == STATE_MEASURE and key.value != "excluded"
        ):
            included_counts[start] = included_count
    started_at = max(included_counts, default=history[0] - BUCKET_SECONDS) + BUCKET_SECONDS
    excluded_count = round(all_sessions.count_sessions(started_at, latest[0].ended_at))
    if included_counts and "all_excluded" not in check.open_conditions:
        start = min(included_counts)
        included = TrafficSeries(start, _fill_buckets(included_counts, start, started_at))
        included_fraction = sum(included_counts.values()) / max(
            all_sessions.count_sessions(history[0], started_at), 1
        )
        is_unprecedented = (
            excluded_count >= _MAX_EXCLUDED_RUN_LENGTH
            and included_fraction > 1 - _TYPICAL_EXCLUDED_FRACTION
        )
        if not is_unprecedented and not volume.detect_silence(
            included, estimate_dispersion(included), started_at, latest[0].ended_at
        ):
            return None
    return build_condition(
        "all_excluded",
        started_at,
        f"The last {max(excluded_count, MIN_OMITTED_COUNT):,} sessions were all excluded, so no "
        "rate includes them. Check MONITOR_ONLY and MONITOR_EXCLUDE against the agent's metadata.",
    )


def _floor_to_bucket(timestamp: float) -> int:
    return int(timestamp // BUCKET_SECONDS) * BUCKET_SECONDS


def _fill_buckets(counts: Mapping[int, int], start: int, end: float) -> array[int]:
    """Return the count of each bucket in [start, end), with zero for those not in `counts`."""
    starts = range(start, math.ceil(end), BUCKET_SECONDS)
    return array("I", [counts.get(bucket_start, 0) for bucket_start in starts])
