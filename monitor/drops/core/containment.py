"""Observations of containment, which combines hand-off rules with the judge's verdicts."""

from collections.abc import Sequence

from monitor.domain.signals import SignalValue
from monitor.domain.tally import HANDOFF_MEASURE, TallyKey
from monitor.drops.core.cusum import ScoreObservation
from monitor.stats.metrics import Metric

#: The items of a tally whose measure is HANDOFF_MEASURE or JUDGED_HANDOFF_MEASURE.
type HandoffCounts = Sequence[tuple[TallyKey, int]]


def is_judge_required(handoff_counts: HandoffCounts) -> bool:
    """Return whether the hand-off of any session in the bucket depends on a verdict."""
    return any(
        measure == HANDOFF_MEASURE and (value == "unknown" or not rules_version)
        for (measure, value, _, rules_version), _ in handoff_counts
    )


class ContainmentObserver:
    """Converts the hand-off counts of consecutive buckets to containment observations."""

    def __init__(self, metric: Metric) -> None:
        #: Identifies what decides hand-offs: the rules, and whether a judge is involved.
        self.method = ""
        #: The version of that judge, or empty.
        self.judge_version = ""
        self._scores = metric.scores
        self._latest_judge_version = ""

    def build_observations(self, handoff_counts: HandoffCounts) -> list[ScoreObservation]:
        """Return the observations of one bucket, and update `method` and `judge_version`.

        Every session has weight 1, and a hand-off that the judge detects with sampling probability
        p scores 1 - 1/p. The mean is unbiased, and missing verdicts cannot cause a drop.
        """
        counts_by_value: dict[SignalValue, int] = {}
        counts_by_judge_version: dict[str, int] = {}
        rules_versions: set[str] = set()
        observations: list[ScoreObservation] = []
        for (measure, value, probability, version), count in handoff_counts:
            if measure == HANDOFF_MEASURE:
                counts_by_value[value] = counts_by_value.get(value, 0) + count
                rules_versions.add(version)
                continue
            counts_by_judge_version[version] = counts_by_judge_version.get(version, 0) + count
            if value:
                counts_by_value["unknown"] = counts_by_value.get("unknown", 0) - count
                observations.append((1 - 1 / probability, 1.0, count))
        if len(rules_versions) != 1:
            # A bucket in which the rules changed belongs to neither version.
            return []

        rules_version = rules_versions.pop()
        if counts_by_judge_version:
            self._latest_judge_version = max(
                sorted(counts_by_judge_version), key=counts_by_judge_version.__getitem__
            )
        if rules_version:
            # With rules, only a session whose tool calls could not be read depends on the judge.
            is_mostly_unknown = counts_by_value.get("unknown", 0) > counts_by_value.get("no", 0)
            self.judge_version = self._latest_judge_version if is_mostly_unknown else ""
            self.method = rules_version
        else:
            self.judge_version = self._latest_judge_version
            self.method = "patterns and judge" if self.judge_version else "patterns"

        for value, count in counts_by_value.items():
            if count > 0:
                observations.append((self._scores[value], 1.0, count))
        return observations
