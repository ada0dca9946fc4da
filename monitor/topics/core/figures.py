"""A topic's unresolved sessions and its change in traffic, from tallies."""

from collections.abc import Iterable
from math import exp, hypot, log, sqrt
from typing import Literal, NamedTuple

from monitor.domain.tally import HANDOFF_MEASURE, JUDGED_MEASURE, Tally
from monitor.stats.estimates import Z_SQUARED, Estimate

_MIN_RECENT_COUNT = 5
#: A topic is new if its earlier share of traffic is at most this fraction of its recent share.
_MAX_NEW_SHARE_RATIO = 0.1
_MAX_SURGE_SHARE_RATIO = 0.5
#: The bound on the probability of each false flag, as a natural logarithm: about 1 in 20,000.
_MAX_LOG_PROBABILITY = -10


class WindowCounts(NamedTuple):
    """A topic's sessions and those of all topics, in a recent window and before it."""

    recent_count: int
    recent_total: int
    earlier_count: int
    earlier_total: int


def sum_weights(tally: Tally, measure: str = HANDOFF_MEASURE) -> float:
    """Estimate the number of sessions that have `measure`. Every session has the default."""
    return sum(count / key.probability for key, count in tally.items() if key.measure == measure)


def estimate_unresolved_sessions(tally: Tally, resolution: Estimate) -> Estimate:
    """Estimate how many of the sessions in `tally` had a request that was not resolved.

    The interval is that of `resolution`, widened by the sampling error of the number of sessions.
    """
    total, judged_total = sum_weights(tally), sum_weights(tally, JUDGED_MEASURE)
    if resolution.value is None or resolution.low is None or resolution.high is None or not total:
        return Estimate()
    request_count = total * resolution.denominator / judged_total
    # Sampling also determines how many of the judged sessions have a request.
    request_share = resolution.denominator / judged_total
    judged_variance = _sum_sampling_variance(tally, JUDGED_MEASURE)
    relative_variance = _sum_sampling_variance(tally, HANDOFF_MEASURE) / total**2
    relative_variance += judged_variance / judged_total**2 * max(1 / request_share - 1, 0)
    factor = exp(sqrt(Z_SQUARED * relative_variance))
    value = request_count * (1 - resolution.value)
    lower_margin = hypot(
        request_count * (resolution.high - resolution.value), value - value / factor
    )
    upper_margin = hypot(request_count * (resolution.value - resolution.low), value * (factor - 1))
    low, high = max(value - lower_margin, 0.0), value + upper_margin
    return Estimate(value, low, high, value, request_count, resolution.sample_size)


def _sum_sampling_variance(tally: Tally, measure: str) -> float:
    """Return the Horvitz-Thompson variance of `sum_weights`. It is zero without sampling."""
    return sum(
        count * (1 - key.probability) / key.probability**2
        for key, count in tally.items()
        if key.measure == measure
    )


def scale_estimate(estimate: Estimate, factor: float) -> Estimate:
    """Multiply an estimated count and its interval by `factor`."""
    if estimate.value is None or estimate.low is None or estimate.high is None:
        return estimate
    values = estimate.value, estimate.low, estimate.high, estimate.numerator, estimate.denominator
    value, low, high, numerator, denominator = (value * factor for value in values)
    return Estimate(value, low, high, numerator, denominator, estimate.sample_size)


def classify_growth(windows: Iterable[WindowCounts]) -> Literal["new", "surging", "steady"]:
    """Return whether a topic's share of traffic appeared or doubled in any of `windows`."""
    ratios = [
        window.earlier_count * window.recent_total / (window.earlier_total * window.recent_count)
        for window in windows
        if _is_significant_growth(window)
    ]
    ratio = min(ratios, default=1.0)
    if ratio <= _MAX_NEW_SHARE_RATIO:
        return "new"
    return "surging" if ratio <= _MAX_SURGE_SHARE_RATIO else "steady"


def _is_significant_growth(window: WindowCounts) -> bool:
    """Test the recent fraction of the topic's sessions with the binomial Chernoff bound."""
    if window.recent_count < _MIN_RECENT_COUNT or not window.earlier_total:
        return False
    count = window.recent_count + window.earlier_count
    expected = window.recent_total / (window.recent_total + window.earlier_total)
    actual = window.recent_count / count
    log_probability = window.recent_count * log(expected / actual)
    if window.earlier_count:
        log_probability += window.earlier_count * log((1 - expected) / (1 - actual))
    return actual > expected and log_probability <= _MAX_LOG_PROBABILITY
