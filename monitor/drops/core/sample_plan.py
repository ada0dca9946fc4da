"""Deciding whether a judge version needs paired verdicts, and from which period."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from monitor.domain.durations import DAY
from monitor.domain.signals import Signal
from monitor.domain.tally import JUDGED_HANDOFF_MEASURE, JUDGED_MEASURE, Tally
from monitor.drops.core.carry_over import (
    MAX_PAIRED_STANDARD_ERROR,
    JudgeHistory,
    MetricScales,
    compute_comparison_error,
    mix_errors,
)
from monitor.drops.core.series import BASELINE_WINDOW_SECONDS
from monitor.stats.metrics import CONTAINMENT, define_metrics

#: Fewer verdicts of other versions are too small a part of a baseline to pay for pairs.
MIN_BASELINE_VERDICT_COUNT = 30

#: (start, tally) for each day, in order.
type DailyTallies = Sequence[tuple[int, Tally]]


class SamplePlan(Struct, frozen=True):
    """The sessions that a new judge version must judge again."""

    old_judge_versions: frozenset[str]
    #: The end of the last day on which one of those versions has a verdict.
    until: float


def list_judge_versions(daily_tallies: DailyTallies) -> set[str]:
    """Return the judge versions whose verdicts `daily_tallies` count."""
    return {
        key.version for _, tally in daily_tallies for key in tally if key.measure == JUDGED_MEASURE
    }


def plan_sample(
    judge_version: str,
    signals: Mapping[str, Signal],
    history: JudgeHistory,
    daily_tallies: DailyTallies,
) -> SamplePlan | None:
    """Return the sample that `judge_version` still needs, or None.

    It needs none before its first verdict, or if no metric's version differs from its baseline's.
    """
    carry_overs = {carry_over.judge_version: carry_over for carry_over in history.carry_overs}
    own_carry_over = carry_overs.pop(judge_version, None)
    if own_carry_over and own_carry_over.is_complete:
        return None
    versions_by_day = {day[0]: list_judge_versions([day]) for day in daily_tallies}
    own_days = [start for start, versions in versions_by_day.items() if judge_version in versions]
    if not own_days:
        return None
    counts: Counter[tuple[str, str]] = Counter()
    for start, tally in daily_tallies:
        if start >= own_days[0] - BASELINE_WINDOW_SECONDS:
            for key, count in tally.items():
                counts[key.measure, key.version] += count

    other_history = JudgeHistory(history.definitions, list(carry_overs.values()))
    old_versions: set[str] = set()
    for name, metric in define_metrics(signals).items():
        measure = JUDGED_HANDOFF_MEASURE if name == CONTAINMENT else metric.measure
        version_counts = {key[1]: count for key, count in counts.items() if key[0] == measure}
        scales = MetricScales(name, signals, other_history)
        old_versions |= _find_unpaired_versions(judge_version, version_counts, scales)
    if not old_versions:
        return None
    last_day = max(start for start, versions in versions_by_day.items() if versions & old_versions)
    return SamplePlan(frozenset(old_versions), last_day + DAY)


def _find_unpaired_versions(
    judge_version: str, version_counts: Mapping[str, int], scales: MetricScales
) -> set[str]:
    """Return those of `version_counts` that measure one metric differently, if pairs are needed."""
    scale = scales.get_scale(judge_version)
    other_counts = {
        version: count
        for version, count in version_counts.items()
        if scales.get_scale(version).version != scale.version
    }
    errors = mix_errors(
        (count, scales.get_scale(version).errors) for version, count in other_counts.items()
    )
    is_needed = (
        sum(other_counts.values()) >= MIN_BASELINE_VERDICT_COUNT
        and compute_comparison_error(scale.errors, errors) > MAX_PAIRED_STANDARD_ERROR
    )
    return set(other_counts) if is_needed else set()
