"""The normalized mean of a metric in one segment and period."""

from collections import Counter
from collections.abc import Mapping
from math import sqrt

from msgspec import Struct

from monitor.domain.signals import Signal
from monitor.domain.tally import NO_VERDICT_MEASURE, Tally
from monitor.stats.estimates import Z_SQUARED, Estimate, estimate_proportion
from monitor.stats.metrics import CONTAINMENT, define_metrics
from monitor.stats.rates import summarize_tally

#: A segment with a smaller sample before a drop is new: it has no level to compare with.
MIN_HISTORY_SAMPLE_SIZE = 10


class GroupMean(Struct, frozen=True):
    """A normalized mean, from 0 (worst) to 1 (best), with asymmetric standard errors."""

    #: In the metric's own units.
    reported_estimate: Estimate
    weight: float = 0.0
    mean: float = 0.0
    lower_standard_error: float = 0.0
    upper_standard_error: float = 0.0

    @property
    def has_history(self) -> bool:
        return bool(self.weight) and self.reported_estimate.sample_size >= MIN_HISTORY_SAMPLE_SIZE


def estimate_group_mean(
    metric_name: str, signals: Mapping[str, Signal], tally: Tally, offset: float
) -> GroupMean:
    """Estimate the metric in `tally`, plus `offset`. The errors cover sampling error only."""
    summary = summarize_tally(tally, signals)
    reported = summary.metrics[metric_name]
    known_counts = {key: count for key, count in tally.items() if key.measure != NO_VERDICT_MEASURE}
    if len(known_counts) < len(tally):
        summary = summarize_tally(Counter(known_counts), signals)
    estimate = summary.metrics[metric_name]
    is_counted = metric_name == CONTAINMENT and (estimate.is_exact or estimate.value is None)
    if is_counted and estimate.high is not None:
        # Exact containment, or its upper bound, still varies binomially between periods.
        contained_count = round(estimate.high * summary.session_count)
        estimate = estimate_proportion(contained_count, summary.session_count)
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return GroupMean(reported)
    metric = define_metrics(signals)[metric_name]
    # Sorted, because normalization reverses the order if lower is better.
    low, mean, high = sorted(
        metric.normalize_score(score) for score in (estimate.low, estimate.value, estimate.high)
    )
    critical_value = sqrt(Z_SQUARED)
    return GroupMean(
        reported_estimate=reported,
        weight=estimate.denominator,
        mean=mean + offset,
        lower_standard_error=(mean - low) / critical_value,
        upper_standard_error=(high - mean) / critical_value,
    )
