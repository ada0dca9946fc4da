"""Comparison of judge versions on the sessions that both have judged."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.signals import Signal, SignalValue
from monitor.stats.estimates import Estimate, estimate_mean
from monitor.stats.paired import compute_sign_test_p_value
from monitor.storage import verdicts

MAX_COMPARED_SESSIONS = 10_000


class SignalDifference(Struct, frozen=True):
    """How two judge versions differ on one signal."""

    signal_name: str
    #: Each version's mean score on the same sessions. `value` is None if the signal has no score.
    current_estimate: Estimate
    other_estimate: Estimate
    agreement_count: int
    #: The threads on which the versions disagree, most recent first.
    differing_thread_ids: list[str]
    #: From a sign test of the null hypothesis that neither version scores higher.
    p_value: float


class JudgeVersionComparison(Struct, frozen=True):
    """A comparison of the version whose verdicts are in the rates with another version."""

    current_version: str
    other_version: str
    session_count: int
    differences: list[SignalDifference]


def compare_judge_versions(
    context: AppContext, project: Project, since: float, until: float = math.inf
) -> list[JudgeVersionComparison]:
    """Compare the current verdicts of [since, until) with those of shadows and earlier versions."""
    verdicts_by_versions: dict[tuple[str, str], list[verdicts.OtherVersionVerdict]] = defaultdict(
        list
    )
    with context.db.begin_read() as tx:
        rows = verdicts.list_other_version_verdicts(
            tx, project.id, since, until, MAX_COMPARED_SESSIONS
        )
        for row in rows:
            verdicts_by_versions[row.session.judge_version, row.judge_version].append(row)
        judges_by_version = {
            other_version: verdicts.load_judge_definition(tx, other_version)
            for _, other_version in verdicts_by_versions
        }
    comparisons = []
    for (current_version, other_version), other_verdicts in verdicts_by_versions.items():
        other_judge = judges_by_version[other_version]
        if other_judge is None:
            continue
        differences = [
            _compare_signal(name, signal, other_verdicts)
            for name, signal in other_judge.answered_signals.items()
        ]
        comparisons.append(
            JudgeVersionComparison(current_version, other_version, len(other_verdicts), differences)
        )
    return comparisons


def _compare_signal(
    name: str, signal: Signal, other_verdicts: Sequence[verdicts.OtherVersionVerdict]
) -> SignalDifference:
    weights: list[float] = []
    current_scores: list[float | None] = []
    other_scores: list[float | None] = []
    differing_thread_ids = []
    agreement_count = 0
    for other_verdict in other_verdicts:
        session = other_verdict.session
        current_value = (session.signals or {}).get(name)
        other_value = other_verdict.signals.get(name)
        if other_value is None:
            continue
        if current_value == other_value:
            agreement_count += 1
        elif current_value is not None:
            differing_thread_ids.append(session.thread_id)
        weights.append(1 / session.probability)
        current_scores.append(_compute_score(signal, current_value))
        other_scores.append(_compute_score(signal, other_value))
    score_changes = [
        other_score - current_score
        for current_score, other_score in zip(current_scores, other_scores, strict=True)
        if current_score is not None and other_score is not None
    ]
    increase_count = sum(change > 0 for change in score_changes)
    decrease_count = sum(change < 0 for change in score_changes)
    return SignalDifference(
        signal_name=name,
        current_estimate=_estimate_mean_score(signal, current_scores, weights),
        other_estimate=_estimate_mean_score(signal, other_scores, weights),
        agreement_count=agreement_count,
        differing_thread_ids=differing_thread_ids,
        p_value=compute_sign_test_p_value(increase_count, decrease_count),
    )


def _compute_score(signal: Signal, value: SignalValue | None) -> float | None:
    """Return the score of `value`, or None if this version of `signal` has no such value."""
    if value is None or value not in signal.values:
        return None
    return signal.compute_score(value)


def _estimate_mean_score(
    signal: Signal, scores: Sequence[float | None], weights: Sequence[float]
) -> Estimate:
    groups = [
        (score, 1, weight, weight**2)
        for score, weight in zip(scores, weights, strict=True)
        if score is not None
    ]
    return estimate_mean(groups, *signal.score_range)
