"""Estimates of every metric from a tally, by inverse-probability weighting."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct, field

from monitor.domain.project import Project
from monitor.domain.signals import Choice, Signal, SignalValue
from monitor.domain.tally import (
    HANDOFF_MEASURE,
    JUDGED_MEASURE,
    STATE_MEASURE,
    USAGE_MEASURE,
    Tally,
)
from monitor.stats.containment import estimate_containment
from monitor.stats.costs import OutcomeCosts, compute_outcome_costs
from monitor.stats.estimates import ZERO_WEIGHT_SUMS, Estimate, WeightSums, estimate_bounded_mean
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, Metric, define_metrics
from monitor.stats.unknown import UnknownSessions, compute_unknown_weights

type _WeightSumsByValue = dict[SignalValue, WeightSums]
type _WeightSumsByMeasure = defaultdict[str, _WeightSumsByValue]


class TallySummary(Struct, frozen=True):
    """The session counts and metric estimates of one period or segment."""

    #: Sessions that are closed and not excluded.
    session_count: int = field(name="sessions")
    judged_count: int = field(name="judged")
    #: The proportion of sessions that are judged. None if there is no session.
    coverage: float | None
    state_counts: dict[str, int] = field(name="states")
    metrics: dict[str, Estimate]
    #: For each choice signal, the proportion of each of its values.
    proportions: dict[str, dict[str, Estimate]] = field(name="shares")
    #: The sessions that widen the intervals.
    unknown: UnknownSessions = UnknownSessions()
    costs: OutcomeCosts = OutcomeCosts()
    #: It exceeds `session_count` in a group that only sampled sessions can belong to.
    estimated_session_count: float = field(default=0.0, name="estimated_sessions")


def summarize_project_tally(tally: Tally, project: Project) -> TallySummary:
    """Summarize `tally` with the signals and the hand-off cost of `project`."""
    return summarize_tally(tally, project.signals, project.handoff_cost_usd)


def summarize_tally(
    tally: Tally, signals: Mapping[str, Signal], handoff_cost_usd: float | None = None
) -> TallySummary:
    """Count the sessions in `tally`, and estimate every metric that `signals` define."""
    sums = _sum_weights(tally)
    state_counts = {str(state): count for state, (count, _, _) in sums[STATE_MEASURE].items()}
    session_count = sum(state_counts.values()) - state_counts.get("excluded", 0)
    judged_count, _, _ = sums[JUDGED_MEASURE].get(True, ZERO_WEIGHT_SUMS)
    unknown = compute_unknown_weights(tally)

    estimates = {}
    metrics = define_metrics(signals)
    for name, metric in metrics.items():
        if name == CONTAINMENT:
            estimates[name] = estimate_containment(sums, unknown.sums_by_handoff)
        elif name == UNJUDGEABLE:
            estimates[name] = _estimate_metric(sums, metric, ZERO_WEIGHT_SUMS)
        else:
            estimates[name] = _estimate_metric(sums, metric, unknown.total_sums)
    session_weight = sum(weight for _, weight, _ in sums[HANDOFF_MEASURE].values())
    resolved_proportion = Estimate()
    if USAGE_MEASURE in sums and metrics["resolution"].scores:
        resolved_proportion = _estimate_resolved_proportion(
            sums, metrics["resolution"], unknown.total_sums
        )
    costs = compute_outcome_costs(
        sums[USAGE_MEASURE],
        session_weight,
        resolved_proportion,
        estimates[CONTAINMENT],
        handoff_cost_usd,
    )
    return TallySummary(
        session_count=session_count,
        judged_count=judged_count,
        coverage=judged_count / session_count if session_count else None,
        state_counts=state_counts,
        metrics=estimates,
        proportions={
            name: _estimate_choice_proportions(sums[name], signal, unknown.total_sums)
            for name, signal in signals.items()
            if isinstance(signal, Choice)
        },
        unknown=unknown.sessions,
        costs=costs,
        estimated_session_count=session_weight,
    )


def _sum_weights(tally: Tally) -> _WeightSumsByMeasure:
    sums: _WeightSumsByMeasure = defaultdict(dict)
    for (measure, value, probability, _), count in tally.items():
        if count > 0:
            sums_by_value = sums[measure]
            weight = count / probability
            total_count, weight_sum, squared_weight_sum = sums_by_value.get(value, ZERO_WEIGHT_SUMS)
            sums_by_value[value] = (
                total_count + count,
                weight_sum + weight,
                squared_weight_sum + weight / probability,
            )
    return sums


def _estimate_metric(
    sums: _WeightSumsByMeasure, metric: Metric, unknown_sums: WeightSums
) -> Estimate:
    sums_by_value = sums[metric.measure]
    groups = [
        (score, *sums_by_value[value])
        for value, score in metric.scores.items()
        if value in sums_by_value
    ]
    return estimate_bounded_mean(groups, unknown_sums, metric.min_score, metric.max_score)


def _estimate_resolved_proportion(
    sums: _WeightSumsByMeasure, resolution: Metric, unknown_sums: WeightSums
) -> Estimate:
    """Estimate resolution over all sessions, since those without a request have a cost too."""
    scores = resolution.scores
    groups = [
        (resolution.normalize_score(scores[value]) if value in scores else 0.0, *weight_sums)
        for value, weight_sums in sums[resolution.measure].items()
    ]
    return estimate_bounded_mean(groups, unknown_sums)


def _estimate_choice_proportions(
    sums_by_value: _WeightSumsByValue, signal: Choice, unknown_sums: WeightSums
) -> dict[str, Estimate]:
    choice_sums = {choice: sums_by_value.get(choice, ZERO_WEIGHT_SUMS) for choice in signal.choices}
    total_count = sum(count for count, _, _ in choice_sums.values())
    total_weight = sum(weight for _, weight, _ in choice_sums.values())
    total_squared_weight = sum(squared_weight for _, _, squared_weight in choice_sums.values())
    proportions = {}
    for choice, (count, weight, squared_weight) in choice_sums.items():
        groups = (
            (1.0, count, weight, squared_weight),
            (
                0.0,
                total_count - count,
                total_weight - weight,
                total_squared_weight - squared_weight,
            ),
        )
        proportions[choice] = estimate_bounded_mean(groups, unknown_sums)
    return proportions
