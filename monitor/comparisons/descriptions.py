"""Plain-text descriptions of a comparison, shared by the CLI, the console and the digest."""

from collections import defaultdict

from monitor.comparisons.comparison import SegmentComparison
from monitor.comparisons.core.metrics import PRIMARY_METRIC
from monitor.comparisons.core.results import Difference
from monitor.domain.project import Project


def format_difference(difference: Difference, metric_name: str, project: Project) -> str:
    """Format `difference` as in `-17.0 points (-21.0 to -13.0)`, or `+0.20 (+0.05 to +0.35)`."""
    if difference.low is None or difference.high is None:
        return "not comparable"
    low, high = (
        _format_number(limit, metric_name, project) for limit in (difference.low, difference.high)
    )
    if difference.value is None:
        return f"unknown ({low} to {high})"
    return f"{format_change(difference.value, metric_name, project)} ({low} to {high})"


def format_change(value: float, metric_name: str, project: Project) -> str:
    """Format a signed change: in percentage points, or in the units of a scale."""
    unit = "" if _is_scale(metric_name, project) else " points"
    return _format_number(value, metric_name, project) + unit


def describe_verdict(comparison: SegmentComparison, *, show_names: bool = False) -> str:
    """Return one sentence with the overall verdict and the metrics and groups that decide it.

    A topic appears by id unless `show_names` is true, because its name can be customer text.
    """
    metrics = comparison.metrics
    worse_names, better_names = (
        [name for name, metric in metrics.items() if metric.verdict == verdict]
        for verdict in ("worse", "better")
    )
    names_by_group = defaultdict(list)
    for name, metric in metrics.items():
        for group in () if worse_names else metric.worse_groups:
            label = f"“{group.name}”" if show_names else group.value
            names_by_group[f"{group.key} {label}"].append(name)
    clauses = [f"worse in {', '.join(worse_names)}"] if worse_names else []
    clauses += [
        f"worse in {', '.join(names)} for {group}" for group, names in names_by_group.items()
    ]
    if better_names:
        clauses.append(f"better in {', '.join(better_names)}")
    candidate, baseline = comparison.candidate.selector.text, comparison.baseline.selector.text
    if clauses:
        return f"Compared with {baseline}, {candidate} is {', and '.join(clauses)}."
    if comparison.incomparable_reason:
        return f"Undecided: {candidate} cannot be compared with {baseline}."
    return f"Undecided: no metric of {candidate} is shown to differ from {baseline}."


def describe_sessions_needed(
    comparison: SegmentComparison, metric_name: str = PRIMARY_METRIC
) -> str:
    """Return one sentence on what would decide `metric_name`, or "" if there is nothing to say."""
    metric = comparison.metrics.get(metric_name)
    if metric is None or metric.verdict != "undecided" or metric.adjusted.value is None:
        return ""
    needed = metric.sessions_needed
    if needed is None:
        return (
            f"More sessions will not decide {metric_name} while this share of outcomes is unknown."
        )
    size = format_change(needed.difference, metric_name, comparison.project).removeprefix("+")
    counts = " and ".join(
        f"{count:,} more sessions of {side.selector.text}"
        for count, side in (
            (needed.candidate, comparison.candidate),
            (needed.baseline, comparison.baseline),
        )
        if count
    )
    if not counts:
        return (
            f"There are already enough sessions to decide a difference of {size} in {metric_name}."
        )
    return f"To decide a difference of {size} in {metric_name}, it needs about {counts}."


def _is_scale(metric_name: str, project: Project) -> bool:
    signal = project.signals.get(metric_name)
    return signal is not None and signal.is_ordinal


def _format_number(value: float, metric_name: str, project: Project) -> str:
    return f"{value:+z.2f}" if _is_scale(metric_name, project) else f"{100 * value:+z.1f}"
