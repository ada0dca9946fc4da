"""Checks that closed sessions get verdicts, and that the agent has not failed completely."""

import math
from collections.abc import Sequence

from monitor.domain.durations import DAY, MINUTE, format_duration
from monitor.domain.tally import NO_REQUEST, RESOLVED_VALUES
from monitor.formatting import format_count, format_percent
from monitor.health import queries
from monitor.health.context import CheckContext
from monitor.health.core.conditions import HealthCondition, build_condition
from monitor.health.queries import SessionOutcome
from monitor.sessions.core.missed_handoffs import describe_missed_handoffs, format_tool_names
from monitor.sessions.handoff_check import DIAGNOSIS_PERIOD_SECONDS, find_missed_handoffs
from monitor.stats.metrics import UNJUDGEABLE
from monitor.stats.rates import summarize_tally
from monitor.storage import queue, rollups
from monitor.storage.judge_status import load_judge_status

#: A provider error pages after this time, if this many sessions are waiting.
MAX_PROVIDER_OUTAGE_SECONDS = 20 * MINUTE
_MIN_WAITING_COUNT = 5
MAX_QUEUE_AGE_SECONDS = 30 * MINUTE
_MAX_ERROR_MESSAGE_LENGTH = 300

#: The share of a day's sessions without a verdict at which the condition opens, and closes.
UNKNOWN_SHARE_THRESHOLD, _UNKNOWN_SHARE_RECOVERY = 0.08, 0.05
_MIN_UNKNOWN_COUNT = 10

#: The least and the greatest number of latest sessions that are tested for a total failure.
_TAIL_LENGTH, _MAX_TAIL_LENGTH = 20, 160
#: A failure is total if at most this fraction succeeds, and has ended above the second.
_TOTAL_FAILURE_FRACTION, _RECOVERY_FRACTION = 0.1, 0.25
_SIGNIFICANCE_LEVEL = 1e-6
#: Discounts the earlier resolution rate, because sessions that are close in time are correlated.
_REFERENCE_DISCOUNT = 0.85
_REFERENCE_SECONDS = 7 * DAY
_AGENT_HINT = "Read those sessions, and check its latest release and its dependencies."


def list_verdict_conditions(check: CheckContext) -> list[HealthCondition]:
    """Return the open conditions of the judge's queue and of the latest verdicts."""
    time_range = (check.read_until - _REFERENCE_SECONDS, check.read_until)
    latest = queries.list_latest_outcomes(
        check.tx,
        check.project.id,
        ("judged", "failed", "unreadable"),
        time_range,
        _MAX_TAIL_LENGTH,
    )
    if check.project.probability < 1:
        # Sessions that bypass sampling, such as those of `always_judge`, are not representative.
        latest = [
            outcome
            for outcome in latest
            if outcome.probability < 1 and outcome.state != "unreadable"
        ]
    queue_condition = _check_queue(check)
    conditions = [queue_condition, _check_agent_errors(check) or _check_resolution(check, latest)]
    if not (queue_condition and queue_condition.kind == "verdicts_stopped"):
        conditions.append(_check_latest_verdicts(check, latest))
    conditions += [_check_unknown_share(check), _check_handoff_rules(check)]
    return [condition for condition in conditions if condition]


def _check_queue(check: CheckContext) -> HealthCondition | None:
    """Report why live sessions are waiting: the provider, the budget, or throughput."""
    waiting_count = queue.count_queued_sessions(check.tx, check.project.id, live_only=True)
    if not waiting_count:
        return None
    waiting_text = f"{format_count(waiting_count, 'session')} waiting"
    status = load_judge_status(check.tx)
    if status.budget_exhausted_at is not None:
        return build_condition(
            "budget_spent",
            status.budget_exhausted_at,
            f"The judge's daily budget is spent, with {waiting_text} until 00:00 UTC. "
            "Raise MONITOR_DAILY_BUDGET_USD or MONITOR_DAILY_BUDGET_TOKENS.",
        )
    if status.error_kind and status.error_since is not None:
        is_outage = (
            check.now - status.error_since >= MAX_PROVIDER_OUTAGE_SECONDS
            and waiting_count >= _MIN_WAITING_COUNT
        )
        error_message = " ".join((status.error_message or "").split())[:_MAX_ERROR_MESSAGE_LENGTH]
        return build_condition(
            "verdicts_stopped" if is_outage else "judge_failing",
            status.error_since,
            f"Calls to the judge are failing, with {waiting_text}, so a drop would go unnoticed. "
            f"{error_message}",
            (status.error_kind,),
        )
    oldest = queue.find_oldest_live_session(check.tx, check.project.id)
    if oldest is None or check.now - oldest.closes_at <= MAX_QUEUE_AGE_SECONDS:
        return None
    return build_condition(
        "judge_behind",
        oldest.closes_at,
        f"The judge is {format_duration(check.now - oldest.closes_at)} behind, with "
        f"{waiting_text}, so a drop would be found late.",
    )


def _check_latest_verdicts(
    check: CheckContext, latest: Sequence[SessionOutcome]
) -> HealthCondition | None:
    """Report that almost none of the `latest` sessions could be judged."""
    tail = latest[:_TAIL_LENGTH]
    judged_count = sum(outcome.state == "judged" for outcome in tail)
    previous = check.find_open_condition("verdicts_stopped")
    max_fraction = _RECOVERY_FRACTION if previous else _TOTAL_FAILURE_FRACTION
    if len(tail) < _TAIL_LENGTH or judged_count > max_fraction * len(tail):
        return None
    return build_condition(
        "verdicts_stopped",
        previous.started_at if previous else tail[-1].ended_at,
        f"{len(tail) - judged_count} of the last {len(tail)} sessions were unreadable or could not "
        "be judged, so a drop would go unnoticed. `monitor doctor` gives the cause.",
    )


def _check_unknown_share(check: CheckContext) -> HealthCondition | None:
    since = check.read_until - DAY
    summary = summarize_tally(rollups.load_total_tally(check.tx, check.project, since), {})
    unknown_count = sum(summary.state_counts.get(state, 0) for state in ("unreadable", "failed"))
    share = summary.metrics[UNJUDGEABLE].value
    if share is None or unknown_count < _MIN_UNKNOWN_COUNT:
        return None
    previous = check.find_open_condition("unknown_share")
    if share < (_UNKNOWN_SHARE_RECOVERY if previous else UNKNOWN_SHARE_THRESHOLD):
        return None
    return build_condition(
        "unknown_share",
        previous.started_at if previous else check.read_until,
        f"{format_percent(share)} of the last day's sessions were refused, set aside or "
        "unreadable. The true rates may be anywhere in their intervals. `monitor show THREAD` "
        "gives the reason for a session.",
    )


def _check_handoff_rules(check: CheckContext) -> HealthCondition | None:
    since = check.read_until - DIAGNOSIS_PERIOD_SECONDS
    missed = find_missed_handoffs(check.tx, check.project, since)
    if missed is None:
        return None
    previous = check.find_open_condition("handoffs_missed")
    return build_condition(
        "handoffs_missed",
        previous.started_at if previous else missed.started_at,
        describe_missed_handoffs(missed),
        tuple(format_tool_names([tool]) for tool in missed.tools),
    )


def _check_agent_errors(check: CheckContext) -> HealthCondition | None:
    """Report that the agent failed in almost all of the latest sessions. It needs no verdict."""
    tail = queries.list_latest_outcomes(
        check.tx,
        check.project.id,
        ("due", "judged", "unsampled", "failed"),
        (check.read_until - _REFERENCE_SECONDS, check.read_until),
        _TAIL_LENGTH,
    )
    error_count = sum(bool(outcome.has_agent_error) for outcome in tail)
    previous = check.find_open_condition("agent_failing")
    max_fraction = _RECOVERY_FRACTION if previous else _TOTAL_FAILURE_FRACTION
    if len(tail) < _TAIL_LENGTH or len(tail) - error_count > max_fraction * len(tail):
        return None
    return build_condition(
        "agent_failing",
        previous.started_at if previous else tail[-1].ended_at,
        f"The agent returned an error or nothing in {error_count} of the last {len(tail)} "
        f"sessions. {_AGENT_HINT}",
    )


def _check_resolution(
    check: CheckContext, latest: Sequence[SessionOutcome]
) -> HealthCondition | None:
    """Report that almost none of the `latest` requests were resolved.

    Unlike the drop detector, this needs no learned baseline, so it works on the first day.
    """
    requests = [
        outcome
        for outcome in latest
        if outcome.state == "judged"
        and (outcome.signals or {}).get("resolution", NO_REQUEST) != NO_REQUEST
    ]
    resolved_indexes = [
        index
        for index, outcome in enumerate(requests)
        if (outcome.signals or {})["resolution"] in RESOLVED_VALUES
    ]
    latest_resolved_count = sum(index < _TAIL_LENGTH for index in resolved_indexes)
    if latest_resolved_count > _RECOVERY_FRACTION * _TAIL_LENGTH:
        return None
    previous = check.find_open_condition("agent_failing")
    # Each tail ends at a resolved request, so that the reference before it is not depressed.
    for resolved_count, length in enumerate([*resolved_indexes, len(requests)]):
        tail = requests[:length]
        if length >= _TAIL_LENGTH and (previous or _is_total_failure(check, tail, resolved_count)):
            return build_condition(
                "agent_failing",
                previous.started_at if previous else tail[-1].ended_at,
                f"The agent resolved {resolved_count} of the last {length} requests. {_AGENT_HINT}",
            )
    return None


def _is_total_failure(
    check: CheckContext, tail: Sequence[SessionOutcome], resolved_count: int
) -> bool:
    if resolved_count > _TOTAL_FAILURE_FRACTION * len(tail):
        return False
    # An agent that only routes requests to people resolves none by design.
    handoff_count = sum(
        outcome.handoff == "yes" or bool((outcome.signals or {}).get("handed_off"))
        for outcome in tail
    )
    until = tail[-1].ended_at
    tally = rollups.load_total_tally(check.tx, check.project, until - _REFERENCE_SECONDS, until)
    reference = summarize_tally(tally, check.project.signals).metrics["resolution"]
    if not reference.numerator:
        return (
            not resolved_count and handoff_count < len(tail) / 2 and len(tail) >= 2 * _TAIL_LENGTH
        )
    rate = _REFERENCE_DISCOUNT * (reference.low or 0)
    lower_tail = sum(
        math.comb(len(tail), count) * rate**count * (1 - rate) ** (len(tail) - count)
        for count in range(resolved_count + 1)
    )
    return lower_tail <= _SIGNIFICANCE_LEVEL
